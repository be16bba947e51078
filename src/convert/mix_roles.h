/* What a tensor does in a model, told from its name. */
#pragma once

#include "format/tensor.h"

/* A bit each, so that a rule can name several. */
typedef enum {
    PUNA_ROLE_KEPT = 0, /* never quantised */
    PUNA_ROLE_OUTPUT = 1,
    PUNA_ROLE_EMBEDDING = 2,
    PUNA_ROLE_QUERY = 4,
    PUNA_ROLE_KEY = 8,
    PUNA_ROLE_VALUE = 16,
    PUNA_ROLE_FUSED = 32, /* values, in one matrix with keys or queries */
    PUNA_ROLE_ATTENTION_OUT = 64,
    PUNA_ROLE_GATE = 128,
    PUNA_ROLE_UP = 256,
    PUNA_ROLE_DOWN = 512,
    PUNA_ROLE_OTHER = 1024
} puna_role;

/* The matrix that gives the logits, which may be the embedding table; NULL if there is neither. */
const puna_tensor *puna_output_tensor(const puna_tensor *const *tensors, size_t count);
puna_role puna_role_of(const puna_tensor *tensor, const puna_tensor *output);
/* N of "blk.N.", else -1. */
int puna_layer_of(const puna_tensor *tensor);

puna_status puna_read_row(const puna_tensor *tensor, size_t row, float *into, puna_error *err);
