/* Expressions. Each sets `vm->at` once its operands are known, so that a failure points to the operator. */
#include "jinja/run.h"

static j_value evaluate_list(j_vm *vm, const j_expr *expr) {
    const j_value list = puna_j_list(vm, expr->kind == J_EXPR_TUPLE ? J_TUPLE : J_PLAIN, 0);
    for (const j_expr *item = expr->items; item; item = item->next)
        puna_j_push(vm, list.list, puna_j_evaluate(vm, item));
    return list;
}

static j_value evaluate_dict(j_vm *vm, const j_expr *expr) {
    const j_value dict = puna_j_dict(vm);
    for (const j_expr *item = expr->items; item; item = item->next->next) {
        const j_value key = puna_j_evaluate(vm, item);
        puna_j_store(vm, dict.dict, key, puna_j_evaluate(vm, item->next));
    }
    return dict;
}

static j_value evaluate_slice(j_vm *vm, const j_expr *expr) {
    const j_value subject = puna_j_evaluate(vm, expr->subject);
    const j_value *bounds = evaluate_list(vm, expr).list->items;
    vm->at = expr->at;
    return puna_j_slice(vm, subject, bounds[0], bounds[1], bounds[2]);
}

static void add_argument(j_vm *vm, j_args *args, const j_expr *item) {
    const bool is_plain = item->kind < J_EXPR_KEYWORD;
    const j_value value = puna_j_evaluate(vm, is_plain ? item : item->subject);
    vm->at = item->at;
    if (is_plain) {
        puna_j_push(vm, &args->values, value);
    } else if (item->kind == J_EXPR_KEYWORD) {
        puna_j_store(vm, &args->named, item->constant, value);
    } else if (item->kind == J_EXPR_SPREAD) {
        puna_j_extend(vm, &args->values, puna_j_iterate(vm, value));
    } else {
        if (value.kind != J_DICT) puna_j_fail_type(vm, value, "a dict after **");
        for (size_t i = 0; i < value.dict->count; i++) puna_j_as_text(vm, value.dict->entries[i].key);
        puna_j_update(vm, &args->named, value);
    }
}

/* A call, a filter or a test. */
static j_value evaluate_call(j_vm *vm, const j_expr *expr) {
    const j_value subject = puna_j_evaluate(vm, expr->subject);
    j_args args = {0};
    for (const j_expr *item = expr->items; item; item = item->next) add_argument(vm, &args, item);
    vm->at = expr->at;
    if (expr->kind != J_EXPR_CALL) {
        if (!expr->builtin) puna_j_fail_unknown(vm, expr->kind == J_EXPR_TEST ? "test" : "filter", expr->constant.text);
        return puna_j_call_builtin(vm, expr->builtin, subject, &args);
    }
    switch (subject.kind) {
    case J_FUNCTION: return puna_j_call_builtin(vm, subject.function->builtin, subject.function->self, &args);
    case J_MACRO: return puna_j_call_macro(vm, subject.macro, &args);
    case J_LOOP: return puna_j_call_loop(vm, subject.loop, &args);
    default: puna_j_fail_type(vm, subject, "a function or a macro");
    }
}

static j_value evaluate_unary(j_vm *vm, const j_expr *expr) {
    const j_value subject = puna_j_evaluate(vm, expr->subject);
    vm->at = expr->at;
    switch (expr->kind) {
    case J_EXPR_NOT: return j_bool(!puna_j_truth(subject));
    case J_EXPR_MINUS: return puna_j_negate(vm, subject);
    case J_EXPR_PLUS: return j_is_int(subject) ? j_int(subject.integer) : j_float(puna_j_as_float(vm, subject));
    default: return puna_j_attribute(vm, subject, expr->constant.text);
    }
}

static j_value evaluate_binary(j_vm *vm, const j_expr *expr) {
    const j_value left = puna_j_evaluate(vm, expr->subject), right = puna_j_evaluate(vm, expr->operand);
    vm->at = expr->at;
    return expr->kind == J_EXPR_ITEM ? puna_j_item(vm, left, right) : puna_j_operate(vm, expr->op, left, right);
}

static j_value evaluate_comparison(j_vm *vm, const j_expr *expr) {
    j_value left = puna_j_evaluate(vm, expr->subject);
    for (const j_expr *link = expr->items; link; link = link->next) {
        const j_value right = puna_j_evaluate(vm, link->operand);
        vm->at = link->at;
        if (!puna_j_compare(vm, link->op, left, right)) return j_bool(false);
        left = right;
    }
    return j_bool(true);
}

static j_value evaluate_logic(j_vm *vm, const j_expr *expr) {
    const j_value left = puna_j_evaluate(vm, expr->subject);
    return puna_j_truth(left) == (expr->kind == J_EXPR_OR) ? left : puna_j_evaluate(vm, expr->operand);
}

static j_value evaluate_if(j_vm *vm, const j_expr *expr) {
    return puna_j_evaluate(vm, puna_j_truth(puna_j_evaluate(vm, expr->operand)) ? expr->subject : expr->items);
}

static j_value evaluate_capture(j_vm *vm, const j_expr *expr) {
    const size_t start = vm->out.used;
    puna_j_execute_block(vm, expr->body);
    return j_markup(puna_j_take(vm, start), vm->escapes);
}

static j_value evaluate_macro(j_vm *vm, const j_expr *expr) {
    return (j_value){.kind = J_MACRO, .macro = J_NEW(vm, j_macro, expr, vm->scope, vm->escapes)};
}

j_value puna_j_evaluate(j_vm *vm, const j_expr *expr) {
    static j_value (*const evaluators[])(j_vm *, const j_expr *) = {
        [J_EXPR_NAME] = puna_j_variable,        [J_EXPR_LIST] = evaluate_list,
        [J_EXPR_TUPLE] = evaluate_list,         [J_EXPR_DICT] = evaluate_dict,
        [J_EXPR_ATTRIBUTE] = evaluate_unary,    [J_EXPR_ITEM] = evaluate_binary,
        [J_EXPR_SLICE] = evaluate_slice,        [J_EXPR_CALL] = evaluate_call,
        [J_EXPR_FILTER] = evaluate_call,        [J_EXPR_TEST] = evaluate_call,
        [J_EXPR_NOT] = evaluate_unary,          [J_EXPR_MINUS] = evaluate_unary,
        [J_EXPR_PLUS] = evaluate_unary,         [J_EXPR_BINARY] = evaluate_binary,
        [J_EXPR_COMPARE] = evaluate_comparison, [J_EXPR_AND] = evaluate_logic,
        [J_EXPR_OR] = evaluate_logic,           [J_EXPR_IF] = evaluate_if,
        [J_EXPR_CAPTURE] = evaluate_capture,    [J_EXPR_MACRO] = evaluate_macro,
    };
    if (expr->kind == J_EXPR_CONSTANT) return expr->constant;
    j_enter(vm);
    const j_value value = evaluators[expr->kind](vm, expr);
    j_leave(vm);
    return value;
}
