/* The bookkeeping of the paged cache: which pages each sequence holds. The back ends hold what is in them.
 * Only creation allocates. */
#pragma once

#include "graph/batch.h"

typedef struct puna_cache puna_cache;

typedef struct {
    int n_groups;
    int32_t pages[PUNA_MAX_CACHE_GROUPS];
    int32_t window[PUNA_MAX_CACHE_GROUPS]; /* zero: all tokens */
    int32_t context;                       /* most tokens in a sequence */
    /* Called when a sequence is about to write into a page that it shares. */
    void (*copy_page)(void *user, int group, int32_t from, int32_t to);
    void *user;
} puna_cache_options;

typedef struct {
    int32_t length;                        /* tokens whose keys and values are stored */
    int32_t n_pages;                       /* entries in each table */
    int32_t *pages[PUNA_MAX_CACHE_GROUPS]; /* -1 where a page has left the window */
} puna_sequence;

static inline int32_t puna_pages_for(int32_t tokens) { return (tokens + PUNA_PAGE_TOKENS - 1) / PUNA_PAGE_TOKENS; }

/* NULL when out of memory. */
puna_cache *puna_cache_create(const puna_cache_options *options);
void puna_cache_free(puna_cache *cache);

/* An empty sequence that may grow to `capacity` tokens; false when out of memory. Freeing releases no pages. */
bool puna_sequence_init(puna_sequence *sequence, int n_groups, int32_t capacity);
void puna_sequence_free(puna_sequence *sequence);

/* Starts an empty sequence with as many of these tokens as the prefix tree has. */
void puna_cache_reuse(puna_cache *cache, puna_sequence *sequence, const puna_token *tokens, int32_t count);
/* Offers the sequence's first `count` tokens to later calls of puna_cache_reuse. */
void puna_cache_publish(puna_cache *cache, const puna_sequence *sequence, const puna_token *tokens, int32_t count);
/* A prefix can be reused only while the window at its end is whole. This has the pages in the window of the token at
 * `index` evicted after all others. Call it while the sequence holds them. */
void puna_cache_checkpoint(puna_cache *cache, const puna_sequence *sequence, int32_t index);
/* Empties the prefix tree. */
void puna_cache_forget(puna_cache *cache);

/* Starts an empty sequence as a copy of another, sharing its pages. */
void puna_cache_fork(puna_cache *cache, puna_sequence *sequence, const puna_sequence *from);

/* Whether the sequence could now grow to `length`, at most `step` tokens at a time, with no other giving way. */
bool puna_cache_has_room(const puna_cache *cache, const puna_sequence *sequence, int32_t length, int32_t step);
/* Makes the slots of `count` more tokens writable, evicting from the prefix tree as needed. False if pages run out. */
bool puna_cache_reserve(puna_cache *cache, puna_sequence *sequence, int32_t count);
/* Counts reserved slots as written. If `tokens` is given, the pages now full are published. Pages that have left a
 * window are released. */
void puna_cache_advance(puna_cache *cache, puna_sequence *sequence, int32_t count, const puna_token *tokens);
/* Cuts the sequence back to `length`, which for zero releases every page. False, with nothing changed, if a window
 * has moved past what that needs. */
bool puna_cache_rollback(puna_cache *cache, puna_sequence *sequence, int32_t length);

/* Pages of a group that sequences hold. */
int32_t puna_cache_active_pages(const puna_cache *cache, int group);
