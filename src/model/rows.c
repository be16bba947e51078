#include "model/rows.h"

typedef struct {
    puna_tensor tensor;
    const puna_tensor *whole;
    size_t first, run, period;
} row_view;

static size_t whole_row(const row_view *view, size_t row) {
    return row / view->run * view->period + view->first + row % view->run;
}

static puna_status read_rows(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    const row_view *view = tensor->origin;
    const size_t row_bytes = puna_row_bytes(tensor->type, slice.cols);
    puna_slice part = slice;
    for (size_t done = 0; done < slice.rows; done += part.rows) {
        const size_t row = slice.first_row + done;
        part.first_row = whole_row(view, row);
        part.rows = PUNA_MIN(slice.rows - done, view->run - row % view->run);
        PUNA_TRY(view->whole->read(view->whole, part, (uint8_t *)into + done * row_bytes, err));
    }
    return PUNA_OK;
}

const puna_tensor *puna_tensor_rows(puna_builder *b, const puna_tensor *whole, puna_row_pick pick) {
    row_view *view = puna_new(b, sizeof *view);
    if (!view) return NULL;
    *view = (row_view){*whole, whole, (size_t)pick.first, (size_t)pick.rows,
                       pick.period ? (size_t)pick.period : whole->rows};
    puna_tensor *tensor = &view->tensor;
    const size_t periods = whole->rows / view->period;
    tensor->rows = view->run * (pick.stacked ? 1 : periods);
    tensor->count = whole->count * (pick.stacked ? periods : 1);
    const size_t row_bytes = puna_row_bytes(whole->type, whole->cols);
    const bool is_run_a_matrix = whole->mapped && !whole->mapped_gap && periods == 1;
    tensor->mapped = is_run_a_matrix ? (const uint8_t *)whole->mapped + view->first * row_bytes : NULL;
    tensor->mapped_gap = tensor->count > 1 ? (view->period - view->run) * row_bytes : 0;
    tensor->read = read_rows;
    tensor->origin = view;
    return tensor;
}

puna_linear puna_linear_rows(puna_builder *b, puna_linear whole, puna_row_pick pick) {
    puna_linear part = whole;
    part.weight = puna_tensor_rows(b, whole.weight, pick);
    if (!part.weight || !whole.bias) return part;
    const size_t count = part.weight->rows * part.weight->count;
    float *bias = puna_new_vector(b, (int)count);
    for (size_t i = 0; bias && i < count; i++) bias[i] = whole.bias[whole_row(part.weight->origin, i)];
    part.bias = bias;
    return part;
}

const puna_tensor *puna_rows_whole(const puna_tensor *picked) {
    return picked->read == read_rows ? ((const row_view *)picked->origin)->whole : NULL;
}

size_t puna_rows_origin(const puna_tensor *picked, size_t row) { return whole_row(picked->origin, row); }
