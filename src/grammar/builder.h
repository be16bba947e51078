/* A grammar under construction, and a finished one. */
#pragma once

#include "base/map.h"
#include "grammar/expr.h"
#include "grammar/grammar.h"

struct puna_grammar {
    puna_exprs exprs;
    puna_expr root;
};

typedef struct {
    puna_str name;
    puna_expr node;
    bool defined, from_schema;
    size_t line; /* where GBNF first mentions it */
} puna_rule;

struct puna_grammar_builder {
    puna_exprs exprs;
    const puna_tokenizer *tokenizer;
    const puna_reporter *reporter;
    puna_arena arena;
    puna_map rule_names;
    puna_rule *rules;
    size_t n_rules, rule_capacity;
    puna_str *triggers;
    size_t n_triggers, trigger_capacity;
};

/* The node that stands for a rule, which may be defined later. */
puna_expr puna_builder_rule(puna_grammar_builder *builder, puna_str name, size_t line);
/* A later definition replaces an earlier one. */
void puna_builder_define(puna_grammar_builder *builder, puna_str name, puna_expr body, bool from_schema);

/* The text, in which the spelling of a control token also matches that token. */
puna_expr puna_builder_literal(puna_grammar_builder *builder, puna_str text);
/* Any text that contains none of the markers. */
puna_expr puna_builder_without(puna_grammar_builder *builder, const puna_str *markers, size_t count);
/* The one token that the text is, or -1. */
puna_token puna_builder_token(puna_grammar_builder *builder, puna_str text);
puna_symbol puna_builder_symbol(const puna_grammar_builder *builder, puna_token token);
