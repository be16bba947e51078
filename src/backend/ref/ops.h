/* The parts of the reference's ops. */
#pragma once

#include "backend/ref/ref.h"

/* An op's input, after the op's norm, its second input and its output. */
typedef struct {
    const float *in, *second;
    float *out;
    size_t rows, in_width, second_width, out_width;
} puna_ref_operands;

double puna_ref_dot(const float *a, const float *b, size_t n);
/* `out` may be `x`. */
void puna_ref_normalize(const puna_norm *norm, const float *x, size_t n, float *out);
double puna_ref_softplus(double x);
double puna_ref_activate(puna_activation act, double x);
float puna_ref_gate(puna_activation act, float limit, float gate, float up);
void puna_ref_decode_row(puna_ref_matrix matrix, size_t row, float *out);
/* out[t * stride + r] = row r of the matrix times row t of x, plus bias[r]. */
void puna_ref_project(puna_ref *ref, puna_ref_matrix matrix, const float *bias, const float *x, size_t n_rows,
                      float *out, size_t stride);

void puna_ref_route(puna_ref *ref, const puna_route_op *op, puna_ref_operands io);
void puna_ref_experts(puna_ref *ref, const puna_experts_op *op, puna_ref_operands io);
void puna_ref_expert_matmul(puna_ref *ref, const puna_expert_matmul_op *op, puna_ref_operands io);
void puna_ref_mix_streams(const puna_mix_streams_op *op, puna_ref_operands io);
void puna_ref_stream_weights(const puna_stream_weights_op *op, puna_ref_operands io);
void puna_ref_candidates(puna_ref *ref, puna_ref_operands io);

/* The ops that use the cache, on token `token` of the batch, which belongs to `run`. */
typedef void puna_ref_token_op(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token,
                               puna_ref_operands io);
puna_ref_token_op puna_ref_rope_store, puna_ref_attention, puna_ref_index, puna_ref_sparse_attention, puna_ref_compress,
    puna_ref_conv, puna_ref_scan, puna_ref_delta;

static inline int32_t puna_ref_cache_index(const puna_batch_run *run, size_t token) {
    return run->cache_index + (int32_t)token - run->first_token;
}
