#include "sample/choices.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

static float gap(const puna_choices *c, int32_t index) { return c->list[index].logit - c->list[0].logit; }

double puna_choices_weight(const puna_choices *c, int32_t index) { return expf(gap(c, index)); }

double puna_choices_total(const puna_choices *c) {
    double total = 0;
    for (int32_t i = 0; i < c->count; i++) total += puna_choices_weight(c, i);
    return total;
}

/* The mean of `gap`, by probability. The entropy is the logarithm of the total, less this. */
static double mean_gap(const puna_choices *c, double total) {
    double sum = 0;
    for (int32_t i = 0; i < c->count; i++) sum += puna_choices_weight(c, i) * fmaxf(gap(c, i), -FLT_MAX);
    return sum / total;
}

static int best_first(const void *left, const void *right) {
    const puna_candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->token - b->token;
}

void puna_choices_sort(puna_choices *c) { qsort(c->list, (size_t)c->count, sizeof *c->list, best_first); }

static float clamped(float logit) { return fminf(fmaxf(logit, -FLT_MAX), FLT_MAX); }

static int by_token_id(const void *token, const void *adjustment) {
    return *(const puna_token *)token - ((const puna_adjustment *)adjustment)->token;
}

void puna_choices_adjust(puna_choices *c, const puna_adjustment *by_token, int32_t count) {
    if (count == 0) return;
    for (puna_candidate *choice = c->list; choice < c->list + c->count; choice++) {
        const puna_adjustment *change = bsearch(&choice->token, by_token, (size_t)count, sizeof *change, by_token_id);
        if (change) choice->logit = clamped(puna_adjusted(choice->logit, *change));
    }
    puna_choices_sort(c);
}

void puna_choices_keep_from(puna_choices *c, float floor) {
    while (c->count > 1 && c->list[c->count - 1].logit < floor) c->count--;
}

void puna_choices_keep_weight(puna_choices *c, double enough) {
    int32_t kept = 1;
    for (double sum = 1; kept < c->count && sum < enough; kept++) sum += puna_choices_weight(c, kept);
    c->count = kept;
}

void puna_choices_keep_within(puna_choices *c, float deviations) {
    double mean = 0, variance = 0;
    for (int32_t i = 0; i < c->count; i++) mean += (double)c->list[i].logit / c->count;
    for (int32_t i = 0; i < c->count; i++) variance += pow(c->list[i].logit - mean, 2) / c->count;
    puna_choices_keep_from(c, c->list[0].logit - deviations * (float)sqrt(variance));
}

/* The choices whose surprise is nearest the entropy lie side by side, so the kept ones grow from there. */
void puna_choices_keep_typical(puna_choices *c, float share, int32_t least) {
    const double total = puna_choices_total(c), typical = mean_gap(c, total);
    int32_t first = 0;
    while (first < c->count && gap(c, first) > typical) first++;
    int32_t end = first;
    for (double sum = 0; (sum <= share * total || end - first < least) && end - first < c->count;) {
        const bool up = end == c->count || (first > 0 && gap(c, first - 1) - typical <= typical - gap(c, end));
        sum += puna_choices_weight(c, up ? --first : end++);
    }
    *c = (puna_choices){c->list + first, end - first};
}

void puna_choices_drop_likely(puna_choices *c, float threshold, int32_t least_kept) {
    const double least = threshold * puna_choices_total(c);
    int32_t last = 0;
    while (last + 1 < c->count && puna_choices_weight(c, last + 1) >= least) last++;
    if (c->count - last >= least_kept) *c = (puna_choices){c->list + last, c->count - last};
}

void puna_choices_scale(puna_choices *c, float temperature) {
    if (temperature < PUNA_MIN_TEMPERATURE) c->count = 1;
    for (int32_t i = 0; c->count > 1 && i < c->count; i++) c->list[i].logit = clamped(c->list[i].logit / temperature);
}

double puna_choices_evenness(const puna_choices *c) {
    const double total = puna_choices_total(c);
    return c->count > 1 ? (log(total) - mean_gap(c, total)) / log(c->count) : 0;
}

/* Fits Zipf's exponent to the ratios of neighbours, and solves for the count. */
int32_t puna_choices_zipf_count(const puna_choices *c, double most_surprise, int32_t n_tokens) {
    double products = 0, squares = 0;
    for (int32_t rank = 1; rank < PUNA_MIN(c->count, PUNA_MIROSTAT_SAMPLE); rank++) {
        const double step = log((rank + 1.0) / rank);
        products += step * (c->list[rank - 1].logit - c->list[rank].logit);
        squares += step * step;
    }
    const double exponent = products / squares, excess = exponent - 1;
    const double k = pow(excess * exp2(most_surprise) / (1 - pow(n_tokens, -excess)), 1 / exponent);
    return k < n_tokens ? PUNA_MAX((int32_t)k, 1) : n_tokens;
}

void puna_choices_aim(puna_choices *c, double target) {
    const double width = 0.3, sharpness = 10, total = puna_choices_total(c);
    for (int32_t i = c->count; i-- > 0;) {
        const double distance = fabs(puna_choices_weight(c, i) / total - target) / width;
        c->list[i].logit = (float)(-sharpness * distance * distance / (1 + distance));
    }
}

int32_t puna_choices_draw(const puna_choices *c, double unit) {
    double remaining = c->count > 1 ? unit * puna_choices_total(c) : 0;
    for (int32_t i = 0; i < c->count; i++)
        if ((remaining -= puna_choices_weight(c, i)) < 0) return i;
    return 0;
}
