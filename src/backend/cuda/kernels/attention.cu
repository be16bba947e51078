/* Paged attention on tensor cores, for runs of any length.
 *
 * A block takes 64 rows of queries: all the heads that share one KV head, for consecutive tokens of one run. It meets
 * their pages one at a time, keeping a running softmax. When that gives too few blocks, several divide the pages and a
 * second kernel merges their results. */
#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/rope.cuh"
#include "backend/cuda/kernels/tensor_cores.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, ROWS = 16 * WARPS;
constexpr int MAX_STAGES = 4;
constexpr int PANEL_BYTES = PUNA_CUDA_PAGE_PANEL * sizeof(half);

struct Plan {
    int heads_per_kv, block_tokens;
    int splits, stages;
    /* Offsets in shared memory, which starts with the stages. Arrays are by side: keys, then values. */
    int stage_bytes, in_stage[2];
    int widened[2]; /* Q8_0 as F16 */
    int gates, bytes;
};

/* ---- What a block takes ---- */

struct Work {
    int first_token, tokens;
    int cache_index; /* of the first token */
    int first_page, end_page;
    const int32_t *page_table;
};

/* Run r's tiles are numbered from first_token / block_tokens + r, which leaves gaps but needs no table. */
DEVICE Work find_work(const Args &args, const Plan &plan) {
    const int tile = gridDim.y - 1 - blockIdx.y; /* the longest first */
    const auto first_tile = [&](int run) { return args.runs[run].first_token / plan.block_tokens + run; };
    int index = tile, skipped = 0;
    if (args.n_runs < args.tokens) {
        index = 0;
        for (int end = args.n_runs; end - index > 1;) {
            const int middle = (index + end) / 2;
            (first_tile(middle) <= tile ? index : end) = middle;
        }
        skipped = (tile - first_tile(index)) * plan.block_tokens;
    }
    const puna_cuda_run &run = args.runs[index];
    Work work = {run.first_token + skipped, min(plan.block_tokens, run.n_tokens - skipped), run.cache_index + skipped};
    work.page_table = args.page_tables + run.page_table[args.group];

    unsigned last = 0;
    for (int i = lane_id(); i < work.tokens; i += WARP) last = max(last, args.last_visible[work.first_token + i]);
    const PageRange pages(args, work.cache_index, warp_max(last));
    work.first_page = pages.first, work.end_page = pages.end;
    return work;
}

/* One of a lane's two rows, with its running softmax. Scores are in powers of two. */
struct Row {
    bool exists;
    int token, head;
    int first_visible, last_visible;
    float score_unit;
    float highest = NO_SCORE, total = 0; /* the total is this lane's share */

    DEVICE Row(const Args &args, const Plan &plan, const Work &work, int index) {
        exists = index < work.tokens * plan.heads_per_kv;
        const int offset = exists ? index / plan.heads_per_kv : 0;
        token = work.first_token + offset;
        head = blockIdx.x * plan.heads_per_kv + index % plan.heads_per_kv;
        first_visible = args.window ? work.cache_index + offset - args.window + 1 : 0;
        last_visible = args.last_visible[token];
    }
};

/* ---- Pages ---- */

struct Pages {
    const puna_cuda_cache &cache;
    const Plan &plan;

    DEVICE bool is_q8(int side) const { return side ? cache.q8_values : cache.q8_keys; }
    DEVICE Gate &gate(int stage) const { return ((Gate *)(launch_shared + plan.gates))[stage]; }
    DEVICE uint8_t *stored(int stage, int side) const {
        return launch_shared + stage * plan.stage_bytes + plan.in_stage[side];
    }
    DEVICE uint32_t panels(int stage, int side) const {
        return shared_address(is_q8(side) ? launch_shared + plan.widened[side] : stored(stage, side));
    }

    /* By one warp. */
    DEVICE void fetch(int stage, int page) const {
        for (int side = 0; side < 2; side++)
            gate(stage).deliver(stored(stage, side),
                                cache.pages + puna_cuda_side_offset(&cache, page, blockIdx.x, side),
                                puna_cuda_side_bytes(cache.head_size, is_q8(side)), false);
    }

    DEVICE void start(const Work &work, int warp) const {
        if (warp < min(plan.stages, work.end_page - work.first_page))
            fetch(warp, from_lane(work.page_table[work.first_page + warp], 0));
    }

    template <int PANELS> DEVICE void widen(int stage, int side) const {
#pragma unroll
        for (int first = 0; first < PANELS * PUNA_CUDA_PAGE_PANEL / 8; first += THREADS)
            ((uint4 *)(launch_shared + plan.widened[side]))[first + threadIdx.x] =
                widen_piece(stored(stage, side), PANELS, first + threadIdx.x);
    }
};

/* ---- The arithmetic ---- */

template <int PANELS> struct Attender {
    static constexpr int STEPS = PUNA_CUDA_PANEL_COLS / 16, EIGHTS = PUNA_CUDA_PANEL_COLS / 8;

    Row rows[2];
    Fragment queries[PANELS * STEPS];
    Sums out[PANELS][EIGHTS];

    /* Each row has its own unit, so that no query overflows F16. */
    DEVICE void load_query(int r, const float *query, const Args &args) {
        float2 pairs[PANELS * EIGHTS];
        float largest = 0;
#pragma unroll
        for (int i = 0; i < PANELS * EIGHTS; i++) {
            const int col = 8 * i + 2 * (lane_id() % 4);
            pairs[i] = rows[r].exists && col < args.cache.head_size ? *(const float2 *)(query + col) : float2{};
            largest = fmaxf(largest, fmaxf(fabsf(pairs[i].x), fabsf(pairs[i].y)));
        }
        const float unit = unit_for(lanes_max<4>(largest)), scale = copysignf(__frcp_rn(unit), args.scale);
        rows[r].score_unit = score_unit_for(unit, args.scale);
#pragma unroll
        for (int i = 0; i < PANELS * EIGHTS; i++)
            queries[i / 2][i % 2 * 2 + r] = pack_halves(pairs[i].x * scale, pairs[i].y * scale);
    }

    DEVICE void mask(Sums (&scores)[EIGHTS], int first_key) const {
        const auto partly = [&](const Row &row) {
            return row.first_visible > first_key || row.last_visible < first_key + PUNA_PAGE_TOKENS - 1;
        };
        if (!any_lane(partly(rows[0]) || partly(rows[1]))) return;
#pragma unroll
        for (int i = 0; i < EIGHTS * 4; i++) {
            const Row &row = rows[i % 4 / 2];
            const int key = first_key + i / 4 * 8 + 2 * (lane_id() % 4) + i % 2;
            if (key < row.first_visible || key > row.last_visible) scores[i / 4][i % 4] = -INFINITY;
        }
    }

    /* Turns row r's scores into weights, and scales what it has so far to match. */
    DEVICE void weigh(int r, const Sums (&scores)[EIGHTS], Fragment (&weights)[STEPS]) {
        Row &row = rows[r];
        float highest = -INFINITY;
#pragma unroll
        for (int i = 0; i < EIGHTS; i++) highest = fmaxf(highest, fmaxf(scores[i][2 * r], scores[i][2 * r + 1]));
        highest = fmaxf(row.highest, __fmul_rn(lanes_max<4>(highest), row.score_unit));
        const float shrink = fast_exp2(row.highest - highest);
        row.highest = highest;
        row.total *= shrink;
#pragma unroll
        for (int i = 0; i < EIGHTS; i++) {
            const auto weight = [&](float score) { return fast_exp2(__fmul_rn(score, row.score_unit) - highest); };
            const float a = weight(scores[i][2 * r]), b = weight(scores[i][2 * r + 1]);
            row.total += a + b;
            weights[i / 2][i % 2 * 2 + r] = pack_halves(a, b);
        }
        if (!any_lane(shrink != 1)) return;
#pragma unroll
        for (int i = 0; i < PANELS * EIGHTS * 2; i++) out[i / 2 / EIGHTS][i / 2 % EIGHTS][2 * r + i % 2] *= shrink;
    }

    DEVICE void attend(uint32_t keys, uint32_t values, int first_key) {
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

        mask(scores, first_key);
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

    template <class Visit> DEVICE void each_result(int r, int head_size, Visit visit) const {
#pragma unroll
        for (int i = 0; i < PANELS * EIGHTS; i++) {
            const Sums &sums = out[i / EIGHTS][i % EIGHTS];
            if (const int col = 8 * i + 2 * (lane_id() % 4); col < head_size)
                visit(col, float2{sums[2 * r], sums[2 * r + 1]});
        }
    }
};

/* ---- Results ---- */

template <int PANELS>
DEVICE void store_row(const Args &args, const Plan &plan, const Attender<PANELS> &attender, int r) {
    const Row &row = attender.rows[r];
    const int size = args.cache.head_size;
    const float total = lanes_sum<4>(row.total), scale = __frcp_rn(total);
    if (!row.exists) return;
    if (plan.splits == 1)
        return attender.each_result(
            r, size, [&](int col, float2 sums) { store_result(args, row.token, row.head, col, sums, scale); });
    float2 *partial = partial_row(args, row.token, row.head, blockIdx.z, plan.splits);
    attender.each_result(r, size, [&](int col, float2 sums) { partial[col / 2] = sums; });
    partial[size / 2] = {row.highest, total};
}

template <int PANELS>
__global__ void __launch_bounds__(THREADS, PANELS <= 2 ? 3 : 1)
    attention_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
    const Work work = find_work(args, plan);
    if (work.tokens <= 0) return;
    const int warp = warp_id(), first_row = 16 * warp + lane_id() / 4;
    const Pages pages = {args.cache, plan};
    Attender<PANELS> attender = {{Row(args, plan, work, first_row), Row(args, plan, work, first_row + 8)}};
    if (threadIdx.x < plan.stages) pages.gate(threadIdx.x).init(2);
    __syncthreads();

    await_inputs();
    admit_next();
    pages.start(work, warp);
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const Row &row = attender.rows[r];
        const size_t at = ((size_t)row.token * args.heads + row.head) * args.cache.head_size;
        attender.load_query(r, args.q + at, args);
    }

    int stage = 0, round = 0;
    for (int page = work.first_page; page < work.end_page; page++) {
        const int refill =
            warp == WARPS - 1 && page + plan.stages < work.end_page ? work.page_table[page + plan.stages] : -1;
        pages.gate(stage).wait(round);
        if (pages.is_q8(0) || pages.is_q8(1)) {
            for (int side = 0; side < 2; side++)
                if (pages.is_q8(side)) pages.widen<PANELS>(stage, side);
            publish_shared();
        }
        if (!WARPS_MULTIPLY_ALONE || 16 * warp < work.tokens * plan.heads_per_kv)
            attender.attend(pages.panels(stage, 0), pages.panels(stage, 1), page * PUNA_PAGE_TOKENS);
        __syncthreads();
        if (const int next = from_lane(refill, 0); next >= 0) pages.fetch(stage, next);
        if (++stage == plan.stages) stage = 0, round++;
    }
    store_row(args, plan, attender, 0);
    store_row(args, plan, attender, 1);
}

/* A block takes one row. Its threads are a pair of columns across, and share the splits down. */
constexpr int MERGE_DEPTH = 4;

__global__ void merge_kernel(const __grid_constant__ Args args, int splits) {
    __shared__ float2 shares[MERGE_DEPTH][PUNA_CUDA_MAX_HEAD_SIZE / 2];
    admit_next();
    const int token = blockIdx.x, head = blockIdx.y, pairs = args.cache.head_size / 2,
              pair = min(threadIdx.x, pairs - 1);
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
    if (threadIdx.y > 0 || threadIdx.x >= pairs) return;
    for (int i = 1; i < MERGE_DEPTH; i++) sums.x += shares[i][pair].x, sums.y += shares[i][pair].y;
    store_result(args, token, head, 2 * pair, sums, __frcp_rn(total));
}

/* ---- Planning ---- */

void lay_out(Plan &plan, const Args &args) {
    const puna_cuda_cache &cache = args.cache;
    const bool q8[2] = {cache.q8_keys, cache.q8_values};
    Layout stage = {1024}, all = {1024};
    for (int side = 0; side < 2; side++)
        plan.in_stage[side] = stage.take(puna_cuda_side_bytes(cache.head_size, q8[side]));
    plan.stage_bytes = stage.bytes;
    all.take(plan.stages * plan.stage_bytes);
    for (int side = 0; side < 2; side++)
        plan.widened[side] = all.take(q8[side] ? puna_cuda_side_bytes(cache.head_size, false) : 0);
    all.alignment = 16;
    plan.gates = all.take(MAX_STAGES * sizeof(Gate));
    plan.bytes = all.bytes;
}

Plan make_plan(const puna_cuda_queue &queue, const Args &args) {
    Plan plan = {};
    plan.heads_per_kv = args.heads / args.cache.kv_heads;
    plan.block_tokens = ROWS / plan.heads_per_kv;
    for (plan.stages = MAX_STAGES;; plan.stages--) {
        lay_out(plan, args);
        if (plan.stages == 1 || plan.bytes <= queue.shared_bytes / (plan.stages > 2 ? 3 : 1)) return plan;
    }
}

} // namespace

bool puna_cuda_attention_fits(const puna_cuda_queue *queue, const puna_cuda_cache *cache, int heads) {
    Args args = {};
    args.cache = *cache, args.heads = heads;
    return heads / cache->kv_heads <= ROWS && (size_t)make_plan(*queue, args).bytes <= queue->shared_bytes;
}

void puna_cuda_attention(puna_cuda_queue *queue, const Args *args) {
    Plan plan = make_plan(*queue, *args);
    const int tiles = args->n_runs + (args->n_runs < args->tokens ? args->tokens / plan.block_tokens : 0);
    plan.splits = choose_splits(*queue, *args, tiles * args->cache.kv_heads);
    const int panels = puna_cuda_head_panels(args->cache.head_size);
    const auto kernel = panels == 1   ? attention_kernel<1>
                        : panels == 2 ? attention_kernel<2>
                        : panels == 3 ? attention_kernel<3>
                                      : attention_kernel<4>;
    launch(queue, kernel, {dim3(args->cache.kv_heads, tiles, plan.splits), THREADS, (size_t)plan.bytes}, *args, plan);
    merge_splits(queue, *args, plan.splits);
}

void merge_splits(puna_cuda_queue *queue, const Args &args, int splits) {
    const dim3 threads(puna_cuda_head_panels(args.cache.head_size) * WARP, MERGE_DEPTH);
    if (splits > 1) launch(queue, merge_kernel, {dim3(args.tokens, args.heads), threads}, args, splits);
}
