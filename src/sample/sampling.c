#include "sample/sampling.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"

static const char *const default_breakers[] = {"\n", ":", "\"", "*"};

const puna_sampling puna_sampling_defaults = {
    .order = {PUNA_STAGES,
              {PUNA_STAGE_PENALTIES, PUNA_STAGE_DRY, PUNA_STAGE_TOP_N_SIGMA, PUNA_STAGE_TOP_K, PUNA_STAGE_TYPICAL,
               PUNA_STAGE_TOP_P, PUNA_STAGE_MIN_P, PUNA_STAGE_XTC, PUNA_STAGE_TEMPERATURE}},
    .dry_base = 1.75f,
    .dry_allowed_length = 2,
    .dry_window = 64,
    .dry_breakers = default_breakers,
    .n_dry_breakers = PUNA_COUNT(default_breakers),
    .top_n_sigma = -1,
    .typical_p = 1,
    .xtc_threshold = 0.1f,
    .dynatemp_exponent = 1,
    .mirostat_tau = 5,
    .mirostat_eta = 0.1f,
    .adaptive_target = -1,
    .adaptive_decay = 0.9f,
};

static puna_status check_range(const char *name, float value, float min, float max, const char *range,
                               puna_error *err) {
    if (value >= min && value <= max) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "%s is %g, but must be %s", name, (double)value, range);
}

static puna_status check_common(const puna_request_options *o, puna_error *err) {
    PUNA_TRY(check_range("temperature", o->temperature, 0, FLT_MAX, "0 or more", err));
    PUNA_TRY(check_range("top_k", (float)o->top_k, 0, FLT_MAX, "0 (off) or more", err));
    PUNA_TRY(check_range("top_p", o->top_p, 0, 1, "from 0 to 1", err));
    PUNA_TRY(check_range("min_p", o->min_p, 0, 1, "from 0 to 1", err));
    PUNA_TRY(check_range("repeat_penalty", o->repeat_penalty, FLT_MIN, FLT_MAX, "above 0 (1 is off)", err));
    PUNA_TRY(check_range("presence_penalty", o->presence_penalty, -FLT_MAX, FLT_MAX, "finite", err));
    PUNA_TRY(check_range("frequency_penalty", o->frequency_penalty, -FLT_MAX, FLT_MAX, "finite", err));
    return check_range("penalty_window", (float)o->penalty_window, -1, FLT_MAX, "-1 (all) or more", err);
}

static puna_status check_rarer(const puna_sampling *s, puna_error *err) {
    PUNA_TRY(check_range("dry_multiplier", s->dry_multiplier, 0, FLT_MAX, "0 (off) or more", err));
    PUNA_TRY(check_range("dry_base", s->dry_base, 1, FLT_MAX, "1 or more", err));
    PUNA_TRY(check_range("dry_allowed_length", (float)s->dry_allowed_length, 0, FLT_MAX, "0 or more", err));
    PUNA_TRY(check_range("dry_penalty_last_n", (float)s->dry_window, -1, FLT_MAX, "-1 (all) or more", err));
    PUNA_TRY(check_range("the number of DRY breakers", (float)s->n_dry_breakers, 0, PUNA_MAX_DRY_BREAKERS,
                         "256 at most", err));
    PUNA_TRY(check_range("top_n_sigma", s->top_n_sigma, -FLT_MAX, FLT_MAX, "finite", err));
    PUNA_TRY(check_range("typical_p", s->typical_p, 0, 1, "from 0 to 1", err));
    PUNA_TRY(check_range("min_keep", (float)s->min_keep, 0, FLT_MAX, "0 or more", err));
    PUNA_TRY(check_range("xtc_probability", s->xtc_probability, 0, 1, "from 0 to 1", err));
    PUNA_TRY(check_range("xtc_threshold", s->xtc_threshold, 0, 1, "from 0 to 1", err));
    PUNA_TRY(check_range("dynatemp_range", s->dynatemp_range, 0, FLT_MAX, "0 (off) or more", err));
    PUNA_TRY(check_range("dynatemp_exponent", s->dynatemp_exponent, 0, FLT_MAX, "0 or more", err));
    PUNA_TRY(check_range("mirostat", (float)s->mirostat, 0, 2, "0 (off), 1 or 2", err));
    PUNA_TRY(check_range("mirostat_tau", s->mirostat_tau, 0, FLT_MAX, "0 or more", err));
    PUNA_TRY(check_range("mirostat_eta", s->mirostat_eta, 0, FLT_MAX, "0 or more", err));
    PUNA_TRY(check_range("adaptive_target", s->adaptive_target, -FLT_MAX, 1, "1 at most (below 0 is off)", err));
    return check_range("adaptive_decay", s->adaptive_decay, 0, 0.99f, "from 0 to 0.99", err);
}

puna_status puna_sampling_check(const puna_request_options *options, const puna_sampling *sampling, puna_error *err) {
    PUNA_TRY(check_common(options, err));
    PUNA_TRY(check_range("n_logprobs", (float)options->n_logprobs, 0, PUNA_MAX_LOGPROBS, "from 0 (off) to 1024", err));
    if (options->n_logit_bias > 0 && !options->logit_bias)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "logit_bias is NULL, but n_logit_bias is not zero");
    for (size_t i = 0; i < options->n_logit_bias; i++)
        PUNA_TRY(check_range("a logit bias", options->logit_bias[i].bias, -INFINITY, INFINITY, "a number", err));
    return check_rarer(sampling, err);
}

/* ---- Order ---- */

/* Adaptive-p makes the draw, so it is last wherever it is listed. */
enum { ALWAYS_LAST = PUNA_STAGES };

static const struct {
    const char *name; /* without _ and - */
    char letter;
    int stage;
} names[] = {
    {"penalties", 'e', PUNA_STAGE_PENALTIES},
    {"dry", 'd', PUNA_STAGE_DRY},
    {"topnsigma", 's', PUNA_STAGE_TOP_N_SIGMA},
    {"topk", 'k', PUNA_STAGE_TOP_K},
    {"typp", 'y', PUNA_STAGE_TYPICAL},
    {"typ", 'y', PUNA_STAGE_TYPICAL},
    {"typical", 'y', PUNA_STAGE_TYPICAL},
    {"typicalp", 'y', PUNA_STAGE_TYPICAL},
    {"topp", 'p', PUNA_STAGE_TOP_P},
    {"nucleus", 'p', PUNA_STAGE_TOP_P},
    {"minp", 'm', PUNA_STAGE_MIN_P},
    {"xtc", 'x', PUNA_STAGE_XTC},
    {"temperature", 't', PUNA_STAGE_TEMPERATURE},
    {"temp", 't', PUNA_STAGE_TEMPERATURE},
    {"adaptivep", 'a', ALWAYS_LAST},
};

static puna_status add_stage(puna_str given, bool letters, puna_stage_order *order, puna_error *err) {
    char bare[16];
    puna_str name = {bare, 0};
    for (size_t i = 0; i < given.length && name.length < sizeof bare; i++)
        if (!strchr("_- ", given.data[i])) bare[name.length++] = given.data[i];
    if (name.length == 0) return PUNA_OK;
    for (size_t i = 0; i < PUNA_COUNT(names); i++) {
        if (letters ? bare[0] != names[i].letter : !puna_str_is_nocase(name, names[i].name)) continue;
        for (int n = 0; n < order->count; n++)
            if ((int)order->stages[n] == names[i].stage)
                return puna_fail(err, PUNA_ERR_ARGUMENT, "sampler '%.*s' is listed twice", PUNA_STR_ARG(given));
        if (names[i].stage != ALWAYS_LAST) order->stages[order->count++] = (puna_stage)names[i].stage;
        return PUNA_OK;
    }
    return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown sampler '%.*s'; choose from %s", PUNA_STR_ARG(given),
                     letters ? "the letters edskypmxta"
                             : "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature;adaptive_p");
}

puna_status puna_stage_order_parse(puna_str text, bool letters, puna_stage_order *out, puna_error *err) {
    puna_stage_order order = {0};
    for (size_t start = 0, end; start < text.length; start = end + !letters) {
        end = start + letters;
        while (!letters && end < text.length && text.data[end] != ';' && text.data[end] != ',') end++;
        PUNA_TRY(add_stage((puna_str){text.data + start, end - start}, letters, &order, err));
    }
    *out = order;
    return PUNA_OK;
}
