/* The routes that the router answers, and choosing a model for all the others. */
#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "router/peek.h"
#include "router/state.h"
#include "server/connection.h"
#include "server/guard.h"
#include "server/routes.h"

enum { LONGEST_OWN_BODY = 64 << 10, MOST_DOWNLOADS = 4 };

/* A handler's `body` has the fields of the query too, as strings, where the body itself lacks them. */

static bool says(const json_t *body, const char *key, const char *word, const char *digit) {
    return puna_field_equals(body, key, word) || puna_field_equals(body, key, digit);
}

static puna_status succeed(puna_exchange *x) {
    puna_router_wake(puna_router_of(x));
    return puna_reply(x, json_pack("{s:b}", "success", true));
}

static puna_status read_name(const json_t *body, puna_str *name, puna_error *err) {
    const char *key = puna_field(body, "model") ? "model" : "name"; /* older clients of Ollama send the second */
    PUNA_TRY(puna_field_expect(body, key, JSON_STRING, err));
    *name = puna_field_text(body, key);
    if (name->length) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "model name is missing from the request; put \"model\" in a JSON body, or ?model= in the address");
}

static puna_status find_model(puna_exchange *x, const json_t *body, puna_entry **out, puna_error *err) {
    const puna_router *router = puna_router_of(x);
    *out = router->entries;
    if (router->config->is_single) return PUNA_OK;
    puna_str name;
    PUNA_TRY(read_name(body, &name, err));
    if ((*out = puna_entry_named(router, name))) return PUNA_OK;
    const bool is_ollama = x->route->style == PUNA_STYLE_OLLAMA;
    return puna_fail_with(x, is_ollama ? 404 : 400, err, "model '%.*s' not found; %s lists those on offer",
                          PUNA_STR_ARG(name), is_ollama ? "/api/tags" : "/models");
}

/* ---- Requests for a model ---- */

static puna_status wait_for_model(puna_ticket ticket, const json_t *body, puna_error *err) {
    puna_router *router = puna_router_of(ticket.exchange);
    const puna_entry *entry = ticket.entry;
    const bool may_load =
        puna_field(body, "autoload") ? says(body, "autoload", "true", "1") : router->config->autoloads;
    const bool is_there = strcmp(puna_entry_status(entry), "unloaded") != 0 && !entry->is_leaving;
    if (may_load || is_there || router->config->is_single) return puna_ticket_add(router, ticket, err);
    return puna_fail(err, PUNA_ERR_ARGUMENT, "model is not loaded; POST /models/load loads '%.200s'", entry->id);
}

/* Its requests that have begun, or that wait for its load, still get their answers. */
static void let_go(puna_router *router, puna_entry *entry) {
    entry->is_asked_for = false;
    entry->is_asleep &= router->config->is_single;
    entry->is_leaving = entry->child;
    puna_router_wake(router);
}

/* Ollama's way to unload: nothing to answer, and a keep_alive of 0. */
static puna_status unload_for_ollama(puna_exchange *x, puna_entry *entry, const json_t *body) {
    let_go(puna_router_of(x), entry);
    json_t *reply = json_pack("{s:O?, s:o, s:b, s:s}", "model", puna_field(body, "model"), "created_at",
                              puna_ollama_time(time(NULL)), "done", true, "done_reason", "unload");
    if (x->route->handler == puna_ollama_chat)
        puna_put(&reply, "message", puna_part_message("assistant", json_string("")));
    else
        puna_put(&reply, "response", json_string(""));
    puna_reply(x, reply);
    puna_buf_add_text(&x->pending, "\n");
    return PUNA_OK;
}

static puna_status pass_on(puna_exchange *x, const json_t *body, bool has_input, puna_error *err) {
    puna_ticket ticket = {.kind = PUNA_TICKET_FORWARD, .exchange = x, .keep_alive = NAN};
    PUNA_TRY(find_model(x, body, &ticket.entry, err));
    const json_t *keep_alive = x->route->style == PUNA_STYLE_OLLAMA ? puna_field(body, "keep_alive") : NULL;
    if (keep_alive) PUNA_TRY(puna_keep_alive_read(keep_alive, &ticket.keep_alive, err));
    const bool writes = x->route->handler == puna_ollama_chat || x->route->handler == puna_ollama_generate;
    if (writes && !has_input && ticket.keep_alive == 0) return unload_for_ollama(x, ticket.entry, body);
    return wait_for_model(ticket, body, err);
}

/* ---- Describing ---- */

static puna_status check_started(puna_exchange *x, puna_error *err) {
    const puna_router *router = puna_router_of(x);
    return router->config->is_single && !router->has_loaded ? puna_fail_with(x, 503, err, "Loading model") : PUNA_OK;
}

static puna_status health(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    return puna_reply(x, json_pack("{s:s}", "status", "ok"));
}

static puna_status props(puna_exchange *x, json_t *body, puna_error *err) {
    const puna_router_config *config = puna_router_of(x)->config;
    if (!config->is_single && !puna_field_text(body, "model").length)
        return puna_reply(x,
                          json_pack("{s:s, s:i, s:b, s:s, s:s, s:{s:{}, s:i}, s:o}", "role", "router", "max_instances",
                                    config->most_loaded, "models_autoload", config->autoloads, "model_alias",
                                    "llama-server", "model_path", "none", "default_generation_settings", "params",
                                    "n_ctx", 0, "build_info", puna_part_build(x->server)));
    puna_ticket ticket = {.kind = PUNA_TICKET_PROPS, .exchange = x};
    PUNA_TRY(find_model(x, body, &ticket.entry, err));
    return wait_for_model(ticket, body, err);
}

static puna_status show(puna_exchange *x, json_t *body, puna_error *err) {
    puna_ticket ticket = {.kind = PUNA_TICKET_SHOW, .exchange = x};
    PUNA_TRY(find_model(x, body, &ticket.entry, err));
    return puna_ticket_add(puna_router_of(x), ticket, err);
}

static puna_status models(puna_exchange *x, json_t *body, puna_error *err) {
    puna_router *router = puna_router_of(x);
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(x->connection->request);
    const bool has_key = puna_guard_has_key(x->server->config, evhttp_find_header(headers, "Authorization"),
                                            evhttp_find_header(headers, "X-Api-Key"));
    if (says(body, "reload", "true", "1")) {
        if (!has_key) return puna_fail_with(x, 401, err, "Invalid API Key");
        x->error_status = 500;
        PUNA_TRY(puna_entries_scan(router, err));
        puna_tickets_announce(router, "*", "models_reload", NULL);
    }
    return puna_reply(x, puna_list_models(router, has_key));
}

static puna_status tags(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    return puna_reply(x, puna_list_tags(puna_router_of(x), strcmp(x->route->path, "/api/ps") == 0));
}

static puna_status begin_stream(puna_ticket ticket, json_t *first, puna_error *err) {
    puna_exchange *x = ticket.exchange;
    const puna_status status = puna_ticket_add(puna_router_of(x), ticket, err);
    if (status == PUNA_OK) {
        puna_stream_begin(x);
        if (first) puna_stream_add(x, json_incref(first));
        puna_exchange_flush(x);
        puna_exchanges_send(x->server);
    }
    json_decref(first);
    return status;
}

static puna_status watch(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body;
    return begin_stream((puna_ticket){.kind = PUNA_TICKET_WATCH, .exchange = x}, NULL, err);
}

/* ---- Managing ---- */

static puna_entry *find_download(const puna_router *router, puna_str name, size_t *count) {
    puna_entry *found = NULL;
    *count = 0;
    for (puna_entry *entry = router->entries; entry; entry = entry->next) {
        if (!entry->is_download || entry->stage == PUNA_LIFE_STOPPING) continue;
        ++*count;
        if (puna_str_is(puna_plain_name(name), entry->id)) found = entry;
    }
    return found;
}

static puna_status load(puna_exchange *x, json_t *body, puna_error *err) {
    puna_entry *entry;
    PUNA_TRY(find_model(x, body, &entry, err));
    if (entry->stage == PUNA_LIFE_LOADED && !entry->is_leaving)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "model is already running");
    entry->is_asked_for = true;
    entry->failure = (puna_error){0};
    return succeed(x);
}

static puna_status unload(puna_exchange *x, json_t *body, puna_error *err) {
    puna_router *router = puna_router_of(x);
    puna_entry *entry = find_download(router, puna_field_text(body, "model"), &(size_t){0});
    if (entry) puna_tickets_conclude(router, entry, &(puna_error){PUNA_ERR_CANCELLED, "the download was cancelled"});
    if (!entry) PUNA_TRY(find_model(x, body, &entry, err));
    if (strcmp(puna_entry_status(entry), "unloaded") == 0)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "model is not running");
    let_go(router, entry);
    return succeed(x);
}

static puna_status check_may_manage(puna_exchange *x, puna_error *err) {
    if (puna_router_of(x)->config->may_manage) return PUNA_OK;
    return puna_fail_with(x, 403, err, "downloading and deleting models is off; start the server with --models-manage");
}

/* The child checks the name further. Nothing but the operator's hub is ever asked. */
static bool is_repository(puna_str name) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:";
    size_t slashes = 0;
    for (size_t i = 0; i < name.length; i++) {
        slashes += name.data[i] == '/';
        if (name.data[i] != '/' && !(name.data[i] && strchr(letters, name.data[i]))) return false;
    }
    return slashes == 1 && name.data[0] != '/' && name.data[0] != '.';
}

static puna_status add_download(puna_exchange *x, const json_t *body, puna_entry **out, puna_error *err) {
    puna_router *router = puna_router_of(x);
    puna_str name;
    size_t count;
    PUNA_TRY(check_may_manage(x, err));
    PUNA_TRY(read_name(body, &name, err));
    if (!is_repository(puna_plain_name(name)))
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "'%.*s' is not a model on the Hugging Face hub; write hf.co/USER/REPO[:QUANT]",
                         PUNA_STR_ARG(name));
    if ((*out = find_download(router, name, &count))) return PUNA_OK;
    if (count >= MOST_DOWNLOADS)
        return puna_fail_with(x, 503, err, "%zu downloads are running; try again later", count);
    if (!(*out = puna_entry_add(router, puna_plain_name(name)))) return puna_fail_memory(err);
    (*out)->is_download = true;
    (*out)->progress = json_object();
    return PUNA_OK;
}

static puna_status download(puna_exchange *x, json_t *body, puna_error *err) {
    puna_entry *entry;
    PUNA_TRY(add_download(x, body, &entry, err));
    entry->is_asked_for = true;
    return succeed(x);
}

static puna_status pull(puna_exchange *x, json_t *body, puna_error *err) {
    puna_ticket ticket = {.kind = PUNA_TICKET_PULL, .exchange = x};
    bool streams = true;
    PUNA_TRY(puna_field_flag(body, "stream", &streams, err));
    PUNA_TRY(add_download(x, body, &ticket.entry, err));
    if (!streams) return puna_ticket_add(puna_router_of(x), ticket, err);
    return begin_stream(ticket, json_pack("{s:s}", "status", "pulling manifest"), err);
}

static puna_status remove_model(puna_exchange *x, json_t *body, puna_error *err) {
    puna_ticket ticket = {.kind = PUNA_TICKET_DELETE, .exchange = x};
    PUNA_TRY(check_may_manage(x, err));
    PUNA_TRY(find_model(x, body, &ticket.entry, err));
    if (puna_field_equals(ticket.entry->offer, "source", "cache"))
        return puna_ticket_add(puna_router_of(x), ticket, err);
    return puna_fail(err, PUNA_ERR_ARGUMENT, "only downloaded models can be deleted, and '%.200s' is not one",
                     ticket.entry->id);
}

/* ---- Dispatch ---- */

#define OLLAMA .style = PUNA_STYLE_OLLAMA

enum { ROUTES_OF_ONE_MODEL = 9 }; /* the first so many */

static const puna_route routes[] = {
    {"/health", PUNA_GET, health, .needs_no_key = true},
    {"/v1/health", PUNA_GET, health, .needs_no_key = true},
    {"/models", PUNA_GET, models, .needs_no_key = true},
    {"/v1/models", PUNA_GET, models, .needs_no_key = true},
    {"/props", PUNA_GET, props},
    {"/api/tags", PUNA_GET, tags, OLLAMA, .needs_no_key = true},
    {"/api/ps", PUNA_GET, tags, OLLAMA},
    {"/api/show", PUNA_POST, show, OLLAMA},
    {"/api/version", PUNA_GET, puna_ollama_version, OLLAMA},

    {"/models/sse", PUNA_GET, watch},
    {"/models/load", PUNA_POST, load},
    {"/models/unload", PUNA_POST, unload},
    {"/models", PUNA_POST, download},
    {"/models", PUNA_DELETE, remove_model},
    {"/api/pull", PUNA_POST, pull, OLLAMA},
    {"/api/delete", PUNA_DELETE, remove_model, OLLAMA},
};

const puna_route *puna_router_route(void *user, const char *path, puna_method method, const puna_route *usual) {
    const puna_router *router = user;
    const size_t count = router->config->is_single ? ROUTES_OF_ONE_MODEL : PUNA_COUNT(routes);
    const puna_route *found = usual;
    for (const puna_route *route = routes; route < routes + count; route++) {
        if (strcmp(path, route->path) != 0) continue;
        if (route->method == method) return route;
        if (route >= routes + ROUTES_OF_ONE_MODEL) found = route; /* for the 405 */
    }
    return found;
}

static bool is_own(const puna_route *route) {
    for (size_t i = 0; i < PUNA_COUNT(routes); i++)
        if (route == &routes[i]) return true;
    return false;
}

static void add_query(const char *query, json_t *fields) {
    static const char *const keys[] = {"model", "autoload", "reload"};
    struct evkeyvalq pairs;
    if (!query || evhttp_parse_query_str(query, &pairs) != 0) return;
    for (size_t i = 0; i < PUNA_COUNT(keys); i++) {
        const char *value = evhttp_find_header(&pairs, keys[i]);
        if (value && !puna_field(fields, keys[i]))
            json_object_set_new(fields, keys[i], puna_value_text(puna_str_of(value)));
    }
    evhttp_clear_headers(&pairs);
}

static puna_status answer(puna_exchange *x, puna_str body, puna_peeked *peeked, puna_error *err) {
    PUNA_TRY(check_started(x, err));
    const bool is_ours = is_own(x->route);
    if (is_ours && body.length > LONGEST_OWN_BODY)
        return puna_fail_with(x, 413, err, "a body for %s may have %d KiB at most", x->route->path,
                              LONGEST_OWN_BODY >> 10);
    if (is_ours && body.length) {
        puna_buf_add(&x->body, body.data, body.length);
        PUNA_TRY(puna_body_parse(&x->body, &peeked->fields, err));
    } else {
        *peeked = puna_peek(body);
    }
    add_query(x->query, peeked->fields);
    return is_ours ? x->route->handler(x, peeked->fields, err) : pass_on(x, peeked->fields, peeked->has_input, err);
}

void puna_router_take(puna_exchange *x) {
    struct evbuffer *input = evhttp_request_get_input_buffer(x->connection->request);
    const size_t length = evbuffer_get_length(input);
    const char *bytes = length ? (const char *)evbuffer_pullup(input, -1) : "";
    puna_peeked peeked = {0};
    puna_error error;
    const puna_status status = bytes ? answer(x, (puna_str){bytes, length}, &peeked, &error) : puna_fail_memory(&error);
    json_decref(peeked.fields);
    if (status != PUNA_OK) puna_reply_error(x, &error);
    if (!x->is_held) puna_exchange_finish(x);
}
