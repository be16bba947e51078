/* Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on. */
#pragma once

#include "jinja/value.h"

typedef enum {
    J_TOKEN_END,
    J_TOKEN_TEXT,
    J_TOKEN_OPEN_OUTPUT,    /* {{ */
    J_TOKEN_OPEN_STATEMENT, /* {% */
    J_TOKEN_CLOSE,          /* }} or %} */
    J_TOKEN_NAME,
    J_TOKEN_SIGN,
    J_TOKEN_STRING,
    J_TOKEN_NUMBER
} j_token_kind;

typedef struct {
    j_token_kind kind;
    size_t at;
    puna_str spelling;
    j_value value; /* of text, a string or a number */
} j_token;

/* Reads `vm->source`, whose lines end in "\n". */
typedef struct {
    j_vm *vm;
    size_t at;
    const char *closer; /* of the tag being read; NULL between tags */
    size_t open_brackets;
} j_lexer;

j_token puna_j_lex(j_lexer *lexer);
