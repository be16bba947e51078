/* The floating-point types. */
#include "base/half.h"
#include "quant/codecs.h"

/* At -O2, compilers vectorise only loops of a fixed length. */
enum { RUN = 32 };

void puna_decode_f32(float *weights, const void *blocks, size_t count) { memcpy(weights, blocks, count * 4); }

void puna_encode_f32(void *blocks, const float *weights, size_t count) { memcpy(blocks, weights, count * 4); }

void puna_decode_f16(float *weights, const void *blocks, size_t count) {
    const uint16_t *halves = blocks;
    for (size_t i = 0; i < count; i++) weights[i] = puna_f16_to_f32(halves[i]);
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
