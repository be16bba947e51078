/* Ministral 3, Devstral 2 and the GGUF files of Mistral Small 3: Llama's layer, whose queries grow past the context
 * that it was first trained on. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

static void mistral3_read(puna_builder *b, puna_hparams *hp) {
    puna_query_growth *growth = hp->own;
    growth->strength = (float)puna_key_float(b, "attention.temperature_scale", 0, 0, PUNA_MOST_FACTOR);
    growth->span = puna_key_int(b, "rope.scaling.original_context_length", hp->n_context, 1, INT32_MAX);
    const double all_dims = puna_key_float(b, "rope.scaling.yarn_log_multiplier", 0, 0, PUNA_MOST_FACTOR);
    if (puna_str_is(puna_key_string(b, "rope.scaling.type", ""), "yarn"))
        hp->rope.magnitude /= (float)puna_yarn_magnitude(puna_rope_factor(b), all_dims);
    hp->windowed.rope = hp->rope;
}

static puna_value mistral3_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_attention_args attention = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    attention.growth = *(const puna_query_growth *)hp->own;
    return puna_experts_or_ffn(s, puna_attention(s.b, x, &attention), "ffn_norm");
}

static void mistral3_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 262144, .head_dim = 128, .norm_eps = 1e-5};
    const puna_config rope = puna_config_rope_parameters(c);
    puna_set_float(c.b, "attention.temperature_scale",
                   puna_config_float(rope, "llama_4_scaling_beta", PUNA_REQUIRED, 0, PUNA_MOST_FACTOR));
    puna_config_size(rope, "original_max_position_embeddings", "rope.scaling.original_context_length", PUNA_REQUIRED,
                     INT32_MAX);
    puna_config_drop(rope, "llama_4_scaling_beta");
    puna_config_drop(rope, "max_position_embeddings");
    puna_config_decoder(c, &defaults);
}

const puna_family puna_family_mistral3 = {
    .arch = "mistral3",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .normalizes_experts = true,
    .own_size = sizeof(puna_query_growth),
    .read = mistral3_read,
    .layer = mistral3_layer,
    .model_types = {"ministral3"},
    .configure = mistral3_configure,
    .recipes = {puna_interleaved_recipes, puna_decoder_recipes},
};
