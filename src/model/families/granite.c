/* Granite, dense or with experts, and MiniCPM: Llama's layer with multipliers on the embeddings, the branches and the
 * logits. */
#include "model/families/granite.h"

#include <math.h>

#include "model/experts.h"

/* Zero stands for none. */
static float read_scale(puna_builder *b, const char *name, float fallback) {
    return puna_scale_of((float)puna_key_float(b, name, fallback, 0, PUNA_MOST_FACTOR));
}

void puna_granite_read(puna_builder *b, puna_hparams *hp) {
    hp->embedding_scale = read_scale(b, "embedding_scale", hp->embedding_scale);
    hp->residual_scale = read_scale(b, "residual_scale", hp->residual_scale);
    hp->logit_scale = 1 / read_scale(b, "logit_scale", 1 / hp->logit_scale);
    if (!puna_key_bool(b, "rope.scaling.finetuned", true)) hp->rope = (puna_rope){0};
}

void puna_config_granite_scales(puna_config c) {
    puna_config_factor(c, "embedding_multiplier", "embedding_scale", 1);
    puna_config_factor(c, "residual_multiplier", "residual_scale", 1);
    puna_config_factor(c, "attention_multiplier", "attention.scale", 1);
    puna_config_factor(c, "logits_scaling", "logit_scale", 1);
}

static void granite_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 2048};
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    puna_config_granite_scales(c);
}

static void granitemoe_configure(puna_config c) {
    puna_config_assume(c, (const puna_setting[]){{"num_local_experts", 8}, {"num_experts_per_tok", 2}, {0}});
    granite_configure(c);
    puna_config_experts(c);
    puna_set_int(c.b, "expert_shared_feed_forward_length",
                 puna_config_int(c, "shared_intermediate_size", 0, 0, PUNA_MAX_WIDTH));
}

const puna_recipe puna_granite_recipes[] = {
    {"attn_q", "model.layers.#.self_attn.q_proj", PUNA_INTERLEAVE_HEADS},
    {"attn_k", "model.layers.#.self_attn.k_proj", PUNA_INTERLEAVE_HEADS},
    {"ffn_gate_inp", "model.layers.#.block_sparse_moe.router.layer", 0},
    {"ffn_gate_exps", "model.layers.#.block_sparse_moe.input_linear", PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.block_sparse_moe.input_linear", PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.block_sparse_moe.output_linear", 0},
    /* transformers renames those as it loads them, and adapters have its names. */
    {"ffn_gate_inp", "model.layers.#.block_sparse_moe.router", 0},
    {"ffn_gate_exps", "model.layers.#.block_sparse_moe.experts.gate_up_proj", PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.block_sparse_moe.experts.gate_up_proj", PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.block_sparse_moe.experts.down_proj", 0},
    {"ffn_gate_shexp", "model.layers.#.shared_mlp.input_linear", PUNA_FIRST_HALF},
    {"ffn_up_shexp", "model.layers.#.shared_mlp.input_linear", PUNA_SECOND_HALF},
    {"ffn_down_shexp", "model.layers.#.shared_mlp.output_linear", 0},
    {0},
};

const puna_family puna_family_granite = {
    .arch = "granite",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .normalizes_experts = true,
    .read = puna_granite_read,
    .layer = puna_llama_layer,
    .model_types = {"granite"},
    .configure = granite_configure,
    .recipes = {puna_granite_recipes, puna_decoder_recipes},
};

const puna_family puna_family_granitemoe = {
    .arch = "granitemoe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .normalizes_experts = true,
    .read = puna_granite_read,
    .layer = puna_llama_layer,
    .model_types = {"granitemoe", "granitemoeshared"},
    .configure = granitemoe_configure,
    .recipes = {puna_granite_recipes, puna_decoder_recipes},
};

/* The first files have no keys for the multipliers, which were then always these. */
static void minicpm_read(puna_builder *b, puna_hparams *hp) {
    hp->embedding_scale = 12;
    hp->residual_scale = 1.4f / sqrtf((float)hp->n_layer);
    hp->logit_scale = 256 / (float)hp->n_embd;
    puna_granite_read(b, hp);
}

void puna_config_minicpm_scales(puna_config c) {
    const double layers = puna_key_int(c.b, "block_count", 1, 1, PUNA_MAX_LAYERS);
    const double width = puna_key_int(c.b, "embedding_length", 1, 1, PUNA_MAX_WIDTH);
    puna_config_factor(c, "scale_emb", "embedding_scale", 1);
    puna_set_float(c.b, "residual_scale",
                   puna_config_float(c, "scale_depth", 1, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR) / sqrt(layers));
    puna_set_float(c.b, "logit_scale", width / puna_config_float(c, "dim_model_base", 1, 1, PUNA_MOST_FACTOR));
}

static void minicpm_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 2048, .tied = true};
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    puna_config_minicpm_scales(c);
    puna_config_refuse_if_set(c, "sparse_config");
    puna_config_refuse_if_set(c, "num_experts");
}

const puna_family puna_family_minicpm = {
    .arch = "minicpm",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .normalizes_experts = true,
    .read = minicpm_read,
    .layer = puna_llama_layer,
    .model_types = {"minicpm"},
    .configure = minicpm_configure,
    .recipes = {puna_interleaved_recipes, puna_decoder_recipes},
};
