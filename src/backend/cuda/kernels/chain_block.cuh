/* What the warps of a chain's block share, and how blocks pass vectors to each other. */
#pragma once

#include "backend/cuda/kernels/chain.h"
#include "backend/cuda/kernels/common.cuh"

constexpr int WORKERS = 16, WORKER_THREADS = WORKERS * WARP;
constexpr int MAX_CHUNKS = 24, MAX_TASKS = 6, TASK_STRIPS = 16;

/* ---- The exchange ---- */

constexpr uint32_t UNWRITTEN = ~0u;

DEVICE void publish(float *to, float value) {
    store_for_all((uint32_t *)to, min(__float_as_uint(value), UNWRITTEN - 1));
}

/* A read of consecutive floats, which starts when it is made and is repeated until they have been written. */
template <int COUNT> struct Pending {
    uint32_t bits[COUNT];

    DEVICE void start(const float *from) { load_from_all(bits, (const uint32_t *)from); }

    DEVICE void finish(const float *from) {
        constexpr int PATIENCE = 1 << 26; /* some seconds; then an error is better than a hang */
        for (int tries = 0;; tries++) {
            uint32_t highest = 0;
#pragma unroll
            for (int i = 0; i < COUNT; i++) highest = max(highest, bits[i]);
            if (highest != UNWRITTEN) return;
            if (tries == PATIENCE) __trap();
            start(from);
        }
    }

    DEVICE float operator[](int i) const { return __uint_as_float(bits[i]); }
};

template <int COUNT> DEVICE Pending<COUNT> receive(const float *from) {
    Pending<COUNT> floats;
    floats.start(from);
    floats.finish(from);
    return floats;
}

/* ---- Tasks ---- */

/* Consecutive strips of one part, or of one expert. */
struct Segment {
    int part, first_strip, strips;
    int first_sum; /* among the task's strips */
};

enum Job { MULTIPLY, NORM, ATTEND, MERGE, LEAVE };

/* A block's share of a stage, or some of that. */
struct Task {
    puna_cuda_stage stage; /* without `scratch`, unless the result is wanted there */
    Job job;

    bool is_first;    /* of the stage in this block */
    unsigned present; /* a bit for each segment. With experts, segment i is the token's choice i */
    Segment segments[WARP];
    float weights[WARP];

    int kv_head, first_head, heads, first_panel, panels;
    int split, splits, first_page, end_page;
    bool stores_newest; /* of the tasks that compute the token's key and value, one writes them to the cache */
    int newest_page_id;
};

DEVICE void put_result(const puna_cuda_stage &stage, int index, float value) {
    if (stage.out) publish(stage.out + index, value);
    if (stage.scratch) stage.scratch[index] = value;
}

/* ---- Shared memory: the controls, then the work area, then the chunks ---- */

struct Plan {
    int work_offset, chunks_offset;
    int chunk_bytes, n_chunks;
    int in_flight; /* chunks. More would only queue up in front of the exchange's reads */
};

/* The guide fills slots in turn, and every worker passes through each. */
template <int MOST> struct Ring { Gate filled[MOST], emptied[MOST]; };

struct Cursor {
    int slot = 0, round = 0;

    DEVICE void advance(int slots) {
        if (++slot == slots) slot = 0, round++;
    }
};

struct Controls {
    Ring<MAX_CHUNKS> chunk_ring;
    Ring<MAX_TASKS> task_ring;
    Task tasks[MAX_TASKS];
    puna_cuda_stage guides_stage;
    float2 sums[TASK_STRIPS][WORKERS][PUNA_CUDA_STRIP_ROWS / 2]; /* zero between tasks */
    alignas(16) float squares[2][WORKERS];
    float by_worker[WORKERS];
    float2 turns[PUNA_MAX_HEAD_SIZE / 2];
    float score_units[8];
};

DEVICE Controls &controls() { return *(Controls *)launch_shared; }

DEVICE uint8_t *chunk_at(const Plan &plan, int slot) {
    return launch_shared + plan.chunks_offset + slot * plan.chunk_bytes;
}

DEVICE void sync_workers() { sync_some_warps(WORKERS); }

struct Worker {
    const puna_cuda_chain_args &args;
    const Plan &plan;
    int warp, lane;
    Cursor chunk;
    int inputs = 0;                  /* loaded so far */
    const float *rotation = nullptr; /* whose `turns` are in the controls */
    int cache_index = 0;

    DEVICE uint8_t *work() const { return launch_shared + plan.work_offset; }

    DEVICE uint8_t *open_chunk() const {
        controls().chunk_ring.filled[chunk.slot].wait(chunk.round);
        return chunk_at(plan, chunk.slot);
    }

    DEVICE void close_chunk() {
        controls().chunk_ring.emptied[chunk.slot].arrive();
        chunk.advance(plan.n_chunks);
    }

    /* Over all workers. */
    DEVICE float sum(float value) const {
        sync_workers();
        controls().by_worker[warp] = lanes_sum(value);
        sync_workers();
        return lanes_sum<WORKERS>(controls().by_worker[lane % WORKERS]);
    }
};
