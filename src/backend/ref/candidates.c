/* Picks the likeliest tokens from logits. */
#include <math.h>
#include <string.h>

#include "backend/ref/ops.h"

/* Tokens arrive by rising id, so a newcomer goes behind its equals. */
static void offer(puna_candidates *best, int32_t capacity, puna_candidate newcomer) {
    if (best->count == capacity && newcomer.logit <= best->top[capacity - 1].logit) return;
    if (best->count < capacity) best->count++;
    int32_t at = best->count - 1;
    for (; at > 0 && best->top[at - 1].logit < newcomer.logit; at--) best->top[at] = best->top[at - 1];
    best->top[at] = newcomer;
}

static void pick_row(const puna_pick *pick, const float *row, float *logits, puna_candidates *best) {
    *best = (puna_candidates){0};
    if (!pick->count) return;
    memcpy(logits, row, (size_t)pick->n_tokens * sizeof *row);
    for (int32_t i = 0; i < pick->n_adjustments; i++) {
        const puna_adjustment *change = &pick->adjustments[i];
        float *logit = &logits[change->token];
        *logit = (*logit > 0 ? *logit / change->repeat : *logit * change->repeat) + change->bias;
    }
    for (puna_token t = 0; t < pick->n_tokens; t++) {
        if (isnan(logits[t]) || (pick->allowed && !(pick->allowed[t / 32] >> t % 32 & 1))) logits[t] = -INFINITY;
        if (logits[t] > -INFINITY) offer(best, pick->count, (puna_candidate){t, logits[t]});
    }
    if (!pick->want_log_sum) return;
    best->log_sum = best->count ? best->top[0].logit : -INFINITY;
    if (isinf(best->log_sum)) return;
    double sum = 0;
    for (puna_token t = 0; t < pick->n_tokens; t++) sum += exp((double)logits[t] - best->log_sum);
    best->log_sum = (float)(best->log_sum + log(sum));
}

void puna_ref_candidates(puna_ref *ref, puna_ref_operands io) {
    for (size_t t = 0; t < io.rows; t++)
        pick_row(&ref->batch->picks[t], io.in + t * io.in_width, ref->row, &ref->picked[t]);
    ref->has_picked = true;
}
