#include "server/tls.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/ssl.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"

#define SSL_FUNCTIONS(X) \
    X(TLS_server_method) \
    X(SSL_CTX_new) \
    X(SSL_CTX_free) \
    X(SSL_CTX_ctrl) \
    X(SSL_CTX_set_default_passwd_cb_userdata) \
    X(SSL_CTX_use_certificate_chain_file) X(SSL_CTX_use_PrivateKey_file) X(SSL_CTX_check_private_key) X(SSL_new)
#define EVENT_FUNCTIONS(X) X(bufferevent_openssl_socket_new) X(bufferevent_openssl_get_ssl)

#define TEXT_OF(number) #number
#define SSL_LIBRARY(version) PUNA_LIBRARY_FILE("ssl", TEXT_OF(version))

struct puna_tls {
    struct {
        SSL_FUNCTIONS(PUNA_FUNCTION_POINTER)
    } ssl;
    struct {
        EVENT_FUNCTIONS(PUNA_FUNCTION_POINTER)
    } event;
    SSL_CTX *context;
};

#if defined(_WIN32)
/* The names of OpenSSL's DLLs differ from one build of it to the next, so the linker finds them. */
static puna_status find_functions(puna_tls *tls, puna_error *err) {
    (void)err;
#define ADDRESS_OF(name) name,
    *tls = (puna_tls){{SSL_FUNCTIONS(ADDRESS_OF)}, {EVENT_FUNCTIONS(ADDRESS_OF)}};
    return PUNA_OK;
}
#else
static puna_status find_functions(puna_tls *tls, puna_error *err) {
    static const char *const ssl_names[] = {SSL_FUNCTIONS(PUNA_FUNCTION_NAME) NULL};
    static const char *const event_names[] = {EVENT_FUNCTIONS(PUNA_FUNCTION_NAME) NULL};
    PUNA_TRY(puna_library_bind(SSL_LIBRARY(OPENSSL_SHLIB_VERSION), ssl_names, &tls->ssl, err));
    return puna_library_bind(PUNA_EVENT_OPENSSL_LIBRARY, event_names, &tls->event, err);
}
#endif

static puna_status set_up(puna_tls *tls, const char *key_file, const char *certificate_file, puna_error *err) {
    const char *const files[] = {key_file, certificate_file};
    for (size_t i = 0; i < PUNA_COUNT(files); i++)
        if (puna_path_kind_of(files[i]) == PUNA_PATH_MISSING)
            return puna_fail(err, PUNA_ERR_IO, "%s: no such file", files[i]);
    PUNA_TRY(find_functions(tls, err));

    SSL_CTX *context = tls->context = tls->ssl.SSL_CTX_new(tls->ssl.TLS_server_method());
    if (!context) return puna_fail_memory(err);
    tls->ssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, NULL);
    tls->ssl.SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* or it would ask the terminal */
    if (tls->ssl.SSL_CTX_use_certificate_chain_file(context, certificate_file) != 1)
        return puna_fail(err, PUNA_ERR_FORMAT, "%s: cannot read a PEM certificate from it", certificate_file);
    if (tls->ssl.SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) != 1 ||
        tls->ssl.SSL_CTX_check_private_key(context) != 1)
        return puna_fail(err, PUNA_ERR_FORMAT, "%s: cannot read the private key of %s from it, as unencrypted PEM",
                         key_file, certificate_file);
    return PUNA_OK;
}

puna_status puna_tls_create(const char *key_file, const char *certificate_file, puna_tls **out, puna_error *err) {
    *out = NULL;
    puna_tls *tls = puna_calloc(1, sizeof *tls);
    if (!tls) return puna_fail_memory(err);
    const puna_status status = set_up(tls, key_file, certificate_file, err);
    if (status == PUNA_OK)
        *out = tls;
    else
        puna_tls_free(tls);
    return status;
}

void puna_tls_free(puna_tls *tls) {
    if (tls && tls->context) tls->ssl.SSL_CTX_free(tls->context);
    puna_free(tls);
}

struct bufferevent *puna_tls_accept(struct event_base *base, const puna_tls *tls) {
    SSL *session = tls->ssl.SSL_new(tls->context);
    if (!session) return NULL;
    return tls->event.bufferevent_openssl_socket_new(base, -1, session, BUFFEREVENT_SSL_ACCEPTING,
                                                     BEV_OPT_CLOSE_ON_FREE);
}

bool puna_tls_protects(const puna_tls *tls, struct bufferevent *channel) {
    return tls->event.bufferevent_openssl_get_ssl(channel);
}
