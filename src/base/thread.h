/* Locks, and a pool of threads that work in lockstep. */
#pragma once

#include "base/error.h"

typedef struct puna_mutex puna_mutex;

puna_mutex *puna_mutex_create(void); /* NULL when out of memory */
void puna_mutex_lock(puna_mutex *mutex);
void puna_mutex_unlock(puna_mutex *mutex);
void puna_mutex_free(puna_mutex *mutex);

typedef struct puna_condition puna_condition;

puna_condition *puna_condition_create(void); /* NULL when out of memory */
/* Both release the mutex while they wait, and may return early. The deadline is a time of puna_now_ns. */
void puna_condition_wait(puna_condition *condition, puna_mutex *mutex);
void puna_condition_wait_until(puna_condition *condition, puna_mutex *mutex, int64_t deadline_ns);
void puna_condition_wake_all(puna_condition *condition);
void puna_condition_free(puna_condition *condition);

/* A thread with as much stack as a program's first. It receives no signals. */
typedef struct puna_thread puna_thread;

puna_status puna_thread_start(void (*work)(void *user), void *user, puna_thread **out, puna_error *err);
/* Waits for its end and frees it. NULL does nothing. */
void puna_thread_join(puna_thread *thread);

enum { PUNA_MAX_THREADS = 512 };

/* Waiting threads spin briefly and then sleep. */
typedef struct puna_pool puna_pool;

/* `threads` counts the caller. */
puna_status puna_pool_create(int threads, puna_pool **out, puna_error *err);
int puna_pool_threads(const puna_pool *pool);
/* Runs `work` on every thread, the caller being number 0, and returns when all have. */
void puna_pool_run(puna_pool *pool, void (*work)(void *user, int thread), void *user);
/* Inside `work`: waits for all threads, and restarts the tickets. */
void puna_pool_barrier(puna_pool *pool);
/* The same, and while it must wait, calls `chore` until that returns false. A call should take under a microsecond. */
void puna_pool_barrier_with(puna_pool *pool, bool (*chore)(void *user), void *user);
/* Inside `work`: 0, 1, 2... each to one thread, for dividing tasks. */
size_t puna_pool_ticket(puna_pool *pool);
void puna_pool_free(puna_pool *pool);
