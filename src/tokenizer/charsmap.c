/* SentencePiece's compiled normalization rules: the size of a double-array trie, the trie, and the NUL-terminated
 * replacements that its leaves point at. The longest rule that matches applies. */
#include <string.h>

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

/* Writes what replaces the start of `text`, and returns how many bytes that covers. */
static size_t apply_rule(puna_str trie, puna_str replacements, puna_str text, puna_buf *out) {
    const char *replacement = NULL;
    size_t length = puna_utf8_width(text.data[0]), place = offset_of(unit_at(trie, 0));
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
    }
    if (replacement)
        puna_buf_add_text(out, replacement);
    else
        puna_buf_add(out, text.data, length);
    return length;
}

/* The step's text is the table after its size, and its option is that size. */
static void apply_rules(puna_encoder *e, const puna_step *step, puna_str text) {
    const puna_str trie = puna_str_part(step->text, 0, step->option);
    const puna_str replacements = puna_str_part(step->text, step->option, step->text.length);
    puna_buf *out = puna_encoder_buffer(e, step);
    for (size_t at = 0; at < text.length;)
        at += apply_rule(trie, replacements, puna_str_part(text, at, text.length), out);
    puna_encoder_pass_buffer(e, step);
}

static bool are_sound(puna_str replacements) {
    size_t length = 0;
    for (size_t i = 0; i < replacements.length && length <= LONGEST_RULE; i++)
        length = replacements.data[i] == '\0' ? 0 : length + 1;
    return length == 0 && puna_utf8_valid_length(replacements) == replacements.length;
}

void puna_chain_charsmap(puna_draft *d, puna_str table) {
    if (table.length == 0) return;
    const size_t trie_size = table.length >= UNIT_SIZE ? little_endian(table.data) : table.length;
    if (trie_size + UNIT_SIZE > table.length || !are_sound(puna_str_part(table, UNIT_SIZE + trie_size, table.length))) {
        puna_give_up(d, PUNA_ERR_FORMAT, "precompiled_charsmap is malformed");
        return;
    }
    const puna_str copy = puna_draft_copy(d, puna_str_part(table, UNIT_SIZE, table.length));
    puna_chain_step(d, (puna_step){.run = apply_rules, .text = copy, .option = trie_size});
}
