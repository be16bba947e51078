/* Products with up to four tokens, which wait for nothing but memory.
 *
 * A block takes a few whole strips, and its warps take their tiles in turn. Each warp keeps a ring of tiles in flight,
 * and fills it while the kernel before is still running. The input is read as F32, normed and scaled here, so a layer
 * needs no other kernel between its products. */
#include "backend/cuda/kernels/product.cuh"

namespace {

constexpr int WARPS = 16, THREADS = WARPS * WARP;
constexpr int MAX_STRIPS = 16, MAX_DEPTH = 8;
/* Lane n of a warp knows where the warp's n'th tile is. */
constexpr int MAX_TILES = WARPS * WARP;
constexpr int TILE_HALF_BYTES = PUNA_CUDA_TILE_COLS * sizeof(half);

struct Plan {
    int tokens;     /* of one block */
    int row_tiles;  /* across a matrix */
    int tiles;      /* across the input, which may be a row for each of several experts */
    int strips;     /* of one block */
    int ring_bytes; /* of one warp */
    int l2_tiles;   /* that a warp fetches early beyond its ring */
    int once;
    /* Offsets in shared memory, which starts with the rings. */
    int halves, sums, gates, units, squares, scales, bytes;
};

struct Block {
    const puna_cuda_matvec_args &args;
    const Plan &plan;
    const Share share;
    const int warp, lane;

    template <class T> DEVICE T *shared(int offset) const { return (T *)(launch_shared + offset); }
    DEVICE const puna_cuda_part &part() const { return args.product.parts[share.part]; }
    DEVICE int first_token() const {
        return args.experts == PUNA_CUDA_TO_EXPERTS ? blockIdx.y / args.used : blockIdx.y;
    }
    DEVICE const float *routes() const { return args.routes + first_token() * 2 * args.used; }
    /* By strip, warp, token and pair of rows. */
    DEVICE float2 *sums(int strip, int of_warp, int token) const {
        return shared<float2>(plan.sums) + ((strip * WARPS + of_warp) * plan.tokens + token) * STRIP_PAIRS;
    }
};

/* ---- The weights ---- */

struct Ring {
    const uint8_t *matrix;
    uint8_t *slots;
    Gate *gates;
    int depth, span_bytes, n_tiles;
    bool once;
    uint32_t my_offset, my_strip_and_k; /* the offset is in units of 16 bytes */

    DEVICE void fetch(int n, int slot) {
        const uint8_t *span = matrix + (size_t)from_lane(my_offset, n) * 16;
        gates[slot].deliver(slots + slot * span_bytes, span, span_bytes, once);
    }
};

DEVICE Ring start_ring(const Block &block) {
    const Plan &plan = block.plan;
    const puna_cuda_matrix &matrix = block.part().matrix;
    const int mine = block.lane * WARPS + block.warp, strip = mine / plan.tiles, k = mine % plan.tiles;
    const int choice = block.args.experts == PUNA_CUDA_TO_EXPERTS ? blockIdx.y % block.args.used : k / plan.row_tiles;
    const size_t expert = block.args.experts ? (int)load_fresh(block.routes() + choice) : 0;
    size_t offset = (expert * matrix.strips + block.share.first_strip + strip) * matrix.strip_bytes;

    Ring ring;
    with_tile(matrix.format, [&](auto tag) {
        using T = TILE_OF(tag);
        offset += T::span_offset(k % plan.row_tiles);
        ring.span_bytes = T::SPAN_BYTES;
        ring.depth = min(MAX_DEPTH, plan.ring_bytes / T::SPAN_BYTES);
    });
    ring.once = plan.once;
    ring.matrix = matrix.tiles;
    ring.slots = block.shared<uint8_t>(block.warp * plan.ring_bytes);
    ring.gates = block.shared<Gate>(plan.gates) + block.warp * MAX_DEPTH;
    ring.n_tiles = ceil_div(block.share.strips * plan.tiles - block.warp, WARPS);
    ring.my_offset = offset / 16;
    ring.my_strip_and_k = strip << 16 | k;

    if (block.lane < ring.depth) ring.gates[block.lane].init(1);
    sync_warp();
    for (int n = 0; n < min(ring.depth, ring.n_tiles); n++) ring.fetch(n, n);
    if (block.lane >= ring.depth && block.lane < min(ring.depth + plan.l2_tiles, ring.n_tiles))
        prefetch_to_l2(matrix.tiles + offset, ring.span_bytes);
    return ring;
}

/* ---- The input ---- */

DEVICE float4 load_four(const float *row, int col, int width) {
    if (width % 4 == 0) return col < width ? *(const float4 *)(row + col) : float4{};
    const auto at = [&](int i) { return col + i < width ? row[col + i] : 0; };
    return {at(0), at(1), at(2), at(3)};
}

/* Each tile of each token has its own unit, so no warp waits for another. Tiles are ordered for 16-byte loads: by
 * quarter of a group, then by token, then by group. */
DEVICE void store_input_tile(const Block &block, int token, int k, float4 x, float weight) {
    const float largest = fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
    const float unit = unit_for(__uint_as_float(warp_max(__float_as_uint(largest)))), scale = __frcp_rn(unit);
    const int quarter = block.lane % 8 / 2, group = block.lane / 8;
    const int at = (((k * 4 + quarter) * block.plan.tokens + token) * 4 + group) * 2 + block.lane % 2;
    block.shared<uint2>(block.plan.halves)[at] = {pack_halves(x.x * scale, x.y * scale),
                                                  pack_halves(x.z * scale, x.w * scale)};
    block.shared<float>(block.plan.units)[k * PUNA_CUDA_MATVEC_TOKENS + token] = unit * weight;
}

/* A warp loads BATCH tiles before it uses any. The norm's scale comes last, since the product is linear. */
template <bool NORM, int BATCH> DEVICE void load_input(const Block &block, int token) {
    const Plan &plan = block.plan;
    const puna_cuda_rows &in = block.args.in;
    const bool mixing = !NORM && block.args.experts == PUNA_CUDA_FROM_EXPERTS;
    const float *rows = in.data + (size_t)(block.first_token() + token) * (mixing ? block.args.used : 1) * in.width;
    float squares = 0;
    for (int first = block.warp; first < plan.tiles; first += BATCH * WARPS) {
        float4 x[BATCH], gain[BATCH];
        float weight[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const int k = first + i * WARPS;
            if (k >= plan.tiles) break;
            const int choice = mixing ? k / plan.row_tiles : 0;
            const int col = (k - choice * plan.row_tiles) * PUNA_CUDA_TILE_COLS + 4 * block.lane;
            x[i] = load_four(rows + choice * in.width, col, in.width);
            weight[i] = mixing ? block.routes()[block.args.used + choice] : 1;
            if (NORM) gain[i] = load_four(in.norm.gain, col, in.width);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (first + i * WARPS >= plan.tiles) break;
            if (NORM) {
                squares += x[i].x * x[i].x + x[i].y * x[i].y + x[i].z * x[i].z + x[i].w * x[i].w;
                x[i] = {x[i].x * gain[i].x, x[i].y * gain[i].y, x[i].z * gain[i].z, x[i].w * gain[i].w};
            }
            store_input_tile(block, token, first + i * WARPS, x[i], weight[i]);
        }
    }
    if (NORM) block.shared<float>(plan.squares)[token * WARPS + block.warp] = lanes_sum(squares);
}

DEVICE void find_norm_scale(const Block &block, int token) {
    const puna_cuda_rows &in = block.args.in;
    float scale = 1;
    if (in.norm.kind != PUNA_NORM_NONE) {
        const float squares =
            lanes_sum<WARPS>(block.shared<float>(block.plan.squares)[token * WARPS + block.lane % WARPS]);
        scale = rsqrtf(squares / in.width + in.norm.eps);
    }
    block.shared<float>(block.plan.scales)[token] = scale;
}

/* ---- The product ---- */

template <class T> DEVICE void multiply_tiles(const Block &block, Ring &ring) {
    const Plan &plan = block.plan;
    const int g = block.lane / 4, t = block.lane % 4;
    const uint4 *halves = block.shared<uint4>(plan.halves) + min(g, plan.tokens - 1) * 4 + t;
    const float2 *units = block.shared<float2>(plan.units) + t % 2;
    Sums total = {};
    int slot = 0, round = 0;
    for (int n = 0; n < ring.n_tiles; n++) {
        const uint32_t place = from_lane(ring.my_strip_and_k, n), strip = place >> 16, k = place & 0xffff;
        ring.gates[slot].wait(round);
        T tile;
        tile.load(ring.slots + slot * T::SPAN_BYTES, k, block.lane);
        Sums sums[2] = {};
#pragma unroll
        for (int quarter = 0; quarter < 4; quarter++) {
            const uint4 x = halves[(k * 4 + quarter) * plan.tokens * 4];
            Fragment weights;
            tile.decode(weights, 2 * quarter);
            multiply(sums[0], weights, x.x, x.y);
            tile.decode(weights, 2 * quarter + 1);
            multiply(sums[1], weights, x.z, x.w);
        }
        const float2 unit = units[k * PUNA_CUDA_MATVEC_TOKENS / 2];
#pragma unroll
        for (int i = 0; i < 4; i++) total[i] += (sums[0][i] + sums[1][i]) * (i % 2 ? unit.y : unit.x);

        sync_warp();
        if (n + ring.depth < ring.n_tiles) ring.fetch(n + ring.depth, slot);
        if (++slot == ring.depth) slot = 0, round++;
        if (k + WARPS < plan.tiles) continue;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if (2 * t + i < plan.tokens) block.sums(strip, block.warp, 2 * t + i)[g] = {total[i], total[2 + i]};
            total[i] = total[2 + i] = 0;
        }
    }
}

__global__ void __launch_bounds__(THREADS, 2)
    matvec_kernel(const __grid_constant__ puna_cuda_matvec_args args, const __grid_constant__ Plan plan) {
    const Block block = {args, plan, share_of_block(args.product, blockIdx.x, plan.strips), warp_id(), lane_id()};
    /* The way back from the experts may read the routes early: the way there admitted it only once they were final. */
    if (args.experts == PUNA_CUDA_TO_EXPERTS) await_inputs();
    if (threadIdx.x == 0 && args.in.norm.gain && blockIdx.x % 16 == 0)
        prefetch_to_l2(args.in.norm.gain, args.in.width / 4 * 16);
    Ring ring = start_ring(block);
    for (int strip = 0; strip < block.share.strips; strip++)
        if (block.lane < plan.tokens * STRIP_PAIRS) block.sums(strip, block.warp, 0)[block.lane] = {};
    await_inputs();
    admit_next();

    for (int token = 0; token < plan.tokens; token++) {
        if (args.in.norm.kind == PUNA_NORM_NONE) load_input<false, 7>(block, token);
        if (args.in.norm.kind != PUNA_NORM_NONE) load_input<true, 2>(block, token);
    }
    __syncthreads();
    if (block.warp >= WARPS - plan.tokens) find_norm_scale(block, WARPS - 1 - block.warp);
    with_tile(block.part().matrix.format, [&](auto tag) { multiply_tiles<TILE_OF(tag)>(block, ring); });
    __syncthreads();

    const int pair = threadIdx.x % (MAX_STRIPS * STRIP_PAIRS), token = threadIdx.x / (MAX_STRIPS * STRIP_PAIRS);
    if (pair >= block.share.strips * STRIP_PAIRS || token >= plan.tokens) return;
    Results<1> results = {{},
                          block.share.first_strip * STRIP_PAIRS + pair,
                          (int)blockIdx.y + token,
                          1,
                          block.shared<float>(plan.scales) + token};
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        const float2 sum = block.sums(pair / STRIP_PAIRS, warp, token)[pair % STRIP_PAIRS];
        results.sums[0].x += sum.x, results.sums[0].y += sum.y;
    }
    emit(args.product, block.part(), results);
}

/* ---- Planning ---- */

/* With experts, each token, or each choice of a token, has blocks of its own. */
int count_rows_of_blocks(const puna_cuda_matvec_args &args) {
    if (args.experts == PUNA_CUDA_NO_EXPERTS) return 1;
    return args.in.rows * (args.experts == PUNA_CUDA_TO_EXPERTS ? args.used : 1);
}

/* The fewest strips to a block that need no more waves of blocks than the most would. */
int choose_strips(const puna_cuda_queue &queue, const puna_cuda_matvec_args &args, int tiles) {
    const auto waves = [&](int strips) {
        return ceil_div(count_blocks(args.product, strips) * count_rows_of_blocks(args), queue.processors);
    };
    int strips = max(1, min(MAX_STRIPS, MAX_TILES / tiles));
    while (strips > 1 && waves(strips - 1) == waves(strips)) strips--;
    return strips;
}

void lay_out(Plan &plan) {
    Layout layout = {16};
    layout.take(WARPS * plan.ring_bytes);
    plan.halves = layout.take(plan.tiles * plan.tokens * TILE_HALF_BYTES);
    plan.sums = layout.take(plan.strips * WARPS * plan.tokens * STRIP_PAIRS * sizeof(float2));
    plan.gates = layout.take(WARPS * MAX_DEPTH * sizeof(Gate));
    plan.units = layout.take(plan.tiles * PUNA_CUDA_MATVEC_TOKENS * sizeof(float));
    plan.squares = layout.take(plan.tokens * WARPS * sizeof(float));
    plan.scales = layout.take(plan.tokens * sizeof(float));
    plan.bytes = layout.bytes;
}

Plan make_plan(const puna_cuda_queue &queue, const puna_cuda_matvec_args &args) {
    Plan plan = {};
    plan.tokens = args.experts ? 1 : args.in.rows;
    plan.row_tiles = tiles_across(args.in.width);
    plan.tiles = plan.row_tiles * (args.experts == PUNA_CUDA_FROM_EXPERTS ? args.used : 1);
    plan.strips = choose_strips(queue, args, plan.tiles);
    plan.l2_tiles = 0;
    plan.once = 1;

    lay_out(plan);
    /* Half a processor's memory leaves room for the next kernel, but two tiles in flight matter more. */
    const int span = span_bytes_of(args.product), whole = (int)queue.shared_bytes;
    const auto depth_within = [&](int bytes) { return (bytes - plan.bytes) / (WARPS * span); };
    const int depth = max(depth_within(whole / 2 - 1024), min(2, depth_within(whole)));
    plan.ring_bytes = span * max(1, min(min(depth, MAX_DEPTH), ceil_div(plan.strips * plan.tiles, WARPS)));
    lay_out(plan);
    return plan;
}

} // namespace

bool puna_cuda_matvec_fits(const puna_cuda_queue *queue, const puna_cuda_matvec_args *args) {
    if (args->in.rows > PUNA_CUDA_MATVEC_TOKENS) return false;
    const Plan plan = make_plan(*queue, *args);
    return plan.tiles <= MAX_TILES && (size_t)plan.bytes <= queue->shared_bytes;
}

void puna_cuda_matvec(puna_cuda_queue *queue, const puna_cuda_matvec_args *args) {
    const Plan plan = make_plan(*queue, *args);
    const dim3 blocks(count_blocks(args->product, plan.strips), count_rows_of_blocks(*args));
    launch(queue, matvec_kernel, {blocks, THREADS, (size_t)plan.bytes}, *args, plan);
}
