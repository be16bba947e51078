/* What the first share tells all shares to do, itself included, and what they answer. Ranks run the same build, so the
 * structs travel as they are. */
#pragma once

#include "backend/collective.h"
#include "base/fingerprint.h"
#include "split/link.h"
#include "split/portion.h"

enum { PUNA_DEVICE_NAME_BYTES = sizeof((puna_device *)0)->name };

typedef enum {
    PUNA_ORDER_OPEN, /* take a device */
    PUNA_ORDER_DIVIDE,
    PUNA_ORDER_MEASURE,
    PUNA_ORDER_LOAD,
    PUNA_ORDER_PROBE, /* one of the back end's own ways to sum */
    PUNA_ORDER_JOIN,
    PUNA_ORDER_CLOSE, /* undo all that */
    PUNA_ORDER_QUIT,
    /* These have no answer. If one fails, so does the link. */
    PUNA_ORDER_STEP,
    PUNA_ORDER_COPY_PAGE,
    PUNA_ORDER_EXPORT_PAGE,
    PUNA_ORDER_IMPORT_PAGE
} puna_order_kind;

typedef struct {
    puna_order_kind kind;
    union {
        struct {
            char device[PUNA_DEVICE_NAME_BYTES]; /* empty: the share's turn among its machine's GPUs, or the CPU */
        } open;
        puna_split_terms terms;
        struct {
            puna_limits limits;
            int32_t threads, batch_threads; /* zero: the share's own number */
            uint64_t keep_mapped;           /* a bit for each share */
        } load;                             /* MEASURE too */
        size_t way;
        puna_team_ticket ticket;
        struct {
            size_t bytes; /* of the packed batch, which follows */
            int32_t piece_tokens;
        } step;
        struct {
            puna_cache_layer layer;
            int32_t page, to;
        } page;
    };
} puna_order;

typedef struct {
    char device[PUNA_DEVICE_NAME_BYTES], backend[PUNA_DEVICE_NAME_BYTES];
    int32_t index; /* of the device */
    bool is_gpu;
    int32_t machine; /* as in puna_share_link */
    uint64_t free_bytes;
    int32_t threads;
    puna_fingerprint model; /* zero within one process */
} puna_share_facts;

typedef struct {
    puna_error error;
    union {
        puna_share_facts facts;
        puna_footprint footprint;
        puna_device_id id;
    };
} puna_answer;

/* For the first share: sends an order to all the others, with the bytes that follow it. */
puna_status puna_order_all(puna_share_link *link, const puna_order *order, const void *bytes, size_t size,
                           puna_error *err);
/* Ends puna_member_follow at all of them. */
void puna_dismiss_followers(puna_share_link *link);
