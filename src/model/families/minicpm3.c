/* MiniCPM3: latent attention, with multipliers on the embeddings, on each branch and on the logits. */
#include <math.h>

#include "model/family.h"
#include "model/latent.h"

/* Most files have no keys for the multipliers, and mean those of the published model. */
#define EMBEDDING_SCALE 12
#define DEPTH_SCALE 1.4
#define BASE_WIDTH 256.0

static float read_factor(puna_builder *b, const char *name, double fallback) {
    return (float)puna_key_float(b, name, fallback, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR);
}

static void minicpm3_read(puna_builder *b, puna_hparams *hp) {
    *(puna_latent *)hp->own = puna_latent_read(b, hp);
    hp->embedding_scale = read_factor(b, "embedding_scale", EMBEDDING_SCALE);
    hp->residual_scale = read_factor(b, "residual_scale", DEPTH_SCALE / sqrt(hp->n_layer));
    hp->logit_scale = 1 / read_factor(b, "logit_scale", hp->n_embd / BASE_WIDTH);
}

static puna_value minicpm3_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    return puna_swiglu_ffn(s, puna_latent_attention(s, hp->own, x));
}

static void minicpm3_configure(puna_config c) {
    static const puna_setting sizes[] = {
        {"kv_lora_rank", 256}, {"q_lora_rank", 768}, {"qk_nope_head_dim", 64}, {"qk_rope_head_dim", 32}, {0}};
    const int width = puna_config_int(c, "hidden_size", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    const int heads = puna_config_int(c, "num_attention_heads", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    const int layers = puna_config_int(c, "num_hidden_layers", PUNA_REQUIRED, 1, PUNA_MAX_LAYERS);
    puna_config_assume(c, sizes);
    if (!puna_config_get(c, "v_head_dim")) puna_config_put(c, "v_head_dim", json_integer(width / heads));
    puna_config_latent(c, &(puna_decoder_defaults){.context = 32768, .norm_eps = 1e-5, .tied = true}, false);
    puna_config_factor(c, "scale_emb", "embedding_scale", EMBEDDING_SCALE);
    puna_set_float(c.b, "residual_scale",
                   puna_config_float(c, "scale_depth", DEPTH_SCALE, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR) /
                       sqrt(layers));
    puna_set_float(c.b, "logit_scale",
                   width / puna_config_float(c, "dim_model_base", BASE_WIDTH, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR));
}

const puna_family puna_family_minicpm3 = {
    .arch = "minicpm3",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .own_size = sizeof(puna_latent),
    .read = minicpm3_read,
    .layer = minicpm3_layer,
    .model_types = {"minicpm3"},
    .configure = minicpm3_configure,
    .recipes = {puna_latent_recipes, puna_decoder_recipes},
};
