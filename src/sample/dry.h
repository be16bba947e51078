/* DRY ("don't repeat yourself"): penalises a token that would extend a run of tokens which has occurred before. */
#pragma once

#include "base/alloc.h"
#include "graph/batch.h"
#include "sample/sampling.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    const puna_tokenizer *tokenizer;
    int32_t n_tokens; /* of the vocabulary */
    float multiplier, base;
    int32_t allowed_length;
    int32_t window; /* zero: off */
    puna_arena arena;
    puna_str *breakers;
    size_t n_breakers;
    int32_t n_seen;    /* tokens of the sequence searched for breakers so far */
    int32_t run_start; /* the token after the last breaker */
    int32_t *matches;  /* scratch */
    int32_t count;
    puna_adjustment *adjustments; /* by rising token */
} puna_dry;

/* For a sequence of at most `capacity` tokens. False when out of memory; free it either way. */
bool puna_dry_init(puna_dry *dry, const puna_sampling *sampling, const puna_tokenizer *tokenizer, int32_t n_tokens,
                   int32_t capacity);
void puna_dry_free(puna_dry *dry);

/* `tokens` continues those of the last call. */
void puna_dry_update(puna_dry *dry, const puna_token *tokens, int32_t count);
