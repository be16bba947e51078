/* The cache's pages in host memory. The layout of a block is described in kernels.h. */
#pragma once

#include "backend/cpu/program.h"

typedef enum { PUNA_KEYS, PUNA_VALUES } puna_kv_side;

/* Fills in the sizes, and `places` unless it is NULL. */
void puna_pages_measure(puna_pages *pages, const puna_plan *plan, int group);

puna_kv_block puna_page_block(const puna_program *program, puna_cache_layer layer, int32_t page, size_t head,
                              puna_kv_side side);

/* Rounds one head to the block's type and stores it. */
void puna_store_head(const puna_kernels *kernels, const puna_kv_block *block, puna_kv_side side, size_t slot,
                     const float *x);

/* Copies a layer of a page to or from its canonical form. */
void puna_transfer_page(const puna_program *program, puna_cache_layer layer, int32_t page, uint8_t *canonical,
                        bool into_page);
