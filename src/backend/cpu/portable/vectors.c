/* Loops over one vector, in plain C. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "base/half.h"

static void activate(puna_activation act, float *x, const float *factors, size_t n) {
    for (size_t i = 0; i < n; i++) {
        const float slope = act == PUNA_ACT_GELU_TANH ? PUNA_GELU_LINEAR + PUNA_GELU_CUBIC * x[i] * x[i] : 1;
        if (act != PUNA_ACT_NONE) x[i] /= 1 + expf(-x[i] * slope);
        if (factors) x[i] *= factors[i];
    }
}

static void to_f16(uint16_t *halves, const float *x, size_t n) {
    for (size_t i = 0; i < n; i++) halves[i] = puna_f32_to_f16(x[i]);
}

static size_t find_above(const float *x, size_t n, float threshold) {
    size_t i = 0;
    while (i < n && !(x[i] > threshold)) i++;
    return i;
}

static double sum_exp(const float *x, size_t n, float max) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) sum += isnan(x[i]) ? 0 : expf(x[i] - max);
    return sum;
}

void puna_add_portable_vectors(puna_kernels *kernels) {
    kernels->activate = activate;
    kernels->to_f16 = to_f16;
    kernels->find_above = find_above;
    kernels->sum_exp = sum_exp;
}
