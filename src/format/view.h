/* Presents stored tensors as one puna_tensor, rearranged and converted as it is read. */
#pragma once

#include "format/bands.h"
#include "format/tensor.h"

/* How a stored tensor differs from its canonical form. */
enum {
    PUNA_TRANSPOSE = 1,        /* its columns are the rows; goes with no other step */
    PUNA_INTERLEAVE_HEADS = 2, /* rows i and i + half of each head become rows 2i and 2i + 1 */
    PUNA_FIRST_HALF = 4,       /* each matrix has twice the rows, of which these are wanted */
    PUNA_SECOND_HALF = 8,
};

typedef struct {
    puna_tensor tensor;
    const puna_stored **pieces; /* of one type */
    size_t n_pieces;            /* one, or one for each matrix */
    unsigned steps;
    size_t head_size;  /* for PUNA_INTERLEAVE_HEADS */
    puna_bands *bands; /* for PUNA_TRANSPOSE */
} puna_view;

/* The dimensions that each piece must have. */
void puna_view_stored_dims(const puna_view *view, uint64_t dims[PUNA_MAX_RANK]);

/* Sets the tensor's `mapped`, `read` and `origin`, once the rest is filled in. The view must not move afterwards. */
void puna_view_finish(puna_view *view);
