/* Attention over one page, in plain C. */
#include <math.h>

#include "backend/cpu/float_kernels.h"
#include "base/alloc.h"
#include "base/half.h"

static float element_of(const puna_kv_block *block, size_t index, size_t scale_index) {
    if (block->type == PUNA_F32) return ((const float *)block->data)[index];
    if (block->type == PUNA_F16) return puna_f16_to_f32(((const uint16_t *)block->data)[index]);
    if (block->type == PUNA_BF16) return puna_bf16_to_f32(((const uint16_t *)block->data)[index]);
    const float scaled = (float)((const int8_t *)block->data)[index] * puna_f16_to_f32(block->scales[scale_index]);
    return block->offsets ? scaled + puna_f16_to_f32(block->offsets[scale_index]) : scaled;
}

/* The 16 lanes that start at element `index` of the block. Lane i has scale `scales[i * scale_step]`. */
static void load_lanes(float *lanes, const puna_kv_block *block, size_t index, size_t scale_index, size_t scale_step) {
    for (size_t i = 0; i < PANEL_ROWS; i++) lanes[i] = element_of(block, index + i, scale_index + i * scale_step);
}

static void add_lanes(float *restrict sums, const float *restrict lanes, float factor) {
    for (size_t i = 0; i < PANEL_ROWS; i++) sums[i] += factor * lanes[i];
}

static void score(const puna_page_product *product, const float *queries) {
    const size_t head_size = product->block.head_size;
    memset(product->scores, 0, product->rows * PUNA_PAGE_TOKENS * sizeof(float));
    for (size_t slot = product->slots.first / PANEL_ROWS * PANEL_ROWS; slot < product->slots.end; slot += PANEL_ROWS) {
        for (size_t e = 0; e < head_size; e++) {
            float keys[PANEL_ROWS];
            load_lanes(keys, &product->block, slot * head_size + e * PANEL_ROWS,
                       e / GROUP_COLS * PUNA_PAGE_TOKENS + slot, 1);
            for (size_t row = 0; row < product->rows; row++)
                add_lanes(product->scores + row * PUNA_PAGE_TOKENS + slot, keys, queries[row * head_size + e]);
        }
    }
}

static float soften_row(float *scores, puna_slots slots, puna_running_softmax *softmax) {
    float max = softmax->max, sum = 0;
    for (size_t slot = slots.first; slot < slots.end; slot++) max = scores[slot] > max ? scores[slot] : max;
    for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot++) {
        scores[slot] = slot >= slots.first && slot < slots.end ? expf(scores[slot] - max) : 0;
        sum += scores[slot];
    }
    const float factor = expf(softmax->max - max);
    *softmax = (puna_running_softmax){max, softmax->sum * factor + sum};
    return factor;
}

static void soften(float *scores, size_t rows, puna_slots slots, puna_running_softmax *softmax, float *factors) {
    for (size_t row = 0; row < rows; row++)
        factors[row] = soften_row(scores + row * PUNA_PAGE_TOKENS, slots, &softmax[row]);
}

static void mix(const puna_page_product *product, const float *factors, float *sums) {
    const size_t width = PUNA_ROUND_UP(product->block.head_size, PANEL_ROWS);
    for (size_t row = 0; row < product->rows; row++)
        for (size_t e = 0; e < width; e++) sums[row * width + e] *= factors[row];
    for (size_t e = 0; e < width; e += PANEL_ROWS) {
        for (size_t slot = product->slots.first; slot < product->slots.end; slot++) {
            float values[PANEL_ROWS];
            load_lanes(values, &product->block, e * PUNA_PAGE_TOKENS + slot * PANEL_ROWS,
                       e / GROUP_COLS * PUNA_PAGE_TOKENS + slot, 0);
            for (size_t row = 0; row < product->rows; row++)
                add_lanes(sums + row * width + e, values, product->scores[row * PUNA_PAGE_TOKENS + slot]);
        }
    }
}

void puna_add_portable_attention(puna_float_kernels *kernels) {
    kernels->score = score;
    kernels->soften = soften;
    kernels->mix = mix;
}
