/* Carries bytes between the shares of a model: threads of one process, or the ranks of an MPI job. */
#pragma once

#include "base/error.h"

/* Those between two shares arrive in order. Both ends give the same size, and one of zero is skipped. */
typedef struct {
    int peer;
    bool is_send;
    void *bytes;
    size_t size;
} puna_transfer;

typedef enum {
    PUNA_WAIT_IN_STEP, /* attentively, and not for ever */
    PUNA_WAIT_IDLE     /* asleep, for as long as the others live */
} puna_patience;

typedef struct puna_share_link puna_share_link;
struct puna_share_link {
    int rank, size;
    int local_rank, local_size; /* among the shares on this machine */
    int machine;                /* the lowest rank there */
    int64_t step_limit_ns;      /* the longest wait within a step; zero: none */
    /* Makes all the transfers at once. Once it has failed, it always does, and at every share. */
    puna_status (*exchange)(puna_share_link *link, const puna_transfer *transfers, size_t count, puna_patience patience,
                            puna_error *err);
    /* Says why, if it would. */
    puna_status (*check)(puna_share_link *link, puna_error *err);
    /* Makes it fail from now on, with the first reason that anyone gave. */
    void (*fail)(puna_share_link *link, const puna_error *reason);
};

static inline puna_status puna_link_send(puna_share_link *link, int to, const void *bytes, size_t size,
                                         puna_patience patience, puna_error *err) {
    return link->exchange(link, &(puna_transfer){to, true, (void *)bytes, size}, 1, patience, err);
}

static inline puna_status puna_link_receive(puna_share_link *link, int from, void *bytes, size_t size,
                                            puna_patience patience, puna_error *err) {
    return link->exchange(link, &(puna_transfer){from, false, bytes, size}, 1, patience, err);
}

/* Leaves the sum of all shares' values with each. They are added in the order of the ranks, whatever their number, so
 * that a token's sum does not depend on its batch. */
puna_status puna_link_sum(puna_share_link *link, float *values, size_t count, float *spare, puna_error *err);
size_t puna_link_spare_floats(const puna_share_link *link, size_t most_values);

/* Links for `count` threads. */
typedef struct puna_thread_links puna_thread_links;

puna_thread_links *puna_thread_links_create(int count); /* NULL when out of memory */
puna_share_link *puna_thread_link(puna_thread_links *links, int rank);
void puna_thread_links_free(puna_thread_links *links);
