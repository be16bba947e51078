/* The state of one parse or one render: its memory, its limits and its way of failing.
 *
 * A failure jumps straight back to puna_j_protect. That leaks nothing, because all memory belongs to the vm,
 * and it spares the interpreter a check after every call. */
#pragma once

#include <setjmp.h>

#include "base/alloc.h"
#include "jinja/jinja.h"

typedef struct j_block j_block;

/* Bytes with their origins. Strings are views of a store, and one that ends at `used` may grow in place. */
typedef struct {
    char *bytes;
    uint8_t *origins;
    size_t used, capacity;
} j_store;

typedef enum { J_FLOW_NEXT, J_FLOW_BREAK, J_FLOW_CONTINUE } j_flow;

typedef struct {
    jmp_buf *failure;
    puna_error *err;
    puna_status status;
    puna_status fault; /* what puna_j_fail reports */
    puna_str source;
    size_t at; /* the offset in `source` that a failure points to */

    j_block *newest, *kept;
    size_t memory, steps, max_steps;
    int depth, max_depth;

    j_store out;   /* the output; strings under construction are stacked on its end */
    j_store input; /* holds nothing: it marks the strings that are input throughout */
    const puna_jinja_input *given;
    struct j_value *globals; /* by symbol */
    struct j_scope *scope;   /* NULL at the top level */
    j_flow flow;
    bool escapes; /* inside `autoescape true` */
} j_vm;

/* Runs `work`, and returns how it ended. */
puna_status puna_j_protect(j_vm *vm, void (*work)(j_vm *vm, void *user), void *user);

_Noreturn void puna_j_fail_as(j_vm *vm, puna_status status, const char *format, ...) PUNA_PRINTF(3);
#define puna_j_fail(vm, ...) puna_j_fail_as((vm), (vm)->fault, __VA_ARGS__)
_Noreturn void puna_j_fail_memory(j_vm *vm);

/* Not zeroed. Lasts until a rewind to an earlier value of `vm->newest`. */
void *puna_j_alloc(j_vm *vm, size_t count, size_t size);
#define J_NEW(vm, type, ...) ((type *)puna_j_copy((vm), &(type){__VA_ARGS__}, sizeof(type)))
void *puna_j_copy(j_vm *vm, const void *bytes, size_t size);
/* Counts memory held outside the blocks. */
void puna_j_hold(j_vm *vm, size_t count, size_t size);

/* Frees what was allocated since `mark`. Each turn of a loop ends so, as its variables end with it. */
void puna_j_rewind(j_vm *vm, const j_block *mark);
/* Saves all present memory from rewinds. Needed after changing an object that may be older than the turn. */
static inline void j_keep(j_vm *vm) { vm->kept = vm->newest; }
void puna_j_free_blocks(j_block *newest);

static inline void j_spend(j_vm *vm, size_t steps) {
    vm->steps += steps;
    if (vm->steps > vm->max_steps)
        puna_j_fail_as(vm, PUNA_ERR_LIMIT, "the template takes more than %zu steps", vm->max_steps);
}

/* For bytes that are copied or compared in bulk. */
static inline void j_spend_bytes(j_vm *vm, size_t bytes) { j_spend(vm, 1 + bytes / 32); }

/* Every recursion goes between these two. */
static inline void j_enter(j_vm *vm) {
    j_spend(vm, 1);
    if (++vm->depth > vm->max_depth) puna_j_fail_as(vm, PUNA_ERR_LIMIT, "nested more than %d deep", vm->max_depth);
}

static inline void j_leave(j_vm *vm) { vm->depth--; }
