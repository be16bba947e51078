/* How a tensor in GGUF's form is cut out of the one that a Hugging Face model stores. */
#pragma once

#include "format/metadata.h"

/* The usual differences. They combine. */
enum {
    PUNA_TRANSPOSE = 1,        /* the stored columns are the rows; the other steps see it transposed */
    PUNA_INTERLEAVE_HEADS = 2, /* rows i and i + half of each head become rows 2i and 2i + 1 */
    PUNA_FIRST_HALF = 4,       /* each matrix has twice the rows, of which these are wanted */
    PUNA_SECOND_HALF = 8,
    PUNA_EVEN_ROWS = 16, /* the same, where the two alternate */
    PUNA_ODD_ROWS = 32,
    PUNA_PLUS_ONE = 64,      /* GGUF holds 1 + x; not for the bias */
    PUNA_NEGATIVE_EXP = 128, /* GGUF holds -exp(x) */
};

/* In each matrix, element (r, c) is transform(stored[row_from[r]][col_from[c]]) * scale + offset.
 * A vector counts as one column, so that a bias follows the rows of its matrix. */
typedef struct {
    /* What is wanted. */
    size_t rows, cols;
    int layer;
    bool is_bias;
    const puna_metadata *metadata;

    /* These start as the steps have left them, and a recipe's `arrange` may change them. */
    size_t stored_rows, stored_cols;
    size_t *row_from, *col_from;
    float (*transform)(float value); /* or NULL */
    float scale, offset;
} puna_arrangement;

/* The value of a key such as "attention.head_count", named without the architecture; the layer's own, if the key lists
 * one for each. Zero if it is absent. */
double puna_arrangement_key(const puna_arrangement *a, const char *name);

/* Takes the rows from `first` on, of `stored_rows` in all: one part of a fused matrix. */
void puna_arrangement_take_rows(puna_arrangement *a, size_t first, size_t stored_rows);
/* PUNA_INTERLEAVE_HEADS for the `rotated` rows from `first` on in each head. */
void puna_arrangement_interleave(puna_arrangement *a, size_t head_size, size_t first, size_t rotated);

/* Completes an arrangement whose wanted part is set. Maps that would change nothing are left NULL. */
puna_status puna_arrangement_make(puna_arrangement *a, unsigned steps, size_t head_size,
                                  void (*arrange)(puna_arrangement *), puna_arena *arena, puna_error *err);
