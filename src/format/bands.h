/* Reads the columns of a stored matrix. One column would cost a read from the file for each weight, so a few bands
 * of neighbouring columns are kept, already transposed. Safe from any thread. */
#pragma once

#include "format/catalog.h"

typedef struct puna_bands puna_bands;

puna_bands *puna_bands_create(void); /* NULL when out of memory */
void puna_bands_free(puna_bands *bands);

/* Gives `count` weights, from row `first` down, of a column of a two-dimensional tensor of floats. */
puna_status puna_bands_read(puna_bands *bands, const puna_stored *matrix, size_t column, size_t first, size_t count,
                            float *into, puna_error *err);
