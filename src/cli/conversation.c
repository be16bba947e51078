#include "cli/conversation.h"

#include <errno.h>
#include <string.h>

#include "cli/load.h"
#include "cli/remote.h"
#include "cli/reply.h"
#include "cli/text.h"
#include "engine/prompt.h"

void puna_conversation_add_typed(const puna_args *args, const char *text, puna_buf *out) {
    puna_buf typed = {0};
    puna_buf_add_text(&typed, text);
    if (args->expand_escapes) puna_text_expand_escapes(&typed);
    puna_text_add_valid(out, puna_buf_str(&typed), "the prompt", &args->console->reporter);
    out->failed |= typed.failed;
    puna_buf_free(&typed);
}

static puna_status add_message(puna_conversation *c, const char *role, puna_str content, puna_error *err) {
    json_t *message = json_pack("{s:s, s:s%}", "role", role, "content", content.data, content.length);
    return json_array_append_new(c->messages, message) == 0 ? PUNA_OK : puna_fail_memory(err);
}

/* With the files that wait, which go before the text. */
static puna_status add_question(puna_conversation *c, puna_str text, puna_error *err) {
    if (json_array_size(c->waiting) == 0) return add_message(c, "user", text, err);
    json_t *message = json_pack("{s:s, s:o}", "role", "user", "content", json_copy(c->waiting));
    json_t *words = json_pack("{s:s, s:s%}", "type", "text", "text", text.data, text.length);
    const bool failed = json_array_append_new(json_object_get(message, "content"), words) != 0 ||
                        json_array_append(c->messages, message) != 0;
    json_decref(message);
    return failed ? puna_fail_memory(err) : PUNA_OK;
}

static puna_str content_of(const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    const json_t *last_part = json_array_get(content, json_array_size(content) - 1);
    return puna_json_str(last_part ? json_object_get(last_part, "text") : content);
}

static void keep_messages(puna_conversation *c, size_t count) {
    while (json_array_size(c->messages) > count) json_array_remove(c->messages, count);
}

static puna_status check_utf8(const char *flag, const char *text, puna_error *err) {
    if (!text || puna_utf8_valid_length(puna_str_of(text)) == strlen(text)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "%s: the text is not UTF-8", flag);
}

static puna_auto_switch switch_of(const char *word) {
    return !word || strcmp(word, "auto") == 0 ? PUNA_AUTO : strcmp(word, "on") == 0 ? PUNA_ON : PUNA_OFF;
}

puna_status puna_chat_settings_read(const puna_args *args, json_t **variables, puna_chat_settings *out,
                                    puna_error *err) {
    const char *json = args->template_variables ? args->template_variables : "{}";
    PUNA_TRY(puna_json_parse(puna_str_of(json), "--chat-template-kwargs", variables, err));
    if (!json_is_object(*variables))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--chat-template-kwargs: '%.200s' is not a JSON object", json);
    const puna_int_arg preserve = args->preserve_reasoning;
    *out = (puna_chat_settings){.variables = *variables,
                                .reasoning = switch_of(args->reasoning),
                                .preserve_reasoning = !preserve.given  ? PUNA_AUTO
                                                      : preserve.value ? PUNA_ON
                                                                       : PUNA_OFF,
                                .reasoning_effort = args->reasoning_effort,
                                .budget_message = args->budget_message,
                                .has_budget = args->reasoning_budget.given && args->reasoning_budget.value >= 0,
                                .budget = args->reasoning_budget.value,
                                .skip_parsing = args->skip_chat_parsing || args->show_control_tokens};
    if (args->reasoning_format)
        puna_reasoning_format_named(puna_str_of(args->reasoning_format), &out->reasoning_format);
    PUNA_TRY(check_utf8("--reasoning-effort", args->reasoning_effort, err));
    return check_utf8("--reasoning-budget-message", args->budget_message, err);
}

static puna_status read_system_prompt(puna_conversation *c, puna_error *err) {
    const puna_source_arg source = c->args->system_prompt;
    if (!source.text) return PUNA_OK;
    puna_buf text = {0};
    puna_status status = PUNA_OK;
    if (source.is_reference)
        status = puna_text_read(source.text, &c->args->console->reporter, &text, err);
    else
        puna_conversation_add_typed(c->args, source.text, &text);
    if (status == PUNA_OK)
        status = text.failed ? puna_fail_memory(err) : add_message(c, "system", puna_buf_str(&text), err);
    puna_buf_free(&text);
    return status;
}

static puna_status choose_format(puna_conversation *c, puna_error *err) {
    const puna_args *args = c->args;
    const bool has_frame = args->chat.input_prefix || args->chat.input_suffix;
    c->is_raw = args->raw || has_frame || !c->model->chat_template;
    c->keeps_text = c->is_raw && (has_frame || c->n_stops > 0 || args->chat.waits_first);
    if (args->raw || has_frame || c->model->chat_template) return PUNA_OK;
    const puna_error *why = &c->model->template_error;
    if (c->model->template_is_broken)
        return puna_fail(err, why->status, "%s; give another with --chat-template-file, or use --raw", why->message);
    puna_log(&c->args->console->reporter, PUNA_LOG_INFO,
             "This model has no chat template, so it continues the text instead of answering it.");
    return PUNA_OK;
}

puna_status puna_conversation_open(puna_conversation *c, puna_error *err) {
    PUNA_TRY(puna_chat_settings_read(c->args, &c->variables, &c->settings, err));
    if (!(c->messages = json_array()) || !(c->waiting = json_array())) return puna_fail_memory(err);
    PUNA_TRY(read_system_prompt(c, err));
    if (c->args->chat.server) {
        puna_log(&c->args->console->reporter, PUNA_LOG_INFO, "The server's model, sampling and limits apply.");
        return puna_conversation_attach_named(c, err);
    }
    PUNA_TRY(puna_steering_read_stops(c->args, &c->stops, &c->n_stops, err));
    PUNA_TRY(puna_load_model_with_encoders(c->args, &c->model, NULL, err));
    if (puna_network_embeds(c->model->network))
        return puna_fail(
            err, PUNA_ERR_ARGUMENT,
            "this model embeds or ranks text, and generates none; use it with 'puna embed' or 'puna serve'");
    c->media.specs = c->model->media;
    c->settings.attachments = &c->media.files;
    PUNA_TRY(puna_conversation_attach_named(c, err));
    PUNA_TRY(puna_steering_read(&c->steering, c->args, c->model, &c->request, err));
    /* GBNF describes the whole reply, reasoning included. */
    c->settings.skip_parsing |= puna_steering_has_gbnf(&c->steering);
    if (puna_steering_has_gbnf(&c->steering) && c->settings.budget > 0)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "--reasoning-budget cannot cut into a --grammar; use a JSON Schema, or a budget of 0");
    return choose_format(c, err);
}

static puna_status fail_transcript(const puna_conversation *c, puna_error *err) {
    return puna_fail(err, PUNA_ERR_IO, "cannot write the conversation to %s: %s", c->args->transcript, strerror(errno));
}

puna_status puna_conversation_start(puna_conversation *c, puna_error *err) {
    if (c->model) PUNA_TRY(puna_load_replying_engine(c->args, c->model, 1, false, &c->engine, err));
    if (c->engine) PUNA_TRY(puna_prompt_cache_open(c->args, c->engine, &c->prompt_cache, err));
    if (!c->args->transcript) return PUNA_OK;
    c->transcript = fopen(c->args->transcript, "w");
    return c->transcript ? PUNA_OK : fail_transcript(c, err);
}

/* In llama-cli's format. */
static puna_status transcribe(const puna_conversation *c, const char *speaker, size_t message, puna_error *err) {
    if (!c->transcript) return PUNA_OK;
    const puna_str text = content_of(json_array_get(c->messages, message));
    fprintf(c->transcript, "%s:\n", speaker);
    fwrite(text.data, 1, text.length, c->transcript);
    fputs(puna_str_ends(text, "\n") ? "\n" : "\n\n", c->transcript);
    return fflush(c->transcript) == 0 ? PUNA_OK : fail_transcript(c, err);
}

void puna_conversation_close(puna_conversation *c) {
    if (c->transcript) fclose(c->transcript);
    puna_steering_free(&c->steering);
    puna_prompt_cache_free(c->prompt_cache);
    puna_engine_free(c->engine);
    puna_model_free(c->model);
    json_decref(c->variables);
    json_decref(c->messages);
    json_decref(c->waiting);
    puna_attachments_clear(&c->media.files);
}

static size_t system_messages(const puna_conversation *c) { return c->args->system_prompt.text ? 1 : 0; }

void puna_conversation_clear(puna_conversation *c) {
    keep_messages(c, system_messages(c));
    puna_conversation_drop_media(c);
}

/* The system prompt, and then the latest turn or all of them. Files go before their turn, unless it has markers. */
static puna_status raw_prompt(const puna_conversation *c, puna_prompt **out, puna_error *err) {
    puna_buf text = {0};
    if (system_messages(c)) {
        const puna_str system = content_of(json_array_get(c->messages, 0));
        puna_buf_add(&text, system.data, system.length);
        puna_buf_add_text(&text, "\n\n");
    }
    const size_t count = json_array_size(c->messages);
    size_t n_files = 0;
    for (size_t i = c->keeps_text ? system_messages(c) : count - 1; i < count; i++) {
        const json_t *message = json_array_get(c->messages, i);
        const puna_str turn = content_of(message);
        const bool has_markers = puna_str_find(turn, puna_str_of(PUNA_MEDIA_MARKER), 0) != SIZE_MAX;
        for (size_t part = 1; part < json_array_size(json_object_get(message, "content")); part++, n_files++)
            if (!has_markers) puna_buf_add_text(&text, PUNA_MEDIA_MARKER);
        puna_buf_add(&text, turn.data, turn.length);
    }
    const puna_attachments *all = &c->media.files;
    const puna_status status =
        text.failed ? puna_fail_memory(err)
        : n_files   ? puna_prompt_with_files(c->model, puna_buf_str(&text),
                                             &(puna_attachments){all->files + all->count - n_files, n_files}, out, err)
                    : puna_prompt_from_text(c->model, puna_buf_str(&text).data, text.length,
                                            PUNA_ADD_SPECIAL | PUNA_PARSE_SPECIAL, out, err);
    puna_buf_free(&text);
    return status;
}

static puna_status continue_text(puna_conversation *c, puna_error *err) {
    puna_prompt *prompt = NULL;
    puna_buf reply = {0};
    puna_status status = raw_prompt(c, &prompt, err);
    if (status == PUNA_OK) status = puna_reply_print(c, prompt, &reply, err);
    if (status == PUNA_OK) status = add_message(c, "assistant", puna_buf_str(&reply), err);
    puna_buf_free(&reply);
    puna_prompt_free(prompt);
    return status;
}

/* Adds the model's turn. */
static puna_status answer(puna_conversation *c, puna_error *err) {
    if (!c->model) return puna_remote_answer(c->args, c->messages, err);
    if (c->is_raw) return continue_text(c, err);
    json_t *request = json_pack("{s:o, s:O?}", "messages", json_copy(c->messages), "json_schema", c->steering.schema);
    if (!request) return puna_fail_memory(err);
    puna_chat_turn *turn;
    puna_status status = puna_chat_turn_begin(c->model->chat_template, &c->settings, request, &turn, err);
    puna_chat_reply shown;
    if (status == PUNA_OK) status = puna_reply_print_turn(c, turn, &shown, err);
    if (status == PUNA_OK && json_array_append_new(c->messages, puna_chat_reply_message(&shown)) != 0)
        status = puna_fail_memory(err);
    puna_chat_turn_free(turn);
    json_decref(request);
    return status;
}

puna_status puna_conversation_say(puna_conversation *c, puna_str text, puna_error *err) {
    const size_t before = json_array_size(c->messages);
    puna_status status = add_question(c, text, err);
    if (status == PUNA_OK) status = answer(c, err);
    if (status != PUNA_OK) keep_messages(c, before);
    puna_conversation_drop_media(c);
    PUNA_TRY(status);
    PUNA_TRY(transcribe(c, "User", before, err));
    return transcribe(c, "Assistant", before + 1, err);
}

puna_status puna_conversation_retry(puna_conversation *c, puna_error *err) {
    const size_t count = json_array_size(c->messages);
    if (count == system_messages(c)) return puna_fail(err, PUNA_ERR_ARGUMENT, "there is no reply to redo yet");
    if (json_array_size(c->waiting))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "a file waits for your next message; send that first, or /clear");
    if (c->request.seed != PUNA_RANDOM_SEED) c->request.seed++; /* the same seed would give the same reply */

    json_t *old_reply = json_incref(json_array_get(c->messages, count - 1));
    keep_messages(c, count - 1);
    const puna_status status = answer(c, err);
    if (status != PUNA_OK) json_array_append(c->messages, old_reply);
    json_decref(old_reply);
    return status == PUNA_OK ? transcribe(c, "Assistant", count - 1, err) : status;
}
