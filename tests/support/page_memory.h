/* Stands in for a back end's pages. A slot holds a hash of its token and all before it, as real keys depend on them.
 * A recurrent group has that of the last token in its first slot. */
#pragma once

#include "cache/cache.h"
#include "sample/random.h"

enum { PAGE_MEMORY_PAGES = 128 };

typedef struct {
    puna_cache_options options;
    puna_cache *cache;
    uint64_t slots[PUNA_MAX_CACHE_GROUPS][PAGE_MEMORY_PAGES][PUNA_PAGE_TOKENS];
    int copies, copies_to_ram;
} page_memory;

/* Adds the page copier to `options`. */
page_memory *page_memory_create(puna_cache_options options);
/* Checks that no sequence holds a page any more. */
void page_memory_free(page_memory *memory);

/* Makes the same check first. */
void page_memory_write(page_memory *memory, const puna_sequence *sequence, const puna_token *tokens, int32_t count);
/* Checks every stored slot that the sequence's next token would read. */
void page_memory_check(page_memory *memory, const puna_sequence *sequence, const puna_token *tokens);

/* A seeded number below `sides`. */
static inline int32_t roll(uint64_t *state, int32_t sides) {
    *state = puna_random_bits(*state, 0);
    return (int32_t)(*state % (uint64_t)sides);
}
