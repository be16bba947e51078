/* Choosing experts, and grouping tokens by expert. */
#include "backend/cuda/kernels/route.cuh"

namespace {

/* A warp takes a token. */
template <int PER_LANE> __global__ void route_kernel(puna_cuda_route_args args) {
    admit_next();
    await_inputs();
    const size_t token = blockIdx.x;
    const auto logit = [&](int i) { return args.logits[token * args.experts + i * WARP + lane_id()]; };
    const Choice choice = choose_experts<PER_LANE>(args.experts, args.used, args.normalize, logit);
    if (lane_id() >= args.used) return;
    float *routes = args.routes + token * 2 * args.used;
    routes[lane_id()] = choice.expert;
    routes[args.used + lane_id()] = choice.weight;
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

} // namespace

void puna_cuda_route(puna_cuda_queue *queue, const puna_cuda_route_args *args) {
    const auto kernel = args->experts <= 4 * WARP ? route_kernel<4> : route_kernel<PUNA_MAX_EXPERTS / WARP>;
    launch(queue, kernel, {dim3(args->tokens), WARP}, *args);
}

void puna_cuda_group_by_expert(puna_cuda_queue *queue, const puna_cuda_grouping *grouping) {
    const int threads = min(PUNA_MAX_EXPERTS, max(grouping->experts, grouping->tokens * grouping->used));
    launch(queue, group_kernel, {dim3(1), dim3(PUNA_ROUND_UP(threads, WARP))}, *grouping);
}
