#include "base/map.h"

#include <xxhash.h>

#include "base/alloc.h"

/* Open addressing with linear probing, at most two thirds full. */
struct puna_map_slot {
    puna_str key;
    uint32_t hash;
    uint32_t value_plus_one; /* zero: an empty slot */
};

static uint32_t hash_of(puna_str key) { return (uint32_t)XXH3_64bits(key.data, key.length); }

static struct puna_map_slot *slot_for(const puna_map *map, puna_str key, uint32_t hash) {
    for (size_t i = hash;; i++) {
        struct puna_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->value_plus_one || (slot->hash == hash && puna_str_equal(slot->key, key))) return slot;
    }
}

bool puna_map_reserve(puna_map *map, size_t count) {
    if (count > INT32_MAX) return false;
    if (count + count / 2 < map->capacity) return true;
    puna_map grown = {.count = map->count, .capacity = 16};
    while (count + count / 2 >= grown.capacity) grown.capacity *= 2;
    grown.slots = puna_calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct puna_map_slot *slot = &map->slots[i];
        if (slot->value_plus_one) *slot_for(&grown, slot->key, slot->hash) = *slot;
    }
    puna_free(map->slots);
    *map = grown;
    return true;
}

bool puna_map_set(puna_map *map, puna_str key, int32_t value) {
    if (!puna_map_reserve(map, map->count + 1)) return false;
    const uint32_t hash = hash_of(key);
    struct puna_map_slot *slot = slot_for(map, key, hash);
    map->count += !slot->value_plus_one;
    *slot = (struct puna_map_slot){key, hash, (uint32_t)value + 1};
    return true;
}

int32_t puna_map_get(const puna_map *map, puna_str key) {
    if (!map->count) return -1;
    return (int32_t)((int64_t)slot_for(map, key, hash_of(key))->value_plus_one - 1);
}

void puna_map_free(puna_map *map) {
    puna_free(map->slots);
    *map = (puna_map){0};
}
