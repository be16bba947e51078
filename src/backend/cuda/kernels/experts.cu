/* Choosing experts, and grouping tokens by expert. */
#include "backend/cuda/kernels/route.cuh"

namespace {

DEVICE void store_choice(const puna_cuda_operands &io, int used, Choice choice) {
    if (lane_id() >= used) return;
    float *routes = io.out + (size_t)blockIdx.x * io.out_width;
    routes[lane_id()] = choice.expert;
    routes[used + lane_id()] = choice.weight;
}

/* In both kernels, a warp takes a token. */
template <int PER_LANE> __global__ void plain_route_kernel(puna_cuda_operands io, int used, bool normalize) {
    admit_next();
    await_inputs();
    const auto logit = [&](int i) { return io.in[(size_t)blockIdx.x * io.in_width + i * WARP + lane_id()]; };
    store_choice(io, used, choose_experts<PER_LANE>(io.in_width, used, normalize, logit));
}

/* Below the order of any merit, NaN's included. */
constexpr uint32_t TAKEN = 0;

DEVICE uint32_t key_of(float merit) { return max(order_of(merit), TAKEN + 1); }

/* Returns the first of the highest keys, and marks it as taken. */
DEVICE int take_best(uint32_t *keys, int count) {
    uint32_t best = TAKEN, id = 0;
    for (int i = lane_id(); i < count; i += WARP)
        if (keys[i] > best) best = keys[i], id = i;
    const uint32_t highest = warp_max(best);
    id = ~warp_max(best == highest ? ~id : 0);
    if (lane_id() == id % WARP) keys[id] = TAKEN;
    sync_warp();
    return id;
}

DEVICE void exclude_groups(const puna_route_op &op, int experts, uint32_t *keys) {
    __shared__ uint32_t group_keys[PUNA_MAX_EXPERTS];
    const int size = experts / op.groups;
    for (int g = lane_id(); g < op.groups; g += WARP) {
        uint32_t first = TAKEN, second = TAKEN;
        for (int i = 0; i < size; i++) {
            const uint32_t key = keys[g * size + i];
            second = max(second, min(first, key)), first = max(first, key);
        }
        group_keys[g] = op.group_best == 1 ? first : key_of(value_of(first) + value_of(second));
    }
    sync_warp();
    for (int k = 0; k < op.groups_used; k++) take_best(group_keys, op.groups);
    for (int e = lane_id(); e < experts; e += WARP)
        if (group_keys[e / size] != TAKEN) keys[e] = TAKEN;
    sync_warp();
}

__global__ void route_kernel(puna_cuda_operands io, puna_route_op op, bool by_logit) {
    __shared__ float scores[PUNA_MAX_EXPERTS];
    __shared__ uint32_t keys[PUNA_MAX_EXPERTS];
    admit_next();
    await_inputs();
    const int experts = io.in_width, lane = lane_id();
    const float *logits = io.in + (size_t)blockIdx.x * experts;
    float highest = -INFINITY, total = 0;
    if (op.scoring == PUNA_SCORE_SOFTMAX) {
        for (int e = lane; e < experts; e += WARP) highest = fmaxf(highest, logits[e]);
        highest = lanes_max(highest);
        for (int e = lane; e < experts; e += WARP) total += expf(logits[e] - highest);
        total = lanes_sum(total);
    }
#pragma unroll 4
    for (int e = lane; e < experts; e += WARP) {
        const float logit = logits[e];
        scores[e] = op.scoring == PUNA_SCORE_SOFTMAX   ? expf(logit - highest) / total
                    : op.scoring == PUNA_SCORE_SIGMOID ? sigmoid(logit)
                                                       : sqrtf(softplus(logit));
        keys[e] = key_of(by_logit ? logit : scores[e] + (op.selection_bias ? op.selection_bias[e] : 0));
    }
    sync_warp();
    if (op.groups > 1) exclude_groups(op, experts, keys);

    int expert = io.second && lane < op.used ? (int)io.second[(size_t)blockIdx.x * io.second_width + lane] : 0;
    for (int k = 0; !io.second && k < op.used; k++)
        if (const int best = take_best(keys, experts); lane == k) expert = best;
    const float score = lane < op.used ? scores[expert] : 0, chosen = lanes_sum(score) + PUNA_LEAST_SCORES;
    const float scale = op.scale * (op.expert_scales ? op.expert_scales[expert] : 1);
    store_choice(io, op.used, {expert, scale * (op.normalize ? score / chosen : score)});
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

void puna_cuda_route(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_route_op *op) {
    const Grid grid = {dim3(io->rows), WARP};
    if (puna_cuda_routes_plainly(op) && !io->second) {
        const auto kernel =
            io->in_width <= 4 * WARP ? plain_route_kernel<4> : plain_route_kernel<PUNA_MAX_EXPERTS / WARP>;
        return launch(queue, kernel, grid, *io, op->used, op->normalize);
    }
    puna_route_op scaled = *op;
    scaled.scale = puna_scale_of(op->scale);
    launch(queue, route_kernel, grid, *io, scaled, puna_routes_by_logit(op));
}

void puna_cuda_group_by_expert(puna_cuda_queue *queue, const puna_cuda_grouping *grouping) {
    const int threads = min(PUNA_MAX_EXPERTS, max(grouping->experts, grouping->tokens * grouping->used));
    launch(queue, group_kernel, {dim3(1), dim3(PUNA_ROUND_UP(threads, WARP))}, *grouping);
}
