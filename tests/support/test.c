#include "support/test.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

void test_abort(const char *file, int line, const char *message) {
    print_error("%s\n", message);
    _fail(file, line);
    abort();
}

void test_check_failure(puna_status got, const puna_error *err, puna_status expected, const char *words) {
    if (got == PUNA_OK) fail_msg("succeeded, but should fail with '%s'", words);
    if (got != expected || !strstr(err->message, words))
        fail_msg("got status %d '%s', expected %d with '%s'", got, err->message, expected, words);
}

/* The linker sends the library's allocations here. The one that brings this count to zero fails. */
static atomic_long countdown;
static atomic_long allocations;

long test_allocations(void) { return atomic_load(&allocations); }

static bool allowed(void) {
    atomic_fetch_add(&allocations, 1);
    return atomic_load(&countdown) <= 0 || atomic_fetch_sub(&countdown, 1) != 1;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_malloc(size_t size) { return allowed() ? __real_malloc(size) : NULL; }
void *__wrap_calloc(size_t count, size_t size) { return allowed() ? __real_calloc(count, size) : NULL; }
void *__wrap_realloc(void *memory, size_t size) { return allowed() ? __real_realloc(memory, size) : NULL; }

void test_each_allocation_failing(puna_status (*attempt)(void *user), void *user) {
    for (long failing = 1;; failing++) {
        atomic_store(&countdown, failing);
        const puna_status status = attempt(user);
        if (atomic_exchange(&countdown, 0) > 0) {
            assert_int_equal(status, PUNA_OK);
            assert_true(failing > 1);
            return;
        }
        if (status != PUNA_OK && status != PUNA_ERR_MEMORY)
            fail_msg("failing allocation %ld gave status %d", failing, status);
    }
}
