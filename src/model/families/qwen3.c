/* Qwen3, dense or with experts: Llama's layer, plus an RMS norm on each query and key head before rotation. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

static puna_value qwen3_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    (void)hp;
    const puna_attention_args attention = puna_head_normed_attention_weights(s);
    return puna_experts_or_ffn(s, puna_attention(s.b, x, &attention), "ffn_norm");
}

static void qwen3_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 32768, .head_dim = 128, .window = 4096, .has_window_switch = true, .first_windowed_layer = 28};
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
}

const puna_family puna_family_qwen3 = {
    .arch = "qwen3",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .layer = qwen3_layer,
    .model_types = {"qwen3"},
    .configure = qwen3_configure,
    .recipes = {puna_decoder_recipes},
};

static void qwen3moe_read(puna_builder *b, puna_hparams *hp) {
    if (!puna_key_find(b, "expert_feed_forward_length")) hp->n_expert_ff = hp->n_ff / hp->route.used;
}

static void qwen3moe_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 32768, .window = 4096, .has_window_switch = true};
    puna_config_assume(c, (const puna_setting[]){{"num_experts_per_tok", 8}, {0}});
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    puna_config_experts(c);
    puna_set_bool(c.b, "expert_weights_norm", puna_config_bool(c, "norm_topk_prob", false));
}

const puna_family puna_family_qwen3moe = {
    .arch = "qwen3moe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .read = qwen3moe_read,
    .layer = qwen3_layer,
    .model_types = {"qwen3_moe"},
    .configure = qwen3moe_configure,
    .recipes = {puna_expert_recipes, puna_decoder_recipes},
};
