/* The engine's own time per generated token: all but the model's arithmetic. That is scheduling, picking candidates,
 * sampling, detokenising and handing out the event. Usage: engine_time MODEL. Fails if a setting misses the target. */
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "engine/engine.h"

enum { TOKENS = 64, TARGET_NS = 300000 };

typedef struct {
    const char *name;
    float temperature;
    int32_t top_k;
    float top_p, min_p, repeat_penalty;
    float dry_multiplier, xtc_probability, top_n_sigma;
    int32_t mirostat;
    size_t n_logprobs;
    const char *grammar;
} setting;

#define DEFAULTS 0.8f, 40, 0.95f, 0.05f, .repeat_penalty = 1

static const setting settings[] = {
    {"greedy", 0, 40, 0.95f, 0.05f, .repeat_penalty = 1},
    {"defaults", DEFAULTS},
    {"defaults, penalties", 0.8f, 40, 0.95f, 0.05f, .repeat_penalty = 1.1f},
    {"top-k 1000", 0.8f, 1000, 0.95f, 0.05f, .repeat_penalty = 1},
    {"min-p alone", 0.8f, 0, 1, 0.05f, .repeat_penalty = 1},
    {"top-p alone", 0.8f, 0, 0.95f, 0, .repeat_penalty = 1},
    {"whole vocabulary", 1, 0, 1, 0, .repeat_penalty = 1},
    {"defaults, DRY, XTC", DEFAULTS, .dry_multiplier = 0.8f, .xtc_probability = 0.5f},
    {"defaults, top-n-sigma", DEFAULTS, .top_n_sigma = 1},
    {"Mirostat 2", DEFAULTS, .mirostat = 2},
    {"defaults, 20 log-probabilities", DEFAULTS, .n_logprobs = 20},
    {"defaults, a grammar", DEFAULTS, .grammar = "root ::= [^\"\\n]{9999}"},
};

static int64_t model_ns;

/* The CPU back end's `run`, timing every op but the last, which picks the candidates. */
static puna_status run_timed(puna_program *program, size_t first_op, size_t n_ops, puna_error *err) {
    const int64_t start = puna_now_ns();
    PUNA_TRY(puna_backend_cpu.run(program, first_op, n_ops - 1, err));
    model_ns += puna_now_ns() - start;
    return puna_backend_cpu.run(program, first_op + n_ops - 1, 1, err);
}

static int shorter_first(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static puna_status time_tokens(puna_engine *engine, const puna_prompt *prompt, const setting *s, int64_t *own_ns,
                               puna_error *err) {
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.seed = 1;
    options.max_tokens = TOKENS;
    options.ignore_eos = true;
    options.temperature = s->temperature;
    options.top_k = s->top_k;
    options.top_p = s->top_p;
    options.min_p = s->min_p;
    options.repeat_penalty = s->repeat_penalty;
    options.n_logprobs = s->n_logprobs;
    options.grammar = s->grammar;
    puna_sampling sampling = puna_sampling_defaults;
    sampling.dry_multiplier = s->dry_multiplier;
    sampling.xtc_probability = s->xtc_probability;
    sampling.top_n_sigma = s->top_n_sigma;
    sampling.mirostat = s->mirostat;
    PUNA_TRY(puna_submit_with(engine, prompt, &options, (puna_request_extras){&sampling, NULL}, NULL, err));

    int64_t previous = puna_now_ns() - model_ns;
    for (const puna_event *event; (event = puna_next_event(engine));) {
        if (event->error) return puna_fail(err, event->error->status, "%s", event->error->message);
        if (event->kind != PUNA_EVENT_TOKEN) continue;
        const int64_t now = puna_now_ns() - model_ns;
        *own_ns++ = now - previous;
        previous = now;
    }
    return PUNA_OK;
}

static puna_status print_table(puna_engine *engine, const puna_prompt *prompt, puna_error *err) {
    printf("| Sampling | Median, ms | 90th percentile, ms |\n|---|---:|---:|\n");
    bool missed = false;
    for (size_t i = 0; i < PUNA_COUNT(settings); i++) {
        int64_t own_ns[TOKENS] = {0};
        PUNA_TRY(time_tokens(engine, prompt, &settings[i], own_ns, err));
        qsort(own_ns, TOKENS, sizeof *own_ns, shorter_first);
        const int64_t median = own_ns[TOKENS / 2], slow = own_ns[TOKENS * 9 / 10];
        printf("| %s | %.3f | %.3f |\n", settings[i].name, (double)median * 1e-6, (double)slow * 1e-6);
        missed |= median > TARGET_NS;
    }
    return missed ? puna_fail(err, PUNA_ERR_LIMIT, "a median is above %g ms", TARGET_NS * 1e-6) : PUNA_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL\n", argv[0]);
        return 2;
    }
    puna_backend timed = puna_backend_cpu;
    timed.run = run_timed;
    puna_machine machine = {.host_free = puna_host_memory().available};
    puna_devices_find(&machine.devices, false);
    machine.devices.devices[0].backend = &timed;

    static const char text[] = "Once upon a time";
    puna_model *model = NULL;
    puna_engine *engine = NULL;
    puna_prompt *prompt = NULL;
    puna_error err;
    const bool failed = puna_model_load(argv[1], NULL, &model, &err) ||
                        puna_prompt_from_text(model, text, sizeof text - 1, PUNA_ADD_SPECIAL, &prompt, &err) ||
                        puna_engine_create_on(&machine, model, NULL, NULL, &engine, &err) ||
                        print_table(engine, prompt, &err);
    if (failed) fprintf(stderr, "%s\n", err.message);
    puna_prompt_free(prompt);
    puna_engine_free(engine);
    puna_model_free(model);
    return failed;
}
