/* Launching, reducing and converting. */
#pragma once

#include <math.h>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/vendor.cuh"

template <class T> __host__ __device__ constexpr T ceil_div(T n, T step) { return (n + step - 1) / step; }

/* ---- Launching ---- */

struct Grid {
    dim3 blocks, threads;
    size_t shared_bytes = 0;
    bool all_at_once = false; /* the blocks wait for each other */
};

template <class... Parameters, class... Arguments>
static void launch(puna_cuda_queue *queue, void (*kernel)(Parameters...), Grid grid, const Arguments &...arguments) {
    if (queue->error == cudaSuccess && grid.shared_bytes > 32 << 10)
        queue->error =
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)queue->shared_bytes);
    if (queue->error != cudaSuccess) return;
    cudaLaunchAttribute attributes[3] = {};
    /* Kernels only share a processor if they agree on how much of its L1 cache is shared memory. */
    attributes[0].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[0].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
    attributes[1].id = cudaLaunchAttributeCooperative;
    attributes[1].val.cooperative = grid.all_at_once;
    attributes[2].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[2].val.programmaticStreamSerializationAllowed = 1;
    const unsigned n_attributes = queue->overlap ? 3 : 2;
    const cudaLaunchConfig_t config = {grid.blocks,   grid.threads, grid.shared_bytes,
                                       queue->stream, attributes,   n_attributes};
    queue->error = cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* All of a kernel's shared memory, if it asks for any at launch. */
extern __shared__ __align__(1024) uint8_t launch_shared[];

/* Hands out offsets in that memory. */
struct Layout {
    int alignment, bytes = 0;

    int take(size_t size) {
        const int offset = bytes;
        bytes += PUNA_ROUND_UP((int)size, alignment);
        return offset;
    }
};

/* ---- Reducing. The order is fixed, so results repeat ---- */

template <int LANES = WARP> DEVICE float lanes_sum(float value) {
#pragma unroll
    for (int bits = LANES / 2; bits; bits /= 2) value += from_partner(value, bits);
    return value;
}

template <int LANES = WARP> DEVICE float lanes_max(float value) {
#pragma unroll
    for (int bits = LANES / 2; bits; bits /= 2) value = fmaxf(value, from_partner(value, bits));
    return value;
}

/* Replaces each value by its sum over the block. */
template <int COUNT> DEVICE void block_sums(float (&values)[COUNT]) {
    __shared__ float by_warp[COUNT][WARP];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < COUNT; i++) by_warp[i][threadIdx.x / WARP] = lanes_sum(values[i]);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < COUNT; i++) values[i] = lanes_sum(lane_id() < blockDim.x / WARP ? by_warp[i][lane_id()] : 0);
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

/* Orders like the value, with NaN lowest and -0 equal to +0. */
DEVICE uint32_t order_of(float value) {
    const uint32_t bits = __float_as_uint(value + 0.0f);
    return isnan(value) ? 0 : bits >> 31 ? ~bits : bits | 1u << 31;
}

DEVICE float value_of(uint32_t order) { return __uint_as_float(order >> 31 ? order ^ 1u << 31 : ~order); }

/* ---- Rows ---- */

/* Columns `col` and the next, or zero for those past the end. */
DEVICE float2 load_pair(const float *row, int col, int width) {
    if (width % 2 == 0) return col < width ? *(const float2 *)(row + col) : float2{};
    return {col < width ? row[col] : 0, col + 1 < width ? row[col + 1] : 0};
}

DEVICE void store_pair(float *row, int col, int width, float2 pair) {
    if (col >= width) return;
    if (width % 2 == 0) return void(*(float2 *)(row + col) = pair);
    row[col] = pair.x;
    if (col + 1 < width) row[col + 1] = pair.y;
}

/* Four pairs of one row of sums, with the loads of eight terms in flight at once. */
DEVICE void add_terms(const puna_cuda_terms &terms, int row, int width, const int (&cols)[4], float2 (&sums)[4]) {
    constexpr int BATCH = 8;
    float2 residual[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        residual[i] = terms.residual ? load_pair(terms.residual + (size_t)row * width, cols[i], width) : float2{};
        sums[i] = terms.bias ? load_pair(terms.bias, cols[i], width) : float2{};
    }
    for (int first = 0; first < terms.count; first += BATCH) {
        float2 loaded[BATCH][4];
        float weights[BATCH];
        int indices[BATCH];
#pragma unroll
        for (int j = 0; j < BATCH; j++) {
            const int term = min(first + j, terms.count - 1);
            indices[j] = terms.slots ? terms.slots[row * terms.count + term] : term * terms.n_rows + row;
            weights[j] = terms.weights[terms.slots ? (2 * row + 1) * terms.count + term : row];
        }
#pragma unroll
        for (int j = 0; j < BATCH * 4; j++) {
            const float2 *term = (const float2 *)(terms.rows + (size_t)indices[j / 4] * terms.stride);
            loaded[j / 4][j % 4] =
                first + j / 4 < terms.count && cols[j % 4] < width ? term[cols[j % 4] / 2] : float2{};
        }
#pragma unroll
        for (int j = 0; j < BATCH * 4; j++) {
            sums[j % 4].x += weights[j / 4] * loaded[j / 4][j % 4].x;
            sums[j % 4].y += weights[j / 4] * loaded[j / 4][j % 4].y;
        }
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        sums[i] = {sums[i].x + residual[i].x, cols[i] + 1 < width ? sums[i].y + residual[i].y : 0};
}

struct Activation {
    puna_activation act;
    float limit;

    DEVICE explicit Activation(puna_activation act, float limit = 0) : act(act), limit(limit) {}
    DEVICE explicit Activation(puna_cuda_gating gating) : Activation(gating.act, gating.limit) {}

    /* Gives `use` the function, unless it is the identity, so that a loop over many values need not choose again. */
    template <class Use> DEVICE void with_function(Use use) const {
        if (act == PUNA_ACT_NONE) return;
        if (act == PUNA_ACT_GELU) return use([](float x) { return x / 2 * (1 + erff(x * (float)M_SQRT1_2)); });
        if (act == PUNA_ACT_RELU || act == PUNA_ACT_RELU_SQUARED)
            return use([squared = act != PUNA_ACT_RELU](float x) { return x < 0 ? 0 : squared ? x * x : x; });
        /* The others are (slope * x + height) * sigmoid(x * (linear + cubic * x * x)) + floor. */
        const bool is_gelu = act == PUNA_ACT_GELU_TANH, is_tanh = act == PUNA_ACT_TANH;
        const float linear = -(float)M_LOG2E * (is_gelu                   ? 1.5957691216f
                                                : is_tanh                 ? 2
                                                : act == PUNA_ACT_GPT_OSS ? 1.702f
                                                                          : 1);
        const float cubic = is_gelu ? linear * 0.044715f : 0, height = is_tanh ? 2 : act == PUNA_ACT_SIGMOID;
        const float slope = height == 0, floor = -is_tanh;
        use([=](float x) {
            return __fdividef(slope * x + height, 1 + fast_exp2(x * (linear + cubic * x * x))) + floor;
        });
    }

    DEVICE float operator()(float x) const {
        with_function([&](auto function) { x = function(x); });
        return x;
    }

    /* What becomes of a gate and its partner before the activation. A NaN stays. */
    DEVICE bool alters_pairs() const { return limit > 0 || act == PUNA_ACT_GPT_OSS; }
    DEVICE float2 altered(float2 pair) const {
        const float most = limit > 0 ? limit : INFINITY;
        return {pair.x > most ? most : pair.x,
                (fabsf(pair.y) > most ? copysignf(most, pair.y) : pair.y) + (act == PUNA_ACT_GPT_OSS)};
    }

    DEVICE float gate(float2 pair) const {
        if (alters_pairs()) pair = altered(pair);
        return (*this)(pair.x) * pair.y;
    }
};

DEVICE float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }
DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* ---- F16 ---- */

constexpr float LARGEST_HALF = 65504;
/* Rows are scaled so that this bounds their elements. */
constexpr float SCALED_BOUND = 32768;

DEVICE half2 as_halves(uint32_t bits) { return *reinterpret_cast<const half2 *>(&bits); }
DEVICE uint32_t as_bits(half2 halves) { return *reinterpret_cast<const uint32_t *>(&halves); }
DEVICE uint32_t pack_halves(float low, float high) { return as_bits(__floats2half2_rn(low, high)); }
/* NaN becomes finite too. */
DEVICE float clamp_to(float value, float limit) { return fminf(fmaxf(value, -limit), limit); }

/* What 1 stands for in a scaled row whose elements are within `bound`. */
DEVICE float unit_for(float bound) { return fmaxf(bound / SCALED_BOUND, 1e-35f); }

/* The F16 with these bits is 1024, and its last place is worth 1: setting low bits adds an integer. */
constexpr uint32_t BOTH_1024 = 0x64006400;

/* Bytes 2 * pair and the next, less `zero`. */
DEVICE half2 bytes_as_halves(uint32_t bytes, int pair, float zero) {
    return __hsub2(as_halves(__byte_perm(bytes, BOTH_1024, pair ? 0x5352 : 0x5150)), __float2half2_rn(1024 + zero));
}

/* Bytes `which` and the next but one, less `zero`. */
DEVICE half2 spread_bytes(uint32_t bytes, int which, float zero) {
    return __hsub2(as_halves(__byte_perm(bytes, BOTH_1024, which ? 0x5351 : 0x5250)), __float2half2_rn(1024 + zero));
}

/* ---- Panels of activations ---- */

/* In a tile, lane 4g + t multiplies columns 32t to 32t + 31, so that it needs one scale per row of weights. Panels
 * therefore order a tile's columns by pair, and then by t. */
DEVICE int place_of_column(int col) { return (col & ~127) | (col & 30) << 2 | (col >> 4 & 6) | (col & 1); }
DEVICE int column_at_place(int place) { return (place & ~127) | (place & 6) << 4 | (place >> 2 & 30) | (place & 1); }

DEVICE uint16_t *panel_element(const puna_cuda_panels &panels, int slot, int place) {
    const size_t row = (size_t)(place / PUNA_CUDA_PANEL_COLS) * panels.slots + slot;
    return panels.halves + row * PUNA_CUDA_PANEL_COLS + puna_cuda_swizzle(slot, place % PUNA_CUDA_PANEL_COLS);
}
