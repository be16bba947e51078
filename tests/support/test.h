/* What every C test includes. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "puna.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Both expect a puna_error named `err`. */
#define assert_ok(call) \
    do { \
        if ((call) != PUNA_OK) test_abort(__FILE__, __LINE__, err.message); \
    } while (0)
#define assert_fails(call, expected_status, words) test_check_failure((call), &err, (expected_status), (words))

_Noreturn void test_abort(const char *file, int line, const char *message);
void test_check_failure(puna_status got, const puna_error *err, puna_status expected, const char *words);

/* How many allocations have been asked for so far. */
long test_allocations(void);

/* Calls `attempt` again and again, failing its first allocation, then its second, and so on, until it needs no more.
 * It must then succeed; before, it may only succeed or give PUNA_ERR_MEMORY. The sanitizer build finds leaks. */
void test_each_allocation_failing(puna_status (*attempt)(void *user), void *user);
