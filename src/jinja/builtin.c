#include "jinja/builtin.h"

#include <string.h>

static const j_builtin *find(const j_builtin *table, puna_str name) {
    for (const j_builtin *row = table; name.length > 0 && row->name; row++)
        if (row->name[0] == name.data[0] && puna_str_is(name, row->name)) return row;
    return NULL;
}

const j_builtin *puna_j_find_filter(puna_str name) {
    static const j_builtin *const tables[] = {puna_j_text_filters, puna_j_sequence_filters, puna_j_value_filters,
                                              puna_j_layout_filters, puna_j_web_filters};
    const j_builtin *filter = NULL;
    for (size_t i = 0; !filter && i < PUNA_COUNT(tables); i++) filter = find(tables[i], name);
    return filter;
}

j_list puna_j_split_words(j_vm *vm, j_text text) {
    return *puna_j_call_builtin(vm, find(puna_j_string_methods, puna_str_of("split")), j_string(text), &(j_args){0})
                .list;
}

const j_builtin *puna_j_find_test(puna_str name) { return find(puna_j_tests, name); }

bool puna_j_is_dict_method(puna_str name) { return find(puna_j_dict_methods, name) != NULL; }

const j_builtin *puna_j_find_method(j_vm *vm, j_value owner, puna_str name) {
    j_spend(vm, owner.kind == J_STRING ? 6 : 1);
    switch (owner.kind) {
    case J_STRING: return find(puna_j_string_methods, name);
    case J_DICT: return find(puna_j_dict_methods, name);
    case J_FUNCTION: {
        const bool is_static = strcmp(owner.function->builtin->name, "dict") == 0 && puna_str_is(name, "fromkeys");
        return is_static ? find(puna_j_dict_methods, name) : NULL;
    }
    case J_LOOP: return find(puna_j_loop_methods, name);
    case J_BOOL:
    case J_INT:
    case J_FLOAT: {
        const j_builtin *method = j_is_int(owner) ? find(puna_j_integer_methods, name) : NULL;
        return method ? method : find(puna_j_number_methods, name);
    }
    case J_LIST: {
        if (j_is_set(owner)) return find(puna_j_set_methods, name);
        if (owner.list->flavor == J_BYTES) return find(puna_j_bytes_methods, name);
        const j_builtin *method = owner.list->flavor == J_PLAIN ? find(puna_j_list_methods, name) : NULL;
        return method ? method : find(puna_j_sequence_methods, name);
    }
    default: return NULL;
    }
}

void puna_j_fail_unknown(j_vm *vm, const char *what, j_text name) {
    puna_j_fail(vm, "there is no %s named '%.*s'", what, PUNA_STR_ARG(name));
}

j_value puna_j_function(j_vm *vm, const j_builtin *builtin, j_value self) {
    return (j_value){.kind = J_FUNCTION, .function = J_NEW(vm, j_function, builtin, self)};
}

/* Takes the next positional argument, or else the one of that name, out of `call->rest`. */
static j_value take_argument(j_vm *vm, j_call *call, puna_str name) {
    j_args *rest = &call->rest;
    if (rest->values.count > 0) {
        const j_value value = rest->values.items[0];
        rest->values = j_part(rest->values, 1, rest->values.count);
        return value;
    }
    const j_value key = j_string(j_own(name)), *found = puna_j_lookup(vm, &rest->named, key);
    if (!found) return (j_value){.kind = J_ABSENT};
    const j_value value = *found;
    j_dict others = {0}; /* `map` passes the same arguments again and again, so they must not change */
    puna_j_update(vm, &others, (j_value){.kind = J_DICT, .dict = &rest->named});
    puna_j_remove(vm, &others, key);
    rest->named = others;
    return value;
}

j_value puna_j_call_builtin(j_vm *vm, const j_builtin *builtin, j_value self, const j_args *args) {
    j_call call = {.self = self, .rest = *args, .variant = builtin->variant};
    const char *parameter = builtin->parameters;
    for (size_t i = 0; *parameter && *parameter != '*'; i++) {
        const puna_str name = {parameter, strcspn(parameter, "? ")};
        j_spend(vm, 2);
        call.arg[i] = take_argument(vm, &call, name);
        if (call.arg[i].kind == J_ABSENT && parameter[name.length] != '?')
            puna_j_fail(vm, "'%s' needs the argument '%.*s'", builtin->name, PUNA_STR_ARG(name));
        parameter += name.length + strspn(parameter + name.length, "? ");
    }
    if (*parameter != '*' && call.rest.values.count > 0) puna_j_fail(vm, "too many arguments for '%s'", builtin->name);
    if (*parameter != '*' && call.rest.named.count > 0) {
        const j_text extra = call.rest.named.entries[0].key.text;
        puna_j_fail(vm, "unexpected argument '%.*s' for '%s'", PUNA_STR_ARG(extra), builtin->name);
    }
    j_enter(vm);
    j_spend(vm, 2);
    const j_value result = builtin->run(vm, &call);
    j_leave(vm);
    return result;
}
