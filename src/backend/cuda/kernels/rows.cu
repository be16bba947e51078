/* Kernels in which a block takes one row: selecting, norming, and converting for the tensor cores. */
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int THREADS = 512;

struct NormedRow {
    const float *data;
    const puna_norm &norm;
    int width;
    float mean = 0, scale = 1;
    float length; /* no less than that of the normed row */

    DEVICE NormedRow(const puna_cuda_rows &rows, int row)
        : data(rows.data + (size_t)row * rows.width), norm(rows.norm), width(rows.width) {
        if (norm.kind == PUNA_NORM_LAYER) {
            float sum[1] = {};
            for (int col = threadIdx.x; col < width; col += blockDim.x) sum[0] += data[col];
            block_sums(sum);
            mean = sum[0] / width;
        }
        float squares[3] = {}; /* of the input, of it times the gain, and of the bias */
#pragma unroll 8
        for (int col = threadIdx.x; col < width; col += blockDim.x) {
            const float x = data[col] - mean, terms[3] = {x, x * gain(col), bias(col)};
            for (int i = 0; i < 3; i++) squares[i] += terms[i] * terms[i];
        }
        block_sums(squares);
        if (norm.kind != PUNA_NORM_NONE) scale = rsqrtf(squares[0] / width + norm.eps);
        length = scale * sqrtf(squares[1]) + sqrtf(squares[2]);
    }

    DEVICE float gain(int col) const { return norm.gain ? norm.gain[col] : 1; }
    DEVICE float bias(int col) const { return norm.bias ? norm.bias[col] : 0; }
    DEVICE float operator[](int col) const {
        return col < width ? (data[col] - mean) * scale * gain(col) + bias(col) : 0;
    }
};

DEVICE void start_row(const puna_cuda_rows &in) {
    admit_next();
    if (in.norm.gain && blockIdx.x == 0 && threadIdx.x == 0) prefetch_to_l2(in.norm.gain, in.width / 4 * 16);
    await_inputs();
}

__global__ void __launch_bounds__(THREADS) norm_kernel(const __grid_constant__ puna_cuda_rows in, float *out) {
    start_row(in);
    const NormedRow row(in, blockIdx.x);
    for (int col = threadIdx.x; col < in.width; col += blockDim.x) out[(size_t)blockIdx.x * in.width + col] = row[col];
}

/* A thread takes eight places of a panel at a time. */
__global__ void __launch_bounds__(THREADS) fill_panels_kernel(const __grid_constant__ puna_cuda_rows in,
                                                              const int32_t *slots, int copies, puna_cuda_panels out) {
    start_row(in);
    const NormedRow row(in, blockIdx.x);
    const float unit = unit_for(row.length), scale = 1 / unit;
    const auto slot = [&](int copy) { return slots ? slots[blockIdx.x * copies + copy] : (int)blockIdx.x; };
    for (int place = 8 * threadIdx.x; place < PUNA_ROUND_UP(in.width, PUNA_CUDA_TILE_COLS); place += 8 * blockDim.x) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int col = column_at_place(place + 2 * i);
            pairs[i] = pack_halves(row[col] * scale, row[col + 1] * scale);
        }
        for (int copy = 0; copy < copies; copy++)
            *(uint4 *)panel_element(out, slot(copy), place) = {pairs[0], pairs[1], pairs[2], pairs[3]};
    }
    if (threadIdx.x < copies) out.units[slot(threadIdx.x)] = unit;
}

__global__ void select_rows_kernel(const float *in, const int32_t *chosen, int width, float *out) {
    admit_next();
    const float *row = in + (size_t)chosen[blockIdx.x] * width;
    const int col = blockIdx.y * blockDim.x + threadIdx.x;
    await_inputs();
    if (col < width) out[(size_t)blockIdx.x * width + col] = row[col];
}

__global__ void gate_rows_kernel(const float *in, int width, puna_activation act, const float *residual, float *out) {
    admit_next();
    await_inputs();
    const size_t row = blockIdx.x;
    for (int col = threadIdx.x; col < width; col += blockDim.x) {
        const float gate = in[2 * row * width + col], up = in[(2 * row + 1) * width + col];
        const float activated = act == PUNA_ACT_NONE ? gate : Activation(act)(gate);
        out[row * width + col] = activated * up + (residual ? residual[row * width + col] : 0);
    }
}

Grid block_per_row(const puna_cuda_rows &in) {
    return {dim3(in.rows), dim3(min(THREADS, PUNA_ROUND_UP(ceil_div(in.width, 8), WARP)))};
}

} // namespace

void puna_cuda_norm(puna_cuda_queue *queue, const puna_cuda_rows *in, float *out) {
    launch(queue, norm_kernel, block_per_row(*in), *in, out);
}

void puna_cuda_fill_panels(puna_cuda_queue *queue, const puna_cuda_rows *in, const int32_t *slots, int copies,
                           const puna_cuda_panels *out) {
    launch(queue, fill_panels_kernel, block_per_row(*in), *in, slots, copies, *out);
}

void puna_cuda_gate_rows(puna_cuda_queue *queue, const float *in, int rows, int width, puna_activation act,
                         const float *residual, float *out) {
    launch(queue, gate_rows_kernel, {dim3(rows), THREADS}, in, width, act, residual, out);
}

void puna_cuda_select_rows(puna_cuda_queue *queue, const float *in, const int32_t *chosen, int rows, int width,
                           float *out) {
    launch(queue, select_rows_kernel, {dim3(rows, ceil_div(width, 256)), 256}, in, chosen, width, out);
}
