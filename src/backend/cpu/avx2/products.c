/* Matrix products: one kernel for each shape, specialised by the compiler for each type, form and tile. */
#include "backend/cpu/avx2/unpack.h"
#include "base/alloc.h"

enum {
    TILE_CELLS = 4,
    MOST_INTEGER_SCALE_LINES = 16,
    STREAM_LEAD_BYTES = 2560, /* prefetched ahead of a tile's packed panels, all together */
};

#define EACH_CELL \
    UNROLL \
    for (int c = 0; c < tile.panels * tile.tokens; c++)
#define EACH_PANEL \
    UNROLL \
    for (int p = 0; p < tile.panels; p++)
#define EACH_HALF \
    UNROLL \
    for (int half = 0; half < 2; half++)

/* What a kernel is specialised for. Every field is a constant once inlined. A tile has a cell for each token of each
 * panel. */
typedef struct {
    puna_type type;
    bool packed;
    int panels, tokens;
} tile_kind;

typedef struct {
    const uint8_t *inputs[TILE_CELLS]; /* by token */
    float *out[TILE_CELLS];            /* by cell */
    size_t panel_gap;                  /* bytes from one panel's weights to the next one's */
    uintptr_t ahead, ahead_step;
} tile_state;

PUNA_INLINE const uint8_t *cell_inputs(tile_kind tile, const tile_state *state, int cell) {
    return state->inputs[cell % tile.tokens];
}

PUNA_INLINE const uint8_t *in_panel(const tile_state *state, const uint8_t *in_first, int panel) {
    return in_first + (size_t)panel * state->panel_gap;
}

/* Packed weights come from memory as they are used: each line read asks for one further on. */
PUNA_INLINE void prefetch_streams(tile_kind tile, const tile_state *state, const uint8_t *line) {
    if (tile.packed)
        EACH_PANEL
            prefetch((uintptr_t)in_panel(state, line, p) + (uintptr_t)(STREAM_LEAD_BYTES / tile.panels));
}

/* Expanded weights are in the cache, and with each group of them a few lines of the next ones are fetched. */
PUNA_INLINE void prefetch_next_piece(tile_kind tile, tile_state *state) {
    if (tile.packed) return;
    const uintptr_t end = state->ahead + state->ahead_step;
    uintptr_t line = state->ahead;
    do prefetch(line);
    while ((line += LINE_BYTES) < end);
    state->ahead = end;
}

PUNA_INLINE void add_product(float *out, int half, __m256 a, __m256 b) {
    _mm256_store_ps(out + half * LANES, _mm256_fmadd_ps(a, b, _mm256_load_ps(out + half * LANES)));
}

PUNA_INLINE void add_scaled(float *out, int half, __m256i dots, __m256 row_scales, float scale) {
    add_product(out, half, _mm256_cvtepi32_ps(dots), _mm256_mul_ps(row_scales, _mm256_set1_ps(scale)));
}

PUNA_INLINE void multiply_floats(tile_kind tile, tile_state *state, const uint8_t *weights, size_t cols) {
    __m256 sums[TILE_CELLS][2];
    EACH_CELL
        EACH_HALF
            sums[c][half] = _mm256_load_ps(state->out[c] + half * LANES);
    for (size_t col = 0; col < cols; col++, weights += puna_column_bytes(puna_layout_of(tile.type), tile.packed)) {
        prefetch_streams(tile, state, weights);
        if (col % GROUP_COLS == 0) prefetch_next_piece(tile, state);
        EACH_CELL {
            const __m256 x = _mm256_set1_ps(((const float *)cell_inputs(tile, state, c))[col]);
            EACH_HALF {
                const __m256i w = load_step(tile.type, tile.packed, in_panel(state, weights, c / tile.tokens), 0, half);
                sums[c][half] = _mm256_fmadd_ps(_mm256_castsi256_ps(w), x, sums[c][half]);
            }
        }
    }
    EACH_CELL
        EACH_HALF
            _mm256_store_ps(state->out[c] + half * LANES, sums[c][half]);
}

/* Multiplies `count` steps of a group, whose inputs start at byte `at`. Bytes are summed in 16 bits and words in 32.
 * `sums` is added to if `started`, else written. */
PUNA_INLINE void sum_steps(tile_kind tile, const tile_state *state, const uint8_t *steps, size_t at, int first,
                           int count, bool started, __m256i sums[TILE_CELLS][2]) {
    const puna_layout layout = puna_layout_of(tile.type);
    const bool words = layout.shape == PUNA_SHAPE_WORD;
    const int group_steps = words ? GROUP_COLS / 2 : GROUP_STEPS;
    UNROLL
    for (int s = first; s < first + count; s++) {
        const int line = s * layout.bits / group_steps; /* a packed group has a line for each bit */
        if ((s + 1) * layout.bits / group_steps > line) prefetch_streams(tile, state, steps + line * LINE_BYTES);
        __m256i w[2], x;
        EACH_CELL {
            if (c % tile.tokens == 0)
                EACH_HALF {
                    w[half] = load_step(tile.type, tile.packed, in_panel(state, steps, c / tile.tokens), s, half);
                    SETTLE(w[half]);
                }
            if (c == 0 || tile.tokens > 1) x = repeat_word(cell_inputs(tile, state, c) + at + 4 * s);
            /* Both products before both sums: Zen's ports then fill a tenth better. */
            __m256i products[2];
            EACH_HALF {
                products[half] = words ? _mm256_madd_epi16(w[half], x) : _mm256_maddubs_epi16(w[half], x);
                SETTLE(products[half]);
            }
            EACH_HALF {
                if (s == first && !started)
                    sums[c][half] = products[half];
                else if (words)
                    sums[c][half] = _mm256_add_epi32(sums[c][half], products[half]);
                else
                    sums[c][half] = _mm256_add_epi16(sums[c][half], products[half]);
                SETTLE(sums[c][half]);
            }
        }
        if (tile.panels > 1) FORGET_LOADS;
    }
}

/* One run of the byte kernel. `centre_at` is the byte at which the inputs hold its centre. */
PUNA_INLINE void sum_run(tile_kind tile, const tile_state *state, const uint8_t *steps, size_t at, int run,
                         size_t centre_at, __m256i sums[TILE_CELLS][2]) {
    const puna_layout layout = puna_layout_of(tile.type);
    if (layout.zero)
        EACH_CELL
            sums[c][0] = sums[c][1] = repeat_word(cell_inputs(tile, state, c) + centre_at);
    sum_steps(tile, state, steps, at, run * layout.run_steps, layout.run_steps, layout.zero != 0, sums);
}

PUNA_INLINE void sum_small_block(tile_kind tile, const tile_state *state, const uint8_t *steps, size_t at,
                                 __m256i dots[TILE_CELLS][2]) {
    __m256i sums[TILE_CELLS][2];
    UNROLL
    for (int run = 0; run < GROUP_STEPS / puna_layout_of(tile.type).run_steps; run++) {
        sum_run(tile, state, steps, at, run, at + offsetof(puna_small_input, centre), sums);
        EACH_CELL
            EACH_HALF {
                const __m256i dot = _mm256_madd_epi16(sums[c][half], _mm256_set1_epi16(1));
                dots[c][half] = run ? _mm256_add_epi32(dots[c][half], dot) : dot;
            }
    }
}

PUNA_INLINE void multiply_small_block(tile_kind tile, tile_state *state, const uint8_t *block, size_t at) {
    const puna_layout layout = puna_layout_of(tile.type);
    const bool words = layout.shape == PUNA_SHAPE_WORD;
    const uint8_t *steps = block + puna_header_bytes(layout, tile.packed);
    __m256i dots[TILE_CELLS][2];
    prefetch_streams(tile, state, block);
    prefetch_next_piece(tile, state);
    if (words)
        sum_steps(tile, state, steps, at, 0, GROUP_COLS / 2, false, dots);
    else
        sum_small_block(tile, state, steps, at, dots);
    __m256 scales[2];
    EACH_CELL {
        const uint8_t *header = in_panel(state, block, c / tile.tokens);
        const puna_small_input *small = (const void *)(cell_inputs(tile, state, c) + at);
        const float scale = words ? ((const puna_word_input *)small)->scale : small->scale;
        if (c % tile.tokens == 0)
            EACH_HALF
                scales[half] = header_float(tile.packed, header, 0, half);
        EACH_HALF
            add_scaled(state->out[c], half, dots[c][half], scales[half], scale);
        if (layout.offsets)
            EACH_HALF
                add_product(state->out[c], half, header_float(tile.packed, header, 1, half),
                            _mm256_set1_ps(small->sum));
    }
}

/* Each row's integer offsets times the sums of the inputs' groups. */
PUNA_INLINE __m256i offset_dots(const uint8_t *integers, int half, const puna_large_input *input) {
    __m256i dots = _mm256_setzero_si256();
    UNROLL
    for (int pair = 0; pair < 4; pair++)
        dots = _mm256_add_epi32(
            dots, _mm256_madd_epi16(line_half(integers, 8 + pair, half), repeat_word(input->sums + 2 * pair)));
    return dots;
}

PUNA_INLINE void multiply_large_block(tile_kind tile, tile_state *state, const uint8_t *block, size_t at) {
    const puna_layout layout = puna_layout_of(tile.type);
    _Alignas(VECTOR_BYTES) uint8_t unpacked[TILE_CELLS][MOST_INTEGER_SCALE_LINES * LINE_BYTES];
    const uint8_t *integers[TILE_CELLS];
    const uint8_t *steps = block + puna_header_bytes(layout, tile.packed);
    UNROLL
    for (size_t i = 0; i < puna_header_bytes(layout, true); i += LINE_BYTES) prefetch_streams(tile, state, block + i);
    EACH_PANEL
        integers[p] = tile.packed ? unpacked[p] : block + puna_header_floats(layout) * LINE_BYTES;
    if (tile.packed) {
        NO_UNROLL
        for (int p = 0; p < tile.panels; p++) expand_integer_scales(layout, unpacked[p], in_panel(state, block, p));
    }
    const int runs = GROUP_STEPS / layout.run_steps, scales_per_group = GROUP_COLS / layout.scale_cols;

    __m256i sums[TILE_CELLS][2];
    __m256i dots[TILE_CELLS][2];
    EACH_CELL
        EACH_HALF
            dots[c][half] = _mm256_setzero_si256();
    NO_UNROLL
    for (size_t g = 0; g < LARGE_BLOCK_COLS / GROUP_COLS; g++) {
        prefetch_next_piece(tile, state);
        UNROLL
        for (int run = 0; run < runs; run++) {
            const size_t centre_at = at + offsetof(puna_large_input, centres) + 4 * (g * (size_t)runs + (size_t)run);
            sum_run(tile, state, steps, at + g * GROUP_COLS, run, centre_at, sums);
            EACH_HALF
                EACH_CELL {
                    const uint8_t *scales = integers[c / tile.tokens] + g * (size_t)scales_per_group * LINE_BYTES;
                    const __m256i scale = line_half(scales, run * scales_per_group / runs, half);
                    dots[c][half] = _mm256_add_epi32(dots[c][half], _mm256_madd_epi16(sums[c][half], scale));
                }
        }
        steps += GROUP_COLS * puna_column_bytes(layout, tile.packed);
    }
    EACH_CELL {
        const uint8_t *header = in_panel(state, block, c / tile.tokens);
        const puna_large_input *input = (const void *)(cell_inputs(tile, state, c) + at);
        const __m256 scale = _mm256_set1_ps(input->scale);
        EACH_HALF {
            __m256 sum = _mm256_mul_ps(_mm256_cvtepi32_ps(dots[c][half]), header_float(tile.packed, header, 0, half));
            if (layout.offsets)
                sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(offset_dots(integers[c / tile.tokens], half, input)),
                                      header_float(tile.packed, header, 1, half), sum);
            add_product(state->out[c], half, sum, scale);
        }
    }
}

/* The tile starts at `panel` and `token`, and its panels are `gap` apart. */
PUNA_INLINE void multiply_tile(tile_kind tile, tile_state *state, const puna_panel_product *product, size_t panel,
                               size_t gap, size_t token) {
    const puna_layout layout = puna_layout_of(tile.type);
    const size_t block_bytes = puna_block_bytes(layout, tile.packed);
    state->panel_gap = gap * product->blocks * block_bytes;
    EACH_CELL {
        const size_t t = (size_t)(c % tile.tokens), p = (size_t)(c / tile.tokens);
        state->inputs[t] = product->inputs[token + t] + product->input_offset;
        state->out[c] = product->out + (token + t) * product->out_stride + (panel + p * gap) * PANEL_ROWS;
    }
    const uint8_t *block = product->weights + panel * product->blocks * block_bytes;
    if (layout.shape == PUNA_SHAPE_FLOAT) {
        multiply_floats(tile, state, block, product->blocks);
        return;
    }
    const size_t input_bytes = puna_input_block_bytes(layout), end = product->blocks * input_bytes;
    for (size_t at = 0; at < end; at += input_bytes, block += block_bytes) {
        if (puna_is_large(layout))
            multiply_large_block(tile, state, block, at);
        else
            multiply_small_block(tile, state, block, at);
    }
}

/* Cuts the panels into equal stretches and reads them side by side, as streams. */
PUNA_INLINE void stream_panels(puna_type type, int tokens, const puna_panel_product *product) {
    const int streams = TILE_CELLS / tokens;
    const size_t stretch = product->panels / (size_t)streams;
    tile_state state = {0};
    for (size_t panel = 0; panel < stretch; panel++)
        multiply_tile((tile_kind){type, true, streams, tokens}, &state, product, panel, stretch, 0);
    for (size_t panel = stretch * (size_t)streams; panel < product->panels; panel++)
        multiply_tile((tile_kind){type, true, 1, tokens}, &state, product, panel, 0, 0);
}

PUNA_INLINE void multiply_packed(puna_type type, const puna_panel_product *product) {
    switch (product->tokens) {
    case 1: stream_panels(type, 1, product); break;
    case 2: stream_panels(type, 2, product); break;
    case 3: stream_panels(type, 3, product); break;
    default: stream_panels(type, TILE_CELLS, product);
    }
}

PUNA_INLINE void multiply_expanded(puna_type type, const puna_panel_product *product) {
    const size_t tokens = product->tokens, tiles = tokens / TILE_CELLS + (tokens >> 1 & 1) + (tokens & 1);
    const size_t groups = PUNA_CEIL_DIV(product->blocks * (size_t)puna_layout_of(type).block_cols, GROUP_COLS);
    const size_t step = PUNA_CEIL_DIV(product->ahead_bytes, tiles * groups);
    tile_state state = {.ahead = (uintptr_t)product->ahead, .ahead_step = step};

    size_t done = 0;
    for (; done + TILE_CELLS <= tokens; done += TILE_CELLS)
        multiply_tile((tile_kind){type, false, 1, TILE_CELLS}, &state, product, 0, 0, done);
    if (tokens & 2) multiply_tile((tile_kind){type, false, 1, 2}, &state, product, 0, 0, done);
    if (tokens & 1) multiply_tile((tile_kind){type, false, 1, 1}, &state, product, 0, 0, tokens - 1);
}

/* A function each keeps the compiler's register allocation to one kernel at a time. */
#define DEFINE_KERNELS(name, ...) \
    static __attribute__((noinline)) void packed_##name(const puna_panel_product *p) { multiply_packed(name, p); } \
    static __attribute__((noinline)) void expanded_##name(const puna_panel_product *p) { multiply_expanded(name, p); }
PUNA_EACH_LAYOUT(DEFINE_KERNELS)

static void multiply(const puna_panel_product *product) {
#define MULTIPLY_CASE(name, ...) \
    case name: (product->packed ? packed_##name : expanded_##name)(product); break;
    switch ((int)product->type) { PUNA_EACH_LAYOUT(MULTIPLY_CASE) }
}

PUNA_INLINE void expand_blocks(puna_type type, uint8_t *expanded, const uint8_t *packed, size_t blocks) {
    const puna_layout layout = puna_layout_of(type);
    const int floats = (int)puna_header_floats(layout), group_cols = PUNA_MIN(layout.block_cols, GROUP_COLS);
    const int steps = group_cols * (int)puna_column_bytes(layout, false) / LINE_BYTES;
    for (size_t b = 0; b < blocks; b++) {
        UNROLL
        for (int i = 0; i < floats; i++)
            EACH_HALF
                store_half(expanded, i, half, _mm256_castps_si256(header_float(true, packed, i, half)));
        if (puna_is_large(layout)) expand_integer_scales(layout, expanded + floats * LINE_BYTES, packed);
        expanded += puna_header_bytes(layout, false);
        packed += puna_header_bytes(layout, true);
        NO_UNROLL
        for (int col = 0; col < layout.block_cols; col += group_cols) {
            UNROLL
            for (int s = 0; s < steps; s++)
                EACH_HALF
                    store_half(expanded, s, half, load_step(type, true, packed, s, half));
            expanded += steps * LINE_BYTES;
            packed += (size_t)group_cols * puna_column_bytes(layout, true);
        }
    }
}

static void expand(puna_type type, uint8_t *expanded, const uint8_t *packed, size_t blocks) {
#define EXPAND_CASE(name, ...) \
    case name: expand_blocks(name, expanded, packed, blocks); break;
    switch ((int)type) { PUNA_EACH_LAYOUT(EXPAND_CASE) }
}

void puna_add_avx2_products(puna_kernels *kernels) {
    kernels->expand = expand;
    kernels->multiply = multiply;
    kernels->packed_tokens = TILE_CELLS;
}
