#include "chat/request.h"

#include <string.h>

#include "chat/messages.h"

/* Clients send null for what they leave out. */
static json_t *given(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static puna_status refuse(puna_error *err, const char *key, const char *wanted) {
    return puna_fail(err, PUNA_ERR_ARGUMENT, "\"%s\" must be %s", key, wanted);
}

static puna_status read_flag(const json_t *request, const char *key, bool *out, puna_error *err) {
    const json_t *value = given(request, key);
    if (value && !json_is_boolean(value)) return refuse(err, key, "true or false");
    if (value) *out = json_is_true(value);
    return PUNA_OK;
}

static puna_status read_tool_choice(const json_t *request, puna_reply_rules *rules, puna_error *err) {
    const json_t *choice = given(request, "tool_choice"), *function = json_object_get(choice, "function");
    const json_t *name = json_object_get(function ? function : choice, "name");
    const puna_str word = puna_json_str(choice);
    rules->parallel = true;
    PUNA_TRY(read_flag(request, "parallel_tool_calls", &rules->parallel, err));
    if (json_is_string(name)) {
        rules->only = puna_chat_tools_find(&rules->tools, puna_json_str(name));
        rules->parallel = false;
        if (!rules->only)
            return puna_fail(err, PUNA_ERR_ARGUMENT, "\"tool_choice\" names \"%.*s\", which is not among the \"tools\"",
                             PUNA_STR_ARG(puna_json_str(name)));
    }
    if (rules->only || puna_str_is(word, "required")) {
        rules->choice = PUNA_TOOLS_REQUIRED;
        if (rules->tools.count == 0)
            return puna_fail(err, PUNA_ERR_ARGUMENT, "\"tool_choice\" requires a call, but there are no \"tools\"");
    } else if (puna_str_is(word, "none")) {
        rules->choice = PUNA_TOOLS_NONE;
    } else if (choice && !puna_str_is(word, "auto")) {
        return refuse(err, "tool_choice",
                      "\"auto\", \"none\", \"required\" or {\"type\": \"function\", \"function\": {\"name\": NAME}}");
    }
    return PUNA_OK;
}

static puna_status read_response_format(const json_t *request, puna_chat_request *out, puna_error *err) {
    const json_t *format = given(request, "response_format"), *schema = given(request, "json_schema");
    const puna_str type = puna_json_str(json_object_get(format, "type"));
    if (puna_str_is(type, "json_schema")) {
        schema = given(given(format, "json_schema"), "schema");
        if (!schema) schema = given(format, "schema");
        if (!schema) return refuse(err, "response_format.json_schema.schema", "a JSON Schema");
    } else if (puna_str_is(type, "json_object")) {
        if (given(format, "schema")) schema = given(format, "schema");
        if (!schema) schema = out->any_object = json_pack("{s:s, s:b}", "type", "object", "additionalProperties", true);
        if (!schema) return puna_fail_memory(err);
    } else if (format && !puna_str_is(type, "text")) {
        return refuse(err, "response_format.type", "\"text\", \"json_object\" or \"json_schema\"");
    }
    out->rules.schema = schema;
    if (puna_json_str(given(request, "grammar")).length > 0 && (schema || out->rules.tools.count > 0))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"grammar\" cannot be combined with \"tools\" or a JSON Schema");
    return PUNA_OK;
}

static puna_status read_reasoning(const json_t *request, puna_chat_settings *settings, puna_error *err) {
    const json_t *effort = given(request, "reasoning_effort"), *format = given(request, "reasoning_format");
    if (effort && !json_is_string(effort)) return refuse(err, "reasoning_effort", "a string, such as \"low\"");
    if (effort) settings->reasoning_effort = json_string_value(effort);
    if (format && !puna_reasoning_format_named(puna_json_str(format), &settings->reasoning_format))
        return refuse(err, "reasoning_format", "\"auto\", \"none\", \"deepseek\" or \"deepseek-legacy\"");

    const char *key = given(request, "reasoning_budget_tokens") ? "reasoning_budget_tokens" : "thinking_budget_tokens";
    const json_t *budget = given(request, key);
    if (!budget) return PUNA_OK;
    if (!json_is_integer(budget) || json_integer_value(budget) < -1)
        return refuse(err, key, "a count of tokens, or -1");
    settings->has_budget = json_integer_value(budget) >= 0;
    settings->budget = (int32_t)PUNA_MIN(json_integer_value(budget), INT32_MAX);
    return PUNA_OK;
}

static puna_status read_prefill(const json_t *request, puna_chat_request *out, bool *wants_prompt, puna_error *err) {
    const json_t *messages = json_object_get(request, "messages");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const bool can_continue = puna_str_is(puna_json_str(json_object_get(last, "role")), "assistant") &&
                              json_array_size(json_object_get(last, "tool_calls")) == 0;
    const bool says_prompt = given(request, "add_generation_prompt") != NULL;
    out->is_prefilled = can_continue && !out->settings.no_prefill && !says_prompt;
    PUNA_TRY(read_flag(request, "continue_final_message", &out->is_prefilled, err));
    PUNA_TRY(read_flag(request, "add_generation_prompt", wants_prompt, err));
    if (out->is_prefilled && !can_continue)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "\"continue_final_message\" needs a last message from the assistant, with no \"tool_calls\"");
    if (out->is_prefilled && says_prompt && *wants_prompt)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "\"continue_final_message\" and \"add_generation_prompt\" cannot both be true");
    return PUNA_OK;
}

/* ---- Template variables. Each function returns false for lack of memory. ---- */

static bool set(json_t *variables, const char *name, json_t *value) {
    return json_object_set_new(variables, name, value) == 0;
}

static bool set_default(json_t *variables, const char *name, json_t *value) {
    if (!json_object_get(variables, name)) return set(variables, name, value);
    json_decref(value);
    return true;
}

static bool merge(json_t *variables, const json_t *more) {
    return !more || json_object_update(variables, (json_t *)more) == 0;
}

static bool set_switch(json_t *variables, const char *name, puna_auto_switch value) {
    return value == PUNA_AUTO || set(variables, name, json_boolean(value == PUNA_ON));
}

/* Templates have their own names for the same things. */
static bool spell_out(json_t *variables, const puna_reasoning_switch *toggle) {
    static const char *const dropping[] = {"clear_thinking", "truncate_history_thinking", "drop_thinking"};
    static const char *const efforts[] = {"reasoning_strength", "thinking_effort"};
    const json_t *reasons = json_object_get(variables, "enable_thinking");
    json_t *preserves = json_object_get(variables, "preserve_reasoning"),
           *effort = given(variables, "reasoning_effort");
    bool ok = !toggle || !json_is_boolean(reasons) ||
              set_default(variables, toggle->name,
                          json_loads(json_is_true(reasons) ? toggle->on : toggle->off, JSON_DECODE_ANY, NULL));
    if (json_is_boolean(preserves)) {
        ok = ok && set_default(variables, "preserve_thinking", json_incref(preserves));
        for (size_t i = 0; i < PUNA_COUNT(dropping); i++)
            ok = ok && set_default(variables, dropping[i], json_boolean(json_is_false(preserves)));
    }
    for (size_t i = 0; effort && i < PUNA_COUNT(efforts); i++)
        ok = ok && set_default(variables, efforts[i], json_incref(effort));
    return ok;
}

/* The program's settings go first, so that the request can change them. */
static bool set_variables(puna_chat_request *out, const json_t *request, const puna_chat_format *format) {
    puna_chat_settings *settings = &out->settings;
    json_t *variables = out->variables = json_object();
    const json_t *asked = given(request, "chat_template_kwargs");
    const char *effort = settings->reasoning_effort;
    if (effort && puna_str_is(puna_str_of(effort), "default")) effort = NULL;
    const bool is_none = effort && puna_str_is(puna_str_of(effort), "none"),
               is_asked = given(request, "reasoning_effort");
    bool ok = variables && merge(variables, settings->variables) &&
              set_switch(variables, "enable_thinking", is_none ? PUNA_OFF : settings->reasoning) &&
              set_switch(variables, "preserve_reasoning", settings->preserve_reasoning) &&
              (!effort || is_none || set(variables, "reasoning_effort", json_string(effort))) &&
              merge(variables, asked);
    if ((is_none && is_asked) || (settings->has_budget && settings->budget == 0))
        ok = ok && set(variables, "enable_thinking", json_false());
    settings->reasoning = json_is_false(json_object_get(variables, "enable_thinking")) ? PUNA_OFF : PUNA_AUTO;
    json_object_del(variables, "tools");
    const puna_reasoning_switch *toggle = format->traits.toggle;
    ok = ok && spell_out(variables, toggle);
    /* As in llama.cpp, "auto" turns on this switch, and leaves those of other names to the template. */
    if (toggle && strcmp(toggle->name, "enable_thinking") == 0 && !given(variables, toggle->name))
        ok = ok && set(variables, toggle->name, json_true());
    return ok;
}

puna_status puna_chat_request_read(const json_t *request, const puna_chat_settings *settings,
                                   const puna_chat_format *format, puna_chat_request *out, puna_error *err) {
    *out = (puna_chat_request){.settings = *settings, .rules = {.format = &format->reply}};
    const json_t *variables = given(request, "chat_template_kwargs");
    bool wants_prompt = true;
    PUNA_TRY(puna_chat_validate(request, err));
    if (variables && !json_is_object(variables)) return refuse(err, "chat_template_kwargs", "an object");
    if (given(variables, "enable_thinking") && !json_is_boolean(given(variables, "enable_thinking")))
        return refuse(err, "chat_template_kwargs.enable_thinking", "true or false");
    PUNA_TRY(puna_chat_tools_read(json_object_get(request, "tools"), &out->rules.tools, err));
    PUNA_TRY(read_tool_choice(request, &out->rules, err));
    PUNA_TRY(read_response_format(request, out, err));
    PUNA_TRY(read_reasoning(request, &out->settings, err));
    PUNA_TRY(read_prefill(request, out, &wants_prompt, err));
    const bool ok =
        set_variables(out, request, format) && set(out->variables, "add_generation_prompt", json_boolean(wants_prompt));
    return ok ? PUNA_OK : puna_fail_memory(err);
}

void puna_chat_request_clear(puna_chat_request *request) {
    puna_free(request->rules.tools.items);
    json_decref(request->variables);
    json_decref(request->any_object);
    *request = (puna_chat_request){0};
}
