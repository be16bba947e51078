/* Packs GGUF's blocks into panels. It moves four weights at a time, as bytes of a little-endian word.
 *
 * Each type's function takes one row of one bundle, and `lines` points at that row's place in a line. Types whose bits
 * need much moving are only interleaved then, and squeezed afterwards, 16 rows at a time. */
#include "backend/cpu/panel.h"

#include <string.h>

#include "quant/blocks.h"

#define EACH_BYTE 0x01010101u
#define FIELD(type, name) (block + offsetof(puna_block_##type, name))

/* Where one row's parts of a bundle go. */
typedef struct {
    const puna_layout *layout;
    uint8_t *bundle;
    size_t row;
    uint8_t *loose; /* lines yet to be squeezed */
} place;

PUNA_INLINE uint8_t *scale_lines(place to) { return to.bundle + puna_halves_bytes(to.layout) + 4 * to.row; }

PUNA_INLINE size_t group_at(const puna_layout *layout, int group) {
    return puna_header_bytes(layout) + (size_t)group * GROUP_COLS * puna_column_bytes(layout);
}

PUNA_INLINE uint8_t *group_lines(place to, int group) { return to.bundle + group_at(to.layout, group) + 4 * to.row; }

PUNA_INLINE uint32_t word_at(const uint8_t *bytes, int index) {
    uint32_t word;
    memcpy(&word, bytes + 4 * index, sizeof word);
    return word;
}

PUNA_INLINE uint16_t half_at(const uint8_t *bytes, int index) {
    uint16_t half;
    memcpy(&half, bytes + 2 * index, sizeof half);
    return half;
}

PUNA_INLINE void put_word(uint8_t *lines, int line, uint32_t word) {
    memcpy(lines + line * LINE_BYTES, &word, sizeof word);
}

PUNA_INLINE void copy_words(uint8_t *lines, const uint8_t *bytes, int count) {
    for (int line = 0; line < count; line++) put_word(lines, line, word_at(bytes, line));
}

/* The F16 scale, and the offset that follows it. */
PUNA_INLINE void put_halves(place to, const void *halves) {
    for (size_t i = 0; i < puna_halves_bytes(to.layout) / HALF_LINE_BYTES; i++)
        memcpy(to.bundle + i * HALF_LINE_BYTES + 2 * to.row, (const uint8_t *)halves + 2 * i, 2);
}

PUNA_INLINE uint32_t bits_of(uint32_t word, int shift, int bits) {
    return word >> shift & ((1u << bits) - 1) * EACH_BYTE;
}

/* Word `line` of those into which the low bits of the bytes of `words` words squeeze. `bits` divides 8. */
PUNA_INLINE uint32_t squeezed_word(const uint8_t *bytes, int words, int bits, int line) {
    uint32_t word = 0;
    for (int field = 0; field < 8 / bits; field++)
        word |= bits_of(word_at(bytes, field * words * bits / 8 + line), 0, bits) << field * bits;
    return word;
}

PUNA_INLINE void put_squeezed(uint8_t *lines, const uint8_t *bytes, int words, int bits) {
    for (int line = 0; line < words * bits / 8; line++) put_word(lines, line, squeezed_word(bytes, words, bits, line));
}

/* Bit j becomes the lowest bit of byte j. */
PUNA_INLINE uint32_t spread_bits(uint32_t four) { return (four & 15) * 0x204081u & EACH_BYTE; }

/* Bit 4s + j of `bits` becomes bit s of byte j. */
PUNA_INLINE uint32_t bits_by_step(uint32_t bits) {
    uint32_t word = 0;
    for (int j = 0; j < 4; j++) {
        uint32_t column = bits >> j & 0x11111111u;
        column = (column | column >> 3) & 0x03030303u;
        column = (column | column >> 6) & 0x000f000fu;
        word |= ((column | column >> 12) & 0xffu) << 8 * j;
    }
    return word;
}

/* ---- Squeezing whole lines ---- */

enum { LOOSE_HIGH = 32, LOOSE_SCALES = 48, LOOSE_LINES = 51 }; /* the low bits come first */

/* Where the file has the low and the high bits of a step. */
typedef struct {
    puna_field low, high;
} loose_step;

PUNA_INLINE loose_step loose_step_of(const puna_layout *layout, int g, int s) {
    const int high = LOOSE_HIGH, bits = layout->bits;
    if (layout->bundle_cols == GROUP_COLS) return (loose_step){{s % 4, s / 4 * 4, 4}, {high, s, 1}};
    if (bits < 4) return (loose_step){{g / 4 * 8 + s, g % 4 * 2, 2}, {high + s, g, bits - 2}};
    if (bits < 6) return (loose_step){{g / 2 * 8 + s, g % 2 * 4, 4}, {high + s, g, bits - 4}};
    return (loose_step){{g / 4 * 16 + g % 2 * 8 + s, g % 4 / 2 * 4, 4}, {high + g / 4 * 8 + s, g % 4 * 2, 2}};
}

/* Written for the compiler to unroll all but the rows, and to vectorise those. */
PUNA_INLINE void squeeze(uint8_t *restrict lines, const uint8_t *restrict loose, const loose_step *from, int count,
                         int bits) {
    NO_UNROLL
    for (int row = 0; row < PANEL_ROWS; row++) {
        uint32_t words[GROUP_STEPS] = {0};
        UNROLL
        for (int k = 0; k < count; k++) {
            const puna_field low = from[k].low, high = from[k].high;
            uint32_t integers = bits_of(word_at(loose + low.line * LINE_BYTES, row), low.shift, low.bits);
            if (high.bits)
                integers |= bits_of(word_at(loose + high.line * LINE_BYTES, row), high.shift, high.bits) << low.bits;
            UNROLL
            for (int part = 0; part < MOST_FIELDS; part++) {
                const puna_field field = puna_field_of(count, bits, k, part);
                if (field.bits) words[field.line] |= bits_of(integers, field.place, field.bits) << field.shift;
            }
        }
        UNROLL
        for (int line = 0; line < count * bits / 8; line++) put_word(lines + 4 * row, line, words[line]);
    }
}

PUNA_INLINE void squeeze_bundle(const puna_layout *layout, uint8_t *bundle, const uint8_t *loose) {
    loose_step from[GROUP_STEPS];
    for (int g = 0; g < layout->bundle_cols / GROUP_COLS; g++) {
        UNROLL
        for (int s = 0; s < GROUP_STEPS; s++) from[s] = loose_step_of(layout, g, s);
        squeeze(bundle + group_at(layout, g), loose, from, GROUP_STEPS, layout->bits);
    }
    if (layout->scales != SCALES_SIGNED || layout->scale_bits == 8) return;
    for (int k = 0; k < 4; k++)
        from[k] = (loose_step){{LOOSE_SCALES + k % 2, k / 2 * 4, 4}, {LOOSE_SCALES + 2, 2 * k, 2}};
    squeeze(bundle + puna_halves_bytes(layout), loose, from, 4, layout->scale_bits);
}

PUNA_INLINE void put_loose(place to, int line, const uint8_t *bytes, int words) {
    copy_words(to.loose + line * LINE_BYTES + 4 * to.row, bytes, words);
}

/* ---- Plain weights ---- */

/* Q4_0 and Q4_1. */
PUNA_INLINE void pack_q4(place to, const uint8_t *block) {
    put_halves(to, block);
    copy_words(group_lines(to, 0), block + puna_halves_bytes(to.layout) / PANEL_ROWS, 4);
}

/* Q5_0 and Q5_1. */
PUNA_INLINE void pack_q5(place to, const uint8_t *block) {
    put_halves(to, block);
    block += puna_halves_bytes(to.layout) / PANEL_ROWS;
    put_word(to.loose + 4 * to.row, LOOSE_HIGH, bits_by_step(word_at(block, 0)));
    put_loose(to, 0, block + 4, 4);
}

PUNA_INLINE void pack_q8_0(place to, const uint8_t *block) {
    put_halves(to, block);
    for (size_t s = 0; s < GROUP_COLS / 2; s++)
        memcpy(to.bundle + (1 + s) * HALF_LINE_BYTES + 2 * to.row, FIELD(q8_0, q) + 2 * s, 2);
}

PUNA_INLINE void pack_q1_0(place to, const uint8_t *block) {
    put_halves(to, block);
    for (int g = 0; g < 4; g++) put_word(group_lines(to, g), 0, bits_by_step(word_at(FIELD(q1_0, bits), g)));
}

PUNA_INLINE void pack_q2_0(place to, const uint8_t *block) {
    put_halves(to, block);
    uint32_t steps[2 * GROUP_STEPS];
    for (int s = 0; s < 2 * GROUP_STEPS; s++) {
        const uint32_t byte = FIELD(q2_0, low)[s];
        steps[s] = byte | byte << 6 | byte << 12 | byte << 18;
    }
    for (int g = 0; g < 2; g++) put_squeezed(group_lines(to, g), (uint8_t *)(steps + g * GROUP_STEPS), GROUP_STEPS, 2);
}

PUNA_INLINE void pack_tq2_0(place to, const uint8_t *block) {
    put_halves(to, FIELD(tq2_0, scale));
    put_loose(to, 0, FIELD(tq2_0, low), 16);
}

PUNA_INLINE void read_digits(uint8_t *restrict weights, const uint8_t *bytes, int count, int digits) {
    UNROLL
    for (int k = 0; k < digits; k++) {
        NO_UNROLL
        for (int i = 0; i < count; i++) weights[k * count + i] = (uint8_t)puna_tq1_0_digit(bytes[i], k);
    }
}

PUNA_INLINE void pack_tq1_0(place to, const uint8_t *block) {
    put_halves(to, FIELD(tq1_0, scale));
    uint8_t weights[LARGE_BLOCK_COLS];
    read_digits(weights, FIELD(tq1_0, first), 32, 5);
    read_digits(weights + 160, FIELD(tq1_0, second), 16, 5);
    read_digits(weights + 240, FIELD(tq1_0, third), 4, 4);
    for (int g = 0; g < 8; g++) put_squeezed(group_lines(to, g), weights + g * GROUP_COLS, GROUP_STEPS, 2);
}

PUNA_INLINE void pack_q2_k(place to, const uint8_t *block) {
    put_halves(to, FIELD(q2_k, scale));
    copy_words(scale_lines(to), FIELD(q2_k, groups), 4);
    put_loose(to, 0, FIELD(q2_k, low), 16);
}

PUNA_INLINE void pack_q3_k(place to, const uint8_t *block) {
    put_halves(to, FIELD(q3_k, scale));
    put_loose(to, 0, FIELD(q3_k, low), 16);
    put_loose(to, LOOSE_HIGH, FIELD(q3_k, high), 8);
    put_loose(to, LOOSE_SCALES, FIELD(q3_k, groups), 3);
}

PUNA_INLINE void pack_q4_k_or_q5_k(place to, const uint8_t *block) {
    put_halves(to, block);
    copy_words(scale_lines(to), FIELD(q4_k, groups), 3);
    put_loose(to, 0, to.layout->bits == 4 ? FIELD(q4_k, low) : FIELD(q5_k, low), 32);
    if (to.layout->bits == 5) put_loose(to, LOOSE_HIGH, FIELD(q5_k, high), 8);
}

PUNA_INLINE void pack_q6_k(place to, const uint8_t *block) {
    put_halves(to, FIELD(q6_k, scale));
    for (int line = 0; line < 4; line++)
        put_word(scale_lines(to), line, word_at(FIELD(q6_k, group_scales), line) ^ 128 * EACH_BYTE);
    put_loose(to, 0, FIELD(q6_k, low), 32);
    put_loose(to, LOOSE_HIGH, FIELD(q6_k, high), 16);
}

/* ---- Tables ---- */

PUNA_INLINE void put_byte_scale(place to, int index, int scale) {
    to.bundle[puna_halves_bytes(to.layout) + (size_t)index * PANEL_ROWS + to.row] = (uint8_t)scale;
}

PUNA_INLINE void put_iq4_group(uint8_t *lines, const uint8_t *low) {
    for (int line = 0; line < 4; line++) {
        const uint32_t word = word_at(low, line), swap = (word ^ word >> 8) & 0xff00;
        put_word(lines, line, word ^ swap ^ swap << 8);
    }
}

PUNA_INLINE void pack_iq4_nl(place to, const uint8_t *block) {
    put_halves(to, block);
    put_iq4_group(group_lines(to, 0), FIELD(iq4_nl, low));
}

PUNA_INLINE void pack_iq4_xs(place to, const uint8_t *block) {
    put_halves(to, block);
    puna_block_iq4_xs header;
    memcpy(&header, block, offsetof(puna_block_iq4_xs, low));
    for (int g = 0; g < 8; g++) {
        put_byte_scale(to, g, puna_iq4_xs_group_scale(&header, g));
        put_iq4_group(group_lines(to, g), FIELD(iq4_xs, low) + 16 * g);
    }
}

PUNA_INLINE void pack_mxfp4(place to, const uint8_t *block) {
    put_byte_scale(to, 0, *FIELD(mxfp4, exponent));
    copy_words(group_lines(to, 0), FIELD(mxfp4, low), 4);
}

/* Scales lose their sign, which is ignored, and the one that counts as zero becomes zero. */
PUNA_INLINE void pack_nvfp4(place to, const uint8_t *block) {
    uint32_t steps[2 * GROUP_STEPS];
    for (int i = 0; i < 4; i++) {
        const int scale = FIELD(nvfp4, group_scales)[i];
        put_byte_scale(to, i, scale == 0x7f ? 0 : scale & 0x7f);
        for (int s = 0; s < 4; s++) steps[4 * i + s] = word_at(FIELD(nvfp4, low), 2 * i + s % 2) >> s / 2 * 4;
    }
    for (int g = 0; g < 2; g++) put_squeezed(group_lines(to, g), (uint8_t *)(steps + g * GROUP_STEPS), GROUP_STEPS, 4);
}

/* ---- Codebooks ---- */

/* A block of any of these types, with a byte for each thing. */
typedef struct {
    uint16_t scale;
    uint8_t scales[16], low[64], high[64], signs[32];
} book_block;

/* A row's four codes of the line that starts at byte `at`. */
PUNA_INLINE void put_codes(place to, size_t at, uint32_t codes) {
    for (size_t i = 0; i < 4; i++) to.bundle[at + i * PANEL_ROWS + to.row] = (uint8_t)(codes >> 8 * i);
}

PUNA_INLINE void put_book_block(place to, const book_block *b) {
    const int lines = puna_code_lines(to.layout), high_bits = to.layout->bits - 8;
    put_halves(to, &b->scale);
    put_squeezed(scale_lines(to), b->scales, to.layout->scale_count / 4, 4);
    for (int line = 0; line < lines * high_bits; line++) {
        const uint32_t word = squeezed_word(b->high + line / high_bits * 32, 8, high_bits, line % high_bits);
        put_codes(to, puna_scales_bytes(to.layout) + (size_t)line * LINE_BYTES, word);
    }
    for (int g = 0; g < 8; g++) {
        for (int line = 0; line < lines; line++)
            put_codes(to, group_at(to.layout, g) + (size_t)line * LINE_BYTES, word_at(b->low, g * lines + line));
        if (!to.layout->signs) continue;
        uint32_t signs = 0;
        for (int r = 0; r < 4; r++)
            signs |= (spread_bits(b->signs[4 * g + r]) | spread_bits((uint32_t)b->signs[4 * g + r] >> 4) << 4) << r;
        put_word(group_lines(to, g), lines, signs);
    }
}

PUNA_INLINE void read_signs_and_scale(book_block *b, int g, uint32_t bits) {
    b->scales[g] = (uint8_t)(bits >> 28);
    for (int r = 0; r < 4; r++) b->signs[4 * g + r] = puna_even_signs(bits >> 7 * r & 127);
}

/* Gives each field of `bits` bits a byte, with whatever lay above it. */
PUNA_INLINE void read_fields(uint8_t *restrict fields, const uint8_t *bytes, int count, int bits) {
    for (int i = 0; i < count * bits / 8; i++)
        for (int k = 0; k < 8 / bits; k++) fields[i * 8 / bits + k] = bytes[i] >> k * bits;
}

PUNA_INLINE void read_iq2_xxs(book_block *b, const uint8_t *block) {
    for (int g = 0; g < 8; g++) {
        memcpy(b->low + 4 * g, FIELD(iq2_xxs, groups) + 8 * g, 4);
        read_signs_and_scale(b, g, word_at(FIELD(iq2_xxs, groups), 2 * g + 1));
    }
}

PUNA_INLINE void read_iq2_xs(book_block *b, const uint8_t *block) {
    read_fields(b->scales, FIELD(iq2_xs, groups), 16, 4);
    for (int r = 0; r < 32; r++) {
        const unsigned run = half_at(FIELD(iq2_xs, runs), r);
        b->low[r] = (uint8_t)run;
        b->high[r] = (uint8_t)(run >> 8);
        b->signs[r] = puna_even_signs(run >> 9);
    }
}

PUNA_INLINE void read_iq2_s(book_block *b, const uint8_t *block) {
    read_fields(b->scales, FIELD(iq2_s, groups), 16, 4);
    read_fields(b->high, FIELD(iq2_s, codes_high), 32, 2);
    memcpy(b->low, FIELD(iq2_s, codes), 32);
    memcpy(b->signs, FIELD(iq2_s, signs), 32);
}

PUNA_INLINE void read_iq3_xxs(book_block *b, const uint8_t *block) {
    memcpy(b->low, FIELD(iq3_xxs, codes), 64);
    for (int g = 0; g < 8; g++) read_signs_and_scale(b, g, word_at(FIELD(iq3_xxs, groups), g));
}

PUNA_INLINE void read_iq3_s(book_block *b, const uint8_t *block) {
    read_fields(b->scales, FIELD(iq3_s, groups), 8, 4);
    for (int i = 0; i < 16; i++) {
        const uint32_t bits = spread_bits((uint32_t)FIELD(iq3_s, codes_high)[i / 2] >> i % 2 * 4);
        memcpy(b->high + 4 * i, &bits, sizeof bits);
    }
    memcpy(b->low, FIELD(iq3_s, codes), 64);
    memcpy(b->signs, FIELD(iq3_s, signs), 32);
}

/* In both IQ1 types, the sign of the shift becomes the top bit of the code. */
PUNA_INLINE void read_iq1_s(book_block *b, const uint8_t *block) {
    memcpy(b->low, FIELD(iq1_s, codes), 32);
    for (int g = 0; g < 8; g++) {
        const unsigned group = half_at(FIELD(iq1_s, groups), g);
        b->scales[g] = group >> 12 & 7;
        for (int r = 0; r < 4; r++) b->high[4 * g + r] = (uint8_t)((group >> 3 * r & 7) | group >> 15 << 3);
    }
}

PUNA_INLINE void read_iq1_m(book_block *b, const uint8_t *block) {
    uint16_t groups[4];
    memcpy(groups, FIELD(iq1_m, groups), sizeof groups);
    b->scale = puna_iq1_m_scale(groups);
    for (int g = 0; g < 16; g++) b->scales[g] = groups[g / 4] >> g % 4 * 3 & 7;
    memcpy(b->low, FIELD(iq1_m, codes), 32);
    read_fields(b->high, FIELD(iq1_m, runs), 32, 4);
}

#define DEFINE_BOOK_PACKER(type) \
    PUNA_INLINE void pack_##type(place to, const uint8_t *block) { \
        book_block b = {.scale = half_at(block, 0)}; \
        read_##type(&b, block); \
        put_book_block(to, &b); \
    }
DEFINE_BOOK_PACKER(iq2_xxs)
DEFINE_BOOK_PACKER(iq2_xs)
DEFINE_BOOK_PACKER(iq2_s)
DEFINE_BOOK_PACKER(iq3_xxs)
DEFINE_BOOK_PACKER(iq3_s)
DEFINE_BOOK_PACKER(iq1_s)
DEFINE_BOOK_PACKER(iq1_m)

/* ---- Panels ---- */

PUNA_INLINE void pack_float(place to, const uint8_t *weight) {
    const size_t bytes = (size_t)to.layout->bits / 8;
    memcpy(to.bundle + to.row * bytes, weight, bytes);
}

/* Every bundle is one block of the file. */
#define PACK_CASE(name, pack, squeezed) \
    case name: \
        for (size_t b = 0; b < bundles; b++, panel += puna_bundle_bytes(puna_layout_of(name))) { \
            for (size_t row = 0; row < n_rows; row++) \
                pack((place){puna_layout_of(name), panel, row, loose}, rows + (row * bundles + b) * block_bytes); \
            if (squeezed) squeeze_bundle(puna_layout_of(name), panel, loose); \
        } \
        break;

void puna_pack_panel(puna_type type, uint8_t *restrict panel, const uint8_t *restrict rows, size_t n_rows,
                     size_t cols) {
    const size_t bundles = cols / puna_type_of(type)->block_weights, block_bytes = puna_type_of(type)->block_bytes;
    _Alignas(LINE_BYTES) uint8_t loose[LOOSE_LINES * LINE_BYTES];
    if (n_rows < PANEL_ROWS) {
        memset(panel, 0, puna_panel_bytes(type, cols));
        memset(loose, 0, sizeof loose);
    }
    switch (type) {
        PACK_CASE(PUNA_F32, pack_float, false)
        PACK_CASE(PUNA_F16, pack_float, false)
        PACK_CASE(PUNA_BF16, pack_float, false)
        PACK_CASE(PUNA_Q8_0, pack_q8_0, false)
        PACK_CASE(PUNA_Q1_0, pack_q1_0, false)
        PACK_CASE(PUNA_Q2_0, pack_q2_0, false)
        PACK_CASE(PUNA_TQ1_0, pack_tq1_0, false)
        PACK_CASE(PUNA_TQ2_0, pack_tq2_0, true)
        PACK_CASE(PUNA_Q4_0, pack_q4, false)
        PACK_CASE(PUNA_Q4_1, pack_q4, false)
        PACK_CASE(PUNA_Q5_0, pack_q5, true)
        PACK_CASE(PUNA_Q5_1, pack_q5, true)
        PACK_CASE(PUNA_Q2_K, pack_q2_k, true)
        PACK_CASE(PUNA_Q3_K, pack_q3_k, true)
        PACK_CASE(PUNA_Q4_K, pack_q4_k_or_q5_k, true)
        PACK_CASE(PUNA_Q5_K, pack_q4_k_or_q5_k, true)
        PACK_CASE(PUNA_Q6_K, pack_q6_k, true)
        PACK_CASE(PUNA_IQ4_NL, pack_iq4_nl, false)
        PACK_CASE(PUNA_IQ4_XS, pack_iq4_xs, false)
        PACK_CASE(PUNA_MXFP4, pack_mxfp4, false)
        PACK_CASE(PUNA_NVFP4, pack_nvfp4, false)
        PACK_CASE(PUNA_IQ3_XXS, pack_iq3_xxs, false)
        PACK_CASE(PUNA_IQ3_S, pack_iq3_s, false)
        PACK_CASE(PUNA_IQ2_XXS, pack_iq2_xxs, false)
        PACK_CASE(PUNA_IQ2_XS, pack_iq2_xs, false)
        PACK_CASE(PUNA_IQ2_S, pack_iq2_s, false)
        PACK_CASE(PUNA_IQ1_S, pack_iq1_s, false)
        PACK_CASE(PUNA_IQ1_M, pack_iq1_m, false)
    }
}
