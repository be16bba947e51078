/* Guesses at the tokens that follow a request's own. They lie in its task's `tokens`, after `n_tokens`. */
#pragma once

#include "engine/engine.h"

enum { PUNA_MAX_DRAFT = 31 };

typedef struct {
    int32_t count;
    float chances[PUNA_MAX_DRAFT]; /* that each is accepted, with all before it */
} puna_draft;

/* Keeps a mean over the last twenty or so guesses. */
static inline void puna_draft_learn(float *hit_rate, bool is_hit) {
    *hit_rate += ((is_hit ? 1.0f : 0) - *hit_rate) / 20;
}
