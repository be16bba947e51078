/* The ways to make a prompt. */
#include "engine/prompt.h"

#include <string.h>

#include "chat/messages.h"
#include "engine/model.h"
#include "media/reader.h"

/* Moves a prompt to the heap, or clears it if making it failed. */
static puna_status hand_over(puna_prompt *prompt, puna_status status, puna_prompt **out, puna_error *err) {
    *out = status == PUNA_OK && !prompt->text.failed ? puna_malloc(1, sizeof **out) : NULL;
    if (!*out) {
        puna_prompt_clear(prompt);
        return status == PUNA_OK ? puna_fail_memory(err) : status;
    }
    **out = *prompt;
    return PUNA_OK;
}

static puna_status fill_from_text(const puna_model *model, const puna_text *text, puna_prompt *prompt,
                                  puna_error *err) {
    if (text->flags & ~(unsigned)(PUNA_ADD_SPECIAL | PUNA_PARSE_SPECIAL))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown prompt flags 0x%x", text->flags);
    puna_buf_add(&prompt->text, text->text.data, text->text.length);
    return puna_tokenizer_encode(model->tokenizer, text, &prompt->tokens, err);
}

puna_status puna_prompt_from_text(const puna_model *model, const char *text, size_t length, unsigned flags,
                                  puna_prompt **out, puna_error *err) {
    puna_prompt prompt = {0};
    const puna_text source = {.text = {length ? text : "", length}, .flags = flags};
    return hand_over(&prompt, fill_from_text(model, &source, &prompt, err), out, err);
}

puna_status puna_prompt_with_files(const puna_model *model, puna_str text, const puna_attachments *files,
                                   puna_prompt **out, puna_error *err) {
    puna_prompt prompt = {0};
    const puna_text source = {.text = text, .flags = PUNA_ADD_SPECIAL};
    return hand_over(&prompt, puna_attachments_encode(files, model->tokenizer, &source, &prompt, err), out, err);
}

static puna_status fill_from_tokens(const puna_model *model, const puna_token *tokens, size_t count,
                                    puna_prompt *prompt, puna_error *err) {
    PUNA_TRY(puna_model_check_tokens(model, tokens, count, err));
    if (count == 0) return PUNA_OK;
    if (!PUNA_RESERVE(prompt->tokens.ids, prompt->tokens.capacity, count)) return puna_fail_memory(err);
    memcpy(prompt->tokens.ids, tokens, count * sizeof *tokens);
    prompt->tokens.count = count;

    puna_detokenizer state = {.show_control = true, .at_start = true};
    for (size_t i = 0; i < count; i++) puna_detokenize(model->tokenizer, &state, tokens[i], &prompt->text);
    puna_detokenize_end(&state, &prompt->text);
    return PUNA_OK;
}

puna_status puna_prompt_from_tokens(const puna_model *model, const puna_token *tokens, size_t count, puna_prompt **out,
                                    puna_error *err) {
    puna_prompt prompt = {0};
    return hand_over(&prompt, fill_from_tokens(model, tokens, count, &prompt, err), out, err);
}

static puna_status apply_template(const puna_chat_template *chat_template, const json_t *variables,
                                  puna_media_reader *reader, puna_prompt *prompt, puna_error *err) {
    PUNA_TRY(puna_chat_validate(variables, err));
    PUNA_TRY(puna_media_read_messages(reader, json_object_get(variables, "messages"), err));
    puna_jinja_output rendered;
    PUNA_TRY(puna_attachments_render(&reader->files, chat_template, puna_chat_template_format(chat_template, variables),
                                     variables, &rendered, err));
    prompt->opens_turn = puna_chat_ends_with_user(variables);
    const puna_status status = puna_attachments_tokenize(&reader->files, chat_template, &rendered, prompt, err);
    puna_jinja_output_free(&rendered);
    return status;
}

static puna_status fill_from_chat(const puna_model *model, const char *chat_json, puna_prompt *prompt,
                                  puna_error *err) {
    if (!chat_json) return puna_fail(err, PUNA_ERR_ARGUMENT, "no chat was given");
    if (!model->chat_template) return puna_fail(err, model->template_error.status, "%s", model->template_error.message);
    json_t *variables;
    PUNA_TRY(puna_json_parse(puna_str_of(chat_json), "the chat", &variables, err));
    puna_media_reader reader = {.specs = model->media};
    const puna_status status = apply_template(model->chat_template, variables, &reader, prompt, err);
    puna_attachments_clear(&reader.files);
    json_decref(variables);
    return status;
}

puna_status puna_prompt_from_chat(const puna_model *model, const char *chat_json, puna_prompt **out, puna_error *err) {
    puna_prompt prompt = {0};
    return hand_over(&prompt, fill_from_chat(model, chat_json, &prompt, err), out, err);
}

const puna_token *puna_prompt_tokens(const puna_prompt *prompt, size_t *count) {
    if (count) *count = prompt->tokens.count;
    return prompt->tokens.ids;
}

const char *puna_prompt_text(const puna_prompt *prompt, size_t *length) {
    if (length) *length = prompt->text.length;
    return puna_buf_str(&prompt->text).data;
}

void puna_prompt_free(puna_prompt *prompt) {
    if (!prompt) return;
    puna_prompt_clear(prompt);
    puna_free(prompt);
}
