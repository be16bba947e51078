/* GLM-4 and GLM-4.5, which both rotate half of each head. The first has a norm after each block as well as before; the
 * second has DeepSeek V3's experts. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

/* The files of the vision models have their heads rearranged for rotation along several axes. */
static void glm4_read(puna_builder *b, puna_hparams *hp) {
    const puna_metadata_entry *sections = puna_key_find(b, "rope.dimension_sections");
    if (sections && sections->type != PUNA_KEY_STRING && sections->count > 1 && puna_metadata_number(sections, 1) > 0)
        hp->rope.pairing = PUNA_ROPE_HALVES;
}

static puna_value glm4_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_attention_args attention = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    attention.post_norm = puna_norm_weights(s, "post_attention_norm", hp->n_embd);
    puna_ffn_args ffn = puna_fused_ffn_weights(s, puna_norm_weights(s, "ffn_norm", hp->n_embd));
    ffn.post_norm = puna_norm_weights(s, "post_ffw_norm", hp->n_embd);
    return puna_ffn(s.b, puna_attention(s.b, x, &attention), &ffn);
}

static const char *const qkv[] = {"attn_q", "attn_k", "attn_v", NULL};

static void glm4_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 131072, .head_dim = 128, .norm_eps = 1.5625e-7, .rope = {.partial = 0.5}};
    puna_config_decoder(c, &defaults);
    puna_config_check_biases(c, qkv, puna_config_bool(c, "attention_bias", true), "attention_bias");
}

static const puna_recipe glm4_recipes[] = {
    {"post_attention_norm", "model.layers.#.post_self_attn_layernorm", 0},
    {"ffn_up", "model.layers.#.mlp.gate_up_proj", 0},
    {"post_ffw_norm", "model.layers.#.post_mlp_layernorm", 0},
    {0},
};

const puna_family puna_family_glm4 = {
    .arch = "glm4",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .read = glm4_read,
    .layer = glm4_layer,
    .model_types = {"glm4"},
    .configure = glm4_configure,
    .recipes = {glm4_recipes, puna_decoder_recipes},
};

static puna_value glm4moe_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention =
        puna_has(s, "attn_q_norm") ? puna_head_normed_attention_weights(s)
                                   : puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    return puna_experts_or_ffn(s, puna_attention(s.b, x, &attention), "post_attention_norm");
}

static void glm4moe_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 131072, .norm_eps = 1e-5, .rope = {.partial = 0.5}};
    static const puna_routing_defaults routing = {
        .scoring = PUNA_SCORE_SIGMOID, .normalize = true, .shared_experts = 1, .dense_layers = 1};
    puna_config_decoder(c, &defaults);
    puna_config_check_biases(c, qkv, puna_config_bool(c, "attention_bias", false), "attention_bias");
    puna_config_grouped_experts(c, &routing);
}

static const puna_recipe glm4moe_recipes[] = {{"post_attention_norm", "model.layers.#.post_attention_layernorm", 0},
                                              {0}};

const puna_family puna_family_glm4moe = {
    .arch = "glm4moe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .scoring = PUNA_SCORE_SIGMOID,
    .predicts = true,
    .layer = glm4moe_layer,
    .model_types = {"glm4_moe"},
    .configure = glm4moe_configure,
    .recipes = {glm4moe_recipes, puna_expert_recipes, puna_decoder_recipes},
};
