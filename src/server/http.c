#include <event2/listener.h>
#include <event2/thread.h>
#include <signal.h>
#include <string.h>

#include "base/socket.h"
#include "server/connection.h"

static void on_wake(evutil_socket_t unused, short what, void *argument) {
    (void)unused, (void)what;
    puna_httpd *http = argument;
    /* Producers may refill the queue as fast as it drains, and the sockets need their turn. */
    for (size_t left = http->n_connections; puna_connection_send_next(http); left--)
        if (left == 0) {
            event_add(http->wake, &(struct timeval){0, 1});
            return;
        }
}

static void on_stop(evutil_socket_t unused, short what, void *base) {
    (void)unused, (void)what;
    event_base_loopbreak(base);
}

static void on_signal(evutil_socket_t unused, short what, void *user) {
    (void)unused, (void)what;
    const puna_httpd *http = user;
    const puna_server_config *config = http->server->config;
    if (config->on_signal) config->on_signal(config->user);
    if (!config->on_signal || event_add(http->stop, &(struct timeval){.tv_usec = 600000}) != 0)
        event_base_loopbreak(http->base);
}

static void resume_accepting(evutil_socket_t unused, short what, void *socket) {
    (void)unused, (void)what;
    evconnlistener_enable(socket);
}

/* With no file handles left, accepting would fail again at once, for ever. */
static void pause_accepting(struct evconnlistener *socket, void *unused) {
    (void)unused;
    const struct timeval pause = {0, 100000};
    if (event_base_once(evconnlistener_get_base(socket), -1, EV_TIMEOUT, resume_accepting, socket, &pause) == 0)
        evconnlistener_disable(socket);
}

static puna_status listen_on_hosts(puna_httpd *http, puna_error *err) {
    const puna_server_config *config = http->server->config;
    const puna_reporter *reporter = &http->server->reporter;
    bool has_loopback = false, is_exposed = false;
    for (int port = config->port; http->n_hosts < config->hosts.count;) {
        const char *host = config->hosts.items[http->n_hosts];
        puna_listener socket;
        PUNA_TRY(puna_listen(host, port, &socket, err));
        http->n_hosts++;
        struct evhttp_bound_socket *bound = evhttp_accept_socket_with_handle(http->listener, socket.handle);
        if (!bound) {
            evutil_closesocket(socket.handle);
            return puna_fail_memory(err);
        }
        evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(bound), pause_accepting);
        if (!socket.port) {
            puna_log(reporter, PUNA_LOG_INFO, "listening on unix://%s", host);
            continue;
        }
        port = http->server->port = socket.port;
        has_loopback |= socket.is_loopback;
        is_exposed |= !socket.is_loopback;
        if (config->parent.on_ready) continue; /* no client can use this port */
        const bool is_v6 = strchr(host, ':');
        puna_log(reporter, PUNA_LOG_INFO, "listening on http%s://%s%s%s:%d%s", http->tls ? "s" : "", is_v6 ? "[" : "",
                 host, is_v6 ? "]" : "", port, config->prefix);
    }
    http->is_private = has_loopback && !is_exposed;
    if (is_exposed && config->api_keys.count == 0)
        puna_log(reporter, PUNA_LOG_WARNING, "anyone who can reach this port can use the model; --api-key limits that");
    return PUNA_OK;
}

#if defined(_WIN32)
#define USE_THREADS evthread_use_windows_threads
#else
#define USE_THREADS evthread_use_pthreads
#endif

static bool create_events(puna_httpd *http) {
    if (USE_THREADS() != 0 || !(http->base = event_base_new())) return false;
    const int numbers[] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < PUNA_COUNT(numbers); i++) {
        http->signals[i] = evsignal_new(http->base, numbers[i], on_signal, http);
        if (!http->signals[i] || event_add(http->signals[i], NULL) != 0) return false;
    }
    http->wake = evtimer_new(http->base, on_wake, http);
    http->stop = evtimer_new(http->base, on_stop, http->base);
    http->listener = evhttp_new(http->base);
    return http->wake && http->stop && http->listener;
}

puna_status puna_httpd_open(puna_server *server, puna_error *err) {
    const puna_server_config *config = server->config;
    puna_httpd *http = server->http = puna_calloc(1, sizeof *http);
    if (!http) return puna_fail_memory(err);
    http->server = server;
    puna_prepare_to_serve();
    if (!create_events(http)) return puna_fail(err, PUNA_ERR_MEMORY, "cannot start the event loop");
    if (config->key_file) PUNA_TRY(puna_tls_create(config->key_file, config->certificate_file, &http->tls, err));
    evhttp_set_bevcb(http->listener, puna_httpd_accept, http);
    evhttp_set_gencb(http->listener, puna_httpd_dispatch, http);
    evhttp_set_allowed_methods(http->listener, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST | EVHTTP_REQ_OPTIONS |
                                                   EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE);
    evhttp_set_max_body_size(http->listener, PUNA_MAX_BODY_BYTES);
    evhttp_set_max_headers_size(http->listener, PUNA_MAX_HEADER_BYTES);
    if (config->timeout_seconds) evhttp_set_timeout(http->listener, config->timeout_seconds);
    return listen_on_hosts(http, err);
}

static void close_sockets(puna_httpd *http) {
    if (http->listener) evhttp_free(http->listener);
    http->listener = NULL;
    for (; http->n_hosts > 0; http->n_hosts--) {
        const char *host = http->server->config->hosts.items[http->n_hosts - 1];
        if (puna_str_ends(puna_str_of(host), ".sock")) remove(host);
    }
}

void puna_httpd_run(puna_httpd *http) {
    event_base_dispatch(http->base);
    close_sockets(http);
}

void puna_httpd_free(puna_httpd *http) {
    if (!http) return;
    close_sockets(http);
    while (http->connections) puna_connection_free(http, http->connections);
    struct event *const events[] = {http->wake, http->stop, http->signals[0], http->signals[1]};
    for (size_t i = 0; i < PUNA_COUNT(events); i++)
        if (events[i]) event_free(events[i]);
    if (http->base) event_base_free(http->base);
    puna_tls_free(http->tls);
    puna_free(http);
    libevent_global_shutdown();
}

void puna_httpd_wake(puna_httpd *http) { event_active(http->wake, 0, 0); }

void puna_httpd_stop(puna_httpd *http) { event_active(http->stop, 0, 0); }
