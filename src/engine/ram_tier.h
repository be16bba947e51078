/* Pages of the cache in host RAM, in their canonical form. They take memory only once used. */
#pragma once

#include "graph/plan.h"

typedef struct {
    struct {
        uint8_t *memory;
        size_t layer_bytes, page_bytes, bytes;
        int32_t first_page;
    } groups[PUNA_MAX_CACHE_GROUPS];
} puna_ram_tier;

/* Shares at most `bytes` among the groups that checkpoints need, as so many whole checkpoints. Returns how many
 * bytes that makes. */
uint64_t puna_ram_tier_size(const puna_graph *graph, const puna_limits *limits, uint64_t bytes,
                            int32_t pages[PUNA_MAX_CACHE_GROUPS]);

/* False when out of address space. Free it either way. */
bool puna_ram_tier_init(puna_ram_tier *tier, const puna_graph *graph, const puna_limits *limits,
                        const int32_t pages[PUNA_MAX_CACHE_GROUPS]);
void puna_ram_tier_free(puna_ram_tier *tier);

/* Page ids follow those on the devices. */
void *puna_ram_tier_layer(const puna_ram_tier *tier, puna_cache_layer layer, int32_t page);
