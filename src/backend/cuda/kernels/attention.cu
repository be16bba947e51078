/* Paged attention on tensor cores, for prompts and for generation.
 *
 * A block takes 64 rows of queries: all the heads that share one KV head, for consecutive tokens of one run. It meets
 * their pages one at a time, keeping a running softmax. When that gives too few blocks, several divide the pages and a
 * second kernel merges their results. */
#include "backend/cuda/kernels/rope.cuh"
#include "backend/cuda/kernels/tensor_cores.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, ROWS = 16 * WARPS;
constexpr int MAX_STAGES = 4, MAX_SPLITS = 64;
constexpr int PANEL_BYTES = PUNA_CUDA_PAGE_PANEL * sizeof(half);

struct Plan {
    int heads_per_kv, block_tokens;
    int splits, stages;
    /* Offsets in shared memory, which starts with the stages. Arrays are by side: keys, then values. */
    int stage_bytes, in_stage[2];
    int widened[2]; /* Q8_0 as F16 */
    int gates, turns, fresh, bytes;
};

using Args = puna_cuda_attention_args;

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
    const int first_page = args.window ? max(0, work.cache_index - args.window + 1) / PUNA_PAGE_TOKENS : 0;
    const int end_page = warp_max(last) / PUNA_PAGE_TOKENS + 1, each = ceil_div(end_page - first_page, plan.splits);
    work.first_page = from_lane(min(end_page, first_page + (int)blockIdx.z * each), 0);
    work.end_page = from_lane(min(end_page, work.first_page + each), 0);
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

/* ---- The step before attention, for a run of one token ---- */

/* The block's query heads, then its key, then its value. */
DEVICE float *fresh_head(const Args &args, const Plan &plan, int index) {
    return (float *)(launch_shared + plan.fresh) + index * args.cache.head_size;
}

DEVICE void make_fresh_heads(const Args &args, const Plan &plan, int token, int warp) {
    const puna_cuda_rope_args &rope = args.rope;
    const int size = args.cache.head_size, kv_heads = args.cache.kv_heads, queries = plan.heads_per_kv;
    float2 *turns = (float2 *)(launch_shared + plan.turns);
    find_turns(rope.rope, rope.positions[token], turns);
    const float *gain = warp % 2 ? rope.q_norm.gain : rope.k_norm.gain;
    if (gain && lane_id() == 0) prefetch_to_l2(gain, size / 4 * 16);
    await_inputs();
    admit_next();

    const int width = (args.heads + 2 * kv_heads) * size, floats = (queries + 2) * size;
    for (int first = 2 * threadIdx.x; first < floats; first += 8 * THREADS) {
        int cols[4];
        float2 pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int at = first + 2 * i * THREADS, past_queries = at - queries * size;
            const int key_col = (args.heads + blockIdx.x) * size + past_queries;
            cols[i] = past_queries < 0      ? blockIdx.x * queries * size + at
                      : past_queries < size ? key_col
                      : at < floats         ? key_col + (kv_heads - 1) * size
                                            : width;
            if (!args.qkv_terms.count) pairs[i] = load_pair(rope.qkv + (size_t)token * width, cols[i], width);
        }
        if (args.qkv_terms.count) add_terms(args.qkv_terms, token, width, cols, pairs);
#pragma unroll
        for (int i = 0; i < 4; i++) store_pair(fresh_head(args, plan, 0), first + 2 * i * THREADS, floats, pairs[i]);
    }
    __syncthreads();
    for (int h = warp; h <= queries; h += WARPS) {
        norm_head(fresh_head(args, plan, h), size, h < queries ? rope.q_norm : rope.k_norm);
        rotate_head(fresh_head(args, plan, h), rope.rope, turns);
    }
    __syncthreads();
}

/* The page was fetched before its newest slot was known, so that slot goes both to the cache and to the copy. */
DEVICE void store_fresh_heads(const Args &args, const Pages &pages, int stage, const Work &work, int page, int warp) {
    const int side = warp % 2;
    uint8_t *to = warp < 2 ? pages.stored(stage, side)
                           : args.cache.pages + puna_cuda_side_offset(&args.cache, page, blockIdx.x, side);
    store_head(to, pages.is_q8(side), work.cache_index % PUNA_PAGE_TOKENS,
               fresh_head(args, pages.plan, pages.plan.heads_per_kv + side), args.cache.head_size);
    publish_shared();
}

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

/* A mean of stored values fits F16 as it is. */
DEVICE void store_result(const Args &args, int token, int head, int col, float2 sums, float scale) {
    const int size = args.cache.head_size, at = head * size + col;
    const float2 pair = {sums.x * scale, sums.y * scale};
    if (!args.out_panels.halves) {
        *(float2 *)(args.out + (size_t)token * args.heads * size + at) = pair;
        return;
    }
    *(uint32_t *)panel_element(args.out_panels, token, place_of_column(at)) =
        pack_halves(clamp_to(pair.x, LARGEST_HALF), clamp_to(pair.y, LARGEST_HALF));
    if (at == 0) args.out_panels.units[token] = 1;
}

/* A row's sums, followed by its highest score and its total. */
DEVICE float2 *partial_row(const Args &args, const Plan &plan, int token, int head, int split) {
    return (float2 *)args.partials +
           (((size_t)token * args.heads + head) * plan.splits + split) * (args.cache.head_size / 2 + 1);
}

template <int PANELS>
DEVICE void store_row(const Args &args, const Plan &plan, const Attender<PANELS> &attender, int r) {
    const Row &row = attender.rows[r];
    const int size = args.cache.head_size;
    const float total = lanes_sum<4>(row.total), scale = __frcp_rn(total);
    if (!row.exists) return;
    if (plan.splits == 1)
        return attender.each_result(
            r, size, [&](int col, float2 sums) { store_result(args, row.token, row.head, col, sums, scale); });
    float2 *partial = partial_row(args, plan, row.token, row.head, blockIdx.z);
    attender.each_result(r, size, [&](int col, float2 sums) { partial[col / 2] = sums; });
    partial[size / 2] = {row.highest, total};
}

template <int PANELS>
__global__ void __launch_bounds__(THREADS, PANELS <= 2 ? 3 : 1)
    attention_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
    const Work work = find_work(args, plan);
    if (work.tokens <= 0) return;
    const int warp = warp_id(), first_row = 16 * warp + lane_id() / 4;
    const bool fused = args.rope.qkv;
    const Pages pages = {args.cache, plan};
    Attender<PANELS> attender = {{Row(args, plan, work, first_row), Row(args, plan, work, first_row + 8)}};
    if (threadIdx.x < plan.stages) pages.gate(threadIdx.x).init(2);
    __syncthreads();

    if (!fused) await_inputs(), admit_next();
    pages.start(work, warp);
    const int newest_page = fused ? work.cache_index / PUNA_PAGE_TOKENS : -1;
    const int newest_page_id = fused ? work.page_table[newest_page] : 0;
    if (fused) make_fresh_heads(args, plan, work.first_token, warp);
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const Row &row = attender.rows[r];
        const size_t at = ((size_t)row.token * args.heads + row.head) * args.cache.head_size;
        attender.load_query(r, fused ? fresh_head(args, plan, first_row + 8 * r) : args.q + at, args);
    }

    int stage = 0, round = 0;
    for (int page = work.first_page; page < work.end_page; page++) {
        const int refill =
            warp == WARPS - 1 && page + plan.stages < work.end_page ? work.page_table[page + plan.stages] : -1;
        pages.gate(stage).wait(round);
        if (page == newest_page) store_fresh_heads(args, pages, stage, work, newest_page_id, warp);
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

__global__ void merge_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
    __shared__ float2 shares[MERGE_DEPTH][PUNA_MAX_HEAD_SIZE / 2];
    admit_next();
    const int token = blockIdx.x, head = blockIdx.y, pairs = args.cache.head_size / 2,
              pair = min(threadIdx.x, pairs - 1);
    const auto load = [&](int split, int at, float2 missing) {
        return split < plan.splits ? partial_row(args, plan, token, head, split)[at] : missing;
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

/* Merging costs as much as a few pages do. */
int choose_splits(const puna_cuda_queue &queue, const Args &args, int blocks) {
    const int pages = args.window ? min(args.most_pages, args.window / PUNA_PAGE_TOKENS + 2) : args.most_pages;
    const size_t room = PUNA_CUDA_PARTIAL_FLOATS / ((size_t)args.tokens * args.heads * (args.cache.head_size + 2));
    if (pages <= (2 * blocks > queue.processors ? 8 : 4)) return 1;
    return max(1, min(min(2 * queue.processors / blocks, (int)room), min(pages / 2, MAX_SPLITS)));
}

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
    plan.turns = all.take(args.rope.qkv ? cache.head_size * sizeof(float) : 0);
    plan.fresh = all.take(args.rope.qkv ? (plan.heads_per_kv + 2) * cache.head_size * sizeof(float) : 0);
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
    const float rotates = 0;
    Args args = {};
    args.cache = *cache, args.heads = heads, args.rope.qkv = &rotates;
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
    if (plan.splits > 1)
        launch(queue, merge_kernel, {dim3(args->tokens, args->heads), dim3(panels * WARP, MERGE_DEPTH)}, *args, plan);
}
