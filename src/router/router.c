/* The router, from its start to its end. */
#include <time.h>

#include "base/system.h"
#include "router/state.h"
#include "server/connection.h"

static void on_news(evutil_socket_t unused, short what, void *router) {
    (void)unused, (void)what;
    puna_router_settle(router);
}

static void on_departure(void *router) { puna_router_wake(router); }

static puna_status ask_for_first_models(puna_router *router, puna_error *err) {
    int count = 0, asked = 0;
    for (puna_entry *entry = router->entries; entry; entry = entry->next, count++) {
        entry->is_asked_for = json_is_true(puna_field(entry->offer, "load_on_startup"));
        asked += entry->is_asked_for;
    }
    const int most = router->config->most_loaded;
    if (most && asked > most)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%d models have load-on-startup, but --models-max is %d", asked, most);
    if (!router->config->is_single)
        puna_log(&router->server.reporter, PUNA_LOG_INFO, "ready: %d model%s on offer", count, count == 1 ? "" : "s");
    return PUNA_OK;
}

static puna_status serve(puna_router *router, puna_error *err) {
    PUNA_TRY(puna_httpd_open(&router->server, err));
    router->news = evtimer_new(router->server.http->base, on_news, router);
    router->tick = evtimer_new(router->server.http->base, on_news, router);
    if (!router->news || !router->tick) return puna_fail_memory(err);
    PUNA_TRY(puna_entries_scan(router, err));
    PUNA_TRY(ask_for_first_models(router, err));
    puna_httpd_run(router->server.http);
    const puna_error *fatal = &router->fatal;
    return fatal->status == PUNA_OK ? PUNA_OK : puna_fail(err, fatal->status, "%s", fatal->message);
}

static void end_children(puna_router *router) {
    for (puna_ticket *t; (t = router->tickets); puna_free(t)) {
        router->tickets = t->next;
        puna_call_free(t->call);
    }
    for (puna_entry *entry = router->entries; entry; entry = entry->next)
        if (entry->child && entry->stage != PUNA_LIFE_STOPPING) puna_entry_stop(router, entry);
    for (puna_entry *entry; (entry = router->entries); puna_entry_free(entry)) {
        router->entries = entry->next;
        puna_child_free(entry->child, entry->kill_ns);
    }
}

puna_status puna_router_run(const puna_server_config *server, const puna_router_config *config, puna_error *err) {
    puna_return_large_blocks();
    json_object_seed(0); /* before there are threads to race for it */
    puna_router router = {.config = config,
                          .front = {puna_router_route, puna_router_take, on_departure, &router},
                          .server = {.config = server,
                                     .front = &router.front,
                                     .reporter = *server->reporter,
                                     .started = time(NULL),
                                     .lock = puna_mutex_create(),
                                     .is_ready = true}};
    const puna_status status = router.server.lock ? serve(&router, err) : puna_fail_memory(err);
    end_children(&router);
    if (router.news) event_free(router.news);
    if (router.tick) event_free(router.tick);
    puna_httpd_free(router.server.http);
    puna_mutex_free(router.server.lock);
    return status;
}
