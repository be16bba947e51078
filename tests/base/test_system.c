#define _GNU_SOURCE
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/system.h"
#include "base/thread.h"
#include "support/test.h"

enum { ROUNDS = 40, TASKS = 100 };

typedef struct {
    puna_pool *pool;
    int done[TASKS];
    atomic_int faults, threads_seen;
} job;

/* Long enough for waiting threads to fall asleep. */
static void pause_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL); }

static void share_tasks(void *user, int thread) {
    job *j = user;
    j->threads_seen |= 1 << thread;
    for (int round = 1; round <= ROUNDS; round++) {
        if (round == thread + 1) pause_briefly();
        for (size_t task; (task = puna_pool_ticket(j->pool)) < TASKS;) j->done[task]++;
        puna_pool_barrier(j->pool);
        for (int task = 0; task < TASKS; task++) j->faults += j->done[task] != round;
        puna_pool_barrier(j->pool);
    }
}

TEST(each_task_is_done_once_between_barriers) {
    puna_error err;
    for (int threads = 1; threads <= 5; threads += 2) {
        puna_pool *pool;
        assert_ok(puna_pool_create(threads, &pool, &err));
        for (int run = 0; run < 2; run++) {
            job j = {.pool = pool};
            puna_pool_run(pool, share_tasks, &j);
            assert_int_equal(j.faults, 0);
            assert_int_equal(j.threads_seen, (1 << threads) - 1);
            pause_briefly();
        }
        puna_pool_free(pool);
    }
}

TEST(thread_counts_are_bounded) {
    puna_error err;
    puna_pool *pool;
    assert_fails(puna_pool_create(0, &pool, &err), PUNA_ERR_ARGUMENT, "from 1 to 512");
    assert_fails(puna_pool_create(PUNA_MAX_THREADS + 1, &pool, &err), PUNA_ERR_ARGUMENT, "not 513");
}

TEST(default_threads_follow_the_affinity) {
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_in_range(puna_default_threads(), 1, CPU_COUNT(&before));
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(puna_default_threads(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

TEST(pages_are_zeroed_and_aligned) {
    const puna_memory memory = puna_host_memory();
    assert_in_range(memory.available, 1, memory.total);
    const size_t size = 5000001;
    uint8_t *pages = puna_pages_alloc(size, true);
    assert_true(pages && (uintptr_t)pages % 4096 == 0 && pages[0] == 0 && pages[size - 1] == 0);
    puna_pages_free(pages, size);
    assert_null(puna_pages_alloc(SIZE_MAX / 2, false));
}

TEST(pages_are_interleaved_unless_the_user_has_a_policy) {
    enum { DEFAULT = 0, BIND = 2, INTERLEAVE = 3, OF_ADDRESS = 2, BYTES = 1 << 20 };
    const uint64_t nodes = puna_memory_nodes();
    if (!nodes) skip(); /* no NUMA in the kernel, or a container forbids its calls */
    uint8_t *pages = puna_pages_alloc(BYTES, true);
    puna_pages_interleave(pages, BYTES, nodes);
    int policy;
    uint64_t chosen[16];
    assert_int_equal(syscall(SYS_get_mempolicy, &policy, chosen, 8 * sizeof chosen, pages + BYTES - 1, OF_ADDRESS), 0);
    assert_int_equal(policy, INTERLEAVE);
    assert_true(chosen[0] && !(chosen[0] & ~nodes));
    puna_pages_free(pages, BYTES);

    assert_int_equal(syscall(SYS_set_mempolicy, BIND, chosen, 8 * sizeof chosen), 0);
    assert_int_equal(puna_memory_nodes(), 0);
    assert_int_equal(syscall(SYS_set_mempolicy, DEFAULT, NULL, 0L), 0);
}

TEST(a_missing_module_is_named) {
    puna_error err;
    const void *symbol;
    assert_fails(puna_module_find("absent", "symbol", &symbol, &err), PUNA_ERR_UNSUPPORTED, "libpuna-absent.so");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_is_done_once_between_barriers),
        cmocka_unit_test(thread_counts_are_bounded),
        cmocka_unit_test(default_threads_follow_the_affinity),
        cmocka_unit_test(pages_are_zeroed_and_aligned),
        cmocka_unit_test(pages_are_interleaved_unless_the_user_has_a_policy),
        cmocka_unit_test(a_missing_module_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
