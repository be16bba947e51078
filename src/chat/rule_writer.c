#include "chat/rule_writer.h"

#include <stdio.h>
#include <string.h>

static void add_quoted(puna_buf *body, puna_str text) {
    if (text.length == 0) return;
    puna_buf_add_text(body, " ");
    puna_gbnf_quote(body, text);
}

/* The length of the white space at `at`, if it may vary. */
static size_t loose_space(puna_str pattern, size_t at) {
    const puna_str rest = puna_pattern_tail(pattern, at);
    const size_t length = rest.length - puna_pattern_trim_start(rest).length;
    const bool may_vary = at == 0 || length == rest.length || memchr(rest.data, '\n', length) ||
                          pattern.data[at - 1] == ',' || pattern.data[at - 1] == ':';
    return may_vary ? length : 0;
}

/* A marker goes into one literal with what fills its holes, since only there does it match its control token. */
void puna_rule_pattern(puna_buf *body, puna_str pattern, const puna_holes *holes, bool is_loose) {
    static const char *const free_holes[] = {"any-key", "any-id", "any-index", "any-key", "any-type"};
    const puna_str none = {0};
    const puna_str fillings[] = {holes->tool ? holes->tool->name : none, none, none, holes->key, holes->type};
    puna_buf literal = {0};
    for (size_t at = 0; at < pattern.length; at++) {
        const char c = pattern.data[at];
        const size_t space = is_loose ? loose_space(pattern, at) : 0, hole = (size_t)(c - PUNA_HOLE_NAME[0]);
        const puna_str text = puna_is_hole(c) ? fillings[hole] : puna_str_part(pattern, at, at + 1);
        if (space == 0 && text.length > 0) {
            puna_buf_add(&literal, text.data, text.length);
            continue;
        }
        const bool ends_word = literal.length > 0 && puna_is_alnum(literal.data[literal.length - 1]);
        add_quoted(body, puna_buf_str(&literal));
        if (literal.length > 0) puna_buf_truncate(&literal, 0);
        puna_buf_printf(body, " %s", space == 0 ? free_holes[hole] : ends_word ? "blank" : "gap");
        at += space > 0 ? space - 1 : 0;
    }
    add_quoted(body, puna_buf_str(&literal));
    body->failed |= literal.failed;
    puna_buf_free(&literal);
}

typedef struct {
    char text[16];
} rule_name;

static rule_name refer_to_new_rule(puna_rule_writer *w, puna_buf *body) {
    rule_name name;
    snprintf(name.text, sizeof name.text, "r%d", w->n_rules++);
    puna_buf_printf(body, " %s", name.text);
    return name;
}

void puna_rule_schema(puna_rule_writer *w, puna_buf *body, puna_schema_source source) {
    const rule_name name = refer_to_new_rule(w, body);
    body->failed |= !source.schema;
    if (source.schema) puna_grammar_add_schema(w->builder, name.text, source);
}

void puna_rule_text_without(puna_rule_writer *w, puna_buf *body, const puna_str *markers, size_t count) {
    const rule_name name = refer_to_new_rule(w, body);
    puna_grammar_add_without(w->builder, name.text, markers, count);
}

void puna_rule_plain_string(puna_rule_writer *w, puna_buf *body, puna_tool_schema of, const puna_str *markers,
                            size_t count) {
    const rule_name name = refer_to_new_rule(w, body);
    puna_grammar_add_plain_string(w->builder, name.text, (puna_schema_source){of.schema, of.document, false}, markers,
                                  count);
}

void puna_rule_define(puna_rule_writer *w, int rule, puna_buf *body) {
    puna_buf_printf(&w->gbnf, "r%d ::=", rule);
    puna_buf_add(&w->gbnf, body->data, body->length);
    puna_buf_add_text(&w->gbnf, body->length > 0 ? "\n" : " \"\"\n");
    w->gbnf.failed |= body->failed;
    puna_buf_free(body);
}
