/* Attention over one page. Both of its products are the same kernel: a few rows times a panel of the page. */
#include "backend/cpu/avx2/simd.h"
#include "base/alloc.h"

#include <math.h>

#define EACH_ROW \
    UNROLL \
    for (size_t row = 0; row < tile.rows; row++)
#define EACH_HALF \
    UNROLL \
    for (size_t half = 0; half < 2; half++)

/* What the kernel is specialised for. Every field is a constant once inlined. */
typedef struct {
    puna_type type;
    bool keys;
    size_t rows;
} tile_kind;

/* sums += factors[row][k] * line k of the panel that starts at key slot, or value element, `lane`. */
PUNA_INLINE void multiply_panel(tile_kind tile, const puna_page_product *product, size_t lane, const float *factors,
                                __m256 sums[ATTENTION_TILE_ROWS][2]) {
    const size_t depth = tile.keys ? product->block.head_size : PUNA_PAGE_TOKENS;
    const size_t first = tile.keys ? 0 : product->slots.first, end = tile.keys ? depth : product->slots.end;
    const size_t element_bytes = tile.type == PUNA_F16 ? 2 : 1, line_bytes = PANEL_ROWS * element_bytes;
    const uint8_t *line = product->block.data + lane * depth * element_bytes + first * line_bytes;
    const uintptr_t distance = (uintptr_t)product->ahead - (uintptr_t)product->block.data;
    const uint16_t *scales = product->block.scales;
    for (size_t k = first; k < end; k++, line += line_bytes) {
        prefetch((uintptr_t)line + distance);
        __m256 lanes[2];
        EACH_HALF {
            if (tile.type == PUNA_F16) {
                lanes[half] = load_f16(line + half * LANES * 2);
                continue;
            }
            const __m256i q = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)(line + half * LANES)));
            const __m256 scale =
                tile.keys ? load_f16(scales + k / GROUP_COLS * PUNA_PAGE_TOKENS + lane + half * LANES)
                          : _mm256_cvtph_ps(_mm_set1_epi16((int16_t)scales[lane / GROUP_COLS * PUNA_PAGE_TOKENS + k]));
            lanes[half] = _mm256_mul_ps(_mm256_cvtepi32_ps(q), scale);
        }
        EACH_ROW {
            const __m256 factor = _mm256_set1_ps(factors[row * depth + k]);
            EACH_HALF
                sums[row][half] = _mm256_fmadd_ps(lanes[half], factor, sums[row][half]);
        }
    }
}

PUNA_INLINE void score_tile(tile_kind tile, const puna_page_product *product, const float *queries) {
    for (size_t slot = product->slots.first / PANEL_ROWS * PANEL_ROWS; slot < product->slots.end; slot += PANEL_ROWS) {
        __m256 sums[ATTENTION_TILE_ROWS][2];
        float *scores = product->scores + slot;
        EACH_ROW
            EACH_HALF
                sums[row][half] = _mm256_setzero_ps();
        multiply_panel(tile, product, slot, queries, sums);
        EACH_ROW
            EACH_HALF
                _mm256_storeu_ps(scores + row * PUNA_PAGE_TOKENS + half * LANES, sums[row][half]);
    }
}

PUNA_INLINE void mix_tile(tile_kind tile, const puna_page_product *product, const float *factors, float *totals) {
    const size_t width = PUNA_ROUND_UP(product->block.head_size, PANEL_ROWS);
    for (size_t e = 0; e < width; e += PANEL_ROWS) {
        __m256 sums[ATTENTION_TILE_ROWS][2];
        EACH_ROW
            EACH_HALF
                sums[row][half] = _mm256_mul_ps(_mm256_loadu_ps(totals + row * width + e + half * LANES),
                                                _mm256_set1_ps(factors[row]));
        multiply_panel(tile, product, e, product->scores, sums);
        EACH_ROW
            EACH_HALF
                _mm256_storeu_ps(totals + row * width + e + half * LANES, sums[row][half]);
    }
}

#define ROWS_CASE(rows, kernel, keys, ...) \
    case rows: \
        if (product->block.type == PUNA_F16) \
            kernel((tile_kind){PUNA_F16, keys, rows}, __VA_ARGS__); \
        else \
            kernel((tile_kind){PUNA_Q8_0, keys, rows}, __VA_ARGS__); \
        break;
#define SPECIALISE(...) \
    switch (product->rows) { \
        ROWS_CASE(1, __VA_ARGS__) \
        ROWS_CASE(2, __VA_ARGS__) \
        ROWS_CASE(3, __VA_ARGS__) \
        ROWS_CASE(4, __VA_ARGS__) \
        ROWS_CASE(5, __VA_ARGS__) \
        ROWS_CASE(6, __VA_ARGS__) \
    }

static void score(const puna_page_product *product, const float *queries) {
    SPECIALISE(score_tile, true, product, queries)
}

static void mix(const puna_page_product *product, const float *factors, float *sums) {
    SPECIALISE(mix_tile, false, product, factors, sums)
}

static float soften(float *scores, puna_slots slots, puna_running_softmax *softmax) {
    if (slots.end - slots.first < PUNA_PAGE_TOKENS) {
        for (int i = 0; i < PUNA_PAGE_TOKENS; i += LANES) {
            const __m256i seen =
                _mm256_andnot_si256(first_lanes((int)slots.first - i), first_lanes((int)slots.end - i));
            _mm256_storeu_ps(scores + i, _mm256_blendv_ps(_mm256_set1_ps(-INFINITY), _mm256_loadu_ps(scores + i),
                                                          _mm256_castsi256_ps(seen)));
        }
    }
    const __m256 old_max = _mm256_set1_ps(softmax->max);
    __m256 max = old_max, sum = _mm256_setzero_ps();
    UNROLL
    for (int i = 0; i < PUNA_PAGE_TOKENS; i += LANES) max = _mm256_max_ps(_mm256_loadu_ps(scores + i), max);
    max = _mm256_max_ps(max, _mm256_permute2f128_ps(max, max, 1));
    max = _mm256_max_ps(max, _mm256_permute_ps(max, 0x4e));
    max = _mm256_max_ps(max, _mm256_permute_ps(max, 0xb1));
    UNROLL
    for (int i = 0; i < PUNA_PAGE_TOKENS; i += LANES) {
        const __m256 weights = exp_lanes(_mm256_sub_ps(_mm256_loadu_ps(scores + i), max));
        _mm256_storeu_ps(scores + i, weights);
        sum = _mm256_add_ps(sum, weights);
    }
    const float factor = _mm256_cvtss_f32(exp_lanes(_mm256_sub_ps(old_max, max)));
    *softmax = (puna_running_softmax){_mm256_cvtss_f32(max), softmax->sum * factor + sum_lanes(sum)};
    return factor;
}

void puna_add_avx2_attention(puna_kernels *kernels) {
    kernels->score = score;
    kernels->soften = soften;
    kernels->mix = mix;
}
