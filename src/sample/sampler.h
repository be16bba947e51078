/* Chooses tokens: penalties, top-k, top-p, min-p, temperature, and then a draw keyed by seed and position.
 * The back end's candidates nearly always suffice. Only `init` allocates. */
#pragma once

#include "base/error.h"
#include "sample/penalties.h"

typedef struct {
    uint64_t key;
    float temperature, top_p, min_p;
    int32_t top_k; /* zero: off */
    puna_penalties penalties;
    puna_pick pick;       /* what to ask of the back end for the next token */
    int32_t position;     /* of that token */
    puna_candidate *top;  /* scratch for a top-k beyond the back end's candidates */
    float *block_weights; /* scratch for no top-k */
} puna_sampler;

/* Names the first sampling option that is out of range. */
puna_status puna_sampler_check(const puna_request_options *options, puna_error *err);

/* For checked options, and a sequence of at most `capacity` tokens. False when out of memory; free it either way. */
bool puna_sampler_init(puna_sampler *sampler, const puna_request_options *options, const puna_vocabulary *vocabulary,
                       int32_t capacity);
void puna_sampler_free(puna_sampler *sampler);

/* Sets `pick` for the token that follows these, which continue those of the last call. */
void puna_sampler_prepare(puna_sampler *sampler, const puna_token *tokens, int32_t count);

/* Chooses from the answer to `pick`, which must not be empty. -1 if that takes the whole row. */
puna_token puna_sample_candidates(const puna_sampler *sampler, const puna_candidates *candidates);
/* For that case. Applies the penalties to `logits` in place. */
puna_token puna_sample_row(const puna_sampler *sampler, const puna_candidates *candidates, float *logits);
