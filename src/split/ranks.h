/* The ranks that an MPI launcher has started. MPI itself is in a run-time module. */
#pragma once

#include "model/network.h"
#include "split/link.h"

typedef struct {
    /* A rank that is silent so long is lost; so is one that keeps a step waiting PUNA_STEP_TIMEOUTS times as long. */
    int timeout_seconds;
    /* Called once when the link has failed, on a thread of its own. The job cannot go on: end it with puna_ranks_abort.
     */
    void (*on_failure)(void *user, const puna_error *why);
    void *user;
} puna_ranks_options;

enum { PUNA_STEP_TIMEOUTS = 30, PUNA_BUILD_NAME_BYTES = 64 };

#define PUNA_MPI_SYMBOL "puna_mpi_module"

/* What the module exports. */
typedef struct {
    /* First, in every version. */
    const char *version;
    /* Fails at every rank if their builds' names differ. */
    puna_status (*join)(const char build[PUNA_BUILD_NAME_BYTES], const puna_ranks_options *options,
                        puna_share_link **out, puna_error *err);
    void (*hurry)(puna_share_link *link);
    void (*leave)(puna_share_link *link);
    void (*abort)(void);
} puna_mpi;

typedef struct puna_ranks {
    const puna_mpi *mpi;
    puna_share_link *link;
    int threads; /* this rank's part of its machine's cores */
} puna_ranks;

/* The number of ranks that the launcher announces; zero without one. */
int puna_ranks_announced_size(void);
/* Likewise this process's rank. */
int puna_ranks_announced_rank(void);

/* Call it before any thread is started, as it may widen the launcher's binding for `threads`; zero is a fair part. */
puna_status puna_ranks_join(const puna_ranks_options *options, int threads, puna_ranks *job, puna_error *err);
/* For the ranks after the first: works until that one leaves. If the model did not load, `network` is NULL and
 * `no_network` is passed on to it. */
puna_status puna_ranks_follow(const puna_ranks *job, const puna_network *network, const puna_error *no_network,
                              puna_error *err);
/* From now on, a rank is lost after a moment's silence. Safe from any thread. */
void puna_ranks_hurry(const puna_ranks *job);
/* After a failure, it waits for `on_failure` to return. */
void puna_ranks_leave(puna_ranks *job);
/* Has the launcher end every rank, this one too. */
void puna_ranks_abort(const puna_ranks *job);
