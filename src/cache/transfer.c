/* Moves pieces between the cache and files, a bufferful at a time. The courier and the engine's thread take turns. */
#include "base/alloc.h"
#include "base/system.h"
#include "cache/store_state.h"

#define PATIENCE_NS INT64_C(5000000000)

enum { BUFFER_BYTES = 16 << 20 };

bool puna_owned_text_set(puna_owned_text *owned, puna_cache_text text) {
    puna_token *tokens = puna_malloc((size_t)text.count, sizeof *tokens);
    if (!tokens) return false;
    if (text.count) memcpy(tokens, text.tokens, (size_t)text.count * sizeof *tokens);
    puna_free(owned->tokens);
    *owned = (puna_owned_text){text.variant, tokens, text.count};
    return true;
}

bool puna_transfer_add(puna_store *store, puna_piece piece) {
    puna_transfer *t = &store->transfer;
    if (!PUNA_RESERVE(t->pieces, t->capacity, t->count + 1)) return false;
    puna_page_hold(&store->cache->pools[piece.pool], piece.page, PUNA_HELD_BY_SEQUENCE);
    t->pieces[t->count++] = piece;
    return true;
}

void puna_transfer_send(puna_store *store, puna_errand *errand, void (*go_on)(puna_store *store)) {
    store->transfer.go_on = go_on;
    store->transfer.sent_ns = puna_now_ns();
    store->transfer.is_stuck = false;
    puna_courier_send(store->carrier, errand);
}

static void let_go(puna_store *store, puna_piece *piece) {
    puna_page_release(&store->cache->pools[piece->pool], piece->page, PUNA_HELD_BY_SEQUENCE);
    piece->page = -1;
}

static void let_all_go(puna_store *store) {
    for (size_t i = 0; i < store->transfer.count; i++) let_go(store, &store->transfer.pieces[i]);
}

void puna_transfer_end(puna_store *store) {
    puna_transfer *t = &store->transfer;
    let_all_go(store);
    if (!t->is_fetch) {
        const puna_owned_text *text = &store->task.text;
        store->task.phase = PUNA_TASK_DONE;
        store->task.result =
            (puna_store_result){.error = t->error,
                                .bytes = t->file.size,
                                .is_whole = t->is_whole,
                                .text = {text->variant, text->tokens, text->count},
                                .cached = puna_cache_reusable(store->cache, text->variant, text->tokens, text->count)};
    }
    puna_cache_file_close(&t->file);
    puna_free(t->text.tokens);
    puna_free(t->pieces);
    puna_free(t->buffer);
    *t = (puna_transfer){0};
}

void puna_transfer_watch(puna_store *store) {
    puna_transfer *t = &store->transfer;
    if (t->is_stuck || puna_now_ns() - t->sent_ns < PATIENCE_NS) return;
    t->is_stuck = true;
    if (!t->is_fetch) return;
    puna_log(store->options.reporter, PUNA_LOG_WARNING, "the disk cache does not answer, so prompts are computed");
    let_all_go(store);
    t->go_on = puna_transfer_end;
}

/* No page can be trusted after a device has failed. */
static bool is_void(const puna_store *store) { return store->transfer.era != store->cache->era; }

static void fail_for_memory(puna_store *store) {
    puna_error_set(&store->transfer.error, PUNA_ERR_MEMORY, "out of memory");
    puna_transfer_end(store);
}

static size_t bytes_of(const puna_store *store, const puna_piece *piece) {
    return piece->must_move ? store->pool_bytes[piece->pool] : 0;
}

static size_t buffer_bytes(const puna_store *store) {
    size_t bytes = BUFFER_BYTES;
    for (int pool = 0; pool < PUNA_POOLS; pool++) bytes = PUNA_MAX(bytes, store->pool_bytes[pool]);
    return bytes;
}

/* False if no piece is left. */
static bool choose_bufferful(puna_store *store) {
    puna_transfer *t = &store->transfer;
    t->first = t->next;
    for (size_t room = buffer_bytes(store); t->next < t->count && bytes_of(store, &t->pieces[t->next]) <= room;)
        room -= bytes_of(store, &t->pieces[t->next++]);
    return t->first < t->next;
}

/* ---- Loading ---- */

/* The name of a file is only a hint. */
static puna_status open_in_folder(puna_store *store, const puna_piece *piece, puna_error *err) {
    puna_transfer *t = &store->transfer;
    puna_cache_file_close(&t->file);
    PUNA_TRY(puna_cache_folder_open(store->folder, piece->file, &t->file, err));
    const puna_cache_head *head = t->file.head;
    if (puna_fingerprint_equal(head->key.weights, store->key.weights) &&
        puna_fingerprint_equal(head->key.arithmetic, store->key.arithmetic) &&
        puna_fingerprint_equal(head->key.variant, t->text.variant) && head->n_tokens == (uint32_t)piece->end &&
        memcmp(t->file.tokens, t->text.tokens, head->n_tokens * sizeof *t->text.tokens) == 0)
        return PUNA_OK;
    return puna_fail(err, PUNA_ERR_FORMAT, "%s is of another model or text", t->file.source->path);
}

static puna_status read_piece(puna_store *store, const puna_piece *piece, uint8_t *bytes, puna_error *err) {
    const puna_cache_file *file = &store->transfer.file;
    if (store->transfer.is_fetch) PUNA_TRY(open_in_folder(store, piece, err));
    for (const puna_cache_block *block = file->blocks; block < file->blocks + file->head->n_blocks; block++)
        if (block->table == puna_table_of_pool(piece->pool) && block->end == piece->end &&
            block->bytes == bytes_of(store, piece))
            return puna_cache_file_read(file, block, bytes, err);
    return puna_fail(err, PUNA_ERR_FORMAT, "%s lacks a page", file->source->path);
}

static void read_bufferful(void *user) {
    puna_store *store = user;
    puna_transfer *t = &store->transfer;
    uint8_t *bytes = t->buffer;
    for (puna_piece *piece = t->pieces + t->first; piece < t->pieces + t->next; bytes += bytes_of(store, piece++)) {
        piece->is_damaged = piece->must_move && read_piece(store, piece, bytes, &t->error) != PUNA_OK;
        if (piece->is_damaged && t->is_fetch) puna_cache_folder_discard(store->folder, piece->file);
    }
}

/* The tree copes with pages that are missing. */
static bool graft(puna_store *store) {
    puna_transfer *t = &store->transfer;
    puna_cache *cache = store->cache;
    const int32_t length = t->count ? t->pieces[t->count - 1].end : 0;
    puna_sequence sequence;
    if (!puna_sequence_init(&sequence, cache->options.n_groups, length)) return false;
    sequence.variant = t->text.variant;
    sequence.length = length;
    for (int table = 0; table < cache->n_tables; table++)
        for (int32_t i = 0; i < puna_pages_for(length); i++) sequence.pages[table][i] = -1;
    for (size_t i = 0; i < t->count; i++) {
        const puna_piece *piece = &t->pieces[i];
        if (piece->pool == PUNA_STATE_POOL) continue;
        sequence.pages[piece->pool][(piece->end - 1) / PUNA_PAGE_TOKENS] = piece->page;
        if (cache->window[piece->pool]) puna_cache_stamp(cache, piece->pool, piece->page, true);
    }
    puna_cache_publish(cache, &sequence, t->text.tokens);
    for (size_t i = 0; i < t->count; i++) {
        sequence.length = t->pieces[i].end;
        sequence.state = t->pieces[i].page;
        if (t->pieces[i].pool == PUNA_STATE_POOL) puna_cache_keep_state(cache, &sequence, t->text.tokens, true);
    }
    puna_sequence_free(&sequence);
    return true;
}

static void import_bufferful(puna_store *store) {
    puna_transfer *t = &store->transfer;
    const uint8_t *bytes = t->buffer;
    for (size_t i = t->first; i < t->next; bytes += bytes_of(store, &t->pieces[i++])) {
        puna_piece *piece = &t->pieces[i];
        if (piece->must_move && (piece->is_damaged || !puna_store_import(store, piece->pool, piece->page, bytes)))
            let_go(store, piece);
    }
    if (choose_bufferful(store)) {
        puna_transfer_send(store, read_bufferful, import_bufferful);
        return;
    }
    if (t->error.status != PUNA_OK)
        puna_log(store->options.reporter, PUNA_LOG_WARNING, "%s; computing that part again", t->error.message);
    t->is_whole = t->count > 0 && t->error.status == PUNA_OK;
    t->error.status = PUNA_OK;
    if (is_void(store) || graft(store))
        puna_transfer_end(store);
    else
        fail_for_memory(store);
}

/* Checkpoints prefer host RAM, since the devices have room for few. */
static int32_t find_room(puna_cache *cache, int pool) {
    int32_t page = puna_pool_keeps_all(cache, pool) ? -1 : puna_cache_take_ram_page(cache, pool);
    if (page < 0 && !puna_cache_own_page(cache, pool, &page)) page = puna_cache_take_ram_page(cache, pool);
    return page;
}

void puna_transfer_load(puna_store *store) {
    puna_transfer *t = &store->transfer;
    /* Where room is short, what counts is a text's first pages and its last checkpoint. */
    for (size_t i = 0; i < 2 * t->count; i++) {
        const bool is_rising = i < t->count;
        puna_piece *piece = &t->pieces[is_rising ? i : 2 * t->count - 1 - i];
        if (!piece->must_move || puna_pool_keeps_all(store->cache, piece->pool) != is_rising) continue;
        piece->page = find_room(store->cache, piece->pool);
        piece->must_move = piece->page >= 0;
    }
    if ((t->buffer = puna_malloc(buffer_bytes(store), 1)))
        import_bufferful(store);
    else
        fail_for_memory(store);
}

/* ---- Saving ---- */

static puna_status write_pieces(puna_store *store, puna_error *err) {
    puna_transfer *t = &store->transfer;
    if (!t->file.draft) PUNA_TRY(puna_cache_file_create(&t->file, store->task.path, 0, err));
    const uint8_t *bytes = t->buffer;
    for (size_t i = t->first; i < t->next; bytes += bytes_of(store, &t->pieces[i++]))
        PUNA_TRY(puna_cache_file_write(&t->file, i, bytes, err));
    return t->next == t->count ? puna_cache_file_publish(&t->file, err) : PUNA_OK;
}

static void write_bufferful(void *user) { write_pieces(user, &((puna_store *)user)->transfer.error); }

static void export_bufferful(puna_store *store) {
    puna_transfer *t = &store->transfer;
    choose_bufferful(store);
    uint8_t *bytes = t->buffer;
    for (size_t i = t->first; i < t->next && t->error.status == PUNA_OK; bytes += bytes_of(store, &t->pieces[i++])) {
        puna_piece *piece = &t->pieces[i];
        if (is_void(store) || !puna_store_export(store, piece->pool, piece->page, piece->end, bytes))
            puna_error_set(&t->error, PUNA_ERR_DEVICE, "the device failed while the cache was being saved");
        let_go(store, piece);
    }
    if (t->error.status == PUNA_OK)
        puna_transfer_send(store, write_bufferful, t->next == t->count ? puna_transfer_end : export_bufferful);
    else
        puna_transfer_end(store);
}

void puna_transfer_save(puna_store *store) {
    puna_transfer *t = &store->transfer;
    const puna_owned_text *text = &store->task.text;
    puna_cache_key key = store->key;
    key.variant = text->variant;
    t->buffer = puna_calloc(buffer_bytes(store), 1);
    if (!t->buffer || !puna_cache_file_start(&t->file, &key, text->count, t->count)) {
        fail_for_memory(store);
        return;
    }
    memcpy(t->file.tokens, text->tokens, (size_t)text->count * sizeof *text->tokens);
    for (size_t i = 0; i < t->count; i++)
        puna_cache_file_plan(&t->file, i, puna_table_of_pool(t->pieces[i].pool), t->pieces[i].end,
                             bytes_of(store, &t->pieces[i]));
    export_bufferful(store);
}
