#include "server/connection.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>

static struct bufferevent *channel_of(const puna_connection *c) {
    return evhttp_connection_get_bufferevent(evhttp_request_get_connection(c->request));
}

static void on_close(struct evhttp_connection *link, void *argument) {
    (void)link;
    puna_connection *c = argument;
    puna_server *server = c->exchange->server;
    /* After an error libevent detaches an unanswered request, and leaves it to us. */
    if (!evhttp_request_get_connection(c->request)) evhttp_request_free(c->request);
    c->request = NULL;
    puna_mutex_lock(server->lock);
    c->exchange->client_left = server->has_departures = true;
    puna_mutex_unlock(server->lock);
    if (server->front) server->front->on_departure(server->front->user);
}

/* libevent stops reading while a request is answered, and so would miss a disconnect. Its read callback must not run
 * in that state; a pipelined request waits in the buffer. */
static void watch(puna_connection *c, bool is_on) {
    struct bufferevent *channel = channel_of(c);
    const struct timeval limit = {c->exchange->server->config->timeout_seconds, 0};
    const struct timeval *timeout = limit.tv_sec ? &limit : NULL;
    evhttp_connection_set_closecb(evhttp_request_get_connection(c->request), is_on ? on_close : NULL, c);
    bufferevent_data_cb on_write;
    bufferevent_event_cb on_event;
    void *argument;
    bufferevent_getcb(channel, NULL, &on_write, &on_event, &argument);
    bufferevent_setcb(channel, NULL, on_write, on_event, argument);
    if (!is_on) bufferevent_disable(channel, EV_READ);
    bufferevent_setwatermark(channel, EV_READ, 0, is_on ? PUNA_MAX_HEADER_BYTES : 0);
    bufferevent_set_timeouts(channel, is_on ? NULL : timeout, timeout);
    if (is_on) bufferevent_enable(channel, EV_READ);
}

static void hang_up(const puna_connection *c) { evhttp_connection_free(evhttp_request_get_connection(c->request)); }

/* Leaves the bytes in the request's own buffer, or drops the client. */
static bool stage(const puna_connection *c, puna_str bytes) {
    const bool is_slow = evbuffer_get_length(bufferevent_get_output(channel_of(c))) > PUNA_MAX_BACKLOG_BYTES;
    if (is_slow) puna_log(&c->exchange->server->reporter, PUNA_LOG_WARNING, "dropped a client that stopped reading");
    if (!is_slow && evbuffer_add(evhttp_request_get_output_buffer(c->request), bytes.data, bytes.length) == 0)
        return true;
    hang_up(c);
    return false;
}

static void send_chunk(const puna_connection *c, puna_str bytes) {
    if (!stage(c, bytes)) return;
    evhttp_send_reply_chunk(c->request, evhttp_request_get_output_buffer(c->request));
    const struct timeval interval = {c->exchange->ping_seconds, 0};
    if (interval.tv_sec > 0 && c->exchange->route->style != PUNA_STYLE_OLLAMA) event_add(c->ping, &interval);
}

static void on_ping(evutil_socket_t unused, short what, void *argument) {
    (void)unused, (void)what;
    const puna_connection *c = argument;
    if (c->request) send_chunk(c, puna_str_of(":\n\n"));
}

puna_exchange *puna_connection_open(puna_httpd *http, struct evhttp_request *request) {
    puna_exchange *x = puna_calloc(1, sizeof *x);
    puna_connection *c = puna_malloc(1, sizeof *c);
    struct event *ping = x && c ? evtimer_new(http->base, on_ping, c) : NULL;
    if (!ping) {
        puna_free(x);
        puna_free(c);
        return NULL;
    }
    *x = (puna_exchange){.server = http->server, .ping_seconds = http->server->config->ping_seconds, .connection = c};
    *c = (puna_connection){.exchange = x, .request = request, .ping = ping, .next = http->connections};
    if (c->next) c->next->previous = c;
    http->connections = c;
    http->n_connections++;
    watch(c, true);
    return x;
}

void puna_connection_free(puna_httpd *http, puna_connection *connection) {
    *(connection->previous ? &connection->previous->next : &http->connections) = connection->next;
    if (connection->next) connection->next->previous = connection->previous;
    http->n_connections--;
    event_free(connection->ping);
    puna_exchange_free(connection->exchange);
    puna_free(connection);
}

static void begin(puna_connection *c) {
    const puna_exchange *x = c->exchange;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(c->request);
    c->has_begun = true;
    evhttp_add_header(headers, "Content-Type", x->content_type);
    if (x->ignored.length) evhttp_add_header(headers, "Puna-Ignored", x->ignored.data);
    if (x->status == 401) evhttp_add_header(headers, "WWW-Authenticate", "Bearer");
    if (x->status == 503) evhttp_add_header(headers, "Retry-After", "1");
    if (!x->is_stream) return;
    evhttp_add_header(headers, "X-Accel-Buffering", "no"); /* for nginx */
    /* HTTP/1.0 has no chunks, so only closing ends a stream; libevent would keep this promise with a length of 0. */
    struct evkeyvalq *asked = evhttp_request_get_input_headers(c->request);
    const char *wish = evhttp_find_header(asked, "Connection");
    if (wish && puna_str_is_nocase(puna_str_of(wish), "keep-alive")) evhttp_remove_header(asked, "Connection");
    evhttp_send_reply_start(c->request, x->status, NULL);
}

static _Thread_local bufferevent_data_cb libevent_on_write; /* a private function of libevent's; always the same */

static void on_write_when_drained(struct bufferevent *channel, void *argument) {
    if (evbuffer_get_length(bufferevent_get_output(channel)) == 0) libevent_on_write(channel, argument);
}

/* Over TLS, news of an earlier write can arrive after the last bytes are queued. libevent would take the reply as sent,
 * and stop writing. */
static void ignore_stale_writes(struct bufferevent *channel) {
    bufferevent_data_cb on_read, on_write;
    bufferevent_event_cb on_event;
    void *argument;
    bufferevent_getcb(channel, &on_read, &on_write, &on_event, &argument);
    if (!on_write || on_write == on_write_when_drained) return;
    libevent_on_write = on_write;
    bufferevent_setcb(channel, on_read, on_write_when_drained, on_event, argument);
}

static void deliver(puna_connection *c, puna_str bytes, bool is_last) {
    const puna_exchange *x = c->exchange;
    if (!c->has_begun) begin(c);
    if (x->is_stream)
        send_chunk(c, bytes);
    else if (evhttp_request_get_command(c->request) != EVHTTP_REQ_HEAD)
        stage(c, bytes);
    if (!is_last || !c->request) return;
    watch(c, false);
    struct bufferevent *channel = channel_of(c);
    bufferevent_incref(channel); /* the reply's end may close the connection */
    if (x->is_stream)
        evhttp_send_reply_end(c->request);
    else
        evhttp_send_reply(c->request, x->status, NULL, NULL);
    ignore_stale_writes(channel);
    bufferevent_decref(channel);
}

bool puna_connection_send_next(puna_httpd *http) {
    puna_server *server = http->server;
    puna_mutex_lock(server->lock);
    puna_exchange *x = puna_exchanges_pop(&server->for_sending, PUNA_LINK_SENDER);
    puna_buf bytes = x ? x->outbox : (puna_buf){0};
    const bool is_last = x && x->is_finished;
    server->is_sender_woken = x;
    if (x) {
        x->outbox = (puna_buf){0};
        x->is_queued = false;
    }
    puna_mutex_unlock(server->lock);
    if (!x) return false;

    puna_connection *c = x->connection;
    if (c->request && bytes.failed) hang_up(c);
    if (c->request) deliver(c, puna_buf_str(&bytes), is_last);
    puna_buf_free(&bytes);
    if (is_last) puna_connection_free(http, c);
    return true;
}
