/* The methods of Python's list, tuple and dict. Those that change their object work too, although the sandbox of
 * transformers refuses them, since published templates rely on them. They change only this render's copy. */
#include "jinja/builtin.h"

/* ---- Lists ---- */

static j_value index_of(j_vm *vm, const j_call *call) {
    const j_list *list = call->self.list;
    const size_t end = puna_j_bound(vm, call->arg[2], list->count, list->count);
    for (size_t i = puna_j_bound(vm, call->arg[1], list->count, 0); i < end; i++)
        if (puna_j_equal(vm, list->items[i], call->arg[0])) return j_size(i);
    puna_j_fail(vm, "the value is not in the list");
}

static j_value count_equal(j_vm *vm, const j_call *call) {
    size_t count = 0;
    for (size_t i = 0; i < call->self.list->count; i++)
        count += puna_j_equal(vm, call->self.list->items[i], call->arg[0]);
    return j_size(count);
}

const j_builtin puna_j_sequence_methods[] = {
    {"index", index_of, "value start? stop?", 0},
    {"count", count_equal, "value", 0},
    {0},
};

static j_value set_items(j_vm *vm, const j_call *call, j_list items) {
    *call->self.list = items;
    j_keep(vm);
    return j_none();
}

/* Puts `items` in the place of those from `start` to `end`. */
static j_value splice(j_vm *vm, const j_call *call, size_t start, size_t end, j_list items) {
    const j_list old = *call->self.list;
    j_list result = j_part(old, 0, start);
    puna_j_extend(vm, &result, items);
    puna_j_extend(vm, &result, j_part(old, end, old.count));
    return set_items(vm, call, result);
}

static j_list one(const j_value *item) { return (j_list){.items = item, .count = 1}; }

static j_value append(j_vm *vm, const j_call *call) {
    return splice(vm, call, call->self.list->count, call->self.list->count, one(&call->arg[0]));
}

static j_value extend(j_vm *vm, const j_call *call) {
    return splice(vm, call, call->self.list->count, call->self.list->count, puna_j_iterate(vm, call->arg[0]));
}

static j_value insert(j_vm *vm, const j_call *call) {
    const size_t index = puna_j_bound(vm, j_int(puna_j_as_int(vm, call->arg[0])), call->self.list->count, 0);
    return splice(vm, call, index, index, one(&call->arg[1]));
}

static j_value pop_item(j_vm *vm, const j_call *call) {
    const j_value index = j_int(j_int_or(vm, call->arg[0], -1)), item = puna_j_only_item(vm, call->self, index);
    if (item.kind == J_ABSENT) puna_j_fail(vm, "the list has no such item to pop");
    const size_t at = puna_j_bound(vm, index, call->self.list->count, 0);
    splice(vm, call, at, at + 1, (j_list){0});
    return item;
}

static j_value remove_item(j_vm *vm, const j_call *call) {
    const size_t at = (size_t)index_of(vm, call).integer;
    return splice(vm, call, at, at + 1, (j_list){0});
}

static j_value clear_list(j_vm *vm, const j_call *call) { return set_items(vm, call, (j_list){0}); }

static j_value reverse(j_vm *vm, const j_call *call) {
    return set_items(vm, call, puna_j_reversed(vm, *call->self.list));
}

static j_value sort(j_vm *vm, const j_call *call) {
    return set_items(vm, call, puna_j_sorted(vm, *call->self.list, *call->self.list, puna_j_truth(call->arg[0])));
}

static j_value copy_list(j_vm *vm, const j_call *call) { return puna_j_list_of(vm, J_PLAIN, *call->self.list); }

const j_builtin puna_j_list_methods[] = {
    {"append", append, "item", 0},       {"extend", extend, "items", 0},
    {"insert", insert, "index item", 0}, {"pop", pop_item, "index?", 0},
    {"remove", remove_item, "value", 0}, {"clear", clear_list, "", 0},
    {"reverse", reverse, "", 0},         {"sort", sort, "reverse?", 0},
    {"copy", copy_list, "", 0},          {0},
};

/* ---- Dicts ---- */

static j_value view(j_vm *vm, const j_call *call) {
    const j_flavor flavor = (j_flavor)call->variant;
    return puna_j_list_of(vm, flavor, puna_j_view(vm, call->self.dict, flavor));
}

static j_value is_disjoint(j_vm *vm, const j_call *call) {
    const j_list items = *call->self.list;
    return j_bool(puna_j_difference(vm, items, puna_j_iterate(vm, call->arg[0])).count == items.count);
}

const j_builtin puna_j_set_methods[] = {
    {"isdisjoint", is_disjoint, "other", 0},
    {0},
};

static j_value get(j_vm *vm, const j_call *call) {
    return j_or(puna_j_only_item(vm, call->self, call->arg[0]), j_or(call->arg[1], j_none()));
}

static j_value copy_dict(j_vm *vm, const j_call *call) {
    const j_value copy = puna_j_dict(vm);
    puna_j_update(vm, copy.dict, call->self);
    return copy;
}

static j_value from_keys(j_vm *vm, const j_call *call) {
    const j_list keys = puna_j_iterate(vm, call->arg[0]);
    const j_value made = puna_j_dict(vm);
    for (size_t i = 0; i < keys.count; i++) puna_j_store(vm, made.dict, keys.items[i], j_or(call->arg[1], j_none()));
    return made;
}

static j_value update(j_vm *vm, const j_call *call) {
    j_dict named = call->rest.named;
    if (call->arg[0].kind != J_ABSENT) puna_j_update(vm, call->self.dict, call->arg[0]);
    puna_j_update(vm, call->self.dict, (j_value){.kind = J_DICT, .dict = &named});
    j_keep(vm);
    return j_none();
}

static j_value set_default(j_vm *vm, const j_call *call) {
    const j_value value = get(vm, call);
    puna_j_store(vm, call->self.dict, call->arg[0], value);
    j_keep(vm);
    return value;
}

static j_value pop_key(j_vm *vm, const j_call *call) {
    const j_value value = j_or(puna_j_only_item(vm, call->self, call->arg[0]), call->arg[1]);
    if (value.kind == J_ABSENT) puna_j_fail(vm, "the dict has no such key to pop");
    puna_j_remove(vm, call->self.dict, call->arg[0]);
    return value;
}

static j_value pop_entry(j_vm *vm, const j_call *call) {
    j_dict *dict = call->self.dict;
    if (dict->count == 0) puna_j_fail(vm, "the dict has no entry to pop");
    const j_entry last = dict->entries[dict->count - 1];
    puna_j_remove(vm, dict, last.key);
    return puna_j_pair(vm, J_TUPLE, last.key, last.value);
}

static j_value clear_dict(j_vm *vm, const j_call *call) {
    (void)vm;
    *call->self.dict = (j_dict){0};
    return j_none();
}

const j_builtin puna_j_dict_methods[] = {
    {"get", get, "key default?", 0},     {"items", view, "", J_ITEMS},
    {"keys", view, "", J_KEYS},          {"values", view, "", J_VALUES},
    {"copy", copy_dict, "", 0},          {"fromkeys", from_keys, "iterable value?", 0},
    {"update", update, "other? *", 0},   {"setdefault", set_default, "key default?", 0},
    {"pop", pop_key, "key default?", 0}, {"popitem", pop_entry, "", 0},
    {"clear", clear_dict, "", 0},        {0},
};
