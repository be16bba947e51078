/* Finds pages for sequences. What the prefix tree gives up for them goes to host RAM, if it is of use. */
#include "cache/state.h"

static void copy_page(const puna_cache *cache, int pool, int32_t from, int32_t to) {
    for (int g = 0; g < cache->options.n_groups; g++)
        if (cache->pool_of[g] == pool) cache->options.copy_page(cache->options.user, g, from, to);
}

static bool has_ram(const puna_page_pool *pool) { return pool->count > pool->resident; }

static bool is_worth_saving(const puna_cache *cache, int pool, const puna_page *page) {
    return has_ram(&cache->pools[pool]) && (page->is_lasting || puna_pool_keeps_all(cache, pool) ||
                                            (pool == PUNA_STATE_POOL && cache->options.ram_is_near));
}

/* A page in RAM for the tree, at the cost of none that is newer than `stamp`; or -1. */
static int32_t take_ram_page(puna_cache *cache, int pool, uint64_t stamp) {
    puna_page_pool *pages = &cache->pools[pool];
    for (;;) {
        const int32_t page = puna_page_take(pages, PUNA_TIER_RAM, PUNA_HELD_BY_TREE);
        if (page >= 0) return page;
        puna_prefix_node *node = puna_prefix_least_needed(&cache->tree, pool, PUNA_TIER_RAM, -1, false);
        if (!node || pages->pages[node->pages[pool]].stamp > stamp) return -1;
        puna_prefix_drop_page(&cache->tree, node, pool);
    }
}

int32_t puna_cache_take_ram_page(puna_cache *cache, int pool) {
    const int32_t page = has_ram(&cache->pools[pool]) ? take_ram_page(cache, pool, UINT64_MAX) : -1;
    puna_page_hold(&cache->pools[pool], page, PUNA_HELD_BY_SEQUENCE);
    puna_page_release(&cache->pools[pool], page, PUNA_HELD_BY_TREE);
    return page;
}

/* Making room in RAM prunes only nodes that lack a page; if that takes this one, it was not worth saving. */
static void evict(puna_cache *cache, int pool, puna_prefix_node *node) {
    puna_page_pool *pages = &cache->pools[pool];
    const int32_t from = node->pages[pool];
    const puna_page old = pages->pages[from];
    const int32_t to = is_worth_saving(cache, pool, &old) ? take_ram_page(cache, pool, old.stamp) : -1;
    if (node->pages[pool] != from) {
        puna_page_release(pages, to, PUNA_HELD_BY_TREE);
    } else if (to < 0) {
        puna_prefix_drop_page(&cache->tree, node, pool);
    } else {
        copy_page(cache, pool, from, to);
        pages->pages[to].stamp = old.stamp;
        pages->pages[to].is_lasting = old.is_lasting;
        node->pages[pool] = to;
        puna_page_release(pages, from, PUNA_HELD_BY_TREE);
    }
}

static bool is_private(const puna_page_pool *pool, int32_t page) {
    return page >= 0 && page < pool->resident && puna_page_holders(pool, page) == 1;
}

bool puna_cache_own_page(puna_cache *cache, int pool, int32_t *page) {
    puna_page_pool *pages = &cache->pools[pool];
    while (!is_private(pages, *page)) {
        const int32_t fresh = puna_page_take(pages, PUNA_TIER_DEVICE, PUNA_HELD_BY_SEQUENCE);
        if (fresh >= 0) {
            if (*page >= 0) copy_page(cache, pool, *page, fresh);
            puna_page_release(pages, *page, PUNA_HELD_BY_SEQUENCE);
            *page = fresh;
            break;
        }
        /* What the tree gives up may be its claim on this very page. */
        puna_prefix_node *node = puna_prefix_least_needed(&cache->tree, pool, PUNA_TIER_DEVICE, *page, !has_ram(pages));
        if (!node) return false;
        evict(cache, pool, node);
    }
    if (pool == PUNA_STATE_POOL) pages->pages[*page].is_lasting = false; /* it is about to change */
    return true;
}
