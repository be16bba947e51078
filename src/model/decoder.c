#include "model/decoder.h"

#include "model/hparams.h"
#include "model/rope.h"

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
    {NULL, "rotary_emb.inv_freq", 0},
    {0},
};

static void read_layer_types(puna_config c, const json_t *types, int layers, uint8_t *is_windowed) {
    if (json_array_size(types) != (size_t)layers)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'layer_types' must list all %d layers", layers);
    for (int i = 0; i < layers; i++) {
        const puna_str type = puna_json_str(json_array_get(types, (size_t)i));
        is_windowed[i] = puna_str_is(type, "sliding_attention");
        if (!is_windowed[i] && !puna_str_is(type, "full_attention"))
            puna_builder_fail(c.b, PUNA_ERR_UNSUPPORTED, "'layer_types': \"%.*s\"" PUNA_NOT_IMPLEMENTED,
                              PUNA_STR_ARG(type));
    }
}

static int read_window(puna_config c, const puna_decoder_defaults *defaults) {
    if (defaults->has_window_switch && !puna_config_bool(c, "use_sliding_window", false)) return 0;
    if (json_is_null(json_object_get(c.json, "sliding_window"))) return 0; /* unlike an absent one */
    return puna_config_int(c, "sliding_window", defaults->window, 1, INT32_MAX);
}

static void config_window(puna_config c, const puna_decoder_defaults *defaults, int layers) {
    const int window = read_window(c, defaults);
    const json_t *types = puna_config_get(c, "layer_types");
    if (!window && !types) return;
    const puna_key key = puna_arch_key(c.b, "attention.sliding_window_pattern");
    uint8_t *is_windowed =
        puna_metadata_add_array(&c.b->source->metadata, puna_str_of(key.text), PUNA_KEY_BOOL, (size_t)layers);
    if (!is_windowed) {
        PUNA_BUILD(c.b, puna_fail_memory(c.b->err));
        return;
    }
    int first = defaults->first_windowed_layer;
    if (first) first = puna_config_int(c, "max_window_layers", first, 0, INT32_MAX);
    for (int i = 0; i < layers; i++) is_windowed[i] = i >= first;
    if (types) read_layer_types(c, types, layers, is_windowed);
    for (int i = 0; i < layers; i++)
        if (is_windowed[i] && !window)
            puna_builder_fail(c.b, PUNA_ERR_FORMAT,
                              "'layer_types' has sliding layers, but no 'sliding_window' is in use");
    puna_set_int(c.b, "attention.sliding_window", window);
}

void puna_config_decoder(puna_config c, const puna_decoder_defaults *defaults) {
    puna_config_common(c, false);
    const int layers = puna_config_size(c, "num_hidden_layers", "block_count", PUNA_REQUIRED, PUNA_MAX_LAYERS);
    const int width = puna_config_size(c, "hidden_size", "embedding_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    const int context = puna_config_size(c, "max_position_embeddings", "context_length", defaults->context, INT32_MAX);
    puna_config_size(c, "intermediate_size", "feed_forward_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    puna_config_size(c, "vocab_size", "vocab_size", PUNA_REQUIRED, PUNA_MAX_VOCAB);
    puna_set_float(c.b, "attention.layer_norm_rms_epsilon", puna_config_float(c, "rms_norm_eps", 1e-6, 0, 1));
    const puna_str act = puna_config_string(c, "hidden_act", "silu");
    if (!puna_str_is(act, "silu") && !puna_str_is(act, "swish")) puna_config_refuse(c, "hidden_act");

    const int heads = puna_config_size(c, "num_attention_heads", "attention.head_count", PUNA_REQUIRED, PUNA_MAX_HEADS);
    puna_config_size(c, "num_key_value_heads", "attention.head_count_kv", heads, PUNA_MAX_HEADS);
    const int usual_head = defaults->head_dim ? defaults->head_dim : width / heads;
    const int head_dim = puna_config_size(c, "head_dim", "attention.key_length", usual_head, PUNA_MAX_WIDTH);
    puna_set_int(c.b, "attention.value_length", head_dim);
    puna_config_rope(c, head_dim, context);
    config_window(c, defaults, layers);
}

void puna_config_check_biases(puna_config c, const char *const *stems, bool wanted, const char *setting) {
    const int layers = puna_key_int(c.b, "block_count", 0, 0, PUNA_MAX_LAYERS);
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
