/* Runs a text through the chain of steps. */
#include <string.h>
#include <xxhash.h>

#include "tokenizer/pipeline.h"

/* Models keep offsets in 32 bits. Growth is bounded so that a file's replacements cannot fill the memory. */
enum { LONGEST_TEXT = 1 << 30, LARGEST_GROWTH = 64, FREE_GROWTH = 4096 };

void puna_chain_step(puna_draft *d, puna_step step) {
    if (d->t->n_steps == PUNA_MAX_STEPS)
        puna_give_up(d, PUNA_ERR_LIMIT, "the tokenizer has more than %d steps", PUNA_MAX_STEPS);
    if (d->status == PUNA_OK)
        d->t->steps[d->t->n_steps++] = step;
    else
        puna_regex_free(step.regex);
}

void puna_encoder_pass(puna_encoder *e, const puna_step *step, puna_str text) {
    if (text.length > 0 && e->status == PUNA_OK) step[1].run(e, step + 1, text);
}

puna_buf *puna_encoder_buffer(puna_encoder *e, const puna_step *step) {
    puna_buf *buffer = &e->rewritten[step - e->t->steps];
    puna_buf_truncate(buffer, 0);
    return buffer;
}

void puna_encoder_pass_buffer(puna_encoder *e, const puna_step *step) {
    const puna_buf *buffer = &e->rewritten[step - e->t->steps];
    if (buffer->failed) puna_give_up_memory(e);
    const size_t written = e->written[step - e->t->steps] += buffer->length;
    if (buffer->length > LONGEST_TEXT || written > LARGEST_GROWTH * e->input->text.length + FREE_GROWTH)
        puna_give_up(e, PUNA_ERR_LIMIT, "the tokenizer's replacements make this text too long");
    puna_encoder_pass(e, step, puna_buf_str(buffer));
}

void *puna_encoder_scratch(puna_encoder *e, int area, size_t count, size_t size) {
    if (count > SIZE_MAX / size || !PUNA_RESERVE(e->scratch[area].bytes, e->scratch[area].capacity, count * size))
        puna_give_up_memory(e);
    return e->status == PUNA_OK ? e->scratch[area].bytes : NULL;
}

bool puna_encoder_search(puna_encoder *e, puna_search *search) {
    if (e->status == PUNA_OK) e->status = puna_regex_next(search, &e->matcher, e->err);
    return e->status == PUNA_OK && search->found;
}

void puna_encoder_emit(puna_encoder *e, puna_token token) {
    puna_tokens *out = e->out;
    e->begun = true;
    if (token < 0) return;
    if (out->count < out->capacity || PUNA_RESERVE(out->ids, out->capacity, out->count + 1))
        out->ids[out->count++] = token;
    else
        puna_give_up_memory(e);
}

bool puna_encoder_emit_bytes(puna_encoder *e, puna_str text) {
    for (size_t i = 0; i < text.length; i++)
        if (e->t->byte_ids[(uint8_t)text.data[i]] < 0) return false;
    for (size_t i = 0; i < text.length; i++) puna_encoder_emit(e, e->t->byte_ids[(uint8_t)text.data[i]]);
    return true;
}

void puna_encoder_release(puna_encoder *e) {
    for (size_t i = 0; i < PUNA_MAX_STEPS; i++) puna_buf_free(&e->rewritten[i]);
    for (size_t i = 0; i < PUNA_SCRATCH_AREAS; i++) puna_free(e->scratch[i].bytes);
    puna_matcher_free(e->matcher);
    puna_free(e->recent);
}

/* Most words of a text have come before, so their tokens are already in the output. */
struct puna_recent_word {
    size_t first_token;
    uint8_t n_tokens, length;
    char text[54];
};

enum { BYTES_PER_RECENT_WORD = 16, MOST_RECENT_WORDS = 1 << 15 };

static void recall_word(puna_encoder *e, const puna_step *step, puna_str word) {
    if (word.length > sizeof e->recent->text) {
        puna_encoder_pass(e, step, word);
        return;
    }
    struct puna_recent_word *recent = &e->recent[XXH3_64bits(word.data, word.length) & (e->n_recent - 1)];
    if (recent->length == word.length && memcmp(recent->text, word.data, word.length) == 0) {
        for (size_t i = 0; i < recent->n_tokens; i++) puna_encoder_emit(e, e->out->ids[recent->first_token + i]);
        return;
    }
    recent->first_token = e->out->count;
    puna_encoder_pass(e, step, word);
    recent->n_tokens = (uint8_t)(e->out->count - recent->first_token);
    recent->length = (uint8_t)word.length;
    memcpy(recent->text, word.data, word.length);
    e->begun = true;
}

void puna_chain_model(puna_draft *d, puna_step step) {
    puna_chain_step(d, (puna_step){.run = recall_word});
    puna_chain_step(d, step);
}

static void emit_affix(puna_encoder *e, const puna_affix *affix) {
    if (!(e->input->flags & PUNA_ADD_SPECIAL)) return;
    for (size_t i = 0; i < affix->count; i++) puna_encoder_emit(e, affix->ids[i]);
}

puna_status puna_tokenizer_encode(const puna_tokenizer *tokenizer, const puna_text *text, puna_tokens *out,
                                  puna_error *err) {
    const size_t length = text->text.length, count_before = out->count;
    if (length > LONGEST_TEXT)
        return puna_fail(err, PUNA_ERR_LIMIT, "the text has %s; at most %s can be tokenized at once",
                         puna_size(length).text, puna_size(LONGEST_TEXT).text);

    puna_encoder e = {.t = tokenizer, .input = text, .out = out, .err = err, .n_recent = 1};
    while (e.n_recent < MOST_RECENT_WORDS && e.n_recent * BYTES_PER_RECENT_WORD < length) e.n_recent *= 2;
    e.recent = puna_calloc(e.n_recent, sizeof *e.recent);
    if (!e.recent) return puna_fail_memory(err);

    emit_affix(&e, &tokenizer->before);
    e.begun = false;
    if (length > 0) tokenizer->steps[0].run(&e, tokenizer->steps, text->text);
    emit_affix(&e, &tokenizer->after);

    puna_encoder_release(&e);
    if (e.status != PUNA_OK) out->count = count_before;
    return e.status;
}
