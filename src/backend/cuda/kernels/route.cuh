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

/* The same for any op without groups, whose scale is not zero. `biases` are the lane's selection biases. */
template <int PER_LANE, class Logit>
DEVICE Choice choose_by_scores(const puna_route_op &op, int experts, Logit logit, const float (&biases)[PER_LANE]) {
    const int lane = lane_id();
    const auto exists = [&](int i) { return i * WARP + lane < experts; };
    float highest = -INFINITY, total = 0;
    if (op.scoring == PUNA_SCORE_SOFTMAX) {
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) highest = exists(i) ? fmaxf(highest, logit(i)) : highest;
        highest = lanes_max(highest);
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) total += exists(i) ? expf(logit(i) - highest) : 0;
        total = lanes_sum(total);
    }
    const auto score_of = [&](float x) {
        return op.scoring == PUNA_SCORE_SOFTMAX   ? expf(x - highest) / total
               : op.scoring == PUNA_SCORE_SIGMOID ? sigmoid(x)
                                                  : sqrtf(softplus(x));
    };
    /* A key of zero is taken, or no expert. */
    uint32_t keys[PER_LANE] = {};
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
        if (exists(i)) keys[i] = max(order_of(op.selection_bias ? score_of(logit(i)) + biases[i] : logit(i)), 1u);

    int expert = 0;
#pragma unroll 1
    for (int turn = 0; turn < op.used; turn++) {
        uint32_t best = 0, id = 0;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++)
            if (keys[i] > best) best = keys[i], id = i * WARP + lane;
        id = ~warp_max(best == warp_max(best) ? ~id : 0);
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) keys[i] = id == i * WARP + lane ? 0 : keys[i];
        if (lane == turn) expert = id;
    }
    float own = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++)
        if (const float there = from_lane(logit(i), expert % WARP); expert / WARP == i) own = there;
    const float score = lane < op.used ? score_of(own) : 0, chosen = lanes_sum(score) + PUNA_LEAST_SCORES;
    const float scale = op.scale * (op.expert_scales ? op.expert_scales[expert] : 1);
    return {expert, scale * (op.normalize ? score / chosen : score)};
}
