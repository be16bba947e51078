/* What can only be known of expressions once every rule has its definition. */
#include "grammar/expr.h"

static bool can_end(const puna_node *node, const uint8_t *ends) {
    switch (node->kind) {
    case PUNA_EXPR_NOTHING: return false;
    case PUNA_EXPR_RULE: return node->c || ends[node->b];
    case PUNA_EXPR_REPEAT: return node->b == 0 || ends[node->a];
    case PUNA_EXPR_SEQ: return ends[node->a] && ends[node->b];
    case PUNA_EXPR_ALT: return ends[node->a] || ends[node->b];
    default: return true;
    }
}

static void find_ends(puna_exprs *x, uint8_t *ends) {
    for (bool changed = true; changed && puna_exprs_spend(x, x->n_nodes / 4);) {
        changed = false;
        for (size_t i = 0; i < x->n_nodes; i++)
            if (!ends[i] && can_end(&x->nodes[i], ends)) ends[i] = changed = true;
    }
}

enum { UNSEEN, OPEN, SETTLED };

/* An operand that a match of the node may start in, and that is not settled; or PUNA_NOTHING. */
static puna_expr unsettled_start(const puna_exprs *x, const puna_node *node, const uint8_t *progress) {
    if (node->kind == PUNA_EXPR_RULE) return progress[node->b] == SETTLED ? PUNA_NOTHING : node->b;
    if (node->kind < PUNA_EXPR_NOT) return PUNA_NOTHING;
    if (progress[node->a] != SETTLED) return node->a;
    const bool reaches_b = node->kind > PUNA_EXPR_SEQ || (node->kind == PUNA_EXPR_SEQ && x->nodes[node->a].nullable);
    return reaches_b && progress[node->b] != SETTLED ? node->b : PUNA_NOTHING;
}

/* Depth first on the stack of `x`. Meeting an open node again is left recursion. */
static puna_expr settle_from(puna_exprs *x, puna_expr start, const uint8_t *ends, uint8_t *progress) {
    for (puna_expr_push(x, start); x->n_stack > 0 && puna_exprs_ok(x);) {
        const puna_expr top = x->stack[x->n_stack - 1];
        puna_node *node = &x->nodes[top];
        progress[top] = OPEN;
        const puna_expr next = unsettled_start(x, node, progress);
        if (next && progress[next] == OPEN) {
            while (x->nodes[x->stack[x->n_stack - 1]].kind != PUNA_EXPR_RULE) x->n_stack--;
            return x->stack[x->n_stack - 1];
        }
        if (next) {
            puna_expr_push(x, next);
            continue;
        }
        puna_node_summarize(x, node);
        if (!ends[top]) *node = (puna_node){.kind = node->kind, .dead = true, .a = node->a, .b = node->b, .c = node->c};
        progress[top] = SETTLED;
        x->n_stack--;
    }
    return PUNA_NOTHING;
}

puna_expr puna_exprs_settle(puna_exprs *x) {
    uint8_t *ends = puna_calloc(x->n_nodes, 2);
    if (!ends) return puna_exprs_fail_memory(x);
    uint8_t *progress = ends + x->n_nodes;
    find_ends(x, ends);
    puna_expr recursive = PUNA_NOTHING;
    for (puna_expr i = 0; i < x->n_nodes && !recursive && puna_exprs_ok(x); i++)
        if (progress[i] == UNSEEN) recursive = settle_from(x, i, ends, progress);
    x->n_stack = 0;
    puna_free(ends);
    return recursive;
}
