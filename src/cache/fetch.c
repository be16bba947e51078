/* Finds the longest prefix of a text that the prefix tree and the disk tier can make up between them. */
#include "base/alloc.h"
#include "cache/store_state.h"

/* Any less may be a second state in one page, which the tree would not keep. */
enum { LEAST_GAIN = PUNA_PAGE_TOKENS };

/* One page of the text. */
typedef struct {
    puna_cache_text text;
    int32_t start;
    puna_fingerprint before;
    const puna_prefix_node *node; /* that is full of its tokens, or NULL */
} cursor;

static const puna_prefix_node *full_child(const puna_prefix_node *parent, const cursor *at) {
    const puna_prefix_node *child = parent ? parent->first_child : NULL;
    while (child && puna_prefix_common(child, at->text.variant, at->text.tokens + at->start,
                                       at->text.count - at->start) < PUNA_PAGE_TOKENS)
        child = child->next_sibling;
    return child;
}

static cursor first_page(const puna_store *store, puna_cache_text text) {
    cursor at = {.text = text, .before = text.variant};
    at.node = full_child(&store->cache->tree.root, &at);
    return at;
}

static void turn_page(cursor *at) {
    const int32_t count = PUNA_MIN(at->text.count - at->start, PUNA_PAGE_TOKENS);
    at->before = puna_prefix_extend(at->before, at->text.tokens + at->start, count);
    at->start += count;
    at->node = full_child(at->node, at);
}

static int32_t page_in_tree(const cursor *at, int32_t count, int table) {
    return at->node && count == PUNA_PAGE_TOKENS ? at->node->pages[table] : -1;
}

static puna_fingerprint name_of(const puna_store *store, const cursor *at, int32_t count, int pool) {
    return puna_store_name(store, at->before, at->text.tokens + at->start, count, pool);
}

static bool has_page(const puna_store *store, const cursor *at, int32_t count, int table) {
    return page_in_tree(at, count, table) >= 0 ||
           puna_cache_folder_has(store->folder, name_of(store, at, count, table), 0);
}

/* `whole_from` is by table: the page after the last that is missing. */
static bool can_end(const puna_store *store, const cursor *at, int32_t count, const int32_t *whole_from) {
    const puna_cache *cache = store->cache;
    const bool is_recurrent = puna_cache_is_recurrent(cache);
    for (int t = 0; t < cache->n_tables; t++)
        if (whole_from[t] > puna_first_visible_page(cache, t, at->start + count) ||
            (!is_recurrent && !has_page(store, at, count, t)))
            return false;
    return !is_recurrent || puna_cache_folder_has(store->folder, name_of(store, at, count, PUNA_STATE_POOL), 0);
}

/* Zero if none has `least` tokens. */
static int32_t longest_prefix(const puna_store *store, puna_cache_text text, int32_t least) {
    const puna_cache *cache = store->cache;
    int32_t best = 0, whole_from[PUNA_MAX_CACHE_GROUPS] = {0};
    for (cursor at = first_page(store, text); at.start < text.count; turn_page(&at)) {
        const int32_t in_page = PUNA_MIN(text.count - at.start, PUNA_PAGE_TOKENS);
        for (int32_t count = in_page; count > 0 && at.start + count >= least && best <= at.start; count--)
            if (can_end(store, &at, count, whole_from)) best = at.start + count;
        for (int t = 0; t < cache->n_tables; t++) {
            if (has_page(store, &at, in_page, t)) continue;
            if (puna_pool_keeps_all(cache, t)) return best;
            whole_from[t] = at.start / PUNA_PAGE_TOKENS + 1;
        }
    }
    return best;
}

static bool add_piece(puna_store *store, const cursor *at, int32_t count, int pool) {
    const bool is_with_state = puna_cache_is_recurrent(store->cache) && at->start + count == at->text.count;
    const int32_t page = pool == PUNA_STATE_POOL ? -1 : page_in_tree(at, count, pool);
    const puna_fingerprint file = name_of(store, at, count, is_with_state ? PUNA_STATE_POOL : pool);
    return puna_transfer_add(
        store, (puna_piece){.pool = pool, .end = at->start + count, .page = page, .must_move = page < 0, .file = file});
}

static bool list_pieces(puna_store *store, puna_cache_text text) {
    const puna_cache *cache = store->cache;
    bool ok = true;
    for (cursor at = first_page(store, text); ok && at.start < text.count; turn_page(&at)) {
        const int32_t count = PUNA_MIN(text.count - at.start, PUNA_PAGE_TOKENS);
        for (int t = 0; t < cache->n_tables; t++)
            if (at.start / PUNA_PAGE_TOKENS >= puna_first_visible_page(cache, t, text.count))
                ok = ok && add_piece(store, &at, count, t);
        if (puna_cache_is_recurrent(cache) && at.start + count == text.count)
            ok = ok && add_piece(store, &at, count, PUNA_STATE_POOL);
    }
    return ok;
}

puna_fetch puna_store_fetch(puna_store *store, puna_cache_text text, int32_t cached) {
    if (!store || !store->folder || store->transfer.is_stuck || text.count - cached < LEAST_GAIN)
        return PUNA_FETCH_NOTHING;
    text.count = longest_prefix(store, text, cached + LEAST_GAIN);
    if (text.count == 0) return PUNA_FETCH_NOTHING;
    if (store->transfer.go_on) return PUNA_FETCH_LATER;

    store->transfer = (puna_transfer){.is_fetch = true, .era = store->cache->era};
    if (puna_owned_text_set(&store->transfer.text, text) && list_pieces(store, text))
        puna_transfer_load(store);
    else
        puna_transfer_end(store);
    return store->transfer.go_on ? PUNA_FETCH_STARTED : PUNA_FETCH_NOTHING;
}
