/* The cache's pages in host memory. The layout of a block is described in float_kernels.h. */
#pragma once

#include "backend/cpu/program.h"

/* Fills in the sizes, and `places` unless it is NULL. */
void puna_pages_measure(puna_pages *pages, const puna_plan *plan, int group);

/* Where a layer starts in a page. In a recurrent group, that is its state, in canonical form. */
static inline void *puna_page_layer(const puna_program *program, puna_cache_layer layer, int32_t page) {
    const puna_pages *pages = &program->pages[layer.group];
    return pages->memory + (size_t)page * pages->page_bytes + (size_t)pages->places[layer.layer] * pages->layer_bytes;
}

puna_kv_block puna_page_block(const puna_program *program, puna_cache_layer layer, int32_t page, size_t head,
                              puna_kv_side side);

static inline bool puna_kv_is_narrow(puna_type type) { return puna_kv_element_bytes(type) == 1 && type != PUNA_Q8_0; }

/* Rounds one head to the block's type and stores it. */
void puna_store_head(const puna_float_kernels *kernels, const puna_kv_block *block, puna_kv_side side, size_t slot,
                     const float *x);

/* Copies a layer of a page to or from its canonical form. */
void puna_transfer_page(const puna_program *program, puna_cache_layer layer, int32_t page, uint8_t *canonical,
                        bool into_page);
