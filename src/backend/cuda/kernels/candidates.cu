/* The best logits of a row: first of each slice, then of the slices' best. */
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int THREADS = 256, SLICE = PUNA_CUDA_SLICE_LOGITS;

/* A higher key has a higher value, or an equal one and a lower index. No key is zero. */
DEVICE uint64_t rank_key(float value, int index) { return (uint64_t)order_of(value) << 32 | ~(uint32_t)index; }
DEVICE int key_index(uint64_t key) { return (int)~(uint32_t)key; }
DEVICE float key_value(uint64_t key) { return value_of(key >> 32); }

/* Calls put(rank, key) for the `count` highest of the n keys that are not zero, and returns how many those are. The
 * count'th best of the threads' own best keys is a floor that few keys pass, and those are ranked by counting. */
template <int MOST_KEYS, class Get, class Put> DEVICE int select_best(int n, int count, Get get, Put put) {
    __shared__ uint64_t own_best[THREADS], passed[PUNA_MAX_CANDIDATES * MOST_KEYS / THREADS], floor_key;
    __shared__ int n_passed;
    uint64_t best = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < n; i += THREADS) best = max(best, get(i));
    own_best[threadIdx.x] = best;
    if (threadIdx.x == 0) floor_key = 1, n_passed = 0;
    __syncthreads();

    const auto rank_among = [](const uint64_t *keys, int n_keys, uint64_t key) {
        int higher = 0;
#pragma unroll 8
        for (int i = 0; i < n_keys; i++) higher += keys[i] > key;
        return higher;
    };
    if (best && rank_among(own_best, min(n, THREADS), best) == count - 1) floor_key = best;
    __syncthreads();
    if (best >= floor_key)
        for (int i = threadIdx.x; i < n; i += THREADS)
            if (const uint64_t key = get(i); key >= floor_key) passed[atomicAdd(&n_passed, 1)] = key;
    __syncthreads();
    for (int i = threadIdx.x; i < n_passed; i += THREADS)
        if (const int rank = rank_among(passed, n_passed, passed[i]); rank < count) put(rank, passed[i]);
    __syncthreads();
    return min(n_passed, count);
}

DEVICE void load_adjusted(const puna_cuda_candidates_args &args, const puna_packed_pick &pick, int first,
                          float *logits) {
    const float *row = args.logits + (size_t)blockIdx.x * args.width;
#pragma unroll
    for (int j = 0; j < SLICE / THREADS; j++) {
        const int i = j * THREADS + threadIdx.x;
        logits[i] = first + i < pick.n_tokens ? row[first + i] : -INFINITY;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < pick.n_adjustments; i += THREADS) {
        const puna_adjustment change = ((const puna_adjustment *)(args.base + pick.adjustments))[i];
        if (change.token < first || change.token >= min(first + SLICE, pick.n_tokens)) continue;
        float &logit = logits[change.token - first];
        logit = __fadd_rn(logit > 0 ? logit / change.repeat : logit * change.repeat, change.bias);
    }
    __syncthreads();
    const uint32_t *allowed = (const uint32_t *)(args.base + pick.allowed);
    for (int i = threadIdx.x; i < min(SLICE, pick.n_tokens - first); i += THREADS)
        if (isnan(logits[i]) || (pick.has_mask && !(allowed[(first + i) / 32] >> i % 32 & 1))) logits[i] = -INFINITY;
}

__global__ void __launch_bounds__(THREADS) slice_kernel(puna_cuda_candidates_args args) {
    __shared__ float logits[SLICE], highest;
    admit_next();
    const puna_packed_pick pick = args.picks[blockIdx.x];
    const int first = blockIdx.y * SLICE;
    puna_cuda_slice_best &out = args.slices[blockIdx.x * gridDim.y + blockIdx.y];
    await_inputs();
    if (pick.count == 0) return;
    load_adjusted(args, pick, first, logits);

    const int found = select_best<SLICE>(
        SLICE, pick.count, [&](int i) { return logits[i] > -INFINITY ? rank_key(logits[i], first + i) : 0; },
        [&](int rank, uint64_t key) {
            out.keys[rank] = key;
            if (rank == 0) highest = key_value(key);
        });
    if (threadIdx.x >= found && threadIdx.x < pick.count) out.keys[threadIdx.x] = 0;
    if (!pick.want_log_sum) return;
    float sum[1] = {};
    for (int i = threadIdx.x; i < SLICE && found; i += THREADS) sum[0] += expf(logits[i] - highest);
    block_sums(sum);
    if (threadIdx.x == 0) out.highest = found ? highest : -INFINITY, out.sum = sum[0];
}

__global__ void __launch_bounds__(THREADS) merge_kernel(puna_cuda_candidates_args args, int n_slices) {
    __shared__ uint64_t top[PUNA_MAX_CANDIDATES];
    const puna_packed_pick pick = args.picks[blockIdx.x];
    const puna_cuda_slice_best *slices = args.slices + blockIdx.x * n_slices;
    await_inputs();
    const int found = select_best<PUNA_CUDA_MAX_SLICES * PUNA_MAX_CANDIDATES>(
        n_slices * pick.count, pick.count, [&](int i) { return slices[i % n_slices].keys[i / n_slices]; },
        [&](int rank, uint64_t key) { top[rank] = key; });

    float log_sum = 0;
    if (pick.want_log_sum && pick.count) log_sum = found ? key_value(top[0]) : -INFINITY;
    if (pick.want_log_sum && found && !isinf(log_sum)) {
        float sum[1] = {threadIdx.x < n_slices ? slices[threadIdx.x].sum * expf(slices[threadIdx.x].highest - log_sum)
                                               : 0};
        block_sums(sum);
        log_sum += logf(sum[0]);
    }
    puna_candidates &out = args.picked[blockIdx.x];
    if (threadIdx.x < found) out.top[threadIdx.x] = {key_index(top[threadIdx.x]), key_value(top[threadIdx.x])};
    if (threadIdx.x == 0) out.count = found, out.log_sum = log_sum;
}

} // namespace

void puna_cuda_candidates(puna_cuda_queue *queue, const puna_cuda_candidates_args *args) {
    const int slices = ceil_div(args->width, SLICE);
    launch(queue, slice_kernel, {dim3(args->rows, slices), THREADS}, *args);
    launch(queue, merge_kernel, {dim3(args->rows), THREADS}, *args, slices);
}
