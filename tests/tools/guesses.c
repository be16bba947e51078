/* guesses MODEL PREDICTOR DEVICE CHUNK_TOKENS TOKEN...
 * Continues the prompt twice, greedily. For each draft of the predictor, prints the position and its three tokens.
 * PREDICTOR is a file, or "-" for the model's own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/state.h"

enum { MAX_TOKENS = 256, FIRST_TOKEN_ARGUMENT = 5, GUESSES = 3, NEW_TOKENS = 8 };

static puna_status print_drafts(puna_engine *engine, const puna_prompt *prompt, puna_error *err) {
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.temperature = 0;
    options.max_tokens = NEW_TOKENS;
    options.ignore_eos = true;
    PUNA_TRY(puna_submit(engine, prompt, &options, NULL, err));
    for (puna_step_launch(engine); engine->in_flight; puna_step_launch(engine)) {
        puna_task *task = engine->scheduler.tasks[0];
        const puna_token *draft = task->tokens + task->n_tokens;
        if (puna_request_of(task)->draft.count == GUESSES)
            printf("%d %d %d %d\n", task->n_tokens, draft[0], draft[1], draft[2]);
        puna_step_finish(engine);
        while (engine->is_verifying) puna_step_verify(engine);
    }
    while (puna_next_event(engine)) continue;
    return PUNA_OK;
}

int main(int argc, char **argv) {
    const int count = argc - FIRST_TOKEN_ARGUMENT;
    if (count < 1 || count > MAX_TOKENS) return 2;
    puna_token tokens[MAX_TOKENS];
    for (int i = 0; i < count; i++) tokens[i] = atoi(argv[FIRST_TOKEN_ARGUMENT + i]);

    puna_model_options model_options = PUNA_MODEL_OPTIONS_INIT;
    model_options.quant = "f32";
    puna_engine_options options = PUNA_ENGINE_OPTIONS_INIT;
    options.threads = 1;
    options.device = argv[3];
    options.chunk_tokens = atoi(argv[4]);
    const puna_placement_options placement = {.speculation = {.uses_predictor = true,
                                                              .model_path = strcmp(argv[2], "-") != 0 ? argv[2] : NULL,
                                                              .most = GUESSES,
                                                              .least = GUESSES}};
    puna_error err;
    puna_model *model = NULL;
    puna_engine *engine = NULL;
    puna_prompt *prompt = NULL;
    puna_status status =
        puna_model_load_with(argv[1], &model_options, (puna_model_extras){.feeds_predictor = true}, &model, &err);
    if (status == PUNA_OK) status = puna_engine_create_placed(model, &options, &placement, &engine, &err);
    if (status == PUNA_OK) status = puna_prompt_from_tokens(model, tokens, (size_t)count, &prompt, &err);
    for (int i = 0; i < 2 && status == PUNA_OK; i++) status = print_drafts(engine, prompt, &err);
    if (status != PUNA_OK) fprintf(stderr, "%s\n", err.message);
    puna_prompt_free(prompt);
    puna_engine_free(engine);
    puna_model_free(model);
    return status != PUNA_OK;
}
