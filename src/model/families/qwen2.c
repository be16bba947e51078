/* Qwen2 and Qwen2.5: Llama's layer, with biases on Q, K and V. */
#include "model/decoder.h"
#include "model/family.h"

static puna_value qwen2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = {
        .norm = puna_norm_weights(s, "attn_norm", hp->n_embd),
        .qkv = puna_qkv(s),
        .rope = PUNA_ROPE_HALVES,
        .out = puna_matrix(s, "attn_output", hp->n_embd, hp->n_head * hp->head_dim),
    };
    return puna_swiglu_ffn(s, puna_attention(s.b, x, &attention));
}

static void qwen2_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 32768, .window = 4096, .has_window_switch = true, .first_windowed_layer = 28};
    static const char *const qkv[] = {"attn_q", "attn_k", "attn_v", NULL};
    puna_config_decoder(c, &defaults);
    puna_config_check_biases(c, qkv, true, "model_type");
}

const puna_family puna_family_qwen2 = {
    .arch = "qwen2",
    .norm = PUNA_NORM_RMS,
    .layer = qwen2_layer,
    .model_types = {"qwen2"},
    .configure = qwen2_configure,
    .recipes = {puna_decoder_recipes},
};
