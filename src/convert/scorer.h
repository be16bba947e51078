/* Turns a corpus's logits into a score for each token, on all threads. */
#pragma once

#include "base/thread.h"
#include "convert/base_logits.h"

typedef struct {
    float surprise; /* -log p of the token that came next */
    /* Against a base model. */
    float base_surprise, divergence;
    bool has_same_top;
} puna_token_score;

/* Set the first group, and zero the rest. */
typedef struct {
    const puna_corpus *corpus;
    const puna_model *model;
    puna_engine *engine;
    puna_pool *pool;
    const puna_base_logits *saved, *compared; /* at most one is not NULL */
    bool runs_every_token;

    puna_token_score *scores;
    size_t n_scores;

    /* Rows that wait to be scored together. */
    float *logits;
    puna_token *next;
    uint8_t *base_rows;
    size_t n_waiting;
} puna_scorer;

/* Runs the chunks in order, one for each call. */
puna_status puna_scorer_run(puna_scorer *scorer, int32_t chunk, puna_error *err);
void puna_scorer_free(puna_scorer *scorer);
