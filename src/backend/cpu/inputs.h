/* Activations in the form that one weight type multiplies.
 *
 * A few huge channels can leave 8 bits too coarse for all the others. Such a row has a remainder: what rounding lost,
 * rounded in turn, which is multiplied like one more token. That depends on the row alone, never on its batch. */
#pragma once

#include "backend/cpu/program.h"

typedef struct {
    const uint8_t *rows;
    size_t stride;
    size_t to_remainder; /* bytes from a row to its remainder */
} puna_inputs;

static inline bool puna_has_remainder(puna_inputs inputs, size_t row) {
    return inputs.rows[(row + 1) * inputs.stride - 1];
}

size_t puna_input_stride(const puna_tensor *weight);

/* Norms `x` and rounds it for each of the matrices. All threads call it together. */
void puna_prepare_inputs(puna_worker *worker, const float *x, size_t rows, const puna_norm *norm,
                         const puna_matrix *matrices, int n_matrices, puna_inputs *inputs);
