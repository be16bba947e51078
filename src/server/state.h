/* What the server's threads share. */
#pragma once

#include "base/thread.h"
#include "server/exchange.h"
#include "server/server.h"

enum {
    PUNA_MAX_BODY_BYTES = 32 << 20,
    PUNA_MAX_HEADER_BYTES = 64 << 10,
    PUNA_MAX_BACKLOG_BYTES = 8 << 20, /* of a stream that its client has not read */
    PUNA_MAX_OPEN_REQUESTS = 1024
};

/* A sequence that is running. The cache belongs to no slot, so a slot is only a row of /slots, and a name
 * for the text that it served last. */
typedef struct {
    bool is_busy, has_new_line;
    puna_request_id request; /* zero until it is first used */
    int32_t prompt_tokens, generated, remaining;
    puna_request_options options; /* without their pointers */
    puna_sampling sampling;
} puna_slot;

typedef struct {
    uint64_t prompt_tokens, generated_tokens;
    uint64_t timed_tokens; /* a reply's first token takes none of its generation time */
    double prompt_seconds, generation_seconds;
    uint64_t steps, stepped_sequences;
    puna_draft_counts drafts;
    int32_t longest_sequence;
    int32_t sequences; /* running or waiting */
} puna_totals;

/* A router, which takes the place of the workers and the engine. It is called on the HTTP thread. */
typedef struct {
    /* One of its own routes, or else `usual`, which may be NULL. */
    const puna_route *(*route)(void *user, const char *path, puna_method method, const puna_route *usual);
    void (*take)(puna_exchange *x); /* one that has passed the checks of its route */
    void (*on_departure)(void *user);
    void *user;
} puna_front;

struct puna_server {
    const puna_server_config *config;
    const puna_front *front; /* or NULL */
    int port;
    puna_reporter reporter;
    puna_mutex *log_lock;
    struct puna_httpd *http;
    int64_t started; /* seconds since 1970 */
    uint64_t most_media_bytes;

    /* Constant once `is_ready`. */
    puna_served served;
    int32_t context, n_slots;

    puna_mutex *lock; /* for all that follows */
    puna_condition *work_came, *engine_news, *thread_ended;
    puna_exchanges for_workers, for_engine, for_sending;
    bool is_ready, is_stopping, has_departures;
    bool is_sender_woken; /* and has not yet emptied `for_sending` */
    int n_threads;
    puna_error load_error;
    puna_error fault;         /* of the engine's last step, if that failed */
    int64_t waiting_since_ns; /* for the engine's next event; zero while it is idle */
    puna_slot *slots;
    puna_totals totals;
    uint64_t media_bytes;    /* of all exchanges */
    bool has_adapter_scales; /* in place of those that the model was loaded with */
    float adapter_scales[PUNA_MAX_ADAPTERS];
};

/* The engine's thread, from when the model is ready until the server stops. */
void puna_runner_run(puna_server *server);
