#include "sample/row.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/compiler.h"
#include "base/half.h"
#include "base/processor.h"

enum { LANES = 8 };

/* 2^x for x in [-126, 0], within 4e-6 of its value, as float bits. Any other x gives some bits, harmlessly. Unlike
 * exp2f it vectorises. */
static inline uint32_t exp2_bits(float x) {
    const float rounder = 0x1.8p23f, shifted = x + rounder; /* leaves the nearest integer in the low bits */
    const float f = x - (shifted - rounder);
    const float power =
        1.0f + f * (0.69314718f + f * (0.24022651f + f * (0.05550411f + f * (0.00961813f + f * 0.00133336f))));
    return puna_float_bits(power) + (puna_float_bits(shifted) << 23);
}

static PUNA_ALWAYS_INLINE bool any_reaches(const float *logits, float floor) {
    uint32_t reached[LANES] = {0}, any = 0;
    for (int i = 0; i < PUNA_ROW_BLOCK; i += 4 * LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            const float *at = logits + i + lane;
            reached[lane] |= (0u - (at[0] >= floor)) | (0u - (at[LANES] >= floor)) | (0u - (at[2 * LANES] >= floor)) |
                             (0u - (at[3 * LANES] >= floor));
        }
    }
    for (int lane = 0; lane < LANES; lane++) any |= reached[lane];
    return any;
}

/* Returns the sum of a block's weights, and fills them in unless it is zero. The loops have fixed lengths and no
 * branches, to vectorise. */
static PUNA_ALWAYS_INLINE float weigh_in_lanes(const float *restrict logits, puna_weighting w,
                                               float *restrict weights) {
    const float scale = 1.44269504f / w.temperature, floor = fmaxf(w.floor, w.top - 40 * w.temperature);
    if (w.floor > -INFINITY && !any_reaches(logits, floor)) return 0;
#pragma GCC unroll 4
    for (int i = 0; i < PUNA_ROW_BLOCK; i++) {
        const uint32_t keep = 0u - (uint32_t)(logits[i] >= floor);
        weights[i] = puna_float_from_bits(exp2_bits((logits[i] - w.top) * scale) & keep);
    }
    float sums[LANES] = {0};
    for (int i = 0; i < PUNA_ROW_BLOCK; i += 4 * LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            const float *at = weights + i + lane;
            sums[lane] += (at[0] + at[LANES]) + (at[2 * LANES] + at[3 * LANES]);
        }
    }
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

#if defined(__x86_64__)
/* Wider vectors, the same bits. */
__attribute__((target("avx2"))) static float weigh_with_avx2(const float *restrict logits, puna_weighting w,
                                                             float *restrict weights) {
    return weigh_in_lanes(logits, w, weights);
}

__attribute__((target("avx2"))) static bool reaches_with_avx2(const float *logits, float floor) {
    return any_reaches(logits, floor);
}
#endif

bool puna_block_reaches(const float *logits, float floor) {
#if defined(__x86_64__)
    if (puna_cpu_features() & PUNA_CPU_AVX2) return reaches_with_avx2(logits, floor);
#endif
    return any_reaches(logits, floor);
}

static float weigh_full_block(const float *restrict logits, puna_weighting w, float *restrict weights) {
#if defined(__x86_64__)
    if (puna_cpu_features() & PUNA_CPU_AVX2) return weigh_with_avx2(logits, w, weights);
#endif
    return weigh_in_lanes(logits, w, weights);
}

static float weigh_block(const float *logits, int32_t count, int32_t block, puna_weighting weighting, float *weights) {
    const int32_t start = block * PUNA_ROW_BLOCK;
    if (count - start >= PUNA_ROW_BLOCK) return weigh_full_block(logits + start, weighting, weights);
    float padded[PUNA_ROW_BLOCK];
    for (int32_t i = 0; i < PUNA_ROW_BLOCK; i++) padded[i] = start + i < count ? logits[start + i] : NAN;
    return weigh_full_block(padded, weighting, weights);
}

double puna_row_weigh(const float *logits, int32_t count, puna_weighting weighting, float *block_weights) {
    double total = 0;
    for (int32_t block = 0; block < PUNA_CEIL_DIV(count, PUNA_ROW_BLOCK); block++) {
        float weights[PUNA_ROW_BLOCK];
        const float sum = weigh_block(logits, count, block, weighting, weights);
        if (block_weights) block_weights[block] = sum;
        total += sum;
    }
    return total;
}

typedef struct {
    float count[LANES], sum[LANES], squares[LANES];
} moments;

static inline void add_to_lane(moments *m, int lane, float logit, float top, float floor) {
    const uint32_t keep = 0u - (uint32_t)(logit >= floor);
    const float distance = puna_float_from_bits(puna_float_bits(logit - top) & keep);
    m->count[lane] += puna_float_from_bits(puna_float_bits(1) & keep);
    m->sum[lane] += distance;
    m->squares[lane] += distance * distance;
}

puna_spread puna_row_spread(const float *logits, int32_t count, puna_weighting weighting) {
    const float floor = fmaxf(weighting.floor, -FLT_MAX);
    double n = 0, sum = 0, squares = 0;
    for (int32_t i = 0; i < count;) {
        const int32_t end = PUNA_MIN(i + PUNA_ROW_BLOCK, count);
        moments m = {0};
        for (; i + LANES <= end; i += LANES)
            for (int lane = 0; lane < LANES; lane++) add_to_lane(&m, lane, logits[i + lane], weighting.top, floor);
        for (; i < end; i++) add_to_lane(&m, 0, logits[i], weighting.top, floor);
        for (int lane = 0; lane < LANES; lane++) {
            n += m.count[lane];
            sum += m.sum[lane];
            squares += m.squares[lane];
        }
    }
    return (puna_spread){(int32_t)n, sqrt(fmax(squares / n - sum / n * (sum / n), 0))};
}

/* Leaves what remains of the target within the chosen weight. Rounding never picks a weight of zero. */
static int32_t locate(const float *weights, int32_t count, double *target) {
    int32_t chosen = 0;
    double remaining = *target;
    for (int32_t i = 0; i < count && remaining >= 0; i++) {
        if (weights[i] == 0) continue;
        chosen = i;
        *target = remaining;
        remaining -= weights[i];
    }
    return chosen;
}

puna_token puna_row_locate(const float *logits, int32_t count, puna_weighting weighting, const float *block_weights,
                           double target) {
    const int32_t block = locate(block_weights, PUNA_CEIL_DIV(count, PUNA_ROW_BLOCK), &target);
    float weights[PUNA_ROW_BLOCK] = {0};
    weigh_block(logits, count, block, weighting, weights);
    return block * PUNA_ROW_BLOCK + locate(weights, PUNA_ROW_BLOCK, &target);
}
