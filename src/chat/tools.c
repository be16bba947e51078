#include "chat/tools.h"

#include "base/alloc.h"
#include "chat/pattern.h"

/* References may form cycles, so a search visits no more schemas than this. */
enum { MOST_VISITS = 256, MOST_TOOLS = 4096, LONGEST_NAME = 256 };

const puna_chat_tool *puna_chat_tools_find(const puna_chat_tools *tools, puna_str name) {
    for (size_t i = 0; i < tools->count; i++)
        if (puna_str_equal(tools->items[i].name, name)) return &tools->items[i];
    return NULL;
}

static bool is_name(puna_str name) {
    for (size_t i = 0; i < name.length; i++)
        if ((unsigned char)name.data[i] < ' ' || name.data[i] == '"' || name.data[i] == '\\') return false;
    return name.length > 0 && name.length <= LONGEST_NAME && puna_pattern_trim(name).length == name.length;
}

/* What is wrong with a tool, or NULL once it is added. */
static const char *add_tool(puna_chat_tools *tools, const json_t *tool) {
    const json_t *type = json_object_get(tool, "type"), *wrapped = json_object_get(tool, "function");
    const json_t *function = wrapped ? wrapped : tool, *parameters = json_object_get(function, "parameters");
    const puna_str name = puna_json_str(json_object_get(function, "name"));
    if (type && !puna_str_is(puna_json_str(type), "function")) return ".type must be \"function\"";
    if (!is_name(name)) return ".function.name must be a name of up to 256 bytes, with no quotes or line breaks";
    if (puna_chat_tools_find(tools, name)) return ".function.name is that of an earlier tool";
    if (parameters && !json_is_null(parameters) && !json_is_object(parameters))
        return ".function.parameters must be a JSON Schema object";
    tools->items[tools->count++] = (puna_chat_tool){name, json_is_object(parameters) ? parameters : NULL};
    return NULL;
}

puna_status puna_chat_tools_read(const json_t *list, puna_chat_tools *out, puna_error *err) {
    *out = (puna_chat_tools){0};
    if (json_array_size(list) > MOST_TOOLS)
        return puna_fail(err, PUNA_ERR_LIMIT, "\"tools\" has %zu items, and the limit is %d", json_array_size(list),
                         MOST_TOOLS);
    out->items = puna_malloc(json_array_size(list), sizeof *out->items);
    if (!out->items) return puna_fail_memory(err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *fault = add_tool(out, json_array_get(list, i));
        if (fault) return puna_fail(err, PUNA_ERR_ARGUMENT, "tools[%zu]%s", i, fault);
    }
    return PUNA_OK;
}

/* ---- Schemas ---- */

/* NULL unless it is a plain path in the same document. */
static const json_t *referred(const json_t *document, puna_str reference) {
    if (!puna_str_starts(reference, "#")) return NULL;
    const json_t *schema = document;
    for (puna_str path = puna_pattern_after(reference, "/"); path.length > 0; path = puna_pattern_after(path, "/")) {
        const puna_str step = puna_pattern_before(path, "/");
        schema = json_object_getn(schema, step.data, step.length);
    }
    return schema;
}

puna_tool_schema puna_tool_schema_resolve(puna_tool_schema of) {
    for (int i = 0; i < MOST_VISITS; i++) {
        const json_t *reference = json_object_get(of.schema, "$ref"), *all = json_object_get(of.schema, "allOf");
        if (!reference && (json_array_size(all) != 1 || json_object_get(of.schema, "properties"))) return of;
        of.schema = reference ? referred(of.document, puna_json_str(reference)) : json_array_get(all, 0);
    }
    return (puna_tool_schema){NULL, of.document};
}

static unsigned type_named(const json_t *name) {
    static const char *const names[] = {"string", "number", "boolean", "null", "array", "object"};
    for (size_t i = 0; i < PUNA_COUNT(names); i++)
        if (puna_str_is_nocase(puna_json_str(name), names[i])) return 1u << i;
    return puna_str_is_nocase(puna_json_str(name), "integer") ? PUNA_TYPE_NUMBER : PUNA_TYPE_ANY;
}

static unsigned type_of(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_STRING: return PUNA_TYPE_STRING;
    case JSON_OBJECT: return PUNA_TYPE_OBJECT;
    case JSON_ARRAY: return PUNA_TYPE_ARRAY;
    case JSON_NULL: return PUNA_TYPE_NULL;
    default: return json_is_number(value) ? PUNA_TYPE_NUMBER : PUNA_TYPE_BOOLEAN;
    }
}

static unsigned union_of(const json_t *list, unsigned (*type)(const json_t *)) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(list); i++) types |= type(json_array_get(list, i));
    return types ? types : PUNA_TYPE_ANY;
}

static const char *const combinators[] = {"anyOf", "oneOf", "allOf"};

static unsigned types_of(puna_tool_schema of, int *visits) {
    if (++*visits > MOST_VISITS) return PUNA_TYPE_ANY;
    const json_t *schema = puna_tool_schema_resolve(of).schema;
    const json_t *type = json_object_get(schema, "type"), *constant = json_object_get(schema, "const");
    unsigned types = json_is_array(type) ? union_of(type, type_named) : type_named(type);
    types &= constant ? type_of(constant) : union_of(json_object_get(schema, "enum"), type_of);
    for (size_t i = 0; i < PUNA_COUNT(combinators); i++) {
        const json_t *parts = json_object_get(schema, combinators[i]);
        const bool needs_all = i == PUNA_COUNT(combinators) - 1;
        unsigned any = 0;
        for (size_t j = 0; j < json_array_size(parts); j++) {
            const unsigned part = types_of((puna_tool_schema){json_array_get(parts, j), of.document}, visits);
            any |= part;
            if (needs_all) types &= part;
        }
        if (any) types &= any;
    }
    if (json_is_true(json_object_get(schema, "nullable"))) types |= PUNA_TYPE_NULL;
    return types ? types : PUNA_TYPE_ANY;
}

unsigned puna_tool_schema_types(puna_tool_schema of) { return types_of(of, &(int){0}); }

/* The first value of `keyword`, or its member `key` if there is one. */
static const json_t *search(puna_tool_schema of, const char *keyword, const puna_str *key, int *visits) {
    if (++*visits > MOST_VISITS) return NULL;
    const json_t *schema = puna_tool_schema_resolve(of).schema, *found = json_object_get(schema, keyword);
    if (key) found = json_object_getn(found, key->data, key->length);
    for (size_t i = 0; i < PUNA_COUNT(combinators); i++) {
        const json_t *parts = json_object_get(schema, combinators[i]);
        for (size_t j = 0; !found && j < json_array_size(parts); j++)
            found = search((puna_tool_schema){json_array_get(parts, j), of.document}, keyword, key, visits);
    }
    return found;
}

puna_tool_schema puna_tool_schema_member(puna_tool_schema of, puna_str key) {
    const json_t *member = search(of, "properties", &key, &(int){0});
    return (puna_tool_schema){member ? member : search(of, "additionalProperties", NULL, &(int){0}), of.document};
}

puna_tool_schema puna_tool_schema_item(puna_tool_schema of) {
    return (puna_tool_schema){search(of, "items", NULL, &(int){0}), of.document};
}
