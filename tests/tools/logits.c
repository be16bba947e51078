/* logits [-t THREADS] [-c CHUNK_TOKENS] MODEL DEVICE QUANT NEW_TOKENS TOKEN...
 * Writes F32 logits for each token of the prompt, then for each greedy token but the last. QUANT may be "-".
 * Without arguments, lists the devices. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"

enum { MAX_TOKENS = 1024, FIRST_TOKEN_ARGUMENT = 5 };

static void print_line(void *user, puna_log_level level, const char *line) {
    (void)user;
    fprintf(stderr, "%s: %s\n", level == PUNA_LOG_WARNING ? "warning" : "info", line);
}

static int list_devices(void) {
    static puna_device_list list;
    puna_devices_find(&list, true);
    for (size_t i = 0; i < list.count; i++)
        printf("%s %s\n", list.devices[i].name, list.devices[i].is_gpu ? "gpu" : "cpu");
    return 0;
}

static puna_status write_logits(const puna_model *model, puna_engine *engine, const puna_prompt *prompt, int new_tokens,
                                puna_error *err) {
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.temperature = 0;
    options.max_tokens = new_tokens;
    options.logits = PUNA_LOGITS_ALL;
    options.ignore_eos = true;
    PUNA_TRY(puna_submit(engine, prompt, &options, NULL, err));
    for (const puna_event *event; (event = puna_next_event(engine));) {
        if (event->kind == PUNA_EVENT_LOGITS)
            fwrite(event->logits, sizeof(float), puna_model_vocab_size(model), stdout);
        if (event->kind == PUNA_EVENT_END && event->reason == PUNA_END_ERROR) {
            *err = *event->error;
            return err->status;
        }
    }
    return PUNA_OK;
}

int main(int argc, char **argv) {
    if (argc == 1) return list_devices();
    puna_engine_options engine_options = PUNA_ENGINE_OPTIONS_INIT;
    engine_options.threads = 1;
    for (; argc > 2 && argv[1][0] == '-'; argc -= 2, argv += 2)
        *(argv[1][1] == 't' ? &engine_options.threads : &engine_options.chunk_tokens) = atoi(argv[2]);
    const int count = argc - FIRST_TOKEN_ARGUMENT;
    if (count < 1 || count > MAX_TOKENS) return 2;
    puna_token tokens[MAX_TOKENS];
    for (int i = 0; i < count; i++) tokens[i] = atoi(argv[FIRST_TOKEN_ARGUMENT + i]);
    const int new_tokens = atoi(argv[4]);

    puna_model_options model_options = PUNA_MODEL_OPTIONS_INIT;
    model_options.quant = strcmp(argv[3], "-") != 0 ? argv[3] : NULL;
    model_options.reporter.log = print_line;
    engine_options.device = argv[2];
    engine_options.context = count + new_tokens + 1;

    puna_error err;
    puna_model *model = NULL;
    puna_engine *engine = NULL;
    puna_prompt *prompt = NULL;
    puna_status status = puna_model_load(argv[1], &model_options, &model, &err);
    if (status == PUNA_OK) status = puna_engine_create(model, &engine_options, &engine, &err);
    if (status == PUNA_OK) status = puna_prompt_from_tokens(model, tokens, (size_t)count, &prompt, &err);
    if (status == PUNA_OK) status = write_logits(model, engine, prompt, new_tokens, &err);
    if (status != PUNA_OK) fprintf(stderr, "%s\n", err.message);
    puna_prompt_free(prompt);
    puna_engine_free(engine);
    puna_model_free(model);
    return status != PUNA_OK;
}
