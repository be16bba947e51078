/* Runs the samplers: on the back end's candidates if they suffice, and otherwise on the whole row, which is sorted only
 * as far as a sampler needs. */
#include <math.h>
#include <string.h>

#include "base/compiler.h"
#include "sample/random.h"
#include "sample/row.h"
#include "sample/sampler.h"
#include "sample/top.h"

#define LN_2 0.6931471805599453
#define XTC_COIN UINT32_MAX /* no draw takes so many attempts */

static double random_unit(const puna_sampler *s, uint32_t attempt) {
    return puna_random_unit(s->key, (uint64_t)attempt << 32 | (uint32_t)s->position);
}

static bool is_xtc_idle(const puna_sampler *s) { return random_unit(s, XTC_COIN) >= s->more.xtc_probability; }

static void note_surprise(puna_sampler *s, double probability) {
    s->most_surprise += s->more.mirostat_eta * (s->more.mirostat_tau + log2(fmax(probability, 0x1p-64)));
}

/* Mirostat 2 keeps the logits from here up. */
static float surprise_floor(const puna_sampler *s, float top, float temperature, double total) {
    return top + temperature * (float)fmin(log(total) - s->most_surprise * LN_2, 0);
}

/* ---- On a list ---- */

static float temperature_for(const puna_sampler *s, const puna_choices *c) {
    if (s->more.dynatemp_range == 0) return s->temperature;
    const double low = fmaxf(s->temperature - s->more.dynatemp_range, 0);
    const double high = (double)s->temperature + s->more.dynatemp_range;
    return (float)(low + (high - low) * pow(puna_choices_evenness(c), s->more.dynatemp_exponent));
}

/* `total` is the weight of all choices if the list holds only the best of them, and otherwise zero. */
static void apply(const puna_sampler *s, puna_stage stage, puna_choices *c, double total) {
    const int32_t least = PUNA_MIN(s->more.min_keep, c->count);
    switch (stage) {
    case PUNA_STAGE_PENALTIES: puna_choices_adjust(c, s->penalties.adjustments, s->penalties.count); break;
    case PUNA_STAGE_DRY: puna_choices_adjust(c, s->dry.adjustments, s->dry.count); break;
    case PUNA_STAGE_TOP_N_SIGMA: puna_choices_keep_within(c, s->more.top_n_sigma); break;
    case PUNA_STAGE_TOP_K: c->count = PUNA_MIN(c->count, s->top_k); break;
    case PUNA_STAGE_TYPICAL: puna_choices_keep_typical(c, s->more.typical_p, least); break;
    case PUNA_STAGE_TOP_P: puna_choices_keep_weight(c, s->top_p * (total > 0 ? total : puna_choices_total(c))); break;
    case PUNA_STAGE_MIN_P: puna_choices_keep_from(c, c->list[0].logit + logf(s->min_p)); break;
    case PUNA_STAGE_XTC:
        if (!is_xtc_idle(s)) puna_choices_drop_likely(c, s->more.xtc_threshold, s->more.min_keep);
        break;
    default: puna_choices_scale(c, temperature_for(s, c));
    }
    if (stage == PUNA_STAGE_TOP_P || stage == PUNA_STAGE_MIN_P) c->count = PUNA_MAX(c->count, least);
}

static puna_token draw_adaptively(puna_sampler *s, puna_choices c, puna_choices aimed) {
    memcpy(aimed.list, c.list, (size_t)c.count * sizeof *c.list);
    puna_choices_aim(&aimed, fmin(fmax(2.0 * s->more.adaptive_target - s->recent_probability, 0), 1));
    const int32_t index = puna_choices_draw(&aimed, random_unit(s, 0));
    const double probability = puna_choices_weight(&c, index) / puna_choices_total(&c);
    s->recent_probability += (1 - s->more.adaptive_decay) * (probability - s->recent_probability);
    s->drawn_from = aimed;
    return c.list[index].token;
}

/* The list's buffer has room for as many again after it. */
static puna_token finish_list(puna_sampler *s, puna_choices c, int stage) {
    for (; stage < s->chain.count; stage++) apply(s, s->chain.stages[stage], &c, 0);
    if (s->more.adaptive_target >= 0) return draw_adaptively(s, c, (puna_choices){c.list + c.count, c.count});
    if (s->more.mirostat == 1) {
        const int32_t kept = puna_choices_zipf_count(&c, s->most_surprise, s->pick.n_tokens);
        c.count = PUNA_MIN(c.count, kept);
    }
    if (s->more.mirostat == 2)
        puna_choices_keep_from(&c, surprise_floor(s, c.list[0].logit, 1, puna_choices_total(&c)));
    const int32_t index = puna_choices_draw(&c, random_unit(s, 0));
    if (s->more.mirostat) note_surprise(s, puna_choices_weight(&c, index) / puna_choices_total(&c));
    s->drawn_from = c;
    return c.list[index].token;
}

static bool is_fixed_temperature(const puna_sampler *s, puna_stage stage) {
    return stage == PUNA_STAGE_TEMPERATURE && s->more.dynatemp_range == 0;
}

static double row_weight(const puna_candidates *c) { return exp((double)c->log_sum - c->top[0].logit); }

puna_token puna_sample_candidates(puna_sampler *s, const puna_candidates *candidates) {
    puna_choices c = {s->short_list, candidates->count};
    memcpy(c.list, candidates->top, (size_t)c.count * sizeof *c.list);
    if (isinf(c.list[0].logit)) {
        c.list[0].logit = 0;
        return finish_list(s, (puna_choices){c.list, 1}, s->chain.count);
    }
    /* The candidates are all the choices from the moment that a stage cuts within them. */
    int done = 0;
    for (bool complete = c.count < s->pick.count; !complete; done++) {
        const puna_stage stage = done < s->chain.count ? s->chain.stages[done] : PUNA_STAGES;
        if (stage != PUNA_STAGE_TOP_K && stage != PUNA_STAGE_MIN_P && !is_fixed_temperature(s, stage) &&
            !(done == 0 && stage == PUNA_STAGE_TOP_P))
            return -1;
        apply(s, stage, &c, s->pick.want_log_sum ? row_weight(candidates) : 0);
        complete = c.count < candidates->count || (stage == PUNA_STAGE_TOP_K && s->top_k == c.count);
    }
    return finish_list(s, c, done);
}

/* ---- On the whole row ---- */

typedef struct {
    puna_sampler *s;
    const float *logits;
    int32_t count;
    puna_weighting weighting; /* what the stages so far have done */
} row;

static void apply_pick(const puna_pick *pick, float *logits) {
    for (int32_t i = 0; i < pick->n_adjustments; i++)
        logits[pick->adjustments[i].token] = puna_adjusted(logits[pick->adjustments[i].token], pick->adjustments[i]);
    for (puna_token first = 0; pick->allowed && first < pick->n_tokens; first += 32) {
        const uint32_t present = pick->n_tokens - first < 32 ? (1u << (pick->n_tokens - first)) - 1 : UINT32_MAX;
        for (uint32_t banned = ~pick->allowed[first / 32] & present; banned; banned &= banned - 1)
            logits[first + puna_lowest_bit(banned)] = -INFINITY;
    }
}

static void raise_floor(row *r, float floor) { r->weighting.floor = fmaxf(r->weighting.floor, floor); }

static void raise_floor_to_weight(row *r, double weight) {
    raise_floor(r, r->weighting.top + r->weighting.temperature * (float)fmin(log(weight), 0));
}

/* False if the stage needs a list. */
static bool apply_to_row(row *r, puna_stage stage) {
    const puna_sampler *s = r->s;
    if (stage == PUNA_STAGE_TOP_N_SIGMA) {
        const double deviation = puna_row_spread(r->logits, r->count, r->weighting).deviation;
        raise_floor(r, r->weighting.top - s->more.top_n_sigma * (float)deviation);
    } else if (stage == PUNA_STAGE_MIN_P && s->more.min_keep <= 1) {
        raise_floor_to_weight(r, s->min_p);
    } else if (is_fixed_temperature(s, stage) && s->temperature >= PUNA_MIN_TEMPERATURE) {
        r->weighting.temperature = s->temperature;
    } else {
        return stage == PUNA_STAGE_XTC && is_xtc_idle(s);
    }
    return true;
}

/* The best `wanted` choices; all of them for zero. */
static puna_choices list_of(const row *r, int32_t wanted) {
    if (wanted == 0) wanted = puna_row_spread(r->logits, r->count, r->weighting).count;
    puna_choices c = {r->s->top, puna_row_top(r->logits, r->count, PUNA_MIN(wanted, r->count), r->s->top)};
    puna_choices_keep_from(&c, r->weighting.floor);
    puna_choices_scale(&c, r->weighting.temperature);
    return c;
}

static puna_token draw_from_row(const row *r, uint32_t attempt, double *total) {
    *total = puna_row_weigh(r->logits, r->count, r->weighting, r->s->block_weights);
    return puna_row_locate(r->logits, r->count, r->weighting, r->s->block_weights, random_unit(r->s, attempt) * *total);
}

/* When every stage has been applied to the row. */
static puna_token finish_row(row *r) {
    puna_sampler *s = r->s;
    const puna_weighting *w = &r->weighting;
    if (s->more.mirostat == 1) {
        const puna_choices sample = list_of(r, PUNA_MIROSTAT_SAMPLE);
        const int32_t kept = puna_choices_zipf_count(&sample, s->most_surprise, r->count);
        if (kept < r->count) return finish_list(s, kept > sample.count ? list_of(r, kept) : sample, s->chain.count);
    }
    if (s->more.adaptive_target >= 0 || s->more.final_logprobs) return finish_list(s, list_of(r, 0), s->chain.count);
    if (s->more.mirostat == 2)
        raise_floor(r, surprise_floor(s, w->top, w->temperature, puna_row_weigh(r->logits, r->count, *w, NULL)));
    double total;
    const puna_token token = draw_from_row(r, 0, &total);
    if (s->more.mirostat) note_surprise(s, expf((r->logits[token] - w->top) / w->temperature) / total);
    return token;
}

/* A token passes top-p if those above it fall short of it, so tokens that tie pass or fail together. */
static bool passes_top_p(const row *r, const puna_candidates *candidates, float logit) {
    if (logit >= candidates->top[candidates->count - 1].logit) return true;
    const puna_weighting above = {r->weighting.top, nextafterf(logit, INFINITY), 1};
    return puna_row_weigh(r->logits, r->count, above, NULL) < r->s->top_p * row_weight(candidates);
}

/* For a chain of top-p and then at most min-p and temperature. Finding where top-p cuts would take a sort. Drawing
 * until a token passes gives the same distribution, and each failure rules out everything below it. */
static puna_token draw_by_rejection(row r, const puna_candidates *candidates) {
    const puna_sampler *s = r.s;
    if (s->more.adaptive_target >= 0 || s->more.final_logprobs || s->more.min_keep > 1) return -1;
    for (int i = 1; i < s->chain.count; i++)
        if (s->chain.stages[i] == PUNA_STAGE_TOP_N_SIGMA || !apply_to_row(&r, s->chain.stages[i])) return -1;
    for (uint32_t attempt = 0;; attempt++) {
        double total;
        const puna_token token = draw_from_row(&r, attempt, &total);
        if (!(total > 0)) return candidates->top[0].token;
        if (passes_top_p(&r, candidates, r.logits[token])) return token;
        r.weighting.floor = nextafterf(r.logits[token], INFINITY);
    }
}

puna_token puna_sample_row(puna_sampler *s, const puna_candidates *candidates, float *logits) {
    apply_pick(&s->pick, logits);
    row r = {s, logits, s->pick.n_tokens, {candidates->top[0].logit, -INFINITY, 1}};
    const puna_token accepted = s->pick.want_log_sum ? draw_by_rejection(r, candidates) : -1;
    if (accepted >= 0) return accepted;

    int done = 0;
    while (done < s->chain.count && apply_to_row(&r, s->chain.stages[done])) done++;
    if (done == s->chain.count) return finish_row(&r);
    const puna_stage stage = s->chain.stages[done];
    double total = 0;
    if (stage == PUNA_STAGE_TOP_P) {
        /* All the tokens lighter than this do not add up to what top-p leaves out. */
        total = puna_row_weigh(logits, r.count, r.weighting, NULL);
        if (s->more.min_keep <= 1) raise_floor_to_weight(&r, (1 - s->top_p) * total / r.count);
    }
    puna_choices c = list_of(&r, stage == PUNA_STAGE_TOP_K ? s->top_k : 0);
    apply(s, stage, &c, total);
    return finish_list(s, c, done + 1);
}
