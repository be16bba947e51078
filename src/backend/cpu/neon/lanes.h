/* What simd/vector.h needs to know of NEON. A vector is two registers, so the tiles that fill 16 vectors fill all 32
 * registers. Operations have the names and the results of AVX2's. */
#pragma once

#include <arm_neon.h>

#include "backend/cpu/form.h"

enum { LANES = 8, VECTOR_REGISTERS = 16 };

typedef struct {
    float32x4_t low, high;
} vfloat;

typedef struct {
    uint32x4_t low, high;
} vint, lane_mask; /* a mask has all ones or all zeros in each lane */

#define V(operation) neon_##operation
#define COMPARE(a, b, predicate) ((lane_mask){neon##predicate((a).low, (b).low), neon##predicate((a).high, (b).high)})
#define neon_CMP_GT_OQ(a, b) vcgtq_f32(a, b)
#define neon_CMP_NLT_UQ(a, b) vmvnq_u32(vcltq_f32(a, b))
#define neon_CMP_ORD_Q(a, b) vandq_u32(vceqq_f32(a, a), vceqq_f32(b, b))

PUNA_INLINE vfloat as_floats(vint x) { return (vfloat){vreinterpretq_f32_u32(x.low), vreinterpretq_f32_u32(x.high)}; }
PUNA_INLINE vint as_integers(vfloat x) { return (vint){vreinterpretq_u32_f32(x.low), vreinterpretq_u32_f32(x.high)}; }

PUNA_INLINE uint16x8_t load_half_vector(const void *bytes) { return vreinterpretq_u16_u8(vld1q_u8(bytes)); }
PUNA_INLINE int8x8_t load_quarter_vector(const void *bytes) { return vld1_s8(bytes); }
PUNA_INLINE void store_half_vector(void *bytes, uint16x8_t x) { vst1q_u8(bytes, vreinterpretq_u8_u16(x)); }

/* The lanes below `count`, which may be any number. */
PUNA_INLINE lane_mask first_lanes(int count) {
    const int32x4_t low = {0, 1, 2, 3}, high = {4, 5, 6, 7};
    return (lane_mask){vcltq_s32(low, vdupq_n_s32(count)), vcltq_s32(high, vdupq_n_s32(count))};
}

PUNA_INLINE bool any_lane(lane_mask mask) { return vmaxvq_u32(vorrq_u32(mask.low, mask.high)); }

PUNA_INLINE vfloat keep_lanes(lane_mask mask, vfloat x) {
    return as_floats((vint){mask.low & as_integers(x).low, mask.high & as_integers(x).high});
}

PUNA_INLINE vfloat choose_lanes(lane_mask mask, vfloat yes, vfloat no) {
    return (vfloat){vbslq_f32(mask.low, yes.low, no.low), vbslq_f32(mask.high, yes.high, no.high)};
}

PUNA_INLINE vfloat neon_set1_ps(float x) { return (vfloat){vdupq_n_f32(x), vdupq_n_f32(x)}; }
PUNA_INLINE vfloat neon_setzero_ps(void) { return neon_set1_ps(0); }
PUNA_INLINE vfloat neon_loadu_ps(const float *x) { return (vfloat){vld1q_f32(x), vld1q_f32(x + 4)}; }

PUNA_INLINE void neon_storeu_ps(float *x, vfloat lanes) {
    vst1q_f32(x, lanes.low);
    vst1q_f32(x + 4, lanes.high);
}

PUNA_INLINE vfloat neon_add_ps(vfloat a, vfloat b) { return (vfloat){a.low + b.low, a.high + b.high}; }
PUNA_INLINE vfloat neon_sub_ps(vfloat a, vfloat b) { return (vfloat){a.low - b.low, a.high - b.high}; }
PUNA_INLINE vfloat neon_mul_ps(vfloat a, vfloat b) { return (vfloat){a.low * b.low, a.high * b.high}; }
PUNA_INLINE vfloat neon_div_ps(vfloat a, vfloat b) { return (vfloat){a.low / b.low, a.high / b.high}; }

PUNA_INLINE vfloat neon_fmadd_ps(vfloat a, vfloat b, vfloat sum) {
    return (vfloat){vfmaq_f32(sum.low, a.low, b.low), vfmaq_f32(sum.high, a.high, b.high)};
}

PUNA_INLINE vfloat neon_fnmadd_ps(vfloat a, vfloat b, vfloat sum) {
    return (vfloat){vfmsq_f32(sum.low, a.low, b.low), vfmsq_f32(sum.high, a.high, b.high)};
}

/* These give `b` if either is NaN, which callers count on and no single instruction does. */
PUNA_INLINE vfloat neon_max_ps(vfloat a, vfloat b) { return choose_lanes(COMPARE(a, b, _CMP_GT_OQ), a, b); }
PUNA_INLINE vfloat neon_min_ps(vfloat a, vfloat b) { return choose_lanes(COMPARE(b, a, _CMP_GT_OQ), a, b); }

PUNA_INLINE vfloat neon_andnot_ps(vfloat a, vfloat b) {
    return keep_lanes((lane_mask){~as_integers(a).low, ~as_integers(a).high}, b);
}

PUNA_INLINE vint neon_slli_epi32(vint x, int bits) { return (vint){x.low << bits, x.high << bits}; }
PUNA_INLINE vint neon_cvtepu16_epi32(uint16x8_t x) { return (vint){vmovl_u16(vget_low_u16(x)), vmovl_high_u16(x)}; }

PUNA_INLINE vint neon_cvtepi8_epi32(int8x8_t x) {
    const int16x8_t words = vmovl_s8(x);
    return (vint){vreinterpretq_u32_s32(vmovl_s16(vget_low_s16(words))), vreinterpretq_u32_s32(vmovl_high_s16(words))};
}

PUNA_INLINE vfloat neon_cvtepi32_ps(vint x) {
    return (vfloat){vcvtq_f32_s32(vreinterpretq_s32_u32(x.low)), vcvtq_f32_s32(vreinterpretq_s32_u32(x.high))};
}

PUNA_INLINE vfloat neon_cvtph_ps(uint16x8_t bits) {
    const float16x8_t halves = vreinterpretq_f16_u16(bits);
    return (vfloat){vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
}

/* Always to the nearest. */
#define neon_cvtps_ph(x, rounding) vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32((x).low), (x).high))

PUNA_INLINE vfloat repeat_f16(uint16_t half) {
    const float32x4_t lanes = vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(half)));
    return (vfloat){lanes, lanes};
}

/* At most `left` lanes; the others load as zero. Calling memcpy would cost the loop around it its registers. */
PUNA_INLINE vfloat load_floats(const float *x, size_t left) {
    if (left >= LANES) return neon_loadu_ps(x);
    float lanes[LANES] = {0};
    UNROLL
    for (size_t i = 0; i < LANES - 1; i++)
        if (i < left) lanes[i] = x[i];
    return neon_loadu_ps(lanes);
}

PUNA_INLINE void store_floats(float *x, size_t left, vfloat lanes) {
    if (left >= LANES) {
        neon_storeu_ps(x, lanes);
        return;
    }
    float all[LANES];
    neon_storeu_ps(all, lanes);
    UNROLL
    for (size_t i = 0; i < LANES - 1; i++)
        if (i < left) x[i] = all[i];
}

PUNA_INLINE float sum_lanes(vfloat x) { return vaddvq_f32(x.low + x.high); }
PUNA_INLINE float max_lane(vfloat x) { return vmaxvq_f32(vmaxq_f32(x.low, x.high)); }
