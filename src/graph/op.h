/* The op set. backend/ref defines what each op computes. */
#pragma once

#include "format/tensor.h"

/* A matrix of F32 activations, written by one op. Zero is no value. */
typedef int32_t puna_value;

typedef enum { PUNA_NORM_NONE, PUNA_NORM_RMS, PUNA_NORM_LAYER } puna_norm_kind;

/* Vectors (gains, biases, frequencies) are host floats that the graph owns. */
typedef struct {
    puna_norm_kind kind;
    float eps;
    const float *gain;
    const float *bias; /* may be NULL */
} puna_norm;

typedef struct {
    const puna_tensor *weight;
    const float *bias; /* may be NULL */
} puna_linear;

typedef enum { PUNA_ACT_NONE, PUNA_ACT_SILU, PUNA_ACT_GELU_TANH } puna_activation;

/* out = table[token] + positions[position]. A negative token takes a row of the batch's embeddings instead. */
typedef struct {
    const puna_tensor *table;
    const puna_tensor *positions; /* may be NULL */
} puna_embed_op;

enum { PUNA_MAX_PARTS = 3 };

/* Several weights, of any mix of types, on one input. Gated: out = act(parts[0]) * parts[1] + residual.
 * Otherwise out = act(the parts side by side) + residual. */
typedef struct {
    puna_linear parts[PUNA_MAX_PARTS];
    int n_parts;
    bool gated;
    puna_activation act;
} puna_matmul_op;

/* Which two elements of a head rotate together: (2i, 2i + 1) or (i, i + pairs). */
typedef enum { PUNA_ROPE_ADJACENT, PUNA_ROPE_HALVES } puna_rope_pairing;

typedef struct {
    puna_rope_pairing pairing;
    int pairs;                /* zero: no rotation. Elements from 2 * pairs on are left as they are */
    const float *frequencies; /* pair i turns by (float)position * frequencies[i]; every scaling is folded in */
    const uint8_t *axes;      /* the position axis of each pair; NULL: all use axis 0 */
    float magnitude;          /* multiplies both sine and cosine */
} puna_rope;

/* The layer of a cache group that an op reads or writes. */
typedef struct {
    int group, layer;
} puna_cache_layer;

/* `in` holds Q, K and V side by side. Norms each head of Q and K, rotates them, stores K and V in the
 * pages, rounded to the cache's types, and gives Q. */
typedef struct {
    puna_cache_layer cache;
    int heads;
    puna_norm q_norm, k_norm;
    puna_rope rope;
} puna_rope_store_op;

/* out = softmax(scale * Q K) V over the stored keys that each token may see. Head h reads KV head
 * h / (heads / kv_heads). */
typedef struct {
    puna_cache_layer cache;
    int heads;
    float scale;
} puna_attention_op;

enum { PUNA_MAX_EXPERTS = 1024, PUNA_MAX_EXPERTS_USED = 32 };

/* Softmax over the router's outputs, then the `used` likeliest, the lower id winning a tie. A row of `out` holds
 * their ids (as floats, likeliest first) and then their weights. Ids are valid even if the input is NaN. */
typedef struct {
    const puna_tensor *router;
    int used;
    bool normalize; /* the chosen weights sum to one */
} puna_route_op;

/* out = residual + the sum over a token's experts of weight * down(act(gate(x)) * up(x)). */
typedef struct {
    const puna_tensor *gate, *up, *down;
    int used;
    puna_activation act;
} puna_experts_op;

typedef enum {
    PUNA_OP_EMBED,
    PUNA_OP_SELECT_ROWS, /* keeps the batch's output rows */
    PUNA_OP_NORM,
    PUNA_OP_MATMUL,
    PUNA_OP_ROPE_STORE,
    PUNA_OP_ATTENTION,
    PUNA_OP_ROUTE,
    PUNA_OP_EXPERTS,
    PUNA_OP_CANDIDATES, /* answers the batch's picks from logits, which it leaves unchanged; has no `out` */
    PUNA_OP_KINDS
} puna_op_kind;

typedef struct {
    puna_op_kind kind;
    int layer; /* for placement: -1 before the first layer, the layer count after the last */
    puna_value in, out;
    puna_value residual; /* MATMUL and EXPERTS; may be zero */
    puna_value routes;   /* EXPERTS */
    puna_norm norm;      /* NORM, MATMUL, ROUTE and EXPERTS apply it to `in` first */
    union {
        puna_embed_op embed;
        puna_matmul_op matmul;
        puna_rope_store_op rope_store;
        puna_attention_op attention;
        puna_route_op route;
        puna_experts_op experts;
    };
} puna_op;
