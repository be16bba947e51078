/* The log-probabilities of a token and of its likeliest rivals. */
#pragma once

#include "sample/choices.h"

typedef struct {
    int32_t wanted, count;
    puna_logprob *top;
    puna_candidate *scratch;
    float chosen;
} puna_logprobs;

/* For the `wanted` likeliest tokens, which may be none. False when out of memory; free it either way. */
bool puna_logprobs_init(puna_logprobs *logprobs, int32_t wanted);
void puna_logprobs_free(puna_logprobs *logprobs);

/* Under a row of logits, without the padding. */
void puna_logprobs_of_row(puna_logprobs *logprobs, const float *logits, int32_t count, puna_token chosen);
/* Under a list that holds the token. Sorts the list. */
void puna_logprobs_of_choices(puna_logprobs *logprobs, puna_choices choices, puna_token chosen);
