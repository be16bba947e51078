/* The ops on several residual streams. */
#include <string.h>

#include "backend/cpu/ops.h"

void puna_cpu_mix_streams(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const size_t n_in = (size_t)op->mix_streams.in_streams, n_out = (size_t)op->mix_streams.out_streams;
    const size_t size = puna_value_width(program, op->in) / n_in;
    for (puna_share share = {.total = rows * n_out, .most = SIZE_MAX}; puna_share_next(worker, &share);) {
        for (size_t unit = share.begin; unit < share.end; unit++) {
            const size_t row = unit / n_out,
                         first = row * puna_value_width(program, op->second) + (size_t)op->mix_streams.first;
            float *restrict out = puna_value_data(program, op->out) + unit * size;
            if (op->residual)
                memcpy(out, puna_value_data(program, op->residual) + unit * size, size * sizeof *out);
            else
                memset(out, 0, size * sizeof *out);
            for (size_t i = 0; i < n_in; i++) {
                const float *restrict in = puna_value_data(program, op->in) + (row * n_in + i) * size;
                const float weight =
                    op->second ? puna_value_data(program, op->second)[first + i * n_out + unit % n_out] : 1;
                for (size_t c = 0; c < size; c++) out[c] += weight * in[c];
            }
        }
    }
}

static void divide_by_sum(float *x, size_t n, size_t step, float eps) {
    float sum = eps;
    for (size_t i = 0; i < n; i++) sum += x[i * step];
    for (size_t i = 0; i < n; i++) x[i * step] /= sum;
}

static void weigh_streams(const puna_stream_weights_op *op, const float *in, size_t width, float *out) {
    const size_t n = (size_t)op->streams;
    for (size_t i = 0; i < width; i++) {
        const float x = op->scales[i] * in[i] + op->bias[i];
        out[i] = i < n ? puna_sigmoid(x) + op->eps : i < 2 * n ? 2 * puna_sigmoid(x) : x;
    }
    if (width == n) return;
    float *matrix = out + 2 * n;
    for (float *row = matrix; row < matrix + n * n; row += n) {
        float highest = row[0];
        for (size_t i = 1; i < n; i++) highest = PUNA_MAX(highest, row[i]);
        for (size_t i = 0; i < n; i++) row[i] = expf(row[i] - highest);
        divide_by_sum(row, n, 1, 0);
        for (size_t i = 0; i < n; i++) row[i] += op->eps;
    }
    for (int round = 0; round < op->rounds; round++) {
        for (size_t row = 0; round && row < n; row++) divide_by_sum(matrix + row * n, n, 1, op->eps);
        for (size_t column = 0; column < n; column++) divide_by_sum(matrix + column, n, n, op->eps);
    }
}

void puna_cpu_stream_weights(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const size_t width = puna_value_width(program, op->in);
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);)
        for (size_t r = share.begin; r < share.end; r++)
            weigh_streams(&op->stream_weights, puna_value_data(program, op->in) + r * width, width,
                          puna_value_data(program, op->out) + r * width);
}
