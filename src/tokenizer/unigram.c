/* The Unigram model: of all ways to spell a word with tokens, the one whose scores add up highest. */
#include "tokenizer/pipeline.h"

/* An unknown character scores this much below the rarest token. */
static const double UNKNOWN_PENALTY = 10;

/* The best way found to reach an offset. */
typedef struct {
    double score;
    uint32_t length;  /* of its last token; 0 while there is none */
    puna_token token; /* -1 for an unknown character */
} path;

static void offer(path *paths, size_t start, size_t length, puna_token token, double score) {
    path *best = &paths[start + length];
    score += paths[start].score;
    if (best->length == 0 || score > best->score) *best = (path){score, (uint32_t)length, token};
}

static void find_paths(const puna_tokenizer *t, double unknown_score, puna_str word, path *paths) {
    for (size_t at = 0; at <= word.length; at++) paths[at] = (path){0};
    for (size_t at = 0, width; at < word.length; at += width) {
        width = puna_utf8_width(word.data[at]);
        bool known = false;
        puna_trie_match match = {0};
        while (puna_trie_next(&t->words, puna_str_part(word, at, word.length), &match)) {
            offer(paths, at, match.length, match.token, t->scores[match.token]);
            known |= match.length == width;
        }
        if (!known) offer(paths, at, width, -1, unknown_score);
    }
}

static void encode_word(puna_encoder *e, const puna_step *step, puna_str word) {
    path *paths = puna_encoder_scratch(e, 0, word.length + 1, sizeof *paths);
    uint32_t *ends = puna_encoder_scratch(e, 1, word.length, sizeof *ends);
    if (!paths || !ends) return;
    find_paths(e->t, *(const double *)step->data, word, paths);

    size_t count = 0;
    for (uint32_t end = (uint32_t)word.length; end > 0; end -= paths[end].length) ends[count++] = end;
    for (size_t start = 0; count > 0; start = ends[count]) {
        const puna_token token = paths[ends[--count]].token;
        while (token < 0 && count > 0 && paths[ends[count - 1]].token < 0) count--; /* unknown neighbours are one */
        if (token >= 0)
            puna_encoder_emit(e, token);
        else if (!puna_encoder_emit_bytes(e, puna_str_part(word, start, ends[count])))
            puna_encoder_emit(e, e->t->unknown);
    }
}

void puna_chain_unigram(puna_draft *d) {
    double *unknown_score = puna_draft_alloc(d, 1, sizeof *unknown_score);
    if (!unknown_score) return;
    for (size_t token = 0; token < d->t->size; token++)
        if (!(d->t->traits[token] & PUNA_TOKEN_UNUSED))
            *unknown_score = PUNA_MIN(*unknown_score, d->t->scores[token] - UNKNOWN_PENALTY);
    puna_draft_words(d);
    puna_chain_model(d, (puna_step){.run = encode_word, .data = unknown_score});
}
