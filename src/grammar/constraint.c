/* Derivatives become the rows of a transition table, which masks are made by running over the vocabulary's tries. */
#include "grammar/constraint.h"

#include <string.h>

#include "base/compiler.h"
#include "grammar/builder.h"
#include "grammar/index.h"

enum { CACHED_MASKS = 128, MAX_FRONTIER = 256, CROWDED_CELLS = 1 << 21, MAX_CELLS = 1 << 25 };

/* A state is the offset of its row: these cells, and then the next state for each class of bytes. */
enum {
    CELL_EXPR,
    CELL_MASK,    /* the slot where its mask was last */
    CELL_VISIT,   /* the last level of a probe that it was in */
    CELL_ONLY_TO, /* per slice, the state that all its characters lead to, if there is known to be one */
    CELL_NEXT = CELL_ONLY_TO + PUNA_SLICES
};
enum { DEAD, UNKNOWN, FIRST_ROW };

struct puna_constraint {
    const puna_token_index *index;
    puna_exprs exprs;
    size_t n_fixed, n_kept; /* nodes of the grammar, and after the last collection */
    puna_expr rest;         /* what the remainder of the reply must match */
    uint32_t *cells;
    size_t n_cells, cell_capacity;
    uint32_t *state_of; /* by expression; DEAD if it has none yet */
    size_t n_mapped, map_capacity;
    uint32_t *path; /* the state before each byte of a walk */
    uint32_t n_visits;
    uint32_t *masks[CACHED_MASKS], mask_states[CACHED_MASKS];
    unsigned n_masks_made;
};

/* ---- States ---- */

static uint32_t state_for(puna_constraint *c, puna_expr expr) {
    puna_exprs *x = &c->exprs;
    if (expr == PUNA_NOTHING) return DEAD;
    if (expr < c->n_mapped && c->state_of[expr]) return c->state_of[expr];
    if (c->n_cells > MAX_CELLS) return puna_exprs_fail(x, PUNA_ERR_LIMIT, "the grammar has too many states");
    if (!PUNA_RESERVE(c->state_of, c->map_capacity, x->n_nodes) ||
        !PUNA_RESERVE(c->cells, c->cell_capacity, c->n_cells + CELL_NEXT + x->n_classes))
        return puna_exprs_fail_memory(x);
    while (c->n_mapped < x->n_nodes) c->state_of[c->n_mapped++] = DEAD;
    const uint32_t state = c->state_of[expr] = (uint32_t)c->n_cells;
    uint32_t *row = memset(c->cells + state, DEAD, (CELL_NEXT + x->n_classes) * sizeof *row);
    row[CELL_EXPR] = expr;
    for (int word = 0; word < 4; word++)
        for (uint64_t bytes = x->nodes[expr].first.words[word]; bytes; bytes &= bytes - 1)
            row[CELL_NEXT + x->class_of[64 * word + puna_lowest_bit64(bytes)]] = UNKNOWN;
    c->n_cells += CELL_NEXT + x->n_classes;
    return state;
}

static uint32_t learn_step(puna_constraint *c, uint32_t state, unsigned byte_class) {
    const puna_expr after = puna_expr_derive(&c->exprs, c->cells[state + CELL_EXPR], c->exprs.lowest_of[byte_class]);
    const uint32_t next = state_for(c, after);
    return c->cells[state + CELL_NEXT + byte_class] = next;
}

static inline uint32_t step(puna_constraint *c, uint32_t state, unsigned byte) {
    const uint32_t next = c->cells[state + CELL_NEXT + c->exprs.class_of[byte]];
    return next == UNKNOWN ? learn_step(c, state, c->exprs.class_of[byte]) : next;
}

/* A long reply under a counter keeps meeting new states, so now and then the old ones go. */
static void begin_token(puna_constraint *c) {
    c->exprs.steps = 0;
    if (!puna_exprs_crowded(&c->exprs, c->n_kept) && c->n_cells < CROWDED_CELLS && c->n_visits < INT32_MAX) return;
    c->rest = puna_exprs_collect(&c->exprs, c->n_fixed, c->rest);
    c->n_kept = c->exprs.n_nodes;
    c->n_cells = FIRST_ROW;
    c->n_mapped = c->n_visits = 0;
    memset(c->mask_states, 0, sizeof c->mask_states);
}

/* ---- Probing a slice ---- */

/* Follows all texts of a slice's alphabet at once, a character at a time. */
typedef struct {
    uint32_t states[MAX_FRONTIER]; /* level after level */
    size_t count;
    uint32_t first_visit;
    uint32_t only_to; /* where the characters tried from one state led; UNKNOWN if to several */
    bool any_live, any_dead;
    bool loops, gave_up; /* loops: an earlier level was reached again */
} probe;

static void arrive(puna_constraint *c, probe *p, uint32_t state) {
    p->only_to = p->only_to == DEAD || p->only_to == state ? state : UNKNOWN;
    p->any_live = true;
    uint32_t *visit = &c->cells[state + CELL_VISIT];
    if (*visit >= p->first_visit) {
        p->loops |= *visit < c->n_visits;
    } else if (p->count == MAX_FRONTIER) {
        p->gave_up = true;
    } else {
        *visit = c->n_visits;
        p->states[p->count++] = state;
    }
}

static bool undecidable(const probe *p) { return p->gave_up || (p->any_dead && (p->any_live || p->loops)); }

static void follow_characters(puna_constraint *c, probe *p, uint32_t state, const puna_byte_ranges *characters,
                              int at) {
    uint32_t last = UNKNOWN;
    for (unsigned byte = characters->low[at]; byte <= characters->high[at]; byte++) {
        const uint32_t next = step(c, state, byte);
        if (next == last) continue;
        if ((last = next) == DEAD)
            p->any_dead = true;
        else if (at + 1 < characters->length)
            follow_characters(c, p, next, characters, at + 1);
        else
            arrive(c, p, next);
        if (undecidable(p)) return;
    }
}

static void follow_alphabet(puna_constraint *c, probe *p, uint32_t state, int slice) {
    const puna_slice *source = &c->index->slices[slice];
    const size_t shortcut = state + CELL_ONLY_TO + (size_t)slice;
    if (c->cells[shortcut] >= FIRST_ROW) {
        arrive(c, p, c->cells[shortcut]);
        return;
    }
    p->only_to = DEAD;
    for (size_t i = 0; i < source->alphabet_size && !undecidable(p); i++)
        follow_characters(c, p, state, &source->alphabet[i], 0);
    if (!p->any_dead && !p->gave_up) c->cells[shortcut] = p->only_to;
}

/* The n for which the state takes all of the slice's tokens with up to n characters, and no other; or -1. */
static int slice_reach(puna_constraint *c, uint32_t state, int slice) {
    probe p = {.first_visit = ++c->n_visits};
    arrive(c, &p, state);
    size_t done = 0;
    for (int length = 0; length < PUNA_SLICE_LENGTH && done < p.count; length++) {
        c->n_visits++;
        p.any_live = false;
        for (const size_t end = p.count; done < end; done++) {
            follow_alphabet(c, &p, p.states[done], slice);
            if (undecidable(&p)) return -1;
        }
        if (p.any_dead) return length;
    }
    return PUNA_SLICE_LENGTH;
}

/* ---- Distant bounds: under a counter each character makes a new state, and no mask is met twice ---- */

enum { BOUND_DEPTH = 6, MOST_LOOKED_AT = 4096, TOO_LONG = 1 << 30 };

/* No beginning of a match needs more bytes than this to become one. TOO_LONG if that is not known. */
static uint64_t longest_detour(const puna_exprs *x, puna_expr a, int *budget) {
    uint64_t before = 0, longest = 0;
    for (; --*budget > 0; a = x->nodes[a].b) {
        const puna_node *node = &x->nodes[a];
        uint64_t own = node->kind == PUNA_EXPR_BYTE;
        if (node->kind == PUNA_EXPR_REPEAT || node->kind == PUNA_EXPR_SEQ || node->kind == PUNA_EXPR_ALT)
            own = longest_detour(x, node->a, budget) * (node->kind == PUNA_EXPR_REPEAT ? PUNA_MAX(node->b, 1) : 1);
        else if (node->kind != PUNA_EXPR_BYTE && node->kind != PUNA_EXPR_EMPTY)
            break;
        longest = PUNA_MAX(longest, before + own);
        if (longest >= TOO_LONG) break;
        if (node->kind != PUNA_EXPR_SEQ && node->kind != PUNA_EXPR_ALT) return longest;
        if (node->kind == PUNA_EXPR_SEQ) before += own;
    }
    return TOO_LONG;
}

typedef struct {
    puna_exprs *x;
    size_t reach; /* the most characters of a token */
    int budget;
    bool is_plain; /* inside a plain string */
} horizon;

static bool is_distant_bound(horizon *h, puna_expr count, puna_expr text) {
    const puna_node *node = &h->x->nodes[count];
    return node->kind == PUNA_EXPR_REPEAT && node->a == (h->is_plain ? h->x->plain_character : h->x->character) &&
           node->b == 0 && node->c < TOO_LONG && node->c >= h->reach &&
           node->c - h->reach >= longest_detour(h->x, text, &h->budget);
}

/* Any match can be made into a longer one, with at most so many more bytes. TOO_LONG if that is not known. */
static uint64_t longest_growth(const puna_exprs *x, puna_expr a, int *budget) {
    while (x->nodes[a].kind == PUNA_EXPR_SEQ && --*budget > 0) a = x->nodes[a].b;
    const puna_node *node = &x->nodes[a];
    if (--*budget <= 0) return TOO_LONG;
    if (node->kind == PUNA_EXPR_ALT) {
        const uint64_t first = longest_growth(x, node->a, budget), others = longest_growth(x, node->b, budget);
        return PUNA_MAX(first, others);
    }
    if (node->kind != PUNA_EXPR_REPEAT || x->nodes[node->a].nullable || !x->nodes[node->a].live) return TOO_LONG;
    return x->nodes[node->a].shortest + (node->c == PUNA_UNBOUNDED ? 0 : longest_growth(x, node->a, budget));
}

/* Whether no token can reach the least length, while any start of `text` can grow to a length within the bounds. */
static bool is_distant_minimum(horizon *h, puna_expr count, puna_expr text) {
    const puna_node *node = &h->x->nodes[count];
    if (h->is_plain || node->kind != PUNA_EXPR_REPEAT || node->a != h->x->character || node->b <= h->reach)
        return false;
    const uint64_t growth = longest_growth(h->x, text, &h->budget);
    return growth < TOO_LONG && node->c - node->b >= growth &&
           (node->c == PUNA_UNBOUNDED || node->c - h->reach >= longest_detour(h->x, text, &h->budget));
}

/* It starts as `text` does, but no bytes lead past it. */
static puna_expr endless(puna_exprs *x, puna_expr text) {
    return puna_expr_seq(x, text, puna_expr_token(x, puna_token_symbol(PUNA_UNNAMED_TOKEN, false), false));
}

static bool is_negation(const puna_exprs *x, puna_expr a) { return x->nodes[a].kind == PUNA_EXPR_NOT; }

static puna_expr without_distant_bounds(horizon *h, puna_expr a, int depth) {
    const puna_node node = h->x->nodes[a];
    if (depth == 0) return a;
    switch (node.kind) {
    case PUNA_EXPR_REPEAT: return is_distant_bound(h, a, PUNA_EMPTY) ? puna_expr_star(h->x, node.a) : a;
    case PUNA_EXPR_SEQ: return puna_expr_seq(h->x, without_distant_bounds(h, node.a, depth - 1), node.b);
    case PUNA_EXPR_ALT: {
        const puna_expr first = without_distant_bounds(h, node.a, depth - 1);
        const puna_expr others = without_distant_bounds(h, node.b, depth - 1);
        return first == node.a && others == node.b ? a : puna_expr_alt(h->x, first, others);
    }
    case PUNA_EXPR_AND:
        if (h->x->plain_character && !h->is_plain && is_negation(h->x, node.a) != is_negation(h->x, node.b)) {
            const puna_expr without = is_negation(h->x, node.a) ? node.a : node.b, text = node.a ^ node.b ^ without;
            h->is_plain = true;
            const puna_expr unbounded = without_distant_bounds(h, text, depth - 1);
            h->is_plain = false;
            if (unbounded != text) return puna_expr_and(h->x, unbounded, without);
        }
        if (is_distant_minimum(h, node.a, node.b)) return endless(h->x, node.b);
        if (is_distant_minimum(h, node.b, node.a)) return endless(h->x, node.a);
        if (is_distant_bound(h, node.a, node.b)) return node.b;
        return is_distant_bound(h, node.b, node.a) ? node.a : a;
    default: return a;
    }
}

/* A state that takes the same tokens of up to `reach` characters as the rest of the reply does. It lacks the bounds on
 * a string's length that none of them can feel. */
static uint32_t state_within(puna_constraint *c, size_t reach) {
    return state_for(c,
                     without_distant_bounds(&(horizon){&c->exprs, reach, MOST_LOOKED_AT, false}, c->rest, BOUND_DEPTH));
}

/* ---- Masks ---- */

static void walk(puna_constraint *c, const puna_trie *trie, uint32_t *restrict mask) {
    const puna_trie_node *nodes = trie->nodes;
    uint32_t *restrict path = c->path;
    for (size_t i = 0, count = trie->count; i < count;) {
        const puna_trie_node node = nodes[i];
        const uint32_t next = step(c, path[node.depth], node.byte);
        if (next == DEAD) {
            i = node.end;
            continue;
        }
        path[node.depth + 1] = next;
        puna_mask_set(mask, node.token);
        i++;
    }
}

static void add_mask(uint32_t *restrict mask, const uint32_t *restrict added, size_t n_words) {
    for (size_t i = 0; i < n_words; i++) mask[i] |= added[i];
}

static void allow_text(puna_constraint *c, uint32_t state, uint32_t *mask) {
    const puna_token_index *index = c->index;
    c->path[0] = state;
    walk(c, &index->tries[PUNA_SLICES], mask);
    state = c->path[0] = state_within(c, PUNA_SLICE_LENGTH);
    if (state == DEAD) return;
    for (int slice = PUNA_SLICES; slice-- > 0;) {
        const int reach = slice_reach(c, state, slice);
        if (reach > 0)
            add_mask(mask, index->slices[slice].masks + (size_t)(reach - 1) * index->n_words, index->n_words);
        if (reach >= 0) break;
        walk(c, &index->tries[slice], mask);
    }
}

static puna_expr after_whole(puna_constraint *c, puna_token token) {
    const bool control = puna_tokenizer_is_control(c->index->tokenizer, token);
    return puna_expr_derive(&c->exprs, c->rest, puna_token_symbol(token, control));
}

static void allow_whole_tokens(puna_constraint *c, uint32_t *mask) {
    puna_exprs *x = &c->exprs;
    for (int control = 0; control < 2; control++)
        if (puna_expr_derive(x, c->rest, puna_token_symbol(PUNA_UNNAMED_TOKEN, control)))
            add_mask(mask, c->index->kinds[control], c->index->n_words);
    for (size_t i = 0; i < x->n_tokens; i++) {
        const uint32_t token = (x->tokens[i] - 256) / 2;
        if (token < puna_tokenizer_size(c->index->tokenizer))
            (puna_expr_derive(x, c->rest, x->tokens[i]) ? puna_mask_set : puna_mask_clear)(mask, token);
    }
}

static bool may_stop_with(puna_constraint *c, puna_token stop) {
    const puna_expr after = after_whole(c, stop);
    return puna_constraint_is_complete(c) || c->exprs.nodes[after].nullable;
}

static void fill_mask(puna_constraint *c, uint32_t state, uint32_t *mask) {
    const size_t n_words = c->index->n_words;
    memset(mask, 0, (n_words + 1) * sizeof *mask);
    if (c->exprs.nodes[c->rest].tokens) allow_whole_tokens(c, mask);
    allow_text(c, state, mask);
    size_t n_stops, word = 0;
    const puna_token *stops = puna_tokenizer_stops(c->index->tokenizer, &n_stops);
    for (size_t i = 0; i < n_stops; i++)
        (may_stop_with(c, stops[i]) ? puna_mask_set : puna_mask_clear)(mask, (uint32_t)stops[i]);
    while (word < n_words && !mask[word]) word++;
    if (word == n_words && !puna_constraint_is_complete(c))
        (void)puna_exprs_fail(&c->exprs, PUNA_ERR_FORMAT, "no token of this model can continue the grammar");
}

puna_status puna_constraint_mask(puna_constraint *c, const uint32_t **allowed, puna_error *err) {
    *allowed = NULL;
    begin_token(c);
    const uint32_t state = state_within(c, c->index->longest);
    PUNA_TRY(puna_exprs_status(&c->exprs, err));
    uint32_t slot = c->cells[state + CELL_MASK];
    if (c->mask_states[slot] != state) {
        slot = c->n_masks_made++ % CACHED_MASKS;
        if (!c->masks[slot] && !(c->masks[slot] = puna_malloc(c->index->n_words + 1, sizeof(uint32_t))))
            return puna_fail_memory(err);
        fill_mask(c, state, c->masks[slot]);
        c->mask_states[slot] = state;
        c->cells[state + CELL_MASK] = slot;
    }
    *allowed = c->masks[slot];
    return puna_exprs_status(&c->exprs, err);
}

/* ---- Constraints ---- */

static puna_expr after_token(puna_constraint *c, puna_token token) {
    const puna_tokenizer *tokenizer = c->index->tokenizer;
    if (token < 0 || (size_t)token >= puna_tokenizer_size(tokenizer)) return PUNA_NOTHING;
    size_t n_stops;
    const puna_token *stops = puna_tokenizer_stops(tokenizer, &n_stops);
    for (size_t i = 0; i < n_stops; i++)
        if (stops[i] == token) return may_stop_with(c, token) ? PUNA_EMPTY : PUNA_NOTHING;
    const puna_expr whole = after_whole(c, token);
    if (!puna_mask_has(c->index->kinds[false], (uint32_t)token)) return whole;
    return puna_expr_alt(&c->exprs, whole,
                         puna_expr_derive_text(&c->exprs, c->rest, puna_tokenizer_piece(tokenizer, token)));
}

puna_status puna_constraint_accept(puna_constraint *c, puna_token token, puna_error *err) {
    begin_token(c);
    const puna_expr rest = after_token(c, token);
    PUNA_TRY(puna_exprs_status(&c->exprs, err));
    if (!rest) return puna_fail(err, PUNA_ERR_ARGUMENT, "the grammar does not allow token %d here", token);
    c->rest = rest;
    return PUNA_OK;
}

bool puna_constraint_is_complete(const puna_constraint *c) { return c->exprs.nodes[c->rest].nullable; }

puna_status puna_constraint_create(const puna_grammar *grammar, const puna_token_index *index, puna_constraint **out,
                                   puna_error *err) {
    *out = NULL;
    puna_constraint *c = puna_malloc(1, sizeof *c);
    if (!c) return puna_fail_memory(err);
    *c = (puna_constraint){.index = index, .rest = grammar->root, .n_cells = FIRST_ROW};
    c->n_fixed = c->n_kept = grammar->exprs.n_nodes;
    c->path = puna_malloc(index->longest + 1, sizeof *c->path);
    if (!c->path || !puna_exprs_copy(&c->exprs, &grammar->exprs)) {
        puna_constraint_free(c);
        return puna_fail_memory(err);
    }
    *out = c;
    return PUNA_OK;
}

void puna_constraint_free(puna_constraint *c) {
    if (!c) return;
    for (int i = 0; i < CACHED_MASKS; i++) puna_free(c->masks[i]);
    puna_exprs_free(&c->exprs);
    puna_free(c->cells);
    puna_free(c->state_of);
    puna_free(c->path);
    puna_free(c);
}
