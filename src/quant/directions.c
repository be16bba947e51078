/* Subspace iteration on the old directions and the new inputs together. */
#include "quant/directions.h"

#include <math.h>
#include <string.h>

#include "quant/rounding.h"

enum { COUNT = PUNA_DIRECTIONS, MOST_ROWS = COUNT + PUNA_DIRECTION_BATCH };

/* `columns` holds COUNT floats for each column. */
PUNA_WIDE static void project(float *restrict shares, const float *row, const float *restrict columns, size_t cols) {
    float sums[COUNT] = {0};
    for (size_t c = 0; c < cols; c++, columns += COUNT) {
#pragma GCC unroll 4
        for (int k = 0; k < COUNT; k++) sums[k] += row[c] * columns[k];
    }
    memcpy(shares, sums, sizeof sums);
}

PUNA_WIDE static void spread(float *restrict columns, const float *row, const float *restrict shares, size_t cols) {
    for (size_t c = 0; c < cols; c++, columns += COUNT) {
#pragma GCC unroll 4
        for (int k = 0; k < COUNT; k++) columns[k] += row[c] * shares[k];
    }
}

/* Takes the earlier columns out of column k, and returns the length of what is left. */
static double orthogonalize(float shares[][COUNT], size_t rows, int k) {
    for (int earlier = 0; earlier < k; earlier++) {
        double overlap = 0;
        for (size_t r = 0; r < rows; r++) overlap += (double)shares[r][k] * shares[r][earlier];
        for (size_t r = 0; r < rows; r++) shares[r][k] -= (float)overlap * shares[r][earlier];
    }
    double squares = 0;
    for (size_t r = 0; r < rows; r++) squares += (double)shares[r][k] * shares[r][k];
    return sqrt(squares);
}

static void orthonormalize(float shares[][COUNT], size_t rows) {
    for (int k = 0; k < COUNT; k++) {
        /* A direction that is still empty starts as one of the inputs. */
        if (orthogonalize(shares, rows, k) == 0) shares[rows - 1 - (size_t)k * 7 % (rows - COUNT)][k] = 1;
        const double before = orthogonalize(shares, rows, k), length = orthogonalize(shares, rows, k);
        for (size_t r = 0; r < rows; r++)
            shares[r][k] = length > before / 2 && length > 1e-6 ? (float)(shares[r][k] / length) : 0;
    }
}

void puna_track_directions(float *directions, const double *squares, size_t cols, const float *inputs, size_t n_inputs,
                           size_t stride, float times, float *scratch) {
    const size_t rows = COUNT + n_inputs;
    const float *row_at[MOST_ROWS];
    float shares[MOST_ROWS][COUNT], size[MOST_ROWS];
    for (size_t r = 0; r < rows; r++) {
        row_at[r] = r < COUNT ? directions + r * cols : inputs + (r - COUNT) * stride;
        size[r] = r < COUNT ? 1 : sqrtf(times);
    }
    for (size_t c = 0; c < cols; c++)
        for (size_t k = 0; k < COUNT; k++) scratch[c * COUNT + k] = directions[k * cols + c];
    /* A stream of inputs converges from batch to batch. Another file's directions come all at once. */
    for (int steps = n_inputs == COUNT ? 3 : 1; steps; steps--) {
        /* Columns count alike. Else a few huge ones would take the directions, and `squares` already describes those.
         */
        for (size_t c = 0; c < cols; c++) {
            const float weight = squares[c] > 1e-30 ? (float)(1 / squares[c]) : 0;
            for (size_t k = 0; k < COUNT; k++) scratch[c * COUNT + k] *= weight;
        }
        for (size_t r = 0; r < rows; r++) {
            project(shares[r], row_at[r], scratch, cols);
            for (int k = 0; k < COUNT; k++) shares[r][k] *= size[r];
        }
        orthonormalize(shares, rows);
        memset(scratch, 0, cols * COUNT * sizeof *scratch);
        for (size_t r = 0; r < rows; r++) {
            for (int k = 0; k < COUNT; k++) shares[r][k] *= size[r];
            spread(scratch, row_at[r], shares[r], cols);
        }
    }
    for (size_t c = 0; c < cols; c++)
        for (size_t k = 0; k < COUNT; k++) directions[k * cols + c] = scratch[c * COUNT + k];
}
