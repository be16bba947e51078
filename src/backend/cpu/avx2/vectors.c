/* Loops over one vector. */
#include <math.h>

#include "backend/cpu/avx2/simd.h"
#include "backend/cpu/float_kernels.h"
#include "base/alloc.h"
#include "base/half.h"

/* top * sigmoid(-negated) */
PUNA_INLINE __m256 over_one_plus_exp(__m256 top, __m256 negated) {
    return _mm256_div_ps(top, _mm256_add_ps(_mm256_set1_ps(1), exp_lanes(negated)));
}

/* max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, with erfc to 1.5e-7 by formula 7.1.26 of Abramowitz and Stegun. */
PUNA_INLINE __m256 gelu(__m256 x) {
    const __m256 one = _mm256_set1_ps(1), size = _mm256_andnot_ps(_mm256_set1_ps(-0.0f), x);
    const __m256 t = _mm256_div_ps(one, _mm256_fmadd_ps(size, _mm256_set1_ps(0.3275911f * 0.70710678f), one));
    __m256 series = _mm256_fmadd_ps(t, _mm256_set1_ps(1.061405429f / 2), _mm256_set1_ps(-1.453152027f / 2));
    series = _mm256_fmadd_ps(series, t, _mm256_set1_ps(1.421413741f / 2));
    series = _mm256_fmadd_ps(series, t, _mm256_set1_ps(-0.284496736f / 2));
    series = _mm256_fmadd_ps(series, t, _mm256_set1_ps(0.254829592f / 2));
    const __m256 bell = exp_lanes(_mm256_mul_ps(_mm256_mul_ps(x, x), _mm256_set1_ps(-0.5f)));
    return _mm256_fnmadd_ps(_mm256_mul_ps(size, t), _mm256_mul_ps(series, bell), _mm256_max_ps(_mm256_setzero_ps(), x));
}

PUNA_INLINE __m256 activation(puna_activation act, __m256 x) {
    const __m256 one = _mm256_set1_ps(1), negated = _mm256_sub_ps(_mm256_setzero_ps(), x);
    const __m256 positive = _mm256_max_ps(_mm256_setzero_ps(), x);
    switch (act) {
    case PUNA_ACT_SILU: return over_one_plus_exp(x, negated);
    case PUNA_ACT_GELU_TANH: {
        const __m256 cubic = _mm256_mul_ps(_mm256_set1_ps(PUNA_GELU_CUBIC), x);
        return over_one_plus_exp(x,
                                 _mm256_mul_ps(negated, _mm256_fmadd_ps(cubic, x, _mm256_set1_ps(PUNA_GELU_LINEAR))));
    }
    case PUNA_ACT_GELU: return gelu(x);
    case PUNA_ACT_RELU: return positive;
    case PUNA_ACT_RELU_SQUARED: return _mm256_mul_ps(positive, positive);
    case PUNA_ACT_SIGMOID: return over_one_plus_exp(one, negated);
    case PUNA_ACT_TANH:
        return _mm256_sub_ps(over_one_plus_exp(_mm256_set1_ps(2), _mm256_add_ps(negated, negated)), one);
    case PUNA_ACT_GPT_OSS: return over_one_plus_exp(x, _mm256_mul_ps(negated, _mm256_set1_ps(PUNA_GPT_OSS_SLOPE)));
    default: return x;
    }
}

/* A NaN passes each minimum and maximum by being its second operand. */
static void activate(puna_activation act, float limit, float *x, const float *factors, size_t n) {
    const __m256 most = _mm256_set1_ps(limit > 0 ? limit : INFINITY), least = _mm256_sub_ps(_mm256_setzero_ps(), most);
    const __m256 extra = _mm256_set1_ps(act == PUNA_ACT_GPT_OSS);
    for (size_t i = 0; i < n; i += LANES) {
        __m256 y = activation(act, _mm256_min_ps(most, load_floats(x + i, n - i)));
        if (factors) {
            const __m256 factor = _mm256_max_ps(least, _mm256_min_ps(most, load_floats(factors + i, n - i)));
            y = _mm256_mul_ps(y, _mm256_add_ps(factor, extra));
        }
        store_floats(x + i, n - i, y);
    }
}

static void to_f16(uint16_t *halves, const float *x, size_t n) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        _mm_storeu_si128((void *)(halves + i), _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT));
    for (; i < n; i++) halves[i] = puna_f32_to_f16(x[i]);
}

static size_t find_above(const float *x, size_t n, float threshold) {
    const __m256 limit = _mm256_set1_ps(threshold);
    size_t i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        const __m256 low = _mm256_cmp_ps(_mm256_loadu_ps(x + i), limit, _CMP_GT_OQ);
        const __m256 high = _mm256_cmp_ps(_mm256_loadu_ps(x + i + LANES), limit, _CMP_GT_OQ);
        if (_mm256_movemask_ps(_mm256_or_ps(low, high))) break;
    }
    while (i < n && !(x[i] > threshold)) i++;
    return i;
}

static double sum_exp(const float *x, size_t n, float max) {
    enum { FLOAT_SUM_LENGTH = 1024 }; /* longer sums in single precision would drop small terms */
    double total = 0;
    for (size_t first = 0; first < n; first += FLOAT_SUM_LENGTH) {
        const size_t end = PUNA_MIN(n, first + FLOAT_SUM_LENGTH);
        __m256 sum = _mm256_setzero_ps();
        for (size_t i = first; i < end; i += LANES) {
            const __m256i present = first_lanes((int)(end - i));
            const __m256 y = _mm256_maskload_ps(x + i, present);
            const __m256 counted = _mm256_and_ps(_mm256_castsi256_ps(present), _mm256_cmp_ps(y, y, _CMP_ORD_Q));
            sum = _mm256_add_ps(sum, _mm256_and_ps(counted, exp_lanes(_mm256_sub_ps(y, _mm256_set1_ps(max)))));
        }
        total += sum_lanes(sum);
    }
    return total;
}

void puna_add_avx2_vectors(puna_float_kernels *kernels) {
    kernels->activate = activate;
    kernels->to_f16 = to_f16;
    kernels->find_above = find_above;
    kernels->sum_exp = sum_exp;
}
