/* The floating-point types. */
#include "base/half.h"
#include "quant/codecs.h"
#include "quant/rounding.h"

/* At -O2, compilers vectorise only loops of a fixed length. */
enum { RUN = 32 };

void puna_decode_f32(float *weights, const void *blocks, size_t count) { memcpy(weights, blocks, count * 4); }

void puna_encode_f32(void *blocks, const float *weights, size_t count) { memcpy(blocks, weights, count * 4); }

/* Masks rather than branches, so that it vectorises. */
static inline float widen(uint16_t half) {
    const int32_t magnitude = half & 0x7fff;
    const uint32_t is_small = -(uint32_t)(magnitude < 0x0400), is_special = -(uint32_t)(magnitude >= 0x7c00);
    const uint32_t normal = ((uint32_t)magnitude << 13) + (112u << 23) + (is_special & 112u << 23);
    const uint32_t small = puna_float_bits((float)magnitude * 0x1p-24f);
    return puna_float_from_bits((uint32_t)(half & 0x8000) << 16 | (small & is_small) | (normal & ~is_small));
}

PUNA_WIDE static void widen_runs(float *restrict weights, const uint16_t *restrict halves, size_t n_runs) {
    for (; n_runs; n_runs--, weights += RUN, halves += RUN)
        for (int i = 0; i < RUN; i++) weights[i] = widen(halves[i]);
}

void puna_decode_f16(float *weights, const void *blocks, size_t count) {
    const uint16_t *halves = blocks;
    widen_runs(weights, halves, count / RUN);
    for (size_t i = count / RUN * RUN; i < count; i++) weights[i] = puna_f16_to_f32(halves[i]);
}

void puna_encode_f16(void *blocks, const float *weights, size_t count) {
    uint16_t *halves = blocks;
    for (size_t i = 0; i < count; i++) halves[i] = puna_f32_to_f16(weights[i]);
}

void puna_decode_bf16(float *weights, const void *blocks, size_t count) {
    const uint16_t *halves = blocks;
    for (; count >= RUN; count -= RUN, weights += RUN, halves += RUN)
        for (int i = 0; i < RUN; i++) weights[i] = puna_bf16_to_f32(halves[i]);
    for (size_t i = 0; i < count; i++) weights[i] = puna_bf16_to_f32(halves[i]);
}

void puna_encode_bf16(void *blocks, const float *weights, size_t count) {
    uint16_t *halves = blocks;
    for (size_t i = 0; i < count; i++) halves[i] = puna_f32_to_bf16(weights[i]);
}
