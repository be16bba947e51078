/* Granite 4 H: Granite's layer and multipliers, with Mamba-2 in place of most attention. */
#include "model/experts.h"
#include "model/families/granite.h"
#include "model/mixers.h"

static void granitehybrid_read(puna_builder *b, puna_hparams *hp) {
    puna_mixer_read(b, hp);
    puna_granite_read(b, hp);
}

static puna_value granitehybrid_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    return hp->n_head_kv ? puna_llama_layer(s, hp, x) : puna_experts_or_ffn(s, puna_mamba2(s, x), "ffn_norm");
}

static void config_mixer(puna_config c) {
    puna_mixer_sizes m = {.taps = puna_config_int(c, "mamba_d_conv", 4, 2, PUNA_MAX_TAPS)};
    m.heads = puna_config_int(c, "mamba_n_heads", 128, 1, PUNA_MAX_HEADS);
    m.inner = puna_config_int(c, "mamba_expand", 2, 1, PUNA_MAX_HEADS);
    m.inner *= puna_config_int(c, "hidden_size", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    m.groups = puna_config_int(c, "mamba_n_groups", 1, 1, PUNA_MAX_HEADS);
    m.state_size = puna_config_int(c, "mamba_d_state", 256, 1, PUNA_MAX_WIDTH);
    puna_set_mixer_sizes(c.b, m);
    puna_config_step_limit(c);
}

static void granitehybrid_configure(puna_config c) {
    puna_config_assume(c, (const puna_setting[]){{"num_local_experts", 8}, {"num_experts_per_tok", 2}, {0}});
    puna_config_decoder(c, &(puna_decoder_defaults){.context = 2048, .own_layer_types = true});
    puna_config_attention_bias(c);
    puna_config_granite_scales(c);
    /* This is how GGUF says whether heads rotate. */
    puna_set_bool(c.b, "rope.scaling.finetuned",
                  puna_str_is(puna_config_string(c, "position_embedding_type", "nope"), "rope"));

    int has_attention[PUNA_MAX_LAYERS] = {0};
    puna_config_attention_layers(c, "mamba", has_attention);
    puna_set_attention_layers(c.b, has_attention);
    config_mixer(c);

    /* Without experts, the shared one is the feed-forward block. */
    const bool has_experts = puna_config_int(c, "num_local_experts", 0, 0, PUNA_MAX_EXPERTS) > 0;
    if (has_experts) puna_config_experts(c);
    puna_config_size(c, "shared_intermediate_size",
                     has_experts ? "expert_shared_feed_forward_length" : "feed_forward_length", 1024, PUNA_MAX_WIDTH);
}

static const puna_recipe recipes[] = {
    PUNA_MAMBA2_RECIPES("model.layers.#.mamba."),
    {"ffn_gate", "model.layers.#.shared_mlp.input_linear", PUNA_FIRST_HALF},
    {"ffn_up", "model.layers.#.shared_mlp.input_linear", PUNA_SECOND_HALF},
    {"ffn_down", "model.layers.#.shared_mlp.output_linear", 0},
    {0},
};

const puna_family puna_family_granitehybrid = {
    .arch = "granitehybrid",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .normalizes_experts = true,
    .own_size = sizeof(puna_mixer_sizes),
    .read = granitehybrid_read,
    .layer = granitehybrid_layer,
    .model_types = {"granitemoehybrid"},
    .configure = granitehybrid_configure,
    .recipes = {recipes, puna_granite_recipes, puna_decoder_recipes},
};
