/* Nemotron-H: each layer is one block, which is Mamba-2, attention without positions, or feed-forward with a squared
 * ReLU and no gate. The last may be experts, which may work on a narrower copy of the input. */
#include <string.h>

#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"
#include "model/mixers.h"

static puna_value ffn(puna_scope s, puna_value x, puna_norm norm, bool is_shared) {
    const int dim = s.b->hp->n_embd, inner = is_shared ? s.b->hp->n_shared_ff : s.b->hp->n_ff;
    puna_ffn_args args = {.norm = norm, .act = PUNA_ACT_RELU_SQUARED};
    args.up = puna_matrix(s, is_shared ? "ffn_up_shexp" : "ffn_up", inner, dim);
    args.down = puna_matrix(s, is_shared ? "ffn_down_shexp" : "ffn_down", dim, inner);
    return puna_ffn(s.b, x, &args);
}

static puna_value experts(puna_scope s, const puna_hparams *hp, puna_value x, puna_norm norm) {
    puna_builder *b = s.b;
    const int latent = puna_key_int(b, "moe_latent_size", 0, 0, PUNA_MAX_WIDTH), dim = latent ? latent : hp->n_embd;
    const puna_route_op route = puna_route_weights(s);
    puna_experts_op op = {.used = route.used, .act = PUNA_ACT_RELU_SQUARED};
    op.up = puna_matrices(s, "ffn_up_exps", hp->n_expert, hp->n_expert_ff, dim);
    op.down = puna_matrices(s, "ffn_down_exps", hp->n_expert, dim, hp->n_expert_ff);

    const puna_value shared = ffn(s, x, norm, true), routes = puna_route(b, x, norm, &route);
    if (!latent) return puna_run_experts(b, x, norm, routes, &op, shared);
    const puna_matmul_op narrow = puna_one_part(puna_matrix(s, "ffn_latent_down", latent, hp->n_embd));
    const puna_value routed = puna_run_experts(b, puna_matmul(b, x, norm, narrow, 0), PUNA_NO_NORM, routes, &op, 0);
    return puna_project(b, routed, puna_matrix(s, "ffn_latent_up", hp->n_embd, latent), shared);
}

static puna_value nemotron_h_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    if (!hp->n_head_kv && !hp->n_ff) return puna_mamba2(s, x);
    const puna_norm norm = puna_norm_weights(s, "attn_norm", hp->n_embd);
    if (!hp->n_ff) {
        const puna_attention_args attention = puna_attention_weights(s, norm);
        return puna_attention(s.b, x, &attention);
    }
    x = puna_after_mixing(s.b, x);
    return hp->n_expert && !puna_has(s, "ffn_up") ? experts(s, hp, x, norm) : ffn(s, x, norm, false);
}

/* ---- Hugging Face folders ---- */

enum { MAMBA = 'M', ATTENTION = '*', DENSE = '-', EXPERTS = 'E' };

static char letter_for(puna_str type) {
    if (puna_str_is(type, "mamba") || puna_str_is(type, "linear_attention")) return MAMBA;
    if (puna_str_is(type, "attention") || puna_str_is(type, "full_attention")) return ATTENTION;
    return puna_str_is(type, "mlp") ? DENSE : puna_str_is(type, "moe") ? EXPERTS : '?';
}

/* A letter for each layer, from a list of names or from the older string of letters. */
static void read_pattern(puna_config c, char pattern[PUNA_MAX_LAYERS + 1]) {
    const char *name =
        puna_config_either(c, "layers_block_type", puna_config_either(c, "layer_types", "hybrid_override_pattern"));
    const json_t *value = puna_config_get(c, name);
    const size_t layers = json_array_size(value) + json_string_length(value);
    memset(pattern, 0, PUNA_MAX_LAYERS + 1);
    for (size_t i = 0; i < layers && layers <= PUNA_MAX_LAYERS; i++)
        pattern[i] =
            json_is_array(value) ? letter_for(puna_json_str(json_array_get(value, i))) : json_string_value(value)[i];
    if (layers == 0)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'layers_block_type' must list the layers");
    else if (strspn(pattern, "M*-E") != layers)
        puna_config_refuse(c, name);
}

static void config_mixer(puna_config c) {
    puna_mixer_sizes m = {.heads = puna_config_int(c, "mamba_num_heads", 128, 1, PUNA_MAX_HEADS)};
    m.taps = puna_config_int(c, puna_config_either(c, "mamba_d_conv", "conv_kernel"), 4, 2, PUNA_MAX_TAPS);
    m.inner = m.heads * puna_config_int(c, "mamba_head_dim", 64, 1, PUNA_MAX_HEAD_SIZE);
    m.groups = puna_config_int(c, puna_config_either(c, "mamba_n_groups", "n_groups"), 8, 1, PUNA_MAX_HEADS);
    m.state_size = puna_config_int(c, "ssm_state_size", 128, 1, PUNA_MAX_WIDTH);
    puna_set_mixer_sizes(c.b, m);
    puna_config_step_limit(c);
    if (!puna_str_is(puna_config_string(c, "mamba_hidden_act", "silu"), "silu"))
        puna_config_refuse(c, "mamba_hidden_act");
}

static void config_experts(puna_config c) {
    static const puna_routing_defaults defaults = {
        .scoring = PUNA_SCORE_SIGMOID, .normalize = true, .shared_experts = 1};
    puna_config_grouped_experts(c, &defaults);
    puna_config_size(c, "moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length", PUNA_REQUIRED,
                     PUNA_MAX_WIDTH);
    if (puna_config_get(c, "moe_latent_size"))
        puna_config_size(c, "moe_latent_size", "moe_latent_size", 0, PUNA_MAX_WIDTH);
}

static void nemotron_h_configure(puna_config c) {
    char pattern[PUNA_MAX_LAYERS + 1];
    read_pattern(c, pattern);
    const int layers = (int)strlen(pattern);
    const puna_decoder_defaults defaults = {.context = 4096,
                                            .head_dim =
                                                puna_config_int(c, "attention_head_dim", 128, 1, PUNA_MAX_WIDTH),
                                            .norm_eps = puna_config_float(c, "layer_norm_epsilon", 1e-5, 1e-30, 1),
                                            .rope.partial = 1,
                                            .own_layer_types = true};
    puna_config_put(c, "num_hidden_layers", json_integer(layers));
    puna_config_drop(c, "rms_norm_eps");
    puna_config_assume(c, (const puna_setting[]){{"num_key_value_heads", 8}, {"intermediate_size", 21504}, {0}});
    puna_config_decoder(c, &defaults);
    puna_set_float(c.b, "attention.layer_norm_epsilon", defaults.norm_eps); /* llama.cpp asks for both */
    if (!puna_str_is(puna_config_string(c, "mlp_hidden_act", "relu2"), "relu2"))
        puna_config_refuse(c, "mlp_hidden_act");
    puna_config_refuse_if_set(c, "sliding_window");
    config_mixer(c);
    if (strchr(pattern, EXPERTS)) config_experts(c);

    const int dense = puna_config_int(c, "intermediate_size", 0, 0, PUNA_MAX_WIDTH);
    const int sparse = puna_config_int(c, "moe_intermediate_size", 0, 0, PUNA_MAX_WIDTH);
    int has_attention[PUNA_MAX_LAYERS] = {0}, widths[PUNA_MAX_LAYERS] = {0};
    for (int i = 0; i < layers; i++) {
        has_attention[i] = pattern[i] == ATTENTION;
        widths[i] = pattern[i] == DENSE ? dense : pattern[i] == EXPERTS ? sparse : 0;
    }
    puna_set_attention_layers(c.b, has_attention);
    puna_set_ints(c.b, "feed_forward_length", widths, layers);
}

/* Published checkpoints start their names with "backbone", and transformers' own with "model". */
#define RECIPES(root) \
    {"token_embd", root ".embeddings", 0}, {"attn_norm", root ".layers.#.norm", 0}, \
        PUNA_MAMBA2_RECIPES(root ".layers.#.mixer."), {"attn_q", root ".layers.#.mixer.q_proj", 0}, \
        {"attn_k", root ".layers.#.mixer.k_proj", 0}, {"attn_v", root ".layers.#.mixer.v_proj", 0}, \
        {"attn_output", root ".layers.#.mixer.o_proj", 0}, {"ffn_up", root ".layers.#.mixer.up_proj", 0}, \
        {"ffn_down", root ".layers.#.mixer.down_proj", 0}, {"ffn_gate_inp", root ".layers.#.mixer.gate", 0}, \
        {"exp_probs_b", root ".layers.#.mixer.gate.e_score_correction", 0}, \
        {"ffn_up_exps", root ".layers.#.mixer.experts.*.up_proj", 0}, \
        {"ffn_down_exps", root ".layers.#.mixer.experts.*.down_proj", 0}, \
        {"ffn_up_exps", root ".layers.#.mixer.experts.up_proj", 0}, \
        {"ffn_down_exps", root ".layers.#.mixer.experts.down_proj", 0}, \
        {"ffn_up_shexp", root ".layers.#.mixer.shared_experts.up_proj", 0}, \
        {"ffn_down_shexp", root ".layers.#.mixer.shared_experts.down_proj", 0}, \
        {"ffn_latent_down", root ".layers.#.mixer.fc1_latent_proj", 0}, \
        {"ffn_latent_up", root ".layers.#.mixer.fc2_latent_proj", 0}, { \
        "output_norm", root ".norm_f", 0 \
    }

static const puna_recipe recipes[] = {RECIPES("backbone"), RECIPES("model"), {"output", "lm_head", 0}, {0}};

const puna_family puna_family_nemotron_h_moe = {
    .arch = "nemotron_h_moe",
    .norm = PUNA_NORM_RMS,
    .positions = PUNA_POSITIONS_NONE,
    .experts = PUNA_EXPERTS_ALWAYS,
    .scoring = PUNA_SCORE_SIGMOID,
    .own_size = sizeof(puna_mixer_sizes),
    .read = puna_mixer_read,
    .layer = nemotron_h_layer,
    .configure = nemotron_h_configure,
    .recipes = {recipes},
};

extern const puna_family puna_family_nemotron_h;

static const puna_family *with_or_without_experts(puna_config c) {
    char pattern[PUNA_MAX_LAYERS + 1];
    read_pattern(c, pattern);
    return strchr(pattern, EXPERTS) ? &puna_family_nemotron_h_moe : &puna_family_nemotron_h;
}

const puna_family puna_family_nemotron_h = {
    .arch = "nemotron_h",
    .norm = PUNA_NORM_RMS,
    .positions = PUNA_POSITIONS_NONE,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .scoring = PUNA_SCORE_SIGMOID,
    .own_size = sizeof(puna_mixer_sizes),
    .read = puna_mixer_read,
    .layer = nemotron_h_layer,
    .model_types = {"nemotron_h"},
    .variant = with_or_without_experts,
    .configure = nemotron_h_configure,
    .recipes = {recipes},
};
