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

enum { PUNA_MAX_HEAD_SIZE = 576 };

typedef enum {
    PUNA_WINDOW_SLIDING,   /* a token at cache index i sees those after i - window */
    PUNA_WINDOW_TWO_SIDED, /* and, where attention is not causal, only those before i + window */
    PUNA_WINDOW_CHUNKED    /* it sees those from the last multiple of the window on */
} puna_window_kind;

/* Layers that share a page table. A page holds PUNA_PAGE_TOKENS tokens of all of them; or, in a recurrent group, one
 * sequence's whole state, and a run's table has that page alone. */
typedef struct {
    int layers, kv_heads;
    int head_size; /* even; a multiple of 32 for a quantised cache */
    int window;    /* zero: none */
    puna_window_kind window_kind;
    int latent; /* if not zero, only keys are stored, and a value is a key's start: a multiple of 16 long */
    /* Not zero: a latent group of entries, one for so many tokens, which only sparse ops read. It divides
     * PUNA_PAGE_TOKENS or is a multiple of it. */
    int stride;
    size_t state_floats; /* of one layer. Not zero: the group is recurrent, and the sizes above are zero */
} puna_cache_group;

static inline int puna_value_size(const puna_cache_group *group) {
    return group->latent ? group->latent : group->head_size;
}

/* The rows of keys in a page. An entry has row puna_slot_of in the page of its last token. */
static inline int puna_page_slots(const puna_cache_group *group) {
    return group->stride ? PUNA_CEIL_DIV(PUNA_PAGE_TOKENS, group->stride) : PUNA_PAGE_TOKENS;
}

static inline int puna_slot_of(const puna_cache_group *group, int32_t index) {
    return index % PUNA_PAGE_TOKENS / PUNA_MAX(group->stride, 1);
}

/* The cache indices that a token sees, both ends included. */
typedef struct {
    int32_t first, last;
} puna_seen;

static inline puna_seen puna_seen_from(const puna_cache_group *group, int32_t index, int32_t last_visible) {
    const int32_t window = group->window;
    if (!window) return (puna_seen){0, last_visible};
    if (group->window_kind == PUNA_WINDOW_CHUNKED) return (puna_seen){index - index % window, last_visible};
    const bool is_cut = group->window_kind == PUNA_WINDOW_TWO_SIDED && last_visible - index >= window;
    return (puna_seen){index < window ? 0 : index - window + 1, is_cut ? index + window - 1 : last_visible};
}

/* The entries that a token sees are `count` cache indices, a stride apart. */
typedef struct {
    int32_t first, count;
} puna_entries;

static inline puna_entries puna_entries_seen(const puna_cache_group *group, int32_t index) {
    const int32_t skipped = puna_seen_from(group, index, index).first / group->stride;
    return (puna_entries){(skipped + 1) * group->stride - 1, (index + 1) / group->stride - skipped};
}

/* A column of a graph's `adapter_scales`: `factor` times the scale at which the token's run has the adapter. */
typedef struct {
    int32_t adapter;
    float factor;
    bool needs_token; /* it is zero where a row of embeddings stands in for the token */
} puna_scale_column;

typedef struct {
    puna_op *ops;
    size_t n_ops, op_capacity;
    puna_shape *shapes; /* by value; entry 0 is unused */
    size_t n_values, value_capacity;
    puna_cache_group groups[PUNA_MAX_CACHE_GROUPS];
    int n_groups;
    puna_value hidden, logits; /* results, which can be read after a step; may be zero */
    puna_value adapter_scales; /* an input, to be written in each step; zero without adapters */
    const puna_scale_column *scale_columns;
    puna_arena vectors;
} puna_graph;

/* A zeroed graph is empty. Both return zero when out of memory. */
puna_value puna_graph_add_value(puna_graph *graph, puna_shape shape);
bool puna_graph_add_op(puna_graph *graph, const puna_op *op);
void puna_graph_free(puna_graph *graph);

/* Works out the batch's rows of `adapter_scales`. */
void puna_graph_adapter_scales(const puna_graph *graph, const puna_batch *batch, float *rows);

const char *puna_op_name(puna_op_kind kind);

/* Lists the matrices that an op reads, and returns how many. Two ops may share one (tied embeddings). */
int puna_op_tensors(const puna_op *op, const puna_tensor *tensors[PUNA_MAX_PARTS]);

/* About how many bytes of weights one token reads. */
float puna_bytes_per_token(const puna_graph *graph);

/* NULL for an op that uses no cache. SPARSE_ATTENTION may use the layer after this one too. */
static inline const puna_cache_layer *puna_op_cache_layer(const puna_op *op) {
    switch (op->kind) {
    case PUNA_OP_ROPE_STORE: return &op->rope_store.cache;
    case PUNA_OP_ATTENTION: return &op->attention.cache;
    case PUNA_OP_INDEX: return &op->index.cache;
    case PUNA_OP_SPARSE_ATTENTION: return op->sparse.caches;
    case PUNA_OP_COMPRESS: return &op->compress.cache;
    case PUNA_OP_CONV: return &op->conv.cache;
    case PUNA_OP_SCAN: return &op->scan.cache;
    case PUNA_OP_DELTA: return &op->delta.cache;
    default: return NULL;
    }
}

static inline bool puna_op_uses_layer(const puna_op *op, puna_cache_layer layer) {
    const puna_cache_layer *used = puna_op_cache_layer(op);
    const int count = op->kind == PUNA_OP_SPARSE_ATTENTION ? op->sparse.n_caches : used != NULL;
    for (int i = 0; i < count; i++)
        if (used[i].group == layer.group && used[i].layer == layer.layer) return true;
    return false;
}

static inline size_t puna_value_rows(const puna_graph *graph, puna_value value, const puna_batch *batch) {
    return (size_t)(graph->shapes[value].rows == PUNA_ROWS_TOKENS ? batch->n_tokens : batch->n_outputs);
}
