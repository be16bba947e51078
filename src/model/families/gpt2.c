/* GPT-2: learned positions, layer norms, biases throughout, and a feed-forward block without a gate. */
#include "model/family.h"

static puna_value gpt2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const int dim = hp->n_embd, q_dim = hp->n_head * hp->head_dim, kv_dim = hp->n_head_kv * hp->head_dim;
    const puna_attention_args attention = {
        .norm = puna_norm_weights(s, "attn_norm", dim),
        .qkv = puna_one_part(puna_biased_matrix(s, "attn_qkv", q_dim + 2 * kv_dim, dim)),
        .out = puna_biased_matrix(s, "attn_output", dim, q_dim),
    };
    const puna_ffn_args ffn = {
        .norm = puna_norm_weights(s, "ffn_norm", dim),
        .up = puna_biased_matrix(s, "ffn_up", hp->n_ff, dim),
        .down = puna_biased_matrix(s, "ffn_down", dim, hp->n_ff),
        .act = PUNA_ACT_GELU_TANH,
    };
    return puna_ffn(s.b, puna_attention(s.b, x, &attention), &ffn);
}

/* transformers accepts the other families' names for four sizes, and prefers them. */
static int config_size(puna_config c, const char *name, const char *alias, const char *key, int fallback, int max) {
    return puna_config_size(c, puna_config_either(c, alias, name), key, fallback, max);
}

static void gpt2_configure(puna_config c) {
    puna_config_common(c, true);
    const int width = config_size(c, "n_embd", "hidden_size", "embedding_length", 768, PUNA_MAX_WIDTH / 4);
    config_size(c, "n_layer", "num_hidden_layers", "block_count", 12, PUNA_MAX_LAYERS);
    config_size(c, "n_head", "num_attention_heads", "attention.head_count", 12, PUNA_MAX_HEADS);
    puna_config_size(c, "n_inner", "feed_forward_length", 4 * width, PUNA_MAX_WIDTH);
    config_size(c, "n_positions", "max_position_embeddings", "context_length", 1024, INT32_MAX);
    puna_config_size(c, "vocab_size", "vocab_size", 50257, PUNA_MAX_VOCAB);
    puna_set_float(c.b, "attention.layer_norm_epsilon", puna_config_float(c, "layer_norm_epsilon", 1e-5, 0, 1));

    const puna_str act = puna_config_string(c, "activation_function", "gelu_new");
    if (!puna_str_is(act, "gelu_new") && !puna_str_is(act, "gelu_fast") && !puna_str_is(act, "gelu_pytorch_tanh"))
        puna_config_refuse(c, "activation_function");
    if (!puna_config_bool(c, "scale_attn_weights", true)) puna_config_refuse(c, "scale_attn_weights");
    puna_config_refuse_if_set(c, "scale_attn_by_inverse_layer_idx");
}

static const puna_recipe recipes[] = {
    {"token_embd", "transformer.wte", 0},
    {"position_embd", "transformer.wpe", 0},
    {"attn_norm", "transformer.h.#.ln_1", 0},
    {"attn_qkv", "transformer.h.#.attn.c_attn", PUNA_TRANSPOSE},
    {"attn_output", "transformer.h.#.attn.c_proj", PUNA_TRANSPOSE},
    {"ffn_norm", "transformer.h.#.ln_2", 0},
    {"ffn_up", "transformer.h.#.mlp.c_fc", PUNA_TRANSPOSE},
    {"ffn_down", "transformer.h.#.mlp.c_proj", PUNA_TRANSPOSE},
    {"output_norm", "transformer.ln_f", 0},
    {"output", "lm_head", 0},
    {NULL, ".attn.bias", 0}, /* the causal mask */
    {NULL, ".attn.masked_bias", 0},
    {0},
};

const puna_family puna_family_gpt2 = {
    .arch = "gpt2",
    .norm = PUNA_NORM_LAYER,
    .positions = PUNA_POSITIONS_LEARNED,
    .layer = gpt2_layer,
    .model_types = {"gpt2"},
    .configure = gpt2_configure,
    .recipes = {recipes},
};
