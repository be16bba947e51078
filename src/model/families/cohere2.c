/* Command R7B and Command A: attention and the feed-forward block side by side after one layer norm, which has no bias.
 * Only the layers with a window rotate. */
#include "model/decoder.h"
#include "model/family.h"

static void cohere2_read(puna_builder *b, puna_hparams *hp) {
    hp->logit_scale = puna_scale_of((float)puna_key_float(b, "logit_scale", PUNA_REQUIRED, 0, PUNA_MOST_FACTOR));
    hp->rope = (puna_rope){0};
}

static puna_value cohere2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = puna_attention_weights(s, puna_norm_gains(s, "attn_norm", hp->n_embd));
    const puna_ffn_args ffn = puna_ffn_weights(s, attention.norm, "", hp->n_ff);
    const puna_value attended = puna_attention(s.b, x, &attention);
    return puna_project(s.b, puna_ffn_inner(s.b, puna_after_mixing(s.b, x), &ffn), ffn.down, attended);
}

static void cohere2_end(puna_scope s, puna_value x) {
    puna_logits(s, x, puna_norm_gains(s, "output_norm", s.b->hp->n_embd));
}

static void cohere2_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 8192, .tied = true, .window = 4096, .window_period = 4};
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    puna_set_float(c.b, "attention.layer_norm_epsilon", puna_config_float(c, "layer_norm_eps", 1e-5, 0, 1));
    puna_config_factor(c, "logit_scale", "logit_scale", 0.0625);
}

const puna_family puna_family_cohere2 = {
    .arch = "cohere2",
    .norm = PUNA_NORM_LAYER,
    .pairing = PUNA_ROPE_ADJACENT,
    .window_period = 4,
    .read = cohere2_read,
    .layer = cohere2_layer,
    .end = cohere2_end,
    .model_types = {"cohere2"},
    .configure = cohere2_configure,
    .recipes = {puna_decoder_recipes},
};
