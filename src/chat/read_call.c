/* Reads a tool call in each of the four forms. */
#include "chat/calls.h"
#include "chat/literal.h"

void puna_chat_call_clear(puna_chat_call *call) {
    puna_buf_free(&call->id);
    puna_buf_free(&call->arguments);
    *call = (puna_chat_call){0};
}

/* The type of `text` if it is one value and nothing else, which is then appended; otherwise zero. */
static unsigned read_whole(const puna_scanner *outer, puna_str text, unsigned wanted, puna_buf *json) {
    puna_scanner s = {.text = text, .is_final = true, .format = outer->format};
    const size_t start = json->length;
    const unsigned type = puna_literal_read(&s, json) & wanted;
    puna_scan_blanks(&s);
    if (type && s.at == text.length) return type;
    if (!json->failed) puna_buf_truncate(json, start);
    return 0;
}

static void begin_arguments(const puna_scanner *s, puna_chat_call *call) {
    if (call->tool && !s->starved && call->began_at == 0) call->began_at = s->at;
}

/* ---- JSON ---- */

/* An object, or a string that holds one. */
static bool read_arguments(puna_scanner *s, puna_buf *json) {
    puna_scan_blanks(s);
    if (puna_scan_peek(s) == '{') return puna_literal_read(s, json);
    puna_buf text = {0};
    const bool found = puna_literal_read_string(s, &text) && read_whole(s, puna_buf_str(&text), PUNA_TYPE_OBJECT, json);
    json->failed |= text.failed;
    puna_buf_free(&text);
    return found;
}

static bool read_member(puna_scanner *s, puna_str key, puna_chat_call *call, puna_buf *scratch) {
    const puna_call_format *format = &s->format->calls;
    const bool is_named = format->name_key.length > 0;
    if (is_named && (puna_str_equal(key, format->name_key) || puna_str_is(key, "name")))
        return !call->tool && puna_literal_read_string(s, scratch) &&
               (call->tool = puna_chat_tools_find(s->tools, puna_buf_str(scratch))) != NULL;
    if (!is_named && !call->tool) call->tool = puna_chat_tools_find(s->tools, key);
    if (is_named ? puna_str_equal(key, format->arguments_key) || puna_str_is(key, "arguments") ||
                       puna_str_is(key, "parameters")
                 : call->tool && puna_str_equal(key, call->tool->name)) {
        if (call->arguments.length > 0) return false;
        begin_arguments(s, call);
        return read_arguments(s, &call->arguments);
    }

    puna_scan_blanks(s);
    const bool has_sent_id = s->streams_calls && call->began_at > 0;
    if ((puna_str_equal(key, format->id_key) || puna_str_is(key, "id")) && puna_scan_peek(s) == '"')
        return puna_literal_read_string(s, has_sent_id ? scratch : &call->id);
    /* Other members would be lost: they may be arguments in the wrong place, or show that this is no call. */
    return (puna_str_is(key, "type") || puna_str_is(key, "id") ||
            (key.length > 0 && puna_str_find(format->object_start, key, 0) != SIZE_MAX) ||
            (key.length > 0 && puna_str_find(format->object_end, key, 0) != SIZE_MAX)) &&
           puna_literal_read(s, scratch);
}

static bool read_object(puna_scanner *s, puna_chat_call *call) {
    bool valid = puna_scan_char(s, '{');
    for (bool more = valid; more; more = valid && puna_scan_char(s, ',')) {
        puna_buf key = {0}, scratch = {0};
        valid = puna_literal_read_string(s, &key) && puna_scan_char(s, ':') &&
                read_member(s, puna_buf_str(&key), call, &scratch);
        call->arguments.failed |= key.failed || scratch.failed;
        puna_buf_free(&key);
        puna_buf_free(&scratch);
    }
    if (!valid || !puna_scan_char(s, '}') || !call->tool) return false;
    if (call->arguments.length > 0) return true;
    puna_buf_add_text(&call->arguments, "{}");
    return !s->format->calls.is_bare;
}

/* ---- Parameters ---- */

static bool starts_parameter(puna_scanner *s, bool is_first, puna_holes *holes) {
    const puna_parameter_format *format = &s->format->calls.parameter;
    const size_t start = s->at;
    if ((is_first || puna_scan_pattern(s, format->separator, NULL)) && puna_scan_pattern(s, format->start, holes))
        return true;
    s->at = start;
    return false;
}

/* A closing bracket alone is too common in text to end a string, so what follows it must fit too. */
static bool closes_call(puna_scanner *s, const puna_chat_tool *tool) {
    const puna_call_format *format = &s->format->calls;
    puna_holes holes = {.tool = tool};
    if (!puna_scan_closer(s, format->close, &holes)) return false;
    return puna_pattern_trim(format->close).length > 2 || puna_scan_marker(s, &format->next, &(puna_holes){0}) ||
           (format->finish.length > 0 ? puna_scan_closer(s, format->finish, &holes) : puna_scan_turn_end(s));
}

/* Reads text that has no escapes. It may contain its own end, so that counts only before a parameter or the call's end.
 * After a failure, `text` is what is certain to belong to the value. */
static bool read_raw(puna_scanner *s, puna_str quote, puna_holes holes, bool is_nested, puna_str *text) {
    const puna_str end = s->format->calls.parameter.end;
    const char first = puna_pattern_trim_start(quote.length > 0 ? quote : end).data[0];
    const size_t start = s->at;
    for (; !s->starved && puna_scan_peek(s) != PUNA_SCAN_END; s->at++) {
        if (s->text.data[s->at] != first) continue;
        const size_t at = s->at;
        if (puna_scan_exactly(s, quote) && puna_scan_pattern(s, end, &holes)) {
            const size_t next = s->at;
            const bool is_end = is_nested || starts_parameter(s, false, &(puna_holes){0}) || closes_call(s, holes.tool);
            s->at = next;
            *text = puna_str_part(s->text, start, at);
            if (is_end && !s->starved) return true;
        }
        s->at = at;
        if (s->starved) break;
    }
    *text = puna_pattern_trim_end(puna_str_part(s->text, start, s->at));
    return false;
}

/* What a failed read_raw found. It finds nothing if the scanner starved before it, so this much is settled. */
static void write_unfinished(puna_scanner *s, puna_str text, puna_buf *json) {
    if (text.length == 0) return;
    puna_buf_add_text(json, "\"");
    puna_literal_write_escaped(json, text);
    s->settled = json->length;
}

/* Whether every quote in the text has a backslash before it, and there is one. */
static bool looks_escaped(puna_str text, puna_str quote) {
    size_t at = puna_str_find(text, quote, 0);
    const bool has_quote = at != SIZE_MAX;
    for (; at != SIZE_MAX; at = puna_str_find(text, quote, at + 1))
        if (at == 0 || text.data[at - 1] != '\\') return false;
    return has_quote && quote.length == 1;
}

static bool read_literal_value(puna_scanner *s, puna_holes holes, puna_buf *json) {
    const puna_parameter_format *format = &s->format->calls.parameter;
    puna_scan_blanks(s);
    const size_t start = s->at;
    puna_str text;
    if (!format->escapes && puna_scan_exactly(s, format->quote)) {
        if (read_raw(s, format->quote, holes, false, &text) && !looks_escaped(text, format->quote)) {
            puna_literal_write_string(json, text);
            return true;
        }
        if (s->starved) { /* the two readings agree up to a quote or an escape */
            text = puna_pattern_head(text, puna_str_find(text, format->quote, 0));
            write_unfinished(s, format->quote.length > 1 ? text : puna_pattern_before(text, "\\"), json);
            return false;
        }
    }
    s->at = start;
    return puna_literal_read(s, json) && puna_scan_pattern(s, format->end, &holes);
}

/* The schema decides whether 12 is a number or a string. Where it allows both, the model's word for the type does. */
static unsigned narrowed(const puna_parameter_format *format, unsigned types, puna_str type_word) {
    const bool says_string = type_word.length > 0 && puna_str_equal(type_word, format->string_type);
    return says_string && (types & PUNA_TYPE_STRING) ? PUNA_TYPE_STRING : types;
}

static void write_typed(const puna_scanner *s, puna_str text, unsigned types, puna_buf *json) {
    const puna_parameter_format *format = &s->format->calls.parameter;
    const bool may_be_string = types & PUNA_TYPE_STRING;
    const unsigned wanted = may_be_string ? types & ~(unsigned)PUNA_TYPE_STRING : PUNA_TYPE_ANY;
    if (format->item_key.length > 0 && text.length == 0 && !(may_be_string && types != PUNA_TYPE_ANY)) {
        const bool is_list = types & PUNA_TYPE_ARRAY, is_known = types != PUNA_TYPE_ANY;
        puna_buf_add_text(json, !is_known ? "\"\"" : is_list ? "[]" : types & PUNA_TYPE_OBJECT ? "{}" : "null");
    } else if (!wanted || !read_whole(s, text, wanted, json)) {
        puna_literal_write_string(json, text);
    }
}

/* Whether a value that starts so can only be a string. An optional one is, once it is too long for null. */
static bool is_sure_string(puna_str start, unsigned types) {
    return types == PUNA_TYPE_STRING ||
           (types == (PUNA_TYPE_STRING | PUNA_TYPE_NULL) && puna_pattern_trim(start).length > sizeof "null" - 1);
}

static bool read_members(puna_scanner *s, const puna_chat_tool *tool, puna_tool_schema schema, int depth,
                         puna_buf *json);

/* Only the white space that the template puts around a value is no part of it. */
static bool read_tagged_value(puna_scanner *s, puna_holes holes, puna_tool_schema schema, int depth, puna_buf *json) {
    const puna_parameter_format *format = &s->format->calls.parameter;
    const unsigned types = puna_tool_schema_types(schema);
    const size_t start = s->at;
    if (format->item_key.length > 0 && types != PUNA_TYPE_STRING && starts_parameter(s, true, &(puna_holes){0})) {
        s->at = start;
        return read_members(s, holes.tool, schema, depth + 1, json) && puna_scan_pattern(s, format->end, &holes);
    }
    puna_str text;
    bool found;
    if (format->has_cdata && puna_scan_pattern(s, puna_str_of("<![CDATA["), NULL)) {
        found = read_raw(s, puna_str_of("]]>"), holes, false, &text);
    } else {
        puna_scan_exactly(s, puna_pattern_tail(format->start, puna_pattern_trim_end(format->start).length));
        found = read_raw(s, puna_str_of(""), holes, depth > 0, &text);
        const size_t margin = format->end.length - puna_pattern_trim_start(format->end).length;
        if (puna_pattern_ends(text, puna_pattern_head(format->end, margin))) text.length -= margin;
    }
    const unsigned possible = narrowed(format, types, holes.type);
    if (found)
        write_typed(s, text, possible, json);
    else if (is_sure_string(text, possible))
        write_unfinished(s, text, json);
    return found;
}

/* The parameters of a call, or those that stand for a list or an object inside it. */
static bool read_members(puna_scanner *s, const puna_chat_tool *tool, puna_tool_schema schema, int depth,
                         puna_buf *json) {
    const puna_call_format *format = &s->format->calls;
    bool is_list = false, is_first = true;
    for (puna_holes holes = {.tool = tool}; starts_parameter(s, is_first, &holes); holes = (puna_holes){.tool = tool}) {
        if (is_first && depth > 0 && puna_str_equal(holes.key, format->parameter.item_key))
            is_list = puna_tool_schema_types(schema) & PUNA_TYPE_ARRAY;
        puna_buf_add_text(json, !is_first ? "," : is_list ? "[" : "{");
        is_first = false;
        if (!is_list) {
            puna_literal_write_string(json, holes.key);
            puna_buf_add_text(json, ":");
        }
        const puna_tool_schema member =
            is_list ? puna_tool_schema_item(schema) : puna_tool_schema_member(schema, holes.key);
        const bool found = format->form == PUNA_CALLS_LITERAL
                               ? read_literal_value(s, holes, json)
                               : depth < PUNA_SCAN_MAX_DEPTH && read_tagged_value(s, holes, member, depth, json);
        if (!found) return false;
    }
    if (!is_first) puna_scan_pattern(s, format->parameter.separator, NULL);
    puna_buf_add_text(json, is_first ? "{}" : is_list ? "]" : "}");
    return true;
}

/* ---- Calls ---- */

static bool read_body(puna_scanner *s, puna_holes *holes, puna_chat_call *call) {
    const puna_call_format *format = &s->format->calls;
    call->tool = holes->tool;
    if (format->form != PUNA_CALLS_OBJECT) begin_arguments(s, call);
    if (format->form == PUNA_CALLS_OBJECT || format->form == PUNA_CALLS_JSON) {
        const bool found = format->form == PUNA_CALLS_JSON ? read_arguments(s, &call->arguments) : read_object(s, call);
        return found && puna_scan_closer(s, format->close, holes);
    }
    const puna_tool_schema schema = {call->tool->parameters, call->tool->parameters};
    if (!read_members(s, call->tool, schema, 0, &call->arguments)) return false;
    /* Unlike JSON, parameters do not show whether more were to come. */
    return !puna_scan_turn_end(s) && puna_scan_closer(s, format->close, holes);
}

static void write_id(const puna_call_format *format, const puna_holes *holes, puna_chat_call *call) {
    if (format->id_is_numbered) {
        puna_buf_printf(&call->id, "functions.%.*s:%.*s", (int)call->tool->name.length, call->tool->name.data,
                        PUNA_STR_ARG(holes->index));
    } else if (holes->id.length > 0) {
        puna_buf_add(&call->id, holes->id.data, holes->id.length);
    }
}

/* The last brace waits for the closing marker, so that no client takes a broken call for a whole one. */
static void keep_settled(const puna_scanner *s, puna_buf *arguments) {
    size_t length = s->starved ? s->settled : arguments->length;
    if (arguments->failed || arguments->length == 0) return;
    if (length > 0 && arguments->data[length - 1] == '}') length--;
    puna_buf_truncate(arguments, length);
}

bool puna_chat_call_read(puna_scanner *s, const puna_marker *opening, puna_chat_call *out) {
    const size_t start = s->at;
    puna_holes holes = {0};
    *out = (puna_chat_call){0};
    if (!puna_scan_marker(s, opening, &holes)) return false;
    const puna_holes opening_holes = holes;
    s->output = &out->arguments;
    s->settled = 0;
    const bool found = read_body(s, &holes, out);
    s->output = NULL;
    const bool has_begun = out->began_at > 0;
    if (found || has_begun) write_id(&s->format->calls, has_begun && s->streams_calls ? &opening_holes : &holes, out);
    if (!found || s->starved) keep_settled(s, &out->arguments);
    out->arguments.failed |= out->id.failed;
    if (found && !out->arguments.failed) return true;
    s->at = start;
    return false;
}
