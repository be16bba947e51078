#include "cache/cache.h"

#include "base/alloc.h"
#include "cache/prefix.h"

struct puna_cache {
    puna_cache_options options;
    puna_page_pool pools[PUNA_MAX_CACHE_GROUPS];
    puna_prefix_tree tree;
    uint64_t n_checkpoints;
};

/* The first page that the token at `index` sees. */
static int32_t first_visible_page(const puna_cache *cache, int group, int32_t index) {
    const int32_t window = cache->options.window[group];
    return window && index >= window ? (index - window + 1) / PUNA_PAGE_TOKENS : 0;
}

puna_cache *puna_cache_create(const puna_cache_options *options) {
    puna_cache *cache = puna_calloc(1, sizeof *cache);
    if (!cache) return NULL;
    cache->options = *options;
    bool ok = true;
    int32_t most_pages = 0;
    for (int g = 0; g < options->n_groups; g++) {
        ok = ok && puna_page_pool_init(&cache->pools[g], options->pages[g]);
        most_pages = PUNA_MAX(most_pages, options->pages[g]);
    }
    /* Where every group has a window, the path to a page is longer than the pool. */
    const size_t nodes = (size_t)most_pages + (size_t)puna_pages_for(options->context);
    if (ok && puna_prefix_init(&cache->tree, cache->pools, options->n_groups, nodes)) return cache;
    puna_cache_free(cache);
    return NULL;
}

void puna_cache_free(puna_cache *cache) {
    if (!cache) return;
    puna_prefix_free(&cache->tree);
    for (int g = 0; g < cache->options.n_groups; g++) puna_page_pool_free(&cache->pools[g]);
    puna_free(cache);
}

bool puna_sequence_init(puna_sequence *sequence, int n_groups, int32_t capacity) {
    const size_t entries = (size_t)puna_pages_for(capacity);
    int32_t *tables = puna_malloc((size_t)n_groups * entries, sizeof *tables);
    *sequence = (puna_sequence){.pages = {tables}};
    for (int g = 1; tables && g < n_groups; g++) sequence->pages[g] = tables + (size_t)g * entries;
    return tables != NULL;
}

void puna_sequence_free(puna_sequence *sequence) { puna_free(sequence->pages[0]); }

/* The node in which the longest usable prefix ends. A prefix is usable if its next token sees no evicted page. */
static const puna_prefix_node *find_prefix(const puna_cache *cache, const puna_token *tokens, int32_t count,
                                           int32_t *length) {
    int32_t whole_from[PUNA_MAX_CACHE_GROUPS] = {0};
    const puna_prefix_node *node = &cache->tree.root, *best = node;
    int32_t common = PUNA_PAGE_TOKENS;
    *length = 0;
    for (int32_t page = 0; common == PUNA_PAGE_TOKENS; page++) {
        const int32_t start = page * PUNA_PAGE_TOKENS;
        node = puna_prefix_best_child(node, tokens + start, count - start, &common);
        if (!node) break;
        bool usable = true;
        for (int g = 0; g < cache->options.n_groups; g++) {
            if (node->pages[g] < 0) whole_from[g] = page + 1;
            usable = usable && whole_from[g] <= first_visible_page(cache, g, start + common);
        }
        if (!usable) continue;
        best = node;
        *length = start + common;
    }
    return best;
}

static void share_page(puna_cache *cache, puna_sequence *sequence, int group, int32_t index, int32_t page) {
    sequence->pages[group][index] = index < first_visible_page(cache, group, sequence->length) ? -1 : page;
    puna_page_hold(&cache->pools[group], sequence->pages[group][index], PUNA_HELD_BY_SEQUENCE);
}

static void release_page(puna_cache *cache, puna_sequence *sequence, int group, int32_t index) {
    puna_page_release(&cache->pools[group], sequence->pages[group][index], PUNA_HELD_BY_SEQUENCE);
    sequence->pages[group][index] = -1;
}

void puna_cache_reuse(puna_cache *cache, puna_sequence *sequence, const puna_token *tokens, int32_t count) {
    const puna_prefix_node *node = find_prefix(cache, tokens, count, &sequence->length);
    sequence->n_pages = puna_pages_for(sequence->length);
    for (int32_t i = sequence->n_pages - 1; i >= 0; i--, node = node->parent)
        for (int g = 0; g < cache->options.n_groups; g++) share_page(cache, sequence, g, i, node->pages[g]);
}

void puna_cache_publish(puna_cache *cache, const puna_sequence *sequence, const puna_token *tokens, int32_t count) {
    puna_prefix_insert(&cache->tree, tokens, count, sequence->pages);
}

void puna_cache_checkpoint(puna_cache *cache, const puna_sequence *sequence, int32_t index) {
    const int32_t end = PUNA_MIN(index / PUNA_PAGE_TOKENS + 1, sequence->n_pages);
    const uint64_t number = ++cache->n_checkpoints;
    for (int g = 0; g < cache->options.n_groups; g++) {
        if (!cache->options.window[g]) continue;
        for (int32_t i = first_visible_page(cache, g, index); i < end; i++)
            if (sequence->pages[g][i] >= 0) cache->pools[g].last_checkpoint[sequence->pages[g][i]] = number;
    }
}

void puna_cache_forget(puna_cache *cache) { puna_prefix_clear(&cache->tree); }

void puna_cache_fork(puna_cache *cache, puna_sequence *sequence, const puna_sequence *from) {
    sequence->length = from->length;
    sequence->n_pages = puna_pages_for(from->length);
    for (int g = 0; g < cache->options.n_groups; g++)
        for (int32_t i = 0; i < sequence->n_pages; i++) share_page(cache, sequence, g, i, from->pages[g][i]);
}

bool puna_cache_has_room(const puna_cache *cache, const puna_sequence *sequence, int32_t length, int32_t step) {
    for (int g = 0; g < cache->options.n_groups; g++) {
        const int32_t window = cache->options.window[g];
        /* This counts a copy of a partial page. */
        int32_t needed = puna_pages_for(length) - sequence->length / PUNA_PAGE_TOKENS;
        if (window && window < length) needed = PUNA_MIN(needed, puna_pages_for(window) + puna_pages_for(step) + 1);
        if (needed > cache->pools[g].count - cache->pools[g].n_active) return false;
    }
    return true;
}

static int32_t take_page(puna_cache *cache, int group) {
    int32_t page = puna_page_take(&cache->pools[group]);
    while (page < 0 && puna_prefix_evict(&cache->tree, group)) page = puna_page_take(&cache->pools[group]);
    return page;
}

static bool make_private(puna_cache *cache, puna_sequence *sequence, int group, int32_t index) {
    const puna_page_pool *pool = &cache->pools[group];
    const int32_t shared = sequence->pages[group][index];
    if (puna_page_holders(pool, shared) == 1) return true;
    const int32_t copy = take_page(cache, group);
    if (copy < 0) { /* with no page to copy to, the tree can still give up its claim */
        puna_prefix_forget_page(&cache->tree, group, shared);
        return puna_page_holders(pool, shared) == 1;
    }
    cache->options.copy_page(cache->options.user, group, shared, copy);
    release_page(cache, sequence, group, index);
    sequence->pages[group][index] = copy;
    return true;
}

bool puna_cache_reserve(puna_cache *cache, puna_sequence *sequence, int32_t count) {
    const int32_t first = sequence->length / PUNA_PAGE_TOKENS, end = puna_pages_for(sequence->length + count);
    for (; sequence->n_pages < end; sequence->n_pages++)
        for (int g = 0; g < cache->options.n_groups; g++) sequence->pages[g][sequence->n_pages] = -1;

    for (int g = 0; g < cache->options.n_groups; g++) {
        for (int32_t i = first; i < end; i++) {
            if (sequence->pages[g][i] < 0) sequence->pages[g][i] = take_page(cache, g);
            if (sequence->pages[g][i] >= 0 && make_private(cache, sequence, g, i)) continue;
            puna_cache_rollback(cache, sequence, sequence->length);
            return false;
        }
    }
    return true;
}

void puna_cache_advance(puna_cache *cache, puna_sequence *sequence, int32_t count, const puna_token *tokens) {
    const int32_t before = sequence->length;
    sequence->length += count;
    const int32_t in_full_pages = sequence->length - sequence->length % PUNA_PAGE_TOKENS;
    if (tokens && in_full_pages > before) puna_cache_publish(cache, sequence, tokens, in_full_pages);
    for (int g = 0; g < cache->options.n_groups; g++) {
        const int32_t end = first_visible_page(cache, g, sequence->length);
        for (int32_t i = first_visible_page(cache, g, before); i < end; i++) release_page(cache, sequence, g, i);
    }
}

bool puna_cache_rollback(puna_cache *cache, puna_sequence *sequence, int32_t length) {
    const int32_t kept = puna_pages_for(length);
    for (int g = 0; g < cache->options.n_groups; g++) {
        const int32_t first = first_visible_page(cache, g, length);
        if (first < kept && sequence->pages[g][first] < 0) return false;
    }
    for (int g = 0; g < cache->options.n_groups; g++)
        for (int32_t i = kept; i < sequence->n_pages; i++) release_page(cache, sequence, g, i);
    sequence->n_pages = kept;
    sequence->length = length;
    return true;
}

int32_t puna_cache_active_pages(const puna_cache *cache, int group) { return cache->pools[group].n_active; }
