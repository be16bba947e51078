/* Arrays: a few items with schemas of their own, and then a counted run of the rest. */
#include "grammar/schema/schema.h"

typedef struct {
    const puna_term **items; /* the last stands for all that follow */
    uint32_t n_leading;
    puna_size_range size;
} array;

static const json_t *leading_schemas(const json_t *schema) {
    const json_t *items = json_object_get(schema, "items");
    return json_is_array(items) ? items : puna_keyword(schema, "prefixItems");
}

static puna_formula *item_formula(puna_schema *s, const json_t *schema, size_t position) {
    const json_t *own = json_array_get(leading_schemas(schema), position), *items = puna_keyword(schema, "items");
    return puna_formula_of(s, own ? own : json_is_array(items) ? puna_keyword(schema, "additionalItems") : items);
}

static puna_expr write_array(puna_schema *s, const array *a) {
    puna_exprs *x = s->x;
    const uint32_t n_leading = PUNA_MIN(a->n_leading, a->size.most);
    const puna_expr other = n_leading < a->size.most ? puna_schema_value(s, a->items[n_leading]) : PUNA_NOTHING;
    puna_expr rest = puna_schema_close(s, n_leading, other, a->size, "]");
    for (uint32_t i = n_leading; i-- > 0;)
        rest = puna_expr_alt(x, puna_expr_seq(x, puna_schema_item(s, i, puna_schema_value(s, a->items[i])), rest),
                             puna_schema_close(s, i, PUNA_NOTHING, a->size, "]"));
    return PUNA_SEQ(x, puna_expr_word(x, "["), s->space, rest);
}

static bool fails_already(puna_schema *s, const array *a, const json_t *schema) {
    const puna_size_range shared = puna_size_range_both(a->size, puna_size_range_of(schema, PUNA_JSON_ARRAY));
    for (uint32_t i = 0; i < a->n_leading && i < a->size.least; i++)
        if (puna_terms_exclude(s, a->items[i], item_formula(s, schema, i))) return true;
    return shared.least > shared.most;
}

/* Each negated term must fail: by the size, or by a leading item. */
static puna_expr write_failing(puna_schema *s, array a, const puna_term *terms) {
    if (a.size.least > a.size.most) return PUNA_NOTHING;
    while (terms && (!terms->negated || fails_already(s, &a, terms->formula->json))) terms = terms->next;
    if (!terms) return write_array(s, &a);
    if (!puna_schema_descend(s)) return PUNA_NOTHING;
    const json_t *schema = terms->formula->json;
    const puna_size_range size = a.size;
    const size_t start = s->x->n_stack;
    for (int above = 0; above < 2; above++) {
        a.size = puna_size_range_outside(size, puna_size_range_of(schema, PUNA_JSON_ARRAY), above);
        puna_expr_push(s->x, write_failing(s, a, terms->next));
    }
    for (uint32_t i = 0; i < a.n_leading; i++) {
        puna_formula *theirs = item_formula(s, schema, i);
        if (theirs == &s->always) continue;
        const puna_term *before = a.items[i];
        a.items[i] = puna_term_add(s, before, theirs, true);
        a.size = puna_size_range_both(size, (puna_size_range){i + 1, PUNA_UNBOUNDED});
        puna_expr_push(s->x, write_failing(s, a, terms->next));
        a.items[i] = before;
    }
    s->depth--;
    return puna_expr_pop_alt(s->x, start);
}

puna_expr puna_schema_array(puna_schema *s, const puna_term *terms) {
    array a = {.size = {0, PUNA_UNBOUNDED}};
    for (const puna_term *term = terms; term; term = term->next) {
        const size_t n_leading = json_array_size(leading_schemas(term->formula->json)) + term->negated;
        a.n_leading = (uint32_t)PUNA_MIN(PUNA_MAX(a.n_leading, n_leading), INT32_MAX);
    }
    if (!(a.items = puna_schema_alloc(s, a.n_leading + 1, sizeof *a.items))) return PUNA_NOTHING;
    for (const puna_term *term = terms; term; term = term->next) {
        if (term->negated) continue;
        a.size = puna_size_range_both(a.size, puna_size_range_of(term->formula->json, PUNA_JSON_ARRAY));
        for (uint32_t i = 0; i <= a.n_leading && puna_exprs_spend(s->x, 1); i++)
            a.items[i] = puna_term_add(s, a.items[i], item_formula(s, term->formula->json, i), false);
    }
    return write_failing(s, a, terms);
}
