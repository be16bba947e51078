#include "format/bands.h"

#include <string.h>

#include "base/thread.h"
#include "format/stored.h"

enum { SLOTS = 4, BAND_COLUMNS = 256, TILE_ROWS = 16 };

typedef struct {
    puna_mutex *lock;
    const puna_stored *tensor; /* NULL: empty */
    uint64_t first_weight;
    float *columns;
    size_t capacity;
} band;

struct puna_bands {
    band slots[SLOTS];
};

puna_bands *puna_bands_create(void) {
    puna_bands *bands = puna_calloc(1, sizeof *bands);
    for (int i = 0; bands && i < SLOTS; i++) {
        bands->slots[i].lock = puna_mutex_create();
        if (!bands->slots[i].lock) {
            puna_bands_free(bands);
            return NULL;
        }
    }
    return bands;
}

void puna_bands_free(puna_bands *bands) {
    if (!bands) return;
    for (int i = 0; i < SLOTS; i++) {
        puna_mutex_free(bands->slots[i].lock);
        puna_free(bands->slots[i].columns);
    }
    puna_free(bands);
}

static puna_status load(band *b, puna_matrix_place matrix, size_t first_column, puna_error *err) {
    const size_t height = matrix.height, columns = PUNA_MIN(BAND_COLUMNS, matrix.width - first_column);
    b->tensor = NULL;
    b->first_weight = matrix.first_weight + first_column;
    if (!PUNA_RESERVE(b->columns, b->capacity, columns * height)) return puna_fail_memory(err);

    for (size_t top = 0; top < height; top += TILE_ROWS) {
        const size_t rows = PUNA_MIN(TILE_ROWS, height - top);
        float tile[TILE_ROWS][BAND_COLUMNS];
        for (size_t r = 0; r < rows; r++)
            PUNA_TRY(
                puna_stored_floats(matrix.tensor, b->first_weight + (top + r) * matrix.width, columns, tile[r], err));
        for (size_t c = 0; c < columns; c++)
            for (size_t r = 0; r < rows; r++) b->columns[c * height + top + r] = tile[r][c];
    }
    b->tensor = matrix.tensor;
    return PUNA_OK;
}

puna_status puna_bands_read(puna_bands *bands, puna_matrix_place matrix, size_t column, float *into, puna_error *err) {
    /* Neighbouring bands, matrices and tensors take different slots. */
    const size_t number = matrix.first_weight / matrix.width / matrix.height + column / BAND_COLUMNS;
    band *b = &bands->slots[((uintptr_t)matrix.tensor / sizeof *matrix.tensor + number) % SLOTS];
    const size_t within = column % BAND_COLUMNS;
    puna_mutex_lock(b->lock);
    const bool present = b->tensor == matrix.tensor && b->first_weight == matrix.first_weight + column - within;
    const puna_status status = present ? PUNA_OK : load(b, matrix, column - within, err);
    if (status == PUNA_OK) memcpy(into, b->columns + within * matrix.height, matrix.height * sizeof *into);
    puna_mutex_unlock(b->lock);
    return status;
}
