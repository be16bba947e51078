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

/* Node 0 stands for the root as a parent, and for "none" as a result. */
static uint32_t child_of(const puna_trie *trie, uint32_t parent, uint8_t byte) {
    if (parent == 0) return trie->roots[byte];
    uint32_t node = trie->nodes[parent].child;
    while (node != 0 && trie->nodes[node].byte != byte) node = trie->nodes[node].sibling;
    return node;
}

static uint32_t add_child(puna_trie *trie, uint32_t parent, uint8_t byte) {
    if (trie->count + 1 >= UINT32_MAX || !PUNA_RESERVE(trie->nodes, trie->capacity, trie->count + 2)) return 0;
    const uint32_t node = (uint32_t)++trie->count;
    uint32_t *link = parent == 0 ? &trie->roots[byte] : &trie->nodes[parent].child;
    trie->nodes[node] = (puna_trie_node){.sibling = *link, .token = -1, .byte = byte};
    *link = node;
    return node;
}

bool puna_trie_add(puna_trie *trie, puna_str key, puna_token token) {
    uint32_t node = 0;
    for (size_t i = 0; i < key.length; i++) {
        const uint32_t child = child_of(trie, node, (uint8_t)key.data[i]);
        node = child != 0 ? child : add_child(trie, node, (uint8_t)key.data[i]);
        if (node == 0) return false;
    }
    if (node != 0) trie->nodes[node].token = token;
    return true;
}

bool puna_trie_next(const puna_trie *trie, puna_str text, puna_trie_match *match) {
    uint32_t node = match->node;
    for (size_t i = match->length; i < text.length; i++) {
        node = child_of(trie, node, (uint8_t)text.data[i]);
        if (node == 0) break;
        if (trie->nodes[node].token < 0) continue;
        *match = (puna_trie_match){.token = trie->nodes[node].token, .length = i + 1, .node = node};
        return true;
    }
    return false;
}

void puna_trie_free(puna_trie *trie) {
    puna_free(trie->nodes);
    memset(trie, 0, sizeof *trie);
}
