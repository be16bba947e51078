/* What the warps of a chain's block share, and how blocks pass vectors to each other. */
#pragma once

#include "backend/cuda/kernels/chain.h"
#include "backend/cuda/kernels/common.cuh"

constexpr int WORKERS = 16, WORKER_THREADS = WORKERS * WARP;
constexpr int MAX_TASKS = 5, TASK_STRIPS = WORKERS;

/* ---- The exchange ---- */

constexpr uint32_t UNWRITTEN = ~0u;
/* A thread reads this many elements of a vector at a time. */
constexpr int PIECE = PUNA_CUDA_CHAIN_WIDTH_STEP;

/* Where an element lies in its vector: the first halves of a warp's pieces, then the second halves. */
DEVICE int exchange_index(unsigned i) { return (i & ~252u) | (i & 4) << 5 | (i & 248) >> 1; }

DEVICE void publish(float *to, float value) {
    store_for_all((uint32_t *)to, min(__float_as_uint(value), UNWRITTEN - 1));
}

DEVICE void put_result(const puna_cuda_stage &stage, int index, float value) {
    float *out = stage.out, *scratch = stage.scratch;
    if (out) publish(out + exchange_index(index), value);
    if (scratch) scratch[index] = value;
}

/* Repeats `read` until it gives a word that has been written: the highest of those that it has read. */
template <class Read> DEVICE void poll(Read read) {
    constexpr int PATIENCE = 1 << 26; /* some seconds; then an error is better than a hang */
#pragma unroll 1
    for (int tries = 0; read() == UNWRITTEN; tries++)
        if (tries == PATIENCE) __trap();
}

/* A read of consecutive floats, or of a piece, that is repeated until they have been written. */
template <int COUNT> struct Pending {
    uint32_t bits[COUNT];

    DEVICE uint32_t start(const float *from) {
        if constexpr (COUNT == PIECE) {
            load_from_all<4>(bits, (const uint32_t *)from);
            load_from_all<4>(bits + 4, (const uint32_t *)from + 4 * WARP);
        } else {
            load_from_all<COUNT>(bits, (const uint32_t *)from);
        }
        return highest();
    }

    DEVICE uint32_t highest() const {
        uint32_t word = 0;
#pragma unroll
        for (int i = 0; i < COUNT; i++) word = max(word, bits[i]);
        return word;
    }

    DEVICE void finish(const float *from) {
        if (highest() == UNWRITTEN) poll([&] { return start(from); });
    }

    DEVICE float operator[](int i) const { return __uint_as_float(bits[i]); }
};

template <int COUNT> DEVICE Pending<COUNT> receive(const float *vector, int index) {
    Pending<COUNT> floats;
    poll([&] { return floats.start(vector + exchange_index(index)); });
    return floats;
}

/* ---- Tasks ---- */

/* Consecutive strips of one format. An item is a tile or, where blocks have 256 columns, a pair of tiles. */
struct Segment {
    puna_type format;
    int strips, row_items, items, chunk_items;
    bool has_codebook;
};

struct alignas(16) Strip {
    int part, first_row; /* as stored */
    int first_output, choice;
};

enum Job { MULTIPLY, COLUMNS, ATTEND, MERGE, LEAVE };

/* A block's share of a stage, or some of that. */
struct Task {
    puna_cuda_stage stage; /* without `scratch`, unless the result is wanted there */
    Job job;

    bool is_first; /* of the stage in this block */
    int n_segments, n_strips;
    Segment segments[PUNA_MAX_PARTS];
    Strip strips[TASK_STRIPS];

    int first_col;

    int kv_head, first_head, heads, first_panel, panels;
    int split, splits, first_page, end_page, cache_index;
    bool has_newest;    /* the token's own slot is in the last of the pages */
    int newest_page_id; /* -1, but for the one task that writes that slot to the cache */
};

/* ---- Shared memory: the controls, then the work area, then a ring of chunks ---- */

struct Plan {
    int chunks_offset, chunks_end, chunk_stride;
    int chunk_bytes, n_chunks;
    int in_flight; /* chunks. More would only queue up in front of the exchange's reads */
};

/* The guide fills the slots of a ring in turn, and every worker passes through each. */
struct alignas(128) Slot {
    Gate filled, emptied;

    DEVICE void init() { filled.init(1), emptied.init(WORKERS); }
    DEVICE void init_for_task() { filled.init_for_lanes(), emptied.init(WORKERS); }
    DEVICE uint8_t *chunk() { return (uint8_t *)(this + 1); }
};

struct ChunkCursor {
    int offset, round = 0;

    DEVICE Slot &slot() const { return *(Slot *)(launch_shared + offset); }
    DEVICE void advance(const Plan &plan) {
        offset += plan.chunk_stride;
        if (offset == plan.chunks_end) offset = plan.chunks_offset, round++;
    }
};

struct TaskCursor {
    int index = 0, round = 0;

    DEVICE void advance() {
        if (++index == MAX_TASKS) index = 0, round++;
    }
};

struct alignas(128) Controls {
    Slot task_slots[MAX_TASKS];
    Task tasks[MAX_TASKS];
    puna_cuda_stage guides_stage, guides_route;
    alignas(16) float sums[TASK_STRIPS][PUNA_CUDA_STRIP_ROWS][WORKERS + 4]; /* zero between tasks */
    alignas(16) float squares[WORKERS];
    float expert_weights[WARP];
    uint16_t experts[WARP];
    /* A rotated element is itself times turns.x, plus its partner times turns.y. */
    alignas(16) float2 turns[PUNA_CUDA_MAX_HEAD_SIZE];
    uint8_t partners[PUNA_CUDA_MAX_HEAD_SIZE];
    float score_units[8];
};

DEVICE Controls &controls() { return *(Controls *)launch_shared; }
DEVICE uint8_t *work_area() { return launch_shared + sizeof(Controls); }
DEVICE void sync_workers() { sync_some_warps(WORKERS); }

struct Worker {
    const puna_cuda_chain_args &args;
    const Plan &plan;
    ChunkCursor chunk;
    int warp, lane;
    const float *rotation; /* whose `turns` are in the controls */

    DEVICE uint8_t *open_chunk() const {
        chunk.slot().filled.wait(chunk.round);
        return chunk.slot().chunk();
    }

    DEVICE void close_chunk() {
        chunk.slot().emptied.arrive();
        chunk.advance(plan);
    }

    /* Over the workers, in teams of a power of two. */
    DEVICE float sum(float value, int team = WORKERS) const {
        sync_workers();
        controls().squares[warp] = lanes_sum(value);
        sync_workers();
        return lanes_sum<WORKERS>((lane % WORKERS ^ warp) < team ? controls().squares[lane % WORKERS] : 0);
    }
};
