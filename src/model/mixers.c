#include "model/mixers.h"

#include "model/joined.h"
#include "model/rows.h"

enum { MAX_STATE_SIZE = 1024 };

#define LEAST_STEP_KEY "ssm.least_time_step"

void puna_mixer_read(puna_builder *b, puna_hparams *hp) {
    puna_mixer_sizes *m = hp->own;
    m->taps = puna_key_int(b, "ssm.conv_kernel", PUNA_REQUIRED, 2, PUNA_MAX_TAPS);
    m->inner = puna_key_int(b, "ssm.inner_size", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    m->heads = puna_key_int(b, "ssm.time_step_rank", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    m->groups = puna_key_int(b, "ssm.group_count", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    m->state_size = puna_key_int(b, "ssm.state_size", PUNA_REQUIRED, 1, MAX_STATE_SIZE);
    if (m->inner % m->heads || m->heads % m->groups)
        puna_builder_fail(b, PUNA_ERR_FORMAT,
                          "a recurrent width of %d does not make %d equal heads in %d equal groups" PUNA_DAMAGED,
                          m->inner, m->heads, m->groups);
}

/* ---- Parts ---- */

const float *puna_conv_weights(puna_builder *b, const float *by_column, int taps, int width) {
    float *by_tap = puna_new_vector(b, taps * width);
    for (int i = 0; by_tap && i < width * taps; i++) by_tap[i % taps * width + i / taps] = by_column[i];
    return by_tap;
}

puna_conv_op puna_conv_filter(puna_scope s, const char *stem, int taps, int width) {
    const float *weights = puna_conv_weights(s.b, puna_table(s, stem, "weight", width, taps), taps, width);
    const float *bias = puna_has_part(s, stem, "bias") ? puna_table(s, stem, "bias", 1, width) : NULL;
    return (puna_conv_op){.taps = taps, .weights = weights, .bias = bias};
}

static puna_cache_layer add_state(puna_builder *b, int rows, int cols) {
    return puna_add_cache_layer(b, (puna_cache_group){.state_floats = (size_t)rows * (size_t)cols});
}

puna_value puna_conv(puna_builder *b, puna_value in, puna_conv_op op, int width) {
    op.cache = add_state(b, op.taps - 1, width);
    return puna_emit(b, (puna_op){.kind = PUNA_OP_CONV, .in = in, .conv = op}, (size_t)width);
}

puna_value puna_delta(puna_builder *b, puna_value in, puna_value gates, puna_delta_op op) {
    const int width = op.heads * op.value_size;
    op.cache = add_state(b, op.key_size, width);
    op.eps = 1e-6f;
    const puna_op delta = {.kind = PUNA_OP_DELTA, .in = in, .second = gates, .delta = op};
    return puna_after_mixing(b, puna_emit(b, delta, (size_t)width));
}

static puna_value gate(puna_builder *b, puna_value x, puna_value gates, int first, puna_activation act) {
    return puna_elementwise(
        b, (puna_elementwise_args){
               .in = gates, .second = x, .width = (int)puna_width(b, x), .op = {.first = first, .act = act}});
}

puna_value puna_norm_and_gate(puna_scope s, puna_value mixed, int head_size, puna_value gates, int first,
                              puna_activation act) {
    const int width = (int)puna_width(s.b, mixed);
    puna_norm norm = puna_norm_gains(s, "ssm_norm", head_size);
    float *gains = puna_new_vector(s.b, width);
    for (int i = 0; gains && i < width; i++) gains[i] = norm.gain[i % head_size];
    norm.gain = gains;
    return gate(s.b, puna_norm_columns(s.b, mixed, norm, (puna_norm_op){.group = head_size}), gates, first, act);
}

/* ---- The gated delta net ---- */

/* Q, K and V; and Z, the gate. The oldest files keep the four together by key head. */
static void delta_inputs(puna_scope s, const puna_mixer_sizes *m, puna_linear parts[2]) {
    const int dim = s.b->hp->n_embd, keys = m->groups * m->state_size, k = m->state_size, v = m->inner / m->groups;
    if (!puna_has(s, "ssm_in")) {
        parts[0] = puna_matrix(s, "attn_qkv", 2 * keys + m->inner, dim);
        parts[1] = puna_matrix(s, "attn_gate", m->inner, dim);
        return;
    }
    const puna_tensor *all = puna_matrices(s, "ssm_in", 1, 2 * (keys + m->inner), dim), *picked[4];
    const int starts[] = {0, k, 2 * k, 2 * k + v, 2 * k + 2 * v};
    for (int i = 0; i < 4; i++)
        picked[i] = puna_tensor_rows(
            s.b, all, (puna_row_pick){.first = starts[i], .rows = starts[i + 1] - starts[i], .period = starts[4]});
    parts[0].weight = puna_join_rows(s.b, puna_join_rows(s.b, picked[0], picked[1]), picked[2]);
    parts[1].weight = picked[3];
}

/* What beta and the decay come from. Qwen3-Next keeps the two together by key head. */
static void delta_gates(puna_scope s, const puna_mixer_sizes *m, puna_linear parts[2]) {
    const int dim = s.b->hp->n_embd, sharing = m->heads / m->groups;
    const bool is_fused = puna_has(s, "ssm_ba");
    const puna_linear both = is_fused ? puna_matrix(s, "ssm_ba", 2 * m->heads, dim) : (puna_linear){0};
    for (int i = 0; i < 2; i++) {
        const puna_row_pick pick = {.first = i * sharing, .rows = sharing, .period = 2 * sharing};
        parts[i] =
            is_fused ? puna_linear_rows(s.b, both, pick) : puna_matrix(s, i ? "ssm_alpha" : "ssm_beta", m->heads, dim);
    }
}

static bool can_join(puna_linear a, puna_linear b) {
    return a.weight->type == b.weight->type && !a.bias && !b.bias && a.scale == 0 && b.scale == 0;
}

puna_value puna_delta_net(puna_scope s, puna_value x, bool keys_cycle) {
    puna_builder *b = s.b;
    const puna_mixer_sizes *m = b->hp->own;
    const int dim = b->hp->n_embd, filtered = 2 * m->groups * m->state_size + m->inner;
    const puna_norm norm = puna_norm_weights(s, "attn_norm", dim);
    puna_matmul_op inputs = {.n_parts = 2}, gates = {.n_parts = 2};
    delta_inputs(s, m, inputs.parts);
    delta_gates(s, m, gates.parts);
    if (!puna_builder_ok(b)) return 0;

    /* One product serves for all four, if the two small matrices can pass for one. */
    const bool in_one = can_join(gates.parts[0], gates.parts[1]);
    if (in_one) inputs.parts[inputs.n_parts++].weight = puna_join_rows(b, gates.parts[0].weight, gates.parts[1].weight);
    const puna_value projected = puna_matmul(b, x, norm, inputs, 0);
    const puna_value gate_values = in_one ? projected : puna_matmul(b, x, norm, gates, 0);

    puna_conv_op filter = puna_conv_filter(s, "ssm_conv1d", m->taps, filtered);
    filter.act = PUNA_ACT_SILU;
    puna_delta_op delta = {.heads = m->heads,
                           .key_heads = m->groups,
                           .key_size = m->state_size,
                           .value_size = m->inner / m->heads,
                           .keys_cycle = keys_cycle,
                           .beta_first = in_one ? filtered + m->inner : 0};
    delta.decay_first = delta.beta_first + m->heads;
    delta.decay_bias = puna_table(s, "ssm_dt", "bias", 1, m->heads);
    delta.rates = puna_table(s, "ssm_a", "", 1, m->heads);
    const puna_value mixed = puna_delta(b, puna_conv(b, projected, filter, filtered), gate_values, delta);
    const puna_value gated = puna_norm_and_gate(s, mixed, delta.value_size, projected, filtered, PUNA_ACT_SILU);
    return puna_end_branch(b, gated, puna_matrix(s, "ssm_out", dim, m->inner), PUNA_NO_NORM, x);
}

/* ---- Mamba-2 ---- */

/* `projected` holds the gate, what is filtered, and the steps. */
static puna_value scan(puna_scope s, const puna_mixer_sizes *m, puna_value projected, int filtered) {
    puna_conv_op filter = puna_conv_filter(s, "ssm_conv1d", m->taps, filtered);
    filter.first = m->inner;
    filter.act = PUNA_ACT_SILU;
    puna_op op = {.kind = PUNA_OP_SCAN, .in = puna_conv(s.b, projected, filter, filtered), .second = projected};
    op.scan = (puna_scan_op){.cache = add_state(s.b, m->state_size, m->inner),
                             .heads = m->heads,
                             .head_size = m->inner / m->heads,
                             .groups = m->groups,
                             .state_size = m->state_size,
                             .step_first = m->inner + filtered,
                             .least_step = (float)puna_key_float(s.b, LEAST_STEP_KEY, 0, 0, PUNA_MOST_FACTOR)};
    op.scan.step_bias = puna_table(s, "ssm_dt", "bias", 1, m->heads);
    op.scan.rates = puna_table(s, "ssm_a", "", m->heads, 1);
    op.scan.skip = puna_table(s, "ssm_d", "", m->heads, 1);
    return puna_after_mixing(s.b, puna_emit(s.b, op, (size_t)m->inner));
}

puna_value puna_mamba2(puna_scope s, puna_value x) {
    puna_builder *b = s.b;
    const puna_mixer_sizes *m = b->hp->own;
    const int dim = b->hp->n_embd, filtered = m->inner + 2 * m->groups * m->state_size, group = m->inner / m->groups;
    puna_norm norm = puna_norm_weights(s, "attn_norm", dim);
    const puna_linear in = puna_matrix(s, "ssm_in", m->inner + filtered + m->heads, dim);
    const puna_value projected = puna_matmul(b, x, norm, puna_one_part(in), 0);
    puna_value y = gate(b, scan(s, m, projected, filtered), projected, 0, PUNA_ACT_SILU);

    norm.gain = puna_table(s, "ssm_norm", "weight", m->groups, group);
    if (m->groups > 1) y = puna_norm_columns(b, y, norm, (puna_norm_op){.group = group});
    const puna_matmul_op out = puna_one_part(puna_matrix(s, "ssm_out", dim, m->inner));
    const float scale = b->hp->residual_scale;
    y = puna_matmul(b, y, m->groups > 1 ? PUNA_NO_NORM : norm, out, scale == 1 ? x : 0);
    return scale == 1 ? y : puna_scaled(b, y, scale, x);
}

/* ---- Hugging Face folders ---- */

void puna_set_mixer_sizes(puna_builder *b, puna_mixer_sizes sizes) {
    puna_set_int(b, "ssm.conv_kernel", sizes.taps);
    puna_set_int(b, "ssm.inner_size", sizes.inner);
    puna_set_int(b, "ssm.time_step_rank", sizes.heads);
    puna_set_int(b, "ssm.group_count", sizes.groups);
    puna_set_int(b, "ssm.state_size", sizes.state_size);
}

/* transformers writes infinity as a bare word, or as an object. */
void puna_config_step_limit(puna_config c) {
    const char *name = puna_config_either(c, "mamba_dt_limit", "time_step_limit");
    const json_t *limits = puna_config_get(c, name), *most = json_array_get(limits, 1);
    if (!limits) return;
    const double least = json_number_value(json_array_get(limits, 0));
    if (!most || least > PUNA_MOST_FACTOR || (json_is_number(most) && json_number_value(most) < PUNA_MOST_FACTOR))
        puna_config_refuse(c, name);
    else if (least > 0)
        puna_set_float(c.b, LEAST_STEP_KEY, least);
}

static int layer_count(puna_builder *b) { return puna_key_int(b, "block_count", 0, 0, PUNA_MAX_LAYERS); }

bool puna_config_attention_layers(puna_config c, const char *recurrent_name, int *has_attention) {
    const json_t *types = puna_config_get(c, "layer_types");
    const int layers = layer_count(c.b);
    if (types && json_array_size(types) != (size_t)layers)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'layer_types' must list all %d layers", layers);
    for (int i = 0; types && i < layers; i++) {
        const puna_str type = puna_json_str(json_array_get(types, (size_t)i));
        has_attention[i] = puna_str_is(type, "full_attention") || puna_str_is(type, "attention");
        if (!has_attention[i] && !puna_str_is(type, "linear_attention") && !puna_str_is(type, recurrent_name))
            puna_builder_fail(c.b, PUNA_ERR_UNSUPPORTED, "'layer_types': \"%.*s\"" PUNA_NOT_IMPLEMENTED,
                              PUNA_STR_ARG(type));
    }
    return types != NULL;
}

void puna_flag_layers(const json_t *numbers, int first, int *flags) {
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        const json_t *item = json_array_get(numbers, i);
        const json_int_t number = json_integer_value(item);
        if (json_is_integer(item) && number >= first && number < first + PUNA_MAX_LAYERS) flags[number - first] = true;
    }
}

void puna_set_attention_layers(puna_builder *b, const int *has_attention) {
    const int layers = layer_count(b), heads = puna_key_int(b, "attention.head_count_kv", 0, 0, PUNA_MAX_HEADS);
    int counts[PUNA_MAX_LAYERS] = {0};
    for (int i = 0; i < layers; i++) counts[i] = has_attention[i] ? heads : 0;
    puna_set_ints(b, "attention.head_count_kv", counts, layers);
}
