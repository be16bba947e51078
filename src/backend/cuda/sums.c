#include "backend/cuda/sums.h"

PUNA_API extern const puna_collectives *const puna_collectives_module[];

const puna_collectives *const puna_collectives_module[] = {&puna_cuda_nccl, &puna_cuda_copies, NULL};

puna_status puna_cuda_find_summand(const puna_cuda *cuda, puna_value value, bool contributes, puna_cuda_summand *out,
                                   puna_error *err) {
    const puna_graph *graph = cuda->plan->graph;
    out->floats = puna_cuda_scratch(cuda, value);
    out->count = puna_value_rows(graph, value, cuda->host_batch) * graph->shapes[value].width;
    if (!contributes) PUNA_CUDA_TRY(cudaMemsetAsync(out->floats, 0, out->count * sizeof(float), cuda->queue.stream));
    return PUNA_OK;
}
