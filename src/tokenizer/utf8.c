#include "tokenizer/utf8.h"

#include <utf8proc.h>

/* How many bytes from `at` could begin one character: at least the first. */
static size_t plausible_length(puna_str text, size_t at) {
    const uint8_t lead = (uint8_t)text.data[at];
    const size_t width = puna_utf8_width(text.data[at]);
    if (width == 1 || at + 1 == text.length) return 1;

    /* The second byte rules out overlong forms, surrogates and values past U+10FFFF. */
    const uint8_t second = (uint8_t)text.data[at + 1];
    const uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    const uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (second < low || second > high) return 1;

    size_t length = 2;
    while (length < width && at + length < text.length && puna_utf8_continues(text.data[at + length])) length++;
    return length;
}

size_t puna_utf8_valid_length(puna_str text) {
    size_t at = 0;
    while (at < text.length) {
        const size_t width = puna_utf8_width(text.data[at]);
        if ((uint8_t)text.data[at] >= 0x80 && (width == 1 || plausible_length(text, at) < width)) break;
        at += width;
    }
    return at;
}

size_t puna_utf8_repair(puna_str text, bool more_follows, puna_buf *out) {
    while (text.length > 0) {
        const size_t valid = puna_utf8_valid_length(text);
        puna_buf_add(out, text.data, valid);
        if (valid == text.length) break;

        const size_t broken = plausible_length(text, valid);
        const bool cut_short = valid + broken == text.length && puna_utf8_width(text.data[valid]) > broken;
        if (cut_short && more_follows) return broken;
        puna_buf_add_text(out, PUNA_REPLACEMENT_CHARACTER);
        text = puna_str_part(text, valid + broken, text.length);
    }
    return 0;
}

int32_t puna_utf8_next(puna_str text, size_t *at) {
    int32_t character;
    const utf8proc_ssize_t length =
        utf8proc_iterate((const uint8_t *)text.data + *at, (utf8proc_ssize_t)(text.length - *at), &character);
    *at += length > 0 ? (size_t)length : 1;
    return length > 0 ? character : 0xfffd;
}

int32_t puna_utf8_previous(puna_str text, size_t *at) {
    size_t start = *at - 1;
    while (start > 0 && *at - start < 4 && puna_utf8_continues(text.data[start])) start--;
    size_t end = start;
    const int32_t character = puna_utf8_next(text, &end);
    const bool whole = end == *at;
    *at = whole ? start : *at - 1;
    return whole ? character : 0xfffd;
}

void puna_utf8_append(puna_buf *out, int32_t character) {
    uint8_t bytes[4];
    puna_buf_add(out, bytes, (size_t)utf8proc_encode_char(character, bytes));
}

static bool is_space(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

puna_str puna_utf8_trim_start(puna_str text) {
    size_t start = 0, next = 0;
    while (next < text.length && is_space(puna_utf8_next(text, &next))) start = next;
    return puna_str_part(text, start, text.length);
}

puna_str puna_utf8_trim_end(puna_str text) {
    size_t previous = text.length;
    while (previous > 0 && is_space(puna_utf8_previous(text, &previous))) text.length = previous;
    return text;
}
