#include "format/view.h"

#include <string.h>

/* Weights converted at a time, unless one row is longer. */
enum { CHUNK_WEIGHTS = 16384 };

static size_t stored_rows(const puna_view *view) {
    return view->tensor.rows * (view->steps & (PUNA_FIRST_HALF | PUNA_SECOND_HALF) ? 2 : 1);
}

void puna_view_stored_dims(const puna_view *view, uint64_t dims[PUNA_MAX_RANK]) {
    const bool transposed = view->steps & PUNA_TRANSPOSE;
    dims[transposed] = view->tensor.cols;
    dims[!transposed] = stored_rows(view);
    dims[2] = view->tensor.count / view->n_pieces;
    dims[3] = 1;
}

/* Where a row is stored, and how many rows lie in order from there. */
typedef struct {
    const puna_stored *piece;
    size_t row, run;
} place;

static place place_of(const puna_view *view, size_t row) {
    const size_t rows = view->tensor.rows, matrix = row / rows, within = row % rows;
    place p = {view->pieces[matrix % view->n_pieces], matrix / view->n_pieces * stored_rows(view) + within,
               rows - within};
    if (view->steps & PUNA_SECOND_HALF) p.row += rows;
    if (view->steps & PUNA_INTERLEAVE_HEADS) {
        const size_t i = within % view->head_size;
        p.row = p.row - i + i / 2 + i % 2 * (view->head_size / 2);
        p.run = 1;
    }
    return p;
}

/* In the stored type. */
static puna_status read_stored(const puna_view *view, puna_slice slice, uint8_t *into, puna_error *err) {
    const puna_type type = view->pieces[0]->type->type;
    const size_t stride = puna_row_bytes(type, view->tensor.cols), wanted = puna_row_bytes(type, slice.cols);
    for (size_t done = 0; done < slice.rows;) {
        const place p = place_of(view, slice.first_row + done);
        const size_t rows = wanted == stride ? PUNA_MIN(p.run, slice.rows - done) : 1;
        const uint64_t offset = p.piece->offset + p.row * stride + puna_row_bytes(type, slice.first_col);
        if (p.piece->file)
            PUNA_TRY(puna_file_read(p.piece->file, offset, into + done * wanted, rows * wanted, err));
        else
            memcpy(into + done * wanted, (const uint8_t *)p.piece->computed + offset, rows * wanted);
        done += rows;
    }
    return PUNA_OK;
}

/* `raw` has room for the slice in the stored type. */
static puna_status read_floats(const puna_view *view, puna_slice slice, void *raw, float *into, puna_error *err) {
    if (view->steps & PUNA_TRANSPOSE) {
        for (size_t r = 0; r < slice.rows; r++) {
            const place p = place_of(view, slice.first_row + r);
            PUNA_TRY(
                puna_bands_read(view->bands, p.piece, p.row, slice.first_col, slice.cols, into + r * slice.cols, err));
        }
        return PUNA_OK;
    }
    PUNA_TRY(read_stored(view, slice, raw, err));
    view->pieces[0]->type->decode(into, raw, slice.rows * slice.cols);
    return PUNA_OK;
}

static puna_status read_converted(const puna_view *view, puna_slice slice, uint8_t *into, puna_error *err) {
    const puna_type_info *from = view->pieces[0]->type, *to = puna_type_of(view->tensor.type);
    /* The stored blocks may be larger than those that the slice is cut on. */
    const size_t margin = slice.first_col % from->block_weights;
    puna_slice chunk = {.first_col = slice.first_col - margin,
                        .cols = PUNA_ROUND_UP(margin + slice.cols, from->block_weights)};
    const size_t most_rows = PUNA_CEIL_DIV(CHUNK_WEIGHTS, chunk.cols), row_bytes = puna_row_bytes(to->type, slice.cols);

    float *floats = puna_malloc(most_rows, chunk.cols * sizeof *floats + puna_row_bytes(from->type, chunk.cols));
    if (!floats) return puna_fail_memory(err);
    puna_status status = PUNA_OK;
    for (size_t done = 0; done < slice.rows && status == PUNA_OK; done += chunk.rows) {
        chunk.first_row = slice.first_row + done;
        chunk.rows = PUNA_MIN(most_rows, slice.rows - done);
        status = read_floats(view, chunk, floats + most_rows * chunk.cols, floats, err);
        for (size_t r = 0; r < chunk.rows && status == PUNA_OK; r++)
            to->encode(into + (done + r) * row_bytes, floats + r * chunk.cols + margin, slice.cols);
    }
    puna_free(floats);
    return status;
}

static bool needs_conversion(const puna_view *view) {
    return view->pieces[0]->type->type != view->tensor.type || (view->steps & PUNA_TRANSPOSE);
}

static puna_status read_slice(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    const puna_view *view = tensor->origin;
    if (slice.cols == 0) return PUNA_OK;
    return needs_conversion(view) ? read_converted(view, slice, into, err) : read_stored(view, slice, into, err);
}

void puna_view_finish(puna_view *view) {
    const puna_stored *first = view->pieces[0];
    const bool as_stored = view->n_pieces == 1 && !view->steps && !needs_conversion(view);
    if (as_stored && first->file && first->offset % sizeof(float) == 0)
        view->tensor.mapped = first->file->data + first->offset;
    view->tensor.read = read_slice;
    view->tensor.origin = view;
}
