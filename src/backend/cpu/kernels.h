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
    const uint8_t *weights;
    const puna_code_tables *tables;
    size_t panels, cols;
    const uint8_t *const *inputs; /* a row for each token */
    size_t input_offset;          /* bytes from the start of a row to the first block */
    size_t tokens;
    float *out; /* aligned to 32 bytes */
    size_t out_stride;
    /* Beside expanded weights, those that are needed next, to be prefetched at an even pace. */
    const uint8_t *ahead;
    size_t ahead_bytes;
} puna_panel_product;

typedef void puna_multiplier(const puna_panel_product *product);

/* Columns of a packed panel, a whole number of bundles. */
typedef struct {
    puna_type type;
    const uint8_t *packed;
    const puna_code_tables *tables;
    size_t cols;
} puna_piece;

typedef struct {
    void (*expand)(uint8_t *expanded, const puna_piece *piece); /* `expanded` is aligned to a line */
    puna_multiplier *multiply_packed;
    size_t packed_tokens; /* the most that it takes */
} puna_type_kernels;

enum { TILE_TOKENS_MOST = 128 }; /* of a product, which may have as many remainders again */

typedef struct puna_kernels puna_kernels;

/* Takes packed panels, and expands them as it likes in `scratch`, which is aligned to a line. */
typedef void puna_bulk_multiplier(const puna_kernels *kernels, puna_type type, const puna_panel_product *product,
                                  uint8_t *scratch);

struct puna_kernels {
    /* Rounds a row into the inputs of `type`, which is quantised. NaN and infinity reach the scale. */
    void (*quantize)(puna_type type, uint8_t *inputs, const float *x, size_t cols);
    puna_multiplier *multiply[PUNA_FORMS]; /* expanded weights */
    puna_type_kernels types[PUNA_TYPE_IDS];
    puna_code_tables tables;

    puna_bulk_multiplier *multiply_many[PUNA_FORMS]; /* may be NULL */
    size_t many_tokens;                              /* from which it is the faster */
    size_t scratch_bytes;

    /* With many tokens: the most panels of a product, and the fewest that are worth a thread's taking. */
    size_t tile_panels, least_panels;
};

/* `features` are PUNA_CPU_* bits. */
puna_kernels puna_kernels_select(unsigned features);

void puna_add_portable_expansion(puna_kernels *kernels);
void puna_add_portable_products(puna_kernels *kernels);

void puna_add_avx2_inputs(puna_kernels *kernels);
void puna_add_avx2_expanded(puna_kernels *kernels);
void puna_add_avx2_packed_small(puna_kernels *kernels);
void puna_add_avx2_packed_large(puna_kernels *kernels);
void puna_add_avx2_packed_tables(puna_kernels *kernels);
void puna_add_avx2_codebooks(puna_kernels *kernels);

void puna_add_avxvnni_products(puna_kernels *kernels);
void puna_add_avx512_products(puna_kernels *kernels);
void puna_add_amx_products(puna_kernels *kernels);

void puna_add_neon_inputs(puna_kernels *kernels);
void puna_add_neon_float_products(puna_kernels *kernels);
void puna_add_neon_expanded(puna_kernels *kernels);
void puna_add_neon_packed(puna_kernels *kernels);
void puna_add_dotprod_expanded(puna_kernels *kernels);
void puna_add_dotprod_packed(puna_kernels *kernels);
void puna_add_i8mm_expanded(puna_kernels *kernels);

/* Blocks smaller than this round to zero: the reciprocal of their scale could overflow. */
#define PUNA_SMALLEST_INPUT 1e-30f
