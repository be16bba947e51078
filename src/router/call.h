/* One HTTP request to a child. */
#pragma once

#include <event2/event.h>

#include "server/exchange.h"

typedef struct {
    int port;
    char key[40];
} puna_address;

typedef struct {
    struct evhttp_connection *link;
    struct event *news;    /* made active at the end */
    puna_exchange *client; /* whose reply this becomes; or NULL */
    char content_type[128];
    puna_buf body; /* without a client */
    int status;
    bool has_ended, is_whole;
} puna_call;

/* Passes on the client's request, and its reply as that arrives, but leaves finishing it to the caller. Without a
 * client, asks for /health. NULL when out of memory. */
puna_call *puna_call_start(const puna_address *address, puna_exchange *client, struct event *news);
/* Hangs up, which cancels the child's work. The client's reply borrows from the call until it is sent. */
void puna_call_free(puna_call *call);
