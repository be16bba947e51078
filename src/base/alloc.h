/* Heap allocation. Every function returns NULL or false when memory runs out or a size overflows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PUNA_COUNT(array) (sizeof(array) / sizeof *(array))
#define PUNA_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PUNA_MAX(a, b) ((a) > (b) ? (a) : (b))
#define PUNA_CEIL_DIV(n, step) (((n) + (step)-1) / (step))
#define PUNA_ROUND_UP(n, step) (PUNA_CEIL_DIV(n, step) * (step))

/* A count of zero still gives a pointer. */
void *puna_malloc(size_t count, size_t size);
void *puna_calloc(size_t count, size_t size);
void puna_free(void *memory);
char *puna_strdup(const char *text);
/* Gives freed memory back to the system, where the C library would keep it. */
void puna_trim_heap(void);
/* From now on, the whole process gives each large block back to the system as it is freed. */
void puna_return_large_blocks(void);

/* Grows the array whose pointer is at `items_address` to hold `needed` items. On failure it is unchanged. */
bool puna_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_size);
#define PUNA_RESERVE(items, capacity, needed) puna_reserve(&(items), &(capacity), (needed), sizeof *(items))

/* Many allocations with one lifetime. A zeroed arena is empty. */
typedef struct {
    struct puna_arena_block *blocks;
    size_t bytes; /* taken from the heap so far */
} puna_arena;

/* Zeroed and aligned for any type. */
void *puna_arena_alloc(puna_arena *arena, size_t count, size_t size);
/* Copies `length` bytes and adds a NUL. */
char *puna_arena_text(puna_arena *arena, const char *text, size_t length);
void puna_arena_free(puna_arena *arena);
