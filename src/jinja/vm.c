#include "jinja/vm.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"

struct j_block {
    j_block *older;
    size_t size;
    puna_most_aligned data[];
};

enum { BLOCK_OVERHEAD = 32, STEPS_PER_BLOCK = 4 };

puna_status puna_j_protect(j_vm *vm, void (*work)(j_vm *vm, void *user), void *user) {
    jmp_buf failure;
    vm->failure = &failure;
    if (setjmp(failure) == 0) work(vm, user);
    vm->failure = NULL;
    return vm->status;
}

void puna_j_fail_as(j_vm *vm, puna_status status, const char *format, ...) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < vm->at; i++) {
        const unsigned char byte = (unsigned char)vm->source.data[i];
        if (byte == '\n') {
            line++;
            column = 1;
        } else if ((byte & 0xc0) != 0x80) {
            column++;
        }
    }
    char cause[900];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    vm->status = puna_fail(vm->err, status, "line %zu, column %zu: %s", line, column, cause);
    longjmp(*vm->failure, 1);
}

void puna_j_fail_memory(j_vm *vm) {
    vm->status = puna_fail_memory(vm->err);
    longjmp(*vm->failure, 1);
}

void puna_j_hold(j_vm *vm, size_t count, size_t size) {
    if ((uint64_t)PUNA_MIN(count, UINT32_MAX) * size + vm->memory > PUNA_JINJA_MAX_MEMORY)
        puna_j_fail_as(vm, PUNA_ERR_LIMIT, "the template needs more than %d MiB", PUNA_JINJA_MAX_MEMORY >> 20);
    vm->memory += count * size;
}

void *puna_j_alloc(j_vm *vm, size_t count, size_t size) {
    puna_j_hold(vm, count, size);
    vm->memory += BLOCK_OVERHEAD;
    j_spend(vm, STEPS_PER_BLOCK + count * size / 128);
    j_block *block = puna_malloc(1, sizeof *block + count * size);
    if (!block) puna_j_fail_memory(vm);
    block->older = vm->newest;
    block->size = count * size + BLOCK_OVERHEAD;
    vm->newest = block;
    return block->data;
}

void *puna_j_copy(j_vm *vm, const void *bytes, size_t size) { return memcpy(puna_j_alloc(vm, 1, size), bytes, size); }

void puna_j_rewind(j_vm *vm, const j_block *mark) {
    while (vm->newest != mark && vm->newest != vm->kept) {
        j_block *block = vm->newest;
        vm->newest = block->older;
        vm->memory -= block->size;
        puna_free(block);
    }
}

void puna_j_free_blocks(j_block *newest) {
    j_vm owner = {.newest = newest};
    puna_j_rewind(&owner, NULL);
}
