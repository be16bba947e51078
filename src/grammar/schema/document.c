/* Reads a schema's document: keywords and their types, references, and places for messages. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "grammar/chars.h"
#include "grammar/schema/schema.h"

enum { MAX_WARNINGS = 32 };

const json_t *puna_keyword(const json_t *schema, const char *name) {
    const json_t *value = json_object_get(schema, name);
    return json_is_null(value) ? NULL : value;
}

uint32_t puna_keyword_count(const json_t *schema, const char *name, uint32_t if_absent) {
    const json_t *value = puna_keyword(schema, name);
    return value ? (uint32_t)fmin(fmax(json_number_value(value), 0), INT32_MAX) : if_absent;
}

/* ---- Places ---- */

/* What to look for: a value, or else an object that has `name` under `key`. */
typedef struct {
    const json_t *value;
    const char *key;
    puna_str name;
} target;

/* Appends the way there to `path`. */
static const json_t *find(puna_schema *s, const json_t *json, const target *wanted, puna_buf *path, unsigned depth) {
    if (wanted->key ? puna_str_equal(puna_json_str(json_object_get(json, wanted->key)), wanted->name)
                    : json == wanted->value)
        return json;
    if (depth > 8 * PUNA_GRAMMAR_MAX_NESTING || !puna_exprs_spend(s->x, 1)) return NULL;
    const size_t length = path->length;
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(json); i++) {
        puna_buf_printf(path, "/%zu", i);
        if ((found = find(s, json_array_get(json, i), wanted, path, depth + 1))) return found;
        puna_buf_truncate(path, length);
    }
    EACH_MEMBER (it, json) {
        puna_buf_printf(path, "/%.*s", PUNA_STR_ARG(puna_member_key(it)));
        if ((found = find(s, json_object_iter_value(it), wanted, path, depth + 1))) return found;
        puna_buf_truncate(path, length);
    }
    return NULL;
}

static void report(puna_schema *s, const json_t *at, bool is_error, const char *format, va_list arguments) {
    char text[400];
    vsnprintf(text, sizeof text, format, arguments);
    bool *said = puna_schema_note(s, 'w', text, strlen(text), sizeof *said);
    if (!said || *said || (!is_error && ++s->n_warnings > MAX_WARNINGS)) return;
    *said = true;
    puna_buf path = {0};
    find(s, s->source.document, &(target){.value = at}, &path, 0);
    if (is_error)
        (void)puna_exprs_fail(s->x, PUNA_ERR_FORMAT, "JSON schema at #%.400s: %s", puna_buf_str(&path).data, text);
    else
        puna_log(s->reporter, PUNA_LOG_WARNING, "JSON schema at #%.400s: %s%s", puna_buf_str(&path).data, text,
                 s->n_warnings == MAX_WARNINGS ? "; any further warnings are left out" : "");
    puna_buf_free(&path);
}

void puna_schema_fail(puna_schema *s, const json_t *at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(s, at, true, format, arguments);
    va_end(arguments);
}

void puna_schema_warn(puna_schema *s, const json_t *at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(s, at, false, format, arguments);
    va_end(arguments);
}

/* ---- References ---- */

/* Undoes the escapes of a URI and of a JSON pointer. */
static void unescape(puna_str step, puna_buf *out) {
    for (size_t at = 0; at < step.length;) {
        char byte = step.data[at++];
        const int64_t coded = byte == '%' ? puna_read_hex(step, &at, 2) : -1;
        if (coded >= 0)
            byte = (char)coded;
        else if (byte == '~' && at < step.length && (step.data[at] == '0' || step.data[at] == '1'))
            byte = step.data[at++] == '0' ? '~' : '/';
        puna_buf_add(out, &byte, 1);
    }
}

static const json_t *follow_pointer(const json_t *json, puna_str pointer, puna_buf *step) {
    for (size_t at = 0, end; json && at < pointer.length; at = end) {
        end = PUNA_MIN(puna_str_find(pointer, puna_str_of("/"), at + 1), pointer.length);
        puna_buf_truncate(step, 0);
        unescape((puna_str){pointer.data + at + 1, end - at - 1}, step);
        const puna_str key = puna_buf_str(step);
        if (!json_is_array(json))
            json = json_object_getn(json, key.data, key.length);
        else if (key.length > 0 && strspn(key.data, "0123456789") == key.length)
            json = json_array_get(json, strtoul(key.data, NULL, 10));
        else
            return NULL;
    }
    return json;
}

const json_t *puna_schema_resolve(puna_schema *s, const json_t *schema) {
    const puna_str reference = puna_json_str(json_object_get(schema, "$ref"));
    const size_t mark = PUNA_MIN(puna_str_find(reference, puna_str_of("#"), 0), reference.length);
    const size_t after = PUNA_MIN(mark + 1, reference.length);
    const puna_str address = {reference.data, mark}, fragment = {reference.data + after, reference.length - after};
    puna_buf scratch = {0};
    const json_t *base = s->source.document, *found = NULL;
    if (address.length) base = find(s, base, &(target){.key = "$id", .name = address}, &scratch, 0);
    if (base && (fragment.length == 0 || fragment.data[0] == '/'))
        found = follow_pointer(base, fragment, &scratch);
    else if (base && !(found = find(s, base, &(target){.key = "$anchor", .name = fragment}, &scratch, 0)))
        found = find(s, base, &(target){.key = "$id", .name = reference}, &scratch, 0);
    if (scratch.failed) (void)puna_exprs_fail_memory(s->x);
    puna_buf_free(&scratch);
    if (!found)
        puna_schema_fail(s, schema, "$ref \"%.*s\" %s", PUNA_STR_ARG(reference),
                         base ? "points to nothing" : "is in another document; copy its target into $defs");
    return found;
}

/* ---- Keywords ---- */

typedef enum {
    SCHEMA,
    SCHEMAS,
    SCHEMA_OR_LIST,
    BY_NAME,
    LIST,
    NAMES,
    TEXT,
    COUNT,
    LEAST_COUNT,
    NUMBER,
    BOUND,
    STEP,
    UNENFORCED
} shape;

enum { STRING = 1 << PUNA_JSON_STRING, ARRAY = 1 << PUNA_JSON_ARRAY, OBJECT = 1 << PUNA_JSON_OBJECT };

static const struct {
    const char *name;
    shape shape;
    unsigned kinds; /* that it constrains by itself */
} keywords[] = {
    {"properties", BY_NAME, OBJECT},
    {"required", NAMES, OBJECT},
    {"additionalProperties", SCHEMA, OBJECT},
    {"patternProperties", BY_NAME, OBJECT},
    {"propertyNames", SCHEMA, OBJECT},
    {"minProperties", LEAST_COUNT, OBJECT},
    {"maxProperties", COUNT, OBJECT},
    {"items", SCHEMA_OR_LIST, ARRAY},
    {"prefixItems", SCHEMAS, ARRAY},
    {"additionalItems", SCHEMA, ARRAY},
    {"minItems", LEAST_COUNT, ARRAY},
    {"maxItems", COUNT, ARRAY},
    {"minLength", LEAST_COUNT, STRING},
    {"maxLength", COUNT, STRING},
    {"pattern", TEXT, STRING},
    {"format", TEXT, STRING},
    {"minimum", NUMBER, PUNA_NUMBER_KINDS},
    {"maximum", NUMBER, PUNA_NUMBER_KINDS},
    {"exclusiveMinimum", BOUND, PUNA_NUMBER_KINDS},
    {"exclusiveMaximum", BOUND, PUNA_NUMBER_KINDS},
    {"multipleOf", STEP, PUNA_NUMBER_KINDS},
    {"$ref", TEXT, 0},
    {"enum", LIST, 0},
    {"allOf", SCHEMAS, 0},
    {"anyOf", SCHEMAS, 0},
    {"oneOf", SCHEMAS, 0},
    {"not", SCHEMA, 0},
    {"if", SCHEMA, 0},
    {"then", SCHEMA, 0},
    {"else", SCHEMA, 0},
    {"dependencies", BY_NAME, 0},
    {"dependentRequired", BY_NAME, 0},
    {"dependentSchemas", BY_NAME, 0},
    {"uniqueItems", UNENFORCED, ARRAY},
    {"contains", UNENFORCED, ARRAY},
    {"minContains", UNENFORCED, 0},
    {"maxContains", UNENFORCED, 0},
    {"unevaluatedItems", UNENFORCED, ARRAY},
    {"unevaluatedProperties", UNENFORCED, OBJECT},
    {"contentSchema", UNENFORCED, 0},
    {"$dynamicRef", UNENFORCED, 0},
    {"$recursiveRef", UNENFORCED, 0},
};

static bool all_strings(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i))) return false;
    return json_is_array(list);
}

/* What the value should have been, or NULL. */
static const char *expected(shape wanted, const json_t *value) {
    const bool is_schema = json_is_object(value) || json_is_boolean(value);
    const double number = json_is_number(value) ? json_number_value(value) : -1;
    switch (wanted) {
    case SCHEMA: return is_schema ? NULL : "a schema";
    case SCHEMAS: return json_is_array(value) ? NULL : "a list of schemas";
    case SCHEMA_OR_LIST: return is_schema || json_is_array(value) ? NULL : "a schema";
    case BY_NAME: return json_is_object(value) ? NULL : "an object";
    case LIST: return json_is_array(value) ? NULL : "a list";
    case NAMES: return all_strings(value) ? NULL : "a list of names";
    case TEXT: return json_is_string(value) ? NULL : "a string";
    case COUNT: return number >= 0 && number == floor(number) ? NULL : "a whole number, zero or more";
    /* No context holds a longer reply, so the request could only run until it is cut short. */
    case LEAST_COUNT:
        return number >= 0 && number <= 1 << 24 && number == floor(number) ? NULL : "a whole number from 0 to 16777216";
    case NUMBER: return json_is_number(value) ? NULL : "a number";
    case BOUND: return json_is_number(value) || json_is_boolean(value) ? NULL : "a number";
    case STEP: return number > 0 ? NULL : "a number above zero";
    default: return NULL;
    }
}

static unsigned kinds_named(puna_schema *s, const json_t *schema, const json_t *type) {
    static const char *const names[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    for (unsigned kind = 0; kind < PUNA_JSON_KINDS; kind++)
        if (puna_str_is_nocase(puna_json_str(type), names[kind]))
            return kind == PUNA_JSON_FRACTION ? PUNA_NUMBER_KINDS : 1u << kind;
    puna_schema_fail(s, schema,
                     "\"type\" must be string, number, integer, boolean, null, array or object, not \"%.*s\"",
                     PUNA_STR_ARG(puna_json_str(type)));
    return 0;
}

static unsigned check_keyword(puna_schema *s, const json_t *schema, size_t row, const json_t *value) {
    const char *name = keywords[row].name;
    if (strcmp(name, "uniqueItems") == 0 && (json_is_false(value) || puna_keyword_count(schema, "maxItems", 2) < 2))
        return 0;
    /* Tools often mark a property with "required": true, as the third draft did. */
    if (keywords[row].shape == NAMES && json_is_boolean(value)) {
        if (json_is_true(value))
            puna_schema_warn(s, schema, "\"required\": true is not enforced; list the name instead");
        return 0;
    }
    const char *wanted = expected(keywords[row].shape, value);
    if (wanted) puna_schema_fail(s, schema, "\"%s\" must be %s", name, wanted);
    if (keywords[row].shape == UNENFORCED) puna_schema_warn(s, schema, "\"%s\" is not enforced", name);
    return keywords[row].kinds;
}

void puna_schema_check(puna_schema *s, puna_formula *simple) {
    EACH_MEMBER (it, simple->json) {
        const json_t *value = json_object_iter_value(it);
        for (size_t row = 0; row < PUNA_COUNT(keywords) && !json_is_null(value); row++)
            if (puna_str_is(puna_member_key(it), keywords[row].name))
                simple->constrained |= check_keyword(s, simple->json, row, value);
    }
    const json_t *type = puna_keyword(simple->json, "type");
    simple->kinds = (puna_kinds){type ? 0 : simple->constrained, type != NULL};
    if (type && !json_is_array(type)) simple->kinds.bits = kinds_named(s, simple->json, type);
    for (size_t i = 0; i < json_array_size(type); i++)
        simple->kinds.bits |= kinds_named(s, simple->json, json_array_get(type, i));
}
