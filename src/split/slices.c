#include "split/slices.h"

#include <string.h>

#include "base/error.h"

typedef struct {
    puna_tensor tensor;
    const puna_tensor *whole;
    puna_columns kept;
} view;

/* Reads the rows in stretches that are consecutive in the whole too. `period` rows of the whole hold one set. */
static puna_status read_kept_rows(const puna_tensor *tensor, size_t period, puna_slice slice, uint8_t *into,
                                  puna_error *err) {
    const view *v = tensor->origin;
    const size_t kept = puna_columns_count(&v->kept), end = slice.first_row + slice.rows;
    for (size_t row = slice.first_row; row < end; row += slice.rows) {
        const size_t within = puna_columns_at(&v->kept, row % kept);
        const puna_extent *span = v->kept.spans;
        while (span->end <= within) span++;
        slice.first_row = row / kept * period + within;
        slice.rows = PUNA_MIN(span->end - within, end - row);
        PUNA_TRY(v->whole->read(v->whole, slice, into, err));
        into += slice.rows * puna_row_bytes(tensor->type, slice.cols);
    }
    return PUNA_OK;
}

static puna_status read_rows(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    return read_kept_rows(tensor, ((const view *)tensor->origin)->whole->rows, slice, into, err);
}

static puna_status read_matrices(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    return read_kept_rows(tensor, 0, slice, into, err);
}

/* Whole rows are read and then cut, since a call to the system for each piece of a row costs more than the copy. */
static puna_status read_columns(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    enum { BUFFER_BYTES = 256 << 10 };
    const view *v = tensor->origin;
    const size_t whole_bytes = puna_row_bytes(tensor->type, v->whole->cols);
    const size_t most = PUNA_MIN(PUNA_CEIL_DIV(BUFFER_BYTES, whole_bytes), slice.rows);
    uint8_t *buffer = puna_malloc(most, whole_bytes), *to = into;
    puna_status status = buffer ? PUNA_OK : puna_fail_memory(err);
    for (size_t row = 0; row < slice.rows && status == PUNA_OK; row++) {
        const puna_slice rows = {slice.first_row + row, PUNA_MIN(most, slice.rows - row), 0, v->whole->cols};
        if (row % most == 0) status = v->whole->read(v->whole, rows, buffer, err);
        size_t place = 0;
        for (const puna_extent *span = v->kept.spans; status == PUNA_OK && span < v->kept.spans + v->kept.n_spans;
             span++) {
            const size_t from = PUNA_MAX(place, slice.first_col), skipped = from - place;
            place += span->end - span->first;
            const size_t end = PUNA_MIN(place, slice.first_col + slice.cols);
            const size_t bytes = from < end ? puna_row_bytes(tensor->type, end - from) : 0;
            if (bytes)
                memcpy(to, buffer + row % most * whole_bytes + puna_row_bytes(tensor->type, span->first + skipped),
                       bytes);
            to += bytes;
        }
    }
    puna_free(buffer);
    return status;
}

static view *new_view(puna_slicer *s, const puna_tensor *whole, const puna_columns *kept) {
    view *v = puna_arena_alloc(s->arena, 1, sizeof *v);
    s->failed |= !v;
    if (!v) return NULL;
    *v = (view){*whole, whole, *kept};
    v->tensor.mapped = NULL;
    v->tensor.mapped_gap = 0;
    v->tensor.origin = v;
    return v;
}

const puna_tensor *puna_slice_rows(puna_slicer *s, const puna_tensor *whole, const puna_columns *rows) {
    const size_t count = puna_columns_count(rows);
    view *v = whole && count < whole->rows ? new_view(s, whole, rows) : NULL;
    if (!v) return whole;
    v->tensor.rows = count;
    v->tensor.read = read_rows;
    if (!whole->mapped || rows->n_spans > 1) return &v->tensor;
    const size_t row_bytes = puna_row_bytes(whole->type, whole->cols);
    v->tensor.mapped = (const uint8_t *)whole->mapped + rows->spans[0].first * row_bytes;
    if (whole->count > 1) v->tensor.mapped_gap = whole->mapped_gap + (whole->rows - count) * row_bytes;
    return &v->tensor;
}

const puna_tensor *puna_slice_columns(puna_slicer *s, const puna_tensor *whole, const puna_columns *columns) {
    view *v = puna_columns_count(columns) < whole->cols ? new_view(s, whole, columns) : NULL;
    if (!v) return whole;
    v->tensor.cols = puna_columns_count(columns);
    v->tensor.read = read_columns;
    return &v->tensor;
}

const puna_tensor *puna_slice_matrices(puna_slicer *s, const puna_tensor *whole, const puna_columns *matrices) {
    if (!whole || puna_columns_count(matrices) == whole->count) return whole;
    const puna_columns rows = puna_columns_from_units(matrices, whole->rows);
    view *v = new_view(s, whole, &rows);
    if (!v) return whole;
    v->tensor.count = puna_columns_count(matrices);
    v->tensor.read = read_matrices;
    if (!whole->mapped || matrices->n_spans > 1) return &v->tensor;
    const size_t stride = whole->rows * puna_row_bytes(whole->type, whole->cols) + whole->mapped_gap;
    v->tensor.mapped = (const uint8_t *)whole->mapped + matrices->spans[0].first * stride;
    v->tensor.mapped_gap = whole->mapped_gap;
    return &v->tensor;
}

const float *puna_slice_table(puna_slicer *s, const float *table, size_t rows, size_t width,
                              const puna_columns *columns) {
    const size_t count = puna_columns_count(columns);
    if (!table || count == width) return table;
    if (rows == 1 && columns->n_spans == 1) return table + columns->spans[0].first;
    float *out = puna_arena_alloc(s->arena, rows * count, sizeof *out);
    s->failed |= !out;
    if (!out) return table;
    for (size_t i = 0; i < rows * count; i++) out[i] = table[i / count * width + puna_columns_at(columns, i % count)];
    return out;
}
