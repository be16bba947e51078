/* Narrows one op to some of its columns. An op without a rule here is computed whole. */
#pragma once

#include "graph/graph.h"
#include "split/slices.h"

/* What an op must compute and read to give the columns that are wanted of it. */
typedef struct {
    puna_columns out, in, second, residual;
    puna_columns heads, key_heads; /* where it has any. The second are KV heads, or a recurrence's groups */
} puna_needs;

/* `kv_heads` are those that the share holds of the op's cache group. Attention adds the ones it needs. */
puna_needs puna_needs_of(const puna_graph *graph, const puna_op *op, const puna_columns *wanted, puna_extent *kv_heads);

/* Whether the op has a field that says where in `in`, or in `second`, its columns start. */
bool puna_op_seeks_in(const puna_op *op);
bool puna_op_seeks_second(const puna_op *op);

/* Cuts the op's sizes and weights to its needs. `in` and `second` are the columns that those operands have on the
 * share. False if the op cannot find its own among them. */
bool puna_narrow(puna_slicer *slicer, const puna_graph *graph, const puna_needs *needs, const puna_columns *in,
                 const puna_columns *second, puna_op *op);

/* Whether `part` lies in one piece among the columns that are held, and where it starts. */
bool puna_find_piece(const puna_columns *held, const puna_columns *part, int *first);
