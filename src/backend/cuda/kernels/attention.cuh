/* What attention kernels share: which keys a token sees, how blocks divide them, and where results go. */
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/rope.cuh"
#include "backend/cuda/kernels/runs.cuh"
#include "backend/cuda/kernels/tensor_cores.cuh"

using Args = puna_cuda_attention_args;

/* ---- What a token sees, as in graph.h ---- */

DEVICE int first_seen(const puna_cuda_keys &keys, int index) {
    if (!keys.window) return 0;
    return keys.window_kind == PUNA_WINDOW_CHUNKED ? index - index % keys.window : max(0, index - keys.window + 1);
}

DEVICE int last_seen(const puna_cuda_keys &keys, int index, int last_visible) {
    if (keys.is_causal) return index;
    const bool is_cut = keys.window && keys.window_kind == PUNA_WINDOW_TWO_SIDED && last_visible - index >= keys.window;
    return is_cut ? index + keys.window - 1 : last_visible;
}

/* By a warp: the last key that any of the tile's tokens sees. */
DEVICE int last_seen_by(const Args &args, const RunTile &tile) {
    unsigned last = 0;
    for (int i = lane_id(); i < tile.tokens; i += WARP)
        last = max(last, last_seen(args.keys, tile.cache_index + i, args.last_visible[tile.first_token + i]));
    return warp_max(last);
}

DEVICE puna_entries entries_seen(const puna_cuda_keys &keys, int index) {
    const int skipped = first_seen(keys, index) / keys.stride;
    return {(skipped + 1) * keys.stride - 1, (index + 1) / keys.stride - skipped};
}

/* The most that any token of the step sees. */
inline int most_keys(const puna_cuda_keys &keys, int most_pages) {
    const int pages = keys.window ? min(most_pages, keys.window / PUNA_PAGE_TOKENS + 2) : most_pages;
    return ceil_div(pages * PUNA_PAGE_TOKENS, max(keys.stride, 1));
}

/* A stored key or value. */
struct Entry {
    Side side;
    int slot, slots;

    DEVICE Entry(const puna_cuda_keys &keys, const int32_t *page_table, int index, int kv_head, bool values)
        : side(side_of(keys.cache, page_table[index / PUNA_PAGE_TOKENS], kv_head, values)),
          slot(index % PUNA_PAGE_TOKENS / max(keys.stride, 1)), slots(keys.cache.slots) {}

    DEVICE int piece(int element) const {
        return piece_index(element / PUNA_CUDA_PANEL_COLS * slots + slot, element % PUNA_CUDA_PANEL_COLS);
    }
};

/* ---- Splits ---- */

constexpr int MAX_SPLITS = 64;

/* Merging costs as much as a few of a block's `turns` over keys do. */
inline int choose_splits(const puna_cuda_queue &queue, const Args &args, int blocks, int turns) {
    const size_t room =
        PUNA_CUDA_PARTIAL_FLOATS / ((size_t)args.runs.tokens * args.heads * (args.keys.cache.value_size + 2));
    if (turns <= (2 * blocks > queue.processors ? 8 : 4)) return 1;
    return max(1, min(min(2 * queue.processors / blocks, (int)room), min(turns / 2, MAX_SPLITS)));
}

inline int choose_page_splits(const puna_cuda_queue &queue, const Args &args, int blocks) {
    return choose_splits(queue, args, blocks, most_keys(args.keys, args.most_pages) / PUNA_PAGE_TOKENS);
}

/* Turns partial rows, if there are several splits, into results. */
void merge_splits(puna_cuda_queue *queue, const Args &args, int splits);

/* This block's share of a range. */
struct Split {
    int first, end;

    DEVICE Split(int lowest, int limit) {
        const int each = ceil_div<int>(limit - lowest, gridDim.z);
        first = from_lane(min(limit, lowest + (int)blockIdx.z * each), 0);
        end = from_lane(min(limit, first + each), 0);
    }
};

DEVICE Split split_pages(const Args &args, int first_token_index, int last_key) {
    return {first_seen(args.keys, first_token_index) / PUNA_PAGE_TOKENS, last_key / PUNA_PAGE_TOKENS + 1};
}

/* ---- Results ---- */

/* A mean of stored values fits F16 as it is. */
DEVICE void store_result(const Args &args, int token, int head, int col, float2 sums, float scale) {
    const int size = args.keys.cache.value_size, at = head * size + col;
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
DEVICE float2 *partial_row(const Args &args, int token, int head, int split, int splits) {
    return (float2 *)args.partials +
           (((size_t)token * args.heads + head) * splits + split) * (args.keys.cache.value_size / 2 + 1);
}

/* ---- Queries as the rows of a product ---- */

/* One of a lane's two rows, with its running softmax. Scores are in powers of two. */
struct Row {
    bool exists;
    int token, head;
    int first_visible, last_visible;
    float score_unit;
    float highest = NO_SCORE, total = 0; /* the total is this lane's share */

    /* Rows go through `heads` heads from `first_head` on, for one token after another. */
    DEVICE Row(const Args &args, const RunTile &tile, int first_head, int heads, int index) {
        exists = index < tile.tokens * heads;
        const int offset = exists ? index / heads : 0;
        token = tile.first_token + offset;
        head = first_head + index % heads;
        first_visible = first_seen(args.keys, tile.cache_index + offset);
        last_visible = last_seen(args.keys, tile.cache_index + offset, args.last_visible[token]);
        if (args.sinks && blockIdx.z == 0) highest = sink_score(args.sinks[head]), total = lane_id() % 4 == 0;
    }

    /* Makes this row r of the fragments. `first_col(i)` is that of fragment i. Each row has its own unit, so that no
     * query overflows F16. */
    template <int COUNT, class FirstCol>
    DEVICE void load_query(const Args &args, int r, Fragment (&queries)[COUNT], FirstCol first_col) {
        const int size = args.keys.cache.head_size;
        const float *query = args.q + ((size_t)token * args.heads + head) * size;
        float2 pairs[2 * COUNT];
        float largest = 0;
#pragma unroll
        for (int i = 0; i < 2 * COUNT; i++) {
            const int col = first_col(i / 2) + i % 2 * 8 + 2 * (lane_id() % 4);
            pairs[i] = exists && col < size ? *(const float2 *)(query + col) : float2{};
            largest = fmaxf(largest, fmaxf(fabsf(pairs[i].x), fabsf(pairs[i].y)));
        }
        const float unit = unit_for(lanes_max<4>(largest)), scale = copysignf(__frcp_rn(unit), args.scale);
        score_unit = score_unit_for(unit, args.scale);
#pragma unroll
        for (int i = 0; i < 2 * COUNT; i++)
            queries[i / 2][i % 2 * 2 + r] = pack_halves(pairs[i].x * scale, pairs[i].y * scale);
    }

    /* Turns the scores of this row, r, into weights. Returns the factor for what it has so far. */
    template <int EIGHTS>
    DEVICE float weigh(int r, const Sums (&scores)[EIGHTS], float unit, Fragment (&weights)[EIGHTS / 2]) {
        float best = -INFINITY;
#pragma unroll
        for (int i = 0; i < EIGHTS; i++) best = fmaxf(best, fmaxf(scores[i][2 * r], scores[i][2 * r + 1]));
        best = fmaxf(highest, __fmul_rn(lanes_max<4>(best), unit));
        const float shrink = fast_exp2(highest - best);
        highest = best;
        total *= shrink;
#pragma unroll
        for (int i = 0; i < EIGHTS; i++) {
            const auto weight = [&](float score) { return fast_exp2(__fmul_rn(score, unit) - best); };
            const float a = weight(scores[i][2 * r]), b = weight(scores[i][2 * r + 1]);
            total += a + b;
            weights[i / 2][i % 2 * 2 + r] = pack_halves(a, b);
        }
        return shrink;
    }

    /* `each_pair` visits the lane's columns and their sums. */
    template <class EachPair> DEVICE void store(const Args &args, EachPair each_pair) const {
        const float all = lanes_sum<4>(total), scale = __frcp_rn(all);
        if (!exists) return;
        if (gridDim.z == 1)
            return each_pair([&](int col, float2 sums) { store_result(args, token, head, col, sums, scale); });
        float2 *partial = partial_row(args, token, head, blockIdx.z, gridDim.z);
        each_pair([&](int col, float2 sums) { partial[col / 2] = sums; });
        partial[args.keys.cache.value_size / 2] = {highest, all};
    }
};

template <int EIGHTS> DEVICE void cap_scores(float soft_cap, Sums (&scores)[EIGHTS], float2 units) {
    if (soft_cap <= 0) return;
    const float2 inverses = {__frcp_rn(units.x), __frcp_rn(units.y)};
#pragma unroll
    for (int i = 0; i < EIGHTS * 4; i++) {
        float &score = scores[i / 4][i % 4];
        score = capped(score * (i & 2 ? units.y : units.x), soft_cap) * (i & 2 ? inverses.y : inverses.x);
    }
}

template <int EIGHTS> DEVICE void mask_scores(const Row (&rows)[2], Sums (&scores)[EIGHTS], int first_key) {
    const auto partly = [&](const Row &row) {
        return row.first_visible > first_key || row.last_visible < first_key + 8 * EIGHTS - 1;
    };
    if (!any_lane(partly(rows[0]) || partly(rows[1]))) return;
#pragma unroll
    for (int i = 0; i < EIGHTS * 4; i++) {
        const Row &row = rows[i % 4 / 2];
        const int key = first_key + i / 4 * 8 + 2 * (lane_id() % 4) + i % 2;
        if (key < row.first_visible || key > row.last_visible) scores[i / 4][i % 4] = -INFINITY;
    }
}

/* gathered.cu */
void attend_gathered(puna_cuda_queue *queue, const Args &args);
