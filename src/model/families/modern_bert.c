/* ModernBERT: an encoder with a norm before each block, a gated feed-forward block, and two-sided windows with a
 * rotation of their own in most layers. */
#include "model/decoder.h"
#include "model/encoder.h"

static void modern_read(puna_builder *b, puna_hparams *hp) {
    hp->window = puna_two_sided_window(hp->window);
    puna_rope_unscale_windowed(b, hp, 10000);
    hp->classifier.tokens = PUNA_POOL_MEAN;
    hp->classifier.activation = "gelu";
}

static puna_value modern_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const bool is_normed = s.layer > 0 || puna_has(s, "attn_norm"); /* the embeddings are normed already */
    const puna_attention_args attention =
        puna_attention_weights(s, is_normed ? puna_norm_of_any_bias(s, "attn_norm", hp->n_embd) : PUNA_NO_NORM);
    puna_ffn_args ffn = puna_fused_ffn_weights(s, puna_norm_of_any_bias(s, "ffn_norm", hp->n_embd));
    ffn.act = puna_key_activation(s.b, "hidden_activation", "gelu");
    return puna_ffn(s.b, puna_attention(s.b, x, &attention), &ffn);
}

static void modern_end(puna_scope s, puna_value x) {
    s.b->graph->hidden = puna_normed(s.b, x, puna_norm_of_any_bias(s, "output_norm", s.b->hp->n_embd), 0);
}

/* As a period, if the layers' types have one: llama.cpp reads nothing else. */
static void configure_windows(puna_config c) {
    const char *key = "attention.sliding_window_pattern";
    const int layers = puna_key_int(c.b, "block_count", 0, 0, PUNA_MAX_LAYERS);
    puna_config_size(c, "local_attention", "attention.sliding_window", 128, INT32_MAX);
    puna_config_size(c, "global_attn_every_n_layers", key, 3, INT32_MAX);
    int is_windowed[PUNA_MAX_LAYERS] = {0}, period = 1;
    if (!puna_config_layer_types(c, "sliding_attention", "full_attention", is_windowed)) return;
    while (period < layers && is_windowed[period]) period++;
    puna_set_int(c.b, key, period);
    for (int i = 0; i < layers; i++) {
        if (is_windowed[i] == (i % period != 0)) continue;
        puna_set_flags(c.b, key, is_windowed, layers);
        return;
    }
}

static void modern_configure(puna_config c) {
    const int head = puna_config_encoder(c, "norm_eps", 1e-5);
    const int context = puna_config_size(c, "max_position_embeddings", "context_length", 8192, INT32_MAX);
    puna_config_activation(c, "hidden_activation", "hidden_activation", "gelu");
    configure_windows(c);

    const puna_rope_defaults rope = {.base = puna_config_float(c, "global_rope_theta", 160000, 1, PUNA_MOST_FACTOR)};
    const puna_config types = puna_config_rope_parameters(c);
    const puna_config local = {c.b, puna_config_get(types, "sliding_attention")};
    puna_config_rope(c, &rope, head, context);
    if (puna_key_find(c.b, "rope.scaling.type")) puna_config_refuse(c, "rope_scaling");
    puna_config_factor(local, "rope_theta", "rope.freq_base_swa",
                       puna_config_float(c, "local_rope_theta", 10000, 1, PUNA_MOST_FACTOR));

    if (puna_config_classifier(c)) {
        const bool is_mean = puna_str_is(puna_config_string(c, "classifier_pooling", "cls"), "mean");
        puna_set_int(c.b, "classifier.pooling_type", is_mean ? PUNA_POOL_MEAN : PUNA_POOL_FIRST);
        puna_config_activation(c, "classifier_activation", "classifier.activation", "gelu");
    } else {
        puna_ignore(c.b, "head.");
        puna_ignore(c.b, "classifier.");
    }
}

static const puna_recipe recipes[] = {
    {"token_embd", "model.embeddings.tok_embeddings", 0},
    {"token_embd_norm", "model.embeddings.norm", 0},
    {"attn_norm", "model.layers.#.attn_norm", 0},
    {"attn_qkv", "model.layers.#.attn.Wqkv", 0},
    {"attn_output", "model.layers.#.attn.Wo", 0},
    {"ffn_norm", "model.layers.#.mlp_norm", 0},
    {"ffn_up", "model.layers.#.mlp.Wi", 0},
    {"ffn_down", "model.layers.#.mlp.Wo", 0},
    {"output_norm", "model.final_norm", 0},
    {"cls", "head.dense", 0},
    {"cls.norm", "head.norm", 0},
    {"cls.output", "classifier", 0},
    {NULL, "decoder.", 0},
    {0},
};

const puna_family puna_family_modern_bert = {
    .arch = "modern-bert",
    .norm = PUNA_NORM_LAYER,
    .pairing = PUNA_ROPE_HALVES,
    .is_encoder = true,
    .window_period = 3,
    .full_layer_first = true,
    .read = modern_read,
    .begin = puna_encoder_begin,
    .layer = modern_layer,
    .end = modern_end,
    .model_types = {"modernbert"},
    .configure = modern_configure,
    .recipes = {recipes},
};
