/* How keys and values are rounded as they are stored, on every back end. Unlike a weight's, a block's scale is not
 * searched for: its extreme element gets the type's lowest level, and with an offset the two extremes get the two ends.
 * Each element then takes the nearest level. */
#pragma once

#include "quant/type.h"

/* `type` is one of puna_is_cache_type, and `count` a multiple of its block. */
void puna_round_for_cache(puna_type type, void *blocks, const float *x, size_t count);

static inline bool puna_cache_has_offsets(puna_type type) { return type == PUNA_Q4_1 || type == PUNA_Q5_1; }
static inline bool puna_cache_has_fifth_bits(puna_type type) { return type == PUNA_Q5_0 || type == PUNA_Q5_1; }

/* What the codes of a type of four or five bits stand for, before the scale. They rise. */
void puna_cache_levels(puna_type type, int8_t levels[32]);
