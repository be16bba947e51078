#include "chat/probe.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Published templates take a hundredth of this, so a runaway one cannot hold up the loading of a model. */
enum { MOST_STEPS = 2000000, LONGEST_RENDER = 64 << 10 };

#define TOOL(name) \
    "{'type':'function','function':{'name':'" name "','description':'d','parameters':{'type':'object','properties':{" \
    "'" PROBE_KEY "':{'type':'string','description':'d'},'" PROBE_KEY_2 "':{'type':'string','description':'d'}}," \
    "'required':[]}}}"

static puna_str keep(puna_prober *p, puna_str text) {
    const char *copy = puna_arena_text(&p->format->memory, text.data, text.length);
    p->failed |= !copy;
    return copy ? (puna_str){copy, text.length} : puna_str_of("");
}

const char *puna_probe_printf(puna_prober *p, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = puna_arena_alloc(&p->format->memory, size, 1);
    p->failed |= !text;
    if (!text) return "";
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

puna_str puna_probe_replace(puna_prober *p, puna_str text, puna_str old, const char *replacement) {
    puna_buf result = {0};
    for (size_t at; old.length > 0 && (at = puna_str_find(text, old, 0)) != SIZE_MAX;) {
        puna_buf_add(&result, text.data, at);
        puna_buf_add_text(&result, replacement);
        text = puna_pattern_tail(text, at + old.length);
    }
    puna_buf_add(&result, text.data, text.length);
    p->failed |= result.failed;
    text = keep(p, puna_buf_str(&result));
    puna_buf_free(&result);
    return text;
}

/* Of two members with one name, the later counts. */
static json_t *variables_of(puna_prober *p, const char *messages, const char *variables) {
    const puna_template_traits *traits = &p->format->traits;
    puna_buf text = {0};
    puna_buf_printf(&text, "{'messages':[%s],'add_generation_prompt':false", messages);
    if (traits->needs_tool_list) puna_buf_add_text(&text, ",'tools':[]");
    if (p->offers_tools) puna_buf_add_text(&text, ",'tools':[" TOOL(PROBE_TOOL) "," TOOL(PROBE_TOOL_2) "]");
    if (traits->needs_functions) puna_buf_add_text(&text, ",'functions':'" PROBE_TOOL "','datetime':'d'");
    if (traits->toggle) puna_buf_printf(&text, ",'%s':%s", traits->toggle->name, traits->toggle->on);
    puna_buf_printf(&text, "%s}", variables);
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] == '\'') text.data[i] = '"';
    json_t *json = text.failed ? NULL : json_loads(text.data, 0, NULL);
    p->failed |= !json;
    puna_buf_free(&text);
    return json;
}

puna_str puna_probe_render(puna_prober *p, const char *messages, const char *variables) {
    static const struct tm fixed_day = {.tm_year = 100, .tm_mday = 1};
    json_t *json = p->failed ? NULL : variables_of(p, messages, variables);
    puna_str text = puna_str_of("");
    if (!json) return text;
    const puna_jinja_input input = {
        .variables = json, .defaults = p->defaults, .now = &fixed_day, .max_steps = MOST_STEPS};
    puna_jinja_output output;
    puna_error err;
    const puna_status status = puna_jinja_render(p->format->jinja, &input, &output, &err);
    p->failed |= status == PUNA_ERR_MEMORY;
    bool is_usable = status == PUNA_OK && output.text.length <= LONGEST_RENDER;
    for (size_t i = 0; is_usable && i < output.text.length; i++)
        is_usable = output.text.data[i] != '\0' && !puna_is_hole(output.text.data[i]);
    if (is_usable) text = keep(p, puna_buf_str(&output.text));
    puna_jinja_output_free(&output);
    json_decref(json);
    return text;
}

puna_str puna_probe_after_question(puna_prober *p, const char *messages, const char *variables) {
    const char *question = p->format->traits.needs_parts
                               ? "{'role':'user','content':[{'type':'text','text':'" PROBE_USER "'}]}"
                               : PROBE_QUESTION;
    const puna_str text =
        puna_probe_render(p, puna_probe_printf(p, "%s%s%s", question, *messages ? "," : "", messages), variables);
    return puna_pattern_after(text, PROBE_USER);
}

puna_str puna_probe_reply(puna_prober *p, const char *messages) {
    return puna_pattern_tail(puna_probe_after_question(p, messages, ""), p->header);
}

static const char *call(puna_prober *p, const char *name, const char *id, const char *arguments) {
    if (p->format->traits.needs_text_arguments)
        arguments =
            puna_probe_printf(p, "'%s'", puna_probe_replace(p, puna_str_of(arguments), puna_str_of("'"), "\\'").data);
    return puna_probe_printf(p, "{'id':'%s','type':'function','function':{'name':'%s','arguments':%s}}", id, name,
                             arguments);
}

static const char *calls_member(puna_prober *p, puna_probe_answer answer) {
    if (answer.calls == 0) return "";
    const bool numbered = p->format->reply.calls.id_is_numbered;
    const char *arguments = answer.arguments ? answer.arguments : PROBE_ONE_ARGUMENT;
    const char *id = numbered ? "functions." PROBE_TOOL ":0" : answer.id ? answer.id : PROBE_ID;
    const char *second = call(p, PROBE_TOOL_2, numbered ? "functions." PROBE_TOOL_2 ":1" : PROBE_ID_2, arguments);
    return puna_probe_printf(p, ",'tool_calls':[%s%s%s]", call(p, PROBE_TOOL, id, arguments),
                             answer.calls > 1 ? "," : "", answer.calls > 1 ? second : "");
}

const char *puna_probe_message(puna_prober *p, puna_probe_answer answer) {
    const puna_template_traits *traits = &p->format->traits;
    const char *key = answer.reasoning ? traits->reasoning_key : NULL, *reasoning = "";
    const char *content = traits->needs_null_content ? "null" : "''";
    if (answer.content)
        content = traits->needs_parts ? "[{'type':'text','text':'" PROBE_CONTENT "'}]" : "'" PROBE_CONTENT "'";
    if (key && strcmp(key, PUNA_REASONING_PART) == 0) {
        content = puna_probe_printf(p, "[{'type':'thinking','thinking':'" PROBE_REASONING "'}%s]",
                                    answer.content ? ",{'type':'text','text':'" PROBE_CONTENT "'}" : "");
    } else if (key) {
        reasoning = puna_probe_printf(p, ",'%s':'" PROBE_REASONING "'", key);
    }
    return puna_probe_printf(p, "{'role':'assistant','content':%s%s%s}", content, reasoning, calls_member(p, answer));
}

puna_status puna_chat_format_derive(const puna_jinja *jinja, const json_t *defaults, puna_chat_format *out,
                                    puna_error *err) {
    *out = (puna_chat_format){.jinja = jinja};
    puna_prober p = {.format = out, .defaults = defaults};
    puna_derive_traits(&p);
    puna_derive_text(&p);
    puna_derive_known(&p, out->traits.renders_calls && puna_derive_calls(&p));
    if (!p.failed) return PUNA_OK;
    puna_chat_format_clear(out);
    return puna_fail_memory(err);
}

void puna_chat_format_clear(puna_chat_format *format) {
    puna_arena_free(&format->memory);
    *format = (puna_chat_format){0};
}
