/* Parts of weights. Nothing is read until a back end loads them. Results lie in the arena, and are the original where
 * the part is all of it. When memory runs out they are the original too, and `failed` is set. */
#pragma once

#include "graph/op.h"
#include "split/columns.h"

typedef struct {
    puna_arena *arena;
    bool failed;
} puna_slicer;

/* Of each of the tensor's matrices. Columns are cut on block boundaries. */
const puna_tensor *puna_slice_rows(puna_slicer *s, const puna_tensor *whole, const puna_columns *rows);
const puna_tensor *puna_slice_columns(puna_slicer *s, const puna_tensor *whole, const puna_columns *columns);
const puna_tensor *puna_slice_matrices(puna_slicer *s, const puna_tensor *whole, const puna_columns *matrices);

/* Some columns of a table of `rows` by `width`, which may be NULL. */
const float *puna_slice_table(puna_slicer *s, const float *table, size_t rows, size_t width,
                              const puna_columns *columns);
