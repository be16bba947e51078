#include "split/cuts.h"

enum { LEAST_COLUMNS = 32, LEAST_LOGITS = 64 };

/* Whole experts leave a token's work uneven by chance, so columns are taken unless they are this much worse. */
#define TOLERATED_EXCESS 1.15

/* Where a value can be cut so that no share repeats another's work. A size of zero: nowhere. */
typedef struct {
    size_t size;   /* a head */
    size_t period; /* heads that read the same keys; a share has whole periods, or part of one. Zero: there are none */
    size_t cycle;  /* the same cut repeats after so many columns; zero: never */
    bool is_mixed; /* it is more than a linear function of the layer's input */
} grain;

typedef struct {
    const puna_graph *graph;
    const puna_split_terms *terms;
    grain *grains; /* by value */
    /* The units that each share has had too few, of feed-forward blocks and of experts. Odd ones go round. */
    double owed[2][PUNA_MAX_SHARES];
} cutter;

static size_t common_multiple(size_t a, size_t b) {
    size_t multiple = a;
    while (multiple % b) multiple += a;
    return multiple;
}

static grain coarsened(grain g, size_t size) {
    g.size = common_multiple(g.size, size);
    if (g.period) g.period = common_multiple(g.period, g.size);
    if (g.cycle % g.size) g.cycle = 0;
    return g;
}

static grain head_grain(size_t width, int heads, int key_heads) {
    return (grain){.size = width / (size_t)heads, .period = width / (size_t)key_heads, .is_mixed = true};
}

static grain elementwise_grain(const cutter *c, const puna_op *op) {
    const grain in = c->grains[op->in], second = op->second ? c->grains[op->second] : in;
    if (!in.size || !second.size) return (grain){0};
    grain g = second.size > in.size ? second : in;
    g.is_mixed = in.is_mixed || op->second || op->elementwise.act;
    return g;
}

static grain grain_of(const cutter *c, const puna_op *op) {
    const size_t width = c->graph->shapes[op->out].width;
    const grain in = c->grains[op->in], none = {0};
    switch (op->kind) {
    case PUNA_OP_MATMUL: return (grain){.size = 1, .is_mixed = op->matmul.gated || op->matmul.act};
    case PUNA_OP_SELECT_ROWS:
    case PUNA_OP_ROPE_STORE: return in;
    case PUNA_OP_NORM: return in.size && op->columns.group ? coarsened(in, (size_t)op->columns.group) : none;
    case PUNA_OP_ELEMENTWISE: return elementwise_grain(c, op);
    case PUNA_OP_HEAD_MATMUL: return head_grain(width, (int)op->head_matmul.weights->count, 1);
    case PUNA_OP_ATTENTION:
        return head_grain(width, op->attention.heads, c->graph->groups[op->attention.cache.group].kv_heads);
    case PUNA_OP_SPARSE_ATTENTION: return head_grain(width, op->sparse.heads, 1);
    case PUNA_OP_GATE: return op->gate.stretches > 1 ? none : (grain){.size = 1, .is_mixed = true};
    case PUNA_OP_CONV: return (grain){.size = 1, .is_mixed = true};
    case PUNA_OP_SCAN: return head_grain(width, op->scan.heads, op->scan.groups);
    case PUNA_OP_DELTA: {
        const puna_delta_op *delta = &op->delta;
        grain g = head_grain(width, delta->heads, delta->keys_cycle ? delta->heads : delta->key_heads);
        if (delta->keys_cycle && delta->key_heads >= c->terms->n_shares) g.cycle = (size_t)delta->key_heads * g.size;
        return g;
    }
    default: return none;
    }
}

/* Divides a stretch into units of `size`, among the shares of `shares`. `owed` may be NULL. Returns the most that any
 * of them got, over its due. */
static double apportion(const cutter *c, puna_extent stretch, size_t size, puna_extent shares, double *owed,
                        puna_columns *taken) {
    const double *proportions = c->terms->proportions;
    const size_t units = PUNA_CEIL_DIV(stretch.end - stretch.first, size);
    double total = 0, excess = 0, fresh[PUNA_MAX_SHARES] = {0};
    size_t counts[PUNA_MAX_SHARES] = {0};
    if (!owed) owed = fresh;
    for (size_t s = shares.first; s < shares.end; s++) total += proportions[s];
    for (size_t s = shares.first; s < shares.end; s++) owed[s] += (double)units * proportions[s] / total;
    for (size_t unit = 0; unit < units; unit++) {
        size_t neediest = shares.first;
        for (size_t s = shares.first; s < shares.end; s++)
            if (owed[s] > owed[neediest] + 1e-9) neediest = s;
        owed[neediest]--;
        counts[neediest]++;
    }
    for (size_t s = shares.first, at = stretch.first; s < shares.end; at += counts[s++] * size) {
        taken[s] = puna_columns_of(at, PUNA_MIN(at + counts[s] * size, stretch.end));
        excess = PUNA_MAX(excess, (double)counts[s] * total / ((double)units * proportions[s]));
    }
    return excess;
}

static puna_extent all_shares(const cutter *c) { return (puna_extent){0, (size_t)c->terms->n_shares}; }

static grain on_blocks(grain g, const puna_tensor *matrix) {
    if (g.size == 1) g.size = LEAST_COLUMNS;
    return coarsened(g, puna_type_of(matrix->type)->block_weights);
}

/* With fewer periods than shares, each period has shares of its own. */
static void cut_heads(const cutter *c, grain g, size_t width, puna_columns *taken) {
    const size_t n = (size_t)c->terms->n_shares, cycle = g.cycle ? g.cycle : width;
    const size_t periods = PUNA_CEIL_DIV(cycle, g.period);
    if (periods >= n) apportion(c, (puna_extent){0, cycle}, g.period, all_shares(c), NULL, taken);
    for (size_t p = 0; periods < n && p < periods; p++)
        apportion(c, (puna_extent){p * g.period, PUNA_MIN((p + 1) * g.period, cycle)}, g.size,
                  (puna_extent){PUNA_CEIL_DIV(p * n, periods), PUNA_CEIL_DIV((p + 1) * n, periods)}, NULL, taken);
    for (size_t s = 0; s < n; s++) taken[s] = puna_columns_repeat(&taken[s], cycle, width / cycle);
}

/* A model that feeds a predictor keeps every token's state, and selects the rows for logits afterwards. */
static bool reads_hidden(const puna_graph *graph, const puna_op *op) {
    const puna_op *before = op > graph->ops ? op - 1 : op;
    const bool is_selected = before->kind == PUNA_OP_SELECT_ROWS && before->out == op->in;
    return op->in == graph->hidden || (is_selected && before->in == graph->hidden);
}

static puna_cut_kind cut_product(cutter *c, const puna_op *op, puna_columns *taken) {
    const puna_matmul_op *product = &op->matmul;
    const puna_tensor *matrix = product->parts[0].weight;
    if (product->n_parts > 1 || product->act) return PUNA_CUT_NONE;
    if (c->graph->logits && reads_hidden(c->graph, op) && !op->residual) {
        apportion(c, (puna_extent){0, matrix->rows}, LEAST_LOGITS, all_shares(c), NULL, taken);
        return PUNA_CUT_LOGITS;
    }
    if (op->norm.kind || !c->grains[op->in].is_mixed) return PUNA_CUT_NONE;
    const grain g = on_blocks(c->grains[op->in], matrix);
    if (g.size >= matrix->cols || (g.cycle && matrix->cols / g.cycle > PUNA_MAX_SPANS / 2)) return PUNA_CUT_NONE;
    if (g.period)
        cut_heads(c, g, matrix->cols, taken);
    else
        apportion(c, (puna_extent){0, matrix->cols}, g.size, all_shares(c), c->owed[0], taken);
    return PUNA_CUT_COLUMNS;
}

static puna_cut_kind cut_experts(cutter *c, const puna_tensor *down, puna_columns *taken) {
    const puna_extent columns = {0, down->cols};
    const size_t size = on_blocks((grain){.size = 1}, down).size;
    const bool is_uneven = apportion(c, columns, size, all_shares(c), NULL, taken) > TOLERATED_EXCESS;
    if (is_uneven && c->terms->may_skip_experts && down->count >= (size_t)c->terms->n_shares) {
        apportion(c, (puna_extent){0, down->count}, 1, all_shares(c), c->owed[1], taken);
        return PUNA_CUT_EXPERTS;
    }
    apportion(c, columns, size, all_shares(c), c->owed[1], taken);
    return PUNA_CUT_COLUMNS;
}

bool puna_find_cuts(const puna_graph *graph, const puna_split_terms *terms, puna_arena *arena, puna_cut *cuts) {
    cutter c = {graph, terms, puna_arena_alloc(arena, graph->n_values, sizeof *c.grains)};
    for (size_t i = 0; c.grains && i < graph->n_ops; i++) {
        const puna_op *op = &graph->ops[i];
        puna_cut *cut = &cuts[i];
        *cut = (puna_cut){0};
        if (op->kind == PUNA_OP_MATMUL || op->kind == PUNA_OP_EXPERTS) {
            cut->taken = puna_arena_alloc(arena, (size_t)terms->n_shares, sizeof *cut->taken);
            if (!cut->taken) return false;
            cut->kind = op->kind == PUNA_OP_MATMUL ? cut_product(&c, op, cut->taken)
                                                   : cut_experts(&c, op->experts.down, cut->taken);
        }
        if (op->out && !cut->kind && (!op->residual || c.grains[op->residual].size))
            c.grains[op->out] = grain_of(&c, op);
    }
    return c.grains != NULL;
}
