/* One HTTP request and its reply. One thread at a time produces the reply, and gives the exchange up by finishing it.
 * The HTTP thread sends what has been flushed, and frees the exchange once it is finished. */
#pragma once

#include "server/values.h"

typedef struct puna_server puna_server;
typedef struct puna_exchange puna_exchange;

/* How a route writes its streams and errors. */
typedef enum {
    PUNA_STYLE_EVENTS,    /* server-sent events */
    PUNA_STYLE_RESPONSES, /* the same, each named after its "type" */
    PUNA_STYLE_ANTHROPIC, /* named too, errors included */
    PUNA_STYLE_OLLAMA     /* a line of JSON each, and an error is only its text */
} puna_style;

/* Writes a reply, or leaves a job in the exchange, or fails. `body` is an object, or NULL for GET. */
typedef puna_status puna_handler(puna_exchange *x, json_t *body, puna_error *err);

typedef enum { PUNA_GET, PUNA_POST, PUNA_DELETE } puna_method;

typedef struct {
    const char *path;
    puna_method method;    /* GET is answered on the HTTP thread, and must be quick */
    puna_handler *handler; /* NULL if the route is not implemented */
    puna_style style;
    bool needs_no_key, takes_form;
    bool takes_list;     /* its body may be one */
    const char *missing; /* the feature that it would need */
} puna_route;

/* Prefers a route with that method. NULL if no route has the path. */
const puna_route *puna_route_find(const char *path, bool is_post);

typedef struct {
    puna_exchange *first, *last;
} puna_exchanges;

/* An exchange may wait to be sent and for a producer at once, so it has a link for each. */
typedef enum { PUNA_LINK_PRODUCER, PUNA_LINK_SENDER, PUNA_LINKS } puna_link;

void puna_exchanges_push(puna_exchanges *queue, puna_link link, puna_exchange *x);
/* NULL if it is empty. */
puna_exchange *puna_exchanges_pop(puna_exchanges *queue, puna_link link);

struct puna_exchange {
    puna_server *server;
    const puna_route *route; /* NULL if there is none */
    const char *query;       /* for GET; may be NULL */

    /* The producer's. */
    puna_buf target; /* below a route that ends in a slash: the rest of the path, '?' and the query */
    struct puna_slot_order *slot_order;
    puna_buf body, pending;
    struct puna_job *job;
    puna_buf hurried_id;    /* of a running chat that is to end its reasoning; the engine's thread answers that */
    int error_status;       /* if the failure of a handler is not the usual one for its puna_status */
    size_t prompt_too_long; /* its tokens, if that was the failure */

    /* Constant after the first flush. */
    int status;
    const char *content_type;
    bool is_stream;
    int32_t ping_seconds; /* none unless positive */
    puna_buf ignored;     /* the names of known fields that had no effect */

    /* Under the server's lock. */
    puna_exchange *next[PUNA_LINKS];
    puna_buf outbox;
    uint64_t media_bytes; /* of its images and audio, once prepared */
    bool is_queued, is_finished, client_left;

    struct puna_connection *connection; /* the HTTP thread's */
    bool is_held;                       /* by a router, which finishes it later */
};

/* For a reply whose JSON the caller writes. */
puna_buf *puna_reply_begin(puna_exchange *x);
/* These take the value, and a NULL one stands for a lack of memory. */
puna_status puna_reply(puna_exchange *x, json_t *value);
void puna_stream_begin(puna_exchange *x);
void puna_stream_add(puna_exchange *x, json_t *event);

const char *puna_error_type(int status);
/* The whole reply, or the last event of a stream that has begun. */
void puna_reply_error(puna_exchange *x, const puna_error *error);
#define puna_fail_with(x, http_status, err, ...) \
    ((x)->error_status = (http_status), puna_fail((err), PUNA_ERR_ARGUMENT, __VA_ARGS__))

/* Tells the client, in a header, that a field had no effect. */
void puna_note_ignored(puna_exchange *x, const char *name);
/* The same for each of the keys that `object` has. NULL ends the list. */
void puna_note_ignored_among(puna_exchange *x, const json_t *object, const char *const *keys);

/* Parses the body and calls the route's handler. The exchange then has a job, or its whole reply. */
void puna_exchange_handle(puna_exchange *x);
/* What is flushed may wait for puna_exchanges_send, so that a step wakes the HTTP thread once for all its streams. */
void puna_exchange_flush(puna_exchange *x);
void puna_exchanges_send(puna_server *server);
void puna_exchange_finish(puna_exchange *x);
void puna_exchange_free(puna_exchange *x);
