#include "backend/cpu/pages.h"

#include <string.h>

#include "backend/cache_rounding.h"

enum { HALF_BYTES = 2, HIGH_BYTES = 4, LOW_BYTES = 16 };

static size_t block_bytes(puna_type type, size_t head_size) {
    return PUNA_PAGE_TOKENS * puna_row_bytes(type, PUNA_ROUND_UP(head_size, PANEL_ROWS));
}

void puna_pages_measure(puna_pages *pages, const puna_plan *plan, int group) {
    const puna_cache_group *shape = &plan->graph->groups[group];
    int held = 0;
    for (int layer = 0; layer < shape->layers; layer++) {
        const bool here = puna_plan_holds(plan, (puna_cache_layer){group, layer});
        if (pages->places) pages->places[layer] = here ? held : -1;
        held += here;
    }
    pages->key_bytes = block_bytes(plan->limits.key_type, (size_t)shape->head_size);
    if (shape->stride)
        pages->key_bytes =
            (size_t)puna_page_slots(shape) * puna_row_bytes(plan->limits.key_type, (size_t)shape->head_size);
    pages->value_bytes = shape->latent ? 0 : block_bytes(plan->limits.value_type, (size_t)shape->head_size);
    pages->layer_bytes = (size_t)shape->kv_heads * (pages->key_bytes + pages->value_bytes) +
                         PUNA_ROUND_UP(shape->state_floats * sizeof(float), LINE_BYTES);
    pages->page_bytes = (size_t)held * pages->layer_bytes;
    pages->bytes = pages->page_bytes * (size_t)plan->limits.pages[group];
}

puna_kv_block puna_page_block(const puna_program *program, puna_cache_layer layer, int32_t page, size_t head,
                              puna_kv_side side) {
    const puna_pages *pages = &program->pages[layer.group];
    uint8_t *data = (uint8_t *)puna_page_layer(program, layer, page) + head * (pages->key_bytes + pages->value_bytes);
    if (side == PUNA_VALUES) data += pages->key_bytes;
    const puna_type type = side == PUNA_KEYS ? program->plan->limits.key_type : program->plan->limits.value_type;
    puna_kv_block block = {
        .type = type, .head_size = (size_t)program->graph->groups[layer.group].head_size, .data = data};
    if (puna_kv_element_bytes(type) > 1) return block;

    const size_t groups = block.head_size / GROUP_COLS * PUNA_PAGE_TOKENS;
    block.scales = (uint16_t *)(data + groups * (type == PUNA_Q8_0 ? GROUP_COLS : LOW_BYTES));
    if (puna_cache_has_offsets(type)) block.offsets = block.scales + groups;
    if (puna_cache_has_fifth_bits(type)) block.high = (uint8_t *)(block.scales + (block.offsets ? 2 : 1) * groups);
    return block;
}

/* A slot of a block, and a place in that slot's canonical form, which moves on as bytes are copied. */
typedef struct {
    const puna_kv_block *block;
    puna_kv_side side;
    size_t slot;
    uint8_t *canonical;
    bool into_page;
} transfer;

PUNA_INLINE void copy(transfer *t, void *in_page, size_t bytes) {
    memcpy(t->into_page ? in_page : t->canonical, t->into_page ? t->canonical : in_page, bytes);
    t->canonical += bytes;
}

/* Elements `first` to `end` of the slot's `count`, each of `bytes` bytes. */
PUNA_INLINE void copy_elements(transfer *t, size_t first, size_t end, size_t count, size_t bytes) {
    uint8_t *data = t->block->data;
    if (t->side == PUNA_KEYS) {
        data += (t->slot / PANEL_ROWS * PANEL_ROWS * count + t->slot % PANEL_ROWS) * bytes;
        for (size_t e = first; e < end; e++) copy(t, data + e * PANEL_ROWS * bytes, bytes);
        return;
    }
    for (size_t e = first; e < end; e += PANEL_ROWS)
        copy(t, data + (e * PUNA_PAGE_TOKENS + t->slot * PANEL_ROWS) * bytes, PUNA_MIN(PANEL_ROWS, end - e) * bytes);
}

/* Every quantised cache type has its fields in this order. */
PUNA_INLINE void copy_groups(transfer *t) {
    const puna_kv_block *block = t->block;
    const size_t groups = block->head_size / GROUP_COLS, bytes = block->type == PUNA_Q8_0 ? GROUP_COLS : LOW_BYTES;
    for (size_t g = 0; g < groups; g++) {
        const size_t at = g * PUNA_PAGE_TOKENS + t->slot;
        copy(t, block->scales + at, HALF_BYTES);
        if (block->offsets) copy(t, block->offsets + at, HALF_BYTES);
        if (block->high) copy(t, block->high + at * HIGH_BYTES, HIGH_BYTES);
        copy_elements(t, g * bytes, (g + 1) * bytes, groups * bytes, 1);
    }
}

PUNA_INLINE void copy_head(transfer *t) {
    const size_t size = t->block->head_size;
    if (t->block->scales)
        copy_groups(t);
    else if (t->block->type == PUNA_F32)
        copy_elements(t, 0, size, size, sizeof(float));
    else
        copy_elements(t, 0, size, size, HALF_BYTES);
}

void puna_store_head(const puna_float_kernels *kernels, const puna_kv_block *block, puna_kv_side side, size_t slot,
                     const float *x) {
    union {
        uint16_t halves[PUNA_MAX_HEAD_SIZE];
        float floats[PUNA_MAX_HEAD_SIZE];
    } rounded;
    if (block->type == PUNA_F16)
        kernels->to_f16(rounded.halves, x, block->head_size);
    else
        puna_round_for_cache(block->type, &rounded, x, block->head_size);
    copy_head(&(transfer){block, side, slot, (uint8_t *)&rounded, true});
}

void puna_transfer_page(const puna_program *program, puna_cache_layer layer, int32_t page, uint8_t *canonical,
                        bool into_page) {
    const puna_cache_group *shape = &program->graph->groups[layer.group];
    transfer t = {.canonical = canonical, .into_page = into_page};
    if (shape->state_floats || shape->stride) {
        copy(&t, puna_page_layer(program, layer, page),
             shape->stride ? program->pages[layer.group].key_bytes : shape->state_floats * sizeof(float));
        return;
    }
    for (t.side = PUNA_KEYS; t.side <= (shape->latent ? PUNA_KEYS : PUNA_VALUES); t.side++) {
        for (t.slot = 0; t.slot < PUNA_PAGE_TOKENS; t.slot++) {
            for (size_t head = 0; head < (size_t)shape->kv_heads; head++) {
                const puna_kv_block block = puna_page_block(program, layer, page, head, t.side);
                t.block = &block;
                copy_head(&t);
            }
        }
    }
}
