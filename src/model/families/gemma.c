/* Gemma 2 and 3: a norm after each block as well as before, GELU, scaled embeddings, and windows in most layers.
 * Gemma 2 caps its scores; Gemma 3 norms its heads instead, and its windowed layers have a rotation of their own. */
#include "model/families/gemma.h"

#include <math.h>

#include "model/encoder.h"

void puna_gemma_read(puna_builder *b, puna_hparams *hp) {
    hp->embedding_scale = sqrtf((float)hp->n_embd);
    hp->logit_cap = (float)puna_key_float(b, "final_logit_softcapping", hp->logit_cap, 0, PUNA_MOST_FACTOR);
}

/* The 27B models scale scores by another size than the head's, which llama.cpp's files leave to the count of layers. */
static void assume_scale_of_27b(puna_hparams *hp, int layers) {
    if (hp->attention_scale == 0 && hp->n_layer == layers)
        hp->attention_scale = sqrtf((float)hp->n_head / (float)hp->n_embd);
}

puna_ffn_args puna_gemma_ffn_weights(puna_scope s) {
    const puna_hparams *hp = s.b->hp;
    puna_ffn_args ffn = puna_ffn_weights(s, puna_norm_weights(s, "ffn_norm", hp->n_embd), "", hp->n_ff);
    ffn.act = PUNA_ACT_GELU_TANH;
    ffn.post_norm = puna_norm_weights(s, "post_ffw_norm", hp->n_embd);
    return ffn;
}

static puna_value layer_with(puna_scope s, puna_value x, puna_attention_args attention) {
    attention.post_norm = puna_norm_weights(s, "post_attention_norm", s.b->hp->n_embd);
    const puna_ffn_args ffn = puna_gemma_ffn_weights(s);
    return puna_ffn(s.b, puna_attention(s.b, x, &attention), &ffn);
}

void puna_config_cap(puna_config c, const char *name) {
    puna_set_float(c.b, name, puna_config_float(c, name, 0, 0, PUNA_MOST_FACTOR));
    puna_config_drop(c, name);
}

static void configure_with(puna_config c, const puna_decoder_defaults *defaults) {
    static const puna_setting sizes[] = {{"hidden_size", 2304},      {"intermediate_size", 9216},
                                         {"num_hidden_layers", 26},  {"num_attention_heads", 8},
                                         {"num_key_value_heads", 4}, {0}};
    puna_config_assume(c, sizes);
    puna_config_decoder(c, defaults);
    puna_config_attention_bias(c);
    puna_config_cap(c, "final_logit_softcapping");
    puna_set_float(c.b, "attention.scale",
                   1 / sqrt(puna_config_float(c, "query_pre_attn_scalar", 256, 1, PUNA_MOST_FACTOR)));
}

const puna_recipe puna_gemma_recipes[] = {
    {"attn_norm", "model.layers.#.input_layernorm", PUNA_PLUS_ONE},
    {"attn_q_norm", "model.layers.#.self_attn.q_norm", PUNA_PLUS_ONE},
    {"attn_k_norm", "model.layers.#.self_attn.k_norm", PUNA_PLUS_ONE},
    {"post_attention_norm", "model.layers.#.post_attention_layernorm", PUNA_PLUS_ONE},
    {"ffn_norm", "model.layers.#.pre_feedforward_layernorm", PUNA_PLUS_ONE},
    {"post_ffw_norm", "model.layers.#.post_feedforward_layernorm", PUNA_PLUS_ONE},
    {"output_norm", "model.norm", PUNA_PLUS_ONE},
    {0},
};

/* ---- Gemma 2 ---- */

static void gemma2_read(puna_builder *b, puna_hparams *hp) {
    hp->logit_cap = 30;
    puna_gemma_read(b, hp);
    hp->attention_cap = (float)puna_key_float(b, "attn_logit_softcapping", 50, 0, PUNA_MOST_FACTOR);
    assume_scale_of_27b(hp, 46);
}

static puna_value gemma2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    return layer_with(s, x, puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd)));
}

static void gemma2_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 8192, .head_dim = 256, .tied = true, .gelu = true, .window = 4096, .window_period = 2};
    static const puna_setting settings[] = {
        {"vocab_size", 256000}, {"final_logit_softcapping", 30}, {"attn_logit_softcapping", 50}, {0}};
    puna_config_assume(c, settings);
    configure_with(c, &defaults);
    puna_config_cap(c, "attn_logit_softcapping");
}

const puna_family puna_family_gemma2 = {
    .arch = "gemma2",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .window = 4096,
    .window_period = 2,
    .read = gemma2_read,
    .layer = gemma2_layer,
    .model_types = {"gemma2"},
    .configure = gemma2_configure,
    .recipes = {puna_gemma_recipes, puna_decoder_recipes},
};

/* ---- Gemma 3 ---- */

void puna_gemma3_read(puna_builder *b, puna_hparams *hp) {
    puna_gemma_read(b, hp);
    puna_rope_unscale_windowed(b, hp, 10000);
    assume_scale_of_27b(hp, 62);
    hp->media.images_are_whole = true;
}

puna_value puna_gemma3_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    (void)hp;
    return layer_with(s, x, puna_head_normed_attention_weights(s));
}

void puna_gemma3_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 131072,
                                                   .head_dim = 256,
                                                   .tied = true,
                                                   .gelu = true,
                                                   .rope = {.base = 1e6},
                                                   .window = 4096,
                                                   .window_period = 6};
    puna_config_assume(c, (const puna_setting[]){{"vocab_size", 262208}, {0}});
    puna_config_factor(c, "rope_local_base_freq", "rope.freq_base_swa", 10000);
    configure_with(c, &defaults);
}

/* ---- EmbeddingGemma: the same, with attention in both directions ---- */

static void embedding_read(puna_builder *b, puna_hparams *hp) {
    puna_gemma3_read(b, hp);
    hp->window = puna_two_sided_window(hp->window);
}

static void embedding_configure(puna_config c) {
    puna_gemma3_configure(c);
    puna_config_drop(c, "use_bidirectional_attention");
    puna_config_drop(c, "is_causal");
}

const puna_family puna_family_gemma_embedding = {
    .arch = "gemma-embedding",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .is_encoder = true,
    .window_period = 6,
    .read = embedding_read,
    .layer = puna_gemma3_layer,
    .configure = embedding_configure,
    .recipes = {puna_gemma_recipes, puna_decoder_recipes},
};

static const puna_family *gemma3_variant(puna_config c) {
    extern const puna_family puna_family_gemma3;
    const bool is_encoder = puna_config_bool(c, "use_bidirectional_attention", false);
    return is_encoder ? &puna_family_gemma_embedding : &puna_family_gemma3;
}

const puna_family puna_family_gemma3 = {
    .arch = "gemma3",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .window_period = 6,
    .read = puna_gemma3_read,
    .layer = puna_gemma3_layer,
    .model_types = {"gemma3_text", "gemma3"},
    .variant = gemma3_variant,
    .configure = puna_gemma3_configure,
    .recipes = {puna_gemma_recipes, puna_decoder_recipes},
};
