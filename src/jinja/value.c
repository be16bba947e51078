/* Types, truth, equality and order. */
#include "jinja/value.h"

#include <math.h>
#include <string.h>

const char *puna_j_type_name(j_value value) {
    static const char *const names[] = {[J_ABSENT] = "nothing",     [J_UNDEFINED] = "an undefined value",
                                        [J_NONE] = "none",          [J_BOOL] = "a boolean",
                                        [J_INT] = "an integer",     [J_FLOAT] = "a float",
                                        [J_STRING] = "a string",    [J_LIST] = "a list",
                                        [J_DICT] = "a dict",        [J_NAMESPACE] = "a namespace",
                                        [J_MACRO] = "a macro",      [J_LOOP] = "a loop",
                                        [J_FUNCTION] = "a function"};
    if (value.kind == J_LIST && value.list->flavor == J_BYTES) return "bytes";
    return j_is_tuple(value) ? "a tuple" : names[value.kind];
}

void puna_j_need_defined(j_vm *vm, j_value value) {
    if (value.kind != J_UNDEFINED) return;
    if (value.text.length == 0) puna_j_fail(vm, "the value is undefined");
    puna_j_fail(vm, "'%.*s' is undefined", PUNA_STR_ARG(value.text));
}

void puna_j_fail_type(j_vm *vm, j_value value, const char *expected) {
    puna_j_need_defined(vm, value);
    puna_j_fail(vm, "expected %s, not %s", expected, puna_j_type_name(value));
}

int64_t puna_j_as_int(j_vm *vm, j_value value) {
    if (!j_is_int(value)) puna_j_fail_type(vm, value, "an integer");
    return value.integer;
}

double puna_j_as_float(j_vm *vm, j_value value) {
    if (!j_is_number(value)) puna_j_fail_type(vm, value, "a number");
    return value.kind == J_FLOAT ? value.real : (double)value.integer;
}

j_text puna_j_as_text(j_vm *vm, j_value value) {
    if (value.kind != J_STRING) puna_j_fail_type(vm, value, "a string");
    return value.text;
}

size_t puna_j_length(j_vm *vm, j_value value) {
    switch (value.kind) {
    case J_UNDEFINED: return 0;
    case J_STRING: return puna_j_count_chars(vm, value.text);
    case J_LIST: return value.list->count;
    case J_DICT: return value.dict->count;
    default: puna_j_fail(vm, "%s has no length", puna_j_type_name(value));
    }
}

static j_list characters(j_vm *vm, j_text text) {
    j_list list = {0};
    for (size_t next = 0; next < text.length;) {
        const size_t at = next;
        puna_j_next_char(vm, text, &next);
        puna_j_push(vm, &list, j_string(j_sub(text, at, next)));
    }
    return list;
}

j_list puna_j_iterate(j_vm *vm, j_value value) {
    switch (value.kind) {
    case J_UNDEFINED: return (j_list){0};
    case J_STRING: return characters(vm, value.text);
    case J_LIST: return *value.list;
    case J_DICT: return puna_j_view(vm, value.dict, J_KEYS);
    default: puna_j_fail(vm, "cannot loop over %s", puna_j_type_name(value));
    }
}

bool puna_j_truth(j_value value) {
    switch (value.kind) {
    case J_ABSENT:
    case J_UNDEFINED:
    case J_NONE: return false;
    case J_BOOL:
    case J_INT: return value.integer != 0;
    case J_FLOAT: return value.real != 0;
    case J_STRING: return value.text.length > 0;
    case J_LIST: return value.list->count > 0 || value.list->flavor == J_GENERATOR;
    case J_DICT: return value.dict->count > 0;
    default: return true;
    }
}

static bool same_flavor(j_value a, j_value b) {
    return a.list->flavor == b.list->flavor || (j_is_tuple(a) && j_is_tuple(b));
}

static size_t common_prefix(j_vm *vm, const j_list *a, const j_list *b) {
    size_t same = 0;
    j_enter(vm);
    while (same < a->count && same < b->count && puna_j_equal(vm, a->items[same], b->items[same])) same++;
    j_leave(vm);
    return same;
}

static bool equal_dicts(j_vm *vm, const j_dict *a, const j_dict *b) {
    bool equal = a->count == b->count;
    j_enter(vm);
    for (size_t i = 0; equal && i < a->count; i++) {
        const j_value *other = puna_j_lookup(vm, b, a->entries[i].key);
        equal = other && puna_j_equal(vm, a->entries[i].value, *other);
    }
    j_leave(vm);
    return equal;
}

static bool has_item(j_vm *vm, j_list items, j_value item) {
    for (size_t i = 0; i < items.count; i++)
        if (puna_j_equal(vm, items.items[i], item)) return true;
    return false;
}

j_list puna_j_difference(j_vm *vm, j_list items, j_list others) {
    j_list rest = {0};
    j_enter(vm);
    for (size_t i = 0; i < items.count; i++)
        if (!has_item(vm, others, items.items[i]) && !has_item(vm, rest, items.items[i]))
            puna_j_push(vm, &rest, items.items[i]);
    j_leave(vm);
    return rest;
}

static int order_sets(j_vm *vm, j_list a, j_list b) {
    const bool has_more = puna_j_difference(vm, a, b).count > 0, has_less = puna_j_difference(vm, b, a).count > 0;
    return has_more && has_less ? J_UNORDERED : has_more - has_less;
}

bool puna_j_equal(j_vm *vm, j_value a, j_value b) {
    j_spend(vm, 1);
    if (j_is_number(a) && j_is_number(b)) return puna_j_order(vm, a, b) == 0;
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case J_STRING: return a.text.length == b.text.length && puna_j_order(vm, a, b) == 0;
    case J_LIST:
        if (a.list == b.list) return true;
        if (j_is_set(a) && j_is_set(b)) return order_sets(vm, *a.list, *b.list) == 0;
        return same_flavor(a, b) && a.list->count == b.list->count &&
               common_prefix(vm, a.list, b.list) == a.list->count;
    case J_DICT: return a.dict == b.dict || equal_dicts(vm, a.dict, b.dict);
    case J_NAMESPACE: return a.dict == b.dict;
    case J_MACRO: return a.macro == b.macro;
    case J_LOOP: return a.loop == b.loop;
    case J_FUNCTION: return a.function == b.function;
    default: return true;
    }
}

#define SIGN_OF_DIFFERENCE(a, b) (((a) > (b)) - ((a) < (b)))

static int order_lists(j_vm *vm, const j_list *a, const j_list *b) {
    const size_t same = common_prefix(vm, a, b);
    if (same == a->count || same == b->count) return SIGN_OF_DIFFERENCE(a->count, b->count);
    j_enter(vm);
    const int order = puna_j_order(vm, a->items[same], b->items[same]);
    j_leave(vm);
    return order;
}

int puna_j_order(j_vm *vm, j_value a, j_value b) {
    if (j_is_int(a) && j_is_int(b)) return SIGN_OF_DIFFERENCE(a.integer, b.integer);
    if (j_is_number(a) && j_is_number(b)) {
        const double x = puna_j_as_float(vm, a), y = puna_j_as_float(vm, b);
        return isunordered(x, y) ? J_UNORDERED : SIGN_OF_DIFFERENCE(x, y);
    }
    if (a.kind == J_STRING && b.kind == J_STRING) {
        const size_t shared = PUNA_MIN(a.text.length, b.text.length);
        j_spend(vm, shared / 32);
        const int order = memcmp(a.text.data, b.text.data, shared); /* UTF-8 sorts as its code points do */
        return order ? SIGN_OF_DIFFERENCE(order, 0) : SIGN_OF_DIFFERENCE(a.text.length, b.text.length);
    }
    if (j_is_set(a) && j_is_set(b)) return order_sets(vm, *a.list, *b.list);
    if (a.kind == J_LIST && b.kind == J_LIST && same_flavor(a, b)) return order_lists(vm, a.list, b.list);
    puna_j_need_defined(vm, a);
    puna_j_need_defined(vm, b);
    puna_j_fail(vm, "cannot compare %s with %s", puna_j_type_name(a), puna_j_type_name(b));
}

static j_value from_array(j_vm *vm, const json_t *array, j_store *store) {
    const j_value list = puna_j_list(vm, J_PLAIN, json_array_size(array));
    j_enter(vm);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const j_value item = puna_j_from_json(vm, json_array_get(array, i), store);
        if (item.kind == J_DICT) item.dict->is_section = array == vm->given->sections;
        puna_j_push(vm, list.list, item);
    }
    j_leave(vm);
    return list;
}

static j_value from_object(j_vm *vm, const json_t *object, j_store *store) {
    const j_value dict = puna_j_dict(vm);
    const char *key;
    size_t length;
    json_t *member;
    j_enter(vm);
    json_object_keylen_foreach((json_t *)object, key, length, member) {
        const bool is_own =
            vm->given->is_own && json_is_string(member) && vm->given->is_own(key, puna_json_str(member));
        const j_value value = puna_j_from_json(vm, member, is_own ? NULL : store);
        puna_j_store(vm, dict.dict, j_string((j_text){key, length, store}), value);
    }
    j_leave(vm);
    return dict;
}

static j_text from_string(j_vm *vm, j_text text) {
    if (!memchr(text.data, PUNA_JINJA_OWN_START[0], text.length)) return text;
    const size_t start = vm->out.used;
    for (bool is_own = false; text.length > 0; is_own = !is_own) {
        const size_t mark = puna_j_find(vm, text, j_literal(is_own ? PUNA_JINJA_OWN_END : PUNA_JINJA_OWN_START), 0);
        const j_text part = j_sub(text, 0, PUNA_MIN(mark, text.length));
        puna_j_write(vm, is_own ? j_own(j_bytes(part)) : part);
        text = j_from(text, PUNA_MIN(part.length + 1, text.length));
    }
    return puna_j_take(vm, start);
}

j_value puna_j_from_json(j_vm *vm, const json_t *json, j_store *store) {
    switch (json_typeof(json)) {
    case JSON_OBJECT: return from_object(vm, json, store);
    case JSON_ARRAY: return from_array(vm, json, store);
    case JSON_STRING:
        return j_string(from_string(vm, (j_text){json_string_value(json), json_string_length(json), store}));
    case JSON_INTEGER: return j_int(json_integer_value(json));
    case JSON_REAL: return j_float(json_real_value(json));
    case JSON_TRUE: return j_bool(true);
    case JSON_FALSE: return j_bool(false);
    default: return j_none();
    }
}
