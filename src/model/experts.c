#include "model/experts.h"

#include "model/rows.h"

static float *optional_table(puna_scope s, const char *stem, const char *suffix, int rows, int cols) {
    return puna_has_part(s, stem, suffix) ? puna_table(s, stem, suffix, rows, cols) : NULL;
}

puna_route_op puna_route_weights(puna_scope s) {
    const puna_hparams *hp = s.b->hp;
    puna_route_op route = hp->route;
    route.router = puna_float_matrix(s, "ffn_gate_inp", hp->n_expert, hp->n_embd);
    route.bias = optional_table(s, "ffn_gate_inp", "bias", 1, hp->n_expert);
    route.selection_bias = optional_table(s, "exp_probs_b", "bias", 1, hp->n_expert);
    route.expert_scales = optional_table(s, "ffn_down_exps.scale", "", 1, hp->n_expert);
    return route;
}

/* A file's scales leave out the bias, where an op's include it. */
static const float *read_biases(puna_scope s, const char *stem, int rows, const float *scales) {
    const int count = s.b->hp->n_expert;
    float *biases = puna_table(s, stem, "bias", count, rows);
    for (int i = 0; biases && scales && i < count * rows; i++) biases[i] /= puna_scale_of(scales[i / rows]);
    return biases;
}

static puna_experts_op routed_weights(puna_scope s, const float *down_scales) {
    const puna_hparams *hp = s.b->hp;
    const int count = hp->n_expert, inner = hp->n_expert_ff, dim = hp->n_embd;
    puna_experts_op op = {.used = hp->route.used, .act = PUNA_ACT_SILU};
    if (puna_has(s, "ffn_gate_up_exps")) {
        const puna_tensor *both = puna_matrices(s, "ffn_gate_up_exps", count, 2 * inner, dim);
        op.gate = puna_tensor_rows(s.b, both, (puna_row_pick){.rows = inner});
        op.up = puna_tensor_rows(s.b, both, (puna_row_pick){.first = inner, .rows = inner});
    } else {
        op.gate = puna_matrices(s, "ffn_gate_exps", count, inner, dim);
        op.up = puna_matrices(s, "ffn_up_exps", count, inner, dim);
    }
    op.down = puna_matrices(s, "ffn_down_exps", count, dim, inner);
    op.gate_scales = optional_table(s, "ffn_gate_exps.scale", "", 1, count);
    op.up_scales = optional_table(s, "ffn_up_exps.scale", "", 1, count);
    if (!puna_has_part(s, "ffn_down_exps", "bias")) return op;
    op.gate_bias = read_biases(s, "ffn_gate_exps", inner, op.gate_scales);
    op.up_bias = read_biases(s, "ffn_up_exps", inner, op.up_scales);
    op.down_bias = read_biases(s, "ffn_down_exps", dim, down_scales);
    return op;
}

puna_experts_args puna_expert_weights(puna_scope s, puna_norm norm) {
    const puna_hparams *hp = s.b->hp;
    puna_experts_args args = {.norm = norm, .route = puna_route_weights(s)};
    args.experts = routed_weights(s, args.route.expert_scales);
    if (!hp->n_shared_ff) return args;
    args.shared = puna_ffn_weights(s, norm, "_shexp", hp->n_shared_ff);
    if (puna_has(s, "ffn_gate_inp_shexp")) args.shared_gate = puna_float_matrix(s, "ffn_gate_inp_shexp", 1, hp->n_embd);
    return args;
}

puna_value puna_route(puna_builder *b, puna_value in, puna_norm norm, const puna_route_op *route) {
    return puna_emit(b, (puna_op){.kind = PUNA_OP_ROUTE, .in = in, .norm = norm, .route = *route},
                     2 * (size_t)route->used);
}

puna_value puna_run_experts(puna_builder *b, puna_value in, puna_norm norm, puna_value routes,
                            const puna_experts_op *experts, puna_value residual) {
    if (!puna_builder_ok(b)) return 0;
    const puna_op op = {
        .kind = PUNA_OP_EXPERTS, .in = in, .residual = residual, .routes = routes, .norm = norm, .experts = *experts};
    return puna_emit(b, op, experts->down->rows);
}

static puna_value add_shared_expert(puna_builder *b, puna_value x, const puna_experts_args *args) {
    puna_ffn_args shared = args->shared;
    shared.norm = args->norm;
    puna_value inner = puna_ffn_inner(b, x, &shared);
    if (args->shared_gate) {
        const int width = (int)puna_width(b, inner);
        const puna_value gate =
            puna_matmul(b, x, args->norm, puna_one_part((puna_linear){.weight = args->shared_gate}), 0);
        const puna_elementwise_op weigh = {.spread = width, .act = PUNA_ACT_SIGMOID};
        inner = puna_elementwise(b, (puna_elementwise_args){.in = gate, .second = inner, .width = width, .op = weigh});
    }
    return puna_end_branch(b, inner, shared.down, PUNA_NO_NORM, x);
}

puna_value puna_experts(puna_builder *b, puna_value x, const puna_experts_args *args) {
    const puna_value residual = args->shared.up.weight ? add_shared_expert(b, x, args) : x;
    puna_route_op route = args->route;
    if (b->hp->residual_scale != 1) route.scale = puna_scale_of(route.scale) * b->hp->residual_scale;
    return puna_run_experts(b, x, args->norm, puna_route(b, x, args->norm, &route), &args->experts, residual);
}

puna_value puna_experts_or_ffn(puna_scope s, puna_value x, const char *norm) {
    const puna_hparams *hp = s.b->hp;
    const puna_norm weights = puna_norm_weights(s, norm, hp->n_embd);
    /* Without either, the message should name what the keys call for. */
    const bool is_dense = !puna_has(s, "ffn_gate_inp") && (puna_has(s, "ffn_up") || s.layer < hp->n_dense_layers);
    if (!hp->n_expert || is_dense) {
        const puna_ffn_args ffn = puna_ffn_weights(s, weights, "", hp->n_ff);
        return puna_ffn(s.b, x, &ffn);
    }
    const puna_experts_args experts = puna_expert_weights(s, weights);
    return puna_experts(s.b, x, &experts);
}

/* ---- Hugging Face folders ---- */

const puna_recipe puna_expert_recipes[] = {
    {"ffn_gate_inp", "model.layers.#.mlp.gate", 0},
    {"exp_probs_b", "model.layers.#.mlp.gate.e_score_correction", 0},
    {"ffn_gate_exps", "model.layers.#.mlp.experts.*.gate_proj", 0},
    {"ffn_up_exps", "model.layers.#.mlp.experts.*.up_proj", 0},
    {"ffn_down_exps", "model.layers.#.mlp.experts.*.down_proj", 0},
    {"ffn_gate_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.mlp.experts.down_proj", 0},

    {"ffn_gate_inp", "model.layers.#.block_sparse_moe.gate", 0},
    {"exp_probs_b", "model.layers.#.block_sparse_moe.e_score_correction", 0},
    {"exp_probs_b", "model.layers.#.mlp.e_score_correction", 0},
    {"ffn_gate_exps", "model.layers.#.block_sparse_moe.experts.*.w1", 0},
    {"ffn_up_exps", "model.layers.#.block_sparse_moe.experts.*.w3", 0},
    {"ffn_down_exps", "model.layers.#.block_sparse_moe.experts.*.w2", 0},

    {"ffn_gate_shexp", "model.layers.#.mlp.shared_experts.gate_proj", 0},
    {"ffn_up_shexp", "model.layers.#.mlp.shared_experts.up_proj", 0},
    {"ffn_down_shexp", "model.layers.#.mlp.shared_experts.down_proj", 0},
    {"ffn_gate_shexp", "model.layers.#.mlp.shared_expert.gate_proj", 0},
    {"ffn_up_shexp", "model.layers.#.mlp.shared_expert.up_proj", 0},
    {"ffn_down_shexp", "model.layers.#.mlp.shared_expert.down_proj", 0},
    {"ffn_gate_inp_shexp", "model.layers.#.mlp.shared_expert_gate", 0},
    {0},
};

void puna_config_experts(puna_config c) {
    const char *count_name =
        puna_config_either(c, "num_local_experts", puna_config_either(c, "n_routed_experts", "num_experts"));
    const int count = puna_config_size(c, count_name, "expert_count", PUNA_REQUIRED, PUNA_MAX_EXPERTS);
    puna_config_size(c, puna_config_either(c, "top_k_experts", "num_experts_per_tok"), "expert_used_count",
                     PUNA_REQUIRED, PUNA_MIN(count, PUNA_MAX_EXPERTS_USED));
    puna_config_size(c, puna_config_either(c, "moe_intermediate_size", "intermediate_size"),
                     "expert_feed_forward_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    const int shared = puna_config_int(c, "shared_expert_intermediate_size", 0, 0, PUNA_MAX_WIDTH);
    if (shared) puna_set_int(c.b, "expert_shared_feed_forward_length", shared);
}

void puna_config_grouped_experts(puna_config c, const puna_routing_defaults *defaults) {
    puna_config_experts(c);
    const puna_str scoring =
        puna_config_string(c, "scoring_func", defaults->scoring == PUNA_SCORE_SIGMOID ? "sigmoid" : "softmax");
    if (!puna_str_is(scoring, "sigmoid") && !puna_str_is(scoring, "softmax")) puna_config_refuse(c, "scoring_func");
    puna_set_int(c.b, "expert_gating_func",
                 puna_str_is(scoring, "sigmoid") ? PUNA_GATING_SIGMOID : PUNA_GATING_SOFTMAX);
    puna_set_bool(c.b, "expert_weights_norm", puna_config_bool(c, "norm_topk_prob", defaults->normalize));
    puna_config_factor(c, "routed_scaling_factor", "expert_weights_scale", defaults->scale > 0 ? defaults->scale : 1);
    puna_set_int(c.b, "expert_shared_count",
                 puna_config_int(c, "n_shared_experts", defaults->shared_experts, 0, PUNA_MAX_EXPERTS));
    puna_set_int(c.b, "leading_dense_block_count",
                 puna_config_int(c, "first_k_dense_replace", defaults->dense_layers, 0, PUNA_MAX_LAYERS));

    /* llama.cpp refuses groups that all take part. */
    const int groups = puna_config_int(c, "n_group", defaults->groups, 0, PUNA_MAX_EXPERTS);
    const int used = puna_config_int(c, "topk_group", defaults->groups_used, 0, PUNA_MAX_EXPERTS);
    if (groups <= 1 || used >= groups) return;
    puna_set_int(c.b, "expert_group_count", groups);
    puna_set_int(c.b, "expert_group_used_count", used);
}
