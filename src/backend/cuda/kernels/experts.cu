/* Choosing experts, grouping tokens by expert, and mixing the experts' results. */
#include "backend/cuda/kernels/common.cuh"

namespace {

DEVICE uint64_t warp_max_key(uint64_t key) {
    const unsigned high = warp_max((unsigned)(key >> 32));
    return (uint64_t)high << 32 | warp_max(key >> 32 == high ? (unsigned)key : 0);
}

/* A warp takes a token, and lane i ends with its i'th choice. */
template <int PER_LANE> __global__ void route_kernel(puna_cuda_route_args args) {
    admit_next();
    await_inputs();
    const int token = blockIdx.x, lane = lane_id();
    uint64_t keys[PER_LANE], chosen = 0, last = ~0ull;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
        const int expert = i * WARP + lane;
        keys[i] = expert < args.experts ? rank_key(args.logits[(size_t)token * args.experts + expert], expert) : 0;
    }
    for (int choice = 0; choice < args.used; choice++) {
        uint64_t best = 0;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) best = keys[i] < last ? max(best, keys[i]) : best;
        last = warp_max_key(best);
        if (lane == choice) chosen = last;
    }
    const float highest = key_value(from_lane(chosen, 0));
    float sum = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
        if (keys[i] >= (args.normalize ? last : 1)) sum += expf(key_value(keys[i]) - highest);
    sum = lanes_sum(sum);
    if (lane >= args.used) return;
    float *routes = args.routes + (size_t)token * 2 * args.used;
    routes[lane] = key_index(chosen);
    routes[args.used + lane] = expf(key_value(chosen) - highest) / sum;
}

/* The sum of `value` over the threads before this one, and over all. */
DEVICE int sum_before(int value, int *total) {
    __shared__ int by_warp[WARP];
    int through = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = from_lane(through, lane_id() - distance);
        if (lane_id() >= distance) through += earlier;
    }
    __syncthreads();
    if (lane_id() == WARP - 1) by_warp[threadIdx.x / WARP] = through;
    __syncthreads();
    *total = 0;
    for (int warp = 0; warp < blockDim.x / WARP; warp++) {
        if (warp == threadIdx.x / WARP) through += *total;
        *total += by_warp[warp];
    }
    return through - value;
}

/* One block, with a thread for each expert. The order within an expert's slots varies, but no result depends on it. */
__global__ void __launch_bounds__(PUNA_MAX_EXPERTS) group_kernel(puna_cuda_grouping args) {
    __shared__ int counts[PUNA_MAX_EXPERTS];
    admit_next();
    const int expert = threadIdx.x, choices = args.tokens * args.used;
    const auto expert_of = [&](int choice) { return (int)args.routes[choice + choice / args.used * args.used]; };
    counts[expert] = 0;
    __syncthreads();
    await_inputs();
#pragma unroll 4
    for (int choice = threadIdx.x; choice < choices; choice += blockDim.x) atomicAdd(&counts[expert_of(choice)], 1);
    __syncthreads();

    const int count = counts[expert], spans = ceil_div(count, args.span_slots);
    int all_slots, all_spans;
    const int first_slot = sum_before(PUNA_ROUND_UP(count, 8), &all_slots), first_span = sum_before(spans, &all_spans);
    for (int i = 0; i < spans; i++)
        args.spans[first_span + i] = {expert, first_slot + i * args.span_slots,
                                      min(args.span_slots, count - i * args.span_slots)};
    for (int i = all_spans + threadIdx.x; i < args.n_spans; i += blockDim.x) args.spans[i] = {};
    counts[expert] = first_slot;
    __syncthreads();

    constexpr int BATCH = 8;
    for (int first = threadIdx.x; first < choices; first += BATCH * blockDim.x) {
        int experts[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) experts[i] = expert_of(min(first + i * blockDim.x, choices - 1));
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (first + i * blockDim.x < choices)
                args.slots[first + i * blockDim.x] = atomicAdd(&counts[experts[i]], 1);
    }
}

constexpr int MIX_THREADS = 128, MIX_COLS = 4;

__global__ void mix_kernel(puna_cuda_grouping grouping, const float *by_slot, int width, const float *residual,
                           float *out) {
    admit_next();
    await_inputs();
    const size_t token = blockIdx.x, used = grouping.used;
    const int first = blockIdx.y * MIX_THREADS * MIX_COLS + threadIdx.x, mine = min(lane_id(), grouping.used - 1);
    const int my_slot = grouping.slots[token * used + mine];
    const float my_weight = grouping.routes[(2 * token + 1) * used + mine];
    const auto col = [&](int i) { return min(first + i * MIX_THREADS, width - 1); };
    float sums[MIX_COLS];
#pragma unroll
    for (int i = 0; i < MIX_COLS; i++) sums[i] = residual ? residual[token * width + col(i)] : 0;
#pragma unroll 4
    for (int choice = 0; choice < grouping.used; choice++) {
        const float *row = by_slot + (size_t)from_lane(my_slot, choice) * width, weight = from_lane(my_weight, choice);
#pragma unroll
        for (int i = 0; i < MIX_COLS; i++) sums[i] += weight * row[col(i)];
    }
#pragma unroll
    for (int i = 0; i < MIX_COLS; i++)
        if (first + i * MIX_THREADS < width) out[token * width + col(i)] = sums[i];
}

} // namespace

void puna_cuda_route(puna_cuda_queue *queue, const puna_cuda_route_args *args) {
    const auto kernel = args->experts <= 4 * WARP ? route_kernel<4> : route_kernel<PUNA_MAX_EXPERTS / WARP>;
    launch(queue, kernel, {dim3(args->tokens), WARP}, *args);
}

void puna_cuda_group_by_expert(puna_cuda_queue *queue, const puna_cuda_grouping *grouping) {
    const int threads = min(PUNA_MAX_EXPERTS, max(grouping->experts, grouping->tokens * grouping->used));
    launch(queue, group_kernel, {dim3(1), dim3(PUNA_ROUND_UP(threads, WARP))}, *grouping);
}

void puna_cuda_mix_experts(puna_cuda_queue *queue, const puna_cuda_grouping *grouping, const float *by_slot, int width,
                           const float *residual, float *out) {
    const dim3 blocks(grouping->tokens, ceil_div(width, MIX_THREADS * MIX_COLS));
    launch(queue, mix_kernel, {blocks, MIX_THREADS}, *grouping, by_slot, width, residual, out);
}
