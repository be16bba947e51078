/* Attention over one page. Both of its products are the same kernel: a few rows times a panel of the page. */
#pragma once

#include "backend/cpu/float_kernels.h"
#include "backend/cpu/simd/vector.h"
#include "base/alloc.h"

#include <math.h>

enum { PANEL_VECTORS = PANEL_ROWS / LANES, MOST_PANELS = 4, LINES_PER_PREFETCH = 8 };

#define EACH_ROW \
    UNROLL \
    for (size_t row = 0; row < tile.rows; row++)
#define EACH_VECTOR \
    UNROLL \
    for (size_t v = 0; v < PANEL_VECTORS * tile.panels; v++)

/* What the kernel is specialised for. Every field is a constant once inlined. */
typedef struct {
    puna_type type; /* Q8_0 stands for all bytes without offsets, and Q4_1 for those with them */
    bool keys;
    size_t rows, panels;
} tile_kind;

/* Takes as many panels at once as the registers have sums for. */
PUNA_INLINE tile_kind tile_of(puna_type type, bool keys, size_t rows) {
    return (tile_kind){type, keys, rows, rows == 1 || VECTOR_REGISTERS > 16 ? MOST_PANELS : rows <= 3 ? 2 : 1};
}

typedef struct {
    uintptr_t address, step;
} pacer;

PUNA_INLINE pacer start_pacer(const puna_page_product *product) {
    const uint32_t lines = (uint32_t)PUNA_CEIL_DIV(product->block.head_size, PANEL_ROWS) * PUNA_PAGE_TOKENS;
    const uint32_t bytes = (uint32_t)product->ahead_bytes;
    return (pacer){(uintptr_t)product->ahead, PUNA_CEIL_DIV(bytes * LINES_PER_PREFETCH, lines)};
}

/* The scales or offsets of a vector of line `k`, from key slot or value element `lane` on. */
PUNA_INLINE vfloat load_halves(tile_kind tile, const uint16_t *halves, size_t lane, size_t k) {
    return tile.keys ? load_f16(halves + k / GROUP_COLS * PUNA_PAGE_TOKENS + lane)
                     : repeat_f16(halves[lane / GROUP_COLS * PUNA_PAGE_TOKENS + k]);
}

PUNA_INLINE vfloat load_lanes(tile_kind tile, const uint8_t *data, const uint16_t *scales, const uint16_t *offsets,
                              size_t lane, size_t k) {
    if (tile.type == PUNA_F32) return V(loadu_ps)((const float *)data);
    if (tile.type == PUNA_F16) return load_f16(data);
    if (tile.type == PUNA_BF16) return as_floats(V(slli_epi32)(V(cvtepu16_epi32)(load_half_vector(data)), 16));
    const vfloat q = V(cvtepi32_ps)(V(cvtepi8_epi32)(load_quarter_vector(data)));
    const vfloat scale = load_halves(tile, scales, lane, k);
    return tile.type == PUNA_Q8_0 ? V(mul_ps)(q, scale) : V(fmadd_ps)(q, scale, load_halves(tile, offsets, lane, k));
}

/* sums += factors[row][k] * line k of the panels that start at key slot, or value element, `lane`. */
PUNA_INLINE void multiply_panels(tile_kind tile, const puna_page_product *product, size_t lane, const float *factors,
                                 pacer *ahead, vfloat sums[ATTENTION_TILE_ROWS][PANEL_VECTORS * MOST_PANELS]) {
    const size_t depth = tile.keys ? product->block.head_size : PUNA_PAGE_TOKENS;
    const size_t first = tile.keys ? 0 : product->slots.first, end = tile.keys ? depth : product->slots.end;
    const size_t element_bytes = puna_kv_element_bytes(tile.type), line_bytes = PANEL_ROWS * element_bytes;
    const uint8_t *line = product->block.data + lane * depth * element_bytes + first * line_bytes;
    const uint16_t *scales = product->block.scales, *offsets = product->block.offsets;
    const size_t gap = product->ahead_gap;
    for (size_t k = first; k < end; k++, line += line_bytes) {
        if (k % (LINES_PER_PREFETCH / tile.panels) == 0) {
            UNROLL
            for (size_t stream = 0; stream < MEMORY_STREAMS; stream++) prefetch(ahead->address + stream * gap);
            ahead->address += ahead->step;
        }
        const size_t together = VECTOR_REGISTERS > 16 ? tile.panels : PANEL_VECTORS; /* loaded before any is used */
        vfloat lanes[MOST_PANELS];
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS * tile.panels; v += together) {
            UNROLL
            for (size_t i = 0; i < together; i++) {
                const size_t panel = (v + i) / PANEL_VECTORS, within = (v + i) % PANEL_VECTORS * LANES;
                lanes[i] = load_lanes(tile, line + panel * depth * line_bytes + within * element_bytes, scales, offsets,
                                      lane + panel * PANEL_ROWS + (tile.keys ? within : 0), k);
            }
            EACH_ROW {
                const vfloat factor = V(set1_ps)(factors[row * depth + k]);
                UNROLL
                for (size_t i = 0; i < together; i++)
                    sums[row][v + i] = V(fmadd_ps)(lanes[i], factor, sums[row][v + i]);
            }
            FORGET_LOADS;
        }
    }
}

PUNA_INLINE void score_tile(tile_kind tile, const puna_page_product *product, const float *queries) {
    const size_t step = tile.panels * PANEL_ROWS;
    pacer ahead = start_pacer(product);
    for (size_t slot = product->slots.first / step * step; slot < product->slots.end; slot += step) {
        vfloat sums[ATTENTION_TILE_ROWS][PANEL_VECTORS * MOST_PANELS];
        float *scores = product->scores + slot;
        EACH_ROW
            EACH_VECTOR
                sums[row][v] = V(setzero_ps)();
        multiply_panels(tile, product, slot, queries, &ahead, sums);
        EACH_ROW
            EACH_VECTOR
                V(storeu_ps)(scores + row * PUNA_PAGE_TOKENS + v * LANES, sums[row][v]);
    }
}

/* Takes the value elements from `e` on, as long as they fill the tile's panels. Returns the first one left. */
PUNA_INLINE size_t mix_elements(tile_kind tile, const puna_page_product *product, const float *factors, float *totals,
                                size_t e, pacer *ahead) {
    const size_t width = PUNA_ROUND_UP(product->block.head_size, PANEL_ROWS), step = tile.panels * PANEL_ROWS;
    for (; e + step <= width; e += step) {
        vfloat sums[ATTENTION_TILE_ROWS][PANEL_VECTORS * MOST_PANELS];
        EACH_ROW
            EACH_VECTOR
                sums[row][v] = V(mul_ps)(V(loadu_ps)(totals + row * width + e + v * LANES), V(set1_ps)(factors[row]));
        multiply_panels(tile, product, e, product->scores, ahead, sums);
        EACH_ROW
            EACH_VECTOR
                V(storeu_ps)(totals + row * width + e + v * LANES, sums[row][v]);
    }
    return e;
}

PUNA_INLINE void mix_tile(tile_kind tile, const puna_page_product *product, const float *factors, float *totals) {
    pacer ahead = start_pacer(product);
    const size_t left = mix_elements(tile, product, factors, totals, 0, &ahead);
    if (tile.panels > 1)
        mix_elements((tile_kind){tile.type, false, tile.rows, 1}, product, factors, totals, left, &ahead);
}

#define ROWS_CASE(rows, kernel, keys, ...) \
    case rows: \
        if (product->block.type == PUNA_F16) \
            kernel(tile_of(PUNA_F16, keys, rows), __VA_ARGS__); \
        else if (product->block.type == PUNA_BF16) \
            kernel(tile_of(PUNA_BF16, keys, rows), __VA_ARGS__); \
        else if (product->block.type == PUNA_F32) \
            kernel(tile_of(PUNA_F32, keys, rows), __VA_ARGS__); \
        else if (product->block.offsets) \
            kernel(tile_of(PUNA_Q4_1, keys, rows), __VA_ARGS__); \
        else \
            kernel(tile_of(PUNA_Q8_0, keys, rows), __VA_ARGS__); \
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

static void hide_unseen(float *scores, puna_slots slots) {
    for (int i = 0; i < PUNA_PAGE_TOKENS; i += LANES) {
        const vfloat hidden = V(set1_ps)(-INFINITY);
        const vfloat before_end = choose_lanes(first_lanes((int)slots.end - i), V(loadu_ps)(scores + i), hidden);
        V(storeu_ps)(scores + i, choose_lanes(first_lanes((int)slots.first - i), hidden, before_end));
    }
}

PUNA_INLINE float row_max(const float *scores, float old_max) {
    vfloat max = V(set1_ps)(old_max);
    UNROLL
    for (int i = 0; i < PUNA_PAGE_TOKENS; i += LANES) max = V(max_ps)(V(loadu_ps)(scores + i), max);
    return max_lane(max);
}

/* Returns the sum of the weights. */
PUNA_INLINE float weigh_row(float *scores, float max) {
    vfloat sum = V(setzero_ps)();
    UNROLL
    for (int i = 0; i < PUNA_PAGE_TOKENS; i += LANES) {
        const vfloat weights = exp_lanes(V(sub_ps)(V(loadu_ps)(scores + i), V(set1_ps)(max)));
        V(storeu_ps)(scores + i, weights);
        sum = V(add_ps)(sum, weights);
    }
    return sum_lanes(sum);
}

/* Each stage covers several rows, whose long chains of dependent steps then overlap. */
static void soften(float *scores, size_t rows, puna_slots slots, puna_running_softmax *softmax, float *factors) {
    if (slots.end - slots.first < PUNA_PAGE_TOKENS)
        for (size_t row = 0; row < rows; row++) hide_unseen(scores + row * PUNA_PAGE_TOKENS, slots);
    for (size_t first = 0; first < rows; first += LANES) {
        const size_t end = PUNA_MIN(rows, first + LANES);
        float kept[LANES] = {0}, sums[LANES];
        for (size_t row = first; row < end; row++) {
            const float max = row_max(scores + row * PUNA_PAGE_TOKENS, softmax[row].max);
            kept[row - first] = softmax[row].max - max;
            softmax[row].max = max;
        }
        for (size_t row = first; row < end; row++)
            sums[row - first] = weigh_row(scores + row * PUNA_PAGE_TOKENS, softmax[row].max);
        V(storeu_ps)(kept, exp_lanes(V(loadu_ps)(kept)));
        for (size_t row = first; row < end; row++) {
            factors[row] = kept[row - first];
            softmax[row].sum = softmax[row].sum * factors[row] + sums[row - first];
        }
    }
}

static void add_attention(puna_float_kernels *kernels) {
    kernels->score = score;
    kernels->soften = soften;
    kernels->mix = mix;
}
