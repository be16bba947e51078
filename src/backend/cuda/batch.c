/* Packs a step's batch, and sends it in one copy. */
#include "backend/cuda/program.h"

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

puna_status puna_cuda_send_batch(puna_cuda *cuda, const puna_batch *batch, puna_error *err) {
    const puna_graph *graph = cuda->plan->graph;
    puna_cuda_batch *b = &cuda->batch;
    PUNA_TRY(make_room(cuda, puna_pack_batch(batch, graph, NULL).bytes, err));
    const puna_packed_batch at = puna_pack_batch(batch, graph, b->pinned);

    b->shape = at.shape;
    b->tokens = (const void *)(b->device + at.tokens);
    b->positions = (const void *)(b->device + at.positions);
    b->last_visible = (const void *)(b->device + at.last_visible);
    for (int g = 0; g < graph->n_groups; g++) b->slots[g] = (const void *)(b->device + at.slots[g]);
    b->outputs = (const void *)(b->device + at.outputs);
    b->runs = (puna_cuda_runs){(const void *)(b->device + at.runs), batch->n_runs, batch->n_tokens,
                               (const void *)(b->device + at.page_tables)};
    b->picks = (const void *)(b->device + at.picks);
    return puna_cuda_status(cudaMemcpyAsync(b->device, b->pinned, at.bytes, cudaMemcpyHostToDevice, cuda->queue.stream),
                            err);
}
