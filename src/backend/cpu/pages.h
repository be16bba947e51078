/* The cache's pages in host memory. The layout of a block is described in float_kernels.h. */
#pragma once

#include "backend/cpu/program.h"

/* Fills in the sizes, and `places` unless it is NULL. */
void puna_pages_measure(puna_pages *pages, const puna_plan *plan, int group);

/* Where a layer starts in a page. Recurrent states and entries lie there in canonical form. */
static inline void *puna_page_layer(const puna_program *program, puna_cache_layer layer, int32_t page) {
    const puna_pages *pages = &program->pages[layer.group];
    return pages->memory + (size_t)page * pages->page_bytes + (size_t)pages->places[layer.layer] * pages->layer_bytes;
}

static inline void *puna_entry_at(const puna_program *program, puna_cache_layer layer, const puna_batch_run *run,
                                  int32_t index) {
    const puna_cache_group *shape = &program->graph->groups[layer.group];
    const size_t bytes = program->pages[layer.group].key_bytes / (size_t)puna_page_slots(shape);
    uint8_t *entries = puna_page_layer(program, layer, run->pages[layer.group][index / PUNA_PAGE_TOKENS]);
    return entries + (size_t)puna_slot_of(shape, index) * bytes;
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
