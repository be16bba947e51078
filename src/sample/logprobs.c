#include "sample/logprobs.h"

#include <math.h>

#include "base/alloc.h"
#include "sample/row.h"
#include "sample/top.h"

bool puna_logprobs_init(puna_logprobs *logprobs, int32_t wanted) {
    *logprobs = (puna_logprobs){.wanted = wanted};
    if (wanted == 0) return true;
    logprobs->top = puna_malloc((size_t)wanted, sizeof *logprobs->top);
    logprobs->scratch = puna_malloc(puna_row_top_room(wanted), sizeof *logprobs->scratch);
    return logprobs->top && logprobs->scratch;
}

void puna_logprobs_free(puna_logprobs *logprobs) {
    puna_free(logprobs->top);
    puna_free(logprobs->scratch);
}

/* The comparison keeps an infinite logit from giving NaN. */
static float logprob_of(float logit, float top, double total) {
    return (float)((logit == top ? 0 : logit - top) - log(total));
}

static void fill(puna_logprobs *logprobs, puna_choices best, double total, float chosen_logit) {
    logprobs->count = PUNA_MIN(best.count, logprobs->wanted);
    for (int32_t i = 0; i < logprobs->count; i++)
        logprobs->top[i] =
            (puna_logprob){best.list[i].token, logprob_of(best.list[i].logit, best.list[0].logit, total)};
    logprobs->chosen = logprob_of(chosen_logit, best.list[0].logit, total);
}

void puna_logprobs_of_row(puna_logprobs *logprobs, const float *logits, int32_t count, puna_token chosen) {
    const puna_choices best = {logprobs->scratch, puna_row_top(logits, count, logprobs->wanted, logprobs->scratch)};
    const float top = best.list[0].logit;
    const double total = isinf(top) ? 1 : puna_row_weigh(logits, count, (puna_weighting){top, -INFINITY, 1}, NULL);
    fill(logprobs, best, total, logits[chosen]);
}

void puna_logprobs_of_choices(puna_logprobs *logprobs, puna_choices choices, puna_token chosen) {
    puna_choices_sort(&choices);
    int32_t index = 0;
    while (choices.list[index].token != chosen) index++;
    fill(logprobs, choices, puna_choices_total(&choices), choices.list[index].logit);
}
