/* Ops on parts of a row: slices, groups of columns, and residual streams. */
#include "backend/cuda/kernels/columns.h"
#include "backend/cuda/kernels/common.cuh"

namespace {

using Operands = puna_cuda_operands;

constexpr int THREADS = 256, PER_THREAD = 4;

/* The block's row of each value. */
struct Rows {
    const float *in, *second, *residual;
    float *out;

    DEVICE explicit Rows(const Operands &io)
        : in(io.in + (size_t)blockIdx.x * io.in_width),
          second(io.second ? io.second + (size_t)blockIdx.x * io.second_width : nullptr),
          residual(io.residual ? io.residual + (size_t)blockIdx.x * io.out_width : nullptr),
          out(io.out + (size_t)blockIdx.x * io.out_width) {}

    DEVICE float before(int col) const { return residual ? residual[col] : 0; }
};

/* Has all of a thread's loads in flight before its first store. */
template <class Compute> DEVICE void each_column(const Operands &io, const Rows &rows, Compute compute) {
    admit_next();
    await_inputs();
    const int first = blockIdx.y * PER_THREAD * THREADS + threadIdx.x;
    float results[PER_THREAD];
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        const int col = min(first + i * THREADS, io.out_width - 1);
        results[i] = compute(col) + rows.before(col);
    }
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
        if (first + i * THREADS < io.out_width) rows.out[first + i * THREADS] = results[i];
}

Grid column_grid(const Operands &io) { return {dim3(io.rows, ceil_div(io.out_width, PER_THREAD * THREADS)), THREADS}; }

__global__ void elementwise_kernel(Operands io, puna_elementwise_op op) {
    const Rows rows(io);
    each_column(io, rows, [&](int col) {
        const int i = col - op.out_first;
        if (op.count && (i < 0 || i >= op.count)) return 0.0f;
        const float factor = rows.second ? rows.second[op.second_first + i] : 1;
        float x = rows.in[op.first + (op.spread > 1 ? i / op.spread : i)];
        if (op.least < op.most) x = x < op.least ? op.least : x > op.most ? op.most : x;
        return op.scale * Activation(op.act)(op.in_scale * x) * factor;
    });
}

__global__ void gather_choices_kernel(Operands io, const int32_t *slots, int used) {
    const int size = io.out_width / used;
    each_column(io, Rows(io), [&](int col) {
        return io.in[(size_t)slots[blockIdx.x * used + col / size] * io.in_width + col % size];
    });
}

/* ---- Norms ---- */

/* A line of the block's threads, a warp or else all of them, takes a group. */
__global__ void norm_groups_kernel(Operands io, puna_norm_op op, puna_norm norm) {
    admit_next();
    if (blockIdx.x + blockIdx.y + threadIdx.x + threadIdx.y == 0 && op.count >= 4)
        prefetch_to_l2(norm.gain, op.count / 4 * 16);
    await_inputs();
    const Rows rows(io);
    const int thread = (blockIdx.y * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    for (int i = thread; i < io.in_width - op.count; i += gridDim.y * THREADS) {
        const int col = i < op.first ? i : i + op.count;
        rows.out[col] = rows.in[col] + rows.before(col);
    }

    const int start = (blockIdx.y * blockDim.y + threadIdx.y) * op.group;
    if (start >= op.count) return;
    const float *__restrict__ x = rows.in + op.first + start;
    const auto mean_of = [&](auto term) {
        float sum[1] = {};
#pragma unroll 4
        for (int i = threadIdx.x; i < op.group; i += blockDim.x) sum[0] += term(x[i]);
        if (blockDim.x == WARP) return lanes_sum(sum[0]) / op.group;
        block_sums(sum);
        return sum[0] / op.group;
    };
    const float mean = norm.kind == PUNA_NORM_LAYER ? mean_of([](float value) { return value; }) : 0;
    const float scale = rsqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + norm.eps);
#pragma unroll 4
    for (int i = threadIdx.x; i < op.group; i += blockDim.x) {
        const int at = start + i;
        rows.out[op.first + at] = (x[i] - mean) * scale * __ldg(norm.gain + at) + (norm.bias ? norm.bias[at] : 0) +
                                  rows.before(op.first + at);
    }
}

/* ---- Streams ---- */

__global__ void mix_streams_kernel(Operands io, puna_mix_streams_op op) {
    const Rows rows(io);
    const int size = io.in_width / op.in_streams;
    each_column(io, rows, [&](int col) {
        const int stream = col / size;
        float sum = 0;
#pragma unroll 4
        for (int i = 0; i < op.in_streams; i++)
            sum += (rows.second ? rows.second[op.first + i * op.out_streams + stream] : 1) *
                   rows.in[(i - stream) * size + col];
        return sum;
    });
}

/* A warp takes a token. Lane 4i + t holds row i of the matrix, in columns t and t + 4. */
__global__ void stream_weights_kernel(Operands io, puna_stream_weights_op op) {
    static_assert(PUNA_MAX_STREAMS == 8);
    admit_next();
    await_inputs();
    const Rows rows(io);
    const int n = op.streams, lane = lane_id();
    const auto scaled = [&](int col) { return op.scales[col] * rows.in[col] + op.bias[col]; };
    if (lane < min(2 * n, io.out_width))
        rows.out[lane] = lane < n ? sigmoid(scaled(lane)) + op.eps : 2 * sigmoid(scaled(lane));
    if (io.out_width == n) return;

    const int first = (2 + lane / 4) * n + lane % 4;
    const bool exists[2] = {lane / 4 < n && lane % 4 < n, lane / 4 < n && lane % 4 + 4 < n};
    float x[2];
    const auto update = [&](auto next) {
        const float both[2] = {next(0), next(1)};
        x[0] = exists[0] ? both[0] : 0, x[1] = exists[1] ? both[1] : 0;
    };
    for (int i = 0; i < 2; i++) x[i] = exists[i] ? scaled(first + 4 * i) : -INFINITY;
    const float highest = lanes_max<4>(fmaxf(x[0], x[1]));
    update([&](int i) { return expf(x[i] - highest); });
    const float total = lanes_sum<4>(x[0] + x[1]);
    update([&](int i) { return x[i] / total + op.eps; });
    for (int round = 0; round < op.rounds; round++) {
        const float row_sum = round ? lanes_sum<4>(x[0] + x[1]) + op.eps : 1;
        update([&](int i) { return x[i] / row_sum; });
        update([&](int i) {
            float column_sum = x[i];
            for (int bits = 4; bits < WARP; bits *= 2) column_sum += from_partner(column_sum, bits);
            return x[i] / (column_sum + op.eps);
        });
    }
    for (int i = 0; i < 2; i++)
        if (exists[i]) rows.out[first + 4 * i] = x[i];
}

} // namespace

void puna_cuda_elementwise(puna_cuda_queue *queue, const Operands *io, const puna_elementwise_op *op) {
    puna_elementwise_op scaled = *op;
    scaled.in_scale = puna_scale_of(op->in_scale), scaled.scale = puna_scale_of(op->scale);
    launch(queue, elementwise_kernel, column_grid(*io), *io, scaled);
}

void puna_cuda_gather_choices(puna_cuda_queue *queue, const Operands *io, const int32_t *slots, int used) {
    launch(queue, gather_choices_kernel, column_grid(*io), *io, slots, used);
}

void puna_cuda_norm_columns(puna_cuda_queue *queue, const Operands *io, const puna_norm_op *op, const puna_norm *norm) {
    const int count = op->count ? op->count : io->in_width, group = op->group ? op->group : count;
    const int line = group <= 2 * THREADS ? WARP : THREADS, lines = THREADS / line;
    launch(queue, norm_groups_kernel, {dim3(io->rows, ceil_div(count / group, lines)), dim3(line, lines)}, *io,
           puna_norm_op{op->first, count, group}, *norm);
}

void puna_cuda_mix_streams(puna_cuda_queue *queue, const Operands *io, const puna_mix_streams_op *op) {
    launch(queue, mix_streams_kernel, column_grid(*io), *io, *op);
}

void puna_cuda_stream_weights(puna_cuda_queue *queue, const Operands *io, const puna_stream_weights_op *op) {
    launch(queue, stream_weights_kernel, {dim3(io->rows), WARP}, *io, *op);
}
