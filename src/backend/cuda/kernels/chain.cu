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

struct Guide {
    const Args &args;
    const Plan &plan;
    const int lane;
    puna_cuda_stage &stage = controls().guides_stage;
    Cursor next_task, next_chunk;
    /* Lane i holds choice i of these routes. */
    const float *routes = nullptr;
    Choice choice = {};

    static constexpr int STAGE_PIECES = sizeof(puna_cuda_stage) / sizeof(uint4);
    static_assert(STAGE_PIECES <= WARP);

    /* ---- The rings ---- */

    DEVICE Task &open_task(Job job) {
        if (next_task.round) controls().task_ring.emptied[next_task.slot].wait(next_task.round - 1);
        Task &task = controls().tasks[next_task.slot];
        if (lane < STAGE_PIECES) ((uint4 *)&task.stage)[lane] = ((const uint4 *)&stage)[lane];
        task.job = job;
        return task;
    }

    DEVICE void close_task() {
        controls().task_ring.filled[next_task.slot].arrive();
        next_task.advance(MAX_TASKS);
    }

    DEVICE void fetch(const uint8_t *from, uint32_t bytes, int in_flight) {
        Ring<MAX_CHUNKS> &ring = controls().chunk_ring;
        const int slot = next_chunk.slot, earlier = slot - in_flight;
        if (next_chunk.round) ring.emptied[slot].wait(next_chunk.round - 1);
        if (earlier >= 0) ring.filled[earlier].wait(next_chunk.round);
        if (earlier < 0 && next_chunk.round) ring.filled[earlier + plan.n_chunks].wait(next_chunk.round - 1);
        ring.filled[slot].deliver(chunk_at(plan, slot), from, bytes, true);
        next_chunk.advance(plan.n_chunks);
    }

    /* ---- Experts ---- */

    template <int PER_LANE> DEVICE void choose() {
        Pending<1> logits[PER_LANE] = {};
        const auto at = [&](int i) { return stage.in + min(i * WARP + lane, stage.width - 1); };
        uint32_t highest;
        do {
            highest = 0;
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) logits[i].start(at(i));
#pragma unroll
            for (int i = 0; i < PER_LANE; i++) highest = max(highest, logits[i].bits[0]);
        } while (any_lane(highest == UNWRITTEN));
        choice =
            choose_experts<PER_LANE>(stage.width, stage.used, stage.normalize, [&](int i) { return logits[i][0]; });
    }

    /* Every block chooses for itself. */
    DEVICE void route() {
        await_inputs();
        if (stage.width <= 4 * WARP) choose<4>();
        if (stage.width > 4 * WARP) choose<PUNA_CUDA_CHAIN_EXPERTS / WARP>();
        routes = stage.out;
        if (blockIdx.x > 0 || lane >= stage.used) return;
        put_result(stage, lane, choice.expert);
        put_result(stage, stage.used + lane, choice.weight);
    }

    DEVICE void hold_routes() {
        if (routes == stage.product.routes) return;
        await_inputs();
        routes = stage.product.routes;
        if (lane < stage.used) choice = {(int)receive<1>(routes + lane)[0], receive<1>(routes + stage.used + lane)[0]};
        sync_warp();
    }

    /* ---- Products ---- */

    /* The stage's strips are numbered through its parts or, on the way to the experts, through the choices. */
    DEVICE void product() {
        const puna_cuda_product_stage &op = stage.product;
        const bool to_experts = stage.kind == PUNA_CUDA_STAGE_TO_EXPERTS,
                   has_experts = stage.kind != PUNA_CUDA_STAGE_PRODUCT;
        const int part = has_experts ? 0 : min(lane, op.n_parts - 1);
        const puna_cuda_matrix &matrix = op.parts[part].matrix;
        int before = to_experts ? lane * matrix.strips : 0, all = to_experts ? stage.used * matrix.strips : 0;
        for (int i = 0; i < op.n_parts && !to_experts; i++) {
            all += op.parts[i].matrix.strips;
            if (i < part) before = all;
        }
        const bool exists = lane < (has_experts ? stage.used : op.n_parts);
        const int begin = (uint32_t)(all * blockIdx.x) / gridDim.x,
                  end = (uint32_t)(all * (blockIdx.x + 1)) / gridDim.x;
        if (begin == end) return;
        if (lane == 0 && stage.norm.gain && blockIdx.x % 32 == 0)
            prefetch_to_l2(stage.norm.gain, stage.width * sizeof(float));

        for (int first = begin; first < end; first += TASK_STRIPS) {
            const int low = max(first, before), high = min(min(end, first + TASK_STRIPS), before + matrix.strips);
            const Segment segment = {part, low - before, high - low, low - first};
            const unsigned present = lanes_where(exists && low < high);
            if (stage.kind == PUNA_CUDA_STAGE_FROM_EXPERTS) hold_routes();
            Task &task = open_task(MULTIPLY);
            task.is_first = first == begin;
            task.present = present;
            task.segments[lane] = segment;
            task.weights[lane] = choice.weight;
            close_task();

            if (has_experts) hold_routes();
            const size_t strip = (size_t)(has_experts ? choice.expert : 0) * matrix.strips + segment.first_strip;
            const uint8_t *tiles = matrix.tiles + strip * matrix.strip_bytes;
            const int chunk_bytes = with_tile(matrix.format, [&](auto tag) {
                return (int)decltype(tag)::Type::span_offset(tiles_per_chunk<TILE_OF(tag)>(plan));
            });
            for (unsigned left = present; left; left &= left - 1) {
                const int i = __ffs(left) - 1;
                const uint8_t *from = (const uint8_t *)from_lane((uintptr_t)tiles, i);
                const int bytes = from_lane(segment.strips * (int)matrix.strip_bytes, i),
                          step = from_lane(chunk_bytes, i);
                for (int at = 0; at < bytes; at += step) fetch(from + at, min(step, bytes - at), plan.in_flight);
            }
        }
    }

    /* ---- Attention ---- */

    DEVICE void attention(const puna_cuda_run &run) {
        const puna_cuda_attention_stage &op = stage.attention;
        const int per_kv = op.heads / op.cache.kv_heads, panels = puna_cuda_head_panels(op.cache.head_size);
        const int across = ceil_div(panels, TASK_PANELS), tasks_per_kv = across * ceil_div(per_kv, TASK_HEADS),
                  per_split = op.cache.kv_heads * tasks_per_kv;
        const int first_page = op.window ? max(0, run.cache_index - op.window + 1) / PUNA_PAGE_TOKENS : 0;
        const int pages = run.cache_index / PUNA_PAGE_TOKENS + 1 - first_page;
        const int splits =
            pages <= UNSPLIT_PAGES
                ? 1
                : max(1, min(min(pages / SPLIT_PAGES, PUNA_CUDA_CHAIN_SPLITS), (int)gridDim.x / per_split));
        for (int index = blockIdx.x; index < per_split * splits; index += gridDim.x) {
            const int split = index / per_split, kv_head = index % per_split / tasks_per_kv;
            const int skipped = index % tasks_per_kv / across * TASK_HEADS, first_panel = index % across * TASK_PANELS;
            const int begin = first_page + pages * split / splits, end = first_page + pages * (split + 1) / splits;
            const int32_t *page_table = args.page_tables + run.page_table[op.group];
            int page_id = page_table[min(begin + lane, end - 1)];
            const int last_id = page_table[end - 1];
            Task &task = open_task(ATTEND);
            task.kv_head = kv_head, task.first_head = kv_head * per_kv + skipped,
            task.heads = min(TASK_HEADS, per_kv - skipped);
            task.split = split, task.splits = splits, task.first_page = begin, task.end_page = end;
            task.first_panel = first_panel, task.panels = min(TASK_PANELS, panels - first_panel);
            task.stores_newest = skipped + first_panel == 0, task.newest_page_id = last_id;
            close_task();
            for (int i = 0; i < end - begin; i++) {
                if (i && i % WARP == 0) page_id = page_table[min(begin + i + lane, end - 1)];
                for (int side = 0; side < 2; side++)
                    fetch(op.cache.pages +
                              puna_cuda_side_offset(&op.cache, from_lane(page_id, i % WARP), kv_head, side),
                          puna_cuda_side_bytes(op.cache.head_size, side ? op.cache.q8_values : op.cache.q8_keys),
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
        uint4 next_piece = piece_of(0);
        for (int index = 0; index < args.n_stages; index++) {
            sync_warp();
            if (lane < STAGE_PIECES) ((uint4 *)&stage)[lane] = next_piece;
            next_piece = piece_of(index + 1);
            sync_warp();
            if (lane == 0 && stage.last_reader < args.end_op) stage.scratch = nullptr;
            sync_warp();
            switch (stage.kind) {
            case PUNA_CUDA_STAGE_NORM:
                if (blockIdx.x == index % gridDim.x) open_task(NORM), close_task();
                break;
            case PUNA_CUDA_STAGE_ROUTE: route(); break;
            case PUNA_CUDA_STAGE_ATTENTION: attention(*args.run); break;
            default: product(); break;
            }
        }
        open_task(LEAVE), close_task();
    }
};

DEVICE void work(const Args &args, const Plan &plan) {
    Worker worker = {args, plan};
    worker.cache_index = args.run->cache_index;
    await_inputs();
    for (Cursor next;; next.advance(MAX_TASKS)) {
        controls().task_ring.filled[next.slot].wait(next.round);
        const Task &task = controls().tasks[next.slot];
        worker.warp = warp_id(), worker.lane = lane_id();
        switch (task.job) {
        case MULTIPLY: run_product(worker, task); break;
        case NORM: run_norm(worker, task.stage); break;
        case ATTEND: run_attention(worker, task); break;
        case MERGE: run_merge(worker, task); break;
        case LEAVE: return;
        }
        controls().task_ring.emptied[next.slot].arrive();
    }
}

#endif

__global__ void __launch_bounds__(WORKER_THREADS + WARP, 1)
    chain_kernel(const __grid_constant__ Args args, const __grid_constant__ Plan plan) {
#if __CUDA_ARCH__ >= 800
    Controls &shared = controls();
    if (threadIdx.x < MAX_CHUNKS)
        shared.chunk_ring.filled[threadIdx.x].init(1), shared.chunk_ring.emptied[threadIdx.x].init(WORKERS);
    if (threadIdx.x < MAX_TASKS)
        shared.task_ring.filled[threadIdx.x].init(1), shared.task_ring.emptied[threadIdx.x].init(WORKERS);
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
            publish(args.imports[i].to + col, args.imports[i].from[col]);
    for (uint4 *at = (uint4 *)args.exchange + first; at < (uint4 *)args.exchange_end; at += step)
        *at = {UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN};
}

Plan make_plan(const puna_cuda_queue &queue, puna_cuda_chain_room room) {
    constexpr int CHUNK_BYTES = 18 << 10; /* a tile of Q4_K for each worker */
    Layout layout = {128};
    Plan plan = {};
    layout.take(sizeof(Controls));
    plan.work_offset = layout.take(room.work_bytes);
    plan.chunks_offset = layout.bytes;
    plan.chunk_bytes = max(CHUNK_BYTES, room.chunk_bytes);
    plan.n_chunks = min(((int)queue.shared_bytes - layout.bytes) / plan.chunk_bytes, MAX_CHUNKS);
    plan.in_flight = min(plan.n_chunks, 2);
    return plan;
}

} // namespace

bool puna_cuda_chain_admit(const puna_cuda_queue *queue, const puna_cuda_stage *stage, puna_cuda_chain_room *room) {
    puna_cuda_chain_room wider = *room;
    if (stage->kind == PUNA_CUDA_STAGE_ROUTE) return stage->width <= PUNA_CUDA_CHAIN_EXPERTS;
    if (stage->width % PUNA_CUDA_CHAIN_WIDTH_STEP) return false;
    if (stage->kind == PUNA_CUDA_STAGE_ATTENTION) {
        const puna_cuda_cache &cache = stage->attention.cache;
        if (cache.head_size % PUNA_CUDA_CHAIN_WIDTH_STEP) return false;
        wider.work_bytes = max(wider.work_bytes, AttentionArea(cache.head_size).bytes());
        wider.chunk_bytes =
            max(wider.chunk_bytes, (int)puna_cuda_side_bytes(cache.head_size, cache.q8_keys && cache.q8_values));
    } else if (stage->kind != PUNA_CUDA_STAGE_NORM) {
        wider.work_bytes = max(wider.work_bytes, tiles_across(stage->width) * (int)sizeof(InputTile));
    }
    if (queue->architecture < 80 || make_plan(*queue, wider).n_chunks < 2) return false;
    *room = wider;
    return true;
}

void puna_cuda_chain(puna_cuda_queue *queue, const Args *args) {
    Plan plan = make_plan(*queue, args->room);
    const size_t shared_bytes = plan.chunks_offset + plan.n_chunks * plan.chunk_bytes;
    launch(queue, prepare_kernel, {dim3(queue->processors), 256}, *args);
    launch(queue, chain_kernel, {dim3(queue->processors), WORKER_THREADS + WARP, shared_bytes, true}, *args, plan);
}
