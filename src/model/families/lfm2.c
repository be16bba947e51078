/* LFM2, dense or with experts: a short causal filter between two gates, with Qwen3's attention in some layers. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"
#include "model/mixers.h"

static puna_value short_conv(puna_scope s, puna_value x) {
    puna_builder *b = s.b;
    const int dim = b->hp->n_embd, taps = puna_key_int(b, "shortconv.l_cache", PUNA_REQUIRED, 2, PUNA_MAX_TAPS);
    const puna_norm norm = puna_norm_weights(s, "attn_norm", dim);
    /* The gate before, the gate after, and the input. */
    const puna_value parts =
        puna_matmul(b, x, norm, puna_one_part(puna_matrix(s, "shortconv.in_proj", 3 * dim, dim)), 0);
    puna_elementwise_args gate = {.in = parts, .second = parts, .width = dim, .op.second_first = 2 * dim};
    const puna_value gated = puna_elementwise(b, gate);
    gate.second = puna_after_mixing(b, puna_conv(b, gated, puna_conv_filter(s, "shortconv.conv", taps, dim), dim));
    gate.op = (puna_elementwise_op){.first = dim};
    const puna_value y = puna_elementwise(b, gate);
    return puna_project(b, y, puna_matrix(s, "shortconv.out_proj", dim, dim), x);
}

static puna_value lfm2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    if (!hp->n_head_kv) return puna_experts_or_ffn(s, short_conv(s, x), "ffn_norm");
    const puna_attention_args attention = puna_head_normed_attention_weights(s);
    return puna_experts_or_ffn(s, puna_attention(s.b, x, &attention), "ffn_norm");
}

/* GGUF files name the last norm as if it were the first. */
static void lfm2_end(puna_scope s, puna_value x) {
    puna_logits(s, x, puna_norm_weights(s, "token_embd_norm", s.b->hp->n_embd));
}

/* ---- Hugging Face folders ---- */

static void config_layers(puna_config c) {
    int has_attention[PUNA_MAX_LAYERS] = {0};
    const json_t *indices = puna_config_get(c, "full_attn_idxs");
    if (!puna_config_attention_layers(c, "conv", has_attention)) {
        if (!indices) return;
        puna_flag_layers(indices, 0, has_attention);
    }
    puna_set_attention_layers(c.b, has_attention);
}

static void configure(puna_config c) {
    const puna_decoder_defaults defaults = {.context = 128000,
                                            .norm_eps = puna_config_float(c, "norm_eps", 1e-5, 1e-30, 1),
                                            .tied = true,
                                            .rope.base = 1e6,
                                            .own_layer_types = true};
    if (puna_config_get(c, "tie_embedding"))
        puna_config_put(c, "tie_word_embeddings", json_boolean(puna_config_bool(c, "tie_embedding", true)));
    puna_config_assume(c, (const puna_setting[]){{"num_key_value_heads", 8}, {0}});
    puna_config_decoder(c, &defaults);
    puna_config_size(c, "conv_L_cache", "shortconv.l_cache", 3, PUNA_MAX_TAPS);
    config_layers(c);
}

/* The config gives the width of a block without a gate, and how to get the real one from it. */
static void lfm2_configure(puna_config c) {
    int inner =
        puna_config_int(c, puna_config_either(c, "block_ff_dim", "intermediate_size"), 12288, 1, PUNA_MAX_WIDTH);
    if (puna_config_bool(c, "block_auto_adjust_ff_dim", true)) {
        const int step = puna_config_int(c, "block_multiple_of", 256, 1, PUNA_MAX_WIDTH);
        inner = 2 * inner / 3;
        if (!json_is_null(json_object_get(c.json, "block_ffn_dim_multiplier"))) {
            inner = (int)(inner * puna_config_float(c, "block_ffn_dim_multiplier", 1, 0, 100));
            inner = PUNA_ROUND_UP(inner, step);
        }
    }
    puna_config_put(c, "intermediate_size", json_integer(inner));
    configure(c);
}

static void lfm2moe_configure(puna_config c) {
    const puna_routing_defaults defaults = {.scoring = PUNA_SCORE_SIGMOID,
                                            .normalize = true,
                                            .dense_layers =
                                                puna_config_int(c, "num_dense_layers", 2, 0, PUNA_MAX_LAYERS)};
    configure(c);
    puna_config_grouped_experts(c, &defaults);
}

static const puna_recipe recipes[] = {
    {"attn_norm", "model.layers.#.operator_norm", 0},
    {"shortconv.in_proj", "model.layers.#.conv.in_proj", 0},
    {"shortconv.conv", "model.layers.#.conv.conv", 0},
    {"shortconv.out_proj", "model.layers.#.conv.out_proj", 0},
    {"attn_q_norm", "model.layers.#.self_attn.q_layernorm", 0},
    {"attn_k_norm", "model.layers.#.self_attn.k_layernorm", 0},
    {"attn_output", "model.layers.#.self_attn.out_proj", 0},
    {"ffn_norm", "model.layers.#.ffn_norm", 0},
    {"ffn_gate", "model.layers.#.feed_forward.w1", 0},
    {"ffn_up", "model.layers.#.feed_forward.w3", 0},
    {"ffn_down", "model.layers.#.feed_forward.w2", 0},
    {"ffn_gate_inp", "model.layers.#.feed_forward.gate", 0},
    {"exp_probs_b", "model.layers.#.feed_forward.expert", 0},
    {"ffn_gate_exps", "model.layers.#.feed_forward.experts.*.w1", 0},
    {"ffn_up_exps", "model.layers.#.feed_forward.experts.*.w3", 0},
    {"ffn_down_exps", "model.layers.#.feed_forward.experts.*.w2", 0},
    {"ffn_gate_exps", "model.layers.#.feed_forward.experts.gate_up_proj", PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.feed_forward.experts.gate_up_proj", PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.feed_forward.experts.down_proj", 0},
    {"token_embd_norm", "model.embedding_norm", 0},
    {0},
};

const puna_family puna_family_lfm2 = {
    .arch = "lfm2",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .layer = lfm2_layer,
    .end = lfm2_end,
    .model_types = {"lfm2"},
    .configure = lfm2_configure,
    .recipes = {recipes, puna_decoder_recipes},
};

const puna_family puna_family_lfm2moe = {
    .arch = "lfm2moe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .scoring = PUNA_SCORE_SIGMOID,
    .layer = lfm2_layer,
    .end = lfm2_end,
    .model_types = {"lfm2_moe"},
    .configure = lfm2moe_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
