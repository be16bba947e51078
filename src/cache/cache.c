#include "base/alloc.h"
#include "cache/state.h"

/* Recurrent states outlast many pages, or need none, and each must have its path in the tree. */
enum { NODES_FOR_STATES = 4096 };

puna_cache *puna_cache_create(const puna_cache_options *options) {
    puna_cache *cache = puna_calloc(1, sizeof *cache);
    if (!cache) return NULL;
    cache->options = *options;
    bool ok = true;
    int32_t most_pages = 0;
    for (int g = 0; g < options->n_groups; g++) {
        const int pool = cache->pool_of[g] = options->recurrent[g] ? PUNA_STATE_POOL : cache->n_tables++;
        if (!options->recurrent[g]) cache->window[pool] = options->window[g];
        if (!cache->pools[pool].pages)
            ok = ok && puna_page_pool_init(&cache->pools[pool], options->pages[g], options->ram_pages[g]);
        most_pages = PUNA_MAX(most_pages, options->recurrent[g] ? NODES_FOR_STATES : cache->pools[pool].count);
    }
    /* Where every group has a window, the path to a page is longer than the pool. */
    const size_t nodes = (size_t)most_pages + (size_t)puna_pages_for(options->context);
    if (ok && puna_prefix_init(&cache->tree, cache->pools, cache->n_tables, nodes)) return cache;
    puna_cache_free(cache);
    return NULL;
}

void puna_cache_free(puna_cache *cache) {
    if (!cache) return;
    puna_prefix_free(&cache->tree);
    for (int pool = 0; pool < PUNA_POOLS; pool++) puna_page_pool_free(&cache->pools[pool]);
    puna_free(cache);
}

bool puna_sequence_init(puna_sequence *sequence, int n_groups, int32_t capacity) {
    const size_t entries = (size_t)puna_pages_for(capacity);
    int32_t *tables = puna_malloc((size_t)n_groups * entries, sizeof *tables);
    *sequence = (puna_sequence){.pages = {tables}, .state = -1, .saved_state = -1};
    for (int g = 1; tables && g < n_groups; g++) sequence->pages[g] = tables + (size_t)g * entries;
    return tables != NULL;
}

void puna_sequence_free(puna_sequence *sequence) { puna_free(sequence->pages[0]); }

bool puna_cache_is_recurrent(const puna_cache *cache) { return cache->n_tables < cache->options.n_groups; }

void puna_cache_describe(const puna_cache *cache, const puna_sequence *sequence, puna_batch_run *run) {
    for (int g = 0; g < cache->options.n_groups; g++)
        run->pages[g] = cache->options.recurrent[g] ? &sequence->state : sequence->pages[cache->pool_of[g]];
}

/* ---- Sharing ---- */

typedef struct {
    puna_prefix_node *node; /* in which it ends */
    int32_t length;
    int32_t known;                             /* tokens that the tree has, usable or not */
    int32_t whole_from[PUNA_MAX_CACHE_GROUPS]; /* by table: the page after the last that was evicted */
} match;

/* A prefix is usable if its next token sees no evicted page, and if there is a state for it. */
static void consider(const puna_cache *cache, puna_prefix_node *node, int32_t start, int32_t common, match *best) {
    best->known = PUNA_MAX(best->known, start + common);
    if (puna_cache_is_recurrent(cache))
        common = node->pages[PUNA_STATE_POOL] >= 0 && node->state_after <= common ? node->state_after : 0;
    if (common == 0 || start + common <= best->length) return;
    for (int t = 0; t < cache->n_tables; t++) {
        const int32_t whole_from = node->pages[t] < 0 ? start / PUNA_PAGE_TOKENS + 1 : best->whole_from[t];
        if (whole_from > puna_first_visible_page(cache, t, start + common)) return;
    }
    best->node = node;
    best->length = start + common;
}

static match find_prefix(const puna_cache *cache, puna_fingerprint variant, const puna_token *tokens, int32_t count) {
    match best = {0};
    const puna_prefix_node *whole = &cache->tree.root;
    for (int32_t start = 0; whole; start += PUNA_PAGE_TOKENS) {
        puna_prefix_node *child = whole->first_child;
        for (whole = NULL; child; child = child->next_sibling) {
            const int32_t common = puna_prefix_common(child, variant, tokens + start, count - start);
            consider(cache, child, start, common, &best);
            if (common == PUNA_PAGE_TOKENS) whole = child;
        }
        for (int t = 0; whole && t < cache->n_tables; t++)
            if (whole->pages[t] < 0) best.whole_from[t] = start / PUNA_PAGE_TOKENS + 1;
    }
    return best;
}

int32_t puna_cache_reusable(const puna_cache *cache, puna_fingerprint variant, const puna_token *tokens,
                            int32_t count) {
    return find_prefix(cache, variant, tokens, count).length;
}

static void share_page(puna_cache *cache, puna_sequence *sequence, int table, int32_t index, int32_t page) {
    sequence->pages[table][index] = index < puna_first_visible_page(cache, table, sequence->length) ? -1 : page;
    puna_page_hold(&cache->pools[table], sequence->pages[table][index], PUNA_HELD_BY_SEQUENCE);
}

static void release_page(puna_cache *cache, puna_sequence *sequence, int table, int32_t index) {
    if (cache->window[table]) puna_cache_stamp(cache, table, sequence->pages[table][index], false);
    puna_page_release(&cache->pools[table], sequence->pages[table][index], PUNA_HELD_BY_SEQUENCE);
    sequence->pages[table][index] = -1;
}

static void start_sequence(puna_cache *cache, puna_sequence *sequence, int32_t length, int32_t state) {
    sequence->length = length;
    sequence->n_pages = puna_pages_for(length);
    sequence->state = state;
    puna_page_hold(&cache->pools[PUNA_STATE_POOL], state, PUNA_HELD_BY_SEQUENCE);
}

int32_t puna_cache_reuse(puna_cache *cache, puna_sequence *sequence, const puna_token *tokens, int32_t count) {
    const match found = find_prefix(cache, sequence->variant, tokens, count);
    const puna_prefix_node *node = found.node;
    if (!node) return found.known;
    start_sequence(cache, sequence, found.length, node->pages[PUNA_STATE_POOL]);
    for (int32_t i = sequence->n_pages - 1; i >= 0; i--, node = node->parent)
        for (int t = 0; t < cache->n_tables; t++) share_page(cache, sequence, t, i, node->pages[t]);
    puna_cache_keep_turn_window(cache, found.node);
    puna_cache_keep_window(cache, sequence, found.length);
    puna_cache_keep_state(cache, sequence, tokens, true);
    return found.known;
}

void puna_cache_mark_turn(puna_cache *cache, puna_fingerprint variant, const puna_token *tokens, int32_t count) {
    const match found = find_prefix(cache, variant, tokens, count);
    if (!found.node) return;
    found.node->turn_start = found.length;
    puna_cache_stamp(cache, PUNA_STATE_POOL, found.node->pages[PUNA_STATE_POOL], true);
}

void puna_cache_publish(puna_cache *cache, const puna_sequence *sequence, const puna_token *tokens) {
    puna_prefix_insert(&cache->tree, sequence, tokens, sequence->length);
}

void puna_cache_forget(puna_cache *cache) {
    puna_prefix_clear(&cache->tree);
    cache->era++;
}

void puna_cache_fork(puna_cache *cache, puna_sequence *sequence, const puna_sequence *from) {
    sequence->variant = from->variant;
    start_sequence(cache, sequence, from->length, from->state);
    for (int t = 0; t < cache->n_tables; t++)
        for (int32_t i = 0; i < sequence->n_pages; i++) share_page(cache, sequence, t, i, from->pages[t][i]);
}

/* ---- Growing and shrinking ---- */

static bool is_in_ram(const puna_cache *cache, int pool, int32_t page) { return page >= cache->pools[pool].resident; }

/* Of the pages before the one that the sequence writes next, the first that may have to come back from RAM. */
static int32_t first_to_fetch(const puna_cache *cache, const puna_sequence *sequence, int table) {
    const bool has_ram = cache->pools[table].count > cache->pools[table].resident;
    return has_ram ? puna_first_visible_page(cache, table, sequence->length) : sequence->length / PUNA_PAGE_TOKENS;
}

static bool has_room_for_state(const puna_cache *cache, int32_t state) {
    const puna_page_pool *pool = &cache->pools[PUNA_STATE_POOL];
    if (!puna_cache_is_recurrent(cache) || pool->n_active < pool->resident) return true;
    return state >= 0 && state < pool->resident && pool->pages[state].holders[PUNA_HELD_BY_SEQUENCE] == 1;
}

bool puna_cache_has_room(const puna_cache *cache, const puna_sequence *sequence, int32_t length, int32_t step) {
    const int32_t first = sequence->length / PUNA_PAGE_TOKENS;
    for (int t = 0; t < cache->n_tables; t++) {
        const int32_t window = cache->window[t];
        int32_t needed = puna_pages_for(length) - first; /* this counts a copy of a partial page */
        for (int32_t i = first_to_fetch(cache, sequence, t); i < first; i++)
            needed += is_in_ram(cache, t, sequence->pages[t][i]);
        if (window && window < length) needed = PUNA_MIN(needed, puna_pages_for(window) + puna_pages_for(step) + 1);
        if (needed > cache->pools[t].resident - cache->pools[t].n_active) return false;
    }
    return has_room_for_state(cache, sequence->state);
}

static bool own_pages(puna_cache *cache, puna_sequence *sequence, int table, int32_t end) {
    const int32_t first = sequence->length / PUNA_PAGE_TOKENS;
    int32_t *pages = sequence->pages[table];
    for (int32_t i = first_to_fetch(cache, sequence, table); i < end; i++)
        if ((i >= first || is_in_ram(cache, table, pages[i])) && !puna_cache_own_page(cache, table, &pages[i]))
            return false;
    return true;
}

bool puna_cache_reserve(puna_cache *cache, puna_sequence *sequence, int32_t count) {
    const int32_t end = puna_pages_for(sequence->length + count);
    for (; sequence->n_pages < end; sequence->n_pages++)
        for (int t = 0; t < cache->n_tables; t++) sequence->pages[t][sequence->n_pages] = -1;

    bool ok = true;
    for (int t = 0; t < cache->n_tables; t++) ok = ok && own_pages(cache, sequence, t, end);
    if (ok && puna_cache_is_recurrent(cache)) ok = puna_cache_own_page(cache, PUNA_STATE_POOL, &sequence->state);
    if (!ok) puna_cache_rollback(cache, sequence, sequence->length);
    return ok;
}

void puna_cache_advance(puna_cache *cache, puna_sequence *sequence, int32_t count, const puna_token *tokens) {
    const int32_t before = sequence->length;
    sequence->length += count;
    const int32_t in_full_pages = sequence->length - sequence->length % PUNA_PAGE_TOKENS;
    if (tokens && in_full_pages > before) puna_prefix_insert(&cache->tree, sequence, tokens, in_full_pages);
    for (int t = 0; t < cache->n_tables; t++) {
        const int32_t end = puna_first_visible_page(cache, t, sequence->length);
        for (int32_t i = puna_first_visible_page(cache, t, before); i < end; i++) release_page(cache, sequence, t, i);
    }
}

bool puna_cache_rollback(puna_cache *cache, puna_sequence *sequence, int32_t length) {
    if (puna_cache_is_recurrent(cache) && length > 0 && length < sequence->length) return false;
    const int32_t kept = puna_pages_for(length);
    for (int t = 0; t < cache->n_tables; t++) {
        const int32_t first = puna_first_visible_page(cache, t, length);
        if (first < kept && sequence->pages[t][first] < 0) return false;
    }
    for (int t = 0; t < cache->n_tables; t++)
        for (int32_t i = kept; i < sequence->n_pages; i++) release_page(cache, sequence, t, i);
    if (length == 0) {
        puna_page_release(&cache->pools[PUNA_STATE_POOL], sequence->state, PUNA_HELD_BY_SEQUENCE);
        sequence->state = -1;
    }
    sequence->n_pages = kept;
    sequence->length = length;
    return true;
}

void puna_cache_save_state(puna_cache *cache, puna_sequence *sequence) {
    if (sequence->saved_state >= 0) return;
    sequence->saved_state = sequence->state;
    puna_page_hold(&cache->pools[PUNA_STATE_POOL], sequence->state, PUNA_HELD_BY_SEQUENCE);
}

void puna_cache_settle_state(puna_cache *cache, puna_sequence *sequence, bool goes_back) {
    const int32_t saved = sequence->saved_state;
    if (saved < 0) return;
    puna_page_release(&cache->pools[PUNA_STATE_POOL], goes_back ? sequence->state : saved, PUNA_HELD_BY_SEQUENCE);
    if (goes_back) sequence->state = saved;
    sequence->saved_state = -1;
}

int32_t puna_cache_active_pages(const puna_cache *cache) {
    int32_t count = 0;
    for (int pool = 0; pool < PUNA_POOLS; pool++) count += cache->pools[pool].n_active;
    return count;
}
