#include "backend/cpu/inputs.h"

#include <math.h>
#include <string.h>

#include "backend/cpu/ops.h"

/* Of a row's mean magnitude. Normally distributed values err by a hundredth. */
#define COARSE_ERROR 0.0625

size_t puna_input_stride(const puna_tensor *weight) {
    const puna_form *form = puna_form_for(weight->type);
    const size_t bytes = weight->cols / (size_t)form->block_cols * puna_input_block_bytes(form);
    return (PUNA_CEIL_DIV(bytes + 1, LINE_BYTES) | 1) * LINE_BYTES; /* an odd count of lines spreads over cache sets */
}

/* The first of the matrices that takes the same inputs as number `i`. They share them. */
static int first_alike(const puna_matrix *matrices, int i) {
    const puna_layout *layout = puna_layout_of(matrices[i].tensor->type);
    for (int first = 0; first < i; first++) {
        const puna_layout *other = puna_layout_of(matrices[first].tensor->type);
        if (other->form == layout->form && other->zero == layout->zero) return first;
    }
    return i;
}

/* Rounding to a step errs by step / sqrt(12). NaN is never coarse. */
static bool is_coarse(const puna_form *form, const uint8_t *rounded, const float *x, size_t cols) {
    const size_t blocks = cols / (size_t)form->block_cols;
    float sums[GROUP_COLS] = {0};
    for (size_t i = 0; i < cols; i += GROUP_COLS)
        for (size_t j = 0; j < GROUP_COLS; j++) sums[j] += fabsf(x[i + j]);
    double magnitude = 0, steps = 0;
    for (size_t j = 0; j < GROUP_COLS; j++) magnitude += sums[j];
    for (size_t b = 0; b < blocks; b++) {
        const double step = puna_tail_of(form, rounded + b * puna_input_block_bytes(form))->scale;
        steps += step * step;
    }
    return sqrt(steps / (12 * (double)blocks)) > COARSE_ERROR * magnitude / (double)cols;
}

static void round_remainder(const puna_worker *worker, puna_type type, uint8_t *remainder, const uint8_t *rounded,
                            const float *x, size_t cols) {
    const puna_form *form = puna_form_for(type);
    const size_t block_cols = (size_t)form->block_cols;
    float lost[LARGE_BLOCK_COLS];
    for (size_t at = 0, col = 0; col < cols; col += block_cols, at += puna_input_block_bytes(form)) {
        const int8_t *q = (const int8_t *)rounded + at;
        const float scale = puna_tail_of(form, rounded + at)->scale;
        for (size_t i = 0; i < block_cols; i++) lost[i] = x[col + i] - scale * (float)q[i];
        worker->program->kernels.quantize(type, remainder + at, lost, block_cols);
    }
}

static void prepare_row(puna_worker *worker, const float *x, size_t row, const puna_norm *norm,
                        const puna_matrix *matrices, int n_matrices, const puna_inputs *inputs) {
    const size_t cols = matrices->tensor->cols;
    x += row * cols;
    if (norm->kind != PUNA_NORM_NONE) {
        puna_norm_row(norm, worker->row, x, cols);
        x = worker->row;
    }
    for (int i = 0; i < n_matrices; i++) {
        if (first_alike(matrices, i) != i) continue;
        const puna_type type = matrices[i].tensor->type;
        uint8_t *into = (uint8_t *)inputs[i].rows + row * inputs[i].stride;
        const puna_form *form = puna_form_for(type);
        if (form->shape == PUNA_SHAPE_FLOAT)
            memcpy(into, x, cols * sizeof *x);
        else
            worker->program->kernels.quantize(type, into, x, cols);
        const bool coarse = form->shape == PUNA_SHAPE_BYTE && is_coarse(form, into, x, cols);
        into[inputs[i].stride - 1] = coarse;
        if (coarse) round_remainder(worker, type, into + inputs[i].to_remainder, into, x, cols);
    }
}

void puna_prepare_inputs(puna_worker *worker, const float *x, size_t rows, const puna_norm *norm,
                         const puna_matrix *matrices, int n_matrices, puna_inputs *inputs) {
    size_t starts[PUNA_MAX_PARTS], bytes = 0;
    for (int i = 0; i < n_matrices; i++) {
        const int first = first_alike(matrices, i);
        inputs[i].stride = puna_input_stride(matrices[i].tensor);
        starts[i] = first == i ? bytes : starts[first];
        if (first == i) bytes += rows * inputs[i].stride;
    }
    /* When there is little to do, every thread does all of it, which saves a barrier. */
    const bool alone = bytes <= OWN_INPUT_BYTES;
    for (int i = 0; i < n_matrices; i++) {
        inputs[i].rows = (alone ? worker->own_inputs : worker->program->inputs) + starts[i];
        inputs[i].to_remainder = bytes;
    }
    if (alone) {
        for (size_t row = 0; row < rows; row++) prepare_row(worker, x, row, norm, matrices, n_matrices, inputs);
        return;
    }
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);)
        for (size_t row = share.begin; row < share.end; row++)
            prepare_row(worker, x, row, norm, matrices, n_matrices, inputs);
    puna_pool_barrier(worker->program->pool);
}
