/* puna bench: every test with every combination of the swept flags. */
#include "base/system.h"
#include "base/terminal.h"
#include "cli/bench_report.h"
#include "cli/load.h"
#include "cli/options.h"

enum { WARM_UP_TOKENS = 2 };

typedef struct {
    puna_workload *tests;
    size_t n_tests, capacity;
    int32_t context; /* what the longest test needs */
    int64_t *samples_ns;
    puna_bench_report reports[2];

    puna_model *model;
    char *model_path;
    const char *model_name, *model_quant; /* the flags' values that it was loaded with */
    int32_t model_embeds;
} bench;

static puna_status add_test(bench *b, int32_t depth, int32_t prompt, int32_t generated, puna_error *err) {
    if (!prompt && !generated) return PUNA_OK;
    if (!PUNA_RESERVE(b->tests, b->capacity, b->n_tests + 1)) return puna_fail_memory(err);
    b->tests[b->n_tests++] = (puna_workload){.sequences = 1, .depth = depth, .prompt = prompt, .generated = generated};
    b->context = PUNA_MAX(b->context, depth + prompt + generated);
    return PUNA_OK;
}

static puna_status list_tests(bench *b, const puna_args *args, puna_error *err) {
    const puna_int_list depths = puna_list_or(&args->bench.depth, 0), prompts = puna_list_or(&args->bench.prompt, 512),
                        generated = puna_list_or(&args->bench.generated, 128), *pairs = &args->bench.pairs;
    for (size_t d = 0; d < depths.count; d++) {
        const int32_t depth = depths.items[d];
        for (size_t i = 0; i < prompts.count; i++) PUNA_TRY(add_test(b, depth, prompts.items[i], 0, err));
        for (size_t i = 0; i < generated.count; i++) PUNA_TRY(add_test(b, depth, 0, generated.items[i], err));
        for (size_t i = 0; i < pairs->count; i += 2)
            PUNA_TRY(add_test(b, depth, pairs->items[i], pairs->items[i + 1], err));
    }
    return b->n_tests ? PUNA_OK : puna_fail(err, PUNA_ERR_ARGUMENT, "there is no test to run: -p and -n are both 0");
}

static puna_status time_once(puna_engine *engine, puna_workload workload, int64_t *ns, puna_error *err) {
    workload.seed = puna_random_seed();
    puna_timing timing = {0};
    PUNA_TRY(puna_engine_measure(engine, &workload, &timing, err));
    *ns = timing.prompt_ns + timing.generation_ns;
    return PUNA_OK;
}

static puna_status run_test(bench *b, const puna_args *args, puna_engine *engine, puna_workload test, puna_error *err) {
    const int32_t repetitions = args->bench.repetitions.value;
    if (args->bench.delay.value) puna_sleep_seconds(args->bench.delay.value);
    if (args->bench.warm_up) {
        const puna_workload warm_up = {
            .sequences = 1, .prompt = test.prompt, .generated = PUNA_MIN(test.generated, WARM_UP_TOKENS)};
        int64_t unused;
        PUNA_TRY(time_once(engine, warm_up, &unused, err));
    }
    for (int32_t i = 0; i < repetitions; i++) {
        if (args->bench.progress)
            fprintf(stderr, "%s: run %d/%d\n", puna_bench_test_name(&test).text, i + 1, repetitions);
        PUNA_TRY(time_once(engine, test, &b->samples_ns[i], err));
    }
    args->console->is_terse = !args->verbose; /* the reports of later loads would break up the table */
    const puna_bench_result result = {args, b->model, b->model_path, engine, test, b->samples_ns};
    for (size_t i = 0; i < PUNA_COUNT(b->reports); i++) PUNA_TRY(puna_bench_report_add(&b->reports[i], &result, err));
    return PUNA_OK;
}

static void drop_model(bench *b) {
    puna_model_free(b->model);
    puna_free(b->model_path);
    b->model = NULL;
    b->model_path = NULL;
}

static puna_status run_tests(bench *b, const puna_args *args, puna_error *err) {
    if (!b->model || b->model_name != args->model.text || b->model_quant != args->quant ||
        b->model_embeds != args->embeddings.value) {
        drop_model(b);
        PUNA_TRY(puna_load_model(args, &b->model, &b->model_path, err));
        b->model_name = args->model.text;
        b->model_quant = args->quant;
        b->model_embeds = args->embeddings.value;
    }
    puna_engine *engine;
    PUNA_TRY(puna_load_engine(args, b->model, b->context, 1, &engine, err));
    puna_status status = PUNA_OK;
    for (size_t i = 0; i < b->n_tests && status == PUNA_OK; i++) {
        const bool is_unasked = b->tests[i].generated && !args->bench.generated.count && !args->bench.pairs.count;
        if (b->model->network->is_causal || !is_unasked) status = run_test(b, args, engine, b->tests[i], err);
    }
    puna_engine_free(engine);
    return status;
}

/* Gives the flag at `first` in the sweep each of its values in turn, and the flags after it likewise. */
static puna_status sweep(bench *b, const puna_args *args, size_t first, puna_error *err) {
    const puna_setting *settings = args->bench.sweep;
    if (first == args->bench.n_sweep) return run_tests(b, args, err);
    size_t end = first;
    while (end < args->bench.n_sweep && settings[end].option->offset == settings[first].option->offset) end++;
    for (size_t i = first; i < end; i++) {
        puna_args varied = *args;
        PUNA_TRY(puna_args_set(&varied, settings[i].option, settings[i].text, err));
        PUNA_TRY(sweep(b, &varied, end, err));
    }
    return PUNA_OK;
}

puna_status puna_bench_main(const puna_args *args, puna_error *err) {
    bench b = {.reports = {{.stream = stdout, .format = args->bench.format},
                           {.stream = stderr, .format = args->bench.stderr_format}}};
    b.samples_ns = puna_calloc((size_t)args->bench.repetitions.value, sizeof *b.samples_ns);
    puna_status status = b.samples_ns ? list_tests(&b, args, err) : puna_fail_memory(err);
    if (status == PUNA_OK) status = sweep(&b, args, 0, err);
    for (size_t i = 0; i < PUNA_COUNT(b.reports); i++) puna_bench_report_end(&b.reports[i]);
    drop_model(&b);
    puna_free(b.samples_ns);
    puna_free(b.tests);
    return status;
}
