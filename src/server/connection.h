/* The inside of the HTTP thread. */
#pragma once

#include <event2/event.h>
#include <event2/http.h>

#include "server/http.h"
#include "server/tls.h"

/* What ties an exchange to its client. */
typedef struct puna_connection {
    puna_exchange *exchange;
    struct evhttp_request *request; /* NULL once the client has left */
    struct event *ping;
    bool has_begun;
    struct puna_connection *previous, *next;
} puna_connection;

struct puna_httpd {
    puna_server *server;
    struct event_base *base;
    struct evhttp *listener;
    struct event *wake, *stop, *signals[2];
    puna_tls *tls;   /* or NULL */
    bool is_private; /* it listens on loopback, and on nothing that other machines reach */
    size_t n_hosts;  /* that it listens on */
    puna_connection *connections;
    size_t n_connections;
};

/* Makes the exchange for a request, and watches for its client to leave. NULL when out of memory. */
puna_exchange *puna_connection_open(puna_httpd *http, struct evhttp_request *request);
/* Sends what an exchange has flushed, and frees it if it is finished. False if none was waiting. */
bool puna_connection_send_next(puna_httpd *http);
void puna_connection_free(puna_httpd *http, puna_connection *connection);

/* Checks a request, and answers it or passes it on. For evhttp_set_gencb, with the puna_httpd as its argument. */
void puna_httpd_dispatch(struct evhttp_request *request, void *argument);
/* Makes the channel of a new connection. For evhttp_set_bevcb, with the same argument. */
struct bufferevent *puna_httpd_accept(struct event_base *base, void *argument);
