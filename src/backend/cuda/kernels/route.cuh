/* Choosing a token's experts. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

struct Choice {
    int expert;
    float weight;
};

/* By a warp, whose lane i ends with choice i. logit(i) is that of expert i * WARP + lane. */
template <int PER_LANE, class Logit> DEVICE Choice choose_experts(int experts, int used, bool normalize, Logit logit) {
    /* Ids take the place of the logits' last bits, which are far below the precision of the router's weights. */
    constexpr uint32_t ID_BITS = PER_LANE * WARP - 1;
    const int lane = lane_id();
    float logits[PER_LANE];
    uint32_t keys[PER_LANE], last = ~0u, chosen = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
        const int id = i * WARP + lane;
        logits[i] = id < experts ? logit(i) : -INFINITY;
        keys[i] = id < experts ? (order_of(logits[i]) | ID_BITS) - id : 0;
    }
#pragma unroll 1
    for (int turn = 0; turn < used; turn++) {
        uint32_t best = 0;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) best = max(best, keys[i] < last ? keys[i] : 0);
        last = warp_max(best);
        if (lane == turn) chosen = last;
    }
    const int expert = lane < used ? ~chosen & ID_BITS : 0;
    float own = 0, others = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
        if (const float there = from_lane(logits[i], expert % WARP); expert / WARP == i) own = there;
    const float highest = from_lane(own, 0), weight = lane < used ? expf(own - highest) : 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
        if (!normalize && keys[i] < last) others += expf(logits[i] - highest);
    return {expert, weight / lanes_sum(weight + others)};
}
