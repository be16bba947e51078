/* What each sampler does to a list of tokens. None leaves the list empty or out of order. */
#pragma once

#include "graph/batch.h"

/* Best first, with finite logits. */
typedef struct {
    puna_candidate *list;
    int32_t count;
} puna_choices;

/* A lower temperature is greedy in effect, and its inverse could overflow. */
#define PUNA_MIN_TEMPERATURE 1e-10f

static inline float puna_adjusted(float logit, puna_adjustment change) {
    return (logit > 0 ? logit / change.repeat : logit * change.repeat) + change.bias;
}

/* Weights are relative to the first choice's. */
double puna_choices_weight(const puna_choices *c, int32_t index);
double puna_choices_total(const puna_choices *c);

void puna_choices_adjust(puna_choices *c, const puna_adjustment *by_token, int32_t count);
void puna_choices_keep_from(puna_choices *c, float floor);
void puna_choices_keep_weight(puna_choices *c, double enough);
void puna_choices_keep_within(puna_choices *c, float deviations);
void puna_choices_keep_typical(puna_choices *c, float share, int32_t least);
/* Drops all that are at least so probable, but the last of them. */
void puna_choices_drop_likely(puna_choices *c, float threshold, int32_t least_kept);
void puna_choices_scale(puna_choices *c, float temperature);
/* From 0 for a certain choice to 1 for even odds. */
double puna_choices_evenness(const puna_choices *c);

/* How many tokens Mirostat 1 keeps to bound the surprise, judging by the first PUNA_MIROSTAT_SAMPLE choices. */
enum { PUNA_MIROSTAT_SAMPLE = 100 };
int32_t puna_choices_zipf_count(const puna_choices *c, double most_surprise, int32_t n_tokens);

/* Adaptive-p: new logits, highest for probabilities near the target. Only this leaves the list out of order. */
void puna_choices_aim(puna_choices *c, double target);

/* The index at which the running weight passes `unit` of the total. */
int32_t puna_choices_draw(const puna_choices *c, double unit);
void puna_choices_sort(puna_choices *c);
