#include "grammar/index.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/utf8.h"

/* What each slice adds to the alphabet. The widest is what both a JSON string and a pattern's dot take unescaped. */
static const struct {
    int slice;
    puna_range range;
} alphabets[] = {
    {0, {'a', 'z'}}, {1, {'A', 'Z'}}, {2, {' ', ' '}}, {3, {'!', '!'}},     {3, {'#', '@'}},
    {3, {'[', '['}}, {3, {']', '`'}}, {3, {'{', '~'}}, {3, {0x80, 0x2027}}, {3, {0x202a, PUNA_LAST_CHARACTER}},
};

typedef struct {
    puna_str text;
    uint32_t token;
    int trie;
} entry;

static int slice_of(int32_t character) {
    for (size_t i = 0; i < PUNA_COUNT(alphabets); i++)
        if ((uint32_t)character >= alphabets[i].range.low && (uint32_t)character <= alphabets[i].range.high)
            return alphabets[i].slice;
    return PUNA_SLICES;
}

static entry place_token(puna_token_index *index, uint32_t token, puna_str text) {
    int slice = puna_utf8_valid_length(text) == text.length ? 0 : PUNA_SLICES;
    size_t length = 0;
    for (size_t at = 0; at < text.length && slice < PUNA_SLICES; length++) {
        const int needed = length < PUNA_SLICE_LENGTH ? slice_of(puna_utf8_next(text, &at)) : PUNA_SLICES;
        slice = PUNA_MAX(slice, needed);
    }
    for (int wider = slice; wider < PUNA_SLICES; wider++)
        puna_mask_set(index->slices[wider].masks + (length - 1) * index->n_words, token);
    index->longest = PUNA_MAX(index->longest, text.length);
    return (entry){text, token, slice};
}

static int by_trie_and_text(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->trie != b->trie) return a->trie - b->trie;
    const int order = memcmp(a->text.data, b->text.data, PUNA_MIN(a->text.length, b->text.length));
    return order ? order : (a->text.length > b->text.length) - (a->text.length < b->text.length);
}

/* `path` has the node of each byte of the text before, in the same trie. */
static bool add_text(puna_token_index *index, const entry *added, puna_str before, uint32_t *path) {
    puna_trie *trie = &index->tries[added->trie];
    const puna_str text = added->text;
    size_t shared = 0;
    while (shared < before.length && shared + 1 < text.length && before.data[shared] == text.data[shared]) shared++;
    if (!PUNA_RESERVE(trie->nodes, trie->capacity, trie->count + text.length)) return false;
    for (size_t depth = shared; depth < text.length; depth++) {
        const uint32_t token = depth + 1 == text.length ? added->token : (uint32_t)index->n_words * 32;
        path[depth] = (uint32_t)trie->count;
        trie->nodes[trie->count++] = (puna_trie_node){depth & 0xffffff, (uint8_t)text.data[depth], 0, token};
    }
    for (size_t depth = 0; depth < text.length; depth++) trie->nodes[path[depth]].end = (uint32_t)trie->count;
    return true;
}

static bool build_tries(puna_token_index *index) {
    const uint32_t n_tokens = (uint32_t)puna_tokenizer_size(index->tokenizer);
    entry *entries = puna_malloc(n_tokens, sizeof *entries);
    if (!entries) return false;
    size_t count = 0;
    for (uint32_t token = 0; token < n_tokens; token++)
        if (puna_mask_has(index->kinds[false], token))
            entries[count++] = place_token(index, token, puna_tokenizer_piece(index->tokenizer, (puna_token)token));
    qsort(entries, count, sizeof *entries, by_trie_and_text);

    uint32_t *path = puna_calloc(index->longest, sizeof *path);
    bool ok = path;
    for (size_t i = 0; ok && i < count; i++) {
        const bool follows = i > 0 && entries[i - 1].trie == entries[i].trie;
        ok = add_text(index, &entries[i], follows ? entries[i - 1].text : (puna_str){0}, path);
    }
    puna_free(path);
    puna_free(entries);
    return ok;
}

static void sort_kinds(puna_token_index *index) {
    for (uint32_t token = 0; token < puna_tokenizer_size(index->tokenizer); token++) {
        const size_t length = puna_tokenizer_piece(index->tokenizer, (puna_token)token).length;
        if (length > 0 && length < 1 << 24)
            puna_mask_set(index->kinds[puna_tokenizer_is_control(index->tokenizer, (puna_token)token)], token);
    }
    size_t n_stops;
    const puna_token *stops = puna_tokenizer_stops(index->tokenizer, &n_stops);
    for (size_t i = 0; i < 2 * n_stops; i++) puna_mask_clear(index->kinds[i % 2], (uint32_t)stops[i / 2]);
}

static bool fill_index(puna_token_index *index) {
    for (int kind = 0; kind < 2; kind++)
        if (!(index->kinds[kind] = puna_calloc(index->n_words, sizeof(uint32_t)))) return false;
    for (int i = 0; i < PUNA_SLICES; i++) {
        puna_slice *slice = &index->slices[i];
        if (!(slice->masks = puna_calloc(PUNA_SLICE_LENGTH * index->n_words, sizeof(uint32_t)))) return false;
        for (size_t n = 0; n < PUNA_COUNT(alphabets) && alphabets[n].slice <= i; n++)
            for (puna_range left = alphabets[n].range; puna_range_take(&left, &slice->alphabet[slice->alphabet_size]);)
                slice->alphabet_size++;
    }
    sort_kinds(index);
    if (!build_tries(index)) return false;
    for (int i = 0; i < PUNA_SLICES; i++)
        for (size_t word = index->n_words; word < PUNA_SLICE_LENGTH * index->n_words; word++)
            index->slices[i].masks[word] |= index->slices[i].masks[word - index->n_words];
    return true;
}

puna_status puna_token_index_create(const puna_tokenizer *tokenizer, puna_token_index **out, puna_error *err) {
    *out = puna_calloc(1, sizeof **out);
    if (!*out) return puna_fail_memory(err);
    (*out)->tokenizer = tokenizer;
    (*out)->n_words = PUNA_CEIL_DIV(puna_tokenizer_size(tokenizer), 32);
    if (fill_index(*out)) return PUNA_OK;
    puna_token_index_free(*out);
    *out = NULL;
    return puna_fail_memory(err);
}

void puna_token_index_free(puna_token_index *index) {
    if (!index) return;
    for (int i = 0; i < PUNA_SLICES; i++) puna_free(index->slices[i].masks);
    for (int i = 0; i <= PUNA_SLICES; i++) puna_free(index->tries[i].nodes);
    for (int kind = 0; kind < 2; kind++) puna_free(index->kinds[kind]);
    puna_free(index);
}
