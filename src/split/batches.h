/* Batches as they travel between shares, and cut into pieces for a pipeline. */
#pragma once

#include "graph/plan.h"

/* Picks stay behind, since the first share answers them. */
size_t puna_batch_most_bytes(const puna_graph *graph, const puna_limits *limits);
size_t puna_batch_pack(const puna_graph *graph, const puna_batch *batch, uint8_t *bytes);
/* The batch points into the bytes, and has no picks. */
puna_batch puna_batch_unpack(const puna_graph *graph, uint8_t *bytes);

/* Some consecutive tokens of a batch. */
typedef struct {
    puna_batch batch;
    int32_t first_token, first_output;
    puna_batch_run *runs; /* room for the limits, which is the caller's */
    int32_t *outputs;
} puna_batch_piece;

/* Moves on to about `tokens` more; start with a piece of none. A non-causal span is never cut. False after the last. */
bool puna_piece_next(const puna_batch *whole, int32_t tokens, puna_batch_piece *piece);
