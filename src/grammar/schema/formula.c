/* The keywords that apply other schemas to the same value, as logic. */
#include "grammar/schema/schema.h"

puna_kinds puna_kinds_both(puna_kinds a, puna_kinds b) {
    if (a.stated != b.stated) return a.stated ? a : b;
    return (puna_kinds){a.stated ? a.bits & b.bits : a.bits | b.bits, a.stated};
}

static unsigned kinds_to_write(puna_kinds kinds) { return kinds.stated || kinds.bits ? kinds.bits : PUNA_ALL_KINDS; }

unsigned puna_terms_kinds(const puna_term *terms) {
    puna_kinds kinds = {0};
    for (; terms; terms = terms->next)
        if (!terms->negated) kinds = puna_kinds_both(kinds, terms->formula->kinds);
    return kinds_to_write(kinds);
}

/* With room for `capacity` parts. NULL on failure. */
static puna_formula *begin(puna_schema *s, puna_form form, const json_t *json, size_t capacity) {
    puna_formula *formula = puna_schema_alloc(s, 1, sizeof *formula);
    puna_formula **parts = puna_schema_alloc(s, capacity, sizeof *parts);
    if (!formula || !parts) return NULL;
    *formula = (puna_formula){.form = form, .json = json, .parts = parts};
    return formula;
}

static void add(puna_schema *s, puna_formula *whole, puna_formula *part) {
    if (!whole || !part || (whole->form == PUNA_FORMULA_ALL && part == &s->always)) return;
    if (whole->form == PUNA_FORMULA_ALL) {
        whole->kinds = puna_kinds_both(whole->kinds, part->kinds);
    } else if (whole->form != PUNA_FORMULA_NOT) {
        whole->kinds.bits |= kinds_to_write(part->kinds);
        whole->kinds.stated = part->kinds.stated && (whole->kinds.stated || whole->n_parts == 0);
    }
    whole->parts[whole->n_parts++] = part;
}

static puna_formula *negation(puna_schema *s, puna_formula *part) {
    puna_formula *opposite = begin(s, PUNA_FORMULA_NOT, NULL, 1);
    add(s, opposite, part);
    return opposite;
}

static puna_formula *pair(puna_schema *s, puna_form form, puna_formula *a, puna_formula *b) {
    puna_formula *both = begin(s, form, NULL, 2);
    add(s, both, a);
    add(s, both, b);
    return both;
}

static puna_formula *conditional(puna_schema *s, puna_formula *test, puna_formula *then, puna_formula *otherwise) {
    puna_formula *either = pair(s, PUNA_FORMULA_ANY, pair(s, PUNA_FORMULA_ALL, test, then),
                                pair(s, PUNA_FORMULA_ALL, negation(s, test), otherwise));
    if (either) either->kinds = (puna_kinds){0}; /* a test for a kind is no hint to write that kind */
    return either;
}

/* Takes over `schema`, which is NULL if memory ran out. */
static puna_formula *formula_of_new(puna_schema *s, json_t *schema) {
    if (json_array_append_new(s->made, schema) == 0) return puna_formula_of(s, schema);
    (void)puna_exprs_fail_memory(s->x);
    return NULL;
}

/* A constant array or object, as a schema, so that it combines with others part by part. */
static json_t *schema_of_constant(const json_t *value) {
    json_t *names = json_array(), *parts = json_is_array(value) ? json_array() : json_object();
    int failed = 0;
    for (size_t i = 0; i < json_array_size(value); i++)
        failed |= json_array_append_new(parts, json_pack("{sO}", "const", json_array_get(value, i)));
    EACH_MEMBER (it, value) {
        const puna_str key = puna_member_key(it);
        failed |= json_array_append_new(names, json_stringn(key.data, key.length));
        failed |=
            json_object_setn_new(parts, key.data, key.length, json_pack("{sO}", "const", json_object_iter_value(it)));
    }
    json_t *schema = failed                 ? NULL
                     : json_is_array(value) ? json_pack("{sssOsIsb}", "type", "array", "prefixItems", parts, "minItems",
                                                        (json_int_t)json_array_size(value), "items", false)
                                            : json_pack("{sssOsOsb}", "type", "object", "properties", parts, "required",
                                                        names, "additionalProperties", false);
    json_decref(names);
    json_decref(parts);
    return schema;
}

static puna_formula *constant(puna_schema *s, const json_t *value) {
    if (json_is_array(value) || json_is_object(value)) return formula_of_new(s, schema_of_constant(value));
    puna_formula *formula = begin(s, PUNA_FORMULA_CONSTANT, value, 0);
    if (!formula) return NULL;
    formula->kinds.stated = true;
    formula->kinds.bits = json_is_number(value)    ? PUNA_NUMBER_KINDS
                          : json_is_string(value)  ? 1 << PUNA_JSON_STRING
                          : json_is_boolean(value) ? 1 << PUNA_JSON_BOOLEAN
                                                   : 1 << PUNA_JSON_NULL;
    return formula;
}

static puna_formula *list_of(puna_schema *s, puna_form form, const json_t *schema, const char *keyword,
                             puna_formula *(*read_part)(puna_schema *s, const json_t *part)) {
    const json_t *list = puna_keyword(schema, keyword);
    puna_formula *whole = list ? begin(s, form, schema, json_array_size(list)) : NULL;
    for (size_t i = 0; whole && i < json_array_size(list); i++) add(s, whole, read_part(s, json_array_get(list, i)));
    return whole;
}

static puna_formula *dependencies(puna_schema *s, const json_t *by_name) {
    puna_formula *all = by_name ? begin(s, PUNA_FORMULA_ALL, NULL, json_object_size(by_name)) : NULL;
    EACH_MEMBER (it, by_name) {
        json_t *value = json_object_iter_value(it);
        puna_formula *present =
            formula_of_new(s, json_pack("{sss[s]}", "type", "object", "required", json_object_iter_key(it)));
        puna_formula *then =
            json_is_array(value) ? formula_of_new(s, json_pack("{sO}", "required", value)) : puna_formula_of(s, value);
        add(s, all, conditional(s, present, then, &s->always));
    }
    return all;
}

static puna_formula *read_schema(puna_schema *s, const json_t *schema) {
    enum { MOST_PARTS = 12 };
    puna_formula *all = begin(s, PUNA_FORMULA_ALL, schema, MOST_PARTS);
    puna_formula *simple = begin(s, PUNA_FORMULA_SIMPLE, schema, 0);
    if (!all || !simple) return &s->never;
    puna_schema_check(s, simple);
    if (simple->kinds.stated || simple->constrained) add(s, all, simple);
    if (puna_keyword(schema, "$ref")) add(s, all, puna_formula_of(s, puna_schema_resolve(s, schema)));
    if (json_object_get(schema, "const")) add(s, all, constant(s, json_object_get(schema, "const")));
    add(s, all, list_of(s, PUNA_FORMULA_ANY, schema, "enum", constant));
    add(s, all, list_of(s, PUNA_FORMULA_ALL, schema, "allOf", puna_formula_of));
    add(s, all, list_of(s, PUNA_FORMULA_ANY, schema, "anyOf", puna_formula_of));
    add(s, all, list_of(s, PUNA_FORMULA_ONE, schema, "oneOf", puna_formula_of));
    if (puna_keyword(schema, "not")) add(s, all, negation(s, puna_formula_of(s, puna_keyword(schema, "not"))));
    if (puna_keyword(schema, "if")) {
        puna_formula *test = puna_formula_of(s, puna_keyword(schema, "if"));
        puna_formula *then = puna_formula_of(s, puna_keyword(schema, "then"));
        add(s, all, conditional(s, test, then, puna_formula_of(s, puna_keyword(schema, "else"))));
    }
    add(s, all, dependencies(s, puna_keyword(schema, "dependencies")));
    add(s, all, dependencies(s, puna_keyword(schema, "dependentRequired")));
    add(s, all, dependencies(s, puna_keyword(schema, "dependentSchemas")));
    return !puna_exprs_ok(s->x) ? &s->never : all->n_parts == 0 ? &s->always : all->n_parts == 1 ? all->parts[0] : all;
}

puna_formula *puna_formula_of(puna_schema *s, const json_t *schema) {
    if (!schema || json_is_boolean(schema)) return json_is_false(schema) ? &s->never : &s->always;
    if (!json_is_object(schema)) puna_schema_fail(s, schema, "a schema must be an object, true or false");
    struct {
        puna_formula *formula;
        bool open;
    } *note = puna_schema_note(s, 'f', &schema, sizeof schema, sizeof *note);
    if (note && note->formula) return note->formula;
    if (note && note->open) puna_schema_fail(s, schema, "it refers to itself without going into an item or a property");
    if (!note || !puna_schema_descend(s)) return &s->never;
    note->open = true;
    note->formula = read_schema(s, schema);
    s->depth--;
    return note->formula;
}
