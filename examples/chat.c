/* Asks a model one question and streams its answer. Usage: chat MODEL */
#include <puna.h>
#include <stdio.h>

static const char chat[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Why is the sky blue?\"}]}";

static puna_status print_reply(puna_engine *engine, puna_error *err) {
    for (const puna_event *event; (event = puna_next_event(engine));) {
        fwrite(event->text, 1, event->text_length, stdout);
        fflush(stdout);
        if (event->error) {
            *err = *event->error;
            return err->status;
        }
    }
    putchar('\n');
    return PUNA_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL\n", argv[0]);
        return 2;
    }
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.max_tokens = 200;
    options.temperature = 0;

    puna_model *model = NULL;
    puna_engine *engine = NULL;
    puna_prompt *prompt = NULL;
    puna_error err;
    const bool failed = puna_model_load(argv[1], NULL, &model, &err) ||
                        puna_prompt_from_chat(model, chat, &prompt, &err) ||
                        puna_engine_create(model, NULL, &engine, &err) ||
                        puna_submit(engine, prompt, &options, NULL, &err) || print_reply(engine, &err);
    if (failed) fprintf(stderr, "%s\n", err.message);

    puna_prompt_free(prompt);
    puna_engine_free(engine);
    puna_model_free(model);
    return failed;
}
