/* Regular expressions as tokenizer.json writes them (Oniguruma's dialect), run by PCRE2. */
#pragma once

#include "tokenizer/tokenizer.h"

typedef struct puna_regex puna_regex;

/* If `literal`, the pattern is plain text. */
puna_status puna_regex_compile(puna_str pattern, bool literal, puna_regex **out, puna_error *err);
void puna_regex_free(puna_regex *regex);

/* One thread's working memory, for any regex. It starts as NULL. */
typedef struct puna_matcher puna_matcher;
void puna_matcher_free(puna_matcher *matcher);

/* A walk over the matches in `text`, which must be valid UTF-8. Zero the other fields. */
typedef struct {
    const puna_regex *regex;
    puna_str text;
    bool found;
    puna_span match;
} puna_search;

/* Moves to the next match, or clears `found`. */
puna_status puna_regex_next(puna_search *search, puna_matcher **matcher, puna_error *err);
