/* The vocabulary as tries. Most tokens are short runs of harmless characters. They are sorted into slices with ever
 * wider alphabets, so that a state that takes any text of an alphabet gets those tokens without a walk. */
#pragma once

#include "grammar/chars.h"
#include "grammar/constraint.h"

enum {
    PUNA_SLICES = 4,
    PUNA_SLICE_LENGTH = 24, /* most characters of a token in a slice */
    PUNA_MAX_ALPHABET = 24
};

/* Nodes are in depth-first order. Tokens with the same bytes are siblings. */
typedef struct {
    uint32_t depth : 24, byte : 8; /* depth: the bytes before this one */
    uint32_t end;                  /* the node after this one's descendants */
    uint32_t token;                /* if none ends here, the bit of a spare word after the mask */
} puna_trie_node;

typedef struct {
    puna_trie_node *nodes;
    size_t count, capacity;
} puna_trie;

typedef struct {
    puna_byte_ranges alphabet[PUNA_MAX_ALPHABET];
    size_t alphabet_size;
    uint32_t *masks; /* mask n - 1 has the tokens of this and narrower slices with at most n characters */
} puna_slice;

struct puna_token_index {
    const puna_tokenizer *tokenizer;
    size_t n_words; /* of a mask */
    size_t longest; /* bytes of a token */
    puna_slice slices[PUNA_SLICES];
    puna_trie tries[PUNA_SLICES + 1]; /* what each slice adds to the one before, and then the other text tokens */
    uint32_t *kinds[2];               /* masks of the ordinary and the control tokens, without those that end a reply */
};

static inline void puna_mask_set(uint32_t *mask, uint32_t token) { mask[token / 32] |= 1u << token % 32; }
static inline void puna_mask_clear(uint32_t *mask, uint32_t token) { mask[token / 32] &= ~(1u << token % 32); }
static inline bool puna_mask_has(const uint32_t *mask, uint32_t token) { return mask[token / 32] >> token % 32 & 1; }
