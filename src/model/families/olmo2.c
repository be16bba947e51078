/* OLMo 2 and 3: a norm after each block and none before, and norms across all the heads of Q and of K. OLMo 3 has a
 * window, and no RoPE scaling, in three layers of four. */
#include "model/decoder.h"
#include "model/family.h"

static void olmo2_read(puna_builder *b, puna_hparams *hp) { puna_rope_unscale_windowed(b, hp, 0); }

static puna_value olmo2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_attention_args attention = puna_attention_weights(s, PUNA_NO_NORM);
    attention.post_norm = puna_norm_weights(s, "post_attention_norm", hp->n_embd);
    puna_ffn_args ffn = puna_ffn_weights(s, PUNA_NO_NORM, "", hp->n_ff);
    ffn.post_norm = puna_norm_weights(s, "post_ffw_norm", hp->n_embd);
    return puna_ffn(s.b, puna_width_normed_attention(s, x, &attention), &ffn);
}

static void olmo2_configure(puna_config c) {
    static const puna_decoder_defaults olmo2 = {.context = 2048, .norm_eps = 1e-5}, olmo3 = {.context = 2048,
                                                                                             .norm_eps = 1e-5,
                                                                                             .rope = {.base = 500000},
                                                                                             .window = 4096,
                                                                                             .window_period = 4};
    puna_config_decoder(c, puna_str_is(puna_config_string(c, "model_type", NULL), "olmo3") ? &olmo3 : &olmo2);
    puna_config_attention_bias(c);
}

static const puna_recipe recipes[] = {
    {"post_attention_norm", "model.layers.#.post_attention_layernorm", 0},
    {"post_ffw_norm", "model.layers.#.post_feedforward_layernorm", 0},
    {0},
};

const puna_family puna_family_olmo2 = {
    .arch = "olmo2",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .window_period = 4,
    .read = olmo2_read,
    .layer = olmo2_layer,
    .model_types = {"olmo2", "olmo3"},
    .configure = olmo2_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
