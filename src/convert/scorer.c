#include "convert/scorer.h"

#include <math.h>
#include <string.h>

#include "convert/tasks.h"

enum { ROWS_AT_ONCE = 64 };

/* Rows clip what is less likely than e^-16, so as in llama.cpp it is left out. */
static void compare(const puna_base_row *base, const float *logits, size_t count, float log_sum, puna_token next,
                    size_t top, puna_token_score *score) {
    const float least_counted = -16;
    double divergence = 0;
    size_t base_top = 0;
    for (size_t i = 0; i < count; i++) {
        const float log_p = base->least + base->step * (float)base->levels[i];
        if (log_p > least_counted) divergence += expf(log_p) * (log_p - (logits[i] - log_sum));
        if (base->levels[i] > base->levels[base_top]) base_top = i;
    }
    score->base_surprise = -(base->least + base->step * (float)base->levels[next]);
    score->divergence = (float)divergence;
    score->has_same_top = top == base_top;
}

static puna_status score_row(void *user, size_t row, int thread, puna_error *err) {
    const puna_scorer *s = user;
    const size_t count = s->model->network->vocab_size, index = s->n_scores + row;
    const float *logits = s->logits + row * count;
    size_t top = 0;
    for (size_t i = 1; i < count; i++)
        if (logits[i] > logits[top]) top = i;
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += expf(logits[i] - logits[top]);
    if (!isfinite(sum))
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "the logits in chunk %zu are NaN or infinite; the model's weights are probably damaged",
                         index / puna_corpus_scored(s->corpus) + 1);
    const float log_sum = logits[top] + (float)log(sum);
    s->scores[index].surprise = log_sum - logits[s->next[row]];

    puna_base_row *base = (puna_base_row *)(s->base_rows + (size_t)thread * puna_base_row_bytes(count));
    if (s->saved) {
        puna_base_row_fill(base, logits, count, logits[top], log_sum);
        return puna_base_logits_put(s->saved, index, base, err);
    }
    if (!s->compared) return PUNA_OK;
    PUNA_TRY(puna_base_logits_get(s->compared, index, base, err));
    compare(base, logits, count, log_sum, s->next[row], top, &s->scores[index]);
    return PUNA_OK;
}

static puna_status score_waiting(puna_scorer *s, puna_error *err) {
    PUNA_TRY(puna_run_tasks(s->pool, s->n_waiting, score_row, s, err));
    s->n_scores += s->n_waiting;
    s->n_waiting = 0;
    return PUNA_OK;
}

static puna_status take_row(void *user, const float *logits, puna_token next, puna_error *err) {
    puna_scorer *s = user;
    const size_t count = s->model->network->vocab_size;
    memcpy(s->logits + s->n_waiting * count, logits, count * sizeof *logits);
    s->next[s->n_waiting++] = next;
    return s->n_waiting == ROWS_AT_ONCE ? score_waiting(s, err) : PUNA_OK;
}

puna_status puna_scorer_run(puna_scorer *s, int32_t chunk, puna_error *err) {
    if (chunk == 0) {
        const size_t count = s->model->network->vocab_size;
        s->scores = puna_calloc((size_t)s->corpus->n_chunks * puna_corpus_scored(s->corpus), sizeof *s->scores);
        s->logits = puna_malloc(ROWS_AT_ONCE, count * sizeof *s->logits);
        s->next = puna_malloc(ROWS_AT_ONCE, sizeof *s->next);
        s->base_rows = puna_malloc((size_t)puna_pool_threads(s->pool), puna_base_row_bytes(count));
    }
    if (!s->scores || !s->logits || !s->next || !s->base_rows) return puna_fail_memory(err);
    PUNA_TRY(puna_corpus_run(s->corpus, chunk, s->model, s->engine, (puna_logit_sink){take_row, s, s->runs_every_token},
                             err));
    return score_waiting(s, err);
}

void puna_scorer_free(puna_scorer *s) {
    puna_free(s->scores);
    puna_free(s->logits);
    puna_free(s->next);
    puna_free(s->base_rows);
}
