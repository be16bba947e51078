#include "graph/graph.h"

puna_value puna_graph_add_value(puna_graph *graph, puna_shape shape) {
    const size_t value = PUNA_MAX(graph->n_values, 1);
    if (!PUNA_RESERVE(graph->shapes, graph->value_capacity, value + 1)) return 0;
    graph->shapes[0] = (puna_shape){0};
    graph->shapes[value] = shape;
    graph->n_values = value + 1;
    return (puna_value)value;
}

bool puna_graph_add_op(puna_graph *graph, const puna_op *op) {
    if (!PUNA_RESERVE(graph->ops, graph->op_capacity, graph->n_ops + 1)) return false;
    graph->ops[graph->n_ops++] = *op;
    return true;
}

void puna_graph_free(puna_graph *graph) {
    puna_free(graph->ops);
    puna_free(graph->shapes);
    puna_arena_free(&graph->vectors);
    *graph = (puna_graph){0};
}

void puna_graph_adapter_scales(const puna_graph *graph, const puna_batch *batch, float *rows) {
    const puna_scale_column *end = graph->scale_columns + graph->shapes[graph->adapter_scales].width;
    for (const puna_batch_run *run = batch->runs; run < batch->runs + batch->n_runs; run++) {
        for (int32_t t = run->first_token; t < run->first_token + run->n_tokens; t++) {
            for (const puna_scale_column *column = graph->scale_columns; column < end; column++) {
                const bool applies = run->adapter_scales && (!column->needs_token || batch->tokens[t] >= 0);
                *rows++ = applies ? column->factor * run->adapter_scales[column->adapter] : 0;
            }
        }
    }
}

const char *puna_op_name(puna_op_kind kind) {
    static const char *const names[] = {
        "embed",       "select_rows",    "norm",      "elementwise",   "matmul",
        "head_matmul", "rope_store",     "attention", "index",         "sparse_attention",
        "mix_streams", "stream_weights", "compress",  "conv",          "scan",
        "delta",       "route",          "experts",   "expert_matmul", "gate",
        "candidates"};
    _Static_assert(PUNA_COUNT(names) == PUNA_OP_KINDS, "a name for each op");
    return names[kind];
}

static int list_present(const puna_tensor **list, const puna_tensor *a, const puna_tensor *b, const puna_tensor *c) {
    int count = 0;
    if (a) list[count++] = a;
    if (b) list[count++] = b;
    if (c) list[count++] = c;
    return count;
}

int puna_op_tensors(const puna_op *op, const puna_tensor *tensors[PUNA_MAX_PARTS]) {
    switch (op->kind) {
    case PUNA_OP_EMBED: return list_present(tensors, op->embed.table, op->embed.positions, op->embed.segments);
    case PUNA_OP_MATMUL:
        for (int i = 0; i < op->matmul.n_parts; i++) tensors[i] = op->matmul.parts[i].weight;
        return op->matmul.n_parts;
    case PUNA_OP_HEAD_MATMUL: tensors[0] = op->head_matmul.weights; return 1;
    case PUNA_OP_ROUTE: tensors[0] = op->route.router; return 1;
    case PUNA_OP_EXPERTS: return list_present(tensors, op->experts.gate, op->experts.up, op->experts.down);
    case PUNA_OP_EXPERT_MATMUL:
        return list_present(tensors, op->expert_matmul.weights[0], op->expert_matmul.weights[1], NULL);
    default: return 0;
    }
}

float puna_bytes_per_token(const puna_graph *graph) {
    enum { EXPERTS_PER_USED = 8 }; /* roughly */
    uint64_t bytes = 0;
    for (const puna_op *op = graph->ops; op < graph->ops + graph->n_ops; op++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        const int count = op->kind == PUNA_OP_EMBED ? 0 : puna_op_tensors(op, tensors);
        for (int t = 0; t < count; t++)
            bytes += puna_tensor_bytes(tensors[t]) / (puna_is_of_experts(op) ? EXPERTS_PER_USED : 1);
    }
    return (float)bytes;
}
