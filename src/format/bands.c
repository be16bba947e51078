#include "format/bands.h"

#include <string.h>

#include "base/thread.h"

enum { SLOTS = 4, BAND_COLUMNS = 256, TILE_ROWS = 16 };

typedef struct {
    puna_mutex *lock;
    const puna_stored *matrix; /* NULL: empty */
    size_t first_column;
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

static puna_status load(band *b, const puna_stored *matrix, size_t first_column, puna_error *err) {
    const size_t width = matrix->dims[0], height = matrix->dims[1], weight_bytes = matrix->type->block_bytes;
    const size_t columns = PUNA_MIN(BAND_COLUMNS, width - first_column);
    b->matrix = NULL;
    if (!PUNA_RESERVE(b->columns, b->capacity, columns * height)) return puna_fail_memory(err);

    for (size_t top = 0; top < height; top += TILE_ROWS) {
        const size_t rows = PUNA_MIN(TILE_ROWS, height - top);
        float raw[BAND_COLUMNS], tile[TILE_ROWS][BAND_COLUMNS];
        for (size_t r = 0; r < rows; r++) {
            const uint64_t offset = matrix->offset + ((top + r) * width + first_column) * weight_bytes;
            PUNA_TRY(puna_file_read(matrix->file, offset, raw, columns * weight_bytes, err));
            matrix->type->decode(tile[r], raw, columns);
        }
        for (size_t c = 0; c < columns; c++)
            for (size_t r = 0; r < rows; r++) b->columns[c * height + top + r] = tile[r][c];
    }
    b->matrix = matrix;
    b->first_column = first_column;
    return PUNA_OK;
}

puna_status puna_bands_read(puna_bands *bands, const puna_stored *matrix, size_t column, size_t first, size_t count,
                            float *into, puna_error *err) {
    /* Neighbouring bands, and neighbouring tensors, take different slots. */
    band *b = &bands->slots[((uintptr_t)matrix / sizeof *matrix + column / BAND_COLUMNS) % SLOTS];
    const size_t within = column % BAND_COLUMNS;
    puna_mutex_lock(b->lock);
    const bool present = b->matrix == matrix && b->first_column == column - within;
    const puna_status status = present ? PUNA_OK : load(b, matrix, column - within, err);
    if (status == PUNA_OK) memcpy(into, b->columns + within * matrix->dims[1] + first, count * sizeof *into);
    puna_mutex_unlock(b->lock);
    return status;
}
