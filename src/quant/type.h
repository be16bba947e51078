/* Weight types: one table row each, with a plain C decoder and encoder. */
#pragma once

#include "base/str.h"

/* The values are GGUF's type ids. */
typedef enum {
    PUNA_F32 = 0,
    PUNA_F16 = 1,
    PUNA_Q4_0 = 2,
    PUNA_Q4_1 = 3,
    PUNA_Q5_0 = 6,
    PUNA_Q5_1 = 7,
    PUNA_Q8_0 = 8,
    PUNA_Q2_K = 10,
    PUNA_Q3_K = 11,
    PUNA_Q4_K = 12,
    PUNA_Q5_K = 13,
    PUNA_Q6_K = 14,
    PUNA_IQ2_XXS = 16,
    PUNA_IQ2_XS = 17,
    PUNA_IQ3_XXS = 18,
    PUNA_IQ1_S = 19,
    PUNA_IQ4_NL = 20,
    PUNA_IQ3_S = 21,
    PUNA_IQ2_S = 22,
    PUNA_IQ4_XS = 23,
    PUNA_IQ1_M = 29,
    PUNA_BF16 = 30,
    PUNA_TQ1_0 = 34,
    PUNA_TQ2_0 = 35,
    PUNA_MXFP4 = 39,
    PUNA_NVFP4 = 40,
    PUNA_Q1_0 = 41,
    PUNA_Q2_0 = 42
} puna_type;

/* For tables of indices, never weights: only puna_type_of finds it. */
#define PUNA_I32 ((puna_type)26)

typedef struct {
    puna_type type;
    const char *name; /* "Q4_K" */
    size_t block_weights, block_bytes;
    /* `count` is in weights, a multiple of block_weights. */
    void (*decode)(float *weights, const void *blocks, size_t count);
    void (*encode)(void *blocks, const float *weights, size_t count);
    puna_type fallback;               /* at least as precise, with a smaller block */
    const struct puna_scheme *scheme; /* what puna_encode_rows may choose; NULL if there is nothing to search */
} puna_type_info;

/* NULL for an id or a name (in any case) that is not implemented. */
const puna_type_info *puna_type_of(uint32_t id);
const puna_type_info *puna_type_named(puna_str name);
const puna_type_info *puna_types(size_t *count);

/* The name of a type that GGUF has and Puna lacks, else NULL. */
const char *puna_unimplemented_type_name(uint32_t id);

/* `type`, or its first fallback whose blocks divide a row of `weights`. */
const puna_type_info *puna_type_for_width(const puna_type_info *type, size_t weights);

size_t puna_row_bytes(puna_type type, size_t weights);

/* Encodes `rows` rows so as to disturb their products least. `importance` has the mean square of the input of each of
 * the `cols` columns, or is NULL. A row's bytes do not depend on the other rows. Safe from any thread. */
void puna_encode_rows(const puna_type_info *type, void *blocks, const float *weights, size_t rows, size_t cols,
                      const float *importance);
