/* Writes tool calls, for a template that cannot. */
#include "chat/calls.h"

/* Jansson would print 0.1 with seventeen digits. */
void puna_chat_write_json(const json_t *value, puna_buf *out) {
    puna_jinja *jinja = NULL;
    puna_jinja_output output = {0};
    json_t *variables = json_pack("{s:O}", "value", value);
    out->failed |= !variables || puna_jinja_parse(puna_str_of("{{ value | tojson }}"), &jinja, NULL) != PUNA_OK ||
                   puna_jinja_render(jinja, &(puna_jinja_input){.variables = variables}, &output, NULL) != PUNA_OK;
    puna_buf_add(out, output.text.data, output.text.length);
    puna_jinja_output_free(&output);
    puna_jinja_free(jinja);
    json_decref(variables);
}

static void add(puna_buf *out, puna_str text) { puna_buf_add(out, text.data, text.length); }

static void write_pattern(puna_str pattern, const puna_holes *holes, puna_buf *out) {
    puna_buf_add_text(out, PUNA_JINJA_OWN_START);
    for (size_t i = 0; i < pattern.length; i++) {
        if (!puna_is_hole(pattern.data[i])) {
            puna_buf_add(out, pattern.data + i, 1);
            continue;
        }
        const puna_str fillings[] = {holes->tool->name, holes->id, holes->index, holes->key, holes->type, {0}};
        puna_buf_add_text(out, PUNA_JINJA_OWN_END);
        add(out, fillings[pattern.data[i] - PUNA_HOLE_NAME[0]]);
        puna_buf_add_text(out, PUNA_JINJA_OWN_START);
    }
    puna_buf_add_text(out, PUNA_JINJA_OWN_END);
}

static void write_parameters(const puna_parameter_format *format, json_t *arguments, puna_holes holes, puna_buf *out) {
    const char *key;
    const json_t *value;
    bool is_first = true;
    json_object_foreach(arguments, key, value) {
        holes.key = puna_str_of(key);
        holes.type = json_is_string(value) ? format->string_type : format->other_type;
        if (!is_first) write_pattern(format->separator, &holes, out);
        is_first = false;
        write_pattern(format->start, &holes, out);
        if (json_is_string(value) && !format->escapes) {
            write_pattern(format->quote, &holes, out);
            add(out, puna_json_str(value));
            write_pattern(format->quote, &holes, out);
        } else {
            puna_chat_write_json(value, out);
        }
        write_pattern(format->end, &holes, out);
    }
}

void puna_chat_calls_write(const puna_call_format *format, const json_t *calls, puna_buf *out) {
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function");
        json_t *arguments = json_object_get(function, "arguments");
        const puna_holes holes = {.tool = &(puna_chat_tool){.name = puna_json_str(json_object_get(function, "name"))},
                                  .id = puna_json_str(json_object_get(call, "id")),
                                  .index = puna_str_of("0")};
        write_pattern(i == 0 ? puna_pattern_trim_start(format->open.items[0]) : format->next.items[0], &holes, out);
        write_pattern(format->object_start, &holes, out);
        if (format->form == PUNA_CALLS_OBJECT || format->form == PUNA_CALLS_JSON) {
            puna_chat_write_json(arguments, out);
        } else {
            write_parameters(&format->parameter, arguments, holes, out);
        }
        write_pattern(format->object_end, &holes, out);
        write_pattern(format->close, &holes, out);
        if (i + 1 == json_array_size(calls)) write_pattern(format->finish, &holes, out);
    }
}
