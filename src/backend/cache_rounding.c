#include "backend/cache_rounding.h"

#include <string.h>

#include "base/half.h"
#include "quant/codebooks.h"

enum { BLOCK = 32 };

void puna_cache_levels(puna_type type, int8_t levels[32]) {
    const int lowest = type == PUNA_Q4_0 ? -8 : type == PUNA_Q5_0 ? -16 : 0;
    for (int code = 0; code < 32; code++)
        levels[code] = (int8_t)(type == PUNA_IQ4_NL ? puna_iq4_values[code % 16] : lowest + code);
}

static uint8_t *put_half(uint8_t *out, float *value) {
    const uint16_t half = puna_f32_to_f16(*value);
    *value = puna_f16_to_f32(half);
    return (uint8_t *)memcpy(out, &half, sizeof half) + sizeof half;
}

/* Returns the end of the block. A NaN reaches its scale. */
static uint8_t *round_block(puna_type type, const int8_t *levels, uint8_t *out, const float *x) {
    const int top = puna_cache_has_fifth_bits(type) ? 31 : 15;
    float least = x[0], most = x[0], poison = 0;
    for (int i = 0; i < BLOCK; i++) {
        least = x[i] < least ? x[i] : least;
        most = x[i] > most ? x[i] : most;
        poison += x[i] * 0;
    }
    float offset = 0, scale = poison + (puna_cache_has_offsets(type) ? (most - least) / (float)top
                                                                     : (most > -least ? most : least) / levels[0]);
    out = put_half(out, &scale);
    if (puna_cache_has_offsets(type)) {
        offset = least;
        out = put_half(out, &offset);
    }

    /* A code counts the midpoints between levels that its element has passed. */
    float scaled[BLOCK];
    int32_t codes[BLOCK] = {0};
    for (int i = 0; i < BLOCK; i++) scaled[i] = scale != 0 ? (x[i] - offset) / scale : 0;
    for (int code = 0; code < top; code++)
        for (int i = 0; i < BLOCK; i++) codes[i] += scaled[i] >= (float)(levels[code] + levels[code + 1]) / 2;
    if (puna_cache_has_fifth_bits(type)) {
        memset(out, 0, BLOCK / 8);
        for (int i = 0; i < BLOCK; i++) out[i / 8] |= (uint8_t)(codes[i] >> 4 << i % 8);
        out += BLOCK / 8;
    }
    for (int i = 0; i < BLOCK / 2; i++) out[i] = (uint8_t)((codes[i] & 15) | (codes[i + BLOCK / 2] & 15) << 4);
    return out + BLOCK / 2;
}

void puna_round_for_cache(puna_type type, void *blocks, const float *x, size_t count) {
    const puna_type_info *info = puna_type_of(type);
    if (info->block_weights == 1 || type == PUNA_Q8_0) {
        info->encode(blocks, x, count);
        return;
    }
    int8_t levels[32];
    puna_cache_levels(type, levels);
    for (size_t i = 0; i < count; i += BLOCK) blocks = round_block(type, levels, blocks, x + i);
}
