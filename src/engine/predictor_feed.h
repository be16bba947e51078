/* Makes the inputs of a model's predictor layer: each token's embedding, beside the hidden state before it. */
#pragma once

#include "engine/executor.h"

/* Rows of hidden states, for the cache indices from `first` on. */
typedef struct {
    const float *rows;
    int32_t first, count;
} puna_states;

typedef struct {
    const puna_tensor *table;
    float *seen;    /* the hidden states of the main model's last step */
    float *guessed; /* and of the predictor's, by output */
    float *rows;
    void *blocks; /* of one row of the table */
    puna_token *tokens;
} puna_feed;

/* False when out of memory; free it either way. */
bool puna_feed_init(puna_feed *feed, const puna_tensor *table, const puna_limits *main, const puna_limits *own);
void puna_feed_free(puna_feed *feed);

/* Fills a run's rows. Where the main model took tokens from its cache there are no states, and zeros stand in. */
puna_status puna_feed_run(puna_feed *feed, const puna_batch *batch, const puna_batch_run *run, puna_states states,
                          puna_error *err);
/* The batch, with those rows in place of its tokens. */
puna_batch puna_feed_batch(const puna_feed *feed, puna_batch batch);
