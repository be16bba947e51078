/* Qwen2 and Qwen2.5: Llama's layer, with biases on Q, K and V. Their MoE adds a shared expert with a gate of its own.
 */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

static const char *const qkv[] = {"attn_q", "attn_k", "attn_v", NULL};

static void qwen2_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 32768, .window = 4096, .has_window_switch = true, .first_windowed_layer = 28};
    /* Qwen2-Audio's config leaves out the sizes that transformers assumes. */
    static const puna_setting sizes[] = {{"hidden_size", 4096},
                                         {"num_hidden_layers", 32},
                                         {"num_attention_heads", 32},
                                         {"intermediate_size", 22016},
                                         {0}};
    if (puna_config_get(c, "audio_config")) puna_config_assume(c, sizes);
    puna_config_decoder(c, &defaults);
    puna_config_check_biases(c, qkv, true, "model_type");
}

const puna_family puna_family_qwen2 = {
    .arch = "qwen2",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .layer = puna_llama_layer,
    .model_types = {"qwen2"},
    .configure = qwen2_configure,
    .recipes = {puna_decoder_recipes},
};

/* Early files leave out both widths. */
static void qwen2moe_read(puna_builder *b, puna_hparams *hp) {
    if (!puna_key_find(b, "expert_feed_forward_length")) hp->n_expert_ff = hp->n_ff / hp->route.used;
    if (!hp->n_shared_ff) hp->n_shared_ff = hp->n_ff;
}

static void qwen2moe_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 32768, .window = 4096, .has_window_switch = true};
    if (!puna_config_get(c, "layer_types")) puna_config_refuse_if_set(c, "use_sliding_window");
    puna_config_decoder(c, &defaults);
    puna_config_check_biases(c, qkv, puna_config_bool(c, "qkv_bias", true), "qkv_bias");
    puna_config_experts(c);
    puna_set_bool(c.b, "expert_weights_norm", puna_config_bool(c, "norm_topk_prob", false));
}

const puna_family puna_family_qwen2moe = {
    .arch = "qwen2moe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .read = qwen2moe_read,
    .layer = puna_llama_layer,
    .model_types = {"qwen2_moe"},
    .configure = qwen2moe_configure,
    .recipes = {puna_expert_recipes, puna_decoder_recipes},
};
