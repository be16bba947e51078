/* The tools of a request, and what their schemas say about a value. */
#pragma once

#include "base/json.h"

typedef struct {
    puna_str name;
    const json_t *parameters; /* a JSON Schema, or NULL */
} puna_chat_tool;

typedef struct {
    puna_chat_tool *items;
    size_t count;
} puna_chat_tools;

/* Reads an OpenAI "tools" list, which may be NULL and must outlive the result. Release `items` with puna_free. */
puna_status puna_chat_tools_read(const json_t *list, puna_chat_tools *out, puna_error *err);
/* NULL if there is no such. */
const puna_chat_tool *puna_chat_tools_find(const puna_chat_tools *tools, puna_str name);

/* A part of a tool's parameters. A NULL `schema` allows anything. */
typedef struct {
    const json_t *schema, *document;
} puna_tool_schema;

enum {
    PUNA_TYPE_STRING = 1,
    PUNA_TYPE_NUMBER = 2,
    PUNA_TYPE_BOOLEAN = 4,
    PUNA_TYPE_NULL = 8,
    PUNA_TYPE_ARRAY = 16,
    PUNA_TYPE_OBJECT = 32,
    PUNA_TYPE_ANY = 63
};

/* These look through $ref, anyOf, oneOf and allOf. */
unsigned puna_tool_schema_types(puna_tool_schema of);
puna_tool_schema puna_tool_schema_member(puna_tool_schema of, puna_str key);
puna_tool_schema puna_tool_schema_item(puna_tool_schema of);
/* Follows $ref, and an allOf of one. */
puna_tool_schema puna_tool_schema_resolve(puna_tool_schema of);
