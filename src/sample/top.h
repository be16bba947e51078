/* The highest logits of a row, when more are wanted than a back end picks. */
#pragma once

#include "graph/batch.h"

/* The entries that `top` must have. */
size_t puna_row_top_room(int32_t wanted);

/* Writes up to `wanted` candidates, in the order of puna_candidates, and returns how many. */
int32_t puna_row_top(const float *logits, int32_t count, int32_t wanted, puna_candidate *top);
