#include "cli/prompt_cache.h"

#include "base/file.h"
#include "engine/files.h"
#include "engine/shift.h"

struct puna_prompt_cache {
    const puna_args *args;
    puna_engine *engine;
    bool may_write;
    puna_fingerprint saved; /* of the text that the file held whole at the start */
    puna_fingerprint variant;
    puna_tokens tokens; /* for it to hold next */
};

static puna_fingerprint print_of(puna_cache_text text) {
    puna_fingerprint_add(&text.variant, text.tokens, (size_t)text.count * sizeof *text.tokens);
    return text.variant;
}

static puna_store_result perform(const puna_prompt_cache *cache, puna_store_task task, puna_cache_text text) {
    puna_store *store = puna_engine_store(cache->engine);
    puna_store_result failure = {0};
    if (puna_store_begin(store, task, cache->args->tiers.prompt_file, text, &failure.error) != PUNA_OK) return failure;
    const puna_store_result *result;
    while (!(result = puna_store_take_result(store))) puna_engine_tidy(cache->engine);
    return *result;
}

/* A file that is not known for a cache file may be something dear, named by mistake. */
static void restore(puna_prompt_cache *cache) {
    const puna_reporter *reporter = &cache->args->console->reporter;
    const puna_store_result result = perform(cache, PUNA_STORE_RESTORE, (puna_cache_text){0});
    const puna_status status = result.error.status;
    cache->may_write &= status == PUNA_OK || status == PUNA_ERR_FORMAT || status == PUNA_ERR_ARGUMENT;
    if (status == PUNA_OK)
        puna_log(reporter, PUNA_LOG_INFO, "restored %d tokens from %s", result.cached, cache->args->tiers.prompt_file);
    else
        puna_log(reporter, PUNA_LOG_WARNING, "%s; %s", result.error.message,
                 cache->may_write ? "it will be replaced" : "going on without it");
    if (result.is_whole) cache->saved = print_of(result.text);
}

puna_status puna_prompt_cache_open(const puna_args *args, puna_engine *engine, puna_prompt_cache **out,
                                   puna_error *err) {
    const char *path = args->tiers.prompt_file;
    puna_prompt_cache *cache = *out = puna_malloc(1, sizeof *cache);
    if (!cache) return puna_fail_memory(err);
    *cache = (puna_prompt_cache){.args = args, .engine = engine, .may_write = path && !args->tiers.is_read_only};
    if (path && (!cache->may_write || puna_path_kind_of(path) != PUNA_PATH_MISSING)) restore(cache);
    return PUNA_OK;
}

void puna_prompt_cache_free(puna_prompt_cache *cache) {
    if (cache) puna_free(cache->tokens.ids);
    puna_free(cache);
}

void puna_prompt_cache_note(puna_prompt_cache *cache, const puna_event *event) {
    const bool saves_all = cache->args->tiers.saves_replies;
    if (!cache->may_write || event->kind != PUNA_EVENT_END || (!saves_all && cache->tokens.count)) return;
    const puna_cache_text text = puna_engine_ended_text(cache->engine);
    cache->variant = text.variant;
    cache->tokens.count = 0;
    puna_tokens_add(&cache->tokens, text.tokens,
                    (size_t)(saves_all ? text.count : PUNA_MIN(text.count, event->prompt_tokens)), NULL);
}

void puna_prompt_cache_save(puna_prompt_cache *cache) {
    const puna_cache_text text = {cache->variant, cache->tokens.ids, (int32_t)cache->tokens.count};
    if (cache->may_write && text.count > 0 && !puna_fingerprint_equal(cache->saved, print_of(text))) {
        const puna_store_result result = perform(cache, PUNA_STORE_SAVE, text);
        if (result.error.status != PUNA_OK)
            puna_log(&cache->args->console->reporter, PUNA_LOG_WARNING, "the prompt cache was not saved: %s",
                     result.error.message);
        cache->saved = (puna_fingerprint){0};
    }
    cache->may_write &= cache->args->tiers.saves_replies;
    while (puna_engine_tidy(cache->engine)) continue;
}
