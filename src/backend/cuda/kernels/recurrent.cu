/* Recurrent mixers. No other kernel of a step touches a state, so it is read while the kernel before still runs. */
#include "backend/cuda/kernels/recurrent.h"
#include "backend/cuda/kernels/runs.cuh"

namespace {

using Args = puna_cuda_recurrent_args;

constexpr int WARPS = 4, THREADS = WARPS * WARP;

DEVICE float *state_of(const Args &args, const puna_packed_run &run) {
    return (float *)(args.cache.pages + *page_table_of(args.runs, run, args.group) * args.cache.page_bytes);
}

/* ---- CONV ---- */

constexpr int CONV_TOKENS = 8;

/* A thread takes one column of a tile. Only a run's first tile reaches back to the state, so that one also renews it.
 * A filter with fewer than TAPS weights ends where a full one would. */
template <int TAPS> __global__ void conv_kernel(const __grid_constant__ Args args, puna_conv_op op) {
    constexpr int KEPT = TAPS - 1;
    static_assert(KEPT <= CONV_TOKENS);
    admit_next();
    const RunTile tile = find_tile(args.runs, CONV_TOKENS, blockIdx.x);
    const int width = args.io.out_width, col = blockIdx.y * THREADS + threadIdx.x, unused = TAPS - op.taps;
    if (tile.tokens <= 0 || col >= width) return;
    float *state = state_of(args, *tile.run) + col;
    const float *in = args.io.in + (size_t)tile.first_token * args.io.in_width + op.first + col;
    const auto input = [&](int token) { return in[(ptrdiff_t)token * args.io.in_width]; };

    float weights[TAPS], x[KEPT + CONV_TOKENS];
#pragma unroll
    for (int k = 0; k < TAPS; k++) weights[k] = k < unused ? 0 : op.weights[(k - unused) * width + col];
#pragma unroll
    for (int k = 0; k < KEPT; k++)
        x[k] = k < unused || tile.skipped || !tile.cache_index ? 0 : state[(k - unused) * width];
    const float bias = op.bias ? op.bias[col] : 0;
    await_inputs();
#pragma unroll
    for (int i = -KEPT; i < CONV_TOKENS; i++)
        if (i >= 0 || (tile.skipped && KEPT + i >= unused)) x[KEPT + i] = i < tile.tokens ? input(i) : 0;

    float sums[CONV_TOKENS];
#pragma unroll
    for (int i = 0; i < CONV_TOKENS; i++) {
        sums[i] = bias;
#pragma unroll
        for (int k = 0; k < TAPS; k++) sums[i] += weights[k] * x[i + k];
    }
    Activation(op.act).with_function([&](auto activate) {
#pragma unroll
        for (float &sum : sums) sum = activate(sum);
    });
    if (!tile.skipped) {
        const int n_tokens = tile.run->n_tokens;
#pragma unroll
        for (int k = 0; k < KEPT; k++) {
            float kept = n_tokens + k >= KEPT && k >= unused ? input(n_tokens + k - KEPT) : 0;
#pragma unroll
            for (int old = k + 1; old < KEPT; old++)
                if (n_tokens + k == old) kept = x[old];
            x[k] = kept;
        }
#pragma unroll
        for (int k = 0; k < KEPT; k++)
            if (k >= unused) state[(k - unused) * width] = x[k];
    }
#pragma unroll
    for (int i = 0; i < CONV_TOKENS; i++)
        if (i < tile.tokens) args.io.out[(size_t)(tile.first_token + i) * width + col] = sums[i];
}

/* ---- SCAN and DELTA ----
 *
 * For each token, both decay a head's matrix S, add k times a row of changes, and give q' S. Columns do not mix, so a
 * block takes some columns of one head through a whole run, with their state in its registers. */

enum Rule { SCAN, DELTA, DELTA_BY_ELEMENT };

struct Mixer {
    int rows, cols;                /* of a head's state */
    int key_heads, sharing;        /* head h uses key head h / sharing % key_heads */
    int q_first, k_first, v_first; /* in `in` */
    int decay_first, beta_first;   /* in `second` */
    float eps, least_step;
    const float *decay_bias, *rates, *skip;
};

/* A column is spread over LANES lanes. A lane has 16 of its rows, in fours, and the same rows of the next column. */
template <Rule RULE, int LANES> struct Mixing {
    static constexpr bool BY_ELEMENT = RULE == DELTA_BY_ELEMENT;
    static constexpr int FOURS = 4, ROWS = 4 * FOURS * LANES, COLS = 2 * THREADS / LANES;
    static constexpr int CHUNK = (BY_ELEMENT ? 1024 : 2048) / ROWS, WARP_TOKENS = CHUNK / WARPS, PER_LANE = ROWS / WARP;

    /* One token's share of shared memory. */
    struct alignas(16) Step {
        float q[ROWS], k[ROWS], v[COLS], decays[BY_ELEMENT ? ROWS : 4];
        float beta, q_dot_k;
    };

    using Steps = Step[2][CHUNK];

    /* A step on its way there, in a warp's registers. */
    struct Fetched {
        float q[PER_LANE], k[PER_LANE], v, decays[BY_ELEMENT ? PER_LANE : 1], beta;
    };

    const Args &args;
    const Mixer &m;
    const puna_packed_run &run;
    const int head, first_col, lane;
    float state[4 * FOURS][2];
    float rate, skip, decay_bias[BY_ELEMENT ? PER_LANE : 1];

    DEVICE int own_part() const { return lane / (WARP / LANES); }
    DEVICE int own_col() const { return 2 * (threadIdx.x / WARP * (WARP / LANES) + lane % (WARP / LANES)); }
    DEVICE int own_row(int i) const { return 4 * (i / 4 * LANES + own_part()) + i % 4; }
    DEVICE int decay_index(int i) const { return BY_ELEMENT ? head * m.rows + min(i * WARP + lane, m.rows - 1) : head; }

    template <class Visit> DEVICE void each_row(Visit visit) {
        float *matrix = state_of(args, run) + (size_t)head * m.rows * m.cols;
#pragma unroll
        for (int i = 0; i < 4 * FOURS; i++)
            if (own_row(i) < m.rows) visit(state[i], matrix + own_row(i) * m.cols, first_col + own_col());
    }

    DEVICE void fetch(Fetched &to, int token) const {
        const float *in = args.io.in + (size_t)token * args.io.in_width;
        const float *gates = args.io.second + (size_t)token * args.io.second_width;
        const float *keys = in + head / m.sharing % m.key_heads * m.rows;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) {
            const int row = i * WARP + lane;
            to.q[i] = row < m.rows ? keys[m.q_first + row] : 0;
            to.k[i] = row < m.rows ? keys[m.k_first + row] : 0;
            if (BY_ELEMENT || i == 0) to.decays[i] = gates[m.decay_first + decay_index(i)];
        }
        to.v = in[m.v_first + head * m.cols + min(first_col + lane, m.cols - 1)];
        if constexpr (RULE != SCAN) to.beta = gates[m.beta_first + head];
    }

    DEVICE void prepare(Step &to, const Fetched &from) const {
        float q_squares = 0, k_squares = 0, q_dot_k = 0, step = 0;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++)
            q_squares += from.q[i] * from.q[i], k_squares += from.k[i] * from.k[i], q_dot_k += from.q[i] * from.k[i];
        const float q_scale = RULE == SCAN ? 1 : rsqrtf((lanes_sum(q_squares) + m.eps) * m.rows);
        const float k_scale = RULE == SCAN ? 1 : rsqrtf(lanes_sum(k_squares) + m.eps);
        q_dot_k = lanes_sum(q_dot_k) * q_scale * k_scale;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) {
            to.q[i * WARP + lane] = from.q[i] * q_scale, to.k[i * WARP + lane] = from.k[i] * k_scale;
            if (!BY_ELEMENT && i > 0) continue;
            step = fmaxf(softplus(from.decays[i] + decay_bias[i]), m.least_step);
            const float decay = expf(step * rate);
            if (BY_ELEMENT || lane == 0) to.decays[i * WARP + lane] = decay;
        }
        if (lane < COLS) to.v[lane] = from.v;
        const float beta = RULE == SCAN ? step : sigmoid(from.beta);
        if (lane == 0) to.beta = beta, to.q_dot_k = q_dot_k;
    }

    static DEVICE float column_sum(float value) {
#pragma unroll
        for (int bits = WARP / LANES; bits < WARP; bits *= 2) value += from_partner(value, bits);
        return value;
    }

    /* q' S is taken before the change and corrected, so that it need not wait for k' S. */
    DEVICE float2 advance(const Step &step) {
        float k[4 * FOURS], recalled[2] = {}, read[2] = {};
#pragma unroll
        for (int f = 0; f < FOURS; f++) {
            float q[4], decays[4];
            *(float4 *)q = *(const float4 *)&step.q[own_row(4 * f)];
            *(float4 *)&k[4 * f] = *(const float4 *)&step.k[own_row(4 * f)];
            if constexpr (BY_ELEMENT) *(float4 *)decays = *(const float4 *)&step.decays[own_row(4 * f)];
#pragma unroll
            for (int i = 0; i < 8; i++) {
                float &s = state[4 * f + i / 2][i % 2];
                s *= BY_ELEMENT ? decays[i / 2] : step.decays[0];
                recalled[i % 2] += k[4 * f + i / 2] * s, read[i % 2] += q[i / 2] * s;
            }
        }
#pragma unroll
        for (int c = 0; c < 2; c++) {
            const float v = step.v[own_col() + c];
            const float change = step.beta * (RULE == SCAN ? v : v - column_sum(recalled[c]));
            read[c] = column_sum(read[c]) + step.q_dot_k * change + (RULE == SCAN ? skip * v : 0);
#pragma unroll
            for (int i = 0; i < 4 * FOURS; i++) state[i][c] += k[i] * change;
        }
        return {read[0], read[1]};
    }

    /* By four warps, for the tokens from `first` on. */
    DEVICE void prepare_chunk(Step (&steps)[CHUNK], int first, int count) const {
        const int warp = warp_id() % WARPS;
        Fetched fetched[WARP_TOKENS];
#pragma unroll
        for (int i = 0; i < WARP_TOKENS; i++)
            if (i * WARPS + warp < count) fetch(fetched[i], first + i * WARPS + warp);
#pragma unroll
        for (int i = 0; i < WARP_TOKENS; i++)
            if (i * WARPS + warp < count) prepare(steps[i * WARPS + warp], fetched[i]);
    }

    DEVICE void advance_chunk(const Step (&steps)[CHUNK], int first, int count) {
        const int col = first_col + own_col() + own_part();
        const bool writes = own_part() < 2 && col < m.cols;
        float *out = args.io.out + (size_t)first * args.io.out_width + head * m.cols + col;
#pragma unroll 4
        for (int i = 0; i < count; i++, out += args.io.out_width) {
            const float2 result = advance(steps[i]);
            if (writes) *out = own_part() ? result.y : result.x;
        }
    }

    /* The first four warps hold the state, and the last four prepare the chunk ahead. For short runs they are the same.
     */
    DEVICE void mix() {
        Steps &steps = *(Steps *)launch_shared;
        const bool holds = warp_id() < WARPS, prepares = warp_id() >= blockDim.x / WARP - WARPS;
        const int first_token = from_lane(run.first_token, 0), end_token = first_token + from_lane(run.n_tokens, 0);
        rate = m.rates[head], skip = RULE == SCAN ? m.skip[head] : 0;
#pragma unroll
        for (int i = 0; i < (int)PUNA_COUNT(decay_bias); i++) decay_bias[i] = m.decay_bias[decay_index(i)];
        if (holds && run.cache_index)
            each_row([&](float(&own)[2], const float *row, int col) {
                const float2 pair = load_pair(row, col, m.cols);
                own[0] = pair.x, own[1] = pair.y;
            });
        await_inputs();
        admit_next();

        for (int first = first_token - CHUNK, buffer = 0; first < end_token; first += CHUNK, buffer ^= 1) {
            if (prepares) prepare_chunk(steps[buffer ^ 1], first + CHUNK, end_token - first - CHUNK);
            if (holds && first >= first_token) advance_chunk(steps[buffer], first, min(CHUNK, end_token - first));
            __syncthreads();
        }
        if (holds)
            each_row([&](const float(&own)[2], float *row, int col) {
                store_pair(row, col, m.cols, {own[0], own[1]});
            });
    }
};

template <Rule RULE, int LANES>
__global__ void __launch_bounds__(2 * THREADS)
    mixer_kernel(const __grid_constant__ Args args, const __grid_constant__ Mixer mixer) {
    using Own = Mixing<RULE, LANES>;
    Own{args, mixer, args.runs.at[blockIdx.z], (int)blockIdx.y, (int)blockIdx.x * Own::COLS, (int)threadIdx.x % WARP,
        {}}
        .mix();
}

template <Rule RULE> void launch_mixer(puna_cuda_queue *queue, const Args &args, const Mixer &mixer) {
    using Small = Mixing<RULE, 8>;
    using Large = Mixing<RULE, 16>;
    static_assert(Large::ROWS == PUNA_CUDA_MAX_STATE_ROWS);
    const bool is_small = mixer.rows <= Small::ROWS;
    const dim3 blocks(ceil_div(mixer.cols, is_small ? Small::COLS : Large::COLS), args.io.out_width / mixer.cols,
                      args.runs.count);
    Grid grid = {blocks, THREADS, is_small ? sizeof(typename Small::Steps) : sizeof(typename Large::Steps)};
    if (args.runs.tokens > Small::CHUNK + args.runs.count) {
        /* Blocks that start early would crowd onto the first processors to be free, if their memory fitted there. */
        const size_t fair_share = ceil_div<size_t>(blocks.x * blocks.y * blocks.z, queue->processors);
        grid.threads = 2 * THREADS;
        grid.shared_bytes = max(grid.shared_bytes, queue->shared_bytes / (fair_share + 1) + 1024);
    }
    launch(queue, is_small ? mixer_kernel<RULE, 8> : mixer_kernel<RULE, 16>, grid, args, mixer);
}

/* ---- COMPRESS ---- */

struct Pool {
    float highest, total, sum;

    DEVICE void add(float value, float score) {
        const float top = total == 0 || score > highest ? score : highest;
        const float kept = total == 0 ? 0 : expf(highest - top), weight = expf(score - top);
        *this = {top, total * kept + weight, sum * kept + weight * value};
    }
};

/* A thread takes one column of `out` through a run. With overlap, pool 0 is the one that the next stride inherits. */
__global__ void compress_kernel(const __grid_constant__ Args args, puna_compress_op op) {
    constexpr int BATCH = 8;
    admit_next();
    const puna_packed_run &run = args.runs.at[blockIdx.x];
    const int size = args.io.out_width, width = args.io.in_width / 2, col = blockIdx.y * THREADS + threadIdx.x;
    if (col >= size) return;
    const int cols[2] = {col, width - size + col};
    float *state = state_of(args, run);
    Pool pools[2] = {};
    for (int p = 0; p < 2 && run.cache_index; p++)
        pools[p] = {state[cols[p]], state[width + cols[p]], state[2 * width + cols[p]]};
    await_inputs();

    for (int first = 0; first < run.n_tokens; first += BATCH) {
        float2 terms[BATCH][2];
#pragma unroll
        for (int i = 0; i < 2 * BATCH; i++) {
            const int token = min(first + i / 2, run.n_tokens - 1), place = (run.cache_index + token) % op.stride;
            const float *in = args.io.in + (size_t)(run.first_token + token) * args.io.in_width + cols[i % 2];
            terms[i / 2][i % 2] = {in[0], in[width] + op.bias[place * width + cols[i % 2]]};
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (first + i >= run.n_tokens) break;
            for (int p = 0; p < 2; p++) pools[p].add(terms[i][p].x, terms[i][p].y);
            const bool is_last = (run.cache_index + first + i + 1) % op.stride == 0;
            args.io.out[(size_t)(run.first_token + first + i) * size + col] =
                is_last ? pools[1].sum / pools[1].total : 0;
            if (is_last) pools[1] = op.overlap ? pools[0] : Pool{}, pools[0] = {};
        }
    }
    for (int p = 0; p < 2; p++)
        state[cols[p]] = pools[p].highest, state[width + cols[p]] = pools[p].total,
        state[2 * width + cols[p]] = pools[p].sum;
}

} // namespace

void puna_cuda_conv(puna_cuda_queue *queue, const Args *args, const puna_conv_op *op) {
    const dim3 blocks(count_tiles(args->runs, CONV_TOKENS), ceil_div(args->io.out_width, THREADS));
    launch(queue, op->taps <= 4 ? conv_kernel<4> : conv_kernel<PUNA_MAX_TAPS>, {blocks, THREADS}, *args, *op);
}

void puna_cuda_scan(puna_cuda_queue *queue, const Args *args, const puna_scan_op *op) {
    Mixer mixer = {op->state_size, op->head_size, op->groups, op->heads / op->groups};
    mixer.k_first = op->heads * op->head_size, mixer.q_first = mixer.k_first + op->groups * op->state_size;
    mixer.decay_first = op->step_first, mixer.least_step = op->least_step;
    mixer.decay_bias = op->step_bias, mixer.rates = op->rates, mixer.skip = op->skip;
    launch_mixer<SCAN>(queue, *args, mixer);
}

void puna_cuda_delta(puna_cuda_queue *queue, const Args *args, const puna_delta_op *op) {
    Mixer mixer = {op->key_size, op->value_size, op->key_heads, op->keys_cycle ? 1 : op->heads / op->key_heads};
    mixer.k_first = op->key_heads * op->key_size, mixer.v_first = 2 * mixer.k_first;
    mixer.decay_first = op->decay_first, mixer.beta_first = op->beta_first, mixer.eps = op->eps;
    mixer.decay_bias = op->decay_bias, mixer.rates = op->rates;
    (op->decay_by_element ? launch_mixer<DELTA_BY_ELEMENT> : launch_mixer<DELTA>)(queue, *args, mixer);
}

void puna_cuda_compress(puna_cuda_queue *queue, const Args *args, const puna_compress_op *op) {
    launch(queue, compress_kernel, {dim3(args->runs.count, ceil_div(args->io.out_width, THREADS)), THREADS}, *args,
           *op);
}
