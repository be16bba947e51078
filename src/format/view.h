/* Presents stored tensors as one puna_tensor, rearranged and converted as it is read. */
#pragma once

#include "format/arrangement.h"
#include "format/bands.h"
#include "format/tensor.h"

typedef struct {
    puna_tensor tensor;
    uint64_t dims[PUNA_MAX_RANK]; /* as a GGUF file gives them */
    const puna_stored **pieces;   /* of one type */
    size_t n_pieces;              /* one, or one for each matrix */
    puna_arrangement layout;      /* of each matrix */
    puna_bands *bands;            /* NULL unless it is stored transposed */
    bool may_hold_integers;
} puna_view;

/* The dimensions that each piece must have. */
void puna_view_stored_dims(const puna_view *view, uint64_t dims[PUNA_MAX_RANK]);

/* The type that shows its values without loss. */
const puna_type_info *puna_view_exact_type(const puna_view *view);

/* Sets the tensor's `mapped`, `read` and `origin`, once the rest is filled in. The view must not move afterwards. */
void puna_view_finish(puna_view *view);
