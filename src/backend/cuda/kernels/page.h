/* The inside of a cache page, for host and device.
 *
 * A page holds, for each KV head, its keys and then its values. Either is one panel for every 64 elements of a head:
 * the very bytes that tensor cores read from shared memory. Q8_0 keeps bytes in the same order, and its scales after
 * them. A page never holds NaN or infinity, so a masked value adds exactly nothing. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

#ifdef __CUDACC__
#define PUNA_CUDA_INLINE __host__ __device__ inline
#else
#define PUNA_CUDA_INLINE static inline
#endif

enum { PUNA_CUDA_PANEL_COLS = 64, PUNA_CUDA_PAGE_PANEL = PUNA_PAGE_TOKENS * PUNA_CUDA_PANEL_COLS };

/* A panel's row is eight pieces of eight elements, permuted so that eight rows spread over all memory banks. */
PUNA_CUDA_INLINE int puna_cuda_swizzle(int row, int col) { return col ^ (row & 7) << 3; }

PUNA_CUDA_INLINE int puna_cuda_head_panels(int head_size) { return PUNA_CEIL_DIV(head_size, PUNA_CUDA_PANEL_COLS); }

/* The floats of one head's result over some of the pages. */
PUNA_CUDA_INLINE int puna_cuda_partial_floats(int head_size) {
    return PUNA_ROUND_UP(head_size, PUNA_CUDA_PANEL_COLS) + 4;
}

PUNA_CUDA_INLINE int puna_cuda_element_index(int slot, int element) {
    return element / PUNA_CUDA_PANEL_COLS * PUNA_CUDA_PAGE_PANEL + slot * PUNA_CUDA_PANEL_COLS +
           puna_cuda_swizzle(slot, element % PUNA_CUDA_PANEL_COLS);
}

PUNA_CUDA_INLINE int puna_cuda_scale_index(int slot, int element) {
    return (element / PUNA_CUDA_PANEL_COLS * PUNA_PAGE_TOKENS + slot) * 2 + element / 32 % 2;
}

PUNA_CUDA_INLINE size_t puna_cuda_scales_offset(int head_size) {
    return (size_t)puna_cuda_head_panels(head_size) * PUNA_CUDA_PAGE_PANEL;
}

/* Of one head's keys, or its values. */
PUNA_CUDA_INLINE size_t puna_cuda_side_bytes(int head_size, bool q8) {
    const size_t elements = puna_cuda_scales_offset(head_size);
    return q8 ? elements + elements / 32 * 2 : elements * 2;
}

PUNA_CUDA_INLINE size_t puna_cuda_head_bytes(const puna_cuda_cache *cache) {
    return puna_cuda_side_bytes(cache->head_size, cache->q8_keys) +
           puna_cuda_side_bytes(cache->head_size, cache->q8_values);
}

PUNA_CUDA_INLINE size_t puna_cuda_side_offset(const puna_cuda_cache *cache, int page, int head, bool values) {
    return ((size_t)page * (size_t)cache->kv_heads + (size_t)head) * puna_cuda_head_bytes(cache) +
           (values ? puna_cuda_side_bytes(cache->head_size, cache->q8_keys) : 0);
}
