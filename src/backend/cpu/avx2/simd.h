/* Helpers shared by the AVX2 kernels. */
#pragma once

#include <immintrin.h>
#include <string.h>

#include "backend/cpu/kernels.h"

enum { LANES = 8, VECTOR_BYTES = 32 };

#if defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__)
/* Makes the compiler finish a sum here. Left alone, it reorders integer sums and spills their terms. */
#define SETTLE(vector) __asm__ volatile("" : "+x"(vector))
/* Makes it load again what it needs again, rather than keep more than the registers hold. */
#define FORGET_LOADS __asm__ volatile("" ::: "memory")
#else
#define SETTLE(vector) (void)(vector)
#define FORGET_LOADS (void)0
#endif

PUNA_INLINE __m256i load_bytes(const void *bytes) { return _mm256_loadu_si256(bytes); }

PUNA_INLINE __m256 load_f16(const void *halves) { return _mm256_cvtph_ps(_mm_loadu_si128(halves)); }

/* Four bytes in every lane. As a float, since some processors then need no vector unit for it. */
PUNA_INLINE __m256i repeat_word(const void *bytes) {
    float word;
    memcpy(&word, bytes, sizeof word);
    return _mm256_castps_si256(_mm256_set1_ps(word));
}

/* Takes a number, since the address may lie past the end of the data. */
PUNA_INLINE void prefetch(uintptr_t address) {
    _mm_prefetch((const char *)address, _MM_HINT_T0); /* NOLINT(performance-no-int-to-ptr) */
}

/* All ones in the lanes below `count`. */
PUNA_INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* At most `left` lanes; the others load as zero. */
PUNA_INLINE __m256 load_floats(const float *x, size_t left) {
    return left >= LANES ? _mm256_loadu_ps(x) : _mm256_maskload_ps(x, first_lanes((int)left));
}

PUNA_INLINE void store_floats(float *x, size_t left, __m256 lanes) {
    if (left >= LANES)
        _mm256_storeu_ps(x, lanes);
    else
        _mm256_maskstore_ps(x, first_lanes((int)left), lanes);
}

PUNA_INLINE float sum_lanes(__m256 x) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

/* exp(x), to about two units in the last place. Zero below -80, so that no product of it is subnormal; finite above
 * 88; NaN stays NaN. */
PUNA_INLINE __m256 exp_lanes(__m256 x) {
    const __m256 vanishes = _mm256_cmp_ps(x, _mm256_set1_ps(-80), _CMP_LT_OQ);
    x = _mm256_min_ps(_mm256_set1_ps(88), x);
    /* x = n ln 2 + r. Adding `shifter` rounds n and leaves n + 127 in the low bits. */
    const __m256 shifter = _mm256_set1_ps(0x1.8p23f + 127);
    const __m256 shifted = _mm256_fmadd_ps(x, _mm256_set1_ps(1.44269504f), shifter);
    const __m256 n = _mm256_sub_ps(shifted, shifter);
    __m256 r = _mm256_fnmadd_ps(n, _mm256_set1_ps(0.693147182f), x);
    r = _mm256_fmadd_ps(n, _mm256_set1_ps(1.90465430e-9f), r);
    __m256 series = _mm256_fmadd_ps(r, _mm256_set1_ps(1.0f / 720), _mm256_set1_ps(1.0f / 120));
    series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(1.0f / 24));
    series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(1.0f / 6));
    series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(0.5f));
    series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(1));
    series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(1));
    const __m256 power = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(shifted), 23));
    return _mm256_andnot_ps(vanishes, _mm256_mul_ps(series, power));
}
