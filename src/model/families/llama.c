/* Llama 1 to 3, SmolLM and Mistral: RMS norms, rotary positions, grouped heads and a gated feed-forward block. */
#include "model/decoder.h"
#include "model/family.h"

static puna_value llama_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = {
        .norm = puna_norm_weights(s, "attn_norm", hp->n_embd),
        .qkv = puna_qkv(s),
        .rope = PUNA_ROPE_ADJACENT,
        .out = puna_matrix(s, "attn_output", hp->n_embd, hp->n_head * hp->head_dim),
    };
    return puna_swiglu_ffn(s, puna_attention(s.b, x, &attention));
}

static void llama_configure(puna_config c) {
    static const puna_decoder_defaults llama = {.context = 2048}, mistral = {.context = 131072, .window = 4096};
    static const char *const ffn[] = {"ffn_gate", "ffn_up", "ffn_down", NULL};
    puna_config_decoder(c, puna_str_is(puna_config_string(c, "model_type", NULL), "mistral") ? &mistral : &llama);
    puna_config_attention_bias(c);
    puna_config_check_biases(c, ffn, puna_config_bool(c, "mlp_bias", false), "mlp_bias");
}

/* transformers rotates the halves of a head, where GGUF files of this family rotate neighbours. */
static const puna_recipe recipes[] = {
    {"attn_q", "model.layers.#.self_attn.q_proj", PUNA_INTERLEAVE_HEADS},
    {"attn_k", "model.layers.#.self_attn.k_proj", PUNA_INTERLEAVE_HEADS},
    {0},
};

const puna_family puna_family_llama = {
    .arch = "llama",
    .norm = PUNA_NORM_RMS,
    .layer = llama_layer,
    .model_types = {"llama", "mistral"},
    .configure = llama_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
