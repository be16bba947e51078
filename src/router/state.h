/* The inside of the router. Callbacks and handlers only note what has happened; puna_router_settle then acts. */
#pragma once

#include "router/call.h"
#include "router/child.h"
#include "router/router.h"
#include "server/state.h"

#define PUNA_SECOND_NS INT64_C(1000000000)

/* In the order of a model's life. In all but the first it has a child. */
typedef enum {
    PUNA_LIFE_UNLOADED,
    PUNA_LIFE_DOWNLOADING, /* for a request to pull it */
    PUNA_LIFE_OPENING,
    PUNA_LIFE_OPEN, /* and waiting for its turn or for room */
    PUNA_LIFE_PLANNING,
    PUNA_LIFE_LOADING,
    PUNA_LIFE_LOADED,
    PUNA_LIFE_STOPPING
} puna_life_stage;

/* A model that is offered, or a download. */
typedef struct puna_entry {
    char *id;
    json_t *offer;  /* NULL for a download, and once the model is withdrawn */
    json_t *about;  /* what its last child said of it; or NULL */
    json_t *scales; /* of its adapters, if a request has set them; they outlast a child */
    bool is_download;

    puna_life_stage stage;
    puna_child *child;
    puna_address address;
    json_t *progress;  /* of a download, by file */
    uint64_t ram, gpu; /* that its plan takes */
    uint64_t ram_tier; /* which evicted cache may take besides */
    int64_t used_ns;   /* when a request last began or ended, or the child started */
    int64_t kill_ns;   /* while it stops */
    int32_t sleep;     /* seconds that it may be idle; for ever unless positive */
    double keep_alive; /* the same from a request, which wins; NAN if there was none, negative for ever */
    bool is_asked_for; /* to load, with no request waiting */
    bool is_cramped;   /* another model must go first... */
    bool needs_gpu;    /* ...and one that is on the GPU */
    bool is_fresh;     /* just loaded, so those who waited go in whatever else is planned */
    bool is_leaving;   /* once its running requests end; new ones wait */
    bool is_yielding;  /* the same, but only while another model needs its room */
    bool is_asleep;    /* it left for being idle, and any request brings it back */

    puna_call *probe; /* of its health */
    int64_t probed_ns;
    bool is_suspect; /* a request has failed, so new ones wait for a probe */

    puna_error failure; /* of its last child */
    int exit_code;
    struct puna_entry *next;
} puna_entry;

typedef enum {
    PUNA_TICKET_FORWARD,
    PUNA_TICKET_PROPS, /* these two are answered from `about` */
    PUNA_TICKET_SHOW,  /* which needs no weights */
    PUNA_TICKET_DELETE,
    PUNA_TICKET_PULL,
    PUNA_TICKET_WATCH
} puna_ticket_kind;

/* A request that is not yet answered. */
typedef struct puna_ticket {
    puna_ticket_kind kind;
    puna_exchange *exchange;
    puna_entry *entry; /* NULL to watch */
    puna_call *call;   /* once it is passed on */
    double keep_alive;
    bool is_answered; /* and only waits to be freed */
    struct puna_ticket *next;
} puna_ticket;

typedef struct {
    const puna_router_config *config;
    puna_server server;
    puna_front front;
    struct event *news, *tick; /* both run puna_router_settle */
    puna_entry *entries;
    puna_ticket *tickets; /* oldest first */
    uint64_t ram;         /* what all the models share */
    bool has_loaded;      /* any model, ever */
    puna_error fatal;
} puna_router;

static inline puna_router *puna_router_of(const puna_exchange *x) { return x->server->front->user; }
static inline void puna_router_wake(const puna_router *router) { event_active(router->news, 0, 0); }

/* ---- entries.c ---- */

/* Brings the entries in line with what is offered now. A loaded model whose offer has changed leaves. */
puna_status puna_entries_scan(puna_router *router, puna_error *err);
/* NULL when out of memory. */
puna_entry *puna_entry_add(puna_router *router, puna_str id);
/* The offered model that a request means, or NULL. */
puna_entry *puna_entry_named(const puna_router *router, puna_str name);
/* Without what Ollama's clients add: a host of the hub, and ":latest". */
puna_str puna_plain_name(puna_str name);
/* Its child must be gone. */
void puna_entry_free(puna_entry *entry);

/* ---- life.c ---- */

void puna_entry_start(puna_router *router, puna_entry *entry);
void puna_entry_stop(puna_router *router, puna_entry *entry);
/* Acts on what the child has said or suffered. */
void puna_entry_attend(puna_router *router, puna_entry *entry);

/* ---- schedule.c ---- */

void puna_router_settle(puna_router *router);
/* When it leaves if no request comes, as a time of puna_now_ns; INT64_MAX for never. */
int64_t puna_entry_expiry(const puna_entry *entry);

/* ---- tickets.c ---- */

/* The exchange is then the ticket's to finish. */
puna_status puna_ticket_add(puna_router *router, puna_ticket ticket, puna_error *err);
/* Answers or passes on those whose time has come, and frees those that are over. */
void puna_tickets_advance(puna_router *router);
/* Ends the requests that wait for a load or a download. `failure` is NULL for a download that has succeeded. */
void puna_tickets_conclude(puna_router *router, const puna_entry *entry, const puna_error *failure);
/* Tells those who watch /models/sse. Takes `data`, which may be NULL. */
void puna_tickets_announce(const puna_router *router, const char *model, const char *event, json_t *data);
void puna_tickets_report_download(const puna_router *router, const puna_entry *entry, const json_t *progress);

typedef struct {
    size_t all, running;
    bool needs_header, needs_weights;
} puna_demands;
puna_demands puna_tickets_for(const puna_router *router, const puna_entry *entry);

/* ---- lists.c ---- */

/* "unloaded", "loading", "loaded", "sleeping" or "downloading". */
const char *puna_entry_status(const puna_entry *entry);
/* Secrets are never among the details, but paths are. */
json_t *puna_list_models(const puna_router *router, bool with_details);
json_t *puna_list_tags(const puna_router *router, bool only_loaded);

/* ---- routes.c: for puna_front ---- */

const puna_route *puna_router_route(void *user, const char *path, puna_method method, const puna_route *usual);
void puna_router_take(puna_exchange *x);
