/* How the CPU back end lays out weights and the inputs they multiply.
 *
 * A panel is 16 rows, interleaved so that vector lanes are outputs and no horizontal sum is needed. It is a string of
 * blocks, each a header of scales followed by the weights of some columns. A block has two forms. Packed, it is as
 * large as in the file; that is how it is kept, and how it is read for a few tokens. Expanded, it can be multiplied
 * with no unpacking; that is made a piece at a time, for many tokens. */
#pragma once

#include "quant/type.h"

#if defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__) /* instrumenting every copy takes minutes */
#define PUNA_INLINE static inline __attribute__((always_inline))
#else
#define PUNA_INLINE static inline
#endif

enum {
    PANEL_ROWS = 16,
    LINE_BYTES = 64,      /* four bytes of each row */
    HALF_LINE_BYTES = 32, /* two */
    GROUP_COLS = 32,
    GROUP_STEPS = 8, /* of the byte kernel */
    LARGE_BLOCK_COLS = 256,
};

/* Three kernel shapes serve all types. A step is what one multiply instruction takes, and fills one expanded line. */
typedef enum {
    /* A step is one column. Inputs are floats. */
    PUNA_SHAPE_FLOAT,
    /* Up to 6 bits. A step is four columns as unsigned bytes, and inputs are 8-bit. Packed, a group of 32 columns is
     * four lines with step s in the low nibbles and step s + 4 in the high ones; then the fifth bits, step s at bit s
     * of one line; or the top two bits, step s at bit 2(s % 4) of line s / 4. */
    PUNA_SHAPE_BYTE,
    /* 8 bits, whose products would overflow the byte kernel. A step is two columns as 16-bit integers (packed, as
     * bytes), and inputs are 16-bit. */
    PUNA_SHAPE_WORD,
} puna_kernel_shape;

/* A header is the rows' scales, then their offsets if any: F16 when packed, F32 when expanded. A large block goes on
 * with its integer scales. Packed, those are the file's bytes. Expanded, they are a line for each scale, held twice as
 * 16-bit integers; then a line for each two groups' integer offsets, negated. */
typedef struct {
    puna_kernel_shape shape;
    int bits;
    int block_cols;
    int scale_cols; /* columns that share a scale */
    int run_steps;  /* steps whose products can be added in 16 bits */
    int zero;       /* the stored value that stands for zero */
    bool offsets;
} puna_layout;

/* X(type, shape, bits, block_cols, scale_cols, run_steps, zero, offsets) */
#define PUNA_EACH_LAYOUT(X) \
    X(PUNA_F32, PUNA_SHAPE_FLOAT, 32, 1, 0, 0, 0, false) \
    X(PUNA_F16, PUNA_SHAPE_FLOAT, 16, 1, 0, 0, 0, false) \
    X(PUNA_BF16, PUNA_SHAPE_FLOAT, 16, 1, 0, 0, 0, false) \
    X(PUNA_Q8_0, PUNA_SHAPE_WORD, 8, 32, 32, 0, 0, false) \
    X(PUNA_Q4_0, PUNA_SHAPE_BYTE, 4, 32, 32, 8, 8, false) \
    X(PUNA_Q4_1, PUNA_SHAPE_BYTE, 4, 32, 32, 8, 0, true) \
    X(PUNA_Q5_0, PUNA_SHAPE_BYTE, 5, 32, 32, 8, 16, false) \
    X(PUNA_Q5_1, PUNA_SHAPE_BYTE, 5, 32, 32, 4, 0, true) \
    X(PUNA_Q4_K, PUNA_SHAPE_BYTE, 4, 256, 32, 8, 0, true) \
    X(PUNA_Q5_K, PUNA_SHAPE_BYTE, 5, 256, 32, 4, 0, true) \
    X(PUNA_Q6_K, PUNA_SHAPE_BYTE, 6, 256, 16, 4, 32, false)

/* Folds to a constant when `type` is one, which is how kernels are specialised. `bits` is zero for a type that has no
 * layout. */
PUNA_INLINE puna_layout puna_layout_of(puna_type type) {
#define LAYOUT_CASE(name, ...) \
    case name: return (puna_layout){__VA_ARGS__};
    /* NOLINTNEXTLINE(bugprone-branch-clone): types may share a layout */
    switch ((int)type) { PUNA_EACH_LAYOUT(LAYOUT_CASE) }
#undef LAYOUT_CASE
    return (puna_layout){.block_cols = 1};
}

PUNA_INLINE bool puna_is_large(puna_layout layout) { return layout.block_cols == LARGE_BLOCK_COLS; }

/* How many of a header's entries are floats: the scale, and perhaps the offset. */
PUNA_INLINE size_t puna_header_floats(puna_layout layout) {
    return layout.shape == PUNA_SHAPE_FLOAT ? 0 : layout.offsets ? 2 : 1;
}

PUNA_INLINE size_t puna_integer_scales(puna_layout layout) {
    return puna_is_large(layout) ? (size_t)(LARGE_BLOCK_COLS / layout.scale_cols) : 0;
}

PUNA_INLINE size_t puna_header_bytes(puna_layout layout, bool packed) {
    const size_t floats = puna_header_floats(layout);
    if (!puna_is_large(layout)) return floats * (packed ? HALF_LINE_BYTES : LINE_BYTES);
    if (packed) return floats * HALF_LINE_BYTES + (layout.offsets ? 3u : 4u) * LINE_BYTES;
    return (floats + puna_integer_scales(layout) + (layout.offsets ? 4u : 0u)) * LINE_BYTES;
}

PUNA_INLINE size_t puna_column_bytes(puna_layout layout, bool packed) {
    const int expanded_bits = layout.shape == PUNA_SHAPE_FLOAT ? 32 : layout.shape == PUNA_SHAPE_WORD ? 16 : 8;
    return (size_t)(packed ? layout.bits : expanded_bits) * PANEL_ROWS / 8;
}

PUNA_INLINE size_t puna_block_bytes(puna_layout layout, bool packed) {
    return puna_header_bytes(layout, packed) + (size_t)layout.block_cols * puna_column_bytes(layout, packed);
}

/* Packs up to 16 canonical rows; those missing become zeros. */
void puna_pack_panel(puna_type type, uint8_t *panel, const uint8_t *rows, size_t n_rows, size_t cols);

/* A row of inputs is rounded in blocks as wide as the weights'. Where weights have a `zero`, each run of steps has a
 * centre: what its two 16-bit sums must start from to take `zero` away. Sums may wrap on the way, but end in range. */
typedef struct {
    int8_t q[GROUP_COLS];
    float scale;
    union {
        int16_t centre[2];
        float sum; /* of the rounded values, for weights with offsets */
    };
} puna_small_input;

typedef struct {
    int8_t q[LARGE_BLOCK_COLS];
    float scale;
    union {
        int16_t centres[16][2];
        int16_t sums[8]; /* of each group's q */
    };
} puna_large_input;

typedef struct {
    int16_t q[GROUP_COLS];
    float scale;
} puna_word_input;

PUNA_INLINE size_t puna_input_block_bytes(puna_layout layout) {
    if (layout.shape == PUNA_SHAPE_FLOAT) return sizeof(float);
    if (layout.shape == PUNA_SHAPE_WORD) return sizeof(puna_word_input);
    return puna_is_large(layout) ? sizeof(puna_large_input) : sizeof(puna_small_input);
}
