#include "sample/penalties.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

static void move_tail(puna_penalties *p, int32_t to, int32_t from) {
    const size_t moved = (size_t)(p->count - from);
    memmove(p->adjustments + to, p->adjustments + from, moved * sizeof *p->adjustments);
    memmove(p->occurrences + to, p->occurrences + from, moved * sizeof *p->occurrences);
    p->count += to - from;
}

/* The index of a token's entry, which is added if need be. */
static int32_t entry_of(puna_penalties *p, puna_token token) {
    int32_t low = 0, high = p->count;
    while (low < high) {
        const int32_t middle = low + (high - low) / 2;
        if (p->adjustments[middle].token < token)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < p->count && p->adjustments[low].token == token) return low;
    move_tail(p, low + 1, low);
    p->adjustments[low] = (puna_adjustment){.token = token, .repeat = p->repeat};
    p->occurrences[low] = 0;
    return low;
}

static void count_token(puna_penalties *p, puna_token token, int32_t change) {
    if (token < 0 || token >= p->n_tokens) return; /* a prompt may hold images and padding, which are never drawn */
    const int32_t i = entry_of(p, token);
    p->occurrences[i] += change;
    p->adjustments[i].bias = -((float)p->occurrences[i] * p->frequency + p->presence);
    if (p->occurrences[i] == 0) move_tail(p, i, i + 1);
}

bool puna_penalties_init(puna_penalties *penalties, const puna_request_options *options, int32_t n_tokens,
                         int32_t capacity) {
    *penalties = (puna_penalties){.n_tokens = n_tokens,
                                  .repeat = options->repeat_penalty,
                                  .presence = options->presence_penalty,
                                  .frequency = options->frequency_penalty};
    if (penalties->repeat != 1 || penalties->presence != 0 || penalties->frequency != 0)
        penalties->window = options->penalty_window < 0 ? INT32_MAX : options->penalty_window;

    const int32_t most_distinct = PUNA_MIN(capacity, n_tokens);
    const size_t entries = (size_t)PUNA_MIN(penalties->window, most_distinct);
    penalties->adjustments = puna_malloc(entries, sizeof *penalties->adjustments);
    penalties->occurrences = puna_malloc(entries, sizeof *penalties->occurrences);
    return penalties->adjustments && penalties->occurrences;
}

void puna_penalties_free(puna_penalties *penalties) {
    puna_free(penalties->adjustments);
    puna_free(penalties->occurrences);
}

void puna_penalties_update(puna_penalties *penalties, const puna_token *tokens, int32_t count) {
    if (penalties->window == 0) return;
    for (; penalties->n_seen < count; penalties->n_seen++) {
        const int32_t i = penalties->n_seen;
        if (i >= penalties->window) count_token(penalties, tokens[i - penalties->window], -1);
        count_token(penalties, tokens[i], 1);
    }
}
