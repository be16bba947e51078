/* Rounds activations into the inputs of the integer kernels. */
#include "backend/cpu/neon/layout.h"

enum { LARGEST_WORD = INT8_MAX << 8 }; /* its high byte, rounded, still fits */

/* Sets the block's scale to bring it within `largest`, and returns the reciprocal. */
PUNA_INLINE float fit_scale(const puna_form *form, uint8_t *block, const float *x, float largest) {
    float32x4_t max[2] = {vdupq_n_f32(0), vdupq_n_f32(0)}; /* NaN wins */
    for (int i = 0; i < form->block_cols; i += 16) {
        max[0] = vmaxq_f32(max[0], vmaxq_f32(vabsq_f32(vld1q_f32(x + i)), vabsq_f32(vld1q_f32(x + i + 4))));
        max[1] = vmaxq_f32(max[1], vmaxq_f32(vabsq_f32(vld1q_f32(x + i + 8)), vabsq_f32(vld1q_f32(x + i + 12))));
    }
    const float magnitude = vmaxvq_f32(vmaxq_f32(max[0], max[1]));
    puna_tail_of(form, block)->scale = magnitude * (1 / largest);
    return magnitude > PUNA_SMALLEST_INPUT ? largest / magnitude : 0;
}

PUNA_INLINE int16x8_t round_eight(const float *x, float inverse) {
    return vuzp1q_s16(vreinterpretq_s16_s32(vcvtnq_s32_f32(vld1q_f32(x) * inverse)),
                      vreinterpretq_s16_s32(vcvtnq_s32_f32(vld1q_f32(x + 4) * inverse)));
}

PUNA_INLINE int8x16_t low_bytes(int16x8_t first, int16x8_t second) {
    return vuzp1q_s8(vreinterpretq_s8_s16(first), vreinterpretq_s8_s16(second));
}

PUNA_INLINE void quantize_words(const puna_form *form, uint8_t *block, const float *x) {
    const float inverse = fit_scale(form, block, x, LARGEST_WORD);
    const uint8x16_t order = {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15};
    for (int i = 0; i < GROUP_COLS; i += 16) {
        const int16x8_t first = round_eight(x + i, inverse), second = round_eight(x + i + 8, inverse);
        const int8x16_t high = vrshrn_high_n_s16(vrshrn_n_s16(first, 8), second, 8);
        vst1q_s8((int8_t *)block + i, vqtbl1q_s8(low_bytes(first, second), order));
        vst1q_s8((int8_t *)block + GROUP_COLS + i, vqtbl1q_s8(high, order));
    }
}

PUNA_INLINE void quantize_bytes(const puna_form *form, int zero, uint8_t *block, const float *x) {
    const float inverse = fit_scale(form, block, x, INT8_MAX);
    puna_input_tail *tail = puna_tail_of(form, block);
    for (int part = 0; part < puna_block_scales(form); part++) {
        int16x8_t sums = vdupq_n_s16(0);
        for (int i = part * form->scale_cols; i < (part + 1) * form->scale_cols; i += 16) {
            const int16x8_t first = round_eight(x + i, inverse), second = round_eight(x + i + 8, inverse);
            vst1q_s8((int8_t *)block + i, low_bytes(first, second));
            sums += first + second;
        }
        const int16_t sum = vaddvq_s16(sums);
        const int32_t centre = -zero * sum;
        if (has_centres(form))
            memcpy(&tail->terms[part], &centre, sizeof centre);
        else if (puna_is_large(form))
            tail->terms[part / 2].sums[part % 2] = sum;
        else if (form->offsets)
            tail->terms->sum = tail->scale * (float)sum;
    }
}

PUNA_INLINE void quantize_form(const puna_form *form, int zero, uint8_t *block, const float *x, const float *end) {
    for (; form->shape != PUNA_SHAPE_FLOAT && x < end; x += form->block_cols, block += puna_input_block_bytes(form))
        form->shape == PUNA_SHAPE_WORD ? quantize_words(form, block, x) : quantize_bytes(form, zero, block, x);
}

static void quantize(puna_type type, uint8_t *inputs, const float *x, size_t cols) {
    const puna_layout *layout = puna_layout_of(type);
#define QUANTIZE_IF(id, ...) \
    if (layout->form == (id)) quantize_form(puna_form_of(id), layout->zero, inputs, x, x + cols);
    PUNA_EACH_FORM(QUANTIZE_IF)
}

void puna_add_neon_inputs(puna_kernels *kernels) { kernels->quantize = quantize; }
