/* The server's threads, from their start to their end. */
#include <time.h>

#include "base/system.h"
#include "server/http.h"

/* Workers that fetch URLs mostly wait, so then there are more. */
enum { WORKERS = 4, FETCHING_WORKERS = 16, PATIENCE_MS = 2000, SAVING_PATIENCE_MS = 30000 };

static void log_in_turn(void *user, puna_log_level level, const char *line) {
    puna_server *server = user;
    puna_mutex_lock(server->log_lock);
    puna_log(server->config->reporter, level, "%s", line);
    puna_mutex_unlock(server->log_lock);
}

static void note_thread_end(puna_server *server) {
    puna_mutex_lock(server->lock);
    server->n_threads--;
    puna_condition_wake_all(server->thread_ended);
    puna_mutex_unlock(server->lock);
}

/* NULL when the server stops. */
static puna_exchange *wait_for_work(puna_server *server) {
    puna_mutex_lock(server->lock);
    while (!server->is_stopping && !server->for_workers.first) puna_condition_wait(server->work_came, server->lock);
    puna_exchange *x = server->is_stopping ? NULL : puna_exchanges_pop(&server->for_workers, PUNA_LINK_PRODUCER);
    puna_mutex_unlock(server->lock);
    return x;
}

static void run_worker(void *user) {
    puna_server *server = user;
    for (puna_exchange *x; (x = wait_for_work(server));) {
        puna_exchange_handle(x);
        if (!x->job && !x->hurried_id.length && !x->slot_order) {
            puna_exchange_finish(x);
            continue;
        }
        puna_mutex_lock(server->lock);
        puna_exchanges_push(&server->for_engine, PUNA_LINK_PRODUCER, x);
        puna_condition_wake_all(server->engine_news);
        puna_mutex_unlock(server->lock);
    }
    note_thread_end(server);
}

static puna_status load(puna_server *server, puna_error *err) {
    PUNA_TRY(server->config->load(server->config->user, &server->served, err));
    const puna_engine_options *settings = puna_engine_settings(server->served.engine);
    server->context = PUNA_MIN(settings->context, server->served.model->network->max_context);
    server->n_slots = settings->max_sequences;
    server->slots = puna_calloc((size_t)server->n_slots, sizeof *server->slots);
    return server->slots ? PUNA_OK : puna_fail_memory(err);
}

static void run_engine(void *user) {
    puna_server *server = user;
    puna_error error = {0};
    const bool is_ready = load(server, &error) == PUNA_OK;
    puna_mutex_lock(server->lock);
    server->is_ready = is_ready;
    if (!is_ready) server->load_error = error;
    puna_mutex_unlock(server->lock);
    if (is_ready) {
        if (server->config->parent.on_ready) server->config->parent.on_ready(server->config->parent.user, server);
        puna_log(&server->reporter, PUNA_LOG_INFO, "ready: %s, %d tokens of context, %d at once", server->served.name,
                 server->context, server->n_slots);
        puna_runner_run(server);
    } else {
        puna_httpd_stop(server->http);
    }
    puna_engine_free(server->served.engine);
    note_thread_end(server);
}

/* False if a thread is still running after that. */
static bool stop_threads(puna_server *server) {
    puna_mutex_lock(server->lock);
    const bool must_save = server->is_ready && server->config->has_disk_cache;
    const int64_t deadline = puna_now_ns() + (must_save ? SAVING_PATIENCE_MS : PATIENCE_MS) * INT64_C(1000000);
    server->is_stopping = true;
    puna_condition_wake_all(server->work_came);
    puna_condition_wake_all(server->engine_news);
    while (server->n_threads > 0 && puna_now_ns() < deadline)
        puna_condition_wait_until(server->thread_ended, server->lock, deadline);
    const bool all_ended = server->n_threads == 0;
    puna_mutex_unlock(server->lock);
    return all_ended;
}

static puna_status serve(puna_server *server, bool *is_stuck, puna_error *err) {
    PUNA_TRY(puna_httpd_open(server, err));
    const int workers = server->config->fetches_urls ? FETCHING_WORKERS : WORKERS;
    puna_thread *threads[FETCHING_WORKERS + 1] = {0};
    puna_status status = PUNA_OK;
    puna_mutex_lock(server->lock);
    for (int i = 0; i <= workers && status == PUNA_OK; i++) {
        status = puna_thread_start(i < workers ? run_worker : run_engine, server, &threads[i], err);
        server->n_threads += status == PUNA_OK;
    }
    puna_mutex_unlock(server->lock);
    if (status == PUNA_OK) puna_httpd_run(server->http);

    *is_stuck = !stop_threads(server);
    if (*is_stuck) return status;
    for (int i = 0; i <= workers; i++) puna_thread_join(threads[i]);
    const puna_error *failure = &server->load_error;
    return failure->status == PUNA_OK ? status : puna_fail(err, failure->status, "%s", failure->message);
}

puna_status puna_server_run(const puna_server_config *config, bool *is_stuck, puna_error *err) {
    *is_stuck = false;
    puna_server *server = puna_malloc(1, sizeof *server);
    if (!server) return puna_fail_memory(err);
    puna_return_large_blocks();
    json_object_seed(0); /* before there are threads to race for it */
    *server = (puna_server){.config = config,
                            .reporter = {.log = log_in_turn, .user = server},
                            .log_lock = puna_mutex_create(),
                            .started = time(NULL),
                            .most_media_bytes = puna_host_memory().total / 4,
                            .lock = puna_mutex_create(),
                            .work_came = puna_condition_create(),
                            .engine_news = puna_condition_create(),
                            .thread_ended = puna_condition_create()};
    const bool ok =
        server->log_lock && server->lock && server->work_came && server->engine_news && server->thread_ended;
    const puna_status status = ok ? serve(server, is_stuck, err) : puna_fail_memory(err);
    if (*is_stuck) return status;
    puna_httpd_free(server->http);
    puna_free(server->slots);
    puna_condition_free(server->work_came);
    puna_condition_free(server->engine_news);
    puna_condition_free(server->thread_ended);
    puna_mutex_free(server->lock);
    puna_mutex_free(server->log_lock);
    puna_free(server);
    return status;
}
