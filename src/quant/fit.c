/* Rounds the weights to a series of trial lines, refits each by least squares, and keeps the best. */
#include "quant/fit.h"

#include <math.h>

enum { LANES = 4 };

/* Sums over the weights x and their rounded values q. */
typedef struct {
    double n, x, q, qq, qx;
} sums;

typedef struct {
    puna_line line;
    double error;
} choice;

static double total(const float lanes[LANES]) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

static sums round_and_sum(const puna_group *group, puna_line line) {
    const float inverse = puna_inverse(line.scale), lowest = (float)group->lowest, highest = (float)group->highest;
    float sum_x[LANES] = {0}, sum_q[LANES] = {0}, sum_qq[LANES] = {0}, sum_qx[LANES] = {0};
    for (const float *x = group->weights; x < group->weights + group->count; x += LANES) {
        for (int i = 0; i < LANES; i++) {
            const float q = puna_round_within((x[i] - line.offset) * inverse, lowest, highest);
            sum_x[i] += x[i];
            sum_q[i] += q;
            sum_qq[i] += q * q;
            sum_qx[i] += q * x[i];
        }
    }
    return (sums){group->count, total(sum_x), total(sum_q), total(sum_qq), total(sum_qx)};
}

static double error_of(const sums *s, puna_line line) {
    const double scale = line.scale, offset = line.offset;
    return scale * (scale * s->qq + 2 * (offset * s->q - s->qx)) + offset * (offset * s->n - 2 * s->x);
}

/* Keeps the least-squares line through the rounded values, for a given offset, if it is the best so far. */
static void consider(choice *best, const sums *s, float offset) {
    const puna_line line = {s->qq > 0 ? (float)((s->qx - offset * s->q) / s->qq) : 0, offset};
    const double error = error_of(s, line);
    if (error < best->error) *best = (choice){line, error};
}

puna_line puna_fit_scale(const puna_group *group) {
    float peak = 0;
    for (int i = 0; i < group->count; i++)
        if (fabsf(group->weights[i]) > fabsf(peak)) peak = group->weights[i];

    const float end = (float)group->lowest, step = 0.125f - end / 128;
    choice best = {{peak / end, 0}, INFINITY};
    for (int trial = -5; trial <= 8; trial++) {
        const sums s = round_and_sum(group, (puna_line){peak / (end + (float)trial * step), 0});
        consider(&best, &s, 0);
    }
    return best.line;
}

static void try_line(choice *best, const puna_group *group, puna_line trial, float max_offset) {
    const sums s = round_and_sum(group, trial);
    const double determinant = s.n * s.qq - s.q * s.q;
    const float offset = (float)(determinant > 0 ? (s.qq * s.x - s.q * s.qx) / determinant : s.x / s.n);
    consider(best, &s, offset < max_offset ? offset : max_offset);
}

puna_line puna_fit_line(const puna_group *group, float max_offset) {
    float low = max_offset, high = -INFINITY;
    for (int i = 0; i < group->count; i++) {
        if (group->weights[i] < low) low = group->weights[i];
        if (group->weights[i] > high) high = group->weights[i];
    }
    const float levels = (float)group->highest;
    choice best = {{(high - low) / levels, low}, INFINITY};
    /* Each end of the range lies up to half a level inside or outside the grid. */
    for (int below = -2; below <= 2; below++) {
        for (int above = -2; above <= 2; above++) {
            const float scale = (high - low) / (levels + 0.25f * (float)(below + above));
            try_line(&best, group, (puna_line){scale, low + 0.25f * (float)below * scale}, max_offset);
        }
    }
    try_line(&best, group, best.line, max_offset);
    return best.line;
}

double puna_line_error(const puna_group *group, puna_line line) {
    const sums s = round_and_sum(group, line);
    return error_of(&s, line);
}

void puna_line_round(const puna_group *group, puna_line line, uint8_t *levels) {
    const float inverse = puna_inverse(line.scale), lowest = (float)group->lowest, highest = (float)group->highest;
    for (int i = 0; i < group->count; i++)
        levels[i] = (uint8_t)(puna_round_within((group->weights[i] - line.offset) * inverse, lowest, highest) - lowest);
}
