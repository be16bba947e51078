/* A chain's attention. A task is up to 128 elements of up to eight heads of one KV head, over some of the pages. */
#pragma once

#include "backend/cuda/kernels/chain_block.cuh"
#include "backend/cuda/kernels/few_queries.cuh"

/* The work area: queries as panels of eight rows, then rows of partial results. */
struct AttentionArea {
    int panels, row_floats, teams;

    __host__ __device__ explicit AttentionArea(int head_size)
        : panels(puna_cuda_head_panels(head_size)), row_floats(puna_cuda_partial_floats(head_size)),
          teams(panels == 1   ? 4
                : panels == 2 ? 2
                              : 1) {}

    __host__ __device__ int row(int index) const {
        return panels * FEW_HEADS * PANEL_ROW_BYTES + index * row_floats * (int)sizeof(float);
    }
    __host__ __device__ int bytes() const { return row(teams * TEAM * FEW_HEADS); }
};

DEVICE Queries queries() { return {work_area(), controls().score_units}; }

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
    static constexpr int PANELS = PUNA_CUDA_MAX_HEAD_SIZE / PUNA_CUDA_PANEL_COLS;
    float2 pairs[PANELS];

    static DEVICE int col(int panel, int lane) { return panel * PUNA_CUDA_PANEL_COLS + 2 * lane; }

    /* Waits for the head at `first` in the vector, and norms and rotates it. `floats` is room for it in shared memory.
     */
    DEVICE void receive_from(const float *vector, int first, int size, const float *gain, float eps, int rotated,
                             float *floats, int lane) {
        float squares = 0;
        if (const int i = lane * PIECE; i < size) {
            float4 low = {1, 1, 1, 1}, high = low;
            if (gain) low = *(const float4 *)(gain + i), high = *(const float4 *)(gain + i + 4);
            const Pending<PIECE> x = receive<PIECE>(vector, first + i);
            *(float4 *)(floats + i) = {x[0] * low.x, x[1] * low.y, x[2] * low.z, x[3] * low.w};
            *(float4 *)(floats + i + 4) = {x[4] * high.x, x[5] * high.y, x[6] * high.z, x[7] * high.w};
#pragma unroll
            for (int j = 0; j < PIECE; j++) squares += x[j] * x[j];
        }
        sync_warp();
        const float scale = gain ? rsqrtf(__fdividef(lanes_sum(squares), size) + eps) : 1;
#pragma unroll
        for (float2 &pair : pairs) pair = {};
#pragma unroll
        for (int p = 0; p < PANELS && p * PUNA_CUDA_PANEL_COLS < size; p++) {
            const int i = col(p, lane);
            float2 pair = i < size ? *(const float2 *)(floats + i) : float2{};
            if (i < rotated) {
                const float4 turns = *(const float4 *)&controls().turns[i];
                pair = {pair.x * turns.x + floats[controls().partners[i]] * turns.y,
                        pair.y * turns.z + floats[controls().partners[i + 1]] * turns.w};
            }
            pairs[p] = {pair.x * scale, pair.y * scale};
        }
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
    const bool q8 = puna_cuda_is_q8(&op.cache, side);
    ChunkCursor copy = worker.chunk;
    if (side == 1) copy.advance(worker.plan);
    Head head;
    const puna_norm &norm = side ? op.q_norm : op.k_norm;
    head.receive_from(task.stage.in, index * size, size, side == 1 ? nullptr : norm.gain, norm.eps,
                      side == 1 ? 0 : 2 * op.rope.pairs, (float *)(work_area() + area.row(worker.warp)), worker.lane);
    if (side < 0) return store_query(head.pairs, area.panels, op.scale, worker.warp, queries()), sync_workers();
    copy.slot().filled.wait(copy.round);
    head.store_in_slot(copy.slot().chunk(), q8, size, slot, worker.lane);
    sync_workers();
    order_before_copies();
    if (task.newest_page_id >= 0)
        head.store_in_slot(puna_cuda_side_at(&op.cache, task.newest_page_id, task.kv_head, side), q8, size, slot,
                           worker.lane);
}

/* ---- Pages ---- */

/* From the last page back. */
DEVICE void attend_pages(Worker &worker, const Task &task, const AttentionArea &area, int cache_index) {
    const puna_cuda_attention_stage &op = task.stage.attention;
    const int window = op.window ? op.window : INT32_MAX, pages = task.end_page - task.first_page;
    const int first_panel = task.first_panel, panels = task.panels;
    const bool q8_keys = puna_cuda_is_q8(&op.cache, false), q8_values = puna_cuda_is_q8(&op.cache, true);
    int last_visible = cache_index - (task.end_page - 1) * PUNA_PAGE_TOKENS - worker.warp % TEAM * WARP_SLOTS;
    uint8_t *own = work_area() + area.row(worker.warp * FEW_HEADS);
    HeadSums sums;
#pragma unroll 1
    for (int i = 0; i < pages; i++, last_visible += PUNA_PAGE_TOKENS) {
        const bool is_mine = (i & area.teams - 1) == worker.warp / TEAM && last_visible >= 0;
        const uint8_t *keys = worker.open_chunk();
        if (is_mine)
            sums.weigh(queries(), Slots(worker.warp % TEAM, area.panels, keys, q8_keys, own), area.panels,
                       last_visible - window + 1, last_visible, op.soft_cap);
        worker.close_chunk();
        const uint8_t *values = worker.open_chunk();
        if (is_mine) sums.add(Slots(worker.warp % TEAM, area.panels, values, q8_values, own), first_panel, panels);
        worker.close_chunk();
    }
    if (worker.warp < min(area.teams, pages) * TEAM) sums.store((float *)own, area.row_floats, first_panel, panels);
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
            const float sink = op.sinks ? fast_exp2(sink_score(op.sinks[index]) - combined.highest) : 0;
            put_result(task.stage, index * op.cache.head_size + col, __fdividef(combined.sum(), combined.total + sink));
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
    finish_heads(task, area, min(area.teams, task.end_page - task.first_page) * TEAM, FEW_HEADS, task.splits > 1);
}

/* Joins the splits of one head, and leaves them unwritten for the next token. */
DEVICE void run_merge(const Task &task) {
    constexpr int BATCH = 3;
    const puna_cuda_attention_stage &op = task.stage.attention;
    const AttentionArea area(op.cache.head_size);
    const int floats = task.splits * area.row_floats;
    float *rows = op.partials + task.first_head * floats;
    for (int first = 4 * thread_id(); first < floats; first += 4 * BATCH * WORKER_THREADS) {
        Pending<4> pieces[BATCH] = {};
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
