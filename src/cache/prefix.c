#include "cache/prefix.h"

#include <string.h>

#include "base/alloc.h"

bool puna_prefix_init(puna_prefix_tree *tree, puna_page_pool *pools, int n_groups, size_t capacity) {
    *tree = (puna_prefix_tree){.pools = pools, .n_groups = n_groups, .capacity = capacity};
    tree->nodes = puna_malloc(capacity, sizeof *tree->nodes);
    return tree->nodes != NULL;
}

void puna_prefix_free(puna_prefix_tree *tree) { puna_free(tree->nodes); }

static void leave_order(puna_prefix_tree *tree, puna_prefix_node *node) {
    *(node->older ? &node->older->newer : &tree->oldest) = node->newer;
    *(node->newer ? &node->newer->older : &tree->newest) = node->older;
}

static void become_newest(puna_prefix_tree *tree, puna_prefix_node *node) {
    node->older = tree->newest;
    node->newer = NULL;
    *(node->older ? &node->older->newer : &tree->oldest) = node;
    tree->newest = node;
}

static void remove_leaf(puna_prefix_tree *tree, puna_prefix_node *leaf) {
    for (int g = 0; g < tree->n_groups; g++) puna_page_release(&tree->pools[g], leaf->pages[g], PUNA_HELD_BY_TREE);
    puna_prefix_node **link = &leaf->parent->first_child;
    while (*link != leaf) link = &(*link)->next_sibling;
    *link = leaf->next_sibling;
    leave_order(tree, leaf);
    leaf->next_sibling = tree->spare;
    tree->spare = leaf;
}

static bool has_all_pages(const puna_prefix_tree *tree, const puna_prefix_node *node) {
    for (int g = 0; g < tree->n_groups; g++)
        if (node->pages[g] < 0) return false;
    return true;
}

/* No match can end in a node that lacks a page, so such a node is only kept as the way to its children. */
static void prune_upwards(puna_prefix_tree *tree, puna_prefix_node *node) {
    while (node != &tree->root && !node->first_child && !has_all_pages(tree, node)) {
        puna_prefix_node *parent = node->parent;
        remove_leaf(tree, node);
        node = parent;
    }
}

static void drop_page(puna_prefix_tree *tree, puna_prefix_node *node, int group) {
    puna_page_release(&tree->pools[group], node->pages[group], PUNA_HELD_BY_TREE);
    node->pages[group] = -1;
    prune_upwards(tree, node);
}

/* NULL if every node lies on the path to `parent`. */
static puna_prefix_node *take_node(puna_prefix_tree *tree, const puna_prefix_node *parent) {
    if (!tree->spare && tree->n_touched < tree->capacity) return &tree->nodes[tree->n_touched++];
    for (puna_prefix_node *old = tree->oldest; !tree->spare; old = old->newer) {
        if (!old) return NULL;
        if (!old->first_child && old != parent) remove_leaf(tree, old);
    }
    puna_prefix_node *node = tree->spare;
    tree->spare = node->next_sibling;
    return node;
}

static puna_prefix_node *add_child(puna_prefix_tree *tree, puna_prefix_node *parent) {
    puna_prefix_node *node = take_node(tree, parent);
    if (!node) return NULL;
    *node = (puna_prefix_node){.parent = parent, .next_sibling = parent->first_child};
    for (int g = 0; g < tree->n_groups; g++) node->pages[g] = -1;
    parent->first_child = node;
    become_newest(tree, node);
    return node;
}

puna_prefix_node *puna_prefix_best_child(const puna_prefix_node *parent, const puna_token *tokens, int32_t count,
                                         int32_t *common) {
    puna_prefix_node *best = NULL;
    *common = 0;
    for (puna_prefix_node *child = parent->first_child; child; child = child->next_sibling) {
        const int32_t limit = PUNA_MIN(count, child->n_tokens);
        int32_t same = 0;
        while (same < limit && child->tokens[same] == tokens[same]) same++;
        if (same > *common) {
            best = child;
            *common = same;
        }
    }
    return best;
}

/* The child that starts with these tokens, made if need be. */
static puna_prefix_node *child_for(puna_prefix_tree *tree, puna_prefix_node *parent, const puna_token *tokens,
                                   int32_t count) {
    int32_t common;
    puna_prefix_node *node = puna_prefix_best_child(parent, tokens, count, &common);
    if (node && common == count) return node;
    if (node && common == node->n_tokens) remove_leaf(tree, node); /* a shorter filling of the same page */
    node = add_child(tree, parent);
    if (!node) return NULL;
    node->n_tokens = count;
    memcpy(node->tokens, tokens, (size_t)count * sizeof *tokens);
    return node;
}

void puna_prefix_insert(puna_prefix_tree *tree, const puna_token *tokens, int32_t count, int32_t *const *page_tables) {
    puna_prefix_node *last = &tree->root;
    for (int32_t start = 0; start < count; start += PUNA_PAGE_TOKENS) {
        const int32_t in_page = PUNA_MIN(count - start, PUNA_PAGE_TOKENS);
        puna_prefix_node *node = child_for(tree, last, tokens + start, in_page);
        if (!node) break;
        for (int g = 0; g < tree->n_groups; g++) {
            if (node->pages[g] >= 0 || node->n_tokens != in_page) continue;
            node->pages[g] = page_tables[g][start / PUNA_PAGE_TOKENS];
            puna_page_hold(&tree->pools[g], node->pages[g], PUNA_HELD_BY_TREE);
        }
        last = node;
    }
    for (puna_prefix_node *node = last; node != &tree->root; node = node->parent) {
        leave_order(tree, node);
        become_newest(tree, node);
    }
    prune_upwards(tree, last);
}

bool puna_prefix_evict(puna_prefix_tree *tree, int group) {
    const puna_page_pool *pool = &tree->pools[group];
    puna_prefix_node *victim = NULL;
    for (puna_prefix_node *node = tree->oldest; node; node = node->newer) {
        const int32_t page = node->pages[group];
        if (page < 0 || puna_page_is_active(pool, page)) continue;
        if (!victim || pool->last_checkpoint[page] < pool->last_checkpoint[victim->pages[group]]) victim = node;
        if (pool->last_checkpoint[page] == 0) break;
    }
    if (victim) drop_page(tree, victim, group);
    return victim != NULL;
}

void puna_prefix_forget_page(puna_prefix_tree *tree, int group, int32_t page) {
    for (puna_prefix_node *node = tree->oldest; node; node = node->newer) {
        if (node->pages[group] != page) continue;
        drop_page(tree, node, group);
        return;
    }
}

void puna_prefix_clear(puna_prefix_tree *tree) {
    for (puna_prefix_node *node = &tree->root; tree->root.first_child;) {
        while (node->first_child) node = node->first_child;
        puna_prefix_node *parent = node->parent;
        remove_leaf(tree, node);
        node = parent;
    }
}
