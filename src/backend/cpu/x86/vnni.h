/* Kernels for expanded weights, with instructions that add four bytes' or two words' products into 32 bits. */
#pragma once

#include "backend/cpu/x86/dots.h"

enum { TILE_CELLS = 8, TILE_TOKENS = TILE_CELLS / LINE_VECTORS };

/* A cell is one vector of one token's results. */
#define EACH_CELL \
    UNROLL \
    for (int c = 0; c < tokens * LINE_VECTORS; c++)

typedef struct {
    const uint8_t *inputs[TILE_TOKENS];
    uintptr_t ahead, ahead_step;
} tile_state;

PUNA_INLINE const uint8_t *cell_lines(const uint8_t *lines, int cell) {
    return lines + cell % LINE_VECTORS * VECTOR_BYTES;
}

PUNA_INLINE const uint8_t *cell_inputs(const tile_state *state, int cell, size_t at) {
    return state->inputs[cell / LINE_VECTORS] + at;
}

PUNA_INLINE void multiply_floats(int tokens, tile_state *state, const uint8_t *weights, size_t cols, vfloat *out) {
    for (size_t col = 0; col < cols;) {
        prefetch_stretch(&state->ahead, state->ahead_step);
        for (const size_t end = PUNA_MIN(col + GROUP_COLS, cols); col < end; col++, weights += LINE_BYTES)
            EACH_CELL
                out[c] = V(fmadd_ps)(line_floats(cell_lines(weights, c), 0),
                                     as_floats(repeat_word(cell_inputs(state, c, 4 * col))), out[c]);
    }
}

/* The dot products under scale number `scale` of a block, whose inputs start at byte `at`. */
PUNA_INLINE void sum_steps(const puna_form *form, int tokens, const tile_state *state, const uint8_t *block, size_t at,
                           size_t scale, vint *sums) {
    const bool words = form->shape == PUNA_SHAPE_WORD;
    const int steps = form->scale_cols / puna_step_cols(form);
    const int runs = words || form->offsets ? 0 : steps / form->run_steps; /* that have centres */
    EACH_CELL {
        const puna_input_term *centres = puna_tail_of(form, cell_inputs(state, c, at))->terms + scale * (size_t)runs;
        sums[c] = V(set1_epi32)(0);
        UNROLL
        for (int run = 0; run < runs; run++)
            sums[c] = add_word_dots(sums[c], V(set1_epi16)(1), repeat_word(centres + run));
    }
    const uint8_t *lines = block + ((size_t)puna_header_lines(form) + scale * (size_t)steps) * LINE_BYTES;
    UNROLL
    for (int s = 0; s < steps; s++) {
        EACH_CELL {
            const vint weights = line_integers(cell_lines(lines, c), s);
            const vint x = repeat_word(cell_inputs(state, c, at + 4 * scale * (size_t)steps) + 4 * s);
            sums[c] = words ? add_word_dots(sums[c], weights, x) : add_byte_dots(sums[c], weights, x);
        }
        EACH_CELL
            SETTLE(sums[c]);
    }
}

PUNA_INLINE void multiply_block(const puna_form *form, int tokens, tile_state *state, const uint8_t *block, size_t at,
                                vfloat *out) {
    vint sums[TILE_CELLS], dots[TILE_CELLS];
    EACH_CELL
        dots[c] = V(set1_epi32)(0);
    NO_UNROLL
    for (size_t scale = 0; scale < (size_t)puna_block_scales(form); scale++) {
        prefetch_stretch(&state->ahead, state->ahead_step);
        sum_steps(form, tokens, state, block, at, scale, sums);
        EACH_CELL {
            const uint8_t *header = cell_lines(block, c);
            if (puna_is_large(form)) {
                const vint twice = line_integers(header + scale * LINE_BYTES, puna_float_lines(form));
                dots[c] = V(add_epi32)(dots[c], V(mullo_epi32)(sums[c], V(srai_epi32)(twice, 16)));
            } else {
                out[c] = add_small_part(form, out[c], V(cvtepi32_ps)(sums[c]), header, (int)scale,
                                        puna_tail_of(form, cell_inputs(state, c, at)));
            }
        }
    }
    if (puna_is_large(form))
        EACH_CELL
            out[c] = add_large_block(form, out[c], dots[c], cell_lines(block, c),
                                     puna_tail_of(form, cell_inputs(state, c, at)));
}

/* Takes tiles of `tokens` tokens from `token` on, while they are full. Returns the next token. */
PUNA_INLINE size_t multiply_tiles(const puna_form *form, int tokens, tile_state *state,
                                  const puna_panel_product *product, size_t token) {
    const size_t end = product->cols / (size_t)form->block_cols * puna_input_block_bytes(form);
    for (; token + (size_t)tokens <= product->tokens; token += (size_t)tokens) {
        float *rows[TILE_CELLS];
        vfloat out[TILE_CELLS];
        EACH_CELL {
            const size_t t = token + (size_t)(c / LINE_VECTORS);
            state->inputs[c / LINE_VECTORS] = product->inputs[t] + product->input_offset;
            rows[c] = product->out + t * product->out_stride + c % LINE_VECTORS * LANES;
            out[c] = V(loadu_ps)(rows[c]);
        }
        const uint8_t *block = product->weights;
        if (form->shape == PUNA_SHAPE_FLOAT)
            multiply_floats(tokens, state, block, product->cols, out);
        else
            for (size_t at = 0; at < end; at += puna_input_block_bytes(form), block += puna_expanded_bytes(form))
                multiply_block(form, tokens, state, block, at, out);
        EACH_CELL
            V(storeu_ps)(rows[c], out[c]);
    }
    return token;
}

PUNA_INLINE void multiply_expanded(const puna_form *form, const puna_panel_product *product) {
    const size_t scale_cols = form->shape == PUNA_SHAPE_FLOAT ? GROUP_COLS : (size_t)form->scale_cols;
    const size_t prefetches = PUNA_CEIL_DIV(product->tokens, TILE_TOKENS) * PUNA_CEIL_DIV(product->cols, scale_cols);
    tile_state state = {.ahead = (uintptr_t)product->ahead,
                        .ahead_step = PUNA_CEIL_DIV(product->ahead_bytes, prefetches)};
    size_t token = multiply_tiles(form, TILE_TOKENS, &state, product, 0);
    if (TILE_TOKENS > 4) token = multiply_tiles(form, 4, &state, product, token);
    token = multiply_tiles(form, 2, &state, product, token);
    multiply_tiles(form, 1, &state, product, token);
}

#define DEFINE_KERNEL(id, ...) \
    static void multiply_##id(const puna_panel_product *product) { multiply_expanded(puna_form_of(id), product); }
#define ADD_KERNEL(id, ...) kernels->multiply[id] = multiply_##id;
