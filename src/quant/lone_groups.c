/* Searches several one-group blocks side by side. Alone, such a block is too short to keep a processor busy: each of
 * its steps waits for the last. The loops run across the blocks, which vectorises. */
#include <math.h>

#include "base/compiler.h"
#include "quant/search.h"

enum { N = PUNA_LONE_GROUPS };

/* weight = base + span * u, so that a trial is the same line through u for all blocks. */
typedef struct {
    float u[PUNA_LARGEST_BLOCK][N], base[N], span[N], u_sum[N], uu_sum[N];
} normal_blocks;

static PUNA_ALWAYS_INLINE void normalise(const puna_scheme *scheme, const float *const *blocks, bool offsets,
                                         normal_blocks *restrict b) {
    float low[N], high[N], inverse[N], u_sum[N] = {0}, uu_sum[N] = {0};
    for (int k = 0; k < N; k += 4)
        for (int i = 0; i < scheme->group; i++) {
            float *four = b->u[i] + k;
            four[0] = blocks[k][i], four[1] = blocks[k + 1][i], four[2] = blocks[k + 2][i], four[3] = blocks[k + 3][i];
        }
    for (int k = 0; k < N; k++) low[k] = INFINITY, high[k] = -INFINITY;
    for (int i = 0; i < scheme->group; i++) {
#pragma GCC unroll 2
        for (int k = 0; k < N; k++)
            low[k] = puna_smaller(b->u[i][k], low[k]), high[k] = puna_larger(b->u[i][k], high[k]);
    }
    const bool is_symmetric = scheme->lowest == -scheme->highest;
    for (int k = 0; k < N; k++) {
        const float size = puna_larger(offsets ? high[k] - low[k] : puna_larger(high[k], -low[k]), PUNA_SMALLEST_RANGE);
        b->base[k] = offsets ? low[k] : 0;
        b->span[k] = offsets || is_symmetric || high[k] > -low[k] ? size : -size;
    }
    for (int k = 0; k < N; k++) inverse[k] = 1 / b->span[k];
    for (int i = 0; i < scheme->group; i++) {
#pragma GCC unroll 2
        for (int k = 0; k < N; k++) {
            const float u = (b->u[i][k] - b->base[k]) * inverse[k];
            b->u[i][k] = u, u_sum[k] += u, uu_sum[k] += u * u;
        }
    }
    for (int k = 0; k < N; k++) b->u_sum[k] = u_sum[k], b->uu_sum[k] = uu_sum[k];
}

/* With equal costs the misses follow from sums of the weights, at half the work. With others they are summed
 * themselves, since the square of one costly weight would drown the rest in a float. */
static PUNA_ALWAYS_INLINE void search(const puna_grid *grid, const float *const *blocks, const float *costs,
                                      bool has_costs, bool offsets, puna_line *lines) {
    const puna_scheme *scheme = grid->scheme;
    const float lowest = (float)scheme->lowest, highest = (float)scheme->highest;
    normal_blocks b;
    normalise(scheme, blocks, offsets, &b);
    float total = has_costs ? 0 : (float)scheme->group, least[N], scale[N] = {0}, offset[N] = {0};
    for (int i = 0; has_costs && i < scheme->group; i++) total += costs[i];
    for (int k = 0; k < N; k++) least[k] = INFINITY;
    for (int t = 0; t < PUNA_TRIALS; t++) {
        const float reach = grid->reach[t], step = 1 / reach, start = offsets ? grid->start[t] : 0;
        float q[N] = {0}, qq[N] = {0}, m[N] = {0}, mq[N] = {0}, mm[N] = {0}, uq[N] = {0};
        for (int i = 0; i < scheme->group; i++) {
#pragma GCC unroll 2
            for (int k = 0; k < N; k++) {
                const float exact = b.u[i][k] * reach - start, level = puna_round_within(exact, lowest, highest);
                const float costed = has_costs ? costs[i] * level : level, miss = exact - level;
                if (offsets) q[k] += costed;
                qq[k] += costed * level;
                if (!has_costs) {
                    uq[k] += b.u[i][k] * level;
                    continue;
                }
                if (offsets) m[k] += costs[i] * miss;
                mq[k] += costed * miss;
                mm[k] += costs[i] * miss * miss;
            }
        }
#pragma GCC unroll 2
        for (int k = 0; k < N; k++) {
            puna_misses s = {total, q[k], qq[k], m[k], mq[k], mm[k]};
            if (!has_costs) {
                const float e = reach * b.u_sum[k] - total * start, eq = reach * uq[k] - start * q[k];
                const float ee = reach * (reach * b.uu_sum[k] - start * b.u_sum[k]) - start * e;
                s.m = offsets ? e - q[k] : 0, s.mq = eq - qq[k], s.mm = ee - eq - s.mq;
            }
            puna_line move;
            const float error = puna_best_move(s, offsets, &move) * step * step;
            const uint32_t is_better = -(uint32_t)(error < least[k]);
            scale[k] = puna_blend(is_better, (1 + move.scale) * step, scale[k]);
            offset[k] = puna_blend(is_better, (start + move.offset) * step, offset[k]);
            least[k] = puna_smaller(error, least[k]);
        }
    }
    for (int k = 0; k < N; k++) lines[k] = (puna_line){scale[k] * b.span[k], b.base[k] + offset[k] * b.span[k]};
}

/* Signs need no search: the best scale is the mean magnitude. */
static PUNA_ALWAYS_INLINE float mean_magnitude(const float *weights, const float *costs, int count) {
    float sums[N] = {0}, totals[N] = {0};
    for (const float *x = weights; x < weights + count; x += N, costs += costs ? N : 0) {
        if (costs)
            for (int k = 0; k < N; k++) sums[k] += costs[k] * fabsf(x[k]), totals[k] += costs[k];
        else
            for (int k = 0; k < N; k++) sums[k] += fabsf(x[k]), totals[k] += 1;
    }
    for (int k = 1; k < N; k++) sums[0] += sums[k], totals[0] += totals[k];
    return sums[0] / totals[0];
}

PUNA_FUSED static void fit(const puna_grid *grid, const float *const *blocks, const float *costs, puna_line *lines) {
    const puna_scheme *scheme = grid->scheme;
    if (scheme->table)
        for (int k = 0; k < N; k++) lines[k] = (puna_line){mean_magnitude(blocks[k], costs, scheme->group), 0};
    else if (costs && scheme->has_offset)
        search(grid, blocks, costs, true, true, lines);
    else if (costs)
        search(grid, blocks, costs, true, false, lines);
    else if (scheme->has_offset)
        search(grid, blocks, NULL, false, true, lines);
    else
        search(grid, blocks, NULL, false, false, lines);
}

void puna_fit_lone_groups(const puna_grid *grid, const float *const blocks[N], const float *costs, puna_line lines[N]) {
    fit(grid, blocks, costs, lines);
}
