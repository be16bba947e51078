/* A model split over devices, which together pass for one program of one back end. It runs on the first share's
 * thread; the others are threads of this process, or the ranks of a job. */
#pragma once

#include "split/choice.h"
#include "split/member.h"
#include "split/ranks.h"

typedef struct {
    puna_share_facts facts;
    uint64_t room; /* its part of the device's free memory */
    puna_footprint footprint;
    puna_share_name name;
} puna_share_state;

typedef struct puna_helper puna_helper;

typedef struct puna_split {
    puna_backend backend; /* whose program is the split itself. It has the calls of steps and pages */
    int n_shares;
    puna_share_state shares[PUNA_MAX_SHARES];
    puna_order load;   /* the caller sets the threads, and which shares keep their weights mapped */
    puna_member first; /* has the division */

    bool is_open;
    puna_thread_links *links;
    puna_helper *helpers;
    puna_answer answers[PUNA_MAX_SHARES];
    const puna_batch *batch; /* of a step that has begun */
} puna_split;

/* Takes the devices, checks that all ranks have the same model, and divides it. `list` is needed only for the call. */
puna_status puna_split_open(const puna_network *network, const puna_split_choice *choice, puna_ranks *job,
                            const puna_device_list *list, uint64_t host_free, puna_split **out, puna_error *err);
/* Sets every share's footprint. Fails if a device cannot run its ops. */
puna_status puna_split_measure(puna_split *split, const puna_limits *limits, puna_error *err);
/* Every share loads its own weights. */
puna_status puna_split_load(puna_split *split, const puna_limits *limits, const puna_reporter *reporter,
                            puna_error *err);
/* Takes NULL. A job's ranks can then take another split. */
void puna_split_close(puna_split *split);

/* Sets `backend`, for puna_split_open. */
void puna_split_make_backend(puna_split *split);
