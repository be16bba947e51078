/* The part of POSIX threads that thread.c uses, on Windows's own. MSVC has none, and MinGW's is a slower library. */
#pragma once

#include <errno.h>
#include <process.h>
#include <windows.h>

typedef SRWLOCK pthread_mutex_t;
typedef CONDITION_VARIABLE pthread_cond_t;
#define PTHREAD_MUTEX_INITIALIZER SRWLOCK_INIT
#define PTHREAD_COND_INITIALIZER CONDITION_VARIABLE_INIT

#define pthread_mutex_init(mutex, attributes) (InitializeSRWLock(mutex), 0)
#define pthread_mutex_lock AcquireSRWLockExclusive
#define pthread_mutex_unlock ReleaseSRWLockExclusive
#define pthread_mutex_destroy(mutex) ((void)(mutex))
#define pthread_cond_init(condition, attributes) (InitializeConditionVariable(condition), 0)
#define pthread_cond_wait(condition, mutex) SleepConditionVariableSRW((condition), (mutex), INFINITE, 0)
#define pthread_cond_broadcast WakeAllConditionVariable
#define pthread_cond_destroy(condition) ((void)(condition))
#define sched_yield SwitchToThread

typedef struct {
    HANDLE handle;
    void *(*run)(void *argument);
    void *argument;
} pthread_t;

static unsigned __stdcall enter_thread(void *user) {
    const pthread_t *thread = user;
    thread->run(thread->argument);
    return 0;
}

/* Returns an errno value. `thread` must stay where it is. */
static int spawn(pthread_t *thread, size_t stack_bytes, void *(*run)(void *argument), void *argument) {
    *thread = (pthread_t){.run = run, .argument = argument};
    thread->handle = (HANDLE)_beginthreadex(NULL, (unsigned)stack_bytes, enter_thread, thread,
                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle ? 0 : EAGAIN;
}

#define pthread_join(thread, result) (WaitForSingleObject((thread).handle, INFINITE), CloseHandle((thread).handle))
