/* One device's share of a graph, with its limits and the place of each value in scratch memory. */
#pragma once

#include "graph/graph.h"

/* What no batch will exceed. */
typedef struct {
    int32_t tokens, runs, outputs;
    int32_t context;                      /* tokens in one sequence */
    int32_t pages[PUNA_MAX_CACHE_GROUPS]; /* page ids are below these; low ones are used first */
    puna_type key_type, value_type;       /* see puna_is_cache_type; a latent group has keys alone */
} puna_limits;

/* F32, F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1, Q4_0 and IQ4_NL. */
static inline bool puna_is_cache_type(puna_type type) {
    return type <= PUNA_Q8_0 || type == PUNA_BF16 || type == PUNA_IQ4_NL;
}

typedef enum {
    PUNA_RUNS_ELSEWHERE,
    PUNA_RUNS_HERE,
    /* Runs here for large batches only. Its weights stay in host memory and stream to the device. */
    PUNA_RUNS_STREAMED
} puna_site;

typedef struct {
    const puna_graph *graph;
    puna_limits limits;
    puna_site *sites; /* by op. A device holds only the cache layers that its own ops use */
    /* By value, in floats, a multiple of 64. Rows are dense. Values whose lives overlap never share memory: an op's
     * `out` is apart from all that it reads. */
    size_t *offsets;
    size_t scratch_floats;
} puna_plan;

/* Copies `sites`; NULL runs every op here. A value that no op writes is an input, and one that no op reads is a
 * result: both keep their memory throughout, as do the graph's `hidden` and `logits`. */
puna_status puna_plan_make(const puna_graph *graph, const puna_limits *limits, const puna_site *sites, puna_plan *out,
                           puna_error *err);
void puna_plan_free(puna_plan *plan);

/* Whether an op that runs here uses the layer. */
static inline bool puna_plan_holds(const puna_plan *plan, puna_cache_layer layer) {
    for (size_t i = 0; i < plan->graph->n_ops; i++)
        if (plan->sites[i] != PUNA_RUNS_ELSEWHERE && puna_op_uses_layer(&plan->graph->ops[i], layer)) return true;
    return false;
}
