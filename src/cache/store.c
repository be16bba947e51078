/* A store's life, and what its parts share. */
#include "base/alloc.h"
#include "base/stamp.h"
#include "cache/store_state.h"

enum { REVIEW_PERIOD_NS = 1000000000, IDLE_WAIT_NS = 2000000 };

puna_status puna_store_identify(puna_store *store, const puna_cache_key *witness, puna_error *err) {
    if (store->knows_weights) return PUNA_OK;
    if (witness && puna_fingerprint_equal(witness->stamp, store->key.stamp))
        store->key.weights = witness->weights;
    else
        PUNA_TRY(store->options.identify(store->options.user, &store->key.weights, err));
    store->knows_weights = true;
    return PUNA_OK;
}

/* A file without tokens, named by the stamp, remembers which weights those are. */
static void survey(void *user) {
    puna_store *store = user;
    puna_cache_folder_review(store->folder, true);
    puna_cache_file memo = {0};
    const bool has_memo = puna_cache_folder_open(store->folder, store->key.stamp, &memo, NULL) == PUNA_OK;
    const puna_status status = puna_store_identify(store, has_memo ? &memo.head->key : NULL, &store->sent.error);
    puna_cache_file_close(&memo);
    if (status == PUNA_OK && !has_memo && puna_cache_file_start(&memo, &store->key, 0, 0)) {
        puna_cache_folder_discard(store->folder, store->key.stamp);
        puna_cache_folder_add(store->folder, store->key.stamp, puna_stamp_now(), &memo, NULL, NULL);
    }
    puna_cache_file_close(&memo);
}

static void review(void *user) { puna_cache_folder_review(((puna_store *)user)->folder, false); }

static puna_status start(puna_store *store, puna_error *err) {
    PUNA_TRY(puna_courier_create(store, NULL, 0, &store->carrier, err));
    if (!store->options.folder) return PUNA_OK;
    PUNA_TRY(puna_cache_folder_create(store->options.folder, store->options.folder_limit, &store->folder, err));
    PUNA_TRY(puna_courier_create(store, review, REVIEW_PERIOD_NS, &store->writer, err));
    puna_courier_send(store->writer, survey);
    return PUNA_OK;
}

puna_status puna_store_create(const puna_store_options *options, puna_store **out, puna_error *err) {
    *out = NULL;
    puna_store *store = puna_malloc(1, sizeof *store);
    if (!store) return puna_fail_memory(err);
    *store = (puna_store){.options = *options, .key = {.stamp = options->stamp, .arithmetic = options->arithmetic}};
    const puna_status status = start(store, err);
    if (status == PUNA_OK)
        *out = store;
    else
        puna_store_free(store);
    return status;
}

puna_status puna_store_attach(puna_store *store, puna_cache *cache, puna_error *err) {
    while (store->writer && !puna_courier_wait(store->writer, REVIEW_PERIOD_NS)) continue;
    const puna_error *failure = &store->sent.error;
    if (failure->status != PUNA_OK) return puna_fail(err, failure->status, "%s", failure->message);
    for (int g = 0; g < cache->options.n_groups; g++)
        store->pool_bytes[cache->pool_of[g]] += store->options.page_bytes[g];
    store->cache = cache;
    cache->tree.save = puna_spill_node;
    cache->tree.saver = store;
    return PUNA_OK;
}

void puna_store_free(puna_store *store) {
    if (!store) return;
    if (store->cache) {
        while (puna_store_work(store, true)) continue;
        store->cache->tree.save = NULL;
    }
    puna_courier_free(store->carrier);
    puna_courier_free(store->writer);
    if (store->cache && store->folder) puna_cache_folder_review(store->folder, true);
    puna_cache_folder_free(store->folder);
    puna_free(store->filling.parcels);
    puna_free(store->sent.parcels);
    puna_free(store->task.path);
    puna_free(store->task.text.tokens);
    puna_free(store);
}

bool puna_store_work(puna_store *store, bool is_idle) {
    puna_transfer *transfer = &store->transfer;
    if (!transfer->go_on && store->task.phase == PUNA_TASK_WAITING) puna_store_start_task(store);
    if (transfer->go_on) {
        const bool is_erasing = !transfer->is_fetch && store->task.kind == PUNA_STORE_ERASE;
        if (is_erasing && is_idle && store->writer) puna_courier_wait(store->writer, IDLE_WAIT_NS);
        if (puna_courier_wait(store->carrier, is_idle ? IDLE_WAIT_NS : 0))
            transfer->go_on(store);
        else
            puna_transfer_watch(store);
        if (transfer->go_on && !transfer->is_stuck) return true;
    }
    const bool is_writing = store->folder && puna_spill_work(store, is_idle);
    if (is_writing && is_idle && !store->has_unsaved) puna_courier_wait(store->writer, IDLE_WAIT_NS);
    return is_writing || transfer->go_on || store->task.phase == PUNA_TASK_WAITING;
}

bool puna_store_is_busy(const puna_store *store) {
    return store && store->transfer.go_on && !(store->transfer.is_fetch && store->transfer.is_stuck);
}

bool puna_store_is_fetching(const puna_store *store) { return puna_store_is_busy(store) && store->transfer.is_fetch; }

puna_fingerprint puna_store_name(const puna_store *store, puna_fingerprint before, const puna_token *tokens,
                                 int32_t count, int pool) {
    const puna_fingerprint parts[] = {puna_prefix_extend(before, tokens, count),
                                      store->key.weights,
                                      store->key.arithmetic,
                                      {.low = (uint32_t)puna_table_of_pool(pool)}};
    return puna_fingerprint_of(parts, sizeof parts);
}

bool puna_store_wants(const puna_store *store, const puna_prefix_node *node, int pool) {
    const int32_t page = node->pages[pool];
    return page >= 0 && (puna_pool_keeps_all(store->cache, pool) || store->cache->pools[pool].pages[page].is_lasting);
}

bool puna_store_export(const puna_store *store, int pool, int32_t page, int32_t end, uint8_t *bytes) {
    const puna_store_options *options = &store->options;
    for (int g = 0; g < store->cache->options.n_groups; g++) {
        if (store->cache->pool_of[g] != pool) continue;
        if (!options->export_page(options->user, g, page, (end - 1) % PUNA_PAGE_TOKENS + 1, bytes)) return false;
        bytes += options->page_bytes[g];
    }
    return true;
}

bool puna_store_import(const puna_store *store, int pool, int32_t page, const uint8_t *bytes) {
    for (int g = 0; g < store->cache->options.n_groups; g++) {
        if (store->cache->pool_of[g] != pool) continue;
        if (!store->options.import_page(store->options.user, g, page, bytes)) return false;
        bytes += store->options.page_bytes[g];
    }
    return true;
}
