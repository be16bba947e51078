/* Sets of Unicode characters, and the bytes that spell them. */
#pragma once

#include "grammar/expr.h"

enum { PUNA_LAST_CHARACTER = 0x10ffff };

typedef struct {
    uint32_t low, high;
} puna_range;

/* A zeroed set is empty. Release `ranges` with puna_free. Failures are kept in `x`. */
typedef struct {
    puna_range *ranges;
    size_t count, capacity;
} puna_chars;

void puna_chars_add(puna_exprs *x, puna_chars *set, uint32_t low, uint32_t high);
void puna_chars_add_all(puna_exprs *x, puna_chars *set, const puna_range *ranges, size_t count);
void puna_chars_invert(puna_exprs *x, puna_chars *set);

/* One character of the set, in UTF-8. */
puna_expr puna_expr_chars(puna_exprs *x, puna_chars *set);
puna_expr puna_expr_any_char(puna_exprs *x);
/* One of the set inside a JSON string, where each has one spelling: it is escaped only if it must be, and then briefly.
 */
puna_expr puna_expr_json_chars(puna_exprs *x, puna_chars *set);
/* Any character in that spelling, and in any spelling. */
puna_expr puna_expr_json_char(puna_exprs *x);
puna_expr puna_expr_loose_json_char(puna_exprs *x);
/* Appends the content of a JSON string in that spelling. */
void puna_spell_json(puna_buf *out, puna_str text);

/* Characters whose UTF-8 forms are all the ways to take one byte from each range. */
typedef struct {
    uint8_t length, low[4], high[4];
} puna_byte_ranges;

/* Takes such characters off the start of `range`, passing over surrogates. False if none is left. */
bool puna_range_take(puna_range *range, puna_byte_ranges *taken);

/* The value of `count` hexadecimal digits at `*at`, moving past them; or -1. */
int64_t puna_read_hex(puna_str text, size_t *at, size_t count);
