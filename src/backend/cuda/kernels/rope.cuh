/* What the kernels around the cache share. A warp norms, rotates or stores a head, from floats in shared memory. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

/* The cosine and the sine. */
DEVICE float2 turn_of(const puna_rope &rope, const puna_position &position, int pair) {
    float sine, cosine;
    sincosf((float)position.axis[rope.axes ? rope.axes[pair] : 0] * rope.frequencies[pair], &sine, &cosine);
    return {cosine * rope.magnitude, sine * rope.magnitude};
}

/* By the whole block, before a barrier. */
DEVICE void find_turns(const puna_rope &rope, const puna_position &position, float2 *turns) {
    for (int i = threadIdx.x; i < rope.pairs; i += blockDim.x) turns[i] = turn_of(rope, position, i);
}

DEVICE void norm_head(float *head, int size, const puna_norm &norm) {
    if (norm.kind == PUNA_NORM_NONE) return;
    float mean = 0, squares = 0;
    if (norm.kind == PUNA_NORM_LAYER) {
        for (int i = lane_id(); i < size; i += WARP) mean += head[i];
        mean = lanes_sum(mean) / size;
    }
    constexpr int PER_LANE = PUNA_CUDA_MAX_HEAD_SIZE / WARP;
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

/* By a warp, for one panel of a slot: each lane has elements `i` and the next. `side` is one head's keys or values. */
DEVICE void store_elements(uint8_t *side, bool q8, int size, int slot, int i, float2 pair) {
    constexpr float LARGEST_Q8 = 127 * 512;
    const unsigned index = puna_cuda_element_index(slot, i);
    if (!q8)
        return void(((uint32_t *)side)[index / 2] =
                        pack_halves(clamp_to(pair.x, LARGEST_HALF), clamp_to(pair.y, LARGEST_HALF)));
    const float a = clamp_to(pair.x, LARGEST_Q8), b = clamp_to(pair.y, LARGEST_Q8);
    const float peak = lanes_max<WARP / 2>(fmaxf(fabsf(a), fabsf(b)));
    half scale = peak / 127;
    if ((float)scale * 127.49f < peak) scale = __float2half_ru(peak / 127); /* a subnormal, rounded far down */
    const float inverse = (float)scale ? 1 / (float)scale : 0;
    ((char2 *)side)[index / 2] = {(signed char)rintf(a * inverse), (signed char)rintf(b * inverse)};
    ((half *)(side + puna_cuda_scales_offset(size)))[puna_cuda_scale_index(slot, i)] = scale;
}

DEVICE void store_head(uint8_t *side, bool q8, int slot, const float *head, int size) {
#pragma unroll 1
    for (int i = 2 * lane_id(); i < PUNA_ROUND_UP(size, PUNA_CUDA_PANEL_COLS); i += PUNA_CUDA_PANEL_COLS)
        store_elements(side, q8, size, slot, i, i < size ? *(const float2 *)(head + i) : float2{});
}

DEVICE void store_in_cache(const puna_cuda_cache &cache, int slot, int kv_head, bool values, const float *head) {
    store_head(cache.pages + puna_cuda_side_offset(&cache, slot / PUNA_PAGE_TOKENS, kv_head, values),
               values ? cache.q8_values : cache.q8_keys, slot % PUNA_PAGE_TOKENS, head, cache.head_size);
}

/* Eight of the Q8_0 elements of `side` as F16. Pieces are numbered as they lie there. */
DEVICE uint4 widen_piece(const uint8_t *side, int panels, int piece) {
    const half *scales = (const half *)(side + panels * PUNA_CUDA_PAGE_PANEL);
    const int row = piece / 8;
    const half2 scale = __half2half2(scales[row * 2 + puna_cuda_swizzle(row, piece % 8 * 8) / 32]);
    const uint2 q = ((const uint2 *)side)[piece];
    const auto pair = [&](uint32_t bytes, int which) {
        return as_bits(__hmul2(bytes_as_halves(bytes ^ 0x80808080, which, 128), scale));
    };
    return {pair(q.x, 0), pair(q.x, 1), pair(q.y, 0), pair(q.y, 1)};
}

/* Scores are in powers of two. This is the highest before any is seen: finite, so that differences of it are too. */
constexpr float NO_SCORE = -3e38f;

/* What a product of 1 stands for, where the query has this unit and carries the scale's sign. */
DEVICE float score_unit_for(float unit, float scale) { return fmaxf(unit * fabsf(scale) * (float)M_LOG2E, 1e-37f); }
