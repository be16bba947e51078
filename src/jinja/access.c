/* Attributes, subscripts and slices. */
#include "jinja/run.h"

j_value puna_j_only_item(j_vm *vm, j_value subject, j_value key) {
    const j_value absent = {.kind = J_ABSENT};
    if (subject.kind == J_DICT) {
        const j_value *value = puna_j_lookup(vm, subject.dict, key);
        return value ? *value : absent;
    }
    if (!j_is_int(key) || (subject.kind != J_LIST && subject.kind != J_STRING)) return absent;
    const int64_t index = key.integer + (key.integer < 0 ? (int64_t)puna_j_length(vm, subject) : 0);
    if (index < 0) return absent;
    if (subject.kind == J_LIST) return (uint64_t)index < subject.list->count ? subject.list->items[index] : absent;

    const j_text rest = j_from(subject.text, puna_j_char_offset(vm, subject.text, (size_t)index));
    return rest.length > 0 ? j_markup(j_sub(rest, 0, puna_j_char_offset(vm, rest, 1)), subject.safe) : absent;
}

j_value puna_j_only_attribute(j_vm *vm, j_value subject, j_text name) {
    const j_builtin *method = puna_j_find_method(vm, subject, j_bytes(name));
    if (method) return puna_j_function(vm, method, subject);
    if (j_is_number(subject)) return puna_j_number_attribute(subject, j_bytes(name));
    if (subject.kind == J_LOOP) return puna_j_loop_attribute(vm, subject.loop, j_bytes(name));
    if (subject.kind == J_NAMESPACE) {
        const j_value *value = puna_j_lookup(vm, subject.dict, j_string(name));
        if (value) return *value;
    }
    if (subject.kind == J_LIST && subject.list->flavor == J_GROUP) {
        if (puna_str_is(j_bytes(name), "grouper")) return puna_j_only_item(vm, subject, j_int(0));
        if (puna_str_is(j_bytes(name), "list")) return puna_j_only_item(vm, subject, j_int(1));
    }
    return (j_value){.kind = J_ABSENT};
}

j_value puna_j_attribute(j_vm *vm, j_value subject, j_text name) {
    const j_value attribute = puna_j_only_attribute(vm, subject, name);
    return attribute.kind != J_ABSENT ? attribute : puna_j_item(vm, subject, j_string(name));
}

j_value puna_j_item(j_vm *vm, j_value subject, j_value key) {
    puna_j_need_defined(vm, subject);
    const j_value item = puna_j_only_item(vm, subject, key);
    if (item.kind != J_ABSENT) return item;
    if (key.kind != J_STRING) return j_undefined(j_literal(""));
    return j_or(puna_j_only_attribute(vm, subject, key.text), j_undefined(key.text));
}

static int64_t clamp_bound(j_vm *vm, j_value bound, int64_t length, int64_t lowest, int64_t fallback) {
    if (!j_given(bound)) return fallback;
    const int64_t index = puna_j_as_int(vm, bound);
    return index < 0 ? PUNA_MAX(index + length, lowest) : PUNA_MIN(index, length + lowest);
}

size_t puna_j_bound(j_vm *vm, j_value bound, size_t length, size_t fallback) {
    return (size_t)clamp_bound(vm, bound, (int64_t)length, 0, (int64_t)fallback);
}

static j_list stride(j_vm *vm, j_list items, j_value start, j_value stop, int64_t step) {
    const int64_t count = (int64_t)items.count, lowest = step < 0 ? -1 : 0;
    const int64_t first = clamp_bound(vm, start, count, lowest, step < 0 ? count - 1 : 0);
    const int64_t end = clamp_bound(vm, stop, count, lowest, step < 0 ? -1 : count);
    step = PUNA_MIN(step, count + 1);
    j_list picked = {0};
    for (int64_t i = first; step < 0 ? i > end : i < end; i += step) puna_j_push(vm, &picked, items.items[i]);
    return picked;
}

static j_value slice_with_step(j_vm *vm, j_value subject, j_value start, j_value stop, int64_t step) {
    if (step == 0) puna_j_fail(vm, "a slice's step cannot be zero");
    const j_list picked = stride(vm, puna_j_iterate(vm, subject), start, stop, step);
    if (subject.kind == J_LIST) return puna_j_list_of(vm, subject.list->flavor, picked);
    const size_t mark = vm->out.used;
    for (size_t i = 0; i < picked.count; i++) puna_j_write(vm, picked.items[i].text);
    return j_markup(puna_j_take(vm, mark), subject.safe);
}

j_value puna_j_slice(j_vm *vm, j_value subject, j_value start, j_value stop, j_value step) {
    if (subject.kind != J_LIST && subject.kind != J_STRING)
        puna_j_fail_type(vm, subject, "a string or a list to slice");
    if (j_given(step)) return slice_with_step(vm, subject, start, stop, puna_j_as_int(vm, step));

    const size_t length = puna_j_length(vm, subject), end = puna_j_bound(vm, stop, length, length);
    const size_t first = PUNA_MIN(puna_j_bound(vm, start, length, 0), end);
    if (subject.kind == J_LIST) return puna_j_list_of(vm, subject.list->flavor, j_part(*subject.list, first, end));
    const j_text rest = j_from(subject.text, puna_j_char_offset(vm, subject.text, first));
    return j_markup(j_sub(rest, 0, puna_j_char_offset(vm, rest, end - first)), subject.safe);
}
