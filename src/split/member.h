/* One share at work: its device, its portion of the graph, and its program. */
#pragma once

#include "backend/devices.h"
#include "model/network.h"
#include "split/batches.h"
#include "split/link.h"
#include "split/orders.h"

/* What a share is given before any order. */
typedef struct {
    puna_share_link *link;
    const puna_network *network; /* NULL: every order is answered with `no_network` */
    const puna_error *no_network;
    const puna_device_list *devices; /* NULL: look for them */
    const puna_reporter *reporter;   /* of loading; may be NULL */
    uint64_t host_free;              /* zero: what the system says */
    int threads;                     /* unless an order says otherwise */
    bool is_rank;
} puna_member_setup;

/* Values that pass from one share to another, one after the other. */
typedef struct {
    int peer; /* negative: nobody */
    puna_value *values;
    size_t n_values;
    float *floats;
} puna_parcel;

typedef struct {
    puna_member_setup setup;
    puna_device device;
    puna_division division;
    const puna_graph_portion *portion;
    puna_plan plan;
    puna_program *program; /* NULL if the share has nothing to do */
    const puna_collectives *collectives;
    puna_team *team; /* NULL: sums pass through the host */

    puna_arena buffers;
    uint8_t *packed, *page; /* a batch; a layer of a page */
    puna_pick *no_picks;
    float *adapter_scales;
    const puna_candidates *picked;
    /* By tensor. */
    float *rows, *spare;
    /* By layer. `results` go from the last share that has layers to the first, once for a whole batch. */
    puna_parcel in, out, results;
    puna_batch_piece piece;
} puna_member;

/* For the orders that have an answer. A zeroed member, with its setup, is closed. */
void puna_member_obey(puna_member *member, const puna_order *order, puna_answer *answer);

/* One of the ways in which its back end sums, counted from the best. NULL after the last. */
const puna_collectives *puna_member_way(const puna_member *member, size_t way);

/* A closed member obeys the first share until it says to quit, or the link fails. */
puna_status puna_member_follow(puna_member *member, puna_error *err);

/* The share's part of a step, to its end: pipeline.c and lockstep.c. `prepare` makes their buffers. */
bool puna_pipeline_prepare(puna_member *member);
puna_status puna_pipeline_step(puna_member *member, const puna_batch *batch, int32_t piece_tokens, puna_error *err);
bool puna_lockstep_prepare(puna_member *member);
puna_status puna_lockstep_step(puna_member *member, const puna_batch *batch, puna_error *err);

puna_status puna_member_begin(puna_member *member, const puna_batch *batch, puna_error *err);
puna_status puna_member_step(puna_member *member, const puna_batch *batch, int32_t piece_tokens, puna_error *err);
/* Does a page's order on the share's own part of it, which is in `member->page` before an import or after an export. */
puna_status puna_member_move_page(puna_member *member, const puna_order *order, puna_error *err);
/* Breaks the link, in the share's name, unless it is broken already. Returns the link's failure. */
puna_status puna_member_fail(puna_member *member, puna_error *reason);

/* "rank 1 (CUDA0)" */
typedef struct {
    char text[64];
} puna_share_name;
puna_share_name puna_name_share(bool is_rank, int share, const char *device);
