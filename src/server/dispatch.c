/* From a request's headers to a refusal, a file of the web page, or a route. */
#include <event2/buffer.h>
#include <string.h>

#include "server/connection.h"
#include "server/guard.h"
#include "server/pages.h"

static const char page_policy[] = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
                                  "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

static const char *header(const puna_exchange *x, const char *name) {
    return evhttp_find_header(evhttp_request_get_input_headers(x->connection->request), name);
}

static void set_header(const puna_exchange *x, const char *name, const char *value) {
    if (value) evhttp_add_header(evhttp_request_get_output_headers(x->connection->request), name, value);
}

static puna_status check_sender(const puna_httpd *http, puna_exchange *x, puna_error *err) {
    const puna_server_config *config = http->server->config;
    const char *origin = header(x, "Origin"), *host = header(x, "Host");
    struct evhttp_connection *link = evhttp_request_get_connection(x->connection->request);
    if (http->tls && !puna_tls_protects(http->tls, evhttp_connection_get_bufferevent(link)))
        return puna_fail_memory(err);
    if (http->is_private && !puna_guard_allows_host(config, host))
        return puna_fail_with(x, 403, err,
                              "the Host '%.200s' is not a name of this machine; allow it with --cors-origins, or set "
                              "an --api-key",
                              host);
    if (!puna_guard_allows_origin(config, origin, host))
        return puna_fail_with(x, 403, err, "pages from %.200s may not use this server; allow them with --cors-origins",
                              origin);
    set_header(x, "Access-Control-Allow-Origin", origin);
    set_header(x, "Access-Control-Expose-Headers", origin ? "Puna-Ignored" : NULL);
    return PUNA_OK;
}

static void reply_plainly(puna_exchange *x, int status, const char *content_type) {
    x->status = status;
    x->content_type = content_type;
}

static bool send_page_file(puna_exchange *x, const char *path) {
    const puna_server_config *config = x->server->config;
    if (!path[0] && config->has_page) { /* the page's links are relative to the prefix */
        char *folder = puna_format("%s/", config->prefix);
        set_header(x, "Location", folder);
        puna_free(folder);
        reply_plainly(x, 301, "text/plain");
        return true;
    }
    if (!config->has_page || !puna_pages_find(x, path)) return false;
    x->status = 200;
    set_header(x, "Content-Security-Policy", config->page_folder ? NULL : page_policy);
    set_header(x, "Referrer-Policy", "no-referrer");
    return true;
}

static puna_method method_of(enum evhttp_cmd_type method) {
    return method == EVHTTP_REQ_POST ? PUNA_POST : method == EVHTTP_REQ_DELETE ? PUNA_DELETE : PUNA_GET;
}

static puna_status check_route(const puna_httpd *http, puna_exchange *x, bool is_post, puna_error *err) {
    puna_server *server = http->server;
    const puna_route *route = x->route;
    const bool needs_key = !route->needs_no_key || server->config->parent.on_ready;
    if (needs_key && !puna_guard_has_key(server->config, header(x, "Authorization"), header(x, "X-Api-Key")))
        return puna_fail_with(x, 401, err, "Invalid API Key");
    if (!route->handler) return puna_fail_with(x, 501, err, "%s: %s is not implemented", route->path, route->missing);
    const enum evhttp_cmd_type asked = evhttp_request_get_command(x->connection->request);
    if (asked == EVHTTP_REQ_PUT || method_of(asked) != route->method) {
        const char *method = route->method == PUNA_POST ? "POST" : route->method == PUNA_GET ? "GET" : "DELETE";
        set_header(x, "Allow", method);
        return puna_fail_with(x, 405, err, "%s takes %s requests", route->path, method);
    }
    puna_mutex_lock(server->lock);
    const bool is_ready = server->is_ready;
    puna_mutex_unlock(server->lock);
    if (!is_ready) return puna_fail_with(x, 503, err, "Loading model");
    if ((is_post || (server->front && needs_key)) && http->n_connections > PUNA_MAX_OPEN_REQUESTS)
        return puna_fail_with(x, 503, err, "the queue is full with %d requests; try again later",
                              PUNA_MAX_OPEN_REQUESTS);
    return PUNA_OK;
}

/* Unless it fails or leaves a reply, the exchange is for its route's handler. */
static puna_status receive(const puna_httpd *http, puna_exchange *x, puna_error *err) {
    struct evhttp_request *request = x->connection->request;
    const enum evhttp_cmd_type method = evhttp_request_get_command(request);
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *whole = evhttp_uri_get_path(uri), *prefix = http->server->config->prefix;
    if (!whole || !whole[0]) whole = "/";
    const char *path = puna_str_starts(puna_str_of(whole), prefix) ? whole + strlen(prefix) : NULL;
    x->route = path ? puna_route_find(path, method == EVHTTP_REQ_POST) : NULL;
    const puna_front *front = http->server->front;
    if (front && path) x->route = front->route(front->user, path, method_of(method), x->route);
    x->query = evhttp_uri_get_query(uri);
    if (x->route && puna_str_ends(puna_str_of(x->route->path), "/"))
        puna_buf_printf(&x->target, "%s?%s", path + strlen(x->route->path), x->query ? x->query : "");
    set_header(x, "Cache-Control", "no-cache");
    set_header(x, "X-Content-Type-Options", "nosniff");
    set_header(x, "Vary", "Origin");
    PUNA_TRY(check_sender(http, x, err));

    if (method == EVHTTP_REQ_OPTIONS) {
        set_header(x, "Access-Control-Allow-Methods", front ? "GET, POST, DELETE" : "GET, POST");
        set_header(x, "Access-Control-Allow-Headers", header(x, "Access-Control-Request-Headers"));
        reply_plainly(x, 200, "text/plain");
        return PUNA_OK;
    }
    if (x->route) return check_route(http, x, method == EVHTTP_REQ_POST, err);
    if (path && method & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD) && send_page_file(x, path)) return PUNA_OK;
    return puna_fail_with(x, 404, err, "there is no route %.200s", whole);
}

static void pass_to_workers(puna_exchange *x) {
    puna_server *server = x->server;
    struct evbuffer *input = evhttp_request_get_input_buffer(x->connection->request);
    char piece[16384];
    for (int length; (length = evbuffer_remove(input, piece, sizeof piece)) > 0;)
        puna_buf_add(&x->body, piece, (size_t)length);
    if (x->target.length && !x->body.length) puna_buf_add_text(&x->body, "{}"); /* that may say it all */
    x->query = NULL;                                                            /* it goes with the client */
    puna_mutex_lock(server->lock);
    puna_exchanges_push(&server->for_workers, PUNA_LINK_PRODUCER, x);
    puna_condition_wake_all(server->work_came);
    puna_mutex_unlock(server->lock);
}

void puna_httpd_dispatch(struct evhttp_request *request, void *argument) {
    puna_httpd *http = argument;
    puna_exchange *x = puna_connection_open(http, request);
    if (!x) {
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
        return;
    }
    puna_error error;
    if (receive(http, x, &error) != PUNA_OK) puna_reply_error(x, &error);
    if (!x->status && http->server->front) {
        http->server->front->take(x);
        return;
    }
    if (!x->status && x->route->method == PUNA_POST) {
        pass_to_workers(x);
        return;
    }
    if (!x->status) puna_exchange_handle(x);
    puna_exchange_finish(x);
}
