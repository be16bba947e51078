#include "engine/ram_tier.h"

#include <string.h>

#include "base/system.h"
#include "cache/cache.h"

/* The prefix tree is searched from end to end. */
enum { MOST_CHECKPOINTS = 1024, MOST_PAGES = 16384 };

static size_t row_bytes(const puna_cache_group *group, const puna_limits *limits, bool of_values) {
    const size_t width = (size_t)group->kv_heads * (size_t)group->head_size;
    return of_values && group->latent ? 0 : puna_row_bytes(of_values ? limits->value_type : limits->key_type, width);
}

static size_t layer_bytes(const puna_cache_group *group, const puna_limits *limits) {
    if (group->state_floats) return group->state_floats * sizeof(float);
    return (size_t)puna_page_slots(group) * (row_bytes(group, limits, false) + row_bytes(group, limits, true));
}

size_t puna_canonical_page_bytes(const puna_cache_group *group, const puna_limits *limits) {
    return (size_t)group->layers * layer_bytes(group, limits);
}

void puna_canonical_page_trim(const puna_cache_group *group, const puna_limits *limits, int32_t n_tokens,
                              uint8_t *bytes) {
    const size_t slots = (size_t)puna_page_slots(group), used = (size_t)puna_slot_of(group, n_tokens - 1) + 1;
    for (int half = 0; !group->state_floats && half < 2 * group->layers; half++) {
        const size_t row = row_bytes(group, limits, half % 2);
        memset(bytes + used * row, 0, (slots - used) * row);
        bytes += slots * row;
    }
}

/* Zero for a group that needs all of a text's pages. */
static int32_t pages_in_checkpoint(const puna_cache_group *group, const puna_limits *limits) {
    if (group->state_floats) return 1;
    return group->window && group->window < limits->context ? puna_pages_for(group->window) + 1 : 0;
}

uint64_t puna_ram_tier_size(const puna_graph *graph, const puna_limits *limits, unsigned uses, uint64_t bytes,
                            int32_t pages[PUNA_MAX_CACHE_GROUPS]) {
    uint64_t checkpoint_bytes = 0, page_bytes = 0;
    for (const puna_cache_group *group = graph->groups; group < graph->groups + graph->n_groups; group++) {
        const uint64_t count = (uint64_t)pages_in_checkpoint(group, limits);
        if (uses & PUNA_RAM_FOR_CHECKPOINTS) checkpoint_bytes += count * puna_canonical_page_bytes(group, limits);
        if (uses & PUNA_RAM_FOR_PAGES && count == 0) page_bytes += puna_canonical_page_bytes(group, limits);
    }
    const uint64_t share = page_bytes ? bytes / 2 : bytes;
    const uint64_t checkpoints = checkpoint_bytes ? PUNA_MIN(share / checkpoint_bytes, MOST_CHECKPOINTS) : 0;
    const uint64_t others =
        page_bytes ? PUNA_MIN((bytes - checkpoints * checkpoint_bytes) / page_bytes, MOST_PAGES) : 0;
    for (int g = 0; g < graph->n_groups; g++) {
        const uint64_t count = (uint64_t)pages_in_checkpoint(&graph->groups[g], limits);
        pages[g] = (int32_t)(count ? PUNA_MIN(checkpoints * count, INT32_MAX / 4) : others);
    }
    return checkpoints * checkpoint_bytes + others * page_bytes;
}

bool puna_ram_tier_init(puna_ram_tier *tier, const puna_graph *graph, const puna_limits *limits,
                        const int32_t pages[PUNA_MAX_CACHE_GROUPS]) {
    *tier = (puna_ram_tier){0};
    for (int g = 0; g < graph->n_groups; g++) {
        if (pages[g] == 0) continue;
        tier->groups[g].first_page = limits->pages[g];
        tier->groups[g].page_bytes = puna_canonical_page_bytes(&graph->groups[g], limits);
        tier->groups[g].bytes = tier->groups[g].page_bytes * (size_t)pages[g];
        tier->groups[g].memory = puna_pages_alloc(tier->groups[g].bytes, true);
        if (!tier->groups[g].memory) return false;
    }
    return true;
}

void puna_ram_tier_free(puna_ram_tier *tier) {
    for (int g = 0; g < PUNA_MAX_CACHE_GROUPS; g++) puna_pages_free(tier->groups[g].memory, tier->groups[g].bytes);
}

uint8_t *puna_ram_tier_page(const puna_ram_tier *tier, int group, int32_t page) {
    const int32_t index = page - tier->groups[group].first_page;
    if (index < 0 || !tier->groups[group].memory) return NULL;
    return tier->groups[group].memory + (size_t)index * tier->groups[group].page_bytes;
}
