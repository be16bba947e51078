/* A parsed template. Jinja's many statements come down to a few: a macro is an assignment of a J_EXPR_MACRO,
 * a call block passes one as `caller`, and set and filter blocks use a J_EXPR_CAPTURE. */
#pragma once

#include "base/map.h"
#include "jinja/builtin.h"

typedef enum {
    J_EXPR_CONSTANT,
    J_EXPR_NAME,      /* `symbol`, spelled as `constant` */
    J_EXPR_LIST,      /* [items] */
    J_EXPR_TUPLE,     /* (items) */
    J_EXPR_DICT,      /* {items}, keys and values in turn */
    J_EXPR_ATTRIBUTE, /* subject.constant */
    J_EXPR_ITEM,      /* subject[operand] */
    J_EXPR_SLICE,     /* subject[items], of which there are three */
    J_EXPR_CALL,      /* subject(items) */
    J_EXPR_FILTER,    /* subject | builtin(items), named `constant`; `builtin` is NULL if there is no such */
    J_EXPR_TEST,      /* subject is builtin(items), likewise */
    J_EXPR_NOT,
    J_EXPR_MINUS,
    J_EXPR_PLUS,
    J_EXPR_BINARY,  /* subject op operand */
    J_EXPR_COMPARE, /* subject, then the `op` and `operand` of each of the items */
    J_EXPR_AND,
    J_EXPR_OR,
    J_EXPR_IF,      /* subject if operand else items */
    J_EXPR_CAPTURE, /* what `body` writes */
    J_EXPR_MACRO,   /* `body`; the items are names, each with its default, if any, as `operand` */
    /* Only among the items of a call. */
    J_EXPR_KEYWORD,        /* constant=subject */
    J_EXPR_SPREAD,         /* *subject */
    J_EXPR_SPREAD_KEYWORDS /* **subject */
} j_expr_kind;

/* Names that the language binds. They are the first symbols of every template. */
enum { J_SYMBOL_LOOP, J_SYMBOL_CALLER, J_SYMBOL_VARARGS, J_SYMBOL_KWARGS, J_SPECIAL_SYMBOLS };

typedef struct j_expr {
    j_expr_kind kind;
    j_operator op;
    int32_t symbol;
    unsigned uses; /* a bit for each special symbol that a macro's body names */
    size_t at;
    struct j_expr *subject, *operand, *items;
    struct j_expr *next; /* among items */
    struct j_stmt *body;
    const j_builtin *builtin;
    j_value constant;
} j_expr;

typedef enum {
    J_STMT_OUTPUT,     /* {{ value }}, or text */
    J_STMT_IF,         /* if condition: body, else otherwise */
    J_STMT_FOR,        /* for target in value if condition: body, else otherwise */
    J_STMT_SET,        /* target = value */
    J_STMT_SCOPE,      /* body, in a scope of its own that starts with target = value, if there is one */
    J_STMT_AUTOESCAPE, /* body, escaping its output if condition */
    J_STMT_BREAK,
    J_STMT_CONTINUE
} j_stmt_kind;

typedef struct j_stmt {
    j_stmt_kind kind;
    bool recursive;
    bool may_escape; /* the output is an expression's */
    size_t at;
    j_expr *target, *value, *condition;
    struct j_stmt *body, *otherwise, *next;
} j_stmt;

struct puna_jinja {
    j_block *memory;
    puna_str source;
    puna_map symbols; /* numbers the names, from 0 */
    j_stmt *body;
};

/* Fills in `symbols` and `body` from `vm->source`. */
void puna_j_parse(j_vm *vm, puna_jinja *jinja);
