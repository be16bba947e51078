#include "cache/prefix.h"

#include <string.h>

#include "base/alloc.h"

bool puna_prefix_init(puna_prefix_tree *tree, puna_page_pool *pools, int n_tables, size_t capacity) {
    *tree = (puna_prefix_tree){.pools = pools, .n_tables = n_tables, .capacity = capacity};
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

static void release_page(puna_prefix_tree *tree, puna_prefix_node *node, int pool) {
    puna_page_release(&tree->pools[pool], node->pages[pool], PUNA_HELD_BY_TREE);
    node->pages[pool] = -1;
}

static void save(const puna_prefix_tree *tree, puna_prefix_node *node) {
    if (node->unsaved && tree->save) tree->save(tree->saver, node);
}

static void remove_leaf(puna_prefix_tree *tree, puna_prefix_node *leaf) {
    save(tree, leaf);
    for (int pool = 0; pool < PUNA_POOLS; pool++) release_page(tree, leaf, pool);
    puna_prefix_node **link = &leaf->parent->first_child;
    while (*link != leaf) link = &(*link)->next_sibling;
    *link = leaf->next_sibling;
    leave_order(tree, leaf);
    leaf->next_sibling = tree->spare;
    tree->spare = leaf;
}

static bool has_all_pages(const puna_prefix_tree *tree, const puna_prefix_node *node) {
    for (int g = 0; g < tree->n_tables; g++)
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

void puna_prefix_drop_page(puna_prefix_tree *tree, puna_prefix_node *node, int pool) {
    save(tree, node);
    release_page(tree, node, pool);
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
    for (int pool = 0; pool < PUNA_POOLS; pool++) node->pages[pool] = -1;
    parent->first_child = node;
    become_newest(tree, node);
    return node;
}

int32_t puna_prefix_common(const puna_prefix_node *node, puna_fingerprint variant, const puna_token *tokens,
                           int32_t count) {
    if (!puna_fingerprint_equal(node->variant, variant)) return 0;
    const int32_t limit = PUNA_MIN(count, node->n_tokens);
    int32_t same = 0;
    while (same < limit && node->tokens[same] == tokens[same]) same++;
    return same;
}

puna_prefix_node *puna_prefix_follow(puna_prefix_tree *tree, puna_fingerprint variant, const puna_token *tokens,
                                     int32_t count, int32_t *known) {
    puna_prefix_node *last = &tree->root;
    *known = 0;
    for (int32_t start = 0; start == *known && start < count; start += PUNA_PAGE_TOKENS) {
        for (puna_prefix_node *child = last->first_child; child; child = child->next_sibling) {
            const int32_t end = start + puna_prefix_common(child, variant, tokens + start, count - start);
            if (end <= *known) continue;
            *known = end;
            last = child;
        }
    }
    return last;
}

/* The child that starts with these tokens, made if need be. A shorter filling of the same page gives way to it, but
 * for its checkpoint. */
static puna_prefix_node *child_for(puna_prefix_tree *tree, puna_prefix_node *parent, puna_fingerprint variant,
                                   const puna_token *tokens, int32_t count) {
    puna_prefix_node *node = NULL;
    for (puna_prefix_node *child = parent->first_child; child; child = child->next_sibling) {
        const int32_t common = puna_prefix_common(child, variant, tokens, count);
        if (common == count) return child;
        if (common == child->n_tokens) node = child;
    }
    for (int g = 0; node && g < tree->n_tables; g++) release_page(tree, node, g);
    if (!node) node = add_child(tree, parent);
    if (!node) return NULL;
    const bool is_first = parent == &tree->root;
    node->variant = variant;
    node->before = is_first ? variant : puna_prefix_extend(parent->before, parent->tokens, PUNA_PAGE_TOKENS);
    node->start = is_first ? 0 : parent->start + PUNA_PAGE_TOKENS;
    node->n_tokens = count;
    memcpy(node->tokens, tokens, (size_t)count * sizeof *tokens);
    return node;
}

/* A page that has come back from RAM takes the place of its copy there. */
static void offer_page(puna_prefix_tree *tree, puna_prefix_node *node, int table, int32_t page) {
    puna_page_pool *pool = &tree->pools[table];
    const int32_t old = node->pages[table];
    if (old >= 0) {
        if (page < 0 || puna_page_tier(pool, page) >= puna_page_tier(pool, old)) return;
        pool->pages[page].stamp = PUNA_MAX(pool->pages[page].stamp, pool->pages[old].stamp);
        pool->pages[page].is_lasting |= pool->pages[old].is_lasting;
        release_page(tree, node, table);
    }
    node->pages[table] = page;
    puna_page_hold(pool, page, PUNA_HELD_BY_TREE);
}

puna_prefix_node *puna_prefix_insert(puna_prefix_tree *tree, const puna_sequence *sequence, const puna_token *tokens,
                                     int32_t count) {
    puna_prefix_node *last = &tree->root;
    int32_t start = 0;
    for (; start < count; start += PUNA_PAGE_TOKENS) {
        const int32_t in_page = PUNA_MIN(count - start, PUNA_PAGE_TOKENS);
        puna_prefix_node *node = child_for(tree, last, sequence->variant, tokens + start, in_page);
        if (!node) break;
        for (int g = 0; g < tree->n_tables && node->n_tokens == in_page; g++)
            offer_page(tree, node, g, sequence->pages[g][start / PUNA_PAGE_TOKENS]);
        last = node;
    }
    for (puna_prefix_node *node = last; node != &tree->root; node = node->parent) {
        leave_order(tree, node);
        become_newest(tree, node);
    }
    if (count > 0 && start >= count && has_all_pages(tree, last)) return last;
    prune_upwards(tree, last);
    return NULL;
}

static bool is_needed_less(const puna_page *page, const puna_page *other, bool lasting_last) {
    return lasting_last && page->is_lasting != other->is_lasting ? other->is_lasting : page->stamp < other->stamp;
}

puna_prefix_node *puna_prefix_least_needed(const puna_prefix_tree *tree, int pool, puna_tier tier, int32_t own,
                                           bool lasting_last) {
    const puna_page *pages = tree->pools[pool].pages;
    puna_prefix_node *least = NULL;
    for (puna_prefix_node *node = tree->oldest; node; node = node->newer) {
        const int32_t id = node->pages[pool];
        if (id < 0 || puna_page_tier(&tree->pools[pool], id) != tier) continue;
        if (pages[id].holders[PUNA_HELD_BY_SEQUENCE] > (id == own)) continue;
        if (!least || is_needed_less(&pages[id], &pages[least->pages[pool]], lasting_last)) least = node;
        if (pages[id].stamp == 0) break;
    }
    return least;
}

/* Returns its parent. */
static puna_prefix_node *forget_leaf(puna_prefix_tree *tree, puna_prefix_node *leaf) {
    puna_prefix_node *parent = leaf->parent;
    leaf->unsaved = 0;
    remove_leaf(tree, leaf);
    return parent;
}

int32_t puna_prefix_erase(puna_prefix_tree *tree, puna_fingerprint variant, const puna_token *tokens, int32_t count) {
    int32_t kept;
    puna_prefix_node *node = puna_prefix_follow(tree, variant, tokens, count, &kept);
    while (node->parent && !node->first_child && kept == node->start + node->n_tokens) {
        kept = node->start;
        node = forget_leaf(tree, node);
    }
    return kept;
}

void puna_prefix_clear(puna_prefix_tree *tree) {
    for (puna_prefix_node *node = &tree->root; tree->root.first_child;) {
        while (node->first_child) node = node->first_child;
        node = forget_leaf(tree, node);
    }
}
