/* Byte-pair encoding: a word starts as characters, and the best pair of neighbours merges until none can. */
#include <string.h>

#include "tokenizer/pipeline.h"

typedef struct {
    puna_bpe options;
    bool drops_unknown;    /* the vocabulary has no way to write an unknown character */
    bool joins_space[256]; /* whether some token has this byte just before a space mark */
} bpe_model;

/* Symbols are kept at the offset where they start. */
typedef struct {
    uint32_t previous, end; /* `end` is 0 once the symbol is part of the one before */
} symbol;

typedef struct {
    float rank; /* the lowest merges first */
    uint32_t start, end;
} pair;

typedef struct {
    const puna_tokenizer *t;
    const puna_bpe *options;
    puna_str word;
    symbol *symbols;
    pair *heap; /* may hold pairs that later merges have overtaken */
    size_t n_pairs;
    char *key; /* room for the word and a separator */
} merger;

static bool precedes(pair a, pair b) { return a.rank < b.rank || (a.rank == b.rank && a.start < b.start); }

static void push(merger *m, pair added) {
    size_t at = m->n_pairs++;
    for (; at > 0 && precedes(added, m->heap[(at - 1) / 2]); at = (at - 1) / 2) m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = added;
}

static pair pop(merger *m) {
    const pair best = m->heap[0], last = m->heap[--m->n_pairs];
    size_t at = 0;
    for (size_t child = 1; child < m->n_pairs; at = child, child = 2 * at + 1) {
        if (child + 1 < m->n_pairs && precedes(m->heap[child + 1], m->heap[child])) child++;
        if (!precedes(m->heap[child], last)) break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return best;
}

/* Queues the symbol at `start` and the next, if they can merge. */
static void consider(merger *m, uint32_t start) {
    const uint32_t middle = m->symbols[start].end;
    if (middle == m->word.length) return;
    const uint32_t end = m->symbols[middle].end;
    if (m->options->merges) {
        memcpy(m->key, m->word.data + start, middle - start);
        m->key[middle - start] = m->options->separator;
        memcpy(m->key + (middle - start) + 1, m->word.data + middle, end - middle);
        const int32_t rank = puna_index_find(&m->t->merges, (puna_str){m->key, end - start + 1});
        if (rank >= 0) push(m, (pair){(float)rank, start, end});
    } else {
        const puna_token token = puna_vocabulary_word(m->t, puna_str_part(m->word, start, end));
        if (token >= 0) push(m, (pair){(float)-m->t->scores[token], start, end});
    }
}

static void merge_all(merger *m) {
    symbol *symbols = m->symbols;
    const uint32_t length = (uint32_t)m->word.length;
    for (uint32_t start = 0, previous = 0; start < length; previous = start, start = symbols[start].end)
        symbols[start] = (symbol){previous, start + (uint32_t)puna_utf8_width(m->word.data[start])};
    for (uint32_t start = 0; start < length; start = symbols[start].end) consider(m, start);

    while (m->n_pairs > 0) {
        const pair best = pop(m);
        const uint32_t middle = symbols[best.start].end;
        if (middle == 0 || middle == length || symbols[middle].end != best.end) continue;
        symbols[best.start].end = best.end;
        symbols[middle].end = 0;
        if (best.end < length) symbols[best.end].previous = best.start;
        if (best.start > 0) consider(m, symbols[best.start].previous);
        consider(m, best.start);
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

    merger m = {.t = e->t, .options = &model->options, .word = word};
    m.symbols = puna_encoder_scratch(e, 0, word.length, sizeof *m.symbols);
    m.heap = puna_encoder_scratch(e, 1, 2 * word.length, sizeof *m.heap); /* a merge takes one and adds two at most */
    m.key = puna_encoder_scratch(e, 2, word.length + 1, 1);
    if (!m.symbols || !m.heap || !m.key) return;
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
    model->drops_unknown = t->unknown < 0 && t->byte_ids[0x80] < 0;
    if (options->merges && !puna_index_build(&t->merges, options->merges, options->n_merges)) puna_give_up_memory(d);

    const bool has_space_mark = puna_vocabulary_word(t, puna_str_of(PUNA_SPACE_MARK)) >= 0;
    if (has_space_mark && !t->notation.byte_level && !options->whole_words && !model->drops_unknown)
        add_space_cuts(d, model);
    puna_chain_model(d, (puna_step){.run = encode_word, .data = model});
}
