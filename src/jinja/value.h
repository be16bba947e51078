/* The values of a template, which behave as Python's do. */
#pragma once

#include "jinja/text.h"

typedef enum {
    J_ABSENT, /* an argument that was not given; templates never see it */
    J_UNDEFINED,
    J_NONE,
    J_BOOL,
    J_INT,
    J_FLOAT,
    J_STRING,
    J_LIST,
    J_DICT,
    J_NAMESPACE,
    J_MACRO,
    J_LOOP,
    J_FUNCTION
} j_kind;

/* Python's other sequences are lists that print and compare in their own ways. */
typedef enum { J_PLAIN, J_TUPLE, J_GROUP, J_BYTES, J_RANGE, J_KEYS, J_VALUES, J_ITEMS, J_SET, J_GENERATOR } j_flavor;

/* Lists share arrays, so an item once written never changes. One that ends at `used` may grow in place. */
typedef struct {
    const struct j_value *items;
    size_t count;
    struct j_array *array;
    j_flavor flavor;
} j_list;

/* Keeps the order of insertion. */
typedef struct {
    struct j_entry *entries;
    size_t count, capacity;
    uint32_t *slots; /* a hash table of entry numbers, once there are many */
    bool is_section;
} j_dict;

typedef struct j_value {
    j_kind kind;
    bool safe; /* a string that was escaped or marked safe: Python's Markup */
    union {
        int64_t integer; /* also J_BOOL */
        double real;
        j_text text; /* for J_UNDEFINED, the name that was not found */
        j_list *list;
        j_dict *dict; /* also J_NAMESPACE */
        struct j_macro *macro;
        struct j_loop *loop;
        struct j_function *function;
    };
} j_value;

typedef struct j_entry {
    j_value key, value;
} j_entry;

static inline j_value j_undefined(j_text name) { return (j_value){.kind = J_UNDEFINED, .text = name}; }
static inline j_value j_none(void) { return (j_value){.kind = J_NONE}; }
static inline j_value j_bool(bool truth) { return (j_value){.kind = J_BOOL, .integer = truth}; }
static inline j_value j_int(int64_t integer) { return (j_value){.kind = J_INT, .integer = integer}; }
static inline j_value j_size(size_t size) { return j_int((int64_t)size); }
static inline j_value j_float(double real) { return (j_value){.kind = J_FLOAT, .real = real}; }
static inline j_value j_markup(j_text text, bool safe) {
    return (j_value){.kind = J_STRING, .safe = safe, .text = text};
}
static inline j_value j_string(j_text text) { return j_markup(text, false); }
static inline j_value j_word(const char *text) { return j_string(j_literal(text)); }

static inline bool j_is_int(j_value value) { return value.kind == J_INT || value.kind == J_BOOL; }
static inline bool j_is_number(j_value value) { return j_is_int(value) || value.kind == J_FLOAT; }
static inline bool j_is_tuple(j_value value) {
    return value.kind == J_LIST && (value.list->flavor == J_TUPLE || value.list->flavor == J_GROUP);
}
static inline bool j_is_set(j_value value) {
    return value.kind == J_LIST &&
           (value.list->flavor == J_KEYS || value.list->flavor == J_ITEMS || value.list->flavor == J_SET);
}
/* False for an optional argument that was left out or is none. */
static inline bool j_given(j_value value) { return value.kind != J_ABSENT && value.kind != J_NONE; }
static inline j_value j_or(j_value value, j_value fallback) { return value.kind == J_ABSENT ? fallback : value; }

/* ---- value.c ---- */

const char *puna_j_type_name(j_value value);
void puna_j_need_defined(j_vm *vm, j_value value);
_Noreturn void puna_j_fail_type(j_vm *vm, j_value value, const char *expected);
/* These fail on other types. */
int64_t puna_j_as_int(j_vm *vm, j_value value);
double puna_j_as_float(j_vm *vm, j_value value);
j_text puna_j_as_text(j_vm *vm, j_value value);
size_t puna_j_length(j_vm *vm, j_value value);
/* What a loop over the value visits. */
j_list puna_j_iterate(j_vm *vm, j_value value);

bool puna_j_truth(j_value value);
bool puna_j_equal(j_vm *vm, j_value a, j_value b);
/* -1, 0 or 1; J_UNORDERED if a NaN decides, or if neither of two sets holds the other. */
enum { J_UNORDERED = 2 };
int puna_j_order(j_vm *vm, j_value a, j_value b);

/* The items that are not among `others`, each once and in their order. */
j_list puna_j_difference(j_vm *vm, j_list items, j_list others);

/* `store` is NULL for the template's own text, or `&vm->input`. Strings are borrowed. */
j_value puna_j_from_json(j_vm *vm, const json_t *json, j_store *store);

/* ---- containers.c ---- */

j_value puna_j_list(j_vm *vm, j_flavor flavor, size_t capacity);
/* A new list with the same items. */
j_value puna_j_list_of(j_vm *vm, j_flavor flavor, j_list items);
j_value puna_j_pair(j_vm *vm, j_flavor flavor, j_value first, j_value second);
void puna_j_push(j_vm *vm, j_list *list, j_value item);
void puna_j_extend(j_vm *vm, j_list *list, j_list more);
static inline j_list j_part(j_list list, size_t start, size_t end) {
    if (start == end) return (j_list){.flavor = list.flavor};
    return (j_list){list.items + start, end - start, list.array, list.flavor};
}
j_list puna_j_reversed(j_vm *vm, j_list items);
/* A stable sort. `keys` has one key for each item. */
j_list puna_j_sorted(j_vm *vm, j_list items, j_list keys, bool reverse);

j_value puna_j_dict(j_vm *vm);
/* NULL if absent. */
j_value *puna_j_lookup(j_vm *vm, const j_dict *dict, j_value key);
void puna_j_store(j_vm *vm, j_dict *dict, j_value key, j_value value);
void puna_j_remove(j_vm *vm, j_dict *dict, j_value key);
/* Adds a dict's entries, or a sequence of pairs. */
void puna_j_update(j_vm *vm, j_dict *dict, j_value source);
/* `flavor` is J_KEYS, J_VALUES or J_ITEMS. */
j_list puna_j_view(j_vm *vm, const j_dict *dict, j_flavor flavor);

/* ---- operators.c ---- */

typedef enum {
    J_ADD,
    J_SUBTRACT,
    J_MULTIPLY,
    J_DIVIDE,
    J_FLOOR_DIVIDE,
    J_MODULO,
    J_POWER,
    J_CONCAT,
    J_EQUAL,
    J_NOT_EQUAL,
    J_LESS,
    J_LESS_EQUAL,
    J_GREATER,
    J_GREATER_EQUAL,
    J_IN,
    J_NOT_IN
} j_operator;

/* For J_ADD to J_CONCAT. */
j_value puna_j_operate(j_vm *vm, j_operator op, j_value a, j_value b);
/* For J_EQUAL to J_NOT_IN. */
bool puna_j_compare(j_vm *vm, j_operator op, j_value a, j_value b);
j_value puna_j_negate(j_vm *vm, j_value value);
_Noreturn void puna_j_fail_overflow(j_vm *vm);

/* ---- access.c ---- */

/* `subject.name` prefers a method to an item, and `subject[key]` an item to a method. Either may be undefined. */
j_value puna_j_attribute(j_vm *vm, j_value subject, j_text name);
j_value puna_j_item(j_vm *vm, j_value subject, j_value key);
/* Each of these looks in one place, and gives J_ABSENT if nothing is there. */
j_value puna_j_only_attribute(j_vm *vm, j_value subject, j_text name);
j_value puna_j_only_item(j_vm *vm, j_value subject, j_value key);
j_value puna_j_slice(j_vm *vm, j_value subject, j_value start, j_value stop, j_value step);
/* A slice's bound as a position from 0 to `length`. */
size_t puna_j_bound(j_vm *vm, j_value bound, size_t length, size_t fallback);
