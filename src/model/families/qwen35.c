/* Qwen3.5, dense or with experts, and Qwen3-Next: gated delta nets, with gated attention in every fourth layer. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"
#include "model/mixers.h"
#include "model/rows.h"

enum { USUAL_INTERVAL = 4 };

typedef struct {
    puna_mixer_sizes sizes;
    const int *is_recurrent;
} qwen35;

static void qwen35_read(puna_builder *b, puna_hparams *hp) {
    puna_mixer_read(b, hp);
    int *is_recurrent = puna_key_ints(b, "attention.recurrent_layers", 0, 0, 1);
    const int interval = puna_key_int(b, "full_attention_interval", USUAL_INTERVAL, 1, INT32_MAX);
    if (is_recurrent && !puna_key_find(b, "attention.recurrent_layers"))
        for (int i = 0; i < hp->n_layer; i++) is_recurrent[i] = (i + 1) % interval != 0;
    ((qwen35 *)hp->own)->is_recurrent = is_recurrent;
    if (!hp->n_expert) return;
    if (!puna_key_find(b, "expert_feed_forward_length")) hp->n_expert_ff = hp->n_ff / hp->route.used;
    if (!hp->n_shared_ff) hp->n_shared_ff = hp->n_ff;
}

/* Each head's rows of "attn_q" are followed by those of a gate on its result. */
static puna_value gated_attention(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_builder *b = s.b;
    const int dim = hp->n_embd, head = hp->head_dim, q_dim = hp->n_head * head, kv_dim = hp->n_head_kv * head;
    puna_attention_args args = {.norm = puna_norm_weights(s, "attn_norm", dim), .qkv.n_parts = 3};
    const puna_linear both = puna_matrix(s, "attn_q", 2 * q_dim, dim);
    args.qkv.parts[0] = puna_linear_rows(b, both, (puna_row_pick){.rows = head, .period = 2 * head});
    args.qkv.parts[1] = puna_matrix(s, "attn_k", kv_dim, dim);
    args.qkv.parts[2] = puna_matrix(s, "attn_v", kv_dim, dim);
    args.q_norm = puna_norm_weights(s, "attn_q_norm", head);
    args.k_norm = puna_norm_weights(s, "attn_k_norm", head);
    const puna_linear gate =
        puna_linear_rows(b, both, (puna_row_pick){.first = head, .rows = head, .period = 2 * head});

    const puna_value mixed = puna_attend(b, puna_matmul(b, x, args.norm, args.qkv, 0), &args);
    const puna_value gates = puna_matmul(b, puna_after_mixing(b, x), args.norm, puna_one_part(gate), 0);
    const puna_elementwise_args gating = {.in = gates, .second = mixed, .op.act = PUNA_ACT_SIGMOID};
    return puna_end_branch(b, puna_elementwise(b, gating), puna_matrix(s, "attn_output", dim, q_dim), PUNA_NO_NORM, x);
}

static puna_value layer(puna_scope s, const puna_hparams *hp, puna_value x, bool keys_cycle) {
    const bool is_recurrent = s.layer < hp->n_layer && ((const qwen35 *)hp->own)->is_recurrent[s.layer];
    x = is_recurrent ? puna_delta_net(s, x, keys_cycle) : gated_attention(s, hp, x);
    return puna_experts_or_ffn(s, x, "post_attention_norm");
}

static puna_value qwen35_layer(puna_scope s, const puna_hparams *hp, puna_value x) { return layer(s, hp, x, true); }
static puna_value qwen3next_layer(puna_scope s, const puna_hparams *hp, puna_value x) { return layer(s, hp, x, false); }

/* ---- Hugging Face folders ---- */

static void config_layers(puna_config c) {
    const int layers = puna_key_int(c.b, "block_count", 0, 0, PUNA_MAX_LAYERS);
    const int interval =
        puna_config_size(c, "full_attention_interval", "full_attention_interval", USUAL_INTERVAL, INT32_MAX);
    int flags[PUNA_MAX_LAYERS] = {0};
    if (!puna_config_layer_types(c, "linear_attention", "full_attention", flags)) return;
    bool is_regular = true;
    for (int i = 0; i < layers; i++) is_regular = is_regular && flags[i] == ((i + 1) % interval != 0);
    if (!is_regular) puna_set_flags(c.b, "attention.recurrent_layers", flags, layers);
}

static void configure(puna_config c, bool multi_axis) {
    const puna_decoder_defaults defaults = {
        .context = 32768,
        .head_dim = 256,
        .rope = {.partial = 0.25, .multi_axis = multi_axis, .sections = {11, 11, 10}},
        .own_layer_types = true};
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    config_layers(c);
    if (!puna_config_bool(c, "attn_output_gate", true)) puna_config_refuse(c, "attn_output_gate");

    puna_mixer_sizes m = {.taps = puna_config_int(c, "linear_conv_kernel_dim", 4, 2, PUNA_MAX_TAPS)};
    m.heads = puna_config_int(c, "linear_num_value_heads", 32, 1, PUNA_MAX_HEADS);
    m.inner = m.heads * puna_config_int(c, "linear_value_head_dim", 128, 1, PUNA_MAX_HEAD_SIZE);
    m.groups = puna_config_int(c, "linear_num_key_heads", 16, 1, PUNA_MAX_HEADS);
    m.state_size = puna_config_int(c, "linear_key_head_dim", 128, 1, PUNA_MAX_HEAD_SIZE);
    puna_set_mixer_sizes(c.b, m);
}

static void qwen35_configure(puna_config c) { configure(c, true); }

static void qwen35moe_configure(puna_config c) {
    puna_config_assume(
        c, (const puna_setting[]){{"num_experts_per_tok", 8}, {"shared_expert_intermediate_size", 512}, {0}});
    configure(c, true);
    puna_config_experts(c);
}

static void qwen3next_configure(puna_config c) {
    puna_config_assume(
        c, (const puna_setting[]){{"num_experts_per_tok", 10}, {"shared_expert_intermediate_size", 512}, {0}});
    configure(c, false);
    puna_config_experts(c);
    puna_set_bool(c.b, "expert_weights_norm", puna_config_bool(c, "norm_topk_prob", true));
}

static size_t size_key(const puna_arrangement *a, const char *name) { return (size_t)puna_arrangement_key(a, name); }

/* transformers keeps together the value heads of one key head. Qwen3.5's GGUF files deal them out in turn. */
static void cycle_heads(const puna_arrangement *a, size_t *map, size_t count) {
    puna_str arch = {0};
    (void)puna_metadata_string(a->metadata, "general.architecture", &arch, NULL);
    if (puna_str_is(arch, "qwen3next")) return;
    const size_t heads = size_key(a, "ssm.time_step_rank"), key_heads = size_key(a, "ssm.group_count");
    const size_t values = PUNA_MIN(count, size_key(a, "ssm.inner_size")), first = count - values, size = values / heads;
    for (size_t i = 0; i < values; i++) {
        const size_t head = i / size;
        map[first + i] = first + (head % key_heads * (heads / key_heads) + head / key_heads) * size + i % size;
    }
}

static void cycle_rows(puna_arrangement *a) { cycle_heads(a, a->row_from, a->rows); }
static void cycle_columns(puna_arrangement *a) { cycle_heads(a, a->col_from, a->cols); }

/* Qwen3-Next stores Q, K, V and Z together by key head. Takes them one after another, from `part` on. */
static void ungroup(puna_arrangement *a, size_t part) {
    const size_t groups = size_key(a, "ssm.group_count"), k = size_key(a, "ssm.state_size");
    const size_t v = size_key(a, "ssm.inner_size") / groups, starts[] = {0, k, 2 * k, 2 * k + v, 2 * k + 2 * v};
    a->stored_rows = groups * starts[4];
    for (size_t r = 0; r < a->rows && part < 4; part++)
        for (size_t g = 0; g < groups; g++)
            for (size_t i = starts[part]; i < starts[part + 1]; i++) a->row_from[r++] = g * starts[4] + i;
}

static void ungroup_qkv(puna_arrangement *a) { ungroup(a, 0); }
static void ungroup_gate(puna_arrangement *a) { ungroup(a, 3); }

static const puna_recipe recipes[] = {
    {"attn_norm", "model.layers.#.input_layernorm", PUNA_PLUS_ONE},
    {"attn_q_norm", "model.layers.#.self_attn.q_norm", PUNA_PLUS_ONE},
    {"attn_k_norm", "model.layers.#.self_attn.k_norm", PUNA_PLUS_ONE},
    {"post_attention_norm", "model.layers.#.post_attention_layernorm", PUNA_PLUS_ONE},
    {"output_norm", "model.norm", PUNA_PLUS_ONE},
    {"nextn.eh_proj", "mtp.fc", 0},
    {"nextn.enorm", "mtp.pre_fc_norm_embedding", PUNA_PLUS_ONE},
    {"nextn.hnorm", "mtp.pre_fc_norm_hidden", PUNA_PLUS_ONE},
    {"nextn.shared_head_norm", "mtp.norm", PUNA_PLUS_ONE},
    {"attn_qkv", "model.layers.#.linear_attn.in_proj_qkv", 0, cycle_rows},
    {"attn_gate", "model.layers.#.linear_attn.in_proj_z", 0, cycle_rows},
    {"ssm_beta", "model.layers.#.linear_attn.in_proj_b", 0, cycle_rows},
    {"ssm_alpha", "model.layers.#.linear_attn.in_proj_a", 0, cycle_rows},
    {"attn_qkv", "model.layers.#.linear_attn.in_proj_qkvz", 0, ungroup_qkv},
    {"attn_gate", "model.layers.#.linear_attn.in_proj_qkvz", 0, ungroup_gate},
    {"ssm_ba", "model.layers.#.linear_attn.in_proj_ba", 0},
    {"ssm_conv1d", "model.layers.#.linear_attn.conv1d", 0, cycle_rows},
    {"ssm_dt", "model.layers.#.linear_attn.dt", 0, cycle_rows},
    {"ssm_a", "model.layers.#.linear_attn.A_log", PUNA_NEGATIVE_EXP, cycle_rows},
    {"ssm_norm", "model.layers.#.linear_attn.norm", 0},
    {"ssm_out", "model.layers.#.linear_attn.out_proj", 0, cycle_columns},
    {0},
};

const puna_family puna_family_qwen35 = {
    .arch = "qwen35",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .axes = PUNA_AXES_INTERLEAVED,
    .predicts = true,
    .own_size = sizeof(qwen35),
    .read = qwen35_read,
    .layer = qwen35_layer,
    .model_types = {"qwen3_5", "qwen3_5_text"},
    .configure = qwen35_configure,
    .recipes = {recipes, puna_decoder_recipes},
};

const puna_family puna_family_qwen35moe = {
    .arch = "qwen35moe",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .axes = PUNA_AXES_INTERLEAVED,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .predicts = true,
    .own_size = sizeof(qwen35),
    .read = qwen35_read,
    .layer = qwen35_layer,
    .model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
    .configure = qwen35moe_configure,
    .recipes = {recipes, puna_expert_recipes, puna_decoder_recipes},
};

const puna_family puna_family_qwen3next = {
    .arch = "qwen3next",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .predicts = true,
    .own_size = sizeof(qwen35),
    .read = qwen35_read,
    .layer = qwen3next_layer,
    .model_types = {"qwen3_next"},
    .configure = qwen3next_configure,
    .recipes = {recipes, puna_expert_recipes, puna_decoder_recipes},
};
