/* The prefix tree: which pages hold which tokens. A node stands for one page of tokens in every cache group.
 * No sequence points into the tree, so any part of it may go at any time. */
#pragma once

#include "cache/pages.h"
#include "graph/batch.h"

typedef struct puna_prefix_node puna_prefix_node;
struct puna_prefix_node {
    puna_prefix_node *parent, *first_child, *next_sibling;
    puna_prefix_node *older, *newer;      /* in order of use; a parent is newer than its children */
    int32_t pages[PUNA_MAX_CACHE_GROUPS]; /* -1 once evicted */
    int32_t n_tokens;                     /* only a full node has children */
    puna_token tokens[PUNA_PAGE_TOKENS];
};

typedef struct {
    puna_page_pool *pools;
    int n_groups;
    puna_prefix_node root;
    /* Not a ring through the root, which GCC 12 miscompiles at -O2. */
    puna_prefix_node *oldest, *newest;
    puna_prefix_node *nodes, *spare; /* spare ones are linked as siblings */
    size_t n_touched, capacity;
} puna_prefix_tree;

/* False when out of memory. The tree must not move afterwards. */
bool puna_prefix_init(puna_prefix_tree *tree, puna_page_pool *pools, int n_groups, size_t capacity);
void puna_prefix_free(puna_prefix_tree *tree);

/* The child that has the most in common with the first `count` tokens, and how many; NULL if none has any. */
puna_prefix_node *puna_prefix_best_child(const puna_prefix_node *parent, const puna_token *tokens, int32_t count,
                                         int32_t *common);

/* Records that the page tables hold these tokens, and marks them as just used. */
void puna_prefix_insert(puna_prefix_tree *tree, const puna_token *tokens, int32_t count, int32_t *const *page_tables);

/* Frees the least recently used page of a group that no sequence holds, taking from checkpoints last,
 * the earliest first. False if there is none. */
bool puna_prefix_evict(puna_prefix_tree *tree, int group);

/* Lets go of one page, if the tree holds it. */
void puna_prefix_forget_page(puna_prefix_tree *tree, int group, int32_t page);
void puna_prefix_clear(puna_prefix_tree *tree);
