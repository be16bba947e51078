/* Matrix products: one kernel for each shape, specialised by the compiler for each form, packed type and tile. */
#pragma once

#include "backend/cpu/avx2/unpack.h"

/* A file has either kernels for packed weights or, if it defines this as false, kernels for expanded ones. */
#ifndef PACKED
#define PACKED true
#endif

enum {
    TILE_CELLS = 4,
    FLOAT_TILE_CELLS = 6,     /* eight sums are barely enough to hide the latency of a multiply-add */
    STREAM_LEAD_BYTES = 2560, /* prefetched ahead of a tile's packed panels, all together */
};

#define EACH_CELL \
    UNROLL \
    for (int c = 0; c < tile.panels * tile.tokens; c++)
#define EACH_PANEL \
    UNROLL \
    for (int p = 0; p < tile.panels; p++)

/* What a kernel is specialised for. Every field is a constant once inlined. A tile has a cell for each token of each
 * panel. */
typedef struct {
    puna_form_id form;
    puna_type type; /* of packed weights */
    int panels, tokens;
} tile_kind;

typedef struct {
    const uint8_t *inputs[FLOAT_TILE_CELLS]; /* by token */
    float *out[FLOAT_TILE_CELLS];            /* by cell */
    size_t panel_gap;                        /* bytes from one panel's weights to the next one's */
    uintptr_t ahead, ahead_step;
    look_ups look_ups;
} tile_state;

PUNA_INLINE const uint8_t *cell_inputs(tile_kind tile, const tile_state *state, int cell) {
    return state->inputs[cell % tile.tokens];
}

PUNA_INLINE const uint8_t *in_panel(const tile_state *state, const uint8_t *in_first, int panel) {
    return in_first + (size_t)panel * state->panel_gap;
}

/* Packed weights come from memory as they are used: each line read asks for one further on. */
PUNA_INLINE void prefetch_streams(tile_kind tile, const tile_state *state, const uint8_t *line) {
    if (PACKED)
        EACH_PANEL
            prefetch((uintptr_t)in_panel(state, line, p) + (uintptr_t)(STREAM_LEAD_BYTES / tile.panels));
}

/* Expanded weights are in the cache, and with each group of them a few lines of the next ones are fetched. */
PUNA_INLINE void prefetch_next_piece(tile_state *state) {
    if (!PACKED) prefetch_stretch(&state->ahead, state->ahead_step);
}

PUNA_INLINE void add_product(float *out, int half, __m256 a, __m256 b) {
    _mm256_store_ps(out + half * LANES, _mm256_fmadd_ps(a, b, _mm256_load_ps(out + half * LANES)));
}

PUNA_INLINE void add_scaled(float *out, int half, __m256i dots, __m256 row_scales, float scale) {
    add_product(out, half, _mm256_cvtepi32_ps(dots), _mm256_mul_ps(row_scales, _mm256_set1_ps(scale)));
}

PUNA_INLINE void multiply_floats(tile_kind tile, tile_state *state, const uint8_t *weights, size_t cols) {
    const size_t col_bytes = PACKED ? puna_column_bytes(puna_layout_of(tile.type)) : LINE_BYTES;
    __m256 sums[FLOAT_TILE_CELLS][2];
    EACH_CELL
        EACH_HALF
            sums[c][half] = _mm256_load_ps(state->out[c] + half * LANES);
    for (size_t col = 0; col < cols;) {
        prefetch_next_piece(state);
        for (const size_t end = PACKED ? cols : PUNA_MIN(col + GROUP_COLS, cols); col < end;
             col++, weights += col_bytes) {
            prefetch_streams(tile, state, weights);
            EACH_CELL {
                const __m256 x = _mm256_set1_ps(((const float *)cell_inputs(tile, state, c))[col]);
                EACH_HALF {
                    const uint8_t *step = in_panel(state, weights, c / tile.tokens);
                    const __m256i w = unpack_wide_step(PACKED ? tile.type : PUNA_F32, step, 0, half);
                    sums[c][half] = _mm256_fmadd_ps(_mm256_castsi256_ps(w), x, sums[c][half]);
                }
            }
        }
    }
    EACH_CELL
        EACH_HALF
            _mm256_store_ps(state->out[c] + half * LANES, sums[c][half]);
}

/* The bytes of a group's weights. */
PUNA_INLINE size_t group_bytes(tile_kind tile) {
    return PACKED ? GROUP_COLS * puna_column_bytes(puna_layout_of(tile.type))
                  : (size_t)(GROUP_COLS / puna_step_cols(puna_form_of(tile.form)) * LINE_BYTES);
}

/* Bytes are summed in 16 bits and words in 32. */
PUNA_INLINE void add_step(bool words, bool started, __m256i sums[2], __m256i first_rows, __m256i last_rows, __m256i x) {
    /* Both products before both sums: Zen's ports then fill a tenth better. */
    __m256i products[2] = {first_rows, last_rows};
    EACH_HALF {
        products[half] = words ? _mm256_madd_epi16(products[half], x) : _mm256_maddubs_epi16(products[half], x);
        SETTLE(products[half]);
    }
    EACH_HALF {
        if (!started)
            sums[half] = products[half];
        else
            sums[half] =
                words ? _mm256_add_epi32(sums[half], products[half]) : _mm256_add_epi16(sums[half], products[half]);
        SETTLE(sums[half]);
    }
}

/* Multiplies one run of the steps at `steps`, whose inputs start at byte `at`. The inputs hold its centre, if it has
 * one, at `centre_at`. */
PUNA_INLINE void sum_run(tile_kind tile, const tile_state *state, const uint8_t *steps, size_t at, int run,
                         size_t centre_at, __m256i sums[TILE_CELLS][2]) {
    const puna_form *form = puna_form_of(tile.form);
    const bool words = form->shape == PUNA_SHAPE_WORD, centred = !words && !form->offsets;
    const int at_once = PACKED ? steps_at_once(puna_layout_of(tile.type)) : 1;
    const int step_bytes = (int)group_bytes(tile) * puna_step_cols(form) / GROUP_COLS, first = run * form->run_steps;
    if (centred)
        EACH_CELL
            sums[c][0] = sums[c][1] = repeat_word(cell_inputs(tile, state, c) + centre_at);
    UNROLL
    for (int s = first; s < first + form->run_steps; s += at_once) {
        const int line = s * step_bytes / LINE_BYTES;
        if ((s + at_once) * step_bytes / LINE_BYTES > line) prefetch_streams(tile, state, steps + line * LINE_BYTES);
        __m256i w[2][2], x[2];
        EACH_CELL {
            if (c % tile.tokens == 0)
                EACH_HALF {
                    if (PACKED)
                        unpack_steps(tile.type, &state->look_ups, in_panel(state, steps, c / tile.tokens), s, half,
                                     w[half]);
                    else
                        w[half][0] = line_half(steps, s, half);
                    SETTLE(w[half][0]);
                }
            UNROLL
            for (int k = 0; k < at_once; k++) {
                if (c == 0 || tile.tokens > 1) x[k] = repeat_word(cell_inputs(tile, state, c) + at + 4 * (s + k));
                add_step(words, centred || s + k > first, sums[c], w[0][k], w[1][k], x[k]);
            }
        }
        if (tile.panels > 1 || READS_BOOKS) FORGET_LOADS;
    }
}

/* A block of a tile's first panel. */
typedef struct {
    const uint8_t *header; /* if it is packed, its bundle's */
    size_t index;          /* in that bundle */
    const uint8_t *steps;
    size_t at; /* the byte at which its inputs start */
} block_place;

PUNA_INLINE __m256 block_floats(tile_kind tile, const tile_state *state, block_place block, int cell, int line,
                                int half) {
    if (!PACKED) return _mm256_castsi256_ps(line_half(block.header, line, half));
    return unpack_floats(puna_layout_of(tile.type), in_panel(state, block.header, cell / tile.tokens), block.index,
                         line, half);
}

PUNA_INLINE const puna_input_tail *cell_tail(tile_kind tile, const tile_state *state, block_place block, int cell) {
    return puna_tail_of(puna_form_of(tile.form), cell_inputs(tile, state, cell) + block.at);
}

/* The byte at which the inputs hold the centre of a block's run. */
PUNA_INLINE size_t centre_at(const puna_form *form, block_place block, size_t run) {
    return block.at + 4 * (size_t)puna_block_steps(form) + offsetof(puna_input_tail, terms) +
           run * sizeof(puna_input_term);
}

/* The columns of a small block that have scale number `line`. */
PUNA_INLINE void multiply_small_part(tile_kind tile, const tile_state *state, block_place block, int line) {
    const puna_form *form = puna_form_of(tile.form);
    const int runs = form->scale_cols / puna_step_cols(form) / form->run_steps;
    __m256i sums[TILE_CELLS][2], dots[TILE_CELLS][2];
    UNROLL
    for (int run = line * runs; run < (line + 1) * runs; run++) {
        sum_run(tile, state, block.steps, block.at, run, centre_at(form, block, (size_t)run), sums);
        EACH_CELL
            EACH_HALF {
                __m256i dot = sums[c][half];
                if (form->shape == PUNA_SHAPE_BYTE) dot = _mm256_madd_epi16(dot, _mm256_set1_epi16(1));
                dots[c][half] = run % runs ? _mm256_add_epi32(dots[c][half], dot) : dot;
            }
    }
    __m256 scales[2];
    EACH_CELL {
        const puna_input_tail *tail = cell_tail(tile, state, block, c);
        const float scale = tail->scale;
        if (c % tile.tokens == 0)
            EACH_HALF
                scales[half] = block_floats(tile, state, block, c, line, half);
        EACH_HALF
            add_scaled(state->out[c], half, dots[c][half], scales[half], scale);
        if (form->offsets)
            EACH_HALF
                add_product(state->out[c], half, block_floats(tile, state, block, c, 1, half),
                            _mm256_set1_ps(tail->terms->sum));
    }
}

/* Each row's integer offsets times the sums of the inputs under them. */
PUNA_INLINE __m256i offset_dots(const puna_form *form, const uint8_t *integers, int half, const puna_input_tail *tail) {
    const int scales = puna_block_scales(form);
    __m256i dots = _mm256_setzero_si256();
    UNROLL
    for (int pair = 0; pair < scales / 2; pair++)
        dots = _mm256_add_epi32(
            dots, _mm256_madd_epi16(line_half(integers, scales + pair, half), repeat_word(tail->terms + pair)));
    return dots;
}

PUNA_INLINE void multiply_large_block(tile_kind tile, tile_state *state, block_place block) {
    const puna_form *form = puna_form_of(tile.form);
    _Alignas(VECTOR_BYTES) uint8_t unpacked[TILE_CELLS][MOST_INTEGER_LINES * LINE_BYTES];
    _Alignas(VECTOR_BYTES) uint16_t wide_codes[MOST_BUNDLE_CODES];
    const uint8_t *integers[TILE_CELLS];
    EACH_PANEL
        integers[p] = PACKED ? unpacked[p] : block.header + puna_float_lines(form) * LINE_BYTES;
    if (READS_BOOKS && puna_layout_of(tile.type)->bits > 8)
        widen_codes(puna_layout_of(tile.type), wide_codes, block.header);
    if (PACKED) {
        NO_UNROLL
        for (int p = 0; p < tile.panels; p++)
            expand_integers(puna_layout_of(tile.type), unpacked[p], in_panel(state, block.header, p));
    }
    const int runs = GROUP_STEPS / form->run_steps, scales_per_group = GROUP_COLS / form->scale_cols;

    __m256i sums[TILE_CELLS][2];
    __m256i dots[TILE_CELLS][2];
    EACH_CELL
        EACH_HALF
            dots[c][half] = _mm256_setzero_si256();
    NO_UNROLL
    for (size_t g = 0; g < LARGE_BLOCK_GROUPS; g++, block.steps += group_bytes(tile)) {
        prefetch_next_piece(state);
        if (READS_BOOKS)
            state->look_ups.wide_codes =
                wide_codes + g * (size_t)puna_code_lines(puna_layout_of(tile.type)) * LINE_BYTES;
        UNROLL
        for (int run = 0; run < runs; run++) {
            sum_run(tile, state, block.steps, block.at + g * GROUP_COLS, run,
                    centre_at(form, block, g * (size_t)runs + (size_t)run), sums);
            EACH_HALF
                EACH_CELL {
                    const uint8_t *scales = integers[c / tile.tokens] + g * (size_t)scales_per_group * LINE_BYTES;
                    const __m256i scale = line_half(scales, run * scales_per_group / runs, half);
                    dots[c][half] = _mm256_add_epi32(dots[c][half], _mm256_madd_epi16(sums[c][half], scale));
                }
        }
    }
    EACH_CELL {
        const puna_input_tail *tail = cell_tail(tile, state, block, c);
        const __m256 scale = _mm256_set1_ps(tail->scale);
        EACH_HALF {
            __m256 sum = _mm256_mul_ps(_mm256_cvtepi32_ps(dots[c][half]), block_floats(tile, state, block, c, 0, half));
            if (form->offsets)
                sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(offset_dots(form, integers[c / tile.tokens], half, tail)),
                                      block_floats(tile, state, block, c, 1, half), sum);
            add_product(state->out[c], half, sum, scale);
        }
    }
}

/* An expanded block is a bundle of its own. */
PUNA_INLINE void multiply_bundles(tile_kind tile, tile_state *state, const uint8_t *weights, size_t cols) {
    const puna_form *form = puna_form_of(tile.form);
    const size_t header_bytes =
        PACKED ? puna_header_bytes(puna_layout_of(tile.type)) : (size_t)puna_header_lines(form) * LINE_BYTES;
    const size_t blocks = PACKED ? (size_t)(puna_layout_of(tile.type)->bundle_cols / form->block_cols) : 1;
    const size_t end = cols / (size_t)form->block_cols * puna_input_block_bytes(form);
    for (block_place block = {.steps = weights}; block.at < end;) {
        block.header = block.steps;
        block.steps += header_bytes;
        UNROLL
        for (size_t i = 0; i < header_bytes; i += LINE_BYTES) prefetch_streams(tile, state, block.header + i);
        NO_UNROLL
        for (block.index = 0; block.index < blocks; block.index++) {
            if (READS_BOOKS || puna_is_large(form)) {
                multiply_large_block(tile, state, block);
            } else {
                prefetch_next_piece(state);
                UNROLL
                for (int line = 0; line < puna_block_scales(form); line++)
                    multiply_small_part(tile, state, block, line);
            }
            block.steps += (size_t)(form->block_cols / GROUP_COLS) * group_bytes(tile);
            block.at += puna_input_block_bytes(form);
        }
    }
}

/* The tile starts at `panel` and `token`, and its panels are `gap` apart. */
PUNA_INLINE void multiply_tile(tile_kind tile, tile_state *state, const puna_panel_product *product, size_t panel,
                               size_t gap, size_t token) {
    const size_t panel_bytes = PACKED ? puna_panel_bytes(tile.type, product->cols) : 0;
    state->panel_gap = gap * panel_bytes;
    EACH_CELL {
        const size_t t = (size_t)(c % tile.tokens), p = (size_t)(c / tile.tokens);
        state->inputs[t] = product->inputs[token + t] + product->input_offset;
        state->out[c] = product->out + (token + t) * product->out_stride + (panel + p * gap) * PANEL_ROWS;
    }
    if (tile.form == FORM_FLOATS)
        multiply_floats(tile, state, product->weights + panel * panel_bytes, product->cols);
    else
        multiply_bundles(tile, state, product->weights + panel * panel_bytes, product->cols);
}

/* Cuts the panels into equal stretches and reads them side by side, as streams. Returns how many that takes. */
PUNA_INLINE size_t stream_panels(tile_kind tile, tile_state *state, const puna_panel_product *product) {
    const size_t stretch = product->panels / (size_t)tile.panels;
    for (size_t panel = 0; panel < stretch; panel++) multiply_tile(tile, state, product, panel, stretch, 0);
    return stretch * (size_t)tile.panels;
}

PUNA_INLINE void multiply_packed(puna_type type, const puna_panel_product *product) {
    const puna_form_id form = puna_layout_of(type)->form;
    tile_state state = {.look_ups = look_ups_of(type, product->tables)};
    size_t panel = 0;
    if (!READS_BOOKS) switch (product->tokens) {
        case 1: panel = stream_panels((tile_kind){form, type, MEMORY_STREAMS, 1}, &state, product); break;
        case 2: panel = stream_panels((tile_kind){form, type, 2, 2}, &state, product); break;
        case 3: panel = stream_panels((tile_kind){form, type, 1, 3}, &state, product); break;
        default: panel = stream_panels((tile_kind){form, type, 1, TILE_CELLS}, &state, product);
        }
    for (; panel < product->panels; panel++)
        for (size_t token = 0; token < product->tokens; token++)
            multiply_tile((tile_kind){form, type, 1, 1}, &state, product, panel, 0, token);
}

#define DEFINE_TYPE_KERNELS(type) \
    static void expand_##type(uint8_t *expanded, const puna_piece *piece) { expand_piece(type, expanded, piece); } \
    static void multiply_##type(const puna_panel_product *product) { multiply_packed(type, product); }

#define ADD_TYPE_KERNELS(type) \
    kernels->types[type] = (puna_type_kernels){expand_##type, multiply_##type, READS_BOOKS ? 1 : TILE_CELLS};
