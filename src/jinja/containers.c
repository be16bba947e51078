/* Lists and dicts. */
#include <string.h>
#include <xxhash.h>

#include "jinja/value.h"

typedef struct j_array {
    size_t used, capacity;
    j_value items[];
} j_array;

/* Up to this size, a dict is searched from end to end. */
enum { SMALL_DICT = 8 };

static void move_to_new_array(j_vm *vm, j_list *list, size_t capacity) {
    j_array *array = puna_j_alloc(vm, capacity + 1, sizeof(j_value)); /* the extra one covers the header */
    array->used = list->count;
    array->capacity = capacity;
    if (list->count > 0) memcpy(array->items, list->items, list->count * sizeof(j_value));
    list->items = array->items;
    list->array = array;
}

j_value puna_j_list(j_vm *vm, j_flavor flavor, size_t capacity) {
    j_list items = {0};
    if (capacity > 0) move_to_new_array(vm, &items, capacity);
    return puna_j_list_of(vm, flavor, items);
}

j_value puna_j_list_of(j_vm *vm, j_flavor flavor, j_list items) {
    items.flavor = flavor;
    return (j_value){.kind = J_LIST, .list = puna_j_copy(vm, &items, sizeof items)};
}

j_value puna_j_pair(j_vm *vm, j_flavor flavor, j_value first, j_value second) {
    const j_value pair = puna_j_list(vm, flavor, 2);
    puna_j_push(vm, pair.list, first);
    puna_j_push(vm, pair.list, second);
    return pair;
}

void puna_j_push(j_vm *vm, j_list *list, j_value item) {
    const j_array *array = list->array;
    if (!array || array->used == array->capacity || list->items + list->count != array->items + array->used)
        move_to_new_array(vm, list, list->count * 3 / 2 + 4);
    j_spend(vm, 1);
    list->array->items[list->array->used++] = item;
    list->count++;
}

void puna_j_extend(j_vm *vm, j_list *list, j_list more) {
    for (size_t i = 0; i < more.count; i++) puna_j_push(vm, list, more.items[i]);
}

j_list puna_j_reversed(j_vm *vm, j_list items) {
    j_list reversed = {0};
    for (size_t i = items.count; i-- > 0;) puna_j_push(vm, &reversed, items.items[i]);
    return reversed;
}

/* Merge sort of positions in `keys`. `ahead` is the order that puts a later key first. */
static void sort_positions(j_vm *vm, const j_value *keys, int ahead, size_t *positions, size_t *spare, size_t count) {
    if (count < 2) return;
    const size_t half = count / 2;
    sort_positions(vm, keys, ahead, positions, spare, half);
    sort_positions(vm, keys, ahead, positions + half, spare, count - half);
    j_spend(vm, 2 * count);
    memcpy(spare, positions, half * sizeof *spare);
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        const bool take_right = right < count && puna_j_order(vm, keys[positions[right]], keys[spare[left]]) == ahead;
        positions[out] = take_right ? positions[right++] : spare[left++];
    }
}

j_list puna_j_sorted(j_vm *vm, j_list items, j_list keys, bool reverse) {
    size_t *positions = puna_j_alloc(vm, 2 * items.count, sizeof *positions);
    for (size_t i = 0; i < items.count; i++) positions[i] = i;
    sort_positions(vm, keys.items, reverse ? 1 : -1, positions, positions + items.count, items.count);
    j_list sorted = {0};
    for (size_t i = 0; i < items.count; i++) puna_j_push(vm, &sorted, items.items[positions[i]]);
    return sorted;
}

j_value puna_j_dict(j_vm *vm) { return (j_value){.kind = J_DICT, .dict = J_NEW(vm, j_dict, 0)}; }

/* Equal values have equal hashes. Only strings and numbers are told apart. */
static uint64_t hash(j_vm *vm, j_value key) {
    if (key.kind == J_STRING) {
        j_spend_bytes(vm, key.text.length);
        return XXH3_64bits(key.text.data, key.text.length);
    }
    const double number = j_is_number(key) ? puna_j_as_float(vm, key) + 0.0 : 0; /* the sum is never -0 */
    return XXH3_64bits(&number, sizeof number);
}

/* The key's slot, or the empty one where it belongs. Slots hold an entry's index plus one. */
static uint32_t *slot_of(j_vm *vm, const j_dict *dict, j_value key) {
    const size_t mask = 2 * dict->capacity - 1;
    size_t i = (size_t)hash(vm, key) & mask;
    while (dict->slots[i] && !puna_j_equal(vm, dict->entries[dict->slots[i] - 1].key, key)) i = (i + 1) & mask;
    return &dict->slots[i];
}

static j_entry *entry_of(j_vm *vm, const j_dict *dict, j_value key) {
    if (dict->slots) {
        const uint32_t slot = *slot_of(vm, dict, key);
        return slot ? &dict->entries[slot - 1] : NULL;
    }
    for (size_t i = 0; i < dict->count; i++) {
        j_entry *entry = &dict->entries[i];
        if (key.kind == J_STRING && entry->key.kind == J_STRING && key.text.length != entry->key.text.length) continue;
        if (puna_j_equal(vm, entry->key, key)) return entry;
    }
    return NULL;
}

j_value *puna_j_lookup(j_vm *vm, const j_dict *dict, j_value key) {
    j_entry *entry = entry_of(vm, dict, key);
    return entry ? &entry->value : NULL;
}

static void fill_slots(j_vm *vm, j_dict *dict) {
    if (!dict->slots) return;
    j_spend(vm, dict->capacity);
    memset(dict->slots, 0, 2 * dict->capacity * sizeof *dict->slots);
    for (size_t i = 0; i < dict->count; i++) *slot_of(vm, dict, dict->entries[i].key) = (uint32_t)i + 1;
}

static void grow(j_vm *vm, j_dict *dict) {
    dict->capacity = PUNA_MAX(2 * dict->capacity, 4);
    j_entry *entries = puna_j_alloc(vm, dict->capacity, sizeof *entries);
    if (dict->entries) memcpy(entries, dict->entries, dict->count * sizeof *entries);
    dict->entries = entries;
    if (dict->capacity > SMALL_DICT) dict->slots = puna_j_alloc(vm, 2 * dict->capacity, sizeof *dict->slots);
    fill_slots(vm, dict);
}

void puna_j_store(j_vm *vm, j_dict *dict, j_value key, j_value value) {
    j_entry *entry = entry_of(vm, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }
    if (dict->count == dict->capacity) grow(vm, dict);
    if (dict->slots) *slot_of(vm, dict, key) = (uint32_t)dict->count + 1;
    dict->entries[dict->count++] = (j_entry){key, value};
}

void puna_j_remove(j_vm *vm, j_dict *dict, j_value key) {
    j_entry *entry = entry_of(vm, dict, key);
    if (!entry) return;
    dict->count--;
    memmove(entry, entry + 1, (size_t)(dict->entries + dict->count - entry) * sizeof *entry);
    fill_slots(vm, dict);
}

void puna_j_update(j_vm *vm, j_dict *dict, j_value source) {
    if (source.kind == J_DICT) {
        for (size_t i = 0, count = source.dict->count; i < count; i++)
            puna_j_store(vm, dict, source.dict->entries[i].key, source.dict->entries[i].value);
        return;
    }
    const j_list pairs = puna_j_iterate(vm, source);
    for (size_t i = 0; i < pairs.count; i++) {
        const j_list pair = puna_j_iterate(vm, pairs.items[i]);
        if (pair.count != 2) puna_j_fail(vm, "a dict is made of pairs, but item %zu has %zu parts", i, pair.count);
        puna_j_store(vm, dict, pair.items[0], pair.items[1]);
    }
}

j_list puna_j_view(j_vm *vm, const j_dict *dict, j_flavor flavor) {
    j_list view = {.flavor = flavor};
    for (size_t i = 0; i < dict->count; i++) {
        const j_entry entry = dict->entries[i];
        const j_value one = flavor == J_KEYS ? entry.key : entry.value;
        puna_j_push(vm, &view, flavor == J_ITEMS ? puna_j_pair(vm, J_TUPLE, entry.key, entry.value) : one);
    }
    return view;
}
