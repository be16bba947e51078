/* Matrix products in plain C, on expanded panels only. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "base/alloc.h"
#include "base/half.h"
#include "quant/blocks.h"

/* Rounds to integers of at most `largest`, and returns their scale. */
static float round_block(int16_t *q, const float *x, size_t n, float largest) {
    uint32_t max_bits = 0; /* compared as integers, so that NaN wins */
    for (size_t i = 0; i < n; i++) max_bits = PUNA_MAX(max_bits, puna_float_bits(x[i]) & 0x7fffffffu);
    const float max = puna_float_from_bits(max_bits);
    const bool usable = isfinite(max) && max > PUNA_SMALLEST_INPUT;
    const float inverse = usable ? largest / max : 0;
    for (size_t i = 0; i < n; i++) q[i] = (int16_t)(usable ? lrintf(x[i] * inverse) : 0);
    return max / largest;
}

/* Returns the group's sum. */
static int16_t narrow_group(int8_t *bytes, const int16_t *q) {
    int sum = 0;
    for (size_t i = 0; i < GROUP_COLS; i++) {
        bytes[i] = (int8_t)q[i];
        sum += q[i];
    }
    return (int16_t)sum;
}

/* Leaves out the centres, since this table's products take `zero` from each weight. */
static void quantize(puna_type type, uint8_t *inputs, const float *x, size_t cols) {
    const puna_layout layout = puna_layout_of(type);
    int16_t q[LARGE_BLOCK_COLS];
    for (size_t b = 0; b < cols / (size_t)layout.block_cols; b++, x += layout.block_cols) {
        if (layout.shape == PUNA_SHAPE_WORD) {
            puna_word_input *input = (puna_word_input *)inputs + b;
            input->scale = round_block(input->q, x, GROUP_COLS, INT16_MAX);
        } else if (puna_is_large(layout)) {
            puna_large_input *input = (puna_large_input *)inputs + b;
            input->scale = round_block(q, x, LARGE_BLOCK_COLS, INT8_MAX);
            for (size_t g = 0; g < 8; g++) input->sums[g] = narrow_group(input->q + g * GROUP_COLS, q + g * GROUP_COLS);
        } else {
            puna_small_input *input = (puna_small_input *)inputs + b;
            input->scale = round_block(q, x, GROUP_COLS, INT8_MAX);
            input->sum = input->scale * (float)narrow_group(input->q, q);
        }
    }
}

static void expand_floats(puna_type type, float *floats, const uint8_t *packed, size_t count) {
    puna_type_of(type)->decode(floats, packed, count);
}

static void expand_integer_scales(puna_layout layout, int16_t (*lines)[PANEL_ROWS][2], const uint8_t *packed) {
    for (size_t row = 0; row < PANEL_ROWS; row++) {
        uint8_t bytes[16] = {0};
        for (size_t i = 0; i < (layout.offsets ? 12u : 16u); i++)
            bytes[i] = packed[i / 4 * LINE_BYTES + 4 * row + i % 4];
        for (int g = 0; g < (int)puna_integer_scales(layout); g++) {
            const int scale = layout.offsets ? puna_k_group_scale(bytes, g) : (int8_t)bytes[g];
            lines[g][row][0] = lines[g][row][1] = (int16_t)scale;
            if (layout.offsets) lines[8 + g / 2][row][g % 2] = (int16_t)-puna_k_group_offset(bytes, g);
        }
    }
}

static void expand_group(int bits, uint8_t *restrict steps, const uint8_t *restrict packed) {
    for (int s = 0; s < GROUP_STEPS; s++, steps += LINE_BYTES) {
        const uint8_t *low = packed + s % 4 * LINE_BYTES;
        for (int i = 0; i < LINE_BYTES; i++) steps[i] = low[i] >> (s / 4 * 4) & 15;
        if (bits == 4) continue;
        const uint8_t *top = packed + (bits == 5 ? 4 : 4 + s / 4) * LINE_BYTES;
        const int shift = bits == 5 ? s : s % 4 * 2, mask = bits == 5 ? 1 : 3;
        for (int i = 0; i < LINE_BYTES; i++) steps[i] |= (uint8_t)((top[i] >> shift & mask) << 4);
    }
}

static void expand_block(puna_layout layout, uint8_t *expanded, const uint8_t *packed) {
    const size_t floats = puna_header_floats(layout);
    expand_floats(PUNA_F16, (float *)expanded, packed, floats * PANEL_ROWS);
    if (puna_is_large(layout))
        expand_integer_scales(layout, (void *)(expanded + floats * LINE_BYTES), packed + floats * HALF_LINE_BYTES);
    expanded += puna_header_bytes(layout, false);
    packed += puna_header_bytes(layout, true);
    if (layout.shape == PUNA_SHAPE_WORD) {
        for (size_t i = 0; i < GROUP_COLS * PANEL_ROWS; i++)
            ((int16_t *)expanded)[i] = (int16_t)((packed[i] ^ 128) - 128);
        return;
    }
    for (int g = 0; g < layout.block_cols / GROUP_COLS; g++)
        expand_group(layout.bits, expanded + g * GROUP_STEPS * LINE_BYTES, packed + g * layout.bits * LINE_BYTES);
}

static void expand(puna_type type, uint8_t *expanded, const uint8_t *packed, size_t blocks) {
    const puna_layout layout = puna_layout_of(type);
    if (layout.shape == PUNA_SHAPE_FLOAT) {
        expand_floats(type, (float *)expanded, packed, blocks * PANEL_ROWS);
        return;
    }
    for (size_t b = 0; b < blocks; b++)
        expand_block(layout, expanded + b * puna_block_bytes(layout, false),
                     packed + b * puna_block_bytes(layout, true));
}

/* Each row's sum over `cols` columns. A product fits in 16 bits, which compilers vectorise well. */
static void byte_dots(int32_t *restrict dots, const uint8_t *steps, const int8_t *q, int cols, int zero) {
    int32_t lanes[LINE_BYTES] = {0};
    for (int s = 0; s < cols / 4; s++) {
        int8_t repeated[LINE_BYTES];
        for (size_t row = 0; row < PANEL_ROWS; row++) memcpy(repeated + 4 * row, q + 4 * s, 4);
        for (int i = 0; i < LINE_BYTES; i++) lanes[i] += (int16_t)((steps[s * LINE_BYTES + i] - zero) * repeated[i]);
    }
    for (size_t row = 0; row < PANEL_ROWS; row++)
        dots[row] = lanes[4 * row] + lanes[4 * row + 1] + lanes[4 * row + 2] + lanes[4 * row + 3];
}

static void add_scaled(float *restrict out, const int32_t *dots, const float *scales, float scale) {
    for (size_t row = 0; row < PANEL_ROWS; row++) out[row] += (float)dots[row] * (scales[row] * scale);
}

static void add_floats(float *restrict out, const float *weights, const float *x, size_t cols) {
    float sums[PANEL_ROWS];
    memcpy(sums, out, sizeof sums);
    for (size_t col = 0; col < cols; col++)
        for (size_t row = 0; row < PANEL_ROWS; row++) sums[row] += weights[col * PANEL_ROWS + row] * x[col];
    memcpy(out, sums, sizeof sums);
}

static void add_word_block(float *out, const uint8_t *block, const puna_word_input *input) {
    const int16_t(*steps)[PANEL_ROWS][2] = (const void *)(block + LINE_BYTES);
    int32_t dots[PANEL_ROWS] = {0};
    for (size_t s = 0; s < GROUP_COLS / 2; s++)
        for (size_t row = 0; row < PANEL_ROWS; row++)
            dots[row] += steps[s][row][0] * input->q[2 * s] + steps[s][row][1] * input->q[2 * s + 1];
    add_scaled(out, dots, (const float *)block, input->scale);
}

static void add_small_block(puna_layout layout, float *out, const uint8_t *block, const puna_small_input *input) {
    int32_t dots[PANEL_ROWS];
    byte_dots(dots, block + puna_header_bytes(layout, false), input->q, GROUP_COLS, layout.zero);
    add_scaled(out, dots, (const float *)block, input->scale);
    if (layout.offsets) add_floats(out, (const float *)(block + LINE_BYTES), &input->sum, 1);
}

static void add_large_block(puna_layout layout, float *out, const uint8_t *block, const puna_large_input *input) {
    const int16_t(*integers)[PANEL_ROWS][2] = (const void *)(block + puna_header_floats(layout) * LINE_BYTES);
    const uint8_t *steps = block + puna_header_bytes(layout, false);
    int32_t dots[PANEL_ROWS], scaled[PANEL_ROWS] = {0}, offsets[PANEL_ROWS] = {0};
    for (int g = 0; g < (int)puna_integer_scales(layout); g++) {
        const int col = g * layout.scale_cols;
        byte_dots(dots, steps + col * PANEL_ROWS, input->q + col, layout.scale_cols, layout.zero);
        for (size_t row = 0; row < PANEL_ROWS; row++) scaled[row] += dots[row] * integers[g][row][0];
        if (!layout.offsets) continue;
        for (size_t row = 0; row < PANEL_ROWS; row++) offsets[row] += input->sums[g] * integers[8 + g / 2][row][g % 2];
    }
    add_scaled(out, scaled, (const float *)block, input->scale);
    if (layout.offsets) add_scaled(out, offsets, (const float *)(block + LINE_BYTES), input->scale);
}

static void multiply(const puna_panel_product *product) {
    const puna_layout layout = puna_layout_of(product->type);
    for (size_t t = 0; t < product->tokens; t++) {
        const void *row = product->inputs[t] + product->input_offset;
        float *out = product->out + t * product->out_stride;
        if (layout.shape == PUNA_SHAPE_FLOAT) {
            add_floats(out, (const float *)product->weights, row, product->blocks);
            continue;
        }
        for (size_t b = 0; b < product->blocks; b++) {
            const uint8_t *block = product->weights + b * puna_block_bytes(layout, false);
            if (layout.shape == PUNA_SHAPE_WORD)
                add_word_block(out, block, (const puna_word_input *)row + b);
            else if (puna_is_large(layout))
                add_large_block(layout, out, block, (const puna_large_input *)row + b);
            else
                add_small_block(layout, out, block, (const puna_small_input *)row + b);
        }
    }
}

void puna_add_portable_products(puna_kernels *kernels) {
    kernels->quantize = quantize;
    kernels->expand = expand;
    kernels->multiply = multiply;
    kernels->packed_tokens = 0;
}
