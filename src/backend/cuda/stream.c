/* Weights that stay in host memory, and pass through one slot on the device as a prompt needs them. */
#include <stdlib.h>

#include "backend/cuda/program.h"
#include "base/system.h"

/* Pinning must take in nothing else that is ever copied, which would then be read-only or only partly pinned. So a
 * range spans no more than the padding between tensors, and is too large to share pages with the heap. */
enum { PADDING = 32, SMALLEST_RANGE = 33 << 20 };

/* Reading a tensor again for each prompt would take longer than sending it, above all if it has to be converted. */
static puna_status hold(puna_cuda *cuda, puna_cuda_load *load, puna_error *err) {
    const puna_tensor *tensor = load->tensor;
    load->held = tensor->mapped_gap ? NULL : tensor->mapped;
    if (load->held) return PUNA_OK;
    uint8_t *bytes = puna_arena_alloc(&cuda->held, puna_tensor_bytes(tensor), 1);
    if (!bytes) return puna_fail_memory(err);
    load->held = bytes;
    return tensor->read(tensor, (puna_slice){.rows = tensor->rows * tensor->count, .cols = tensor->cols}, bytes, err);
}

static int by_address(const void *left, const void *right) {
    const uintptr_t a = (uintptr_t)((const puna_cuda_range *)left)->begin,
                    b = (uintptr_t)((const puna_cuda_range *)right)->begin;
    return (a > b) - (a < b);
}

/* Where the driver declines, threads copy the bytes to pinned buffers instead. */
static void pin(puna_cuda *cuda, puna_cuda_range range, puna_cuda_load *loads, size_t n_loads) {
    if (range.end - range.begin < SMALLEST_RANGE) return;
    if (cudaHostRegister((void *)range.begin, (size_t)(range.end - range.begin), cudaHostRegisterReadOnly) !=
        cudaSuccess)
        return;
    cuda->pinned[cuda->n_pinned++] = range;
    for (size_t i = 0; i < n_loads; i++)
        loads[i].is_pinned |= loads[i].held >= range.begin && loads[i].held < range.end;
}

puna_status puna_cuda_hold_streamed(puna_cuda *cuda, puna_cuda_load *loads, size_t n_loads, puna_error *err) {
    puna_cuda_range *ranges = cuda->pinned = puna_malloc(n_loads, sizeof *ranges);
    if (!ranges) return puna_fail_memory(err);
    uint64_t bytes = 0;
    for (size_t i = 0; i < n_loads; i++) {
        PUNA_TRY(hold(cuda, &loads[i], err));
        ranges[i] = (puna_cuda_range){loads[i].held, loads[i].held + puna_tensor_bytes(loads[i].tensor)};
        bytes += puna_tensor_bytes(loads[i].tensor);
    }
    /* The system cannot reclaim pinned pages, and the CPU has yet to make its own copy of these weights. */
    if (!n_loads || 3 * bytes > puna_host_memory().available) return PUNA_OK;
    qsort(ranges, n_loads, sizeof *ranges, by_address);
    for (size_t i = 0; i < n_loads;) {
        puna_cuda_range range = ranges[i++];
        for (; i < n_loads && (uintptr_t)ranges[i].begin < (uintptr_t)range.end + PADDING; i++)
            range.end = PUNA_MAX(range.end, ranges[i].end);
        pin(cuda, range, loads, n_loads);
    }
    return PUNA_OK;
}

void puna_cuda_drop_streamed(puna_cuda *cuda) {
    for (size_t i = 0; i < cuda->n_pinned; i++) cudaHostUnregister((void *)cuda->pinned[i].begin);
    puna_free(cuda->pinned);
    puna_arena_free(&cuda->held);
}

puna_status puna_cuda_stream_in(puna_cuda *cuda, size_t op, puna_error *err) {
    return puna_cuda_upload(cuda->uploader, cuda->loads + cuda->ops[op].first_load, cuda->ops[op].n_loads,
                            cuda->slot_vacant, &cuda->queue, NULL, err);
}

void puna_cuda_release_slot(puna_cuda *cuda) {
    puna_cuda_note(&cuda->queue, cudaMemsetAsync(cuda->stream_slot, 0, cuda->slot_bytes, cuda->queue.stream));
    puna_cuda_note(&cuda->queue, cudaEventRecord(cuda->slot_vacant, cuda->queue.stream));
}
