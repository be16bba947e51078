/* The page ids of one cache group, with who holds each. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { PUNA_HELD_BY_SEQUENCE, PUNA_HELD_BY_TREE, PUNA_HOLDER_KINDS } puna_holder;

typedef struct {
    int32_t (*holders)[PUNA_HOLDER_KINDS]; /* by page */
    uint64_t *last_checkpoint;             /* by page: the number of the latest that needs it; zero: none */
    int32_t count;
    int32_t n_active;    /* pages that some sequence holds */
    int32_t search_from; /* no lower page is free */
} puna_page_pool;

/* False when out of memory. */
bool puna_page_pool_init(puna_page_pool *pool, int32_t count);
void puna_page_pool_free(puna_page_pool *pool);

/* Gives a sequence the lowest free page, so that memory is touched no further than it must be. -1 if there is none. */
int32_t puna_page_take(puna_page_pool *pool);

/* Both ignore page -1. */
void puna_page_hold(puna_page_pool *pool, int32_t page, puna_holder holder);
void puna_page_release(puna_page_pool *pool, int32_t page, puna_holder holder);

static inline int32_t puna_page_holders(const puna_page_pool *pool, int32_t page) {
    return pool->holders[page][PUNA_HELD_BY_SEQUENCE] + pool->holders[page][PUNA_HELD_BY_TREE];
}

static inline bool puna_page_is_active(const puna_page_pool *pool, int32_t page) {
    return pool->holders[page][PUNA_HELD_BY_SEQUENCE] > 0;
}
