/* Byte-pair encoding: a word starts as characters, and the best pair of neighbours merges until none can. */
#include <stdatomic.h>
#include <string.h>

#include "tokenizer/pipeline.h"

/* A symbol's name stands for its text: it is the code point of a character, or follows those by the place at which
 * the pair that made it was found. Rarer symbols all have NO_NAME. */
enum { NAME_BITS = 20, NO_NAME = (1 << NAME_BITS) - 1, NAMED_CHARACTERS = 1 << 16, MEMO_BITS = 16 };

typedef struct {
    puna_bpe options;
    bool drops_unknown;    /* the vocabulary has no way to write an unknown character */
    bool joins_space[256]; /* whether some token has this byte just before a space mark */
    /* Searches by text miss the processor's caches, so their results are kept: two names, over the place plus one. Each
     * entry is true whichever thread wrote it last. */
    _Atomic uint64_t *memo;
} bpe_model;

/* Symbols are kept at the offset where they start. */
typedef struct {
    uint32_t previous, end; /* `end` is 0 once the symbol is part of the one before */
    uint32_t name;
} symbol;

/* Two neighbours that can merge. Pairs of one rank mostly arrive from left to right, so the queue links them into
 * chains that are in order, and its heap holds only each chain's head. A long run of one letter makes a few chains,
 * and takes linear time. */
typedef struct {
    uint64_t order; /* the rank, then the start; the lowest merges first */
    uint32_t end;
    uint32_t next; /* in its chain */
    uint32_t name; /* of what they make */
} pair;

static const uint32_t LAST_IN_CHAIN = UINT32_MAX, TAKEN = UINT32_MAX - 1;
enum { OPEN_CHAIN_BITS = 5 };

typedef struct {
    const puna_tokenizer *t;
    const puna_bpe *options;
    puna_str word;
    symbol *symbols;
    char *key;   /* room for the word and a separator */
    pair *pairs; /* all that were queued, even those that later merges have overtaken */
    uint32_t *heap;
    uint32_t n_pairs, n_chains;
    uint32_t latest[1 << OPEN_CHAIN_BITS]; /* by a hash of the rank, the pair that the next may follow */
    const bpe_model *model;
} merger;

static uint64_t order_at(const merger *m, size_t place) { return m->pairs[m->heap[place]].order; }

static void push(merger *m, uint32_t rank, uint32_t start, uint32_t end, uint32_t name) {
    const uint64_t order = (uint64_t)rank << 32 | start;
    const uint32_t added = m->n_pairs++;
    m->pairs[added] = (pair){order, end, LAST_IN_CHAIN, name};

    uint32_t *latest = &m->latest[rank * 0x9e3779b1u >> (32 - OPEN_CHAIN_BITS)];
    pair *before = &m->pairs[*latest];
    *latest = added;
    if (before->next == LAST_IN_CHAIN && before->order < order) {
        before->next = added;
        return;
    }
    size_t at = m->n_chains++;
    for (; at > 0 && order < order_at(m, (at - 1) / 2); at = (at - 1) / 2) m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = added;
}

static const pair *pop(merger *m) {
    pair *best = &m->pairs[m->heap[0]];
    const uint32_t sinking = best->next != LAST_IN_CHAIN ? best->next : m->heap[--m->n_chains];
    best->next = TAKEN;
    size_t at = 0;
    for (size_t child = 1; child < m->n_chains; at = child, child = 2 * at + 1) {
        if (child + 1 < m->n_chains && order_at(m, child + 1) < order_at(m, child)) child++;
        if (order_at(m, child) >= m->pairs[sinking].order) break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = sinking;
    return best;
}

/* A float's bits, turned so that a higher score gives a lower number. Adding zero makes -0 equal to 0. */
static uint32_t rank_of_score(double score) {
    const float value = (float)score + 0.0f;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

/* The pair's place among the merges, or else among the tokens; -1 if it is not there. */
static int32_t search_pair(const merger *m, puna_str both, size_t left_length) {
    if (!m->options->merges) return puna_vocabulary_word(m->t, both);
    memcpy(m->key, both.data, left_length);
    m->key[left_length] = m->options->separator;
    memcpy(m->key + left_length + 1, both.data + left_length, both.length - left_length);
    return puna_index_find(&m->t->merges, (puna_str){m->key, both.length + 1});
}

static int32_t find_pair(const merger *m, uint32_t start, uint32_t middle, uint32_t end) {
    const uint64_t left = m->symbols[start].name, right = m->symbols[middle].name;
    /* Inverted, so that an empty entry is a pair without names. */
    const uint64_t names = ~(left << NAME_BITS | right) << (64 - 2 * NAME_BITS);
    _Atomic uint64_t *entry = &m->model->memo[(names >> 24) * 0x9e3779b97f4a7c15u >> (64 - MEMO_BITS)];
    const bool named = left != NO_NAME && right != NO_NAME;
    const uint64_t known = atomic_load_explicit(entry, memory_order_relaxed) ^ names;
    if (named && known <= PUNA_INDEX_LIMIT) return (int32_t)known - 1;
    const int32_t place = search_pair(m, puna_str_part(m->word, start, end), middle - start);
    if (named) atomic_store_explicit(entry, names | (uint64_t)(place + 1), memory_order_relaxed);
    return place;
}

/* Queues the symbol at `start` and the next, if they can merge. */
static void consider(merger *m, uint32_t start) {
    const uint32_t middle = m->symbols[start].end;
    if (middle == m->word.length) return;
    const uint32_t end = m->symbols[middle].end;
    const int32_t place = find_pair(m, start, middle, end);
    if (place < 0) return;
    const uint32_t rank = m->options->merges ? (uint32_t)place : rank_of_score(m->t->scores[place]);
    push(m, rank, start, end, (uint32_t)PUNA_MIN(NAMED_CHARACTERS + place, NO_NAME));
}

static uint32_t name_of_character(const char *text, size_t width) {
    if (width > 3) return NO_NAME;
    uint32_t code = (uint8_t)text[0] & (width == 1 ? 0xffu : 0x7fu >> width);
    for (size_t i = 1; i < width; i++) code = code << 6 | ((uint8_t)text[i] & 0x3fu);
    return code;
}

static void merge_all(merger *m) {
    symbol *symbols = m->symbols;
    const uint32_t length = (uint32_t)m->word.length;
    for (uint32_t start = 0, previous = 0; start < length; previous = start, start = symbols[start].end) {
        const size_t width = puna_utf8_width(m->word.data[start]);
        symbols[start] = (symbol){previous, start + (uint32_t)width, name_of_character(m->word.data + start, width)};
    }
    for (uint32_t start = 0; start < length; start = symbols[start].end) consider(m, start);

    while (m->n_chains > 0) {
        const pair *best = pop(m);
        const uint32_t start = (uint32_t)best->order, middle = symbols[start].end, end = best->end;
        if (middle == 0 || middle == length || symbols[middle].end != end) continue;
        symbols[start].end = end;
        symbols[start].name = best->name;
        symbols[middle].end = 0;
        if (end < length) symbols[end].previous = start;
        if (start > 0) consider(m, symbols[start].previous);
        consider(m, start);
    }
}

static void emit_symbols(puna_encoder *e, const merger *m) {
    bool after_unknown = false;
    for (size_t at = 0, end = 0; at < m->word.length;) {
        /* A merge may have made something that is no token. That goes out a character at a time. */
        const bool whole = at == end;
        if (whole) end = m->symbols[at].end;
        puna_str text = puna_str_part(m->word, at, end);
        puna_token token = whole ? puna_vocabulary_word(e->t, text) : -1;
        if (token < 0) {
            text.length = puna_utf8_width(text.data[0]);
            token = puna_vocabulary_word(e->t, text);
        }
        const bool unknown = token < 0 && !puna_encoder_emit_bytes(e, text);
        if (!unknown)
            puna_encoder_emit(e, token);
        else if (!(after_unknown && m->options->fuse_unknown))
            puna_encoder_emit(e, e->t->unknown);
        after_unknown = unknown;
        at += text.length;
    }
}

/* What is dropped goes before merging, so its neighbours may merge with each other. */
static puna_str known_characters(puna_encoder *e, const puna_step *step, puna_str word) {
    puna_buf *known = puna_encoder_buffer(e, step);
    for (size_t at = 0, width; at < word.length; at += width) {
        width = puna_utf8_width(word.data[at]);
        if (puna_vocabulary_word(e->t, puna_str_part(word, at, at + width)) >= 0)
            puna_buf_add(known, word.data + at, width);
    }
    if (known->failed) puna_give_up_memory(e);
    return puna_buf_str(known);
}

static void encode_word(puna_encoder *e, const puna_step *step, puna_str word) {
    const bpe_model *model = step->data;
    if (model->options.whole_words || (model->options.whole_newlines && word.data[0] == '\n')) {
        const puna_token token = puna_vocabulary_word(e->t, word);
        puna_encoder_emit(e, token);
        if (token >= 0) return;
    }
    if (model->drops_unknown) word = known_characters(e, step, word);
    if (word.length == 0) return;

    merger m = {.t = e->t, .options = &model->options, .word = word, .model = model};
    m.symbols = puna_encoder_scratch(e, 0, word.length, sizeof *m.symbols);
    m.key = puna_encoder_scratch(e, 1, word.length + 1, 1);
    const size_t most_pairs = 3 * word.length; /* one for each character, and two for each merge */
    m.pairs = puna_encoder_scratch(e, 2, most_pairs, sizeof *m.pairs);
    m.heap = puna_encoder_scratch(e, 3, most_pairs, sizeof *m.heap);
    if (!m.symbols || !m.key || !m.pairs || !m.heap) return;
    merge_all(&m);
    emit_symbols(e, &m);
}

/* The offset of the first space mark at or after `from`, or the length. */
static size_t find_space_mark(puna_str text, size_t from) {
    while (from + 3 <= text.length && memcmp(text.data + from, PUNA_SPACE_MARK, 3) != 0) from++;
    return from + 3 <= text.length ? from : text.length;
}

/* SentencePiece merges over the whole text. Cutting it where no token could lie across gives the same tokens, from
 * short words that repeat. */
static void cut_at_spaces(puna_encoder *e, const puna_step *step, puna_str text) {
    const bpe_model *model = step->data;
    size_t done = 0;
    for (size_t at = find_space_mark(text, 1); at < text.length; at = find_space_mark(text, at + 1)) {
        if (model->joins_space[(uint8_t)text.data[at - 1]]) continue;
        puna_encoder_pass(e, step, puna_str_part(text, done, at));
        done = at;
    }
    puna_encoder_pass(e, step, puna_str_part(text, done, text.length));
}

static void add_space_cuts(puna_draft *d, bpe_model *model) {
    for (size_t token = 0; token < d->t->size; token++) {
        const puna_str text = d->t->spellings[token];
        for (size_t at = find_space_mark(text, 1); at < text.length; at = find_space_mark(text, at + 1))
            model->joins_space[(uint8_t)text.data[at - 1]] = true;
    }
    puna_chain_step(d, (puna_step){.run = cut_at_spaces, .data = model});
}

void puna_chain_bpe(puna_draft *d, const puna_bpe *options) {
    puna_tokenizer *t = d->t;
    if (options->n_merges > PUNA_INDEX_LIMIT)
        puna_give_up(d, PUNA_ERR_LIMIT, "there are %zu merges; the limit is %d", options->n_merges, PUNA_INDEX_LIMIT);
    bpe_model *model = puna_draft_alloc(d, 1, sizeof *model);
    if (!model) return;
    model->options = *options;
    model->drops_unknown = t->unknown < 0 && !puna_vocabulary_has_bytes(t);
    if (options->merges && !puna_index_build(&t->merges, options->merges, options->n_merges)) puna_give_up_memory(d);
    model->memo = puna_draft_alloc(d, 1 << MEMO_BITS, sizeof *model->memo);

    const bool has_space_mark = puna_vocabulary_word(t, puna_str_of(PUNA_SPACE_MARK)) >= 0;
    if (has_space_mark && !t->notation.byte_level && !options->whole_words && !model->drops_unknown)
        add_space_cuts(d, model);
    puna_chain_model(d, (puna_step){.run = encode_word, .data = model});
}
