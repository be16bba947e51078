/* The K types: 256 weights to a block, in groups whose scales are themselves quantised. */
#include "base/half.h"
#include "quant/blocks.h"
#include "quant/codecs.h"

enum { BLOCK = 256, GROUP = 32, GROUPS = BLOCK / GROUP, Q6_GROUP = 16, Q6_GROUPS = BLOCK / Q6_GROUP };

/* What Q4_K and Q5_K begin with. */
typedef struct {
    uint16_t scale, offset;
    uint8_t groups[12];
} k_head;

/* `high` is NULL for Q4_K. */
static void decode_block(float *restrict weights, const void *block, const uint8_t *low, const uint8_t *high) {
    static const uint8_t no_high[GROUP];
    if (!high) high = no_high;
    k_head head;
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a NULL `high` says nothing of the block */
    memcpy(&head, block, sizeof head);
    for (int g = 0; g < GROUPS; g++, weights += GROUP) {
        const float scale = puna_f16_to_f32(head.scale) * (float)puna_k_group_scale(head.groups, g);
        const float offset = puna_f16_to_f32(head.offset) * (float)puna_k_group_offset(head.groups, g);
        const uint8_t *pair = low + g / 2 * GROUP;
        for (int i = 0; i < GROUP; i++) {
            const int q = (pair[i] >> g % 2 * 4 & 15) | (high[i] >> g & 1) << 4;
            weights[i] = scale * (float)q - offset;
        }
    }
}

static void store_group(uint8_t *groups, int g, int scale, int offset) {
    if (g < 4) {
        groups[g] = (uint8_t)scale;
        groups[g + 4] = (uint8_t)offset;
    } else {
        groups[g + 4] = (uint8_t)((scale & 15) | offset << 4);
        groups[g - 4] |= (uint8_t)(scale >> 4 << 6);
        groups[g] |= (uint8_t)(offset >> 4 << 6);
    }
}

static void pack_block(void *block, uint8_t *restrict low, const puna_fields *restrict f) {
    k_head head = {.scale = f->scale, .offset = f->offset};
    for (int g = 0; g < GROUPS; g++) store_group(head.groups, g, f->group_scales[g], f->group_offsets[g]);
    memcpy(block, &head, sizeof head);
    for (const uint8_t *pair = f->levels; pair < f->levels + BLOCK; pair += 2 * GROUP, low += GROUP)
        for (int i = 0; i < GROUP; i++) low[i] = (uint8_t)((pair[i] & 15) | pair[i + GROUP] << 4);
}

void puna_decode_q4_k(float *weights, const void *blocks, size_t count) {
    const puna_block_q4_k *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b, b->low, NULL);
}

static void pack_q4_k(void *block, const puna_fields *f) { pack_block(block, ((puna_block_q4_k *)block)->low, f); }

const puna_scheme puna_scheme_q4_k = {BLOCK, GROUP, 0, 15, .highest_scale = 63, .has_offset = true, .pack = pack_q4_k};

void puna_decode_q5_k(float *weights, const void *blocks, size_t count) {
    const puna_block_q5_k *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b, b->low, b->high);
}

static void pack_q5_k(void *restrict block, const puna_fields *restrict f) {
    puna_block_q5_k *b = block;
    pack_block(b, b->low, f);
    for (int g = 0; g < GROUPS; g++)
        for (int i = 0; i < GROUP; i++) b->high[i] |= (uint8_t)(f->levels[g * GROUP + i] >> 4 << g);
}

const puna_scheme puna_scheme_q5_k = {BLOCK, GROUP, 0, 31, .highest_scale = 63, .has_offset = true, .pack = pack_q5_k};

/* Where the bits of a Q6_K group lie. */
typedef struct {
    int low, low_shift, high, high_shift;
} q6_place;

static q6_place q6_place_of(int g) {
    const int half = g / 8, quarter = g % 8 / 2, first = g % 2 * Q6_GROUP;
    return (q6_place){64 * half + 32 * (quarter % 2) + first, quarter / 2 * 4, 32 * half + first, 2 * quarter};
}

void puna_decode_q6_k(float *restrict weights, const void *restrict blocks, size_t count) {
    const puna_block_q6_k *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) {
        for (int g = 0; g < Q6_GROUPS; g++, weights += Q6_GROUP) {
            const q6_place p = q6_place_of(g);
            const float scale = puna_f16_to_f32(b->scale) * (float)b->group_scales[g];
            for (int i = 0; i < Q6_GROUP; i++) {
                const int q = (b->low[p.low + i] >> p.low_shift & 15) | (b->high[p.high + i] >> p.high_shift & 3) << 4;
                weights[i] = scale * (float)(q - 32);
            }
        }
    }
}

static void pack_q6_k(void *restrict block, const puna_fields *restrict f) {
    puna_block_q6_k *b = block;
    b->scale = f->scale;
    for (int g = 0; g < Q6_GROUPS; g++) {
        const q6_place p = q6_place_of(g);
        const uint8_t *levels = f->levels + g * Q6_GROUP;
        b->group_scales[g] = (int8_t)f->group_scales[g];
        for (int i = 0; i < Q6_GROUP; i++) b->low[p.low + i] |= (uint8_t)((levels[i] & 15) << p.low_shift);
        for (int i = 0; i < Q6_GROUP; i++) b->high[p.high + i] |= (uint8_t)(levels[i] >> 4 << p.high_shift);
    }
}

const puna_scheme puna_scheme_q6_k = {
    BLOCK, Q6_GROUP, -32, 31, .lowest_scale = -128, .highest_scale = 127, .pack = pack_q6_k};
