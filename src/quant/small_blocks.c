/* The types with 32 weights to a block. */
#include "base/half.h"
#include "quant/blocks.h"
#include "quant/codecs.h"
#include "quant/rounding.h"

enum { BLOCK = 32, HALF = BLOCK / 2 };

/* In these three helpers `high` is NULL for a 4-bit type, and `offset` for a type that is centred on zero. */

static void unpack(uint8_t levels[BLOCK], const uint8_t *restrict low, const uint8_t *high) {
    for (int i = 0; i < HALF; i++) {
        levels[i] = low[i] & 15;
        levels[i + HALF] = low[i] >> 4;
    }
    for (int i = 0; high && i < BLOCK; i++) levels[i] |= (uint8_t)((high[i / 8] >> i % 8 & 1) << 4);
}

static void pack(const uint8_t *restrict levels, uint8_t *restrict low, uint8_t *high) {
    for (int i = 0; i < HALF; i++) low[i] = (uint8_t)((levels[i] & 15) | levels[i + HALF] << 4);
    if (!high) return;
    for (int i = 0; i < BLOCK / 8; i++) high[i] = puna_gather_bits(levels + 8 * i, 4);
}

static void decode_block(float *weights, uint16_t scale, const uint16_t *offset, const uint8_t *low,
                         const uint8_t *high) {
    uint8_t levels[BLOCK];
    unpack(levels, low, high);
    const float step = puna_f16_to_f32(scale);
    if (offset) {
        const float start = puna_f16_to_f32(*offset);
        for (int i = 0; i < BLOCK; i++) weights[i] = step * (float)levels[i] + start;
    } else {
        const int zero = high ? 16 : 8;
        for (int i = 0; i < BLOCK; i++) weights[i] = step * (float)(levels[i] - zero);
    }
}

void puna_decode_q4_0(float *weights, const void *blocks, size_t count) {
    const puna_block_q4_0 *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b->scale, NULL, b->low, NULL);
}

static void pack_q4_0(void *block, const puna_fields *f) {
    puna_block_q4_0 *b = block;
    b->scale = f->scale;
    pack(f->levels, b->low, NULL);
}

const puna_scheme puna_scheme_q4_0 = {BLOCK, BLOCK, -8, 7, .pack = pack_q4_0};

void puna_decode_q4_1(float *weights, const void *blocks, size_t count) {
    const puna_block_q4_1 *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b->scale, &b->offset, b->low, NULL);
}

static void pack_q4_1(void *block, const puna_fields *f) {
    puna_block_q4_1 *b = block;
    b->scale = f->scale;
    b->offset = f->offset;
    pack(f->levels, b->low, NULL);
}

const puna_scheme puna_scheme_q4_1 = {BLOCK, BLOCK, 0, 15, .has_offset = true, .pack = pack_q4_1};

void puna_decode_q5_0(float *weights, const void *blocks, size_t count) {
    const puna_block_q5_0 *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b->scale, NULL, b->low, b->high);
}

static void pack_q5_0(void *block, const puna_fields *f) {
    puna_block_q5_0 *b = block;
    b->scale = f->scale;
    pack(f->levels, b->low, b->high);
}

const puna_scheme puna_scheme_q5_0 = {BLOCK, BLOCK, -16, 15, .pack = pack_q5_0};

void puna_decode_q5_1(float *weights, const void *blocks, size_t count) {
    const puna_block_q5_1 *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b->scale, &b->offset, b->low, b->high);
}

static void pack_q5_1(void *block, const puna_fields *f) {
    puna_block_q5_1 *b = block;
    b->scale = f->scale;
    b->offset = f->offset;
    pack(f->levels, b->low, b->high);
}

const puna_scheme puna_scheme_q5_1 = {BLOCK, BLOCK, 0, 31, .has_offset = true, .pack = pack_q5_1};

void puna_decode_q8_0(float *restrict weights, const void *restrict blocks, size_t count) {
    const puna_block_q8_0 *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) {
        const float scale = puna_f16_to_f32(b->scale);
        for (size_t i = 0; i < BLOCK; i++) weights[at + i] = scale * (float)b->q[i];
    }
}

/* Compares bits, which vectorises and lets a NaN through. */
static float largest_magnitude(const float *weights) {
    int32_t peak = 0;
    for (int i = 0; i < BLOCK; i++) {
        const int32_t magnitude = (int32_t)(puna_float_bits(weights[i]) & 0x7fffffff);
        peak = magnitude > peak ? magnitude : peak;
    }
    return puna_float_from_bits((uint32_t)peak);
}

/* Does no search: at eight bits it gains little, and this runs at every load of a safetensors model. */
void puna_encode_q8_0(void *restrict blocks, const float *restrict weights, size_t count) {
    puna_block_q8_0 *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) {
        const float peak = largest_magnitude(weights + at);
        b->scale = puna_f32_to_f16(peak / 127);
        if (puna_f16_to_f32(b->scale) * 127.49f < peak) b->scale++; /* a subnormal scale rounded far down */
        const float inverse = puna_inverse(puna_f16_to_f32(b->scale));
        for (size_t i = 0; i < BLOCK; i++) b->q[i] = (int8_t)puna_float_bits(weights[at + i] * inverse + PUNA_ROUNDER);
    }
}
