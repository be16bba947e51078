/* The state of one schema's compilation. */
#include "grammar/schema/numbers.h"
#include "grammar/schema/schema.h"

#include <string.h>

#include "grammar/chars.h"

enum { MAX_DEPTH = 4 * PUNA_GRAMMAR_MAX_NESTING, MOST_INDENT = 40 };

void *puna_schema_alloc(puna_schema *s, size_t count, size_t size) {
    if (!puna_exprs_spend(s->x, 1 + count * size / 4)) return NULL;
    void *memory = puna_arena_alloc(&s->arena, count, size);
    if (!memory) (void)puna_exprs_fail_memory(s->x);
    return memory;
}

void *puna_schema_note(puna_schema *s, char topic, const void *key, size_t key_size, size_t size) {
    puna_buf *full_key = &s->scratch;
    puna_buf_truncate(full_key, 0);
    puna_buf_add(full_key, &topic, 1);
    puna_buf_add(full_key, key, key_size);
    const int32_t known = full_key->failed ? -1 : puna_map_get(&s->notes, puna_buf_str(full_key));
    if (known >= 0) return s->noted[known];
    char *note = puna_schema_alloc(s, size + full_key->length, 1);
    if (!note) return NULL;
    if (full_key->failed || !PUNA_RESERVE(s->noted, s->noted_capacity, s->n_noted + 1) ||
        !puna_map_set(&s->notes, (puna_str){memcpy(note + size, full_key->data, full_key->length), full_key->length},
                      (int32_t)s->n_noted)) {
        (void)puna_exprs_fail_memory(s->x);
        return NULL;
    }
    return s->noted[s->n_noted++] = note;
}

bool puna_schema_descend(puna_schema *s) {
    if (s->depth == MAX_DEPTH)
        (void)puna_exprs_fail(s->x, PUNA_ERR_LIMIT, "JSON schema: it nests more than %d deep", MAX_DEPTH);
    if (!puna_exprs_spend(s->x, 1)) return false;
    s->depth++;
    return true;
}

const puna_term *puna_term_add(puna_schema *s, const puna_term *list, puna_formula *formula, bool negated) {
    if (formula == (negated ? &s->never : &s->always)) return list;
    puna_term *term = puna_schema_alloc(s, 1, sizeof *term);
    if (!term) return list;
    *term = (puna_term){formula, negated, list};
    return term;
}

static void set_spellings(puna_schema *s) {
    puna_exprs *x = s->x;
    const puna_expr blank = puna_expr_word(x, " ");
    const puna_expr indent = puna_expr_repeat(x, puna_expr_alt(x, blank, puna_expr_word(x, "\t")), 0, MOST_INDENT);
    s->space = puna_expr_maybe(x, puna_expr_alt(x, blank, puna_expr_seq(x, puna_expr_word(x, "\n"), indent)));
    s->comma = puna_expr_seq(x, puna_expr_word(x, ","), s->space);
    s->truths[false] = puna_expr_word(x, s->source.python ? "False" : "false");
    s->truths[true] = puna_expr_word(x, s->source.python ? "True" : "true");
    s->syntaxes[PUNA_JSON_NULL] = puna_expr_word(x, s->source.python ? "None" : "null");
    s->syntaxes[PUNA_JSON_BOOLEAN] = puna_expr_alt(x, s->truths[false], s->truths[true]);
    s->syntaxes[PUNA_JSON_INTEGER] = puna_integer_syntax(x);
    s->syntaxes[PUNA_JSON_FRACTION] = puna_exact_fraction_syntax(x);
    s->syntaxes[PUNA_JSON_STRING] = puna_expr_star(x, s->is_plain ? puna_expr_any_char(x) : puna_expr_json_char(x));
    if (s->is_plain)
        x->plain_character = s->character = puna_expr_any_char(x);
    else
        x->character = s->character = puna_expr_loose_json_char(x);
}

static puna_expr plain_strings(puna_schema *s, const puna_term *terms) {
    const puna_expr strings = puna_terms_language(s, terms, PUNA_JSON_STRING);
    return strings == PUNA_ANYTHING ? s->syntaxes[PUNA_JSON_STRING] : strings;
}

static puna_expr compile(puna_grammar_builder *builder, puna_schema_source source, bool is_plain) {
    if (!source.document) source.document = source.schema;
    puna_schema s = {.reporter = builder->reporter,
                     .x = &builder->exprs,
                     .source = source,
                     .is_plain = is_plain,
                     .made = json_array()};
    s.never = (puna_formula){.form = PUNA_FORMULA_ANY, .kinds.stated = true};
    s.always.form = PUNA_FORMULA_ALL;
    if (!s.made) (void)puna_exprs_fail_memory(s.x);
    set_spellings(&s);
    const puna_term *terms = puna_term_add(&s, NULL, puna_formula_of(&s, source.schema), false);
    const puna_expr value = is_plain ? plain_strings(&s, terms) : puna_schema_value(&s, terms);
    json_decref(s.made);
    puna_free(s.noted);
    puna_buf_free(&s.scratch);
    puna_map_free(&s.notes);
    puna_arena_free(&s.arena);
    return value;
}

void puna_grammar_add_schema(puna_grammar_builder *builder, const char *rule, puna_schema_source source) {
    if (!builder || !puna_exprs_ok(&builder->exprs)) return;
    puna_builder_define(builder, puna_str_of(rule), compile(builder, source, false), true);
}

/* Only a schema that no string satisfies is an error. One that needs a marker may have another spelling. */
void puna_grammar_add_plain_string(puna_grammar_builder *builder, const char *rule, puna_schema_source source,
                                   const puna_str *markers, size_t count) {
    if (!builder || !puna_exprs_ok(&builder->exprs)) return;
    const puna_expr strings = compile(builder, source, true), without = puna_builder_without(builder, markers, count);
    puna_builder_define(builder, puna_str_of(rule), puna_expr_both(&builder->exprs, strings, without), !strings);
}
