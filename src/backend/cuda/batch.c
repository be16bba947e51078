/* Packs a step's batch, and sends it in one copy. */
#include <string.h>

#include "backend/cuda/program.h"

enum { ALIGNMENT = 16, FEWEST_PAGES = 4 };

/* Writes arrays one after another. While measuring, there is nowhere to write. */
typedef struct {
    uint8_t *pinned;
    size_t bytes;
} packer;

static size_t reserve(packer *p, int32_t count, size_t size) {
    const size_t offset = p->bytes;
    p->bytes += PUNA_ROUND_UP((size_t)count * size, ALIGNMENT);
    return offset;
}

static size_t add(packer *p, const void *items, int32_t count, size_t size) {
    const size_t offset = reserve(p, count, size);
    if (p->pinned && count) memcpy(p->pinned + offset, items, (size_t)count * size);
    return offset;
}

static int32_t pages_of(const puna_batch_run *run) {
    return PUNA_CEIL_DIV(run->cache_index + run->n_tokens, PUNA_PAGE_TOKENS);
}

/* Offsets. Those up to `page_tables` depend on the step's shape alone. */
typedef struct {
    size_t tokens, positions, last_visible, slots[PUNA_MAX_CACHE_GROUPS], outputs, runs, picks, page_tables;
} places;

static int32_t slot_of(const puna_cache_group *group, const int32_t *pages, int32_t index) {
    if (group->state_floats || (group->stride && (index + 1) % group->stride)) return -1;
    return pages[index / PUNA_PAGE_TOKENS] * PUNA_PAGE_TOKENS + puna_slot_of(group, index);
}

static void pack_runs(packer *p, const places *at, const puna_batch *batch, const puna_graph *graph) {
    const int n_groups = graph->n_groups;
    for (int32_t r = 0; r < batch->n_runs; r++) {
        const puna_batch_run *run = &batch->runs[r];
        puna_cuda_run packed = {run->first_token, run->n_tokens, run->cache_index, {0}};
        for (int g = 0; g < n_groups; g++) {
            const size_t table =
                add(p, run->pages[g], graph->groups[g].state_floats ? 1 : pages_of(run), sizeof(int32_t));
            packed.page_table[g] = (int32_t)((table - at->page_tables) / sizeof(int32_t));
        }
        if (!p->pinned) continue;
        ((puna_cuda_run *)(p->pinned + at->runs))[r] = packed;
        for (int32_t i = 0; i < run->n_tokens; i++) {
            const int32_t token = run->first_token + i, index = run->cache_index + i;
            ((int32_t *)(p->pinned + at->last_visible))[token] =
                batch->last_visible ? batch->last_visible[token] : index;
            for (int g = 0; g < n_groups; g++)
                ((int32_t *)(p->pinned + at->slots[g]))[token] = slot_of(&graph->groups[g], run->pages[g], index);
        }
    }
}

static void pack_picks(packer *p, const places *at, const puna_batch *batch) {
    for (int32_t i = 0; i < batch->n_outputs; i++) {
        const puna_pick *pick = batch->picks && batch->picks[i].count ? &batch->picks[i] : &(puna_pick){0};
        puna_cuda_pick packed = {.count = pick->count,
                                 .n_tokens = pick->n_tokens,
                                 .n_adjustments = pick->n_adjustments,
                                 .want_log_sum = pick->want_log_sum,
                                 .has_mask = pick->allowed != NULL};
        packed.adjustments = add(p, pick->adjustments, pick->n_adjustments, sizeof *pick->adjustments);
        packed.allowed = add(p, pick->allowed, pick->allowed ? PUNA_CEIL_DIV(pick->n_tokens, 32) : 0, sizeof(uint32_t));
        if (p->pinned) ((puna_cuda_pick *)(p->pinned + at->picks))[i] = packed;
    }
}

static places pack(packer *p, const puna_batch *batch, const puna_graph *graph) {
    places at = {0};
    at.tokens = add(p, batch->tokens, batch->n_tokens, sizeof *batch->tokens);
    at.positions = add(p, batch->positions, batch->n_tokens, sizeof *batch->positions);
    at.last_visible = reserve(p, batch->n_tokens, sizeof(int32_t));
    for (int g = 0; g < graph->n_groups; g++) at.slots[g] = reserve(p, batch->n_tokens, sizeof(int32_t));
    at.outputs = add(p, batch->outputs, batch->n_outputs, sizeof *batch->outputs);
    at.runs = reserve(p, batch->n_runs, sizeof(puna_cuda_run));
    at.picks = reserve(p, batch->n_outputs, sizeof(puna_cuda_pick));
    at.page_tables = p->bytes;
    pack_runs(p, &at, batch, graph);
    pack_picks(p, &at, batch);
    return at;
}

/* Masks and penalties for every token of every row would take far more than real batches do, so the buffers grow. */
static puna_status make_room(puna_cuda *cuda, size_t bytes, puna_error *err) {
    enum { FIRST_CAPACITY = 1 << 20 };
    puna_cuda_batch *b = &cuda->batch;
    if (bytes <= b->capacity) return PUNA_OK;
    puna_cuda_forget_replays(cuda);
    cudaFreeHost(b->pinned);
    cudaFree(b->device);
    *b = (puna_cuda_batch){0};
    const size_t capacity = PUNA_MAX(2 * bytes, FIRST_CAPACITY);
    PUNA_CUDA_TRY(cudaMallocHost((void **)&b->pinned, capacity));
    PUNA_CUDA_TRY(cudaMalloc((void **)&b->device, capacity));
    b->capacity = capacity;
    return PUNA_OK;
}

static puna_cuda_step_shape shape_of(const puna_batch *batch) {
    puna_cuda_step_shape shape = {batch->n_tokens, batch->n_runs, batch->n_outputs, FEWEST_PAGES};
    for (int32_t r = 0; r < batch->n_runs; r++)
        while (shape.most_pages < pages_of(&batch->runs[r])) shape.most_pages *= 2;
    return shape;
}

puna_status puna_cuda_send_batch(puna_cuda *cuda, const puna_batch *batch, puna_error *err) {
    const puna_graph *graph = cuda->plan->graph;
    puna_cuda_batch *b = &cuda->batch;
    packer p = {0};
    pack(&p, batch, graph);
    PUNA_TRY(make_room(cuda, p.bytes, err));
    p = (packer){.pinned = b->pinned};
    const places at = pack(&p, batch, graph);

    b->shape = shape_of(batch);
    b->tokens = (const void *)(b->device + at.tokens);
    b->positions = (const void *)(b->device + at.positions);
    b->last_visible = (const void *)(b->device + at.last_visible);
    for (int g = 0; g < graph->n_groups; g++) b->slots[g] = (const void *)(b->device + at.slots[g]);
    b->outputs = (const void *)(b->device + at.outputs);
    b->runs = (puna_cuda_runs){(const void *)(b->device + at.runs), batch->n_runs, batch->n_tokens,
                               (const void *)(b->device + at.page_tables)};
    b->picks = (const void *)(b->device + at.picks);
    return puna_cuda_status(cudaMemcpyAsync(b->device, b->pinned, p.bytes, cudaMemcpyHostToDevice, cuda->queue.stream),
                            err);
}
