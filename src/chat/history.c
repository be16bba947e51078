#include "chat/history.h"

#include <string.h>
#include <xxhash.h>

#include "base/calendar.h"
#include "chat/attachments.h"
#include "chat/literal.h"
#include "chat/parser.h"

/* A failed allocation is noted in `failed`, and the work goes on with NULLs, which Jansson accepts. */
typedef struct {
    const puna_chat_format *format;
    const puna_template_traits *traits;
    json_t *messages;
    json_t *calls;     /* of the latest assistant message */
    json_t *postponed; /* those of them that are not in `messages` yet */
    size_t n_results, n_calls;
    bool last_is_recast, failed;
} history;

static puna_str text_of(const json_t *object, const char *key) { return puna_json_str(json_object_get(object, key)); }
static bool has_role(const json_t *message, const char *role) { return puna_str_is(text_of(message, "role"), role); }

static void set(history *h, json_t *object, const char *key, json_t *value) {
    h->failed |= json_object_set_new(object, key, value) != 0;
}

static void push(history *h, json_t *list, json_t *item) { h->failed |= json_array_append_new(list, item) != 0; }

/* Releases the buffer. The text may hold the marks of a template's own, which are not UTF-8. */
static json_t *string_from(puna_buf *text) {
    json_t *string = text->failed ? NULL : json_stringn_nocheck(puna_buf_str(text).data, text->length);
    puna_buf_free(text);
    return string;
}

static void add_str(puna_buf *out, puna_str text) { puna_buf_add(out, text.data, text.length); }

/* ---- Content ---- */

static bool is_parts(const json_t *content) {
    for (size_t i = 0; i < json_array_size(content); i++)
        if (!json_is_string(json_object_get(json_array_get(content, i), "type"))) return false;
    return json_is_array(content);
}

static bool is_thinking(const json_t *part) { return puna_str_is(text_of(part, "type"), "thinking"); }

void puna_chat_content_text(const json_t *message, puna_buf *out) {
    const json_t *content = json_object_get(message, "content");
    if (!is_parts(content)) {
        if (json_is_object(content) || json_is_array(content)) puna_chat_write_json(content, out);
        add_str(out, puna_json_str(content));
        return;
    }
    bool follows_text = false;
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (is_thinking(part)) continue;
        const bool is_file = puna_is_attachment_part(part);
        if (is_file) puna_buf_add_text(out, PUNA_JINJA_OWN_START PUNA_MEDIA_MARKER PUNA_JINJA_OWN_END);
        if (follows_text && !is_file) puna_buf_add_text(out, "\n");
        follows_text = !is_file;
        add_str(out, text_of(part, json_object_get(part, "refusal") ? "refusal" : "text"));
    }
}

puna_str puna_chat_reasoning_text(const json_t *message) {
    static const char *const keys[] = {"reasoning_content", "reasoning", "thinking"};
    for (size_t i = 0; i < PUNA_COUNT(keys); i++)
        if (text_of(message, keys[i]).length > 0) return text_of(message, keys[i]);
    const json_t *first = json_array_get(json_object_get(message, "content"), 0);
    return is_thinking(first) ? text_of(first, "thinking") : puna_str_of("");
}

static puna_status check_parts(const json_t *message, size_t index, puna_error *err) {
    const json_t *content = json_object_get(message, "content");
    for (size_t i = 0, count = is_parts(content) ? json_array_size(content) : 0; i < count; i++) {
        const json_t *part = json_array_get(content, i);
        const puna_str type = text_of(part, "type");
        if (puna_is_attachment_part(part)) continue;
        if (!puna_str_is(type, "text") && !puna_str_is(type, "refusal") && !is_thinking(part))
            return puna_fail(
                err, PUNA_ERR_UNSUPPORTED,
                "messages[%zu].content[%zu] has the type \"%.*s\", and only text, images and audio can be read", index,
                i, PUNA_STR_ARG(type));
        if (!json_is_string(json_object_getn(part, type.data, type.length)))
            return puna_fail(err, PUNA_ERR_ARGUMENT, "messages[%zu].content[%zu].%.*s must be a string", index, i,
                             PUNA_STR_ARG(type));
    }
    return PUNA_OK;
}

/* ---- Calls ---- */

/* Arguments that are no JSON object still reach the model, as text. */
static json_t *arguments_of(history *h, json_t *given) {
    if (json_is_object(given)) return json_incref(given);
    if (!given || json_is_null(given) || (json_is_string(given) && puna_pattern_is_blank(puna_json_str(given))))
        return json_object();
    puna_scanner s = {.text = puna_json_str(given), .is_final = true, .format = &h->format->reply};
    puna_buf text = {0};
    const bool is_object = puna_literal_read(&s, &text) == PUNA_TYPE_OBJECT;
    puna_scan_blanks(&s);
    json_t *parsed =
        is_object && s.at == s.text.length && !text.failed ? json_loads(text.data, JSON_ALLOW_NUL, NULL) : NULL;
    h->failed |= text.failed;
    puna_buf_free(&text);
    return parsed ? parsed : json_pack("{s:O}", "raw_arguments", given);
}

/* `number` stands in for a missing id. */
static json_t *id_of(const history *h, json_t *given, size_t number) {
    const puna_str id = puna_json_str(given);
    bool is_short = id.length == 9;
    for (size_t i = 0; i < id.length; i++) is_short = is_short && puna_is_alnum(id.data[i]) && id.data[i] != '_';
    if (is_short || (id.length > 0 && !h->traits->needs_short_ids)) return json_incref(given);
    puna_buf text = {0};
    puna_chat_write_id(id.length > 0 ? XXH3_64bits(id.data, id.length) : number, true, &text);
    return string_from(&text);
}

static json_t *adapt_call(history *h, json_t *call) {
    json_t *wrapped = json_object_get(call, "function"), *function = wrapped ? wrapped : call;
    json_t *arguments = arguments_of(h, json_object_get(function, "arguments"));
    if (h->traits->needs_text_arguments && h->traits->renders_calls) {
        puna_buf text = {0};
        puna_chat_write_json(arguments, &text);
        json_decref(arguments);
        arguments = string_from(&text);
    }
    return json_pack("{s:o, s:s, s:{s:O, s:o}}", "id", id_of(h, json_object_get(call, "id"), h->n_calls++), "type",
                     "function", "function", "name", json_object_get(function, "name"), "arguments", arguments);
}

static json_t *no_content(const history *h) { return h->traits->needs_null_content ? json_null() : json_string(""); }

/* For a template that takes one call in a turn, each further call gets a turn of its own before its result. */
static void add_postponed(history *h, size_t index) {
    push(h, h->messages,
         json_pack("{s:s, s:o, s:[O]}", "role", "assistant", "content", no_content(h), "tool_calls",
                   json_array_get(h->postponed, index)));
    json_array_remove(h->postponed, index);
}

/* ---- Messages ---- */

/* Takes the message. One that was recast from another role joins a neighbour of its new role, as roles must often
 * alternate. */
static void add_message(history *h, json_t *message, bool is_recast) {
    json_t *last = json_array_get(h->messages, json_array_size(h->messages) - 1);
    if (last && (is_recast || h->last_is_recast) && puna_str_equal(text_of(last, "role"), text_of(message, "role"))) {
        puna_buf text = {0};
        puna_chat_content_text(last, &text);
        puna_buf_add_text(&text, "\n\n");
        puna_chat_content_text(message, &text);
        set(h, last, "content", string_from(&text));
        json_decref(message);
    } else {
        push(h, h->messages, message);
    }
    h->last_is_recast = is_recast;
}

static void add_recast(history *h, const char *role, puna_buf *text) {
    add_message(h, json_pack("{s:s, s:o}", "role", role, "content", string_from(text)), true);
}

static void place_reasoning(history *h, json_t *message, puna_str reasoning) {
    const char *key = h->traits->reasoning_key;
    const bool has_text = text_of(message, "content").length > 0;
    if (!key) return;
    json_object_del(message, key);
    if (reasoning.length == 0) return;
    if (h->traits->refuses_reasoning_with_text && has_text && json_object_get(message, "tool_calls")) return;
    if (strcmp(key, PUNA_REASONING_PART) != 0) {
        set(h, message, key, json_stringn(reasoning.data, reasoning.length));
        return;
    }
    json_t *parts = json_pack("[{s:s, s:s%}]", "type", "thinking", "thinking", reasoning.data, reasoning.length);
    if (has_text) push(h, parts, json_pack("{s:s, s:O}", "type", "text", "text", json_object_get(message, "content")));
    set(h, message, "content", parts);
}

static void add_assistant(history *h, json_t *given, puna_buf *text) {
    const json_t *calls = json_object_get(given, "tool_calls");
    json_t *message = json_copy(given), *shown = json_array();
    json_array_clear(h->calls);
    h->n_results = 0;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = adapt_call(h, json_array_get(calls, i));
        push(h, i == 0 || h->traits->renders_parallel_calls ? shown : h->postponed, json_incref(call));
        push(h, h->calls, call);
    }
    const bool has_calls = json_array_size(shown) > 0;
    json_object_del(message, "tool_calls");
    if (has_calls && h->traits->renders_calls) {
        set(h, message, "tool_calls", json_incref(shown));
    } else if (has_calls) {
        if (text->length > 0) puna_buf_add_text(text, "\n");
        puna_chat_calls_write(&h->format->reply.calls, shown, text);
    }
    json_decref(shown);
    set(h, message, "content", has_calls && text->length == 0 && !text->failed ? no_content(h) : string_from(text));
    place_reasoning(h, message, puna_chat_reasoning_text(given));
    add_message(h, message, false);
}

/* By its id, or else by its position. */
static json_t *answered_call(history *h, const json_t *id) {
    json_t *in_order = json_array_get(h->calls, h->n_results++);
    if (json_equal(json_object_get(in_order, "id"), id)) return in_order;
    for (size_t i = 0; i < json_array_size(h->calls); i++)
        if (json_equal(json_object_get(json_array_get(h->calls, i), "id"), id)) return json_array_get(h->calls, i);
    return in_order;
}

static void add_result(history *h, json_t *given, puna_buf *text) {
    if (!h->traits->renders_results) {
        puna_buf wrapped = {.failed = text->failed};
        puna_buf_add_text(&wrapped, "<tool_response>\n");
        add_str(&wrapped, puna_buf_str(text));
        puna_buf_add_text(&wrapped, "\n</tool_response>");
        add_recast(h, "user", &wrapped);
        return;
    }
    json_t *message = json_copy(given), *given_id = json_object_get(given, "tool_call_id");
    json_t *id = id_of(h, given_id, SIZE_MAX), *call = answered_call(h, id);
    set(h, message, "tool_call_id", id);
    if (call && puna_json_str(given_id).length == 0)
        set(h, message, "tool_call_id", json_incref(json_object_get(call, "id")));
    if (call && !json_is_string(json_object_get(message, "name")))
        set(h, message, "name", json_incref(json_object_get(json_object_get(call, "function"), "name")));
    set(h, message, "content", string_from(text));
    for (size_t i = 0; i < json_array_size(h->postponed); i++)
        if (json_array_get(h->postponed, i) == call) add_postponed(h, i);
    add_message(h, message, false);
}

static void add_system(history *h, json_t *given, puna_buf *text) {
    const puna_template_traits *traits = h->traits;
    const size_t count = json_array_size(h->messages);
    const bool is_developer = has_role(given, "developer") && traits->takes_developer;
    const json_t *first = json_array_get(h->messages, 0);
    const bool follows_system = count == 1 && (has_role(first, "system") || has_role(first, "developer"));
    if (traits->takes_system && (count == 0 || traits->takes_late_system)) {
        json_t *message = json_copy(given);
        set(h, message, "role", json_string(is_developer ? "developer" : "system"));
        set(h, message, "content", string_from(text));
        add_message(h, message, false);
    } else {
        add_recast(h, follows_system ? text_of(first, "role").data : "user", text);
    }
}

static void adapt_message(history *h, json_t *given) {
    puna_buf text = {0};
    puna_chat_content_text(given, &text);
    while (!has_role(given, "tool") && json_array_size(h->postponed) > 0) add_postponed(h, 0);
    if (has_role(given, "assistant")) {
        add_assistant(h, given, &text);
    } else if (has_role(given, "tool")) {
        add_result(h, given, &text);
    } else if (has_role(given, "system") || has_role(given, "developer")) {
        add_system(h, given, &text);
    } else {
        json_t *message = json_copy(given);
        const bool keeps_parts = h->traits->takes_parts && json_array_size(json_object_get(given, "content")) > 0;
        if (!keeps_parts) set(h, message, "content", string_from(&text));
        add_message(h, message, false);
    }
    puna_buf_free(&text);
}

/* ---- Tools ---- */

static void describe_parameters(history *h, json_t *function) {
    const json_t *given = json_object_get(function, "parameters");
    if (!json_is_object(given)) return;
    json_t *parameters = json_deep_copy(given), *property;
    const char *key;
    json_object_foreach(json_object_get(parameters, "properties"), key, property) {
        if (json_is_object(property) && !json_object_get(property, "description"))
            set(h, property, "description", json_string(""));
    }
    set(h, function, "parameters", parameters);
}

static json_t *adapt_tool(history *h, json_t *tool) {
    json_t *wrapped = json_object_get(tool, "function"), *function = json_copy(wrapped ? wrapped : tool);
    if (!wrapped) json_object_del(function, "type");
    if (h->traits->needs_descriptions && !json_is_string(json_object_get(function, "description")))
        set(h, function, "description", json_string(""));
    if (h->traits->needs_descriptions && !json_is_object(json_object_get(function, "parameters")))
        set(h, function, "parameters", json_pack("{s:s, s:{}}", "type", "object", "properties"));
    if (h->traits->needs_parameter_descriptions) describe_parameters(h, function);
    return json_pack("{s:s, s:o}", "type", "function", "function", function);
}

static void describe_tools(history *h, const json_t *tools, puna_buf *text) {
    json_t *example = json_pack("[{s:s, s:{s:s, s:{s:s}}}]", "id", "call00001", "function", "name", "tool_name",
                                "arguments", "parameter_name", "value");
    h->failed |= !example;
    puna_buf_add_text(text, "You can call these tools, each given with a JSON Schema of its arguments:\n\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        puna_chat_write_json(json_object_get(json_array_get(tools, i), "function"), text);
        puna_buf_add_text(text, "\n");
    }
    puna_buf_add_text(text, "\nTo call a tool, write exactly this, with its name and its arguments:\n\n");
    puna_chat_calls_write(&h->format->reply.calls, example, text);
    puna_buf_add_text(text, "\n\nThen stop, and wait for the result. If no tool is needed, answer as usual.");
    json_decref(example);
}

/* It follows the request's own system message, if that comes first. */
static void add_tool_description(history *h, const json_t *tools) {
    const json_t *first = json_array_get(h->messages, 0);
    puna_buf text = {0};
    describe_tools(h, tools, &text);
    add_recast(h, first ? text_of(first, "role").data : h->traits->takes_system ? "system" : "user", &text);
}

static void set_tools(history *h, json_t *tools, json_t *variables) {
    if (json_array_size(tools) > 0 ? h->traits->lists_tools : h->traits->needs_tool_list)
        set(h, variables, "tools", json_incref(tools));
    if (!h->traits->needs_functions) return;
    puna_buf text = {0};
    puna_chat_write_json(tools, &text);
    json_t *defaults = json_object();
    const struct tm now = puna_local_time();
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%d", &now);
    set(h, defaults, "functions", string_from(&text));
    set(h, defaults, "datetime", json_string(date));
    h->failed |= json_object_update_missing(variables, defaults) != 0;
    json_decref(defaults);
}

static void wrap_in_parts(history *h) {
    for (size_t i = 0; i < json_array_size(h->messages); i++) {
        json_t *message = json_array_get(h->messages, i), *content = json_object_get(message, "content");
        if (json_is_string(content))
            set(h, message, "content", json_pack("[{s:s, s:O}]", "type", "text", "text", content));
    }
}

puna_status puna_chat_adapt(const puna_chat_format *format, const json_t *request, json_t *variables, puna_error *err) {
    const json_t *messages = json_object_get(request, "messages"), *given_tools = json_object_get(request, "tools");
    for (size_t i = 0; i < json_array_size(messages); i++) PUNA_TRY(check_parts(json_array_get(messages, i), i, err));

    history h = {format, &format->traits, json_array(), json_array(), json_array(), 0, 0, false, false};
    json_t *tools = json_array();
    for (size_t i = 0; i < json_array_size(given_tools); i++)
        push(&h, tools, adapt_tool(&h, json_array_get(given_tools, i)));
    const json_t *first = json_array_get(messages, 0);
    const size_t n_system = has_role(first, "system") || has_role(first, "developer");
    for (size_t i = 0; i <= json_array_size(messages); i++) {
        if (i == n_system && json_array_size(tools) > 0 && !format->traits.lists_tools) add_tool_description(&h, tools);
        if (i < json_array_size(messages)) adapt_message(&h, json_array_get(messages, i));
    }
    while (json_array_size(h.postponed) > 0) add_postponed(&h, 0);
    if (format->traits.needs_parts) wrap_in_parts(&h);
    set_tools(&h, tools, variables);
    set(&h, variables, "messages", h.messages);
    json_decref(tools);
    json_decref(h.calls);
    json_decref(h.postponed);
    return h.failed ? puna_fail_memory(err) : PUNA_OK;
}
