/* The page ids of one pool, with who holds each. The first `resident` are on the devices; the rest are in host RAM. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { PUNA_HELD_BY_SEQUENCE, PUNA_HELD_BY_TREE, PUNA_HOLDER_KINDS } puna_holder;
typedef enum { PUNA_TIER_DEVICE, PUNA_TIER_RAM, PUNA_TIERS } puna_tier;

typedef struct {
    int32_t holders[PUNA_HOLDER_KINDS];
    /* When a window or a checkpoint last needed it. Zero leaves the order of eviction to the prefix tree. */
    uint64_t stamp;
    bool is_lasting; /* part of a checkpoint that is likely to be wanted */
} puna_page;

typedef struct {
    puna_page *pages;
    int32_t resident, count;
    int32_t n_active;                /* resident pages that some sequence holds */
    int32_t search_from[PUNA_TIERS]; /* no lower page of the tier is free */
} puna_page_pool;

/* False when out of memory. */
bool puna_page_pool_init(puna_page_pool *pool, int32_t resident, int32_t in_ram);
void puna_page_pool_free(puna_page_pool *pool);

/* The lowest free page, so that memory is touched no further than it must be. -1 if there is none. */
int32_t puna_page_take(puna_page_pool *pool, puna_tier tier, puna_holder holder);

/* Both ignore page -1. */
void puna_page_hold(puna_page_pool *pool, int32_t page, puna_holder holder);
void puna_page_release(puna_page_pool *pool, int32_t page, puna_holder holder);

static inline puna_tier puna_page_tier(const puna_page_pool *pool, int32_t page) {
    return page < pool->resident ? PUNA_TIER_DEVICE : PUNA_TIER_RAM;
}

static inline int32_t puna_page_holders(const puna_page_pool *pool, int32_t page) {
    return pool->pages[page].holders[PUNA_HELD_BY_SEQUENCE] + pool->pages[page].holders[PUNA_HELD_BY_TREE];
}
