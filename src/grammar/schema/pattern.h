/* Regular expressions as JSON Schema has them (ECMA-262), over the content of a JSON string or over plain text. */
#pragma once

#include "grammar/expr.h"

/* Dialects disagree on what \d, \w, \s and the dot hold. A language is `generous` if it has the strings that match in
 * any dialect; otherwise it has those that match in all. */

typedef struct {
    puna_expr language;
    const char *problem; /* NULL if there is a language */
    bool broken;         /* the problem is a mistake, not a feature that is missing here */
} puna_pattern;

puna_pattern puna_pattern_compile(puna_exprs *x, puna_str pattern, bool generous, bool is_plain);

/* The pattern for a "format": empty if the format allows any string, NULL if it is unknown. */
const char *puna_format_pattern(puna_str format);
