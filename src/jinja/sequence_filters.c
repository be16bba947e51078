/* Filters on lists and dicts. Jinja's lazy ones give a J_GENERATOR, which is true even when it is empty. */
#include "base/system.h"
#include "jinja/builtin.h"
#include "jinja/print.h"

/* Follows a path such as "function.name" or "content.0". */
static j_value follow(j_vm *vm, j_value item, j_value path, j_value fallback) {
    if (!j_given(path)) return item;
    if (path.kind != J_STRING) item = puna_j_item(vm, item, path);
    for (size_t start = 0; path.kind == J_STRING && start <= path.text.length;) {
        const size_t dot = puna_j_find(vm, path.text, j_literal("."), start), end = PUNA_MIN(dot, path.text.length);
        const j_text part = j_sub(path.text, start, end);
        j_value key = j_int(0);
        if (part.length == 0 || !j_is_digit(part.data[0]) || !puna_j_read_int(vm, part, 10, &key.integer))
            key = j_string(part);
        item = puna_j_item(vm, item, key);
        if (item.kind == J_UNDEFINED && j_given(fallback)) item = fallback;
        start = end + 1;
    }
    return item.kind == J_UNDEFINED && j_given(fallback) ? fallback : item;
}

static j_list follow_each(j_vm *vm, j_list items, j_value path, j_value fallback) {
    if (!j_given(path)) return items;
    j_list found = {0};
    for (size_t i = 0; i < items.count; i++) puna_j_push(vm, &found, follow(vm, items.items[i], path, fallback));
    return found;
}

/* Jinja compares strings without their case, unless it is told otherwise. */
static j_list fold_each(j_vm *vm, j_list keys, j_value case_sensitive) {
    if (puna_j_truth(case_sensitive)) return keys;
    j_list folded = {0};
    for (size_t i = 0; i < keys.count; i++) {
        const j_value key = keys.items[i];
        puna_j_push(vm, &folded, key.kind == J_STRING ? j_string(puna_j_recase(vm, key.text, J_LOWER)) : key);
    }
    return folded;
}

static j_list keys_of(j_vm *vm, j_list items, j_value case_sensitive, j_value path) {
    return fold_each(vm, follow_each(vm, items, path, j_none()), case_sensitive);
}

static j_value length(j_vm *vm, const j_call *call) {
    if (call->self.kind == J_LOOP) return puna_j_item(vm, call->self, j_word("length"));
    return j_size(puna_j_length(vm, call->self));
}

static j_value list(j_vm *vm, const j_call *call) {
    return puna_j_list_of(vm, J_PLAIN, puna_j_iterate(vm, call->self));
}

enum { FIRST, LAST, ANY };

static j_value pick(j_vm *vm, const j_call *call) {
    const j_list items = puna_j_iterate(vm, call->self);
    if (items.count == 0) return j_undefined(j_literal(""));
    if (call->variant != ANY) return items.items[call->variant == FIRST ? 0 : items.count - 1];
    j_spend(vm, 200);
    return items.items[puna_random_seed() % items.count];
}

static j_value reverse(j_vm *vm, const j_call *call) {
    if (call->self.kind == J_STRING) return puna_j_slice(vm, call->self, j_none(), j_none(), j_int(-1));
    const j_list items = puna_j_iterate(vm, call->self);
    return puna_j_list_of(vm, items.flavor == J_GENERATOR ? J_PLAIN : J_GENERATOR, puna_j_reversed(vm, items));
}

static j_value join(j_vm *vm, const j_call *call) {
    const j_list items = follow_each(vm, puna_j_iterate(vm, call->self), call->arg[1], j_none());
    return j_string(puna_j_join(vm, puna_j_str(vm, j_or(call->arg[0], j_word(""))), items));
}

static j_value sum(j_vm *vm, const j_call *call) {
    const j_list items = follow_each(vm, puna_j_iterate(vm, call->self), call->arg[0], j_none());
    j_value total = j_or(call->arg[1], j_int(0));
    for (size_t i = 0; i < items.count; i++) {
        j_spend(vm, 1);
        total = puna_j_operate(vm, J_ADD, total, items.items[i]);
    }
    return total;
}

/* The variant is the order of a better item. */
static j_value extreme(j_vm *vm, const j_call *call) {
    const j_list items = puna_j_iterate(vm, call->self), keys = keys_of(vm, items, call->arg[0], call->arg[1]);
    if (items.count == 0) return j_undefined(j_literal(""));
    size_t best = 0;
    j_spend(vm, items.count);
    for (size_t i = 1; i < items.count; i++)
        if (puna_j_order(vm, keys.items[i], keys.items[best]) == call->variant) best = i;
    return items.items[best];
}

static j_value unique(j_vm *vm, const j_call *call) {
    const j_list items = puna_j_iterate(vm, call->self), keys = keys_of(vm, items, call->arg[0], call->arg[1]);
    j_dict seen = {0};
    for (size_t i = 0; i < items.count; i++)
        if (!puna_j_lookup(vm, &seen, keys.items[i])) puna_j_store(vm, &seen, keys.items[i], items.items[i]);
    return puna_j_list_of(vm, J_GENERATOR, puna_j_view(vm, &seen, J_VALUES));
}

/* An item's key is a list, since the attribute may be several: "age,name". */
static j_value sort_key(j_vm *vm, j_value item, j_value paths, j_value case_sensitive) {
    j_list key = {0};
    if (paths.kind != J_STRING) puna_j_push(vm, &key, follow(vm, item, paths, j_none()));
    for (size_t start = 0; paths.kind == J_STRING && start <= paths.text.length;) {
        const size_t comma = puna_j_find(vm, paths.text, j_literal(","), start),
                     end = PUNA_MIN(comma, paths.text.length);
        puna_j_push(vm, &key, follow(vm, item, j_string(j_sub(paths.text, start, end)), j_none()));
        start = end + 1;
    }
    return puna_j_list_of(vm, J_PLAIN, fold_each(vm, key, case_sensitive));
}

static j_value sort(j_vm *vm, const j_call *call) {
    const j_list items = puna_j_iterate(vm, call->self);
    j_list keys = {0};
    for (size_t i = 0; i < items.count; i++)
        puna_j_push(vm, &keys, sort_key(vm, items.items[i], call->arg[2], call->arg[1]));
    return puna_j_list_of(vm, J_PLAIN, puna_j_sorted(vm, items, keys, puna_j_truth(call->arg[0])));
}

static j_list entries(j_vm *vm, j_value dict) {
    if (dict.kind != J_DICT) puna_j_fail_type(vm, dict, "a dict");
    return puna_j_view(vm, dict.dict, J_ITEMS);
}

static j_value items_of(j_vm *vm, const j_call *call) {
    return puna_j_list_of(vm, J_GENERATOR, call->self.kind == J_UNDEFINED ? (j_list){0} : entries(vm, call->self));
}

static j_value dictsort(j_vm *vm, const j_call *call) {
    const puna_str by = j_bytes(puna_j_as_text(vm, j_or(call->arg[1], j_word("key"))));
    if (!puna_str_is(by, "key") && !puna_str_is(by, "value"))
        puna_j_fail(vm, "'dictsort' sorts by 'key' or by 'value'");
    const j_list items = entries(vm, call->self),
                 keys = keys_of(vm, items, call->arg[0], j_int(puna_str_is(by, "value")));
    return puna_j_list_of(vm, J_PLAIN, puna_j_sorted(vm, items, keys, puna_j_truth(call->arg[2])));
}

static j_value groupby(j_vm *vm, const j_call *call) {
    const j_list unsorted = puna_j_iterate(vm, call->self);
    const j_list unsorted_keys = fold_each(vm, follow_each(vm, unsorted, call->arg[0], call->arg[1]), call->arg[2]);
    const j_list items = puna_j_sorted(vm, unsorted, unsorted_keys, false);
    const j_list labels = follow_each(vm, items, call->arg[0], call->arg[1]),
                 keys = fold_each(vm, labels, call->arg[2]);
    const j_value groups = puna_j_list(vm, J_PLAIN, 0);
    for (size_t start = 0, end; start < items.count; start = end) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): there is a key for each item */
        for (end = start + 1; end < items.count && puna_j_equal(vm, keys.items[start], keys.items[end]);) end++;
        const j_value members = puna_j_list_of(vm, J_PLAIN, j_part(items, start, end));
        puna_j_push(vm, groups.list, puna_j_pair(vm, J_GROUP, labels.items[start], members));
    }
    return groups;
}

/* Adds a row of `items`, filled up to `width` if there is a `fill`. */
static void add_row(j_vm *vm, j_list *rows, j_list items, uint64_t width, j_value fill) {
    while (j_given(fill) && items.count < width) puna_j_push(vm, &items, fill);
    puna_j_push(vm, rows, puna_j_list_of(vm, J_PLAIN, items));
}

static uint64_t positive(j_vm *vm, j_value count) {
    if (puna_j_as_int(vm, count) < 1) puna_j_fail(vm, "the count must be at least 1");
    return (uint64_t)count.integer;
}

static j_value batch(j_vm *vm, const j_call *call) {
    const j_list items = puna_j_iterate(vm, call->self);
    const uint64_t width = positive(vm, call->arg[0]);
    const j_value rows = puna_j_list(vm, J_GENERATOR, 0);
    for (size_t start = 0, end; start < items.count; start = end) {
        end = (size_t)PUNA_MIN(start + width, items.count);
        add_row(vm, rows.list, j_part(items, start, end), width, call->arg[1]);
    }
    return rows;
}

static j_value slice(j_vm *vm, const j_call *call) {
    const j_list items = puna_j_iterate(vm, call->self);
    const uint64_t count = positive(vm, call->arg[0]), width = items.count / count;
    const j_value rows = puna_j_list(vm, J_GENERATOR, 0);
    for (size_t row = 0, start = 0, end; row < count; row++, start = end) {
        end = start + (size_t)width + (row < items.count % count);
        add_row(vm, rows.list, j_part(items, start, end), width + 1, call->arg[1]);
    }
    return rows;
}

/* The lazy filters take anything false as empty. */
static j_list lazy_items(j_vm *vm, j_value value) {
    return puna_j_truth(value) ? puna_j_iterate(vm, value) : (j_list){0};
}

/* Takes the name of a filter or a test from the front of `args`. */
static const j_builtin *take_builtin(j_vm *vm, j_args *args, bool is_test) {
    const j_text name = puna_j_as_text(vm, args->values.items[0]);
    const j_builtin *builtin = is_test ? puna_j_find_test(j_bytes(name)) : puna_j_find_filter(j_bytes(name));
    if (!builtin) puna_j_fail_unknown(vm, is_test ? "test" : "filter", name);
    j_spend(vm, 8);
    args->values = j_part(args->values, 1, args->values.count);
    return builtin;
}

static j_value map_attribute(j_vm *vm, const j_call *call) {
    return puna_j_list_of(vm, J_GENERATOR, follow_each(vm, lazy_items(vm, call->self), call->arg[0], call->arg[1]));
}

static j_value map(j_vm *vm, const j_call *call) {
    static const j_builtin by_attribute = {"map", map_attribute, "attribute default?", 0};
    if (call->rest.values.count == 0) return puna_j_call_builtin(vm, &by_attribute, call->self, &call->rest);
    const j_list items = lazy_items(vm, call->self);
    j_args args = call->rest;
    const j_builtin *filter = items.count > 0 ? take_builtin(vm, &args, false) : NULL;
    const j_value results = puna_j_list(vm, J_GENERATOR, items.count);
    for (size_t i = 0; i < items.count; i++)
        puna_j_push(vm, results.list, puna_j_call_builtin(vm, filter, items.items[i], &args));
    return results;
}

/* The variant is the outcome that keeps an item. Only selectattr and rejectattr have a first parameter. */
static j_value select_items(j_vm *vm, const j_call *call) {
    const j_list items = lazy_items(vm, call->self);
    j_args args = call->rest;
    const j_builtin *test = items.count > 0 && args.values.count > 0 ? take_builtin(vm, &args, true) : NULL;
    const j_value kept = puna_j_list(vm, J_GENERATOR, 0);
    j_spend(vm, items.count);
    for (size_t i = 0; i < items.count; i++) {
        const j_value subject = follow(vm, items.items[i], call->arg[0], j_none());
        if (puna_j_truth(test ? puna_j_call_builtin(vm, test, subject, &args) : subject) == (call->variant != 0))
            puna_j_push(vm, kept.list, items.items[i]);
    }
    return kept;
}

const j_builtin puna_j_sequence_filters[] = {
    {"length", length, "", 0},
    {"count", length, "", 0},
    {"list", list, "", 0},
    {"first", pick, "", FIRST},
    {"last", pick, "", LAST},
    {"random", pick, "", ANY},
    {"reverse", reverse, "", 0},
    {"join", join, "d? attribute?", 0},
    {"sum", sum, "attribute? start?", 0},
    {"min", extreme, "case_sensitive? attribute?", -1},
    {"max", extreme, "case_sensitive? attribute?", 1},
    {"unique", unique, "case_sensitive? attribute?", 0},
    {"sort", sort, "reverse? case_sensitive? attribute?", 0},
    {"items", items_of, "", 0},
    {"dictsort", dictsort, "case_sensitive? by? reverse?", 0},
    {"groupby", groupby, "attribute default? case_sensitive?", 0},
    {"batch", batch, "linecount fill_with?", 0},
    {"slice", slice, "slices fill_with?", 0},
    {"map", map, "*", 0},
    {"select", select_items, "*", true},
    {"reject", select_items, "*", false},
    {"selectattr", select_items, "attribute *", true},
    {"rejectattr", select_items, "attribute *", false},
    {0},
};
