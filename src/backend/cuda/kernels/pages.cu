/* Converts pages to and from their canonical form. */
#include "backend/cuda/kernels/sides.cuh"

namespace {

template <bool INWARDS> struct Mover {
    const Side side;
    uint8_t *canonical; /* the next to be moved */

    template <class T> DEVICE void move(T &own) {
        if constexpr (INWARDS) own = *(T *)canonical;
        if constexpr (!INWARDS) *(T *)canonical = own;
        canonical += sizeof own;
    }

    /* Slots that were never written may come with NaN. */
    DEVICE void move_finite(half &own) {
        move(own);
        if (INWARDS && (__hisnan(own) || __hisinf(own))) own = 0.0f;
    }

    DEVICE void move_elements(int row, int first_col, int count) {
        for (int col = first_col; col < first_col + count; col++) {
            const int index = 8 * piece_index(row, col) + col % 8;
            if (side.type == PUNA_F32) move(((uint32_t *)side.bytes)[index]);
            if (side.type == PUNA_BF16) move(((uint16_t *)side.bytes)[index]);
            if (side.type == PUNA_F16) move_finite(((half *)side.bytes)[index]);
            if (side.type == PUNA_Q8_0) move(side.bytes[index]);
        }
    }

    /* Where a piece keeps the bits of its element i, if it has `each` of them. */
    static DEVICE int shift_of(int i, int each) { return (i % 2 * 4 + i / 2) * each; }

    DEVICE void move_codes(int row, int first_col) {
        uint32_t *words = (uint32_t *)side.bytes;
        const auto piece = [&](int i) { return piece_index(row, first_col + 8 * i); };
        for (int p = 0; side.row_bytes().fifths && p < 4; p++) {
            uint8_t &own = side.fifths()[piece(p)], moved = 0;
            for (int i = 0; i < 8; i++)
                moved |= INWARDS ? (*canonical >> i & 1) << shift_of(i, 1) : (own >> shift_of(i, 1) & 1) << i;
            (INWARDS ? own : *canonical) = moved;
            canonical++;
        }
        for (int p = 0; p < 2; p++) {
            uint32_t &low = words[piece(p)], &high = words[piece(p + 2)];
            if (INWARDS) low = high = 0;
            for (int i = 0; i < 8; i++, canonical++) {
                const int shift = shift_of(i, 4);
                if (INWARDS) low |= (*canonical & 15u) << shift, high |= (uint32_t)(*canonical >> 4) << shift;
                if (!INWARDS) *canonical = (low >> shift & 15) | (high >> shift & 15) << 4;
            }
        }
    }

    DEVICE void move_block(int row, int col, int count) {
        const puna_cuda_row_bytes has = side.row_bytes();
        if (has.scales) move_finite(side.scales()[block_index(row, col)]);
        if (has.offsets) move_finite(side.offsets()[block_index(row, col)]);
        has.elements < PUNA_CUDA_PANEL_COLS ? move_codes(row, col) : move_elements(row, col, count);
    }
};

DEVICE size_t canonical_bytes(puna_type type, size_t elements) {
    const puna_cuda_row_bytes row = puna_cuda_row_bytes_of(type);
    return elements * (row.elements + row.scales + row.offsets + row.fifths) / PUNA_CUDA_PANEL_COLS;
}

/* A block takes one side of a head, and a thread 32 elements of a slot. */
template <bool INWARDS>
__global__ void convert_kernel(const __grid_constant__ puna_cuda_cache cache, int page, uint8_t *canonical) {
    await_inputs();
    const int head = blockIdx.y, slot = threadIdx.x, first = blockIdx.x * CACHE_BLOCK;
    const Side side = side_of(cache, page, head, blockIdx.z);
    const size_t width = (size_t)cache.kv_heads * cache.head_size;
    canonical += blockIdx.z * canonical_bytes(cache.types[0], cache.slots * width) +
                 canonical_bytes(side.type, slot * width + head * cache.head_size + first);
    Mover<INWARDS>{side, canonical}.move_block(first / PUNA_CUDA_PANEL_COLS * cache.slots + slot,
                                               first % PUNA_CUDA_PANEL_COLS, min(CACHE_BLOCK, cache.head_size - first));
}

} // namespace

void puna_cuda_convert_page(puna_cuda_queue *queue, const puna_cuda_cache *cache, int page, uint8_t *canonical,
                            bool inwards) {
    const dim3 blocks(ceil_div(cache->head_size, CACHE_BLOCK), cache->kv_heads, puna_cuda_is_latent(cache) ? 1 : 2);
    launch(queue, inwards ? convert_kernel<true> : convert_kernel<false>, {blocks, dim3(cache->slots)}, *cache, page,
           canonical);
}
