/* Kernels in which a block takes one row: selecting, norming, and converting for the tensor cores. */
#include "backend/cuda/kernels/common.cuh"

namespace {

constexpr int THREADS = 512;

DEVICE float rounded_up_to_power_of_two(float x) { return __uint_as_float(__float_as_uint(x) + 0x7fffff & 0x7f800000); }

/* What a thread takes at a time: the four pairs of columns that are eight consecutive places of a panel. */
struct Piece {
    float2 pairs[4];

    static DEVICE int col(int place, int i) { return column_at_place(place + 2 * i); }

    /* With no row, every element is `missing`. */
    static DEVICE Piece load(const float *row, int place, int width, float missing = 0) {
        Piece piece;
#pragma unroll
        for (int i = 0; i < 4; i++)
            piece.pairs[i] = row ? load_pair(row, col(place, i), width) : float2{missing, missing};
        return piece;
    }

    DEVICE void store(float *row, int place, int width) const {
#pragma unroll
        for (int i = 0; i < 4; i++) store_pair(row, col(place, i), width, pairs[i]);
    }

    DEVICE float &operator[](int i) { return i % 2 ? pairs[i / 2].y : pairs[i / 2].x; }
};

/* The block's row. A thread keeps its first piece, which in most rows is its only one. */
struct Row {
    const puna_norm &norm;
    float *data;
    const int width, first_place = 8 * threadIdx.x;
    Piece first, first_gain;
    float mean = 0, scale = 1;
    float length; /* no less than that of the normed row */

    DEVICE explicit Row(const puna_cuda_rows &rows)
        : norm(rows.norm), data(rows.data + (size_t)blockIdx.x * rows.width), width(rows.width) {
        admit_next();
        first_gain = Piece::load(norm.gain, first_place, width, 1);
        await_inputs();
    }

    template <class Visit> DEVICE void each_place(Visit visit) const {
        for (int place = first_place; place < PUNA_ROUND_UP(width, PUNA_CUDA_TILE_COLS); place += 8 * blockDim.x)
            visit(place);
    }

    /* Gives a place, its inputs less the mean, and their gains and biases. */
    template <class Visit> DEVICE void each_piece(Visit visit) const {
        each_place([&](int place) {
            Piece x = first, gain = first_gain;
            if (place != first_place)
                x = Piece::load(data, place, width), gain = Piece::load(norm.gain, place, width, 1);
#pragma unroll
            for (int i = 0; i < 8; i++) x[i] -= Piece::col(place, i / 2) + i % 2 < width ? mean : 0;
            visit(place, x, gain, Piece::load(norm.bias, place, width));
        });
    }

    DEVICE void load() { first = Piece::load(data, first_place, width); }

    DEVICE void add_up(const puna_cuda_terms &terms) {
        each_place([&](int place) {
            Piece sums;
            add_terms(terms, blockIdx.x, width,
                      {Piece::col(place, 0), Piece::col(place, 1), Piece::col(place, 2), Piece::col(place, 3)},
                      sums.pairs);
            sums.store(data, place, width);
            if (place == first_place) first = sums;
        });
    }

    DEVICE void measure() {
        if (norm.kind == PUNA_NORM_LAYER) {
            float sum[1] = {};
            each_piece([&](int, Piece x, Piece, Piece) {
#pragma unroll
                for (int i = 0; i < 8; i++) sum[0] += x[i];
            });
            block_sums(sum);
            mean = sum[0] / width;
        }
        float squares[3] = {}; /* of the input, of it times the gain, and of the bias */
        each_piece([&](int, Piece x, Piece gain, Piece bias) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                squares[0] += x[i] * x[i];
                squares[1] += (x[i] * gain[i]) * (x[i] * gain[i]);
                squares[2] += bias[i] * bias[i];
            }
        });
        block_sums(squares);
        if (norm.kind != PUNA_NORM_NONE) scale = rsqrtf(squares[0] / width + norm.eps);
        length = scale * sqrtf(squares[1]) + sqrtf(squares[2]);
    }

    template <class Visit> DEVICE void each_normed(Visit visit) const {
        each_piece([&](int place, Piece x, Piece gain, Piece bias) {
#pragma unroll
            for (int i = 0; i < 8; i++) x[i] = x[i] * scale * gain[i] + bias[i];
            visit(place, x);
        });
    }

    DEVICE void fill_panels(const int32_t *slots, int copies, const puna_cuda_panels &out) {
        const int lanes_slot = slots ? slots[blockIdx.x * copies + min(lane_id(), copies - 1)] : blockIdx.x;
        __shared__ int slot_of[WARP];
        if (threadIdx.x < WARP) slot_of[threadIdx.x] = lanes_slot;
        measure();
        /* Without a norm, elements may fit F16 exactly, and a power of two keeps them so. */
        const float least = unit_for(length);
        const float unit = norm.kind == PUNA_NORM_NONE ? rounded_up_to_power_of_two(least) : least, inverse = 1 / unit;
        each_normed([&](int place, Piece x) {
            const auto pair = [&](int i) { return pack_halves(x.pairs[i].x * inverse, x.pairs[i].y * inverse); };
            const uint4 halves = {pair(0), pair(1), pair(2), pair(3)};
            for (int copy = 0; copy < copies; copy++) *(uint4 *)panel_element(out, slot_of[copy], place) = halves;
        });
        if (threadIdx.x < copies) out.units[lanes_slot] = unit;
    }
};

template <bool ADDS_TERMS>
__global__ void __launch_bounds__(THREADS, ADDS_TERMS ? 1 : 2)
    norm_kernel(const __grid_constant__ puna_cuda_norm_args args) {
    Row row(args.in), result(args.out);
    ADDS_TERMS ? row.add_up(args.terms) : row.load();
    const float *residual = args.residual ? args.residual + (size_t)blockIdx.x * row.width : nullptr;
    result.first = Piece::load(residual, row.first_place, row.width);
    row.measure();
    row.each_normed([&](int place, Piece x) {
        Piece before = place == row.first_place ? result.first : Piece::load(residual, place, row.width);
#pragma unroll
        for (int i = 0; i < 8; i++) x[i] += before[i];
        x.store(result.data, place, row.width);
        if (place == row.first_place) result.first = x;
    });
    if (args.panels.halves) result.fill_panels(nullptr, 1, args.panels);
}

__global__ void __launch_bounds__(THREADS, 2)
    fill_panels_kernel(const __grid_constant__ puna_cuda_rows in, const int32_t *slots, int copies,
                       puna_cuda_panels out) {
    Row row(in);
    row.load();
    row.fill_panels(slots, copies, out);
}

__global__ void __launch_bounds__(THREADS)
    add_terms_kernel(const __grid_constant__ puna_cuda_terms terms, const __grid_constant__ puna_cuda_rows rows,
                     puna_cuda_panels out) {
    Row row(rows);
    row.add_up(terms);
    if (out.halves) row.fill_panels(nullptr, 1, out);
}

__global__ void select_rows_kernel(const float *in, const int32_t *chosen, int width, float *out) {
    admit_next();
    const float *row = in + (size_t)chosen[blockIdx.x] * width;
    const int col = blockIdx.y * blockDim.x + threadIdx.x;
    await_inputs();
    if (col < width) out[(size_t)blockIdx.x * width + col] = row[col];
}

__global__ void gate_rows_kernel(const float *in, int width, puna_cuda_gating gating, const float *residual,
                                 float *out) {
    admit_next();
    await_inputs();
    const size_t row = blockIdx.x;
    for (int col = threadIdx.x; col < width; col += blockDim.x) {
        const float2 pair = {in[2 * row * width + col], in[(2 * row + 1) * width + col]};
        out[row * width + col] = Activation(gating).gate(pair) + (residual ? residual[row * width + col] : 0);
    }
}

Grid block_per_row(const puna_cuda_rows &in) {
    return {dim3(in.rows), dim3(min(THREADS, PUNA_ROUND_UP(ceil_div(in.width, 8), WARP)))};
}

} // namespace

void puna_cuda_norm(puna_cuda_queue *queue, const puna_cuda_norm_args *args) {
    launch(queue, args->terms.count ? norm_kernel<true> : norm_kernel<false>, block_per_row(args->in), *args);
}

void puna_cuda_fill_panels(puna_cuda_queue *queue, const puna_cuda_rows *in, const int32_t *slots, int copies,
                           const puna_cuda_panels *out) {
    launch(queue, fill_panels_kernel, block_per_row(*in), *in, slots, copies, *out);
}

void puna_cuda_add_terms(puna_cuda_queue *queue, const puna_cuda_terms *terms, const puna_cuda_rows *rows,
                         const puna_cuda_panels *out) {
    launch(queue, add_terms_kernel, block_per_row(*rows), *terms, *rows, *out);
}

void puna_cuda_gate_rows(puna_cuda_queue *queue, const float *in, int rows, int width, puna_cuda_gating gating,
                         const float *residual, float *out) {
    launch(queue, gate_rows_kernel, {dim3(rows), THREADS}, in, width, gating, residual, out);
}

void puna_cuda_select_rows(puna_cuda_queue *queue, const float *in, const int32_t *chosen, int rows, int width,
                           float *out) {
    launch(queue, select_rows_kernel, {dim3(rows, ceil_div(width, 256)), 256}, in, chosen, width, out);
}
