/* Filters on numbers, and those that convert any value. */
#include <math.h>

#include "jinja/builtin.h"
#include "jinja/print.h"

static j_value or_default(j_vm *vm, const j_call *call) {
    (void)vm;
    const bool missing = call->self.kind == J_UNDEFINED || (puna_j_truth(call->arg[1]) && !puna_j_truth(call->self));
    return missing ? j_or(call->arg[0], j_word("")) : call->self;
}

static j_value attribute(j_vm *vm, const j_call *call) {
    const j_text name = puna_j_as_text(vm, call->arg[0]);
    puna_j_need_defined(vm, call->self);
    return j_or(puna_j_only_attribute(vm, call->self, name), j_undefined(name));
}

/* As Python's float(). */
static bool to_real(j_vm *vm, j_value value, double *out) {
    puna_j_need_defined(vm, value);
    if (j_is_number(value)) *out = puna_j_as_float(vm, value);
    return j_is_number(value) || (value.kind == J_STRING && puna_j_read_float(vm, value.text, out));
}

static j_value to_float(j_vm *vm, const j_call *call) {
    double real;
    return to_real(vm, call->self, &real) ? j_float(real) : j_or(call->arg[0], j_float(0));
}

static j_value to_int(j_vm *vm, const j_call *call) {
    const j_value value = call->self;
    int64_t integer;
    double real;
    if (j_is_int(value)) return j_int(value.integer);
    if (value.kind == J_STRING && puna_j_read_int(vm, value.text, j_int_or(vm, call->arg[1], 10), &integer))
        return j_int(integer);
    return to_real(vm, value, &real) && isfinite(real) ? j_int(puna_j_truncate(vm, real))
                                                       : j_or(call->arg[0], j_int(0));
}

static j_value absolute(j_vm *vm, const j_call *call) {
    if (!j_is_int(call->self)) return j_float(fabs(puna_j_as_float(vm, call->self)));
    return call->self.integer < 0 ? puna_j_negate(vm, call->self) : j_int(call->self.integer);
}

/* Python rounds the exact binary value, as printf does, with ties to even. */
static double round_to_nearest(j_vm *vm, double number, int64_t places) {
    enum { ALL_PLACES = 330 };
    if (places > ALL_PLACES || !isfinite(number)) return number;
    if (places < 0) {
        const double unit = pow(10, -(double)places);
        return isfinite(unit) ? nearbyint(number / unit) * unit : 0 * number;
    }
    const size_t start = vm->out.used;
    puna_j_write_rounded(vm, number, 'f', places, false);
    puna_j_read_float(vm, puna_j_take(vm, start), &number);
    return number;
}

static j_value rounded(j_vm *vm, const j_call *call) {
    const int64_t places = j_int_or(vm, call->arg[0], 0);
    const puna_str method = j_bytes(puna_j_as_text(vm, j_or(call->arg[1], j_word("common"))));
    const double number = puna_j_as_float(vm, call->self), scale = pow(10, (double)places);
    if (puna_str_is(method, "ceil")) return j_float(ceil(number * scale) / scale + 0.0); /* never -0 */
    if (puna_str_is(method, "floor")) return j_float(floor(number * scale) / scale + 0.0);
    if (!puna_str_is(method, "common")) puna_j_fail(vm, "the method of 'round' is 'common', 'ceil' or 'floor'");
    if (j_is_int(call->self) && places >= 0) return j_int(call->self.integer);
    const double result = round_to_nearest(vm, number, places);
    return j_is_int(call->self) || call->arg[0].kind == J_NONE ? j_int(puna_j_truncate(vm, result)) : j_float(result);
}

static j_value file_size(j_vm *vm, const j_call *call) {
    const bool binary = puna_j_truth(call->arg[0]);
    const double base = binary ? 1024 : 1000;
    double bytes;
    if (!to_real(vm, call->self, &bytes)) puna_j_fail_type(vm, call->self, "a number");
    const size_t start = vm->out.used;
    if (bytes < base) {
        puna_j_write_str(vm, j_int(puna_j_truncate(vm, bytes)));
        j_put(vm, bytes == 1 ? " Byte" : " Bytes");
        return j_string(puna_j_take(vm, start));
    }
    const char *prefix = binary ? "KMGTPEZY" : "kMGTPEZY";
    double unit = base * base;
    for (; bytes >= unit && prefix[1]; prefix++) unit *= base;
    puna_j_write_rounded(vm, base * bytes / unit, 'f', 1, false);
    puna_j_writef(vm, 0, " %c%sB", *prefix, binary ? "i" : "");
    return j_string(puna_j_take(vm, start));
}

/* The version of transformers, which keeps the order of keys and escapes no HTML. */
static j_value to_json(j_vm *vm, const j_call *call) {
    const j_value indent = call->arg[1];
    j_json_style style = {.ascii_only = puna_j_truth(call->arg[0]),
                          .sort_keys = puna_j_truth(call->arg[3]),
                          .multiline = j_given(indent),
                          .comma = j_literal(j_given(indent) ? "," : ", "),
                          .colon = j_literal(": ")};
    if (j_given(indent))
        style.indent = (indent.kind == J_STRING ? indent : puna_j_operate(vm, J_MULTIPLY, j_word(" "), indent)).text;
    if (j_given(call->arg[2])) {
        const j_list separators = puna_j_iterate(vm, call->arg[2]);
        if (separators.count != 2) puna_j_fail(vm, "'separators' must be two strings");
        style.comma = puna_j_as_text(vm, separators.items[0]);
        style.colon = puna_j_as_text(vm, separators.items[1]);
    }
    return j_string(puna_j_json(vm, call->self, &style));
}

const j_builtin puna_j_value_filters[] = {
    {"default", or_default, "default_value? boolean?", 0},
    {"d", or_default, "default_value? boolean?", 0},
    {"attr", attribute, "name", 0},
    {"float", to_float, "default?", 0},
    {"int", to_int, "default? base?", 0},
    {"abs", absolute, "", 0},
    {"round", rounded, "precision? method?", 0},
    {"filesizeformat", file_size, "binary?", 0},
    {"tojson", to_json, "ensure_ascii? indent? separators? sort_keys?", 0},
    {0},
};
