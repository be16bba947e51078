/* Draws many tokens from one row of logits, for tests/sample.
 * Usage: sample JSON < logits.f32. Prints each token drawn, after an 'r' if that took the whole row. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"
#include "sample/sampler.h"

enum { MAX_HISTORY = 4096 };

static int best_first(const void *left, const void *right) {
    const puna_candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit < b->logit ? 1 : -1) : a->token - b->token;
}

/* What a back end answers, by sorting. */
static void answer_pick(const puna_pick *pick, const float *logits, puna_candidates *out) {
    puna_candidate *all = puna_malloc((size_t)pick->n_tokens, sizeof *all);
    int32_t count = 0, next = 0;
    for (puna_token token = 0; token < pick->n_tokens; token++) {
        float logit = logits[token];
        if (next < pick->n_adjustments && pick->adjustments[next].token == token) {
            const puna_adjustment a = pick->adjustments[next++];
            logit = (logit > 0 ? logit / a.repeat : logit * a.repeat) + a.bias;
        }
        if (logit > -INFINITY) all[count++] = (puna_candidate){token, logit};
    }
    qsort(all, (size_t)count, sizeof *all, best_first);
    double sum = 0;
    for (int32_t i = 0; i < count; i++) sum += exp((double)all[i].logit - all[0].logit);
    out->count = PUNA_MIN(count, pick->count);
    out->log_sum = pick->want_log_sum ? (float)(all[0].logit + log(sum)) : NAN;
    memcpy(out->top, all, (size_t)out->count * sizeof *all);
    puna_free(all);
}

static double number(const json_t *job, const char *key) { return json_number_value(json_object_get(job, key)); }

static puna_request_options read_options(const json_t *job) {
    return (puna_request_options){.seed = (uint64_t)number(job, "seed"),
                                  .temperature = (float)number(job, "temperature"),
                                  .top_k = (int32_t)number(job, "top_k"),
                                  .top_p = (float)number(job, "top_p"),
                                  .min_p = (float)number(job, "min_p"),
                                  .repeat_penalty = (float)number(job, "repeat"),
                                  .presence_penalty = (float)number(job, "presence"),
                                  .frequency_penalty = (float)number(job, "frequency"),
                                  .penalty_window = (int32_t)number(job, "window"),
                                  .ignore_eos = json_object_get(job, "banned") != NULL};
}

/* Each draw is at the next position, with the penalties of the first. */
static void draw_many(puna_sampler *sampler, const puna_buf *logits, int draws) {
    puna_candidates candidates;
    answer_pick(&sampler->pick, (const float *)logits->data, &candidates);
    float *row = puna_malloc(logits->length, 1);
    for (int i = 0; i < draws; i++, sampler->position++) {
        puna_token token = puna_sample_candidates(sampler, &candidates);
        if (token < 0) {
            putchar('r');
            token = puna_sample_row(sampler, &candidates, memcpy(row, logits->data, logits->length));
        }
        printf("%d\n", token);
    }
    puna_free(row);
}

int main(int argc, char **argv) {
    json_t *job = NULL;
    puna_buf logits = {0};
    if (argc != 2 || puna_json_parse(puna_str_of(argv[1]), "job", &job, NULL) != PUNA_OK ||
        puna_file_read_all("/dev/stdin", 1 << 24, &logits, NULL) != PUNA_OK)
        return 2;

    const puna_request_options options = read_options(job);
    const puna_token banned = (puna_token)number(job, "banned");
    const puna_vocabulary vocabulary = {(int32_t)number(job, "n_tokens"), &banned, 1};
    const json_t *history = json_object_get(job, "history");
    const int32_t length = (int32_t)PUNA_MIN(json_array_size(history), MAX_HISTORY);
    puna_sampler sampler;
    if (!puna_sampler_init(&sampler, &options, &vocabulary, length)) return 1;
    puna_token tokens[MAX_HISTORY];
    for (int32_t i = 0; i < length; i++) tokens[i] = (puna_token)json_integer_value(json_array_get(history, (size_t)i));
    puna_sampler_prepare(&sampler, tokens, length / 2);
    puna_sampler_prepare(&sampler, tokens, length);

    draw_many(&sampler, &logits, (int)number(job, "draws"));
    puna_sampler_free(&sampler);
    puna_buf_free(&logits);
    json_decref(job);
    return 0;
}
