/* Attention for what does not come in whole pages of small heads: latent caches, large heads, and lists of entries.
 *
 * A block takes 32 rows of queries, and gathers 32 keys at a time from wherever they lie. Such a query and its result
 * would not fit one warp's registers, so four warps share 16 rows: each has a quarter of every panel's columns. They
 * add up their scores through shared memory, and all keep the same running softmax. */
#include "backend/cuda/kernels/attention.cuh"

namespace {

constexpr int QUARTERS = 4, ROWS = 32, WARPS = QUARTERS * ROWS / 16, THREADS = WARPS * WARP;
constexpr int KEYS = THREADS / ROW_PIECES, EIGHTS = KEYS / 8;
constexpr int PANEL_BYTES = KEYS * PUNA_CUDA_PANEL_COLS * sizeof(half);

/* Shared memory holds each warp's share of the scores, and then buffers of keys or values as F16 panels. */
using Shares = float4[WARPS][EIGHTS][WARP];

struct Plan {
    int heads_per_kv, block_heads, block_tokens;
    int head_blocks; /* for each KV head */
    int panels, buffers;
};

/* ---- Keys ---- */

/* What a block attends to, numbered through the earlier layer and then the last. */
struct KeyList {
    const Args &args;
    const puna_packed_run &run;
    puna_entries earlier = {}, last;
    const float *listed = nullptr;

    /* By the whole block. */
    DEVICE KeyList(const Args &args, const RunTile &tile) : args(args), run(*tile.run) {
        if (!args.keys.stride) {
            last.first = first_seen(args.keys, tile.cache_index);
            last.count = last_seen_by(args, tile) + 1 - last.first;
            return;
        }
        if (args.earlier.stride) earlier = entries_seen(args.earlier, tile.cache_index);
        last = entries_seen(args.keys, tile.cache_index);
        if (!args.lists) return;
        listed = args.lists + (size_t)tile.first_token * args.list_width;
        last.count = 0;
        for (int i = 0; i < args.list_width && i == last.count; i += THREADS)
            last.count += __syncthreads_count(i + threadIdx.x < args.list_width && listed[i + threadIdx.x] >= 0);
    }

    DEVICE int count() const { return earlier.count + last.count; }

    DEVICE Entry entry(int number, int kv_head, bool values) const {
        const bool is_earlier = number < earlier.count;
        const puna_cuda_keys &keys = is_earlier ? args.earlier : args.keys;
        const int own = is_earlier ? number : number - earlier.count;
        const int index = listed && !is_earlier ? (int)listed[own]
                                                : (is_earlier ? earlier.first : last.first) + own * max(keys.stride, 1);
        return {keys, page_table_of(args.runs, run, keys.group), index, kv_head, values};
    }
};

/* A turn is the keys of a tile or, unless the cache is latent, its values. With two buffers, one is fetched ahead. */
struct Turns {
    const KeyList &list;
    const Plan &plan;
    const int kv_head, sides;
    int turn;
    const int end;

    DEVICE uint8_t *buffer(int of_turn) const {
        return launch_shared + sizeof(Shares) + (of_turn & plan.buffers - 1) * plan.panels * PANEL_BYTES;
    }

    /* Rows past the last key repeat it, and are masked. */
    DEVICE void fetch(int of_turn) const {
        if (of_turn >= end) return;
        const int row = threadIdx.x / ROW_PIECES, col = threadIdx.x % ROW_PIECES * 8;
        const Entry entry =
            list.entry(min((of_turn >> sides - 1) * KEYS + row, list.count() - 1), kv_head, of_turn & sides - 1);
        uint4 *to = (uint4 *)buffer(of_turn) + piece_index(row, col);
        const auto piece = [&](int panel) { return entry.piece(panel * PUNA_CUDA_PANEL_COLS + col); };
        if (entry.side.type == PUNA_F16) {
#pragma unroll 3
            for (int p = 0; p < plan.panels; p++)
                copy_piece(to + p * THREADS, (const uint4 *)entry.side.bytes + piece(p));
            return;
        }
        entry.side.with_reader([&](auto read) {
            constexpr int BATCH = 3;
#pragma unroll 1
            for (int first = 0; first < plan.panels; first += BATCH) {
                uint4 pieces[BATCH];
#pragma unroll
                for (int i = 0; i < BATCH; i++) pieces[i] = read(piece(min(first + i, plan.panels - 1)));
#pragma unroll
                for (int i = 0; i < BATCH; i++) to[min(first + i, plan.panels - 1) * THREADS] = pieces[i];
            }
        });
    }

    DEVICE void start() const {
        if (plan.buffers == 2) fetch(turn);
    }

    /* Waits for the next turn, and gives its panels. Those of the last must be done with. */
    DEVICE uint32_t next() {
        await_pieces();
        __syncthreads();
        fetch(turn + plan.buffers - 1);
        if (plan.buffers == 1) await_pieces(), __syncthreads();
        return shared_address(buffer(turn++));
    }
};

/* ---- The arithmetic ---- */

template <int PANELS> struct Attender {
    Row rows[2];
    const int warp, panels;
    Fragment queries[PANELS];
    Sums out[PANELS][2];

    DEVICE int first_col(int panel) const { return panel * PUNA_CUDA_PANEL_COLS + warp % QUARTERS * 16; }

    /* Panels that a head lacks repeat its last. Queries are zero there, and results are dropped. */
    DEVICE uint32_t address(uint32_t start, int panel, int row, int col) const {
        return start + min(panel, panels - 1) * PANEL_BYTES + piece_index(row, first_col(0) + col) * sizeof(uint4);
    }

    DEVICE void share_scores(uint32_t keys) const {
        const int lane = threadIdx.x % WARP;
        Sums scores[EIGHTS] = {};
#pragma unroll
        for (int i = 0; i < PANELS * EIGHTS; i += 2) {
            Fragment b;
            load_matrices<false>(b, address(keys, i / EIGHTS, lane / 16 * 8 + lane % 8, lane & 8) +
                                        i % EIGHTS * 8 * ROW_PIECES * sizeof(uint4));
            multiply(scores[i % EIGHTS], queries[i / EIGHTS], b[0], b[1]);
            multiply(scores[i % EIGHTS + 1], queries[i / EIGHTS], b[2], b[3]);
        }
#pragma unroll
        for (int i = 0; i < EIGHTS; i++)
            (*(Shares *)launch_shared)[warp][i][lane] = {
                scores[i][0] * rows[0].score_unit, scores[i][1] * rows[0].score_unit, scores[i][2] * rows[1].score_unit,
                scores[i][3] * rows[1].score_unit};
    }

    DEVICE void weigh(float soft_cap, int first_key, Fragment (&weights)[EIGHTS / 2]) {
        Sums scores[EIGHTS] = {};
#pragma unroll
        for (int i = 0; i < QUARTERS * EIGHTS; i++) {
            const float4 share =
                (*(Shares *)launch_shared)[warp / QUARTERS * QUARTERS + i / EIGHTS][i % EIGHTS][threadIdx.x % WARP];
            Sums &sums = scores[i % EIGHTS];
            sums[0] += share.x, sums[1] += share.y, sums[2] += share.z, sums[3] += share.w;
        }
        cap_scores(soft_cap, scores, {1, 1});
        mask_scores(rows, scores, first_key);
        const float shrinks[2] = {rows[0].weigh(0, scores, 1, weights), rows[1].weigh(1, scores, 1, weights)};
        if (!any_lane(shrinks[0] != 1 || shrinks[1] != 1)) return;
#pragma unroll
        for (int i = 0; i < PANELS * 8; i++) out[i / 8][i / 4 % 2][i % 4] *= shrinks[i / 2 % 2];
    }

    DEVICE void add(const Fragment (&weights)[EIGHTS / 2], uint32_t values) {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < PANELS * EIGHTS / 2; i++) {
            Fragment b;
            load_matrices<true>(b, address(values, i % PANELS, lane % 16, lane / 16 * 8) +
                                       i / PANELS * 16 * ROW_PIECES * sizeof(uint4));
            multiply(out[i % PANELS][0], weights[i / PANELS], b[0], b[1]);
            multiply(out[i % PANELS][1], weights[i / PANELS], b[2], b[3]);
        }
    }

    DEVICE void store(const Args &args, int r) const {
        rows[r].store(args, [&](auto visit) {
#pragma unroll
            for (int i = 0; i < 2 * PANELS; i++)
                if (const int col = first_col(i / 2) + i % 2 * 8 + 2 * (threadIdx.x % 4);
                    col < args.keys.cache.value_size)
                    visit(col, float2{out[i / 2][i % 2][2 * r], out[i / 2][i % 2][2 * r + 1]});
        });
    }
};

template <int PANELS>
__global__ void __launch_bounds__(THREADS, 1)
    gathered_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
    const RunTile tile = find_tile(args.runs, plan.block_tokens, gridDim.x - 1 - blockIdx.x); /* the longest first */
    if (tile.tokens <= 0) return;
    const int kv_head = blockIdx.y / plan.head_blocks, skipped = blockIdx.y % plan.head_blocks * plan.block_heads;
    const int heads = min(plan.block_heads, plan.heads_per_kv - skipped), warp = warp_id();
    const auto row = [&](int r) {
        return Row(args, tile, kv_head * plan.heads_per_kv + skipped, heads,
                   warp / QUARTERS * 16 + lane_id() / 4 + 8 * r);
    };
    Attender<PANELS> attender = {{row(0), row(1)}, warp, plan.panels};
    await_inputs();
    admit_next();

    const KeyList list(args, tile);
    const Split split(0, ceil_div(list.count(), KEYS));
    const int sides = puna_cuda_is_latent(&args.keys.cache) ? 1 : 2;
    Turns turns = {list, plan, kv_head, sides, split.first * sides, split.end * sides};
    turns.start();
#pragma unroll
    for (int r = 0; r < 2; r++) {
        Row &own = attender.rows[r];
        own.first_visible = args.keys.stride ? 0 : own.first_visible - list.last.first;
        own.last_visible = args.keys.stride ? list.count() - 1 : own.last_visible - list.last.first;
        own.load_query(args, r, attender.queries, [&](int panel) { return attender.first_col(panel); });
    }

    const bool has_rows = warp / QUARTERS * 16 < tile.tokens * heads;
    Fragment weights[EIGHTS / 2];
#pragma unroll 1
    while (turns.turn < turns.end) {
        const int first_key = (turns.turn >> sides - 1) * KEYS, side = turns.turn & sides - 1;
        const uint32_t panels = turns.next();
        if (side == 0) {
            if (has_rows) attender.share_scores(panels);
            __syncthreads();
            if (has_rows) attender.weigh(args.soft_cap, first_key, weights);
        }
        if (side == sides - 1 && has_rows) attender.add(weights, panels);
    }
    attender.store(args, 0);
    attender.store(args, 1);
}

} // namespace

void attend_gathered(puna_cuda_queue *queue, const Args &args) {
    const puna_cuda_cache &cache = args.keys.cache;
    Plan plan = {args.heads / cache.kv_heads};
    plan.block_heads = min(plan.heads_per_kv, ROWS);
    plan.block_tokens = args.keys.stride ? 1 : ROWS / plan.block_heads;
    plan.head_blocks = ceil_div(plan.heads_per_kv, plan.block_heads);
    plan.panels = puna_cuda_head_panels(cache.head_size);
    plan.buffers = sizeof(Shares) + 2 * plan.panels * PANEL_BYTES <= queue->shared_bytes ? 2 : 1;

    const int last_keys = most_keys(args.keys, args.most_pages);
    const int keys = (args.earlier.stride ? most_keys(args.earlier, args.most_pages) : 0) +
                     (args.lists ? min(last_keys, args.list_width) : last_keys);
    dim3 blocks(count_tiles(args.runs, plan.block_tokens), cache.kv_heads * plan.head_blocks);
    blocks.z = choose_splits(*queue, args, blocks.x * blocks.y, ceil_div(keys, KEYS));
    constexpr int MOST_PANELS = PUNA_MAX_HEAD_SIZE / PUNA_CUDA_PANEL_COLS, SOME_PANELS = 5;
    launch(queue, plan.panels <= SOME_PANELS ? gathered_kernel<SOME_PANELS> : gathered_kernel<MOST_PANELS>,
           {blocks, THREADS, sizeof(Shares) + (size_t)plan.buffers * plan.panels * PANEL_BYTES}, args, plan);
    merge_splits(queue, args, blocks.z);
}
