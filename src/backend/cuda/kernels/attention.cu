/* Paged attention on tensor cores, for runs of any length.
 *
 * A block takes 64 rows of queries: all the heads that share one KV head, for consecutive tokens of one run. It meets
 * their pages one at a time, keeping a running softmax. When that gives too few blocks, several divide the pages and a
 * second kernel merges their results. */
#include "backend/cuda/kernels/attention.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, ROWS = 16 * WARPS;
constexpr int MAX_STAGES = 4;
constexpr int PANEL_BYTES = PUNA_CUDA_PAGE_PANEL * sizeof(half);

struct Plan {
    int heads_per_kv, block_tokens;
    int stages;
    /* Offsets in shared memory, which starts with the stages. Arrays are by side: keys, then values. */
    int stage_bytes, in_stage[2];
    int widened[2]; /* other types as F16 */
    int gates, bytes;
};

/* ---- Pages ---- */

struct Pages {
    const puna_cuda_cache &cache;
    const Plan &plan;

    DEVICE bool is_widened(int side) const { return cache.types[side] != PUNA_F16; }
    DEVICE Gate &gate(int stage) const { return ((Gate *)(launch_shared + plan.gates))[stage]; }
    DEVICE uint8_t *stored(int stage, int side) const {
        return launch_shared + stage * plan.stage_bytes + plan.in_stage[side];
    }
    DEVICE uint32_t panels(int stage, int side) const {
        return shared_address(is_widened(side) ? launch_shared + plan.widened[side] : stored(stage, side));
    }

    /* By one warp. */
    DEVICE void fetch(int stage, int page) const {
        for (int side = 0; side < 2; side++)
            gate(stage).deliver(stored(stage, side), puna_cuda_side_at(&cache, page, blockIdx.x, side),
                                cache.side_bytes[side], false);
    }

    template <int PANELS> DEVICE void widen(int stage, int side) const {
        Side{stored(stage, side), cache.types[side], PANELS * PUNA_PAGE_TOKENS}.with_reader([&](auto read) {
#pragma unroll 4
            for (int first = 0; first < PANELS * PUNA_CUDA_PAGE_PANEL / 8; first += THREADS)
                ((uint4 *)(launch_shared + plan.widened[side]))[first + threadIdx.x] = read(first + threadIdx.x);
        });
    }
};

/* ---- The arithmetic ---- */

template <int PANELS> struct Attender {
    static constexpr int STEPS = PUNA_CUDA_PANEL_COLS / 16, EIGHTS = PUNA_CUDA_PANEL_COLS / 8;

    Row rows[2];
    Fragment queries[PANELS * STEPS];
    Sums out[PANELS][EIGHTS];

    DEVICE void weigh(int r, const Sums (&scores)[EIGHTS], Fragment (&weights)[STEPS]) {
        const float shrink = rows[r].weigh(r, scores, rows[r].score_unit, weights);
        if (!any_lane(shrink != 1)) return;
#pragma unroll
        for (int i = 0; i < PANELS * EIGHTS * 2; i++) out[i / 2 / EIGHTS][i / 2 % EIGHTS][2 * r + i % 2] *= shrink;
    }

    DEVICE void attend(uint32_t keys, uint32_t values, int first_key, float soft_cap) {
        /* ptxas 13.0 gives the weights the registers of unchanging queries of the same size. No key is negative. */
        if constexpr (PANELS == 1)
            for (Fragment &fragment : queries)
                for (uint32_t &pair : fragment) asm volatile("xor.b32 %0, %0, %1;" : "+r"(pair) : "r"(first_key >> 31));
        Sums scores[EIGHTS] = {};
        pin(scores);
        begin_products();
#pragma unroll
        for (int i = 0; i < PANELS * STEPS; i++)
            multiply_panel<PANEL_COLUMNS>(scores, queries[i], keys + i / STEPS * PANEL_BYTES, i % STEPS);
        end_products();
        await_products();
        pin(scores);

        cap_scores(soft_cap, scores, {rows[0].score_unit, rows[1].score_unit});
        mask_scores(rows, scores, first_key);
        Fragment weights[STEPS];
        weigh(0, scores, weights);
        weigh(1, scores, weights);

        pin(weights);
        pin_out();
        begin_products();
#pragma unroll
        for (int i = 0; i < PANELS * STEPS; i++)
            multiply_panel<PANEL_ROWS>(out[i % PANELS], weights[i / PANELS], values + i % PANELS * PANEL_BYTES,
                                       i / PANELS);
        end_products();
        await_products();
        pin_out();
    }

    DEVICE void pin_out() {
#pragma unroll
        for (int i = 0; i < PANELS; i++) pin(out[i]);
    }

    DEVICE void store(const Args &args, int r) const {
        rows[r].store(args, [&](auto visit) {
#pragma unroll
            for (int i = 0; i < PANELS * EIGHTS; i++) {
                const Sums &sums = out[i / EIGHTS][i % EIGHTS];
                if (const int col = 8 * i + 2 * (lane_id() % 4); col < args.keys.cache.head_size)
                    visit(col, float2{sums[2 * r], sums[2 * r + 1]});
            }
        });
    }
};

template <int PANELS>
__global__ void __launch_bounds__(THREADS, PANELS <= 2 ? 3 : 1)
    attention_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
    const RunTile tile = find_tile(args.runs, plan.block_tokens, gridDim.y - 1 - blockIdx.y); /* the longest first */
    if (tile.tokens <= 0) return;
    const Split split = split_pages(args, tile.cache_index, last_seen_by(args, tile));
    const int32_t *page_table = page_table_of(args.runs, *tile.run, args.keys.group);
    const int warp = warp_id();
    const auto row = [&](int r) {
        return Row(args, tile, blockIdx.x * plan.heads_per_kv, plan.heads_per_kv, 16 * warp + lane_id() / 4 + 8 * r);
    };
    const Pages pages = {args.keys.cache, plan};
    Attender<PANELS> attender = {{row(0), row(1)}};
    if (threadIdx.x < plan.stages) pages.gate(threadIdx.x).init(2);
    __syncthreads();

    await_inputs();
    admit_next();
    if (warp < min(plan.stages, split.end - split.first))
        pages.fetch(warp, from_lane(page_table[split.first + warp], 0));
#pragma unroll
    for (int r = 0; r < 2; r++) attender.rows[r].load_query(args, r, attender.queries, [](int i) { return 16 * i; });

    int stage = 0, round = 0;
    for (int page = split.first; page < split.end; page++) {
        const int refill = warp == WARPS - 1 && page + plan.stages < split.end ? page_table[page + plan.stages] : -1;
        pages.gate(stage).wait(round);
        if (pages.is_widened(0) || pages.is_widened(1)) {
#pragma unroll 1
            for (int side = 0; side < 2; side++)
                if (pages.is_widened(side)) pages.widen<PANELS>(stage, side);
            publish_shared();
        }
        if (!WARPS_MULTIPLY_ALONE || 16 * warp < tile.tokens * plan.heads_per_kv)
            attender.attend(pages.panels(stage, 0), pages.panels(stage, 1), page * PUNA_PAGE_TOKENS, args.soft_cap);
        __syncthreads();
        if (const int next = from_lane(refill, 0); next >= 0) pages.fetch(stage, next);
        if (++stage == plan.stages) stage = 0, round++;
    }
    attender.store(args, 0);
    attender.store(args, 1);
}

/* A block takes up to MERGE_PAIRS of one row. Its threads are a pair of columns across, and share the splits down. */
constexpr int MERGE_DEPTH = 4, MERGE_PAIRS = 128;

__global__ void merge_kernel(const __grid_constant__ Args args, int splits) {
    __shared__ float2 shares[MERGE_DEPTH][MERGE_PAIRS];
    admit_next();
    const int token = blockIdx.x, head = blockIdx.y, pairs = args.keys.cache.value_size / 2;
    const int own = blockIdx.z * MERGE_PAIRS + threadIdx.x, pair = min(own, pairs - 1);
    const auto load = [&](int split, int at, float2 missing) {
        return split < splits ? partial_row(args, token, head, split, splits)[at] : missing;
    };
    await_inputs();
    const float2 softmax[2] = {load(lane_id(), pairs, {NO_SCORE, 0}), load(WARP + lane_id(), pairs, {NO_SCORE, 0})};
    float2 parts[MAX_SPLITS / MERGE_DEPTH], sums = {};
#pragma unroll
    for (int i = 0; i < MAX_SPLITS / MERGE_DEPTH; i++) parts[i] = load(i * MERGE_DEPTH + threadIdx.y, pair, {});

    const float highest = lanes_max(fmaxf(softmax[0].x, softmax[1].x));
    const float shrinks[2] = {fast_exp2(softmax[0].x - highest), fast_exp2(softmax[1].x - highest)};
    const float total = lanes_sum(shrinks[0] * softmax[0].y + shrinks[1] * softmax[1].y);
#pragma unroll
    for (int i = 0; i < MAX_SPLITS / MERGE_DEPTH; i++) {
        const float shrink = from_lane(shrinks[i * MERGE_DEPTH / WARP], i * MERGE_DEPTH % WARP + threadIdx.y);
        sums.x += shrink * parts[i].x, sums.y += shrink * parts[i].y;
    }
    shares[threadIdx.y][threadIdx.x] = sums;
    __syncthreads();
    if (threadIdx.y > 0 || own >= pairs) return;
    for (int i = 1; i < MERGE_DEPTH; i++) sums.x += shares[i][threadIdx.x].x, sums.y += shares[i][threadIdx.x].y;
    store_result(args, token, head, 2 * pair, sums, __frcp_rn(total));
}

/* ---- Planning ---- */

void lay_out(Plan &plan, const Args &args) {
    const puna_cuda_cache &cache = args.keys.cache;
    Layout stage = {1024}, all = {1024};
    for (int side = 0; side < 2; side++) plan.in_stage[side] = stage.take(cache.side_bytes[side]);
    plan.stage_bytes = stage.bytes;
    all.take(plan.stages * plan.stage_bytes);
    for (int side = 0; side < 2; side++)
        plan.widened[side] = all.take(
            cache.types[side] == PUNA_F16 ? 0 : puna_cuda_side_bytes(cache.head_size, PUNA_PAGE_TOKENS, PUNA_F16));
    all.alignment = 16;
    plan.gates = all.take(MAX_STAGES * sizeof(Gate));
    plan.bytes = all.bytes;
}

Plan make_plan(const puna_cuda_queue &queue, const Args &args) {
    Plan plan = {};
    plan.heads_per_kv = args.heads / args.keys.cache.kv_heads;
    plan.block_tokens = ROWS / plan.heads_per_kv;
    for (plan.stages = MAX_STAGES;; plan.stages--) {
        lay_out(plan, args);
        if (plan.stages == 1 || plan.bytes <= queue.shared_bytes / (plan.stages > 2 ? 3 : 1)) return plan;
    }
}

} // namespace

void puna_cuda_attention(puna_cuda_queue *queue, const Args *args) {
    const puna_cuda_cache &cache = args->keys.cache;
    const Plan plan = make_plan(*queue, *args);
    if (puna_cuda_is_latent(&cache) || cache.head_size > PUNA_CUDA_MAX_HEAD_SIZE || plan.heads_per_kv > ROWS ||
        (size_t)plan.bytes > queue->shared_bytes)
        return attend_gathered(queue, *args);
    const int tiles = count_tiles(args->runs, plan.block_tokens);
    const int splits = choose_page_splits(*queue, *args, tiles * cache.kv_heads);
    const int panels = puna_cuda_head_panels(cache.head_size);
    const auto kernel = panels == 1   ? attention_kernel<1>
                        : panels == 2 ? attention_kernel<2>
                        : panels == 3 ? attention_kernel<3>
                                      : attention_kernel<4>;
    launch(queue, kernel, {dim3(cache.kv_heads, tiles, splits), THREADS, (size_t)plan.bytes}, *args, plan);
    merge_splits(queue, *args, splits);
}

void merge_splits(puna_cuda_queue *queue, const Args &args, int splits) {
    const int pairs = args.keys.cache.value_size / 2;
    const dim3 blocks(args.runs.tokens, args.heads, ceil_div(pairs, MERGE_PAIRS));
    const dim3 threads(min(PUNA_ROUND_UP(pairs, WARP), MERGE_PAIRS), MERGE_DEPTH);
    if (splits > 1) launch(queue, merge_kernel, {blocks, threads}, args, splits);
}
