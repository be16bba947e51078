#include "cache/pages.h"

#include "base/alloc.h"

bool puna_page_pool_init(puna_page_pool *pool, int32_t count) {
    *pool = (puna_page_pool){.holders = puna_calloc((size_t)count, sizeof *pool->holders),
                             .last_checkpoint = puna_calloc((size_t)count, sizeof *pool->last_checkpoint),
                             .count = count};
    return pool->holders && pool->last_checkpoint;
}

void puna_page_pool_free(puna_page_pool *pool) {
    puna_free(pool->holders);
    puna_free(pool->last_checkpoint);
}

int32_t puna_page_take(puna_page_pool *pool) {
    while (pool->search_from < pool->count && puna_page_holders(pool, pool->search_from) > 0) pool->search_from++;
    if (pool->search_from == pool->count) return -1;
    puna_page_hold(pool, pool->search_from, PUNA_HELD_BY_SEQUENCE);
    pool->last_checkpoint[pool->search_from] = 0;
    return pool->search_from;
}

void puna_page_hold(puna_page_pool *pool, int32_t page, puna_holder holder) {
    if (page < 0) return;
    if (pool->holders[page][holder]++ == 0 && holder == PUNA_HELD_BY_SEQUENCE) pool->n_active++;
}

void puna_page_release(puna_page_pool *pool, int32_t page, puna_holder holder) {
    if (page < 0) return;
    if (--pool->holders[page][holder] == 0 && holder == PUNA_HELD_BY_SEQUENCE) pool->n_active--;
    if (puna_page_holders(pool, page) == 0) pool->search_from = PUNA_MIN(pool->search_from, page);
}
