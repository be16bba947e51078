/* The build for Windows has no OpenSSL, so it refuses to serve TLS, and nothing reaches the other functions. */
#include "server/tls.h"

puna_status puna_tls_create(const char *key_file, const char *certificate_file, puna_tls **out, puna_error *err) {
    (void)key_file, (void)certificate_file;
    *out = NULL;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the server has no TLS on Windows; put a reverse proxy before it");
}

void puna_tls_free(puna_tls *tls) { (void)tls; }

struct bufferevent *puna_tls_accept(struct event_base *base, const puna_tls *tls) {
    (void)base, (void)tls;
    return NULL;
}

bool puna_tls_protects(const puna_tls *tls, struct bufferevent *channel) {
    (void)tls, (void)channel;
    return false;
}
