/* Statements and macros. */
#include "jinja/print.h"
#include "jinja/run.h"

/* Walks a chain of `elif` without recursion. */
static void execute_if(j_vm *vm, const j_stmt *s) {
    while (!puna_j_truth(puna_j_evaluate(vm, s->condition))) {
        j_spend(vm, 1);
        s = s->otherwise;
        if (!s || s->kind != J_STMT_IF || s->next) {
            puna_j_execute(vm, s);
            return;
        }
    }
    puna_j_execute(vm, s->body);
}

static void execute_scope(j_vm *vm, const j_stmt *s) {
    const j_value value = s->target ? puna_j_evaluate(vm, s->value) : j_none();
    j_scope *previous = puna_j_open_scope(vm, vm->scope);
    if (s->target) puna_j_assign(vm, s->target, value);
    puna_j_execute(vm, s->body);
    vm->scope = previous;
}

static void execute_autoescape(j_vm *vm, const j_stmt *s) {
    const bool escaped = vm->escapes;
    vm->escapes = puna_j_truth(puna_j_evaluate(vm, s->condition));
    execute_scope(vm, s);
    vm->escapes = escaped;
}

static void execute_output_or_set(j_vm *vm, const j_stmt *s) {
    const j_value value = puna_j_evaluate(vm, s->value);
    if (vm->flow != J_FLOW_NEXT) return; /* a set or filter block was left early */
    if (s->kind == J_STMT_SET) {
        puna_j_assign(vm, s->target, value);
    } else {
        puna_j_write_str(vm, vm->escapes && s->may_escape ? puna_j_escape(vm, value) : value);
    }
}

void puna_j_execute(j_vm *vm, const j_stmt *first) {
    for (const j_stmt *s = first; s && vm->flow == J_FLOW_NEXT; s = s->next) {
        vm->at = s->at;
        j_enter(vm);
        switch (s->kind) {
        case J_STMT_OUTPUT:
        case J_STMT_SET: execute_output_or_set(vm, s); break;
        case J_STMT_IF: execute_if(vm, s); break;
        case J_STMT_FOR: puna_j_execute_for(vm, s); break;
        case J_STMT_SCOPE: execute_scope(vm, s); break;
        case J_STMT_AUTOESCAPE: execute_autoescape(vm, s); break;
        case J_STMT_BREAK: vm->flow = J_FLOW_BREAK; break;
        case J_STMT_CONTINUE: vm->flow = J_FLOW_CONTINUE; break;
        }
        j_leave(vm);
    }
}

void puna_j_execute_block(j_vm *vm, const j_stmt *first) { execute_scope(vm, &(j_stmt){.body = (j_stmt *)first}); }

/* Removes a keyword argument and returns it, or J_ABSENT. */
static j_value take_named(j_vm *vm, j_args *args, j_value name) {
    const j_value *found = puna_j_lookup(vm, &args->named, name);
    if (!found) return (j_value){.kind = J_ABSENT};
    const j_value value = *found;
    puna_j_remove(vm, &args->named, name);
    return value;
}

/* Binds the parameters, and leaves in `args` what none of them took. */
static void bind_parameters(j_vm *vm, const j_expr *definition, j_args *args) {
    const size_t call_at = vm->at;
    for (const j_expr *parameter = definition->items; parameter; parameter = parameter->next) {
        j_value value;
        if (args->values.count > 0) {
            value = args->values.items[0];
            args->values = j_part(args->values, 1, args->values.count);
        } else {
            value = take_named(vm, args, parameter->constant);
        }
        puna_j_bind(vm, parameter->symbol, j_or(value, j_undefined(parameter->constant.text)));
        if (value.kind == J_ABSENT && parameter->operand)
            puna_j_bind(vm, parameter->symbol, puna_j_evaluate(vm, parameter->operand));
    }
    vm->at = call_at;
}

static bool uses(const j_expr *definition, int32_t symbol) {
    for (const j_expr *parameter = definition->items; parameter; parameter = parameter->next)
        if (parameter->symbol == symbol) return false;
    return definition->uses >> symbol & 1;
}

/* A macro accepts more arguments only if its body names the variable that receives them. */
static void bind_rest(j_vm *vm, const j_expr *definition, j_args *args) {
    const j_text name = definition->constant.text;
    if (uses(definition, J_SYMBOL_CALLER))
        puna_j_bind(vm, J_SYMBOL_CALLER,
                    j_or(take_named(vm, args, j_word("caller")), j_undefined(j_literal("caller"))));
    if (uses(definition, J_SYMBOL_VARARGS)) {
        puna_j_bind(vm, J_SYMBOL_VARARGS, puna_j_list_of(vm, J_TUPLE, args->values));
    } else if (args->values.count > 0) {
        puna_j_fail(vm, "too many arguments for '%.*s'", PUNA_STR_ARG(name));
    }
    if (uses(definition, J_SYMBOL_KWARGS)) {
        puna_j_bind(vm, J_SYMBOL_KWARGS,
                    (j_value){.kind = J_DICT, .dict = puna_j_copy(vm, &args->named, sizeof(j_dict))});
    } else if (args->named.count > 0) {
        const j_text extra = args->named.entries[0].key.text;
        puna_j_fail(vm, "unexpected argument '%.*s' for '%.*s'", PUNA_STR_ARG(extra), PUNA_STR_ARG(name));
    }
}

j_value puna_j_call_macro(j_vm *vm, const j_macro *macro, j_args *args) {
    const size_t start = vm->out.used;
    const j_block *mark = vm->newest;
    j_scope *previous = puna_j_open_scope(vm, macro->scope);
    bind_parameters(vm, macro->definition, args);
    bind_rest(vm, macro->definition, args);
    const bool caller_escapes = vm->escapes;
    vm->escapes = macro->escapes;
    puna_j_execute(vm, macro->definition->body);
    vm->escapes = caller_escapes;
    vm->scope = previous;
    puna_j_rewind(vm, mark);
    return j_markup(puna_j_take(vm, start), caller_escapes);
}
