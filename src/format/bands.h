/* Reads the columns of a stored matrix. One column would cost a read from the file for each weight, so a few bands
 * of neighbouring columns are kept, already transposed. Safe from any thread. */
#pragma once

#include "format/catalog.h"

typedef struct puna_bands puna_bands;

puna_bands *puna_bands_create(void); /* NULL when out of memory */
void puna_bands_free(puna_bands *bands);

/* One matrix within a stored tensor. */
typedef struct {
    const puna_stored *tensor;
    uint64_t first_weight;
    size_t width, height;
} puna_matrix_place;

puna_status puna_bands_read(puna_bands *bands, puna_matrix_place matrix, size_t column, float *into, puna_error *err);
