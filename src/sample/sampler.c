/* Works out which samplers a request needs, and what to ask of the back end. */
#include "sample/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/system.h"
#include "sample/random.h"
#include "sample/row.h"
#include "sample/top.h"

static bool has_effect(const puna_sampler *s, puna_stage stage) {
    if (stage == PUNA_STAGE_PENALTIES) return s->penalties.window > 0;
    if (stage == PUNA_STAGE_DRY) return s->dry.window > 0;
    if (s->more.mirostat) return false;
    switch (stage) {
    case PUNA_STAGE_TOP_N_SIGMA: return s->more.top_n_sigma > 0;
    case PUNA_STAGE_TOP_K: return s->top_k > 0 && s->top_k < s->pick.n_tokens;
    case PUNA_STAGE_TYPICAL: return s->more.typical_p < 1;
    case PUNA_STAGE_TOP_P: return s->top_p < 1;
    case PUNA_STAGE_MIN_P: return s->min_p > 0;
    case PUNA_STAGE_XTC: return s->more.xtc_probability > 0 && s->more.xtc_threshold <= 0.5f;
    default: return s->temperature != 1 || s->more.dynatemp_range > 0;
    }
}

/* Whether the chain comes to a temperature of zero with the likeliest token still first. */
static bool is_greedy(const puna_sampler *s) {
    for (int i = 0; i < s->chain.count; i++) {
        const puna_stage stage = s->chain.stages[i];
        if (stage == PUNA_STAGE_TEMPERATURE) return s->temperature + s->more.dynatemp_range < PUNA_MIN_TEMPERATURE;
        if (stage <= PUNA_STAGE_DRY || stage == PUNA_STAGE_TYPICAL || stage == PUNA_STAGE_XTC) break;
    }
    return false;
}

static void plan_chain(puna_sampler *s) {
    if (s->more.mirostat) {
        s->more.dynatemp_range = 0;
        s->more.adaptive_target = -1;
    }
    for (int i = 0; i < s->more.order.count; i++) {
        const puna_stage stage = s->more.order.stages[i];
        if (!has_effect(s, stage)) continue;
        if (s->chain.count == 0 && stage <= PUNA_STAGE_DRY)
            *(stage == PUNA_STAGE_DRY ? &s->early_dry : &s->early_penalties) = true;
        else
            s->chain.stages[s->chain.count++] = stage;
    }
    if (s->more.mirostat) s->chain.stages[s->chain.count++] = PUNA_STAGE_TEMPERATURE;
    if (!is_greedy(s)) return;
    s->chain = (puna_stage_order){1, {PUNA_STAGE_TOP_K}};
    s->top_k = 1;
}

/* Returns whether the candidates always suffice. */
static bool plan_pick(puna_sampler *s) {
    const puna_stage first = s->chain.count > 0 ? s->chain.stages[0] : PUNA_STAGES;
    const bool short_top_k = first == PUNA_STAGE_TOP_K && s->top_k <= PUNA_MAX_CANDIDATES;
    bool may_settle = s->pick.want_log_sum = first == PUNA_STAGE_TOP_P;
    for (int i = 0; i < PUNA_MIN(s->chain.count, 2); i++)
        may_settle |= s->chain.stages[i] == PUNA_STAGE_MIN_P && first != PUNA_STAGE_TOP_N_SIGMA;
    s->pick.count = short_top_k ? s->top_k : may_settle ? PUNA_MAX_CANDIDATES : 1;
    return short_top_k;
}

static int by_token(const void *left, const void *right) {
    return ((const puna_adjustment *)left)->token - ((const puna_adjustment *)right)->token;
}

/* A ban beats any other bias. */
static void combine(puna_adjustment *into, puna_adjustment other) {
    into->repeat *= other.repeat;
    into->bias = fminf(into->bias, other.bias) == -INFINITY ? -INFINITY : into->bias + other.bias;
}

static bool gather_biases(puna_sampler *s, const puna_request_options *options, const puna_vocabulary *vocabulary) {
    const size_t n_stops = options->ignore_eos ? vocabulary->n_stops : 0;
    const size_t count = n_stops + vocabulary->n_suppressed + options->n_logit_bias;
    if (!(s->biases = puna_malloc(count, sizeof *s->biases))) return false;
    puna_adjustment *next = s->biases;
    for (size_t i = 0; i < n_stops; i++) *next++ = (puna_adjustment){vocabulary->stops[i], 1, -INFINITY};
    for (size_t i = 0; i < vocabulary->n_suppressed; i++)
        *next++ = (puna_adjustment){vocabulary->suppressed[i], 1, -INFINITY};
    for (size_t i = 0; i < options->n_logit_bias; i++)
        *next++ = (puna_adjustment){options->logit_bias[i].token, 1, options->logit_bias[i].bias};
    qsort(s->biases, count, sizeof *s->biases, by_token);
    for (size_t i = 0; i < count && s->biases[i].token < vocabulary->n_tokens; i++) {
        if (s->n_biases > 0 && s->biases[s->n_biases - 1].token == s->biases[i].token)
            combine(&s->biases[s->n_biases - 1], s->biases[i]);
        else
            s->biases[s->n_biases++] = s->biases[i];
    }
    return true;
}

bool puna_sampler_init(puna_sampler *sampler, const puna_request_options *options, const puna_sampling *sampling,
                       const puna_vocabulary *vocabulary, int32_t capacity) {
    const int32_t n_tokens = vocabulary->n_tokens;
    *sampler = (puna_sampler){
        .key = puna_random_bits(options->seed == PUNA_RANDOM_SEED ? puna_random_seed() : options->seed, 0),
        .temperature = options->temperature,
        .top_p = options->top_p,
        .min_p = options->min_p,
        .top_k = options->top_k,
        .more = *sampling,
        .most_surprise = 2.0 * sampling->mirostat_tau,
        .recent_probability = sampling->adaptive_target,
        .pick.n_tokens = n_tokens,
    };
    sampler->more.dry_breakers = NULL;
    if (!puna_penalties_init(&sampler->penalties, options, n_tokens, capacity) ||
        !puna_dry_init(&sampler->dry, sampling, vocabulary->tokenizer, n_tokens, capacity) ||
        !gather_biases(sampler, options, vocabulary))
        return false;
    const int32_t recent = PUNA_MIN(PUNA_MAX(sampler->penalties.window, sampler->dry.window), capacity);
    sampler->pick.adjustments = sampler->merged =
        puna_malloc((size_t)sampler->n_biases + (size_t)recent, sizeof *sampler->merged);
    plan_chain(sampler);
    if (plan_pick(sampler)) return sampler->merged;

    const bool top_k_first = sampler->chain.count > 0 && sampler->chain.stages[0] == PUNA_STAGE_TOP_K;
    sampler->top = puna_malloc(puna_row_top_room(top_k_first ? sampler->top_k : n_tokens), sizeof *sampler->top);
    sampler->block_weights = puna_malloc((size_t)PUNA_CEIL_DIV(n_tokens, PUNA_ROW_BLOCK), sizeof(float));
    return sampler->merged && sampler->top && sampler->block_weights;
}

void puna_sampler_free(puna_sampler *sampler) {
    puna_penalties_free(&sampler->penalties);
    puna_dry_free(&sampler->dry);
    puna_free(sampler->biases);
    puna_free(sampler->merged);
    puna_free(sampler->top);
    puna_free(sampler->block_weights);
}

static void merge_adjustments(puna_sampler *s) {
    struct {
        const puna_adjustment *next;
        int32_t left;
    } lists[] = {{s->biases, s->n_biases},
                 {s->penalties.adjustments, s->early_penalties ? s->penalties.count : 0},
                 {s->dry.adjustments, s->early_dry ? s->dry.count : 0}};
    int32_t count = 0;
    for (;;) {
        int lowest = -1;
        for (int i = 0; i < (int)PUNA_COUNT(lists); i++)
            if (lists[i].left > 0 && (lowest < 0 || lists[i].next->token < lists[lowest].next->token)) lowest = i;
        if (lowest < 0) break;
        const puna_adjustment next = *lists[lowest].next++;
        lists[lowest].left--;
        if (count > 0 && s->merged[count - 1].token == next.token)
            combine(&s->merged[count - 1], next);
        else
            s->merged[count++] = next;
    }
    s->pick.n_adjustments = count;
}

void puna_sampler_prepare(puna_sampler *sampler, const puna_token *tokens, int32_t count) {
    puna_penalties_update(&sampler->penalties, tokens, count);
    puna_dry_update(&sampler->dry, tokens, count);
    merge_adjustments(sampler);
    sampler->position = count;
}
