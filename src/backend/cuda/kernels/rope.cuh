/* What the kernels around the cache share. A warp norms, rotates or stores a head, from floats in shared memory. */
#pragma once

#include "backend/cuda/kernels/sides.cuh"

/* The cosine and the sine, for `lag` positions earlier. */
DEVICE float2 turn_of(const puna_rope &rope, const puna_position &position, int pair, int lag = 0) {
    float sine, cosine;
    sincosf((float)(position.axis[rope.axes ? rope.axes[pair] : 0] - lag) * rope.frequencies[pair], &sine, &cosine);
    return {cosine * rope.magnitude, sine * rope.magnitude};
}

/* By the whole block, before a barrier. */
DEVICE void find_turns(const puna_rope &rope, const puna_position &position, float2 *turns, int lag = 0) {
    for (int i = threadIdx.x; i < rope.pairs; i += blockDim.x) turns[i] = turn_of(rope, position, i, lag);
}

template <int MOST> DEVICE void norm_head(float *head, int size, const puna_norm &norm) {
    if (norm.kind == PUNA_NORM_NONE) return;
    float mean = 0, squares = 0;
    if (norm.kind == PUNA_NORM_LAYER) {
        for (int i = lane_id(); i < size; i += WARP) mean += head[i];
        mean = lanes_sum(mean) / size;
    }
    constexpr int PER_LANE = MOST / WARP;
    float gained[PER_LANE];
#pragma unroll
    for (int j = 0; j < PER_LANE; j++) {
        const int i = j * WARP + lane_id();
        const float x = i < size ? head[i] - mean : 0;
        gained[j] = i < size ? x * norm.gain[i] : 0;
        squares += x * x;
    }
    const float scale = rsqrtf(lanes_sum(squares) / size + norm.eps);
#pragma unroll
    for (int j = 0; j < PER_LANE; j++)
        if (const int i = j * WARP + lane_id(); i < size) head[i] = gained[j] * scale + (norm.bias ? norm.bias[i] : 0);
    sync_warp();
}

DEVICE void rotate_head(float *head, const puna_rope &rope, const float2 *turns) {
    const bool adjacent = rope.pairing == PUNA_ROPE_ADJACENT;
    for (int i = lane_id(); i < rope.pairs; i += WARP) {
        float &first = head[adjacent ? 2 * i : i], &second = head[adjacent ? 2 * i + 1 : i + rope.pairs];
        const float a = first, b = second;
        first = a * turns[i].x - b * turns[i].y;
        second = a * turns[i].y + b * turns[i].x;
    }
    sync_warp();
}

/* By a warp, for one panel of a slot: each lane has elements `i` and the next. `bytes` are one head's keys or values,
 * in F16 or Q8_0. */
DEVICE void store_elements(uint8_t *bytes, bool q8, int size, int slot, int i, float2 pair) {
    const Side side = {bytes, q8 ? PUNA_Q8_0 : PUNA_F16, puna_cuda_head_panels(size) * PUNA_PAGE_TOKENS};
    const int row = (unsigned)i / PUNA_CUDA_PANEL_COLS * PUNA_PAGE_TOKENS + slot,
              col = (unsigned)i % PUNA_CUDA_PANEL_COLS;
    q8 ? side.store_bytes(row, col, pair) : side.store_halves(row, col, pair);
}

/* Scores are in powers of two. This is the highest before any is seen: finite, so that differences of it are too. */
constexpr float NO_SCORE = -3e38f;

/* What a product of 1 stands for, where the query has this unit and carries the scale's sign. */
DEVICE float score_unit_for(float unit, float scale) { return fmaxf(unit * fabsf(scale) * (float)M_LOG2E, 1e-37f); }

DEVICE float sink_score(float sink) { return fmaxf(sink * (float)M_LOG2E, NO_SCORE); }

DEVICE float capped(float score, float soft_cap) {
    const float most = soft_cap * (float)M_LOG2E;
    return most - __fdividef(2 * most, 1 + fast_exp2(score * __fdividef(2, soft_cap)));
}
