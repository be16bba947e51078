#include "grammar/expr.h"

#include <stdlib.h>
#include <string.h>

enum { FAR = 1 << 30 }; /* a length past any that matters, which can be doubled */

puna_status puna_exprs_status(const puna_exprs *x, puna_error *err) {
    if (err && !puna_exprs_ok(x)) *err = x->error;
    return x->error.status;
}

bool puna_exprs_spend(puna_exprs *x, size_t steps) {
    x->steps += steps;
    if (x->steps > PUNA_GRAMMAR_MAX_STEPS)
        (void)puna_exprs_fail(x, PUNA_ERR_LIMIT, "the grammar is too large or too ambiguous: it takes over %d steps",
                              PUNA_GRAMMAR_MAX_STEPS);
    return puna_exprs_ok(x);
}

/* ---- The table of nodes ---- */

static puna_expr *slot_for(const puna_exprs *x, const puna_node *node) {
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    uint64_t hash = ((node->a * odd + node->b) * odd + node->c) * odd + node->kind;
    for (int i = 0; node->kind == PUNA_EXPR_BYTE && i < 4; i++) hash = (hash ^ hash >> 29) * odd + node->first.words[i];
    for (size_t i = (size_t)((hash ^ hash >> 29) * odd >> 32);; i++) {
        puna_expr *slot = &x->table[i & (x->table_size - 1)];
        const puna_node *other = &x->nodes[*slot];
        if (!*slot || (other->a == node->a && other->b == node->b && other->c == node->c && other->kind == node->kind &&
                       (node->kind != PUNA_EXPR_BYTE || memcmp(&other->first, &node->first, sizeof node->first) == 0)))
            return slot;
    }
}

static bool rebuild_table(puna_exprs *x) {
    size_t size = 1024;
    while (size < 3 * x->n_nodes) size *= 2;
    puna_expr *table = puna_calloc(size, sizeof *table);
    if (!table) return false;
    puna_free(x->table);
    x->table = table;
    x->table_size = size;
    for (puna_expr i = PUNA_ANYTHING; i < x->n_nodes; i++)
        if (x->nodes[i].kind != PUNA_EXPR_RULE) *slot_for(x, &x->nodes[i]) = i;
    return true;
}

static puna_expr append(puna_exprs *x, const puna_node *node) {
    if (!puna_exprs_ok(x)) return PUNA_NOTHING;
    if (x->n_nodes == PUNA_GRAMMAR_MAX_EXPRS)
        return puna_exprs_fail(x, PUNA_ERR_LIMIT, "the grammar is too large or too ambiguous: it has over %d parts",
                               PUNA_GRAMMAR_MAX_EXPRS);
    if (!PUNA_RESERVE(x->nodes, x->node_capacity, x->n_nodes + 1)) return puna_exprs_fail_memory(x);
    x->nodes[x->n_nodes] = *node;
    return (puna_expr)x->n_nodes++;
}

/* `first` and `tokens` gain those of `part`. */
static void start_like(puna_node *node, const puna_node *part) {
    for (int i = 0; i < 4; i++) node->first.words[i] |= part->first.words[i];
    node->tokens |= part->tokens;
}

static bool is_multiple(const puna_node *node) {
    uint64_t remainder = node->b;
    for (uint32_t decimals = node->c / 2; decimals > 0 && remainder > 0; decimals--)
        remainder = remainder * 10 % node->a;
    return remainder == 0;
}

/* The fewest digits that could make a whole number a multiple. */
static uint32_t digits_to_multiple(const puna_node *node) {
    uint32_t digits = 0;
    for (uint64_t remainder = node->b, room = 1; (node->a - remainder) % node->a >= room; room *= 10, digits++)
        remainder = remainder * 10 % node->a;
    return digits;
}

void puna_node_summarize(const puna_exprs *x, puna_node *node) {
    if (node->kind < PUNA_EXPR_RULE || node->kind == PUNA_EXPR_DIVIDES) return;
    const puna_node *a = &x->nodes[node->kind == PUNA_EXPR_RULE ? node->b : node->a];
    const puna_node *b = node->kind >= PUNA_EXPR_SEQ ? &x->nodes[node->b] : a;
    node->first = a->first;
    node->tokens = a->tokens;
    node->nullable = a->nullable && b->nullable;
    switch (node->kind) {
    case PUNA_EXPR_NOT:
        memset(&node->first, 0xff, sizeof node->first);
        node->tokens = true;
        node->nullable = !a->nullable;
        node->shortest = a->nullable;
        break;
    case PUNA_EXPR_REPEAT:
        node->nullable |= node->b == 0;
        node->live = a->live;
        node->shortest = (uint32_t)PUNA_MIN((uint64_t)a->shortest * node->b, FAR);
        break;
    case PUNA_EXPR_SEQ:
        if (a->nullable) start_like(node, b);
        node->live = a->live && b->live;
        node->shortest = PUNA_MIN(a->shortest + b->shortest, FAR);
        break;
    case PUNA_EXPR_ALT:
        start_like(node, b);
        node->nullable = a->nullable || b->nullable;
        node->live = a->live || b->live;
        node->shortest = PUNA_MIN(a->shortest, b->shortest);
        break;
    case PUNA_EXPR_AND:
        for (int i = 0; i < 4; i++) node->first.words[i] &= b->first.words[i];
        node->tokens &= b->tokens;
        node->shortest = PUNA_MIN(a->shortest + b->shortest, FAR); /* falls whenever either side gets nearer its end */
        break;
    default: break;
    }
    node->live |= node->nullable;
    node->exact =
        node->kind >= PUNA_EXPR_REPEAT && node->kind <= PUNA_EXPR_ALT && a->exact && b->exact && node->shortest < FAR;
}

static puna_expr intern(puna_exprs *x, puna_node *node) {
    if (!puna_exprs_spend(x, 1)) return PUNA_NOTHING;
    if (2 * x->n_nodes > x->table_size && !rebuild_table(x)) return puna_exprs_fail_memory(x);
    puna_expr *slot = slot_for(x, node);
    if (*slot) return *slot;
    puna_node_summarize(x, node);
    return *slot = append(x, node);
}

static puna_expr make(puna_exprs *x, puna_expr_kind kind, uint32_t a, uint32_t b, uint32_t c) {
    return intern(x, &(puna_node){.kind = (uint8_t)kind, .a = a, .b = b, .c = c});
}

bool puna_exprs_init(puna_exprs *x) {
    *x = (puna_exprs){.n_classes = 1};
    append(x, &(puna_node){.kind = PUNA_EXPR_NOTHING, .dead = true, .shortest = FAR});
    append(x, &(puna_node){.kind = PUNA_EXPR_EMPTY, .nullable = true, .live = true, .exact = true});
    return make(x, PUNA_EXPR_NOT, PUNA_NOTHING, 0, 0) == PUNA_ANYTHING;
}

bool puna_exprs_copy(puna_exprs *x, const puna_exprs *from) {
    *x = (puna_exprs){.n_classes = from->n_classes,
                      .character = from->character,
                      .plain_character = from->plain_character,
                      .n_searches = from->n_searches};
    memcpy(x->class_of, from->class_of, sizeof x->class_of);
    memcpy(x->lowest_of, from->lowest_of, sizeof x->lowest_of);
    if (!PUNA_RESERVE(x->nodes, x->node_capacity, 2 * from->n_nodes) ||
        !PUNA_RESERVE(x->tokens, x->token_capacity, from->n_tokens))
        return false;
    for (; x->n_nodes < from->n_nodes; x->n_nodes++) x->nodes[x->n_nodes] = from->nodes[x->n_nodes];
    for (; x->n_tokens < from->n_tokens; x->n_tokens++) x->tokens[x->n_tokens] = from->tokens[x->n_tokens];
    return rebuild_table(x);
}

void puna_exprs_free(puna_exprs *x) {
    puna_free(x->nodes);
    puna_free(x->table);
    puna_free(x->memo);
    puna_free(x->stack);
    puna_free(x->tokens);
}

puna_expr puna_exprs_collect(puna_exprs *x, size_t n_fixed, puna_expr kept) {
    puna_expr *moved = puna_calloc(x->n_nodes, sizeof *moved); /* at first only whether the node is used */
    if (!moved) return puna_exprs_fail_memory(x);
    moved[kept] = true;
    for (size_t i = x->n_nodes; i-- > n_fixed;) {
        if (moved[i] && x->nodes[i].kind >= PUNA_EXPR_NOT) moved[x->nodes[i].a] = true;
        if (moved[i] && x->nodes[i].kind >= PUNA_EXPR_SEQ) moved[x->nodes[i].b] = true;
    }
    puna_expr count = 0;
    for (size_t i = 0; i < x->n_nodes; i++) {
        if (i >= n_fixed && !moved[i]) continue;
        puna_node node = x->nodes[i];
        if (node.kind >= PUNA_EXPR_NOT) node.a = moved[node.a];
        if (node.kind >= PUNA_EXPR_SEQ) node.b = moved[node.b];
        moved[i] = count;
        x->nodes[count++] = node;
    }
    kept = moved[kept];
    puna_free(moved);
    puna_free(x->memo);
    x->memo = NULL;
    x->n_memo = x->memo_size = 0;
    x->n_nodes = count;
    return rebuild_table(x) ? kept : puna_exprs_fail_memory(x);
}

/* ---- Leaves ---- */

static void split_classes(puna_exprs *x, const puna_byte_set *set) {
    uint16_t renamed[256][2] = {{0}}; /* the new class, plus one */
    x->n_classes = 0;
    for (unsigned byte = 0; byte < 256; byte++) {
        uint16_t *name = &renamed[x->class_of[byte]][puna_byte_set_has(set, byte)];
        if (!*name) {
            x->lowest_of[x->n_classes++] = (uint8_t)byte;
            *name = (uint16_t)x->n_classes;
        }
        x->class_of[byte] = (uint8_t)(*name - 1);
    }
}

puna_expr puna_expr_bytes(puna_exprs *x, const puna_byte_set *set) {
    if (!(set->words[0] | set->words[1] | set->words[2] | set->words[3])) return PUNA_NOTHING;
    const size_t known = x->n_nodes;
    const puna_expr byte =
        intern(x, &(puna_node){.kind = PUNA_EXPR_BYTE, .live = true, .exact = true, .shortest = 1, .first = *set});
    if (byte >= known) split_classes(x, set);
    return byte;
}

puna_expr puna_expr_range(puna_exprs *x, unsigned low, unsigned high) {
    puna_byte_set set = {0};
    puna_byte_set_add(&set, low, high);
    return puna_expr_bytes(x, &set);
}

puna_expr puna_expr_text(puna_exprs *x, puna_str text) {
    puna_expr rest = PUNA_EMPTY;
    for (size_t i = text.length; i-- > 0 && rest;)
        rest = puna_expr_seq(x, puna_expr_range(x, (uint8_t)text.data[i], (uint8_t)text.data[i]), rest);
    return rest;
}

puna_expr puna_expr_word(puna_exprs *x, const char *text) { return puna_expr_text(x, puna_str_of(text)); }

puna_expr puna_expr_token(puna_exprs *x, puna_symbol token, bool any_other) {
    if (!PUNA_RESERVE(x->tokens, x->token_capacity, x->n_tokens + 1)) return puna_exprs_fail_memory(x);
    const size_t known = x->n_nodes;
    puna_node node = {.kind = PUNA_EXPR_TOKEN, .tokens = true, .live = true, .a = token, .b = any_other};
    node.shortest = FAR;
    const puna_expr named = intern(x, &node);
    if (named >= known) x->tokens[x->n_tokens++] = token;
    return named;
}

puna_expr puna_expr_rule(puna_exprs *x, uint32_t number) {
    return append(x, &(puna_node){.kind = PUNA_EXPR_RULE, .live = true, .a = number});
}

puna_expr puna_expr_divides(puna_exprs *x, uint32_t modulus, uint32_t remainder, uint32_t place) {
    puna_node node = {.kind = PUNA_EXPR_DIVIDES, .a = modulus, .b = remainder, .c = place};
    node.live = node.nullable = is_multiple(&node);
    node.shortest = node.nullable ? 0 : PUNA_MAX(digits_to_multiple(&node), 1);
    puna_byte_set_add(&node.first, '-', '.');
    puna_byte_set_add(&node.first, '0', '9');
    const size_t known = x->n_nodes;
    const puna_expr divides = intern(x, &node);
    if (divides >= known && remainder == 0)
        for (unsigned byte = '-'; byte <= '9'; byte++) puna_expr_range(x, byte, byte); /* each needs its own class */
    return divides;
}

/* ---- Operators ---- */

puna_expr puna_expr_not(puna_exprs *x, puna_expr a) {
    return x->nodes[a].kind == PUNA_EXPR_NOT ? x->nodes[a].a : make(x, PUNA_EXPR_NOT, a, 0, 0);
}

puna_expr puna_expr_repeat(puna_exprs *x, puna_expr a, uint32_t least, uint32_t most) {
    if (least > most || (a == PUNA_NOTHING && least > 0)) return PUNA_NOTHING;
    if (most == 0 || a == PUNA_NOTHING || a == PUNA_EMPTY) return PUNA_EMPTY;
    return least == 1 && most == 1 ? a : make(x, PUNA_EXPR_REPEAT, a, least, most);
}

puna_expr puna_expr_seq(puna_exprs *x, puna_expr a, puna_expr b) {
    if (a == PUNA_NOTHING || b == PUNA_NOTHING) return PUNA_NOTHING;
    return a == PUNA_EMPTY ? b : b == PUNA_EMPTY ? a : make(x, PUNA_EXPR_SEQ, a, b, 0);
}

static puna_expr first_choice(const puna_exprs *x, puna_expr a) {
    return x->nodes[a].kind == PUNA_EXPR_ALT ? x->nodes[a].a : a;
}

puna_expr puna_expr_alt(puna_exprs *x, puna_expr a, puna_expr b) {
    if (a == PUNA_NOTHING || b == PUNA_NOTHING) return a | b;
    if (first_choice(x, a) == a && a > first_choice(x, b) && a != PUNA_ANYTHING && b != PUNA_ANYTHING)
        return make(x, PUNA_EXPR_ALT, a, b, 0);
    const size_t start = x->n_stack;
    puna_expr_push(x, a);
    puna_expr_push(x, b);
    return puna_expr_pop_alt(x, start);
}

puna_expr puna_expr_and(puna_exprs *x, puna_expr a, puna_expr b) {
    const puna_expr low = PUNA_MIN(a, b), high = PUNA_MAX(a, b);
    if (low == high || low == PUNA_ANYTHING) return high;
    if (low == PUNA_NOTHING) return PUNA_NOTHING;
    if (low == PUNA_EMPTY) return x->nodes[high].nullable ? PUNA_EMPTY : PUNA_NOTHING;
    return make(x, PUNA_EXPR_AND, low, high, 0);
}

void puna_expr_push(puna_exprs *x, puna_expr part) {
    if (x->n_stack < x->stack_capacity || PUNA_RESERVE(x->stack, x->stack_capacity, x->n_stack + 1))
        x->stack[x->n_stack++] = part;
    else
        (void)puna_exprs_fail_memory(x);
}

puna_expr puna_expr_seq_of(puna_exprs *x, const puna_expr *parts, size_t count) {
    puna_expr rest = PUNA_EMPTY;
    while (count > 0) rest = puna_expr_seq(x, parts[--count], rest);
    return rest;
}

puna_expr puna_expr_pop_seq(puna_exprs *x, size_t start) {
    const size_t count = x->n_stack - start;
    x->n_stack = start;
    return count ? puna_expr_seq_of(x, x->stack + start, count) : PUNA_EMPTY;
}

static int by_number(const void *left, const void *right) {
    const puna_expr a = *(const puna_expr *)left, b = *(const puna_expr *)right;
    return (a > b) - (a < b);
}

/* Whether the two differ only in counters near their start, of which `a` has the wider. */
static bool covers(const puna_exprs *x, puna_expr a, puna_expr b, int depth) {
    const puna_node *wide = &x->nodes[a], *narrow = &x->nodes[b];
    if (a == b || depth == 0 || wide->kind != narrow->kind) return a == b;
    if (wide->kind == PUNA_EXPR_REPEAT) return wide->a == narrow->a && wide->b <= narrow->b && wide->c >= narrow->c;
    return wide->kind == PUNA_EXPR_SEQ && covers(x, wide->a, narrow->a, depth - 1) &&
           covers(x, wide->b, narrow->b, depth - 1);
}

/* Under ([a-z]+ " "?){1,50} any letter may or may not begin a word. Keeping only the reading that has the most words
 * left stops a list from growing to fifty. */
static void drop_covered(const puna_exprs *x, puna_expr *choices, size_t count) {
    enum { MOST_CHOICES = 12, DEPTH = 6 };
    for (size_t i = 0; count <= MOST_CHOICES && i < count; i++)
        for (size_t other = 0; choices[i] && other < count; other++)
            if (other != i && covers(x, choices[other], choices[i], DEPTH)) choices[i] = PUNA_NOTHING;
}

puna_expr puna_expr_pop_alt(puna_exprs *x, size_t start) {
    if (x->n_stack - start <= 1) return x->n_stack == start ? PUNA_NOTHING : x->stack[--x->n_stack];
    for (size_t i = start; i < x->n_stack && puna_exprs_spend(x, 1); i++) {
        const puna_node *node = &x->nodes[x->stack[i]];
        if (node->kind != PUNA_EXPR_ALT) continue;
        x->stack[i] = node->a;
        puna_expr_push(x, node->b);
    }
    const size_t end = x->n_stack;
    x->n_stack = start;
    drop_covered(x, x->stack + start, end - start);
    qsort(x->stack + start, end - start, sizeof *x->stack, by_number);
    puna_expr list = PUNA_NOTHING;
    for (size_t i = start; i < end; i++) {
        const puna_expr choice = x->stack[i];
        if (choice == PUNA_ANYTHING) return PUNA_ANYTHING;
        if (choice != first_choice(x, list)) list = list ? make(x, PUNA_EXPR_ALT, choice, list, 0) : choice;
    }
    return puna_exprs_ok(x) ? list : PUNA_NOTHING;
}

static puna_expr leading_byte(const puna_exprs *x, puna_expr a) {
    const puna_node *node = &x->nodes[a];
    return node->kind == PUNA_EXPR_SEQ && x->nodes[node->a].kind == PUNA_EXPR_BYTE ? node->a : PUNA_NOTHING;
}

static puna_expr pop_tree(puna_exprs *x, size_t start, int depth) {
    enum { FEW = 8, DEEPEST = 200 };
    const size_t end = x->n_stack;
    for (size_t i = start; end - start > FEW && depth < DEEPEST && i < end; i++) {
        const puna_expr byte = leading_byte(x, x->stack[i]);
        if (!byte || !puna_exprs_spend(x, (end - i) / 16)) continue;
        for (size_t other = i; other < end; other++) {
            if (leading_byte(x, x->stack[other]) != byte) continue;
            puna_expr_push(x, x->nodes[x->stack[other]].b);
            x->stack[other] = PUNA_NOTHING;
        }
        const puna_expr branch = puna_expr_seq(x, byte, pop_tree(x, end, depth + 1));
        x->stack[i] = branch;
    }
    size_t kept = start;
    for (size_t i = start; i < end; i++)
        if (x->stack[i]) x->stack[kept++] = x->stack[i];
    x->n_stack = kept;
    return puna_expr_pop_alt(x, start);
}

puna_expr puna_expr_pop_tree(puna_exprs *x, size_t start) { return pop_tree(x, start, 0); }
