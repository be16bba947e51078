/* The steps of recurrent mixers, in plain C. */
#include <string.h>

#include "backend/cpu/float_kernels.h"

static void filter(const float *const *inputs, size_t taps, const float *weights, size_t stride, const float *bias,
                   float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = bias ? bias[i] : 0;
    for (size_t k = 0; k < taps; k++)
        for (size_t i = 0; i < n; i++) out[i] += weights[k * stride + i] * inputs[k][i];
}

static void recall(const puna_recurrence *step, float *out) {
    memset(out, 0, step->cols * sizeof *out);
    for (size_t row = 0; row < step->rows; row++) {
        const float *state = step->state + row * step->cols, factor = step->keys[row] * step->decays[row];
        for (size_t i = 0; i < step->cols; i++) out[i] += factor * state[i];
    }
}

static void learn(const puna_recurrence *step, const float *values, float *out) {
    memset(out, 0, step->cols * sizeof *out);
    for (size_t row = 0; row < step->rows; row++) {
        float *state = step->state + row * step->cols;
        const float decay = step->decays[row], key = step->keys[row], query = step->queries[row];
        for (size_t i = 0; i < step->cols; i++) {
            state[i] = decay * state[i] + key * values[i];
            out[i] += query * state[i];
        }
    }
}

void puna_add_portable_recurrences(puna_float_kernels *kernels) {
    kernels->filter = filter;
    kernels->recall = recall;
    kernels->learn = learn;
}
