/* Guesses at the tokens that follow a request's own. They lie in its task's `tokens`, after `n_tokens`. */
#pragma once

#include "engine/engine.h"

enum { PUNA_MAX_DRAFT = 31 };

typedef struct {
    int32_t count;
    float chances[PUNA_MAX_DRAFT]; /* that each is accepted, with all before it */
} puna_draft;
