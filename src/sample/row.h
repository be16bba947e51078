/* Draws from a whole row of logits without sorting it. NaN counts as -infinity. */
#pragma once

#include "graph/batch.h"

/* A token weighs exp((logit - top) / temperature) if its logit is at least `floor`, and otherwise nothing. */
typedef struct {
    float top; /* the highest logit; finite */
    float floor, temperature;
} puna_weighting;

enum { PUNA_ROW_BLOCK = 256 };

/* Whether any of PUNA_ROW_BLOCK logits is at least `floor`. */
bool puna_block_reaches(const float *logits, float floor);

/* Returns the weight of all tokens. `block_weights`, if given, receives that of each PUNA_ROW_BLOCK of them. */
double puna_row_weigh(const float *logits, int32_t count, puna_weighting weighting, float *block_weights);

typedef struct {
    int32_t count;
    double deviation;
} puna_spread;

/* Of the finite logits from the floor up. */
puna_spread puna_row_spread(const float *logits, int32_t count, puna_weighting weighting);

/* The token at which the running weight, in order of ids, passes `target`. */
puna_token puna_row_locate(const float *logits, int32_t count, puna_weighting weighting, const float *block_weights,
                           double target);
