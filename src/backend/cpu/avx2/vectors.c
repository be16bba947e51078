/* Loops over one vector. */
#include "backend/cpu/avx2/simd.h"
#include "base/alloc.h"
#include "base/half.h"

static void activate(puna_activation act, float *x, const float *factors, size_t n) {
    const __m256 linear = _mm256_set1_ps(act == PUNA_ACT_GELU_TANH ? -PUNA_GELU_LINEAR : -1);
    const __m256 cubic = _mm256_set1_ps(act == PUNA_ACT_GELU_TANH ? -PUNA_GELU_CUBIC : 0);
    for (size_t i = 0; i < n; i += LANES) {
        __m256 y = _mm256_loadu_ps(x + i);
        if (act != PUNA_ACT_NONE) {
            const __m256 slope = _mm256_fmadd_ps(_mm256_mul_ps(cubic, y), y, linear);
            y = _mm256_div_ps(y, _mm256_add_ps(_mm256_set1_ps(1), exp_lanes(_mm256_mul_ps(y, slope))));
        }
        _mm256_storeu_ps(x + i, factors ? _mm256_mul_ps(y, _mm256_loadu_ps(factors + i)) : y);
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

void puna_add_avx2_vectors(puna_kernels *kernels) {
    kernels->activate = activate;
    kernels->to_f16 = to_f16;
    kernels->find_above = find_above;
    kernels->sum_exp = sum_exp;
}
