#include "engine/files.h"

#include "engine/ram_tier.h"
#include "engine/state.h"

static puna_status identify(void *user, puna_fingerprint *weights, puna_error *err) {
    const puna_engine *engine = user;
    puna_files_stamp now;
    PUNA_TRY(puna_identify_weights(engine->model->network, weights, err));
    PUNA_TRY(puna_identify_files(engine->model->network, &now, err));
    if (puna_fingerprint_equal(now.content, engine->stamp.content)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "the model's file has changed since it was loaded; load it again");
}

/* A failed step ends its requests, whose pages must not be saved, before the cache is forgotten. */
static bool export_page(void *user, int group, int32_t page, int32_t n_tokens, void *bytes) {
    const puna_engine *engine = user;
    if (engine->record.failure.status != PUNA_OK ||
        !puna_executor_move_page(engine->executor, group, page, bytes, false))
        return false;
    puna_canonical_page_trim(&engine->layout.graph->groups[group], &engine->layout.limits, n_tokens, bytes);
    return true;
}

static bool import_page(void *user, int group, int32_t page, const void *bytes) {
    return puna_executor_move_page(((puna_engine *)user)->executor, group, page, (void *)bytes, true);
}

puna_status puna_engine_open_store(puna_engine *engine, const puna_tier_options *options, puna_error *err) {
    const puna_network *network = engine->model->network;
    if (!options->folder && !options->has_named_files) return PUNA_OK;
    if (puna_network_embeds(network)) {
        puna_log(&engine->model->reporter, PUNA_LOG_INFO, "a model that embeds saves no cache files");
        return PUNA_OK;
    }
    PUNA_TRY(puna_identify_files(network, &engine->stamp, err));
    puna_store_options store = {.folder = options->folder,
                                .folder_limit = options->folder_bytes,
                                .stamp = engine->stamp.whole,
                                .arithmetic = puna_identify_arithmetic(network, &engine->layout),
                                .identify = identify,
                                .export_page = export_page,
                                .import_page = import_page,
                                .user = engine,
                                .reporter = &engine->model->reporter};
    for (int g = 0; g < network->graph.n_groups; g++)
        store.page_bytes[g] = puna_canonical_page_bytes(&network->graph.groups[g], &engine->layout.limits);
    return puna_store_create(&store, &engine->store, err);
}

void puna_engine_close_store(puna_engine *engine) {
    if (!engine->store) return;
    if (engine->in_flight) puna_step_finish(engine);
    while (engine->scheduler.running.first) puna_scheduler_remove(&engine->scheduler, engine->scheduler.running.first);
    puna_store_free(engine->store);
}

puna_store *puna_engine_store(const puna_engine *engine) { return engine->store; }

bool puna_engine_tidy(puna_engine *engine) {
    const puna_scheduler *scheduler = &engine->scheduler;
    if (!engine->store) return false;
    return engine->in_flight || scheduler->running.first || scheduler->waiting.first ||
           puna_store_work(engine->store, true);
}

puna_cache_text puna_engine_ended_text(const puna_engine *engine) {
    const puna_task *task = &engine->spent->task;
    return (puna_cache_text){task->sequence.variant, task->tokens, task->n_computed};
}

puna_status puna_engine_recompute(puna_engine *engine, const puna_store_result *restored, puna_request_id *id,
                                  puna_error *err) {
    const puna_cache_text *text = &restored->text;
    int32_t count = 0;
    while (count < text->count && text->tokens[count] >= 0) count++;
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.max_tokens = 0;
    const puna_adapter_set *adapters = &engine->model->network->adapters;
    const bool is_plain = puna_fingerprint_equal(text->variant, (puna_fingerprint){0});
    const bool is_usual = puna_fingerprint_equal(text->variant, puna_adapters_variant(adapters, adapters->scales));
    const float none = 0;
    if (!is_usual) options.adapter_scales = &none;
    *id = 0;
    if (count <= restored->cached || !(is_plain || is_usual)) return PUNA_OK;
    const puna_prompt prompt = {.tokens = {.ids = (puna_token *)text->tokens, .count = (size_t)count}};
    return puna_submit(engine, &prompt, &options, id, err);
}
