/* The inner loops. Portable C fills the table, and each instruction set overwrites what it does better.
 *
 * Within one table, a result never depends on how many tokens or rows share the call: integer sums are exact, and
 * float sums keep one order. */
#pragma once

#include "backend/cpu/panel.h"
#include "graph/batch.h"
#include "graph/op.h"

enum { MEMORY_STREAMS = 4 }; /* a core draws a fifth more from memory with four streams than with one */

/* Adds weights times each token's inputs to that token's outputs. Packed weights are whole consecutive panels; expanded
 * ones are some blocks of one panel. */
typedef struct {
    puna_type type;
    bool packed;
    const uint8_t *weights; /* aligned to 32 bytes */
    size_t panels, blocks;
    const uint8_t *const *inputs; /* a row for each token */
    size_t input_offset;          /* bytes from the start of a row to the first block */
    size_t tokens;
    float *out; /* aligned to 32 bytes */
    size_t out_stride;
    /* Beside expanded weights, those that are needed next, to be prefetched at an even pace. */
    const uint8_t *ahead;
    size_t ahead_bytes;
} puna_panel_product;

/* One head's keys, or values, in one page: panels whose lanes are the outputs of the product that reads them. Keys are
 * [slot / 16][element][slot % 16], values [element / 16][slot][element % 16]. Q8_0 has F16 scales, [element /
 * 32][slot]. */
typedef struct {
    puna_type type;
    size_t head_size;
    uint8_t *data;
    uint16_t *scales;
} puna_kv_block;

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

typedef struct {
    /* Rounds a row into the inputs of `type`, which is quantised. NaN and infinity reach the scale. */
    void (*quantize)(puna_type type, uint8_t *inputs, const float *x, size_t cols);
    void (*expand)(puna_type type, uint8_t *expanded, const uint8_t *packed, size_t blocks);
    void (*multiply)(const puna_panel_product *product);
    size_t packed_tokens; /* `multiply` takes packed weights for up to this many tokens */

    /* x = act(x) * factors, which may be NULL. `n` is a multiple of 16. */
    void (*activate)(puna_activation act, float *x, const float *factors, size_t n);
    void (*to_f16)(uint16_t *halves, const float *x, size_t n);

    /* scores = queries K, in at least the product's slots. Rows of `queries` are head_size long. */
    void (*score)(const puna_page_product *product, const float *queries);
    /* Turns rows of scores into weights, zero outside `slots`. Gives each row the factor for what it summed before. */
    void (*soften)(float *scores, size_t rows, puna_slots slots, puna_running_softmax *softmax, float *factors);
    /* sums = sums * factor + weights V. Rows of `sums` are head_size rounded up to 16. */
    void (*mix)(const puna_page_product *product, const float *factors, float *sums);

    /* The index of the first element above `threshold`, or `n`. */
    size_t (*find_above)(const float *x, size_t n, float threshold);
    /* The sum of exp(x - max), leaving out NaN. */
    double (*sum_exp)(const float *x, size_t n, float max);
} puna_kernels;

/* `features` are PUNA_CPU_* bits. */
puna_kernels puna_kernels_select(unsigned features);

void puna_add_portable_products(puna_kernels *kernels);
void puna_add_portable_attention(puna_kernels *kernels);
void puna_add_portable_vectors(puna_kernels *kernels);

void puna_add_avx2_inputs(puna_kernels *kernels);
void puna_add_avx2_products(puna_kernels *kernels);
void puna_add_avx2_attention(puna_kernels *kernels);
void puna_add_avx2_vectors(puna_kernels *kernels);

/* Blocks smaller than this round to zero: the reciprocal of their scale could overflow. */
#define PUNA_SMALLEST_INPUT 1e-30f
/* gelu(x) = x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)), which is the tanh form rearranged. */
#define PUNA_GELU_LINEAR 1.5957691216f
#define PUNA_GELU_CUBIC 0.0713548163f
