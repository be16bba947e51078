/* Matrices made from others, where a file's form does not suit an op. All results belong to the graph. */
#pragma once

#include "model/builder.h"

/* The whole matrix, decoded. */
float *puna_read_floats(puna_builder *b, const puna_tensor *matrix);
/* A copy in F32, so for small matrices. */
const puna_tensor *puna_transposed(puna_builder *b, const puna_tensor *matrix);
/* Row r is the matrix's row from[r]. No copy is made, of either. */
const puna_tensor *puna_reordered_rows(puna_builder *b, const puna_tensor *matrix, const size_t *from);
