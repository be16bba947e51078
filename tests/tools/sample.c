/* Draws many tokens from one row of logits, for tests/sample.
 * Usage: sample JSON < logits.f32. Prints a line for each token drawn: an 'r' if that took the whole row, the token,
 * and with "logprobs" its log-probability and pairs of a token and its own. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "format/gguf.h"
#include "sample/logprobs.h"
#include "sample/sampler.h"

enum { MAX_HISTORY = 4096, MAX_LIST = 64 };

/* What a back end answers, by sorting. */
static void answer_pick(const puna_pick *pick, const float *logits, puna_candidates *out) {
    puna_choices all = {puna_malloc((size_t)pick->n_tokens, sizeof *all.list), 0};
    int32_t next = 0;
    for (puna_token token = 0; token < pick->n_tokens; token++) {
        float logit = logits[token];
        if (next < pick->n_adjustments && pick->adjustments[next].token == token)
            logit = puna_adjusted(logit, pick->adjustments[next++]);
        if (logit > -INFINITY && (!pick->allowed || pick->allowed[token / 32] >> token % 32 & 1))
            all.list[all.count++] = (puna_candidate){token, logit};
    }
    puna_choices_sort(&all);
    out->count = PUNA_MIN(all.count, pick->count);
    out->log_sum = pick->want_log_sum ? (float)(all.list[0].logit + log(puna_choices_total(&all))) : NAN;
    memcpy(out->top, all.list, (size_t)out->count * sizeof *all.list);
    puna_free(all.list);
}

static double number(const json_t *job, const char *key) { return json_number_value(json_object_get(job, key)); }

static double item(const json_t *list, size_t index) { return json_number_value(json_array_get(list, index)); }

static puna_request_options read_options(const json_t *job) {
    static puna_logit_bias biases[MAX_LIST];
    const json_t *pairs = json_object_get(job, "bias");
    for (size_t i = 0; i < MAX_LIST; i++) {
        const json_t *pair = json_array_get(pairs, i);
        const bool ban = json_is_null(json_array_get(pair, 1));
        biases[i] = (puna_logit_bias){(puna_token)item(pair, 0), ban ? -INFINITY : (float)item(pair, 1)};
    }
    return (puna_request_options){.seed = (uint64_t)number(job, "seed"),
                                  .temperature = (float)number(job, "temperature"),
                                  .top_k = (int32_t)number(job, "top_k"),
                                  .top_p = (float)number(job, "top_p"),
                                  .min_p = (float)number(job, "min_p"),
                                  .repeat_penalty = (float)number(job, "repeat"),
                                  .presence_penalty = (float)number(job, "presence"),
                                  .frequency_penalty = (float)number(job, "frequency"),
                                  .penalty_window = (int32_t)number(job, "window"),
                                  .ignore_eos = json_object_get(job, "banned") != NULL,
                                  .logit_bias = biases,
                                  .n_logit_bias = PUNA_MIN(json_array_size(pairs), MAX_LIST)};
}

static puna_sampling read_sampling(const json_t *job) {
    static const char *breakers[MAX_LIST];
    const json_t *list = json_object_get(job, "breakers");
    for (size_t i = 0; i < MAX_LIST; i++) breakers[i] = json_string_value(json_array_get(list, i));
    puna_sampling sampling = {.dry_multiplier = (float)number(job, "dry"),
                              .dry_base = (float)number(job, "dry_base"),
                              .dry_allowed_length = (int32_t)number(job, "dry_allowed"),
                              .dry_window = (int32_t)number(job, "dry_window"),
                              .dry_breakers = breakers,
                              .n_dry_breakers = PUNA_MIN(json_array_size(list), MAX_LIST),
                              .top_n_sigma = (float)number(job, "sigma"),
                              .typical_p = (float)number(job, "typical"),
                              .xtc_probability = (float)number(job, "xtc"),
                              .min_keep = (int32_t)number(job, "min_keep"),
                              .xtc_threshold = (float)number(job, "xtc_threshold"),
                              .dynatemp_range = (float)number(job, "range"),
                              .dynatemp_exponent = (float)number(job, "exponent"),
                              .mirostat = (int32_t)number(job, "mirostat"),
                              .mirostat_tau = (float)number(job, "tau"),
                              .mirostat_eta = (float)number(job, "eta"),
                              .adaptive_target = (float)number(job, "target"),
                              .adaptive_decay = (float)number(job, "decay"),
                              .final_logprobs = json_is_true(json_object_get(job, "final"))};
    if (puna_stage_order_parse(puna_json_str(json_object_get(job, "order")), true, &sampling.order, NULL)) abort();
    return sampling;
}

static void print_logprobs(const puna_sampler *sampler, puna_logprobs *logprobs, const float *logits,
                           puna_token token) {
    if (sampler->more.final_logprobs)
        puna_logprobs_of_choices(logprobs, sampler->drawn_from, token);
    else
        puna_logprobs_of_row(logprobs, logits, sampler->pick.n_tokens, token);
    printf(" %g", logprobs->chosen);
    for (int32_t i = 0; i < logprobs->count; i++) printf(" %d %g", logprobs->top[i].token, logprobs->top[i].logprob);
}

/* Each draw is at the next position, with the penalties of the first. */
static void draw_many(puna_sampler *sampler, const puna_buf *bytes, const json_t *job) {
    const float *logits = (const float *)bytes->data;
    puna_candidates candidates;
    answer_pick(&sampler->pick, logits, &candidates);
    puna_logprobs logprobs;
    float *row = puna_malloc(bytes->length, 1);
    if (!puna_logprobs_init(&logprobs, (int32_t)number(job, "logprobs")) || !row) abort();
    for (int i = 0; i < (int)number(job, "draws"); i++, sampler->position++) {
        puna_token token = puna_sample_candidates(sampler, &candidates);
        if (token < 0) {
            putchar('r');
            token = puna_sample_row(sampler, &candidates, memcpy(row, logits, bytes->length));
        }
        printf("%d", token);
        if (logprobs.wanted) print_logprobs(sampler, &logprobs, logits, token);
        putchar('\n');
    }
    puna_logprobs_free(&logprobs);
    puna_free(row);
}

static void run(const json_t *job, const puna_tokenizer *tokenizer, const puna_buf *logits) {
    const puna_request_options options = read_options(job);
    const puna_sampling sampling = read_sampling(job);
    const puna_token banned = (puna_token)number(job, "banned");
    const puna_vocabulary vocabulary = {
        .n_tokens = (int32_t)number(job, "n_tokens"), .stops = &banned, .n_stops = 1, .tokenizer = tokenizer};
    const json_t *history = json_object_get(job, "history"), *mask = json_object_get(job, "mask");
    const int32_t length = (int32_t)PUNA_MIN(json_array_size(history), MAX_HISTORY);
    puna_sampler sampler;
    if (!puna_sampler_init(&sampler, &options, &sampling, &vocabulary, length)) abort();
    puna_token tokens[MAX_HISTORY];
    for (int32_t i = 0; i < length; i++) tokens[i] = (puna_token)item(history, (size_t)i);
    for (int32_t count = length / 2; count <= length; count++) puna_sampler_prepare(&sampler, tokens, count);
    uint32_t allowed[MAX_LIST];
    for (size_t i = 0; i < MAX_LIST; i++) allowed[i] = (uint32_t)item(mask, i);
    if (mask) sampler.pick.allowed = allowed;
    draw_many(&sampler, logits, job);
    puna_sampler_free(&sampler);
}

int main(int argc, char **argv) {
    json_t *job = NULL;
    puna_buf logits = {0};
    if (argc != 2 || puna_json_parse(puna_str_of(argv[1]), "job", &job, NULL) != PUNA_OK ||
        puna_file_read_all("/dev/stdin", 1 << 24, &logits, NULL) != PUNA_OK)
        return 2;
    const char *path = json_string_value(json_object_get(job, "vocabulary"));
    puna_gguf *gguf = NULL;
    puna_tokenizer *tokenizer = NULL;
    if (path && (puna_gguf_open(path, &gguf, NULL) != PUNA_OK ||
                 puna_tokenizer_from_gguf(puna_gguf_metadata(gguf), &tokenizer, NULL) != PUNA_OK))
        return 2;
    run(job, tokenizer, &logits);
    puna_tokenizer_free(tokenizer);
    puna_gguf_close(gguf);
    puna_buf_free(&logits);
    json_decref(job);
    return 0;
}
