/* Writing GBNF for patterns and for a tool's parameters. */
#pragma once

#include "chat/rules.h"

enum { PUNA_MAX_CONTAINER_RULES = 512 };

/* Rules are numbered, and named "r" and the number. Zero it, then set the first three. */
typedef struct {
    puna_grammar_builder *builder;
    const puna_call_format *format;
    const puna_reporter *reporter;
    const puna_chat_tool *tool; /* whose arguments are being written */
    uint32_t warned;            /* a bit for each keyword that has had its warning */
    puna_buf gbnf;
    int n_rules;
    size_t visits;
    /* Schemas may be recursive, so the rule for a list or an object is noted before it is written. */
    struct {
        const json_t *schema;
        bool is_list;
        int rule;
    } containers[PUNA_MAX_CONTAINER_RULES];
    size_t n_containers;
} puna_rule_writer;

/* Each of these appends an item to the body of a rule. */

/* Holes that are left empty match what the parser takes. `is_loose` lets white space vary at line ends and edges. */
void puna_rule_pattern(puna_buf *body, puna_str pattern, const puna_holes *holes, bool is_loose);
void puna_rule_schema(puna_rule_writer *w, puna_buf *body, puna_schema_source source);
void puna_rule_text_without(puna_rule_writer *w, puna_buf *body, const puna_str *markers, size_t count);
void puna_rule_plain_string(puna_rule_writer *w, puna_buf *body, puna_tool_schema of, const puna_str *markers,
                            size_t count);
void puna_rule_arguments(puna_rule_writer *w, puna_buf *body, const puna_chat_tool *tool);

/* Releases the body. */
void puna_rule_define(puna_rule_writer *w, int rule, puna_buf *body);

/* The rules that those above refer to by name. */
#define PUNA_COMMON_RULES \
    "gap ::= [ \\t\\n]{0,16}\n" \
    "blank ::= [ \\t\\n]{1,16}\n" \
    "any-id ::= [A-Za-z0-9_.:-]{1,64}\n" \
    "any-index ::= [0-9]{1,4}\n" \
    "any-key ::= [A-Za-z_] [A-Za-z0-9_.-]{0,63}\n" \
    "any-type ::= [a-z]{1,16}\n"
