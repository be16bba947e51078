/* What the CPU's kernels multiply: expanded weights, and the inputs rounded for them.
 *
 * A panel is 16 rows, interleaved so that vector lanes are outputs and no horizontal sum is needed. It is a string of
 * blocks, each a header of scales followed by the weights of some columns. It is kept packed (panel.h), and for many
 * tokens it is expanded, a piece at a time, into one of the few forms here. */
#pragma once

#include "quant/type.h"

#if defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__) /* instrumenting every copy takes minutes */
#define PUNA_INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define NO_UNROLL _Pragma("GCC unroll 1")
#else
#define PUNA_INLINE static inline
#define UNROLL
#define NO_UNROLL
#endif

enum {
    PANEL_ROWS = 16,
    LINE_BYTES = 64,      /* four bytes of each row */
    HALF_LINE_BYTES = 32, /* two */
    GROUP_COLS = 32,
    GROUP_STEPS = 8, /* of the byte kernel */
    LARGE_BLOCK_COLS = 256,
    LARGE_BLOCK_GROUPS = LARGE_BLOCK_COLS / GROUP_COLS,
    MOST_INTEGER_LINES = 24,
};

/* Three kernel shapes serve all types. A step is what one multiply instruction takes, and fills one expanded line. */
typedef enum {
    /* A step is one column. Inputs are floats. */
    PUNA_SHAPE_FLOAT,
    /* Values of up to 7 bits. A step is four columns as unsigned bytes, and inputs are 8-bit. */
    PUNA_SHAPE_BYTE,
    /* Values of 8 bits, whose products would overflow the byte kernel. A step is two columns as 16-bit integers, and
     * inputs are 16-bit. */
    PUNA_SHAPE_WORD,
} puna_kernel_shape;

/* A header is a line of floats for each of the block's scales, and one for its offsets if any. A large block has one
 * such scale, and goes on with integers: a line for each scale, held twice in 16 bits; then a line for each two
 * offsets, negated. */
typedef struct {
    puna_kernel_shape shape;
    int block_cols;
    int scale_cols; /* columns that share a scale */
    int run_steps;  /* summed at a time. For bytes, in 16 bits: at most 129 over the largest magnitude */
    bool offsets;
} puna_form;

/* X(id, shape, block_cols, scale_cols, run_steps, offsets). Byte forms are named for the magnitudes that they take. */
#define PUNA_EACH_FORM(X) \
    X(FORM_FLOATS, PUNA_SHAPE_FLOAT, 1, 1, 0, false) \
    X(FORM_WORDS, PUNA_SHAPE_WORD, 32, 32, 16, false) \
    X(FORM_LONG_8, PUNA_SHAPE_BYTE, 64, 64, 16, false) \
    X(FORM_SMALL_16, PUNA_SHAPE_BYTE, 32, 32, 8, false) \
    X(FORM_SMALL_32, PUNA_SHAPE_BYTE, 32, 16, 4, false) \
    X(FORM_SMALL_16_OFFSET, PUNA_SHAPE_BYTE, 32, 32, 8, true) \
    X(FORM_SMALL_32_OFFSET, PUNA_SHAPE_BYTE, 32, 32, 4, true) \
    X(FORM_LARGE_16, PUNA_SHAPE_BYTE, 256, 32, 8, false) \
    X(FORM_LARGE_32, PUNA_SHAPE_BYTE, 256, 16, 4, false) \
    X(FORM_LARGE_64, PUNA_SHAPE_BYTE, 256, 16, 2, false) \
    X(FORM_LARGE_16_OFFSET, PUNA_SHAPE_BYTE, 256, 32, 8, true) \
    X(FORM_LARGE_32_OFFSET, PUNA_SHAPE_BYTE, 256, 32, 4, true) \
    X(FORM_FINE_32_OFFSET, PUNA_SHAPE_BYTE, 256, 16, 4, true)

#define FORM_ID(id, ...) id,
typedef enum { PUNA_EACH_FORM(FORM_ID) PUNA_FORMS } puna_form_id;
#undef FORM_ID

/* Folds to a constant when `id` is one, which is how kernels are specialised. */
PUNA_INLINE const puna_form *puna_form_of(puna_form_id id) {
#define FORM_ROW(id, ...) {__VA_ARGS__},
    static const puna_form forms[] = {PUNA_EACH_FORM(FORM_ROW)};
#undef FORM_ROW
    return &forms[id];
}

PUNA_INLINE bool puna_is_large(const puna_form *form) { return form->block_cols == LARGE_BLOCK_COLS; }

PUNA_INLINE int puna_block_scales(const puna_form *form) { return form->block_cols / form->scale_cols; }

PUNA_INLINE int puna_float_lines(const puna_form *form) {
    return form->shape == PUNA_SHAPE_FLOAT ? 0 : (puna_is_large(form) ? 1 : puna_block_scales(form)) + form->offsets;
}

PUNA_INLINE int puna_header_lines(const puna_form *form) {
    return puna_float_lines(form) + (puna_is_large(form) ? puna_block_scales(form) * (2 + form->offsets) / 2 : 0);
}

PUNA_INLINE int puna_step_cols(const puna_form *form) {
    return form->shape == PUNA_SHAPE_FLOAT ? 1 : form->shape == PUNA_SHAPE_WORD ? 2 : 4;
}

PUNA_INLINE int puna_block_steps(const puna_form *form) { return form->block_cols / puna_step_cols(form); }

PUNA_INLINE size_t puna_expanded_bytes(const puna_form *form) {
    return (size_t)(puna_header_lines(form) + puna_block_steps(form)) * LINE_BYTES;
}

/* A block of inputs is four bytes for each step, and then, unless they are floats, a tail. */
typedef union {
    /* Without offsets, weights are stored with some `zero` added. Each run of steps has a centre: what its two 16-bit
     * sums must start from to take that away. Sums may wrap on the way, but end in range. */
    int16_t centre[2];
    float sum;       /* a small block with offsets: of the rounded values */
    int16_t sums[2]; /* a large one: of the integers under each scale */
} puna_input_term;

typedef struct {
    float scale;
    puna_input_term terms[];
} puna_input_tail;

PUNA_INLINE puna_input_tail *puna_tail_of(const puna_form *form, const uint8_t *inputs) {
    return (puna_input_tail *)(inputs + 4 * puna_block_steps(form));
}

PUNA_INLINE size_t puna_input_block_bytes(const puna_form *form) {
    const int steps = puna_block_steps(form);
    if (form->shape != PUNA_SHAPE_BYTE) return 4 * (size_t)(steps + (form->shape == PUNA_SHAPE_WORD));
    return 4 * (size_t)(steps + 1 + (form->offsets ? (puna_block_scales(form) + 1) / 2 : steps / form->run_steps));
}
