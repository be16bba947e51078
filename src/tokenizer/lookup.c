#include "tokenizer/lookup.h"

#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

/* A slot holds a key's place plus one in its low bits, and above them a tag that spares most comparisons. */
static uint32_t place_in(uint32_t slot) { return slot & PUNA_INDEX_LIMIT; }
static uint32_t tag_of(uint64_t hash) { return (uint32_t)(hash >> 56) << 24; }

/* The key's slot, or the empty one where it belongs. */
static uint32_t *probe(const puna_index *index, puna_str key, uint64_t hash) {
    const size_t first = (size_t)((hash & UINT32_MAX) * index->n_slots >> 32);
    for (size_t i = first;; i = i + 1 < index->n_slots ? i + 1 : 0) {
        const uint32_t slot = index->slots[i], place = place_in(slot);
        if (slot == 0 || (slot - place == tag_of(hash) && puna_str_equal(index->keys[place - 1], key)))
            return &index->slots[i];
    }
}

bool puna_index_build(puna_index *index, const puna_str *keys, size_t count) {
    const size_t n_slots = 2 * count + 1;
    *index = (puna_index){.keys = keys, .slots = puna_calloc(n_slots, sizeof *index->slots), .n_slots = n_slots};
    if (!index->slots) return false;
    for (uint32_t i = 0; i < count; i++) {
        if (keys[i].length == 0) continue;
        const uint64_t hash = XXH3_64bits(keys[i].data, keys[i].length);
        *probe(index, keys[i], hash) = tag_of(hash) | (i + 1);
    }
    return true;
}

int32_t puna_index_find(const puna_index *index, puna_str key) {
    return (int32_t)place_in(*probe(index, key, XXH3_64bits(key.data, key.length))) - 1;
}

void puna_index_free(puna_index *index) {
    puna_free(index->slots);
    *index = (puna_index){0};
}

/* The edge, or the free place where it belongs. */
static puna_trie_edge *find_edge(const puna_trie *trie, uint32_t parent, uint8_t byte) {
    const uint64_t hash = ((uint64_t)parent << 8 | byte) * 0x9e3779b97f4a7c15u >> 32;
    for (size_t i = (size_t)hash;; i++) {
        puna_trie_edge *edge = &trie->edges[i & (trie->capacity - 1)];
        if (edge->node == 0 || (edge->parent == parent && edge->byte == byte)) return edge;
    }
}

static bool make_room_for_edge(puna_trie *trie) {
    if (4 * trie->count < 3 * trie->capacity) return true;
    puna_trie grown = {.capacity = PUNA_MAX(2 * trie->capacity, 16)};
    grown.edges = grown.capacity <= UINT32_MAX ? puna_calloc(grown.capacity, sizeof *grown.edges) : NULL;
    if (!grown.edges) return false;
    for (size_t i = 0; i < trie->capacity; i++)
        if (trie->edges[i].node != 0) *find_edge(&grown, trie->edges[i].parent, trie->edges[i].byte) = trie->edges[i];
    puna_free(trie->edges);
    trie->edges = grown.edges;
    trie->capacity = grown.capacity;
    return true;
}

bool puna_trie_add(puna_trie *trie, puna_str key, puna_token token) {
    uint32_t node = 0;
    for (size_t i = 0; i < key.length; i++) {
        if (!make_room_for_edge(trie)) return false;
        const uint8_t byte = (uint8_t)key.data[i];
        puna_trie_edge *edge = find_edge(trie, node, byte);
        if (edge->node == 0) *edge = (puna_trie_edge){node, (uint32_t)++trie->count, -1, byte};
        if (i == 0) trie->first_bytes[byte] = true;
        if (i + 1 == key.length) edge->token = token;
        node = edge->node;
    }
    return true;
}

bool puna_trie_next(const puna_trie *trie, puna_str text, puna_trie_match *match) {
    uint32_t node = match->node;
    for (size_t i = match->length; i < text.length && trie->edges; i++) {
        const puna_trie_edge *edge = find_edge(trie, node, (uint8_t)text.data[i]);
        node = edge->node;
        if (node == 0) break;
        if (edge->token < 0) continue;
        *match = (puna_trie_match){.token = edge->token, .length = i + 1, .node = node};
        return true;
    }
    return false;
}

void puna_trie_free(puna_trie *trie) {
    puna_free(trie->edges);
    memset(trie, 0, sizeof *trie);
}
