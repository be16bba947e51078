/* The reference back end: plain C on one thread, with sums in double precision. It defines what each op computes. */
#pragma once

#include "backend/backend.h"

/* A tensor's canonical bytes: the file's mapping, or else a copy. */
typedef struct {
    const puna_tensor *tensor;
    const uint8_t *bytes;
    void *copy;
} puna_ref_weights;

typedef struct {
    const puna_plan *plan;
    const puna_batch *batch;
    puna_ref_weights *weights;
    size_t n_weights;
    uint8_t **layers[PUNA_MAX_CACHE_GROUPS]; /* by layer: its pages in canonical form, or NULL if it is not here */
    float *scratch;                          /* the plan's values, then the buffers below */
    float *normed, *second;                  /* each holds any value */
    float *row, *gate, *up;                  /* each holds any row of weights or activations */
    float *scores;                           /* one for each token of a sequence */
    puna_candidates *picked;
    bool has_picked;
} puna_ref;

static inline float *puna_ref_value(const puna_ref *ref, puna_value value) {
    return ref->scratch + ref->plan->offsets[value];
}

typedef struct {
    const uint8_t *bytes;
    const puna_type_info *type;
    size_t rows, cols, row_bytes;
} puna_ref_matrix;

/* `index` chooses the expert. */
puna_ref_matrix puna_ref_matrix_of(const puna_ref *ref, const puna_tensor *tensor, size_t index);

typedef enum { PUNA_REF_KEYS, PUNA_REF_VALUES } puna_ref_side;

/* The stored keys or values of all heads, for one token of a sequence. */
uint8_t *puna_ref_slot(const puna_ref *ref, puna_cache_layer layer, const puna_batch_run *run, int32_t cache_index,
                       puna_ref_side side);

float *puna_ref_state(const puna_ref *ref, puna_cache_layer layer, const puna_batch_run *run);

void puna_ref_run_op(puna_ref *ref, const puna_op *op);
