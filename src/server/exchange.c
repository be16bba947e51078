#include "server/form.h"
#include "server/http.h"
#include "server/job.h"

void puna_exchanges_push(puna_exchanges *queue, puna_link link, puna_exchange *x) {
    x->next[link] = NULL;
    *(queue->first ? &queue->last->next[link] : &queue->first) = x;
    queue->last = x;
}

puna_exchange *puna_exchanges_pop(puna_exchanges *queue, puna_link link) {
    puna_exchange *x = queue->first;
    if (x) queue->first = x->next[link];
    return x;
}

static puna_style style_of(const puna_exchange *x) { return x->route ? x->route->style : PUNA_STYLE_EVENTS; }

puna_buf *puna_reply_begin(puna_exchange *x) {
    x->status = 200;
    x->content_type = "application/json; charset=utf-8";
    return &x->pending;
}

puna_status puna_reply(puna_exchange *x, json_t *value) {
    puna_value_write(value, puna_reply_begin(x));
    json_decref(value);
    return PUNA_OK;
}

void puna_stream_begin(puna_exchange *x) {
    x->status = 200;
    x->content_type = style_of(x) == PUNA_STYLE_OLLAMA ? "application/x-ndjson" : "text/event-stream";
    x->is_stream = true;
}

static void add_event(puna_exchange *x, const char *name, json_t *event) {
    const bool is_line = style_of(x) == PUNA_STYLE_OLLAMA;
    if (name) puna_buf_printf(&x->pending, "event: %s\n", name);
    if (!is_line) puna_buf_add_text(&x->pending, "data: ");
    puna_value_write(event, &x->pending);
    puna_buf_add_text(&x->pending, is_line ? "\n" : "\n\n");
    json_decref(event);
}

void puna_stream_add(puna_exchange *x, json_t *event) {
    const bool is_named = style_of(x) == PUNA_STYLE_RESPONSES || style_of(x) == PUNA_STYLE_ANTHROPIC;
    add_event(x, is_named ? json_string_value(json_object_get(event, "type")) : NULL, event);
}

const char *puna_error_type(int status) {
    switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 500: return "server_error";
    case 501: return "not_supported_error";
    case 503: return "unavailable_error";
    default: return "invalid_request_error";
    }
}

static json_t *describe_error(const puna_exchange *x, int status, const char *message) {
    json_t *text = puna_value_text(puna_str_of(message));
    if (style_of(x) == PUNA_STYLE_OLLAMA) return text;
    json_t *error = json_pack("{s:i, s:o, s:s}", "code", status, "message", text, "type",
                              x->prompt_too_long ? "exceed_context_size_error" : puna_error_type(status));
    if (x->prompt_too_long) {
        puna_put(&error, "n_prompt_tokens", json_integer((json_int_t)x->prompt_too_long));
        puna_put(&error, "n_ctx", json_integer(x->server->context));
    }
    return error;
}

void puna_reply_error(puna_exchange *x, const puna_error *error) {
    const bool is_ours = error->status == PUNA_ERR_MEMORY || error->status == PUNA_ERR_DEVICE;
    const int status = x->error_status ? x->error_status : is_ours ? 500 : 400;
    json_t *described = describe_error(x, status, error->message);
    if (x->is_stream && style_of(x) == PUNA_STYLE_ANTHROPIC) {
        add_event(x, "error", described);
    } else if (x->is_stream) {
        add_event(x, NULL, json_pack("{s:o}", "error", described));
    } else {
        puna_buf_free(&x->pending);
        puna_reply(x, json_pack("{s:o}", "error", described));
        x->status = status;
    }
}

void puna_note_ignored(puna_exchange *x, const char *name) {
    puna_buf_printf(&x->ignored, "%s%s", x->ignored.length ? ", " : "", name);
}

void puna_note_ignored_among(puna_exchange *x, const json_t *object, const char *const *keys) {
    for (; *keys; keys++)
        if (puna_field(object, *keys)) puna_note_ignored(x, *keys);
}

void puna_exchange_handle(puna_exchange *x) {
    puna_error error;
    json_t *body = NULL;
    puna_status status = x->route->takes_form            ? puna_form_parse(puna_buf_str(&x->body), &body, &error)
                         : x->route->method == PUNA_POST ? puna_body_parse(&x->body, &body, &error)
                                                         : PUNA_OK;
    if (x->route->takes_list && json_is_array(body)) status = PUNA_OK;
    puna_buf_free(&x->body);
    if (status == PUNA_OK) status = x->route->handler(x, body, &error);
    json_decref(body);
    if (status == PUNA_OK) return;
    puna_job_free(x->job);
    x->job = NULL;
    puna_reply_error(x, &error);
}

void puna_exchanges_send(puna_server *server) {
    puna_mutex_lock(server->lock);
    const bool must_wake = server->for_sending.first && !server->is_sender_woken;
    server->is_sender_woken |= must_wake;
    puna_mutex_unlock(server->lock);
    if (must_wake) puna_httpd_wake(server->http);
}

static void publish(puna_exchange *x, bool is_last) {
    puna_server *server = x->server;
    puna_mutex_lock(server->lock);
    if (x->outbox.data || x->outbox.failed) {
        puna_buf_add(&x->outbox, x->pending.data, x->pending.length);
        x->outbox.failed |= x->pending.failed;
        puna_buf_free(&x->pending);
    } else {
        x->outbox = x->pending;
        x->pending = (puna_buf){0};
    }
    x->is_finished = is_last;
    if (!x->is_queued) puna_exchanges_push(&server->for_sending, PUNA_LINK_SENDER, x);
    x->is_queued = true;
    puna_mutex_unlock(server->lock);
}

void puna_exchange_flush(puna_exchange *x) { publish(x, false); }

void puna_exchange_finish(puna_exchange *x) {
    puna_server *server = x->server;
    publish(x, true);
    puna_exchanges_send(server);
}

void puna_exchange_free(puna_exchange *x) {
    puna_job_free(x->job);
    if (x->media_bytes) {
        puna_mutex_lock(x->server->lock);
        x->server->media_bytes -= x->media_bytes;
        puna_mutex_unlock(x->server->lock);
    }
    puna_buf_free(&x->body);
    puna_buf_free(&x->pending);
    puna_buf_free(&x->ignored);
    puna_buf_free(&x->hurried_id);
    puna_buf_free(&x->target);
    puna_free(x->slot_order);
    puna_buf_free(&x->outbox);
    puna_free(x);
}
