/* Rotating queries and keys, and storing keys and values. */
#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/rope.cuh"

namespace {

using Args = puna_cuda_rope_args;

constexpr int WARPS = 8;

__host__ __device__ int stored_heads(const Args &args) {
    return args.op.queries_only ? 0 : puna_cuda_is_latent(&args.cache) ? 1 : 2 * args.cache.kv_heads;
}

DEVICE float growth_at(const puna_query_growth &growth, int position) {
    if (growth.strength == 0) return 1;
    return 1 + growth.strength * log1pf((float)(((int64_t)position + growth.offset) / growth.span));
}

/* A block takes heads of one token, a warp one at a time. */
template <int MOST>
__global__ void __launch_bounds__(WARPS *WARP) rope_store_kernel(const __grid_constant__ Args args) {
    __shared__ float2 turns[2][MOST / 2], heads[WARPS][MOST / 2];
    admit_next();
    const puna_rope_store_op &op = args.op;
    const puna_cuda_cache &cache = args.cache;
    const size_t token = blockIdx.x;
    const int size = cache.head_size, warp = warp_id(), slot = args.slots[token];
    const int all_heads = op.heads + (slot < 0 ? 0 : stored_heads(args));
    const float growth = growth_at(op.growth, args.positions[token].axis[0]);
    find_turns(op.rope, args.positions[token], turns[0]);
    if (args.key_lag) find_turns(op.rope, args.positions[token], turns[1], args.key_lag);
    __syncthreads();
    await_inputs();

    float *head = (float *)heads[warp];
    for (int h = blockIdx.y * WARPS + warp; h < all_heads; h += gridDim.y * WARPS) {
        const bool query = h < op.heads, value = h >= op.heads + cache.kv_heads;
        const float *in = !query && puna_cuda_is_latent(&cache) ? args.io.second + token * args.io.second_width
                                                                : args.io.in + token * args.io.in_width + h * size;
#pragma unroll
        for (int i = 0; i < MOST / 2; i += WARP)
            if (i + lane_id() < size / 2) heads[warp][i + lane_id()] = ((const float2 *)in)[i + lane_id()];
        sync_warp();
        if (!value) {
            const float2 *own_turns = turns[!query && args.key_lag];
            if (op.norm_last) rotate_head(head + op.rope.first, op.rope, own_turns);
            norm_head<MOST>(head, query ? size : cache.value_size, query ? op.q_norm : op.k_norm);
            if (!op.norm_last) rotate_head(head + op.rope.first, op.rope, own_turns);
        }
        if (query) {
            float2 *q = (float2 *)(args.io.out + token * args.io.out_width + h * size);
            for (int i = lane_id(); i < size / 2; i += WARP)
                q[i] = {heads[warp][i].x * growth, heads[warp][i].y * growth};
        } else {
            const Side side =
                side_of(cache, slot / PUNA_PAGE_TOKENS, h - op.heads - (value ? cache.kv_heads : 0), value);
#pragma unroll 1
            for (int row = slot % PUNA_PAGE_TOKENS, i = 2 * lane_id(); row < side.rows;
                 row += cache.slots, i += PUNA_CUDA_PANEL_COLS)
                side.store(row, 2 * lane_id(), i < size ? heads[warp][i / 2] : float2{});
        }
        sync_warp();
    }
}

} // namespace

void puna_cuda_rope_store(puna_cuda_queue *queue, const Args *args) {
    const int most = ceil_div(args->op.heads + stored_heads(*args), WARPS);
    const dim3 blocks(args->io.rows, min(most, ceil_div(8 * queue->processors, args->io.rows)));
    const auto kernel = args->cache.head_size <= PUNA_CUDA_MAX_HEAD_SIZE ? rope_store_kernel<PUNA_CUDA_MAX_HEAD_SIZE>
                                                                         : rope_store_kernel<PUNA_MAX_HEAD_SIZE>;
    launch(queue, kernel, {blocks, WARPS * WARP}, *args);
}
