/* Derivatives, and the search that keeps them out of dead ends. */
#include "grammar/expr.h"

enum { MAX_DEPTH = 2000, MAX_SEARCHED = 1 << 15 };

struct puna_derivative {
    puna_expr of; /* PUNA_NOTHING: a free slot */
    uint32_t key;
    puna_expr result;
};

static struct puna_derivative *slot_for(struct puna_derivative *memo, size_t size, puna_expr of, uint32_t key) {
    for (size_t i = (size_t)(((uint64_t)of * 0x10001 + key) * 0x9e3779b97f4a7c15u >> 32);; i++) {
        struct puna_derivative *slot = &memo[i & (size - 1)];
        if (!slot->of || (slot->of == of && slot->key == key)) return slot;
    }
}

static bool grow_memo(puna_exprs *x) {
    /* The memo only saves time, so past this size it starts afresh. */
    const bool full = x->memo_size >= 4 * (size_t)PUNA_GRAMMAR_MAX_EXPRS;
    const size_t size = full || !x->memo_size ? 1024 : 4 * x->memo_size;
    struct puna_derivative *memo = puna_calloc(size, sizeof *memo);
    if (!memo) return false;
    for (size_t i = 0; !full && i < x->memo_size; i++)
        if (x->memo[i].of) *slot_for(memo, size, x->memo[i].of, x->memo[i].key) = x->memo[i];
    puna_free(x->memo);
    x->memo = memo;
    x->memo_size = size;
    if (full) x->n_memo = 0;
    return true;
}

static bool may_start(const puna_node *node, puna_symbol symbol) {
    return symbol < 256 ? puna_byte_set_has(&node->first, symbol) : node->tokens;
}

/* A sequence whose first operand is not one, so that however deep a reply nests, its state is a flat stack. */
static puna_expr join(puna_exprs *x, puna_expr head, puna_expr rest) {
    for (; x->nodes[head].kind == PUNA_EXPR_SEQ; head = x->nodes[head].a)
        rest = puna_expr_seq(x, x->nodes[head].b, rest);
    return puna_expr_seq(x, head, rest);
}

static puna_expr derive_list(puna_exprs *x, puna_expr list, puna_symbol symbol) {
    const size_t start = x->n_stack;
    const uint8_t kind = x->nodes[list].kind;
    while (list && may_start(&x->nodes[list], symbol) && puna_exprs_spend(x, 1)) {
        const bool last = x->nodes[list].kind != kind;
        const puna_expr head = last ? list : x->nodes[list].a, rest = last ? PUNA_NOTHING : x->nodes[list].b;
        const bool in_sequence = kind == PUNA_EXPR_SEQ && !last;
        const puna_expr after = puna_expr_derive(x, head, symbol);
        if (after) puna_expr_push(x, in_sequence ? join(x, after, rest) : after);
        list = in_sequence && !x->nodes[head].nullable ? PUNA_NOTHING : rest;
    }
    return puna_expr_pop_alt(x, start);
}

static puna_expr derive_divides(puna_exprs *x, uint32_t modulus, uint32_t remainder, uint32_t place,
                                puna_symbol symbol) {
    const bool past_point = place % 2;
    if (symbol == '-' || symbol == '.') return puna_expr_divides(x, modulus, remainder, place | (symbol == '.'));
    if (place == 1) return symbol == '0' ? puna_expr_divides(x, modulus, remainder, place) : PUNA_NOTHING;
    remainder = (uint32_t)((remainder * (uint64_t)10 + symbol - '0') % modulus);
    return puna_expr_divides(x, modulus, remainder, past_point ? place - 2 : place);
}

static puna_expr derive_afresh(puna_exprs *x, puna_expr of, puna_symbol symbol) {
    const uint32_t a = x->nodes[of].a, b = x->nodes[of].b, c = x->nodes[of].c;
    switch (x->nodes[of].kind) {
    case PUNA_EXPR_TOKEN: return (symbol == a) != b ? PUNA_EMPTY : PUNA_NOTHING;
    case PUNA_EXPR_RULE: return puna_expr_derive(x, b, symbol);
    case PUNA_EXPR_DIVIDES: return derive_divides(x, a, b, c, symbol);
    case PUNA_EXPR_NOT:
        /* An ordinary token is text, and must not slip past as a whole. */
        if (symbol >= 256 && symbol % 2 == 0) return PUNA_NOTHING;
        return puna_expr_not(x, puna_expr_derive(x, a, symbol));
    case PUNA_EXPR_REPEAT: {
        const puna_expr head = puna_expr_derive(x, a, symbol);
        return join(x, head, puna_expr_repeat(x, a, b - (b > 0), c - (c != PUNA_UNBOUNDED)));
    }
    case PUNA_EXPR_AND: {
        const puna_expr left = puna_expr_derive(x, a, symbol);
        return left ? puna_expr_both(x, left, puna_expr_derive(x, b, symbol)) : PUNA_NOTHING;
    }
    default: return derive_list(x, of, symbol);
    }
}

puna_expr puna_expr_derive(puna_exprs *x, puna_expr a, puna_symbol symbol) {
    const puna_node *node = &x->nodes[a];
    if (!may_start(node, symbol)) return PUNA_NOTHING;
    if (node->kind == PUNA_EXPR_BYTE) return PUNA_EMPTY;
    if (node->kind == PUNA_EXPR_SEQ && x->nodes[node->a].kind == PUNA_EXPR_BYTE) return node->b;

    /* What a search derives may be a dead end, so it is remembered apart. */
    const uint32_t key = 2 * symbol + x->searching;
    const struct puna_derivative *known = x->memo ? slot_for(x->memo, x->memo_size, a, key) : NULL;
    if (known && known->of) return known->result;
    if (!puna_exprs_spend(x, 1)) return PUNA_NOTHING;
    if (x->depth == MAX_DEPTH)
        return puna_exprs_fail(x, PUNA_ERR_LIMIT, "the grammar is too deep or too ambiguous: over %d parts are open",
                               MAX_DEPTH);
    x->depth++;
    const puna_expr result = derive_afresh(x, a, symbol);
    x->depth--;
    if (2 * x->n_memo >= x->memo_size && !grow_memo(x)) return puna_exprs_fail_memory(x);
    *slot_for(x->memo, x->memo_size, a, key) = (struct puna_derivative){a, key, result};
    x->n_memo++;
    return result;
}

puna_expr puna_expr_derive_text(puna_exprs *x, puna_expr a, puna_str text) {
    for (size_t i = 0; i < text.length && a; i++) a = puna_expr_derive(x, a, (uint8_t)text.data[i]);
    return a;
}

bool puna_expr_matches(puna_exprs *x, puna_expr a, puna_str text) {
    const puna_expr rest = puna_expr_derive_text(x, a, text);
    return x->nodes[rest].nullable;
}

/* ---- Dead ends ---- */

typedef struct {
    puna_expr at;
    uint32_t tried; /* each class twice: first the steps that get nearer an end, then the others */
    size_t parent;
} waypoint;

/* The next derivative of the waypoint that is worth a visit, or PUNA_NOTHING. */
static puna_expr next_step(puna_exprs *x, waypoint *from) {
    for (; from->tried < 2 * x->n_classes; from->tried++) {
        const puna_expr to = puna_expr_derive(x, from->at, x->lowest_of[from->tried % x->n_classes]);
        const puna_node *node = &x->nodes[to];
        if (node->live) return to;
        if (node->dead || node->visit == x->n_searches) continue;
        if (from->tried >= x->n_classes || node->shortest < x->nodes[from->at].shortest) return to;
    }
    return PUNA_NOTHING;
}

/* Marks `start` live or dead, depth first. A search that grows too long takes it to be live. */
static void search(puna_exprs *x, puna_expr start) {
    waypoint *visited = NULL;
    size_t count = 0, capacity = 0, here = SIZE_MAX;
    x->n_searches++;
    x->searching = true;
    for (puna_expr next = start; !x->nodes[next].live && count < MAX_SEARCHED; next = next_step(x, &visited[here])) {
        if (next && !PUNA_RESERVE(visited, capacity, count + 1)) {
            (void)puna_exprs_fail_memory(x);
            break;
        }
        if (next) {
            x->nodes[next].visit = x->n_searches;
            visited[count] = (waypoint){next, 0, here};
            here = count++;
        } else if (here == SIZE_MAX || (here = visited[here].parent) == SIZE_MAX) {
            break;
        }
    }
    x->searching = false;
    for (size_t i = 0; here == SIZE_MAX && i < count; i++) x->nodes[visited[i].at].dead = true;
    for (; here != SIZE_MAX; here = visited[here].parent) x->nodes[visited[here].at].live = true;
    puna_free(visited);
}

/* The usual intersection needs no search: a greatest length that leaves room for the shortest text. */
static bool leaves_room(const puna_exprs *x, puna_expr count, puna_expr text) {
    const puna_node *bound = &x->nodes[count];
    return bound->kind == PUNA_EXPR_REPEAT && (bound->a == x->character || bound->a == x->plain_character) &&
           bound->b == 0 && x->nodes[text].exact && x->nodes[text].shortest <= bound->c;
}

puna_expr puna_expr_both(puna_exprs *x, puna_expr a, puna_expr b) {
    const puna_expr both = puna_expr_and(x, a, b);
    if (both && (leaves_room(x, a, b) || leaves_room(x, b, a))) x->nodes[both].live = true;
    if (!x->searching && !x->nodes[both].live && !x->nodes[both].dead) search(x, both);
    return x->nodes[both].dead ? PUNA_NOTHING : both;
}
