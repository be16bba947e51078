/* How a model that embeds turns the hidden states of an input into its result. */
#pragma once

#include "graph/op.h"

/* The values are GGUF's. */
typedef enum {
    PUNA_POOL_NONE, /* a row for each token */
    PUNA_POOL_MEAN,
    PUNA_POOL_FIRST,
    PUNA_POOL_LAST,
    PUNA_POOL_RANK, /* a score for each label of a classifier */
    PUNA_POOL_KINDS
} puna_pool_kind;

/* norm(act(weights x + bias)). It sees one row for each input, which is too little for a device. */
typedef struct {
    int rows, cols;
    const float *weights, *bias; /* the second may be NULL */
    puna_activation act;
    puna_norm norm; /* a layer norm, or none */
} puna_head_layer;

enum { PUNA_MAX_HEAD_LAYERS = 2 };

typedef struct {
    puna_pool_kind kind;
    puna_pool_kind tokens; /* those that are pooled; never RANK */
    puna_head_layer layers[PUNA_MAX_HEAD_LAYERS];
    int n_layers;
    bool softmax;
    bool has_segments; /* the second text of a pair has a token type of its own */
    int width, size;   /* of a hidden state, and of a row of the result. Zero if the model generates instead */
} puna_pooling;

static inline const char *puna_pool_name(puna_pool_kind kind) {
    return (const char *[]){"none", "mean", "cls", "last", "rank"}[kind];
}
