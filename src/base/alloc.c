#include "base/alloc.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/compiler.h"

static bool too_large(size_t count, size_t size) { return size != 0 && count > PTRDIFF_MAX / size; }

void *puna_malloc(size_t count, size_t size) {
    return too_large(count, size) ? NULL : malloc(PUNA_MAX(count * size, 1));
}

void *puna_calloc(size_t count, size_t size) {
    return too_large(count, size) ? NULL : calloc(PUNA_MAX(count * size, 1), 1);
}

void puna_free(void *memory) { free(memory); }

char *puna_strdup(const char *text) {
    const size_t size = strlen(text) + 1;
    char *copy = puna_malloc(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void puna_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void puna_return_large_blocks(void) {
#ifdef __GLIBC__
    /* This is the default, but setting it stops glibc from raising it to the size of the largest block yet freed. */
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
}

bool puna_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity) return true;
    const size_t grown = PUNA_MAX(needed, *capacity + *capacity / 2 + 8);
    if (too_large(grown, item_size)) return false;
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = realloc(items, PUNA_MAX(grown * item_size, 1));
    if (!items) return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}

struct puna_arena_block {
    struct puna_arena_block *next;
    size_t used, capacity;
    puna_most_aligned data[];
};

enum { SMALLEST_BLOCK = 4096, LARGEST_SHARED_BLOCK = 1 << 20 };

static void *arena_take(puna_arena *arena, size_t bytes, size_t alignment) {
    struct puna_arena_block *block = arena->blocks;
    size_t start = block ? PUNA_ROUND_UP(block->used, alignment) : 0;
    if (!block || start > block->capacity || bytes > block->capacity - start) {
        const size_t usual = PUNA_MIN(arena->bytes + SMALLEST_BLOCK, LARGEST_SHARED_BLOCK);
        const size_t capacity = PUNA_MAX(bytes, usual);
        block = puna_calloc(1, sizeof *block + capacity);
        if (!block) return NULL;
        /* An outsize block goes second, so that the room left in the first is still used. */
        struct puna_arena_block **link = bytes >= usual && arena->blocks ? &arena->blocks->next : &arena->blocks;
        block->capacity = capacity;
        block->next = *link;
        *link = block;
        arena->bytes += capacity;
        start = 0;
    }
    block->used = start + bytes;
    return (char *)block->data + start;
}

void *puna_arena_alloc(puna_arena *arena, size_t count, size_t size) {
    return too_large(count, size) ? NULL : arena_take(arena, count * size, _Alignof(puna_most_aligned));
}

char *puna_arena_text(puna_arena *arena, const char *text, size_t length) {
    char *copy = too_large(length, 1) ? NULL : arena_take(arena, length + 1, 1);
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

void puna_arena_free(puna_arena *arena) {
    while (arena->blocks) {
        struct puna_arena_block *next = arena->blocks->next;
        puna_free(arena->blocks);
        arena->blocks = next;
    }
    arena->bytes = 0;
}
