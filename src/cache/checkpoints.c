/* Checkpoints: what a sequence needs to go on from some token, and cannot get back by cutting its pages. */
#include "base/alloc.h"
#include "cache/state.h"

enum {
    NEVER_THINNED = 2, /* the latest states of a text */
    RECENT = 3,        /* the lasting ones at its end, and where its reply and its last message start */
};

void puna_cache_stamp(puna_cache *cache, int pool, int32_t page, bool is_lasting) {
    if (page < 0) return;
    cache->pools[pool].pages[page].stamp = ++cache->clock;
    cache->pools[pool].pages[page].is_lasting |= is_lasting;
}

void puna_cache_keep_window(puna_cache *cache, const puna_sequence *sequence, int32_t index) {
    const int32_t end = PUNA_MIN(index / PUNA_PAGE_TOKENS + 1, sequence->n_pages);
    for (int t = 0; t < cache->n_tables; t++)
        for (int32_t i = puna_first_visible_page(cache, t, index); cache->window[t] && i < end; i++)
            puna_cache_stamp(cache, t, sequence->pages[t][i], true);
}

/* NULL if the node has no state. */
static puna_page *state_of(const puna_cache *cache, const puna_prefix_node *node) {
    const int32_t page = node->pages[PUNA_STATE_POOL];
    return page < 0 ? NULL : &cache->pools[PUNA_STATE_POOL].pages[page];
}

/* Pages of tokens back to the state before this node's, or to the start. */
static int64_t gap_before(const puna_cache *cache, const puna_prefix_node *node) {
    int64_t gap = 1;
    for (node = node->parent; node->parent && !state_of(cache, node); node = node->parent) gap++;
    return gap;
}

/* Where the latest turn of the text that ends in `node` started; NULL if that is unknown. */
static const puna_prefix_node *latest_turn(const puna_prefix_node *node) {
    while (node && !node->turn_start) node = node->parent;
    return node;
}

void puna_cache_keep_turn_window(puna_cache *cache, const puna_prefix_node *last) {
    const puna_prefix_node *turn = latest_turn(last);
    for (int t = 0; turn && t < cache->n_tables; t++) {
        int32_t count = puna_pages_for(turn->turn_start) - puna_first_visible_page(cache, t, turn->turn_start);
        for (const puna_prefix_node *node = turn; cache->window[t] && count-- > 0; node = node->parent)
            puna_cache_stamp(cache, t, node->pages[t], true);
    }
}

/* If the text that ends in `last` has too many states, drops the one that saves least, a passing one if it can. */
static void thin_out(puna_cache *cache, puna_prefix_node *last) {
    const int32_t most = PUNA_MAX(cache->options.checkpoints, 1), spared = PUNA_MIN(most, NEVER_THINNED);
    const puna_prefix_node *turn = latest_turn(last);
    puna_prefix_node *cheapest = NULL;
    int64_t least_cost = INT64_MAX;
    int32_t count = 0, n_lasting = 0;
    for (puna_prefix_node *node = last; node->parent; node = node->parent) {
        const puna_page *state = state_of(cache, node);
        if (!state) continue;
        n_lasting += state->is_lasting;
        if (++count <= spared) continue;
        const int64_t worth = node == turn ? 3 : !state->is_lasting ? 0 : n_lasting <= RECENT ? 2 : 1;
        const int64_t cost = worth * INT32_MAX + gap_before(cache, node);
        if (cost > least_cost) continue;
        least_cost = cost;
        cheapest = node;
    }
    if (count > most) puna_prefix_drop_page(&cache->tree, cheapest, PUNA_STATE_POOL);
}

/* A text that is in use keeps its lasting states: they become newer than all others, the earliest oldest. The one
 * from which its latest turn started ranks next to the last few. */
static void refresh(puna_cache *cache, const puna_prefix_node *last, int32_t n_nodes) {
    const puna_prefix_node *turn = latest_turn(last);
    uint64_t stamp = cache->clock += (uint64_t)n_nodes + 1;
    const uint64_t of_turn = stamp - RECENT;
    for (const puna_prefix_node *node = last; node->parent; node = node->parent) {
        puna_page *state = state_of(cache, node);
        if (!state || !(state->is_lasting || node == last)) continue;
        if (stamp == of_turn) stamp--;
        state->stamp = node == turn ? PUNA_MAX(stamp, of_turn) : stamp;
        stamp--;
    }
}

void puna_cache_keep_state(puna_cache *cache, const puna_sequence *sequence, const puna_token *tokens,
                           bool is_lasting) {
    if (sequence->state < 0) return;
    puna_prefix_node *node = puna_prefix_insert(&cache->tree, sequence, tokens, sequence->length);
    if (!node) return;
    const int32_t in_page = (sequence->length - 1) % PUNA_PAGE_TOKENS + 1;
    if (!state_of(cache, node) || in_page < node->state_after) {
        puna_page_pool *pool = &cache->pools[PUNA_STATE_POOL];
        is_lasting |= state_of(cache, node) && state_of(cache, node)->is_lasting;
        puna_page_release(pool, node->pages[PUNA_STATE_POOL], PUNA_HELD_BY_TREE);
        puna_page_hold(pool, sequence->state, PUNA_HELD_BY_TREE);
        node->pages[PUNA_STATE_POOL] = sequence->state;
        node->state_after = in_page;
    }
    state_of(cache, node)->is_lasting |= is_lasting;
    refresh(cache, node, puna_pages_for(sequence->length));
    thin_out(cache, node);
}
