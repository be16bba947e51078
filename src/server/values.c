#include "server/values.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/utf8.h"

enum { ESCAPE_BYTES = 6 };
typedef enum { NO_HALF, FIRST_HALF, SECOND_HALF } surrogate;

/* The text ends in a NUL. */
static surrogate surrogate_at(const char *text) {
    if (text[0] != '\\' || text[1] != 'u' || (text[2] != 'd' && text[2] != 'D')) return NO_HALF;
    for (int i = 3; i < ESCAPE_BYTES; i++)
        if (!isxdigit((unsigned char)text[i])) return NO_HALF;
    return strchr("89abAB", text[3]) ? FIRST_HALF : isdigit((unsigned char)text[3]) ? NO_HALF : SECOND_HALF;
}

static void replace_lone_surrogates(puna_buf *body) {
    for (size_t at = 0; at < body->length; at += 2) {
        char *text = memchr(body->data + at, '\\', body->length - at);
        if (!text) return;
        at = (size_t)(text - body->data);
        const surrogate half = surrogate_at(text);
        if (half == FIRST_HALF && surrogate_at(text + ESCAPE_BYTES) == SECOND_HALF)
            at += ESCAPE_BYTES;
        else if (half != NO_HALF)
            for (int i = 2; i < ESCAPE_BYTES; i++) text[i] = "\\ufffd"[i];
    }
}

puna_status puna_body_parse(puna_buf *body, json_t **out, puna_error *err) {
    if (body->failed) return puna_fail_memory(err);
    replace_lone_surrogates(body);
    if (body->length) PUNA_TRY(puna_json_parse(puna_buf_str(body), "the request", out, err));
    return json_is_object(*out) ? PUNA_OK : puna_fail(err, PUNA_ERR_ARGUMENT, "the request must be a JSON object");
}

json_t *puna_field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

puna_str puna_field_text(const json_t *object, const char *key) { return puna_json_str(json_object_get(object, key)); }

bool puna_field_equals(const json_t *object, const char *key, const char *text) {
    return puna_str_is(puna_field_text(object, key), text);
}

puna_status puna_field_require(const json_t *object, const char *key, json_type type, puna_error *err) {
    const json_t *value = puna_field(object, key);
    if (value && json_typeof(value) == type) return PUNA_OK;
    return puna_field_refuse(key, type == JSON_STRING ? "a string" : type == JSON_ARRAY ? "a list" : "an object", err);
}

puna_status puna_field_expect(const json_t *object, const char *key, json_type type, puna_error *err) {
    return puna_field(object, key) ? puna_field_require(object, key, type, err) : PUNA_OK;
}

puna_status puna_field_flag(const json_t *object, const char *key, bool *out, puna_error *err) {
    const json_t *value = puna_field(object, key);
    if (value && !json_is_boolean(value)) return puna_field_refuse(key, "true or false", err);
    if (value) *out = json_is_true(value);
    return PUNA_OK;
}

puna_status puna_field_real(const json_t *object, const char *key, float *out, puna_error *err) {
    const json_t *value = puna_field(object, key);
    if (!value) return PUNA_OK;
    if (!json_is_number(value) || fabs(json_number_value(value)) > FLT_MAX)
        return puna_field_refuse(key, "a number that fits a float", err);
    *out = (float)json_number_value(value);
    return PUNA_OK;
}

puna_status puna_field_int(const json_t *object, const char *key, int32_t min, int32_t max, int32_t *out,
                           puna_error *err) {
    const json_t *value = puna_field(object, key);
    if (!value) return PUNA_OK;
    const double number = json_number_value(value), most = max == INT32_MAX ? (double)INT64_MAX : max;
    if (json_is_number(value) && number == floor(number) && number >= min && number <= most) {
        *out = (int32_t)fmin(number, max);
        return PUNA_OK;
    }
    return puna_fail(err, PUNA_ERR_ARGUMENT, "\"%s\" must be a whole number from %d to %d", key, min, max);
}

static bool is_empty(const json_t *value) {
    if (!value || json_is_false(value)) return true;
    if (json_is_true(value) || json_is_number(value)) return false;
    return json_array_size(value) + json_object_size(value) + json_string_length(value) == 0;
}

puna_status puna_fields_refuse(const json_t *object, const char *const *keys, puna_error *err) {
    for (; *keys; keys++)
        if (!is_empty(puna_field(object, *keys)))
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "\"%s\" is not implemented; leave it out", *keys);
    return PUNA_OK;
}

puna_status puna_field_each(const json_t *object, const char *key,
                            puna_status (*read)(void *user, json_t *item, puna_error *err), void *user,
                            puna_error *err) {
    PUNA_TRY(puna_field_expect(object, key, JSON_ARRAY, err));
    const json_t *list = puna_field(object, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        if (!json_is_object(item)) return puna_fail(err, PUNA_ERR_ARGUMENT, "%s[%zu] must be an object", key, i);
        const puna_status status = read(user, item, err);
        if (status == PUNA_OK) continue;
        puna_error_prefix(err, "%s[%zu]", key, i);
        return status;
    }
    return PUNA_OK;
}

static void drop(json_t **container) {
    json_decref(*container);
    *container = NULL;
}

void puna_put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) != 0) drop(object);
}

void puna_append(json_t **list, json_t *value) {
    if (json_array_append_new(*list, value) != 0) drop(list);
}

void puna_put_field(json_t **object, const char *key, const json_t *from, const char *from_key) {
    json_t *value = puna_field(from, from_key);
    if (value) puna_put(object, key, json_incref(value));
}

json_t *puna_value_text(puna_str text) {
    if (puna_utf8_valid_length(text) == text.length)
        return json_stringn_nocheck(text.length ? text.data : "", text.length);
    puna_buf valid = {0};
    puna_utf8_repair(text, false, &valid);
    json_t *value = valid.failed ? NULL : json_stringn(valid.data, valid.length);
    puna_buf_free(&valid);
    return value;
}

json_t *puna_value_bytes(puna_str bytes) {
    json_t *list = json_array();
    for (size_t i = 0; i < bytes.length; i++) puna_append(&list, json_integer((uint8_t)bytes.data[i]));
    return list;
}

json_t *puna_value_float(float number) {
    number = fminf(fmaxf(number, -FLT_MAX), FLT_MAX);
    char text[32];
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, (double)number);
        if (strtof(text, NULL) == number) break;
    }
    return json_real(strtod(text, NULL));
}

/* Jansson's own writer allocates for every value, and a stream writes dozens of them for each token. */
static void write_text(puna_str text, puna_buf *out) {
    static const char plain[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    size_t done = 0;
    puna_buf_add(out, "\"", 1);
    for (size_t at = 0; at < text.length; at++) {
        const uint8_t c = (uint8_t)text.data[at];
        if (c >= ' ' && c != '"' && c != '\\') continue;
        puna_buf_add(out, text.data + done, at - done);
        done = at + 1;
        const char *known = c ? strchr(plain, c) : NULL;
        if (known)
            puna_buf_add(out, (char[]){'\\', letters[known - plain]}, 2);
        else
            puna_buf_printf(out, "\\u%04X", c);
    }
    puna_buf_add(out, text.data + done, text.length - done);
    puna_buf_add(out, "\"", 1);
}

static void write_real(double number, puna_buf *out) {
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number) break;
    }
    puna_buf_add_text(out, text);
    if (!strpbrk(text, ".e")) puna_buf_add_text(out, ".0");
}

enum { FLOAT_TEXT = 24 };

/* Returns the end of the text. The C library takes ten times as long, which a GPU would wait for. */
static char *spell_float(float value, char *at) {
    double scaled = fabsf(value);
    if (scaled < 1e-7 || scaled >= 1e8)
        return at + snprintf(at, FLOAT_TEXT, value == 0 ? "%.1f" : "%.8e", (double)value);
    int decimals = 0, count = 0;
    for (; scaled < 1e8; decimals++) scaled *= 10;
    char digits[FLOAT_TEXT];
    for (uint32_t rest = (uint32_t)lrint(scaled); rest || count <= decimals; rest /= 10)
        digits[count++] = (char)('0' + rest % 10);
    if (value < 0) *at++ = '-';
    while (count > 0) {
        if (count == decimals) *at++ = '.';
        *at++ = digits[--count];
    }
    while (at[-1] == '0' && at[-2] != '.') at--;
    return at;
}

void puna_floats_write(const float *values, size_t count, char separator, puna_buf *out) {
    for (size_t i = 0; i < count; i++) {
        char text[FLOAT_TEXT + 1] = {separator};
        const char *start = text + (i == 0), *end = spell_float(values[i], text + 1);
        puna_buf_add(out, start, (size_t)(end - start));
    }
}

static void write_scalar(const json_t *value, puna_buf *out) {
    if (!value)
        out->failed = true;
    else if (json_is_string(value))
        write_text(puna_json_str(value), out);
    else if (json_is_integer(value))
        puna_buf_printf(out, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        write_real(json_real_value(value), out);
    else
        puna_buf_add_text(out, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
}

void puna_value_write(const json_t *value, puna_buf *out) {
    if (json_is_array(value)) {
        puna_buf_add_text(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (i) puna_buf_add_text(out, ",");
            puna_value_write(json_array_get(value, i), out);
        }
        puna_buf_add_text(out, "]");
    } else if (json_is_object(value)) {
        json_t *object = (json_t *)value;
        puna_buf_add_text(out, "{");
        for (void *first = json_object_iter(object), *at = first; at; at = json_object_iter_next(object, at)) {
            if (at != first) puna_buf_add_text(out, ",");
            write_text((puna_str){json_object_iter_key(at), json_object_iter_key_len(at)}, out);
            puna_buf_add_text(out, ":");
            puna_value_write(json_object_iter_value(at), out);
        }
        puna_buf_add_text(out, "}");
    } else {
        write_scalar(value, out);
    }
}
