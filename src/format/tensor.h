/* A weight matrix as back ends get it, whatever file and recipe it comes from. */
#pragma once

#include "quant/type.h"

/* Columns are cut on block boundaries. */
typedef struct {
    size_t first_row, rows, first_col, cols;
} puna_slice;

/* `count` matrices (experts) of `rows` outputs by `cols` inputs. Its canonical form is GGUF's: row after row of
 * blocks. Slices number the rows through all the matrices. */
typedef struct puna_tensor puna_tensor;
struct puna_tensor {
    const char *name; /* GGUF's */
    puna_type type;
    size_t cols, rows, count;
    /* The canonical bytes, if a mapped file holds them as they are; else NULL. Touching them makes them
     * resident, so whoever keeps a copy calls `read` instead. */
    const void *mapped;
    /* Writes the slice in canonical form, converting as needed. Safe from any thread. */
    puna_status (*read)(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err);
    const void *origin; /* for `read` */
    size_t mapped_gap;  /* bytes in `mapped` from the end of one matrix to the start of the next */
};

static inline size_t puna_tensor_bytes(const puna_tensor *t) {
    return puna_row_bytes(t->type, t->cols) * t->rows * t->count;
}
