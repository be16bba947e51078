/* The types of three bits or fewer whose levels are evenly spaced. */
#include "base/half.h"
#include "quant/blocks.h"
#include "quant/codecs.h"

enum { BLOCK = 256, GROUP = 16, GROUPS = BLOCK / GROUP, Q1_BLOCK = 128, Q2_BLOCK = 64 };

static int pair_byte(int weight) { return weight / 128 * 32 + weight % 32; }

static int pair_shift(int weight) { return weight % 128 / 32 * 2; }

static void pack_pairs(uint8_t *restrict low, const uint8_t *restrict levels) {
    for (const uint8_t *l = levels; l < levels + BLOCK; l += 128, low += 32)
        for (int i = 0; i < 32; i++)
            low[i] = (uint8_t)((l[i] & 3) | (l[i + 32] & 3) << 2 | (l[i + 64] & 3) << 4 | l[i + 96] << 6);
}

void puna_decode_q2_k(float *restrict weights, const void *restrict blocks, size_t count) {
    for (const puna_block_q2_k *b = blocks; count; count -= BLOCK, b++) {
        for (int g = 0; g < GROUPS; g++, weights += GROUP) {
            const float scale = puna_f16_to_f32(b->scale) * (float)(b->groups[g] & 15);
            const float offset = puna_f16_to_f32(b->offset) * (float)(b->groups[g] >> 4);
            const uint8_t *low = b->low + pair_byte(g * GROUP);
            for (int i = 0; i < GROUP; i++) weights[i] = scale * (float)(low[i] >> pair_shift(g * GROUP) & 3) - offset;
        }
    }
}

static void pack_q2_k(void *block, const puna_fields *f) {
    puna_block_q2_k *b = block;
    b->scale = f->scale;
    b->offset = f->offset;
    for (int g = 0; g < GROUPS; g++) b->groups[g] = (uint8_t)(f->group_scales[g] | f->group_offsets[g] << 4);
    pack_pairs(b->low, f->levels);
}

const puna_scheme puna_scheme_q2_k = {BLOCK, GROUP, 0, 3, .highest_scale = 15, .has_offset = true, .pack = pack_q2_k};

void puna_decode_q3_k(float *restrict weights, const void *restrict blocks, size_t count) {
    for (const puna_block_q3_k *b = blocks; count; count -= BLOCK, b++) {
        for (int g = 0; g < GROUPS; g++, weights += GROUP) {
            const float scale = puna_f16_to_f32(b->scale) * (float)puna_q3_k_group_scale(b->groups, g);
            const uint8_t *low = b->low + pair_byte(g * GROUP), *high = b->high + g % 2 * GROUP;
            for (int i = 0; i < GROUP; i++) {
                const int q = (low[i] >> pair_shift(g * GROUP) & 3) | (high[i] >> g / 2 & 1) << 2;
                weights[i] = scale * (float)(q - 4);
            }
        }
    }
}

static void pack_q3_k(void *block, const puna_fields *f) {
    puna_block_q3_k *b = block;
    b->scale = f->scale;
    for (int g = 0; g < GROUPS; g++) {
        const int stored = f->group_scales[g] + 32;
        b->groups[g % 8] |= (uint8_t)((stored & 15) << g / 8 * 4);
        b->groups[8 + g % 4] |= (uint8_t)(stored >> 4 << g / 4 * 2);
    }
    pack_pairs(b->low, f->levels);
    for (int i = 0; i < BLOCK; i++) b->high[i % 32] |= (uint8_t)(f->levels[i] >> 2 << i / 32);
}

const puna_scheme puna_scheme_q3_k = {BLOCK, GROUP, -4, 3, .lowest_scale = -32, .highest_scale = 31, .pack = pack_q3_k};

static float *decode_digits(float *weights, float scale, const uint8_t *bytes, int n_bytes, int n_digits) {
    for (int k = 0; k < n_digits; k++)
        for (int i = 0; i < n_bytes; i++) *weights++ = scale * (float)(puna_tq1_0_digit(bytes[i], k) - 1);
    return weights;
}

void puna_decode_tq1_0(float *weights, const void *blocks, size_t count) {
    for (const puna_block_tq1_0 *b = blocks; count; count -= BLOCK, b++) {
        const float scale = puna_f16_to_f32(b->scale);
        weights = decode_digits(weights, scale, b->first, 32, 5);
        weights = decode_digits(weights, scale, b->second, 16, 5);
        weights = decode_digits(weights, scale, b->third, 4, 4);
    }
}

static void pack_digits(uint8_t *bytes, int n_bytes, int n_digits, const uint8_t *levels) {
    for (int i = 0; i < n_bytes; i++) {
        int number = 0;
        for (int k = 0; k < 5; k++) number = 3 * number + (k < n_digits ? levels[k * n_bytes + i] : 0);
        bytes[i] = (uint8_t)((number * 256 + 242) / 243); /* rounded up, since reading a digit rounds down */
    }
}

static void pack_tq1_0(void *block, const puna_fields *f) {
    puna_block_tq1_0 *b = block;
    b->scale = f->scale;
    pack_digits(b->first, 32, 5, f->levels);
    pack_digits(b->second, 16, 5, f->levels + 160);
    pack_digits(b->third, 4, 4, f->levels + 240);
}

const puna_scheme puna_scheme_tq1_0 = {BLOCK, BLOCK, -1, 1, .pack = pack_tq1_0};

void puna_decode_tq2_0(float *weights, const void *blocks, size_t count) {
    for (const puna_block_tq2_0 *b = blocks; count; count -= BLOCK, b++) {
        const float scale = puna_f16_to_f32(b->scale);
        for (int i = 0; i < BLOCK; i++) *weights++ = scale * (float)((b->low[pair_byte(i)] >> pair_shift(i) & 3) - 1);
    }
}

static void pack_tq2_0(void *block, const puna_fields *f) {
    puna_block_tq2_0 *b = block;
    b->scale = f->scale;
    pack_pairs(b->low, f->levels);
}

/* Leaves the fourth level unused, since other engines' kernels may count on that. */
const puna_scheme puna_scheme_tq2_0 = {BLOCK, BLOCK, -1, 1, .pack = pack_tq2_0};

void puna_decode_q1_0(float *weights, const void *blocks, size_t count) {
    for (const puna_block_q1_0 *b = blocks; count; count -= Q1_BLOCK, b++) {
        const float scale = puna_f16_to_f32(b->scale);
        for (int i = 0; i < Q1_BLOCK; i++) *weights++ = b->bits[i / 8] >> i % 8 & 1 ? scale : -scale;
    }
}

static void pack_q1_0(void *block, const puna_fields *f) {
    puna_block_q1_0 *b = block;
    b->scale = f->scale;
    for (int i = 0; i < Q1_BLOCK / 8; i++) b->bits[i] = puna_gather_bits(f->levels + 8 * i, 0);
}

static const int8_t either_sign[16] = {-1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
const puna_scheme puna_scheme_q1_0 = {Q1_BLOCK, Q1_BLOCK, -1, 1, either_sign, .pack = pack_q1_0};

void puna_decode_q2_0(float *weights, const void *blocks, size_t count) {
    for (const puna_block_q2_0 *b = blocks; count; count -= Q2_BLOCK, b++) {
        const float scale = puna_f16_to_f32(b->scale);
        for (int i = 0; i < Q2_BLOCK; i++) *weights++ = scale * (float)((b->low[i / 4] >> i % 4 * 2 & 3) - 1);
    }
}

static void pack_q2_0(void *block, const puna_fields *f) {
    puna_block_q2_0 *b = block;
    b->scale = f->scale;
    const uint8_t *l = f->levels;
    for (int i = 0; i < Q2_BLOCK / 4; i++, l += 4) b->low[i] = (uint8_t)(l[0] | l[1] << 2 | l[2] << 4 | l[3] << 6);
}

const puna_scheme puna_scheme_q2_0 = {Q2_BLOCK, Q2_BLOCK, -1, 2, .pack = pack_q2_0};
