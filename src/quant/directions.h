/* The few directions in which a matrix's inputs vary most, found in one pass over them.
 *
 * `directions` is PUNA_DIRECTIONS rows S, zero at first, such that S'S is the largest part of X'X that so few rows can
 * hold, for all the inputs X so far. */
#pragma once

#include <stddef.h>

enum { PUNA_DIRECTIONS = 16, PUNA_DIRECTION_BATCH = 128 };

/* Takes in up to PUNA_DIRECTION_BATCH more inputs, `stride` floats apart, each of which stands for `times` like it.
 * `squares` is the diagonal of X'X, these inputs included. `scratch` is as large as `directions`. */
void puna_track_directions(float *directions, const double *squares, size_t cols, const float *inputs, size_t n_inputs,
                           size_t stride, float times, float *scratch);
