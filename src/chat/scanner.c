#include "chat/scanner.h"

#include <string.h>

enum { LONGEST_HOLE = 256, MOST_ENDS = 4 };

static bool is_one_of(int c, const char *set) { return c > 0 && strchr(set, c); }
static bool is_alnum(int c) { return c != PUNA_SCAN_END && puna_is_alnum((char)c); }

void puna_scan_blanks(puna_scanner *s) {
    while (is_one_of(puna_scan_peek(s), " \n\t\r")) s->at++;
}

static bool go_back(puna_scanner *s, size_t at) {
    s->at = at;
    return false;
}

bool puna_scan_exactly(puna_scanner *s, puna_str text) {
    const size_t start = s->at;
    for (size_t i = 0; i < text.length; i++, s->at++)
        if (puna_scan_peek(s) != (unsigned char)text.data[i]) return go_back(s, start);
    return true;
}

bool puna_scan_char(puna_scanner *s, char c) {
    const size_t start = s->at;
    puna_scan_blanks(s);
    return puna_scan_exactly(s, (puna_str){&c, 1}) || go_back(s, start);
}

/* The longest name that stands here as a whole word. */
static bool scan_name(puna_scanner *s, const puna_chat_tool **tool) {
    const size_t start = s->at;
    const puna_chat_tool *best = NULL;
    for (size_t i = 0; i < s->tools->count; i++, s->at = start) {
        const puna_chat_tool *candidate = &s->tools->items[i];
        if (puna_scan_exactly(s, candidate->name) && !is_alnum(puna_scan_peek(s)) &&
            (!best || candidate->name.length > best->name.length))
            best = candidate;
    }
    if (!best || (*tool && *tool != best)) return false;
    s->at += best->name.length;
    *tool = best;
    return true;
}

/* `next` is the pattern's next byte. A key that no marker opens must look like a name. */
static bool fits(int c, char hole, char next, bool is_first) {
    if (c == PUNA_SCAN_END || c == (unsigned char)next) return false;
    if (hole == PUNA_HOLE_INDEX[0]) return puna_is_digit((char)c);
    if (hole == PUNA_HOLE_TYPE[0]) return is_alnum(c);
    if (hole == PUNA_HOLE_ID[0]) return is_alnum(c) || is_one_of(c, "-.:");
    return c >= ' ' && !is_one_of(c, is_first ? "<>\"'(){}[], " : "<>\"");
}

static bool scan_hole(puna_scanner *s, puna_str pattern, size_t at, puna_holes *holes) {
    const char hole = pattern.data[at], next = at + 1 < pattern.length ? pattern.data[at + 1] : '\0';
    if (hole == PUNA_HOLE_NAME[0]) return scan_name(s, &holes->tool);
    const bool is_key = hole == PUNA_HOLE_KEY[0];
    if (is_key && holes->key.length > 0) return puna_scan_exactly(s, holes->key);
    if (is_key && puna_scan_peek(s) == '/') return false; /* a closing tag */
    const size_t start = s->at;
    while (s->at - start < LONGEST_HOLE && fits(puna_scan_peek(s), hole, next, at == 0)) s->at++;
    puna_str *slot = is_key                       ? &holes->key
                     : hole == PUNA_HOLE_ID[0]    ? &holes->id
                     : hole == PUNA_HOLE_INDEX[0] ? &holes->index
                                                  : &holes->type;
    *slot = puna_pattern_trim_end(puna_str_part(s->text, start, s->at));
    return slot->length > 0;
}

/* White space may be added after punctuation and before a tag, and left out unless that joins two words. */
static bool scan_step(puna_scanner *s, puna_str pattern, size_t at, puna_holes *holes) {
    const char c = pattern.data[at], previous = at > 0 ? pattern.data[at - 1] : ' ';
    if (puna_is_blank(c)) return !(puna_is_alnum(previous) && is_alnum(puna_scan_peek(s)));
    if (puna_is_blank(previous) || puna_is_hole(previous) || c == '<' || is_one_of(previous, ">]),:=({"))
        puna_scan_blanks(s);
    if (puna_is_hole(c)) return scan_hole(s, pattern, at, holes);
    return puna_scan_exactly(s, (puna_str){&c, 1});
}

bool puna_scan_pattern(puna_scanner *s, puna_str pattern, puna_holes *holes) {
    const size_t start = s->at;
    puna_holes found = holes ? *holes : (puna_holes){0};
    pattern = puna_pattern_trim_start(pattern);
    for (size_t i = 0; i < pattern.length; i++)
        if (!scan_step(s, pattern, i, &found)) return go_back(s, start);
    if (holes) *holes = found;
    return true;
}

bool puna_scan_marker(puna_scanner *s, const puna_marker *marker, puna_holes *holes) {
    for (size_t i = 0; i < marker->count; i++)
        if (puna_scan_pattern(s, marker->items[i], holes)) return true;
    return false;
}

/* The longest start of a pattern that is all of it or ends in a tag. False if there is none. */
static bool scan_start_of(puna_scanner *s, puna_str pattern, puna_holes *holes, bool only_tags) {
    size_t end = s->at;
    const size_t start = s->at;
    for (pattern = puna_pattern_trim(pattern); pattern.length > 0;) {
        const puna_str word = puna_pattern_first_word(pattern);
        if (!puna_scan_pattern(s, word, holes)) break;
        pattern = puna_pattern_trim_start(puna_pattern_tail(pattern, word.length));
        if (!only_tags || pattern.length == 0 || puna_pattern_is_tag(word)) end = s->at;
    }
    s->at = end;
    return end > start;
}

static bool scan_ends(puna_scanner *s, int allowed) {
    /* Some templates follow every turn with the prompt for the next, empty reasoning included. */
    const size_t before = s->at;
    if (allowed < MOST_ENDS && !(puna_scan_pattern(s, s->format->reasoning_start, NULL) &&
                                 puna_scan_pattern(s, s->format->reasoning_end, NULL)))
        s->at = before;
    puna_scan_blanks(s);
    if (puna_scan_peek(s) == PUNA_SCAN_END) return true;
    const size_t start = s->at;
    for (size_t i = 0; allowed > 0 && i < s->format->ends.count; i++, s->at = start) {
        const puna_str end = s->format->ends.items[i];
        if (puna_scan_peek(s) == (unsigned char)end.data[0] && scan_start_of(s, end, NULL, true) &&
            scan_ends(s, allowed - 1))
            return true;
    }
    return false;
}

bool puna_scan_turn_end(puna_scanner *s) {
    const size_t start = s->at;
    return scan_ends(s, MOST_ENDS) || go_back(s, start);
}

bool puna_scan_closer(puna_scanner *s, puna_str pattern, puna_holes *holes) {
    const size_t start = s->at;
    if (puna_scan_pattern(s, pattern, holes)) return true;
    scan_start_of(s, pattern, holes, false);
    return puna_scan_turn_end(s) || go_back(s, start);
}
