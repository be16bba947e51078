/* A LoRA adapter's files: GGUF, or a folder that PEFT saved. An adapter adds scale * B A to some of a model's matrices.
 */
#pragma once

#include "base/fingerprint.h"
#include "format/catalog.h"
#include "format/metadata.h"

typedef enum {
    PUNA_PAIR_LINEAR,     /* A is [rank][input] and B [output][rank]; either may have a matrix for each expert */
    PUNA_PAIR_EMBEDDING,  /* the same, and a token is the input */
    PUNA_PAIR_TOKEN_ROWS, /* GGUF's form of that, with A as [token][rank] */
    PUNA_PAIR_EXPERTS     /* PEFT's for all experts at once: [expert][rank][input] and [output][rank][expert] */
} puna_pair_kind;

typedef struct {
    puna_stored *a, *b;
    puna_pair_kind kind;
    double alpha; /* divided by the rank, it scales the pair; NaN: nothing does */
} puna_adapter_pair;

/* A zeroed one is empty. */
typedef struct {
    bool is_peft;
    bool divides_by_root; /* of the rank: rsLoRA */
    puna_str arch, base;  /* what it says that it was made for; either may be empty */
    puna_catalog targets; /* by the name of the model's matrix in this format; `computed` is the pair */
    puna_catalog catalog; /* as stored */
    puna_metadata metadata;
    puna_arena arena;
} puna_adapter_file;

/* `path` is a GGUF file, a folder, or that folder's safetensors. Refuses all that is more than pairs. Errors name the
 * path. The file needs freeing even after a failure. */
puna_status puna_adapter_read(const char *path, puna_adapter_file *file, puna_error *err);
void puna_adapter_free(puna_adapter_file *file);

static inline const puna_adapter_pair *puna_pair_of(const puna_stored *target) { return target->computed; }

/* Of all that decides what the adapter computes. */
puna_fingerprint puna_adapter_fingerprint(const puna_adapter_file *file);
