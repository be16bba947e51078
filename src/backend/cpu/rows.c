/* Ops that treat each row alone: embed, select_rows, norm and elementwise. */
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

float puna_mean_square(const float *x, size_t n) { return mean_of(x, n, 0, true); }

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

static void add_residual(const puna_program *program, const puna_op *op, size_t first, size_t count) {
    if (!op->residual) return;
    float *restrict out = puna_value_data(program, op->out) + first;
    const float *restrict residual = puna_value_data(program, op->residual) + first;
    for (size_t i = 0; i < count; i++) out[i] += residual[i];
}

void puna_cpu_norm(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const size_t width = puna_value_width(program, op->in), first = (size_t)op->columns.first;
    const size_t count = op->columns.count ? (size_t)op->columns.count : width;
    const size_t group = op->columns.group ? (size_t)op->columns.group : count;
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);) {
        for (size_t r = share.begin; r < share.end; r++) {
            const float *in = puna_value_data(program, op->in) + r * width;
            float *out = puna_value_data(program, op->out) + r * width;
            if (count < width) memcpy(out, in, width * sizeof *in);
            for (size_t at = 0; at < count; at += group) {
                const puna_norm part = puna_norm_from(op->norm, at);
                puna_norm_row(&part, out + first + at, in + first + at, group);
            }
            add_residual(program, op, r * width, width);
        }
    }
}

static void scale_floats(float *restrict out, const float *restrict x, float scale, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] * scale;
}

enum { PIECE = 2048 };

static void clamp_and_scale(const puna_elementwise_op *op, float *values, size_t n) {
    const float least = op->least, most = op->most, scale = puna_scale_of(op->in_scale);
    for (size_t i = 0; i < n; i++) {
        const float raised = PUNA_MAX(least, values[i]);
        values[i] = PUNA_MIN(most, raised) * scale;
    }
}

/* All the factors are applied in one pass. */
static void write_terms(const puna_program *program, const puna_op *op, size_t row, size_t first, size_t n,
                        float *restrict out) {
    const puna_elementwise_op *args = &op->elementwise;
    const float *in = puna_value_data(program, op->in) + row * puna_value_width(program, op->in) + args->first;
    const float *x = args->spread > 1 ? in : in + first;
    float in_scale = puna_scale_of(args->in_scale), activated[PIECE];
    const bool clamps = args->least < args->most;
    if (args->spread > 1 || args->act != PUNA_ACT_NONE || clamps) {
        if (clamps) in_scale = 1;
        if (args->spread > 1)
            for (size_t i = 0; i < n; i++) activated[i] = in[(uint32_t)(first + i) / (uint32_t)args->spread] * in_scale;
        else
            scale_floats(activated, x, in_scale, n);
        if (clamps) clamp_and_scale(args, activated, n);
        if (args->act != PUNA_ACT_NONE) program->floats.activate(args->act, 0, activated, NULL, n);
        x = activated;
        in_scale = 1;
    }

    const float scale = puna_scale_of(args->scale);
    if (op->second) {
        const float *second =
            puna_value_data(program, op->second) + row * puna_value_width(program, op->second) + args->second_first;
        for (size_t i = 0; i < n; i++) out[i] = x[i] * in_scale * second[first + i] * scale;
    } else {
        for (size_t i = 0; i < n; i++) out[i] = x[i] * in_scale * scale;
    }
}

static void elementwise_piece(const puna_program *program, const puna_op *op, size_t row, size_t first, size_t n) {
    const size_t at = row * puna_value_width(program, op->out) + first;
    float *out = puna_value_data(program, op->out) + at;
    const size_t start = (size_t)op->elementwise.out_first, count = (size_t)op->elementwise.count;
    const size_t from = PUNA_MAX(first, start), to = count ? PUNA_MIN(first + n, start + count) : first + n;
    if (count) memset(out, 0, n * sizeof *out);
    if (from < to) write_terms(program, op, row, from - start, to - from, out + (from - first));
    add_residual(program, op, at, n);
}

void puna_cpu_elementwise(puna_worker *worker, const puna_op *op, size_t rows) {
    const size_t width = puna_value_width(worker->program, op->out), pieces = PUNA_CEIL_DIV(width, PIECE);
    for (puna_share share = {.total = rows * pieces, .most = SIZE_MAX}; puna_share_next(worker, &share);) {
        for (size_t unit = share.begin; unit < share.end; unit++) {
            const size_t first = unit % pieces * PIECE;
            elementwise_piece(worker->program, op, unit / pieces, first, PUNA_MIN(PIECE, width - first));
        }
    }
}

void puna_cpu_gate(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const size_t stretches = (size_t)op->gate.stretches, size = puna_value_width(program, op->out) / stretches;
    for (puna_share share = {.total = rows * stretches, .most = SIZE_MAX}; puna_share_next(worker, &share);) {
        for (size_t at = share.begin * size; at < share.end * size; at += size) {
            const float *gates = puna_value_data(program, op->in) + 2 * at;
            float *out = memcpy(puna_value_data(program, op->out) + at, gates, size * sizeof *out);
            program->floats.activate(op->gate.act, op->gate.limit, out, gates + size, size);
            add_residual(program, op, at, size);
        }
    }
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

static void add_row(puna_worker *worker, const puna_tensor *table, int32_t row, float *out) {
    if (!table) return;
    look_up(worker, table, row, worker->row);
    for (size_t i = 0; i < table->cols; i++) out[i] += worker->row[i];
}

void puna_cpu_embed(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_batch *batch = worker->program->batch;
    const size_t width = puna_value_width(worker->program, op->out);
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);) {
        for (size_t r = share.begin; r < share.end; r++) {
            float *out = puna_value_data(worker->program, op->out) + r * width;
            const puna_token token = op->embed.ignores_embeddings ? PUNA_MAX(batch->tokens[r], 0) : batch->tokens[r];
            if (token < 0) {
                const float *embeddings = puna_embeddings_part(batch, op->embed.part, width);
                memcpy(out, embeddings + (size_t)(-1 - token) * width, width * sizeof *out);
            } else if (!op->embed.table) {
                memset(out, 0, width * sizeof *out);
            } else {
                look_up(worker, op->embed.table, token, worker->row);
                scale_floats(out, worker->row, puna_scale_of(op->embed.scale), width);
            }
            add_row(worker, op->embed.positions, batch->positions[r].axis[0], out);
            add_row(worker, op->embed.segments, batch->positions[r].axis[1], out);
        }
    }
}
