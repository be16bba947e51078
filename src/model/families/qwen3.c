/* Qwen3: Llama's layer, plus an RMS norm on each query and key head before rotation. */
#include "model/decoder.h"
#include "model/family.h"

puna_value puna_qwen3_attention(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = {
        .norm = puna_norm_weights(s, "attn_norm", hp->n_embd),
        .qkv = puna_qkv(s),
        .q_norm = puna_norm_weights(s, "attn_q_norm", hp->head_dim),
        .k_norm = puna_norm_weights(s, "attn_k_norm", hp->head_dim),
        .rope = PUNA_ROPE_HALVES,
        .out = puna_matrix(s, "attn_output", hp->n_embd, hp->n_head * hp->head_dim),
    };
    return puna_attention(s.b, x, &attention);
}

static puna_value qwen3_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    return puna_swiglu_ffn(s, puna_qwen3_attention(s, hp, x));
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
    .layer = qwen3_layer,
    .model_types = {"qwen3"},
    .configure = qwen3_configure,
    .recipes = {puna_decoder_recipes},
};
