/* adapted MODEL DEVICE QUANT NEW_TOKENS ADAPTER,... TOKEN,... SCALE,......
 * Runs the prompt once for each list of scales, all at the same time; "-" gives none. Writes each request's F32 logits
 * as `logits` does. QUANT may be "-". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum { MOST = 256, FIRST_REQUEST_ARGUMENT = 7 };

static void print_warning(void *user, puna_log_level level, const char *line) {
    (void)user;
    if (level == PUNA_LOG_WARNING) fprintf(stderr, "warning: %s\n", line);
}

static size_t split(char *list, char *items[MOST]) {
    size_t count = 0;
    for (char *item = strtok(list, ","); item && count < MOST; item = strtok(NULL, ",")) items[count++] = item;
    return count;
}

static puna_status submit(puna_engine *engine, const puna_prompt *prompt, int new_tokens, char *list, float *rows,
                          puna_error *err) {
    char *items[MOST];
    float scales[MOST];
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.temperature = 0;
    options.max_tokens = new_tokens;
    options.logits = PUNA_LOGITS_ALL;
    options.ignore_eos = true;
    options.user = rows;
    options.adapter_scales = strcmp(list, "-") != 0 ? scales : NULL;
    options.n_adapter_scales = split(list, items);
    for (size_t i = 0; i < options.n_adapter_scales; i++) scales[i] = strtof(items[i], NULL);
    return puna_submit(engine, prompt, &options, NULL, err);
}

static puna_status collect(puna_engine *engine, size_t vocab, puna_error *err) {
    for (const puna_event *event; (event = puna_next_event(engine));) {
        if (event->kind == PUNA_EVENT_LOGITS)
            memcpy((float *)event->user + (size_t)event->position * vocab, event->logits, vocab * sizeof(float));
        if (event->error) return puna_fail(err, event->error->status, "%s", event->error->message);
    }
    return PUNA_OK;
}

static puna_status run(const puna_model *model, char **argv, size_t n_requests, puna_error *err) {
    char *items[MOST];
    puna_token tokens[MOST];
    const size_t count = split(argv[6], items), vocab = puna_model_vocab_size(model);
    const int new_tokens = atoi(argv[4]);
    const size_t floats = (count + (size_t)new_tokens - 1) * vocab;
    for (size_t i = 0; i < count; i++) tokens[i] = atoi(items[i]);
    puna_engine_options options = PUNA_ENGINE_OPTIONS_INIT;
    options.device = argv[2];
    options.threads = n_requests > 1 ? 2 : 1;
    options.context = (int32_t)count + new_tokens + 1;
    options.max_sequences = (int32_t)n_requests;

    puna_engine *engine = NULL;
    puna_prompt *prompt = NULL;
    float *rows = calloc(n_requests * floats, sizeof *rows);
    puna_status status = rows ? puna_engine_create(model, &options, &engine, err) : puna_fail_memory(err);
    if (status == PUNA_OK) status = puna_prompt_from_tokens(model, tokens, count, &prompt, err);
    for (size_t i = 0; i < n_requests && status == PUNA_OK; i++)
        status = submit(engine, prompt, new_tokens, argv[FIRST_REQUEST_ARGUMENT + i], rows + i * floats, err);
    if (status == PUNA_OK) status = collect(engine, vocab, err);
    if (status == PUNA_OK) fwrite(rows, sizeof *rows, n_requests * floats, stdout);
    puna_prompt_free(prompt);
    puna_engine_free(engine);
    free(rows);
    return status;
}

int main(int argc, char **argv) {
    if (argc <= FIRST_REQUEST_ARGUMENT) return 2;
    char *paths[MOST];
    puna_adapter adapters[MOST];
    puna_model_options options = PUNA_MODEL_OPTIONS_INIT;
    options.quant = strcmp(argv[3], "-") != 0 ? argv[3] : NULL;
    options.reporter.log = print_warning;
    options.adapters = adapters;
    options.n_adapters = split(argv[5], paths);
    for (size_t i = 0; i < options.n_adapters; i++) adapters[i] = (puna_adapter){paths[i], 1};

    puna_error err;
    puna_model *model = NULL;
    puna_status status = puna_model_load(argv[1], &options, &model, &err);
    if (status == PUNA_OK) status = run(model, argv, (size_t)(argc - FIRST_REQUEST_ARGUMENT), &err);
    if (status != PUNA_OK) fprintf(stderr, "%s\n", err.message);
    puna_model_free(model);
    return status != PUNA_OK;
}
