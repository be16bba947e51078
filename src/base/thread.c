#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include "base/thread.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"

#if defined(_WIN32)
#include "base/windows/threads.h"
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>

/* Returns an errno value. The thread blocks signals, so that the application's handlers run on its own threads. */
static int spawn(pthread_t *thread, size_t stack_bytes, void *(*run)(void *argument), void *argument) {
    pthread_attr_t attributes;
    int code = pthread_attr_init(&attributes);
    if (code) return code;
    pthread_attr_setstacksize(&attributes, stack_bytes);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    code = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return code;
}
#endif

struct puna_mutex {
    pthread_mutex_t lock;
};

puna_mutex *puna_mutex_create(void) {
    puna_mutex *mutex = puna_malloc(1, sizeof *mutex);
    if (mutex && pthread_mutex_init(&mutex->lock, NULL) == 0) return mutex;
    puna_free(mutex);
    return NULL;
}

void puna_mutex_lock(puna_mutex *mutex) { pthread_mutex_lock(&mutex->lock); }

void puna_mutex_unlock(puna_mutex *mutex) { pthread_mutex_unlock(&mutex->lock); }

void puna_mutex_free(puna_mutex *mutex) {
    if (mutex) pthread_mutex_destroy(&mutex->lock);
    puna_free(mutex);
}

struct puna_condition {
    pthread_cond_t handle;
};

#if defined(_WIN32) || defined(__APPLE__)
/* These cannot be given a clock, but can wait for a length of time. */
static bool init_condition(pthread_cond_t *handle) { return pthread_cond_init(handle, NULL) == 0; }

void puna_condition_wait_until(puna_condition *condition, puna_mutex *mutex, int64_t deadline_ns) {
    const int64_t left = deadline_ns - puna_now_ns();
    if (left <= 0) return;
#if defined(_WIN32)
    SleepConditionVariableSRW(&condition->handle, &mutex->lock, (DWORD)PUNA_MIN(left / 1000000 + 1, INT32_MAX), 0);
#else
    const struct timespec span = {left / 1000000000, left % 1000000000};
    pthread_cond_timedwait_relative_np(&condition->handle, &mutex->lock, &span);
#endif
}
#else
static bool init_condition(pthread_cond_t *handle) {
    pthread_condattr_t attributes;
    if (pthread_condattr_init(&attributes) != 0) return false;
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    const bool ok = pthread_cond_init(handle, &attributes) == 0;
    pthread_condattr_destroy(&attributes);
    return ok;
}

void puna_condition_wait_until(puna_condition *condition, puna_mutex *mutex, int64_t deadline_ns) {
    const struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    pthread_cond_timedwait(&condition->handle, &mutex->lock, &deadline);
}
#endif

puna_condition *puna_condition_create(void) {
    puna_condition *condition = puna_malloc(1, sizeof *condition);
    if (condition && init_condition(&condition->handle)) return condition;
    puna_free(condition);
    return NULL;
}

void puna_condition_wait(puna_condition *condition, puna_mutex *mutex) {
    pthread_cond_wait(&condition->handle, &mutex->lock);
}

void puna_condition_wake_all(puna_condition *condition) { pthread_cond_broadcast(&condition->handle); }

void puna_condition_free(puna_condition *condition) {
    if (condition) pthread_cond_destroy(&condition->handle);
    puna_free(condition);
}

struct puna_thread {
    pthread_t handle;
    void (*work)(void *user);
    void *user;
};

static void *run_thread(void *argument) {
    const puna_thread *thread = argument;
    thread->work(thread->user);
    return NULL;
}

puna_status puna_thread_start(void (*work)(void *user), void *user, puna_thread **out, puna_error *err) {
    puna_thread *thread = puna_malloc(1, sizeof *thread);
    *out = NULL;
    if (thread) *thread = (puna_thread){.work = work, .user = user};
    const int code = thread ? spawn(&thread->handle, 8 << 20, run_thread, thread) : ENOMEM;
    if (code == 0) {
        *out = thread;
        return PUNA_OK;
    }
    puna_free(thread);
    return puna_fail(err, PUNA_ERR_MEMORY, "cannot start a thread: %s", strerror(code));
}

void puna_thread_join(puna_thread *thread) {
    if (thread) pthread_join(thread->handle, NULL);
    puna_free(thread);
}

enum {
    CACHE_LINE = 128,
    SPINS_PER_YIELD = 256, /* yielding lets a thread that shares this core finish the work we wait for */
    SPIN_NS = 1000000,     /* outlasts the engine's work between two steps */
    STACK_BYTES = 1 << 20,
};

typedef struct {
    atomic_size_t value;
    char apart[CACHE_LINE - sizeof(atomic_size_t)];
} counter;

typedef struct {
    puna_pool *pool;
    pthread_t handle;
    int number;
} worker;

struct puna_pool {
    counter job, round, arrived, tickets, sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    void (*work)(void *user, int thread); /* NULL tells the workers to leave */
    void *user;
    int threads;
    worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* a short stall; YIELD does nothing on a core with one thread */
#elif defined(_WIN32)
    YieldProcessor();
#endif
}

static void wait_for_change(puna_pool *pool, counter *watched, size_t old) {
    for (int64_t deadline = 0;;) {
        for (int i = 0; i < SPINS_PER_YIELD; i++) {
            if (atomic_load_explicit(&watched->value, memory_order_acquire) != old) return;
            relax();
        }
        const int64_t now = puna_now_ns();
        if (!deadline) deadline = now + SPIN_NS;
        if (now > deadline) break;
        sched_yield();
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers.value, 1);
    while (atomic_load(&watched->value) == old) pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers.value, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void advance(puna_pool *pool, counter *watched) {
    atomic_fetch_add(&watched->value, 1);
    if (atomic_load(&pool->sleepers.value) == 0) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

void puna_pool_barrier_with(puna_pool *pool, bool (*chore)(void *user), void *user) {
    const size_t round = atomic_load(&pool->round.value);
    if (atomic_fetch_add(&pool->arrived.value, 1) + 1 < (size_t)pool->threads) {
        while (chore && atomic_load_explicit(&pool->round.value, memory_order_relaxed) == round && chore(user))
            continue;
        wait_for_change(pool, &pool->round, round);
        return;
    }
    atomic_store_explicit(&pool->arrived.value, 0, memory_order_relaxed);
    atomic_store_explicit(&pool->tickets.value, 0, memory_order_relaxed);
    advance(pool, &pool->round);
}

void puna_pool_barrier(puna_pool *pool) { puna_pool_barrier_with(pool, NULL, NULL); }

size_t puna_pool_ticket(puna_pool *pool) {
    return atomic_fetch_add_explicit(&pool->tickets.value, 1, memory_order_relaxed);
}

static void *worker_main(void *argument) {
    const worker *self = argument;
    puna_pool *pool = self->pool;
    for (size_t job = 0;; job++) {
        wait_for_change(pool, &pool->job, job);
        if (!pool->work) return NULL;
        pool->work(pool->user, self->number);
        puna_pool_barrier(pool);
    }
}

void puna_pool_run(puna_pool *pool, void (*work)(void *user, int thread), void *user) {
    pool->work = work;
    pool->user = user;
    advance(pool, &pool->job);
    work(user, 0);
    puna_pool_barrier(pool);
}

/* Returns an errno value. */
static int start_workers(puna_pool *pool, int threads) {
    int code = 0;
    while (!code && pool->threads < threads) {
        worker *next = &pool->workers[pool->threads];
        *next = (worker){.pool = pool, .number = pool->threads};
        code = spawn(&next->handle, STACK_BYTES, worker_main, next);
        pool->threads += !code;
    }
    return code;
}

puna_status puna_pool_create(int threads, puna_pool **out, puna_error *err) {
    *out = NULL;
    if (threads < 1 || threads > PUNA_MAX_THREADS)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the thread count must be from 1 to %d, not %d", PUNA_MAX_THREADS,
                         threads);
    puna_pool *pool = puna_calloc(1, sizeof *pool + (size_t)threads * sizeof(worker));
    if (!pool) return puna_fail_memory(err);
    pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool->threads = 1;
    const int code = start_workers(pool, threads);
    if (code) {
        puna_pool_free(pool);
        return puna_fail(err, PUNA_ERR_MEMORY, "cannot start %d threads: %s", threads, strerror(code));
    }
    *out = pool;
    return PUNA_OK;
}

int puna_pool_threads(const puna_pool *pool) { return pool->threads; }

void puna_pool_free(puna_pool *pool) {
    if (!pool) return;
    pool->work = NULL;
    advance(pool, &pool->job);
    for (int i = 1; i < pool->threads; i++) pthread_join(pool->workers[i].handle, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    puna_free(pool);
}
