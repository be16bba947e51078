#include "model/joined.h"

typedef struct {
    puna_tensor tensor;
    const puna_tensor *top, *bottom;
} joined;

static puna_status read_joined(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    const joined *j = tensor->origin;
    puna_slice upper = slice, lower = slice;
    upper.rows = PUNA_MIN(slice.rows, j->top->rows - PUNA_MIN(slice.first_row, j->top->rows));
    if (upper.rows) PUNA_TRY(j->top->read(j->top, upper, into, err));
    lower.rows -= upper.rows;
    if (lower.rows == 0) return PUNA_OK;
    lower.first_row = slice.first_row + upper.rows - j->top->rows;
    return j->bottom->read(j->bottom, lower, (uint8_t *)into + upper.rows * puna_row_bytes(tensor->type, slice.cols),
                           err);
}

const puna_tensor *puna_join_rows(puna_builder *b, const puna_tensor *top, const puna_tensor *bottom) {
    joined *j = puna_new(b, sizeof *j);
    if (!j) return NULL;
    *j = (joined){*top, top, bottom};
    j->tensor.rows += bottom->rows;
    j->tensor.mapped = NULL;
    j->tensor.read = read_joined;
    j->tensor.origin = j;
    return &j->tensor;
}

bool puna_joined_parts(const puna_tensor *tensor, const puna_tensor **top, const puna_tensor **bottom) {
    if (tensor->read != read_joined) return false;
    const joined *j = tensor->origin;
    *top = j->top;
    *bottom = j->bottom;
    return true;
}
