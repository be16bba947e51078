#include "router/peek.h"

#include <stdlib.h>
#include <string.h>

#include "server/values.h"

enum { LONGEST_VALUE = 4096 };

/* From an opening quote to the one that closes it, or to the end. */
static size_t skip_string(puna_str body, size_t at) {
    for (const char *quote; (quote = memchr(body.data + at + 1, '"', body.length - at - 1));) {
        at = (size_t)(quote - body.data);
        size_t slashes = 0;
        while (body.data[at - 1 - slashes] == '\\') slashes++;
        if (slashes % 2 == 0) return at;
    }
    return body.length - 1;
}

static void read_member(puna_str key, puna_str text, puna_peeked *out) {
    const bool is_input = puna_str_is(key, "prompt") || puna_str_is(key, "suffix") || puna_str_is(key, "messages");
    const bool is_wanted = puna_str_is(key, "model") || puna_str_is(key, "name") || puna_str_is(key, "keep_alive");
    if (!is_input && !is_wanted) return;
    json_t *value = text.length <= LONGEST_VALUE
                        ? json_loadb(text.data, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                        : NULL;
    if (is_input) out->has_input |= !value || json_string_length(value) || json_array_size(value);
    if (is_wanted) json_object_setn_new(out->fields, key.data, key.length, value ? json_incref(value) : json_false());
    json_decref(value);
}

static void skim_object(puna_str body, puna_peeked *out) {
    puna_str key = {"", 0};
    size_t depth = 0, value_start = 0; /* zero until the colon */
    for (size_t at = 0; at < body.length; at++) {
        const char c = body.data[at];
        if (c == '"') {
            const size_t start = at + 1;
            at = skip_string(body, at);
            if (depth == 1 && !value_start && at >= start) key = (puna_str){body.data + start, at - start};
        } else if (depth == 1 && c == ':') {
            value_start = at + 1;
        } else if (depth == 1 && (c == ',' || c == '}')) {
            if (value_start) read_member(key, (puna_str){body.data + value_start, at - value_start}, out);
            if (c == '}') return;
            value_start = 0;
        } else if (c == '{' || c == '[') {
            depth++;
        } else if ((c == '}' || c == ']') && depth > 0) {
            depth--;
        }
    }
}

static void skim_form(puna_str body, puna_peeked *out) {
    const puna_str blank_line = puna_str_of("\r\n\r\n");
    const size_t field = puna_str_find(body, puna_str_of("; name=\"model\""), 0);
    const size_t gap = field == SIZE_MAX ? SIZE_MAX : puna_str_find(body, blank_line, field);
    if (gap == SIZE_MAX) return;
    const size_t start = gap + blank_line.length, end = puna_str_find(body, puna_str_of("\r\n"), start);
    if (end != SIZE_MAX && end - start <= LONGEST_VALUE)
        json_object_set_new(out->fields, "model", puna_value_text((puna_str){body.data + start, end - start}));
}

puna_peeked puna_peek(puna_str body) {
    puna_peeked peeked = {.fields = json_object()};
    (puna_str_starts(body, "--") ? skim_form : skim_object)(body, &peeked);
    return peeked;
}

/* Go's notation, in which a bare number is taken as seconds too. */
static bool read_duration(const char *text, double *seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ns", 1e-9}, {"us", 1e-6}, {"\xc2\xb5s", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
    const double sign = *text == '-' ? -1 : 1;
    text += *text == '-' || *text == '+';
    *seconds = 0;
    for (bool is_first = true; is_first || *text; is_first = false) {
        char *end;
        const double number = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789.")) return false;
        size_t unit = 0;
        while (unit < PUNA_COUNT(units) && !puna_str_starts(puna_str_of(end), units[unit].name)) unit++;
        const bool has_unit = unit < PUNA_COUNT(units);
        if (!has_unit && (*end || !is_first)) return false;
        *seconds += sign * number * (has_unit ? units[unit].seconds : 1);
        text = end + (has_unit ? strlen(units[unit].name) : 0);
    }
    return true;
}

puna_status puna_keep_alive_read(const json_t *value, double *seconds, puna_error *err) {
    *seconds = json_number_value(value);
    if (json_is_number(value) || (json_is_string(value) && read_duration(json_string_value(value), seconds)))
        return PUNA_OK;
    return puna_field_refuse("keep_alive", "seconds or a duration such as \"10m\"", err);
}
