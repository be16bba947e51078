/* The state of the CPU back end. Every thread of the pool walks the same ops, and they meet at barriers. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/float_kernels.h"
#include "base/thread.h"

/* A tensor as panels. Each of its matrices starts a new panel. */
typedef struct {
    const puna_tensor *tensor;
    size_t panels; /* of one matrix */
    size_t panel_bytes;
    uint8_t *packed; /* NULL: panels are packed from the mapping on each use */
} puna_matrix;

/* A cache group's pages. A page is, for each layer held here and each head, a block of keys and a block of values;
 * or each layer's recurrent state. */
typedef struct {
    uint8_t *memory;
    size_t bytes, page_bytes, layer_bytes, key_bytes, value_bytes;
    int *places; /* by layer: its place in a page, or -1 */
} puna_pages;

enum {
    EXPANDED_BYTES = 21 << 10, /* leaves a third of a first-level cache to the inputs */
    OWN_INPUT_BYTES = 24 << 10,
};

/* The extra panel keeps the tile's rows from sharing cache sets. */
static inline size_t puna_tile_floats(const puna_kernels *kernels) {
    return TILE_TOKENS_MOST * (kernels->tile_panels + 1) * PANEL_ROWS;
}

/* What one thread has to itself. Tiles and inputs have as much room again for remainders (inputs.h). */
typedef struct {
    _Alignas(LINE_BYTES) uint8_t expanded[EXPANDED_BYTES];
    uint8_t own_inputs[2 * OWN_INPUT_BYTES];
    float *tiles[2];
    uint8_t *scratch;           /* for `multiply_many` */
    float *row;                 /* as wide as any op's input */
    uint8_t *panel;             /* one panel, packed or canonical */
    float *mixer;               /* see puna_attention_needs and puna_recurrence_floats */
    int32_t *pairs;             /* see experts.c */
    const puna_rope *turns_for; /* what the program's `turns` hold in this step */
    puna_program *program;
    int number;
    puna_error error; /* the first of this run */
} puna_worker;

struct puna_program {
    const puna_plan *plan;
    const puna_graph *graph;
    puna_kernels kernels;
    puna_float_kernels floats;
    /* For steps of one token, and of more; NULL if the first serves both. Threads that a step leaves out then sleep. */
    puna_pool *single_pool, *batch_pool;
    puna_pool *pool; /* this step's */
    size_t threads;  /* of this step; before the first, the most of any */

    puna_matrix (*matrices)[PUNA_MAX_PARTS]; /* by op, in the order of puna_op_tensors */
    uint8_t *weights;
    size_t weight_bytes;
    puna_pages pages[PUNA_MAX_CACHE_GROUPS];

    uint8_t *memory; /* holds all that follows */
    size_t memory_bytes;
    puna_worker *workers;
    puna_candidates *picked;
    float *turns;    /* cosines and sines of each token's rotation */
    uint8_t *inputs; /* rounded activations */
    float *values;
    float *spare; /* for use within one op */

    const puna_batch *batch;
    size_t first_op, n_ops;
};

/* Runs `work` on every thread, and returns the first error that a worker was left with. */
puna_status puna_run_workers(puna_program *program, void (*work)(void *user, int thread), void *user, puna_error *err);

static inline float *puna_value_data(const puna_program *program, puna_value value) {
    return value ? program->values + program->plan->offsets[value] : NULL;
}

static inline size_t puna_value_width(const puna_program *program, puna_value value) {
    return program->graph->shapes[value].width;
}

/* In this step. */
static inline size_t puna_op_rows(const puna_program *program, const puna_op *op) {
    return puna_value_rows(program->graph, op->out ? op->out : op->in, program->batch);
}

static inline const puna_matrix *puna_op_matrices(const puna_program *program, const puna_op *op) {
    return program->matrices[op - program->graph->ops];
}

/* Divides `total` units among the threads, in ranges of at most `most`. Ranges shrink towards the end, so that threads
 * stream long stretches of memory and still finish together. One share may be open between two barriers. */
typedef struct {
    size_t total, most;
    size_t grain;      /* if not zero, ranges are multiples of it where they can be */
    size_t begin, end; /* this thread's range */
    size_t ranges;     /* that lie before `end` */
} puna_share;

static inline bool puna_share_next(const puna_worker *worker, puna_share *share) {
    /* A thread's first range is its own, so that all do not ask for a ticket at once. */
    const puna_program *program = worker->program;
    const size_t ticket = share->ranges ? program->threads + puna_pool_ticket(program->pool) : (size_t)worker->number;
    for (; share->ranges <= ticket; share->ranges++) {
        if (share->end == share->total) return false;
        const size_t left = share->total - share->end, grain = PUNA_MAX(share->grain, 1);
        const size_t fair = PUNA_CEIL_DIV(2 * left, 3 * program->threads * grain) * grain;
        share->begin = share->end;
        share->end += PUNA_MIN(PUNA_MIN(fair, left), share->most);
    }
    return true;
}
