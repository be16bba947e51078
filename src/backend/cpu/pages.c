#include "backend/cpu/pages.h"

#include <string.h>

#include "quant/blocks.h"

static size_t data_bytes(puna_type type, size_t head_size) {
    return PUNA_ROUND_UP(head_size, PANEL_ROWS) * PUNA_PAGE_TOKENS * (type == PUNA_F16 ? 2 : 1);
}

static size_t block_bytes(puna_type type, size_t head_size) {
    const size_t scales = type == PUNA_F16 ? 0 : head_size / GROUP_COLS * PUNA_PAGE_TOKENS;
    return data_bytes(type, head_size) + scales * sizeof(uint16_t);
}

static bool holds_layer(const puna_plan *plan, int group, int layer) {
    for (size_t i = 0; i < plan->graph->n_ops; i++) {
        const puna_op *op = &plan->graph->ops[i];
        if (plan->sites[i] == PUNA_RUNS_ELSEWHERE || (op->kind != PUNA_OP_ROPE_STORE && op->kind != PUNA_OP_ATTENTION))
            continue;
        const puna_cache_layer used = op->kind == PUNA_OP_ATTENTION ? op->attention.cache : op->rope_store.cache;
        if (used.group == group && used.layer == layer) return true;
    }
    return false;
}

void puna_pages_measure(puna_pages *pages, const puna_plan *plan, int group) {
    const puna_cache_group *shape = &plan->graph->groups[group];
    int held = 0;
    for (int layer = 0; layer < shape->layers; layer++) {
        const bool here = holds_layer(plan, group, layer);
        if (pages->places) pages->places[layer] = here ? held : -1;
        held += here;
    }
    pages->key_bytes = block_bytes(plan->limits.key_type, (size_t)shape->head_size);
    pages->value_bytes = block_bytes(plan->limits.value_type, (size_t)shape->head_size);
    pages->page_bytes = (size_t)held * (size_t)shape->kv_heads * (pages->key_bytes + pages->value_bytes);
    pages->bytes = pages->page_bytes * (size_t)plan->limits.pages[group];
}

puna_kv_block puna_page_block(const puna_program *program, puna_cache_layer layer, int32_t page, size_t head,
                              puna_kv_side side) {
    const puna_pages *pages = &program->pages[layer.group];
    const puna_cache_group *shape = &program->graph->groups[layer.group];
    const size_t pair = (size_t)pages->places[layer.layer] * (size_t)shape->kv_heads + head;
    uint8_t *data = pages->memory + (size_t)page * pages->page_bytes + pair * (pages->key_bytes + pages->value_bytes);
    if (side == PUNA_VALUES) data += pages->key_bytes;
    const puna_type type = side == PUNA_KEYS ? program->plan->limits.key_type : program->plan->limits.value_type;
    const size_t head_size = (size_t)shape->head_size;
    return (puna_kv_block){type, head_size, data, (uint16_t *)(data + data_bytes(type, head_size))};
}

PUNA_INLINE void transfer(void *in_page, void *canonical, size_t bytes, bool into_page) {
    memcpy(into_page ? in_page : canonical, into_page ? canonical : in_page, bytes);
}

/* Elements `first` to `end` of a slot, each of `bytes` bytes. */
PUNA_INLINE void transfer_elements(const puna_kv_block *block, puna_kv_side side, size_t slot, size_t first, size_t end,
                                   size_t bytes, uint8_t *canonical, bool into_page) {
    uint8_t *data = block->data;
    if (side == PUNA_KEYS) {
        data += (slot / PANEL_ROWS * PANEL_ROWS * block->head_size + slot % PANEL_ROWS) * bytes;
        for (size_t e = first; e < end; e++)
            transfer(data + e * PANEL_ROWS * bytes, canonical + (e - first) * bytes, bytes, into_page);
        return;
    }
    for (size_t e = first; e < end; e += PANEL_ROWS)
        transfer(data + (e * PUNA_PAGE_TOKENS + slot * PANEL_ROWS) * bytes, canonical + (e - first) * bytes,
                 PUNA_MIN(PANEL_ROWS, end - e) * bytes, into_page);
}

PUNA_INLINE void transfer_head(const puna_kv_block *block, puna_kv_side side, size_t slot, uint8_t *canonical,
                               bool into_page) {
    if (block->type == PUNA_F16) {
        transfer_elements(block, side, slot, 0, block->head_size, sizeof(uint16_t), canonical, into_page);
        return;
    }
    for (size_t e = 0; e < block->head_size; e += GROUP_COLS, canonical += sizeof(puna_block_q8_0)) {
        transfer(block->scales + e / GROUP_COLS * PUNA_PAGE_TOKENS + slot, canonical, sizeof(uint16_t), into_page);
        transfer_elements(block, side, slot, e, e + GROUP_COLS, 1, canonical + offsetof(puna_block_q8_0, q), into_page);
    }
}

void puna_store_head(const puna_kernels *kernels, const puna_kv_block *block, puna_kv_side side, size_t slot,
                     const float *x) {
    uint16_t rounded[PUNA_MAX_HEAD_SIZE];
    if (block->type == PUNA_F16)
        kernels->to_f16(rounded, x, block->head_size);
    else
        puna_type_of(block->type)->encode(rounded, x, block->head_size);
    transfer_head(block, side, slot, (uint8_t *)rounded, true);
}

void puna_transfer_page(const puna_program *program, puna_cache_layer layer, int32_t page, uint8_t *canonical,
                        bool into_page) {
    const size_t heads = (size_t)program->graph->groups[layer.group].kv_heads;
    for (puna_kv_side side = PUNA_KEYS; side <= PUNA_VALUES; side++) {
        for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot++) {
            for (size_t head = 0; head < heads; head++) {
                const puna_kv_block block = puna_page_block(program, layer, page, head, side);
                transfer_head(&block, side, slot, canonical, into_page);
                canonical += puna_row_bytes(block.type, block.head_size);
            }
        }
    }
}
