/* The ops. All threads call each together, with the number of rows it covers, and meet at a barrier afterwards. */
#pragma once

#include <math.h>

#include "backend/cpu/program.h"

typedef void puna_cpu_op(puna_worker *worker, const puna_op *op, size_t rows);

puna_cpu_op puna_cpu_embed, puna_cpu_select_rows, puna_cpu_norm, puna_cpu_elementwise, puna_cpu_matmul,
    puna_cpu_head_matmul, puna_cpu_rope_store, puna_cpu_index, puna_cpu_sparse_attention, puna_cpu_mix_streams,
    puna_cpu_stream_weights, puna_cpu_compress, puna_cpu_conv, puna_cpu_scan, puna_cpu_delta, puna_cpu_attention,
    puna_cpu_route, puna_cpu_experts, puna_cpu_expert_matmul, puna_cpu_gate, puna_cpu_candidates;

static inline float puna_sigmoid(float x) { return 1 / (1 + expf(-x)); }
static inline float puna_softplus(float x) { return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))); }

float puna_mean_square(const float *x, size_t n);
/* `out` may be `x`. */
void puna_norm_row(const puna_norm *norm, float *out, const float *x, size_t n);

/* A MATMUL op's work, into `out`. */
void puna_run_matmul(puna_worker *worker, const puna_op *op, const puna_matmul_op *matmul, size_t rows, float *out);

/* Memory would lie idle while threads wait for each other, so each fetches its first weights of the next MATMUL. */
typedef struct {
    const puna_worker *worker;
    size_t after, op; /* the op just done, and that MATMUL */
    const uint8_t *weights;
    size_t fetched, bytes;
} puna_look_ahead;
/* A chore for puna_pool_barrier_with. */
bool puna_fetch_ahead(void *look_ahead);

/* In floats: each worker's `mixer`, and the program's `spare`. */
typedef struct {
    size_t own, shared;
} puna_attention_needs;
puna_attention_needs puna_attention_needs_of(const puna_plan *plan, const puna_op *op, size_t threads);
/* The same for an INDEX or a SPARSE_ATTENTION. */
puna_attention_needs puna_sparse_needs_of(const puna_plan *plan, const puna_op *op, size_t threads);
/* The same for a SCAN or a DELTA, which share nothing. */
size_t puna_recurrence_floats(const puna_op *op);
