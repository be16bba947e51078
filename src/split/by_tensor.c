/* Gives each share a graph of its own, with some of the heads and columns of every layer.
 *
 * Each share starts from its columns of the products that are cut (cuts.h), and works backwards to what it must compute
 * for them (narrow.h). So no family is named here, and whatever has no rule is simply computed by all who need it. */
#include "split/cuts.h"
#include "split/narrow.h"

/* What one share does with a value of the model's graph. */
typedef struct {
    puna_columns wanted, held;
    puna_value local; /* zero if it has nothing of it */
} holding;

typedef struct {
    const puna_graph *graph;
    size_t n_shares;
    puna_cut *cuts;
    bool *is_partial; /* by value: the shares' parts of it are added up later, together with another's */

    /* Of the share being made. */
    size_t share;
    puna_graph_portion *portion;
    holding *values;
    puna_needs *needs; /* by op */
    bool *is_live;     /* by op */
    puna_extent kv_heads[PUNA_MAX_CACHE_GROUPS];
    puna_slicer slicer;
} divider;

static bool is_summed(const puna_cut *cut) { return cut->kind == PUNA_CUT_COLUMNS || cut->kind == PUNA_CUT_EXPERTS; }

static size_t width_of(const divider *d, puna_value value) { return d->graph->shapes[value].width; }

static puna_columns all_of(const divider *d, puna_value value) {
    return puna_columns_of(0, value ? width_of(d, value) : 0);
}

/* A sum that only enters another as its residual can wait for it: that of a shared expert, for instance. */
static void find_partial_values(const divider *d) {
    const puna_graph *graph = d->graph;
    for (size_t i = 0; i < graph->n_ops; i++) {
        const puna_value value = graph->ops[i].out;
        int readers = value == graph->hidden || !is_summed(&d->cuts[i]) ? 2 : 0;
        for (size_t j = i + 1; j < graph->n_ops && readers < 2; j++) {
            const puna_op *op = &graph->ops[j];
            if (op->in == value || op->second == value) readers = 2;
            if (op->residual == value) readers += is_summed(&d->cuts[j]) ? 1 : 2;
        }
        d->is_partial[value] = readers == 1;
    }
}

/* The share that adds a product's bias and residual. */
static bool leads(const divider *d, const puna_cut *cut) {
    size_t first = 0;
    while (!cut->taken[first].n_spans) first++;
    return first == d->share;
}

/* ---- Backwards: what the share needs ---- */

static puna_needs needs_of_cut(const divider *d, const puna_op *op, const puna_cut *cut) {
    const puna_columns *taken = &cut->taken[d->share];
    puna_needs n = {.out = all_of(d, op->out)};
    if (!taken->n_spans) return n;
    n.in = cut->kind == PUNA_CUT_COLUMNS && op->kind == PUNA_OP_MATMUL ? *taken : all_of(d, op->in);
    n.second = all_of(d, op->second);
    if (leads(d, cut)) n.residual = all_of(d, op->residual);
    return n;
}

static bool stores_for_others(const divider *d, size_t index) {
    const puna_op *op = &d->graph->ops[index];
    if (op->kind != PUNA_OP_ROPE_STORE || op->rope_store.queries_only) return false;
    for (size_t i = index + 1; i < d->graph->n_ops; i++)
        if (d->is_live[i] && puna_op_uses_layer(&d->graph->ops[i], op->rope_store.cache)) return true;
    return false;
}

static void trace_op(divider *d, size_t index) {
    const puna_op *op = &d->graph->ops[index];
    const puna_cache_layer *layer = puna_op_cache_layer(op);
    const puna_columns *wanted = &d->values[op->out].wanted;
    puna_needs *n = &d->needs[index];
    d->is_live[index] = d->cuts[index].kind || wanted->n_spans || stores_for_others(d, index) ||
                        (op->kind == PUNA_OP_CANDIDATES && d->share == 0);
    if (!d->is_live[index]) return;
    puna_extent *kv_heads = &d->kv_heads[layer ? layer->group : 0];
    if (layer && d->graph->groups[layer->group].latent) *kv_heads = (puna_extent){0, 1};
    *n = d->cuts[index].kind ? needs_of_cut(d, op, &d->cuts[index]) : puna_needs_of(d->graph, op, wanted, kv_heads);
    d->values[op->out].held = n->out;
    puna_columns_add_all(&d->values[op->in].wanted, &n->in, 0);
    puna_columns_add_all(&d->values[op->second].wanted, &n->second, 0);
    puna_columns_add_all(&d->values[op->residual].wanted, &n->residual, 0);
}

static size_t count_kv_heads(const divider *d) {
    size_t count = 0;
    for (int g = 0; g < PUNA_MAX_CACHE_GROUPS; g++) count += d->kv_heads[g].end - d->kv_heads[g].first;
    return count;
}

/* A group's layers hold the same KV heads, so one that needs more sends the others round again. */
static void trace(divider *d) {
    const puna_graph *graph = d->graph;
    for (int g = 0; g < PUNA_MAX_CACHE_GROUPS; g++) d->kv_heads[g] = (puna_extent){0};
    for (size_t before = SIZE_MAX; before != count_kv_heads(d);) {
        before = count_kv_heads(d);
        for (size_t v = 0; v < graph->n_values; v++) d->values[v] = (holding){.held = all_of(d, (puna_value)v)};
        if (d->share == 0) d->values[graph->hidden].wanted = all_of(d, graph->hidden);
        if (d->share == 0) d->values[graph->logits].wanted = all_of(d, graph->logits);
        for (size_t i = graph->n_ops; i-- > 0;) trace_op(d, i);
    }
}

/* ---- Forwards: its graph ---- */

static puna_value add_value(divider *d, puna_value like, size_t width) {
    const puna_shape shape = {width, d->graph->shapes[like].rows};
    const puna_value value = puna_graph_add_value(&d->portion->own_graph, shape);
    d->slicer.failed |= !value;
    return value;
}

static void add_op(divider *d, const puna_op *op, puna_site site) {
    puna_graph_portion *portion = d->portion;
    portion->sites[portion->own_graph.n_ops] = site;
    portion->stages[portion->n_stages].n_ops += site == PUNA_RUNS_HERE;
    d->slicer.failed |= !puna_graph_add_op(&portion->own_graph, op);
}

static void end_stage(divider *d, puna_exchange_kind then, puna_value value, puna_value whole, bool contributes) {
    puna_split_stage *stage = &d->portion->stages[d->portion->n_stages++];
    *stage = (puna_split_stage){stage->first_op, stage->n_ops, then, value, whole, contributes};
    stage[1] = (puna_split_stage){.first_op = d->portion->own_graph.n_ops};
}

/* Replaces an operand with the share's own. If that has more columns than are needed and the op cannot seek, they are
 * copied out, and `*columns` says so. */
static bool localize(divider *d, int layer, const puna_columns *needed, bool can_seek, puna_value *operand,
                     puna_columns *columns) {
    const puna_value value = *operand;
    holding *h = &d->values[value];
    *columns = h->held;
    if (needed->n_spans && !h->local) h->local = add_value(d, value, width_of(d, value)); /* an input of the graph */
    *operand = needed->n_spans ? h->local : 0;
    if (!*operand || can_seek || puna_columns_equal(&h->held, needed)) return true;
    puna_op copy = {.kind = PUNA_OP_ELEMENTWISE, .layer = layer, .in = h->local};
    if (!puna_find_piece(&h->held, needed, &copy.elementwise.first)) return false;
    *operand = copy.out = add_value(d, value, puna_columns_count(needed));
    *columns = *needed;
    add_op(d, &copy, PUNA_RUNS_HERE);
    return true;
}

static void narrow_experts(puna_slicer *s, const puna_cut *cut, const puna_columns *taken, bool is_leader,
                           puna_experts_op *op) {
    const size_t count = op->down->count, inner = op->down->cols;
    if (cut->kind == PUNA_CUT_COLUMNS) {
        op->gate = puna_slice_rows(s, op->gate, taken);
        op->up = puna_slice_rows(s, op->up, taken);
        op->down = puna_slice_columns(s, op->down, taken);
        op->gate_bias = puna_slice_table(s, op->gate_bias, count, inner, taken);
        op->up_bias = puna_slice_table(s, op->up_bias, count, inner, taken);
        if (!is_leader) op->down_bias = NULL;
        return;
    }
    const size_t first = taken->spans[0].first;
    const float **const tables[] = {&op->gate_bias, &op->up_bias, &op->down_bias, &op->gate_scales, &op->up_scales};
    const size_t widths[] = {inner, inner, op->down->rows, 1, 1};
    for (size_t i = 0; i < PUNA_COUNT(tables); i++)
        if (*tables[i]) *tables[i] += first * widths[i];
    op->gate = puna_slice_matrices(s, op->gate, taken);
    op->up = puna_slice_matrices(s, op->up, taken);
    op->down = puna_slice_matrices(s, op->down, taken);
    op->first_held = (int)first;
}

/* `op` has the share's operands already. */
static void add_summed(divider *d, const puna_op *whole, const puna_cut *cut, puna_op op) {
    const puna_columns *taken = &cut->taken[d->share];
    if (d->is_partial[whole->residual]) op.residual = d->values[whole->residual].local;
    const bool contributes = taken->n_spans || op.residual, is_partial = d->is_partial[whole->out];
    if (!contributes && is_partial) return;
    if (!taken->n_spans) {
        op = (puna_op){.kind = PUNA_OP_ELEMENTWISE, .layer = op.layer, .in = op.residual};
    } else if (op.kind == PUNA_OP_EXPERTS) {
        narrow_experts(&d->slicer, cut, taken, leads(d, cut), &op.experts);
    } else {
        op.matmul.parts[0].weight = puna_slice_columns(&d->slicer, op.matmul.parts[0].weight, taken);
        if (!leads(d, cut)) op.matmul.parts[0].bias = NULL;
    }
    op.out = d->values[whole->out].local = add_value(d, whole->out, width_of(d, whole->out));
    /* An op that never runs still tells the planner where the sum's life begins. */
    add_op(d, &op, contributes ? PUNA_RUNS_HERE : PUNA_RUNS_ELSEWHERE);
    if (!is_partial) end_stage(d, PUNA_THEN_SUM, op.out, 0, contributes);
}

static void add_logits(divider *d, const puna_op *whole, const puna_columns *taken, puna_op op) {
    const size_t count = d->portion->n_logits = puna_columns_count(taken);
    if (count) {
        puna_narrow(&d->slicer, d->graph, &(puna_needs){.out = *taken}, NULL, NULL, &op);
        op.out = add_value(d, whole->out, count);
        add_op(d, &op, PUNA_RUNS_HERE);
    }
    if (d->share == 0) d->values[whole->out].local = add_value(d, whole->out, width_of(d, whole->out));
    end_stage(d, PUNA_THEN_GATHER, count ? op.out : 0, d->values[whole->out].local, count > 0);
}

static void hold_cache_layer(divider *d, const puna_op *op, const puna_needs *n) {
    const puna_cache_layer *at = puna_op_cache_layer(op);
    const puna_cache_group *whole = &d->graph->groups[at->group];
    puna_cache_part *part = &d->portion->cache[at->group][at->layer];
    const puna_extent kv_heads = d->kv_heads[at->group];
    *part = puna_whole_cache_layer(whole);
    if (!whole->state_floats) part->held = puna_columns_of(kv_heads.first, kv_heads.end);
    if (op->kind == PUNA_OP_CONV) *part = (puna_cache_part){n->out, width_of(d, op->out)};
    if (op->kind == PUNA_OP_SCAN || op->kind == PUNA_OP_DELTA) {
        const int heads = op->kind == PUNA_OP_SCAN ? op->scan.heads : op->delta.heads;
        part->held = puna_columns_from_units(&n->heads, whole->state_floats / (size_t)heads);
    }
    puna_cache_group *own = &d->portion->own_graph.groups[at->group];
    const size_t held = puna_columns_count(&part->held);
    if (whole->state_floats)
        own->state_floats = PUNA_MAX(own->state_floats, whole->state_floats / part->width * held);
    else
        own->kv_heads = (int)held;
}

static bool add_narrowed(divider *d, size_t index) {
    const puna_op *whole = &d->graph->ops[index];
    const puna_needs *n = &d->needs[index];
    const puna_cut *cut = &d->cuts[index];
    puna_op op = *whole;
    puna_columns in, second, residual;
    if (d->is_partial[op.residual]) op.residual = 0;
    if (!localize(d, op.layer, &n->in, puna_op_seeks_in(whole), &op.in, &in) ||
        !localize(d, op.layer, &n->second, puna_op_seeks_second(whole), &op.second, &second) ||
        (op.residual && !localize(d, op.layer, &n->residual, false, &op.residual, &residual)))
        return false;
    if (is_summed(cut)) add_summed(d, whole, cut, op);
    if (cut->kind == PUNA_CUT_LOGITS) add_logits(d, whole, &cut->taken[d->share], op);
    if (cut->kind) return true;

    if (!puna_narrow(&d->slicer, d->graph, n, &in, &second, &op)) return false;
    if (op.out) op.out = d->values[whole->out].local = add_value(d, whole->out, puna_columns_count(&n->out));
    if (puna_op_cache_layer(whole)) hold_cache_layer(d, whole, n);
    add_op(d, &op, PUNA_RUNS_HERE);
    return true;
}

static void begin_portion(divider *d) {
    const puna_graph *graph = d->graph;
    puna_graph *own = &d->portion->own_graph;
    puna_graph_free(own);
    own->n_groups = graph->n_groups;
    for (int g = 0; g < graph->n_groups; g++) {
        own->groups[g] = graph->groups[g];
        own->groups[g].state_floats = graph->groups[g].state_floats > 0;
        for (int layer = 0; layer < graph->groups[g].layers; layer++) d->portion->cache[g][layer].held.n_spans = 0;
    }
    d->portion->n_stages = 0;
    d->portion->stages[0] = (puna_split_stage){0};
    d->slicer.arena = &own->vectors;
}

/* Returns the op at which it failed, or else the number of ops. */
static size_t make_portion(divider *d) {
    const puna_graph *graph = d->graph;
    trace(d);
    begin_portion(d);
    for (size_t i = 0; i < graph->n_ops && !d->slicer.failed; i++)
        if (d->is_live[i] && !add_narrowed(d, i)) return i;
    end_stage(d, PUNA_THEN_NOTHING, 0, 0, false);
    d->portion->own_graph.adapter_scales = d->values[graph->adapter_scales].local;
    if (d->share > 0) return graph->n_ops;
    d->portion->own_graph.hidden = d->values[graph->hidden].local;
    d->portion->own_graph.logits = d->values[graph->logits].local;
    return graph->n_ops;
}

/* Where an op cannot be narrowed, the product that it leads to is left whole. With no cut left, every op is whole. */
static bool make_portions(divider *d, puna_graph_portion *portions) {
    const size_t n_ops = d->graph->n_ops;
    for (d->share = 0; d->share < d->n_shares && !d->slicer.failed;) {
        if (d->share == 0) find_partial_values(d);
        d->portion = &portions[d->share];
        size_t at = make_portion(d);
        d->share = at == n_ops ? d->share + 1 : 0;
        while (d->share == 0 && !d->cuts[at].kind) at = (at + 1) % n_ops;
        if (d->share == 0) d->cuts[at].kind = PUNA_CUT_NONE;
    }
    return !d->slicer.failed;
}

bool puna_divide_by_tensor(puna_division *division, int32_t layers) {
    enum { MOST_OPS_FOR_ONE = 4 }; /* itself, and a copy of each operand */
    const puna_graph *graph = division->graph;
    puna_arena arena = {0};
    divider d = {.graph = graph,
                 .n_shares = (size_t)division->terms.n_shares,
                 .cuts = puna_arena_alloc(&arena, graph->n_ops, sizeof *d.cuts),
                 .is_partial = puna_arena_alloc(&arena, graph->n_values, sizeof *d.is_partial),
                 .values = puna_arena_alloc(&arena, graph->n_values, sizeof *d.values),
                 .needs = puna_arena_alloc(&arena, graph->n_ops, sizeof *d.needs),
                 .is_live = puna_arena_alloc(&arena, graph->n_ops, sizeof *d.is_live)};
    bool ok = d.cuts && d.is_partial && d.values && d.needs && d.is_live;
    for (puna_graph_portion *p = division->portions; ok && p < division->portions + d.n_shares; p++) {
        p->graph = &p->own_graph;
        p->layers.end = (size_t)layers;
        p->sites = puna_calloc(MOST_OPS_FOR_ONE * graph->n_ops, sizeof *p->sites);
        p->stages = puna_calloc(graph->n_ops + 2, sizeof *p->stages);
        ok = p->sites && p->stages;
    }
    ok = ok && puna_find_cuts(graph, &division->terms, &arena, d.cuts) && make_portions(&d, division->portions);
    for (size_t i = 0; ok && i < division->portions->n_stages; i++)
        division->n_sums += division->portions->stages[i].then == PUNA_THEN_SUM;
    puna_arena_free(&arena);
    return ok;
}
