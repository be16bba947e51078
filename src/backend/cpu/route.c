/* Chooses each token's experts. */
#include <math.h>

#include "backend/cpu/ops.h"

/* The places of the `wanted` highest merits, highest first. */
static void find_best(const float *merits, size_t count, size_t wanted, uint16_t *best) {
    for (size_t i = 0; i < count; i++) {
        size_t place = PUNA_MIN(i, wanted);
        for (; place > 0 && merits[i] > merits[best[place - 1]]; place--)
            if (place < wanted) best[place] = best[place - 1];
        if (place < wanted) best[place] = (uint16_t)i;
    }
}

static void exclude_groups(const puna_route_op *route, float *merits) {
    const size_t groups = (size_t)route->groups, size = route->router->rows / groups;
    float group_merits[PUNA_MAX_EXPERTS];
    uint16_t best[PUNA_MAX_EXPERTS] = {0};
    for (size_t g = 0; g < groups; g++) {
        find_best(merits + g * size, size, (size_t)route->group_best, best);
        group_merits[g] = merits[g * size + best[0]] + (route->group_best > 1 ? merits[g * size + best[1]] : 0);
    }
    find_best(group_merits, groups, groups, best);
    for (size_t k = (size_t)route->groups_used; k < groups; k++)
        for (size_t i = 0; i < size; i++) merits[best[k] * size + i] = -INFINITY;
}

/* What turns a logit into a score. */
typedef struct {
    puna_scoring scoring;
    float max, sum;
} scorer;

static float score_of(const scorer *by, float logit) {
    if (by->scoring == PUNA_SCORE_ROOT_SOFTPLUS) return sqrtf(puna_softplus(logit));
    return by->scoring == PUNA_SCORE_SIGMOID ? puna_sigmoid(logit) : expf(logit - by->max) / by->sum;
}

static void choose_experts(const puna_route_op *route, const scorer *by, const float *logits, uint16_t *ids) {
    const size_t experts = route->router->rows;
    float merits[PUNA_MAX_EXPERTS] = {0};
    const bool by_logit = puna_routes_by_logit(route);
    for (size_t e = 0; e < experts; e++) {
        const float merit =
            by_logit ? logits[e] : score_of(by, logits[e]) + (route->selection_bias ? route->selection_bias[e] : 0);
        merits[e] = isnan(merit) ? -INFINITY : merit;
    }
    if (route->groups > 1) exclude_groups(route, merits);
    find_best(merits, experts, (size_t)route->used, ids);
}

static void route_row(const puna_float_kernels *kernels, const puna_route_op *route, const float *logits,
                      const float *given, float *out) {
    const size_t experts = route->router->rows, used = (size_t)route->used;
    scorer by = {route->scoring, -INFINITY, 1};
    for (size_t e = 0; e < experts; e++) by.max = logits[e] > by.max ? logits[e] : by.max;
    if (by.scoring == PUNA_SCORE_SOFTMAX) by.sum = (float)kernels->sum_exp(logits, experts, by.max);

    uint16_t ids[PUNA_MAX_EXPERTS_USED] = {0};
    if (given)
        for (size_t i = 0; i < used; i++) ids[i] = (uint16_t)given[i];
    else
        choose_experts(route, &by, logits, ids);

    float chosen = 0;
    for (size_t i = 0; i < used; i++) {
        out[i] = ids[i];
        out[used + i] = score_of(&by, logits[ids[i]]);
        chosen += out[used + i];
    }
    const float scale = puna_scale_of(route->scale) / (route->normalize ? chosen + PUNA_LEAST_SCORES : 1);
    for (size_t i = 0; i < used; i++)
        out[used + i] *= route->expert_scales ? scale * route->expert_scales[ids[i]] : scale;
}

void puna_cpu_route(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    puna_run_matmul(worker, op, &(puna_matmul_op){.parts = {{op->route.router, op->route.bias}}, .n_parts = 1}, rows,
                    program->spare);
    puna_pool_barrier(program->pool);
    float *out = puna_value_data(program, op->out);
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);)
        for (size_t r = share.begin; r < share.end; r++)
            route_row(&program->floats, &op->route, program->spare + r * op->route.router->rows,
                      op->second ? puna_value_data(program, op->second) + r * (size_t)op->route.used : NULL,
                      out + r * puna_value_width(program, op->out));
}
