/* The K types: 256 weights to a block, in groups whose scales are themselves quantised. */
#include <math.h>

#include "base/half.h"
#include "quant/blocks.h"
#include "quant/codecs.h"
#include "quant/fit.h"

enum { BLOCK = 256, GROUP = 32, GROUPS = BLOCK / GROUP, Q6_GROUP = 16, Q6_GROUPS = BLOCK / Q6_GROUP };

/* What Q4_K and Q5_K begin with. */
typedef struct {
    uint16_t scale, offset;
    uint8_t groups[12];
} k_head;

static puna_line group_line(const k_head *head, int group_scale, int group_offset) {
    return (puna_line){puna_f16_to_f32(head->scale) * (float)group_scale,
                       -(puna_f16_to_f32(head->offset) * (float)group_offset)};
}

/* `high` is NULL for Q4_K. */
static void decode_block(float *restrict weights, const void *block, const uint8_t *low, const uint8_t *high) {
    static const uint8_t no_high[GROUP];
    if (!high) high = no_high;
    k_head head;
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a NULL `high` says nothing of the block */
    memcpy(&head, block, sizeof head);
    for (int g = 0; g < GROUPS; g++, weights += GROUP) {
        const puna_line line =
            group_line(&head, puna_k_group_scale(head.groups, g), puna_k_group_offset(head.groups, g));
        const uint8_t *pair = low + g / 2 * GROUP;
        for (int i = 0; i < GROUP; i++) {
            const int q = (pair[i] >> g % 2 * 4 & 15) | (high[i] >> g & 1) << 4;
            weights[i] = line.scale * (float)q + line.offset;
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

/* The step nearest to `value` among multiples of an F16 unit, kept one away from the bounds so that both of its
 * neighbours can be tried. */
static int inner_step(float value, uint16_t unit, float lowest, float highest) {
    return (int)puna_round_within(value * puna_inverse(puna_f16_to_f32(unit)), lowest + 1, highest - 1);
}

/* Stores the 6-bit scale and offset around `ideal` that serve the group best, and returns their line. */
static puna_line settle_group(k_head *head, int g, const puna_group *group, puna_line ideal) {
    const int near_scale = inner_step(ideal.scale, head->scale, 0, 63);
    const int near_offset = inner_step(-ideal.offset, head->offset, 0, 63);
    int best_scale = near_scale, best_offset = near_offset;
    double least = INFINITY;
    for (int scale = near_scale - 1; scale <= near_scale + 1; scale++) {
        for (int offset = near_offset - 1; offset <= near_offset + 1; offset++) {
            const double error = puna_line_error(group, group_line(head, scale, offset));
            if (error < least) least = error, best_scale = scale, best_offset = offset;
        }
    }
    store_group(head->groups, g, best_scale, best_offset);
    return group_line(head, best_scale, best_offset);
}

/* The block must be zeroed. */
static void encode_block(const float *weights, void *block, uint8_t *low, uint8_t *high) {
    puna_group groups[GROUPS];
    puna_line ideal[GROUPS];
    float top_scale = 0, top_offset = 0;
    for (int g = 0; g < GROUPS; g++) {
        groups[g] = (puna_group){weights + g * GROUP, GROUP, 0, high ? 31 : 15};
        ideal[g] = puna_fit_line(&groups[g], 0);
        top_scale = fmaxf(top_scale, ideal[g].scale);
        top_offset = fmaxf(top_offset, -ideal[g].offset);
    }
    k_head head = {.scale = puna_f32_to_f16(top_scale / 63), .offset = puna_f32_to_f16(top_offset / 63)};
    for (int g = 0; g < GROUPS; g++) {
        uint8_t levels[GROUP];
        puna_line_round(&groups[g], settle_group(&head, g, &groups[g], ideal[g]), levels);
        for (int i = 0; i < GROUP; i++) low[g / 2 * GROUP + i] |= (uint8_t)((levels[i] & 15) << g % 2 * 4);
        for (int i = 0; high && i < GROUP; i++) high[i] |= (uint8_t)(levels[i] >> 4 << g);
    }
    memcpy(block, &head, sizeof head);
}

void puna_decode_q4_k(float *weights, const void *blocks, size_t count) {
    const puna_block_q4_k *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b, b->low, NULL);
}

void puna_encode_q4_k(void *blocks, const float *weights, size_t count) {
    puna_block_q4_k *b = memset(blocks, 0, count / BLOCK * sizeof *b);
    for (size_t at = 0; at < count; at += BLOCK, b++) encode_block(weights + at, b, b->low, NULL);
}

void puna_decode_q5_k(float *weights, const void *blocks, size_t count) {
    const puna_block_q5_k *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) decode_block(weights + at, b, b->low, b->high);
}

void puna_encode_q5_k(void *blocks, const float *weights, size_t count) {
    puna_block_q5_k *b = memset(blocks, 0, count / BLOCK * sizeof *b);
    for (size_t at = 0; at < count; at += BLOCK, b++) encode_block(weights + at, b, b->low, b->high);
}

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

static puna_line settle_q6_group(puna_block_q6_k *b, int g, const puna_group *group, float ideal) {
    const float unit = puna_f16_to_f32(b->scale);
    const int near = inner_step(ideal, b->scale, -128, 127);
    double least = INFINITY;
    for (int scale = near - 1; scale <= near + 1; scale++) {
        const double error = puna_line_error(group, (puna_line){unit * (float)scale, 0});
        if (error < least) least = error, b->group_scales[g] = (int8_t)scale;
    }
    return (puna_line){unit * (float)b->group_scales[g], 0};
}

static void encode_q6_block(const float *weights, puna_block_q6_k *b) {
    puna_group groups[Q6_GROUPS];
    float ideal[Q6_GROUPS], peak = 0;
    for (int g = 0; g < Q6_GROUPS; g++) {
        groups[g] = (puna_group){weights + g * Q6_GROUP, Q6_GROUP, -32, 31};
        ideal[g] = puna_fit_scale(&groups[g]).scale;
        if (fabsf(ideal[g]) > fabsf(peak)) peak = ideal[g];
    }
    *b = (puna_block_q6_k){.scale = puna_f32_to_f16(peak / -128)};
    for (int g = 0; g < Q6_GROUPS; g++) {
        uint8_t levels[Q6_GROUP];
        puna_line_round(&groups[g], settle_q6_group(b, g, &groups[g], ideal[g]), levels);
        const q6_place p = q6_place_of(g);
        for (int i = 0; i < Q6_GROUP; i++) {
            b->low[p.low + i] |= (uint8_t)((levels[i] & 15) << p.low_shift);
            b->high[p.high + i] |= (uint8_t)(levels[i] >> 4 << p.high_shift);
        }
    }
}

void puna_encode_q6_k(void *blocks, const float *weights, size_t count) {
    puna_block_q6_k *b = blocks;
    for (size_t at = 0; at < count; at += BLOCK, b++) encode_q6_block(weights + at, b);
}
