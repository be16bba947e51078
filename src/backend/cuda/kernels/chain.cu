/* Takes a single token through many ops in one kernel, since gaps between kernels would cost more than the arithmetic.
 *
 * A block stays on each processor, and takes its share of every stage. One of its warps, the guide, runs ahead: it
 * writes tasks for the other warps, the workers, and keeps a ring of shared memory filling with the weights and pages
 * that they will need. There is no barrier between stages. Each float of the exchange is written once, and its readers
 * wait for it. */
#include "backend/cuda/kernels/chain_attention.cuh"
#include "backend/cuda/kernels/chain_product.cuh"
#include "backend/cuda/kernels/route.cuh"

namespace {

using Args = puna_cuda_chain_args;

#if __CUDA_ARCH__ >= 800

/* Merging costs as much as a few pages do. */
constexpr int UNSPLIT_PAGES = 4, SPLIT_PAGES = 2;
/* Over few pages, a task takes this many heads, so that more blocks share the work. */
constexpr int SHORT_HEADS = 1;

struct Guide {
    const Args &args;
    const Plan &plan;
    const int lane;
    puna_cuda_stage &stage = controls().guides_stage;
    TaskCursor next_task;
    ChunkCursor next_chunk = {plan.chunks_offset};
    int filling = 0; /* bytes of the next chunk so far */
    /* Lane i holds choice i of these routes. Those of `guides_route` are only chosen once the next task is out. */
    const float *routes = nullptr;
    int expert = 0;
    bool owes_routes = false;

    static constexpr int STAGE_PIECES = sizeof(puna_cuda_stage) / sizeof(uint4);
    static_assert(STAGE_PIECES <= WARP);

    /* ---- The rings ---- */

    DEVICE void copy_stage(puna_cuda_stage &to) const {
        if (lane < STAGE_PIECES) ((uint4 *)&to)[lane] = ((const uint4 *)&stage)[lane];
    }

    DEVICE Task &open_task(Job job) {
        if (next_task.round) controls().task_slots[next_task.index].emptied.wait(next_task.round - 1);
        Task &task = controls().tasks[next_task.index];
        copy_stage(task.stage);
        task.job = job;
        return task;
    }

    DEVICE void close_task() {
        controls().task_slots[next_task.index].filled.arrive_by_lanes();
        next_task.advance();
    }

    DEVICE void await_room(int in_flight) const {
        if (next_chunk.round) next_chunk.slot().emptied.wait(next_chunk.round - 1);
        ChunkCursor earlier = {next_chunk.offset - in_flight * plan.chunk_stride, next_chunk.round};
        if (earlier.offset < plan.chunks_offset)
            earlier.offset += plan.chunks_end - plan.chunks_offset, earlier.round--;
        if (earlier.round >= 0) earlier.slot().filled.wait(earlier.round);
    }

    DEVICE void end_chunk() {
        if (!filling) return;
        next_chunk.slot().filled.seal();
        next_chunk.advance(plan);
        filling = 0;
    }

    /* Appends to chunks of `chunk_bytes`. */
    DEVICE void fetch(const uint8_t *from, int bytes, int chunk_bytes, int in_flight) {
#pragma unroll 1
        while (bytes > 0) {
            if (!filling) await_room(in_flight);
            const int now = min(bytes, chunk_bytes - filling);
            next_chunk.slot().filled.copy(next_chunk.slot().chunk() + filling, from, now, true);
            from += now, bytes -= now, filling += now;
            if (filling == chunk_bytes) end_chunk();
        }
    }

    /* ---- Experts ---- */

    template <int PER_LANE> DEVICE Choice choose(const puna_cuda_stage &route) const {
        const puna_route_op &op = route.route.op;
        float biases[PER_LANE] = {};
#pragma unroll
        for (int i = 0; i < PER_LANE; i++)
            if (op.selection_bias) biases[i] = op.selection_bias[min(i * WARP + lane, route.width - 1)];
        Pending<1> logits[PER_LANE];
        poll([&] {
            uint32_t highest = 0;
#pragma unroll
            for (int i = 0; i < PER_LANE; i++)
                highest =
                    max(highest, logits[i].start(route.in + exchange_index(min(i * WARP + lane, route.width - 1))));
            return warp_max(highest);
        });
        const auto logit = [&](int i) { return logits[i][0]; };
        if (route.route.is_plain) return choose_experts<PER_LANE>(route.width, route.used, op.normalize, logit);
        return choose_by_scores(op, route.width, logit, biases);
    }

    DEVICE void hold(const float *vector, Choice choice) {
        routes = vector, expert = choice.expert;
        controls().expert_weights[lane] = choice.weight, controls().experts[lane] = choice.expert;
        sync_warp();
    }

    /* Every block chooses for itself. */
    DEVICE void settle_routes() {
        if (!owes_routes) return;
        owes_routes = false;
        const puna_cuda_stage &route = controls().guides_route;
        await_inputs();
        const Choice choice =
            route.width <= 4 * WARP ? choose<4>(route) : choose<PUNA_CUDA_CHAIN_EXPERTS / WARP>(route);
        hold(route.out, choice);
        if (blockIdx.x == 0 && lane < route.used)
            put_result(route, lane, choice.expert), put_result(route, route.used + lane, choice.weight);
    }

    DEVICE void hold_routes() {
        settle_routes();
        const float *wanted = stage.product.routes;
        if (routes == wanted) return;
        await_inputs();
        const int own = min(lane, stage.used - 1);
        hold(wanted, {(int)receive<1>(wanted, own)[0], receive<1>(wanted, stage.used + own)[0]});
    }

    /* ---- Products ---- */

    /* The stage's strips are numbered through its parts or, on the way to the experts, through the choices. */
    DEVICE Strip find_strip(int index) const {
        const puna_cuda_part *parts = stage.product.parts;
        if (stage.kind == PUNA_CUDA_STAGE_TO_EXPERTS) {
            const int strips = parts[0].matrix.strips, choice = index / strips;
            return {0, index % strips * PUNA_CUDA_STRIP_ROWS,
                    choice * strips * PUNA_CUDA_STRIP_ROWS >> parts[0].matrix.gated, choice};
        }
        int part = 0;
        for (; index >= parts[part].matrix.strips; part++) index -= parts[part].matrix.strips;
        return {part, index * PUNA_CUDA_STRIP_ROWS, parts[part].first_output, 0};
    }

    /* Lane i looks after the task's strip i. On the way from the experts, a strip runs through all of them. */
    DEVICE void multiply(int first, int count, bool is_first) {
        const Strip strip = find_strip(first + min(lane, count - 1));
        const puna_cuda_matrix &matrix = stage.product.parts[strip.part].matrix;
        const int item_tiles = matrix.header_bytes ? 2 : 1, item_bytes = spans_of(matrix).bytes(item_tiles);
        Segment segment = {matrix.format};
        segment.row_items = tiles_across(stage.width) >> (item_tiles - 1);
        segment.chunk_items = plan.chunk_bytes / item_bytes;
        segment.has_codebook = matrix.codebook_bytes;
        const int chunk_bytes = segment.chunk_items * item_bytes;
        const int format_before = from_lane((int)matrix.format, lane - 1);
        const unsigned starts = lanes_where(lane == 0 || matrix.format != format_before), edges = starts | 1u << count;
        segment.strips = __ffs(edges >> lane >> 1);
        segment.items = segment.strips * segment.row_items;

        Task &task = open_task(MULTIPLY);
        task.is_first = is_first, task.n_strips = count, task.n_segments = __popc(starts);
        if (starts >> lane & 1) task.segments[__popc(starts & (1u << lane) - 1)] = segment;
        if (lane < count) task.strips[lane] = strip;
        close_task();

        const bool has_experts = stage.kind != PUNA_CUDA_STAGE_PRODUCT;
        const int pieces = stage.kind == PUNA_CUDA_STAGE_FROM_EXPERTS ? stage.used : 1,
                  strip_bytes = matrix.strip_bytes;
        const uint8_t *tiles = matrix.tiles + (size_t)(strip.first_row / PUNA_CUDA_STRIP_ROWS) * strip_bytes;
        const size_t expert_bytes = has_experts ? (size_t)matrix.strips * strip_bytes : 0;
        if (has_experts) hold_routes();
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            const uint8_t *from = (const uint8_t *)from_lane((uintptr_t)tiles, i);
            const int bytes = from_lane(strip_bytes, i), step = from_lane(chunk_bytes, i),
                      choice = from_lane(strip.choice, i);
#pragma unroll 1
            for (int piece = 0; piece < pieces; piece++)
                fetch(from + from_lane(expert, choice + piece) * expert_bytes, bytes, step, plan.in_flight);
            if (edges >> i & 2) end_chunk();
        }
    }

    DEVICE void product() {
        unsigned all = 0;
        for (int i = 0; i < stage.product.n_parts; i++) all += stage.product.parts[i].matrix.strips;
        if (stage.kind == PUNA_CUDA_STAGE_TO_EXPERTS) all *= stage.used;
        const int begin = all * blockIdx.x / gridDim.x, end = all * (blockIdx.x + 1) / gridDim.x;
        if (lane == 0 && stage.norm.gain && blockIdx.x % 32 == 0)
            prefetch_to_l2(stage.norm.gain, stage.width * sizeof(float));
#pragma unroll 1
        for (int first = begin; first < end; first += TASK_STRIPS)
            multiply(first, min(TASK_STRIPS, end - first), first == begin);
    }

    /* Stages start at different blocks, so that those which follow each other overlap. */
    DEVICE void columns(int index) {
        const int first = (blockIdx.x + index) % gridDim.x * WORKER_THREADS;
        for (int col = first; col < stage.columns.out_width; col += gridDim.x * WORKER_THREADS)
            open_task(COLUMNS).first_col = col, close_task();
    }

    /* ---- Attention ---- */

    DEVICE void attention(const puna_packed_run &run) {
        const puna_cuda_attention_stage &op = stage.attention;
        const int per_kv = op.heads / op.cache.kv_heads, panels = puna_cuda_head_panels(op.cache.head_size);
        const int first_page = op.window ? max(0, run.cache_index - op.window + 1) / PUNA_PAGE_TOKENS : 0;
        const int pages = run.cache_index / PUNA_PAGE_TOKENS + 1 - first_page;
        const bool is_short = pages <= UNSPLIT_PAGES;
        const int task_heads = is_short ? SHORT_HEADS : FEW_HEADS;
        const int across = ceil_div(panels, FEW_PANELS), tasks_per_kv = across * ceil_div(per_kv, task_heads),
                  per_split = op.cache.kv_heads * tasks_per_kv;
        const int splits =
            is_short ? 1 : max(1, min(min(pages / SPLIT_PAGES, PUNA_CUDA_CHAIN_SPLITS), (int)gridDim.x / per_split));
        for (int index = blockIdx.x; index < per_split * splits; index += gridDim.x) {
            const int split = index / per_split, kv_head = index % per_split / tasks_per_kv;
            const int skipped = index % tasks_per_kv / across * task_heads, first_panel = index % across * FEW_PANELS;
            const int begin = first_page + pages * split / splits, end = first_page + pages * (split + 1) / splits;
            const int32_t *page_table = args.page_tables + run.page_table[op.group];
            const auto page_before_end = [&](int count) { return page_table[max(begin, end - 1 - count)]; };
            int page_id = page_before_end(lane);
            if (op.sinks && lane == 0) prefetch_to_l2(op.sinks + (kv_head * per_kv + skipped & ~3), 16);
            Task &task = open_task(ATTEND);
            task.kv_head = kv_head, task.first_head = kv_head * per_kv + skipped,
            task.heads = min(task_heads, per_kv - skipped);
            task.split = split, task.splits = splits, task.first_page = begin, task.end_page = end;
            task.first_panel = first_panel, task.panels = min(FEW_PANELS, panels - first_panel);
            task.cache_index = run.cache_index, task.has_newest = split == splits - 1;
            task.newest_page_id = skipped + first_panel == 0 ? from_lane(page_id, 0) : -1;
            close_task();
#pragma unroll 1
            for (int i = 0; i < 2 * (end - begin); i++) {
                if (i && i % (2 * WARP) == 0) page_id = page_before_end(i / 2 + lane);
                const int bytes = op.cache.side_bytes[i % 2];
                fetch(puna_cuda_side_at(&op.cache, from_lane(page_id, i / 2 % WARP), kv_head, i % 2), bytes, bytes,
                      plan.in_flight);
            }
        }
        for (int head = gridDim.x - 1 - blockIdx.x; splits > 1 && head < op.heads; head += gridDim.x) {
            Task &task = open_task(MERGE);
            task.first_head = head, task.heads = 1, task.first_panel = 0, task.panels = panels, task.splits = splits;
            close_task();
        }
    }

    DEVICE void lead() {
        const auto piece_of = [&](int index) {
            return ((const uint4 *)(args.stages + min(index, args.n_stages - 1)))[min(lane, STAGE_PIECES - 1)];
        };
        const puna_packed_run &run = *args.run;
        uint4 next_piece = piece_of(0);
        for (int index = 0; index < args.n_stages; index++) {
            sync_warp();
            if (lane < STAGE_PIECES) ((uint4 *)&stage)[lane] = next_piece;
            next_piece = piece_of(index + 1);
            sync_warp();
            if (lane == 0 && stage.last_reader < args.end_op) stage.scratch = nullptr;
            sync_warp();
            if (stage.kind != PUNA_CUDA_STAGE_TO_EXPERTS) settle_routes();
            switch (stage.kind) {
            case PUNA_CUDA_STAGE_COLUMNS: columns(index); break;
            case PUNA_CUDA_STAGE_ROUTE: copy_stage(controls().guides_route), owes_routes = true; break;
            case PUNA_CUDA_STAGE_ATTENTION: attention(run); break;
            default: product(); break;
            }
        }
        sync_warp();
        settle_routes();
        open_task(LEAVE), close_task();
    }
};

DEVICE void work(const Args &args, const Plan &plan) {
    Worker worker = {args, plan, {plan.chunks_offset}};
    await_inputs();
    for (TaskCursor next;; next.advance()) {
        Slot &slot = controls().task_slots[next.index];
        const Task &task = controls().tasks[next.index];
        worker.warp = warp_id(), worker.lane = lane_id();
        slot.filled.wait(next.round);
        const Job job = task.job;
        if (job == LEAVE) return;
        if (job == MULTIPLY)
            run_product(worker, task);
        else if (job == ATTEND)
            run_attention(worker, task);
        else if (job == MERGE)
            run_merge(task);
        else
            run_columns(worker, task);
        /* Also keeps workers from polling for the next input, which would delay those that have yet to write it. */
        sync_workers();
        slot.emptied.arrive();
    }
}

#endif

__global__ void __launch_bounds__(WORKER_THREADS + WARP, 1)
    chain_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
#if __CUDA_ARCH__ >= 800
    Controls &shared = controls();
    if (threadIdx.x < plan.n_chunks)
        ChunkCursor{plan.chunks_offset + (int)threadIdx.x * plan.chunk_stride}.slot().init();
    if (threadIdx.x < MAX_TASKS) shared.task_slots[threadIdx.x].init_for_task();
    for (int i = threadIdx.x; i < sizeof shared.sums / sizeof(float2); i += blockDim.x) ((float2 *)shared.sums)[i] = {};
    __syncthreads();
    if (warp_id() < WORKERS) {
        work(args, plan);
    } else {
        Guide{args, plan, lane_id()}.lead();
    }
    admit_next();
#endif
}

/* Makes the exchange unwritten, but for the imports. */
__global__ void prepare_kernel(const __grid_constant__ Args args) {
    admit_next();
    await_inputs();
    const int first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    for (int i = 0; i < args.n_imports; i++)
        for (int col = first; col < args.imports[i].width; col += step)
            publish(args.imports[i].to + exchange_index(col), args.imports[i].from[col]);
    for (uint4 *at = (uint4 *)args.exchange + first; at < (uint4 *)args.exchange_end; at += step)
        *at = {UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN};
}

Plan make_plan(const puna_cuda_queue &queue, puna_cuda_chain_room room) {
    constexpr int CHUNK_BYTES = 18 << 10; /* eight items of Q4_K */
    constexpr int LEAST_CHUNK_BYTES = 9 << 10;
    Plan plan = {};
    plan.chunks_offset = sizeof(Controls) + PUNA_ROUND_UP(room.work_bytes, sizeof(Slot));
    const int half_of_rest =
        (((int)queue.shared_bytes - plan.chunks_offset) / 2 & -(int)sizeof(Slot)) - (int)sizeof(Slot);
    plan.chunk_bytes = max(min(CHUNK_BYTES, max(half_of_rest, LEAST_CHUNK_BYTES)), room.chunk_bytes);
    plan.chunk_stride = sizeof(Slot) + PUNA_ROUND_UP(plan.chunk_bytes, sizeof(Slot));
    plan.n_chunks = ((int)queue.shared_bytes - plan.chunks_offset) / plan.chunk_stride;
    plan.chunks_end = plan.chunks_offset + plan.n_chunks * plan.chunk_stride;
    plan.in_flight = min(plan.n_chunks, 2);
    return plan;
}

} // namespace

bool puna_cuda_chain_admit(const puna_cuda_queue *queue, const puna_cuda_stage *stage, puna_cuda_chain_room *room) {
    puna_cuda_chain_room wider = *room;
    if (stage->kind == PUNA_CUDA_STAGE_ROUTE) return stage->width <= PUNA_CUDA_CHAIN_EXPERTS;
    if (stage->kind == PUNA_CUDA_STAGE_COLUMNS) {
        const int group = stage->columns.group;
        if (group && (group % WARP || WORKER_THREADS % group || stage->norm.kind != PUNA_NORM_RMS)) return false;
    }
    const bool reads_pieces = stage->kind != PUNA_CUDA_STAGE_COLUMNS || stage->norm.kind != PUNA_NORM_NONE;
    if (reads_pieces && stage->width % PUNA_CUDA_CHAIN_WIDTH_STEP) return false;
    if (stage->kind == PUNA_CUDA_STAGE_ATTENTION) {
        const puna_cuda_cache &cache = stage->attention.cache;
        if (cache.head_size % PUNA_CUDA_CHAIN_WIDTH_STEP) return false;
        for (const puna_norm &norm : {stage->attention.q_norm, stage->attention.k_norm})
            if (norm.kind == PUNA_NORM_LAYER || norm.bias) return false;
        wider.work_bytes = max(wider.work_bytes, AttentionArea(cache.head_size).bytes());
        wider.chunk_bytes = max(wider.chunk_bytes, max(cache.side_bytes[0], cache.side_bytes[1]));
    } else if (stage->kind != PUNA_CUDA_STAGE_COLUMNS) {
        for (int i = 0; i < stage->product.n_parts; i++)
            wider.work_bytes =
                max(wider.work_bytes, input_bytes(*stage) + stage->product.parts[i].matrix.codebook_bytes);
    }
    if (queue->architecture < 80 || make_plan(*queue, wider).n_chunks < 2) return false;
    *room = wider;
    return true;
}

void puna_cuda_chain(puna_cuda_queue *queue, const Args *args) {
    Plan plan = make_plan(*queue, args->room);
    const size_t shared_bytes = plan.chunks_end;
    launch(queue, prepare_kernel, {dim3(queue->processors), 256}, *args);
    launch(queue, chain_kernel, {dim3(queue->processors), WORKER_THREADS + WARP, shared_bytes, true}, *args, plan);
}
