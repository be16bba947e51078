/* A chain's attention.
 *
 * A task is up to 128 elements of up to eight heads of one KV head, over some of the pages. Four workers share a page,
 * and each keeps a running softmax over its 16 slots. Keys are the rows of a product and heads its columns, so that few
 * go unused. */
#pragma once

#include "backend/cuda/kernels/chain_block.cuh"
#include "backend/cuda/kernels/rope.cuh"
#include "backend/cuda/kernels/tensor_cores.cuh"

constexpr int TASK_HEADS = 8, TASK_PANELS = 2, TEAM = 4, WORKER_SLOTS = PUNA_PAGE_TOKENS / TEAM;
constexpr int PANEL_ROW_BYTES = PUNA_CUDA_PANEL_COLS * sizeof(half);

/* The work area: queries as panels of eight rows; the token's heads as floats; then rows of partial results. */
struct AttentionArea {
    int panels, row_floats, teams;

    __host__ __device__ explicit AttentionArea(int head_size)
        : panels(puna_cuda_head_panels(head_size)), row_floats(puna_cuda_partial_floats(head_size)),
          teams(panels == 1   ? 4
                : panels == 2 ? 2
                              : 1) {}

    __host__ __device__ int head(int index) const {
        return panels * (TASK_HEADS * PANEL_ROW_BYTES + index * PUNA_CUDA_PANEL_COLS * (int)sizeof(float));
    }
    __host__ __device__ int row(int index) const {
        return head(TASK_HEADS + 2) + index * row_floats * (int)sizeof(float);
    }
    __host__ __device__ int bytes() const { return row(teams * TEAM * TASK_HEADS); }
};

DEVICE int panel_offset(int row, int col) {
    return row * PANEL_ROW_BYTES + puna_cuda_swizzle(row, col) * (int)sizeof(half);
}

/* ---- The token's own heads: the queries, then the key and the value ---- */

/* Each query has its own unit, so that none overflows F16. */
DEVICE void store_query(const Worker &worker, const puna_cuda_attention_stage &op, const float *head) {
    const int size = op.cache.head_size;
    float2 pairs[PUNA_MAX_HEAD_SIZE / PUNA_CUDA_PANEL_COLS];
    float largest = 0;
#pragma unroll
    for (int p = 0; p < PUNA_COUNT(pairs); p++) {
        const int col = p * PUNA_CUDA_PANEL_COLS + 2 * worker.lane;
        pairs[p] = col < size ? *(const float2 *)(head + col) : float2{};
        largest = fmaxf(largest, fmaxf(fabsf(pairs[p].x), fabsf(pairs[p].y)));
    }
    const float unit = unit_for(__uint_as_float(warp_max(__float_as_uint(largest)))),
                scale = copysignf(__fdividef(1, unit), op.scale);
    controls().score_units[worker.warp] = score_unit_for(unit, op.scale);
#pragma unroll
    for (int p = 0; p < PUNA_COUNT(pairs); p++)
        if (p * PUNA_CUDA_PANEL_COLS < size)
            *(uint32_t *)(worker.work() + panel_offset(p * TASK_HEADS + worker.warp, 2 * worker.lane)) =
                pack_halves(pairs[p].x * scale, pairs[p].y * scale);
}

DEVICE void prepare_heads(Worker &worker, const Task &task, const AttentionArea &area) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    if (worker.rotation != op.rope.frequencies) {
        find_turns(op.rope, *worker.args.position, controls().turns);
        worker.rotation = op.rope.frequencies;
        sync_workers();
    }
    const int size = op.cache.head_size, side = worker.warp - TASK_HEADS;
    const bool has_newest = task.end_page > worker.cache_index / PUNA_PAGE_TOKENS;
    if (side < 0 ? worker.warp >= task.heads : side > 1 || !has_newest) return;

    const int index = side < 0 ? task.first_head + worker.warp : op.heads + side * op.cache.kv_heads + task.kv_head;
    const puna_norm &norm = side < 0 ? op.q_norm : op.k_norm;
    float *head = (float *)(worker.work() + area.head(worker.warp));
    if (const int col = 8 * worker.lane; col < size) {
        if (norm.gain) touch(norm.gain + col);
        const Pending<8> x = receive<8>(task.stage.in + index * size + col);
        *(float4 *)(head + col) = {x[0], x[1], x[2], x[3]};
        *(float4 *)(head + col + 4) = {x[4], x[5], x[6], x[7]};
    }
    sync_warp();
    if (side < 1) {
        norm_head(head, size, norm);
        rotate_head(head, op.rope, controls().turns);
    }
    if (side < 0) store_query(worker, op, head);
}

/* ---- Pages ---- */

/* A worker's 16 keys or values, as F16 panels. */
struct Slots {
    uint32_t address;
    int panel_bytes;

    /* The page was fetched before its newest slot was known. `own` is room for widening Q8_0. */
    DEVICE Slots(const Worker &worker, const puna_cuda_cache &cache, const AttentionArea &area, uint8_t *stored,
                 int side, bool has_newest, uint8_t *own) {
        const bool q8 = side ? cache.q8_values : cache.q8_keys;
        const int first = worker.warp % TEAM * WORKER_SLOTS;
        if (has_newest) {
            store_head(stored, q8, worker.cache_index % PUNA_PAGE_TOKENS,
                       (const float *)(worker.work() + area.head(TASK_HEADS + side)), cache.head_size);
            order_before_copies();
        }
        sync_warp();
        address = shared_address(q8 ? own : stored + first * PANEL_ROW_BYTES);
        panel_bytes = (q8 ? WORKER_SLOTS : PUNA_PAGE_TOKENS) * PANEL_ROW_BYTES;
        if (!q8) return;
        constexpr int PIECES = WORKER_SLOTS * 8;
        for (int p = 0; p < area.panels; p++) {
#pragma unroll
            for (int i = 0; i < PIECES; i += WARP)
                ((uint4 *)own)[p * PIECES + i + worker.lane] =
                    widen_piece(stored, area.panels, (p * PUNA_PAGE_TOKENS + first) * 8 + i + worker.lane);
        }
        sync_warp();
    }
};

/* Lane 4g + t has heads 2t and 2t + 1: the scores of slots g and g + 8, and every eighth element from g on. */
struct HeadSums {
    static constexpr int STEPS = PUNA_CUDA_PANEL_COLS / 16;

    Sums out[TASK_PANELS][STEPS] = {};
    float highest[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};
    uint32_t weights[2];

    DEVICE void weigh(const Worker &worker, Slots keys, int panels, int first_key, int first_visible) {
        const int lane = worker.lane;
        Sums parts[2] = {};
#pragma unroll 2
        for (int p = 0; p < panels; p++) {
#pragma unroll
            for (int step = 0; step < STEPS; step += 2) {
                Fragment queries, fragment;
                load_matrices<false>(queries, shared_address(worker.work()) +
                                                  panel_offset(p * TASK_HEADS + lane % 8, 16 * step + lane / 8 * 8));
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    load_matrices<false>(fragment, keys.address + p * keys.panel_bytes +
                                                       panel_offset(lane % 16, 16 * (step + i) + lane / 16 * 8));
                    multiply(parts[i], fragment, queries[2 * i], queries[2 * i + 1]);
                }
            }
        }
        float scores[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int key = first_key + lane / 4 + i / 2 * 8;
            const float score = (parts[0][i] + parts[1][i]) * controls().score_units[2 * (lane % 4) + i % 2];
            scores[i] = key < first_visible || key > worker.cache_index ? -INFINITY : score;
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float best = fmaxf(highest[h], fmaxf(scores[h], scores[2 + h]));
#pragma unroll
            for (int bits = 4; bits < WARP; bits *= 2) best = fmaxf(best, from_partner(best, bits));
            const float shrink = fast_exp2(highest[h] - best);
            highest[h] = best;
            scores[h] = fast_exp2(scores[h] - best), scores[2 + h] = fast_exp2(scores[2 + h] - best);
            totals[h] = totals[h] * shrink + scores[h] + scores[2 + h];
#pragma unroll
            for (int i = 0; i < TASK_PANELS * STEPS * 2; i++)
                out[i / 2 / STEPS][i / 2 % STEPS][i % 2 * 2 + h] *= shrink;
        }
#pragma unroll
        for (int i = 0; i < 2; i++) weights[i] = transposed(pack_halves(scores[2 * i], scores[2 * i + 1]));
    }

    DEVICE void add(int lane, Slots values, const Task &task) {
#pragma unroll
        for (int i = 0; i < TASK_PANELS * STEPS; i++) {
            if (i / STEPS >= task.panels) break;
            Fragment fragment;
            load_matrices<true>(fragment, values.address + (task.first_panel + i / STEPS) * values.panel_bytes +
                                              panel_offset(lane % 8 + lane / 16 * 8, i % STEPS * 16 + (lane & 8)));
            multiply(out[i / STEPS][i % STEPS], fragment, weights[0], weights[1]);
        }
    }

    /* A row is a head's sums, and then its highest score and its total. */
    DEVICE void store(int lane, float *rows, const Task &task, const AttentionArea &area) {
        sync_warp();
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float *row = rows + (2 * (lane % 4) + h) * area.row_floats;
#pragma unroll
            for (int bits = 4; bits < WARP; bits *= 2) totals[h] += from_partner(totals[h], bits);
#pragma unroll
            for (int i = 0; i < TASK_PANELS * STEPS * 2; i++)
                if (i / 2 / STEPS < task.panels)
                    row[task.first_panel * PUNA_CUDA_PANEL_COLS + 8 * i + lane / 4] =
                        out[i / 2 / STEPS][i / 2 % STEPS][i % 2 * 2 + h];
            if (lane < 4) *(float2 *)(row + area.row_floats - 4) = {highest[h], totals[h]};
        }
    }
};

DEVICE void attend_pages(Worker &worker, const Task &task, const AttentionArea &area) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const int first_visible = op.window ? worker.cache_index - op.window + 1 : 0;
    uint8_t *own = worker.work() + area.row(worker.warp * TASK_HEADS);
    HeadSums sums;
    for (int page = task.first_page; page < task.end_page; page++) {
        const int first_key = page * PUNA_PAGE_TOKENS + worker.warp % TEAM * WORKER_SLOTS;
        const bool is_mine =
            (page - task.first_page & area.teams - 1) == worker.warp / TEAM && first_key <= worker.cache_index;
#pragma unroll 1
        for (int side = 0; side < 2; side++) {
            uint8_t *stored = worker.open_chunk();
            if (is_mine) {
                const Slots slots(worker, op.cache, area, stored, side, worker.cache_index < first_key + WORKER_SLOTS,
                                  own);
                if (side == 0) sums.weigh(worker, slots, area.panels, first_key, first_visible);
                if (side == 1) sums.add(worker.lane, slots, task);
            }
            worker.close_chunk();
        }
    }
    if (worker.warp < area.teams * TEAM) sums.store(worker.lane, (float *)own, task, area);
}

/* ---- Results ---- */

/* One column of some rows, `stride` floats apart. Four lanes share the rows. */
struct Combined {
    float highest = NO_SCORE;
    float4 sums = {};
    float total = 0;

    DEVICE Combined(const float *rows, int n_rows, int stride, int col, int row_floats) {
        const int first = lane_id() % 4;
        const auto softmax = [&](int i) { return *(const float2 *)(rows + i * stride + row_floats - 4); };
#pragma unroll 2
        for (int i = first; i < n_rows; i += 4) highest = fmaxf(highest, softmax(i).x);
        highest = lanes_max<4>(highest);
#pragma unroll 2
        for (int i = first; i < n_rows; i += 4) {
            const float shrink = fast_exp2(softmax(i).x - highest);
            const float4 x = *(const float4 *)(rows + i * stride + col);
            sums = {sums.x + shrink * x.x, sums.y + shrink * x.y, sums.z + shrink * x.z, sums.w + shrink * x.w};
            total += shrink * softmax(i).y;
        }
        sums = {lanes_sum<4>(sums.x), lanes_sum<4>(sums.y), lanes_sum<4>(sums.z), lanes_sum<4>(sums.w)};
        total = lanes_sum<4>(total);
    }

    /* Of the four columns, the lane's own. */
    DEVICE float sum() const {
        return lane_id() % 2 ? (lane_id() & 2 ? sums.w : sums.y) : (lane_id() & 2 ? sums.z : sums.x);
    }
};

/* Combines `n_rows` rows for each of the task's heads. Row r of head h is row r * `step` + h of the area. */
DEVICE void finish_heads(const Worker &worker, const Task &task, const AttentionArea &area, int n_rows, int step,
                         bool is_partial) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const int first_col = task.first_panel * PUNA_CUDA_PANEL_COLS, cols = task.panels * PUNA_CUDA_PANEL_COLS;
    sync_workers();
    for (int head = 0, col = first_col + thread_id();; col += WORKER_THREADS) {
        for (; col >= first_col + cols; col -= cols) head++;
        if (head >= task.heads) break;
        const Combined combined((const float *)(worker.work() + area.row(head)), n_rows, step * area.row_floats,
                                col & ~3, area.row_floats);
        const int index = task.first_head + head;
        if (is_partial) {
            float *row = op.partials + (index * task.splits + task.split) * area.row_floats;
            publish(row + col, combined.sum());
            if (col < 4) publish(row + area.row_floats - 4 + col, col ? combined.total : combined.highest);
        } else if (col < op.cache.head_size) {
            put_result(task.stage, index * op.cache.head_size + col, __fdividef(combined.sum(), combined.total));
        }
    }
    sync_workers();
}

DEVICE void run_attention(Worker &worker, const Task &task) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const AttentionArea area(op.cache.head_size);
    prepare_heads(worker, task, area);
    sync_workers();
    const int newest_page = worker.cache_index / PUNA_PAGE_TOKENS, side = worker.warp - (WORKERS - 2);
    if (side >= 0 && task.end_page > newest_page && task.stores_newest)
        store_in_cache(op.cache, task.newest_page_id * PUNA_PAGE_TOKENS + worker.cache_index % PUNA_PAGE_TOKENS,
                       task.kv_head, side, (const float *)(worker.work() + area.head(TASK_HEADS + side)));
    attend_pages(worker, task, area);
    finish_heads(worker, task, area, min(area.teams, task.end_page - task.first_page) * TEAM, TASK_HEADS,
                 task.splits > 1);
}

/* Joins the splits of one head, and leaves them unwritten for the next token. */
DEVICE void run_merge(const Worker &worker, const Task &task) {
    constexpr int BATCH = 3;
    const puna_cuda_attention_stage &op = task.stage.attention;
    const AttentionArea area(op.cache.head_size);
    const int floats = task.splits * area.row_floats;
    float *rows = op.partials + task.first_head * floats;
    for (int first = 4 * thread_id(); first < floats; first += 4 * BATCH * WORKER_THREADS) {
        Pending<4> pieces[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            if (const int at = first + 4 * b * WORKER_THREADS; at < floats) pieces[b].start(rows + at);
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const int at = first + 4 * b * WORKER_THREADS;
            if (at >= floats) break;
            pieces[b].finish(rows + at);
            *(float4 *)((float *)(worker.work() + area.row(0)) + at) = {pieces[b][0], pieces[b][1], pieces[b][2],
                                                                        pieces[b][3]};
            *(uint4 *)(rows + at) = {UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN};
        }
    }
    finish_heads(worker, task, area, task.splits, 1, false);
}
