/* Strings that end a reply, looked for in text that is still growing. */
#pragma once

#include "base/str.h"

typedef struct {
    const puna_str *word; /* the one that starts first, or NULL */
    size_t clear;         /* where it starts; without one, where text starts that may yet become one */
} puna_stop_search;

/* `from` is the `clear` of the last search. No word is empty. Nothing is held back of text that `is_last`. */
puna_stop_search puna_stops_find(const puna_str *words, size_t count, puna_str text, size_t from, bool is_last);
