/* gpt-oss: attention sinks, a window in every other layer, and experts with biases and a clamped gate. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

enum { USUAL_LIMIT = 7 };

static puna_value gpt_oss_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_attention_args attention = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    attention.sinks = puna_vector(s, "attn_sinks", hp->n_head);
    puna_experts_args experts = puna_expert_weights(s, puna_norm_weights(s, "post_attention_norm", hp->n_embd));
    experts.experts.act = PUNA_ACT_GPT_OSS;
    experts.experts.limit = (float)puna_key_float(s.b, "swiglu_clamp_exp", USUAL_LIMIT, 0, PUNA_MOST_FACTOR);
    return puna_experts(s.b, puna_attention(s.b, x, &attention), &experts);
}

static void gpt_oss_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 131072,
                                                   .head_dim = 64,
                                                   .norm_eps = 1e-5,
                                                   .rope = {.base = 150000},
                                                   .window = 128,
                                                   .window_period = 2};
    static const char *const stems[] = {"attn_q", "attn_k", "attn_v", "attn_output", NULL};
    puna_config_assume(c, (const puna_setting[]){{"num_experts_per_tok", 4}, {0}});
    if (!puna_config_rope_parameters(c).json)
        puna_config_put(c, "rope_parameters",
                        json_pack("{sssisisb}", "rope_type", "yarn", "factor", 32, "original_max_position_embeddings",
                                  4096, "truncate", false));
    puna_config_decoder(c, &defaults);
    puna_config_check_biases(c, stems, puna_config_bool(c, "attention_bias", true), "attention_bias");
    puna_config_experts(c);
    puna_config_factor(c, "swiglu_limit", "swiglu_clamp_exp", USUAL_LIMIT);
    if (puna_config_float(c, "swiglu_alpha", 1.702, 0, PUNA_MOST_FACTOR) != 1.702)
        puna_config_refuse(c, "swiglu_alpha");
}

static const puna_recipe recipes[] = {
    {"attn_sinks", "model.layers.#.self_attn.sinks", 0},
    {"post_attention_norm", "model.layers.#.post_attention_layernorm", 0},
    {"ffn_gate_inp", "model.layers.#.mlp.router", 0},
    {"ffn_gate_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_TRANSPOSE | PUNA_EVEN_ROWS},
    {"ffn_up_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_TRANSPOSE | PUNA_ODD_ROWS},
    {"ffn_down_exps", "model.layers.#.mlp.experts.down_proj", PUNA_TRANSPOSE},
    {0},
};

const puna_family puna_family_gpt_oss = {
    .arch = "gpt-oss",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .window_period = 2,
    .smooth_yarn = true,
    .normalizes_experts = true,
    .layer = gpt_oss_layer,
    .model_types = {"gpt_oss"},
    .configure = gpt_oss_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
