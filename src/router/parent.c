#include "router/parent.h"

#include <stdio.h>

#include "base/process.h"
#include "base/system.h"
#include "engine/layout.h"
#include "router/child.h"
#include "server/state.h"

enum { PROGRESS_INTERVAL_NS = 100000000 };

struct puna_parent {
    puna_thread *listener;
    int verbosity;

    puna_mutex *lock; /* for standard output and all that follows */
    puna_condition *changed;
    json_t *message;
    bool is_gone, is_closing;
    int64_t progress_ns;
};

/* ---- Messages ---- */

/* NULL at the end of the input. */
static json_t *read_message(void) {
    puna_buf line = {0};
    for (int c; (c = getchar()) != EOF && c != '\n';) puna_buf_add(&line, &(char){(char)c}, 1);
    json_t *message = NULL;
    if (line.length) puna_json_parse(puna_buf_str(&line), "", &message, NULL);
    puna_buf_free(&line);
    return message;
}

static void listen_to_router(void *user) {
    puna_parent *parent = user;
    for (bool is_gone = false; !is_gone;) {
        json_t *message = read_message();
        puna_mutex_lock(parent->lock);
        json_decref(parent->message);
        parent->message = message;
        is_gone = parent->is_gone = !message;
        if (is_gone && !parent->is_closing) puna_process_stop_self();
        puna_condition_wake_all(parent->changed);
        puna_mutex_unlock(parent->lock);
    }
}

/* NULL once the router has dismissed this process. */
static json_t *hear(puna_parent *parent) {
    puna_mutex_lock(parent->lock);
    while (!parent->message && !parent->is_gone) puna_condition_wait(parent->changed, parent->lock);
    json_t *message = parent->message;
    parent->message = NULL;
    puna_mutex_unlock(parent->lock);
    return message;
}

/* Takes the message. The first line end sets it apart from whatever a driver has printed. */
static void say(puna_parent *parent, json_t *message) {
    puna_buf line = {0};
    puna_value_write(message, &line);
    json_decref(message);
    puna_mutex_lock(parent->lock);
    printf("\n%s\n", puna_buf_str(&line).data);
    fflush(stdout);
    puna_mutex_unlock(parent->lock);
    puna_buf_free(&line);
}

static void send_log(void *user, puna_log_level level, const char *line) {
    puna_parent *parent = user;
    if ((int)level > parent->verbosity) return;
    say(parent, json_pack("{s:s, s:i, s:o}", "is", "log", "level", level, "line", puna_value_text(puna_str_of(line))));
}

static bool send_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    puna_parent *parent = user;
    const int64_t now = puna_now_ns();
    puna_mutex_lock(parent->lock);
    const bool is_due = done == total || now - parent->progress_ns >= PROGRESS_INTERVAL_NS, goes_on = !parent->is_gone;
    if (is_due) parent->progress_ns = now;
    puna_mutex_unlock(parent->lock);
    if (is_due)
        say(parent, json_pack("{s:s, s:o, s:I, s:I}", "is", "progress", "what", puna_value_text(puna_str_of(what)),
                              "done", (json_int_t)done, "total", (json_int_t)total));
    return goes_on;
}

puna_reporter puna_parent_reporter(puna_parent *parent, int verbosity) {
    parent->verbosity = verbosity;
    return (puna_reporter){send_log, send_progress, parent};
}

/* ---- Describing the model ---- */

static json_t *reply_to(puna_server *server, const char *path) {
    puna_exchange x = {.server = server, .route = puna_route_find(path, false)};
    json_t *reply = NULL;
    if (x.route->handler(&x, NULL, NULL) == PUNA_OK) puna_json_parse(puna_buf_str(&x.pending), "", &reply, NULL);
    puna_buf_free(&x.pending);
    return reply;
}

static json_t *describe(puna_server *server) {
    json_t *about =
        json_pack("{s:o, s:o}", "/models", reply_to(server, "/models"), "/api/show", reply_to(server, "/api/show"));
    if (server->served.engine) puna_put(&about, "/props", reply_to(server, "/props"));
    return about;
}

void puna_parent_report_ready(puna_parent *parent, puna_server *server, int32_t sleep_seconds) {
    say(parent, json_pack("{s:s, s:i, s:i, s:o?}", "is", "ready", "port", server->port, "sleep", sleep_seconds, "about",
                          describe(server)));
}

/* ---- Adapters ---- */

void puna_parent_report_scales(puna_parent *parent, const float *scales, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) puna_append(&list, json_real(scales[i]));
    say(parent, json_pack("{s:s, s:o}", "is", "scaled", "scales", list));
}

void puna_parent_restore_scales(const json_t *order, puna_server *server) {
    const json_t *list = puna_field(order, "scales");
    const size_t count = server->served.model->network->adapters.count;
    if (json_array_size(list) != count) return;
    puna_mutex_lock(server->lock);
    for (size_t i = 0; i < count; i++) server->adapter_scales[i] = (float)json_number_value(json_array_get(list, i));
    server->has_adapter_scales = true;
    puna_mutex_unlock(server->lock);
}

/* ---- Planning ---- */

typedef struct {
    const puna_model *model;
    const puna_engine_options *engine;
    puna_placement_options placement;
} planner;

typedef struct {
    puna_status status;
    puna_fit fit;
    uint64_t ram, gpu, ram_tier;
} plan;

static plan plan_with(planner *p, uint64_t ram, uint64_t gpu_freed, puna_error *err) {
    p->placement.host_free = ram;
    p->placement.gpu_freed = gpu_freed;
    puna_layout layout;
    const puna_status status = puna_layout_foresee(p->model, p->engine, &p->placement, NULL, NULL, &layout, err);
    const plan made = {status, layout.fit, puna_footprint_total(layout.demand.host) + layout.claimed.host,
                       puna_footprint_total(layout.demand.gpu) + layout.claimed.gpu, layout.ram_bytes};
    puna_layout_free(&layout);
    return made;
}

/* A shorter context is no reason to unload another model, but slower weights are. */
static bool is_as_fast(plan a, plan best) {
    return a.status == PUNA_OK && a.fit.gpu_layers >= best.fit.gpu_layers &&
           a.fit.cpu_expert_layers <= best.fit.cpu_expert_layers && a.fit.keep_mapped <= best.fit.keep_mapped;
}

static uint64_t bytes_in(const json_t *room, const char *key) {
    return (uint64_t)json_integer_value(json_object_get(room, key));
}

/* Fails if unloading every other model would not help. */
static puna_status consider(puna_parent *parent, planner *p, const json_t *room, bool *fits, puna_error *err) {
    const uint64_t ram_alone = bytes_in(room, "ram_alone");
    const plan alone = plan_with(p, ram_alone, bytes_in(room, "gpu_held"), err);
    PUNA_TRY(alone.status);
    const plan now = plan_with(p, bytes_in(room, "ram"), 0, NULL);
    *fits = is_as_fast(now, alone);
    if (*fits)
        say(parent, json_pack("{s:s, s:I, s:I, s:I}", "is", "loading", "ram", (json_int_t)now.ram, "gpu",
                              (json_int_t)now.gpu, "ram_tier", (json_int_t)now.ram_tier));
    else
        say(parent, json_pack("{s:s, s:b}", "is", "cramped", "needs_gpu",
                              !is_as_fast(plan_with(p, ram_alone, 0, NULL), alone)));
    return PUNA_OK;
}

puna_status puna_parent_await_room(puna_parent *parent, const puna_server_config *config, const puna_served *served,
                                   const puna_engine_options *engine, puna_placement_options placement, uint64_t *ram,
                                   puna_error *err) {
    const puna_network *network = served->model->network;
    puna_server unloaded = {
        .config = config,
        .served = *served,
        .context = PUNA_MIN(engine->context ? engine->context : network->trained_context, network->max_context)};
    say(parent, json_pack("{s:s, s:o?}", "is", "open", "about", describe(&unloaded)));
    planner p = {served->model, engine, placement};
    for (bool fits = false; !fits;) {
        json_t *room = hear(parent);
        if (!room) return puna_fail(err, PUNA_ERR_CANCELLED, "the load was cancelled");
        const puna_status status = consider(parent, &p, room, &fits, err);
        *ram = bytes_in(room, "ram");
        json_decref(room);
        PUNA_TRY(status);
    }
    return PUNA_OK;
}

/* ---- Start and end ---- */

static void release(puna_parent *parent) {
    json_decref(parent->message);
    puna_condition_free(parent->changed);
    puna_mutex_free(parent->lock);
    puna_free(parent);
}

puna_status puna_parent_open(puna_parent **out, json_t **order, puna_error *err) {
    *out = NULL;
    *order = read_message();
    if (!json_is_object(*order))
        return puna_fail(err, PUNA_ERR_ARGUMENT, PUNA_CHILD_ARGUMENT " is for the processes that 'puna serve' starts");
    puna_parent *parent = puna_malloc(1, sizeof *parent);
    if (!parent) return puna_fail_memory(err);
    *parent = (puna_parent){.lock = puna_mutex_create(), .changed = puna_condition_create()};
    const puna_status status = parent->lock && parent->changed
                                   ? puna_thread_start(listen_to_router, parent, &parent->listener, err)
                                   : puna_fail_memory(err);
    if (status == PUNA_OK)
        *out = parent;
    else
        release(parent);
    return status;
}

void puna_parent_close(puna_parent *parent, const puna_error *failure) {
    puna_mutex_lock(parent->lock);
    parent->is_closing = true;
    puna_mutex_unlock(parent->lock);
    say(parent, json_pack("{s:s, s:o*}", "is", "done", "error",
                          failure ? puna_value_text(puna_str_of(failure->message)) : NULL));
    puna_thread_join(parent->listener);
    release(parent);
}
