/* Lists of words in one string, and guesses at mistyped words. */
#pragma once

#include "base/str.h"

/* Takes the next word from `*rest`, which becomes NULL after the last. False if it is NULL already. */
bool puna_next_word(const char **rest, char separator, puna_str *word);

/* Whether `word` is one of "these|choices", in any letter case. `choices` may be NULL. */
bool puna_is_among(puna_str word, const char *choices);

/* Without the white space around it. */
puna_str puna_trimmed(puna_str text);

/* Set `typed` and zero the rest. `best` stays empty unless a candidate is close. */
typedef struct {
    puna_str typed, best;
    size_t distance;
} puna_guess;

void puna_guess_consider(puna_guess *guess, puna_str candidate);
