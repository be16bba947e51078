/* The inside of a cache page, for host and device.
 *
 * A page holds, for each KV head, its keys and then, unless the group is latent, its values. Such a side is one panel
 * for every 64 elements of a head, with a row for each slot. In F16 those are the very bytes that tensor cores read
 * from shared memory. Other types keep their elements in the same order, and then the rows' scales, offsets and fifth
 * bits. A page never holds NaN or infinity, so a masked value adds exactly nothing.
 *
 * A recurrent group's page is the state as its op describes it. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One layer's pages. Arrays are by side: keys, then values. */
typedef struct {
    uint8_t *pages;
    size_t page_bytes;
    int kv_heads, head_size, value_size;
    int slots;
    puna_type types[2];
    int side_bytes[2];
} puna_cuda_cache;

enum {
    PUNA_CUDA_PAGE_PANEL = PUNA_PAGE_TOKENS * PUNA_CUDA_PANEL_COLS,
    PUNA_CUDA_MAX_HEAD_SIZE = 256 /* but in the kernels that say otherwise */
};

PUNA_CUDA_INLINE int puna_cuda_head_panels(int head_size) { return PUNA_CEIL_DIV(head_size, PUNA_CUDA_PANEL_COLS); }

/* The floats of one head's result over some of the pages. */
PUNA_CUDA_INLINE int puna_cuda_partial_floats(int head_size) {
    return PUNA_ROUND_UP(head_size, PUNA_CUDA_PANEL_COLS) + 4;
}

/* The bytes that one row has in each part of a side. */
typedef struct {
    int elements, scales, offsets, fifths;
} puna_cuda_row_bytes;

PUNA_CUDA_INLINE puna_cuda_row_bytes puna_cuda_row_bytes_of(puna_type type) {
    const int bits = type == PUNA_F32 ? 32 : type == PUNA_F16 || type == PUNA_BF16 ? 16 : type == PUNA_Q8_0 ? 8 : 4;
    const puna_cuda_row_bytes bytes = {bits * PUNA_CUDA_PANEL_COLS / 8, bits <= 8 ? 4 : 0,
                                       type == PUNA_Q4_1 || type == PUNA_Q5_1 ? 4 : 0,
                                       type == PUNA_Q5_0 || type == PUNA_Q5_1 ? 8 : 0};
    return bytes;
}

static inline int puna_cuda_side_bytes(int head_size, int slots, puna_type type) {
    const puna_cuda_row_bytes row = puna_cuda_row_bytes_of(type);
    return PUNA_ROUND_UP(
        puna_cuda_head_panels(head_size) * slots * (row.elements + row.scales + row.offsets + row.fifths), 16);
}

PUNA_CUDA_INLINE bool puna_cuda_is_latent(const puna_cuda_cache *cache) { return cache->side_bytes[1] == 0; }

PUNA_CUDA_INLINE bool puna_cuda_is_q8(const puna_cuda_cache *cache, bool values) {
    return (values ? cache->types[1] : cache->types[0]) == PUNA_Q8_0;
}

PUNA_CUDA_INLINE uint8_t *puna_cuda_side_at(const puna_cuda_cache *cache, int page, int head, bool values) {
    const int in_page = head * (cache->side_bytes[0] + cache->side_bytes[1]) + (values ? cache->side_bytes[0] : 0);
    return cache->pages + (size_t)page * cache->page_bytes + in_page;
}

/* Between a page of keys and values, and its canonical form in the device's memory. */
void puna_cuda_convert_page(puna_cuda_queue *queue, const puna_cuda_cache *cache, int page, uint8_t *canonical,
                            bool inwards);

#ifdef __cplusplus
}
#endif
