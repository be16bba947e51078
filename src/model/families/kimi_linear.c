/* Kimi Linear: a delta rule with a decay for each of a key's elements, and in some layers latent attention without
 * positions. */
#include "model/experts.h"
#include "model/family.h"
#include "model/latent.h"
#include "model/mixers.h"

typedef struct {
    puna_latent latent;
    int head_size, taps;
} kimi;

static void kimi_read(puna_builder *b, puna_hparams *hp) {
    kimi *own = hp->own;
    own->latent = puna_latent_read(b, hp);
    own->head_size = puna_key_int(b, "kda.head_dim", PUNA_REQUIRED, 1, PUNA_MAX_HEAD_SIZE);
    own->taps = puna_key_int(b, "ssm.conv_kernel", PUNA_REQUIRED, 2, PUNA_MAX_TAPS);
}

/* Q, K and V have a filter each, which GGUF gives a dimension of one between its taps and its columns. */
static puna_conv_op joint_filter(puna_scope s, int taps, int inner) {
    static const char *const stems[] = {"ssm_conv1d_q", "ssm_conv1d_k", "ssm_conv1d_v"};
    puna_builder *b = s.b;
    float *by_column = puna_new_vector(b, 3 * inner * taps);
    const puna_tensor shape = {.cols = (size_t)taps, .rows = 1, .count = (size_t)inner}, *part = NULL;
    for (size_t i = 0; i < PUNA_COUNT(stems); i++) {
        const puna_tensor_name name = {s.layer, stems[i], "weight"};
        const puna_slice all = {.rows = shape.count, .cols = shape.cols};
        PUNA_BUILD(b, puna_source_matrix(b->source, name, &shape, puna_type_of(PUNA_F32), &part, b->err));
        PUNA_BUILD(b, part->read(part, all, by_column + i * all.rows * all.cols, b->err));
    }
    return (puna_conv_op){
        .taps = taps, .weights = puna_conv_weights(b, by_column, taps, 3 * inner), .act = PUNA_ACT_SILU};
}

/* The decays and then beta. The decays' second matrix, as a single head's, lets beta pass. */
static puna_value delta_gates(puna_scope s, puna_value x, puna_norm norm, int head_size) {
    const int dim = s.b->hp->n_embd, heads = s.b->hp->n_head;
    puna_matmul_op first = {.n_parts = 2};
    first.parts[0] = puna_matrix(s, "ssm_f_a", head_size, dim);
    first.parts[1] = puna_matrix(s, "ssm_beta", heads, dim);
    puna_op second = {.kind = PUNA_OP_HEAD_MATMUL, .in = puna_matmul(s.b, x, norm, first, 0)};
    second.head_matmul.weights = puna_matrices(s, "ssm_f_b", 1, heads * head_size, head_size);
    return puna_emit(s.b, second, (size_t)heads * ((size_t)head_size + 1));
}

static puna_value delta_attention(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_builder *b = s.b;
    const kimi *own = hp->own;
    const int dim = hp->n_embd, size = own->head_size, inner = hp->n_head * size;
    const puna_norm norm = puna_norm_weights(s, "attn_norm", dim);
    puna_matmul_op qkv = {.n_parts = 3};
    qkv.parts[0] = puna_matrix(s, "attn_q", inner, dim);
    qkv.parts[1] = puna_matrix(s, "attn_k", inner, dim);
    qkv.parts[2] = puna_matrix(s, "attn_v", inner, dim);
    const puna_value projected = puna_matmul(b, x, norm, qkv, 0), gates = delta_gates(s, x, norm, size);
    const puna_value filtered = puna_conv(b, projected, joint_filter(s, own->taps, inner), 3 * inner);

    puna_delta_op delta = {.heads = hp->n_head,
                           .key_heads = hp->n_head,
                           .key_size = size,
                           .value_size = size,
                           .decay_by_element = true,
                           .beta_first = inner};
    delta.decay_bias = puna_table(s, "ssm_dt", "bias", 1, inner);
    delta.rates = puna_table(s, "ssm_a", "", hp->n_head, 1);
    const puna_value mixed = puna_delta(b, filtered, gates, delta);

    const puna_matmul_op narrow = puna_one_part(puna_matrix(s, "ssm_g_a", size, dim));
    const puna_value low = puna_matmul(b, puna_after_mixing(b, x), norm, narrow, 0);
    const puna_value gate = puna_project(b, low, puna_matrix(s, "ssm_g_b", inner, size), 0);
    const puna_value gated = puna_norm_and_gate(s, mixed, size, gate, 0, PUNA_ACT_SIGMOID);
    return puna_project(b, gated, puna_matrix(s, "attn_output", dim, inner), x);
}

static puna_value kimi_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    x = hp->n_head_kv ? puna_latent_attention(s, &((const kimi *)hp->own)->latent, x) : delta_attention(s, hp, x);
    return puna_experts_or_ffn(s, x, "ffn_norm");
}

/* ---- Hugging Face folders ---- */

/* Published configs have other names for some settings, and nest those of the delta rule. */
static void rename_settings(puna_config c, const json_t *nested) {
    static const struct {
        const char *usual, *published;
        bool is_nested;
    } names[] = {
        {"max_position_embeddings", "model_max_length", false},
        {"norm_topk_prob", "moe_renormalize", false},
        {"n_group", "num_expert_group", false},
        {"num_experts_per_tok", "num_experts_per_token", false},
        {"n_shared_experts", "num_shared_experts", false},
        {"scoring_func", "moe_router_activation_func", false},
        {"linear_head_dim", "head_dim", true},
        {"linear_num_heads", "num_heads", true},
        {"linear_conv_kernel_dim", "short_conv_kernel_size", true},
    };
    for (size_t i = 0; i < PUNA_COUNT(names); i++) {
        json_t *value = json_object_get(names[i].is_nested ? nested : c.json, names[i].published);
        if (value) puna_config_put(c, names[i].usual, json_incref(value));
    }
}

static void kimi_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 1 << 20, .norm_eps = 1e-5, .own_layer_types = true};
    static const puna_routing_defaults routing = {
        .scoring = PUNA_SCORE_SIGMOID, .normalize = true, .scale = 2.446, .shared_experts = 1, .dense_layers = 1};
    const json_t *nested = puna_config_get(c, "linear_attn_config");
    rename_settings(c, nested);
    puna_config_latent(c, &defaults, true);
    puna_config_grouped_experts(c, &routing);
    if (!puna_config_bool(c, "mla_use_nope", true)) puna_config_refuse(c, "mla_use_nope");
    puna_config_size(c, "linear_head_dim", "kda.head_dim", 128, PUNA_MAX_HEAD_SIZE);
    puna_config_size(c, "linear_conv_kernel_dim", "ssm.conv_kernel", 4, PUNA_MAX_TAPS);
    /* GGUF has one count of heads for both kinds of layer. */
    if (puna_config_int(c, "linear_num_heads", 32, 1, PUNA_MAX_HEADS) !=
        puna_config_int(c, "num_attention_heads", 0, 0, INT32_MAX))
        puna_config_refuse(c, "linear_num_heads");

    int has_attention[PUNA_MAX_LAYERS] = {0};
    const json_t *numbers = json_object_get(nested, "full_attn_layers");
    if (!puna_config_attention_layers(c, "linear_attention", has_attention)) {
        puna_flag_layers(numbers, 1, has_attention);
        for (int i = 4; !numbers && i < PUNA_MAX_LAYERS; i += 4) has_attention[i] = true;
    }
    puna_set_attention_layers(c.b, has_attention);
}

static const puna_recipe recipes[] = {
    {"ssm_conv1d_q", "model.layers.#.self_attn.q_conv1d", 0},
    {"ssm_conv1d_k", "model.layers.#.self_attn.k_conv1d", 0},
    {"ssm_conv1d_v", "model.layers.#.self_attn.v_conv1d", 0},
    {"ssm_f_a", "model.layers.#.self_attn.f_a_proj", 0},
    {"ssm_f_b", "model.layers.#.self_attn.f_b_proj", 0},
    {"ssm_f_a", "model.layers.#.self_attn.forget_gate.f_a_proj", 0}, /* in adapters */
    {"ssm_f_b", "model.layers.#.self_attn.forget_gate.f_b_proj", 0},
    {"ssm_g_a", "model.layers.#.self_attn.g_a_proj", 0},
    {"ssm_g_b", "model.layers.#.self_attn.g_b_proj", 0},
    {"ssm_beta", "model.layers.#.self_attn.b_proj", 0},
    {"ssm_dt", "model.layers.#.self_attn.dt", 0},
    {"ssm_a", "model.layers.#.self_attn.A_log", PUNA_NEGATIVE_EXP},
    {"ssm_norm", "model.layers.#.self_attn.o_norm", 0},
    {"ffn_gate", "model.layers.#.block_sparse_moe.gate_proj", 0},
    {"ffn_up", "model.layers.#.block_sparse_moe.up_proj", 0},
    {"ffn_down", "model.layers.#.block_sparse_moe.down_proj", 0},
    {"exp_probs_b", "model.layers.#.block_sparse_moe.gate.e_score_correction", 0},
    {"ffn_gate_shexp", "model.layers.#.block_sparse_moe.shared_experts.gate_proj", 0},
    {"ffn_up_shexp", "model.layers.#.block_sparse_moe.shared_experts.up_proj", 0},
    {"ffn_down_shexp", "model.layers.#.block_sparse_moe.shared_experts.down_proj", 0},
    {0},
};

const puna_family puna_family_kimi_linear = {
    .arch = "kimi-linear",
    .norm = PUNA_NORM_RMS,
    .positions = PUNA_POSITIONS_NONE,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .scoring = PUNA_SCORE_SIGMOID,
    .own_size = sizeof(kimi),
    .read = kimi_read,
    .layer = kimi_layer,
    .model_types = {"kimi_linear"},
    .configure = kimi_configure,
    .recipes = {recipes, puna_latent_recipes, puna_expert_recipes, puna_decoder_recipes},
};
