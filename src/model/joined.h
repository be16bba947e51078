/* Two matrices as one, without a copy. */
#pragma once

#include "model/builder.h"

/* The rows of `top`, then those of `bottom`, which has the same type and width. The result keeps the name of `top`. */
const puna_tensor *puna_join_rows(puna_builder *b, const puna_tensor *top, const puna_tensor *bottom);
/* False unless the tensor was made by puna_join_rows. */
bool puna_joined_parts(const puna_tensor *tensor, const puna_tensor **top, const puna_tensor **bottom);
