/* Rounds groups whose weights each have a level of their own. The loops run across the trials, which vectorises. */
#include <math.h>

#include "base/compiler.h"
#include "quant/search.h"

/* Where trial t puts the largest weight on even levels: on their longer side, from somewhat inside its end to somewhat
 * past it. With very few levels, much is best cut off, and the first trial keeps ternary weights as they are. */
static float trial_reach(const puna_scheme *scheme, int t) {
    const float lowest = (float)scheme->lowest;
    if (scheme->highest <= 2) return 1 + (float)t * (0.1f + 0.01f * (float)t);
    return lowest + (0.14f - 0.012f * lowest) * ((float)t - (2 - 32 / lowest));
}

/* With an offset, each end of the range lies a little inside or outside the levels, by one of four margins. */
static float trial_margin(const puna_scheme *scheme, int which) {
    return scheme->highest > 3 ? 0.45f * (float)(which - 2) : 0.35f * (float)(which - 1);
}

void puna_grid_init(puna_grid *grid, const puna_scheme *scheme) {
    grid->scheme = scheme;
    for (int t = 0; t < PUNA_TRIALS; t++) {
        grid->start[t] = scheme->has_offset ? trial_margin(scheme, t >> 2) : 0;
        grid->reach[t] = scheme->has_offset ? (float)scheme->highest + grid->start[t] + trial_margin(scheme, t & 3)
                                            : trial_reach(scheme, t);
    }
    for (int level = 0; scheme->table && level < 16; level++) {
        /* A level reaches halfway to its neighbours. Of equal values the first is used. */
        const int value = (int)scheme->table[level];
        int from = 2 * scheme->lowest, to = 2 * scheme->highest + 1;
        for (int other = 0; other < 16; other++) {
            const int halfway = value + scheme->table[other];
            if (scheme->table[other] < value && halfway > from) from = halfway;
            if (scheme->table[other] > value && halfway < to) to = halfway;
            if (scheme->table[other] == value && other < level) to = INT16_MIN;
        }
        for (int i = from + PUNA_TABLE_REACH; i < to + PUNA_TABLE_REACH; i++)
            grid->level[i] = (uint8_t)level, grid->value[i] = (float)value;
    }
}

static inline int table_index(float value, float lowest, float highest) {
    return (int)(2 * puna_smaller(puna_larger(value, lowest), highest) + PUNA_TABLE_REACH);
}

/* Rounds to the lines in `trials`, and replaces each with the line that fits its levels best. The sums are of what
 * rounding missed rather than of the weights, whose squares would drown the error in a float. */
static PUNA_ALWAYS_INLINE void fit(const puna_grid *grid, puna_group group, puna_trials *restrict trials, bool table,
                                   bool offsets) {
    const puna_scheme *scheme = grid->scheme;
    const float lowest = (float)scheme->lowest, highest = (float)scheme->highest;
    float inverse[PUNA_TRIALS], total = 0;
    float q[PUNA_TRIALS] = {0}, qq[PUNA_TRIALS] = {0}, m[PUNA_TRIALS] = {0}, mq[PUNA_TRIALS] = {0},
          mm[PUNA_TRIALS] = {0};
    for (int t = 0; t < PUNA_TRIALS; t++) inverse[t] = 1 / trials->scale[t];
    for (int i = 0; i < scheme->group; i++) {
        const float x = group.weights[i], cost = group.costs[i];
        total += cost;
#pragma GCC unroll 2
        for (int t = 0; t < PUNA_TRIALS; t++) {
            const float exact = (offsets ? x - trials->offset[t] : x) * inverse[t];
            const float level =
                table ? grid->value[table_index(exact, lowest, highest)] : puna_round_within(exact, lowest, highest);
            const float miss = exact - level, costed = cost * miss;
            if (offsets) q[t] += cost * level, m[t] += costed;
            qq[t] += cost * level * level;
            mq[t] += costed * level;
            mm[t] += costed * miss;
        }
    }
    trials->total = total;
    for (int t = 0; t < PUNA_TRIALS; t++) {
        const float scale = trials->scale[t];
        puna_line move;
        trials->error[t] =
            puna_best_move((puna_misses){total, q[t], qq[t], m[t], mq[t], mm[t]}, offsets, &move) * scale * scale;
        trials->scale[t] += move.scale * scale;
        trials->offset[t] += move.offset * scale;
        trials->q[t] = q[t];
        trials->qq[t] = qq[t];
    }
}

PUNA_WIDE static void fit_table(const puna_grid *grid, puna_group group, puna_trials *trials) {
    fit(grid, group, trials, true, false);
}

PUNA_FUSED static void fit_scales(const puna_grid *grid, puna_group group, puna_trials *trials) {
    fit(grid, group, trials, false, false);
}

PUNA_FUSED static void fit_lines(const puna_grid *grid, puna_group group, puna_trials *trials) {
    fit(grid, group, trials, false, true);
}

/* The range of the weights. */
static void find_ends(const float *weights, int count, float *low, float *high) {
    float lows[4] = {INFINITY, INFINITY, INFINITY, INFINITY}, highs[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (const float *x = weights; x < weights + count; x += 4)
        for (int i = 0; i < 4; i++) lows[i] = puna_smaller(x[i], lows[i]), highs[i] = puna_larger(x[i], highs[i]);
    *low = puna_smaller(puna_smaller(lows[0], lows[1]), puna_smaller(lows[2], lows[3]));
    *high = puna_larger(puna_larger(highs[0], highs[1]), puna_larger(highs[2], highs[3]));
}

/* A table's sides differ in their spacing, so the largest weight goes to each in turn. */
static void try_scales(const puna_grid *grid, puna_group group, float low, float high, puna_trials *trials) {
    const puna_scheme *scheme = grid->scheme;
    const float peak = high > -low ? puna_larger(high, PUNA_SMALLEST_RANGE) : puna_smaller(low, -PUNA_SMALLEST_RANGE);
    const float lowest = (float)scheme->lowest, highest = (float)scheme->highest;
    if (scheme->table) {
        for (int t = 0; t < PUNA_TRIALS; t++)
            trials->scale[t] =
                peak / ((lowest + (highest - lowest) * (float)(t >> 3)) * (1 + 0.055f * (float)((t & 7) - 3)));
    } else {
        for (int t = 0; t < PUNA_TRIALS; t++) trials->scale[t] = peak / grid->reach[t];
    }
    for (int t = 0; t < PUNA_TRIALS; t++) trials->offset[t] = 0;
    (scheme->table ? fit_table : fit_scales)(grid, group, trials);
}

static void try_lines(const puna_grid *grid, puna_group group, float low, float high, puna_trials *trials) {
    const puna_scheme *scheme = grid->scheme;
    if (scheme->highest_scale) low = puna_smaller(low, 0); /* the offsets of groups have one sign */
    const float range = puna_larger(high - low, PUNA_SMALLEST_RANGE);
    for (int t = 0; t < PUNA_TRIALS; t++) {
        trials->scale[t] = range / grid->reach[t];
        trials->offset[t] = low + grid->start[t] * trials->scale[t];
    }
    fit_lines(grid, group, trials);
}

void puna_grid_try(const puna_grid *grid, puna_group group, puna_trials *trials) {
    float low, high;
    find_ends(group.weights, grid->scheme->group, &low, &high);
    (grid->scheme->has_offset ? try_lines : try_scales)(grid, group, low, high, trials);
}

enum { PIECE = 16 };

PUNA_WIDE static void round_evenly(const puna_scheme *scheme, const float *restrict weights, puna_line line,
                                   uint8_t *restrict levels, float *restrict q) {
    const float inverse = puna_inverse(line.scale), lowest = (float)scheme->lowest, highest = (float)scheme->highest;
    for (int left = scheme->group; left; left -= PIECE, weights += PIECE, levels += PIECE, q += PIECE) {
        for (int i = 0; i < PIECE; i++) q[i] = puna_round_within((weights[i] - line.offset) * inverse, lowest, highest);
        for (int i = 0; i < PIECE; i++) levels[i] = (uint8_t)(int)(q[i] - lowest);
    }
}

void puna_grid_round(const puna_grid *grid, const float *weights, puna_line line, uint8_t *levels, float *q) {
    const puna_scheme *scheme = grid->scheme;
    if (!scheme->table) {
        round_evenly(scheme, weights, line, levels, q);
        return;
    }
    const float inverse = puna_inverse(line.scale), lowest = (float)scheme->lowest, highest = (float)scheme->highest;
    for (int left = scheme->group; left; left -= PIECE, weights += PIECE, levels += PIECE, q += PIECE) {
        int indices[PIECE];
        for (int i = 0; i < PIECE; i++) indices[i] = table_index(weights[i] * inverse, lowest, highest);
        for (int i = 0; i < PIECE; i++) levels[i] = grid->level[indices[i]], q[i] = grid->value[indices[i]];
    }
}
