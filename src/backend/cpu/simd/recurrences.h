/* The steps of recurrent mixers. Lanes are a state's columns, so nothing is summed across a vector. */
#pragma once

#include "backend/cpu/float_kernels.h"
#include "backend/cpu/simd/vector.h"

enum { RECALL_VECTORS = 8, LEARN_VECTORS = 4 };

static void filter(const float *const *inputs, size_t taps, const float *weights, size_t stride, const float *bias,
                   float *out, size_t n) {
    for (size_t i = 0; i < n; i += LANES) {
        vfloat sum = bias ? load_floats(bias + i, n - i) : V(setzero_ps)();
        for (size_t k = 0; k < taps; k++)
            sum = V(fmadd_ps)(load_floats(weights + k * stride + i, n - i), load_floats(inputs[k] + i, n - i), sum);
        store_floats(out + i, n - i, sum);
    }
}

/* Some vectors' worth of columns from `first` on. Each vector has `lanes` columns or more. */
PUNA_INLINE void recall_strip(const puna_recurrence *step, size_t first, size_t vectors, size_t lanes, float *out) {
    vfloat sums[RECALL_VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++) sums[v] = V(setzero_ps)();
    const float *state = step->state + first;
    for (size_t row = 0; row < step->rows; row++, state += step->cols) {
        const vfloat factor = V(mul_ps)(V(set1_ps)(step->keys[row]), V(set1_ps)(step->decays[row]));
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[v] = V(fmadd_ps)(factor, load_floats(state + v * LANES, lanes), sums[v]);
    }
    UNROLL
    for (size_t v = 0; v < vectors; v++) store_floats(out + first + v * LANES, lanes, sums[v]);
}

static void recall(const puna_recurrence *step, float *out) {
    size_t first = 0;
    for (; first + RECALL_VECTORS * LANES <= step->cols; first += RECALL_VECTORS * LANES)
        recall_strip(step, first, RECALL_VECTORS, LANES, out);
    for (; first < step->cols; first += LANES) recall_strip(step, first, 1, step->cols - first, out);
}

PUNA_INLINE void learn_strip(puna_recurrence step, size_t first, size_t vectors, size_t lanes, const float *values,
                             float *out) {
    vfloat sums[LEARN_VECTORS], learnt[LEARN_VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++) {
        sums[v] = V(setzero_ps)();
        learnt[v] = load_floats(values + first + v * LANES, lanes);
    }
    float *state = step.state + first;
    for (size_t row = 0; row < step.rows; row++, state += step.cols) {
        const vfloat decay = V(set1_ps)(step.decays[row]), key = V(set1_ps)(step.keys[row]);
        const vfloat query = V(set1_ps)(step.queries[row]);
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const vfloat next = V(fmadd_ps)(key, learnt[v], V(mul_ps)(decay, load_floats(state + v * LANES, lanes)));
            store_floats(state + v * LANES, lanes, next);
            sums[v] = V(fmadd_ps)(query, next, sums[v]);
        }
    }
    UNROLL
    for (size_t v = 0; v < vectors; v++) store_floats(out + first + v * LANES, lanes, sums[v]);
}

static void learn(const puna_recurrence *step, const float *values, float *out) {
    size_t first = 0;
    for (; first + LEARN_VECTORS * LANES <= step->cols; first += LEARN_VECTORS * LANES)
        learn_strip(*step, first, LEARN_VECTORS, LANES, values, out);
    for (; first < step->cols; first += LANES) learn_strip(*step, first, 1, step->cols - first, values, out);
}

static void add_recurrences(puna_float_kernels *kernels) {
    kernels->filter = filter;
    kernels->recall = recall;
    kernels->learn = learn;
}
