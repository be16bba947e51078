/* Lays out weights and inputs as the tiles take them. An expanded panel's lines are already the rows of a tile.
 *
 * Tiles multiply only bytes or BF16, which both hold 8 bits. A large block's weights times their integer scales have
 * more, so they become two planes of bytes, and the high plane's sums are shifted left. The inputs of words become two
 * planes of BF16, which add into the same sums. A tile instruction sums its products, here exactly, before it adds
 * them, so the result is rounded once: it has the bits of the integer sum, converted. */
#pragma once

#include "backend/cpu/amx/tiles.h"
#include "backend/cpu/x86/dots.h"
#include "base/processor.h"

/* With offsets, weights have at most 5 bits and scales 6, so a weight times half a scale fits a byte. */
enum { SCALE_SPLIT = 3 };

PUNA_INLINE bool has_words(const puna_form *form) { return form->shape == PUNA_SHAPE_WORD; }

/* Of one token's block. A chunk is what one instruction takes. */
PUNA_INLINE size_t value_bytes(const puna_form *form) { return 4 * (size_t)puna_block_steps(form); }
PUNA_INLINE size_t chunk_bytes(const puna_form *form) { return PUNA_MIN(value_bytes(form), LINE_BYTES); }

/* Planes have no `zero`, so the centres are left out. */
PUNA_INLINE size_t tail_bytes(const puna_form *form) {
    return form->offsets ? puna_input_block_bytes(form) - value_bytes(form) : sizeof(puna_input_tail);
}

/* Of a block of 16 tokens. */
PUNA_INLINE size_t tails_start(const puna_form *form) {
    return TILE_ROWS * value_bytes(form) * (has_words(form) ? 2 : 1);
}
PUNA_INLINE size_t staged_bytes(const puna_form *form) { return tails_start(form) + TILE_ROWS * tail_bytes(form); }

PUNA_INLINE size_t plane_bytes(const puna_form *form) { return (size_t)puna_block_steps(form) * LINE_BYTES; }

/* Some columns of one panel, and of all the tokens. */
typedef struct {
    size_t blocks;
    uint8_t *expanded, *high; /* the only or low plane takes the place of the expanded steps */
    uint8_t *staged;          /* for each 16 tokens and each block: [chunk or plane][token], then the tails */
} piece;

PUNA_INLINE const uint8_t *header_of(const puna_form *form, const piece *p, size_t block) {
    return p->expanded + block * puna_expanded_bytes(form);
}

PUNA_INLINE const uint8_t *plane_of(const puna_form *form, const piece *p, size_t block, int plane) {
    return plane ? p->high + block * plane_bytes(form)
                 : header_of(form, p, block) + puna_header_lines(form) * LINE_BYTES;
}

/* Exact for words that have at most 8 significant bits. */
PUNA_INLINE vint words_to_bf16(vint words) {
    const vint even = as_integers(_mm512_cvtepi32_ps(_mm512_madd_epi16(words, _mm512_set1_epi32(1))));
    const vint odd = as_integers(_mm512_cvtepi32_ps(_mm512_srai_epi32(words, 16)));
    const vint upper_halves = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
    return _mm512_mask_shuffle_epi8(odd, 0x3333333333333333, even, upper_halves);
}

/* Inputs were written by other cores, and are slow to arrive. */
PUNA_INLINE void prefetch_block(const puna_form *form, const uint8_t *row, size_t block) {
    const size_t bytes = puna_input_block_bytes(form);
    UNROLL
    for (size_t at = 0; at + LINE_BYTES / 2 < bytes; at += LINE_BYTES) puna_prefetch_far(row + block * bytes + at);
}

PUNA_INLINE void stage_block(const puna_form *form, const uint8_t *from, uint8_t *to, size_t row) {
    const size_t chunk = chunk_bytes(form);
    memcpy(to + tails_start(form) + row * tail_bytes(form), from + value_bytes(form), tail_bytes(form));
    if (has_words(form)) {
        const vint words = load_bytes(from), low = _mm512_set1_epi16(0xff);
        _mm512_store_si512(to + row * chunk, words_to_bf16(_mm512_andnot_si512(low, words)));
        _mm512_store_si512(to + TILE_BYTES + row * chunk, words_to_bf16(_mm512_and_si512(low, words)));
        return;
    }
    UNROLL
    for (size_t at = 0; at < value_bytes(form); at += chunk)
        memcpy(to + at * TILE_ROWS + row * chunk, from + at, chunk);
}

/* Tokens lie anywhere, but a tile's rows must be evenly spaced. The last token fills up its tile. */
PUNA_INLINE void stage_inputs(const puna_form *form, piece p, const uint8_t *const *inputs, size_t tokens,
                              size_t first_block) {
    const size_t block_bytes = puna_input_block_bytes(form);
    uint8_t *to = p.staged;
    for (size_t token = 0; token < tokens; token += TILE_ROWS) {
        const uint8_t *rows[2 * TILE_ROWS]; /* with the next tile's */
        for (size_t row = 0; row < PUNA_COUNT(rows); row++) rows[row] = inputs[PUNA_MIN(token + row, tokens - 1)];
        for (size_t b = first_block; b < first_block + p.blocks; b++, to += staged_bytes(form)) {
            UNROLL
            for (size_t row = 0; row < TILE_ROWS; row++) {
                stage_block(form, rows[row] + b * block_bytes, to, row);
                prefetch_block(form, rows[TILE_ROWS + row], b);
            }
        }
    }
}

PUNA_INLINE vint interleave_bytes(vint even, vint odd) { return _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, odd); }

/* `scale` and `high` matter only in large blocks. */
PUNA_INLINE void convert_line(const puna_form *form, vint zero, vint scale, uint8_t *low, uint8_t *high) {
    const vint line = load_bytes(low);
    if (has_words(form)) {
        _mm512_store_si512(low, words_to_bf16(line));
    } else if (!puna_is_large(form)) {
        _mm512_store_si512(low, _mm512_sub_epi8(line, zero));
    } else if (form->offsets) {
        const vint low_scale = _mm512_and_si512(scale, _mm512_set1_epi16((1 << SCALE_SPLIT) - 1));
        _mm512_store_si512(low, _mm512_mullo_epi16(line, low_scale));
        _mm512_store_si512(high, _mm512_mullo_epi16(line, _mm512_srli_epi16(scale, SCALE_SPLIT)));
    } else {
        const vint weights = _mm512_sub_epi8(line, zero);
        const vint even = _mm512_mullo_epi16(_mm512_maddubs_epi16(_mm512_set1_epi16(1), weights), scale);
        const vint odd = _mm512_mullo_epi16(_mm512_srai_epi16(weights, 8), scale);
        _mm512_store_si512(low, interleave_bytes(even, _mm512_slli_epi16(odd, 8)));
        _mm512_store_si512(high, interleave_bytes(_mm512_srli_epi16(even, 8), odd));
    }
}

PUNA_INLINE void convert_weights(const puna_form *form, piece p, int zero) {
    if (form->offsets && !puna_is_large(form)) return;
    uint8_t *low = p.expanded, *high = p.high;
    for (size_t b = p.blocks; b > 0; b--) {
        const uint8_t *header = low;
        low += puna_header_lines(form) * LINE_BYTES;
        NO_UNROLL
        for (int s = 0; s < puna_block_scales(form); s++) {
            const vint scale = line_integers(header, puna_float_lines(form) + s);
            UNROLL
            for (int i = 0; i < form->scale_cols / puna_step_cols(form); i++, low += LINE_BYTES, high += LINE_BYTES)
                convert_line(form, _mm512_set1_epi8((char)zero), scale, low, high);
        }
    }
}
