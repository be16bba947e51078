/* Rounds activations into the inputs of the integer kernels. */
#include "backend/cpu/simd/vector.h"
#include "base/alloc.h"

/* Sets the scale that brings the block within `largest`, and returns its reciprocal. */
PUNA_INLINE __m256 fit_scale(const float *x, size_t n, float largest, float *scale) {
    __m256i max = _mm256_setzero_si256(); /* compared as integers, so that NaN wins */
    for (size_t i = 0; i < n; i += LANES)
        max = _mm256_max_epi32(max, _mm256_and_si256(load_bytes(x + i), _mm256_set1_epi32(INT32_MAX)));
    max = _mm256_max_epi32(max, _mm256_permute2x128_si256(max, max, 1));
    max = _mm256_max_epi32(max, _mm256_shuffle_epi32(max, 0x4e));
    const __m256 magnitude = _mm256_castsi256_ps(_mm256_max_epi32(max, _mm256_shuffle_epi32(max, 0xb1)));
    *scale = _mm256_cvtss_f32(magnitude) * (1 / largest);
    const __m256 usable = _mm256_cmp_ps(magnitude, _mm256_set1_ps(PUNA_SMALLEST_INPUT), _CMP_GT_OQ);
    return _mm256_and_ps(usable, _mm256_div_ps(_mm256_set1_ps(largest), magnitude));
}

/* Sixteen values as 16-bit integers, the middle two quarters swapped. */
PUNA_INLINE __m256i round_to_words(const float *x, __m256 inverse) {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x), inverse)),
                              _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x + LANES), inverse)));
}

/* Rounds a group. Returns, in every lane, the two 16-bit sums that the byte kernel would reach in that lane's run of
 * steps if all weights were one. */
PUNA_INLINE __m256i round_group(uint8_t *q, const float *x, __m256 inverse, int run_steps) {
    const __m256i mixed = _mm256_packs_epi16(round_to_words(x, inverse), round_to_words(x + 2 * LANES, inverse));
    const __m256i bytes = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((void *)q, bytes);
    __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));
    if (run_steps > 2) sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
    return run_steps > 4 ? _mm256_add_epi16(sums, _mm256_permute2x128_si256(sums, sums, 1)) : sums;
}

PUNA_INLINE void quantize_words(const puna_form *form, uint8_t *block, const float *x) {
    const __m256 inverse = fit_scale(x, GROUP_COLS, INT16_MAX, &puna_tail_of(form, block)->scale);
    for (size_t i = 0; i < GROUP_COLS; i += 2 * LANES)
        _mm256_storeu_si256((void *)(block + 2 * i), _mm256_permute4x64_epi64(round_to_words(x + i, inverse), 0xd8));
}

PUNA_INLINE void quantize_with_sums(const puna_form *form, uint8_t *block, const float *x) {
    puna_input_tail *tail = puna_tail_of(form, block);
    const __m256 inverse = fit_scale(x, (size_t)form->block_cols, INT8_MAX, &tail->scale);
    for (int g = 0; g < form->block_cols / GROUP_COLS; g++) {
        const __m256i pairs = round_group(block + g * GROUP_COLS, x + g * GROUP_COLS, inverse, form->scale_cols / 4);
        const __m256i sums = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
        const int16_t first = (int16_t)_mm256_cvtsi256_si32(sums);
        if (!puna_is_large(form))
            tail->terms->sum = tail->scale * (float)first;
        else if (form->scale_cols == GROUP_COLS)
            tail->terms[g / 2].sums[g % 2] = first;
        else
            tail->terms[g] = (puna_input_term){.sums = {first, (int16_t)_mm256_extract_epi32(sums, 4)}};
    }
}

PUNA_INLINE void quantize_with_centres(const puna_form *form, int zero, uint8_t *block, const float *x) {
    puna_input_tail *tail = puna_tail_of(form, block);
    const __m256 inverse = fit_scale(x, (size_t)form->block_cols, INT8_MAX, &tail->scale);
    const int run = form->run_steps, groups = PUNA_CEIL_DIV(run, GROUP_STEPS), runs = PUNA_CEIL_DIV(GROUP_STEPS, run);
    const __m256i run_starts = _mm256_setr_epi32(0, run, 2 * run, 3 * run, 0, 0, 0, 0);
    for (int g = 0; g < form->block_cols / GROUP_COLS; g += groups) {
        __m256i sums = _mm256_setzero_si256();
        for (int col = g * GROUP_COLS; col < (g + groups) * GROUP_COLS; col += GROUP_COLS)
            sums = _mm256_add_epi16(sums, round_group(block + col, x + col, inverse, run));
        if (runs > 1) sums = _mm256_permutevar8x32_epi32(sums, run_starts);
        const __m128i centres = _mm_mullo_epi16(_mm256_castsi256_si128(sums), _mm_set1_epi16((int16_t)-zero));
        memcpy(tail->terms + g * GROUP_STEPS / run, &centres, (size_t)runs * sizeof *tail->terms);
    }
}

PUNA_INLINE void quantize_row(const puna_form *form, int zero, uint8_t *inputs, const float *x, size_t cols) {
    if (form->shape == PUNA_SHAPE_FLOAT) return;
    for (size_t col = 0; col < cols; col += (size_t)form->block_cols, inputs += puna_input_block_bytes(form)) {
        if (form->shape == PUNA_SHAPE_WORD)
            quantize_words(form, inputs, x + col);
        else if (form->offsets)
            quantize_with_sums(form, inputs, x + col);
        else
            quantize_with_centres(form, zero, inputs, x + col);
    }
}

static void quantize(puna_type type, uint8_t *inputs, const float *x, size_t cols) {
    const puna_layout *layout = puna_layout_of(type);
#define QUANTIZE_CASE(id, ...) \
    case id: quantize_row(puna_form_of(id), layout->zero, inputs, x, cols); break;
    switch (layout->form) {
        PUNA_EACH_FORM(QUANTIZE_CASE)
    default: break;
    }
}

void puna_add_avx2_inputs(puna_kernels *kernels) { kernels->quantize = quantize; }
