/* Models that take the longest token again and again: WordPiece and RWKV's. */
#include <string.h>

#include "tokenizer/pipeline.h"

/* Its length is zero if `text` starts with no token. */
static puna_trie_match longest_token(const puna_tokenizer *t, puna_str text) {
    puna_trie_match match = {0};
    while (puna_trie_next(&t->words, text, &match)) continue;
    return match;
}

static void encode_longest(puna_encoder *e, const puna_step *step, puna_str text) {
    (void)step;
    for (size_t at = 0; at < text.length;) {
        const puna_trie_match match = longest_token(e->t, puna_str_part(text, at, text.length));
        puna_encoder_emit(e, match.length > 0 ? match.token : e->t->unknown);
        at += PUNA_MAX(match.length, 1);
    }
}

void puna_chain_longest_match(puna_draft *d) {
    puna_draft_words(d);
    puna_chain_step(d, (puna_step){.run = encode_longest});
}

static bool emit_word_pieces(puna_encoder *e, const puna_wordpiece *options, puna_str word) {
    size_t characters = 0;
    for (size_t i = 0; i < word.length; i++) characters += !puna_utf8_continues(word.data[i]);
    if (characters > options->longest_word) return false;

    /* Each prefix is written over what comes just before the rest of the word. */
    const size_t room = PUNA_MAX(options->start.length, options->continuation.length);
    char *copy = puna_encoder_scratch(e, 0, room + word.length, 1);
    if (!copy) return false;
    memcpy(copy + room, word.data, word.length);
    for (size_t at = 0; at < word.length;) {
        const puna_str prefix = at == 0 ? options->start : options->continuation;
        char *rest = memcpy(copy + room + at - prefix.length, prefix.data, prefix.length);
        const puna_trie_match match = longest_token(e->t, (puna_str){rest, prefix.length + word.length - at});
        if (match.length <= prefix.length) return false;
        puna_encoder_emit(e, match.token);
        at += match.length - prefix.length;
    }
    return true;
}

/* A word with an unknown part is unknown as a whole. */
static void encode_word(puna_encoder *e, const puna_step *step, puna_str word) {
    const size_t count_before = e->out->count;
    if (emit_word_pieces(e, step->data, word)) return;
    e->out->count = count_before;
    puna_encoder_emit(e, e->t->unknown);
}

void puna_chain_wordpiece(puna_draft *d, const puna_wordpiece *options) {
    puna_wordpiece *kept = puna_draft_alloc(d, 1, sizeof *kept);
    if (!kept) return;
    kept->start = puna_draft_copy(d, options->start);
    kept->continuation = puna_draft_copy(d, options->continuation);
    kept->longest_word = options->longest_word;
    puna_draft_words(d);
    puna_chain_model(d, (puna_step){.run = encode_word, .data = kept});
}
