/* Sets of a value's columns, or of a matrix's rows or heads. A device keeps those it holds side by side, in order. */
#pragma once

#include "base/alloc.h"

enum { PUNA_MAX_SPANS = 32 };

typedef struct {
    size_t first, end;
} puna_extent;

/* The spans rise, and never touch. Zeroed is empty. */
typedef struct {
    int n_spans;
    puna_extent spans[PUNA_MAX_SPANS];
} puna_columns;

puna_columns puna_columns_of(size_t first, size_t end);
/* A set that has no room for another span takes in a gap as well. */
void puna_columns_add(puna_columns *set, size_t first, size_t end);
void puna_columns_add_all(puna_columns *set, const puna_columns *more, size_t shift);

/* How many lie below `column`: its place among those that are held. */
size_t puna_columns_before(const puna_columns *set, size_t column);
size_t puna_columns_count(const puna_columns *set);
bool puna_columns_equal(const puna_columns *a, const puna_columns *b);
/* The column at that place. */
size_t puna_columns_at(const puna_columns *set, size_t place);

/* Those among the `count` from `first` on, numbered from there. */
puna_columns puna_columns_within(const puna_columns *set, size_t first, size_t count);
/* The units of `size` columns that the set touches, and the other way round. */
puna_columns puna_columns_to_units(const puna_columns *set, size_t size);
puna_columns puna_columns_from_units(const puna_columns *units, size_t size);
/* The set, `times` over, `period` apart. */
puna_columns puna_columns_repeat(const puna_columns *set, size_t period, size_t times);

/* From the first column to the last. */
static inline puna_extent puna_columns_hull(const puna_columns *set) {
    return set->n_spans ? (puna_extent){set->spans[0].first, set->spans[set->n_spans - 1].end} : (puna_extent){0};
}
