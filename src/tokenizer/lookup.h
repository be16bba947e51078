/* Two ways to find a token by its text. */
#pragma once

#include "base/str.h"

/* Finds a whole string in an array. A slot is four bytes, a fraction of a puna_map's, because filling the tables of
 * tokens and merges is most of the time it takes to load a vocabulary. */
typedef struct {
    const puna_str *keys; /* borrowed */
    uint32_t *slots;
    size_t n_slots;
} puna_index;

enum { PUNA_INDEX_LIMIT = (1 << 24) - 1 };

/* `count` is at most PUNA_INDEX_LIMIT. Of equal keys the last is found. False when out of memory. */
bool puna_index_build(puna_index *index, const puna_str *keys, size_t count);
/* The key's place in the array, or -1. */
int32_t puna_index_find(const puna_index *index, puna_str key);
void puna_index_free(puna_index *index);

/* Leads from the node `parent` to `node`. Node 0 is the root, and marks a free place in the table. */
typedef struct {
    uint32_t parent, node;
    puna_token token; /* -1 if no key ends at `node` */
    uint8_t byte;
} puna_trie_edge;

/* Finds the keys that a text starts with. A zeroed trie is empty. */
typedef struct {
    bool first_bytes[256];
    puna_trie_edge *edges; /* a hash table, so that a step costs the same at a node with many children */
    size_t count, capacity;
} puna_trie;

/* Zero it to start a search. */
typedef struct {
    puna_token token;
    size_t length;
    uint32_t node;
} puna_trie_match;

/* Adds or replaces; an empty key is left out. False when out of memory. */
bool puna_trie_add(puna_trie *trie, puna_str key, puna_token token);
/* Moves `match` to the next longer key that `text` starts with. If there is none, returns false and leaves it alone. */
bool puna_trie_next(const puna_trie *trie, puna_str text, puna_trie_match *match);
void puna_trie_free(puna_trie *trie);
