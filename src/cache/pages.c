#include "cache/pages.h"

#include "base/alloc.h"

bool puna_page_pool_init(puna_page_pool *pool, int32_t resident, int32_t in_ram) {
    *pool = (puna_page_pool){.resident = resident, .count = resident + in_ram, .search_from = {0, resident}};
    pool->pages = puna_calloc((size_t)pool->count, sizeof *pool->pages);
    return pool->pages != NULL;
}

void puna_page_pool_free(puna_page_pool *pool) { puna_free(pool->pages); }

int32_t puna_page_take(puna_page_pool *pool, puna_tier tier, puna_holder holder) {
    const int32_t end = tier == PUNA_TIER_DEVICE ? pool->resident : pool->count;
    int32_t *page = &pool->search_from[tier];
    while (*page < end && puna_page_holders(pool, *page) > 0) ++*page;
    if (*page == end) return -1;
    pool->pages[*page] = (puna_page){0};
    puna_page_hold(pool, *page, holder);
    return *page;
}

static bool counts_as_active(const puna_page_pool *pool, int32_t page, puna_holder holder) {
    return holder == PUNA_HELD_BY_SEQUENCE && page < pool->resident;
}

void puna_page_hold(puna_page_pool *pool, int32_t page, puna_holder holder) {
    if (page < 0) return;
    if (pool->pages[page].holders[holder]++ == 0 && counts_as_active(pool, page, holder)) pool->n_active++;
}

void puna_page_release(puna_page_pool *pool, int32_t page, puna_holder holder) {
    if (page < 0) return;
    if (--pool->pages[page].holders[holder] == 0 && counts_as_active(pool, page, holder)) pool->n_active--;
    int32_t *lowest = &pool->search_from[puna_page_tier(pool, page)];
    if (puna_page_holders(pool, page) == 0) *lowest = PUNA_MIN(*lowest, page);
}
