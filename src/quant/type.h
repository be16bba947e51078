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
    PUNA_Q4_K = 12,
    PUNA_Q5_K = 13,
    PUNA_Q6_K = 14,
    PUNA_BF16 = 30
} puna_type;

typedef struct {
    puna_type type;
    const char *name; /* "Q4_K" */
    size_t block_weights, block_bytes;
    /* `count` is in weights, a multiple of block_weights. */
    void (*decode)(float *weights, const void *blocks, size_t count);
    void (*encode)(void *blocks, const float *weights, size_t count);
    puna_type fallback; /* at least as precise, with a smaller block */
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
