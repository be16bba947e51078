#include "engine/ram_tier.h"

#include "base/system.h"
#include "cache/cache.h"

enum { MOST_CHECKPOINTS = 1024 };

static size_t layer_bytes(const puna_cache_group *group, const puna_limits *limits) {
    if (group->state_floats) return group->state_floats * sizeof(float);
    const size_t width = (size_t)group->kv_heads * (size_t)group->head_size;
    const size_t values = group->latent ? 0 : puna_row_bytes(limits->value_type, width);
    return (size_t)puna_page_slots(group) * (puna_row_bytes(limits->key_type, width) + values);
}

static int32_t pages_in_checkpoint(const puna_cache_group *group, const puna_limits *limits) {
    if (group->state_floats) return 1;
    return group->window && group->window < limits->context ? puna_pages_for(group->window) + 1 : 0;
}

uint64_t puna_ram_tier_size(const puna_graph *graph, const puna_limits *limits, uint64_t bytes,
                            int32_t pages[PUNA_MAX_CACHE_GROUPS]) {
    uint64_t each = 0;
    for (const puna_cache_group *group = graph->groups; group < graph->groups + graph->n_groups; group++)
        each += (uint64_t)pages_in_checkpoint(group, limits) * (uint64_t)group->layers * layer_bytes(group, limits);
    const uint64_t checkpoints = each ? PUNA_MIN(bytes / each, MOST_CHECKPOINTS) : 0;
    for (int g = 0; g < graph->n_groups; g++) {
        const uint64_t count = checkpoints * (uint64_t)pages_in_checkpoint(&graph->groups[g], limits);
        pages[g] = (int32_t)PUNA_MIN(count, INT32_MAX / 4);
    }
    return checkpoints * each;
}

bool puna_ram_tier_init(puna_ram_tier *tier, const puna_graph *graph, const puna_limits *limits,
                        const int32_t pages[PUNA_MAX_CACHE_GROUPS]) {
    *tier = (puna_ram_tier){0};
    for (int g = 0; g < graph->n_groups; g++) {
        if (pages[g] == 0) continue;
        tier->groups[g].first_page = limits->pages[g];
        tier->groups[g].layer_bytes = layer_bytes(&graph->groups[g], limits);
        tier->groups[g].page_bytes = tier->groups[g].layer_bytes * (size_t)graph->groups[g].layers;
        tier->groups[g].bytes = tier->groups[g].page_bytes * (size_t)pages[g];
        tier->groups[g].memory = puna_pages_alloc(tier->groups[g].bytes, true);
        if (!tier->groups[g].memory) return false;
    }
    return true;
}

void puna_ram_tier_free(puna_ram_tier *tier) {
    for (int g = 0; g < PUNA_MAX_CACHE_GROUPS; g++) puna_pages_free(tier->groups[g].memory, tier->groups[g].bytes);
}

void *puna_ram_tier_layer(const puna_ram_tier *tier, puna_cache_layer layer, int32_t page) {
    const size_t index = (size_t)(page - tier->groups[layer.group].first_page);
    return tier->groups[layer.group].memory + index * tier->groups[layer.group].page_bytes +
           (size_t)layer.layer * tier->groups[layer.group].layer_bytes;
}
