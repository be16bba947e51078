#include "format/view.h"

#include <string.h>

#include "format/stored.h"

/* Weights converted at a time, unless one row is longer. */
enum { CHUNK_WEIGHTS = 16384 };

void puna_view_stored_dims(const puna_view *view, uint64_t dims[PUNA_MAX_RANK]) {
    const bool transposed = view->bands;
    dims[transposed] = view->layout.stored_cols;
    dims[!transposed] = view->layout.stored_rows;
    dims[2] = view->tensor.count / view->n_pieces;
    dims[3] = 1;
}

/* Where a row is stored, and how many of the `wanted` lie in one stretch from there. */
typedef struct {
    puna_matrix_place matrix;
    size_t row, run;
    uint64_t first_weight;
} place;

static place place_of(const puna_view *view, size_t row, size_t wanted, size_t cols) {
    const puna_arrangement *layout = &view->layout;
    const size_t rows = view->tensor.rows, matrix = row / rows, within = row % rows, *from = layout->row_from;
    const uint64_t start = matrix / view->n_pieces * layout->stored_rows * layout->stored_cols;
    place p = {{view->pieces[matrix % view->n_pieces], start, layout->stored_rows, layout->stored_cols},
               .row = from ? from[within] : within,
               .run = 1};
    p.first_weight = start + p.row * layout->stored_cols;
    const size_t most = cols == layout->stored_cols ? PUNA_MIN(wanted, rows - within) : 1;
    while (p.run < most && (!from || from[within + p.run] == p.row + p.run)) p.run++;
    return p;
}

/* Of a view whose columns lie as stored: in the stored type, or else as floats. */
static puna_status read_rows(const puna_view *view, puna_slice slice, bool as_floats, uint8_t *into, puna_error *err) {
    const size_t row_bytes = puna_row_bytes(as_floats ? PUNA_F32 : view->pieces[0]->type->type, slice.cols);
    for (size_t done = 0; done < slice.rows;) {
        const place p = place_of(view, slice.first_row + done, slice.rows - done, slice.cols);
        const uint64_t first = p.first_weight + slice.first_col;
        void *to = into + done * row_bytes;
        PUNA_TRY(as_floats ? puna_stored_floats(p.matrix.tensor, first, p.run * slice.cols, to, err)
                           : puna_stored_blocks(p.matrix.tensor, first, p.run * slice.cols, to, err));
        done += p.run;
    }
    return PUNA_OK;
}

static bool moves_columns(const puna_view *view) { return view->bands || view->layout.col_from; }

/* `whole` has room for a stored row. */
static puna_status gather_rows(const puna_view *view, puna_slice slice, float *whole, float *into, puna_error *err) {
    const size_t *from = view->layout.col_from;
    for (size_t r = 0; r < slice.rows; r++) {
        const place p = place_of(view, slice.first_row + r, 1, 0);
        PUNA_TRY(view->bands
                     ? puna_bands_read(view->bands, p.matrix, p.row, whole, err)
                     : puna_stored_floats(p.matrix.tensor, p.first_weight, view->layout.stored_cols, whole, err));
        for (size_t c = slice.first_col; c < slice.first_col + slice.cols; c++) *into++ = whole[from ? from[c] : c];
    }
    return PUNA_OK;
}

static bool changes_values(const puna_arrangement *layout) {
    return layout->transform || layout->scale != 1 || layout->offset != 0;
}

static void change_values(const puna_arrangement *layout, float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = (layout->transform ? layout->transform(values[i]) : values[i]) * layout->scale + layout->offset;
}

static puna_status read_converted(const puna_view *view, puna_slice slice, uint8_t *into, puna_error *err) {
    const puna_type_info *to = puna_type_of(view->tensor.type);
    const size_t most_rows = PUNA_CEIL_DIV(CHUNK_WEIGHTS, slice.cols), row_bytes = puna_row_bytes(to->type, slice.cols);
    float *floats = puna_malloc(most_rows * slice.cols + view->layout.stored_cols, sizeof *floats);
    if (!floats) return puna_fail_memory(err);
    puna_status status = PUNA_OK;
    puna_slice chunk = slice;
    for (size_t done = 0; done < slice.rows && status == PUNA_OK; done += chunk.rows) {
        chunk.first_row = slice.first_row + done;
        chunk.rows = PUNA_MIN(most_rows, slice.rows - done);
        status = moves_columns(view) ? gather_rows(view, chunk, floats + most_rows * slice.cols, floats, err)
                                     : read_rows(view, chunk, true, (uint8_t *)floats, err);
        if (status != PUNA_OK) break;
        if (changes_values(&view->layout)) change_values(&view->layout, floats, chunk.rows * slice.cols);
        for (size_t r = 0; r < chunk.rows; r++)
            to->encode(into + (done + r) * row_bytes, floats + r * slice.cols, slice.cols);
    }
    puna_free(floats);
    return status;
}

const puna_type_info *puna_view_exact_type(const puna_view *view) {
    const puna_type_info *stored = view->pieces[0]->type;
    const bool cuts_blocks =
        stored->block_weights > 1 && (moves_columns(view) || view->tensor.cols % stored->block_weights);
    return cuts_blocks || changes_values(&view->layout) ? puna_type_of(PUNA_F32) : stored;
}

static bool needs_conversion(const puna_view *view) {
    return view->pieces[0]->type->type != view->tensor.type || moves_columns(view) || changes_values(&view->layout);
}

static puna_status read_slice(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    const puna_view *view = tensor->origin;
    if (slice.cols == 0) return PUNA_OK;
    return needs_conversion(view) ? read_converted(view, slice, into, err) : read_rows(view, slice, false, into, err);
}

void puna_view_finish(puna_view *view) {
    const puna_stored *first = view->pieces[0];
    const puna_arrangement *layout = &view->layout;
    const bool is_whole = view->n_pieces == 1 && !layout->row_from && layout->stored_rows == view->tensor.rows &&
                          layout->stored_cols == view->tensor.cols;
    const bool is_in_file = first->file && first->encoding == PUNA_ENCODING_PLAIN && first->offset % sizeof(float) == 0;
    view->tensor.mapped = is_whole && is_in_file && !needs_conversion(view) ? first->file->data + first->offset : NULL;
    view->tensor.read = read_slice;
    view->tensor.origin = view;
}
