/* A hash map from strings to indices. Keys are borrowed. A zeroed map is empty. */
#pragma once

#include "base/str.h"

typedef struct {
    struct puna_map_slot *slots;
    size_t count, capacity;
} puna_map;

/* Makes room for `count` keys in all. False when out of memory. */
bool puna_map_reserve(puna_map *map, size_t count);
/* Adds or replaces. `value` must not be negative. False when out of memory. */
bool puna_map_set(puna_map *map, puna_str key, int32_t value);
/* -1 if absent. */
int32_t puna_map_get(const puna_map *map, puna_str key);
void puna_map_free(puna_map *map);
