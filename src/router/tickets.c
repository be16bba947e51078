/* Requests that wait for a model, or that a child is answering. */
#include <math.h>

#include "base/system.h"
#include "hub/cached.h"
#include "router/state.h"
#include "server/connection.h"

puna_status puna_ticket_add(puna_router *router, puna_ticket ticket, puna_error *err) {
    puna_ticket **link = &router->tickets;
    while (*link) link = &(*link)->next;
    if (!(*link = puna_malloc(1, sizeof **link))) return puna_fail_memory(err);
    **link = ticket;
    ticket.exchange->is_held = true;
    puna_router_wake(router);
    return PUNA_OK;
}

puna_demands puna_tickets_for(const puna_router *router, const puna_entry *entry) {
    puna_demands demands = {0};
    for (const puna_ticket *t = router->tickets; t; t = t->next) {
        if (t->entry != entry) continue;
        demands.all++;
        demands.running += t->call != NULL;
        if (t->call || t->is_answered) continue;
        demands.needs_header |= t->kind != PUNA_TICKET_DELETE;
        demands.needs_weights |= t->kind == PUNA_TICKET_FORWARD || t->kind == PUNA_TICKET_PROPS;
    }
    return demands;
}

/* ---- Replies ---- */

static void answer(puna_ticket *t, json_t *reply) {
    if (t->exchange->is_stream)
        puna_stream_add(t->exchange, reply);
    else
        puna_reply(t->exchange, reply);
    t->is_answered = true;
}

static void refuse(puna_ticket *t, int status, const puna_error *error) {
    t->exchange->error_status = status;
    puna_reply_error(t->exchange, error);
    t->is_answered = true;
}

static void stream(puna_exchange *x, json_t *event) {
    puna_stream_add(x, event);
    puna_exchange_flush(x);
    puna_exchanges_send(x->server);
}

void puna_tickets_announce(const puna_router *router, const char *model, const char *event, json_t *data) {
    for (const puna_ticket *t = router->tickets; t; t = t->next)
        if (t->kind == PUNA_TICKET_WATCH)
            stream(t->exchange, json_pack("{s:s, s:s, s:O*}", "model", model, "event", event, "data", data));
    json_decref(data);
}

/* Ollama's clients keep a bar for each digest. */
void puna_tickets_report_download(const puna_router *router, const puna_entry *entry, const json_t *progress) {
    json_t *file = puna_field(progress, "what");
    for (const puna_ticket *t = router->tickets; t; t = t->next)
        if (t->kind == PUNA_TICKET_PULL && t->entry == entry && t->exchange->is_stream && !t->is_answered)
            stream(t->exchange,
                   json_pack("{s:s+, s:O, s:O, s:O}", "status", "pulling ", json_string_value(file), "digest", file,
                             "total", puna_field(progress, "total"), "completed", puna_field(progress, "done")));
}

void puna_tickets_conclude(puna_router *router, const puna_entry *entry, const puna_error *failure) {
    for (puna_ticket *t = router->tickets; t; t = t->next) {
        if (t->entry != entry || t->call || t->is_answered || t->kind == PUNA_TICKET_DELETE) continue;
        if (failure)
            refuse(t, 500, failure);
        else
            answer(t, json_pack("{s:s}", "status", "success"));
    }
    puna_router_wake(router);
}

/* ---- Each kind's turn ---- */

static void end_call(puna_ticket *t) {
    t->entry->is_suspect |= !t->call->is_whole || t->call->status == 500;
    t->is_answered = true;
    if (t->call->is_whole) return;
    puna_error error;
    puna_error_set(&error, PUNA_ERR_IO, "%.200s stopped before its reply was complete; see the server's log",
                   t->entry->id);
    refuse(t, 500, &error);
}

static void forward(const puna_router *router, puna_ticket *t) {
    puna_entry *entry = t->entry;
    const bool is_going = (entry->is_leaving || entry->is_yielding) && !entry->is_fresh;
    const bool is_quick = t->exchange->route->method == PUNA_GET;
    if (entry->stage != PUNA_LIFE_LOADED || entry->is_suspect || (is_going && !is_quick)) return;
    if (!isnan(t->keep_alive)) entry->keep_alive = t->keep_alive;
    entry->used_ns = puna_now_ns();
    t->exchange->ping_seconds = 0; /* the child's pings come through */
    t->call = puna_call_start(&entry->address, t->exchange, router->news);
    if (!t->call) refuse(t, 500, &(puna_error){PUNA_ERR_MEMORY, "out of memory"});
}

static void answer_props(puna_ticket *t) {
    json_t *props = puna_field(t->entry->about, "/props");
    if (!props || (t->entry->stage != PUNA_LIFE_LOADED && !t->entry->is_asleep)) return;
    json_object_set_new(props, "is_sleeping", json_boolean(t->entry->is_asleep));
    answer(t, json_incref(props));
}

static void delete_model(puna_router *router, puna_ticket *t) {
    puna_entry *entry = t->entry;
    entry->is_asked_for = false;
    entry->is_leaving = entry->child;
    if (entry->child) return;
    puna_error error;
    if (puna_hub_remove(entry->id, &error) != PUNA_OK || puna_entries_scan(router, &error) != PUNA_OK) {
        refuse(t, 500, &error);
        return;
    }
    puna_log(&router->server.reporter, PUNA_LOG_INFO, "removed %s", entry->id);
    puna_tickets_announce(router, entry->id, "model_remove", NULL);
    answer(t, json_pack("{s:b}", "success", true));
}

static void advance(puna_router *router, puna_ticket *t) {
    if (t->kind == PUNA_TICKET_WATCH || t->kind == PUNA_TICKET_PULL) return;
    json_t *shown = puna_field(t->entry->about, "/api/show");
    if (t->call) {
        if (t->call->has_ended) end_call(t);
    } else if (!t->entry->offer) {
        refuse(t, 404, &(puna_error){PUNA_ERR_ARGUMENT, "the model is no longer offered"});
    } else if (t->kind == PUNA_TICKET_FORWARD) {
        forward(router, t);
    } else if (t->kind == PUNA_TICKET_PROPS) {
        answer_props(t);
    } else if (t->kind == PUNA_TICKET_DELETE) {
        delete_model(router, t);
    } else if (shown) {
        answer(t, json_incref(shown));
    }
}

void puna_tickets_advance(puna_router *router) {
    for (puna_ticket **link = &router->tickets, *t; (t = *link);) {
        const bool has_client = t->exchange->connection->request;
        if (has_client && !t->is_answered) advance(router, t);
        if (has_client && !t->is_answered) {
            link = &t->next;
            continue;
        }
        *link = t->next;
        if (t->call) t->entry->used_ns = puna_now_ns();
        puna_exchange_finish(t->exchange);
        while (puna_connection_send_next(router->server.http)) continue;
        puna_call_free(t->call);
        puna_free(t);
    }
}
