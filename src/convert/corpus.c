#include "convert/corpus.h"

#include <string.h>

puna_status puna_corpus_from_text(const puna_model *model, puna_str text, puna_corpus_options options, puna_corpus *out,
                                  puna_error *err) {
    puna_tokens tokens = {0};
    const puna_text input = {.text = text,
                             .flags = PUNA_ADD_SPECIAL | (options.parse_special ? PUNA_PARSE_SPECIAL : 0u)};
    const puna_status status = puna_tokenizer_encode(model->tokenizer, &input, &tokens, err);
    *out = (puna_corpus){.tokens = tokens.ids, .chunk_size = options.chunk_size};
    PUNA_TRY(status);
    const size_t size = (size_t)options.chunk_size, skipped = (size_t)options.skipped_chunks,
                 whole = tokens.count / size;
    if (whole <= skipped)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "the text has %zu tokens, but needs at least %zu; give a longer text or a smaller -c",
                         tokens.count, (skipped + 1) * size);
    out->n_chunks =
        (int32_t)PUNA_MIN(whole - skipped, options.most_chunks > 0 ? (size_t)options.most_chunks : INT32_MAX);
    memmove(tokens.ids, tokens.ids + skipped * size, (size_t)out->n_chunks * size * sizeof *tokens.ids);
    return PUNA_OK;
}

/* If the model starts a text with BOS, that takes the place of each chunk's first token. */
static puna_status make_prompt(const puna_model *model, const puna_token *chunk, size_t size, puna_prompt **out,
                               puna_error *err) {
    puna_tokens tokens = {0};
    puna_status status = puna_tokenizer_encode(
        model->tokenizer, &(puna_text){.text = puna_str_of(""), .flags = PUNA_ADD_SPECIAL}, &tokens, err);
    const size_t kept = tokens.count && tokens.ids[0] == puna_tokenizer_bos(model->tokenizer);
    if (status == PUNA_OK && !PUNA_RESERVE(tokens.ids, tokens.capacity, size)) status = puna_fail_memory(err);
    if (status == PUNA_OK) {
        memcpy(tokens.ids + kept, chunk + kept, (size - kept) * sizeof *chunk);
        status = puna_prompt_from_tokens(model, tokens.ids, size, out, err);
    }
    puna_free(tokens.ids);
    return status;
}

puna_status puna_corpus_run(const puna_corpus *corpus, int32_t chunk, const puna_model *model, puna_engine *engine,
                            puna_logit_sink sink, puna_error *err) {
    const puna_token *tokens = corpus->tokens + (size_t)chunk * (size_t)corpus->chunk_size;
    const int32_t first = puna_corpus_first_scored(corpus);
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.max_tokens = 0;
    options.logits = PUNA_LOGITS_ALL;
    options.reuse_prefix = false;
    puna_prompt *prompt = NULL;
    puna_request_id id;
    PUNA_TRY(make_prompt(model, tokens, (size_t)corpus->chunk_size, &prompt, err));
    puna_status status = puna_submit_with(
        engine, prompt, &options, (puna_request_extras){.first_logits = sink.runs_every_token ? 0 : first}, &id, err);
    puna_prompt_free(prompt);
    PUNA_TRY(status);

    for (const puna_event *event; (event = puna_next_event(engine));) {
        if (status != PUNA_OK) continue;
        const int32_t at = event->position;
        if (event->kind == PUNA_EVENT_LOGITS && sink.take && at >= first && at + 1 < corpus->chunk_size)
            status = sink.take(sink.user, event->logits, tokens[at + 1], err);
        if (event->kind == PUNA_EVENT_END && event->reason == PUNA_END_ERROR)
            status = puna_fail(err, event->error->status, "%s", event->error->message);
        if (status != PUNA_OK) puna_cancel(engine, id);
    }
    return status;
}
