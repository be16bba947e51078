/* TLS for the server. OpenSSL is loaded only when it is wanted, so that no other command pays for starting it. */
#pragma once

#include "base/error.h"

typedef struct puna_tls puna_tls;
struct bufferevent;
struct event_base;

/* Both files are PEM. */
puna_status puna_tls_create(const char *key_file, const char *certificate_file, puna_tls **out, puna_error *err);
void puna_tls_free(puna_tls *tls);

/* The channel for a new connection; NULL when out of memory. */
struct bufferevent *puna_tls_accept(struct event_base *base, const puna_tls *tls);
/* False if that ran out of memory, and libevent went on without. */
bool puna_tls_protects(const puna_tls *tls, struct bufferevent *channel);
