#include "engine/placement.h"

static bool belongs_on_gpu(const puna_placer *placer, const puna_fit *fit, size_t index) {
    if (placer->pins[index] != PUNA_PIN_NONE) return placer->pins[index] == PUNA_PIN_GPU;
    const puna_op *op = &placer->graph->ops[index];
    if (puna_is_of_experts(op) && op->layer < fit->cpu_expert_layers) return false;
    return PUNA_MAX(op->layer, 0) > placer->layers - fit->gpu_layers;
}

/* Sending weights across only pays for a product over all of a batch's tokens. */
static bool is_worth_streaming(const puna_graph *graph, const puna_op *op) {
    const bool is_product = op->kind == PUNA_OP_MATMUL || op->kind == PUNA_OP_EXPERTS;
    return is_product && graph->shapes[op->out].rows == PUNA_ROWS_TOKENS;
}

static bool share_a_layer(const puna_op *op, const puna_op *other) {
    const puna_cache_layer *layers = puna_op_cache_layer(op);
    const int count = op->kind == PUNA_OP_SPARSE_ATTENTION ? op->sparse.n_caches : layers != NULL;
    for (int i = 0; i < count; i++)
        if (puna_op_uses_layer(other, layers[i])) return true;
    return false;
}

/* A layer of the cache lives on one device, so an op on the host takes the others of its layers with it, and those
 * may take more. */
static void keep_cache_layers_whole(const puna_graph *graph, puna_site *sites) {
    for (bool moved = true; moved;) {
        moved = false;
        for (size_t i = 0; i < graph->n_ops; i++) {
            if (sites[i] == PUNA_RUNS_HERE || !puna_op_cache_layer(&graph->ops[i])) continue;
            for (size_t j = 0; j < graph->n_ops; j++) {
                if (sites[j] != PUNA_RUNS_HERE || !share_a_layer(&graph->ops[i], &graph->ops[j])) continue;
                sites[j] = PUNA_RUNS_ELSEWHERE;
                moved = true;
            }
        }
    }
}

static puna_site site_of(const puna_placer *placer, const puna_op *op, bool wanted, const puna_limits *limits,
                         puna_declined *declined) {
    if (!wanted && !is_worth_streaming(placer->graph, op)) return PUNA_RUNS_ELSEWHERE;
    puna_error *reason = declined->count == 0 ? &declined->first_reason : NULL;
    if (placer->gpu->backend->supports(placer->gpu, placer->graph, limits, op, reason) == PUNA_OK)
        return wanted ? PUNA_RUNS_HERE : PUNA_RUNS_STREAMED;
    if (wanted && declined->count++ == 0) declined->first_kind = op->kind;
    return PUNA_RUNS_ELSEWHERE;
}

void puna_place_ops(const puna_placer *placer, const puna_fit *fit, const puna_limits *limits, puna_site *sites,
                    puna_declined *declined) {
    const puna_graph *graph = placer->graph;
    declined->count = 0;
    bool gpu_used = false, has_logits = false;
    for (size_t i = 0; placer->gpu && i < graph->n_ops; i++) {
        const puna_op *op = &graph->ops[i];
        /* Candidates are picked beside the logits, to keep those off the bus. */
        const bool wanted = op->kind == PUNA_OP_CANDIDATES ? has_logits : belongs_on_gpu(placer, fit, i);
        sites[i] = site_of(placer, op, wanted, limits, declined);
        gpu_used |= sites[i] == PUNA_RUNS_HERE;
        has_logits |= sites[i] == PUNA_RUNS_HERE && op->out == graph->logits;
    }
    if (gpu_used)
        keep_cache_layers_whole(graph, sites);
    else
        for (size_t i = 0; i < graph->n_ops; i++) sites[i] = PUNA_RUNS_ELSEWHERE;
}
