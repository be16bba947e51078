/* The chain: one kernel that takes a single token through many ops. chain.cu says how. */
#pragma once

#include "backend/cuda/kernels/page.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A stage reads and writes vectors in the exchange. There a float with all bits set has yet to be written. */
typedef enum {
    PUNA_CUDA_STAGE_COLUMNS, /* a norm, a function of each element, or a copy */
    PUNA_CUDA_STAGE_PRODUCT,
    PUNA_CUDA_STAGE_TO_EXPERTS,   /* gives a weighted vector for each expert in `routes`, padded to whole tiles */
    PUNA_CUDA_STAGE_FROM_EXPERTS, /* takes such vectors, and gives the sum of their products */
    PUNA_CUDA_STAGE_ROUTE,        /* from the router's logits */
    PUNA_CUDA_STAGE_ATTENTION     /* from Q, K and V before rotation */
} puna_cuda_stage_kind;

enum {
    PUNA_CUDA_CHAIN_WIDTH_STEP = 8,    /* of a stage's input, and of a head */
    PUNA_CUDA_CHAIN_VECTOR_STEP = 256, /* a vector takes a multiple of this many floats */
    PUNA_CUDA_CHAIN_EXPERTS = 512,
    PUNA_CUDA_CHAIN_IMPORTS = 4,
    PUNA_CUDA_CHAIN_SPLITS = 32
};

typedef struct {
    puna_cuda_part parts[PUNA_MAX_PARTS];
    int n_parts;
    puna_cuda_gating gating;
    const float *residual, *routes; /* may be NULL */
    bool is_scaled;                 /* some part is */
} puna_cuda_product_stage;

typedef struct {
    int out_width;
    int group;                      /* as in puna_norm_op */
    puna_elementwise_op op;         /* follows the norm. No scale or spread is zero */
    const float *second, *residual; /* may be NULL */
} puna_cuda_columns_stage;

typedef struct {
    puna_route_op op; /* with its vectors on the device, a scale that is not zero, and no groups */
    bool is_plain;    /* see puna_cuda_routes_plainly */
} puna_cuda_route_stage;

typedef struct {
    puna_norm q_norm, k_norm;
    puna_rope rope; /* stages with the same `frequencies` have the same rotation */
    puna_cuda_cache cache;
    int heads, group, window;
    float scale, soft_cap;
    const float *sinks; /* may be NULL */
    float *partials;    /* the stage's own, unwritten before and after */
} puna_cuda_attention_stage;

typedef struct __attribute__((aligned(16))) {
    puna_cuda_stage_kind kind;
    int width;
    const float *in;
    puna_norm norm;
    float *out;      /* may be NULL */
    float *scratch;  /* also gets the result, if that outlives the chain */
    int last_reader; /* of the result: the index of an op */
    int used;        /* experts */
    union {
        puna_cuda_product_stage product;
        puna_cuda_attention_stage attention;
        puna_cuda_columns_stage columns;
        puna_cuda_route_stage route;
    };
} puna_cuda_stage;

/* What stages need of a block's shared memory. */
typedef struct {
    int work_bytes, chunk_bytes;
} puna_cuda_chain_room;

/* Widens `room` for the stage, unless the device cannot run it. */
bool puna_cuda_chain_admit(const puna_cuda_queue *queue, const puna_cuda_stage *stage, puna_cuda_chain_room *room);

/* A vector that the chain reads and does not write. */
typedef struct {
    const float *from;
    float *to;
    int width;
} puna_cuda_import;

typedef struct {
    const puna_cuda_stage *stages;
    int n_stages, end_op;
    puna_cuda_chain_room room;
    float *exchange, *exchange_end; /* all that the stages write there */
    puna_cuda_import imports[PUNA_CUDA_CHAIN_IMPORTS];
    int n_imports;

    const puna_position *position;
    const puna_packed_run *run;
    const int32_t *page_tables;
} puna_cuda_chain_args;

void puna_cuda_chain(puna_cuda_queue *queue, const puna_cuda_chain_args *args);

#ifdef __cplusplus
}
#endif
