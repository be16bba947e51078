/* Gives each share consecutive layers. The first also has the embedding and the output, so that neither the sampler's
 * masks nor logits ever travel, and a tied matrix stays in one place. */
#include <math.h>

#include "split/portion.h"

static size_t first_op_of(const puna_graph *graph, int32_t layer) {
    size_t op = 0;
    while (op < graph->n_ops && graph->ops[op].layer < layer) op++;
    return op;
}

static bool stores_in(const puna_op *op, puna_cache_layer layer) {
    const bool only_reads = op->kind == PUNA_OP_ATTENTION || op->kind == PUNA_OP_SPARSE_ATTENTION ||
                            op->kind == PUNA_OP_INDEX ||
                            (op->kind == PUNA_OP_ROPE_STORE && op->rope_store.queries_only);
    return !only_reads && puna_op_uses_layer(op, layer);
}

/* Some models' last layers read the keys that earlier ones stored. */
static bool may_cut_at(const puna_graph *graph, size_t cut) {
    for (size_t reader = cut; reader < graph->n_ops; reader++) {
        const puna_cache_layer *layer = puna_op_cache_layer(&graph->ops[reader]);
        size_t end = reader + 1;
        while (layer && end > cut && !stores_in(&graph->ops[end - 1], *layer)) end--;
        if (end == cut) return false;
    }
    return true;
}

static int32_t nearest_cut(const puna_graph *graph, int32_t layers, double wanted) {
    int32_t best = layers;
    for (int32_t layer = layers - 1; layer >= 0; layer--)
        if (fabs(layer - wanted) <= fabs(best - wanted) && may_cut_at(graph, first_op_of(graph, layer))) best = layer;
    return best;
}

static void assign(const puna_graph *graph, puna_graph_portion *portion, size_t first_op, size_t end_op) {
    portion->stages[portion->n_stages++] = (puna_split_stage){.first_op = first_op, .n_ops = end_op - first_op};
    for (size_t i = first_op; i < end_op; i++) {
        const puna_cache_layer *layer = puna_op_cache_layer(&graph->ops[i]);
        if (layer) portion->cache[layer->group][layer->layer] = puna_whole_cache_layer(&graph->groups[layer->group]);
        portion->sites[i] = PUNA_RUNS_HERE;
    }
}

bool puna_divide_by_layer(puna_division *division, int32_t layers) {
    const puna_graph *graph = division->graph;
    const puna_split_terms *terms = &division->terms;
    double total = 0, so_far = 0;
    for (int s = 0; s < terms->n_shares; s++) total += terms->proportions[s];
    for (int32_t s = 0, first = 0; s < terms->n_shares; s++) {
        puna_graph_portion *portion = &division->portions[s];
        portion->graph = graph;
        portion->sites = puna_calloc(graph->n_ops, sizeof *portion->sites);
        portion->stages = puna_calloc(2, sizeof *portion->stages);
        if (!portion->sites || !portion->stages) return false;
        so_far += terms->proportions[s];
        const int32_t end = nearest_cut(graph, layers, so_far / total * layers);
        portion->layers = (puna_extent){(size_t)first, (size_t)end};
        assign(graph, portion, s ? first_op_of(graph, first) : 0, first_op_of(graph, end));
        first = end;
    }
    assign(graph, division->portions, first_op_of(graph, layers), graph->n_ops);
    return true;
}
