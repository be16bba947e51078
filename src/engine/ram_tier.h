/* Pages of the cache in host RAM, in their canonical form. They take memory only once used. */
#pragma once

#include "graph/plan.h"

typedef struct {
    struct {
        uint8_t *memory;
        size_t page_bytes, bytes;
        int32_t first_page;
    } groups[PUNA_MAX_CACHE_GROUPS];
} puna_ram_tier;

/* With all its layers. */
size_t puna_canonical_page_bytes(const puna_cache_group *group, const puna_limits *limits);
/* Clears the slots after those of the page's first `n_tokens`, which hold what other sequences left. */
void puna_canonical_page_trim(const puna_cache_group *group, const puna_limits *limits, int32_t n_tokens,
                              uint8_t *bytes);

enum { PUNA_RAM_FOR_CHECKPOINTS = 1, PUNA_RAM_FOR_PAGES = 2 };

/* Shares at most `bytes` between whole checkpoints and the pages of the other groups, if `uses` names both. Returns how
 * many bytes that makes. */
uint64_t puna_ram_tier_size(const puna_graph *graph, const puna_limits *limits, unsigned uses, uint64_t bytes,
                            int32_t pages[PUNA_MAX_CACHE_GROUPS]);

/* False when out of address space. Free it either way. */
bool puna_ram_tier_init(puna_ram_tier *tier, const puna_graph *graph, const puna_limits *limits,
                        const int32_t pages[PUNA_MAX_CACHE_GROUPS]);
void puna_ram_tier_free(puna_ram_tier *tier);

/* NULL for a page on the devices, whose ids come first. */
uint8_t *puna_ram_tier_page(const puna_ram_tier *tier, int group, int32_t page);
