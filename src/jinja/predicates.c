/* Jinja's tests: what follows `is`. */
#include "jinja/builtin.h"
#include "jinja/print.h"

#define KIND(kind) (1 << (kind))

/* The variant has a bit for each kind that passes. */
static j_value is_of_kind(j_vm *vm, const j_call *call) {
    (void)vm;
    return j_bool(call->variant & KIND(call->self.kind));
}

static j_value is_sequence(j_vm *vm, const j_call *call) {
    if (call->self.kind == J_LIST) return j_bool(call->self.list->flavor <= J_RANGE);
    return is_of_kind(vm, call);
}

static j_value is_exactly(j_vm *vm, const j_call *call) {
    (void)vm;
    return j_bool(call->self.kind == J_BOOL && call->self.integer == call->variant);
}

static j_value is_escaped(j_vm *vm, const j_call *call) {
    (void)vm;
    return j_bool(call->self.safe);
}

static j_value compares(j_vm *vm, const j_call *call) {
    return j_bool(puna_j_compare(vm, (j_operator)call->variant, call->self, call->arg[0]));
}

static j_value is_same(j_vm *vm, const j_call *call) {
    const j_value a = call->self, b = call->arg[0];
    if (a.kind != b.kind || a.kind == J_UNDEFINED) return j_bool(false);
    return j_bool(a.kind == J_LIST ? a.list == b.list : a.kind == J_DICT ? a.dict == b.dict : puna_j_equal(vm, a, b));
}

/* The variant is the remainder. */
static j_value leaves_remainder(j_vm *vm, const j_call *call) {
    const j_value remainder = puna_j_operate(vm, J_MODULO, call->self, j_or(call->arg[0], j_int(2)));
    return j_bool(puna_j_equal(vm, remainder, j_int(call->variant)));
}

static j_value has_case(j_vm *vm, const j_call *call) {
    return j_bool(puna_j_has_case(vm, puna_j_str(vm, call->self), (j_case)call->variant));
}

static j_value names_filter(j_vm *vm, const j_call *call) {
    j_spend(vm, 8);
    return j_bool(call->self.kind == J_STRING && puna_j_find_filter(j_bytes(call->self.text)));
}

static j_value names_test(j_vm *vm, const j_call *call) {
    j_spend(vm, 8);
    return j_bool(call->self.kind == J_STRING && puna_j_find_test(j_bytes(call->self.text)));
}

/* Jinja's undefined value has a length, items and a call, even if the last two fail. */
enum { SIZED = KIND(J_UNDEFINED) | KIND(J_STRING) | KIND(J_LIST) | KIND(J_DICT) };

const j_builtin puna_j_tests[] = {
    {"defined", is_of_kind, "", ~KIND(J_UNDEFINED)},
    {"undefined", is_of_kind, "", KIND(J_UNDEFINED)},
    {"none", is_of_kind, "", KIND(J_NONE)},
    {"boolean", is_of_kind, "", KIND(J_BOOL)},
    {"integer", is_of_kind, "", KIND(J_INT)},
    {"float", is_of_kind, "", KIND(J_FLOAT)},
    {"number", is_of_kind, "", KIND(J_BOOL) | KIND(J_INT) | KIND(J_FLOAT)},
    {"string", is_of_kind, "", KIND(J_STRING)},
    {"mapping", is_of_kind, "", KIND(J_DICT)},
    {"iterable", is_of_kind, "", SIZED | KIND(J_LOOP)},
    {"sequence", is_sequence, "", SIZED},
    {"callable", is_of_kind, "", KIND(J_UNDEFINED) | KIND(J_MACRO) | KIND(J_LOOP) | KIND(J_FUNCTION)},
    {"true", is_exactly, "", true},
    {"false", is_exactly, "", false},
    {"escaped", is_escaped, "", 0},
    {"equalto", compares, "other", J_EQUAL},
    {"eq", compares, "other", J_EQUAL},
    {"==", compares, "other", J_EQUAL},
    {"ne", compares, "other", J_NOT_EQUAL},
    {"!=", compares, "other", J_NOT_EQUAL},
    {"lessthan", compares, "other", J_LESS},
    {"lt", compares, "other", J_LESS},
    {"<", compares, "other", J_LESS},
    {"le", compares, "other", J_LESS_EQUAL},
    {"<=", compares, "other", J_LESS_EQUAL},
    {"greaterthan", compares, "other", J_GREATER},
    {"gt", compares, "other", J_GREATER},
    {">", compares, "other", J_GREATER},
    {"ge", compares, "other", J_GREATER_EQUAL},
    {">=", compares, "other", J_GREATER_EQUAL},
    {"in", compares, "seq", J_IN},
    {"sameas", is_same, "other", 0},
    {"even", leaves_remainder, "", 0},
    {"odd", leaves_remainder, "", 1},
    {"divisibleby", leaves_remainder, "num", 0},
    {"lower", has_case, "", J_LOWER},
    {"upper", has_case, "", J_UPPER},
    {"filter", names_filter, "", 0},
    {"test", names_test, "", 0},
    {0},
};
