/* OpenAI's Responses, with nothing kept between requests. */
#include "server/media.h"
#include "server/routes.h"

/* ---- The request ---- */

typedef struct {
    json_t *messages, *tools;
    puna_buf text;
    bool dropped_tools;
} translation;

/* Leaves a string, or the text of a list of parts, in `t->text`. */
static puna_status read_text(translation *t, const json_t *item, const char *key, puna_error *err) {
    puna_buf_truncate(&t->text, 0);
    return puna_part_read_text(item, key, &t->text, err);
}

static json_t *text_of(const translation *t) { return puna_value_text(puna_buf_str(&t->text)); }

/* Reasoning, text and calls come as items of their own, but make one message. It gets no second `key`. */
static json_t *assistant_message(translation *t, const char *key) {
    json_t *last = json_array_get(t->messages, json_array_size(t->messages) - 1);
    const bool is_taken = key && (puna_field_text(last, key).length || puna_field_text(last, "content").length ||
                                  puna_field(last, "tool_calls"));
    if (puna_field_equals(last, "role", "assistant") && !is_taken) return last;
    puna_append(&t->messages, puna_part_message("assistant", json_string("")));
    return json_array_get(t->messages, json_array_size(t->messages) - 1);
}

static puna_status set_assistant_text(translation *t, const char *key, puna_error *err) {
    if (!t->text.length) return PUNA_OK;
    return json_object_set_new(assistant_message(t, key), key, text_of(t)) == 0 ? PUNA_OK : puna_fail_memory(err);
}

static puna_status read_call(translation *t, const json_t *item, puna_error *err) {
    PUNA_TRY(puna_field_require(item, "name", JSON_STRING, err));
    json_t *message = assistant_message(t, NULL);
    if (!puna_field(message, "tool_calls")) json_object_set_new(message, "tool_calls", json_array());
    json_t *call = puna_part_call(puna_field(item, "call_id"), puna_field(item, "name"), puna_field(item, "arguments"));
    return json_array_append_new(puna_field(message, "tool_calls"), call) == 0 ? PUNA_OK : puna_fail_memory(err);
}

/* From the user or a tool, either of whom may send files. */
static puna_status read_message(translation *t, const json_t *item, const char *role, const char *key,
                                puna_error *err) {
    puna_content content = {0};
    const puna_status status = puna_content_read(item, key, &content, err);
    json_t *message = puna_part_message(role, puna_content_take(&content));
    puna_put_field(&message, "tool_call_id", item, "call_id");
    puna_append(&t->messages, message);
    return status;
}

static puna_status read_item(void *user, json_t *item, puna_error *err) {
    translation *t = user;
    if (puna_field_equals(item, "type", "function_call")) return read_call(t, item, err);
    if (puna_field_equals(item, "type", "reasoning")) {
        PUNA_TRY(read_text(t, item, json_array_size(puna_field(item, "content")) ? "content" : "summary", err));
        return set_assistant_text(t, "reasoning_content", err);
    }
    if (puna_field_equals(item, "type", "function_call_output")) return read_message(t, item, "tool", "output", err);
    if (puna_field(item, "type") && !puna_field_equals(item, "type", "message"))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "items of type \"%.*s\" are not implemented",
                         PUNA_STR_ARG(puna_field_text(item, "type")));
    PUNA_TRY(puna_field_require(item, "role", JSON_STRING, err));
    if (!puna_field_equals(item, "role", "assistant"))
        return read_message(t, item, puna_field_text(item, "role").data, "content", err);
    PUNA_TRY(read_text(t, item, "content", err));
    return set_assistant_text(t, "content", err);
}

/* Codex offers tools that only OpenAI can run in every request, so refusing them would refuse Codex. */
static puna_status read_tool(void *user, json_t *tool, puna_error *err) {
    translation *t = user;
    PUNA_TRY(puna_field_require(tool, "type", JSON_STRING, err));
    if (puna_field_equals(tool, "type", "function"))
        puna_append(&t->tools, puna_part_tool(tool, "parameters"));
    else
        t->dropped_tools = true;
    return PUNA_OK;
}

static puna_status read_conversation(translation *t, const json_t *body, puna_error *err) {
    json_t *input = puna_field(body, "input");
    PUNA_TRY(read_text(t, body, "instructions", err));
    if (t->text.length) puna_append(&t->messages, puna_part_message("system", text_of(t)));
    if (json_is_string(input))
        puna_append(&t->messages, puna_part_message("user", json_incref(input)));
    else if (json_array_size(input))
        PUNA_TRY(puna_field_each(body, "input", read_item, t, err));
    else
        return puna_field_refuse("input", "a string or a list of items", err);
    return puna_field_each(body, "tools", read_tool, t, err);
}

/* The caller releases `*request`, even after a failure. Fields that mean the same in a chat pass through. */
static puna_status translate(puna_exchange *x, json_t *body, json_t **request, puna_error *err) {
    static const char *const refused[] = {"previous_response_id", "conversation", "background", "prompt", NULL};
    translation t = {.messages = json_array(), .tools = json_array()};
    const puna_status status = read_conversation(&t, body, err);
    puna_buf_free(&t.text);
    *request = json_copy(body);
    puna_put(request, "messages", t.messages);
    puna_put(request, "tools", t.tools);
    PUNA_TRY(status);
    if (json_array_size(puna_field(*request, "tools")) == 0) json_object_del(*request, "tools");
    if (t.dropped_tools) puna_note_ignored(x, "tools other than functions");
    if (puna_field_equals(body, "truncation", "auto")) puna_note_ignored(x, "truncation");
    puna_note_ignored_among(x, body, (const char *const[]){"include", "max_tool_calls", "top_logprobs", NULL});
    json_object_del(*request, "top_logprobs");

    PUNA_TRY(puna_field_int(body, "n", 1, 1, &(int32_t){0}, err));
    PUNA_TRY(puna_field_int(body, "n_cmpl", 1, 1, &(int32_t){0}, err));
    PUNA_TRY(puna_field_int(body, "max_output_tokens", 0, INT32_MAX, &(int32_t){0}, err));
    PUNA_TRY(puna_field_expect(body, "reasoning", JSON_OBJECT, err));
    PUNA_TRY(puna_field_expect(body, "text", JSON_OBJECT, err));
    puna_put_field(request, "max_tokens", body, "max_output_tokens");
    puna_put_field(request, "reasoning_effort", puna_field(body, "reasoning"), "effort");
    puna_put_field(request, "response_format", puna_field(body, "text"), "format");
    return puna_fields_refuse(body, refused, err);
}

/* ---- The reply ---- */

/* Takes the event. */
static void send_event(puna_job *job, const char *type, json_t *event) {
    if (!job->is_stream) {
        json_decref(event);
        return;
    }
    puna_put(&event, "type", json_sprintf("response.%s", type));
    puna_put(&event, "sequence_number", json_integer(job->blocks.events++));
    puna_stream_add(job->exchange, event);
}

static json_t *item_id(const puna_job *job) {
    static const char *const prefixes[] = {
        [PUNA_PART_REASONING] = "rs", [PUNA_PART_CONTENT] = "msg", [PUNA_PART_CALLS] = "fc"};
    return json_sprintf("%s%s_%d", prefixes[job->blocks.part], job->id.data + sizeof "resp" - 1, job->blocks.count);
}

/* Takes the value. */
static void send_item_event(puna_job *job, const char *type, const char *key, json_t *value) {
    json_t *event =
        json_pack("{s:o, s:i, s:o}", "item_id", item_id(job), "output_index", job->blocks.count, key, value);
    if (job->blocks.part != PUNA_PART_CALLS) puna_put(&event, "content_index", json_integer(0));
    if (puna_str_starts(puna_str_of(type), "output_text")) puna_put(&event, "logprobs", json_array());
    send_event(job, type, event);
}

static json_t *block_text(const puna_job *job) { return puna_value_text(puna_buf_str(&job->blocks.text)); }

static json_t *describe_part(const puna_job *job) {
    if (job->blocks.part == PUNA_PART_REASONING)
        return json_pack("{s:s, s:o}", "type", "reasoning_text", "text", block_text(job));
    return json_pack("{s:s, s:o, s:[], s:[]}", "type", "output_text", "text", block_text(job), "annotations",
                     "logprobs");
}

static json_t *describe_item(const puna_job *job, const puna_chat_call *call, bool is_done) {
    const bool is_cut = call ? call->state == PUNA_CALL_BROKEN : puna_choice_was_cut(job->choices);
    const char *status = !is_done ? "in_progress" : is_cut ? "incomplete" : "completed";
    if (call)
        return json_pack("{s:s, s:o, s:s, s:o, s:o, s:o}", "type", "function_call", "id", item_id(job), "status",
                         status, "call_id", puna_value_text(puna_buf_str(&call->id)), "name",
                         puna_value_text(call->tool->name), "arguments", block_text(job));
    json_t *item = job->blocks.part == PUNA_PART_REASONING
                       ? json_pack("{s:s, s:[]}", "type", "reasoning", "summary")
                       : json_pack("{s:s, s:s}", "type", "message", "role", "assistant");
    puna_put(&item, "id", item_id(job));
    puna_put(&item, "status", json_string(status));
    puna_put(&item, "content", is_done ? json_pack("[o]", describe_part(job)) : json_array());
    return item;
}

static void open_item(puna_job *job, const puna_chat_call *call) {
    send_event(job, "output_item.added",
               json_pack("{s:i, s:o}", "output_index", job->blocks.count, "item", describe_item(job, call, false)));
    if (!call) send_item_event(job, "content_part.added", "part", describe_part(job));
}

static void add_to_item(puna_job *job, puna_str text) {
    static const char *const types[] = {[PUNA_PART_REASONING] = "reasoning_text.delta",
                                        [PUNA_PART_CONTENT] = "output_text.delta",
                                        [PUNA_PART_CALLS] = "function_call_arguments.delta"};
    send_item_event(job, types[job->blocks.part], "delta", puna_value_text(text));
}

static void close_item(puna_job *job, const puna_chat_call *call) {
    if (call) {
        send_event(job, "function_call_arguments.done",
                   json_pack("{s:o, s:i, s:o, s:o}", "item_id", item_id(job), "output_index", job->blocks.count, "name",
                             puna_value_text(call->tool->name), "arguments", block_text(job)));
    } else {
        const bool is_reasoning = job->blocks.part == PUNA_PART_REASONING;
        send_item_event(job, is_reasoning ? "reasoning_text.done" : "output_text.done", "text", block_text(job));
        send_item_event(job, "content_part.done", "part", describe_part(job));
    }
    json_t *item = describe_item(job, call, true);
    send_event(job, "output_item.done", json_pack("{s:i, s:O}", "output_index", job->blocks.count, "item", item));
    puna_append(&job->blocks.closed, item);
}

static void add(puna_job *job, const puna_delta *delta) {
    static const puna_block_writer writer = {open_item, add_to_item, close_item};
    puna_blocks_write(job, &writer, delta);
}

static json_t *describe_response(const puna_job *job) {
    static const char *const repeated[] = {"instructions",        "max_output_tokens", "metadata",
                                           "parallel_tool_calls", "tool_choice",       "tools"};
    const puna_choice *choice = job->choices;
    const char *status = !choice->stop ? "in_progress" : puna_choice_was_cut(choice) ? "incomplete" : "completed";
    json_t *response = json_pack("{s:s, s:s, s:I, s:s, s:o, s:o, s:n, s:b, s:s, s:[]}", "id", job->id.data, "object",
                                 "response", "created_at", (json_int_t)job->created, "status", status, "model",
                                 puna_part_model(job->exchange->server), "output",
                                 choice->stop ? json_incref(job->blocks.closed) : json_array(), "error",
                                 "parallel_tool_calls", true, "tool_choice", "auto", "tools");
    for (size_t i = 0; i < PUNA_COUNT(repeated); i++) puna_put_field(&response, repeated[i], job->source, repeated[i]);
    puna_put(&response, "incomplete_details",
             puna_choice_was_cut(choice) ? json_pack("{s:s}", "reason", "max_output_tokens") : json_null());
    if (!choice->stop) return response;
    const puna_usage usage = puna_job_usage(job);
    puna_put(&response, "usage",
             json_pack("{s:I, s:I, s:I, s:{s:I}, s:{s:i}}", "input_tokens", usage.prompt, "output_tokens",
                       usage.generated, "total_tokens", usage.prompt + usage.generated, "input_tokens_details",
                       "cached_tokens", usage.cached, "output_tokens_details", "reasoning_tokens",
                       choice->reasoning_tokens));
    return response;
}

static void send_response(puna_job *job, const char *type) {
    send_event(job, type, json_pack("{s:o}", "response", describe_response(job)));
}

static void begin(puna_job *job) {
    send_response(job, "created");
    send_response(job, "in_progress");
}

static void end(puna_job *job) { send_response(job, puna_choice_was_cut(job->choices) ? "incomplete" : "completed"); }

static json_t *whole(puna_job *job, const puna_delta *deltas) {
    add(job, deltas);
    return describe_response(job);
}

puna_status puna_responses_create(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {"resp_", begin, add, end, whole, false, true};
    json_t *request;
    puna_status status = translate(x, body, &request, err);
    if (status == PUNA_OK) status = puna_job_for_chat(x, &dialect, request, err);
    if (status == PUNA_OK) x->job->source = json_incref(body);
    json_decref(request);
    return status;
}

puna_status puna_responses_count(puna_exchange *x, json_t *body, puna_error *err) {
    json_t *request;
    puna_status status = translate(x, body, &request, err);
    if (status == PUNA_OK) status = puna_chat_count_tokens(x, request, err);
    json_decref(request);
    return status;
}
