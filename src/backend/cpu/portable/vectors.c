/* Loops over one vector, in plain C. */
#include <math.h>

#include "backend/cpu/float_kernels.h"
#include "base/half.h"

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static float activation(puna_activation act, float x) {
    switch (act) {
    case PUNA_ACT_SILU: return x * sigmoid(x);
    case PUNA_ACT_GELU_TANH: return x * sigmoid(x * (PUNA_GELU_LINEAR + PUNA_GELU_CUBIC * x * x));
    case PUNA_ACT_GELU: return x / 2 * erfcf(-x / sqrtf(2));
    case PUNA_ACT_RELU: return x < 0 ? 0 : x;
    case PUNA_ACT_RELU_SQUARED: return x < 0 ? 0 : x * x;
    case PUNA_ACT_SIGMOID: return sigmoid(x);
    case PUNA_ACT_TANH: return tanhf(x);
    case PUNA_ACT_GPT_OSS: return x * sigmoid(PUNA_GPT_OSS_SLOPE * x);
    default: return x;
    }
}

static void activate(puna_activation act, float limit, float *x, const float *factors, size_t n) {
    if (limit <= 0) limit = INFINITY;
    for (size_t i = 0; i < n; i++) {
        x[i] = activation(act, x[i] > limit ? limit : x[i]);
        if (!factors) continue;
        const float factor = factors[i] > limit ? limit : factors[i] < -limit ? -limit : factors[i];
        x[i] *= act == PUNA_ACT_GPT_OSS ? factor + 1 : factor;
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

void puna_add_portable_vectors(puna_float_kernels *kernels) {
    kernels->activate = activate;
    kernels->to_f16 = to_f16;
    kernels->find_above = find_above;
    kernels->sum_exp = sum_exp;
}
