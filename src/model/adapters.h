/* The LoRA adapters that a model was loaded with. */
#pragma once

#include "base/fingerprint.h"
#include "model/builder.h"

enum { PUNA_MAX_ADAPTERS = 64 };

/* Owned by the graph. Zeroed: none. */
typedef struct {
    size_t count;
    const char **paths;
    float *scales; /* for requests that give none */
    puna_fingerprint *prints;
} puna_adapter_set;

/* Reads the adapters and adds them to the builder's finished graph. `recipes` are those of its family. */
puna_adapter_set puna_adapters_apply(puna_builder *b, const puna_recipe *const recipes[PUNA_RECIPE_LISTS],
                                     const puna_adapter *adapters, size_t count, const puna_reporter *reporter);

/* Fails unless there is an adapter for each scale, and each is a number of a sane size. */
puna_status puna_adapters_check_scales(size_t n_adapters, const float *scales, size_t count, puna_error *err);

/* Names the weights that these scales give, one for each adapter. Zero for the model's own. */
puna_fingerprint puna_adapters_variant(const puna_adapter_set *set, const float *scales);
