/* A chain's norms and products.
 *
 * Decoding weights to F16 would take about as long as reading them, so tensor cores multiply their integers as they
 * are, by inputs rounded to 16-bit integers. The high bytes of group t's inputs fill column 2t of the right side, and
 * the low bytes column 2t + 1. That leaves each lane with the sums of its own group, to which it applies its scales. */
#pragma once

#include "backend/cuda/kernels/chain_block.cuh"
#include "backend/cuda/kernels/product.cuh"

struct alignas(16) InputGroup {
    float unit, sum, half_sums[2];
};

/* 128 columns of the input. */
struct InputTile {
    uint2 bytes[2][8][2]; /* by half of a group, column of the right side, and eight inputs */
    InputGroup groups[4];
};

/* A codebook follows them in the work area. */
ANYWHERE int input_bytes(const puna_cuda_stage &stage) { return tiles_across(stage.width) * (int)sizeof(InputTile); }

template <class T> constexpr int ITEM_TILES = T::HEADER_BYTES ? 2 : 1;
template <class T> constexpr int ITEM_BYTES = ITEM_TILES<T> *T::BYTES + T::HEADER_BYTES;

/* ---- The input ---- */

constexpr int PASS_COLS = WORKER_THREADS * PIECE;

template <class Visit> DEVICE void each_input(const puna_cuda_stage &stage, Visit visit) {
    for (int col = thread_id() * PIECE; col < stage.width; col += PASS_COLS) {
        const Pending<PIECE> x = receive<PIECE>(stage.in, col);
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
        if (norm.kind == PUNA_NORM_LAYER) {
            each_input(stage, [&](int, float x) { sum += x; });
            mean = __fdividef(worker.sum(sum), stage.width);
        }
        each_input(stage, [&](int, float x) { squares += (x - mean) * (x - mean); });
        scale = rsqrtf(__fdividef(worker.sum(squares), stage.width) + norm.eps);
    }

    DEVICE float operator()(int col, float x) const {
        return (x - mean) * scale * (norm.gain ? norm.gain[col] : 1) + (norm.bias ? norm.bias[col] : 0);
    }
};

/* A worker's thread takes one column. All that does not depend on the input is read before waiting for that. */
DEVICE void run_columns(const Worker &worker, const Task &task) {
    const puna_cuda_stage &stage = task.stage;
    const puna_cuda_columns_stage &own = stage.columns;
    const int wanted = task.first_col + thread_id(), col = min(wanted, own.out_width - 1);
    const float gain = stage.norm.gain ? stage.norm.gain[col] : 1, bias = stage.norm.bias ? stage.norm.bias[col] : 0;
    const float *residual_at = own.residual + exchange_index(col);
    const float *second_at = own.second + exchange_index(own.op.second_first + col);
    Pending<1> residual = {}, second = {{__float_as_uint(1)}};
    if (own.residual) residual.start(residual_at);
    if (own.second) second.start(second_at);

    float mean = 0, scale = 1;
    if (!own.group) {
        const MeasuredNorm measured(worker, stage);
        mean = measured.mean, scale = measured.scale;
    }
    const float x = receive<1>(stage.in, own.op.first + col / own.op.spread)[0];
    if (own.group) scale = rsqrtf(__fdividef(worker.sum(x * x, own.group / WARP), own.group) + stage.norm.eps);
    const float y = own.op.scale * Activation(own.op.act)(own.op.in_scale * ((x - mean) * scale * gain + bias));
    residual.finish(residual_at), second.finish(second_at);
    if (wanted == col) put_result(stage, col, y * second[0] + residual[0]);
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
    InputTile &tile = ((InputTile *)work_area())[col / PUNA_CUDA_TILE_COLS];
    const int group = worker.lane / 4 % 4, piece = worker.lane % 4;
    tile.bytes[piece / 2][2 * group][piece % 2] = {high[0], high[1]};
    tile.bytes[piece / 2][2 * group + 1][piece % 2] = {low[0], low[1]};
    if (piece == 0) tile.groups[group] = {unit, half_sum + other_sum, {half_sum, other_sum}};
}

/* Has BATCH reads in flight. `change` maps a column and its input to what is multiplied. */
template <int BATCH, class Prepare, class Change>
DEVICE void load_pieces(const Worker &worker, const puna_cuda_stage &stage, Prepare prepare, Change change) {
    const int width = stage.width;
    const float *in = stage.in + exchange_index(worker.lane * PIECE);
    for (int first = worker.warp * WARP * PIECE; first < width; first += BATCH * PASS_COLS) {
        Pending<PIECE> pieces[BATCH] = {};
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            if (const int col = first + b * PASS_COLS + worker.lane * PIECE; col < width)
                prepare(col), pieces[b].start(in + first + b * PASS_COLS);
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            if (first + b * PASS_COLS >= width) break;
            const int col = first + b * PASS_COLS + worker.lane * PIECE;
            float x[PIECE] = {};
            if (col < width) {
                pieces[b].finish(in + first + b * PASS_COLS);
#pragma unroll
                for (int i = 0; i < PIECE; i++) x[i] = change(col, i, pieces[b][i]);
            }
            store_piece(worker, col, width, x);
        }
    }
}

/* A product is linear, so such a norm's scale can wait until the end. */
DEVICE bool is_scaled_last(const puna_norm &norm) { return norm.kind == PUNA_NORM_RMS && !norm.bias; }

DEVICE void load_input(const Worker &worker, const puna_cuda_stage &stage) {
    if (stage.norm.kind == PUNA_NORM_NONE) {
        load_pieces<4>(
            worker, stage, [](int) {}, [](int, int, float x) { return x; });
    } else if (is_scaled_last(stage.norm)) {
        struct alignas(16) Gains {
            float at[PIECE];
        } gains = {};
        float squares = 0;
        load_pieces<1>(
            worker, stage, [&](int col) { gains = *(const Gains *)(stage.norm.gain + col); },
            [&](int, int i, float x) { return squares += x * x, x * gains.at[i]; });
        controls().squares[worker.warp] = lanes_sum(squares);
    } else {
        const MeasuredNorm normed(worker, stage);
        load_pieces<1>(
            worker, stage, [](int) {}, [&](int col, int i, float x) { return normed(col + i, x); });
    }
}

/* ---- Multiplying ---- */

/* The lane's share of the right side. In most lanes it stays zero. */
using InputBytes = uint4[2];

template <class T> DEVICE float2 multiply_floats(const T &tile, const InputBytes &x) {
    Sums sums = {};
#pragma unroll
    for (int step = 0; step < TILE_STEPS; step++) {
        const uint4 &half = x[step / 4];
        const auto pair = [&](uint32_t bytes) { return as_bits(spread_bytes(bytes ^ 0x80808080, step % 2, 128)); };
        Fragment weights;
        decode(tile, weights, step);
        multiply(sums, weights, pair(step & 2 ? half.z : half.x), pair(step & 2 ? half.w : half.y));
    }
    return {sums[0] * 256 + sums[1], sums[2] * 256 + sums[3]};
}

/* Gives each row's two terms, which its scales then multiply: the products of its halves, or the product of the whole
 * and the sum of the inputs. */
template <class T, class Quad>
DEVICE void multiply_integers(Quad quad, const InputBytes &x, const InputGroup &group, float2 (&terms)[2]) {
    constexpr bool TWO = T::TWO_SCALES;
    int sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const Fragment weights = {quad(0, 2 * i), quad(1, 2 * i), quad(0, 2 * i + 1), quad(1, 2 * i + 1)};
        multiply_bytes(sums[TWO ? i / 2 : 0], weights, i % 2 ? x[i / 2].z : x[i / 2].x,
                       i % 2 ? x[i / 2].w : x[i / 2].y);
    }
#pragma unroll
    for (int row = 0; row < 2; row++) {
        const auto centred = [&](int half, float sum) {
            const float dot = (float)(sums[half][2 * row] * 256 + sums[half][2 * row + 1]) * group.unit;
            return T::ZERO ? dot - T::ZERO * sum : dot;
        };
        terms[row] = TWO ? float2{centred(0, group.half_sums[0]), centred(1, group.half_sums[1])}
                         : float2{centred(0, group.sum), group.sum};
    }
}

DEVICE void load_input_bytes(const InputTile &input, int lane, InputBytes &x) {
    if (lane / 8 == lane % 4)
        x[0] = *(const uint4 *)input.bytes[0][lane / 4], x[1] = *(const uint4 *)input.bytes[1][lane / 4];
}

/* These two add the products of the lane's groups in its two rows. */
template <class Format>
DEVICE void multiply_coded(const uint8_t *item, const InputTile *inputs, const uint8_t *codebook, int lane,
                           InputBytes &x, float (&totals)[2]) {
    Packed packed[ITEM_TILES<Format>][2];
#pragma unroll
    for (int k = 0; k < ITEM_TILES<Format>; k++) Format::load(item + spans_of<Format>().offset(k), k, lane, packed[k]);
#pragma unroll
    for (int k = 0; k < ITEM_TILES<Format>; k++) {
        load_input_bytes(inputs[k], lane, x);
        const InputGroup group = inputs[k].groups[lane % 4];
        const Unpacked rows[] = {unpack<Format>(packed[k][0], codebook), unpack<Format>(packed[k][1], codebook)};
        float2 terms[2];
        multiply_integers<Format>([&](int row, int i) { return rows[row].quads[i]; }, x, group, terms);
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const Unpacked &own = rows[row];
            float sum = own.scales[0] * terms[row].x;
            if (Format::TWO_SCALES) sum += own.scales[1] * terms[row].y;
            if (Format::HAS_OFFSETS) sum += own.offsets[0] * group.half_sums[0] + own.offsets[1] * group.half_sums[1];
            totals[row] += own.unit * sum;
        }
    }
}

template <class T>
DEVICE void multiply_plain(const uint8_t *item, const InputTile *inputs, int lane, InputBytes (&x)[ITEM_TILES<T>],
                           float (&totals)[2]) {
    T tiles[ITEM_TILES<T>];
    float2 terms[2] = {};
#pragma unroll
    for (int k = 0; k < ITEM_TILES<T>; k++) {
        tiles[k].load(item + spans_of<T>().offset(k), k, lane);
        load_input_bytes(inputs[k], lane, x[k]);
    }
#pragma unroll
    for (int k = 0; k < ITEM_TILES<T>; k++) {
        const InputGroup group = inputs[k].groups[lane % 4];
        const auto quad = [&](int row, int i) { return tiles[k].quad(row, i); };
        if constexpr (T::BITS == 16) {
            const float2 dots = multiply_floats(tiles[k], x[k]);
            totals[0] += dots.x * group.unit * tiles[k].scales.unit(0);
            totals[1] += dots.y * group.unit * tiles[k].scales.unit(1);
        } else if constexpr (!T::HEADER_BYTES) {
            multiply_integers<T>(quad, x[k], group, terms);
        } else {
            float2 own[2];
            multiply_integers<T>(quad, x[k], group, own);
#pragma unroll
            for (int row = 0; row < 2; row++) {
                const float2 factors = tiles[k].scales.float_factors(row);
                terms[row].x += factors.x * own[row].x;
                (T::TWO_SCALES ? terms[row].x : terms[row].y) += factors.y * own[row].y;
            }
        }
    }
#pragma unroll
    for (int row = 0; row < 2; row++) {
        if constexpr (T::BITS < 16) {
            const float2 base = __half22float2(tiles[0].scales.base(row));
            totals[row] += base.x * terms[row].x;
            if constexpr (T::Scales::USE == SCALE_AND_OFFSET) totals[row] += base.y * terms[row].y;
        }
    }
}

/* Workers take the items of a task in turn. */
struct Turn {
    int next;   /* item, counted from the start of the next chunk */
    int strips; /* in earlier segments */
};

template <class T, bool CODED>
DEVICE void multiply_segment(Worker &worker, const Segment segment, const uint8_t *codebook, Turn &turn) {
    const int lane = worker.lane, t = lane % 4;
    float *sum = &controls().sums[turn.strips][lane / 4 * 2 + t % 2][worker.warp];
    float totals[2] = {}, unit = 1;
    if constexpr (!CODED && T::HEADER_BYTES) unit = T::Scales::FACTOR_UNIT;
    InputBytes x[ITEM_TILES<T>] = {};
    int k = turn.next;
    const auto wrap = [&] {
#pragma unroll 1
        for (; k >= segment.row_items; k -= segment.row_items) sum += sizeof controls().sums[0] / sizeof(float);
    };
    wrap();
#pragma unroll 1
    for (int left = segment.items; left > 0; left -= segment.chunk_items) {
        const uint8_t *chunk = worker.open_chunk();
        const int here = min(left, segment.chunk_items);
#pragma unroll 1
        for (; turn.next < here; turn.next += WORKERS) {
            const uint8_t *item = chunk + turn.next * ITEM_BYTES<T>;
            const InputTile *inputs = (const InputTile *)work_area() + k * ITEM_TILES<T>;
            if constexpr (CODED)
                multiply_coded<T>(item, inputs, codebook, lane, x[0], totals);
            else
                multiply_plain<T>(item, inputs, lane, x, totals);
            k += WORKERS;
            if (k < segment.row_items) continue;
            const float before = t < 2 ? *sum : 0;
            float total = (t % 2 ? totals[1] : totals[0]) + from_partner(t % 2 ? totals[0] : totals[1], 1);
            total += from_partner(total, 2);
            if (t < 2) *sum = before + total * unit;
            totals[0] = totals[1] = 0;
            wrap();
        }
        turn.next -= here;
        worker.close_chunk();
    }
    turn.strips += segment.strips;
}

/* ---- Results. A worker takes a strip, and two of its lanes a row ---- */

struct Output {
    int index = -1;
    float bias = 0;
    Pending<1> residual = {};

    /* The first workers are the busiest with the input. */
    static DEVICE int strip_of(const Worker &worker) { return WORKERS - 1 - worker.warp; }

    /* Starts all reads, so that none waits once the sums are there. */
    DEVICE Output(const Worker &worker, const Task &task) {
        if (strip_of(worker) >= task.n_strips) return;
        const Strip strip = task.strips[strip_of(worker)];
        const puna_cuda_part &part = task.stage.product.parts[strip.part];
        const int stored = strip.first_row + worker.lane / 2;
        const bool gated = part.matrix.gated, is_up = gated && stored % 2;
        const int row = gated ? column_at_place(stored / 2) : stored;
        if (row >= part.matrix.rows && task.stage.kind != PUNA_CUDA_STAGE_TO_EXPERTS) return;
        const float *biases = is_up ? part.up_bias : part.bias;
        if (biases && task.stage.kind == PUNA_CUDA_STAGE_PRODUCT) bias = biases[row];
        if (is_up || worker.lane % 2) return;
        index = strip.first_output + row;
        if (task.stage.product.residual) residual.start(task.stage.product.residual + exchange_index(index));
    }

    static DEVICE float sum_sixteen(const float *values, int lane) {
        const float4 a = ((const float4 *)values)[lane % 2], b = ((const float4 *)values)[2 + lane % 2];
        const float sum = ((a.x + a.y) + (a.z + a.w)) + ((b.x + b.y) + (b.z + b.w));
        return sum + from_partner(sum, 1);
    }

    /* The experts are only known once their weights have come. On the way back, all of them add their bias. */
    static DEVICE float experts_bias(const Worker &worker, const Task &task) {
        const Strip strip = task.strips[strip_of(worker)];
        const puna_cuda_part &part = task.stage.product.parts[0];
        const int stored = strip.first_row + worker.lane / 2, rows = part.matrix.rows;
        const int row = part.matrix.gated ? column_at_place(stored / 2) : stored;
        const float *biases = part.matrix.gated && stored % 2 ? part.up_bias : part.bias;
        if (!biases || row >= rows) return 0;
        if (task.stage.kind == PUNA_CUDA_STAGE_TO_EXPERTS) return biases[controls().experts[strip.choice] * rows + row];
        float sum = 0;
#pragma unroll 4
        for (int i = 0; i < task.stage.used; i++)
            sum += controls().expert_weights[i] * biases[controls().experts[i] * rows + row];
        return sum;
    }

    DEVICE void write(const Worker &worker, const Task &task) {
        if (strip_of(worker) >= task.n_strips) return;
        const puna_cuda_stage &stage = task.stage;
        const puna_cuda_part &part = stage.product.parts[0];
        const Activation activation(stage.product.gating);
        const bool gated = part.matrix.gated;
        if (stage.kind != PUNA_CUDA_STAGE_PRODUCT && (part.bias || part.up_bias)) bias = experts_bias(worker, task);
        const float weight = stage.kind == PUNA_CUDA_STAGE_TO_EXPERTS
                                 ? controls().expert_weights[task.strips[strip_of(worker)].choice]
                                 : 1;
        float *sums = controls().sums[strip_of(worker)][worker.lane / 2];
        const float mean_square = __fdividef(sum_sixteen(controls().squares, worker.lane), stage.width);
        float x =
            sum_sixteen(sums, worker.lane) * (is_scaled_last(stage.norm) ? rsqrtf(mean_square + stage.norm.eps) : 1) +
            bias;
        const Strip &strip = task.strips[strip_of(worker)];
        if (const puna_cuda_part &own = stage.product.parts[strip.part]; stage.product.is_scaled)
            x *= scale_of(own, controls().experts[strip.choice], gated && worker.lane & 2);
        float2 pair = {x, gated ? from_partner(x, 2) : 1};
        if (gated && activation.alters_pairs()) pair = activation.altered(pair);
        x = activation(pair.x) * (pair.y * weight);
        if (index >= 0) {
            residual.finish(stage.product.residual + exchange_index(index));
            put_result(stage, index, x + residual[0]);
        }
        ((float4 *)sums)[worker.lane % 2] = ((float4 *)sums)[2 + worker.lane % 2] = {};
    }
};

DEVICE void run_product(Worker &worker, const Task &task) {
    const auto codebook = [&] { return work_area() + input_bytes(task.stage); };
    const auto load_codebook = [&](int strip) {
        copy_codebook(task.stage.product.parts[task.strips[strip].part].matrix, codebook(), WORKER_THREADS);
    };
    Output output(worker, task);
    if (task.segments[0].has_codebook) load_codebook(0);
    if (task.is_first) load_input(worker, task.stage);
    const Segment *next = task.segments, *end = next + task.n_segments;
    Segment segment = *next;
    sync_workers();
    for (Turn turn = {worker.warp, 0};;) {
        const auto plain = [&](auto tag) { multiply_segment<TYPE_OF(tag), false>(worker, segment, nullptr, turn); };
        const auto coded = [&](auto tag) { multiply_segment<TYPE_OF(tag), true>(worker, segment, codebook(), turn); };
        with_coded(segment.format, coded, [&] { with_tile(segment.format, plain); });
        if (++next == end) break;
        segment = *next;
        if (segment.has_codebook) sync_workers(), load_codebook(turn.strips), sync_workers();
    }
    sync_workers();
    output.write(worker, task);
}
