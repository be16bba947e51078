/* Some rows of a fused matrix as a matrix of their own, in any weight type and without a copy. */
#pragma once

#include "model/builder.h"

/* Of every `period` rows, the `rows` from `first` on. */
typedef struct {
    int first, rows;
    int period;   /* divides a matrix's rows; zero: all of them */
    bool stacked; /* each period gives a matrix, as a HEAD_MATMUL wants */
} puna_row_pick;

/* The result keeps the name of the whole. */
const puna_tensor *puna_tensor_rows(puna_builder *b, const puna_tensor *whole, puna_row_pick pick);
/* With the same elements of the bias. */
puna_linear puna_linear_rows(puna_builder *b, puna_linear whole, puna_row_pick pick);
/* NULL unless the tensor was made by puna_tensor_rows. */
const puna_tensor *puna_rows_whole(const puna_tensor *picked);
/* Which row of that whole this one is. Both count through all matrices. */
size_t puna_rows_origin(const puna_tensor *picked, size_t row);
