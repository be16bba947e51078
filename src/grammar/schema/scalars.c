/* The languages of formulas: which nulls, booleans, numbers and strings satisfy them. */
#include <string.h>

#include "grammar/chars.h"
#include "grammar/schema/numbers.h"
#include "grammar/schema/pattern.h"
#include "grammar/schema/schema.h"

/* ---- Strings ---- */

puna_str puna_schema_spell(puna_schema *s, puna_str text) {
    if (s->is_plain) return text;
    puna_buf_truncate(&s->scratch, 0);
    puna_spell_json(&s->scratch, text);
    if (s->scratch.failed) (void)puna_exprs_fail_memory(s->x);
    const puna_str spelled = puna_buf_str(&s->scratch);
    char *copy = puna_schema_alloc(s, spelled.length, 1);
    return copy ? (puna_str){memcpy(copy, spelled.data, spelled.length), spelled.length} : puna_str_of("");
}

puna_expr puna_schema_other_strings(puna_schema *s, puna_expr strings) {
    const puna_expr others = puna_expr_not(s->x, strings);
    return others == PUNA_ANYTHING ? others : puna_expr_both(s->x, s->syntaxes[PUNA_JSON_STRING], others);
}

puna_expr puna_schema_pattern(puna_schema *s, const json_t *at, puna_str pattern, bool generous) {
    puna_pattern *known = puna_schema_note(s, generous ? 'P' : 'p', pattern.data, pattern.length, sizeof *known);
    if (!known) return PUNA_NOTHING;
    if (!known->language && !known->problem) *known = puna_pattern_compile(s->x, pattern, generous, s->is_plain);
    if (known->broken)
        puna_schema_fail(s, at, "\"pattern\" %.*s is broken: %s", PUNA_STR_ARG(pattern), known->problem);
    else if (known->problem)
        puna_schema_warn(s, at, "\"pattern\" %.*s is not enforced: it has %s", PUNA_STR_ARG(pattern), known->problem);
    return known->problem ? PUNA_ANYTHING : known->language;
}

static puna_expr with_format(puna_schema *s, const json_t *schema, puna_expr strings) {
    const puna_str format = puna_json_str(json_object_get(schema, "format"));
    const char *pattern = format.length && strings ? puna_format_pattern(format) : "";
    if (pattern && !*pattern) return strings;
    const puna_expr both =
        pattern ? puna_expr_both(s->x, strings, puna_schema_pattern(s, schema, puna_str_of(pattern), false)) : 0;
    if (!both)
        puna_schema_warn(s, schema, "\"format\": \"%.*s\" is not enforced%s", PUNA_STR_ARG(format),
                         pattern ? ": the pattern or the length rules it out" : "");
    return both ? both : strings;
}

static puna_expr simple_strings(puna_schema *s, const json_t *schema, bool generous) {
    const uint32_t least = puna_keyword_count(schema, "minLength", 0);
    const uint32_t most = puna_keyword_count(schema, "maxLength", PUNA_UNBOUNDED);
    const json_t *pattern = puna_keyword(schema, "pattern");
    puna_expr strings = PUNA_ANYTHING;
    if (least > 0 || most != PUNA_UNBOUNDED) strings = puna_expr_repeat(s->x, s->character, least, most);
    if (pattern)
        strings = puna_expr_both(s->x, strings, puna_schema_pattern(s, schema, puna_json_str(pattern), generous));
    return generous ? strings : with_format(s, schema, strings); /* validators need not check formats */
}

/* ---- Numbers ---- */

/* A number that the schema spells out can be written, however many digits it has. */
static void admit_number(puna_schema *s, const json_t *number) {
    puna_expr *syntax = &s->syntaxes[puna_number_is_fraction(number) ? PUNA_JSON_FRACTION : PUNA_JSON_INTEGER];
    const puna_expr spelled = puna_numbers_equal(s->x, number, false);
    if (!puna_expr_both(s->x, *syntax, spelled)) *syntax = puna_expr_alt(s->x, spelled, *syntax);
}

static puna_expr within_bound(puna_schema *s, const json_t *bound, bool upper, bool inclusive) {
    if (!json_is_number(bound)) return PUNA_ANYTHING;
    if (inclusive) admit_number(s, bound);
    const puna_expr from = puna_numbers_from(s->x, bound, inclusive != upper);
    return upper ? puna_expr_not(s->x, from) : from;
}

static puna_expr simple_numbers(puna_schema *s, const json_t *schema) {
    puna_expr numbers = PUNA_ANYTHING;
    for (int upper = 0; upper < 2; upper++) {
        const json_t *bound = json_object_get(schema, upper ? "maximum" : "minimum");
        const json_t *exclusive = json_object_get(schema, upper ? "exclusiveMaximum" : "exclusiveMinimum");
        numbers = puna_expr_and(s->x, numbers, within_bound(s, bound, upper, !json_is_true(exclusive)));
        numbers = puna_expr_and(s->x, numbers, within_bound(s, exclusive, upper, false));
    }
    const json_t *step = puna_keyword(schema, "multipleOf");
    const puna_expr multiples = step ? puna_numbers_multiple(s->x, step) : PUNA_ANYTHING;
    if (!multiples) puna_schema_warn(s, schema, "\"multipleOf\" is not enforced: it has too many digits");
    return multiples ? puna_expr_and(s->x, numbers, multiples) : numbers;
}

/* ---- Formulas ---- */

static puna_expr simple_language(puna_schema *s, const puna_formula *simple, puna_json_kind kind, bool generous) {
    puna_expr typed = !simple->kinds.stated || simple->kinds.bits >> kind & 1 ? PUNA_ANYTHING : PUNA_NOTHING;
    /* 2.0 is an integer too, but is not written for one. */
    if (!typed && generous && kind == PUNA_JSON_FRACTION && simple->kinds.bits >> PUNA_JSON_INTEGER & 1)
        typed = puna_expr_divides(s->x, 1, 0, 0);
    if (!typed || !(simple->constrained >> kind & 1)) return typed;
    if (kind == PUNA_JSON_STRING) return simple_strings(s, simple->json, generous);
    if (kind > PUNA_JSON_STRING) return generous ? PUNA_ANYTHING : PUNA_NOTHING;
    return puna_expr_and(s->x, typed, simple_numbers(s, simple->json));
}

static puna_expr constant_language(puna_schema *s, const puna_formula *constant, puna_json_kind kind, bool generous) {
    const json_t *value = constant->json;
    if (!(constant->kinds.bits >> kind & 1)) return PUNA_NOTHING;
    if (json_is_string(value)) return puna_expr_text(s->x, puna_schema_spell(s, puna_json_str(value)));
    if (!json_is_number(value)) return json_is_null(value) ? PUNA_ANYTHING : s->truths[json_is_true(value)];
    if (!generous && puna_number_is_fraction(value) != (kind == PUNA_JSON_FRACTION)) return PUNA_NOTHING;
    if (!generous) admit_number(s, value);
    return puna_numbers_equal(s->x, value, generous);
}

static puna_expr complement(puna_schema *s, puna_expr language, puna_json_kind kind) {
    return kind == PUNA_JSON_STRING ? puna_schema_other_strings(s, language) : puna_expr_not(s->x, language);
}

/* Outside of strings, what is left is only searched once it has been confined to a syntax. */
static puna_expr intersection(puna_schema *s, puna_expr a, puna_expr b, puna_json_kind kind) {
    return (kind == PUNA_JSON_STRING ? puna_expr_both : puna_expr_and)(s->x, a, b);
}

static puna_expr confined(puna_schema *s, puna_expr language, puna_json_kind kind) {
    return kind < PUNA_JSON_STRING ? puna_expr_both(s->x, s->syntaxes[kind], language) : language;
}

/* What satisfies two parts or more. */
static puna_expr overlap(puna_schema *s, const puna_formula *one, puna_json_kind kind, bool generous) {
    puna_expr once = PUNA_NOTHING, twice = PUNA_NOTHING;
    for (size_t i = 0; i < one->n_parts; i++) {
        const puna_expr part = puna_formula_language(s, one->parts[i], kind, generous);
        const puna_expr again = intersection(s, part, once, kind);
        if (confined(s, again, kind)) twice = puna_expr_alt(s->x, again, twice);
        once = puna_expr_alt(s->x, part, once);
    }
    return twice;
}

static puna_expr compound_language(puna_schema *s, const puna_formula *formula, puna_json_kind kind, bool generous) {
    if (formula->form == PUNA_FORMULA_NOT)
        return complement(s, puna_formula_language(s, formula->parts[0], kind, !generous), kind);
    if (formula->form == PUNA_FORMULA_ALL) {
        puna_expr all = PUNA_ANYTHING;
        for (size_t i = 0; i < formula->n_parts && all; i++)
            all = intersection(s, all, puna_formula_language(s, formula->parts[i], kind, generous), kind);
        return all;
    }
    const size_t start = s->x->n_stack;
    for (size_t i = 0; i < formula->n_parts; i++)
        puna_expr_push(s->x, puna_formula_language(s, formula->parts[i], kind, generous));
    const puna_expr any = puna_expr_pop_tree(s->x, start);
    if (formula->form == PUNA_FORMULA_ANY || !any) return any;
    return intersection(s, any, complement(s, overlap(s, formula, kind, !generous), kind), kind);
}

puna_expr puna_formula_language(puna_schema *s, puna_formula *formula, puna_json_kind kind, bool generous) {
    puna_expr *known = &formula->languages[kind][generous];
    if (*known) return *known - 1;
    if (!puna_schema_descend(s)) return PUNA_NOTHING;
    const puna_expr language = formula->form == PUNA_FORMULA_SIMPLE     ? simple_language(s, formula, kind, generous)
                               : formula->form == PUNA_FORMULA_CONSTANT ? constant_language(s, formula, kind, generous)
                                                                        : compound_language(s, formula, kind, generous);
    s->depth--;
    *known = language + 1;
    return language;
}

puna_expr puna_terms_language(puna_schema *s, const puna_term *terms, puna_json_kind kind) {
    puna_expr all = PUNA_ANYTHING;
    for (; terms && all; terms = terms->next) {
        const puna_expr language = puna_formula_language(s, terms->formula, kind, terms->negated);
        all = intersection(s, all, terms->negated ? complement(s, language, kind) : language, kind);
    }
    return all;
}

bool puna_terms_exclude(puna_schema *s, const puna_term *terms, puna_formula *formula) {
    const unsigned kinds = puna_terms_kinds(terms);
    for (puna_json_kind kind = 0; kind < PUNA_JSON_KINDS; kind++) {
        const puna_expr theirs = kinds >> kind & 1 ? puna_formula_language(s, formula, kind, true) : PUNA_NOTHING;
        if (!theirs) continue;
        if (kind > PUNA_JSON_STRING) return false;
        const puna_expr ours = puna_terms_language(s, terms, kind);
        if (ours == PUNA_ANYTHING || confined(s, intersection(s, ours, theirs, kind), kind)) return false;
    }
    return true;
}

puna_expr puna_schema_scalar(puna_schema *s, puna_expr language, puna_json_kind kind) {
    if (kind == PUNA_JSON_FRACTION && language == PUNA_ANYTHING) return puna_free_fraction_syntax(s->x);
    if (kind != PUNA_JSON_STRING) return confined(s, language, kind);
    const puna_expr quote = puna_expr_word(s->x, "\"");
    return PUNA_SEQ(s->x, quote, language == PUNA_ANYTHING ? puna_expr_star(s->x, s->character) : language, quote);
}
