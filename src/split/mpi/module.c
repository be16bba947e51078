/* The link over MPI, in a run-time module. No call blocks, so that a wait can sleep and can end. A second thread sends
 * signs of life between rank 0 and the others, and passes on the reason for a failure. */
#include <limits.h>
#include <mpi.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "split/portion.h"
#include "split/ranks.h"

PUNA_API extern const puna_mpi puna_mpi_module;

enum { TAG_DATA, TAG_LIFE };

enum {
    MS = 1000000,
    SPIN_NS = 5 * MS,      /* outlasts a local network's round trip, and the work between two steps */
    STEP_NAP_NS = MS / 10, /* large messages move only while they are polled */
    IDLE_NAP_NS = 10 * MS, /* the most that waking adds to a request */
    IDLE_NAP_SHARE = 64,   /* of the time waited so far */
    BEATS_PER_SECOND = 10,
    HURRIED_BEATS = 4,
    FAREWELL_NS = 200 * MS, /* for the reason of a failure to leave */
};

typedef struct {
    puna_share_link link;
    puna_ranks_options options;
    puna_thread *watcher;
    puna_mutex *lock; /* over all that follows, and every call to MPI */
    puna_condition *changed;
    bool is_leaving, is_hurried;
    puna_error failure;
    bool has_failed; /* and the others have been told. MPI is not called again, as buffers it holds may be gone */
    MPI_Request beats[PUNA_MAX_SHARES];
    int silent_beats[PUNA_MAX_SHARES]; /* counted, not timed, so that a job may be suspended as a whole */
} mpi_link;

static void note_failure(mpi_link *m, const puna_error *reason) {
    if (m->failure.status == PUNA_OK) m->failure = *reason;
    puna_condition_wake_all(m->changed);
}

static bool succeeded(mpi_link *m, int code) {
    if (code == MPI_SUCCESS) return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(code, text, &(int){0});
    puna_error reason;
    puna_error_set(&reason, PUNA_ERR_DEVICE, "rank %d: %s", m->link.rank, text);
    note_failure(m, &reason);
    return false;
}

/* Releases the lock. */
static puna_status conclude(mpi_link *m, puna_error *err) {
    while (m->failure.status != PUNA_OK && !m->has_failed) puna_condition_wait(m->changed, m->lock);
    const puna_status status = m->failure.status;
    if (status != PUNA_OK && err) *err = m->failure;
    puna_mutex_unlock(m->lock);
    return status;
}

/* ---- Transfers ---- */

static void start(mpi_link *m, const puna_transfer *t, MPI_Request *request) {
    *request = MPI_REQUEST_NULL;
    if (t->size == 0 || m->failure.status != PUNA_OK) return;
    if (t->size > INT_MAX)
        note_failure(m, &(puna_error){PUNA_ERR_LIMIT, "MPI carries at most 2 GiB at once; lower -ub"});
    else if (t->is_send)
        succeeded(m, MPI_Isend(t->bytes, (int)t->size, MPI_BYTE, t->peer, TAG_DATA, MPI_COMM_WORLD, request));
    else
        succeeded(m, MPI_Irecv(t->bytes, (int)t->size, MPI_BYTE, t->peer, TAG_DATA, MPI_COMM_WORLD, request));
}

static void give_up_on(mpi_link *m, int peer) {
    puna_error reason;
    puna_error_set(&reason, PUNA_ERR_DEVICE,
                   "rank %d has waited %d s for rank %d in one step; if that is only slow, raise --rank-timeout",
                   m->link.rank, PUNA_STEP_TIMEOUTS * m->options.timeout_seconds, peer);
    note_failure(m, &reason);
}

static puna_status exchange(puna_share_link *link, const puna_transfer *transfers, size_t count, puna_patience patience,
                            puna_error *err) {
    mpi_link *m = (mpi_link *)link;
    MPI_Request requests[2 * PUNA_MAX_SHARES];
    puna_mutex_lock(m->lock);
    for (size_t i = 0; i < count; i++) start(m, &transfers[i], &requests[i]);
    int64_t waited = 0, then = puna_now_ns();
    for (size_t i = 0; i < count && m->failure.status == PUNA_OK;) {
        int is_done = 0;
        if (!succeeded(m, MPI_Test(&requests[i], &is_done, MPI_STATUS_IGNORE)) || is_done) {
            i++;
            continue;
        }
        const int64_t now = puna_now_ns();
        waited += PUNA_MIN(now - then, 1000 * (int64_t)MS); /* more than that, the job was suspended */
        then = now;
        if (patience == PUNA_WAIT_IN_STEP && waited > link->step_limit_ns) give_up_on(m, transfers[i].peer);
        const int64_t nap = patience == PUNA_WAIT_IDLE ? PUNA_MIN(waited / IDLE_NAP_SHARE, IDLE_NAP_NS) : STEP_NAP_NS;
        if (waited > SPIN_NS) puna_condition_wait_until(m->changed, m->lock, now + nap);
    }
    return conclude(m, err); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): it knows no MPI_Test */
}

static puna_status check(puna_share_link *link, puna_error *err) {
    puna_mutex_lock(((mpi_link *)link)->lock);
    return conclude((mpi_link *)link, err);
}

static void fail_all(puna_share_link *link, const puna_error *reason) {
    mpi_link *m = (mpi_link *)link;
    puna_mutex_lock(m->lock);
    note_failure(m, reason);
    conclude(m, NULL);
}

/* ---- Signs of life ---- */

static puna_extent watched_ranks(const mpi_link *m) {
    return m->link.rank == 0 ? (puna_extent){1, (size_t)PUNA_MIN(m->link.size, PUNA_MAX_SHARES)} : (puna_extent){0, 1};
}

/* An empty message is a sign of life, and any other the reason for a failure. */
static void listen_to(mpi_link *m, int peer) {
    for (;;) {
        int has_come = 0;
        puna_error news = {0};
        if (!succeeded(m, MPI_Iprobe(peer, TAG_LIFE, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE)) || !has_come) break;
        if (!succeeded(m, MPI_Recv(&news, sizeof news, MPI_BYTE, peer, TAG_LIFE, MPI_COMM_WORLD, MPI_STATUS_IGNORE)))
            break;
        m->silent_beats[peer] = 0;
        if (news.status != PUNA_OK) note_failure(m, &news);
    }
    const int silent = m->silent_beats[peer]++;
    if (silent < (m->is_hurried ? HURRIED_BEATS : m->options.timeout_seconds * BEATS_PER_SECOND)) return;
    puna_error reason;
    puna_error_set(&reason, PUNA_ERR_DEVICE,
                   "rank %d has been silent for %.1f s: it has died or hangs, or the network is down", peer,
                   (double)silent / BEATS_PER_SECOND);
    note_failure(m, &reason);
}

static void hurry(puna_share_link *link) {
    mpi_link *m = (mpi_link *)link;
    puna_mutex_lock(m->lock);
    m->is_hurried = true;
    puna_mutex_unlock(m->lock);
}

static void beat(mpi_link *m, int peer) {
    int has_left = 0;
    if (succeeded(m, MPI_Test(&m->beats[peer], &has_left, MPI_STATUS_IGNORE)) && has_left)
        succeeded(m, MPI_Isend(NULL, 0, MPI_BYTE, peer, TAG_LIFE, MPI_COMM_WORLD, &m->beats[peer]));
}

static void spread_failure(mpi_link *m, puna_extent peers) {
    for (size_t peer = peers.first; peer < peers.end; peer++)
        MPI_Isend(&m->failure, sizeof m->failure, MPI_BYTE, (int)peer, TAG_LIFE, MPI_COMM_WORLD, &m->beats[peer]);
    int have_left = 0;
    for (const int64_t until = puna_now_ns() + FAREWELL_NS; !have_left && puna_now_ns() < until;)
        MPI_Testall((int)(peers.end - peers.first), m->beats + peers.first, &have_left, MPI_STATUSES_IGNORE);
    m->has_failed = true;
    puna_condition_wake_all(m->changed);
}

static void watch(void *user) {
    mpi_link *m = user;
    const puna_extent peers = watched_ranks(m);
    puna_mutex_lock(m->lock);
    while (!m->is_leaving && m->failure.status == PUNA_OK) {
        for (size_t peer = peers.first; peer < peers.end; peer++) {
            beat(m, (int)peer);
            listen_to(m, (int)peer);
        }
        const int64_t next = puna_now_ns() + 1000 * (int64_t)MS / BEATS_PER_SECOND;
        while (!m->is_leaving && m->failure.status == PUNA_OK && puna_now_ns() < next)
            puna_condition_wait_until(m->changed, m->lock, next);
    }
    const bool has_failed = m->failure.status != PUNA_OK;
    if (has_failed) spread_failure(m, peers);
    puna_mutex_unlock(m->lock);
    if (has_failed) m->options.on_failure(m->options.user, &m->failure);
} /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): MPI_Finalize or MPI_Abort ends the last beats */

/* ---- The job ---- */

static void find_place(puna_share_link *link) {
    MPI_Comm machine;
    MPI_Comm_rank(MPI_COMM_WORLD, &link->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &link->size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, link->rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &link->local_rank);
    MPI_Comm_size(machine, &link->local_size);
    MPI_Allreduce(&link->rank, &link->machine, 1, MPI_INT, MPI_MIN, machine);
    MPI_Comm_free(&machine);
}

/* This exchange comes first, and must stay as it is in every version. */
static puna_status compare_builds(const char *build, puna_error *err) {
    int size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    char(*builds)[PUNA_BUILD_NAME_BYTES] = puna_calloc((size_t)size, sizeof *builds);
    if (!builds) return puna_fail_memory(err);
    MPI_Allgather(build, sizeof *builds, MPI_CHAR, builds, sizeof *builds, MPI_CHAR, MPI_COMM_WORLD);
    puna_status status = PUNA_OK;
    for (int r = 1; r < size && status == PUNA_OK; r++)
        if (memcmp(builds[r], builds[0], sizeof *builds) != 0)
            status =
                puna_fail(err, PUNA_ERR_UNSUPPORTED,
                          "rank %d runs Puna %.63s, but rank 0 runs %.63s; install the same version on every machine",
                          r, builds[r], builds[0]);
    puna_free(builds);
    return status;
}

static void leave(puna_share_link *link) {
    mpi_link *m = (mpi_link *)link;
    if (m->watcher) {
        puna_mutex_lock(m->lock);
        m->is_leaving = true;
        puna_condition_wake_all(m->changed);
        puna_mutex_unlock(m->lock);
        puna_thread_join(m->watcher);
    }
    if (!m->has_failed) MPI_Finalize();
    puna_mutex_free(m->lock);
    puna_condition_free(m->changed);
    puna_free(m);
}

static puna_status meet(mpi_link *m, const char *build, int thread_support, puna_error *err) {
    if (thread_support < MPI_THREAD_SERIALIZED)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "this MPI was built without threads; use Open MPI's packages");
    PUNA_TRY(compare_builds(build, err));
    find_place(&m->link);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (size_t i = 0; i < PUNA_MAX_SHARES; i++) m->beats[i] = MPI_REQUEST_NULL;
    m->lock = puna_mutex_create();
    m->changed = puna_condition_create();
    return m->lock && m->changed ? puna_thread_start(watch, m, &m->watcher, err) : puna_fail_memory(err);
}

static puna_status join(const char build[PUNA_BUILD_NAME_BYTES], const puna_ranks_options *options,
                        puna_share_link **out, puna_error *err) {
    *out = NULL;
    mpi_link *m = puna_calloc(1, sizeof *m);
    if (!m) return puna_fail_memory(err);
    m->options = *options;
    m->link = (puna_share_link){.step_limit_ns = (int64_t)options->timeout_seconds * PUNA_STEP_TIMEOUTS * 1000 * MS,
                                .exchange = exchange,
                                .check = check,
                                .fail = fail_all};
    int thread_support = MPI_THREAD_SINGLE;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &thread_support);
    const puna_status status = meet(m, build, thread_support, err);
    if (status == PUNA_OK)
        *out = &m->link;
    else
        leave(&m->link);
    return status;
}

static void abort_job(void) { MPI_Abort(MPI_COMM_WORLD, 1); }

const puna_mpi puna_mpi_module = {PUNA_VERSION, join, hurry, leave, abort_job};
