/* Anthropic's messages. */
#include <string.h>

#include "server/media.h"
#include "server/routes.h"

/* ---- The request ---- */

typedef struct {
    json_t *messages, *tools;
    puna_content content; /* this and the rest are of the message being read */
    puna_buf thinking;
    json_t *calls;
} translation;

static puna_status read_result(translation *t, const json_t *block, puna_error *err) {
    PUNA_TRY(puna_field_require(block, "tool_use_id", JSON_STRING, err));
    puna_content content = {0};
    const puna_status status = puna_content_read(block, "content", &content, err);
    json_t *message = puna_part_message("tool", puna_content_take(&content));
    puna_put_field(&message, "tool_call_id", block, "tool_use_id");
    puna_append(&t->messages, message);
    return status;
}

static puna_status read_block(void *user, json_t *block, puna_error *err) {
    translation *t = user;
    if (puna_field_equals(block, "type", "tool_result")) return read_result(t, block, err);
    if (puna_field_equals(block, "type", "redacted_thinking")) return PUNA_OK; /* only Anthropic can read it */
    if (puna_field_equals(block, "type", "thinking")) return puna_part_read_text(block, "thinking", &t->thinking, err);
    if (!puna_field_equals(block, "type", "tool_use")) return puna_content_add(&t->content, block, err);
    PUNA_TRY(puna_field_require(block, "name", JSON_STRING, err));
    puna_append(&t->calls,
                puna_part_call(puna_field(block, "id"), puna_field(block, "name"), puna_field(block, "input")));
    return PUNA_OK;
}

static puna_status read_message(void *user, json_t *given, puna_error *err) {
    translation *t = user;
    PUNA_TRY(puna_field_require(given, "role", JSON_STRING, err));
    const size_t before = json_array_size(t->messages);
    puna_buf_truncate(&t->thinking, 0);
    json_array_clear(t->calls);
    if (json_is_string(puna_field(given, "content"))) {
        PUNA_TRY(puna_part_read_text(given, "content", &t->content.text, err));
    } else {
        PUNA_TRY(puna_field_require(given, "content", JSON_ARRAY, err));
        PUNA_TRY(puna_field_each(given, "content", read_block, t, err));
    }
    if (!t->calls) return puna_fail_memory(err);
    const bool is_empty = !t->content.text.length && !t->content.parts;
    if (json_array_size(t->messages) > before && is_empty) return PUNA_OK; /* it held only results */
    json_t *message = puna_part_message(puna_field_text(given, "role").data, puna_content_take(&t->content));
    if (t->thinking.length) puna_put(&message, "reasoning_content", puna_value_text(puna_buf_str(&t->thinking)));
    if (json_array_size(t->calls)) puna_put(&message, "tool_calls", json_copy(t->calls));
    puna_append(&t->messages, message);
    return PUNA_OK;
}

static puna_status read_tool(void *user, json_t *tool, puna_error *err) {
    translation *t = user;
    PUNA_TRY(puna_field_require(tool, "name", JSON_STRING, err));
    if (puna_field(tool, "type") && !puna_field_equals(tool, "type", "custom"))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "tools of type \"%.*s\" are not implemented",
                         PUNA_STR_ARG(puna_field_text(tool, "type")));
    puna_append(&t->tools, puna_part_tool(tool, "input_schema"));
    return PUNA_OK;
}

/* Claude Code starts its system prompt with a checksum that changes on every turn, which would defeat the cache. */
static void steady_billing_header(puna_buf *system) {
    enum { CHECKSUM_BYTES = 5 };
    if (!puna_str_starts(puna_buf_str(system), "x-anthropic-billing-header:")) return;
    char *checksum = strstr(system->data, "cch=");
    if (!checksum || checksum > system->data + strcspn(system->data, "\n")) return;
    checksum += strlen("cch=");
    if (strcspn(checksum, ";\n") == CHECKSUM_BYTES) memset(checksum, '0', CHECKSUM_BYTES);
}

static puna_status read_conversation(translation *t, const json_t *body, puna_error *err) {
    PUNA_TRY(puna_field_require(body, "messages", JSON_ARRAY, err));
    if (json_array_size(puna_field(body, "messages")) == 0)
        return puna_field_refuse("messages", "a list of one or more", err);
    PUNA_TRY(puna_part_read_text(body, "system", &t->content.text, err));
    steady_billing_header(&t->content.text);
    if (t->content.text.length) puna_append(&t->messages, puna_part_message("system", puna_content_take(&t->content)));
    PUNA_TRY(puna_field_each(body, "messages", read_message, t, err));
    return puna_field_each(body, "tools", read_tool, t, err);
}

static puna_status read_tool_choice(const json_t *body, json_t **request, puna_error *err) {
    const json_t *choice = puna_field(body, "tool_choice");
    bool is_single = false;
    PUNA_TRY(puna_field_flag(choice, "disable_parallel_tool_use", &is_single, err));
    if (is_single) puna_put(request, "parallel_tool_calls", json_false());
    if (puna_field_equals(choice, "type", "tool") && json_is_string(puna_field(choice, "name")))
        puna_put(request, "tool_choice", puna_part_tool(choice, ""));
    else if (puna_field_equals(choice, "type", "any"))
        puna_put(request, "tool_choice", json_string("required"));
    else if (puna_field_equals(choice, "type", "none"))
        puna_put(request, "tool_choice", json_string("none"));
    else if (choice && !puna_field_equals(choice, "type", "auto"))
        return puna_field_refuse("tool_choice", "of type \"auto\", \"any\", \"none\", or \"tool\" with a \"name\"",
                                 err);
    return PUNA_OK;
}

static puna_status read_output_settings(const json_t *body, json_t **request, puna_error *err) {
    const json_t *thinking = puna_field(body, "thinking"), *output = puna_field(body, "output_config");
    const bool is_off = puna_field_equals(thinking, "type", "disabled");
    if (is_off || puna_field_equals(thinking, "type", "enabled"))
        puna_put(request, "chat_template_kwargs", json_pack("{s:b}", "enable_thinking", !is_off));
    else if (thinking && !puna_field_equals(thinking, "type", "adaptive"))
        return puna_field_refuse("thinking.type", "\"enabled\", \"disabled\" or \"adaptive\"", err);
    PUNA_TRY(puna_field_int(thinking, "budget_tokens", 0, INT32_MAX, &(int32_t){0}, err));
    puna_put_field(request, "reasoning_budget_tokens", thinking, "budget_tokens");

    PUNA_TRY(puna_field_expect(body, "output_config", JSON_OBJECT, err));
    PUNA_TRY(puna_field_expect(output, "effort", JSON_STRING, err));
    puna_put_field(request, "reasoning_effort", output, "effort");
    const json_t *format =
        puna_field(output, "format") ? puna_field(output, "format") : puna_field(body, "output_format");
    if (format && !puna_field(format, "schema")) return puna_field_refuse("output_config.format.schema", "given", err);
    puna_put_field(request, "json_schema", format, "schema");
    return PUNA_OK;
}

/* The caller releases `*request`, even after a failure. */
static puna_status translate(puna_exchange *x, const json_t *body, json_t **request, puna_error *err) {
    static const char *const same[] = {"max_tokens", "temperature", "top_p", "top_k", "stream", "chat_template_kwargs"};
    translation t = {.messages = json_array(), .tools = json_array(), .calls = json_array()};
    const puna_status status = read_conversation(&t, body, err);
    puna_content_clear(&t.content);
    puna_buf_free(&t.thinking);
    json_decref(t.calls);
    *request = json_pack("{s:o, s:o, s:i}", "messages", t.messages, "tools", t.tools, "max_tokens", 4096);
    PUNA_TRY(status);
    if (json_array_size(puna_field(*request, "tools")) == 0) json_object_del(*request, "tools");
    PUNA_TRY(read_tool_choice(body, request, err));
    PUNA_TRY(read_output_settings(body, request, err));
    for (size_t i = 0; i < PUNA_COUNT(same); i++) puna_put_field(request, same[i], body, same[i]);
    PUNA_TRY(puna_field_expect(body, "stop_sequences", JSON_ARRAY, err));
    puna_put_field(request, "stop", body, "stop_sequences");
    puna_note_ignored_among(x, body, (const char *const[]){"context_management", NULL});
    return puna_fields_refuse(body, (const char *const[]){"mcp_servers", "container", NULL}, err);
}

/* ---- The reply ---- */

static json_t *describe_block(const puna_job *job, const puna_chat_call *call, bool is_whole) {
    if (call)
        return json_pack("{s:s, s:o, s:o, s:o}", "type", "tool_use", "id", puna_value_text(puna_buf_str(&call->id)),
                         "name", puna_value_text(call->tool->name), "input",
                         is_whole ? puna_part_arguments(call) : json_object());
    json_t *text = puna_value_text(puna_buf_str(&job->blocks.text));
    if (job->blocks.part == PUNA_PART_CONTENT) return json_pack("{s:s, s:o}", "type", "text", "text", text);
    return json_pack("{s:s, s:o, s:s}", "type", "thinking", "thinking", text, "signature", "");
}

/* Takes the value. The key is NULL if there is none. */
static void send_block_event(puna_job *job, const char *type, const char *key, json_t *value) {
    json_t *event = json_pack("{s:s, s:i}", "type", type, "index", job->blocks.count);
    if (key) puna_put(&event, key, value);
    puna_stream_add(job->exchange, event);
}

static void open_block(puna_job *job, const puna_chat_call *call) {
    if (job->is_stream) send_block_event(job, "content_block_start", "content_block", describe_block(job, call, false));
}

static void add_to_block(puna_job *job, puna_str text) {
    static const char *const names[][2] = {[PUNA_PART_REASONING] = {"thinking_delta", "thinking"},
                                           [PUNA_PART_CONTENT] = {"text_delta", "text"},
                                           [PUNA_PART_CALLS] = {"input_json_delta", "partial_json"}};
    const char *const *name = names[job->blocks.part];
    if (job->is_stream)
        send_block_event(job, "content_block_delta", "delta",
                         json_pack("{s:s, s:o}", "type", name[0], name[1], puna_value_text(text)));
}

static void close_block(puna_job *job, const puna_chat_call *call) {
    if (!job->is_stream) {
        puna_append(&job->blocks.closed, describe_block(job, call, true));
        return;
    }
    if (job->blocks.part == PUNA_PART_REASONING)
        send_block_event(job, "content_block_delta", "delta",
                         json_pack("{s:s, s:s}", "type", "signature_delta", "signature", ""));
    send_block_event(job, "content_block_stop", NULL, NULL);
}

static void add(puna_job *job, const puna_delta *delta) {
    static const puna_block_writer writer = {open_block, add_to_block, close_block};
    puna_blocks_write(job, &writer, delta);
}

static json_t *describe_stop(const puna_choice *choice) {
    const char *reason = !choice->stop                    ? NULL
                         : puna_choice_was_cut(choice)    ? "max_tokens"
                         : choice->stop == PUNA_STOP_WORD ? "stop_sequence"
                         : puna_choice_has_call(choice)   ? "tool_use"
                                                          : "end_turn";
    return json_pack("{s:s?, s:o}", "stop_reason", reason, "stop_sequence",
                     choice->stop == PUNA_STOP_WORD ? puna_value_text(choice->stop_word) : json_null());
}

static json_t *describe_usage(const puna_job *job) {
    const puna_usage usage = puna_job_usage(job);
    return json_pack("{s:I, s:I, s:I}", "input_tokens", usage.prompt - usage.cached, "cache_read_input_tokens",
                     usage.cached, "output_tokens", usage.generated);
}

/* Takes the content. */
static json_t *describe_message(const puna_job *job, json_t *content) {
    json_t *message =
        json_pack("{s:s, s:s, s:s, s:o, s:o, s:o}", "id", job->id.data, "type", "message", "role", "assistant", "model",
                  puna_part_model(job->exchange->server), "content", content, "usage", describe_usage(job));
    if (json_object_update_new(message, describe_stop(job->choices)) != 0) puna_put(&message, "", NULL);
    return message;
}

static void begin(puna_job *job) {
    puna_stream_add(job->exchange,
                    json_pack("{s:s, s:o}", "type", "message_start", "message", describe_message(job, json_array())));
}

static void end(puna_job *job) {
    puna_stream_add(job->exchange, json_pack("{s:s, s:o, s:o}", "type", "message_delta", "delta",
                                             describe_stop(job->choices), "usage", describe_usage(job)));
    puna_stream_add(job->exchange, json_pack("{s:s}", "type", "message_stop"));
}

static json_t *whole(puna_job *job, const puna_delta *deltas) {
    add(job, deltas);
    return describe_message(job, json_incref(job->blocks.closed));
}

puna_status puna_anthropic_messages(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {"msg_", begin, add, end, whole, false, true};
    json_t *request;
    puna_status status = translate(x, body, &request, err);
    if (status == PUNA_OK) status = puna_job_for_chat(x, &dialect, request, err);
    json_decref(request);
    return status;
}

puna_status puna_anthropic_count(puna_exchange *x, json_t *body, puna_error *err) {
    json_t *request;
    puna_status status = translate(x, body, &request, err);
    if (status == PUNA_OK) status = puna_chat_count_tokens(x, request, err);
    json_decref(request);
    return status;
}
