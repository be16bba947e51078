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

/* For the columns from `first` on. */
static inline puna_norm puna_norm_from(puna_norm norm, size_t first) {
    norm.gain += first;
    if (norm.bias) norm.bias += first;
    return norm;
}

/* Zero stands for one in every `scale` below, so that an op which scales nothing need not say so. */
static inline float puna_scale_of(float scale) { return scale != 0 ? scale : 1; }

/* scale * (weight x + bias) */
typedef struct {
    const puna_tensor *weight;
    const float *bias; /* may be NULL */
    float scale;
} puna_linear;

typedef enum {
    PUNA_ACT_NONE,
    PUNA_ACT_SILU,
    PUNA_ACT_GELU_TANH,
    PUNA_ACT_GELU, /* by the error function */
    PUNA_ACT_RELU,
    PUNA_ACT_RELU_SQUARED,
    PUNA_ACT_SIGMOID,
    PUNA_ACT_TANH,
    PUNA_ACT_GPT_OSS, /* x * sigmoid(1.702 x); as a gate, it multiplies one more than its partner */
    PUNA_ACTIVATIONS
} puna_activation;

/* out = scale * table[token] + positions[position's axis 0] + segments[its axis 1]. A negative token takes a row of the
 * batch's embeddings instead, unscaled. */
typedef struct {
    const puna_tensor *table;     /* NULL: its rows are zeros */
    const puna_tensor *positions; /* may be NULL */
    const puna_tensor *segments;  /* may be NULL */
    float scale;
    int part;                /* of the embeddings */
    bool ignores_embeddings; /* a negative token counts as token zero */
} puna_embed_op;

/* Norms `count` columns from `first` on, and copies the others. Gain and bias have `count` elements. */
typedef struct {
    int first, count; /* a count of zero: the whole row */
    int group;        /* columns that are normed together, a divisor of the count; zero: all */
} puna_norm_op;

/* out[i] = scale * act(in_scale * in[first + i / spread]) * second[second_first + i] + residual[i], over the width of
 * `out`. It slices, scales, caps, gates and adds. */
typedef struct {
    int first, second_first;
    int spread; /* zero: one */
    float in_scale, scale;
    puna_activation act;
    float least, most; /* if least < most, an element of `in` is first clamped to them */
    /* If `count` is not zero, only so many columns from `out_first` on get more than the residual, and the term's i
     * counts from there. */
    int out_first, count;
} puna_elementwise_op;

enum { PUNA_MAX_PARTS = 3 };

/* Several weights, of any mix of types, on one input. Gated: out = act(parts[0]) * parts[1] + residual.
 * Otherwise out = act(the parts side by side) + residual. */
typedef struct {
    puna_linear parts[PUNA_MAX_PARTS];
    int n_parts;
    bool gated;
    puna_activation act;
    float limit; /* if gated and positive: parts[0] is at most this, and parts[1] within plus or minus this */
} puna_matmul_op;

/* A matrix for each head. The tensor's `count` heads divide `in` and `out` evenly. A head's first `cols` elements are
 * multiplied, and the rest follow the product unchanged. */
typedef struct {
    const puna_tensor *weights;
} puna_head_matmul_op;

/* Which two elements of a head rotate together: (2i, 2i + 1) or (i, i + pairs). */
typedef enum { PUNA_ROPE_ADJACENT, PUNA_ROPE_HALVES } puna_rope_pairing;

typedef struct {
    puna_rope_pairing pairing;
    int pairs;                /* zero: no rotation. Only 2 * pairs elements turn */
    int first;                /* the element of a head at which they start */
    const float *frequencies; /* pair i turns by (float)position * frequencies[i]; every scaling is folded in */
    const uint8_t *axes;      /* the position axis of each pair; NULL: all use axis 0 */
    float magnitude;          /* multiplies both sine and cosine */
} puna_rope;

/* The layer of a cache group that an op reads or writes. */
typedef struct {
    int group, layer;
} puna_cache_layer;

/* Sharpens distant queries, by 1 + strength * log(1 + (position + offset) / span), the quotient rounded down. */
typedef struct {
    float strength; /* zero: not at all */
    int span, offset;
} puna_query_growth;

/* `in` holds Q, K and V side by side. Norms each head of Q and K, rotates them, stores K and V in the
 * pages, rounded to the cache's types, and gives Q.
 * In a latent group `in` holds Q alone and `second` holds K, of which k_norm covers only the value's elements.
 * In a group of entries, only an entry's last token stores its K, rotated to the position of the entry's first. There
 * may then be no heads, no `out`, and K in `in` too. */
typedef struct {
    puna_cache_layer cache;
    int heads;
    puna_norm q_norm, k_norm;
    puna_rope rope;
    bool queries_only; /* `in` holds Q alone, and nothing is stored: the layer reads another's keys */
    bool norm_last;    /* rotates first */
    puna_query_growth growth;
} puna_rope_store_op;

/* out = softmax(scale * Q K) V over the stored keys that each token may see. Head h reads KV head
 * h / (heads / kv_heads). A head of `out` is as long as a value. */
typedef struct {
    puna_cache_layer cache;
    int heads;
    float scale;
    float soft_cap;     /* if positive, a scaled score s becomes soft_cap * tanh(s / soft_cap) */
    const float *sinks; /* by head, the score of one more key whose value is zero; may be NULL */
    bool is_causal;     /* whatever the batch's `last_visible` says */
} puna_attention_op;

/* ---- Sparse attention, over groups of entries. An entry is named by the cache index of its last token, and that token
 * is the first to see it. ---- */

/* Scores each entry that a token sees: the sum over heads of second[head] * max(0, q . key). A row of `out` lists the
 * best entries, as many as it is wide, in rising order, and then -1s. The earlier entry wins a tie. */
typedef struct {
    puna_cache_layer cache;
    int heads;
} puna_index_op;

/* Attention as above, in one softmax over the entries of one or two layers, which have the same sizes. Of the last
 * layer, a token attends only to those that its row of `second` lists, if there is a `second`. */
typedef struct {
    puna_cache_layer caches[2];
    int n_caches, heads;
    float scale;
    const float *sinks; /* may be NULL */
} puna_sparse_attention_op;

/* ---- Several residual streams, side by side in a row ---- */

enum { PUNA_MAX_STREAMS = 8 };

/* Stream j of `out` = residual + the sum over the streams i of `in` of second[first + i * out_streams + j] * stream i.
 * Without a `second`, those weights are one. There may be PUNA_MAX_EXPERTS_USED streams in `in`. */
typedef struct {
    int in_streams, out_streams, first;
} puna_mix_streams_op;

/* The weights for that. With n streams and x = scales * in + bias, the first n are sigmoid(x) + eps. If the row goes
 * on, the next n are 2 sigmoid(x), and the last are n rows of softmax(x) + eps. That matrix is then divided by the sums
 * of its columns, and `rounds` - 1 more times by those of its rows and then its columns, with eps added to each sum. */
typedef struct {
    int streams, rounds;
    float eps;
    const float *scales, *bias; /* by column */
} puna_stream_weights_op;

/* ---- Recurrent mixers. Each takes a run's tokens in order, and updates the run's state in place. A run that starts at
 * cache index zero starts from a state of zeros. softplus(x) = log(1 + exp(x)). ---- */

enum { PUNA_MAX_TAPS = 8 };

/* A causal filter on each of `in`'s columns from `first` on, over the width of `out`:
 * out = act(bias + the sum of weights[k] * the input taps - 1 - k tokens ago).
 * The state is the last taps - 1 inputs, oldest first: [tap][column]. */
typedef struct {
    puna_cache_layer cache;
    int first, taps;      /* at least two */
    const float *weights; /* [tap][column] */
    const float *bias;    /* may be NULL */
    puna_activation act;
} puna_conv_op;

/* Mamba-2. `in` holds x (heads * head_size), then B and C (groups * state_size each); head h uses group
 * h / (heads / groups). With step = max(softplus(second[step_first + h] + step_bias[h]), least_step), a head does
 * S = exp(step * rates[h]) * S + B (step * x)', and gives C' S + skip[h] * x.
 * The state is [head][state_size][head_size]. */
typedef struct {
    puna_cache_layer cache;
    int heads, head_size, groups, state_size;
    int step_first;
    float least_step;
    const float *step_bias, *rates, *skip; /* rates are negative */
} puna_scan_op;

/* The gated delta rule. `in` holds Q and K (key_heads * key_size each), then V (heads * value_size). Each q and k is
 * divided by sqrt(its sum of squares + eps), and q by sqrt(key_size) too. A head has one decay, or one for each of the
 * key's elements: decay d is exp(rates[h] * softplus(second[decay_first + d] + decay_bias[d])). With
 * beta = sigmoid(second[beta_first + h]) it does S = decay * S, then S += k (beta * (v - k' S)), and gives q' S.
 * The state is [head][key_size][value_size]. */
typedef struct {
    puna_cache_layer cache;
    int heads, key_heads, key_size, value_size;
    bool keys_cycle; /* head h uses key head h % key_heads, not h / (heads / key_heads) */
    bool decay_by_element;
    int decay_first, beta_first;
    float eps;
    const float *decay_bias, *rates; /* rates are negative */
} puna_delta_op;

/* Pools each `stride` tokens into one row, which their last token gives; the others give zeros. `in` holds values and
 * then as many scores, to which bias[cache index % stride] is added. Each column is averaged by the softmax of its
 * scores. With `overlap`, values are twice as wide as `out`: their second half is pooled together with the first half
 * of the stride before. The state is [highest score, sum of weights, weighted sum][column]. */
typedef struct {
    puna_cache_layer cache;
    int stride;
    bool overlap;
    const float *bias; /* [stride][column] */
} puna_compress_op;

/* ---- Experts ---- */

enum { PUNA_MAX_EXPERTS = 1024, PUNA_MAX_EXPERTS_USED = 32 };

/* Added to the sum that normalises the chosen scores, which may all have underflowed. */
#define PUNA_LEAST_SCORES 1e-20f

typedef enum { PUNA_SCORE_SOFTMAX, PUNA_SCORE_SIGMOID, PUNA_SCORE_ROOT_SOFTPLUS } puna_scoring;

/* Scores the router's outputs, then takes the `used` experts that are highest in score + selection_bias, the lower id
 * winning a tie. A row of `out` holds their ids (as floats, highest first) and then their weights: the scores, which
 * are normalised and then scaled. Ids are valid even if the input is NaN.
 * If there is a `second`, its rows are the ids, which are valid and distinct, and nothing is chosen. */
typedef struct {
    const puna_tensor *router;
    int used;
    bool normalize; /* the chosen weights sum to one */
    puna_scoring scoring;
    const float *bias;           /* on the router's outputs; may be NULL */
    const float *selection_bias; /* may be NULL */
    /* With more than one group of consecutive experts, only those in the best `groups_used` compete. A group counts as
     * the sum of its highest `group_best` (1 or 2) biased scores. */
    int groups, groups_used, group_best;
    float scale;
    const float *expert_scales; /* may be NULL */
} puna_route_op;

/* Where nothing is added to scores, logits have the same order and never round to a tie: back ends compare those. */
static inline bool puna_routes_by_logit(const puna_route_op *op) {
    return !op->selection_bias && (op->groups <= 1 || op->group_best == 1);
}

/* out = residual + the sum over a token's experts of weight * down(act(gate(x)) * up(x)), or without a gate of
 * weight * down(act(up(x))). */
typedef struct {
    const puna_tensor *gate, *up, *down;
    int used;
    puna_activation act;
    float limit; /* as in puna_matmul_op */
    /* The id of the tensors' first expert. Those that they lack add nothing, which only the CPU and `ref` allow for. */
    int first_held;
    const float *gate_bias, *up_bias, *down_bias; /* [expert][row]; may be NULL */
    const float *gate_scales, *up_scales;         /* by expert, as in puna_linear; may be NULL */
} puna_experts_op;

/* ---- The steps of EXPERTS and of a gated MATMUL one by one, so that an adapter can add to each ---- */

/* For each of a token's experts, a stretch of `out` holds the products with that expert's matrices, side by side. All
 * read the token's row of `in`; or, if that is `used` times as wide and has no norm, a stretch of it each. */
typedef struct {
    const puna_tensor *weights[2];      /* of one shape; the second may be NULL */
    const float *biases[2], *scales[2]; /* as in puna_experts_op */
    int used;
} puna_expert_matmul_op;

static inline int puna_expert_parts(const puna_expert_matmul_op *op) { return op->weights[1] ? 2 : 1; }

/* A row of `in` is `stretches` times some gates and then as many partners. They combine as in puna_matmul_op. */
typedef struct {
    int stretches;
    puna_activation act;
    float limit;
} puna_gate_op;

typedef enum {
    PUNA_OP_EMBED,
    PUNA_OP_SELECT_ROWS, /* keeps the batch's output rows */
    PUNA_OP_NORM,
    PUNA_OP_ELEMENTWISE,
    PUNA_OP_MATMUL,
    PUNA_OP_HEAD_MATMUL,
    PUNA_OP_ROPE_STORE,
    PUNA_OP_ATTENTION,
    PUNA_OP_INDEX,
    PUNA_OP_SPARSE_ATTENTION,
    PUNA_OP_MIX_STREAMS,
    PUNA_OP_STREAM_WEIGHTS,
    PUNA_OP_COMPRESS,
    PUNA_OP_CONV,
    PUNA_OP_SCAN,
    PUNA_OP_DELTA,
    PUNA_OP_ROUTE,
    PUNA_OP_EXPERTS,
    PUNA_OP_EXPERT_MATMUL,
    PUNA_OP_GATE,
    PUNA_OP_CANDIDATES, /* answers the batch's picks from logits, which it leaves unchanged; has no `out` */
    PUNA_OP_KINDS
} puna_op_kind;

typedef struct {
    puna_op_kind kind;
    int layer;          /* for placement: -1 before the first layer, the layer count after the last */
    bool among_experts; /* also for placement: it is one of the steps into which an EXPERTS was taken apart */
    puna_value in, out;
    puna_value residual; /* NORM, ELEMENTWISE, MATMUL, MIX_STREAMS and EXPERTS to GATE add it last; may be zero */
    union {
        puna_value second; /* where an op says so; else zero */
        puna_value routes; /* EXPERTS and EXPERT_MATMUL */
    };
    puna_norm norm; /* NORM, MATMUL, ROUTE, EXPERTS and EXPERT_MATMUL apply it to `in` first */
    union {
        puna_embed_op embed;
        puna_norm_op columns;
        puna_elementwise_op elementwise;
        puna_matmul_op matmul;
        puna_head_matmul_op head_matmul;
        puna_rope_store_op rope_store;
        puna_attention_op attention;
        puna_index_op index;
        puna_sparse_attention_op sparse;
        puna_mix_streams_op mix_streams;
        puna_stream_weights_op stream_weights;
        puna_compress_op compress;
        puna_conv_op conv;
        puna_scan_op scan;
        puna_delta_op delta;
        puna_route_op route;
        puna_experts_op experts;
        puna_expert_matmul_op expert_matmul;
        puna_gate_op gate;
    };
} puna_op;

static inline bool puna_is_of_experts(const puna_op *op) { return op->kind == PUNA_OP_EXPERTS || op->among_experts; }

/* One op does so in each layer that has experts. */
static inline bool puna_ends_experts(const puna_op *op) {
    return op->kind == PUNA_OP_EXPERTS || (op->among_experts && op->kind == PUNA_OP_MIX_STREAMS);
}
