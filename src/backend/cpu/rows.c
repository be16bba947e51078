/* Ops that treat each row alone: embed, select_rows and norm. */
#include <math.h>
#include <string.h>

#include "backend/cpu/ops.h"

enum { SUM_LANES = 16 }; /* independent sums, which compilers turn into vectors */

static float mean_of(const float *x, size_t n, float centre, bool squared) {
    float sums[SUM_LANES] = {0}, total = 0;
    size_t i = 0;
    for (; i + SUM_LANES <= n; i += SUM_LANES)
        for (size_t j = 0; j < SUM_LANES; j++) sums[j] += (x[i + j] - centre) * (squared ? x[i + j] - centre : 1);
    for (; i < n; i++) total += (x[i] - centre) * (squared ? x[i] - centre : 1);
    for (size_t j = 0; j < SUM_LANES; j++) total += sums[j];
    return total / (float)n;
}

void puna_norm_row(const puna_norm *norm, float *out, const float *x, size_t n) {
    if (norm->kind == PUNA_NORM_NONE) {
        memmove(out, x, n * sizeof *x);
        return;
    }
    const float centre = norm->kind == PUNA_NORM_LAYER ? mean_of(x, n, 0, false) : 0;
    const float scale = 1 / sqrtf(mean_of(x, n, centre, true) + norm->eps);
    const float *gain = norm->gain, *bias = norm->bias;
    for (size_t i = 0; i < n; i++) out[i] = (x[i] - centre) * scale * gain[i];
    if (bias)
        for (size_t i = 0; i < n; i++) out[i] += bias[i];
}

void puna_cpu_norm(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const size_t width = puna_value_width(program, op->in);
    const float *in = puna_value_data(program, op->in);
    float *out = puna_value_data(program, op->out);
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);)
        for (size_t r = share.begin; r < share.end; r++)
            puna_norm_row(&op->norm, out + r * width, in + r * width, width);
}

void puna_cpu_select_rows(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const size_t width = puna_value_width(program, op->in);
    const float *in = puna_value_data(program, op->in);
    float *out = puna_value_data(program, op->out);
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);)
        for (size_t r = share.begin; r < share.end; r++)
            memcpy(out + r * width, in + (size_t)program->batch->outputs[r] * width, width * sizeof *in);
}

/* Tables are not loaded: a row costs one small read from the file, and no memory. */
static void look_up(puna_worker *worker, const puna_tensor *table, int32_t row, float *out) {
    const puna_slice slice = {.first_row = (size_t)row, .rows = 1, .cols = table->cols};
    if (worker->error.status == PUNA_OK)
        worker->error.status = table->read(table, slice, worker->panel, &worker->error);
    puna_type_of(table->type)->decode(out, worker->panel, table->cols);
}

void puna_cpu_embed(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_batch *batch = worker->program->batch;
    const size_t width = op->embed.table->cols;
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);) {
        for (size_t r = share.begin; r < share.end; r++) {
            float *out = puna_value_data(worker->program, op->out) + r * width;
            if (batch->tokens[r] < 0)
                memcpy(out, batch->embeddings + (size_t)(-1 - batch->tokens[r]) * width, width * sizeof *out);
            else
                look_up(worker, op->embed.table, batch->tokens[r], out);
            if (!op->embed.positions) continue;
            look_up(worker, op->embed.positions, batch->positions[r].axis[0], worker->row);
            for (size_t i = 0; i < width; i++) out[i] += worker->row[i];
        }
    }
}
