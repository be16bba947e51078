/* Variables and assignment. */
#include "jinja/run.h"

typedef struct j_variable {
    struct j_variable *next;
    int32_t symbol;
    j_value value;
} j_variable;

j_scope *puna_j_open_scope(j_vm *vm, j_scope *outer) {
    j_scope *previous = vm->scope;
    vm->scope = J_NEW(vm, j_scope, .outer = outer);
    return previous;
}

static j_variable *find(j_vm *vm, const j_scope *scope, int32_t symbol) {
    j_variable *variable = scope->variables;
    size_t passed = 0;
    for (; variable && variable->symbol != symbol; variable = variable->next) passed++;
    j_spend(vm, passed / 4);
    return variable;
}

j_value puna_j_variable(j_vm *vm, const j_expr *name) {
    size_t passed = 0;
    for (const j_scope *scope = vm->scope; scope; scope = scope->outer) {
        const j_variable *variable = find(vm, scope, name->symbol);
        if (variable) return variable->value;
        if (++passed % 4 == 0) j_spend(vm, 1);
    }
    return j_or(vm->globals[name->symbol], j_undefined(name->constant.text));
}

void puna_j_bind(j_vm *vm, int32_t symbol, j_value value) {
    if (!vm->scope) {
        vm->globals[symbol] = value;
        return;
    }
    j_variable *variable = find(vm, vm->scope, symbol);
    if (variable) {
        variable->value = value;
    } else {
        vm->scope->variables = J_NEW(vm, j_variable, vm->scope->variables, symbol, value);
    }
}

static void unpack(j_vm *vm, const j_expr *targets, j_list values) {
    size_t count = 0;
    for (const j_expr *target = targets; target; target = target->next) count++;
    if (count != values.count) puna_j_fail(vm, "cannot unpack %zu values into %zu names", values.count, count);
    size_t i = 0;
    for (const j_expr *target = targets; target; target = target->next) puna_j_assign(vm, target, values.items[i++]);
}

static void assign_member(j_vm *vm, const j_expr *target, j_value value) {
    const j_value owner = puna_j_variable(vm, target->subject);
    if (owner.kind != J_NAMESPACE) puna_j_fail_type(vm, owner, "a namespace to assign to");
    const size_t count = owner.dict->count;
    puna_j_store(vm, owner.dict, target->constant, value);
    const bool holds_memory = value.kind != J_NONE && !j_is_number(value);
    if (holds_memory || owner.dict->count > count) j_keep(vm);
}

void puna_j_assign(j_vm *vm, const j_expr *target, j_value value) {
    vm->at = target->at;
    if (target->kind == J_EXPR_NAME) {
        puna_j_bind(vm, target->symbol, value);
    } else if (target->kind == J_EXPR_TUPLE) {
        j_enter(vm);
        unpack(vm, target->items, puna_j_iterate(vm, value));
        j_leave(vm);
    } else {
        assign_member(vm, target, value);
    }
}
