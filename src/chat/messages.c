#include "chat/messages.h"

#include <string.h>

#include "base/alloc.h"

static bool is_given(const json_t *value) { return value && !json_is_null(value); }

static bool is_list_of_objects(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_object(json_array_get(value, i))) return false;
    return json_is_array(value);
}

static bool is_too_deep(json_t *value, int room) {
    const char *key;
    json_t *member;
    if (room < 0) return true;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (is_too_deep(json_array_get(value, i), room - 1)) return true;
    json_object_foreach(value, key, member) {
        if (is_too_deep(member, room - 1)) return true;
    }
    return false;
}

static bool has_unnamed_call(const json_t *calls) {
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function");
        if (!json_is_string(json_object_get(function ? function : call, "name"))) return true;
    }
    return false;
}

/* What is wrong with a message, or NULL. */
static const char *fault_of(const json_t *message) {
    if (!json_is_object(message)) return " must be an object with \"role\" and \"content\"";
    if (puna_json_str(json_object_get(message, "role")).length == 0) return ".role must be a string, such as \"user\"";
    const json_t *content = json_object_get(message, "content"), *calls = json_object_get(message, "tool_calls");
    if (is_given(calls) && !is_list_of_objects(calls)) return ".tool_calls must be a list of objects";
    if (has_unnamed_call(calls)) return ".tool_calls must each have a function.name";
    if (!is_given(content)) {
        const bool is_assistant = puna_str_is(puna_json_str(json_object_get(message, "role")), "assistant");
        return is_assistant || json_object_size(message) > (content ? 2u : 1u) ? NULL : " has no \"content\"";
    }
    const bool is_data = json_is_object(content) || json_is_array(content);
    return json_is_string(content) || is_data ? NULL : ".content must be a string or a list of parts";
}

puna_status puna_chat_validate(const json_t *variables, puna_error *err) {
    const json_t *messages = json_object_get(variables, "messages"), *tools = json_object_get(variables, "tools");
    if (!json_is_array(messages))
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "a chat must be an object with a list of \"messages\", such as "
                         "{\"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}]}");
    if (is_too_deep((json_t *)variables, PUNA_CHAT_MAX_DEPTH))
        return puna_fail(err, PUNA_ERR_LIMIT, "the chat is nested more than %d deep", PUNA_CHAT_MAX_DEPTH);
    if (json_array_size(messages) == 0) return puna_fail(err, PUNA_ERR_ARGUMENT, "\"messages\" is empty");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const char *fault = fault_of(json_array_get(messages, i));
        if (fault) return puna_fail(err, PUNA_ERR_ARGUMENT, "messages[%zu]%s", i, fault);
    }
    if (is_given(tools) && !is_list_of_objects(tools))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"tools\" must be a list of objects");
    const json_t *wants_prompt = json_object_get(variables, "add_generation_prompt");
    if (is_given(wants_prompt) && !json_is_boolean(wants_prompt))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"add_generation_prompt\" must be true or false");
    return PUNA_OK;
}

bool puna_chat_is_usual_role(const char *key, puna_str text) {
    static const char *const roles[] = {"system", "developer", "user",    "assistant",  "model",
                                        "tool",   "function",  "ipython", "observation"};
    if (strcmp(key, "role") != 0) return false;
    for (size_t i = 0; i < PUNA_COUNT(roles); i++)
        if (puna_str_is(text, roles[i])) return true;
    return false;
}
