/* What the parsers of expressions and of statements share. */
#pragma once

#include "jinja/lexer.h"
#include "jinja/syntax.h"

typedef struct {
    j_vm *vm;
    j_lexer lexer;
    j_token token, ahead;
    puna_map *symbols;
    unsigned uses; /* a bit for each special symbol named so far in this macro */
    bool in_loop;
} j_parser;

#define j_syntax_error(p, offset, ...) ((p)->vm->at = (offset), puna_j_fail((p)->vm, __VA_ARGS__))

/* Returns the token that it passes. */
j_token puna_j_advance(j_parser *p);
/* `word` is a name or a sign. */
bool puna_j_sees(const j_parser *p, const char *word);
bool puna_j_accept(j_parser *p, const char *word);
void puna_j_expect(j_parser *p, const char *word);
_Noreturn void puna_j_unexpected(j_parser *p, const char *expected);
int32_t puna_j_symbol(j_parser *p, puna_str name);

j_expr *puna_j_node(j_parser *p, j_expr_kind kind, j_expr *subject);
j_expr *puna_j_parse_name(j_parser *p);
j_expr *puna_j_parse_expression(j_parser *p);
/* Stops before an `if`. */
j_expr *puna_j_parse_or(j_parser *p);
/* One item, or several with commas, which make a tuple. */
j_expr *puna_j_parse_tuple(j_parser *p, j_expr *(*parse_item)(j_parser *p));
/* What follows a `|`. */
j_expr *puna_j_parse_filter(j_parser *p, j_expr *subject);
/* Items with commas between them, and then `closer`. */
j_expr *puna_j_parse_items(j_parser *p, j_expr *(*parse_item)(j_parser *p), const char *closer);
