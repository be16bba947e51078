/* Attention for the few queries of one token that share a KV head.
 *
 * A team of four warps shares a page, and each keeps a running softmax over its 16 slots. Keys are the rows of a
 * product and heads its columns, so that few go unused. */
#pragma once

#include "backend/cuda/kernels/rope.cuh"
#include "backend/cuda/kernels/tensor_cores.cuh"

/* The most heads, and panels of their results, that a warp takes. */
constexpr int FEW_HEADS = 8, FEW_PANELS = 2, TEAM = 4, WARP_SLOTS = PUNA_PAGE_TOKENS / TEAM;
constexpr int PANEL_ROW_BYTES = PUNA_CUDA_PANEL_COLS * sizeof(half);

DEVICE unsigned panel_offset(unsigned row, unsigned col) {
    return row * PANEL_ROW_BYTES + puna_cuda_swizzle(row, col) * (int)sizeof(half);
}

/* In shared memory: panels of FEW_HEADS rows, and what a score of 1 stands for in each row. */
struct Queries {
    uint8_t *panels;
    float *score_units;
};

/* By a warp, whose lanes have two elements of each panel. Each query has its own unit, so that none overflows F16. */
template <int MOST>
DEVICE void store_query(const float2 (&pairs)[MOST], int panels, float score_scale, int head, Queries to) {
    float largest = 0;
#pragma unroll
    for (float2 pair : pairs) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
    const float unit = unit_for(__uint_as_float(warp_max(__float_as_uint(largest)))),
                scale = copysignf(__fdividef(1, unit), score_scale);
    to.score_units[head] = score_unit_for(unit, score_scale);
    uint8_t *own = to.panels + panel_offset(head, 2 * lane_id());
#pragma unroll
    for (int p = 0; p < MOST; p++)
        if (p < panels)
            *(uint32_t *)(own + p * FEW_HEADS * PANEL_ROW_BYTES) = pack_halves(pairs[p].x * scale, pairs[p].y * scale);
}

/* A warp's 16 keys or values, as F16 panels. */
struct Slots {
    uint32_t address;
    int panel_bytes;

    /* `own` is room for widening Q8_0. */
    DEVICE Slots(int quarter, int panels, const uint8_t *stored, bool q8, uint8_t *own) {
        const int first = quarter * WARP_SLOTS;
        address = shared_address(q8 ? own : stored + first * PANEL_ROW_BYTES);
        panel_bytes = (q8 ? WARP_SLOTS : PUNA_PAGE_TOKENS) * PANEL_ROW_BYTES;
        if (!q8) return;
        constexpr int PIECES = WARP_SLOTS * ROW_PIECES;
        const Side side = {(uint8_t *)stored, PUNA_Q8_0, panels * PUNA_PAGE_TOKENS};
        const unsigned lane = lane_id();
        sync_warp();
#pragma unroll 1
        for (int p = 0; p < panels; p++) {
#pragma unroll
            for (int i = 0; i < PIECES; i += WARP)
                ((uint4 *)own)[p * PIECES + i + lane] =
                    side.widen_bytes((p * PUNA_PAGE_TOKENS + first) * ROW_PIECES + i + lane);
        }
        sync_warp();
    }
};

/* Lane 4g + t has heads 2t and 2t + 1: the scores of slots g and g + 8, and every eighth element from g on. */
struct HeadSums {
    static constexpr int STEPS = PUNA_CUDA_PANEL_COLS / 16, STEP_BYTES = 16 * sizeof(half);

    Sums out[FEW_PANELS][STEPS] = {};
    float highest[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};
    uint32_t weights[2];

    /* The visible slots are counted from the warp's first. */
    DEVICE void weigh(Queries source, Slots keys, int panels, int first_visible, int last_visible, float soft_cap) {
        const unsigned lane = lane_id();
        const uint32_t key_at = panel_offset(lane % 16, lane / 16 * 8), query_at = panel_offset(lane % 8, lane / 8 * 8);
        Sums parts[2] = {};
#pragma unroll 1
        for (int p = 0; p < panels; p++) {
            Fragment queries[STEPS / 2], fragments[STEPS];
#pragma unroll
            for (int i = 0; i < STEPS; i++) {
                if (i % 2 == 0)
                    load_matrices<false>(queries[i / 2], shared_address(source.panels) +
                                                             p * FEW_HEADS * PANEL_ROW_BYTES +
                                                             (query_at ^ i * STEP_BYTES));
                load_matrices<false>(fragments[i], keys.address + p * keys.panel_bytes + (key_at ^ i * STEP_BYTES));
            }
#pragma unroll
            for (int i = 0; i < STEPS; i++)
                multiply(parts[i % 2], fragments[i], queries[i / 2][i % 2 * 2], queries[i / 2][i % 2 * 2 + 1]);
        }
        float scores[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            scores[i] = (parts[0][i] + parts[1][i]) * source.score_units[2 * (lane % 4) + i % 2];
        if (__builtin_expect(soft_cap > 0, false))
            for (float &score : scores) score = capped(score, soft_cap);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int slot = lane / 4 + i / 2 * 8;
            if (slot < first_visible || slot > last_visible) scores[i] = -INFINITY;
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
            for (int i = 0; i < FEW_PANELS * STEPS * 2; i++) out[i / 2 / STEPS][i / 2 % STEPS][i % 2 * 2 + h] *= shrink;
        }
#pragma unroll
        for (int i = 0; i < 2; i++) weights[i] = transposed(pack_halves(scores[2 * i], scores[2 * i + 1]));
    }

    DEVICE void add(Slots values, int first_panel, int panels) {
        const unsigned lane = lane_id();
        const uint32_t at = panel_offset(lane % 8 + lane / 16 * 8, lane & 8);
#pragma unroll
        for (int p = 0; p < FEW_PANELS && p < panels; p++) {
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
    DEVICE void store(float *rows, int row_floats, int first_panel, int panels) {
        const unsigned lane = lane_id();
        sync_warp();
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float *row = rows + (2 * (lane % 4) + h) * row_floats;
#pragma unroll
            for (int bits = 4; bits < WARP; bits *= 2) totals[h] += from_partner(totals[h], bits);
#pragma unroll
            for (int i = 0; i < FEW_PANELS * STEPS * 2; i++)
                if (i / 2 / STEPS < panels)
                    row[first_panel * PUNA_CUDA_PANEL_COLS + 8 * i + lane / 4] =
                        out[i / 2 / STEPS][i / 2 % STEPS][i % 2 * 2 + h];
            if (lane < 4) *(float2 *)(row + row_floats - 4) = {highest[h], totals[h]};
        }
    }
};
