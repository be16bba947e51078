/* All that changes from one step to the next. The engine has checked every index in it. */
#pragma once

#include "puna.h"

enum {
    PUNA_PAGE_TOKENS = 64,
    PUNA_MAX_CACHE_GROUPS = 8,
    PUNA_POSITION_AXES = 4,
    PUNA_MAX_CANDIDATES = 128,
};

/* A run of the batch's tokens that continues one sequence. Runs are in the order of their tokens. */
typedef struct {
    int32_t first_token, n_tokens;
    int32_t cache_index;         /* of the run's first token: how many the sequence holds already */
    const float *adapter_scales; /* by adapter of the graph; NULL: all zero. No back end reads them */
    /* Cache index i is slot i % PUNA_PAGE_TOKENS of page pages[group][i / PUNA_PAGE_TOKENS]. Pages that lie before
     * every token's window may be -1. Slots that no token of this sequence has written may hold anything,
     * NaN included. In a recurrent group, pages[group][0] holds the state. */
    const int32_t *pages[PUNA_MAX_CACHE_GROUPS];
} puna_batch_run;

/* Rotation reads these; masks read cache indices. Text has the same number on every axis. */
typedef struct {
    int32_t axis[PUNA_POSITION_AXES];
} puna_position;

/* logit = (logit > 0 ? logit / repeat : logit * repeat) + bias */
typedef struct {
    puna_token token;
    float repeat, bias;
} puna_adjustment;

/* What to pick from one row of logits. */
typedef struct {
    int32_t count;    /* at most PUNA_MAX_CANDIDATES; zero skips the row */
    int32_t n_tokens; /* ids from here on are padding, and never picked */
    int32_t n_adjustments;
    const puna_adjustment *adjustments; /* by rising token, each at most once */
    const uint32_t *allowed;            /* bit t % 32 of word t / 32; NULL allows all */
    bool want_log_sum;
} puna_pick;

typedef struct {
    puna_token token;
    float logit;
} puna_candidate;

/* The highest adjusted logits, best first, the lower id winning a tie. NaN and -infinity are left out, so there may
 * be fewer than were asked for. */
typedef struct {
    int32_t count;
    float log_sum; /* log(sum(exp(logit))) over all that could have been picked, if wanted */
    puna_candidate top[PUNA_MAX_CANDIDATES];
} puna_candidates;

typedef struct {
    int32_t n_tokens, n_runs, n_outputs, n_embeddings;
    const puna_token *tokens; /* a negative t stands for row -1 - t of `embeddings` */
    const puna_position *positions;
    /* Per token, the last cache index it may see: its own, or a later one of this run inside a non-causal span.
     * On a device that is no GPU, it may be any index that is stored. NULL: causal. */
    const int32_t *last_visible;
    const float *embeddings; /* [part][n_embeddings][the width of the EMBED that reads them] */
    const puna_batch_run *runs;
    const int32_t *outputs; /* rising indices of the tokens whose hidden states and logits are wanted */
    const puna_pick *picks; /* one per output */
} puna_batch;

static inline const float *puna_embeddings_part(const puna_batch *batch, int part, size_t width) {
    return batch->embeddings + (size_t)part * (size_t)batch->n_embeddings * width;
}
