#include "base/courier.h"

#include "base/alloc.h"
#include "base/system.h"
#include "base/thread.h"

struct puna_courier {
    void *user;
    puna_errand *routine;
    int64_t period_ns;
    puna_thread *thread;
    puna_mutex *lock;
    puna_condition *news;
    puna_errand *errand; /* NULL while it is free */
    bool is_dismissed;
};

static void run_unlocked(puna_courier *courier, puna_errand *errand) {
    puna_mutex_unlock(courier->lock);
    errand(courier->user);
    puna_mutex_lock(courier->lock);
}

static void serve(void *user) {
    puna_courier *courier = user;
    puna_mutex_lock(courier->lock);
    for (int64_t due_ns = puna_now_ns() + courier->period_ns; courier->errand || !courier->is_dismissed;) {
        if (courier->routine && puna_now_ns() >= due_ns) {
            run_unlocked(courier, courier->routine);
            due_ns = puna_now_ns() + courier->period_ns;
        } else if (courier->errand) {
            run_unlocked(courier, courier->errand);
            courier->errand = NULL;
            puna_condition_wake_all(courier->news);
        } else if (courier->routine) {
            puna_condition_wait_until(courier->news, courier->lock, due_ns);
        } else {
            puna_condition_wait(courier->news, courier->lock);
        }
    }
    puna_mutex_unlock(courier->lock);
}

puna_status puna_courier_create(void *user, puna_errand *routine, int64_t period_ns, puna_courier **out,
                                puna_error *err) {
    puna_courier *courier = *out = puna_malloc(1, sizeof *courier);
    if (!courier) return puna_fail_memory(err);
    *courier = (puna_courier){.user = user,
                              .routine = routine,
                              .period_ns = period_ns,
                              .lock = puna_mutex_create(),
                              .news = puna_condition_create()};
    const puna_status status = courier->lock && courier->news ? puna_thread_start(serve, courier, &courier->thread, err)
                                                              : puna_fail_memory(err);
    if (status == PUNA_OK) return PUNA_OK;
    puna_courier_free(courier);
    *out = NULL;
    return status;
}

void puna_courier_free(puna_courier *courier) {
    if (!courier) return;
    if (courier->thread) {
        puna_mutex_lock(courier->lock);
        courier->is_dismissed = true;
        puna_condition_wake_all(courier->news);
        puna_mutex_unlock(courier->lock);
        puna_thread_join(courier->thread);
    }
    puna_condition_free(courier->news);
    puna_mutex_free(courier->lock);
    puna_free(courier);
}

void puna_courier_send(puna_courier *courier, puna_errand *errand) {
    puna_mutex_lock(courier->lock);
    courier->errand = errand;
    puna_condition_wake_all(courier->news);
    puna_mutex_unlock(courier->lock);
}

bool puna_courier_wait(puna_courier *courier, int64_t most_ns) {
    const int64_t deadline = puna_now_ns() + most_ns;
    puna_mutex_lock(courier->lock);
    while (courier->errand && puna_now_ns() < deadline)
        puna_condition_wait_until(courier->news, courier->lock, deadline);
    const bool is_free = !courier->errand;
    puna_mutex_unlock(courier->lock);
    return is_free;
}
