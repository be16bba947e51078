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

/* The work area: queries as panels of eight rows, then rows of partial results. */
struct AttentionArea {
    int panels, row_floats, teams;

    __host__ __device__ explicit AttentionArea(int head_size)
        : panels(puna_cuda_head_panels(head_size)), row_floats(puna_cuda_partial_floats(head_size)),
          teams(panels == 1   ? 4
                : panels == 2 ? 2
                              : 1) {}

    __host__ __device__ int row(int index) const {
        return panels * TASK_HEADS * PANEL_ROW_BYTES + index * row_floats * (int)sizeof(float);
    }
    __host__ __device__ int bytes() const { return row(teams * TEAM * TASK_HEADS); }
};

DEVICE unsigned panel_offset(unsigned row, unsigned col) {
    return row * PANEL_ROW_BYTES + puna_cuda_swizzle(row, col) * (int)sizeof(half);
}

/* ---- The token's own heads ---- */

DEVICE void hold_turns(Worker &worker, const puna_rope &rope) {
    if (worker.rotation == rope.frequencies) return;
    worker.rotation = rope.frequencies;
    if (const int i = thread_id(); i < 2 * rope.pairs) {
        const bool adjacent = rope.pairing == PUNA_ROPE_ADJACENT, second = adjacent ? i % 2 : i >= rope.pairs;
        const float2 turn = turn_of(rope, *worker.args.position, adjacent ? i / 2 : i - second * rope.pairs);
        controls().turns[i] = {turn.x, second ? turn.y : -turn.y};
        controls().partners[i] = i + (second ? -1 : 1) * (adjacent ? 1 : rope.pairs);
    }
    sync_workers();
}

/* A head in a warp's registers: a lane has two elements of each panel. */
struct Head {
    static constexpr int PANELS = PUNA_MAX_HEAD_SIZE / PUNA_CUDA_PANEL_COLS;
    float2 pairs[PANELS];

    static DEVICE int col(int panel, int lane) { return panel * PUNA_CUDA_PANEL_COLS + 2 * lane; }

    /* Waits for the head at `first` in the vector, and norms and rotates it. All else is done before it arrives. */
    DEVICE void receive(const float *vector, int first, int size, const puna_norm &norm, int rotated, int lane) {
        float4 turns[PANELS];
        int places[PANELS][3];
        Pending<2> own[PANELS] = {};
        Pending<1> partners[PANELS][2] = {};
#pragma unroll
        for (int p = 0; p < PANELS && p * PUNA_CUDA_PANEL_COLS < size; p++) {
            const int i = min(col(p, lane), size - 2);
            const int a = i < rotated ? controls().partners[i] : i, b = i < rotated ? controls().partners[i + 1] : i;
            turns[p] = i < rotated ? *(const float4 *)&controls().turns[i] : float4{1, 0, 1, 0};
            if (const float *gain = norm.gain)
                turns[p] = {turns[p].x * gain[i], turns[p].y * gain[a], turns[p].z * gain[i + 1], turns[p].w * gain[b]};
            places[p][0] = exchange_index(first + i), places[p][1] = exchange_index(first + a),
            places[p][2] = exchange_index(first + b);
        }
        poll([&] {
            uint32_t highest = 0;
#pragma unroll
            for (int p = 0; p < PANELS && p * PUNA_CUDA_PANEL_COLS < size; p++) {
                own[p].start(vector + places[p][0]);
                for (int i = 0; i < 2; i++) partners[p][i].start(vector + places[p][1 + i]);
            }
#pragma unroll
            for (int p = 0; p < PANELS; p++)
                highest = max(max(highest, own[p].highest()), max(partners[p][0].highest(), partners[p][1].highest()));
            return highest;
        });
        float squares = 0;
#pragma unroll
        for (int p = 0; p < PANELS; p++) {
            pairs[p] = {};
            if (col(p, lane) >= size) continue;
            squares += own[p][0] * own[p][0] + own[p][1] * own[p][1];
            pairs[p] = {own[p][0] * turns[p].x + partners[p][0][0] * turns[p].y,
                        own[p][1] * turns[p].z + partners[p][1][0] * turns[p].w};
        }
        if (!norm.gain) return;
        const float scale = rsqrtf(__fdividef(lanes_sum(squares), size) + norm.eps);
#pragma unroll
        for (float2 &pair : pairs) pair = {pair.x * scale, pair.y * scale};
    }

    /* Each query has its own unit, so that none overflows F16. */
    DEVICE void store_as_query(const Worker &worker, int panels, float score_scale) const {
        float largest = 0;
#pragma unroll
        for (float2 pair : pairs) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
        const float unit = unit_for(__uint_as_float(warp_max(__float_as_uint(largest)))),
                    scale = copysignf(__fdividef(1, unit), score_scale);
        controls().score_units[worker.warp] = score_unit_for(unit, score_scale);
#pragma unroll
        for (int p = 0; p < PANELS; p++)
            if (p < panels)
                *(uint32_t *)(work_area() + p * TASK_HEADS * PANEL_ROW_BYTES +
                              panel_offset(worker.warp, 2 * worker.lane)) =
                    pack_halves(pairs[p].x * scale, pairs[p].y * scale);
    }

    DEVICE void store_in_slot(uint8_t *side, bool q8, int size, int slot, int lane) const {
#pragma unroll 1
        for (int p = 0; p * PUNA_CUDA_PANEL_COLS < size; p++)
            store_elements(side, q8, size, slot, col(p, lane),
                           p == 0   ? pairs[0]
                           : p == 1 ? pairs[1]
                           : p == 2 ? pairs[2]
                                    : pairs[3]);
    }
};

/* The first workers take a query each, and the last two the key and the value. Their page was fetched before they were
 * known, so they go to that copy as well as to the cache. It is the task's first page. */
DEVICE void prepare_heads(const Worker &worker, const Task &task, const AttentionArea &area, int cache_index) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const int size = op.cache.head_size, side = worker.warp - (WORKERS - 2), slot = cache_index % PUNA_PAGE_TOKENS;
    if (side < 0 ? worker.warp >= task.heads : !task.has_newest) return sync_workers();

    const int index = side < 0 ? task.first_head + worker.warp : op.heads + side * op.cache.kv_heads + task.kv_head;
    const bool q8 = side ? op.cache.q8_values : op.cache.q8_keys;
    ChunkCursor copy = worker.chunk;
    if (side == 1) copy.advance(worker.plan);
    Head head;
    head.receive(task.stage.in, index * size, size,
                 side == 1 ? puna_norm{}
                 : side    ? op.q_norm
                           : op.k_norm,
                 side == 1 ? 0 : 2 * op.rope.pairs, worker.lane);
    if (side < 0) return head.store_as_query(worker, area.panels, op.scale), sync_workers();
    copy.slot().filled.wait(copy.round);
    head.store_in_slot(copy.slot().chunk(), q8, size, slot, worker.lane);
    sync_workers();
    order_before_copies();
    if (task.newest_page_id >= 0)
        head.store_in_slot(op.cache.pages + puna_cuda_side_offset(&op.cache, task.newest_page_id, task.kv_head, side),
                           q8, size, slot, worker.lane);
}

/* ---- Pages ---- */

/* A worker's 16 keys or values, as F16 panels. */
struct Slots {
    uint32_t address;
    int panel_bytes;

    /* `own` is room for widening Q8_0. */
    DEVICE Slots(const Worker &worker, int panels, const uint8_t *stored, bool q8, uint8_t *own) {
        const int first = worker.warp % TEAM * WORKER_SLOTS;
        address = shared_address(q8 ? own : stored + first * PANEL_ROW_BYTES);
        panel_bytes = (q8 ? WORKER_SLOTS : PUNA_PAGE_TOKENS) * PANEL_ROW_BYTES;
        if (!q8) return;
        constexpr int PIECES = WORKER_SLOTS * 8;
        const unsigned lane = lane_id();
        sync_warp();
#pragma unroll 1
        for (int p = 0; p < panels; p++) {
#pragma unroll
            for (int i = 0; i < PIECES; i += WARP)
                ((uint4 *)own)[p * PIECES + i + lane] =
                    widen_piece(stored, panels, (p * PUNA_PAGE_TOKENS + first) * 8 + i + lane);
        }
        sync_warp();
    }
};

/* Lane 4g + t has heads 2t and 2t + 1: the scores of slots g and g + 8, and every eighth element from g on. */
struct HeadSums {
    static constexpr int STEPS = PUNA_CUDA_PANEL_COLS / 16, STEP_BYTES = 16 * sizeof(half);

    Sums out[TASK_PANELS][STEPS] = {};
    float highest[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};
    uint32_t weights[2];

    /* The visible slots are counted from the worker's first. */
    DEVICE void weigh(Slots keys, int panels, int first_visible, int last_visible) {
        const unsigned lane = lane_id();
        const uint32_t key_at = panel_offset(lane % 16, lane / 16 * 8), query_at = panel_offset(lane % 8, lane / 8 * 8);
        Sums parts[2] = {};
#pragma unroll 1
        for (int p = 0; p < panels; p++) {
            Fragment queries[STEPS / 2], fragments[STEPS];
#pragma unroll
            for (int i = 0; i < STEPS; i++) {
                if (i % 2 == 0)
                    load_matrices<false>(queries[i / 2], shared_address(work_area()) +
                                                             p * TASK_HEADS * PANEL_ROW_BYTES +
                                                             (query_at ^ i * STEP_BYTES));
                load_matrices<false>(fragments[i], keys.address + p * keys.panel_bytes + (key_at ^ i * STEP_BYTES));
            }
#pragma unroll
            for (int i = 0; i < STEPS; i++)
                multiply(parts[i % 2], fragments[i], queries[i / 2][i % 2 * 2], queries[i / 2][i % 2 * 2 + 1]);
        }
        float scores[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int slot = lane / 4 + i / 2 * 8;
            const float score = (parts[0][i] + parts[1][i]) * controls().score_units[2 * (lane % 4) + i % 2];
            scores[i] = slot < first_visible || slot > last_visible ? -INFINITY : score;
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

    DEVICE void add(Slots values, int first_panel, int panels) {
        const unsigned lane = lane_id();
        const uint32_t at = panel_offset(lane % 8 + lane / 16 * 8, lane & 8);
#pragma unroll
        for (int p = 0; p < TASK_PANELS && p < panels; p++) {
            Fragment fragments[STEPS];
#pragma unroll
            for (int i = 0; i < STEPS; i++)
                load_matrices<true>(fragments[i],
                                    values.address + (first_panel + p) * values.panel_bytes + (at ^ i * STEP_BYTES));
#pragma unroll
            for (int i = 0; i < STEPS; i++) multiply(out[p][i], fragments[i], weights[0], weights[1]);
        }
    }

    /* A row is a head's sums, and then its highest score and its total. */
    DEVICE void store(unsigned lane, float *rows, const Task &task, const AttentionArea &area) {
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

/* From the last page back. */
DEVICE void attend_pages(Worker &worker, const Task &task, const AttentionArea &area, int cache_index) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const int window = op.window ? op.window : INT32_MAX, pages = task.end_page - task.first_page;
    const int first_panel = task.first_panel, panels = task.panels;
    const bool q8_keys = op.cache.q8_keys, q8_values = op.cache.q8_values;
    int last_visible = cache_index - (task.end_page - 1) * PUNA_PAGE_TOKENS - worker.warp % TEAM * WORKER_SLOTS;
    uint8_t *own = work_area() + area.row(worker.warp * TASK_HEADS);
    HeadSums sums;
#pragma unroll 1
    for (int i = 0; i < pages; i++, last_visible += PUNA_PAGE_TOKENS) {
        const bool is_mine = (i & area.teams - 1) == worker.warp / TEAM && last_visible >= 0;
        const uint8_t *keys = worker.open_chunk();
        if (is_mine)
            sums.weigh(Slots(worker, area.panels, keys, q8_keys, own), area.panels, last_visible - window + 1,
                       last_visible);
        worker.close_chunk();
        const uint8_t *values = worker.open_chunk();
        if (is_mine) sums.add(Slots(worker, area.panels, values, q8_values, own), first_panel, panels);
        worker.close_chunk();
    }
    if (worker.warp < min(area.teams, pages) * TEAM) sums.store(lane_id(), (float *)own, task, area);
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
#pragma unroll 1
        for (int i = first; i < n_rows; i += 4) highest = fmaxf(highest, softmax(i).x);
        highest = lanes_max<4>(highest);
#pragma unroll 1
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
DEVICE void finish_heads(const Task &task, const AttentionArea &area, int n_rows, int step, bool is_partial) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const int first_col = task.first_panel * PUNA_CUDA_PANEL_COLS, cols = task.panels * PUNA_CUDA_PANEL_COLS;
    sync_workers();
    for (int head = 0, col = first_col + thread_id();; col += WORKER_THREADS) {
#pragma unroll 1
        for (; col >= first_col + cols; col -= cols) head++;
        if (head >= task.heads) break;
        const Combined combined((const float *)(work_area() + area.row(head)), n_rows, step * area.row_floats, col & ~3,
                                area.row_floats);
        const int index = task.first_head + head;
        if (is_partial) {
            float *row = op.partials + (index * task.splits + task.split) * area.row_floats;
            publish(row + col, combined.sum());
            if (col < 4) publish(row + area.row_floats - 4 + col, col ? combined.total : combined.highest);
        } else if (col < op.cache.head_size) {
            put_result(task.stage, index * op.cache.head_size + col, __fdividef(combined.sum(), combined.total));
        }
    }
}

DEVICE void run_attention(Worker &worker, const Task &task) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const AttentionArea area(op.cache.head_size);
    const int cache_index = task.cache_index;
    hold_turns(worker, op.rope);
    prepare_heads(worker, task, area, cache_index);
    attend_pages(worker, task, area, cache_index);
    finish_heads(task, area, min(area.teams, task.end_page - task.first_page) * TEAM, TASK_HEADS, task.splits > 1);
}

/* Joins the splits of one head, and leaves them unwritten for the next token. */
DEVICE void run_merge(const Task &task) {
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
            *(float4 *)((float *)(work_area() + area.row(0)) + at) = {pieces[b][0], pieces[b][1], pieces[b][2],
                                                                      pieces[b][3]};
            *(uint4 *)(rows + at) = {UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN};
        }
    }
    finish_heads(task, area, task.splits, 1, false);
}
