/* Chooses a block's F16 scale and offset, and each group's whole multiples of them. */
#include <math.h>

#include "base/half.h"
#include "quant/search.h"

/* A codeword type multiplies by 2s + 1, which is s + 1/2 units of twice the size. */
static float half_step(const puna_scheme *scheme) { return scheme->book ? 0.5f : 0; }

static float unit_factor(const puna_scheme *scheme) { return scheme->book ? 2 * scheme->book_unit : 1; }

/* What the F16 scale and offset are multiplied by in a group. */
static puna_line multiples(const puna_scheme *scheme, const puna_fields *f, int g) {
    if (!scheme->highest_scale) return (puna_line){1, 1};
    return (puna_line){((float)f->group_scales[g] + half_step(scheme)) * unit_factor(scheme),
                       (float)-f->group_offsets[g]};
}

puna_line puna_group_line(const puna_scheme *scheme, const puna_fields *f, int g) {
    const puna_line times = multiples(scheme, f, g);
    return (puna_line){puna_f16_to_f32(f->scale) * times.scale, puna_f16_to_f32(f->offset) * times.offset};
}

/* Compares bits, with the index in the lowest of them, which needs no branch. */
static inline int least_of(const float *errors) {
    int32_t least = INT32_MAX;
    for (int t = 0; t < PUNA_TRIALS; t++) {
        const int32_t key = (int32_t)(puna_float_bits(errors[t]) & 0x7ffffff0) | t;
        least = key < least ? key : least;
    }
    return least & 15;
}

typedef struct {
    uint16_t scale, offset;
    int group_scales[PUNA_MOST_GROUPS], group_offsets[PUNA_MOST_GROUPS];
    float error;
} choice;

/* Gives each group the trial and the multiples that serve it best under the choice's scale and offset. */
PUNA_WIDE static void settle(const puna_scheme *scheme, const puna_trials *trials, choice *restrict c) {
    const float unit = puna_f16_to_f32(c->scale) * unit_factor(scheme), per_unit = puna_inverse(unit),
                half = half_step(scheme);
    const float drop = puna_f16_to_f32(c->offset), per_drop = puna_inverse(drop);
    const float lowest = (float)scheme->lowest_scale, highest = (float)scheme->highest_scale;
    c->error = 0;
    for (int g = 0; g < scheme->block / scheme->group; g++, trials++) {
        const float total = trials->total, per_total = 1 / total;
        float errors[PUNA_TRIALS], scales[PUNA_TRIALS], offsets[PUNA_TRIALS] = {0};
        if (scheme->has_offset) {
            for (int t = 0; t < PUNA_TRIALS; t++) {
                /* The offset goes first, for its steps move the levels more; the scale then makes up for it. */
                offsets[t] = puna_round_within(-trials->offset[t] * per_drop, 0, highest);
                const float b = -drop * offsets[t] - trials->offset[t];
                const float wanted = trials->scale[t] - b * trials->q[t] / (trials->qq[t] + 1e-30f);
                scales[t] = puna_round_within(wanted * per_unit, 0, highest);
                const float a = unit * scales[t] - trials->scale[t];
                offsets[t] =
                    puna_round_within((a * trials->q[t] * per_total - trials->offset[t]) * per_drop, 0, highest);
                const float moved = -drop * offsets[t] - trials->offset[t];
                errors[t] =
                    trials->error[t] + a * (a * trials->qq[t] + 2 * moved * trials->q[t]) + moved * moved * total;
            }
        } else {
            for (int t = 0; t < PUNA_TRIALS; t++) {
                scales[t] = puna_round_within(trials->scale[t] * per_unit - half, lowest, highest);
                const float a = unit * (scales[t] + half) - trials->scale[t];
                errors[t] = trials->error[t] + a * a * trials->qq[t];
            }
        }
        const int best = least_of(errors);
        c->group_scales[g] = (int)scales[best];
        c->group_offsets[g] = (int)offsets[best];
        c->error += errors[best];
    }
}

PUNA_WIDE static puna_line best_line(const puna_trials *trials) {
    const int best = least_of(trials->error);
    return (puna_line){trials->scale[best], trials->offset[best]};
}

void puna_choose_scales(const puna_scheme *scheme, const puna_trials *trials, puna_fields *f) {
    if (!scheme->highest_scale) {
        const puna_line line = best_line(trials);
        f->scale = puna_f32_to_f16(line.scale);
        f->offset = puna_f32_to_f16(line.offset);
        return;
    }
    puna_line top = {0};
    for (int g = 0; g < scheme->block / scheme->group; g++) {
        const puna_line line = best_line(&trials[g]);
        if (fabsf(line.scale) > fabsf(top.scale)) top.scale = line.scale;
        top.offset = puna_larger(-line.offset, top.offset);
    }
    const float steps =
        scheme->lowest_scale ? (float)scheme->lowest_scale : (float)scheme->highest_scale + half_step(scheme);
    const int n_choices = scheme->has_offset ? 6 : 3;
    choice best = {.error = INFINITY}, next;
    for (int i = 0; i < n_choices; i++) {
        /* Two sequences that fill the square of both stretches evenly. */
        const float reach = 2 / fabsf(steps), u = 0.5f + 0.755f * (float)i, v = 0.5f + 0.570f * (float)i;
        next.scale =
            puna_f32_to_f16(top.scale / (steps * unit_factor(scheme)) * (1 + reach * (u - (float)(int)u - 0.5f)));
        next.offset = puna_f32_to_f16(top.offset / steps * (1 + reach * (v - (float)(int)v - 0.5f)));
        settle(scheme, trials, &next);
        if (!i || next.error < best.error) best = next;
    }
    f->scale = best.scale;
    f->offset = best.offset;
    memcpy(f->group_scales, best.group_scales, sizeof best.group_scales);
    memcpy(f->group_offsets, best.group_offsets, sizeof best.group_offsets);
}

/* Sums over a block, times the costs: u and v are what the scale and the offset multiply, and m is what is missed. */
typedef struct {
    float uu, uv, vv, mu, mv, mm;
} sums;

static float total_of(const float *lanes) {
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

PUNA_WIDE static sums sum_block(const puna_scheme *scheme, puna_group block, const float *q, const puna_fields *f) {
    enum { LANES = 8 };
    const float scale = puna_f16_to_f32(f->scale), offset = puna_f16_to_f32(f->offset);
    float uu[LANES] = {0}, uv[LANES] = {0}, vv[LANES] = {0}, mu[LANES] = {0}, mv[LANES] = {0}, mm[LANES] = {0};
    const float *x = block.weights, *costs = block.costs;
    for (int g = 0; g < scheme->block / scheme->group; g++) {
        const puna_line times = multiples(scheme, f, g);
        for (int left = scheme->group; left; left -= LANES, x += LANES, costs += LANES, q += LANES) {
            for (int i = 0; i < LANES; i++) {
                const float u = times.scale * q[i], v = times.offset, m = x[i] - scale * u - offset * v;
                const float cu = costs[i] * u, cv = costs[i] * v;
                uu[i] += cu * u, uv[i] += cu * v, vv[i] += cv * v, mu[i] += cu * m, mv[i] += cv * m;
                mm[i] += costs[i] * m * m;
            }
        }
    }
    return (sums){total_of(uu), total_of(uv), total_of(vv), total_of(mu), total_of(mv), total_of(mm)};
}

void puna_refit_scales(const puna_scheme *scheme, puna_group block, const float *q, puna_fields *f) {
    const sums s = sum_block(scheme, block, q, f);
    const float scale = puna_f16_to_f32(f->scale), offset = puna_f16_to_f32(f->offset);
    const float per_vv = scheme->has_offset ? puna_inverse(s.vv) : 0, spread = s.uu - s.uv * s.uv * per_vv;
    if (!(spread > 1e-4f * s.uu)) return;
    const float a = (s.mu - s.uv * s.mv * per_vv) / spread, b = (s.mv - a * s.uv) * per_vv;
    /* A least-squares fit is smaller than what it stands for, by the share of it that is lost. That would add up from
     * layer to layer, as noise does not, so most is given back. */
    const float kept =
        (scale + a) * ((scale + a) * s.uu + 2 * (offset + b) * s.uv) + (offset + b) * (offset + b) * s.vv;
    const float gain = 1 + 0.75f * puna_smaller((s.mm - a * s.mu - b * s.mv) / kept, 0.6f);
    f->scale = puna_f32_to_f16((scale + a) * gain);
    const float rounded_off = puna_f16_to_f32(f->scale) - (scale + a) * gain;
    f->offset = puna_f32_to_f16((offset + b) * gain - rounded_off * s.uv * per_vv);
}
