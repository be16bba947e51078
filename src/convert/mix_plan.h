/* The steps of puna_mix_choose. */
#pragma once

#include "convert/mix.h"
#include "convert/mix_roles.h"

enum { PUNA_MOST_RUNGS = 16 };

typedef struct {
    const puna_tensor *tensor;
    puna_role role;
    int layer;
    const puna_type_info *type;
    /* The types that it may have instead, smallest first, and an estimate of the KL divergence that each causes. */
    const puna_type_info *rungs[PUNA_MOST_RUNGS];
    double losses[PUNA_MOST_RUNGS];
    int n_rungs; /* zero: `type` is settled */
} puna_mix_item;

static inline uint64_t puna_mix_bytes(const puna_tensor *t, const puna_type_info *type) {
    return ((uint64_t)puna_row_bytes(type->type, t->cols) * t->rows * t->count + 31) / 32 * 32;
}

static inline double puna_type_bits(const puna_type_info *type) {
    return 8.0 * (double)type->block_bytes / (double)type->block_weights;
}

/* The type that sets the usual size of the item in files of this name, before any fallback. */
const puna_type_info *puna_mix_usual_type(const puna_mix *mix, const puna_mix_item *item, int n_layers);
/* Whether bytes may move between the tensors of a mix, and if so whether an item may have `type`. NULL allows most. */
bool puna_mix_is_flexible(const puna_mix *mix);
bool puna_mix_allows(const puna_mix *mix, const puna_mix_item *item, const puna_type_info *type);

/* Fills in the losses, by encoding a few rows of each item in each of its rungs. */
puna_status puna_mix_measure(const puna_mix_options *options, puna_mix_item *items, size_t count, int n_layers,
                             puna_error *err);
