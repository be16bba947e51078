/* The inside of a puna_cache. */
#pragma once

#include "cache/cache.h"
#include "cache/prefix.h"

struct puna_cache {
    puna_cache_options options;
    int n_tables;
    int pool_of[PUNA_MAX_CACHE_GROUPS];    /* by group: its page table, or PUNA_STATE_POOL */
    int32_t window[PUNA_MAX_CACHE_GROUPS]; /* by page table */
    puna_page_pool pools[PUNA_POOLS];
    puna_prefix_tree tree;
    uint64_t clock; /* of the pages' stamps */
};

/* The first page that the token at `index` sees. */
static inline int32_t puna_first_visible_page(const puna_cache *cache, int table, int32_t index) {
    const int32_t window = cache->window[table];
    return window && index >= window ? (index - window + 1) / PUNA_PAGE_TOKENS : 0;
}

/* Makes a page part of the newest checkpoint. It stays lasting if it was. */
void puna_cache_stamp(puna_cache *cache, int pool, int32_t page, bool is_lasting);

/* The same for the window from which the latest turn started, of the text that ends in `last`. */
void puna_cache_keep_turn_window(puna_cache *cache, const puna_prefix_node *last);

/* Makes `*page`, which a sequence holds unless it is -1, one on the devices that nothing else holds. False if pages
 * run out. */
bool puna_cache_own_page(puna_cache *cache, int pool, int32_t *page);
