/* A tokenizer's life, and what it knows of single tokens. */
#include <stdio.h>
#include <string.h>

#include "tokenizer/pipeline.h"

puna_draft puna_draft_start(puna_error *err) {
    puna_draft d = {.t = puna_calloc(1, sizeof *d.t), .err = err};
    if (!d.t) {
        puna_give_up_memory(&d);
        return d;
    }
    d.t->bos = d.t->eos = d.t->unknown = -1;
    for (size_t byte = 0; byte < 256; byte++) d.t->byte_ids[byte] = -1;
    return d;
}

void *puna_draft_alloc(puna_draft *d, size_t count, size_t size) {
    void *memory = d->status == PUNA_OK ? puna_arena_alloc(&d->t->arena, count, size) : NULL;
    if (!memory) puna_give_up_memory(d);
    return memory;
}

puna_str puna_draft_copy(puna_draft *d, puna_str text) {
    if (text.length == 0 || d->status != PUNA_OK) return puna_str_of("");
    const char *copy = puna_arena_text(&d->t->arena, text.data, text.length);
    if (!copy) puna_give_up_memory(d);
    return copy ? (puna_str){copy, text.length} : puna_str_of("");
}

void puna_draft_vocabulary(puna_draft *d, const puna_str *spellings, size_t count) {
    if (count > PUNA_INDEX_LIMIT)
        puna_give_up(d, PUNA_ERR_LIMIT, "the vocabulary has %zu tokens; the limit is %d", count, PUNA_INDEX_LIMIT);
    d->t->traits = puna_draft_alloc(d, count, 1);
    if (!d->t->traits) return;
    d->t->spellings = spellings;
    d->t->size = count;
    if (!puna_index_build(&d->t->ids, spellings, count)) puna_give_up_memory(d);
}

puna_token puna_vocabulary_find(const puna_tokenizer *t, const char *spelling) {
    return puna_index_find(&t->ids, puna_str_of(spelling));
}

static bool is_word(const puna_tokenizer *t, size_t token) {
    return !(t->traits[token] & (PUNA_TOKEN_CONTROL | PUNA_TOKEN_UNUSED));
}

puna_token puna_vocabulary_word(const puna_tokenizer *t, puna_str spelling) {
    const puna_token token = puna_index_find(&t->ids, spelling);
    return token >= 0 && is_word(t, (size_t)token) ? token : -1;
}

void puna_draft_words(puna_draft *d) {
    puna_tokenizer *t = d->t;
    for (size_t token = 0; token < t->size && d->status == PUNA_OK; token++)
        if (is_word(t, token) && !puna_trie_add(&t->words, t->spellings[token], (puna_token)token))
            puna_give_up_memory(d);
}

void puna_draft_byte_fallback(puna_draft *d) {
    for (unsigned byte = 0; byte < 256 && d->status == PUNA_OK; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        d->t->byte_ids[byte] = puna_vocabulary_find(d->t, spelling);
    }
}

/* Many files name only the end of a document, though the model ends its turn with one of these. */
static const char *const turn_ends[] = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eom|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<end_of_utterance>",
    "<eos>",
    "</s>",
    "<EOT>",
    "▁<EOT>",
    "[EOT]",
    "[EOS]",
    "[e~[",
    "<｜end▁of▁sentence｜>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
};

/* In Harmony <|end|> closes one message of a turn, as <|eom|> does outside Llama 4. In Gemma </s> is an HTML tag. */
static bool means_something_else(const puna_tokenizer *t, puna_token token) {
    if (puna_str_is(t->spellings[token], "<|eom|>")) return puna_vocabulary_find(t, "<|header_start|>") < 0;
    if (puna_str_is(t->spellings[token], "<|end|>"))
        return puna_vocabulary_find(t, "<|call|>") >= 0 || puna_vocabulary_find(t, "<|calls|>") >= 0;
    return puna_str_is(t->spellings[token], "</s>") && puna_vocabulary_find(t, "<eos>") >= 0;
}

void puna_draft_stops(puna_draft *d) {
    if (d->status != PUNA_OK) return;
    puna_tokenizer *t = d->t;
    if (t->eos >= 0) t->traits[t->eos] |= PUNA_TOKEN_STOP;
    for (size_t i = 0; i < PUNA_COUNT(turn_ends); i++) {
        const puna_token token = puna_vocabulary_find(t, turn_ends[i]);
        /* An ordinary token with such a spelling, as Qwen's </s> is, stays text. */
        if (token >= 0 && t->traits[token] & PUNA_TOKEN_ADDED && !means_something_else(t, token))
            t->traits[token] |= PUNA_TOKEN_STOP | PUNA_TOKEN_CONTROL;
    }
}

static void list_stops(puna_draft *d) {
    puna_tokenizer *t = d->t;
    size_t count = 0;
    for (size_t token = 0; token < t->size; token++) count += (t->traits[token] & PUNA_TOKEN_STOP) != 0;
    t->stops = puna_draft_alloc(d, count, sizeof *t->stops);
    for (size_t token = 0; t->stops && token < t->size; token++)
        if (t->traits[token] & PUNA_TOKEN_STOP) t->stops[t->n_stops++] = (puna_token)token;
}

void puna_draft_suggest(puna_draft *d, const char *cure) {
    if (!d->err || d->status == PUNA_OK || d->status == PUNA_ERR_MEMORY || strstr(d->err->message, "; ")) return;
    const size_t length = strlen(d->err->message);
    snprintf(d->err->message + length, sizeof d->err->message - length, "; %s", cure);
}

puna_status puna_draft_finish(puna_draft *d, puna_tokenizer **out) {
    if (d->status == PUNA_OK) list_stops(d);
    if (d->status == PUNA_OK) puna_draft_pieces(d);
    if (d->status != PUNA_OK) puna_tokenizer_free(d->t);
    *out = d->status == PUNA_OK ? d->t : NULL;
    return d->status;
}

void puna_tokenizer_free(puna_tokenizer *tokenizer) {
    if (!tokenizer) return;
    for (size_t i = 0; i < tokenizer->n_steps; i++) puna_regex_free(tokenizer->steps[i].regex);
    for (size_t i = 0; i < PUNA_COUNT(tokenizer->added); i++) puna_trie_free(&tokenizer->added[i]);
    puna_trie_free(&tokenizer->words);
    puna_index_free(&tokenizer->ids);
    puna_index_free(&tokenizer->merges);
    puna_arena_free(&tokenizer->arena);
    puna_free(tokenizer);
}

size_t puna_tokenizer_size(const puna_tokenizer *tokenizer) { return tokenizer->size; }
puna_token puna_tokenizer_bos(const puna_tokenizer *tokenizer) { return tokenizer->bos; }
puna_token puna_tokenizer_eos(const puna_tokenizer *tokenizer) { return tokenizer->eos; }

puna_tokens puna_tokenizer_closing(const puna_tokenizer *tokenizer) {
    const puna_affix *after = &tokenizer->after;
    return (puna_tokens){.ids = (puna_token *)after->ids, .count = after->ids[0] < 0 ? 0 : after->count};
}

const puna_token *puna_tokenizer_stops(const puna_tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->n_stops;
    return tokenizer->stops;
}

const puna_token *puna_tokenizer_suppressed(const puna_tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->n_suppressed;
    return tokenizer->suppressed;
}

bool puna_tokenizer_is_control(const puna_tokenizer *tokenizer, puna_token token) {
    return token >= 0 && (size_t)token < tokenizer->size && tokenizer->traits[token] & PUNA_TOKEN_CONTROL;
}
