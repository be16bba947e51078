/* Expressions over bytes and tokens: regular ones with counters, intersection and complement, plus rules that recurse.
 * Matching takes derivatives: what is left of an expression after one symbol is another expression. Equal expressions
 * have equal numbers, so derivatives serve as the states of an automaton that is built as far as it is visited. */
#pragma once

#include "base/alloc.h"
#include "base/str.h"

typedef uint32_t puna_expr;

enum {
    PUNA_NOTHING, /* matches no text */
    PUNA_EMPTY,   /* matches only the empty text */
    PUNA_ANYTHING /* any bytes and control tokens */
};

#define PUNA_UNBOUNDED UINT32_MAX

enum {
    PUNA_GRAMMAR_MAX_NESTING = 128, /* of brackets in GBNF and patterns, and of schemas */
    PUNA_GRAMMAR_MAX_EXPRS = 1 << 20,
    PUNA_GRAMMAR_MAX_STEPS = 1 << 23 /* for compiling a grammar, and for each token */
};

typedef struct {
    uint64_t words[4];
} puna_byte_set;

static inline bool puna_byte_set_has(const puna_byte_set *set, unsigned byte) {
    return set->words[byte / 64] >> byte % 64 & 1;
}

static inline void puna_byte_set_add(puna_byte_set *set, unsigned low, unsigned high) {
    for (unsigned byte = low; byte <= high; byte++) set->words[byte / 64] |= (uint64_t)1 << byte % 64;
}

/* A byte, or a token taken whole. */
typedef uint32_t puna_symbol;

static inline puna_symbol puna_token_symbol(puna_token token, bool control) {
    return 256 + 2 * (uint32_t)token + control;
}

enum { PUNA_UNNAMED_TOKEN = 1 << 29 }; /* stands for all that the grammar does not name */

typedef enum {
    PUNA_EXPR_NOTHING,
    PUNA_EXPR_EMPTY,
    PUNA_EXPR_BYTE,    /* one of `first` */
    PUNA_EXPR_TOKEN,   /* token a; if b, any other */
    PUNA_EXPR_RULE,    /* rule number a, defined as b */
    PUNA_EXPR_DIVIDES, /* the rest of a multiple of a: remainder b so far, c / 2 decimals left, c % 2 past the point */
    PUNA_EXPR_NOT,     /* of a */
    PUNA_EXPR_REPEAT,  /* a, from b to c times */
    PUNA_EXPR_SEQ,     /* a, then b */
    PUNA_EXPR_ALT,     /* a or b: a list by falling number, so that newer lists share older ones */
    PUNA_EXPR_AND      /* a and b, which hold no rules */
} puna_expr_kind;

/* Operands have lower numbers than their node, but for a rule's definition. */
typedef struct {
    uint8_t kind;
    bool nullable; /* matches the empty text */
    bool tokens;   /* may start with a whole token */
    bool live;     /* is known to match some text */
    bool dead;     /* is known to match none */
    bool exact;    /* some match has just `shortest` bytes */
    uint32_t a, b, c;
    uint32_t shortest;   /* about how many bytes a match needs; guides the search for one */
    uint32_t visit;      /* the last search that came here */
    puna_byte_set first; /* holds every byte that a match starts with */
} puna_node;

/* Owns expressions. It keeps its first error, after which every function gives PUNA_NOTHING. */
typedef struct {
    puna_node *nodes;
    size_t n_nodes, node_capacity;
    puna_expr *table; /* finds a node by its content */
    size_t table_size;
    struct puna_derivative *memo;
    size_t n_memo, memo_size;
    puna_expr *stack;
    size_t n_stack, stack_capacity;
    puna_symbol *tokens; /* those that are named */
    size_t n_tokens, token_capacity;
    /* Bytes that no expression tells apart share a class. Classes are numbered by their lowest byte. */
    uint8_t class_of[256], lowest_of[256];
    unsigned n_classes;
    puna_expr character;       /* of a JSON string: what a count of these is intersected with is made of them too */
    puna_expr plain_character; /* the same for a string without escapes, which also avoids a marker */
    uint32_t depth, n_searches;
    bool searching;
    size_t steps;
    puna_error error;
} puna_exprs;

#define puna_exprs_fail(x, code, ...) \
    (puna_error_set(puna_exprs_ok(x) ? &(x)->error : NULL, (code), __VA_ARGS__), (puna_expr)PUNA_NOTHING)
#define puna_exprs_fail_memory(x) puna_exprs_fail((x), PUNA_ERR_MEMORY, "out of memory")

static inline bool puna_exprs_ok(const puna_exprs *x) { return x->error.status == PUNA_OK; }
/* Passes the first error on. */
puna_status puna_exprs_status(const puna_exprs *x, puna_error *err);

/* Both return false when out of memory; free `x` either way. */
bool puna_exprs_init(puna_exprs *x);
bool puna_exprs_copy(puna_exprs *x, const puna_exprs *from);
void puna_exprs_free(puna_exprs *x);

/* Counts work. False once there is an error, as when the limit is passed. */
bool puna_exprs_spend(puna_exprs *x, size_t steps);

/* Whether enough has piled up to collect, since the last time left `n_kept` nodes. */
static inline bool puna_exprs_crowded(const puna_exprs *x, size_t n_kept) {
    return x->n_nodes > n_kept + (1 << 16) || x->n_memo > 1 << 18;
}

/* Forgets the derivatives, and the nodes from `n_fixed` on that `kept` does not use. Returns its new number. */
puna_expr puna_exprs_collect(puna_exprs *x, size_t n_fixed, puna_expr kept);

/* ---- Building ---- */

puna_expr puna_expr_bytes(puna_exprs *x, const puna_byte_set *set);
puna_expr puna_expr_range(puna_exprs *x, unsigned low, unsigned high);
puna_expr puna_expr_text(puna_exprs *x, puna_str text);
puna_expr puna_expr_word(puna_exprs *x, const char *text);
puna_expr puna_expr_token(puna_exprs *x, puna_symbol token, bool any_other);
/* Always a new node. Set its `b`, then call puna_exprs_settle before matching. */
puna_expr puna_expr_rule(puna_exprs *x, uint32_t number);
/* Digits with a sign and a point, in any arrangement, that spell a multiple of modulus / 10^(place / 2). */
puna_expr puna_expr_divides(puna_exprs *x, uint32_t modulus, uint32_t remainder, uint32_t place);
puna_expr puna_expr_not(puna_exprs *x, puna_expr a);
puna_expr puna_expr_repeat(puna_exprs *x, puna_expr a, uint32_t least, uint32_t most);
puna_expr puna_expr_seq(puna_exprs *x, puna_expr a, puna_expr b);
puna_expr puna_expr_alt(puna_exprs *x, puna_expr a, puna_expr b);
/* May match nothing without being PUNA_NOTHING: see puna_expr_both. */
puna_expr puna_expr_and(puna_exprs *x, puna_expr a, puna_expr b);

/* Longer lists: note x->n_stack, push the parts, and pop them as one. */
void puna_expr_push(puna_exprs *x, puna_expr part);
puna_expr puna_expr_pop_seq(puna_exprs *x, size_t start);
puna_expr puna_expr_pop_alt(puna_exprs *x, size_t start);
/* As the last, but choices that start with the same byte share it, so that no derivative visits them all. */
puna_expr puna_expr_pop_tree(puna_exprs *x, size_t start);

puna_expr puna_expr_seq_of(puna_exprs *x, const puna_expr *parts, size_t count);
#define PUNA_SEQ(x, ...) \
    puna_expr_seq_of((x), (const puna_expr[]){__VA_ARGS__}, sizeof((puna_expr[]){__VA_ARGS__}) / sizeof(puna_expr))

static inline puna_expr puna_expr_star(puna_exprs *x, puna_expr a) { return puna_expr_repeat(x, a, 0, PUNA_UNBOUNDED); }
static inline puna_expr puna_expr_maybe(puna_exprs *x, puna_expr a) { return puna_expr_repeat(x, a, 0, 1); }

/* Works out `nullable`, `tokens` and `first` from the operands'. */
void puna_node_summarize(const puna_exprs *x, puna_node *node);

/* ---- Matching (derive.c) ---- */

/* What may follow `symbol` in a match of `a`; PUNA_NOTHING if no match starts so. */
puna_expr puna_expr_derive(puna_exprs *x, puna_expr a, puna_symbol symbol);
puna_expr puna_expr_derive_text(puna_exprs *x, puna_expr a, puna_str text);
bool puna_expr_matches(puna_exprs *x, puna_expr a, puna_str text);
/* The intersection, which is PUNA_NOTHING if a bounded search shows it to be empty. */
puna_expr puna_expr_both(puna_exprs *x, puna_expr a, puna_expr b);

/* ---- Rules (settle.c) ---- */

/* Brings every node up to date with the rules' definitions. A rule that can never end matches nothing, unless its
 * node's `c` is set. Returns a rule that is left-recursive, or PUNA_NOTHING. */
puna_expr puna_exprs_settle(puna_exprs *x);
