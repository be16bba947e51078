/* The HTTP server. The calling thread moves bytes, a few workers turn requests into prompts, and one thread drives the
 * engine. So no request, however slow to read or to answer, keeps /health waiting. */
#pragma once

#include "chat/request.h"
#include "engine/engine.h"

struct puna_server;

typedef struct {
    const char *const *items;
    size_t count;
} puna_names;

/* A model, and what requests get unless they say otherwise. */
typedef struct {
    const puna_model *model;
    puna_engine *engine; /* the server frees it */
    const char *path, *name;
    puna_request_options options;
    puna_sampling sampling;
    json_t *schema;              /* or NULL */
    const puna_grammar *grammar; /* from that schema or from GBNF; or NULL */
} puna_served;

typedef struct {
    puna_names hosts, api_keys, origins, aliases;
    const puna_str *stops; /* for requests that have none */
    size_t n_stops;
    const char *page_folder;  /* replaces the embedded page; or NULL */
    const char *media_folder; /* what file:// URLs name; or NULL */
    bool fetches_urls;
    const char *slot_folder; /* or NULL */
    bool has_disk_cache;     /* which needs time to stop */
    int port;
    const char *prefix;                      /* of every path; "" for none */
    const char *key_file, *certificate_file; /* both NULL without TLS */
    int timeout_seconds, ping_seconds;       /* 0: none */
    double stall_seconds;
    bool has_page, has_slots, has_metrics;
    bool shifts_context, shows_control_tokens, infills_suffix_first;
    int32_t kept_tokens; /* by a shift; -1: the prompt */
    int32_t norm;        /* of embeddings, as puna_normalize takes it */
    int llama_build;
    puna_chat_settings chat;
    const puna_reporter *reporter; /* called by one thread at a time */

    /* Runs on the engine's thread once the port is open. */
    puna_status (*load)(void *user, puna_served *out, puna_error *err);
    /* May be NULL. Runs when a signal says to stop, which then waits a moment for replies that fail because of it. */
    void (*on_signal)(void *user);
    void *user;

    /* Zeroed unless the server is a router's child, whose every route needs the key. */
    struct {
        void (*on_ready)(void *user, struct puna_server *server);         /* on the engine's thread */
        void (*on_scales)(void *user, const float *scales, size_t count); /* when a request sets the adapters' */
        void *user;
    } parent;
} puna_server_config;

/* Serves until SIGTERM or SIGINT. If `*is_stuck`, a thread did not end in time and still uses the model and `config`:
 * the process must then end without freeing them. */
puna_status puna_server_run(const puna_server_config *config, bool *is_stuck, puna_error *err);
