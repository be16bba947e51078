/* Sets of numbers, as their spellings without an exponent. A set may also match text that is no number, so it is
 * meant to be intersected with a syntax. */
#pragma once

#include <jansson.h>

#include "grammar/expr.h"

puna_expr puna_numbers_from(puna_exprs *x, const json_t *bound, bool inclusive);
/* In the shortest spelling, or with any zeros after it. */
puna_expr puna_numbers_equal(puna_exprs *x, const json_t *value, bool any_zeros);
/* PUNA_NOTHING if the step's digits do not fit in 32 bits. */
puna_expr puna_numbers_multiple(puna_exprs *x, const json_t *step);

/* Syntaxes. Integers fit in 64 bits. Exact fractions have at most 15 significant digits, so they compare as text just
 * as they do once read as doubles; free ones have more, or an exponent. */
puna_expr puna_integer_syntax(puna_exprs *x);
puna_expr puna_exact_fraction_syntax(puna_exprs *x);
puna_expr puna_free_fraction_syntax(puna_exprs *x);
/* Whether the shortest spelling has a point. */
bool puna_number_is_fraction(const json_t *value);
