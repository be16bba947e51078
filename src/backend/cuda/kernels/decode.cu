/* Rotation, storing and attention in one kernel, for batches in which every run is one token.
 *
 * A block is a team that takes one KV head of one token. Each warp streams its own 16 slots of every page, and starts
 * to do so while the kernel before is still running. */
#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/few_queries.cuh"

namespace {

constexpr int WARPS = TEAM, THREADS = WARPS * WARP, MAX_BUFFERS = 6;

/* Shared memory starts with buffers that each hold the keys or the values of a page, and at the end the results. */
struct Plan {
    int heads_per_kv, panels;
    int buffers, buffer_bytes;
    int widened, queries, score_units, gates, turns, fresh, bytes; /* offsets */
};

/* ---- The token's own heads ---- */

/* The block's query heads, then its key, then its value. */
DEVICE float *fresh_head(const Args &args, const Plan &plan, int index) {
    return (float *)(launch_shared + plan.fresh) + index * args.keys.cache.head_size;
}

DEVICE void make_fresh_heads(const Args &args, const Plan &plan, int token, int warp) {
    const puna_rope_store_op &rope = args.rope.op;
    const int size = args.keys.cache.head_size, kv_heads = args.keys.cache.kv_heads, queries = plan.heads_per_kv;
    float2 *turns = (float2 *)(launch_shared + plan.turns);
    find_turns(rope.rope, args.rope.positions[token], turns);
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
            if (!args.qkv_terms.count) pairs[i] = load_pair(args.rope.io.in + (size_t)token * width, cols[i], width);
        }
        if (args.qkv_terms.count) add_terms(args.qkv_terms, token, width, cols, pairs);
#pragma unroll
        for (int i = 0; i < 4; i++) store_pair(fresh_head(args, plan, 0), first + 2 * i * THREADS, floats, pairs[i]);
    }
    __syncthreads();
    for (int h = warp; h <= queries; h += WARPS) {
        norm_head<FEW_PANELS * PUNA_CUDA_PANEL_COLS>(fresh_head(args, plan, h), size,
                                                     h < queries ? rope.q_norm : rope.k_norm);
        rotate_head(fresh_head(args, plan, h), rope.rope, turns);
    }
    __syncthreads();
}

DEVICE void store_queries(const Args &args, const Plan &plan, int warp, Queries queries) {
    for (int head = warp; head < plan.heads_per_kv; head += WARPS) {
        float2 pairs[FEW_PANELS];
#pragma unroll
        for (int p = 0; p < FEW_PANELS; p++)
            pairs[p] = load_pair(fresh_head(args, plan, head), p * PUNA_CUDA_PANEL_COLS + 2 * lane_id(),
                                 args.keys.cache.head_size);
        store_query(pairs, plan.panels, args.scale, head, queries);
    }
    __syncthreads();
}

DEVICE void store_head(uint8_t *side, bool q8, int slot, const float *head, int size) {
#pragma unroll 1
    for (int i = 2 * lane_id(); i < PUNA_ROUND_UP(size, PUNA_CUDA_PANEL_COLS); i += PUNA_CUDA_PANEL_COLS)
        store_elements(side, q8, size, slot, i, i < size ? *(const float2 *)(head + i) : float2{});
}

/* ---- Pages ---- */

/* A warp's share of the buffers. Turn 2i is the keys of the split's page i, and the next its values. */
struct Stream {
    const puna_cuda_cache &cache;
    const Plan &plan;
    const int32_t *page_ids;
    const int warp, turns;
    int lanes_page = 0;

    DEVICE bool is_q8(int turn) const { return puna_cuda_is_q8(&cache, turn % 2); }
    DEVICE Gate &gate(int buffer) const { return ((Gate *)(launch_shared + plan.gates))[warp * MAX_BUFFERS + buffer]; }
    DEVICE uint8_t *copy_in(int buffer) const { return launch_shared + buffer * plan.buffer_bytes; }

    /* Turns are fetched in order. */
    DEVICE void fetch(int turn, int buffer) {
        if (turn >= turns) return;
        if (turn % (2 * WARP) == 0) lanes_page = page_ids[min(turn / 2 + lane_id(), turns / 2 - 1)];
        const uint8_t *side = puna_cuda_side_at(&cache, from_lane(lanes_page, turn / 2 % WARP), blockIdx.x, turn % 2);
        const auto copy = [&](int start, int row_bytes) {
#pragma unroll
            for (int p = 0; p < FEW_PANELS && p < plan.panels; p++) {
                const int at = start + (p * PUNA_PAGE_TOKENS + warp * WARP_SLOTS) * row_bytes;
                gate(buffer).copy(copy_in(buffer) + at, side + at, WARP_SLOTS * row_bytes, true);
            }
        };
        copy(0, is_q8(turn) ? PUNA_CUDA_PANEL_COLS : PANEL_ROW_BYTES);
        if (is_q8(turn)) copy(plan.panels * PUNA_CUDA_PAGE_PANEL, 2 * sizeof(half));
        gate(buffer).seal();
    }
};

/* A thread takes a pair of columns at a time. */
DEVICE void combine_warps(const Args &args, const Plan &plan, int token, const float *rows, int row_floats) {
    const int col = 2 * (threadIdx.x % (plan.panels * WARP));
    if (col >= args.keys.cache.head_size) return;
    for (int h = threadIdx.x / (plan.panels * WARP); h < plan.heads_per_kv; h += WARPS / plan.panels) {
        const auto at = [&](int warp, int index) {
            return *(const float2 *)(rows + (warp * FEW_HEADS + h) * row_floats + index);
        };
        const int head = blockIdx.x * plan.heads_per_kv + h;
        const bool has_sink = args.sinks && blockIdx.z == 0;
        const float sink = has_sink ? sink_score(args.sinks[head]) : NO_SCORE;
        float highest = sink;
        float2 sums = {};
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) highest = fmaxf(highest, at(warp, row_floats - 4).x);
        float total = has_sink ? fast_exp2(sink - highest) : 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            const float2 softmax = at(warp, row_floats - 4), pair = at(warp, col);
            const float shrink = fast_exp2(softmax.x - highest);
            sums.x += shrink * pair.x, sums.y += shrink * pair.y, total += shrink * softmax.y;
        }
        if (gridDim.z == 1) {
            store_result(args, token, head, col, sums, __fdividef(1, total));
        } else {
            float2 *partial = partial_row(args, token, head, blockIdx.z, gridDim.z);
            partial[col / 2] = sums;
            if (col == 0) partial[args.keys.cache.head_size / 2] = {highest, total};
        }
    }
}

__global__ void __launch_bounds__(THREADS, 4)
    decode_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
    const int token = blockIdx.y, warp = warp_id(), size = args.keys.cache.head_size;
    const int cache_index = from_lane(args.runs.at[token].cache_index, 0),
              window = args.keys.window ? args.keys.window : INT32_MAX;
    const Split pages = split_pages(args, cache_index, cache_index);
    /* Counted from the warp's first slot of a page. The last page may have nothing for this warp. */
    int last_visible = cache_index - pages.first * PUNA_PAGE_TOKENS - warp * WARP_SLOTS;
    const int n_pages = min(pages.end - pages.first, (last_visible + PUNA_PAGE_TOKENS) / PUNA_PAGE_TOKENS);
    Stream stream = {args.keys.cache, plan,
                     page_table_of(args.runs, args.runs.at[token], args.keys.group) + pages.first, warp, 2 * n_pages};
    if (lane_id() < plan.buffers) stream.gate(lane_id()).init(1);
    sync_warp();
#pragma unroll 1
    for (int turn = 0; turn < plan.buffers; turn++) stream.fetch(turn, turn);
    const int cache_slot = args.rope.slots[token];

    const Queries queries = {launch_shared + plan.queries, (float *)(launch_shared + plan.score_units)};
    make_fresh_heads(args, plan, token, warp);
    store_queries(args, plan, warp, queries);

    HeadSums sums;
    uint8_t *widened = launch_shared + plan.widened + warp * plan.panels * WARP_SLOTS * PANEL_ROW_BYTES;
#pragma unroll 1
    for (int turn = 0, buffer = 0, round = 0; turn < stream.turns; turn++) {
        stream.gate(buffer).wait(round);
        /* The page was fetched before its newest slot was known, so that goes both to the cache and to the copy. */
        if (last_visible < WARP_SLOTS) {
            const float *head = fresh_head(args, plan, plan.heads_per_kv + turn % 2);
            uint8_t *stored = puna_cuda_side_at(&args.keys.cache, cache_slot / PUNA_PAGE_TOKENS, blockIdx.x, turn % 2);
            store_head(stream.copy_in(buffer), stream.is_q8(turn), cache_slot % PUNA_PAGE_TOKENS, head, size);
            store_head(stored, stream.is_q8(turn), cache_slot % PUNA_PAGE_TOKENS, head, size);
            sync_warp();
        }
        const Slots slots(warp, plan.panels, stream.copy_in(buffer), stream.is_q8(turn), widened);
        if (turn % 2 == 0)
            sums.weigh(queries, slots, plan.panels, last_visible - window + 1, last_visible, args.soft_cap);
        if (turn % 2 == 1) sums.add(slots, 0, plan.panels), last_visible -= PUNA_PAGE_TOKENS;
        sync_warp();
        stream.fetch(turn + plan.buffers, buffer);
        if (++buffer == plan.buffers) buffer = 0, round++;
    }

    const int row_floats = puna_cuda_partial_floats(size);
    __syncthreads();
    sums.store((float *)launch_shared + warp * FEW_HEADS * row_floats, row_floats, 0, plan.panels);
    __syncthreads();
    combine_warps(args, plan, token, (const float *)launch_shared, row_floats);
}

/* Where blocks are many, fewer buffers let more of them run at once. With keys and values of different types, warps
 * divide a buffer differently for each, so the count is even: a buffer then always holds the same one. */
Plan make_plan(const puna_cuda_queue &queue, const Args &args, int blocks) {
    const puna_cuda_cache &cache = args.keys.cache;
    Plan plan = {args.heads / cache.kv_heads, puna_cuda_head_panels(cache.head_size)};
    plan.buffer_bytes = max(cache.side_bytes[0], cache.side_bytes[1]);
    const int each = queue.shared_bytes / min(ceil_div(blocks, queue.processors), 4);
    const bool q8 = puna_cuda_is_q8(&cache, false) || puna_cuda_is_q8(&cache, true);
    for (plan.buffers = MAX_BUFFERS;; plan.buffers -= cache.types[0] == cache.types[1] ? 1 : 2) {
        Layout layout = {128};
        layout.take(max(plan.buffers * plan.buffer_bytes,
                        WARPS * FEW_HEADS * puna_cuda_partial_floats(cache.head_size) * (int)sizeof(float)));
        plan.widened = layout.take(q8 ? puna_cuda_side_bytes(cache.head_size, PUNA_PAGE_TOKENS, PUNA_F16) : 0);
        plan.queries = layout.take(plan.panels * FEW_HEADS * PANEL_ROW_BYTES);
        plan.score_units = layout.take(FEW_HEADS * sizeof(float));
        plan.gates = layout.take(WARPS * MAX_BUFFERS * sizeof(Gate));
        plan.turns = layout.take(cache.head_size * sizeof(float));
        plan.fresh = layout.take((plan.heads_per_kv + 2) * cache.head_size * sizeof(float));
        plan.bytes = layout.bytes;
        if (plan.bytes <= each || plan.buffers <= 2) return plan;
    }
}

} // namespace

bool puna_cuda_decode_fits(const puna_cuda_cache *cache, int heads) {
    return heads / cache->kv_heads <= FEW_HEADS && puna_cuda_head_panels(cache->head_size) <= FEW_PANELS;
}

void puna_cuda_decode(puna_cuda_queue *queue, const Args *args) {
    const int splits = choose_page_splits(*queue, *args, args->runs.tokens * args->keys.cache.kv_heads);
    const Plan plan = make_plan(*queue, *args, args->runs.tokens * args->keys.cache.kv_heads * splits);
    launch(queue, decode_kernel,
           {dim3(args->keys.cache.kv_heads, args->runs.tokens, splits), THREADS, (size_t)plan.bytes}, *args, plan);
    merge_splits(queue, *args, splits);
}
