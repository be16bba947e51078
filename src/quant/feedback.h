/* Lets the later columns of a row make up for the rounding of the earlier ones.
 *
 * Inputs are correlated, so errors in different columns can cancel. With the inputs' second moments taken as
 * D + U U', a diagonal and a few directions, a row's errors e cost e'D e + |U'e|^2. After each strip of columns, the
 * rest of the row moves by just what makes that least, given the U'e so far. */
#pragma once

#include "quant/directions.h"
#include "quant/type.h"

typedef struct puna_feedback puna_feedback;

/* `importance` is the whole diagonal, and `directions` are the PUNA_DIRECTIONS rows of U'. NULL when out of memory. */
puna_feedback *puna_feedback_create(const puna_type_info *type, size_t cols, const float *importance,
                                    const float *directions);
/* As puna_encode_rows. */
void puna_feedback_encode(const puna_feedback *feedback, void *blocks, const float *weights, size_t rows);
void puna_feedback_free(puna_feedback *feedback);
