/* Whole values: the cases of a formula for arrays and objects, recursion, and what the two containers share. */
#include "grammar/schema/schema.h"

/* ---- Cases ---- */

typedef struct {
    puna_json_kind kind;
    const puna_term *pending, *simple; /* the second in reverse */
} case_in_work;

static puna_expr finish_case(puna_schema *s, case_in_work work);

/* The parts but one, to be dealt with first. */
static const puna_term *with_parts(puna_schema *s, const puna_term *list, const puna_formula *whole, bool negated,
                                   size_t left_out) {
    for (size_t i = whole->n_parts; i-- > 0;)
        if (i != left_out) list = puna_term_add(s, list, whole->parts[i], negated);
    return list;
}

/* A case for each part; if `exclusive`, the other parts must then fail. */
static puna_expr split_case(puna_schema *s, case_in_work work, const puna_term *term, bool exclusive) {
    const puna_formula *whole = term->formula;
    if (!puna_schema_descend(s)) return PUNA_NOTHING;
    const size_t start = s->x->n_stack;
    for (size_t i = 0; i < whole->n_parts; i++) {
        if (exclusive && !puna_formula_language(s, whole->parts[i], work.kind, true)) continue;
        const puna_term *rest = exclusive ? with_parts(s, term->next, whole, true, i) : term->next;
        work.pending = puna_term_add(s, rest, whole->parts[i], term->negated);
        puna_expr_push(s->x, finish_case(s, work));
    }
    s->depth--;
    return puna_expr_pop_alt(s->x, start);
}

static puna_expr split_one_of(puna_schema *s, case_in_work work, const puna_term *term) {
    const puna_expr exact = split_case(s, work, term, true);
    const puna_expr loose = exact ? exact : split_case(s, work, term, false);
    if (loose != exact)
        puna_schema_warn(s, term->formula->json, "\"oneOf\" is enforced only as \"anyOf\", since its choices overlap");
    return loose;
}

static puna_expr finish_case(puna_schema *s, case_in_work work) {
    while (work.pending && puna_exprs_spend(s->x, 1)) {
        const puna_term *term = work.pending;
        puna_formula *formula = term->formula;
        work.pending = term->next;
        const bool never = !puna_formula_language(s, formula, work.kind, true);
        const bool always = puna_formula_language(s, formula, work.kind, false);
        if (term->negated ? always : never) return PUNA_NOTHING;
        if (never || always) continue;
        if (formula->form == PUNA_FORMULA_SIMPLE)
            work.simple = puna_term_add(s, work.simple, formula, term->negated);
        else if (formula->form == PUNA_FORMULA_NOT)
            work.pending = puna_term_add(s, work.pending, formula->parts[0], !term->negated);
        else if ((formula->form == PUNA_FORMULA_ALL) != term->negated)
            work.pending = with_parts(s, work.pending, formula, term->negated, SIZE_MAX);
        else
            return formula->form == PUNA_FORMULA_ONE ? split_one_of(s, work, term) : split_case(s, work, term, false);
    }
    const puna_term *in_order = NULL;
    for (const puna_term *term = work.simple; term; term = term->next)
        in_order = puna_term_add(s, in_order, term->formula, term->negated);
    return work.kind == PUNA_JSON_ARRAY ? puna_schema_array(s, in_order) : puna_schema_object(s, in_order);
}

/* ---- Values ---- */

static puna_expr any_kind(puna_schema *s, const puna_term *terms) {
    const unsigned kinds = puna_terms_kinds(terms);
    const size_t start = s->x->n_stack;
    for (puna_json_kind kind = 0; kind < PUNA_JSON_KINDS; kind++)
        if (kinds >> kind & 1)
            puna_expr_push(s->x, kind > PUNA_JSON_STRING
                                     ? finish_case(s, (case_in_work){kind, terms, NULL})
                                     : puna_schema_scalar(s, puna_terms_language(s, terms, kind), kind));
    return puna_expr_pop_alt(s->x, start);
}

static bool has_term(puna_schema *s, const puna_term *list, const puna_term *term) {
    for (; list && puna_exprs_spend(s->x, 1); list = list->next)
        if (list->formula == term->formula && list->negated == term->negated) return true;
    return false;
}

puna_expr puna_schema_value(puna_schema *s, const puna_term *terms) {
    /* With each term only once, a recursive schema gives rise to finitely many lists. */
    const puna_term *distinct = NULL;
    puna_buf key = {0};
    for (; terms; terms = terms->next) {
        if (has_term(s, terms->next, terms)) continue;
        distinct = puna_term_add(s, distinct, terms->formula, terms->negated);
        puna_buf_add(&key, &terms->formula, sizeof terms->formula);
        puna_buf_add(&key, &terms->negated, 1);
    }
    if (key.failed) (void)puna_exprs_fail_memory(s->x);
    struct {
        puna_expr value;
        enum { NEW, OPEN, DONE } progress;
    } *note = puna_schema_note(s, 'v', puna_buf_str(&key).data, key.length, sizeof *note);
    puna_buf_free(&key);
    if (!note) return PUNA_NOTHING;
    if (note->progress == OPEN && !note->value) note->value = puna_expr_rule(s->x, 0);
    if (note->progress != NEW || !puna_schema_descend(s)) return note->value;
    note->progress = OPEN;
    const puna_expr value = any_kind(s, distinct);
    s->depth--;
    if (note->value) s->x->nodes[note->value].b = value;
    note->progress = DONE;
    return note->value = value;
}

/* ---- Containers ---- */

puna_size_range puna_size_range_of(const json_t *schema, puna_json_kind kind) {
    const bool array = kind == PUNA_JSON_ARRAY;
    return (puna_size_range){puna_keyword_count(schema, array ? "minItems" : "minProperties", 0),
                             puna_keyword_count(schema, array ? "maxItems" : "maxProperties", PUNA_UNBOUNDED)};
}

puna_size_range puna_size_range_both(puna_size_range a, puna_size_range b) {
    return (puna_size_range){PUNA_MAX(a.least, b.least), PUNA_MIN(a.most, b.most)};
}

puna_size_range puna_size_range_outside(puna_size_range ours, puna_size_range theirs, bool above) {
    if (above ? theirs.most == PUNA_UNBOUNDED : theirs.least == 0) return (puna_size_range){1, 0};
    return puna_size_range_both(ours, above ? (puna_size_range){theirs.most + 1, PUNA_UNBOUNDED}
                                            : (puna_size_range){0, theirs.least - 1});
}

puna_expr puna_schema_item(puna_schema *s, uint32_t count, puna_expr item) {
    return count > 0 ? puna_expr_seq(s->x, s->comma, item) : item;
}

puna_expr puna_schema_close(puna_schema *s, uint32_t count, puna_expr item, puna_size_range size, const char *bracket) {
    puna_exprs *x = s->x;
    if (count > size.most || size.least > size.most) return PUNA_NOTHING;
    if (count == 0)
        return puna_expr_alt(x, puna_expr_seq(x, item, puna_schema_close(s, 1, item, size, bracket)),
                             size.least == 0 ? puna_expr_word(x, bracket) : PUNA_NOTHING);
    const uint32_t most = size.most == PUNA_UNBOUNDED ? size.most : size.most - count;
    return PUNA_SEQ(
        x, puna_expr_repeat(x, puna_schema_item(s, count, item), size.least - PUNA_MIN(count, size.least), most),
        s->space, puna_expr_word(x, bracket));
}
