/* Arithmetic and comparison. */
#include <math.h>

#include "jinja/print.h"

void puna_j_fail_overflow(j_vm *vm) { puna_j_fail_as(vm, PUNA_ERR_LIMIT, "the integer does not fit in 64 bits"); }

static int64_t multiply(j_vm *vm, int64_t a, int64_t b) {
    const int64_t product = (int64_t)((uint64_t)a * (uint64_t)b);
    if ((a == -1 && b == INT64_MIN) || (a != 0 && product / a != b)) puna_j_fail_overflow(vm);
    return product;
}

static int64_t power(j_vm *vm, int64_t base, int64_t exponent) {
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2) {
        j_spend(vm, 2);
        if (exponent % 2) result = multiply(vm, result, base);
        if (exponent > 1) base = multiply(vm, base, base);
    }
    return result;
}

/* Python rounds quotients down, so a remainder has the sign of the divisor. */
static int64_t on_integers(j_vm *vm, j_operator op, int64_t a, int64_t b) {
    switch (op) {
    case J_ADD:
        if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) puna_j_fail_overflow(vm);
        return a + b;
    case J_SUBTRACT:
        if (b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b) puna_j_fail_overflow(vm);
        return a - b;
    case J_MULTIPLY: return multiply(vm, a, b);
    case J_POWER: return power(vm, a, b);
    default: break;
    }
    if (b == 0) puna_j_fail(vm, "division by zero");
    if (b == -1) return op == J_MODULO ? 0 : multiply(vm, a, b);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return op == J_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
}

static double real_power(j_vm *vm, double a, double b) {
    const double result = pow(a, b);
    if (isfinite(a) && isfinite(b) && !isfinite(result)) puna_j_fail(vm, "the power is not a finite real number");
    return result;
}

static double on_floats(j_vm *vm, j_operator op, double a, double b) {
    switch (op) {
    case J_ADD: return a + b;
    case J_SUBTRACT: return a - b;
    case J_MULTIPLY: return a * b;
    case J_POWER: return real_power(vm, a, b);
    default: break;
    }
    if (b == 0) puna_j_fail(vm, "division by zero");
    if (op == J_DIVIDE) return a / b;
    j_spend(vm, 100); /* fmod is slow when the exponents are far apart */
    const double rest = fmod(a, b);
    const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
    if (op == J_MODULO) return rounded_up ? rest + b : copysign(rest, b);
    const double quotient = round((a - rest) / b) - rounded_up;
    return quotient == 0 ? copysign(0, a / b) : quotient;
}

static bool is_sequence(j_value value) {
    return value.kind == J_STRING || j_is_tuple(value) || (value.kind == J_LIST && value.list->flavor == J_PLAIN);
}

static j_value repeat(j_vm *vm, j_value sequence, int64_t times) {
    if (sequence.kind == J_STRING) {
        const size_t start = vm->out.used;
        puna_j_write_times(vm, sequence.text, times);
        return j_markup(puna_j_take(vm, start), sequence.safe);
    }
    const j_value result = puna_j_list(vm, sequence.list->flavor, 0);
    for (int64_t i = 0; sequence.list->count > 0 && i < times; i++) puna_j_extend(vm, result.list, *sequence.list);
    return result;
}

static j_value join(j_vm *vm, j_value a, j_value b) {
    if (a.kind == J_STRING) {
        if (!a.safe && !b.safe) return j_string(puna_j_concat(vm, a.text, b.text));
        return j_markup(puna_j_concat(vm, puna_j_escape(vm, a).text, puna_j_escape(vm, b).text), true);
    }
    const j_value result = puna_j_list_of(vm, j_is_tuple(a) ? J_TUPLE : J_PLAIN, *a.list);
    puna_j_extend(vm, result.list, *b.list);
    return result;
}

j_value puna_j_operate(j_vm *vm, j_operator op, j_value a, j_value b) {
    if (op == J_CONCAT && vm->escapes && (a.safe || b.safe))
        return join(vm, puna_j_escape(vm, a), puna_j_escape(vm, b));
    if (op == J_CONCAT) return j_string(puna_j_concat(vm, puna_j_str(vm, a), puna_j_str(vm, b)));
    if (j_is_int(a) && j_is_int(b) && op != J_DIVIDE && (op != J_POWER || b.integer >= 0))
        return j_int(on_integers(vm, op, a.integer, b.integer));
    if (j_is_number(a) && j_is_number(b))
        return j_float(on_floats(vm, op, puna_j_as_float(vm, a), puna_j_as_float(vm, b)));
    if (op == J_ADD && is_sequence(a) && is_sequence(b) && a.kind == b.kind && j_is_tuple(a) == j_is_tuple(b))
        return join(vm, a, b);
    if (op == J_MULTIPLY && is_sequence(a) && j_is_int(b)) return repeat(vm, a, b.integer);
    if (op == J_MULTIPLY && j_is_int(a) && is_sequence(b)) return repeat(vm, b, a.integer);
    if (op == J_SUBTRACT && (j_is_set(a) || j_is_set(b)))
        return puna_j_list_of(vm, J_SET, puna_j_difference(vm, puna_j_iterate(vm, a), puna_j_iterate(vm, b)));
    if (op == J_MODULO && a.kind == J_STRING) return puna_j_percent(vm, a, b);

    static const char *const signs[] = {"+", "-", "*", "/", "//", "%", "**"};
    puna_j_need_defined(vm, a);
    puna_j_need_defined(vm, b);
    puna_j_fail(vm, "cannot apply %s to %s and %s", signs[op], puna_j_type_name(a), puna_j_type_name(b));
}

j_value puna_j_negate(j_vm *vm, j_value value) {
    return j_is_int(value) ? j_int(multiply(vm, value.integer, -1)) : j_float(-puna_j_as_float(vm, value));
}

static bool contains(j_vm *vm, j_value container, j_value item) {
    if (container.kind == J_STRING) return puna_j_find(vm, container.text, puna_j_as_text(vm, item), 0) != SIZE_MAX;
    if (container.kind == J_DICT) return puna_j_lookup(vm, container.dict, item) != NULL;
    if (container.kind == J_UNDEFINED) return false;
    if (container.kind != J_LIST) puna_j_fail_type(vm, container, "a string, a list or a dict after 'in'");
    for (size_t i = 0; i < container.list->count; i++)
        if (puna_j_equal(vm, container.list->items[i], item)) return true;
    return false;
}

bool puna_j_compare(j_vm *vm, j_operator op, j_value a, j_value b) {
    if (op == J_EQUAL || op == J_NOT_EQUAL) return puna_j_equal(vm, a, b) == (op == J_EQUAL);
    if (op == J_IN || op == J_NOT_IN) return contains(vm, b, a) == (op == J_IN);
    const int order = puna_j_order(vm, a, b);
    if (order == 0) return op == J_LESS_EQUAL || op == J_GREATER_EQUAL;
    return order == (op == J_LESS || op == J_LESS_EQUAL ? -1 : 1);
}
