/* What adapters add to a matrix of the graph, however that was cut out of the model's files. */
#pragma once

#include "format/adapter.h"
#include "model/builder.h"

enum { PUNA_MAX_ADAPTER_RANK = 4096 };

/* An adapter's file, which `names` searches as if it were the model's. */
typedef struct {
    const char *path;
    puna_adapter_file file;
    puna_source names;
} puna_open_adapter;

/* factor * b a, for each of a tensor's matrices. */
typedef struct puna_term {
    int32_t adapter;
    float factor;
    puna_type type; /* a type of floats that holds both exactly */
    size_t rank;
    float *a, *b; /* [matrix][rank][column] and [matrix][row][rank] */
    struct puna_term *next;
} puna_term;

typedef struct {
    puna_builder *b;
    puna_open_adapter *adapters;
    size_t n_adapters;
    puna_arena arena; /* of the terms */
} puna_term_finder;

/* Zeroed floats in the finder's arena; NULL after a failure. */
float *puna_term_floats(puna_term_finder *finder, size_t count);

/* A list, which is empty after a failure. Claims the pairs. `name` stands in for the tensor's own, unless it is NULL.
 */
puna_term *puna_terms_of(puna_term_finder *finder, const puna_tensor *tensor, const char *name);
/* Turns the terms of `tensor` into those of its transposes. */
puna_term *puna_terms_transposed(puna_term_finder *finder, puna_term *terms, const puna_tensor *tensor);

/* Fails if the adapter changes a matrix that no call has asked about. */
void puna_check_pairs_claimed(puna_term_finder *finder, const puna_open_adapter *adapter);
/* Fails, saying why the adapter cannot be this model's. */
void puna_refuse_base(puna_builder *b, const puna_open_adapter *adapter, const char *format, ...) PUNA_PRINTF(3);
