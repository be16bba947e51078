/* The character classes that patterns name. */
#pragma once

#include "grammar/chars.h"

/* \d, \w or \s: as ECMA-262 has it, or else as the `unicode` dialects of Python and Rust do. */
void puna_chars_add_class(puna_exprs *x, puna_chars *set, char letter, bool unicode);
/* \p{NAME}. False unless the name is a general category's. */
bool puna_chars_add_category(puna_exprs *x, puna_chars *set, puna_str name);
void puna_chars_add_other_cases(puna_exprs *x, puna_chars *set);
