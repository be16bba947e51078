#include "server/form.h"

#include "server/values.h"
#include "tokenizer/utf8.h"

enum { MOST_FIELDS = 100, LONGEST_BOUNDARY = 70 };

static puna_str rest_of(puna_str text, size_t from) { return puna_str_part(text, from, text.length); }

/* The value of ` name=` or `;name=`, which may be in quotes. */
static puna_str name_in(puna_str headers) {
    const puna_str key = puna_str_of("name=");
    for (size_t at = 1; at + key.length < headers.length; at++) {
        const bool starts_word = headers.data[at - 1] == ' ' || headers.data[at - 1] == ';';
        if (!starts_word || !puna_str_is_nocase(puna_str_part(headers, at, at + key.length), key.data)) continue;
        const puna_str value = rest_of(headers, at + key.length + (headers.data[at + key.length] == '"'));
        size_t end = 0;
        while (end < value.length && value.data[end] != '"' && value.data[end] != ';' && value.data[end] != '\r') end++;
        return puna_str_part(value, 0, end);
    }
    return puna_str_of("");
}

static puna_status add_field(puna_str part, json_t *form, puna_error *err) {
    const puna_str gap = puna_str_of("\r\n\r\n");
    const size_t end = puna_str_find(part, gap, 0);
    const puna_str name = end == SIZE_MAX ? puna_str_of("") : name_in(puna_str_part(part, 0, end));
    if (name.length == 0 || puna_utf8_valid_length(name) < name.length)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "a part of the form has no name");
    const puna_str bytes = rest_of(part, end + gap.length);
    json_t *value = puna_str_is(name, "file") ? json_stringn_nocheck(bytes.data, bytes.length) : puna_value_text(bytes);
    return json_object_setn_new(form, name.data, name.length, value) == 0 ? PUNA_OK : puna_fail_memory(err);
}

/* The boundary is taken from the first line, which every client starts with it. */
static puna_status add_fields(puna_str body, json_t *form, puna_error *err) {
    const size_t length = puna_str_find(body, puna_str_of("\r\n"), 0);
    if (!puna_str_starts(body, "--") || length > LONGEST_BOUNDARY + 2)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the body must be multipart/form-data, as curl -F sends it");
    char text[LONGEST_BOUNDARY + 5];
    snprintf(text, sizeof text, "\r\n%.*s", (int)length, body.data);
    const puna_str delimiter = puna_str_of(text);
    for (size_t at = length, count = 0; !puna_str_starts(rest_of(body, at), "--"); count++) {
        const size_t end = puna_str_find(body, delimiter, at);
        if (end == SIZE_MAX) return puna_fail(err, PUNA_ERR_ARGUMENT, "the form is truncated");
        if (count == MOST_FIELDS) return puna_fail(err, PUNA_ERR_LIMIT, "the form has over %d fields", MOST_FIELDS);
        PUNA_TRY(add_field(puna_str_part(body, at, end), form, err));
        at = end + delimiter.length;
    }
    return PUNA_OK;
}

puna_status puna_form_parse(puna_str body, json_t **out, puna_error *err) {
    *out = json_object();
    const puna_status status = *out ? add_fields(body, *out, err) : puna_fail_memory(err);
    if (status == PUNA_OK) return PUNA_OK;
    json_decref(*out);
    *out = NULL;
    return status;
}
