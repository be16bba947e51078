#include "backend/packed_batch.h"

#include <string.h>

enum { ALIGNMENT = 16, FEWEST_PAGES = 4 };

/* Writes arrays one after another. While measuring, there is nowhere to write. */
typedef struct {
    uint8_t *block;
    size_t bytes;
} packer;

static size_t reserve(packer *p, int32_t count, size_t size) {
    const size_t offset = p->bytes;
    p->bytes += PUNA_ROUND_UP((size_t)count * size, ALIGNMENT);
    return offset;
}

static size_t add(packer *p, const void *items, int32_t count, size_t size) {
    const size_t offset = reserve(p, count, size);
    if (p->block && count) memcpy(p->block + offset, items, (size_t)count * size);
    return offset;
}

static int32_t pages_of(const puna_batch_run *run) {
    return PUNA_CEIL_DIV(run->cache_index + run->n_tokens, PUNA_PAGE_TOKENS);
}

static int32_t slot_of(const puna_cache_group *group, const int32_t *pages, int32_t index) {
    if (group->state_floats || (group->stride && (index + 1) % group->stride)) return -1;
    return pages[index / PUNA_PAGE_TOKENS] * PUNA_PAGE_TOKENS + puna_slot_of(group, index);
}

static void pack_runs(packer *p, const puna_packed_batch *at, const puna_batch *batch, const puna_graph *graph) {
    const int n_groups = graph->n_groups;
    for (int32_t r = 0; r < batch->n_runs; r++) {
        const puna_batch_run *run = &batch->runs[r];
        puna_packed_run packed = {run->first_token, run->n_tokens, run->cache_index, {0}};
        for (int g = 0; g < n_groups; g++) {
            const size_t table =
                add(p, run->pages[g], graph->groups[g].state_floats ? 1 : pages_of(run), sizeof(int32_t));
            packed.page_table[g] = (int32_t)((table - at->page_tables) / sizeof(int32_t));
        }
        if (!p->block) continue;
        ((puna_packed_run *)(p->block + at->runs))[r] = packed;
        for (int32_t i = 0; i < run->n_tokens; i++) {
            const int32_t token = run->first_token + i, index = run->cache_index + i;
            ((int32_t *)(p->block + at->last_visible))[token] =
                batch->last_visible ? batch->last_visible[token] : index;
            for (int g = 0; g < n_groups; g++)
                ((int32_t *)(p->block + at->slots[g]))[token] = slot_of(&graph->groups[g], run->pages[g], index);
        }
    }
}

static void pack_picks(packer *p, const puna_packed_batch *at, const puna_batch *batch) {
    for (int32_t i = 0; i < batch->n_outputs; i++) {
        const puna_pick *pick = batch->picks && batch->picks[i].count ? &batch->picks[i] : &(puna_pick){0};
        puna_packed_pick packed = {.count = pick->count,
                                   .n_tokens = pick->n_tokens,
                                   .n_adjustments = pick->n_adjustments,
                                   .want_log_sum = pick->want_log_sum,
                                   .has_mask = pick->allowed != NULL};
        packed.adjustments = (uint32_t)add(p, pick->adjustments, pick->n_adjustments, sizeof *pick->adjustments);
        packed.allowed =
            (uint32_t)add(p, pick->allowed, pick->allowed ? PUNA_CEIL_DIV(pick->n_tokens, 32) : 0, sizeof(uint32_t));
        if (p->block) ((puna_packed_pick *)(p->block + at->picks))[i] = packed;
    }
}

static puna_step_shape shape_of(const puna_batch *batch) {
    puna_step_shape shape = {batch->n_tokens, batch->n_runs, batch->n_outputs, FEWEST_PAGES};
    for (int32_t r = 0; r < batch->n_runs; r++)
        while (shape.most_pages < pages_of(&batch->runs[r])) shape.most_pages *= 2;
    return shape;
}

puna_packed_batch puna_pack_batch(const puna_batch *batch, const puna_graph *graph, uint8_t *block) {
    packer *p = &(packer){.block = block};
    puna_packed_batch at = {.shape = shape_of(batch)};
    at.tokens = add(p, batch->tokens, batch->n_tokens, sizeof *batch->tokens);
    at.positions = add(p, batch->positions, batch->n_tokens, sizeof *batch->positions);
    at.last_visible = reserve(p, batch->n_tokens, sizeof(int32_t));
    for (int g = 0; g < graph->n_groups; g++) at.slots[g] = reserve(p, batch->n_tokens, sizeof(int32_t));
    at.outputs = add(p, batch->outputs, batch->n_outputs, sizeof *batch->outputs);
    at.runs = reserve(p, batch->n_runs, sizeof(puna_packed_run));
    at.picks = reserve(p, batch->n_outputs, sizeof(puna_packed_pick));
    at.page_tables = p->bytes;
    pack_runs(p, &at, batch, graph);
    pack_picks(p, &at, batch);
    at.bytes = p->bytes;
    return at;
}
