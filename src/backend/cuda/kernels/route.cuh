/* Choosing a token's experts. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

struct Choice {
    int expert;
    float weight;
};

/* By a warp, whose lane i ends with choice i. logit(i) is that of expert i * WARP + lane. */
template <int PER_LANE, class Logit> DEVICE Choice choose_experts(int experts, int used, bool normalize, Logit logit) {
    const int lane = lane_id();
    uint32_t left[PER_LANE], chosen_order = 0; /* zero: taken, or no expert */
    unsigned chosen = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) left[i] = i * WARP + lane < experts ? max(order_of(logit(i)), 1) : 0;
    for (int turn = 0; turn < used; turn++) {
        uint32_t best = 0;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) best = max(best, left[i]);
        best = warp_max(best);
        unsigned lowest = ~0u;
#pragma unroll
        for (int i = PER_LANE - 1; i >= 0; i--) lowest = left[i] == best ? i * WARP + lane : lowest;
        lowest = ~warp_max(~lowest);
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) left[i] = lowest == i * WARP + lane ? 0 : left[i];
        if (lane == turn) chosen = lowest, chosen_order = best;
    }
    const float highest = value_of(from_lane(chosen_order, 0));
    const float weight = lane < used ? expf(value_of(chosen_order) - highest) : 0;
    float sum = weight;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
        if (!normalize && left[i]) sum += expf(value_of(left[i]) - highest);
    return {(int)chosen, weight / lanes_sum(sum)};
}
