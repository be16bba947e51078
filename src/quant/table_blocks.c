/* The types whose four bits index a table of values. */
#include "base/half.h"
#include "quant/blocks.h"
#include "quant/codecs.h"

enum { GROUP = 32, XS_GROUPS = 8, XS_BLOCK = XS_GROUPS * GROUP, NV_GROUP = 16, NV_GROUPS = 4, NV_BLOCK = 64 };

static float *decode_group(float *weights, int count, float scale, const int8_t *table, const uint8_t *low) {
    for (int i = 0; i < count / 2; i++) {
        weights[i] = scale * (float)table[low[i] & 15];
        weights[i + count / 2] = scale * (float)table[low[i] >> 4];
    }
    return weights + count;
}

static void pack_group(uint8_t *low, int count, const uint8_t *levels) {
    for (int i = 0; i < count / 2; i++) low[i] = (uint8_t)(levels[i] | levels[i + count / 2] << 4);
}

void puna_decode_iq4_nl(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq4_nl *b = blocks; count; count -= GROUP, b++)
        weights = decode_group(weights, GROUP, puna_f16_to_f32(b->scale), puna_iq4_values, b->low);
}

static void pack_iq4_nl(void *block, const puna_fields *f) {
    puna_block_iq4_nl *b = block;
    b->scale = f->scale;
    pack_group(b->low, GROUP, f->levels);
}

const puna_scheme puna_scheme_iq4_nl = {GROUP, GROUP, -127, 113, puna_iq4_values, .pack = pack_iq4_nl};

void puna_decode_iq4_xs(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq4_xs *b = blocks; count; count -= XS_BLOCK, b++) {
        for (int g = 0; g < XS_GROUPS; g++) {
            const float scale = puna_f16_to_f32(b->scale) * (float)puna_iq4_xs_group_scale(b, g);
            weights = decode_group(weights, GROUP, scale, puna_iq4_values, b->low + g * GROUP / 2);
        }
    }
}

static void pack_iq4_xs(void *block, const puna_fields *f) {
    puna_block_iq4_xs *b = block;
    b->scale = f->scale;
    for (int g = 0; g < XS_GROUPS; g++) {
        const int stored = f->group_scales[g] + 32;
        b->groups_low[g / 2] |= (uint8_t)((stored & 15) << g % 2 * 4);
        b->groups_high |= (uint16_t)(stored >> 4 << 2 * g);
        pack_group(b->low + g * GROUP / 2, GROUP, f->levels + g * GROUP);
    }
}

const puna_scheme puna_scheme_iq4_xs = {XS_BLOCK, GROUP, -127, 113, puna_iq4_values, -32, 31, .pack = pack_iq4_xs};

void puna_decode_mxfp4(float *weights, const void *blocks, size_t count) {
    for (const puna_block_mxfp4 *b = blocks; count; count -= GROUP, b++)
        weights = decode_group(weights, GROUP, puna_mxfp4_scale(b->exponent), puna_fp4_values, b->low);
}

static void pack_mxfp4(void *block, const puna_fields *f) {
    puna_block_mxfp4 *b = block;
    b->exponent = (uint8_t)f->group_scales[0];
    pack_group(b->low, GROUP, f->levels);
}

const puna_scheme puna_scheme_mxfp4 = {
    GROUP, GROUP, -12, 12, puna_fp4_values, .scale_form = PUNA_SCALE_E8M0, .pack = pack_mxfp4};

void puna_decode_nvfp4(float *weights, const void *blocks, size_t count) {
    for (const puna_block_nvfp4 *b = blocks; count; count -= NV_BLOCK, b++) {
        for (int g = 0; g < NV_GROUPS; g++) {
            const float scale = puna_nvfp4_scale(b->group_scales[g]);
            weights = decode_group(weights, NV_GROUP, scale, puna_fp4_values, b->low + g * NV_GROUP / 2);
        }
    }
}

static void pack_nvfp4(void *block, const puna_fields *f) {
    puna_block_nvfp4 *b = block;
    for (int g = 0; g < NV_GROUPS; g++) {
        b->group_scales[g] = (uint8_t)f->group_scales[g];
        pack_group(b->low + g * NV_GROUP / 2, NV_GROUP, f->levels + g * NV_GROUP);
    }
}

const puna_scheme puna_scheme_nvfp4 = {
    NV_BLOCK, NV_GROUP, -12, 12, puna_fp4_values, .scale_form = PUNA_SCALE_E4M3, .pack = pack_nvfp4};
