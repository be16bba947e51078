/* What the two product kernels share: dividing the parts among blocks, and all that follows the sums. */
#pragma once

#include "backend/cuda/kernels/formats.cuh"

constexpr int STRIP_PAIRS = PUNA_CUDA_STRIP_ROWS / 2;

/* No block takes strips from two parts. */
__host__ __device__ inline int count_blocks(const puna_cuda_product &product, int block_strips) {
    int blocks = 0;
    for (int i = 0; i < product.n_parts; i++) blocks += ceil_div(product.parts[i].matrix.strips, block_strips);
    return blocks;
}

struct Share {
    int part, first_strip, strips;
    int strips_before; /* in earlier parts */
};

DEVICE Share share_of_block(const puna_cuda_product &product, int block, int block_strips) {
    Share share = {0, block * block_strips, 0, 0};
    for (; share.first_strip >= product.parts[share.part].matrix.strips; share.part++) {
        const int strips = product.parts[share.part].matrix.strips;
        share.first_strip -= ceil_div(strips, block_strips) * block_strips;
        share.strips_before += strips;
    }
    share.strips = min(block_strips, product.parts[share.part].matrix.strips - share.first_strip);
    return share;
}

/* A thread's sums for two stored rows, 2 * pair and the next, and COUNT tokens. */
template <int COUNT> struct Results {
    float2 sums[COUNT];
    int pair;
    int first_slot;
    int slots;          /* tokens from this many after the first do not exist */
    const float *units; /* from the first token's on */

    /* Tokens come in twos, eight apart. */
    static DEVICE int offset(int i) { return i / 2 * 8 + i % 2; }

    template <class Visit> DEVICE void each(Visit visit) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (offset(i) < slots) visit(sums[i], offset(i));
    }
};

/* Each loop below either loads or stores, so that a thread's loads are all in flight at once. */
template <int COUNT>
DEVICE void store_floats(const puna_cuda_product &product, Results<COUNT> &results, int output, bool two) {
    const size_t width = product.out_width, first = results.first_slot * width + output;
    const bool aligned = two && (width | output) % 2 == 0;
    const float *residual = product.residual + first;
    float *out = product.out + first;
    if (product.residual && aligned) {
        results.each([&](float2 &sum, int token) {
            const float2 before = *(const float2 *)(residual + token * width);
            sum.x += before.x, sum.y += before.y;
        });
    } else if (product.residual) {
        results.each(
            [&](float2 &sum, int token) { sum.x += residual[token * width], sum.y += residual[token * width + two]; });
    }
    if (aligned) return results.each([&](float2 sum, int token) { *(float2 *)(out + token * width) = sum; });
    results.each([&](float2 sum, int token) { out[token * width] = sum.x; });
    if (two) results.each([&](float2 sum, int token) { out[token * width + 1] = sum.y; });
}

/* No block sees a whole row, so its unit comes from a bound: |act(gate) * up| <= |gate row| |up row| |input|^2. That
 * is some 2^20 above the typical element, which F16's range can afford. */
template <int COUNT>
DEVICE void store_gated_panels(const puna_cuda_panels &panels, const puna_cuda_matrix &matrix,
                               Results<COUNT> &results) {
    const float gain = matrix.longest_rows[0] * matrix.longest_rows[1] * SCALED_BOUND * SCALED_BOUND;
    results.each([&](float2 &sum, int token) { sum.y = unit_for(gain * results.units[token] * results.units[token]); });
    results.each([&](float2 sum, int token) {
        *(half *)panel_element(panels, results.first_slot + token, results.pair) = __fdividef(sum.x, sum.y);
    });
    if (results.pair == 0)
        results.each([&](float2 sum, int token) { panels.units[results.first_slot + token] = sum.y; });
}

DEVICE float scale_of(const puna_cuda_part &part, int expert, bool is_up) {
    const float *by_expert = is_up ? part.up_expert_scales : part.expert_scales;
    const float scale = by_expert ? by_expert[expert] : is_up ? part.up_scale : part.scale;
    return by_expert || scale != 0 ? scale : 1;
}

template <int COUNT>
DEVICE void emit(const puna_cuda_product &product, const puna_cuda_part &part, int expert, int first_output,
                 Results<COUNT> &results) {
    const bool gated = part.matrix.gated;
    const int row = gated ? column_at_place(results.pair) : 2 * results.pair;
    const bool two = !gated && row + 1 < part.matrix.rows;
    if (row >= part.matrix.rows && !product.out_panels.halves) return;

    const float *second_bias = gated ? part.up_bias : part.bias;
    const int own = expert * part.matrix.rows + row;
    const float2 bias = {part.bias ? part.bias[own] : 0, second_bias ? second_bias[own + two] : 0};
    results.each([&](float2 &sum, int token) {
        sum = {sum.x * results.units[token] + bias.x, sum.y * results.units[token] + bias.y};
    });
    if (puna_cuda_is_scaled(&part)) {
        const float2 scales = {scale_of(part, expert, false), scale_of(part, expert, gated)};
        results.each([&](float2 &sum, int) { sum.x *= scales.x, sum.y *= scales.y; });
    }
    const Activation activation(product.gating);
    if (gated && activation.alters_pairs()) results.each([&](float2 &sum, int) { sum = activation.altered(sum); });
    activation.with_function([&](auto activate) {
        results.each([&](float2 &sum, int) { sum.x = activate(sum.x); });
        if (two) results.each([&](float2 &sum, int) { sum.y = activate(sum.y); });
    });
    if (gated) results.each([](float2 &sum, int) { sum.x *= sum.y; });

    if (product.out_panels.halves)
        store_gated_panels(product.out_panels, part.matrix, results);
    else
        store_floats(product, results, first_output + row, two);
}
