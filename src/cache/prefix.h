/* The prefix tree: which pages hold which tokens. A node stands for one page of tokens in every page table, and
 * may hold one checkpoint of recurrent state. No sequence points into the tree, so any part of it may go at any time.
 */
#pragma once

#include "cache/cache.h"
#include "cache/pages.h"

/* There is a pool for each page table, and one for recurrent states. */
enum { PUNA_STATE_POOL = PUNA_MAX_CACHE_GROUPS, PUNA_POOLS };

typedef struct puna_prefix_node puna_prefix_node;
struct puna_prefix_node {
    puna_prefix_node *parent, *first_child, *next_sibling;
    puna_prefix_node *older, *newer; /* in order of use; a parent is newer than its children */
    int32_t pages[PUNA_POOLS];       /* -1 once evicted */
    int32_t state_after;             /* how many of these tokens the state has seen, if the node has one */
    int32_t turn_start;              /* of the checkpoint here, if a reply to a user starts from it; else zero */
    int32_t n_tokens;                /* only a full node has children */
    int32_t start;                   /* tokens before these */
    unsigned unsaved;                /* by pool, a bit for a page that the disk tier is still to get */
    int64_t used_ns;                 /* the time to give its files */
    puna_fingerprint variant;
    puna_fingerprint before; /* the variant, extended by each earlier page of tokens */
    puna_token tokens[PUNA_PAGE_TOKENS];
};

typedef struct {
    puna_page_pool *pools;
    int n_tables;
    puna_prefix_node root;
    /* Not a ring through the root, which GCC 12 miscompiles at -O2. */
    puna_prefix_node *oldest, *newest;
    puna_prefix_node *nodes, *spare; /* spare ones are linked as siblings */
    size_t n_touched, capacity;
    void (*save)(void *saver, puna_prefix_node *node); /* before an unsaved node loses a page; may be NULL */
    void *saver;
} puna_prefix_tree;

/* False when out of memory. The tree must not move afterwards. */
bool puna_prefix_init(puna_prefix_tree *tree, puna_page_pool *pools, int n_tables, size_t capacity);
void puna_prefix_free(puna_prefix_tree *tree);

/* How many of the first `count` tokens the node starts with. None, if it is of another variant. */
int32_t puna_prefix_common(const puna_prefix_node *node, puna_fingerprint variant, const puna_token *tokens,
                           int32_t count);

static inline puna_fingerprint puna_prefix_extend(puna_fingerprint before, const puna_token *tokens, int32_t count) {
    puna_fingerprint_add(&before, tokens, (size_t)count * sizeof *tokens);
    return before;
}

/* The node in which the longest known prefix of the tokens ends, or the root. `*known` is its length. */
puna_prefix_node *puna_prefix_follow(puna_prefix_tree *tree, puna_fingerprint variant, const puna_token *tokens,
                                     int32_t count, int32_t *known);

/* Records that the sequence's pages hold these tokens, and marks them as just used. Returns the node of the last, or
 * NULL if there is none. */
puna_prefix_node *puna_prefix_insert(puna_prefix_tree *tree, const puna_sequence *sequence, const puna_token *tokens,
                                     int32_t count);

/* The node whose page in this pool and tier is needed least, or NULL. No page that a sequence holds is chosen, except
 * `own`, which may be -1. With `lasting_last`, age decides only among pages of one kind. */
puna_prefix_node *puna_prefix_least_needed(const puna_prefix_tree *tree, int pool, puna_tier tier, int32_t own,
                                           bool lasting_last);

/* Lets go of a node's page. Nodes that are of no use without it go too. */
void puna_prefix_drop_page(puna_prefix_tree *tree, puna_prefix_node *node, int pool);
/* These two save nothing. The first removes the end of a text that no other shares, and returns the tokens left. */
int32_t puna_prefix_erase(puna_prefix_tree *tree, puna_fingerprint variant, const puna_token *tokens, int32_t count);
void puna_prefix_clear(puna_prefix_tree *tree);
