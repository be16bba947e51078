#include "split/columns.h"

#include <stdint.h>
#include <string.h>

puna_columns puna_columns_of(size_t first, size_t end) {
    return (puna_columns){.n_spans = first < end, .spans = {{first, end}}};
}

void puna_columns_add(puna_columns *set, size_t first, size_t end) {
    if (first >= end) return;
    int from = 0;
    while (from < set->n_spans && set->spans[from].end < first) from++;
    int to = from;
    while (to < set->n_spans && set->spans[to].first <= end) to++;
    if (from == to && set->n_spans == PUNA_MAX_SPANS) {
        from = PUNA_MAX(from - 1, 0);
        to = from + 1;
    }
    if (from < to) {
        first = PUNA_MIN(first, set->spans[from].first);
        end = PUNA_MAX(end, set->spans[to - 1].end);
    }
    memmove(set->spans + from + 1, set->spans + to, (size_t)(set->n_spans - to) * sizeof *set->spans);
    set->spans[from] = (puna_extent){first, end};
    set->n_spans += 1 - (to - from);
}

void puna_columns_add_all(puna_columns *set, const puna_columns *more, size_t shift) {
    for (int i = 0; i < more->n_spans; i++)
        puna_columns_add(set, more->spans[i].first + shift, more->spans[i].end + shift);
}

size_t puna_columns_before(const puna_columns *set, size_t column) {
    size_t count = 0;
    for (int i = 0; i < set->n_spans && set->spans[i].first < column; i++)
        count += PUNA_MIN(set->spans[i].end, column) - set->spans[i].first;
    return count;
}

size_t puna_columns_count(const puna_columns *set) { return puna_columns_before(set, SIZE_MAX); }

bool puna_columns_equal(const puna_columns *a, const puna_columns *b) {
    return a->n_spans == b->n_spans && memcmp(a->spans, b->spans, (size_t)a->n_spans * sizeof *a->spans) == 0;
}

size_t puna_columns_at(const puna_columns *set, size_t place) {
    const puna_extent *span = set->spans;
    for (; place >= span->end - span->first; span++) place -= span->end - span->first;
    return span->first + place;
}

puna_columns puna_columns_within(const puna_columns *set, size_t first, size_t count) {
    puna_columns out = {0};
    for (const puna_extent *span = set->spans; span < set->spans + set->n_spans; span++)
        if (span->end > first)
            puna_columns_add(&out, PUNA_MAX(span->first, first) - first, PUNA_MIN(span->end - first, count));
    return out;
}

puna_columns puna_columns_to_units(const puna_columns *set, size_t size) {
    puna_columns out = {0};
    for (const puna_extent *span = set->spans; span < set->spans + set->n_spans; span++)
        puna_columns_add(&out, span->first / size, PUNA_CEIL_DIV(span->end, size));
    return out;
}

puna_columns puna_columns_from_units(const puna_columns *units, size_t size) {
    puna_columns out = {0};
    for (const puna_extent *span = units->spans; span < units->spans + units->n_spans; span++)
        puna_columns_add(&out, span->first * size, span->end * size);
    return out;
}

puna_columns puna_columns_repeat(const puna_columns *set, size_t period, size_t times) {
    puna_columns out = {0};
    for (size_t i = 0; i < times; i++) puna_columns_add_all(&out, set, i * period);
    return out;
}
