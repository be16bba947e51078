/* Who may use the server. Each header is NULL if the request lacks it. */
#pragma once

#include "server/server.h"

/* Takes the same time whichever byte of a key is wrong. */
bool puna_guard_has_key(const puna_server_config *config, const char *authorization, const char *api_key);

/* Whether a page from `origin` may send requests. */
bool puna_guard_allows_origin(const puna_server_config *config, const char *origin, const char *host);

/* For a server that only this machine can reach. Any site can point a name of its own at 127.0.0.1, which makes its
 * pages the same origin as the server; only the Host header gives that away. */
bool puna_guard_allows_host(const puna_server_config *config, const char *host);
