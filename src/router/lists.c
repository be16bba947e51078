/* The models, as llama-server and Ollama list them. Nothing here opens one. */
#include <time.h>

#include "base/system.h"
#include "router/state.h"
#include "server/routes.h"

enum { CENTURY_DAYS = 36525, DAY_SECONDS = 86400 };

const char *puna_entry_status(const puna_entry *entry) {
    if (entry->is_download) return "downloading";
    if (entry->stage == PUNA_LIFE_LOADED) return "loaded";
    if (entry->is_asked_for || (entry->child && entry->stage != PUNA_LIFE_STOPPING)) return "loading";
    return entry->is_asleep ? "sleeping" : "unloaded";
}

/* What the model's own server put in that list; NULL if it has not been opened yet. */
static json_t *own_item(const puna_entry *entry, const char *list) {
    return json_array_get(puna_field(puna_field(entry->about, "/models"), list), 0);
}

static json_t *describe_status(const puna_entry *entry, bool with_details) {
    json_t *status = json_pack("{s:s, s:O*}", "value", puna_entry_status(entry), "progress", entry->progress);
    if (with_details) puna_put_field(&status, "args", entry->offer, "args");
    if (entry->failure.status == PUNA_OK) return status;
    puna_put(&status, "failed", json_true());
    puna_put(&status, "exit_code", json_integer(entry->exit_code));
    if (with_details) puna_put(&status, "error", puna_value_text(puna_str_of(entry->failure.message)));
    return status;
}

/* Until it has loaded, a projector is taken to be for images. */
static json_t *describe_inputs(const puna_entry *entry) {
    const json_t *known = puna_field(puna_field(entry->about, "/props"), "modalities");
    const bool sees = json_is_true(known ? puna_field(known, "vision") : puna_field(entry->offer, "has_projector"));
    return json_pack("[s, s*, s*]", "text", sees ? "image" : NULL,
                     json_is_true(puna_field(known, "audio")) ? "audio" : NULL);
}

static json_t *describe_model(const puna_router *router, const puna_entry *entry, bool with_details) {
    json_t *model = json_pack("{s:s, s:[], s:s, s:s, s:I, s:o, s:{s:o, s:[s]}}", "id", entry->id, "aliases", "object",
                              "model", "owned_by", "llamacpp", "created", (json_int_t)router->server.started, "status",
                              describe_status(entry, with_details), "architecture", "input_modalities",
                              describe_inputs(entry), "output_modalities", "text");
    puna_put_field(&model, "aliases", entry->offer, "aliases");
    puna_put_field(&model, "source", entry->offer, "source");
    puna_put_field(&model, "meta", own_item(entry, "data"), "meta");
    return model;
}

json_t *puna_list_models(const puna_router *router, bool with_details) {
    if (router->config->is_single) return json_incref(puna_field(router->entries->about, "/models"));
    json_t *models = json_array();
    for (const puna_entry *entry = router->entries; entry; entry = entry->next)
        if (entry->offer || (entry->is_download && entry->stage != PUNA_LIFE_STOPPING))
            puna_append(&models, describe_model(router, entry, with_details));
    return json_pack("{s:s, s:o}", "object", "list", "data", models);
}

static json_t *describe_tag(const puna_router *router, const puna_entry *entry) {
    json_t *own = own_item(entry, "models");
    if (router->config->is_single) return json_copy(own);
    json_t *tag =
        own ? json_copy(own) : json_pack("{s:s, s:s, s:{}}", "name", entry->id, "model", entry->id, "details");
    /* These must not change when it loads. */
    const json_int_t size = json_integer_value(puna_field(entry->offer, "size"));
    puna_put(&tag, "size", json_integer(size));
    puna_put(&tag, "digest", puna_ollama_digest(entry->id, (uint64_t)size));
    puna_put(&tag, "modified_at", puna_ollama_time(router->server.started));
    return tag;
}

static json_t *describe_running(const puna_router *router, const puna_entry *entry) {
    const int64_t from = puna_tickets_for(router, entry).running ? entry->used_ns : puna_now_ns();
    const int64_t left =
        PUNA_MIN((puna_entry_expiry(entry) - from) / PUNA_SECOND_NS, (int64_t)CENTURY_DAYS * DAY_SECONDS);
    json_t *tag = describe_tag(router, entry);
    puna_put(&tag, "size", json_integer((json_int_t)(entry->ram + entry->gpu)));
    puna_put(&tag, "size_vram", json_integer((json_int_t)entry->gpu));
    puna_put(&tag, "expires_at", puna_ollama_time(time(NULL) + left));
    return tag;
}

json_t *puna_list_tags(const puna_router *router, bool only_loaded) {
    json_t *models = json_array();
    for (const puna_entry *entry = router->entries; entry; entry = entry->next)
        if (entry->offer && (!only_loaded || entry->stage == PUNA_LIFE_LOADED))
            puna_append(&models, (only_loaded ? describe_running : describe_tag)(router, entry));
    return json_pack("{s:o}", "models", models);
}
