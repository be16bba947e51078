#include "grammar/chars.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

void puna_chars_add(puna_exprs *x, puna_chars *set, uint32_t low, uint32_t high) {
    if (!puna_exprs_spend(x, 1)) return;
    if (set->count > 0 && set->ranges[set->count - 1].high + 1 == low)
        set->ranges[set->count - 1].high = high;
    else if (PUNA_RESERVE(set->ranges, set->capacity, set->count + 1))
        set->ranges[set->count++] = (puna_range){low, high};
    else
        (void)puna_exprs_fail_memory(x);
}

void puna_chars_add_all(puna_exprs *x, puna_chars *set, const puna_range *ranges, size_t count) {
    for (size_t i = 0; i < count; i++) puna_chars_add(x, set, ranges[i].low, ranges[i].high);
}

static int by_low(const void *left, const void *right) {
    const puna_range *a = left, *b = right;
    return (a->low > b->low) - (a->low < b->low);
}

/* Sorts the ranges and merges those that touch. */
static void tidy(puna_chars *set) {
    if (set->count == 0) return;
    qsort(set->ranges, set->count, sizeof *set->ranges, by_low);
    puna_range *last = set->ranges;
    for (size_t i = 1; i < set->count; i++) {
        if (set->ranges[i].low > last->high + 1) *++last = set->ranges[i];
        last->high = PUNA_MAX(last->high, set->ranges[i].high);
    }
    set->count = (size_t)(last - set->ranges) + 1;
}

void puna_chars_invert(puna_exprs *x, puna_chars *set) {
    tidy(set);
    puna_chars gaps = {0};
    uint32_t next = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (set->ranges[i].low > next) puna_chars_add(x, &gaps, next, set->ranges[i].low - 1);
        next = set->ranges[i].high + 1;
    }
    if (next <= PUNA_LAST_CHARACTER) puna_chars_add(x, &gaps, next, PUNA_LAST_CHARACTER);
    puna_free(set->ranges);
    *set = gaps;
}

bool puna_range_take(puna_range *range, puna_byte_ranges *taken) {
    static const uint32_t breaks[] = {0x7f, 0x7ff, 0xd7ff, 0xffff, PUNA_LAST_CHARACTER};
    const uint32_t low = range->low >= 0xd800 && range->low <= 0xdfff ? 0xe000 : range->low;
    if (low > range->high) return false;
    uint32_t high = range->high;
    for (size_t i = 0; i < PUNA_COUNT(breaks); i++)
        if (low <= breaks[i]) high = PUNA_MIN(high, breaks[i]);
    /* Where an earlier byte varies, the later ones must run through all their values. */
    for (uint32_t tail = 0x3f; low > 0x7f && (low | tail) < high; tail = tail << 6 | 0x3f) {
        if (low & tail)
            high = low | tail;
        else if ((high & tail) != tail)
            high = (high & ~tail) - 1;
    }
    taken->length = (uint8_t)utf8proc_encode_char((int32_t)low, taken->low);
    utf8proc_encode_char((int32_t)high, taken->high);
    range->low = high + 1;
    return true;
}

/* Pushes the choices beyond ASCII, and returns the others. */
static puna_byte_set push_characters(puna_exprs *x, puna_chars *set) {
    tidy(set);
    puna_byte_set ascii = {0};
    for (size_t i = 0; i < set->count; i++) {
        puna_byte_ranges taken;
        for (puna_range left = set->ranges[i]; puna_range_take(&left, &taken);) {
            puna_expr bytes[4];
            for (int n = 0; taken.length > 1 && n < taken.length; n++)
                bytes[n] = puna_expr_range(x, taken.low[n], taken.high[n]);
            if (taken.length > 1)
                puna_expr_push(x, puna_expr_seq_of(x, bytes, taken.length));
            else
                puna_byte_set_add(&ascii, taken.low[0], taken.high[0]);
        }
    }
    return ascii;
}

puna_expr puna_expr_chars(puna_exprs *x, puna_chars *set) {
    const size_t start = x->n_stack;
    const puna_byte_set ascii = push_characters(x, set);
    puna_expr_push(x, puna_expr_bytes(x, &ascii));
    return puna_expr_pop_alt(x, start);
}

static bool needs_escape(unsigned byte) { return byte < 0x20 || byte == '"' || byte == '\\'; }

/* What follows the backslash, or zero if it takes \u. */
static uint8_t escape_letter(unsigned byte) {
    static const uint8_t letters[] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};
    return letters[byte];
}

puna_expr puna_expr_json_chars(puna_exprs *x, puna_chars *set) {
    const size_t start = x->n_stack;
    const puna_byte_set ascii = push_characters(x, set);
    puna_byte_set plain = {0}, letters = {0}, last_digits[2] = {0};
    for (unsigned byte = 0; byte < 0x80; byte++) {
        if (!puna_byte_set_has(&ascii, byte)) continue;
        const unsigned digit = (unsigned)"0123456789abcdef"[byte % 16];
        if (!needs_escape(byte))
            puna_byte_set_add(&plain, byte, byte);
        else if (escape_letter(byte))
            puna_byte_set_add(&letters, escape_letter(byte), escape_letter(byte));
        else
            puna_byte_set_add(&last_digits[byte / 16], digit, digit);
    }
    puna_expr_push(x, puna_expr_bytes(x, &plain));
    puna_expr_push(x, puna_expr_seq(x, puna_expr_word(x, "\\"), puna_expr_bytes(x, &letters)));
    puna_expr_push(x, puna_expr_seq(x, puna_expr_word(x, "\\u000"), puna_expr_bytes(x, &last_digits[0])));
    puna_expr_push(x, puna_expr_seq(x, puna_expr_word(x, "\\u001"), puna_expr_bytes(x, &last_digits[1])));
    return puna_expr_pop_alt(x, start);
}

puna_expr puna_expr_any_char(puna_exprs *x) {
    return puna_expr_chars(x, &(puna_chars){&(puna_range){0, PUNA_LAST_CHARACTER}, 1, 1});
}

puna_expr puna_expr_json_char(puna_exprs *x) {
    return puna_expr_json_chars(x, &(puna_chars){&(puna_range){0, PUNA_LAST_CHARACTER}, 1, 1});
}

static puna_expr one_of(puna_exprs *x, const char *bytes) {
    puna_byte_set set = {0};
    for (; *bytes; bytes++) puna_byte_set_add(&set, (uint8_t)*bytes, (uint8_t)*bytes);
    return puna_expr_bytes(x, &set);
}

puna_expr puna_expr_loose_json_char(puna_exprs *x) {
    const puna_expr hex = one_of(x, "0123456789abcdefABCDEF"), d = one_of(x, "dD"), u = puna_expr_word(x, "\\u");
    const size_t start = x->n_stack;
    puna_expr_push(x, puna_expr_json_char(x));
    puna_expr_push(x, puna_expr_word(x, "\\/"));
    puna_expr_push(x, PUNA_SEQ(x, u, one_of(x, "0123456789abcefABCEF"), hex, hex, hex));
    puna_expr_push(x, PUNA_SEQ(x, u, d, one_of(x, "01234567"), hex, hex));
    /* Surrogates come only in pairs, which count as one character. */
    puna_expr_push(x, PUNA_SEQ(x, u, d, one_of(x, "89abAB"), hex, hex, u, d, one_of(x, "cdefCDEF"), hex, hex));
    return puna_expr_pop_alt(x, start);
}

void puna_spell_json(puna_buf *out, puna_str text) {
    for (size_t i = 0; i < text.length; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        if (!needs_escape(byte))
            puna_buf_add(out, &byte, 1);
        else if (escape_letter(byte))
            puna_buf_printf(out, "\\%c", escape_letter(byte));
        else
            puna_buf_printf(out, "\\u%04x", byte);
    }
}

int64_t puna_read_hex(puna_str text, size_t *at, size_t count) {
    char digits[9] = "";
    if (count == 0 || count >= sizeof digits || text.length - *at < count) return -1;
    memcpy(digits, text.data + *at, count);
    if (strspn(digits, "0123456789abcdefABCDEF") < count) return -1;
    *at += count;
    return strtoll(digits, NULL, 16);
}
