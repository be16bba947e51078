/* Drafts that copy what followed the last tokens where they came before, in the prompt or the reply. */
#pragma once

#include "engine/draft.h"

enum { PUNA_MATCH_CLASSES = 8 };

typedef struct {
    /* Chains of the indices that follow pairs of tokens with one hash, the latest first. Zero ends them. */
    int32_t *latest, *earlier;
    int hash_bits;
    int32_t n_seen;
    int32_t source, matched; /* the last `matched` tokens also come before index `source` */
    /* How often a match has gone on for another token, by its length. Every token of the reply teaches this, drafted or
     * not, so a text that does not repeat costs no failed drafts. */
    float hit_rates[PUNA_MATCH_CLASSES];
} puna_ngrams;

/* For a text of up to `capacity` tokens. False when out of memory; free it either way. */
bool puna_ngrams_init(puna_ngrams *ngrams, int32_t capacity);
void puna_ngrams_free(puna_ngrams *ngrams);

/* Writes at most `most` guesses after `tokens`, which continue those of the last call. */
void puna_ngrams_guess(puna_ngrams *ngrams, puna_token *tokens, int32_t count, int32_t most, puna_draft *draft);
