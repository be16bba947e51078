/* SentencePiece's compiled normalization rules: the size of a double-array trie, the trie, and the NUL-terminated
 * replacements that its leaves point at. */
#include <utf8proc.h>

#include "tokenizer/pipeline.h"

enum { UNIT_SIZE = 4, LONGEST_RULE = 256 };

static uint32_t little_endian(const char *data) {
    const uint8_t *bytes = (const uint8_t *)data;
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* A place outside the trie reads as a leaf, which no byte leads to and which points at no replacement. */
static uint32_t unit_at(puna_str trie, size_t place) {
    return place < trie.length / UNIT_SIZE ? little_endian(trie.data + place * UNIT_SIZE) : UINT32_MAX;
}

static uint32_t label_of(uint32_t unit) { return unit & 0x800000ffu; }
static uint32_t value_of(uint32_t unit) { return unit & 0x7fffffffu; }
static bool has_leaf(uint32_t unit) { return unit & 0x100; }
static size_t offset_of(uint32_t unit) { return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0); }

typedef struct {
    puna_str trie, replacements;
    bool is_kept[256]; /* ASCII that no rule replaces on its own, and that no more ASCII joins in a grapheme */
} rule_set;

/* Writes what replaces the start of `text`, and returns how many bytes that rule covers; 0 if there is none. */
static size_t apply_rule(const rule_set *rules, puna_str text, bool longest, puna_buf *out) {
    const puna_str trie = rules->trie, replacements = rules->replacements;
    const char *replacement = NULL;
    size_t length = 0, place = offset_of(unit_at(trie, 0));
    for (size_t i = 0; i < PUNA_MIN(text.length, LONGEST_RULE) && text.data[i] != '\0'; i++) {
        place ^= (uint8_t)text.data[i];
        const uint32_t unit = unit_at(trie, place);
        if (label_of(unit) != (uint8_t)text.data[i]) break;
        place ^= offset_of(unit);
        if (!has_leaf(unit) || (i + 1 < text.length && puna_utf8_continues(text.data[i + 1]))) continue;
        const size_t start = value_of(unit_at(trie, place));
        if (start >= replacements.length || puna_utf8_continues(replacements.data[start])) break;
        replacement = replacements.data + start;
        length = i + 1;
        if (!longest) break;
    }
    if (replacement) puna_buf_add_text(out, replacement);
    return length;
}

/* Rewrites or copies the start of `text`, and returns how many bytes that covers. */
static size_t rewrite_start(const rule_set *rules, puna_str text, puna_buf *out) {
    const size_t length = apply_rule(rules, text, true, out), width = puna_utf8_width(text.data[0]);
    if (length == 0) puna_buf_add(out, text.data, width);
    return length > 0 ? length : width;
}

/* SentencePiece's way: the longest rule that matches. */
static void rewrite_by_rule(puna_encoder *e, const puna_step *step, puna_str text) {
    puna_buf *out = puna_encoder_buffer(e, step);
    for (size_t at = 0; at < text.length;) at += rewrite_start(step->data, puna_str_part(text, at, text.length), out);
    puna_encoder_pass_buffer(e, step);
}

static size_t grapheme_end(puna_str text, size_t start) {
    size_t end = start;
    int32_t state = 0, previous = puna_utf8_next(text, &end);
    for (size_t next = end; next < text.length; end = next) {
        const int32_t character = puna_utf8_next(text, &next);
        if (utf8proc_grapheme_break_stateful(previous, character, &state)) break;
        previous = character;
    }
    return end;
}

static size_t end_of_kept(const rule_set *rules, puna_str text, size_t at) {
    while (at + 1 < text.length && rules->is_kept[(uint8_t)text.data[at]] && (uint8_t)text.data[at + 1] < 0x80) at++;
    return at;
}

/* The way of the tokenizers package: the shortest rule that matches replaces all of a short grapheme, and other
 * graphemes go a character at a time. */
static void rewrite_by_grapheme(puna_encoder *e, const puna_step *step, puna_str text) {
    enum { LONGEST_SHORT_GRAPHEME = 5 };
    puna_buf *out = puna_encoder_buffer(e, step);
    for (size_t at = 0, end; at < text.length; at = end) {
        end = end_of_kept(step->data, text, at);
        if (end > at) {
            puna_buf_add(out, text.data + at, end - at);
            continue;
        }
        end = grapheme_end(text, at);
        if (end - at <= LONGEST_SHORT_GRAPHEME && apply_rule(step->data, puna_str_part(text, at, end), false, out) > 0)
            continue;
        while (at < end)
            at += rewrite_start(step->data, (puna_str){text.data + at, puna_utf8_width(text.data[at])}, out);
    }
    puna_encoder_pass_buffer(e, step);
}

static bool are_sound(puna_str replacements) {
    size_t length = 0;
    for (size_t i = 0; i < replacements.length && length <= LONGEST_RULE; i++)
        length = replacements.data[i] == '\0' ? 0 : length + 1;
    return length == 0 && puna_utf8_valid_length(replacements) == replacements.length;
}

void puna_chain_charsmap(puna_draft *d, puna_str table, bool by_grapheme) {
    if (table.length == 0) return;
    const size_t trie_size = table.length >= UNIT_SIZE ? little_endian(table.data) : table.length;
    if (trie_size + UNIT_SIZE > table.length || !are_sound(puna_str_part(table, UNIT_SIZE + trie_size, table.length))) {
        puna_give_up(d, PUNA_ERR_FORMAT, "precompiled_charsmap is malformed");
        return;
    }
    rule_set *rules = puna_draft_alloc(d, 1, sizeof *rules);
    if (!rules) return;
    rules->trie = puna_draft_copy(d, puna_str_part(table, UNIT_SIZE, UNIT_SIZE + trie_size));
    rules->replacements = puna_draft_copy(d, puna_str_part(table, UNIT_SIZE + trie_size, table.length));
    puna_buf unwanted = {.failed = true}; /* so it takes nothing */
    for (int byte = 0; byte < 0x80; byte++)
        rules->is_kept[byte] =
            byte != '\r' && apply_rule(rules, (puna_str){&(char){(char)byte}, 1}, false, &unwanted) == 0;
    puna_chain_step(d, (puna_step){.run = by_grapheme ? rewrite_by_grapheme : rewrite_by_rule, .data = rules});
}
