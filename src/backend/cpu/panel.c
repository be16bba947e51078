/* Packs GGUF's blocks into panels. It moves four weights at a time, as bytes of a little-endian word. */
#include "backend/cpu/panel.h"

#include <string.h>

#include "quant/blocks.h"

#define LOW_NIBBLES 0x0f0f0f0fu

PUNA_INLINE uint32_t word_at(const uint8_t *bytes, int index) {
    uint32_t word;
    memcpy(&word, bytes + 4 * index, sizeof word);
    return word;
}

/* `lines` points at the row's place in the first line. */
PUNA_INLINE void put_word(uint8_t *lines, int line, uint32_t word) {
    memcpy(lines + line * LINE_BYTES, &word, sizeof word);
}

/* Bit 4s + j of `bits` becomes bit s of byte j. */
PUNA_INLINE uint32_t fifth_bits_by_step(uint32_t bits) {
    uint32_t word = 0;
    for (int j = 0; j < 4; j++) {
        uint32_t column = bits >> j & 0x11111111u;
        column = (column | column >> 3) & 0x03030303u;
        column = (column | column >> 6) & 0x000f000fu;
        word |= ((column | column >> 12) & 0xffu) << 8 * j;
    }
    return word;
}

PUNA_INLINE void pack_small(puna_layout layout, uint8_t *lines, const uint8_t *quants) {
    if (layout.bits == 5) {
        put_word(lines, 4, fifth_bits_by_step(word_at(quants, 0)));
        quants += 4;
    }
    for (int line = 0; line < 4; line++) put_word(lines, line, word_at(quants, line));
}

/* A group's 32 weights have their low bits at `shift` in 32 bytes. */
PUNA_INLINE void pack_nibbles(uint8_t *lines, const uint8_t *low, int shift) {
    for (int s = 0; s < 4; s++)
        put_word(lines, s,
                 (word_at(low, s) >> shift & LOW_NIBBLES) | (word_at(low, s + 4) >> shift & LOW_NIBBLES) << 4);
}

/* Likewise their top `bits` bits. */
PUNA_INLINE void pack_top_bits(uint8_t *lines, const uint8_t *high, int shift, int bits) {
    const uint32_t mask = bits == 1 ? 0x01010101u : 0x03030303u;
    const int steps = GROUP_STEPS / bits;
    for (int line = 0; line < bits; line++) {
        uint32_t word = 0;
        for (int s = 0; s < steps; s++) word |= (word_at(high, line * steps + s) >> shift & mask) << s * bits;
        put_word(lines, 4 + line, word);
    }
}

PUNA_INLINE void pack_q4_k_or_q5_k(puna_layout layout, uint8_t *lines, const uint8_t *block) {
    const uint8_t *low = block + (layout.bits == 4 ? offsetof(puna_block_q4_k, low) : offsetof(puna_block_q5_k, low));
    for (int line = 0; line < 3; line++)
        put_word(lines, line, word_at(block + offsetof(puna_block_q4_k, groups), line));
    for (int g = 0; g < 8; g++) {
        uint8_t *group = lines + (3 + g * layout.bits) * LINE_BYTES;
        pack_nibbles(group, low + g / 2 * 32, g % 2 * 4);
        if (layout.bits == 5) pack_top_bits(group, block + offsetof(puna_block_q5_k, high), g, 1);
    }
}

PUNA_INLINE void pack_q6_k(uint8_t *lines, const uint8_t *block) {
    for (int line = 0; line < 4; line++)
        put_word(lines, line, word_at(block + offsetof(puna_block_q6_k, group_scales), line));
    for (int g = 0; g < 8; g++) {
        uint8_t *group = lines + (4 + g * 6) * LINE_BYTES;
        pack_nibbles(group, block + offsetof(puna_block_q6_k, low) + g / 4 * 64 + g % 2 * 32, g % 4 / 2 * 4);
        pack_top_bits(group, block + offsetof(puna_block_q6_k, high) + g / 4 * 32, g % 4 * 2, 2);
    }
}

PUNA_INLINE void pack_block(puna_type type, uint8_t *packed, size_t row, const uint8_t *block) {
    const puna_layout layout = puna_layout_of(type);
    if (layout.shape == PUNA_SHAPE_FLOAT) {
        memcpy(packed + row * (size_t)layout.bits / 8, block, (size_t)layout.bits / 8);
        return;
    }
    const size_t floats = puna_header_floats(layout);
    const uint8_t *halves = type == PUNA_Q6_K ? block + offsetof(puna_block_q6_k, scale) : block;
    for (size_t i = 0; i < floats; i++) memcpy(packed + i * HALF_LINE_BYTES + 2 * row, halves + 2 * i, 2);

    uint8_t *rest = packed + floats * HALF_LINE_BYTES;
    if (layout.shape == PUNA_SHAPE_WORD)
        for (size_t s = 0; s < GROUP_COLS / 2; s++) memcpy(rest + s * HALF_LINE_BYTES + 2 * row, block + 2 + 2 * s, 2);
    else if (type == PUNA_Q6_K)
        pack_q6_k(rest + 4 * row, block);
    else if (puna_is_large(layout))
        pack_q4_k_or_q5_k(layout, rest + 4 * row, block);
    else
        pack_small(layout, rest + 4 * row, block + 2 * floats);
}

PUNA_INLINE void pack_panel(puna_type type, uint8_t *restrict panel, const uint8_t *restrict rows, size_t n_rows,
                            size_t cols) {
    const puna_layout layout = puna_layout_of(type);
    const size_t blocks = cols / (size_t)layout.block_cols, packed_bytes = puna_block_bytes(layout, true);
    const size_t block_bytes = packed_bytes / PANEL_ROWS;
    if (n_rows < PANEL_ROWS) memset(panel, 0, blocks * packed_bytes);
    for (size_t b = 0; b < blocks; b++)
        for (size_t row = 0; row < n_rows; row++)
            pack_block(type, panel + b * packed_bytes, row, rows + (row * blocks + b) * block_bytes);
}

void puna_pack_panel(puna_type type, uint8_t *panel, const uint8_t *rows, size_t n_rows, size_t cols) {
#define PACK_CASE(name, ...) \
    case name: pack_panel(name, panel, rows, n_rows, cols); break;
    switch ((int)type) { PUNA_EACH_LAYOUT(PACK_CASE) }
}
