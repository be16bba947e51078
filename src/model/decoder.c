#include "model/decoder.h"

#include "model/experts.h"

puna_value puna_llama_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    return puna_experts_or_ffn(s, puna_attention(s.b, x, &attention), "ffn_norm");
}

const puna_recipe puna_decoder_recipes[] = {
    {"token_embd", "model.embed_tokens", 0},
    {"attn_norm", "model.layers.#.input_layernorm", 0},
    {"attn_q", "model.layers.#.self_attn.q_proj", 0},
    {"attn_k", "model.layers.#.self_attn.k_proj", 0},
    {"attn_v", "model.layers.#.self_attn.v_proj", 0},
    {"attn_q_norm", "model.layers.#.self_attn.q_norm", 0},
    {"attn_k_norm", "model.layers.#.self_attn.k_norm", 0},
    {"attn_output", "model.layers.#.self_attn.o_proj", 0},
    {"ffn_norm", "model.layers.#.post_attention_layernorm", 0},
    {"ffn_gate", "model.layers.#.mlp.gate_proj", 0},
    {"ffn_up", "model.layers.#.mlp.up_proj", 0},
    {"ffn_down", "model.layers.#.mlp.down_proj", 0},
    {"output_norm", "model.norm", 0},
    {"output", "lm_head", 0},
    {"nextn.eh_proj", "model.layers.#.eh_proj", 0},
    {"nextn.enorm", "model.layers.#.enorm", 0},
    {"nextn.hnorm", "model.layers.#.hnorm", 0},
    {"nextn.shared_head_norm", "model.layers.#.shared_head.norm", 0},
    {NULL, "rotary_emb.inv_freq", 0},
    {0},
};

const puna_recipe puna_interleaved_recipes[] = {
    {"attn_q", "model.layers.#.self_attn.q_proj", PUNA_INTERLEAVE_HEADS},
    {"attn_k", "model.layers.#.self_attn.k_proj", PUNA_INTERLEAVE_HEADS},
    {0},
};

static int layer_count(puna_config c) { return puna_key_int(c.b, "block_count", 0, 0, PUNA_MAX_LAYERS); }

bool puna_config_layer_types(puna_config c, const char *flagged, const char *other, int *flags) {
    const json_t *types = puna_config_get(c, "layer_types");
    const int layers = layer_count(c);
    if (!types) return false;
    if (json_array_size(types) != (size_t)layers)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'layer_types' must list all %d layers", layers);
    for (int i = 0; i < layers; i++) {
        const puna_str type = puna_json_str(json_array_get(types, (size_t)i));
        flags[i] = puna_str_is(type, flagged);
        if (!flags[i] && !puna_str_is(type, other))
            puna_builder_fail(c.b, PUNA_ERR_UNSUPPORTED, "'layer_types': \"%.*s\"" PUNA_NOT_IMPLEMENTED,
                              PUNA_STR_ARG(type));
    }
    return true;
}

static int read_window(puna_config c, const puna_decoder_defaults *defaults) {
    if (defaults->has_window_switch && !puna_config_bool(c, "use_sliding_window", false)) return 0;
    if (json_is_null(json_object_get(c.json, "sliding_window"))) return 0; /* unlike an absent one */
    return puna_config_int(c, "sliding_window", defaults->window, 1, INT32_MAX);
}

void puna_set_window_pattern(puna_builder *b, const int *is_windowed, int layers, bool as_period) {
    const char *key = "attention.sliding_window_pattern";
    int period = 1;
    while (period <= layers && is_windowed[period - 1]) period++;
    for (int i = 0; i < layers; i++) as_period = as_period && is_windowed[i] == puna_follows_pattern(i, period);
    if (as_period)
        puna_set_int(b, key, period);
    else
        puna_set_flags(b, key, is_windowed, layers);
}

static void config_window(puna_config c, const puna_decoder_defaults *defaults, int layers) {
    const int window = read_window(c, defaults);
    int first = defaults->first_windowed_layer, period = defaults->window_period;
    if (first) first = puna_config_int(c, "max_window_layers", first, 0, INT32_MAX);
    if (period) period = puna_config_int(c, "sliding_window_pattern", period, 1, INT32_MAX);
    int is_windowed[PUNA_MAX_LAYERS] = {0};
    for (int i = 0; i < layers; i++) is_windowed[i] = window && i >= first && puna_follows_pattern(i, period);
    if (!puna_config_layer_types(c, "sliding_attention", "full_attention", is_windowed) && !window && !period) return;
    for (int i = 0; i < layers; i++)
        if (is_windowed[i] && !window)
            puna_builder_fail(c.b, PUNA_ERR_FORMAT,
                              "'layer_types' has sliding layers, but no 'sliding_window' is in use");
    puna_set_window_pattern(c.b, is_windowed, layers, period != 0);
    puna_set_int(c.b, "attention.sliding_window", window);
}

void puna_config_rope_layers(puna_config c, int *rotates) {
    const json_t *list = puna_config_get(c, "no_rope_layers");
    const int layers = layer_count(c), period = puna_config_int(c, "no_rope_layer_interval", 4, 1, INT32_MAX);
    const bool is_listed = json_array_size(list) > 0;
    if (is_listed && json_array_size(list) < (size_t)layers)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'no_rope_layers' must list all %d layers", layers);
    for (int i = 0; i < layers; i++)
        rotates[i] = is_listed ? puna_config_is_on(json_array_get(list, (size_t)i)) : puna_follows_pattern(i, period);
    puna_set_flags(c.b, "rope.layer_pattern", rotates, layers);
}

static void check_activation(puna_config c, bool gelu) {
    const char *name = puna_config_either(c, "hidden_activation", "hidden_act");
    const puna_str act = puna_config_string(c, name, gelu ? "gelu_pytorch_tanh" : "silu");
    if (!puna_str_is(act, gelu ? "gelu_pytorch_tanh" : "silu") && !puna_str_is(act, gelu ? "gelu_new" : "swish"))
        puna_config_refuse(c, name);
}

void puna_config_decoder(puna_config c, const puna_decoder_defaults *defaults) {
    puna_config_common(c, defaults->tied);
    const int layers = puna_config_size(c, "num_hidden_layers", "block_count", PUNA_REQUIRED, PUNA_MAX_LAYERS);
    c.b->extra_layers = puna_config_int(c, "num_nextn_predict_layers", 0, 0, PUNA_MAX_LAYERS);
    const int width = puna_config_size(c, "hidden_size", "embedding_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    const int context = puna_config_size(c, "max_position_embeddings", "context_length", defaults->context, INT32_MAX);
    if (puna_config_get(c, "intermediate_size") || !puna_config_get(c, "moe_intermediate_size"))
        puna_config_size(c, "intermediate_size", "feed_forward_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    puna_config_size(c, "vocab_size", "vocab_size", PUNA_REQUIRED, PUNA_MAX_VOCAB);
    const double eps = puna_config_float(c, "rms_norm_eps", defaults->norm_eps > 0 ? defaults->norm_eps : 1e-6, 0, 1);
    puna_set_float(c.b, "attention.layer_norm_rms_epsilon", eps);
    check_activation(c, defaults->gelu);

    const int heads = puna_config_size(c, "num_attention_heads", "attention.head_count", PUNA_REQUIRED, PUNA_MAX_HEADS);
    puna_config_size(c, "num_key_value_heads", "attention.head_count_kv", heads, PUNA_MAX_HEADS);
    const int usual_head = defaults->head_dim ? defaults->head_dim : width / heads;
    const int head_dim = puna_config_size(c, "head_dim", "attention.key_length", usual_head, PUNA_MAX_WIDTH);
    puna_set_int(c.b, "attention.value_length", head_dim);
    puna_config_rope(c, &defaults->rope, head_dim, context);
    if (!defaults->own_layer_types) config_window(c, defaults, layers);
}

void puna_config_check_biases(puna_config c, const char *const *stems, bool wanted, const char *setting) {
    const int layers = layer_count(c);
    for (int layer = 0; layer < layers; layer++) {
        for (const char *const *stem = stems; *stem; stem++) {
            const bool has_bias = puna_source_has(c.b->source, (puna_tensor_name){layer, *stem, "bias"});
            if (has_bias != wanted && puna_has(puna_layer_scope(c.b, layer), *stem))
                puna_builder_fail(c.b, PUNA_ERR_FORMAT, "by '%s', %s in layer %d has %s bias, but the weights disagree",
                                  setting, *stem, layer, wanted ? "a" : "no");
        }
    }
}

void puna_config_attention_bias(puna_config c) {
    static const char *const stems[] = {"attn_q", "attn_k", "attn_v", "attn_output", NULL};
    puna_config_check_biases(c, stems, puna_config_bool(c, "attention_bias", false), "attention_bias");
}
