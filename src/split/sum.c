/* An all-reduce with a fixed order of addition, which MPI's own does not promise. */
#include "split/link.h"
#include "split/portion.h"

/* Up to here everyone sends everything, in one hop. Above, each adds up one slice, which takes two hops but no more
 * than twice the values' size. */
enum { MOST_SENT_WHOLE = 16384, LANES = 16 };

size_t puna_link_spare_floats(const puna_share_link *link, size_t most_values) {
    return 2 * most_values + (size_t)link->size * MOST_SENT_WHOLE;
}

static void add(float *restrict sums, const float *restrict terms, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[i + lane] += terms[i + lane];
    for (; i < count; i++) sums[i] += terms[i];
}

static puna_extent slice_of(const puna_share_link *link, int rank, size_t count, bool is_whole) {
    const size_t each = PUNA_CEIL_DIV(count, (size_t)link->size);
    if (is_whole) return (puna_extent){0, count};
    return (puna_extent){PUNA_MIN((size_t)rank * each, count), PUNA_MIN((size_t)(rank + 1) * each, count)};
}

static puna_transfer transfer_of(int peer, bool is_send, float *values, puna_extent span) {
    return (puna_transfer){peer, is_send, values + span.first, (span.end - span.first) * sizeof *values};
}

puna_status puna_link_sum(puna_share_link *link, float *values, size_t count, float *spare, puna_error *err) {
    const bool is_whole = link->size <= 2 || count <= MOST_SENT_WHOLE;
    const puna_extent own = slice_of(link, link->rank, count, is_whole);
    const size_t length = own.end - own.first;
    puna_transfer transfers[2 * PUNA_MAX_SHARES];
    size_t n = 0;
    for (int peer = 0; peer < link->size; peer++) {
        if (peer == link->rank) continue;
        transfers[n++] = transfer_of(peer, false, spare + (size_t)peer * length, (puna_extent){0, length});
        transfers[n++] = transfer_of(peer, true, values, slice_of(link, peer, count, is_whole));
    }
    PUNA_TRY(link->exchange(link, transfers, n, PUNA_WAIT_IN_STEP, err));

    /* The lower ranks' sum comes first; adding it to our own term is the same either way round. */
    for (int peer = 1; peer < link->rank; peer++) add(spare, spare + (size_t)peer * length, length);
    if (link->rank > 0) add(values + own.first, spare, length);
    for (int peer = link->rank + 1; peer < link->size; peer++)
        add(values + own.first, spare + (size_t)peer * length, length);
    if (is_whole) return PUNA_OK;

    for (puna_transfer *t = transfers; t < transfers + n; t++)
        *t = transfer_of(t->peer, t->is_send, values, t->is_send ? own : slice_of(link, t->peer, count, false));
    return link->exchange(link, transfers, n, PUNA_WAIT_IN_STEP, err);
}
