/* Listing the entries that a token is to attend to. One kernel scores them on tensor cores, and another picks the best.
 */
#include "backend/cuda/kernels/attention.cuh"

namespace {

using IndexArgs = puna_cuda_index_args;

constexpr int WARPS = 8, THREADS = WARPS * WARP;
/* A warp multiplies 16 keys by this many heads at a time. */
constexpr int PASS_HEADS = 32;

/* The tokens whose scores fit in memory together. */
struct Pass {
    int first_token, row_floats;
    int slice; /* entries that one block scores */
};

struct Token {
    RunTile tile;
    puna_entries seen;
    float *scores;

    DEVICE Token(const IndexArgs &args, Pass pass)
        : tile(find_tile(args.runs, 1, pass.first_token + blockIdx.x)), seen(entries_seen(args.keys, tile.cache_index)),
          scores(args.scores + (size_t)blockIdx.x * pass.row_floats) {}
};

/* ---- Scoring ---- */

/* Shared memory holds the queries as F16, and then each one's weight times its unit. The padding of a row spreads two
 * of them over all banks. */
struct QueryArea {
    int heads, row_halves;

    __host__ __device__ QueryArea(int n_heads, int head_size)
        : heads(PUNA_ROUND_UP(n_heads, PASS_HEADS)), row_halves(PUNA_ROUND_UP(head_size, PUNA_CUDA_PANEL_COLS) + 32) {}

    __host__ __device__ size_t bytes() const { return heads * (row_halves * sizeof(half) + sizeof(float)); }
    DEVICE half *query(int head) const { return (half *)launch_shared + head * row_halves; }
    DEVICE float *weights() const { return (float *)query(heads); }

    DEVICE void fill(const IndexArgs &args, size_t token) const {
        for (int head = warp_id(); head < heads; head += WARPS) {
            const int size = head < args.heads ? args.keys.cache.head_size : 0;
            const float *in = args.io.in + token * args.io.in_width + head * size;
            float largest = 0;
            for (int i = lane_id(); i < size; i += WARP) largest = fmaxf(largest, fabsf(in[i]));
            const float unit = unit_for(lanes_max(largest)), scale = __frcp_rn(unit);
            for (int i = lane_id(); i < row_halves; i += WARP) query(head)[i] = i < size ? in[i] * scale : 0;
            if (lane_id() == 0) weights()[head] = size ? unit * args.io.second[token * args.io.second_width + head] : 0;
        }
    }
};

/* Any order of columns gives the same product, so lane 4g + t takes the t'th piece of every 32 columns, as it lies. */
DEVICE float2 score_entries(const IndexArgs &args, const QueryArea &area, const Entry (&entries)[2]) {
    const int g = lane_id() / 4, t = lane_id() % 4;
    float2 scores = {};
    for (int first_head = 0; first_head < area.heads; first_head += PASS_HEADS) {
        Sums sums[PASS_HEADS / 8] = {};
        for (int first = 8 * t; first - 8 * t < args.keys.cache.head_size; first += PUNA_CUDA_PANEL_COLS) {
            uint4 pieces[2][2];
#pragma unroll
            for (int e = 0; e < 2; e++)
                entries[e].side.with_reader([&](auto read) {
                    pieces[e][0] = read(entries[e].piece(first)), pieces[e][1] = read(entries[e].piece(first + 32));
                });
#pragma unroll
            for (int i = 0; i < 2 * PASS_HEADS / 8; i++) {
                const uint4 a = pieces[0][i % 2], b = pieces[1][i % 2];
                const uint4 q = *(const uint4 *)(area.query(first_head + i / 2 * 8 + g) + first + i % 2 * 32);
                multiply(sums[i / 2], {a.x, b.x, a.y, b.y}, q.x, q.y);
                multiply(sums[i / 2], {a.z, b.z, a.w, b.w}, q.z, q.w);
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * PASS_HEADS / 8; i++) {
            const float weight = area.weights()[first_head + i / 2 * 8 + 2 * t + i % 2];
            scores.x += weight * fmaxf(0, sums[i / 2][i % 2]), scores.y += weight * fmaxf(0, sums[i / 2][2 + i % 2]);
        }
    }
    return {lanes_sum<4>(scores.x), lanes_sum<4>(scores.y)};
}

__global__ void __launch_bounds__(THREADS) score_kernel(const __grid_constant__ IndexArgs args, Pass pass) {
    const Token token(args, pass);
    await_inputs();
    admit_next();
    const int begin = blockIdx.y * pass.slice, end = min(token.seen.count, begin + pass.slice);
    if (begin >= end || token.seen.count <= args.io.out_width) return;
    const QueryArea area(args.heads, args.keys.cache.head_size);
    area.fill(args, token.tile.first_token);
    __syncthreads();

    const int32_t *page_table = page_table_of(args.runs, *token.tile.run, args.keys.group);
    const auto entry = [&](int e) {
        return Entry(args.keys, page_table, token.seen.first + min(e, end - 1) * args.keys.stride, 0, false);
    };
    for (int first = begin + 16 * warp_id(); first < end; first += 16 * WARPS) {
        const int own = first + lane_id() / 4;
        const float2 scores = score_entries(args, area, {entry(own), entry(own + 8)});
        if (lane_id() % 4 == 0 && own < end) token.scores[own] = scores.x;
        if (lane_id() % 4 == 1 && own + 8 < end) token.scores[own + 8] = scores.y;
    }
}

/* ---- Picking ---- */

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, PICK_THREADS = 1024;

struct Cut {
    uint32_t order; /* of the last score that is listed */
    int ties;       /* how many with that order are */
};

/* Finds its order a digit at a time, from the top. */
DEVICE Cut find_cut(const float *scores, int count, int wanted) {
    __shared__ int counts[DIGITS];
    __shared__ Cut found;
    Cut cut = {0, wanted};
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        if (threadIdx.x < DIGITS) counts[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 4
        for (int e = threadIdx.x; e < count; e += blockDim.x)
            if (const uint32_t digit = (order_of(scores[e]) ^ cut.order) >> shift; digit < DIGITS)
                atomicAdd(&counts[digit], 1);
        __syncthreads();
        const int digit = DIGITS - 1 - (int)threadIdx.x, own = digit >= 0 ? counts[digit] : 0;
        int all;
        const int higher = sum_before(own, &all);
        if (higher < cut.ties && cut.ties <= higher + own)
            found = {cut.order | (uint32_t)digit << shift, cut.ties - higher};
        __syncthreads();
        cut = found;
    }
    return cut;
}

/* A block takes a token. To list in order, each thread takes a stretch of entries. */
__global__ void __launch_bounds__(PICK_THREADS) pick_kernel(const __grid_constant__ IndexArgs args, Pass pass) {
    admit_next();
    const Token token(args, pass);
    const int count = token.seen.count, width = args.io.out_width;
    const auto name = [&](int e) { return (float)(token.seen.first + e * args.keys.stride); };
    float *out = args.io.out + (size_t)token.tile.first_token * width;
    await_inputs();
    if (count <= width) {
        for (int e = threadIdx.x; e < width; e += blockDim.x) out[e] = e < count ? name(e) : -1;
        return;
    }
    const Cut cut = find_cut(token.scores, count, width);
    const int each = ceil_div<int>(count, blockDim.x), begin = threadIdx.x * each, end = min(count, begin + each);
    int higher = 0, ties = 0, all;
    for (int e = begin; e < end; e++)
        higher += order_of(token.scores[e]) > cut.order, ties += order_of(token.scores[e]) == cut.order;
    higher = sum_before(higher, &all), ties = sum_before(ties, &all);
    for (int e = begin, listed = higher + min(ties, cut.ties); e < end; e++) {
        const uint32_t order = order_of(token.scores[e]);
        if (order > cut.order || (order == cut.order && ties++ < cut.ties)) out[listed++] = name(e);
    }
}

} // namespace

bool puna_cuda_index_fits(const puna_cuda_queue *queue, int heads, int head_size) {
    return QueryArea(heads, head_size).bytes() <= queue->shared_bytes;
}

void puna_cuda_index(puna_cuda_queue *queue, const IndexArgs *args) {
    const int most = most_keys(args->keys, args->most_pages), pass_tokens = PUNA_CUDA_PARTIAL_FLOATS / most;
    const size_t shared_bytes = QueryArea(args->heads, args->keys.cache.head_size).bytes();
    for (int first = 0; first < args->runs.tokens; first += pass_tokens) {
        const int tokens = min(pass_tokens, args->runs.tokens - first),
                  slices = ceil_div(8 * queue->processors, tokens);
        const Pass pass = {first, most, PUNA_ROUND_UP(ceil_div(most, slices), 16 * WARPS)};
        if (most > args->io.out_width)
            launch(queue, score_kernel, {dim3(tokens, ceil_div(most, pass.slice)), THREADS, shared_bytes}, *args, pass);
        launch(queue, pick_kernel, {dim3(tokens), PICK_THREADS}, *args, pass);
    }
}
