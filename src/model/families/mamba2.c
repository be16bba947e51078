/* Mamba-2: recurrent layers alone. */
#include "model/family.h"
#include "model/mixers.h"

enum { NOMINAL_CONTEXT = 1 << 20 }; /* it has no positions, and a state of one size */

static puna_value mamba2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    (void)hp;
    return puna_mamba2(s, x);
}

static void mamba2_configure(puna_config c) {
    puna_config_common(c, false);
    puna_config_size(c, "num_hidden_layers", "block_count", 64, PUNA_MAX_LAYERS);
    puna_config_size(c, "hidden_size", "embedding_length", 4096, PUNA_MAX_WIDTH);
    puna_config_size(c, "vocab_size", "vocab_size", 32768, PUNA_MAX_VOCAB);
    puna_set_int(c.b, "context_length", NOMINAL_CONTEXT);
    puna_set_int(c.b, "feed_forward_length", 0);
    puna_set_int(c.b, "attention.head_count", 0);
    puna_set_float(c.b, "attention.layer_norm_rms_epsilon", puna_config_float(c, "layer_norm_epsilon", 1e-5, 0, 1));
    if (!puna_str_is(puna_config_string(c, "hidden_act", "silu"), "silu")) puna_config_refuse(c, "hidden_act");

    puna_mixer_sizes m = {.taps = puna_config_int(c, "conv_kernel", 4, 2, PUNA_MAX_TAPS)};
    m.heads = puna_config_int(c, "num_heads", 128, 1, PUNA_MAX_HEADS);
    m.inner = m.heads * puna_config_int(c, "head_dim", 64, 1, PUNA_MAX_HEAD_SIZE);
    m.groups = puna_config_int(c, "n_groups", 8, 1, PUNA_MAX_HEADS);
    m.state_size = puna_config_int(c, "state_size", 128, 1, PUNA_MAX_WIDTH);
    puna_set_mixer_sizes(c.b, m);
    puna_config_step_limit(c);
}

static const puna_recipe recipes[] = {
    {"token_embd", "backbone.embeddings", 0},
    {"token_embd", "backbone.embedding", 0},
    {"attn_norm", "backbone.layers.#.norm", 0},
    PUNA_MAMBA2_RECIPES("backbone.layers.#.mixer."),
    {"output_norm", "backbone.norm_f", 0},
    {"output", "lm_head", 0},
    {0},
};

const puna_family puna_family_mamba2 = {
    .arch = "mamba2",
    .norm = PUNA_NORM_RMS,
    .positions = PUNA_POSITIONS_NONE,
    .own_size = sizeof(puna_mixer_sizes),
    .read = puna_mixer_read,
    .layer = mamba2_layer,
    .model_types = {"mamba2"},
    .configure = mamba2_configure,
    .recipes = {recipes},
};
