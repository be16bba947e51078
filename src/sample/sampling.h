/* The sampling settings that the public request options leave out, and the order of the samplers. */
#pragma once

#include "base/str.h"

/* In their default order. */
typedef enum {
    PUNA_STAGE_PENALTIES,
    PUNA_STAGE_DRY,
    PUNA_STAGE_TOP_N_SIGMA,
    PUNA_STAGE_TOP_K,
    PUNA_STAGE_TYPICAL,
    PUNA_STAGE_TOP_P,
    PUNA_STAGE_MIN_P,
    PUNA_STAGE_XTC,
    PUNA_STAGE_TEMPERATURE,
    PUNA_STAGES
} puna_stage;

typedef struct {
    int count;
    puna_stage stages[PUNA_STAGES];
} puna_stage_order;

enum { PUNA_MAX_DRY_BREAKERS = 256, PUNA_MAX_LOGPROBS = 1024 };

typedef struct {
    puna_stage_order order; /* a stage that is left out is off */
    float dry_multiplier, dry_base;
    int32_t dry_allowed_length, dry_window; /* window -1: all */
    const char *const *dry_breakers;
    size_t n_dry_breakers;
    float top_n_sigma; /* 0 or less: off */
    float typical_p;
    int32_t min_keep; /* typical sampling, top-p, min-p and XTC leave at least so many tokens */
    float xtc_probability, xtc_threshold;
    float dynatemp_range, dynatemp_exponent;
    int32_t mirostat; /* its version; 0: off */
    float mirostat_tau, mirostat_eta;
    float adaptive_target, adaptive_decay; /* a negative target: off */
    bool final_logprobs;                   /* report the distribution that was drawn from, not the model's */
} puna_sampling;

/* All of these samplers are off. */
extern const puna_sampling puna_sampling_defaults;

/* Names the first setting that is out of range. */
puna_status puna_sampling_check(const puna_request_options *options, const puna_sampling *sampling, puna_error *err);

/* Reads names with semicolons or commas between, as in "top_k;temperature"; or else `letters`, as in "kt". */
puna_status puna_stage_order_parse(puna_str text, bool letters, puna_stage_order *out, puna_error *err);
