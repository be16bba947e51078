/* The language models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL: Qwen2 and Qwen3, with positions of three axes. */
#include <string.h>

#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

extern const puna_family puna_family_qwen3;

static void qwen2vl_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 32768,
                                                   .norm_eps = 1e-5,
                                                   .rope = {.base = 1e6, .multi_axis = true, .sections = {16, 24, 24}},
                                                   .window = 4096,
                                                   .has_window_switch = true,
                                                   .first_windowed_layer = 80};
    puna_config_decoder(c, &defaults);
    puna_config_check_biases(c, (const char *const[]){"attn_q", "attn_k", "attn_v", NULL}, true, "model_type");
}

const puna_family puna_family_qwen2vl = {
    .arch = "qwen2vl",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .axes = PUNA_AXES_IN_SECTIONS,
    .layer = puna_llama_layer,
    .model_types = {"qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"},
    .configure = qwen2vl_configure,
    .recipes = {puna_decoder_recipes},
};

static void qwen3vl_read(puna_builder *b, puna_hparams *hp) {
    hp->media.deep_layers = puna_key_int(b, "n_deepstack_layers", 0, 0, hp->n_layer);
}

static puna_value qwen3vl_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    return puna_family_qwen3.layer(s, hp, x);
}

static void configure_with(puna_config c, int head_dim) {
    const puna_decoder_defaults defaults = {
        .context = 128000, .head_dim = head_dim, .rope = {.base = 5e5, .multi_axis = true, .sections = {24, 20, 20}}};
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    const json_t *deep = json_object_get(puna_config_get(c, "vision_config"), "deepstack_visual_indexes");
    puna_set_int(c.b, "n_deepstack_layers", (int)PUNA_MIN(json_array_size(deep), PUNA_MAX_LAYERS));
}

static void qwen3vl_configure(puna_config c) { configure_with(c, 128); }

const puna_family puna_family_qwen3vl = {
    .arch = "qwen3vl",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .axes = PUNA_AXES_INTERLEAVED,
    .read = qwen3vl_read,
    .layer = qwen3vl_layer,
    .model_types = {"qwen3_vl", "qwen3_vl_text"},
    .configure = qwen3vl_configure,
    .recipes = {puna_decoder_recipes},
};

static const puna_recipe transposed_experts[] = {
    {"ffn_gate_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_TRANSPOSE | PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.mlp.experts.gate_up_proj", PUNA_TRANSPOSE | PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.mlp.experts.down_proj", PUNA_TRANSPOSE},
    {0},
};

/* The published weights are transposed, and those that transformers saves may not be. Only their shapes tell. */
static bool has_transposed_experts(puna_builder *b) {
    const uint64_t width = (uint64_t)puna_key_int(b, "embedding_length", 1, 1, PUNA_MAX_WIDTH);
    const puna_catalog *catalog = &b->source->catalog;
    for (const puna_stored *tensor = catalog->tensors; tensor < catalog->tensors + catalog->n_tensors; tensor++) {
        const bool is_down = strstr(tensor->name, "experts.down_proj"),
                   is_up = strstr(tensor->name, "experts.gate_up_proj");
        if ((is_down || is_up) && tensor->dims[0] != tensor->dims[1]) return tensor->dims[is_up] == width;
    }
    return false;
}

static void qwen3vlmoe_configure(puna_config c) {
    puna_config_assume(c, (const puna_setting[]){{"num_experts_per_tok", 4}, {0}});
    configure_with(c, 0);
    puna_config_experts(c);
    if (!has_transposed_experts(c.b)) c.b->source->recipes[0] = NULL;
}

const puna_family puna_family_qwen3vlmoe = {
    .arch = "qwen3vlmoe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .axes = PUNA_AXES_INTERLEAVED,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .read = qwen3vl_read,
    .layer = qwen3vl_layer,
    .model_types = {"qwen3_vl_moe", "qwen3_vl_moe_text"},
    .configure = qwen3vlmoe_configure,
    .recipes = {transposed_experts, puna_expert_recipes, puna_decoder_recipes},
};
