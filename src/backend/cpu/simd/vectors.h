/* Loops over one vector. */
#pragma once

#include <math.h>

#include "backend/cpu/float_kernels.h"
#include "backend/cpu/simd/vector.h"
#include "base/alloc.h"
#include "base/half.h"

/* top * sigmoid(-negated) */
PUNA_INLINE vfloat over_one_plus_exp(vfloat top, vfloat negated) {
    return V(div_ps)(top, V(add_ps)(V(set1_ps)(1), exp_lanes(negated)));
}

/* max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, with erfc to 1.5e-7 by formula 7.1.26 of Abramowitz and Stegun. */
PUNA_INLINE vfloat gelu(vfloat x) {
    const vfloat one = V(set1_ps)(1), size = V(andnot_ps)(V(set1_ps)(-0.0f), x);
    const vfloat t = V(div_ps)(one, V(fmadd_ps)(size, V(set1_ps)(0.3275911f * 0.70710678f), one));
    vfloat series = V(fmadd_ps)(t, V(set1_ps)(1.061405429f / 2), V(set1_ps)(-1.453152027f / 2));
    series = V(fmadd_ps)(series, t, V(set1_ps)(1.421413741f / 2));
    series = V(fmadd_ps)(series, t, V(set1_ps)(-0.284496736f / 2));
    series = V(fmadd_ps)(series, t, V(set1_ps)(0.254829592f / 2));
    const vfloat bell = exp_lanes(V(mul_ps)(V(mul_ps)(x, x), V(set1_ps)(-0.5f)));
    return V(fnmadd_ps)(V(mul_ps)(size, t), V(mul_ps)(series, bell), V(max_ps)(V(setzero_ps)(), x));
}

PUNA_INLINE vfloat activation(puna_activation act, vfloat x) {
    const vfloat one = V(set1_ps)(1), negated = V(sub_ps)(V(setzero_ps)(), x);
    const vfloat positive = V(max_ps)(V(setzero_ps)(), x);
    switch (act) {
    case PUNA_ACT_SILU: return over_one_plus_exp(x, negated);
    case PUNA_ACT_GELU_TANH: {
        const vfloat cubic = V(mul_ps)(V(set1_ps)(PUNA_GELU_CUBIC), x);
        return over_one_plus_exp(x, V(mul_ps)(negated, V(fmadd_ps)(cubic, x, V(set1_ps)(PUNA_GELU_LINEAR))));
    }
    case PUNA_ACT_GELU: return gelu(x);
    case PUNA_ACT_RELU: return positive;
    case PUNA_ACT_RELU_SQUARED: return V(mul_ps)(positive, positive);
    case PUNA_ACT_SIGMOID: return over_one_plus_exp(one, negated);
    case PUNA_ACT_TANH: return V(sub_ps)(over_one_plus_exp(V(set1_ps)(2), V(add_ps)(negated, negated)), one);
    case PUNA_ACT_GPT_OSS: return over_one_plus_exp(x, V(mul_ps)(negated, V(set1_ps)(PUNA_GPT_OSS_SLOPE)));
    default: return x;
    }
}

/* A NaN passes each minimum and maximum by being its second operand. */
static void activate(puna_activation act, float limit, float *x, const float *factors, size_t n) {
    const vfloat most = V(set1_ps)(limit > 0 ? limit : INFINITY), least = V(sub_ps)(V(setzero_ps)(), most);
    const vfloat extra = V(set1_ps)(act == PUNA_ACT_GPT_OSS);
    for (size_t i = 0; i < n; i += LANES) {
        vfloat y = activation(act, V(min_ps)(most, load_floats(x + i, n - i)));
        if (factors) {
            const vfloat factor = V(max_ps)(least, V(min_ps)(most, load_floats(factors + i, n - i)));
            y = V(mul_ps)(y, V(add_ps)(factor, extra));
        }
        store_floats(x + i, n - i, y);
    }
}

/* Without optimisation, GCC's 512-bit conversion is a macro that passes -1 as its mask. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion"
static void to_f16(uint16_t *halves, const float *x, size_t n) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        store_half_vector(halves + i, V(cvtps_ph)(V(loadu_ps)(x + i), _MM_FROUND_TO_NEAREST_INT));
    for (; i < n; i++) halves[i] = puna_f32_to_f16(x[i]);
}
#pragma GCC diagnostic pop

static size_t find_above(const float *x, size_t n, float threshold) {
    const vfloat limit = V(set1_ps)(threshold);
    size_t i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        /* The limit comes second, so it replaces NaN. */
        const vfloat most = V(max_ps)(V(loadu_ps)(x + i), V(max_ps)(V(loadu_ps)(x + i + LANES), limit));
        if (any_lane(COMPARE(most, limit, _CMP_GT_OQ))) break;
    }
    while (i < n && !(x[i] > threshold)) i++;
    return i;
}

static double sum_exp(const float *x, size_t n, float max) {
    enum { FLOAT_SUM_LENGTH = 1024 }; /* longer sums in single precision would drop small terms */
    double total = 0;
    for (size_t first = 0; first < n; first += FLOAT_SUM_LENGTH) {
        const size_t end = PUNA_MIN(n, first + FLOAT_SUM_LENGTH);
        vfloat sum = V(setzero_ps)();
        for (size_t i = first; i < end; i += LANES) {
            const vfloat y = load_floats(x + i, end - i), terms = exp_lanes(V(sub_ps)(y, V(set1_ps)(max)));
            sum = V(add_ps)(sum, keep_lanes(first_lanes((int)(end - i)), keep_lanes(COMPARE(y, y, _CMP_ORD_Q), terms)));
        }
        total += sum_lanes(sum);
    }
    return total;
}

static void add_vectors(puna_float_kernels *kernels) {
    kernels->activate = activate;
    kernels->to_f16 = to_f16;
    kernels->find_above = find_above;
    kernels->sum_exp = sum_exp;
}
