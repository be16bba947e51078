/* Routing, and the experts that it chooses. */
#include <math.h>
#include <string.h>

#include "backend/ref/ops.h"

static void score_experts(const puna_route_op *op, const float *logits, double *scores) {
    const size_t n_experts = op->router->rows;
    double highest = -INFINITY, sum = 0;
    for (size_t e = 0; e < n_experts; e++) highest = fmax(highest, logits[e]);
    for (size_t e = 0; e < n_experts; e++) sum += exp(logits[e] - highest);
    for (size_t e = 0; e < n_experts; e++)
        scores[e] = op->scoring == PUNA_SCORE_ROOT_SOFTPLUS ? sqrt(puna_ref_softplus(logits[e]))
                    : op->scoring == PUNA_SCORE_SIGMOID     ? puna_ref_activate(PUNA_ACT_SIGMOID, logits[e])
                                                            : exp(logits[e] - highest) / sum;
}

/* The highest merit that is not yet taken. */
static size_t take_best(const double *merits, bool *taken, size_t count) {
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < count; i++)
        if (!taken[i] && (best == SIZE_MAX || merits[i] > merits[best])) best = i;
    taken[best] = true;
    return best;
}

/* Marks the experts outside the best groups as taken. */
static void exclude_groups(const puna_route_op *op, const double *merits, bool *taken) {
    const size_t groups = (size_t)op->groups, size = op->router->rows / groups;
    double group_merits[PUNA_MAX_EXPERTS] = {0};
    bool counted[PUNA_MAX_EXPERTS] = {false}, chosen[PUNA_MAX_EXPERTS] = {false};
    for (size_t g = 0; g < groups; g++)
        for (int k = 0; k < op->group_best; k++)
            group_merits[g] += merits[g * size + take_best(merits + g * size, counted + g * size, size)];
    for (int k = 0; k < op->groups_used; k++) take_best(group_merits, chosen, groups);
    for (size_t e = 0; e < op->router->rows; e++) taken[e] = !chosen[e / size];
}

static void route_row(const puna_route_op *op, const float *logits, const float *given, float *out) {
    const size_t n_experts = op->router->rows, used = (size_t)op->used;
    double scores[PUNA_MAX_EXPERTS] = {0}, merits[PUNA_MAX_EXPERTS] = {0}, chosen = 0;
    bool taken[PUNA_MAX_EXPERTS] = {false};
    score_experts(op, logits, scores);
    const bool by_logit = puna_routes_by_logit(op);
    for (size_t e = 0; e < n_experts; e++)
        merits[e] = by_logit ? logits[e] : scores[e] + (op->selection_bias ? op->selection_bias[e] : 0);
    if (op->groups > 1) exclude_groups(op, merits, taken);
    for (size_t k = 0; k < used; k++) {
        out[k] = given ? given[k] : (float)take_best(merits, taken, n_experts);
        chosen += scores[(size_t)out[k]];
    }
    for (size_t k = 0; k < used; k++) {
        const size_t e = (size_t)out[k];
        const double scale = puna_scale_of(op->scale) * (op->expert_scales ? op->expert_scales[e] : 1);
        out[used + k] = (float)(scale * scores[e] / (op->normalize ? chosen + PUNA_LEAST_SCORES : 1));
    }
}

void puna_ref_route(puna_ref *ref, const puna_route_op *op, puna_ref_operands io) {
    for (size_t t = 0; t < io.rows; t++) {
        puna_ref_project(ref, puna_ref_matrix_of(ref, op->router, 0), op->bias, io.in + t * io.in_width, 1, ref->gate,
                         0);
        route_row(op, ref->gate, io.second ? io.second + t * io.second_width : NULL, io.out + t * io.out_width);
    }
}

static void project_expert(puna_ref *ref, const puna_tensor *weights, const float *biases, size_t expert,
                           const float *x, float *out) {
    const float *bias = biases ? biases + expert * weights->rows : NULL;
    puna_ref_project(ref, puna_ref_matrix_of(ref, weights, expert), bias, x, 1, out, 0);
}

static void add_expert(puna_ref *ref, const puna_experts_op *op, size_t expert, float weight, const float *x,
                       float *out) {
    if (op->gate) project_expert(ref, op->gate, op->gate_bias, expert, x, ref->gate);
    project_expert(ref, op->up, op->up_bias, expert, x, ref->up);
    for (size_t i = 0; op->gate_scales && i < op->up->rows; i++) ref->gate[i] *= op->gate_scales[expert];
    for (size_t i = 0; op->up_scales && i < op->up->rows; i++) ref->up[i] *= op->up_scales[expert];
    for (size_t i = 0; i < op->up->rows; i++)
        ref->gate[i] = op->gate ? puna_ref_gate(op->act, op->limit, ref->gate[i], ref->up[i])
                                : (float)puna_ref_activate(op->act, ref->up[i]);
    project_expert(ref, op->down, op->down_bias, expert, ref->gate, ref->up);
    for (size_t i = 0; i < op->down->rows; i++) out[i] += weight * ref->up[i];
}

void puna_ref_experts(puna_ref *ref, const puna_experts_op *op, puna_ref_operands io) {
    const size_t used = (size_t)op->used;
    memset(io.out, 0, io.rows * io.out_width * sizeof *io.out);
    for (size_t t = 0; t < io.rows; t++) {
        const float *ids = io.second + t * 2 * used, *weights = ids + used;
        for (size_t k = 0; k < used; k++) {
            const size_t held = (size_t)ids[k] - (size_t)op->first_held;
            if (held < op->up->count)
                add_expert(ref, op, held, weights[k], io.in + t * io.in_width, io.out + t * io.out_width);
        }
    }
}

void puna_ref_expert_matmul(puna_ref *ref, const puna_expert_matmul_op *op, puna_ref_operands io) {
    const size_t used = (size_t)op->used, rows = op->weights[0]->rows, cols = op->weights[0]->cols;
    float *out = io.out;
    for (size_t choice = 0; choice < io.rows * used; choice++) {
        const size_t token = choice / used, expert = (size_t)io.second[token * used + choice];
        const float *x = io.in + (io.in_width == cols ? token : choice) * cols;
        for (int part = 0; part < puna_expert_parts(op); part++, out += rows) {
            project_expert(ref, op->weights[part], op->biases[part], expert, x, out);
            for (size_t i = 0; op->scales[part] && i < rows; i++) out[i] *= op->scales[part][expert];
        }
    }
}
