#include "split/portion.h"

#include "base/error.h"

puna_status puna_divide(const puna_graph *graph, int32_t layers, const puna_split_terms *terms, puna_division *out,
                        puna_error *err) {
    *out = (puna_division){graph, *terms, puna_calloc((size_t)terms->n_shares, sizeof *out->portions)};
    bool ok = out->portions != NULL;
    for (int s = 0; ok && s < terms->n_shares; s++) {
        puna_cache_part **cache = out->portions[s].cache;
        for (int g = 0; ok && g < graph->n_groups; g++)
            ok = (cache[g] = puna_calloc((size_t)graph->groups[g].layers, sizeof **cache)) != NULL;
    }
    ok = ok && (terms->kind == PUNA_BY_LAYER ? puna_divide_by_layer : puna_divide_by_tensor)(out, layers);
    return ok ? PUNA_OK : puna_fail_memory(err);
}

void puna_division_free(puna_division *division) {
    for (int s = 0; division->portions && s < division->terms.n_shares; s++) {
        puna_graph_portion *portion = &division->portions[s];
        puna_graph_free(&portion->own_graph);
        puna_free(portion->sites);
        puna_free(portion->stages);
        for (int g = 0; g < PUNA_MAX_CACHE_GROUPS; g++) puna_free(portion->cache[g]);
    }
    puna_free(division->portions);
    *division = (puna_division){0};
}

static bool is_needed_from(const puna_graph *graph, size_t first, puna_value value) {
    for (const puna_op *op = graph->ops + first; op < graph->ops + graph->n_ops; op++)
        if (op->in == value || op->second == value || op->residual == value) return true;
    return value == graph->hidden || value == graph->logits;
}

size_t puna_values_crossing(const puna_graph *graph, size_t op, puna_value *values) {
    size_t count = 0;
    for (size_t i = 0; i < op; i++)
        if (graph->ops[i].out && is_needed_from(graph, op, graph->ops[i].out)) values[count++] = graph->ops[i].out;
    return count;
}

puna_cache_part puna_whole_cache_layer(const puna_cache_group *group) {
    const size_t width = group->state_floats ? group->state_floats : (size_t)group->kv_heads;
    return (puna_cache_part){puna_columns_of(0, width), width};
}
