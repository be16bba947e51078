/* Saving a text to a named file, restoring one, and erasing a text. */
#include "base/alloc.h"
#include "cache/store_state.h"

/* Where a text ends, where its reply starts, and where its last message does. */
enum { SAVED_STATES = 3 };

puna_status puna_store_begin(puna_store *store, puna_store_task task, const char *path, puna_cache_text text,
                             puna_error *err) {
    puna_free(store->task.path);
    store->task.path = puna_strdup(path ? path : "");
    if (!store->task.path || !puna_owned_text_set(&store->task.text, text)) return puna_fail_memory(err);
    store->task.kind = task;
    store->task.phase = PUNA_TASK_WAITING;
    return PUNA_OK;
}

const puna_store_result *puna_store_take_result(puna_store *store) {
    if (store->task.phase != PUNA_TASK_DONE) return NULL;
    store->task.phase = PUNA_TASK_NONE;
    return &store->task.result;
}

static void go_on_if(puna_store *store, bool has_memory, void (*go_on)(puna_store *store)) {
    puna_error *error = &store->transfer.error;
    if (!has_memory) puna_error_set(error, PUNA_ERR_MEMORY, "out of memory");
    (error->status == PUNA_OK ? go_on : puna_transfer_end)(store);
}

/* ---- Saving ---- */

static void identify(void *user) { puna_store_identify(user, NULL, &((puna_store *)user)->transfer.error); }

static void reverse(puna_piece *pieces, size_t count) {
    for (size_t i = 0; i < count / 2; i++) {
        const puna_piece first = pieces[i];
        pieces[i] = pieces[count - 1 - i];
        pieces[count - 1 - i] = first;
    }
}

static void gather(puna_store *store) {
    const puna_owned_text *text = &store->task.text;
    int32_t end, n_states = 0;
    const puna_prefix_node *node =
        puna_prefix_follow(&store->cache->tree, text->variant, text->tokens, text->count, &end);
    bool ok = true;
    for (; node->parent; end = node->start, node = node->parent) {
        for (int pool = 0; pool < PUNA_POOLS; pool++) {
            const bool is_state = pool == PUNA_STATE_POOL;
            const puna_piece piece = {.pool = pool,
                                      .end = is_state ? node->start + node->state_after : end,
                                      .page = node->pages[pool],
                                      .must_move = true};
            if (puna_store_wants(store, node, pool) && piece.end <= end && (!is_state || n_states++ < SAVED_STATES))
                ok = ok && puna_transfer_add(store, piece);
        }
    }
    reverse(store->transfer.pieces, store->transfer.count);
    store->transfer.era = store->cache->era;
    go_on_if(store, ok, puna_transfer_save);
}

/* ---- Restoring ---- */

static puna_status open_file(puna_store *store, puna_error *err) {
    const char *path = store->task.path;
    PUNA_TRY(puna_cache_file_open(&store->transfer.file, path, err));
    const puna_cache_head *head = store->transfer.file.head;
    PUNA_TRY(puna_store_identify(store, &head->key, err));
    if (!puna_fingerprint_equal(head->key.weights, store->key.weights))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%s was saved with another model", path);
    const int32_t context = store->cache->options.context;
    if (head->n_tokens <= (uint32_t)context) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_LIMIT, "%s has %u tokens, but the context holds %d; raise it (-c)", path,
                     head->n_tokens, context);
}

static void open_errand(void *user) { open_file(user, &((puna_store *)user)->transfer.error); }

/* Blocks rise, and only the last page may be partly filled. */
static bool is_in_place(const puna_store *store, const puna_cache_block *block, int32_t earlier_end) {
    const puna_cache_file *file = &store->transfer.file;
    const int32_t last_end = file->blocks[file->head->n_blocks - 1].end;
    if (block->end < PUNA_MAX(earlier_end, 1) || block->end > last_end || last_end > (int32_t)file->head->n_tokens)
        return false;
    if (block->table == PUNA_STATE_TABLE) return puna_cache_is_recurrent(store->cache);
    return block->table >= 0 && block->table < store->cache->n_tables &&
           (block->end % PUNA_PAGE_TOKENS == 0 || block->end == last_end);
}

static bool list_blocks(puna_store *store) {
    puna_transfer *t = &store->transfer;
    const puna_cache_head *head = t->file.head;
    const puna_cache_text text = {head->key.variant, t->file.tokens, (int32_t)head->n_tokens};
    bool ok = puna_owned_text_set(&t->text, text) && puna_owned_text_set(&store->task.text, text);
    if (!puna_fingerprint_equal(head->key.arithmetic, store->key.arithmetic)) {
        puna_log(store->options.reporter, PUNA_LOG_INFO,
                 "%s was saved with other settings, devices or arithmetic, so only its tokens are used",
                 store->task.path);
        return ok;
    }
    for (const puna_cache_block *block = t->file.blocks; ok && block < t->file.blocks + head->n_blocks; block++) {
        const int pool = block->table == PUNA_STATE_TABLE ? PUNA_STATE_POOL : block->table;
        if (is_in_place(store, block, t->count ? t->pieces[t->count - 1].end : 0))
            ok = puna_transfer_add(store, (puna_piece){.pool = pool, .end = block->end, .page = -1, .must_move = true});
    }
    return ok;
}

static void scatter(puna_store *store) {
    store->transfer.era = store->cache->era;
    go_on_if(store, store->transfer.error.status != PUNA_OK || list_blocks(store), puna_transfer_load);
}

/* ---- Erasing ---- */

static void discard_files(puna_store *store, int32_t kept) {
    const puna_owned_text *text = &store->task.text;
    puna_fingerprint before = text->variant;
    for (int32_t start = 0; start < text->count; start += PUNA_PAGE_TOKENS) {
        const int32_t in_page = PUNA_MIN(text->count - start, PUNA_PAGE_TOKENS);
        for (int32_t count = PUNA_MAX(kept - start, 0) + 1; count <= in_page; count++)
            for (int pool = 0; pool < PUNA_POOLS; pool++)
                if (store->pool_bytes[pool])
                    puna_cache_folder_discard(store->folder,
                                              puna_store_name(store, before, text->tokens + start, count, pool));
        before = puna_prefix_extend(before, text->tokens + start, in_page);
    }
}

static void end_once_removed(puna_store *store) {
    if (puna_spill_ship(store)) puna_transfer_end(store);
}

/* A file that is on its way must arrive before it can be removed. */
static void erase(puna_store *store) {
    if (store->folder && !puna_spill_ship(store)) return;
    const puna_owned_text *text = &store->task.text;
    const int32_t kept = puna_prefix_erase(&store->cache->tree, text->variant, text->tokens, text->count);
    if (store->folder) discard_files(store, kept);
    store->filling.wants_review = store->folder != NULL;
    store->transfer.go_on = store->folder ? end_once_removed : puna_transfer_end;
}

void puna_store_start_task(puna_store *store) {
    store->task.phase = PUNA_TASK_RUNNING;
    switch (store->task.kind) {
    case PUNA_STORE_SAVE: puna_transfer_send(store, identify, gather); break;
    case PUNA_STORE_RESTORE: puna_transfer_send(store, open_errand, scatter); break;
    case PUNA_STORE_ERASE: store->transfer.go_on = erase; break;
    }
}
