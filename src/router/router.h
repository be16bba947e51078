/* Several models behind one port. Each runs as an ordinary server in a child process, so that a crash or a lost GPU
 * takes no other with it, and unloading gives everything back. The router opens no model and no GPU. It passes on any
 * route that it does not answer itself, and does all its work on the HTTP thread. */
#pragma once

#include "server/server.h"

typedef struct {
    int32_t most_loaded; /* 0: no limit */
    bool autoloads;
    bool may_manage; /* requests may download and delete models */
    /* There is one model, which is behind a router only so that it can sleep. Clients see an ordinary server. */
    bool is_single;
    json_t *words; /* the command line, for every child */

    /* Lists the models that requests may name, as an object by id. An offer has "aliases", "source" ("cache",
     * "models_dir" or "preset"), "settings" (pairs of a key and a value, for the child), "args" (the same, for
     * showing), "stop_timeout" and "load_on_startup", and may have "size" and "has_projector". */
    puna_status (*scan)(const void *user, json_t **offers, puna_error *err);
    const void *user;
} puna_router_config;

/* Serves until SIGTERM or SIGINT, and then ends the children. Of `server`, only what concerns HTTP counts. */
puna_status puna_router_run(const puna_server_config *server, const puna_router_config *config, puna_error *err);
