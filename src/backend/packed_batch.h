/* A step's batch as one block of bytes, for sending to a GPU in one copy. */
#pragma once

#include "graph/graph.h"

typedef struct {
    int32_t first_token, n_tokens, cache_index;
    int32_t page_table[PUNA_MAX_CACHE_GROUPS]; /* indices into `page_tables` */
} puna_packed_run;

typedef struct {
    int32_t count, n_tokens, n_adjustments, want_log_sum, has_mask;
    uint32_t adjustments, allowed; /* offsets into the block */
} puna_packed_pick;

/* All that decides which kernels a run of ops launches, and with what arguments. */
typedef struct {
    int32_t tokens, runs, outputs;
    int32_t most_pages; /* no run has more; rounded up, so that it seldom changes */
} puna_step_shape;

/* The offsets of the arrays, which follow from the shape. A token's slot is its page * PUNA_PAGE_TOKENS + its row in
 * that page, or -1 if it stores nothing. */
typedef struct {
    puna_step_shape shape;
    size_t tokens, positions, last_visible, slots[PUNA_MAX_CACHE_GROUPS], outputs, runs, picks, page_tables;
    size_t bytes;
} puna_packed_batch;

/* With a NULL `block`, only measures. Embeddings are left out. */
puna_packed_batch puna_pack_batch(const puna_batch *batch, const puna_graph *graph, uint8_t *block);
