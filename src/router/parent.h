/* The router, as a child process sees it. child.h has their dialogue. */
#pragma once

#include "server/server.h"

typedef struct puna_parent puna_parent;

/* Reads the order, for json_decref. From then on, the process gets SIGTERM when the router ends or dismisses it. */
puna_status puna_parent_open(puna_parent **out, json_t **order, puna_error *err);
/* Sends messages up to that level, and progress, to the router. */
puna_reporter puna_parent_reporter(puna_parent *parent, int verbosity);

/* Describes the model, which has no engine yet, and waits until the router has made room for one with these options.
 * `*ram` is then how much it may count on. */
puna_status puna_parent_await_room(puna_parent *parent, const puna_server_config *config, const puna_served *served,
                                   const puna_engine_options *engine, puna_placement_options placement, uint64_t *ram,
                                   puna_error *err);
/* `sleep_seconds` is how long the model may stay idle; for ever unless positive. */
void puna_parent_report_ready(puna_parent *parent, struct puna_server *server, int32_t sleep_seconds);

/* The router keeps the adapters' scales that a request has set, and puts them in the order for the model's next child.
 */
void puna_parent_report_scales(puna_parent *parent, const float *scales, size_t count);
void puna_parent_restore_scales(const json_t *order, struct puna_server *server);

/* Says how the work ended, and waits to be dismissed. `failure` may be NULL. */
void puna_parent_close(puna_parent *parent, const puna_error *failure);
