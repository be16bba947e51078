#include "split/narrow.h"

static puna_columns all_of(const puna_graph *graph, puna_value value) {
    return puna_columns_of(0, value ? graph->shapes[value].width : 0);
}

/* Adds the columns of some units, which start at `first`. */
static void add_units(puna_columns *set, const puna_columns *units, size_t size, size_t first) {
    const puna_columns columns = puna_columns_from_units(units, size);
    puna_columns_add_all(set, &columns, first);
}

static puna_columns units_at(const puna_columns *units, int size, int first) {
    puna_columns columns = {0};
    add_units(&columns, units, (size_t)size, (size_t)first);
    return columns;
}

static int count_of(const puna_columns *set) { return (int)puna_columns_count(set); }

/* ---- Needs ---- */

static void need_norm(const puna_op *op, size_t width, const puna_columns *wanted, puna_needs *n) {
    const size_t first = (size_t)op->columns.first, count = op->columns.count ? (size_t)op->columns.count : width;
    const size_t group = op->columns.group ? (size_t)op->columns.group : count;
    const puna_columns normed = puna_columns_within(wanted, first, count),
                       groups = puna_columns_to_units(&normed, group);
    n->out = *wanted;
    add_units(&n->out, &groups, group, first);
    n->in = n->out;
}

static void need_elementwise(const puna_op *op, const puna_columns *wanted, puna_needs *n) {
    const size_t spread = (size_t)PUNA_MAX(op->elementwise.spread, 1);
    const puna_columns sources = puna_columns_to_units(wanted, spread);
    n->out = count_of(&sources) > 1 ? puna_columns_from_units(&sources, spread) : *wanted;
    n->in = units_at(&sources, 1, op->elementwise.first);
    if (op->second) n->second = units_at(&n->out, 1, op->elementwise.second_first);
}

/* An op finds a head's keys by a ratio, so its heads are some of one key's, or all of several keys'. */
static void fit_heads_to_keys(puna_needs *n, size_t sharing) {
    if (count_of(&n->key_heads) > 1 || n->heads.n_spans == 0)
        n->heads = puna_columns_from_units(&n->key_heads, sharing);
}

static void need_attention_heads(const puna_cache_group *group, int heads, size_t width, const puna_columns *wanted,
                                 puna_extent *kv_heads, puna_needs *n) {
    const size_t size = width / (size_t)heads, sharing = (size_t)PUNA_MAX(heads / group->kv_heads, 1);
    n->heads = puna_columns_to_units(wanted, size);
    n->key_heads = puna_columns_to_units(&n->heads, sharing);
    puna_columns_add(&n->key_heads, kv_heads->first, kv_heads->end);
    *kv_heads = puna_columns_hull(&n->key_heads);
    n->key_heads = puna_columns_of(kv_heads->first, kv_heads->end);
    fit_heads_to_keys(n, sharing);
    n->out = puna_columns_from_units(&n->heads, size);
    n->in = puna_columns_from_units(&n->heads, (size_t)group->head_size);
}

static void need_scan(const puna_scan_op *op, const puna_columns *wanted, puna_needs *n) {
    const size_t size = (size_t)op->head_size, state = (size_t)op->state_size, inner = (size_t)op->heads * size;
    n->heads = puna_columns_to_units(wanted, size);
    n->key_heads = puna_columns_to_units(&n->heads, (size_t)(op->heads / op->groups));
    fit_heads_to_keys(n, (size_t)(op->heads / op->groups));
    n->in = n->out = puna_columns_from_units(&n->heads, size);
    add_units(&n->in, &n->key_heads, state, inner);
    add_units(&n->in, &n->key_heads, state, inner + (size_t)op->groups * state);
    n->second = units_at(&n->heads, 1, op->step_first);
}

static int decays_per_head(const puna_delta_op *op) { return op->decay_by_element ? op->key_size : 1; }

static void need_delta_heads(const puna_delta_op *op, puna_needs *n) {
    const size_t keys = (size_t)op->key_heads, sharing = (size_t)op->heads / keys;
    if (!op->keys_cycle) {
        n->key_heads = puna_columns_to_units(&n->heads, sharing);
        fit_heads_to_keys(n, sharing);
        return;
    }
    for (size_t cycle = 0; cycle < sharing; cycle++) {
        const puna_columns used = puna_columns_within(&n->heads, cycle * keys, keys);
        puna_columns_add_all(&n->key_heads, &used, 0);
    }
    const puna_columns cycles = puna_columns_to_units(&n->heads, keys);
    for (size_t i = 0; i < puna_columns_count(&cycles); i++)
        puna_columns_add_all(&n->heads, &n->key_heads, puna_columns_at(&cycles, i) * keys);
}

static void need_delta(const puna_delta_op *op, const puna_columns *wanted, puna_needs *n) {
    const size_t key_size = (size_t)op->key_size, keys = (size_t)op->key_heads * key_size;
    n->heads = puna_columns_to_units(wanted, (size_t)op->value_size);
    need_delta_heads(op, n);
    n->out = puna_columns_from_units(&n->heads, (size_t)op->value_size);
    n->in = puna_columns_from_units(&n->key_heads, key_size);
    add_units(&n->in, &n->key_heads, key_size, keys);
    puna_columns_add_all(&n->in, &n->out, 2 * keys);
    n->second = units_at(&n->heads, decays_per_head(op), op->decay_first);
    puna_columns_add_all(&n->second, &n->heads, (size_t)op->beta_first);
}

static void need_stored_heads(const puna_cache_group *group, const puna_rope_store_op *op, const puna_columns *wanted,
                              puna_extent *kv_heads, puna_needs *n) {
    const size_t size = (size_t)group->head_size, queries = (size_t)op->heads * size;
    need_attention_heads(group, op->heads, queries, wanted, kv_heads, n);
    if (group->latent || op->queries_only) return;
    add_units(&n->in, &n->key_heads, size, queries);
    add_units(&n->in, &n->key_heads, size, queries + (size_t)group->kv_heads * size);
}

puna_needs puna_needs_of(const puna_graph *graph, const puna_op *op, const puna_columns *wanted,
                         puna_extent *kv_heads) {
    const size_t width = graph->shapes[op->out].width;
    const puna_cache_layer *layer = puna_op_cache_layer(op);
    const puna_cache_group *group = &graph->groups[layer ? layer->group : 0];
    puna_needs n = {.out = all_of(graph, op->out), .in = all_of(graph, op->in), .second = all_of(graph, op->second)};
    switch (op->kind) {
    case PUNA_OP_SELECT_ROWS: n.in = n.out = *wanted; break;
    case PUNA_OP_NORM: need_norm(op, width, wanted, &n); break;
    case PUNA_OP_ELEMENTWISE:
        if (!op->elementwise.count) need_elementwise(op, wanted, &n);
        break;
    case PUNA_OP_MATMUL: n.out = *wanted; break;
    case PUNA_OP_GATE:
        if (op->gate.stretches > 1) break;
        n.out = *wanted;
        n.in = puna_columns_repeat(wanted, width, 2);
        break;
    case PUNA_OP_HEAD_MATMUL: {
        const size_t heads = op->head_matmul.weights->count;
        n.heads = puna_columns_to_units(wanted, width / heads);
        n.out = puna_columns_from_units(&n.heads, width / heads);
        n.in = puna_columns_from_units(&n.heads, graph->shapes[op->in].width / heads);
        break;
    }
    case PUNA_OP_ROPE_STORE:
        if (op->rope_store.heads) need_stored_heads(group, &op->rope_store, wanted, kv_heads, &n);
        break;
    case PUNA_OP_ATTENTION: need_attention_heads(group, op->attention.heads, width, wanted, kv_heads, &n); break;
    case PUNA_OP_SPARSE_ATTENTION: need_attention_heads(group, op->sparse.heads, width, wanted, kv_heads, &n); break;
    case PUNA_OP_CONV:
        n.out = *wanted;
        n.in = units_at(wanted, 1, op->conv.first);
        break;
    case PUNA_OP_SCAN: need_scan(&op->scan, wanted, &n); break;
    case PUNA_OP_DELTA: need_delta(&op->delta, wanted, &n); break;
    default: break;
    }
    if (op->residual) n.residual = n.out;
    return n;
}

/* ---- Narrowing ---- */

bool puna_op_seeks_in(const puna_op *op) { return op->kind == PUNA_OP_ELEMENTWISE || op->kind == PUNA_OP_CONV; }

bool puna_op_seeks_second(const puna_op *op) {
    return op->kind == PUNA_OP_ELEMENTWISE || op->kind == PUNA_OP_SCAN || op->kind == PUNA_OP_DELTA;
}

bool puna_find_piece(const puna_columns *held, const puna_columns *part, int *first) {
    const puna_extent hull = puna_columns_hull(part);
    *first = (int)puna_columns_before(held, hull.first);
    return (int)puna_columns_before(held, hull.end) - *first == count_of(part);
}

static const float *slice_vector(puna_slicer *s, const float *vector, size_t size, const puna_columns *kept) {
    return puna_slice_table(s, vector, 1, size, kept);
}

static bool narrow_norm(puna_slicer *s, size_t width, const puna_columns *out, puna_op *op) {
    puna_norm_op *columns = &op->columns;
    const size_t count = columns->count ? (size_t)columns->count : width;
    const puna_columns normed = puna_columns_within(out, (size_t)columns->first, count);
    op->norm.gain = slice_vector(s, op->norm.gain, count, &normed);
    op->norm.bias = slice_vector(s, op->norm.bias, count, &normed);
    columns->first = (int)puna_columns_before(out, (size_t)columns->first);
    if (columns->count) columns->count = count_of(&normed);
    return normed.n_spans > 0;
}

static void narrow_matmul(puna_slicer *s, const puna_columns *out, puna_matmul_op *op) {
    const puna_matmul_op whole = *op;
    op->n_parts = 0;
    size_t first = 0;
    for (const puna_linear *part = whole.parts; part < whole.parts + whole.n_parts; part++) {
        const puna_columns rows = puna_columns_within(out, first, part->weight->rows);
        if (!whole.gated) first += part->weight->rows;
        if (!rows.n_spans) continue;
        puna_linear *kept = &op->parts[op->n_parts++];
        *kept = *part;
        kept->weight = puna_slice_rows(s, part->weight, &rows);
        kept->bias = slice_vector(s, part->bias, part->weight->rows, &rows);
    }
}

static void narrow_sinks(puna_slicer *s, const puna_needs *n, int *heads, const float **sinks) {
    *sinks = slice_vector(s, *sinks, (size_t)*heads, &n->heads);
    *heads = count_of(&n->heads);
}

static bool narrow_scan(puna_slicer *s, const puna_needs *n, const puna_columns *second, puna_scan_op *op) {
    const float **const by_head[] = {&op->step_bias, &op->rates, &op->skip};
    for (size_t i = 0; i < PUNA_COUNT(by_head); i++)
        *by_head[i] = slice_vector(s, *by_head[i], (size_t)op->heads, &n->heads);
    op->heads = count_of(&n->heads);
    op->groups = count_of(&n->key_heads);
    return puna_find_piece(second, &n->second, &op->step_first);
}

static bool narrow_delta(puna_slicer *s, const puna_needs *n, const puna_columns *second, puna_delta_op *op) {
    const int each = decays_per_head(op);
    const puna_columns own_decays = units_at(&n->heads, each, 0), decays = units_at(&n->heads, each, op->decay_first),
                       betas = units_at(&n->heads, 1, op->beta_first);
    op->decay_bias = slice_vector(s, op->decay_bias, (size_t)op->heads * (size_t)each, &own_decays);
    op->rates = slice_vector(s, op->rates, (size_t)op->heads, &n->heads);
    op->heads = count_of(&n->heads);
    op->key_heads = count_of(&n->key_heads);
    return puna_find_piece(second, &decays, &op->decay_first) && puna_find_piece(second, &betas, &op->beta_first);
}

bool puna_narrow(puna_slicer *s, const puna_graph *graph, const puna_needs *n, const puna_columns *in,
                 const puna_columns *second, puna_op *op) {
    const size_t width = graph->shapes[op->out].width;
    switch (op->kind) {
    case PUNA_OP_NORM: return narrow_norm(s, width, &n->out, op);
    case PUNA_OP_ELEMENTWISE:
        if (op->elementwise.count) break;
        if (op->elementwise.spread && count_of(&n->in) == 1) op->elementwise.spread = count_of(&n->out);
        return puna_find_piece(in, &n->in, &op->elementwise.first) &&
               puna_find_piece(second, &n->second, &op->elementwise.second_first);
    case PUNA_OP_MATMUL: narrow_matmul(s, &n->out, &op->matmul); break;
    case PUNA_OP_HEAD_MATMUL:
        op->head_matmul.weights = puna_slice_matrices(s, op->head_matmul.weights, &n->heads);
        break;
    case PUNA_OP_ROPE_STORE: op->rope_store.heads = count_of(&n->heads); break;
    case PUNA_OP_ATTENTION: narrow_sinks(s, n, &op->attention.heads, &op->attention.sinks); break;
    case PUNA_OP_SPARSE_ATTENTION: narrow_sinks(s, n, &op->sparse.heads, &op->sparse.sinks); break;
    case PUNA_OP_CONV:
        op->conv.weights = puna_slice_table(s, op->conv.weights, (size_t)op->conv.taps, width, &n->out);
        op->conv.bias = slice_vector(s, op->conv.bias, width, &n->out);
        return puna_find_piece(in, &n->in, &op->conv.first);
    case PUNA_OP_SCAN: return narrow_scan(s, n, second, &op->scan);
    case PUNA_OP_DELTA: return narrow_delta(s, n, second, &op->delta);
    default: break;
    }
    return true;
}
