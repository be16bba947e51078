/* Phi-3, Phi-3.5 and Phi-4: Llama's layer with fused matrices, LongRoPE, and in some a window or partial rotation. */
#include "model/decoder.h"
#include "model/family.h"

static puna_value phi3_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    const puna_ffn_args ffn = puna_fused_ffn_weights(s, puna_norm_weights(s, "ffn_norm", hp->n_embd));
    return puna_ffn(s.b, puna_attention(s.b, x, &attention), &ffn);
}

/* The long-context models state a window that no sequence can leave. */
static void phi3_read(puna_builder *b, puna_hparams *hp) {
    (void)b;
    if (hp->window >= hp->n_context) hp->window = 0;
}

static void phi3_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 4096, .norm_eps = 1e-5, .rope = {.partial = 1}};
    const puna_config rope = puna_config_rope_parameters(c);
    if (puna_config_get(rope, "long_factor"))
        puna_config_put(rope, "rope_type", json_string("longrope")); /* once "yarn" */
    puna_config_decoder(c, &defaults);
}

static const puna_recipe recipes[] = {
    {"attn_qkv", "model.layers.#.self_attn.qkv_proj", 0},
    {"ffn_up", "model.layers.#.mlp.gate_up_proj", 0},
    {0},
};

const puna_family puna_family_phi3 = {
    .arch = "phi3",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .read = phi3_read,
    .layer = phi3_layer,
    .model_types = {"phi3"},
    .configure = phi3_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
