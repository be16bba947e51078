/* Hunyuan and HY-MT, dense or with experts: Qwen3's layer, but the heads are normed after their rotation. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

static puna_value hunyuan_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    (void)hp;
    puna_attention_args attention = puna_head_normed_attention_weights(s);
    attention.norm_last = true;
    return puna_experts_or_ffn(s, puna_attention(s.b, x, &attention), "ffn_norm");
}

/* With an "alpha", "dynamic" scaling is only a larger base. */
static void dense_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 2048, .norm_eps = 1e-5};
    const puna_config rope = puna_config_rope_parameters(c);
    const double alpha = puna_config_float(rope, "alpha", 0, 0, PUNA_MOST_FACTOR);
    if (alpha > 0) puna_config_put(rope, "rope_type", json_string("default"));
    puna_config_drop(rope, "alpha");
    puna_config_decoder(c, &defaults);
    const double base = puna_key_float(c.b, "rope.freq_base", 1, 1, 1e30);
    puna_set_float(c.b, "rope.freq_base",
                   puna_ntk_base(base, alpha, puna_key_int(c.b, "attention.key_length", 0, 0, PUNA_MAX_WIDTH)));
    puna_config_attention_bias(c);
    puna_config_refuse_if_set(c, "use_cla");
}

/* Published configs repeat these settings for each layer. */
static void take_from_list(puna_config c, const char *name, const char *as) {
    json_t *value = puna_config_get(c, name), *first = json_is_array(value) ? json_array_get(value, 0) : value;
    for (size_t i = 1; i < json_array_size(value); i++)
        if (!json_equal(json_array_get(value, i), first)) puna_config_refuse(c, name);
    if (first) puna_config_put(c, as, json_incref(first));
}

static void moe_configure(puna_config c) {
    take_from_list(c, "num_experts", "num_experts");
    take_from_list(c, "moe_topk", "num_experts_per_tok");
    take_from_list(c, "moe_intermediate_size", "moe_intermediate_size");
    dense_configure(c);
    puna_config_experts(c);
    puna_config_size(c, "intermediate_size", "expert_shared_feed_forward_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
}

static void moe_read(puna_builder *b, puna_hparams *hp) {
    hp->n_shared_ff = puna_key_int(b, "expert_shared_feed_forward_length", hp->n_ff, 1, PUNA_MAX_WIDTH);
}

static const puna_recipe recipes[] = {
    {"attn_q_norm", "model.layers.#.self_attn.query_layernorm", 0},
    {"attn_k_norm", "model.layers.#.self_attn.key_layernorm", 0},
    {"ffn_gate_inp", "model.layers.#.mlp.gate.wg", 0},
    {"ffn_gate_shexp", "model.layers.#.mlp.shared_mlp.gate_proj", 0},
    {"ffn_up_shexp", "model.layers.#.mlp.shared_mlp.up_proj", 0},
    {"ffn_down_shexp", "model.layers.#.mlp.shared_mlp.down_proj", 0},
    {0},
};

const puna_family puna_family_hunyuan_dense = {
    .arch = "hunyuan-dense",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .layer = hunyuan_layer,
    .model_types = {"hunyuan_v1_dense"},
    .configure = dense_configure,
    .recipes = {recipes, puna_decoder_recipes},
};

const puna_family puna_family_hunyuan_moe = {
    .arch = "hunyuan-moe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .read = moe_read,
    .layer = hunyuan_layer,
    .model_types = {"hunyuan_v1_moe"},
    .configure = moe_configure,
    .recipes = {recipes, puna_expert_recipes, puna_decoder_recipes},
};
