/* Chooses the type of each tensor of a model. */
#pragma once

#include "base/thread.h"
#include "convert/importance.h"

typedef struct {
    const char *name;   /* llama-quantize's: "Q4_K_M" */
    uint32_t file_type; /* for general.file_type */
    puna_type base;     /* of most matrices */
    bool needs_importance;
} puna_mix;

/* By name in any case, by alias ("Q4_K") or by file type ("15"); else NULL. */
const puna_mix *puna_mix_named(puna_str name);
const puna_mix *puna_mixes(size_t *count);

/* --tensor-type PATTERN=TYPE. The pattern is a regular expression, searched for in the name. */
typedef struct {
    const char *pattern;
    const puna_type_info *type;
} puna_type_rule;

typedef struct {
    const puna_mix *mix;               /* NULL: the best that fits in `bytes` */
    uint64_t bytes;                    /* for all tensors, each padded to 32 bytes; the header comes on top */
    const puna_importance *importance; /* or NULL */
    const puna_type_rule *rules;       /* the first that matches wins */
    size_t n_rules;
    const puna_type_info *output_type, *embedding_type; /* or NULL */
    bool pure, leave_output, allow_requantize;
    puna_pool *pool; /* for measuring errors; NULL: this thread */
    const puna_reporter *reporter;
} puna_mix_options;

/* `tensors` are all of the model's, vectors included (one row), under GGUF's names and in their stored types; some of
 * their rows may be read. Fills `types` with a type for each whose blocks divide its rows: its own type for one that is
 * to be copied. `file_type` gets the value of general.file_type. */
puna_status puna_mix_choose(const puna_mix_options *options, const puna_tensor *const *tensors, size_t n_tensors,
                            puna_type *types, uint32_t *file_type, puna_error *err);
