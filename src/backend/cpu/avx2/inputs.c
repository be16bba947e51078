/* Rounds activations into the inputs of the integer kernels. */
#include "backend/cpu/avx2/simd.h"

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
PUNA_INLINE __m256i round_group(int8_t *q, const float *x, __m256 inverse, int run_steps) {
    const __m256i mixed = _mm256_packs_epi16(round_to_words(x, inverse), round_to_words(x + 2 * LANES, inverse));
    const __m256i bytes = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((void *)q, bytes);
    __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));
    return run_steps == GROUP_STEPS ? _mm256_add_epi16(sums, _mm256_permute2x128_si256(sums, sums, 1)) : sums;
}

PUNA_INLINE int group_sum(__m256i sums) { return _mm256_cvtsi256_si32(_mm256_madd_epi16(sums, _mm256_set1_epi16(1))); }

PUNA_INLINE void store_centres(puna_layout layout, int16_t (*centres)[2], __m256i sums) {
    const __m256i scaled = _mm256_mullo_epi16(sums, _mm256_set1_epi16((int16_t)-layout.zero));
    const int32_t runs[2] = {_mm256_extract_epi32(scaled, 0), _mm256_extract_epi32(scaled, 4)};
    memcpy(centres, runs, layout.run_steps == GROUP_STEPS ? sizeof *runs : sizeof runs);
}

PUNA_INLINE void quantize_words(puna_word_input *input, const float *x) {
    const __m256 inverse = fit_scale(x, GROUP_COLS, INT16_MAX, &input->scale);
    for (size_t i = 0; i < GROUP_COLS; i += 2 * LANES)
        _mm256_storeu_si256((void *)(input->q + i), _mm256_permute4x64_epi64(round_to_words(x + i, inverse), 0xd8));
}

PUNA_INLINE void quantize_small(puna_layout layout, puna_small_input *input, const float *x) {
    const __m256i sums = round_group(input->q, x, fit_scale(x, GROUP_COLS, INT8_MAX, &input->scale), GROUP_STEPS);
    if (layout.offsets)
        input->sum = input->scale * (float)group_sum(sums);
    else
        store_centres(layout, &input->centre, sums);
}

PUNA_INLINE void quantize_large(puna_layout layout, puna_large_input *input, const float *x) {
    const __m256 inverse = fit_scale(x, LARGE_BLOCK_COLS, INT8_MAX, &input->scale);
    for (int g = 0; g < LARGE_BLOCK_COLS / GROUP_COLS; g++, x += GROUP_COLS) {
        const __m256i sums =
            round_group(input->q + g * GROUP_COLS, x, inverse, layout.offsets ? GROUP_STEPS : layout.run_steps);
        if (layout.offsets)
            input->sums[g] = (int16_t)group_sum(sums);
        else
            store_centres(layout, input->centres + g * GROUP_STEPS / layout.run_steps, sums);
    }
}

PUNA_INLINE void quantize_row(puna_layout layout, uint8_t *inputs, const float *x, size_t cols) {
    if (layout.shape == PUNA_SHAPE_FLOAT) return;
    for (size_t b = 0; b < cols / (size_t)layout.block_cols; b++, x += layout.block_cols) {
        if (layout.shape == PUNA_SHAPE_WORD)
            quantize_words((puna_word_input *)inputs + b, x);
        else if (puna_is_large(layout))
            quantize_large(layout, (puna_large_input *)inputs + b, x);
        else
            quantize_small(layout, (puna_small_input *)inputs + b, x);
    }
}

static void quantize(puna_type type, uint8_t *inputs, const float *x, size_t cols) {
#define QUANTIZE_CASE(name, ...) \
    case name: quantize_row(puna_layout_of(name), inputs, x, cols); break;
    switch ((int)type) { PUNA_EACH_LAYOUT(QUANTIZE_CASE) }
}

void puna_add_avx2_inputs(puna_kernels *kernels) { kernels->quantize = quantize; }
