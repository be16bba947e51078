/* Turns a sequence's recent tokens into adjustments of their logits, kept up to date as the window slides. */
#pragma once

#include "graph/batch.h"

typedef struct {
    int32_t n_tokens; /* of the vocabulary */
    float repeat, presence, frequency;
    int32_t window;               /* zero: no penalties */
    int32_t n_seen;               /* tokens of the sequence counted so far */
    int32_t count;                /* of the next two */
    puna_adjustment *adjustments; /* by rising token */
    int32_t *occurrences;
} puna_penalties;

/* For a sequence of at most `capacity` tokens. False when out of memory. */
bool puna_penalties_init(puna_penalties *penalties, const puna_request_options *options, int32_t n_tokens,
                         int32_t capacity);
void puna_penalties_free(puna_penalties *penalties);

/* `tokens` continues those of the last call. */
void puna_penalties_update(puna_penalties *penalties, const puna_token *tokens, int32_t count);
