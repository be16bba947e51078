/* The prompts of a model that embeds. */
#include <string.h>

#include "engine/embedding.h"
#include "engine/shift.h"

static puna_status add_text(const puna_model *model, puna_str text, unsigned flags, puna_prompt *prompt,
                            puna_error *err) {
    return puna_tokenizer_encode(model->tokenizer, &(puna_text){.text = text, .flags = flags}, &prompt->tokens, err);
}

puna_status puna_prompt_of_input(const puna_model *model, puna_str text, puna_prompt *prompt, puna_error *err) {
    prompt->closing_tokens = puna_tokenizer_closing(model->tokenizer).count;
    return add_text(model, text, PUNA_ADD_SPECIAL | PUNA_PARSE_SPECIAL, prompt, err);
}

enum { MOST_SLOTS = 8 };

/* A template has "{query}" and "{document}" where the texts go. */
static puna_status fill_template(const puna_model *model, puna_str template, puna_str query, puna_str document,
                                 puna_prompt *prompt, puna_error *err) {
    puna_span literal[MOST_SLOTS];
    puna_text text = {.flags = PUNA_PARSE_SPECIAL, .literal = literal};
    puna_str ending = template;
    for (size_t at = 0; at < template.length;) {
        const puna_str rest = {template.data + at, template.length - at};
        const bool is_query = puna_str_starts(rest, "{query}");
        if (text.n_literal == MOST_SLOTS || (!is_query && !puna_str_starts(rest, "{document}"))) {
            puna_buf_add(&prompt->text, &template.data[at++], 1);
            continue;
        }
        const puna_str filling = is_query ? query : document;
        if (filling.length)
            literal[text.n_literal++] = (puna_span){prompt->text.length, prompt->text.length + filling.length};
        puna_buf_add(&prompt->text, filling.data, filling.length);
        at += strlen(is_query ? "{query}" : "{document}");
        ending = (puna_str){template.data + at, template.length - at};
    }
    if (prompt->text.failed) return puna_fail_memory(err);
    PUNA_TRY(add_text(model, ending, PUNA_PARSE_SPECIAL, prompt, err));
    prompt->closing_tokens = prompt->tokens.count;
    prompt->tokens.count = 0;
    text.text = puna_buf_str(&prompt->text);
    return puna_tokenizer_encode(model->tokenizer, &text, &prompt->tokens, err);
}

puna_status puna_prompt_of_pair(const puna_model *model, puna_str query, puna_str document, puna_prompt *prompt,
                                puna_error *err) {
    puna_str template = {0};
    PUNA_TRY(puna_metadata_string(model->network->metadata, "tokenizer.chat_template.rerank", &template, err));
    if (template.length) return fill_template(model, template, query, document, prompt, err);

    const puna_tokens closing = puna_tokenizer_closing(model->tokenizer);
    PUNA_TRY(add_text(model, query, PUNA_ADD_SPECIAL, prompt, err));
    /* BERT has [SEP] between the texts, and RoBERTa </s></s>. */
    if (closing.count && puna_str_is(puna_tokenizer_piece(model->tokenizer, closing.ids[0]), "</s>"))
        PUNA_TRY(puna_tokens_add(&prompt->tokens, closing.ids, closing.count, err));
    prompt->second_text = prompt->tokens.count;
    prompt->closing_tokens = closing.count;
    PUNA_TRY(add_text(model, document, 0, prompt, err));
    return puna_tokens_add(&prompt->tokens, closing.ids, closing.count, err);
}

void puna_prompt_truncate(puna_prompt *prompt, size_t length) {
    puna_tokens *tokens = &prompt->tokens;
    const size_t kept = prompt->closing_tokens;
    if (tokens->count <= length || length <= prompt->second_text + kept) return;
    memmove(tokens->ids + length - kept, tokens->ids + tokens->count - kept, kept * sizeof *tokens->ids);
    tokens->count = length;
}
