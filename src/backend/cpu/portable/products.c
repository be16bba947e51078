/* Matrix products in plain C, on expanded panels only. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "base/alloc.h"
#include "base/half.h"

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

/* Leaves out the centres, since this table's weights are expanded without `zero`. */
static void quantize(puna_type type, uint8_t *inputs, const float *x, size_t cols) {
    const puna_form *form = puna_form_for(type);
    const size_t block_cols = (size_t)form->block_cols;
    for (size_t col = 0; col < cols; col += block_cols, inputs += puna_input_block_bytes(form)) {
        puna_input_tail *tail = puna_tail_of(form, inputs);
        if (form->shape == PUNA_SHAPE_WORD) {
            tail->scale = round_block((int16_t *)inputs, x + col, block_cols, INT16_MAX);
            continue;
        }
        int16_t q[LARGE_BLOCK_COLS];
        tail->scale = round_block(q, x + col, block_cols, INT8_MAX);
        for (size_t i = 0; i < block_cols; i++) inputs[i] = (uint8_t)q[i];
        for (int g = 0; form->offsets && g < puna_block_scales(form); g++) {
            int sum = 0;
            for (int i = 0; i < form->scale_cols; i++) sum += (int8_t)inputs[g * form->scale_cols + i];
            if (puna_is_large(form))
                tail->terms[g / 2].sums[g % 2] = (int16_t)sum;
            else
                tail->terms->sum = tail->scale * (float)sum;
        }
    }
}

/* Each row's sum over `cols` columns. A step fits in 16 bits, which compilers vectorise well. */
static void byte_dots(int32_t *restrict dots, const int8_t *restrict steps, const uint8_t *restrict inputs, int cols) {
    const int8_t *q = (const int8_t *)inputs;
    memset(dots, 0, PANEL_ROWS * sizeof *dots);
    for (int col = 0; col < cols; col += 4, steps += LINE_BYTES, q += 4) {
        const int16_t a = (int16_t)q[0], b = (int16_t)q[1], c = (int16_t)q[2], d = (int16_t)q[3];
        NO_UNROLL
        for (size_t row = 0; row < PANEL_ROWS; row++) {
            const int8_t *w = steps + 4 * row;
            dots[row] += (int16_t)(w[0] * a + w[1] * b + w[2] * c + w[3] * d);
        }
    }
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

static void add_word_block(const puna_form *form, float *out, const uint8_t *block, const uint8_t *inputs) {
    const int16_t(*steps)[PANEL_ROWS][2] = (const void *)(block + LINE_BYTES);
    const int16_t *q = (const int16_t *)inputs;
    int32_t dots[PANEL_ROWS] = {0};
    for (size_t s = 0; s < GROUP_COLS / 2; s++)
        for (size_t row = 0; row < PANEL_ROWS; row++)
            dots[row] += steps[s][row][0] * q[2 * s] + steps[s][row][1] * q[2 * s + 1];
    add_scaled(out, dots, (const float *)block, puna_tail_of(form, inputs)->scale);
}

static void add_byte_block(const puna_form *form, float *out, const uint8_t *block, const uint8_t *inputs) {
    const float *floats = (const float *)block;
    const int16_t(*integers)[PANEL_ROWS][2] = (const void *)(block + puna_float_lines(form) * LINE_BYTES);
    const int8_t *steps = (const int8_t *)block + puna_header_lines(form) * LINE_BYTES;
    const puna_input_tail *tail = puna_tail_of(form, inputs);
    const int scales = puna_block_scales(form);
    int32_t dots[PANEL_ROWS], scaled[PANEL_ROWS] = {0}, offsets[PANEL_ROWS] = {0};
    for (int g = 0; g < scales; g++) {
        const int col = g * form->scale_cols;
        byte_dots(dots, steps + col * PANEL_ROWS, inputs + col, form->scale_cols);
        if (!puna_is_large(form)) {
            add_scaled(out, dots, floats + g * PANEL_ROWS, tail->scale);
            if (form->offsets) add_floats(out, floats + PANEL_ROWS, &tail->terms->sum, 1);
            continue;
        }
        for (size_t row = 0; row < PANEL_ROWS; row++) scaled[row] += dots[row] * integers[g][row][0];
        for (size_t row = 0; form->offsets && row < PANEL_ROWS; row++)
            offsets[row] += tail->terms[g / 2].sums[g % 2] * integers[scales + g / 2][row][g % 2];
    }
    if (!puna_is_large(form)) return;
    add_scaled(out, scaled, floats, tail->scale);
    if (form->offsets) add_scaled(out, offsets, floats + PANEL_ROWS, tail->scale);
}

static void multiply(const puna_form *form, const puna_panel_product *product) {
    for (size_t t = 0; t < product->tokens; t++) {
        const uint8_t *inputs = product->inputs[t] + product->input_offset, *block = product->weights;
        float *out = product->out + t * product->out_stride;
        if (form->shape == PUNA_SHAPE_FLOAT) {
            add_floats(out, (const float *)block, (const float *)inputs, product->cols);
            continue;
        }
        for (size_t col = 0; col < product->cols; col += (size_t)form->block_cols) {
            (form->shape == PUNA_SHAPE_WORD ? add_word_block : add_byte_block)(form, out, block, inputs);
            block += puna_expanded_bytes(form);
            inputs += puna_input_block_bytes(form);
        }
    }
}

#define DEFINE_MULTIPLIER(id, ...) \
    static void multiply_##id(const puna_panel_product *product) { multiply(puna_form_of(id), product); }
PUNA_EACH_FORM(DEFINE_MULTIPLIER)

void puna_add_portable_products(puna_kernels *kernels) {
    kernels->quantize = quantize;
#define ADD_MULTIPLIER(id, ...) kernels->multiply[id] = multiply_##id;
    PUNA_EACH_FORM(ADD_MULTIPLIER)
}
