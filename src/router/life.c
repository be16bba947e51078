/* One model's child, from its start to its end. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/system.h"
#include "router/state.h"

enum { DOWNLOAD_STOP_SECONDS = 2 };

static json_int_t number_in(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void announce_status(const puna_router *router, const puna_entry *entry, json_t *progress) {
    json_t *data = json_pack("{s:s, s:o*}", "status", puna_entry_status(entry), "progress", progress);
    if (entry->failure.status != PUNA_OK) puna_put(&data, "exit_code", json_integer(entry->exit_code));
    puna_tickets_announce(router, entry->id, "model_status", data);
}

static void note(const puna_router *router, const puna_entry *entry, puna_log_level level, const char *line) {
    const bool is_named = !router->config->is_single;
    puna_log(&router->server.reporter, level, "%s%s%s", is_named ? entry->id : "", is_named ? ": " : "", line);
}

/* ---- Ending ---- */

void puna_entry_stop(puna_router *router, puna_entry *entry) {
    const json_int_t seconds = entry->offer ? number_in(entry->offer, "stop_timeout") : DOWNLOAD_STOP_SECONDS;
    entry->stage = PUNA_LIFE_STOPPING;
    entry->kill_ns = puna_now_ns() + seconds * PUNA_SECOND_NS;
    puna_call_free(entry->probe);
    entry->probe = NULL;
    puna_child_stop(entry->child);
    puna_router_wake(router);
}

/* Requests that wait for a load share its fate. Those that find a loaded model failing wait for a new child. */
static void fail(puna_router *router, puna_entry *entry, const char *cause) {
    const bool was_loaded = entry->stage == PUNA_LIFE_LOADED;
    const char *verb = entry->is_download ? "download" : was_loaded ? "go on" : "load";
    puna_error_set(&entry->failure, PUNA_ERR_IO, "%.200s could not %s: %s", entry->id, verb, cause);
    entry->is_asked_for = false;
    entry->exit_code = 1;
    entry->is_asleep = router->config->is_single;
    if (router->config->is_single && !router->has_loaded) {
        puna_error_set(&router->fatal, PUNA_ERR_IO, "%s", cause);
        event_base_loopbreak(event_get_base(router->news));
    } else {
        puna_log(&router->server.reporter, PUNA_LOG_WARNING, "%s", entry->failure.message);
    }
    if (!was_loaded) puna_tickets_conclude(router, entry, &entry->failure);
    if (entry->is_download)
        puna_tickets_announce(router, entry->id, "download_failed", json_pack("{s:s}", "error", cause));
    if (entry->child) puna_entry_stop(router, entry);
}

static void bury(puna_router *router, puna_entry *entry, int exit_code) {
    if (entry->stage != PUNA_LIFE_STOPPING) {
        char cause[64];
        snprintf(cause, sizeof cause, "its process ended with %s %d", exit_code < 0 ? "signal" : "code",
                 exit_code < 0 ? -exit_code : exit_code);
        fail(router, entry, cause);
        entry->exit_code = exit_code;
    }
    puna_child_free(entry->child, 0);
    if (entry->ram || entry->gpu) note(router, entry, PUNA_LOG_INFO, entry->is_asleep ? "asleep" : "unloaded");
    entry->child = NULL;
    entry->stage = PUNA_LIFE_UNLOADED;
    entry->ram = entry->gpu = 0;
    entry->keep_alive = NAN;
    entry->is_cramped = entry->is_leaving = entry->is_yielding = entry->is_suspect = false;
    /* A model that waits for room may have enough now. */
    for (puna_entry *other = router->entries; other; other = other->next) other->is_cramped = false;
    if (!entry->is_download) announce_status(router, entry, NULL);
}

/* ---- Starting ---- */

static json_t *order_for(const puna_router *router, const puna_entry *entry) {
    if (entry->is_download) return json_pack("{s:O, s:s}", "words", router->config->words, "pull", entry->id);
    json_t *names = router->config->is_single ? NULL : json_pack("[s]", entry->id);
    json_array_extend(names, json_object_get(entry->offer, "aliases"));
    return json_pack("{s:O, s:O, s:o*, s:s, s:O*}", "words", router->config->words, "settings",
                     json_object_get(entry->offer, "settings"), "names", names, "key", entry->address.key, "scales",
                     entry->scales);
}

void puna_entry_start(puna_router *router, puna_entry *entry) {
    snprintf(entry->address.key, sizeof entry->address.key, "%016" PRIx64 "%016" PRIx64, puna_random_seed(),
             puna_random_seed());
    entry->failure = (puna_error){0};
    entry->used_ns = puna_now_ns();
    puna_error error;
    if (puna_child_start(order_for(router, entry), router->news, &entry->child, &error) != PUNA_OK) {
        fail(router, entry, error.message);
        return;
    }
    entry->stage = entry->is_download ? PUNA_LIFE_DOWNLOADING : PUNA_LIFE_OPENING;
    char line[64];
    snprintf(line, sizeof line, "started process %" PRId64, puna_child_id(entry->child));
    note(router, entry, PUNA_LOG_INFO, line);
    announce_status(router, entry, NULL);
}

/* ---- Messages ---- */

static void keep_description(puna_entry *entry, const json_t *message) {
    json_t *about = puna_field(message, "about");
    /* What a loaded model said is the better answer, and a waking one still owes it. */
    if (!about || (puna_field(entry->about, "/props") && !puna_field(about, "/props"))) return;
    json_decref(entry->about);
    entry->about = json_incref(about);
}

static void on_progress(const puna_router *router, const puna_entry *entry, const json_t *message) {
    const json_int_t done = number_in(message, "done"), total = number_in(message, "total");
    if (entry->stage == PUNA_LIFE_LOADING && total > 0)
        announce_status(router, entry,
                        json_pack("{s:[s], s:s, s:f}", "stages", "text_model", "current", "text_model", "value",
                                  (double)done / (double)total));
    if (entry->stage > PUNA_LIFE_OPENING) return;
    const char *file = json_string_value(puna_field(message, "what"));
    json_t *state = json_pack("{s:I, s:I}", "done", done, "total", total);
    puna_tickets_announce(router, entry->id, "download_progress", json_pack("{s:O}", file, state));
    json_object_set_new(entry->progress, file, state);
    puna_tickets_report_download(router, entry, message);
}

static void on_done(puna_router *router, puna_entry *entry, const char *error) {
    puna_error why;
    if (!error && !entry->is_download) error = "its process was told to stop";
    if (!error && puna_entries_scan(router, &why) != PUNA_OK) error = why.message;
    if (error) {
        fail(router, entry, error);
        return;
    }
    entry->is_asked_for = false;
    puna_tickets_conclude(router, entry, NULL);
    puna_tickets_announce(router, entry->id, "download_finished", NULL);
    puna_entry_stop(router, entry);
}

static void on_ready(puna_router *router, puna_entry *entry, const json_t *message) {
    keep_description(entry, message);
    entry->stage = PUNA_LIFE_LOADED;
    entry->address.port = (int)number_in(message, "port");
    entry->sleep = (int32_t)number_in(message, "sleep");
    entry->used_ns = entry->probed_ns = puna_now_ns();
    entry->is_asked_for &= entry->is_leaving; /* then the request is for its next child */
    entry->is_asleep = false;
    entry->is_fresh = router->has_loaded = true;
    announce_status(router, entry, NULL);
}

static void on_message(puna_router *router, puna_entry *entry, const json_t *message) {
    const puna_str kind = puna_field_text(message, "is");
    if (puna_str_is(kind, "log"))
        note(router, entry, (puna_log_level)number_in(message, "level"), puna_field_text(message, "line").data);
    if (puna_str_is(kind, "scaled")) {
        json_decref(entry->scales);
        entry->scales = json_incref(puna_field(message, "scales"));
    }
    if (entry->stage == PUNA_LIFE_STOPPING) return;
    if (puna_str_is(kind, "progress")) {
        on_progress(router, entry, message);
    } else if (puna_str_is(kind, "open")) {
        keep_description(entry, message);
        entry->stage = PUNA_LIFE_OPEN;
    } else if (puna_str_is(kind, "cramped")) {
        entry->stage = PUNA_LIFE_OPEN;
        entry->is_cramped = true;
        entry->needs_gpu = json_is_true(puna_field(message, "needs_gpu"));
    } else if (puna_str_is(kind, "loading")) {
        entry->stage = PUNA_LIFE_LOADING;
        entry->ram = (uint64_t)number_in(message, "ram");
        entry->gpu = (uint64_t)number_in(message, "gpu");
        entry->ram_tier = (uint64_t)number_in(message, "ram_tier");
    } else if (puna_str_is(kind, "ready")) {
        on_ready(router, entry, message);
    } else if (puna_str_is(kind, "done")) {
        on_done(router, entry, json_string_value(puna_field(message, "error")));
    }
}

/* ---- Health ---- */

/* After a fault a GPU refuses its process for good, so a model that fails its check gets a new process. */
static void judge_probe(puna_router *router, puna_entry *entry) {
    puna_call *probe = entry->probe;
    entry->probe = NULL;
    if (probe->is_whole && probe->status == 200) entry->is_suspect = false;
    if (probe->is_whole && probe->status != 200) {
        json_t *reply = NULL;
        puna_json_parse(puna_buf_str(&probe->body), "", &reply, NULL);
        const char *cause = json_string_value(puna_field(puna_field(reply, "error"), "message"));
        fail(router, entry, cause ? cause : "it is not healthy");
        json_decref(reply);
    }
    puna_call_free(probe);
}

static void check_health(puna_router *router, puna_entry *entry) {
    const int64_t now = puna_now_ns(), since = now - entry->probed_ns;
    const double patience = router->server.config->stall_seconds;
    if (!entry->probe) {
        const bool was_used = entry->used_ns > entry->probed_ns || puna_tickets_for(router, entry).running;
        if (entry->is_suspect ? since < PUNA_SECOND_NS / 10 : !was_used || since < PUNA_SECOND_NS) return;
        entry->probe = puna_call_start(&entry->address, NULL, router->news);
        entry->probed_ns = now;
    } else if (entry->probe->has_ended) {
        judge_probe(router, entry);
    } else if (patience > 0 && (double)since > patience * PUNA_SECOND_NS) {
        fail(router, entry, "its process has stopped answering");
    }
}

void puna_entry_attend(puna_router *router, puna_entry *entry) {
    if (!entry->child) return;
    for (json_t *message; (message = puna_child_hear(entry->child)); json_decref(message))
        on_message(router, entry, message);
    int exit_code;
    if (puna_child_has_ended(entry->child, &exit_code))
        bury(router, entry, exit_code);
    else if (entry->stage == PUNA_LIFE_LOADED)
        check_health(router, entry);
    else if (entry->stage == PUNA_LIFE_STOPPING && puna_now_ns() >= entry->kill_ns)
        puna_child_kill(entry->child);
}
