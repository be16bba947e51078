#include "router/call.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdio.h>
#include <string.h>

#include "server/connection.h"

/* libevent's client has no way to wait for ever, and by default gives up within a minute. */
enum { PATIENCE_SECONDS = 365 * 24 * 3600 };

static int on_headers(struct evhttp_request *reply, void *argument) {
    puna_call *call = argument;
    puna_exchange *x = call->client;
    call->status = evhttp_request_get_response_code(reply);
    if (!x) return 0;
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(reply);
    const char *type = evhttp_find_header(headers, "Content-Type");
    const char *ignored = evhttp_find_header(headers, "Puna-Ignored");
    snprintf(call->content_type, sizeof call->content_type, "%s", type ? type : "application/octet-stream");
    if (ignored) puna_note_ignored(x, ignored);
    x->status = call->status;
    x->content_type = call->content_type;
    x->is_stream = evhttp_find_header(headers, "Transfer-Encoding");
    if (!x->is_stream) return 0;
    puna_exchange_flush(x);
    puna_exchanges_send(x->server);
    return 0;
}

/* A chunk comes whole, and holds whole events. */
static void on_data(struct evhttp_request *reply, void *argument) {
    puna_call *call = argument;
    puna_exchange *x = call->client;
    struct evbuffer *input = evhttp_request_get_input_buffer(reply);
    const unsigned char *bytes = evbuffer_pullup(input, -1);
    if (bytes) puna_buf_add(x ? &x->pending : &call->body, bytes, evbuffer_get_length(input));
    if (!x || !x->is_stream) return;
    puna_exchange_flush(x);
    puna_exchanges_send(x->server);
}

static void on_end(struct evhttp_request *reply, void *argument) {
    puna_call *call = argument;
    call->has_ended = true;
    call->is_whole = reply && evhttp_request_get_response_code(reply) != 0;
    event_active(call->news, 0, 0);
}

static bool send_request(puna_call *call, const puna_address *address) {
    struct evhttp_request *request = evhttp_request_new(on_end, call);
    if (!request) return false;
    evhttp_request_set_header_cb(request, on_headers);
    evhttp_request_set_chunked_cb(request, on_data);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Host", "127.0.0.1");
    evhttp_add_header(headers, "Connection", "close");
    evhttp_add_header(headers, "X-Api-Key", address->key);
    const puna_exchange *x = call->client;
    if (!x) return evhttp_make_request(call->link, request, EVHTTP_REQ_GET, "/health") == 0;

    struct evhttp_request *asked = x->connection->request;
    const char *type = evhttp_find_header(evhttp_request_get_input_headers(asked), "Content-Type");
    if (type) evhttp_add_header(headers, "Content-Type", type);
    const bool is_post = x->route->method == PUNA_POST;
    if (is_post) evbuffer_add_buffer(evhttp_request_get_output_buffer(request), evhttp_request_get_input_buffer(asked));
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(asked)) + strlen(x->server->config->prefix);
    char *target = puna_format("%s%s%s", path, x->query ? "?" : "", x->query ? x->query : "");
    if (!target) evhttp_request_free(request);
    const bool is_sent =
        target && evhttp_make_request(call->link, request, is_post ? EVHTTP_REQ_POST : EVHTTP_REQ_GET, target) == 0;
    puna_free(target);
    return is_sent;
}

puna_call *puna_call_start(const puna_address *address, puna_exchange *client, struct event *news) {
    puna_call *call = puna_malloc(1, sizeof *call);
    if (!call) return NULL;
    *call = (puna_call){
        .link = evhttp_connection_base_new(event_get_base(news), NULL, "127.0.0.1", (uint16_t)address->port),
        .news = news,
        .client = client};
    if (call->link) evhttp_connection_set_timeout(call->link, PATIENCE_SECONDS);
    if (!call->link || !send_request(call, address)) {
        puna_call_free(call);
        return NULL;
    }
    /* A later child would inherit the socket, and keep it open after the client had left. */
    const evutil_socket_t socket = bufferevent_getfd(evhttp_connection_get_bufferevent(call->link));
    if (socket >= 0) evutil_make_socket_closeonexec(socket);
    return call;
}

void puna_call_free(puna_call *call) {
    if (!call) return;
    if (call->link) evhttp_connection_free(call->link);
    puna_buf_free(&call->body);
    puna_free(call);
}
