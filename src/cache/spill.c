/* Writes the prefix tree to the disk tier: a file for each page of each table, and one for each recurrent state, with
 * the pages that it stands in. A node is written soon after its sequence ends, and at the latest when the tree gives it
 * up. If the disk cannot keep up, that is lost rather than waited for. */
#include "base/alloc.h"
#include "base/stamp.h"
#include "base/system.h"
#include "cache/store_state.h"

enum {
    SHIPMENT_BYTES = 64 << 20,
    BYTES_AT_ONCE = 2 << 20,
    REST_PER_EXPORT = 8, /* while sequences run */
    NS_PER_PAGE = 1000,  /* by which a page counts as older than the one before, so that a text loses its end first */
    FULL_WAIT_NS = 2000000,
};

static int32_t tokens_for(const puna_prefix_node *node, int pool) {
    return pool == PUNA_STATE_POOL ? node->state_after : node->n_tokens;
}

static puna_fingerprint name_of(const puna_store *store, const puna_prefix_node *node, int pool) {
    return puna_store_name(store, node->before, node->tokens, tokens_for(node, pool), pool);
}

void puna_store_keep(puna_store *store, puna_cache_text text) {
    if (!store || !store->folder) return;
    const int64_t now_ns = puna_stamp_now();
    puna_cache_folder_has(store->folder, store->key.stamp, now_ns + NS_PER_PAGE);
    int32_t known;
    puna_prefix_node *node = puna_prefix_follow(&store->cache->tree, text.variant, text.tokens, text.count, &known);
    for (; node->parent; node = node->parent) {
        node->used_ns = now_ns - (int64_t)(node->start / PUNA_PAGE_TOKENS) * NS_PER_PAGE;
        for (int pool = 0; pool < PUNA_POOLS; pool++) {
            if (node->pages[pool] < 0) continue;
            const bool is_saved = puna_cache_folder_has(store->folder, name_of(store, node, pool), node->used_ns);
            if (!is_saved && puna_store_wants(store, node, pool)) node->unsaved |= 1u << pool;
        }
        store->has_unsaved |= node->unsaved != 0;
    }
}

static void copy_tokens(const puna_prefix_node *node, int32_t in_last, puna_token *tokens) {
    for (int32_t count = in_last; node->parent; node = node->parent, count = PUNA_PAGE_TOKENS)
        memcpy(tokens + node->start, node->tokens, (size_t)count * sizeof *tokens);
}

static bool pack(const puna_store *store, const puna_prefix_node *node, int pool, puna_due_file *parcel) {
    int pools[PUNA_POOLS] = {pool};
    size_t count = 1;
    for (int t = 0; pool == PUNA_STATE_POOL && t < store->cache->n_tables; t++) pools[count++] = t;
    for (size_t i = 0; i < count; i++)
        if (node->pages[pools[i]] < 0) return false;

    puna_cache_key key = store->key;
    key.variant = node->variant;
    puna_cache_file *file = &parcel->file;
    const int32_t end = node->start + tokens_for(node, pool);
    if (!puna_cache_file_start(file, &key, end, count)) return false;
    copy_tokens(node, tokens_for(node, pool), file->tokens);
    for (size_t i = 0; i < count; i++)
        puna_cache_file_plan(file, i, puna_table_of_pool(pools[i]), end, store->pool_bytes[pools[i]]);
    const uint64_t front = file->blocks[0].offset;
    bool ok = (parcel->bytes = puna_calloc(file->size - front, 1)) != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = puna_store_export(store, pools[i], node->pages[pools[i]], end,
                               parcel->bytes + (file->blocks[i].offset - front));
    parcel->name = name_of(store, node, pool);
    parcel->used_ns = node->used_ns;
    return ok;
}

static void empty(puna_due_file *parcel) {
    puna_cache_file_close(&parcel->file);
    puna_free(parcel->bytes);
}

static void deliver(void *user) {
    puna_store *store = user;
    puna_shipment *sent = &store->sent;
    for (size_t i = 0; i < sent->count; i++) {
        puna_due_file *parcel = &sent->parcels[i];
        puna_cache_folder_add(store->folder, parcel->name, parcel->used_ns, &parcel->file, parcel->bytes, &sent->error);
        empty(parcel);
    }
    if (sent->wants_review) puna_cache_folder_review(store->folder, true);
}

bool puna_spill_ship(puna_store *store) {
    if (!puna_courier_wait(store->writer, 0)) return false;
    const puna_shipment done = store->sent;
    const bool has_failed = done.error.status != PUNA_OK;
    if (has_failed && !store->has_warned)
        puna_log(store->options.reporter, PUNA_LOG_WARNING, "the disk cache is missing pages: %s", done.error.message);
    store->has_warned |= has_failed;
    store->sent = store->filling;
    store->filling = (puna_shipment){.parcels = done.parcels, .capacity = done.capacity};
    if (store->sent.count == 0 && !store->sent.wants_review) return true;
    puna_courier_send(store->writer, deliver);
    return false;
}

void puna_spill_node(void *user, puna_prefix_node *node) {
    puna_store *store = user;
    puna_shipment *filling = &store->filling;
    if (filling->bytes >= SHIPMENT_BYTES) puna_spill_ship(store);
    if (filling->bytes >= SHIPMENT_BYTES) return;
    for (int pool = 0; pool < PUNA_POOLS; pool++) {
        if (!(node->unsaved >> pool & 1)) continue;
        puna_due_file parcel = {0};
        if (PUNA_RESERVE(filling->parcels, filling->capacity, filling->count + 1) && pack(store, node, pool, &parcel)) {
            filling->parcels[filling->count++] = parcel;
            filling->bytes += parcel.file.size;
        } else {
            empty(&parcel);
        }
    }
    node->unsaved = 0;
}

/* The newest first, which is a text from its start. */
static void spill_some(puna_store *store) {
    const uint64_t enough = PUNA_MIN(store->filling.bytes + BYTES_AT_ONCE, SHIPMENT_BYTES);
    puna_prefix_node *node = store->cache->tree.newest;
    for (; node && store->filling.bytes < enough; node = node->older)
        if (node->unsaved) puna_spill_node(store, node);
    store->has_unsaved = node != NULL;
}

bool puna_spill_work(puna_store *store, bool is_idle) {
    if (is_idle && store->filling.bytes >= SHIPMENT_BYTES) puna_courier_wait(store->writer, FULL_WAIT_NS);
    const int64_t start_ns = puna_now_ns();
    if (store->has_unsaved && (is_idle || start_ns >= store->next_export_ns)) {
        spill_some(store);
        const int64_t end_ns = puna_now_ns();
        store->next_export_ns = end_ns + (end_ns - start_ns) * REST_PER_EXPORT;
    }
    return !puna_spill_ship(store) || store->has_unsaved;
}
