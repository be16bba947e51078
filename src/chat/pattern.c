#include "chat/pattern.h"

#include <string.h>

#include "base/alloc.h"

enum { LONGEST_TAG = 80 };

void puna_marker_add(puna_marker *marker, puna_str pattern) {
    for (size_t i = 0; i < marker->count; i++)
        if (puna_str_equal(marker->items[i], pattern)) return;
    if (marker->count < PUNA_COUNT(marker->items)) marker->items[marker->count++] = pattern;
}

puna_str puna_pattern_head(puna_str text, size_t end) {
    return (puna_str){text.data ? text.data : "", PUNA_MIN(end, text.length)};
}

puna_str puna_pattern_tail(puna_str text, size_t start) {
    return start < text.length ? puna_str_part(text, start, text.length) : puna_str_of("");
}

puna_str puna_pattern_trim_start(puna_str text) {
    size_t start = 0;
    while (start < text.length && puna_is_blank(text.data[start])) start++;
    return puna_pattern_tail(text, start);
}

puna_str puna_pattern_trim_end(puna_str text) {
    size_t end = text.length;
    while (end > 0 && puna_is_blank(text.data[end - 1])) end--;
    return puna_pattern_head(text, end);
}

puna_str puna_pattern_trim(puna_str text) { return puna_pattern_trim_end(puna_pattern_trim_start(text)); }

size_t puna_pattern_find(puna_str text, const char *needle) { return puna_str_find(text, puna_str_of(needle), 0); }

puna_str puna_pattern_before(puna_str text, const char *needle) {
    return puna_pattern_head(text, puna_pattern_find(text, needle));
}

puna_str puna_pattern_after(puna_str text, const char *needle) {
    return puna_pattern_tail(puna_pattern_tail(text, puna_pattern_find(text, needle)), strlen(needle));
}

bool puna_pattern_starts(puna_str text, puna_str prefix) {
    return puna_str_equal(puna_pattern_head(text, prefix.length), prefix);
}

bool puna_pattern_ends(puna_str text, puna_str suffix) {
    return text.length >= suffix.length && puna_str_equal(puna_pattern_tail(text, text.length - suffix.length), suffix);
}

static bool fits_in_tag(char opener, char c) {
    if (opener == '<') return c != '<' && c != '\n';
    return (c >= 'A' && c <= 'Z') || c == '_' || c == '/' || c == ' ';
}

/* Zero if the text starts with no tag. */
static size_t tag_length(puna_str text) {
    if (text.length == 0 || (text.data[0] != '<' && text.data[0] != '[')) return 0;
    const char opener = text.data[0], closer = opener == '<' ? '>' : ']';
    for (size_t i = 1; i < PUNA_MIN(text.length, LONGEST_TAG); i++) {
        if (text.data[i] == closer) return i > 1 ? i + 1 : 0;
        if (!fits_in_tag(opener, text.data[i])) break;
    }
    return 0;
}

puna_str puna_pattern_first_word(puna_str text) {
    size_t length = tag_length(text);
    if (length > 0 || text.length == 0) return puna_pattern_head(text, length);
    while (length < text.length && puna_is_alnum(text.data[length])) length++;
    return puna_pattern_head(text, length > 0 ? length : puna_utf8_width(text.data[0]));
}

static puna_str without_first_word(puna_str text) {
    return puna_pattern_tail(text, puna_pattern_first_word(text).length);
}

puna_str puna_pattern_last_word(puna_str text) {
    while (without_first_word(text).length > 0) text = without_first_word(text);
    return puna_pattern_head(text, SIZE_MAX);
}

bool puna_pattern_is_tag(puna_str word) { return word.length > 0 && tag_length(word) == word.length; }

puna_str puna_pattern_common_start(puna_str a, puna_str b) {
    size_t length = 0;
    while (length < a.length) {
        const puna_str word = puna_pattern_first_word(puna_pattern_tail(a, length));
        if (!puna_str_equal(word, puna_pattern_first_word(puna_pattern_tail(b, length)))) break;
        length += word.length;
    }
    return puna_pattern_head(a, length);
}

puna_str puna_pattern_common_end(puna_str a, puna_str b) {
    size_t same = 0;
    while (same < PUNA_MIN(a.length, b.length) && a.data[a.length - 1 - same] == b.data[b.length - 1 - same]) same++;
    while (a.length != b.length || a.length > same) {
        puna_str *longer = a.length > b.length ? &a : &b;
        *longer = without_first_word(*longer);
    }
    return puna_pattern_head(a, SIZE_MAX);
}
