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
    uint64_t era;   /* how often all was forgotten */
};

/* Whether going on from a prefix takes all of its pages in this pool, rather than a checkpoint. */
static inline bool puna_pool_keeps_all(const puna_cache *cache, int pool) {
    return pool != PUNA_STATE_POOL && (!cache->window[pool] || cache->window[pool] >= cache->options.context);
}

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
/* A page in RAM, held as by a sequence; or -1. */
int32_t puna_cache_take_ram_page(puna_cache *cache, int pool);

/* How long puna_cache_reuse would make a sequence. */
int32_t puna_cache_reusable(const puna_cache *cache, puna_fingerprint variant, const puna_token *tokens, int32_t count);
