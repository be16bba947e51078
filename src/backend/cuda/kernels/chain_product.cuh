/* A chain's norms and products.
 *
 * Decoding weights to F16 would take about as long as reading them, so tensor cores multiply their integers as they
 * are, by inputs rounded to 16-bit integers. The high bytes of group t's inputs fill column 2t of the right side, and
 * the low bytes column 2t + 1. That leaves each lane with the sums of its own group, to which it applies its scales. */
#pragma once

#include "backend/cuda/kernels/chain_block.cuh"
#include "backend/cuda/kernels/formats.cuh"

/* 128 columns of the input. */
struct InputTile {
    uint2 bytes[2][8][2]; /* by half of a group, column of the right side, and eight inputs */
    struct alignas(16) {
        float unit, sum, half_sums[2];
    } groups[4];
};

/* Whole blocks of 256 columns. */
template <class T> DEVICE int tiles_per_chunk(const Plan &plan) {
    return plan.chunk_bytes / (int)T::span_offset(2) * 2;
}

/* ---- The input. A thread takes eight columns at a time ---- */

constexpr int PIECE = PUNA_CUDA_CHAIN_WIDTH_STEP, PASS_COLS = WORKER_THREADS * PIECE;

template <class Visit> DEVICE void each_input(const puna_cuda_stage &stage, Visit visit) {
    for (int col = thread_id() * PIECE; col < stage.width; col += PASS_COLS) {
        const Pending<PIECE> x = receive<PIECE>(stage.in + col);
#pragma unroll
        for (int i = 0; i < PIECE; i++) visit(col + i, x[i]);
    }
}

/* A norm whose statistics were taken beforehand. */
struct MeasuredNorm {
    const puna_norm &norm;
    float mean = 0, scale = 1;

    DEVICE MeasuredNorm(const Worker &worker, const puna_cuda_stage &stage) : norm(stage.norm) {
        float sum = 0, squares = 0;
        if (norm.kind == PUNA_NORM_NONE) return;
        for (int col = thread_id() * PIECE; col < stage.width; col += PASS_COLS) touch(norm.gain + col);
        if (norm.kind == PUNA_NORM_LAYER) {
            each_input(stage, [&](int, float x) { sum += x; });
            mean = worker.sum(sum) / stage.width;
        }
        each_input(stage, [&](int, float x) { squares += (x - mean) * (x - mean); });
        scale = rsqrtf(worker.sum(squares) / stage.width + norm.eps);
    }

    DEVICE float operator()(int col, float x) const {
        return (x - mean) * scale * (norm.gain ? norm.gain[col] : 1) + (norm.bias ? norm.bias[col] : 0);
    }
};

DEVICE void run_norm(const Worker &worker, const puna_cuda_stage &stage) {
    const MeasuredNorm normed(worker, stage);
    for (int col = thread_id() * PIECE; col < stage.width; col += PASS_COLS) {
        const Pending<PIECE> in = receive<PIECE>(stage.in + col);
        float x[PIECE];
#pragma unroll
        for (int i = 0; i < PIECE; i++) x[i] = normed(col + i, in[i]);
#pragma unroll
        for (int i = 0; i < PIECE; i++) put_result(stage, col + i, x[i]);
    }
}

/* By a whole warp. A NaN makes its group's unit NaN. */
DEVICE void store_piece(const Worker &worker, int col, int width, const float (&x)[PIECE]) {
    constexpr float LARGEST = 32000;
    /* Adding this rounds to an integer in the low bits, and 128 more, so that the high byte rounds too. */
    constexpr float TO_INTEGER = (3 << 22) + 128;
    unsigned largest = 0;
#pragma unroll
    for (int i = 0; i < PIECE; i++) largest = max(largest, __float_as_uint(x[i]) & INT32_MAX);
    float half_sum = ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
    largest = max(largest, from_partner(largest, 1));
    half_sum += from_partner(half_sum, 1);
    largest = max(max(largest, from_partner(largest, 2)), __float_as_uint(1e-30f));
    const float other_sum = from_partner(half_sum, 2);
    const float unit = __uint_as_float(largest) * (1 / LARGEST), scale = __fdividef(1, unit);
    if (col >= PUNA_ROUND_UP(width, PUNA_CUDA_TILE_COLS)) return;

    uint32_t q[PIECE], high[2], low[2];
#pragma unroll
    for (int i = 0; i < PIECE; i++) q[i] = __float_as_uint(fmaf(x[i], scale, TO_INTEGER));
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const uint32_t even = __byte_perm(q[2 * i], q[2 * i + 4], 0x5140),
                       odd = __byte_perm(q[2 * i + 1], q[2 * i + 5], 0x5140);
        low[i] = __byte_perm(even, odd, 0x5410) ^ 0x80808080;
        high[i] = __byte_perm(even, odd, 0x7632);
    }
    InputTile &tile = ((InputTile *)worker.work())[col / PUNA_CUDA_TILE_COLS];
    const int group = worker.lane / 4 % 4, piece = worker.lane % 4;
    tile.bytes[piece / 2][2 * group][piece % 2] = {high[0], high[1]};
    tile.bytes[piece / 2][2 * group + 1][piece % 2] = {low[0], low[1]};
    if (piece == 0) tile.groups[group] = {unit, half_sum + other_sum, {half_sum, other_sum}};
}

/* Has BATCH reads in flight. `change` maps a column and its input to what is multiplied. */
template <int BATCH, class Prepare, class Change>
DEVICE void load_pieces(const Worker &worker, const puna_cuda_stage &stage, Prepare prepare, Change change) {
    const int width = stage.width;
    const float *in = stage.in;
    for (int first = worker.warp * WARP * PIECE; first < width; first += BATCH * PASS_COLS) {
        Pending<PIECE> pieces[BATCH] = {};
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            if (const int col = first + b * PASS_COLS + worker.lane * PIECE; col < width)
                prepare(col), pieces[b].start(in + col);
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            if (first + b * PASS_COLS >= width) break;
            const int col = first + b * PASS_COLS + worker.lane * PIECE;
            float x[PIECE] = {};
            if (col < width) {
                pieces[b].finish(in + col);
#pragma unroll
                for (int i = 0; i < PIECE; i++) x[i] = change(col, i, pieces[b][i]);
            }
            store_piece(worker, col, width, x);
        }
    }
}

/* A product is linear, so such a norm's scale can wait until the end. */
DEVICE bool is_scaled_last(const puna_norm &norm) { return norm.kind == PUNA_NORM_RMS && !norm.bias; }

DEVICE void load_input(Worker &worker, const puna_cuda_stage &stage) {
    worker.inputs++;
    if (stage.norm.kind == PUNA_NORM_NONE) {
        load_pieces<4>(
            worker, stage, [](int) {}, [](int, int, float x) { return x; });
    } else if (is_scaled_last(stage.norm)) {
        struct alignas(16) Gains {
            float at[PIECE];
        } gains;
        float squares = 0;
        load_pieces<1>(
            worker, stage, [&](int col) { gains = *(const Gains *)(stage.norm.gain + col); },
            [&](int, int i, float x) { return squares += x * x, x * gains.at[i]; });
        controls().squares[worker.inputs % 2][worker.warp] = lanes_sum(squares);
    } else {
        const MeasuredNorm normed(worker, stage);
        load_pieces<1>(
            worker, stage, [](int) {}, [&](int col, int i, float x) { return normed(col + i, x); });
    }
}

DEVICE float last_scale(const Worker &worker, const puna_cuda_stage &stage) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < WORKERS / 4; i++) {
        const float4 four = ((const float4 *)controls().squares[worker.inputs % 2])[i];
        squares += (four.x + four.y) + (four.z + four.w);
    }
    return is_scaled_last(stage.norm) ? rsqrtf(__fdividef(squares, stage.width) + stage.norm.eps) : 1;
}

/* ---- Multiplying ---- */

/* Adds the products of the lane's group in its two rows. */
template <class T> DEVICE void multiply_tile(const T &tile, const InputTile &input, int lane, float (&totals)[2]) {
    const int g = lane / 4, t = lane % 4;
    const auto group = input.groups[t];
    constexpr bool TWO = T::Scales::USE == TWO_SCALES;
    Sums floats[2] = {};
    int integers[2][4] = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const uint4 x = g / 2 == t ? *(const uint4 *)input.bytes[half][g] : uint4{};
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int eight = 2 * half + i;
            const uint32_t first = i ? x.z : x.x, second = i ? x.w : x.y;
            if constexpr (T::BITS == 16) {
#pragma unroll
                for (int odd = 0; odd < 2; odd++) {
                    Fragment weights;
                    tile.decode(weights, 2 * eight + odd);
                    const auto pair = [&](uint32_t bytes) {
                        return as_bits(spread_bytes(bytes ^ 0x80808080, odd, 128));
                    };
                    multiply(floats[half], weights, pair(first), pair(second));
                }
            } else {
                const Fragment weights = {tile.quad(0, 2 * eight), tile.quad(1, 2 * eight), tile.quad(0, 2 * eight + 1),
                                          tile.quad(1, 2 * eight + 1)};
                multiply_bytes(integers[TWO ? half : 0], weights, first, second);
            }
        }
    }
#pragma unroll
    for (int row = 0; row < 2; row++) {
        if constexpr (T::BITS == 16) {
            const auto both_halves = [&](int i) { return floats[0][2 * row + i] + floats[1][2 * row + i]; };
            totals[row] += (both_halves(0) * 256 + both_halves(1)) * group.unit;
        } else {
            const auto centred = [&](int half, float sum) {
                const float dot = (float)(integers[half][2 * row] * 256 + integers[half][2 * row + 1]) * group.unit;
                return T::ZERO ? dot - T::ZERO * sum : dot;
            };
            const float2 scale = tile.exact_scales(row);
            totals[row] += scale.x * centred(0, TWO ? group.half_sums[0] : group.sum);
            if constexpr (TWO) totals[row] += scale.y * centred(1, group.half_sums[1]);
            if constexpr (T::Scales::USE == SCALE_AND_OFFSET) totals[row] += scale.y * group.sum;
        }
    }
}

/* Workers take the segment's tiles in turn, this one starting with `mine`. Returns where it starts in the next. */
template <class T>
DEVICE int multiply_segment(Worker &worker, const Segment &segment, const InputTile *inputs, int row_tiles,
                            float weight, int mine) {
    const int n_tiles = segment.strips * row_tiles, per_chunk = tiles_per_chunk<T>(worker.plan), t = worker.lane % 4;
    float *sum = (float *)&controls().sums[segment.first_sum][worker.warp][worker.lane / 4] + t % 2;
    float totals[2] = {};
    int k = mine;
    const auto wrap = [&] {
        for (; k >= row_tiles; k -= row_tiles) sum += WORKERS * PUNA_CUDA_STRIP_ROWS;
    };
    wrap();
    for (int first = 0; first < n_tiles; first += per_chunk) {
        const uint8_t *chunk = worker.open_chunk();
#pragma unroll 1
        for (; mine < min(n_tiles, first + per_chunk); mine += WORKERS) {
            T tile;
            tile.load(chunk + (uint32_t)T::span_offset(mine - first), mine, worker.lane);
            multiply_tile(tile, inputs[k], worker.lane, totals);
            k += WORKERS;
            if (k < row_tiles) continue;
            float total = (t % 2 ? totals[1] : totals[0]) + from_partner(t % 2 ? totals[0] : totals[1], 1);
            total += from_partner(total, 2);
            if (t < 2) *sum += total * weight;
            totals[0] = totals[1] = 0;
            wrap();
        }
        worker.close_chunk();
    }
    return mine - n_tiles;
}

/* ---- Results. One of the last threads takes a pair of rows ---- */

struct Output {
    int sum, index = -1;
    bool has_sum = false, gated = false, two = false;
    float2 bias = {};
    Pending<1> residuals[2] = {};

    /* Starts all reads, so that none waits after the sums are there. */
    DEVICE explicit Output(const Task &task) : sum(WORKER_THREADS - 1 - thread_id()) {
        constexpr int PAIRS = PUNA_CUDA_STRIP_ROWS / 2;
        if (sum >= TASK_STRIPS * PAIRS) return;
        const puna_cuda_stage &stage = task.stage;
        unsigned left = task.present;
        const Segment *segment;
        do {
            if (!left) return;
            segment = &task.segments[__ffs(left) - 1];
            left &= left - 1;
        } while (sum / PAIRS >= segment->first_sum + segment->strips);
        has_sum = true;

        const puna_cuda_part &part = stage.product.parts[segment->part];
        const int pair = (segment->first_strip - segment->first_sum) * PAIRS + sum;
        gated = part.matrix.gated;
        const int row = gated ? column_at_place(pair) : 2 * pair;
        if (stage.kind == PUNA_CUDA_STAGE_TO_EXPERTS)
            index = (int)(segment - task.segments) * part.matrix.strips * PAIRS + row;
        if (stage.kind == PUNA_CUDA_STAGE_TO_EXPERTS || row >= part.matrix.rows) return;
        index = part.first_output + row;
        two = !gated && row + 1 < part.matrix.rows;
        const float *second_bias = gated ? part.up_bias : part.bias;
        bias = {part.bias ? part.bias[row] : 0, second_bias ? second_bias[row + two] : 0};
        if (!stage.product.residual) return;
        residuals[0].start(stage.product.residual + index);
        residuals[1].start(stage.product.residual + index + two);
    }

    DEVICE void write(const Worker &worker, const puna_cuda_stage &stage) {
        constexpr int PAIRS = PUNA_CUDA_STRIP_ROWS / 2;
        if (!has_sum) return;
        float2 halves[2] = {};
#pragma unroll
        for (int i = 0; i < WORKERS; i++) {
            const float2 share = controls().sums[sum / PAIRS][i][sum % PAIRS];
            halves[i % 2].x += share.x, halves[i % 2].y += share.y;
        }
        const float scale = last_scale(worker, stage);
        float x = (halves[0].x + halves[1].x) * scale + bias.x, y = (halves[0].y + halves[1].y) * scale + bias.y;
        if (stage.product.act != PUNA_ACT_NONE) {
            const Activation activate(stage.product.act);
            x = activate(x);
            if (two) y = activate(y);
        }
        if (gated) x *= y;
        if (index >= 0) {
            residuals[0].finish(stage.product.residual + index);
            residuals[1].finish(stage.product.residual + index + two);
            put_result(stage, index, x + residuals[0][0]);
            if (two) put_result(stage, index + 1, y + residuals[1][0]);
        }
#pragma unroll
        for (int i = 0; i < WORKERS; i++) controls().sums[sum / PAIRS][i][sum % PAIRS] = {};
    }
};

DEVICE void run_product(Worker &worker, const Task &task) {
    const puna_cuda_stage &stage = task.stage;
    Output output(task);
    if (task.is_first) load_input(worker, stage);
    const bool mixing = stage.kind == PUNA_CUDA_STAGE_FROM_EXPERTS;
    const int row_tiles = tiles_across(stage.product.parts[0].matrix.cols);
    sync_workers();
    int mine = worker.warp;
    for (unsigned left = task.present; left; left &= left - 1) {
        const int i = __ffs(left) - 1;
        const Segment &segment = task.segments[i];
        const InputTile *inputs = (const InputTile *)worker.work() + (mixing ? i * row_tiles : 0);
        with_tile(stage.product.parts[segment.part].matrix.format, [&](auto tag) {
            mine =
                multiply_segment<TILE_OF(tag)>(worker, segment, inputs, row_tiles, mixing ? task.weights[i] : 1, mine);
        });
    }
    sync_workers();
    output.write(worker, stage);
}
