/* What simd/vector.h needs to know of 256-bit vectors. */
#pragma once

#include <immintrin.h>

#include "backend/cpu/form.h"

enum { LANES = 8, VECTOR_BYTES = 32, VECTOR_REGISTERS = 16 };

typedef __m256 vfloat;
typedef __m256i vint;
typedef __m256 lane_mask; /* all ones or all zeros in each lane */

#define V(operation) _mm256_##operation
#define COMPARE(a, b, predicate) _mm256_cmp_ps(a, b, predicate)

PUNA_INLINE vfloat as_floats(vint x) { return _mm256_castsi256_ps(x); }
PUNA_INLINE vint as_integers(vfloat x) { return _mm256_castps_si256(x); }

PUNA_INLINE vint load_bytes(const void *bytes) { return _mm256_loadu_si256(bytes); }
PUNA_INLINE __m128i load_half_vector(const void *bytes) { return _mm_loadu_si128(bytes); }
PUNA_INLINE __m128i load_quarter_vector(const void *bytes) { return _mm_loadl_epi64(bytes); }
PUNA_INLINE void store_half_vector(void *bytes, __m128i x) { _mm_storeu_si128(bytes, x); }
PUNA_INLINE vfloat repeat_f16(uint16_t half) { return _mm256_cvtph_ps(_mm_set1_epi16((int16_t)half)); }

/* The lanes below `count`, which may be any number. */
PUNA_INLINE lane_mask first_lanes(int count) {
    return as_floats(_mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}

PUNA_INLINE bool any_lane(lane_mask mask) { return _mm256_movemask_ps(mask); }
PUNA_INLINE vfloat keep_lanes(lane_mask mask, vfloat x) { return _mm256_and_ps(mask, x); }
PUNA_INLINE vfloat choose_lanes(lane_mask mask, vfloat yes, vfloat no) { return _mm256_blendv_ps(no, yes, mask); }

/* At most `left` lanes; the others load as zero. */
PUNA_INLINE vfloat load_floats(const float *x, size_t left) {
    return left >= LANES ? _mm256_loadu_ps(x) : _mm256_maskload_ps(x, as_integers(first_lanes((int)left)));
}

PUNA_INLINE void store_floats(float *x, size_t left, vfloat lanes) {
    if (left >= LANES)
        _mm256_storeu_ps(x, lanes);
    else
        _mm256_maskstore_ps(x, as_integers(first_lanes((int)left)), lanes);
}

PUNA_INLINE float sum_lanes(vfloat x) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

PUNA_INLINE float max_lane(vfloat x) {
    x = _mm256_max_ps(x, _mm256_permute2f128_ps(x, x, 1));
    x = _mm256_max_ps(x, _mm256_permute_ps(x, 0x4e));
    return _mm256_cvtss_f32(_mm256_max_ps(x, _mm256_permute_ps(x, 0xb1)));
}
