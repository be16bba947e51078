/* puna serve as a router, and as one of a router's children. */
#pragma once

#include "cli/args.h"
#include "server/server.h"

/* With several models, or with one that may sleep. */
bool puna_routing_is_wanted(const puna_args *args);
puna_status puna_routing_run(const puna_args *args, const puna_server_config *server, puna_error *err);

/* The whole life of a child. It has told the router of any failure that `*is_reported`. */
puna_status puna_routed_main(puna_args *args, bool *is_reported, puna_error *err);
/* These do nothing in a server that has no router. The second comes before the engine is made. */
void puna_routed_configure(const puna_args *args, puna_server_config *config);
puna_status puna_routed_await_room(const puna_args *args, const puna_server_config *config, const puna_served *served,
                                   int32_t sequences, puna_error *err);
