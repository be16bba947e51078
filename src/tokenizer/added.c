/* Finds added tokens in a text: the leftmost first, and there the longest. */
#include <utf8proc.h>

#include "tokenizer/pipeline.h"

enum { AS_TYPED, AS_NORMALIZED };

/* `found` lies in the encoder's input. */
static bool overlaps_literal(const puna_text *input, puna_str found) {
    const size_t start = (size_t)(found.data - input->text.data);
    size_t low = 0, high = input->n_literal;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (input->literal[middle].end <= start)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < input->n_literal && input->literal[low].start < start + found.length; low++)
        if (input->literal[low].end > input->literal[low].start) return true;
    return false;
}

static bool is_word_character(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           character == 0x200c || character == 0x200d;
}

static bool may_take(const puna_encoder *e, puna_token token, puna_str text, size_t start, size_t end) {
    const uint8_t traits = e->t->traits[token];
    if (traits & PUNA_TOKEN_CONTROL &&
        (!(e->input->flags & PUNA_PARSE_SPECIAL) || overlaps_literal(e->input, puna_str_part(text, start, end))))
        return false;
    if (!(traits & PUNA_TOKEN_WHOLE_WORD)) return true;
    return !(start > 0 && is_word_character(puna_utf8_previous(text, &start))) &&
           !(end < text.length && is_word_character(puna_utf8_next(text, &end)));
}

/* Its length is zero if no token starts at `at`. */
static puna_trie_match token_at(const puna_encoder *e, const puna_trie *trie, puna_str text, size_t at) {
    puna_trie_match match = {0}, longest = {0};
    while (puna_trie_next(trie, puna_str_part(text, at, text.length), &match))
        if (may_take(e, match.token, text, at, at + match.length)) longest = match;
    return longest;
}

static void pass_valid(puna_encoder *e, const puna_step *step, puna_str text) {
    if (step->option == AS_NORMALIZED || puna_utf8_valid_length(text) == text.length) {
        puna_encoder_pass(e, step, text);
    } else {
        puna_utf8_repair(text, false, puna_encoder_buffer(e, step));
        puna_encoder_pass_buffer(e, step);
    }
}

static void cut_added_tokens(puna_encoder *e, const puna_step *step, puna_str text) {
    const puna_trie *trie = &e->t->added[step->option];
    size_t done = 0;
    for (size_t at = 0; at < text.length;) {
        const bool promising = trie->first_bytes[(uint8_t)text.data[at]];
        const puna_trie_match match = promising ? token_at(e, trie, text, at) : (puna_trie_match){0};
        if (match.length == 0) {
            at++;
            continue;
        }
        const uint8_t traits = e->t->traits[match.token];
        const puna_str before = puna_str_part(text, done, at),
                       after = puna_str_part(text, at + match.length, text.length);
        pass_valid(e, step, traits & PUNA_TOKEN_STRIPS_BEFORE ? puna_utf8_trim_end(before) : before);
        puna_encoder_emit(e, match.token);
        done = at = text.length - (traits & PUNA_TOKEN_STRIPS_AFTER ? puna_utf8_trim_start(after) : after).length;
    }
    pass_valid(e, step, puna_str_part(text, done, text.length));
}

/* Control tokens are always looked for as typed: only there is it known who wrote them, and no normalizer can then
 * make one out of a look-alike. */
static bool is_sought(const puna_tokenizer *t, size_t token, size_t stage) {
    const uint8_t traits = t->traits[token];
    const bool normalized = traits & PUNA_TOKEN_NORMALIZED && !(traits & PUNA_TOKEN_CONTROL);
    return traits & PUNA_TOKEN_ADDED && normalized == (stage == AS_NORMALIZED);
}

void puna_chain_added_tokens(puna_draft *d) {
    puna_tokenizer *t = d->t;
    for (size_t token = 0; token < t->size && d->status == PUNA_OK; token++)
        if (is_sought(t, token, AS_TYPED) &&
            !puna_trie_add(&t->added[AS_TYPED], t->spellings[token], (puna_token)token))
            puna_give_up_memory(d);
    puna_chain_step(d, (puna_step){.run = cut_added_tokens, .option = AS_TYPED});
}

static void keep_text(puna_encoder *e, const puna_step *step, puna_str text) {
    puna_buf_add(puna_encoder_buffer(e, step), text.data, text.length);
}

/* Sends a token's spelling through the normalizers, to the step `last`, which keeps it. */
static void add_normalized(puna_draft *d, const puna_step *last, puna_token token) {
    const puna_text input = {.text = d->t->spellings[token]};
    puna_encoder e = {.t = d->t, .input = &input, .err = d->err};
    const puna_buf *normalized = puna_encoder_buffer(&e, last);
    const puna_step *first = d->t->steps;
    while (first->run != cut_added_tokens) first++;
    puna_encoder_pass(&e, first, input.text);
    d->status = e.status;
    if (normalized->failed || !puna_trie_add(&d->t->added[AS_NORMALIZED], puna_buf_str(normalized), token))
        puna_give_up_memory(d);
    puna_encoder_release(&e);
}

void puna_chain_normalized_tokens(puna_draft *d) {
    puna_tokenizer *t = d->t;
    puna_chain_step(d, (puna_step){.run = keep_text, .option = AS_NORMALIZED});
    if (d->status != PUNA_OK) return;
    puna_step *last = &t->steps[t->n_steps - 1];
    for (size_t token = 0; token < t->size && d->status == PUNA_OK; token++)
        if (is_sought(t, token, AS_NORMALIZED)) add_normalized(d, last, (puna_token)token);
    last->run = cut_added_tokens;
}
