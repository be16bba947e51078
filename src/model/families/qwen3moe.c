/* Qwen3 MoE: Qwen3's attention, and a few of many experts in place of the feed-forward block. */
#include "model/decoder.h"
#include "model/family.h"

static puna_value qwen3moe_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    x = puna_qwen3_attention(s, hp, x);
    const puna_experts_args experts = {
        .norm = puna_norm_weights(s, "ffn_norm", hp->n_embd),
        .router = puna_float_matrix(s, "ffn_gate_inp", hp->n_expert, hp->n_embd),
        .gate = puna_matrices(s, "ffn_gate_exps", hp->n_expert, hp->n_expert_ff, hp->n_embd),
        .up = puna_matrices(s, "ffn_up_exps", hp->n_expert, hp->n_expert_ff, hp->n_embd),
        .down = puna_matrices(s, "ffn_down_exps", hp->n_expert, hp->n_embd, hp->n_expert_ff),
        .normalize = puna_key_bool(s.b, "expert_weights_norm", true),
        .act = PUNA_ACT_SILU,
    };
    return puna_experts(s.b, x, &experts);
}

static void qwen3moe_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 32768, .window = 4096, .has_window_switch = true};
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);

    const char *count_name = puna_config_get(c, "num_local_experts") ? "num_local_experts" : "num_experts";
    const int count = puna_config_size(c, count_name, "expert_count", PUNA_REQUIRED, PUNA_MAX_EXPERTS);
    puna_config_size(c, "num_experts_per_tok", "expert_used_count", 8, PUNA_MIN(count, PUNA_MAX_EXPERTS_USED));
    puna_config_size(c, "moe_intermediate_size", "expert_feed_forward_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    puna_set_bool(c.b, "expert_weights_norm", puna_config_bool(c, "norm_topk_prob", false));
    puna_config_refuse_if_set(c, "mlp_only_layers");
    if (puna_config_int(c, "decoder_sparse_step", 1, 1, INT32_MAX) != 1) puna_config_refuse(c, "decoder_sparse_step");
}

/* Experts are saved one by one, or stacked with their gate and up fused. */
static const puna_recipe recipes[] = {
    {"ffn_gate_inp", "model.layers.#.mlp.gate", 0},
    {"ffn_gate_exps", "model.layers.#.mlp.experts.*.gate_proj", 0},
    {"ffn_up_exps", "model.layers.#.mlp.experts.*.up_proj", 0},
    {"ffn_down_exps", "model.layers.#.mlp.experts.*.down_proj", 0},
    {"ffn_gate_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.mlp.experts.down_proj", 0},
    {0},
};

const puna_family puna_family_qwen3moe = {
    .arch = "qwen3moe",
    .norm = PUNA_NORM_RMS,
    .has_experts = true,
    .layer = qwen3moe_layer,
    .model_types = {"qwen3_moe"},
    .configure = qwen3moe_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
