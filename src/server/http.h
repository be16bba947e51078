/* The HTTP thread: sockets, headers, and the bytes of replies. */
#pragma once

#include "server/state.h"

typedef struct puna_httpd puna_httpd;

/* Opens the sockets and sets `server->http`, which must be freed even after a failure. */
puna_status puna_httpd_open(puna_server *server, puna_error *err);
/* Returns after a signal or puna_httpd_stop, having closed every socket. */
void puna_httpd_run(puna_httpd *http);
/* Frees the exchanges too, so no other thread may be running. */
void puna_httpd_free(puna_httpd *http);

/* Both are safe from any thread. The first has `for_sending` looked at. */
void puna_httpd_wake(puna_httpd *http);
void puna_httpd_stop(puna_httpd *http);
