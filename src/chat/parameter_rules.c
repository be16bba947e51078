/* Rules for a tool's arguments. JSON goes to the schema compiler; other notations are put together here, around it. */
#include <stdlib.h>
#include <string.h>

#include "chat/rule_writer.h"

enum {
    ANY_ORDER = 6,      /* up to so many members may come in any order, which takes a rule for each subset */
    MOST_VISITS = 4096, /* schemas of one tool; any further ones allow any value */
    DEEPEST_UNION = 8,
    SCALARS = PUNA_TYPE_NUMBER | PUNA_TYPE_BOOLEAN | PUNA_TYPE_NULL,
    CONTAINERS = PUNA_TYPE_ARRAY | PUNA_TYPE_OBJECT
};

/* Where a value stands: among the parameters, or in a list or an object. */
typedef struct {
    puna_str start, end, separator, quote;
    puna_holes holes;
    bool is_inner;
} slot;

static slot parameter_slot(const puna_parameter_format *format) {
    return (slot){format->start, format->end, format->separator, format->quote, {0}, false};
}

static bool has_own_quote(const puna_parameter_format *format) { return format->quote.length > 1; }

static slot inner_slot(const puna_parameter_format *format, bool is_list) {
    slot inner = parameter_slot(format);
    if (format->item_key.length == 0) {
        const char *key = has_own_quote(format) ? PUNA_HOLE_KEY ":" : "'" PUNA_HOLE_KEY "': ";
        inner = (slot){.start = puna_str_of(is_list ? "" : key),
                       .separator = puna_str_of(has_own_quote(format) ? "," : ", "),
                       .quote = has_own_quote(format) ? format->quote : format->inner_quote};
    }
    inner.holes.key = is_list ? format->item_key : (puna_str){0};
    inner.is_inner = true;
    return inner;
}

static void open_choice(const puna_rule_writer *w, puna_buf *body, slot at, bool is_string) {
    at.holes.type = is_string ? w->format->parameter.string_type : (puna_str){0};
    if (body->length > 0) puna_buf_add_text(body, " |");
    puna_buf_add_text(body, " \"\"");
    puna_rule_pattern(body, at.start, &at.holes, false);
}

static void close_choice(puna_buf *body, slot at) { puna_rule_pattern(body, at.end, &at.holes, false); }

static void add_literal(puna_buf *body, puna_str text) {
    puna_buf_add_text(body, " ");
    puna_gbnf_quote(body, text);
}

static bool lists(const json_t *list, const char *word) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (puna_str_is(puna_json_str(json_array_get(list, i)), word)) return true;
    return false;
}

static bool names_type(const json_t *type, const char *name) {
    return puna_str_is(puna_json_str(type), name) || lists(type, name);
}

/* Only the schema compiler enforces these, and it knows only JSON. Each is named once for a request. */
static void warn_of_unenforced(puna_rule_writer *w, const json_t *schema, unsigned type) {
    static const struct {
        const char *name;
        unsigned types;
    } keywords[] = {
        {"prefixItems", PUNA_TYPE_ARRAY},
        {"uniqueItems", PUNA_TYPE_ARRAY},
        {"contains", PUNA_TYPE_ARRAY},
        {"minProperties", PUNA_TYPE_OBJECT},
        {"maxProperties", PUNA_TYPE_OBJECT},
        {"propertyNames", PUNA_TYPE_OBJECT},
        {"patternProperties", PUNA_TYPE_OBJECT},
        {"dependentRequired", PUNA_TYPE_OBJECT},
        {"dependentSchemas", PUNA_TYPE_OBJECT},
        {"dependencies", PUNA_TYPE_OBJECT},
        {"allOf", PUNA_TYPE_ANY},
        {"anyOf", PUNA_TYPE_ANY},
        {"oneOf", PUNA_TYPE_ANY},
        {"not", PUNA_TYPE_ANY},
        {"if", PUNA_TYPE_ANY},
    };
    for (size_t i = 0; i < PUNA_COUNT(keywords); i++) {
        if (!(keywords[i].types & type) || w->warned >> i & 1 || !json_object_get(schema, keywords[i].name)) continue;
        w->warned |= 1u << i;
        puna_log(w->reporter, PUNA_LOG_WARNING,
                 "tool \"%.*s\": \"%s\" is not enforced, since this model does not write arguments as JSON",
                 PUNA_STR_ARG(w->tool->name), keywords[i].name);
    }
}

/* A schema that allows only those of its values that have one of `types`. */
static void add_json(puna_rule_writer *w, puna_buf *body, slot at, puna_tool_schema of, unsigned types, bool python) {
    static const char *const names[] = {"string", "number", "boolean", "null", "array", "object"};
    if (!types) return;
    const json_t *given = json_object_get(of.schema, "type");
    const bool is_integer = names_type(given, "integer") && !names_type(given, "number");
    json_t *schema = json_is_object(of.schema) ? json_copy((json_t *)of.schema) : json_object(), *list = json_array();
    for (size_t i = 0; i < PUNA_COUNT(names); i++)
        if (types >> i & 1)
            body->failed |= json_array_append_new(list, json_string(i == 1 && is_integer ? "integer" : names[i])) != 0;
    body->failed |= json_object_set_new(schema, "type", list) != 0;
    json_object_del(schema, "nullable");
    open_choice(w, body, at, false);
    puna_rule_schema(w, body, (puna_schema_source){schema, of.document, python});
    close_choice(body, at);
    json_decref(schema);
}

static bool limits_strings(const json_t *schema) {
    static const char *const keywords[] = {"pattern", "format", "minLength", "maxLength", "allOf",
                                           "anyOf",   "oneOf",  "not",       "if"};
    for (size_t i = 0; i < PUNA_COUNT(keywords); i++)
        if (json_object_get(schema, keywords[i])) return true;
    return false;
}

static void add_string(puna_rule_writer *w, puna_buf *body, slot at, puna_tool_schema of) {
    if (at.quote.length == 1) add_json(w, body, at, of, PUNA_TYPE_STRING, false);
    if (puna_str_is(at.quote, "\"")) return;
    const bool is_limited = limits_strings(of.schema);
    open_choice(w, body, at, true);
    if (at.quote.length == 1 && is_limited) { /* what needs an escape goes in double quotes */
        add_literal(body, at.quote);
        puna_rule_plain_string(w, body, of, (const puna_str[]){at.quote, PUNA_PATTERN("\\")}, 2);
        add_literal(body, at.quote);
    } else if (at.quote.length == 1 && (at.is_inner || w->format->parameter.escapes)) {
        puna_buf_add_text(body, " \"'\" ([^'\\\\] | \"\\\\\" [^\\n])* \"'\"");
    } else if (at.quote.length == 1) {
        puna_buf_add_text(body, " \"'\" ([^'] | \"'\"+ [^',)])* \"'\"+");
    } else {
        const puna_str end =
            at.quote.length > 0 ? at.quote : puna_pattern_before(puna_pattern_trim(at.end), PUNA_HOLE_KEY);
        add_literal(body, at.quote);
        if (is_limited)
            puna_rule_plain_string(w, body, of, &end, 1);
        else
            puna_rule_text_without(w, body, &end, 1);
        add_literal(body, at.quote);
    }
    close_choice(body, at);
}

static void add_constant(puna_rule_writer *w, puna_buf *body, slot at, const json_t *value, const json_t *document) {
    if (json_is_string(value)) {
        open_choice(w, body, at, true);
        add_literal(body, at.quote);
        add_literal(body, puna_json_str(value));
        add_literal(body, at.quote);
        close_choice(body, at);
        if (!puna_str_is(at.quote, "'")) return;
    }
    json_t *schema = json_pack("{s:O}", "const", value);
    const unsigned types = puna_tool_schema_types((puna_tool_schema){schema, document});
    body->failed |= !schema;
    add_json(w, body, at, (puna_tool_schema){schema, document}, types, false);
    add_json(w, body, at, (puna_tool_schema){schema, document}, types & (PUNA_TYPE_BOOLEAN | PUNA_TYPE_NULL), true);
    json_decref(schema);
}

static int container_rule(puna_rule_writer *w, puna_tool_schema of, bool is_list);

static void add_typed(puna_rule_writer *w, puna_buf *body, slot at, puna_tool_schema of) {
    const puna_parameter_format *format = &w->format->parameter;
    const unsigned types = puna_tool_schema_types(of);
    const bool is_nested = format->item_key.length > 0, takes_json = !is_nested && !has_own_quote(format);
    if (types & PUNA_TYPE_STRING) add_string(w, body, at, of);
    add_json(w, body, at, of, types & (takes_json && !at.is_inner ? SCALARS | CONTAINERS : SCALARS), false);
    add_json(w, body, at, of, types & (PUNA_TYPE_BOOLEAN | PUNA_TYPE_NULL), true);
    if (is_nested && (types & PUNA_TYPE_NULL)) {
        open_choice(w, body, at, false);
        close_choice(body, at);
    }
    if (takes_json && !puna_str_is(format->inner_quote, "'")) return;
    for (int is_list = 0; is_list < 2; is_list++) {
        if (!(types & (is_list ? PUNA_TYPE_ARRAY : PUNA_TYPE_OBJECT))) continue;
        const int rule = container_rule(w, of, is_list);
        open_choice(w, body, at, false);
        puna_buf_printf(body, is_nested ? " r%d" : is_list ? " \"[\" r%d \"]\"" : " \"{\" r%d \"}\"", rule);
        close_choice(body, at);
    }
}

/* Adds a choice for each kind of value that the schema allows. */
static void add_choices(puna_rule_writer *w, puna_buf *body, slot at, puna_tool_schema of, int depth) {
    of = puna_tool_schema_resolve(of);
    if (++w->visits > MOST_VISITS || depth > DEEPEST_UNION) of.schema = NULL;
    const json_t *any = json_object_get(of.schema, "anyOf"), *parts = any ? any : json_object_get(of.schema, "oneOf");
    const json_t *values = json_object_get(of.schema, "enum"), *constant = json_object_get(of.schema, "const");
    if (constant) {
        add_constant(w, body, at, constant, of.document);
    } else if (json_array_size(values) > 0) {
        for (size_t i = 0; i < json_array_size(values); i++)
            add_constant(w, body, at, json_array_get(values, i), of.document);
    } else if (json_array_size(parts) > 0 && !json_object_get(of.schema, "type")) {
        for (size_t i = 0; i < json_array_size(parts); i++)
            add_choices(w, body, at, (puna_tool_schema){json_array_get(parts, i), of.document}, depth + 1);
    } else {
        add_typed(w, body, at, of);
    }
}

static int value_rule(puna_rule_writer *w, slot at, puna_tool_schema of) {
    const int rule = w->n_rules++;
    puna_buf body = {0};
    add_choices(w, &body, at, of, 0);
    puna_rule_define(w, rule, &body);
    return rule;
}

static int count_of(const json_t *schema, const char *keyword, int if_absent) {
    const json_t *count = json_object_get(schema, keyword);
    return json_is_number(count) && json_number_value(count) >= 0 ? (int)PUNA_MIN(json_number_value(count), 1e9)
                                                                  : if_absent;
}

/* `most` is -1 if there is no bound. */
static void add_repeated(puna_rule_writer *w, puna_buf *body, slot at, puna_tool_schema of, int least, int most) {
    if (most == 0) return;
    const int rule = value_rule(w, at, of);
    puna_buf_printf(body, " (r%d (\"\"", rule);
    puna_rule_pattern(body, at.separator, &at.holes, false);
    puna_buf_printf(body, " r%d){%d,", rule, PUNA_MAX(least - 1, 0));
    if (most > 0) puna_buf_printf(body, "%d", PUNA_MAX(most, least) - 1);
    puna_buf_add_text(body, least > 0 ? "})" : "})?");
}

/* ---- Members ---- */

typedef struct {
    const char *key;
    int rule;
    bool is_required;
} member;

static int by_key(const void *a, const void *b) { return strcmp(((const member *)a)->key, ((const member *)b)->key); }

static void add_step(puna_buf *body, slot at, bool is_first, int member_rule, int next_rule) {
    if (body->length > 0) puna_buf_add_text(body, " |");
    if (!is_first) puna_rule_pattern(body, at.separator, &at.holes, false);
    puna_buf_printf(body, " r%d r%d", member_rule, next_rule);
}

/* A rule for each set of members that has been written. Returns that of the empty set. */
static int in_any_order(puna_rule_writer *w, slot at, const member *members, size_t count) {
    const int first = w->n_rules;
    w->n_rules += 1 << count;
    for (int written = 0; written < 1 << count; written++) {
        puna_buf body = {0};
        bool may_end = true;
        for (size_t i = 0; i < count; i++) {
            if (written >> i & 1) continue;
            may_end = may_end && !members[i].is_required;
            add_step(&body, at, written == 0, members[i].rule, first + (written | 1 << i));
        }
        if (may_end && body.length > 0) puna_buf_add_text(&body, " | \"\"");
        puna_rule_define(w, first + written, &body);
    }
    return first;
}

/* Two rules for each position: before anything has been written, and after. */
static int in_order(puna_rule_writer *w, slot at, const member *members, size_t count) {
    const int first = w->n_rules;
    w->n_rules += 2 * ((int)count + 1);
    for (int state = 0; state < 2 * ((int)count + 1); state++) {
        puna_buf body = {0};
        const size_t i = (size_t)state / 2;
        if (i < count) add_step(&body, at, state % 2 == 0, members[i].rule, first + (state | 1) + 2);
        if (i < count && !members[i].is_required) puna_buf_printf(&body, " | r%d", first + state + 2);
        puna_rule_define(w, first + state, &body);
    }
    return first;
}

static void add_members(puna_rule_writer *w, puna_buf *body, slot at, puna_tool_schema of) {
    json_t *properties = json_object_get(of.schema, "properties"), *property;
    const json_t *others = json_object_get(of.schema, "additionalProperties");
    const json_t *required = json_object_get(of.schema, "required");
    warn_of_unenforced(w, of.schema, PUNA_TYPE_OBJECT);
    if (json_object_size(properties) == 0) {
        const bool is_open = others ? !json_is_false(others) : !properties && (at.is_inner || of.schema);
        if (is_open)
            add_repeated(w, body, at, (puna_tool_schema){json_is_object(others) ? others : NULL, of.document}, 0, -1);
        return;
    }
    member *members = puna_malloc(json_object_size(properties), sizeof *members);
    body->failed |= !members;
    if (!members) return;
    size_t count = 0;
    const char *key;
    json_object_foreach(properties, key, property) {
        at.holes.key = puna_str_of(key);
        members[count++] =
            (member){key, value_rule(w, at, (puna_tool_schema){property, of.document}), lists(required, key)};
    }
    if (w->format->parameter.sorted) qsort(members, count, sizeof *members, by_key);
    puna_buf_printf(body, " r%d", (count <= ANY_ORDER ? in_any_order : in_order)(w, at, members, count));
    puna_free(members);
}

/* What stands between the brackets. */
static int container_rule(puna_rule_writer *w, puna_tool_schema of, bool is_list) {
    if (w->n_containers + 2 >= PUNA_MAX_CONTAINER_RULES) of.schema = NULL;
    for (size_t i = 0; i < w->n_containers; i++)
        if (w->containers[i].schema == of.schema && w->containers[i].is_list == is_list) return w->containers[i].rule;
    const int rule = w->n_rules++;
    w->containers[w->n_containers].schema = of.schema;
    w->containers[w->n_containers].is_list = is_list;
    w->containers[w->n_containers++].rule = rule;
    const slot at = inner_slot(&w->format->parameter, is_list);
    puna_buf body = {0};
    if (is_list) {
        warn_of_unenforced(w, of.schema, PUNA_TYPE_ARRAY);
        add_repeated(w, &body, at, puna_tool_schema_item(of), count_of(of.schema, "minItems", 0),
                     count_of(of.schema, "maxItems", -1));
    } else {
        add_members(w, &body, at, of);
    }
    puna_rule_define(w, rule, &body);
    return rule;
}

void puna_rule_arguments(puna_rule_writer *w, puna_buf *body, const puna_chat_tool *tool) {
    const puna_tool_schema of = puna_tool_schema_resolve((puna_tool_schema){tool->parameters, tool->parameters});
    w->tool = tool;
    w->visits = w->n_containers = 0;
    if (w->format->form == PUNA_CALLS_TAGGED || w->format->form == PUNA_CALLS_LITERAL) {
        slot at = parameter_slot(&w->format->parameter);
        at.holes.tool = tool;
        add_members(w, body, at, of);
    } else if (json_object_size(of.schema) == 0) {
        puna_buf_add_text(body, " \"{\" gap \"}\"");
    } else {
        json_t *object = json_copy((json_t *)of.schema);
        body->failed |= json_object_set_new(object, "type", json_string("object")) != 0;
        puna_rule_schema(w, body, (puna_schema_source){object, of.document, false});
        json_decref(object);
    }
}
