/* The same as avx2/lanes.h, for 512-bit vectors. */
#pragma once

#include <immintrin.h>

#include "backend/cpu/form.h"
#include "base/alloc.h"

enum { LANES = 16, VECTOR_BYTES = 64, VECTOR_REGISTERS = 32 };

typedef __m512 vfloat;
typedef __m512i vint;
typedef __mmask16 lane_mask;

#define V(operation) _mm512_##operation
#define COMPARE(a, b, predicate) _mm512_cmp_ps_mask(a, b, predicate)

PUNA_INLINE vfloat as_floats(vint x) { return _mm512_castsi512_ps(x); }
PUNA_INLINE vint as_integers(vfloat x) { return _mm512_castps_si512(x); }

PUNA_INLINE vint load_bytes(const void *bytes) { return _mm512_loadu_si512(bytes); }
PUNA_INLINE __m256i load_half_vector(const void *bytes) { return _mm256_loadu_si256(bytes); }
PUNA_INLINE __m128i load_quarter_vector(const void *bytes) { return _mm_loadu_si128(bytes); }
PUNA_INLINE void store_half_vector(void *bytes, __m256i x) { _mm256_storeu_si256(bytes, x); }
PUNA_INLINE vfloat repeat_f16(uint16_t half) { return _mm512_cvtph_ps(_mm256_set1_epi16((int16_t)half)); }

PUNA_INLINE lane_mask first_lanes(int count) { return (lane_mask)((1u << PUNA_MAX(0, PUNA_MIN(count, LANES))) - 1); }

PUNA_INLINE bool any_lane(lane_mask mask) { return mask; }
PUNA_INLINE vfloat keep_lanes(lane_mask mask, vfloat x) { return _mm512_maskz_mov_ps(mask, x); }
PUNA_INLINE vfloat choose_lanes(lane_mask mask, vfloat yes, vfloat no) { return _mm512_mask_blend_ps(mask, no, yes); }

PUNA_INLINE vfloat load_floats(const float *x, size_t left) {
    return left >= LANES ? _mm512_loadu_ps(x) : _mm512_maskz_loadu_ps(first_lanes((int)left), x);
}

PUNA_INLINE void store_floats(float *x, size_t left, vfloat lanes) {
    if (left >= LANES)
        _mm512_storeu_ps(x, lanes);
    else
        _mm512_mask_storeu_ps(x, first_lanes((int)left), lanes);
}

PUNA_INLINE float sum_lanes(vfloat x) { return _mm512_reduce_add_ps(x); }
PUNA_INLINE float max_lane(vfloat x) { return _mm512_reduce_max_ps(x); }
