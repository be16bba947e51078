/* What several ops share. */
#include <math.h>
#include <string.h>

#include "backend/ref/ops.h"

/* Four running sums, so that no addition waits for the one before it. */
double puna_ref_dot(const float *a, const float *b, size_t n) {
    double sums[4] = {0};
    size_t i = 0;
    for (; i + 4 <= n; i += 4)
        for (size_t lane = 0; lane < 4; lane++) sums[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < n; i++) sums[0] += (double)a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

void puna_ref_normalize(const puna_norm *norm, const float *x, size_t n, float *out) {
    if (norm->kind == PUNA_NORM_NONE) {
        memmove(out, x, n * sizeof *x);
        return;
    }
    double mean = 0, variance = 0;
    if (norm->kind == PUNA_NORM_LAYER)
        for (size_t i = 0; i < n; i++) mean += x[i] / (double)n;
    for (size_t i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)n;
    const double scale = 1 / sqrt(variance + norm->eps);
    for (size_t i = 0; i < n; i++)
        out[i] = (float)((x[i] - mean) * scale * norm->gain[i] + (norm->bias ? norm->bias[i] : 0));
}

double puna_ref_softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }

double puna_ref_activate(puna_activation act, double x) {
    const double sqrt_2_over_pi = 0.7978845608028654;
    switch (act) {
    case PUNA_ACT_SILU: return x / (1 + exp(-x));
    case PUNA_ACT_GELU_TANH: return x / 2 * (1 + tanh(sqrt_2_over_pi * (x + 0.044715 * x * x * x)));
    case PUNA_ACT_GELU: return x / 2 * erfc(-x / sqrt(2));
    case PUNA_ACT_RELU: return x < 0 ? 0 : x;
    case PUNA_ACT_RELU_SQUARED: return x < 0 ? 0 : x * x;
    case PUNA_ACT_SIGMOID: return 1 / (1 + exp(-x));
    case PUNA_ACT_TANH: return tanh(x);
    case PUNA_ACT_GPT_OSS: return x / (1 + exp(-1.702 * x));
    default: return x;
    }
}

float puna_ref_gate(puna_activation act, float limit, float gate, float up) {
    if (limit > 0) {
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
    }
    return (float)(puna_ref_activate(act, gate) * ((double)up + (act == PUNA_ACT_GPT_OSS)));
}

void puna_ref_decode_row(puna_ref_matrix matrix, size_t row, float *out) {
    matrix.type->decode(out, matrix.bytes + row * matrix.row_bytes, matrix.cols);
}

void puna_ref_project(puna_ref *ref, puna_ref_matrix matrix, const float *bias, const float *x, size_t n_rows,
                      float *out, size_t stride) {
    for (size_t r = 0; r < matrix.rows; r++) {
        puna_ref_decode_row(matrix, r, ref->row);
        for (size_t t = 0; t < n_rows; t++)
            out[t * stride + r] =
                (float)(puna_ref_dot(ref->row, x + t * matrix.cols, matrix.cols) + (bias ? bias[r] : 0));
    }
}
