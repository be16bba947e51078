/* A graph divided among devices: what each computes, holds and exchanges. Every device works out the same division. */
#pragma once

#include "backend/collective.h"
#include "split/columns.h"

enum { PUNA_MAX_SHARES = PUNA_MAX_TEAM };

typedef enum { PUNA_BY_LAYER, PUNA_BY_TENSOR } puna_split_kind;

/* All that a division depends on, besides the graph. */
typedef struct {
    puna_split_kind kind;
    int32_t n_shares;
    bool may_skip_experts;               /* every back end can hold only some of an op's experts */
    double proportions[PUNA_MAX_SHARES]; /* positive */
} puna_split_terms;

typedef enum {
    PUNA_THEN_NOTHING,
    PUNA_THEN_SUM,   /* all shares add up their `value`, and each gets the sum in its place */
    PUNA_THEN_GATHER /* the first share puts everyone's `value` side by side, in its `whole` */
} puna_exchange_kind;

/* Consecutive ops, and the exchange that follows them. */
typedef struct {
    size_t first_op, n_ops;
    puna_exchange_kind then;
    puna_value value, whole;
    bool contributes; /* else it adds zeros, or no columns */
} puna_split_stage;

/* What a share has of a layer of the cache: of each of its rows, which are KV heads or floats of state. */
typedef struct {
    puna_columns held;
    size_t width;
} puna_cache_part;

/* One share. By layer it has the model's own graph and at most two stages: its layers and, for the first share, the ops
 * after the last layer. */
typedef struct {
    const puna_graph *graph;
    puna_graph own_graph;
    puna_site *sites;
    puna_split_stage *stages;
    size_t n_stages;
    puna_cache_part *cache[PUNA_MAX_CACHE_GROUPS]; /* by layer */
    puna_extent layers;                            /* that it works on */
    size_t n_logits;                               /* that it computes, where they are gathered */
} puna_graph_portion;

typedef struct {
    const puna_graph *graph;
    puna_split_terms terms;
    puna_graph_portion *portions;
    size_t n_sums; /* in a step */
} puna_division;

/* Free the division even if this fails. */
puna_status puna_divide(const puna_graph *graph, int32_t layers, const puna_split_terms *terms, puna_division *out,
                        puna_error *err);
void puna_division_free(puna_division *division);

/* The two kinds. They get portions that are zeroed but for their empty cache parts, and fail only for memory. */
bool puna_divide_by_layer(puna_division *division, int32_t layers);
bool puna_divide_by_tensor(puna_division *division, int32_t layers);

/* Lists the values that an op before `op` writes and one from there on reads, or that are results; returns how many. */
size_t puna_values_crossing(const puna_graph *graph, size_t op, puna_value *values);
/* For a cache layer that is not divided. */
puna_cache_part puna_whole_cache_layer(const puna_cache_group *group);
