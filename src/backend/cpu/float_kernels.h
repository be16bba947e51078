/* The inner loops other than products with weights: vectors, attention and recurrences. The table is filled like that
 * of kernels.h, and makes the same promise. */
#pragma once

#include "backend/cpu/kernels.h"

typedef enum { PUNA_KEYS, PUNA_VALUES } puna_kv_side;

/* One head's keys, or values, in one page: panels whose lanes are the outputs of the product that reads them. Keys are
 * [slot / 16][element][slot % 16], values [element / 16][slot][element % 16].
 *
 * Quantised types have F16 scales, and some have offsets, both [element / 32][slot]. Types of four and five bits take
 * the bytes of their blocks' `low` as elements, half as many. Their `high` is [element / 32][slot][4]. */
typedef struct {
    puna_type type;
    size_t head_size;
    uint8_t *data, *high;
    uint16_t *scales, *offsets;
} puna_kv_block;

/* Of an element, as the products read it. */
static inline size_t puna_kv_element_bytes(puna_type type) {
    return type == PUNA_F32 ? 4 : type == PUNA_F16 || type == PUNA_BF16 ? 2 : 1;
}

/* Slots of a page. */
typedef struct {
    size_t first, end;
} puna_slots;

enum { ATTENTION_TILE_ROWS = 6 };

/* A few query rows against one page. */
typedef struct {
    puna_kv_block block;
    size_t rows; /* at most ATTENTION_TILE_ROWS */
    puna_slots slots;
    float *scores; /* PUNA_PAGE_TOKENS a row */
    /* What to prefetch meanwhile: `ahead_bytes` at each of MEMORY_STREAMS places, `ahead_gap` apart. */
    const uint8_t *ahead;
    size_t ahead_bytes, ahead_gap;
} puna_page_product;

/* The state of a softmax that sees its scores a page at a time. */
typedef struct {
    float max, sum;
} puna_running_softmax;

/* One token's step on a state of `rows` by `cols`. */
typedef struct {
    float *state;
    size_t rows, cols;
    const float *decays, *keys, *queries; /* by row */
} puna_recurrence;

typedef struct {
    /* x = act(x) * factors, which may be NULL. `limit` is that of puna_matmul_op. */
    void (*activate)(puna_activation act, float limit, float *x, const float *factors, size_t n);
    void (*to_f16)(uint16_t *halves, const float *x, size_t n);
    /* The index of the first element above `threshold`, or `n`. */
    size_t (*find_above)(const float *x, size_t n, float threshold);
    /* The sum of exp(x - max), leaving out NaN. */
    double (*sum_exp)(const float *x, size_t n, float max);

    /* Gives a block of four or five bits a signed byte for each element, as Q8_0 has. */
    void (*widen)(const puna_kv_block *block, puna_kv_side side, int8_t *bytes);
    /* Lays out the first `count` elements of keys, of `bytes` bytes each, as values. */
    void (*transpose)(const puna_kv_block *keys, size_t bytes, size_t count, uint8_t *values);
    /* The products read floats, or bytes. scores = queries K, in at least the product's slots. Rows of `queries` are
     * head_size long. */
    void (*score)(const puna_page_product *product, const float *queries);
    /* Turns rows of scores into weights, zero outside `slots`. Gives each row the factor for what it summed before. */
    void (*soften)(float *scores, size_t rows, puna_slots slots, puna_running_softmax *softmax, float *factors);
    /* sums = sums * factor + weights V. Rows of `sums` are head_size rounded up to 16. */
    void (*mix)(const puna_page_product *product, const float *factors, float *sums);

    /* out = bias + the sum over taps k of weights[k * stride + i] * inputs[k][i]. The bias may be NULL. */
    void (*filter)(const float *const *inputs, size_t taps, const float *weights, size_t stride, const float *bias,
                   float *out, size_t n);
    /* out = keys' (decays * state) */
    void (*recall)(const puna_recurrence *step, float *out);
    /* state = decays * state + keys values'; out = queries' state */
    void (*learn)(const puna_recurrence *step, const float *values, float *out);
} puna_float_kernels;

/* `features` are PUNA_CPU_* bits. */
puna_float_kernels puna_float_kernels_select(unsigned features);

typedef void puna_add_float_kernels(puna_float_kernels *kernels);
puna_add_float_kernels puna_add_portable_vectors, puna_add_portable_pages, puna_add_portable_attention,
    puna_add_portable_recurrences;
puna_add_float_kernels puna_add_avx2_pages, puna_add_avx2_floats, puna_add_avx512_floats;
puna_add_float_kernels puna_add_neon_pages, puna_add_neon_floats;

/* gelu(x) = x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)), which is the tanh form rearranged. */
#define PUNA_GELU_LINEAR 1.5957691216f
#define PUNA_GELU_CUBIC 0.0713548163f
#define PUNA_GPT_OSS_SLOPE 1.702f
