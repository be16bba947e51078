/* Objects: the properties that the schemas name, in their order, and then any others that they invite. */
#include "grammar/schema/schema.h"

typedef struct {
    puna_str name, spelled;
    const puna_term *value;
    bool required, absent;
} member;

typedef struct {
    const puna_term *terms;
    member *members;
    uint32_t n_members;
    puna_map positions; /* of the members, by name */
    bool open;          /* has properties that no schema names */
    puna_expr names;    /* that are allowed */
    puna_size_range size;
} object;

static member *find_member(const object *o, puna_str name) {
    const int32_t position = puna_map_get(&o->positions, name);
    return position < 0 ? NULL : &o->members[position];
}

/* What one schema asks of a property, put in front of `list`. */
static const puna_term *member_terms(puna_schema *s, const json_t *schema, const member *m, const puna_term *list) {
    const json_t *own = json_object_getn(json_object_get(schema, "properties"), m->name.data, m->name.length);
    bool covered = own;
    list = puna_term_add(s, list, puna_formula_of(s, own), false);
    EACH_MEMBER (it, json_object_get(schema, "patternProperties")) {
        if (!puna_expr_matches(s->x, puna_schema_pattern(s, schema, puna_member_key(it), true), m->spelled)) continue;
        list = puna_term_add(s, list, puna_formula_of(s, json_object_iter_value(it)), false);
        covered = true;
    }
    if (covered || !puna_exprs_spend(s->x, 1)) return list;
    return puna_term_add(s, list, puna_formula_of(s, puna_keyword(schema, "additionalProperties")), false);
}

/* ---- Writing ---- */

static puna_expr property(puna_schema *s, puna_expr name, const puna_term *value) {
    if (!name) return PUNA_NOTHING;
    return PUNA_SEQ(s->x, puna_schema_scalar(s, name, PUNA_JSON_STRING), puna_expr_word(s->x, ":"),
                    puna_expr_maybe(s->x, puna_expr_word(s->x, " ")), puna_schema_value(s, value));
}

/* Properties whose name is in `names`, and matches `pattern` but no other; or none, if `pattern` is NULL. */
static puna_expr properties_matching(puna_schema *s, const object *o, puna_expr names, const puna_str *pattern) {
    const puna_term *value = NULL;
    bool invited = pattern || o->open;
    for (const puna_term *term = o->terms; term && invited; term = term->next) {
        const json_t *schema = term->formula->json, *applied = puna_keyword(schema, "additionalProperties");
        if (term->negated) continue;
        EACH_MEMBER (it, json_object_get(schema, "patternProperties")) {
            const bool same = pattern && puna_str_equal(*pattern, puna_member_key(it));
            const puna_expr matching = puna_schema_pattern(s, schema, puna_member_key(it), !same);
            names = puna_expr_both(s->x, names, same ? matching : puna_schema_other_strings(s, matching));
            if (same) applied = json_object_iter_value(it);
        }
        value = puna_term_add(s, value, puna_formula_of(s, applied), false);
    }
    return invited ? property(s, names, value) : PUNA_NOTHING;
}

static puna_expr unnamed_properties(puna_schema *s, const object *o) {
    bool any = o->open;
    for (const puna_term *term = o->terms; term; term = term->next)
        any |= !term->negated && puna_keyword(term->formula->json, "patternProperties");
    if (!any) return PUNA_NOTHING;

    const size_t start = s->x->n_stack;
    for (uint32_t i = 0; i < o->n_members; i++) puna_expr_push(s->x, puna_expr_text(s->x, o->members[i].spelled));
    const puna_expr names =
        puna_expr_both(s->x, o->names, puna_schema_other_strings(s, puna_expr_pop_alt(s->x, start)));
    puna_expr_push(s->x, properties_matching(s, o, names, NULL));
    for (const puna_term *term = o->terms; term; term = term->next) {
        EACH_MEMBER (it, term->negated ? NULL : json_object_get(term->formula->json, "patternProperties")) {
            const puna_str pattern = puna_member_key(it);
            puna_expr_push(s->x, properties_matching(s, o, names, &pattern));
        }
    }
    return puna_expr_pop_alt(s->x, start);
}

static puna_expr write_object(puna_schema *s, const object *o) {
    puna_exprs *x = s->x;
    const puna_expr unnamed = unnamed_properties(s, o);
    puna_size_range size = o->size;
    if (!unnamed && size.most >= o->n_members) size.most = PUNA_UNBOUNDED;

    /* rest[n]: what follows a member when n have been written. Without a maximum, the last n stands for any more. */
    const bool bounded = size.most != PUNA_UNBOUNDED;
    const uint32_t last = PUNA_MIN(o->n_members, bounded ? size.most : PUNA_MAX(size.least, 1));
    puna_expr *rest = puna_schema_alloc(s, last + 1, sizeof *rest);
    if (!rest) return PUNA_NOTHING;
    for (uint32_t n = 0; n <= last; n++) rest[n] = puna_schema_close(s, n, unnamed, size, "}");
    uint32_t n_required = 0;
    for (uint32_t i = o->n_members; i-- > 0 && puna_exprs_spend(x, last);) {
        const member *m = &o->members[i];
        const puna_expr written = m->absent ? PUNA_NOTHING : property(s, puna_expr_text(x, m->spelled), m->value);
        for (uint32_t n = 0; n <= PUNA_MIN(last, i); n++) {
            const puna_expr after = n < last ? rest[n + 1] : bounded ? PUNA_NOTHING : rest[last];
            rest[n] = puna_expr_alt(x, puna_expr_seq(x, puna_schema_item(s, n, written), after),
                                    m->required ? PUNA_NOTHING : rest[n]);
        }
        n_required += m->required;
    }
    if (unnamed && size.least > n_required + 1)
        puna_schema_warn(s, o->terms->formula->json, "\"minProperties\" is not enforced if a name is written twice");
    return PUNA_SEQ(x, puna_expr_word(x, "{"), s->space, rest[0]);
}

/* ---- Negated schemas ---- */

static bool fails_already(puna_schema *s, const object *o, const json_t *schema) {
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++) {
        const member *m = find_member(o, puna_json_str(json_array_get(required, i)));
        if (!m || m->absent) return true;
    }
    for (const member *m = o->members; m < o->members + o->n_members; m++)
        for (const puna_term *theirs = m->required ? member_terms(s, schema, m, NULL) : NULL; theirs;
             theirs = theirs->next)
            if (puna_terms_exclude(s, m->value, theirs->formula)) return true;
    const puna_size_range shared = puna_size_range_both(o->size, puna_size_range_of(schema, PUNA_JSON_OBJECT));
    return shared.least > shared.most;
}

static puna_expr write_failing(puna_schema *s, object *o, const puna_term *terms);

static void push_with_member(puna_schema *s, object *o, const puna_term *terms, member *m, member changed) {
    if (changed.required && changed.absent) return;
    const member before = *m;
    *m = changed;
    puna_expr_push(s->x, write_failing(s, o, terms));
    *m = before;
}

/* Each negated term must fail: by the size, by a missing property, or by one with a wrong value. */
static puna_expr write_failing(puna_schema *s, object *o, const puna_term *terms) {
    if (o->size.least > o->size.most || !puna_exprs_ok(s->x)) return PUNA_NOTHING;
    while (terms && (!terms->negated || fails_already(s, o, terms->formula->json))) terms = terms->next;
    if (!terms) return write_object(s, o);
    if (!puna_schema_descend(s)) return PUNA_NOTHING;
    const json_t *schema = terms->formula->json, *required = json_object_get(schema, "required");
    const puna_size_range size = o->size;
    const size_t start = s->x->n_stack;
    for (int above = 0; above < 2; above++) {
        o->size = puna_size_range_outside(size, puna_size_range_of(schema, PUNA_JSON_OBJECT), above);
        puna_expr_push(s->x, write_failing(s, o, terms->next));
    }
    o->size = size;
    for (size_t i = 0; i < json_array_size(required); i++) {
        member *m = find_member(o, puna_json_str(json_array_get(required, i)));
        if (m) push_with_member(s, o, terms->next, m, (member){m->name, m->spelled, m->value, m->required, true});
    }
    for (member *m = o->members; m < o->members + o->n_members; m++) {
        for (const puna_term *theirs = member_terms(s, schema, m, NULL); theirs; theirs = theirs->next) {
            const puna_term *value = puna_term_add(s, m->value, theirs->formula, true);
            if (puna_schema_value(s, value))
                push_with_member(s, o, terms->next, m, (member){m->name, m->spelled, value, true, m->absent});
        }
    }
    s->depth--;
    return puna_expr_pop_alt(s->x, start);
}

/* ---- Gathering ---- */

static void add_member(puna_schema *s, object *o, puna_str name, bool required) {
    member *m = find_member(o, name);
    if (m)
        m->required |= required;
    else if (puna_map_set(&o->positions, name, (int32_t)o->n_members))
        o->members[o->n_members++] = (member){.name = name, .required = required};
    else
        (void)puna_exprs_fail_memory(s->x);
}

static void add_members(puna_schema *s, object *o, bool negated) {
    for (const puna_term *term = o->terms; term; term = term->next) {
        EACH_MEMBER (it, term->negated == negated ? json_object_get(term->formula->json, "properties") : NULL)
            add_member(s, o, puna_member_key(it), false);
    }
    for (const puna_term *term = o->terms; term; term = term->next) {
        const json_t *required = term->negated == negated ? json_object_get(term->formula->json, "required") : NULL;
        for (size_t i = 0; i < json_array_size(required); i++)
            add_member(s, o, puna_json_str(json_array_get(required, i)), !negated);
    }
}

/* A schema that lists properties gets no others unless it asks for them: models would make some up. Returns whether
 * there can be unnamed ones at all. */
static bool gather_limits(puna_schema *s, object *o) {
    bool listed = false, patterned = false, invited = false, refused = false;
    for (const puna_term *term = o->terms; term; term = term->next) {
        const json_t *schema = term->formula->json, *additional = puna_keyword(schema, "additionalProperties");
        if (term->negated) continue;
        listed |= puna_keyword(schema, "properties") != NULL;
        patterned |= puna_keyword(schema, "patternProperties") != NULL;
        invited |= additional != NULL;
        refused |= json_is_false(additional);
        o->size = puna_size_range_both(o->size, puna_size_range_of(schema, PUNA_JSON_OBJECT));
        puna_formula *names = puna_formula_of(s, puna_keyword(schema, "propertyNames"));
        o->names = puna_expr_both(s->x, o->names, puna_formula_language(s, names, PUNA_JSON_STRING, false));
    }
    o->open = !refused && (invited || !(listed || patterned) || (!patterned && o->size.least > o->n_members));
    return o->open || patterned;
}

puna_expr puna_schema_object(puna_schema *s, const puna_term *terms) {
    size_t capacity = 0;
    for (const puna_term *term = terms; term; term = term->next)
        capacity += json_object_size(json_object_get(term->formula->json, "properties")) +
                    json_array_size(json_object_get(term->formula->json, "required"));
    object o = {.terms = terms, .names = PUNA_ANYTHING, .size = {0, PUNA_UNBOUNDED}};
    if (!(o.members = puna_malloc(capacity, sizeof *o.members))) return puna_exprs_fail_memory(s->x);
    add_members(s, &o, false);
    /* An unnamed property could be one that a negated schema tests, so those are named too. */
    if (gather_limits(s, &o)) add_members(s, &o, true);
    for (member *m = o.members; m < o.members + o.n_members; m++) {
        m->spelled = puna_schema_spell(s, m->name);
        m->absent = !puna_expr_matches(s->x, o.names, m->spelled);
        for (const puna_term *term = terms; term; term = term->next)
            if (!term->negated) m->value = member_terms(s, term->formula->json, m, m->value);
    }
    const puna_expr written = write_failing(s, &o, terms);
    puna_map_free(&o.positions);
    puna_free(o.members);
    return written;
}
