/* Finds the products that end a divided stretch of a graph, and which of their columns each share takes. */
#pragma once

#include "split/portion.h"

typedef enum {
    PUNA_CUT_NONE,
    PUNA_CUT_COLUMNS, /* of a MATMUL, or of the last matrices of EXPERTS. The shares' results add up */
    PUNA_CUT_EXPERTS, /* whole experts; likewise */
    PUNA_CUT_LOGITS   /* rows of the output matrix */
} puna_cut_kind;

typedef struct {
    puna_cut_kind kind;
    puna_columns *taken; /* by share; some may be empty */
} puna_cut;

/* Fills an entry for each op. False when out of memory. */
bool puna_find_cuts(const puna_graph *graph, const puna_split_terms *terms, puna_arena *arena, puna_cut *cuts);
