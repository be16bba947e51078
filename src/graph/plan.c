#include "graph/plan.h"

#include <stdlib.h>

#include "base/error.h"

enum { ALIGNMENT = 64 };

/* A value's memory, and the ops during which it is needed. */
typedef struct {
    puna_value value;
    size_t first_op, last_op;
    size_t floats, offset;
} buffer;

static bool size_buffers(const puna_graph *graph, const puna_limits *limits, buffer *buffers) {
    size_t room = SIZE_MAX / sizeof(float) / 2;
    for (size_t v = 1; v < graph->n_values; v++) {
        const puna_shape shape = graph->shapes[v];
        const size_t rows = (size_t)(shape.rows == PUNA_ROWS_TOKENS ? limits->tokens : limits->outputs);
        if (rows && shape.width > room / rows) return false;
        buffers[v].value = (puna_value)v;
        buffers[v].floats = PUNA_ROUND_UP(rows * shape.width, ALIGNMENT);
        room -= PUNA_MIN(room, buffers[v].floats);
    }
    return true;
}

static void find_lives(const puna_graph *graph, buffer *buffers) {
    const size_t never = SIZE_MAX;
    for (size_t v = 0; v < graph->n_values; v++) buffers[v].first_op = buffers[v].last_op = never;
    for (size_t i = 0; i < graph->n_ops; i++) {
        const puna_op *op = &graph->ops[i];
        buffers[op->out].first_op = i;
        buffers[op->in].last_op = buffers[op->residual].last_op = buffers[op->routes].last_op = i;
    }
    for (size_t v = 0; v < graph->n_values; v++) {
        buffer *b = &buffers[v];
        if (b->first_op == never || b->last_op == never || b->value == graph->hidden || b->value == graph->logits) {
            b->first_op = 0;
            b->last_op = graph->n_ops;
        }
    }
}

static int largest_first(const void *left, const void *right) {
    const buffer *a = left, *b = right;
    if (a->floats != b->floats) return a->floats > b->floats ? -1 : 1;
    return a->value - b->value;
}

/* Puts `next` in the lowest gap among the buffers that are alive with it. `placed` stays sorted by offset. */
static void place(buffer *placed, size_t n_placed, buffer next) {
    for (size_t i = 0; i < n_placed && placed[i].offset < next.offset + next.floats; i++) {
        const buffer *other = &placed[i];
        if (other->first_op <= next.last_op && next.first_op <= other->last_op)
            next.offset = PUNA_MAX(next.offset, other->offset + other->floats);
    }
    size_t at = n_placed;
    for (; at > 0 && placed[at - 1].offset > next.offset; at--) placed[at] = placed[at - 1];
    placed[at] = next;
}

static puna_status assign_offsets(puna_plan *plan, buffer *buffers, puna_error *err) {
    const puna_graph *graph = plan->graph;
    if (!size_buffers(graph, &plan->limits, buffers))
        return puna_fail(err, PUNA_ERR_LIMIT, "a batch of %d tokens needs more memory than can be addressed",
                         plan->limits.tokens);
    find_lives(graph, buffers);
    qsort(buffers, graph->n_values, sizeof *buffers, largest_first);
    for (size_t i = 0; i < graph->n_values; i++) place(buffers, i, buffers[i]);
    for (size_t i = 0; i < graph->n_values; i++) {
        plan->offsets[buffers[i].value] = buffers[i].offset;
        plan->scratch_floats = PUNA_MAX(plan->scratch_floats, buffers[i].offset + buffers[i].floats);
    }
    return PUNA_OK;
}

puna_status puna_plan_make(const puna_graph *graph, const puna_limits *limits, const puna_site *sites, puna_plan *out,
                           puna_error *err) {
    const size_t n_values = PUNA_MAX(graph->n_values, 1);
    *out = (puna_plan){.graph = graph, .limits = *limits};
    out->sites = puna_calloc(graph->n_ops, sizeof *out->sites);
    out->offsets = puna_calloc(n_values, sizeof *out->offsets);
    buffer *buffers = puna_calloc(n_values, sizeof *buffers);
    const puna_status status =
        out->sites && out->offsets && buffers ? assign_offsets(out, buffers, err) : puna_fail_memory(err);
    puna_free(buffers);
    if (status != PUNA_OK) {
        puna_plan_free(out);
        return status;
    }
    for (size_t i = 0; i < graph->n_ops; i++) out->sites[i] = sites ? sites[i] : PUNA_RUNS_HERE;
    return PUNA_OK;
}

void puna_plan_free(puna_plan *plan) {
    puna_free(plan->sites);
    puna_free(plan->offsets);
    *plan = (puna_plan){0};
}
