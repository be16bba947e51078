/* The ops on several residual streams. */
#include <math.h>

#include "backend/ref/ops.h"

void puna_ref_mix_streams(const puna_mix_streams_op *op, puna_ref_operands io) {
    const size_t size = io.in_width / (size_t)op->in_streams;
    for (size_t t = 0; t < io.rows; t++) {
        for (size_t at = 0; at < io.out_width; at++) {
            double sum = 0;
            for (size_t i = 0; i < (size_t)op->in_streams; i++) {
                const size_t weight = t * io.second_width + (size_t)op->first + i * (size_t)op->out_streams + at / size;
                sum += (io.second ? io.second[weight] : 1.0) * io.in[t * io.in_width + i * size + at % size];
            }
            io.out[t * io.out_width + at] = (float)sum;
        }
    }
}

/* Divides each line by its sum. A line's elements are `step` apart, and lines start `gap` apart. */
static void balance(double *matrix, size_t n, size_t gap, size_t step, double eps) {
    for (size_t line = 0; line < n; line++) {
        double sum = eps;
        for (size_t i = 0; i < n; i++) sum += matrix[line * gap + i * step];
        for (size_t i = 0; i < n; i++) matrix[line * gap + i * step] /= sum;
    }
}

static void make_doubly_stochastic(const puna_stream_weights_op *op, double *matrix) {
    const size_t n = (size_t)op->streams;
    for (double *row = matrix; row < matrix + n * n; row += n) {
        double highest = row[0];
        for (size_t i = 0; i < n; i++) highest = fmax(highest, row[i]);
        for (size_t i = 0; i < n; i++) row[i] = exp(row[i] - highest);
    }
    balance(matrix, n, n, 1, 0);
    for (size_t i = 0; i < n * n; i++) matrix[i] += op->eps;
    for (int round = 0; round < op->rounds; round++) {
        if (round) balance(matrix, n, n, 1, op->eps);
        balance(matrix, n, 1, n, op->eps);
    }
}

void puna_ref_stream_weights(const puna_stream_weights_op *op, puna_ref_operands io) {
    const size_t n = (size_t)op->streams, width = io.out_width;
    for (size_t t = 0; t < io.rows; t++) {
        double x[(2 + PUNA_MAX_STREAMS) * PUNA_MAX_STREAMS] = {0};
        for (size_t i = 0; i < width; i++) x[i] = (double)op->scales[i] * io.in[t * width + i] + op->bias[i];
        for (size_t i = 0; i < n; i++) {
            x[i] = puna_ref_activate(PUNA_ACT_SIGMOID, x[i]) + op->eps;
            x[n + i] = 2 * puna_ref_activate(PUNA_ACT_SIGMOID, x[n + i]);
        }
        if (width > n) make_doubly_stochastic(op, x + 2 * n);
        for (size_t i = 0; i < width; i++) io.out[t * width + i] = (float)x[i];
    }
}
