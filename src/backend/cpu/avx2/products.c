/* Matrix products: one kernel for each shape, specialised by the compiler for each type, form and token count. */
#include "backend/cpu/avx2/unpack.h"
#include "base/alloc.h"

enum { TILE_TOKENS = 4, MOST_INTEGER_SCALE_LINES = 16 };

#define EACH_TOKEN \
    UNROLL \
    for (int t = 0; t < tile.tokens; t++)
#define EACH_HALF \
    UNROLL \
    for (int half = 0; half < 2; half++)

/* What a kernel is specialised for. Every field is a constant once inlined. */
typedef struct {
    puna_type type;
    bool packed;
    int tokens;
} tile_kind;

typedef struct {
    const uint8_t *inputs[TILE_TOKENS];
    float *out[TILE_TOKENS];
    uintptr_t ahead, ahead_step;
} tile_state;

/* Enough prefetches to keep up with a group of 32 columns: with one tile when packed, with several when not. */
PUNA_INLINE int prefetches_per_group(puna_type type, bool packed) { return packed ? puna_layout_of(type).bits + 1 : 2; }

PUNA_INLINE void prefetch_ahead(tile_state *state, int count) {
    UNROLL
    for (int i = 0; i < count; i++) {
        prefetch(state->ahead);
        state->ahead += state->ahead_step;
    }
}

PUNA_INLINE void add_product(float *out, int half, __m256 a, __m256 b) {
    _mm256_store_ps(out + half * LANES, _mm256_fmadd_ps(a, b, _mm256_load_ps(out + half * LANES)));
}

PUNA_INLINE void add_scaled(float *out, int half, __m256i dots, __m256 row_scales, float scale) {
    add_product(out, half, _mm256_cvtepi32_ps(dots), _mm256_mul_ps(row_scales, _mm256_set1_ps(scale)));
}

PUNA_INLINE void multiply_floats(tile_kind tile, tile_state *state, const uint8_t *weights, size_t cols) {
    __m256 sums[TILE_TOKENS][2];
    EACH_TOKEN
        EACH_HALF
            sums[t][half] = _mm256_load_ps(state->out[t] + half * LANES);
    for (size_t col = 0; col < cols; col++, weights += puna_column_bytes(puna_layout_of(tile.type), tile.packed)) {
        if (tile.packed || col % 16 == 0) prefetch_ahead(state, 1);
        __m256 w[2];
        EACH_HALF
            w[half] = _mm256_castsi256_ps(load_step(tile.type, tile.packed, weights, 0, half));
        EACH_TOKEN {
            const __m256 x = _mm256_set1_ps(((const float *)state->inputs[t])[col]);
            EACH_HALF
                sums[t][half] = _mm256_fmadd_ps(w[half], x, sums[t][half]);
        }
    }
    EACH_TOKEN
        EACH_HALF
            _mm256_store_ps(state->out[t] + half * LANES, sums[t][half]);
}

/* Multiplies `count` steps of a group, whose inputs start at byte `at`. Bytes are summed in 16 bits and words in 32.
 * `sums` is added to if `started`, else written. */
PUNA_INLINE void sum_steps(tile_kind tile, const tile_state *state, const uint8_t *steps, size_t at, int first,
                           int count, bool started, __m256i sums[TILE_TOKENS][2]) {
    const bool words = puna_layout_of(tile.type).shape == PUNA_SHAPE_WORD;
    UNROLL
    for (int s = first; s < first + count; s++) {
        __m256i w[2];
        EACH_HALF {
            w[half] = load_step(tile.type, tile.packed, steps, s, half);
            SETTLE(w[half]);
        }
        EACH_TOKEN {
            const __m256i x = repeat_word(state->inputs[t] + at + 4 * s);
            EACH_HALF {
                const __m256i product = words ? _mm256_madd_epi16(w[half], x) : _mm256_maddubs_epi16(w[half], x);
                if (s == first && !started)
                    sums[t][half] = product;
                else
                    sums[t][half] =
                        words ? _mm256_add_epi32(sums[t][half], product) : _mm256_add_epi16(sums[t][half], product);
                SETTLE(sums[t][half]);
            }
        }
    }
}

/* One run of the byte kernel. `centre_at` is the byte at which the inputs hold its centre. */
PUNA_INLINE void sum_run(tile_kind tile, const tile_state *state, const uint8_t *steps, size_t at, int run,
                         size_t centre_at, __m256i sums[TILE_TOKENS][2]) {
    const puna_layout layout = puna_layout_of(tile.type);
    if (layout.zero)
        EACH_TOKEN
            sums[t][0] = sums[t][1] = repeat_word(state->inputs[t] + centre_at);
    sum_steps(tile, state, steps, at, run * layout.run_steps, layout.run_steps, layout.zero != 0, sums);
}

PUNA_INLINE void multiply_word_block(tile_kind tile, tile_state *state, const uint8_t *block, size_t at) {
    __m256i dots[TILE_TOKENS][2];
    prefetch_ahead(state, prefetches_per_group(tile.type, tile.packed));
    const uint8_t *steps = block + puna_header_bytes(puna_layout_of(tile.type), tile.packed);
    sum_steps(tile, state, steps, at, 0, GROUP_COLS / 2, false, dots);
    __m256 scales[2];
    EACH_HALF
        scales[half] = header_float(tile.packed, block, 0, half);
    EACH_TOKEN {
        const float scale = ((const puna_word_input *)(state->inputs[t] + at))->scale;
        EACH_HALF
            add_scaled(state->out[t], half, dots[t][half], scales[half], scale);
    }
}

PUNA_INLINE void multiply_small_block(tile_kind tile, tile_state *state, const uint8_t *block, size_t at) {
    const puna_layout layout = puna_layout_of(tile.type);
    const uint8_t *steps = block + puna_header_bytes(layout, tile.packed);
    __m256i sums[TILE_TOKENS][2], dots[TILE_TOKENS][2];
    prefetch_ahead(state, prefetches_per_group(tile.type, tile.packed));
    UNROLL
    for (int run = 0; run < GROUP_STEPS / layout.run_steps; run++) {
        sum_run(tile, state, steps, at, run, at + offsetof(puna_small_input, centre), sums);
        EACH_TOKEN
            EACH_HALF {
                const __m256i dot = _mm256_madd_epi16(sums[t][half], _mm256_set1_epi16(1));
                dots[t][half] = run ? _mm256_add_epi32(dots[t][half], dot) : dot;
            }
    }
    __m256 scales[2];
    EACH_HALF
        scales[half] = header_float(tile.packed, block, 0, half);
    EACH_TOKEN {
        const puna_small_input *input = (const void *)(state->inputs[t] + at);
        const float scale = input->scale;
        EACH_HALF
            add_scaled(state->out[t], half, dots[t][half], scales[half], scale);
        if (layout.offsets)
            EACH_HALF
                add_product(state->out[t], half, header_float(tile.packed, block, 1, half), _mm256_set1_ps(input->sum));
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
    _Alignas(VECTOR_BYTES) uint8_t unpacked[MOST_INTEGER_SCALE_LINES * LINE_BYTES];
    if (tile.packed) expand_integer_scales(layout, unpacked, block);
    const uint8_t *integers = tile.packed ? unpacked : block + puna_header_floats(layout) * LINE_BYTES;
    const uint8_t *steps = block + puna_header_bytes(layout, tile.packed);
    const int runs = GROUP_STEPS / layout.run_steps, scales_per_group = GROUP_COLS / layout.scale_cols;

    __m256i sums[TILE_TOKENS][2];
    volatile __m256i dots[TILE_TOKENS][2]; /* kept in memory, which leaves the registers to `sums` */
    EACH_TOKEN
        EACH_HALF
            dots[t][half] = _mm256_setzero_si256();
    NO_UNROLL
    for (size_t g = 0; g < LARGE_BLOCK_COLS / GROUP_COLS; g++) {
        prefetch_ahead(state, prefetches_per_group(tile.type, tile.packed));
        const uint8_t *scales = integers + g * (size_t)scales_per_group * LINE_BYTES;
        UNROLL
        for (int run = 0; run < runs; run++) {
            const size_t centre_at = at + offsetof(puna_large_input, centres) + 4 * (g * (size_t)runs + (size_t)run);
            sum_run(tile, state, steps, at + g * GROUP_COLS, run, centre_at, sums);
            EACH_HALF {
                const __m256i scale = line_half(scales, run * scales_per_group / runs, half);
                EACH_TOKEN
                    dots[t][half] = _mm256_add_epi32(dots[t][half], _mm256_madd_epi16(sums[t][half], scale));
            }
        }
        steps += GROUP_COLS * puna_column_bytes(layout, tile.packed);
    }
    EACH_TOKEN {
        const puna_large_input *input = (const void *)(state->inputs[t] + at);
        const __m256 scale = _mm256_set1_ps(input->scale);
        EACH_HALF {
            __m256 sum = _mm256_mul_ps(_mm256_cvtepi32_ps(dots[t][half]), header_float(tile.packed, block, 0, half));
            if (layout.offsets)
                sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(offset_dots(integers, half, input)),
                                      header_float(tile.packed, block, 1, half), sum);
            add_product(state->out[t], half, sum, scale);
        }
    }
}

PUNA_INLINE void multiply_tile(tile_kind tile, tile_state *state, const puna_panel_product *product, size_t first) {
    const puna_layout layout = puna_layout_of(tile.type);
    EACH_TOKEN {
        state->inputs[t] = product->inputs[first + (size_t)t] + product->input_offset;
        state->out[t] = product->out + (first + (size_t)t) * product->out_stride;
    }
    const uint8_t *block = product->weights;
    if (layout.shape == PUNA_SHAPE_FLOAT) {
        multiply_floats(tile, state, block, product->blocks);
        return;
    }
    const size_t input_bytes = puna_input_block_bytes(layout), end = product->blocks * input_bytes;
    for (size_t at = 0; at < end; at += input_bytes, block += puna_block_bytes(layout, tile.packed)) {
        if (layout.shape == PUNA_SHAPE_WORD)
            multiply_word_block(tile, state, block, at);
        else if (puna_is_large(layout))
            multiply_large_block(tile, state, block, at);
        else
            multiply_small_block(tile, state, block, at);
    }
}

PUNA_INLINE void multiply_tiles(puna_type type, bool packed, const puna_panel_product *product) {
    const size_t tokens = product->tokens, tiles = tokens / TILE_TOKENS + (tokens >> 1 & 1) + (tokens & 1);
    const size_t cols = product->blocks * (size_t)puna_layout_of(type).block_cols;
    const bool every_column = packed && puna_layout_of(type).shape == PUNA_SHAPE_FLOAT;
    const size_t per_tile =
        every_column ? cols : PUNA_CEIL_DIV(cols, GROUP_COLS) * (size_t)prefetches_per_group(type, packed);
    const size_t step = PUNA_CEIL_DIV(product->ahead_bytes, tiles * per_tile);
    tile_state state = {.ahead = (uintptr_t)product->ahead, .ahead_step = PUNA_MIN(step, LINE_BYTES)};

    size_t done = 0;
    for (; done + TILE_TOKENS <= tokens; done += TILE_TOKENS)
        multiply_tile((tile_kind){type, packed, TILE_TOKENS}, &state, product, done);
    if (tokens & 2) multiply_tile((tile_kind){type, packed, 2}, &state, product, done);
    if (tokens & 1) multiply_tile((tile_kind){type, packed, 1}, &state, product, tokens - 1);
}

/* A function each keeps the compiler's register allocation to one kernel at a time. */
#define DEFINE_KERNELS(name, ...) \
    static __attribute__((noinline)) void packed_##name(const puna_panel_product *p) { \
        multiply_tiles(name, true, p); \
    } \
    static __attribute__((noinline)) void expanded_##name(const puna_panel_product *p) { \
        multiply_tiles(name, false, p); \
    }
PUNA_EACH_LAYOUT(DEFINE_KERNELS)

static void multiply(const puna_panel_product *product) {
#define MULTIPLY_CASE(name, ...) \
    case name: (product->packed ? packed_##name : expanded_##name)(product); break;
    switch (product->type) { PUNA_EACH_LAYOUT(MULTIPLY_CASE) }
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
    switch (type) { PUNA_EACH_LAYOUT(EXPAND_CASE) }
}

void puna_add_avx2_products(puna_kernels *kernels) {
    kernels->expand = expand;
    kernels->multiply = multiply;
    kernels->packed_tokens = TILE_TOKENS;
}
