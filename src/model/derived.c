#include "model/derived.h"

#include <string.h>

/* Element (r, c) goes to r * row_step + c * col_step. */
static float *decode(puna_builder *b, const puna_tensor *matrix, size_t row_step, size_t col_step) {
    float *floats = puna_new(b, matrix->rows * matrix->cols * sizeof *floats);
    float *row = puna_malloc(matrix->cols, sizeof *row);
    void *blocks = puna_malloc(puna_row_bytes(matrix->type, matrix->cols), 1);
    if (!row || !blocks) PUNA_BUILD(b, puna_fail_memory(b->err));
    for (size_t r = 0; r < matrix->rows; r++) {
        PUNA_BUILD(b,
                   matrix->read(matrix, (puna_slice){.first_row = r, .rows = 1, .cols = matrix->cols}, blocks, b->err));
        if (!puna_builder_ok(b)) break;
        puna_type_of(matrix->type)->decode(row, blocks, matrix->cols);
        for (size_t c = 0; c < matrix->cols; c++) floats[r * row_step + c * col_step] = row[c];
    }
    puna_free(row);
    puna_free(blocks);
    return puna_builder_ok(b) ? floats : NULL;
}

float *puna_read_floats(puna_builder *b, const puna_tensor *matrix) {
    return puna_builder_ok(b) ? decode(b, matrix, matrix->cols, 1) : NULL;
}

static puna_status read_copy(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    (void)err;
    const float *first = (const float *)tensor->origin + slice.first_row * tensor->cols + slice.first_col;
    for (size_t r = 0; r < slice.rows; r++)
        memcpy((float *)into + r * slice.cols, first + r * tensor->cols, slice.cols * sizeof *first);
    return PUNA_OK;
}

const puna_tensor *puna_transposed(puna_builder *b, const puna_tensor *matrix) {
    puna_tensor *copy = puna_new(b, sizeof *copy);
    if (!copy) return NULL;
    *copy = (puna_tensor){.name = matrix->name,
                          .type = PUNA_F32,
                          .cols = matrix->rows,
                          .rows = matrix->cols,
                          .count = 1,
                          .read = read_copy,
                          .origin = decode(b, matrix, 1, matrix->rows)};
    return copy;
}

typedef struct {
    puna_tensor tensor;
    const puna_tensor *original;
    const size_t *from;
} reordering;

static puna_status read_reordered(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    const reordering *view = tensor->origin;
    const size_t row_bytes = puna_row_bytes(tensor->type, slice.cols);
    for (size_t r = 0; r < slice.rows; r++) {
        const puna_slice row = {view->from[slice.first_row + r], 1, slice.first_col, slice.cols};
        PUNA_TRY(view->original->read(view->original, row, (uint8_t *)into + r * row_bytes, err));
    }
    return PUNA_OK;
}

const puna_tensor *puna_reordered_rows(puna_builder *b, const puna_tensor *matrix, const size_t *from) {
    reordering *view = puna_new(b, sizeof *view);
    if (!view) return NULL;
    *view = (reordering){*matrix, matrix, from};
    view->tensor.mapped = NULL;
    view->tensor.read = read_reordered;
    view->tensor.origin = view;
    return &view->tensor;
}
