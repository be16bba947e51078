#include "sample/sampler.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/system.h"
#include "sample/random.h"
#include "sample/row.h"
#include "sample/top.h"

/* A lower temperature is greedy in effect, and its inverse could overflow. */
#define MIN_TEMPERATURE 1e-10f

static puna_status check_range(const char *name, float value, float min, float max, const char *range,
                               puna_error *err) {
    if (value >= min && value <= max) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "%s is %g, but must be %s", name, (double)value, range);
}

puna_status puna_sampler_check(const puna_request_options *o, puna_error *err) {
    PUNA_TRY(check_range("temperature", o->temperature, 0, FLT_MAX, "0 or more", err));
    PUNA_TRY(check_range("top_k", (float)o->top_k, 0, FLT_MAX, "0 (off) or more", err));
    PUNA_TRY(check_range("top_p", o->top_p, 0, 1, "from 0 to 1", err));
    PUNA_TRY(check_range("min_p", o->min_p, 0, 1, "from 0 to 1", err));
    PUNA_TRY(check_range("repeat_penalty", o->repeat_penalty, FLT_MIN, FLT_MAX, "above 0 (1 is off)", err));
    PUNA_TRY(check_range("presence_penalty", o->presence_penalty, -FLT_MAX, FLT_MAX, "finite", err));
    PUNA_TRY(check_range("frequency_penalty", o->frequency_penalty, -FLT_MAX, FLT_MAX, "finite", err));
    return check_range("penalty_window", (float)o->penalty_window, -1, FLT_MAX, "-1 (all) or more", err);
}

static bool has_short_top_k(const puna_sampler *s) { return s->top_k > 0 && s->top_k <= PUNA_MAX_CANDIDATES; }

/* Top-p measures against all that top-k kept, and the back end can only sum over the whole row. */
static bool uses_log_sum(const puna_sampler *s) { return s->top_k == 0 && s->top_p < 1; }

static int32_t candidates_wanted(const puna_sampler *s) {
    if (has_short_top_k(s)) return s->top_k;
    const bool may_settle = uses_log_sum(s) || (s->top_p >= 1 && s->min_p > 0);
    return may_settle ? PUNA_MAX_CANDIDATES : 1;
}

bool puna_sampler_init(puna_sampler *sampler, const puna_request_options *options, const puna_vocabulary *vocabulary,
                       int32_t capacity) {
    const int32_t n_tokens = vocabulary->n_tokens;
    *sampler = (puna_sampler){
        .key = puna_random_bits(options->seed == PUNA_RANDOM_SEED ? puna_random_seed() : options->seed, 0),
        .temperature = options->temperature,
        .top_p = options->top_p,
        .min_p = options->min_p,
        .top_k = options->top_k < n_tokens ? options->top_k : 0,
    };
    if (options->temperature < MIN_TEMPERATURE) sampler->top_k = 1;
    if (!puna_penalties_init(&sampler->penalties, options, vocabulary, capacity)) return false;
    sampler->pick = (puna_pick){.count = candidates_wanted(sampler),
                                .n_tokens = n_tokens,
                                .adjustments = sampler->penalties.adjustments,
                                .want_log_sum = uses_log_sum(sampler)};
    if (has_short_top_k(sampler)) return true;
    sampler->top = puna_malloc(puna_row_top_room(sampler->top_k), sizeof *sampler->top);
    sampler->block_weights = puna_malloc((size_t)PUNA_CEIL_DIV(n_tokens, PUNA_ROW_BLOCK), sizeof(float));
    return sampler->top && sampler->block_weights;
}

void puna_sampler_free(puna_sampler *sampler) {
    puna_penalties_free(&sampler->penalties);
    puna_free(sampler->top);
    puna_free(sampler->block_weights);
}

void puna_sampler_prepare(puna_sampler *sampler, const puna_token *tokens, int32_t count) {
    puna_penalties_update(&sampler->penalties, tokens, count);
    sampler->pick.n_adjustments = sampler->penalties.count;
    sampler->position = count;
}

static double random_unit(const puna_sampler *s, uint32_t attempt) {
    return puna_random_unit(s->key, (uint64_t)attempt << 32 | (uint32_t)s->position);
}

static float min_p_floor(const puna_sampler *s, float top_logit) {
    return s->min_p > 0 ? top_logit + logf(s->min_p) : -INFINITY;
}

/* ---- From a list of the best tokens, best first ---- */

static double weight_of(const puna_candidate *top, int32_t i, float temperature) {
    return expf((top[i].logit - top[0].logit) / temperature);
}

static double weigh(const puna_candidate *top, int32_t count, float temperature) {
    double total = 0;
    for (int32_t i = 0; i < count; i++) total += weight_of(top, i, temperature);
    return total;
}

/* How many pass top-p and min-p. `total` is the weight of all that top-k kept, at temperature one. */
static int32_t count_kept(const puna_sampler *s, const puna_candidate *top, int32_t count, double total) {
    const double enough = s->top_p < 1 ? s->top_p * total : INFINITY;
    const float floor = min_p_floor(s, top[0].logit);
    int32_t kept = 1;
    for (double sum = 1; kept < count && sum < enough && top[kept].logit >= floor; kept++)
        sum += weight_of(top, kept, 1);
    return kept;
}

static puna_token draw(const puna_sampler *s, const puna_candidate *top, int32_t count) {
    if (count == 1) return top[0].token;
    double remaining = random_unit(s, 0) * weigh(top, count, s->temperature);
    for (int32_t i = 0; i < count; i++) {
        remaining -= weight_of(top, i, s->temperature);
        if (remaining < 0) return top[i].token;
    }
    return top[0].token;
}

/* `top` is all that top-k keeps. */
static puna_token sample_list(const puna_sampler *s, const puna_candidate *top, int32_t count) {
    return draw(s, top, count_kept(s, top, count, weigh(top, count, 1)));
}

static double row_weight(const puna_candidates *c) { return exp((double)c->log_sum - c->top[0].logit); }

puna_token puna_sample_candidates(const puna_sampler *sampler, const puna_candidates *candidates) {
    const puna_candidate *top = candidates->top;
    const int32_t count = candidates->count;
    if (isinf(top[0].logit)) return top[0].token;
    if (has_short_top_k(sampler) || count < sampler->pick.count) return sample_list(sampler, top, count);
    const int32_t kept = count_kept(sampler, top, count, uses_log_sum(sampler) ? row_weight(candidates) : INFINITY);
    return kept < count ? draw(sampler, top, kept) : -1;
}

/* ---- From the whole row ---- */

/* A token passes top-p if those above it fall short of it, so tokens that tie pass or fail together. */
static bool passes_top_p(const puna_sampler *s, const puna_candidates *candidates, const float *logits, float logit) {
    if (s->top_p >= 1 || logit >= candidates->top[candidates->count - 1].logit) return true;
    const puna_weighting above = {candidates->top[0].logit, nextafterf(logit, INFINITY), 1};
    return puna_row_weigh(logits, s->pick.n_tokens, above, NULL) < s->top_p * row_weight(candidates);
}

/* Finding where top-p cuts would take a sort. Drawing until a token passes gives the same distribution, and each
 * failure rules out everything below it. */
static puna_token sample_by_rejection(const puna_sampler *s, const puna_candidates *candidates, const float *logits) {
    const float top = candidates->top[0].logit;
    puna_weighting weighting = {top, min_p_floor(s, top), s->temperature};
    for (uint32_t attempt = 0;; attempt++) {
        const double total = puna_row_weigh(logits, s->pick.n_tokens, weighting, s->block_weights);
        if (!(total > 0)) return candidates->top[0].token;
        const puna_token token =
            puna_row_locate(logits, s->pick.n_tokens, weighting, s->block_weights, random_unit(s, attempt) * total);
        if (passes_top_p(s, candidates, logits, logits[token])) return token;
        weighting.floor = nextafterf(logits[token], INFINITY);
    }
}

puna_token puna_sample_row(const puna_sampler *sampler, const puna_candidates *candidates, float *logits) {
    const puna_pick *pick = &sampler->pick;
    for (int32_t i = 0; i < pick->n_adjustments; i++) {
        const puna_adjustment a = pick->adjustments[i];
        logits[a.token] = (logits[a.token] > 0 ? logits[a.token] / a.repeat : logits[a.token] * a.repeat) + a.bias;
    }
    if (sampler->top_k == 0) return sample_by_rejection(sampler, candidates, logits);
    return sample_list(sampler, sampler->top, puna_row_top(logits, pick->n_tokens, sampler->top_k, sampler->top));
}
