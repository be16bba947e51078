/* How the CPU back end keeps weights: as packed panels, which hold the file's values exactly, in about as many bits.
 *
 * A packed panel is a string of bundles. A bundle is one or more blocks of its form (form.h), and has their scales and
 * then their weights, a group of 32 columns at a time.
 *
 * Lines of small integers, such as the eight steps of a group, are squeezed into as few lines as hold their bits, so
 * that most come out with a shift and a mask. Of n such lines, line k % n has the integers of line k in field k / n of
 * its bytes. The integers for which no whole field is left follow one another through the spare top bits. */
#pragma once

#include "backend/cpu/form.h"
#include "base/alloc.h"

enum { PUNA_TYPE_IDS = PUNA_Q2_0 + 1 };

/* What the bits of a weight say. */
typedef enum {
    /* The weight as the form takes it. Q8_0 has half a line for a step, and Q1_0's bit stands for 2. */
    CODING_PLAIN,
    /* Four bits that index a table of values. Words have columns 0, 2, 1, 3 of each four. */
    CODING_TABLE,
    /* A group is the low bytes of its codes, and then a line of signs if the book has none. A line has four codes of
     * each row, a quarter for each. The other bits of the bundle's codes are squeezed, eight lines at a time, after its
     * scales. A sign is at bit s / 2 + s % 2 * 4 for step s. */
    CODING_BOOK,
} puna_coding;

/* What a bundle's scales are. The first two kinds are bytes, and the others start with half a line of F16 scales and,
 * if the form has offsets, another of those. */
typedef enum {
    SCALES_E8M0,        /* 16 bytes for each block */
    SCALES_E4M3,        /* 16 bytes for each scale of each block */
    SCALES_F16,         /* all the blocks share it */
    SCALES_TIMES_BYTES, /* then 16 signed bytes for each block */
    /* The integer scales of a large block, four to a line. */
    SCALES_K,      /* the 12 bytes of Q4_K */
    SCALES_PLAIN,  /* the scales and then the offsets, squeezed */
    SCALES_SIGNED, /* the scales plus half their range */
    SCALES_ODD,    /* s, for scales of 2s + 1 */
} puna_scales;

typedef struct {
    puna_form_id form;
    int bits; /* of a weight, or of a code; zero for a type that has no layout */
    int bundle_cols;
    int zero; /* what is added to a weight to make it an unsigned byte */
    puna_scales scales;
    int scale_bits, scale_count; /* of what the header has after its F16 part */
    float unit;                  /* a power of two that multiplies the scales; zero for none */
    puna_coding coding;
    int code_cols, first_code; /* of a book; its place in puna_code_tables */
    bool signs;
} puna_layout;

/* Folds to a constant when `type` is one. */
PUNA_INLINE const puna_layout *puna_layout_of(puna_type type) {
    static const puna_layout layouts[PUNA_TYPE_IDS] = {
        [PUNA_F32] = {FORM_FLOATS, 32, 1, 0, SCALES_F16},
        [PUNA_F16] = {FORM_FLOATS, 16, 1, 0, SCALES_F16},
        [PUNA_BF16] = {FORM_FLOATS, 16, 1, 0, SCALES_F16},
        [PUNA_Q8_0] = {FORM_WORDS, 8, 32, 0, SCALES_F16},
        [PUNA_Q1_0] = {FORM_LONG_8, 1, 128, 1, SCALES_F16},
        [PUNA_Q2_0] = {FORM_LONG_8, 2, 64, 1, SCALES_F16},
        [PUNA_TQ1_0] = {FORM_LONG_8, 2, 256, 1, SCALES_F16},
        [PUNA_TQ2_0] = {FORM_LONG_8, 2, 256, 1, SCALES_F16},
        [PUNA_Q4_0] = {FORM_SMALL_16, 4, 32, 8, SCALES_F16},
        [PUNA_Q4_1] = {FORM_SMALL_16_OFFSET, 4, 32, 0, SCALES_F16},
        [PUNA_Q5_0] = {FORM_SMALL_16, 5, 32, 16, SCALES_F16},
        [PUNA_Q5_1] = {FORM_SMALL_32_OFFSET, 5, 32, 0, SCALES_F16},
        [PUNA_Q2_K] = {FORM_FINE_32_OFFSET, 2, 256, 0, SCALES_PLAIN, 4, 32},
        [PUNA_Q3_K] = {FORM_LARGE_32, 3, 256, 4, SCALES_SIGNED, 6, 16},
        [PUNA_Q4_K] = {FORM_LARGE_16_OFFSET, 4, 256, 0, SCALES_K, 6, 16},
        [PUNA_Q5_K] = {FORM_LARGE_32_OFFSET, 5, 256, 0, SCALES_K, 6, 16},
        [PUNA_Q6_K] = {FORM_LARGE_32, 6, 256, 32, SCALES_SIGNED, 8, 16},
        [PUNA_IQ4_NL] = {FORM_WORDS, 4, 32, 0, SCALES_F16, 0, 0, 0, CODING_TABLE},
        [PUNA_IQ4_XS] = {FORM_WORDS, 4, 256, 0, SCALES_TIMES_BYTES, 8, 8, 0, CODING_TABLE},
        [PUNA_MXFP4] = {FORM_SMALL_16, 4, 32, 16, SCALES_E8M0, 8, 1, 0, CODING_TABLE},
        [PUNA_NVFP4] = {FORM_SMALL_32, 4, 64, 16, SCALES_E4M3, 8, 4, 0x1p7f, CODING_TABLE},
        [PUNA_IQ3_XXS] = {FORM_LARGE_32, 8, 256, 32, SCALES_ODD, 4, 8, 0x1p-1f, CODING_BOOK, 4, 0, true},
        [PUNA_IQ3_S] = {FORM_LARGE_16, 9, 256, 16, SCALES_ODD, 4, 8, 0, CODING_BOOK, 4, 256, true},
        [PUNA_IQ2_XXS] = {FORM_LARGE_64, 8, 256, 64, SCALES_ODD, 4, 8, 0x1p-3f, CODING_BOOK, 8, 768, true},
        [PUNA_IQ2_XS] = {FORM_LARGE_64, 9, 256, 64, SCALES_ODD, 4, 16, 0x1p-3f, CODING_BOOK, 8, 1024, true},
        [PUNA_IQ2_S] = {FORM_LARGE_64, 10, 256, 64, SCALES_ODD, 4, 16, 0x1p-3f, CODING_BOOK, 8, 1536, true},
        [PUNA_IQ1_S] = {FORM_LARGE_16, 12, 256, 16, SCALES_ODD, 4, 8, 0x1p-3f, CODING_BOOK, 8, 2560},
        [PUNA_IQ1_M] = {FORM_LARGE_32, 12, 256, 32, SCALES_ODD, 4, 16, 0x1p-3f, CODING_BOOK, 8, 2560},
    };
    return &layouts[type];
}

PUNA_INLINE const puna_form *puna_form_for(puna_type type) { return puna_form_of(puna_layout_of(type)->form); }

/* Some bits of each byte of a squeezed line, and where they belong in the integer. */
typedef struct {
    int line, shift, bits, place;
} puna_field;

enum { MOST_FIELDS = 3 };

/* Field `part` of line `k` of `count`. It has no bits if there are fewer parts. */
PUNA_INLINE puna_field puna_field_of(int count, int bits, int k, int part) {
    const int lines = count * bits / 8, whole = 8 / bits * lines, spare = 8 % bits;
    if (k < whole) return (puna_field){k % lines, k / lines * bits, part ? 0 : bits, 0};
    const int start = (k - whole) * bits, line = start / spare + part;
    const int from = PUNA_MAX(start, line * spare), to = PUNA_MIN(start + bits, (line + 1) * spare);
    return (puna_field){line, 8 - spare + from - line * spare, PUNA_MAX(to - from, 0), from - start};
}

/* The F16 part of a header. */
PUNA_INLINE size_t puna_halves_bytes(const puna_layout *layout) {
    if (layout->form == FORM_FLOATS || layout->scales < SCALES_F16) return 0;
    return puna_form_of(layout->form)->offsets ? LINE_BYTES : HALF_LINE_BYTES;
}

PUNA_INLINE size_t puna_scales_bytes(const puna_layout *layout) {
    return puna_halves_bytes(layout) + (size_t)(layout->scale_bits * layout->scale_count * PANEL_ROWS / 8);
}

/* Of a group. */
PUNA_INLINE int puna_code_lines(const puna_layout *layout) { return layout->code_cols == 4 ? 2 : 1; }

PUNA_INLINE size_t puna_header_bytes(const puna_layout *layout) {
    const int high_lines = layout->coding == CODING_BOOK ? (layout->bits - 8) * puna_code_lines(layout) : 0;
    return puna_scales_bytes(layout) + (size_t)high_lines * LINE_BYTES;
}

PUNA_INLINE size_t puna_column_bytes(const puna_layout *layout) {
    const int bits = layout->coding == CODING_BOOK ? puna_code_lines(layout) + layout->signs : layout->bits;
    return (size_t)bits * PANEL_ROWS / 8;
}

PUNA_INLINE size_t puna_bundle_bytes(const puna_layout *layout) {
    return puna_header_bytes(layout) + (size_t)layout->bundle_cols * puna_column_bytes(layout);
}

/* Never less than 16 of the file's rows. */
PUNA_INLINE size_t puna_panel_bytes(puna_type type, size_t cols) {
    const puna_layout *layout = puna_layout_of(type);
    return cols / (size_t)layout->bundle_cols * puna_bundle_bytes(layout);
}

/* Packs up to 16 canonical rows. What the missing ones hold is finite. */
void puna_pack_panel(puna_type type, uint8_t *panel, const uint8_t *rows, size_t n_rows, size_t cols);

/* What the codings other than the plain one look up. */
typedef struct {
    uint8_t values[PUNA_TYPE_IDS][16]; /* by four bits, with `zero` added; signed for words */
    /* Indices into `values`, in which bit 3 is the sign. Those of a code's first step are the low halves of the bytes,
     * and those of its second the high halves. */
    uint32_t codes[2560 + 4096];
} puna_code_tables;

void puna_fill_code_tables(puna_code_tables *tables);
