/* The inside of a puna_engine. */
#pragma once

#include "base/thread.h"
#include "engine/encoders.h"
#include "engine/executor.h"
#include "engine/identity.h"
#include "engine/speculation.h"

/* An event that a step produced, not yet handed out. */
typedef struct {
    puna_event_kind kind;
    puna_request *request;
    int32_t position;
    const float *logits;
} puna_notice;

struct puna_engine {
    const puna_model *model;
    puna_layout layout;
    puna_executor *executor;
    puna_cache *cache;
    puna_store *store;      /* NULL without cache files */
    puna_files_stamp stamp; /* of the model, for those */
    puna_scheduler scheduler;
    puna_speculation speculation;
    puna_encoders encoders;

    /* What other threads touch, with the requests' `earlier`, `later` and `cancel_asked`. */
    puna_mutex *lock;
    puna_request *oldest, *newest; /* all whose END has not been handed out */
    puna_request_id last_id;
    bool has_news;                 /* a submission or a cancellation */
    puna_token_index *token_index; /* made for the first request with a grammar */

    bool in_flight;                /* a step has been launched */
    bool is_verifying;             /* the last step may have more tokens to give */
    const puna_candidates *picked; /* by output of that step */
    float *logits;                 /* a row per output and a spare, touched only when asked for */
    puna_notice *notices;          /* of the last step */
    size_t n_notices, next_notice;
    puna_request *first_ended, *last_ended; /* their ENDs follow the notices */

    puna_engine_record record;
    puna_event event;
    puna_buf text;
    puna_request *spent; /* the event still points into it */
};

/* Passes submissions and cancellations to the scheduler, and launches a step if there is work. */
void puna_step_launch(puna_engine *engine);
/* If no step was launched because a request waits for its encoder, leaves a notice that lets the caller cancel it. */
bool puna_step_report_encoding(puna_engine *engine);
/* Waits for that step, samples, and leaves notices and ended requests. */
void puna_step_finish(puna_engine *engine);
/* Likewise for one more token of each request whose draft has held so far. Tokens come one at a time, so that the
 * caller can stop a request at any of them, as without drafts. */
void puna_step_verify(puna_engine *engine);
