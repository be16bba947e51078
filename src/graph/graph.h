/* A model as a list of ops, described once. */
#pragma once

#include "base/alloc.h"
#include "graph/batch.h"
#include "graph/op.h"

/* A value has a row per token of the batch, or per output. An op over no rows is skipped. */
typedef enum { PUNA_ROWS_TOKENS, PUNA_ROWS_OUTPUTS } puna_rows;

typedef struct {
    size_t width;
    puna_rows rows;
} puna_shape;

enum { PUNA_MAX_HEAD_SIZE = 256 };

/* Layers whose keys and values share a page table. A page holds PUNA_PAGE_TOKENS tokens of all of them. */
typedef struct {
    int layers, kv_heads;
    int head_size; /* even; a multiple of 32 for a quantised cache */
    int window;    /* a token at cache index i sees those after i - window; zero: all */
} puna_cache_group;

typedef struct {
    puna_op *ops;
    size_t n_ops, op_capacity;
    puna_shape *shapes; /* by value; entry 0 is unused */
    size_t n_values, value_capacity;
    puna_cache_group groups[PUNA_MAX_CACHE_GROUPS];
    int n_groups;
    puna_value hidden, logits; /* results, which can be read after a step; may be zero */
    puna_arena vectors;
} puna_graph;

/* A zeroed graph is empty. Both return zero when out of memory. */
puna_value puna_graph_add_value(puna_graph *graph, puna_shape shape);
bool puna_graph_add_op(puna_graph *graph, const puna_op *op);
void puna_graph_free(puna_graph *graph);

const char *puna_op_name(puna_op_kind kind);

/* Lists the matrices that an op reads, and returns how many. Two ops may share one (tied embeddings). */
int puna_op_tensors(const puna_op *op, const puna_tensor *tensors[PUNA_MAX_PARTS]);

/* NULL for an op that uses no cache. */
static inline const puna_cache_layer *puna_op_cache_layer(const puna_op *op) {
    if (op->kind == PUNA_OP_ROPE_STORE) return &op->rope_store.cache;
    return op->kind == PUNA_OP_ATTENTION ? &op->attention.cache : NULL;
}

static inline size_t puna_value_rows(const puna_graph *graph, puna_value value, const puna_batch *batch) {
    return (size_t)(graph->shapes[value].rows == PUNA_ROWS_TOKENS ? batch->n_tokens : batch->n_outputs);
}
