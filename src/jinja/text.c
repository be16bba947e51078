#include "jinja/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const uint8_t *origins_of(j_text text) {
    return text.store && text.store->origins ? text.store->origins + (text.data - text.store->bytes) : NULL;
}

uint8_t puna_j_origin(j_text text, size_t offset) {
    const uint8_t *origins = origins_of(text);
    if (origins) return origins[offset] & PUNA_JINJA_INPUT;
    return text.store ? PUNA_JINJA_INPUT : 0;
}

/* The store must have room. */
static void append(j_vm *vm, j_store *store, j_text text) {
    j_spend_bytes(vm, text.length);
    if (text.length == 0) return;
    const uint8_t *origins = origins_of(text);
    memcpy(store->bytes + store->used, text.data, text.length);
    if (origins) {
        memcpy(store->origins + store->used, origins, text.length);
    } else {
        memset(store->origins + store->used, puna_j_origin(text, 0), text.length);
    }
    store->used += text.length;
}

static j_text copy_with_room(j_vm *vm, j_text text, size_t capacity) {
    j_store *store = puna_j_alloc(vm, 1, sizeof *store + 2 * capacity);
    char *bytes = (char *)(store + 1);
    *store = (j_store){.bytes = bytes, .origins = (uint8_t *)bytes + capacity, .capacity = capacity};
    append(vm, store, text);
    return (j_text){bytes, text.length, store};
}

/* Growing in place keeps a template that gathers its prompt in a variable linear. */
j_text puna_j_concat(j_vm *vm, j_text left, j_text right) {
    if (left.length == 0) return right;
    if (right.length == 0) return left;
    const size_t length = left.length + right.length;
    const j_store *store = left.store;
    const bool is_last = origins_of(left) && left.data + left.length == store->bytes + store->used;
    if (!is_last || store->capacity - store->used < right.length) left = copy_with_room(vm, left, length * 3 / 2 + 32);
    append(vm, left.store, right);
    left.length = length;
    return left;
}

static bool matches_at(j_vm *vm, j_text text, j_text needle, size_t offset) {
    j_spend_bytes(vm, needle.length);
    return memcmp(text.data + offset, needle.data, needle.length) == 0;
}

size_t puna_j_find(j_vm *vm, j_text text, j_text needle, size_t from) {
    if (needle.length == 0) return from <= text.length ? from : SIZE_MAX;
    while (from + needle.length <= text.length) {
        const size_t starts = text.length - needle.length - from + 1;
        const char *found = memchr(text.data + from, needle.data[0], starts);
        const size_t skipped = found ? (size_t)(found - text.data) - from : starts;
        j_spend_bytes(vm, skipped);
        from += skipped;
        if (found && matches_at(vm, text, needle, from)) return from;
        from++;
    }
    return SIZE_MAX;
}

size_t puna_j_find_last(j_vm *vm, j_text text, j_text needle) {
    if (needle.length > text.length) return SIZE_MAX;
    for (size_t offset = text.length - needle.length + 1; offset-- > 0;)
        if (matches_at(vm, text, needle, offset)) return offset;
    return SIZE_MAX;
}

/* Leaves a byte spare, for the final NUL. */
static void make_room(j_vm *vm, size_t length) {
    j_store *out = &vm->out;
    if (length < out->capacity - out->used) return;
    const size_t capacity = (out->used + length) * 3 / 2 + 256;
    puna_j_hold(vm, capacity - out->capacity, 2);
    size_t n_bytes = out->capacity, n_origins = out->capacity;
    if (!PUNA_RESERVE(out->bytes, n_bytes, capacity) || !PUNA_RESERVE(out->origins, n_origins, capacity))
        puna_j_fail_memory(vm);
    out->capacity = capacity;
}

void puna_j_write(j_vm *vm, j_text text) {
    make_room(vm, text.length);
    append(vm, &vm->out, text);
}

void puna_j_write_as(j_vm *vm, puna_str bytes, uint8_t origin) {
    puna_j_write(vm, (j_text){bytes.data, bytes.length, origin ? &vm->input : NULL});
}

void puna_j_write_times(j_vm *vm, j_text text, int64_t times) {
    for (int64_t i = 0; text.length > 0 && i < times; i++) {
        j_spend(vm, 1);
        puna_j_write(vm, text);
    }
}

void puna_j_writef(j_vm *vm, uint8_t origin, const char *format, ...) {
    char text[64];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    j_spend(vm, 8);
    puna_j_write_as(vm, puna_str_of(text), origin);
}

j_text puna_j_take(j_vm *vm, size_t start) {
    const size_t length = vm->out.used - start;
    if (length == 0) return j_literal("");
    vm->out.used = start;
    return copy_with_room(vm, (j_text){vm->out.bytes + start, length, &vm->out}, length);
}
