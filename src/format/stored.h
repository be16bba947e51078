/* Reads a stored tensor as one run of weights, whatever its encoding. Safe from any thread. */
#pragma once

#include "format/catalog.h"

/* As blocks of the tensor's type, on whose edges the range lies. */
puna_status puna_stored_blocks(const puna_stored *tensor, uint64_t first, size_t count, void *into, puna_error *err);
/* Any range. */
puna_status puna_stored_floats(const puna_stored *tensor, uint64_t first, size_t count, float *into, puna_error *err);
