/* Links between threads. A sender shows its bytes, and waits until the receiver has copied them. */
#include <stdatomic.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "split/link.h"
#include "split/portion.h"

enum { SPIN_NS = 300000, MOST_TRANSFERS = 2 * PUNA_MAX_SHARES };

typedef struct {
    puna_share_link link;
    puna_thread_links *all;
} end;

struct puna_thread_links {
    end ends[PUNA_MAX_SHARES];
    _Atomic(const void *) shown[PUNA_MAX_SHARES][PUNA_MAX_SHARES]; /* by sender and receiver */
    atomic_uint changes;
    atomic_int sleepers;
    atomic_bool has_failed;
    puna_error failure;
    puna_mutex *lock;
    puna_condition *changed;
};

static const char being_copied = 0;

typedef enum { WAITING, SHOWN, DONE } progress;

static void announce(puna_thread_links *all) {
    atomic_fetch_add(&all->changes, 1);
    if (atomic_load(&all->sleepers) == 0) return;
    puna_mutex_lock(all->lock);
    puna_condition_wake_all(all->changed);
    puna_mutex_unlock(all->lock);
}

static void wait_for_change(puna_thread_links *all, unsigned seen) {
    for (const int64_t until = puna_now_ns() + SPIN_NS; puna_now_ns() < until;)
        if (atomic_load(&all->changes) != seen) return;
    puna_mutex_lock(all->lock);
    atomic_fetch_add(&all->sleepers, 1);
    while (atomic_load(&all->changes) == seen) puna_condition_wait(all->changed, all->lock);
    atomic_fetch_sub(&all->sleepers, 1);
    puna_mutex_unlock(all->lock);
}

static progress advance(puna_thread_links *all, int rank, const puna_transfer *t, progress state) {
    if (t->size == 0) return DONE;
    if (t->is_send && state == SHOWN) return atomic_load(&all->shown[rank][t->peer]) ? SHOWN : DONE;
    if (t->is_send) {
        atomic_store(&all->shown[rank][t->peer], t->bytes);
    } else {
        const void *bytes = atomic_load(&all->shown[t->peer][rank]);
        if (!bytes || !atomic_compare_exchange_strong(&all->shown[t->peer][rank], &bytes, &being_copied))
            return WAITING;
        memcpy(t->bytes, bytes, t->size);
        atomic_store(&all->shown[t->peer][rank], NULL);
    }
    announce(all);
    return t->is_send ? SHOWN : DONE;
}

/* The sender's bytes may be gone once it returns. */
static void withdraw(puna_thread_links *all, const puna_share_link *link) {
    for (int peer = 0; peer < link->size; peer++) {
        _Atomic(const void *) *shown = &all->shown[link->rank][peer];
        for (const void *bytes; (bytes = atomic_load(shown));)
            if (bytes != &being_copied) atomic_compare_exchange_strong(shown, &bytes, NULL);
    }
}

static puna_status check(puna_share_link *link, puna_error *err) {
    const puna_thread_links *all = ((end *)link)->all;
    return atomic_load(&all->has_failed) ? puna_fail(err, all->failure.status, "%s", all->failure.message) : PUNA_OK;
}

static puna_status exchange(puna_share_link *link, const puna_transfer *transfers, size_t count, puna_patience patience,
                            puna_error *err) {
    (void)patience;
    puna_thread_links *all = ((end *)link)->all;
    progress states[MOST_TRANSFERS] = {WAITING};
    for (;;) {
        const unsigned seen = atomic_load(&all->changes);
        if (atomic_load(&all->has_failed)) {
            withdraw(all, link);
            return check(link, err);
        }
        uint64_t busy[2] = {0}; /* by direction, the peers with an earlier transfer under way */
        for (size_t i = 0; i < count; i++) {
            const puna_transfer *t = &transfers[i];
            if (states[i] != DONE && !(busy[t->is_send] >> t->peer & 1))
                states[i] = advance(all, link->rank, t, states[i]);
            if (states[i] != DONE) busy[t->is_send] |= UINT64_C(1) << t->peer;
        }
        if (!busy[0] && !busy[1]) return PUNA_OK;
        wait_for_change(all, seen);
    }
}

static void fail_all(puna_share_link *link, const puna_error *reason) {
    puna_thread_links *all = ((end *)link)->all;
    puna_mutex_lock(all->lock);
    if (!atomic_load(&all->has_failed)) all->failure = *reason;
    atomic_store(&all->has_failed, true);
    puna_mutex_unlock(all->lock);
    announce(all);
}

puna_thread_links *puna_thread_links_create(int count) {
    puna_thread_links *all = puna_calloc(1, sizeof *all);
    if (!all) return NULL;
    for (int rank = 0; rank < count; rank++)
        all->ends[rank] = (end){{.rank = rank,
                                 .size = count,
                                 .local_rank = rank,
                                 .local_size = count,
                                 .exchange = exchange,
                                 .check = check,
                                 .fail = fail_all},
                                all};
    all->lock = puna_mutex_create();
    all->changed = puna_condition_create();
    if (all->lock && all->changed) return all;
    puna_thread_links_free(all);
    return NULL;
}

puna_share_link *puna_thread_link(puna_thread_links *links, int rank) { return &links->ends[rank].link; }

void puna_thread_links_free(puna_thread_links *links) {
    if (!links) return;
    puna_mutex_free(links->lock);
    puna_condition_free(links->changed);
    puna_free(links);
}
