/* The interpreter: it walks the syntax tree, and writes to `vm->out`. */
#pragma once

#include "jinja/syntax.h"

/* The variables of a loop's turn, a macro's call or a block. Those of the top level are `vm->globals`. */
typedef struct j_scope {
    struct j_scope *outer;
    struct j_variable *variables;
} j_scope;

typedef struct j_macro {
    const j_expr *definition;
    j_scope *scope;
    bool escapes; /* as where it was defined */
} j_macro;

/* ---- scope.c ---- */

/* Enters a new scope inside `outer`. Returns the scope that was current, for the caller to restore. */
j_scope *puna_j_open_scope(j_vm *vm, j_scope *outer);
j_value puna_j_variable(j_vm *vm, const j_expr *name);
void puna_j_bind(j_vm *vm, int32_t symbol, j_value value);
void puna_j_assign(j_vm *vm, const j_expr *target, j_value value);

/* ---- evaluate.c ---- */

j_value puna_j_evaluate(j_vm *vm, const j_expr *expr);

/* ---- execute.c ---- */

void puna_j_execute(j_vm *vm, const j_stmt *first);
/* In a scope of its own. */
void puna_j_execute_block(j_vm *vm, const j_stmt *first);
j_value puna_j_call_macro(j_vm *vm, const j_macro *macro, j_args *args);

/* ---- loop.c ---- */

typedef struct j_loop j_loop;

void puna_j_execute_for(j_vm *vm, const j_stmt *statement);
/* J_ABSENT if there is no such. */
j_value puna_j_loop_attribute(j_vm *vm, j_loop *loop, puna_str name);
/* `loop(items)` in a recursive loop. */
j_value puna_j_call_loop(j_vm *vm, const j_loop *loop, const j_args *args);
