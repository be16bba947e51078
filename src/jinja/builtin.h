/* Filters, tests, methods and global functions: rows of tables, all called in one way. */
#pragma once

#include "jinja/value.h"

enum { J_MAX_PARAMETERS = 7 };

typedef struct {
    j_list values;
    j_dict named;
} j_args;

typedef struct {
    j_value self;                  /* what is filtered or tested, or whose method this is */
    j_value arg[J_MAX_PARAMETERS]; /* J_ABSENT where an optional one was left out */
    j_args rest;
    int variant;
} j_call;

typedef struct {
    const char *name;
    j_value (*run)(j_vm *vm, const j_call *call);
    const char *parameters; /* "old new count?", where ? marks an optional one; a final * takes the rest */
    int variant;            /* tells apart the rows that share a function */
} j_builtin;

/* A global function, or a method with its object. */
typedef struct j_function {
    const j_builtin *builtin;
    j_value self;
} j_function;

/* Each ends in a row with no name. */
extern const j_builtin puna_j_text_filters[], puna_j_sequence_filters[], puna_j_value_filters[],
    puna_j_layout_filters[], puna_j_web_filters[], puna_j_tests[], puna_j_functions[], puna_j_string_methods[],
    puna_j_list_methods[], puna_j_sequence_methods[], puna_j_dict_methods[], puna_j_loop_methods[],
    puna_j_set_methods[], puna_j_bytes_methods[], puna_j_integer_methods[], puna_j_number_methods[];

/* Each gives NULL if there is no such. */
const j_builtin *puna_j_find_filter(puna_str name);
const j_builtin *puna_j_find_test(puna_str name);
const j_builtin *puna_j_find_method(j_vm *vm, j_value owner, puna_str name);
bool puna_j_is_dict_method(puna_str name);
_Noreturn void puna_j_fail_unknown(j_vm *vm, const char *what, j_text name);

j_value puna_j_function(j_vm *vm, const j_builtin *builtin, j_value self);
j_value puna_j_call_builtin(j_vm *vm, const j_builtin *builtin, j_value self, const j_args *args);

static inline int64_t j_int_or(j_vm *vm, j_value value, int64_t fallback) {
    return j_given(value) ? puna_j_as_int(vm, value) : fallback;
}

/* J_ABSENT if there is no such. */
j_value puna_j_number_attribute(j_value number, puna_str name);
/* The `encode` method of strings. */
j_value puna_j_encode(j_vm *vm, const j_call *call);

/* ---- String methods that filters use too ---- */

/* A negative `count` replaces all. */
j_text puna_j_replace(j_vm *vm, j_text text, j_text old, j_text replacement, int64_t count);
j_list puna_j_split_lines(j_vm *vm, j_text text, bool keep_ends);
j_list puna_j_split_words(j_vm *vm, j_text text);
j_text puna_j_join(j_vm *vm, j_text separator, j_list items);
/* `sides` are those that get the filling. */
j_text puna_j_pad(j_vm *vm, j_text text, int64_t width, j_text fill, int sides);
/* Whether some characters have a case, and all of those the one that is asked for. */
bool puna_j_has_case(j_vm *vm, j_text text, j_case wanted);
