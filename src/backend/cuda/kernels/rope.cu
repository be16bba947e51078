/* Rotating queries and keys, and storing keys and values. */
#include "backend/cuda/kernels/rope.cuh"

namespace {

constexpr int WARPS = 8;

/* A block takes heads of one token, a warp one at a time. */
__global__ void __launch_bounds__(WARPS *WARP) rope_store_kernel(const __grid_constant__ puna_cuda_rope_args args) {
    __shared__ float2 turns[PUNA_CUDA_MAX_HEAD_SIZE / 2], heads[WARPS][PUNA_CUDA_MAX_HEAD_SIZE / 2];
    admit_next();
    const size_t token = blockIdx.x;
    const int size = args.cache.head_size, kv_heads = args.cache.kv_heads, all_heads = args.heads + 2 * kv_heads;
    const int warp = warp_id(), slot = args.slots[token];
    find_turns(args.rope, args.positions[token], turns);
    __syncthreads();
    await_inputs();

    float *head = (float *)heads[warp];
    for (int h = blockIdx.y * WARPS + warp; h < all_heads; h += gridDim.y * WARPS) {
        const float2 *in = (const float2 *)(args.qkv + (token * all_heads + h) * size);
#pragma unroll
        for (int i = 0; i < PUNA_CUDA_MAX_HEAD_SIZE / 2; i += WARP)
            if (i + lane_id() < size / 2) heads[warp][i + lane_id()] = in[i + lane_id()];
        sync_warp();
        const bool query = h < args.heads, value = h >= args.heads + kv_heads;
        if (!value) {
            norm_head(head, size, query ? args.q_norm : args.k_norm);
            rotate_head(head, args.rope, turns);
        }
        float2 *q = (float2 *)(args.q + (token * args.heads + h) * size);
        if (query)
            for (int i = lane_id(); i < size / 2; i += WARP) q[i] = heads[warp][i];
        else
            store_in_cache(args.cache, slot, h - args.heads - (value ? kv_heads : 0), value, head);
        sync_warp();
    }
}

} // namespace

void puna_cuda_rope_store(puna_cuda_queue *queue, const puna_cuda_rope_args *args) {
    const int most = ceil_div(args->heads + 2 * args->cache.kv_heads, WARPS);
    const dim3 blocks(args->tokens, min(most, ceil_div(8 * queue->processors, args->tokens)));
    launch(queue, rope_store_kernel, {blocks, WARPS * WARP}, *args);
}
