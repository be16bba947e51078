/* puna batched-bench */
#include <inttypes.h>
#include <string.h>

#include "base/system.h"
#include "cli/commands.h"
#include "cli/load.h"

enum { WARM_UP_PROMPT = 16, WARM_UP_GENERATED = 2 };

typedef struct {
    const puna_args *args;
    puna_workload *tests;
    size_t n_tests, capacity;
    /* The most that any test needs. */
    int32_t context, sequences;
    int64_t cache_tokens;
    puna_engine *engine;
} batched_bench;

static int64_t prompt_tokens(const puna_workload *test) {
    return (int64_t)test->prompt * (test->shared_prompt ? 1 : test->sequences);
}

/* N_KV as llama.cpp counts it: without -kvu it copies a shared prompt for each sequence. */
static int64_t cache_tokens(const puna_args *args, const puna_workload *test) {
    const int64_t prompts = args->bench.unified_cache ? prompt_tokens(test) : (int64_t)test->prompt * test->sequences;
    return prompts + (int64_t)test->generated * test->sequences;
}

/* Sequences share the engine's context, and each takes its own copy of a shared prompt's last page. */
static int64_t context_for(const puna_workload *test) {
    const int64_t copied = test->shared_prompt ? test->prompt % PUNA_PAGE_TOKENS : 0;
    return prompt_tokens(test) + (int64_t)test->generated * test->sequences + copied * (test->sequences - 1);
}

static puna_status add_test(batched_bench *b, int32_t prompt, int32_t generated, int32_t sequences, puna_error *err) {
    const puna_args *args = b->args;
    const puna_workload test = {.sequences = sequences,
                                .prompt = prompt,
                                .generated = generated,
                                .shared_prompt = args->bench.shared_prompt,
                                .generate_singly = args->bench.generate_singly};
    const int64_t needed = cache_tokens(args, &test);
    if (!needed) return PUNA_OK;
    if (args->context.value && needed > args->context.value) {
        puna_log(&args->console->reporter, PUNA_LOG_WARNING,
                 "skipping PP %d, TG %d, B %d, which needs -c %" PRId64 " or no -c", prompt, generated, sequences,
                 needed);
        return PUNA_OK;
    }
    if (!PUNA_RESERVE(b->tests, b->capacity, b->n_tests + 1)) return puna_fail_memory(err);
    b->tests[b->n_tests++] = test;
    b->context = (int32_t)PUNA_MIN(PUNA_MAX(b->context, context_for(&test)), INT32_MAX);
    b->sequences = PUNA_MAX(b->sequences, sequences);
    b->cache_tokens = PUNA_MAX(b->cache_tokens, needed);
    return PUNA_OK;
}

static puna_status list_tests(batched_bench *b, puna_error *err) {
    const puna_int_list prompts = puna_list_or(&b->args->bench.prompt, 128),
                        generated = puna_list_or(&b->args->bench.generated, 128),
                        sequences = puna_list_or(&b->args->bench.sequences, 1);
    b->cache_tokens = b->args->context.value;
    for (size_t p = 0; p < prompts.count; p++)
        for (size_t g = 0; g < generated.count; g++)
            for (size_t s = 0; s < sequences.count; s++)
                PUNA_TRY(add_test(b, prompts.items[p], generated.items[g], sequences.items[s], err));
    return b->n_tests ? PUNA_OK : puna_fail(err, PUNA_ERR_ARGUMENT, "there is no test to run");
}

/* As "NAME = VALUE, ..." for the heading, or as the members of a JSON object. */
static void print_settings(const batched_bench *b, bool as_json) {
    const puna_args *args = b->args;
    const puna_engine_options *in_force = puna_engine_settings(b->engine);
    const struct {
        const char *name;
        int64_t value;
    } settings[] = {
        {"n_kv_max", b->cache_tokens},
        {"n_batch", args->batch.given ? args->batch.value : in_force->chunk_tokens},
        {"n_ubatch", in_force->chunk_tokens},
        {"flash_attn", 1},
        {"is_pp_shared", args->bench.shared_prompt},
        {as_json ? NULL : "is_tg_separate", args->bench.generate_singly},
        {"n_gpu_layers", args->gpu_layers.given ? args->gpu_layers.value : -1},
        {"n_threads", in_force->threads},
        {"n_threads_batch", args->batch_threads.value > 0 ? args->batch_threads.value : in_force->threads},
    };
    for (size_t i = 0; i < PUNA_COUNT(settings); i++)
        if (settings[i].name)
            printf(as_json ? "%s\"%s\": %" PRId64 : "%s%s = %" PRId64, i ? ", " : "", settings[i].name,
                   settings[i].value);
}

static bool wants_json(const batched_bench *b) { return strcmp(b->args->bench.format, "jsonl") == 0; }

static void print_header(const batched_bench *b) {
    fputs("\nbatched-bench: ", stdout);
    print_settings(b, false);
    puts("\n");
    puts("|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |");
    puts("|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|");
}

typedef struct {
    double seconds, speed;
} phase;

static phase phase_of(int64_t tokens, int64_t ns) {
    return (phase){(double)ns / 1e9, ns > 0 ? 1e9 * (double)tokens / (double)ns : 0};
}

static void print_result(const batched_bench *b, const puna_workload *test, puna_timing timing) {
    const int64_t generated = (int64_t)test->generated * test->sequences, n_kv = cache_tokens(b->args, test);
    const phase pp = phase_of(prompt_tokens(test), timing.prompt_ns), tg = phase_of(generated, timing.generation_ns),
                all = phase_of(prompt_tokens(test) + generated, timing.prompt_ns + timing.generation_ns);
    if (wants_json(b)) {
        putchar('{');
        print_settings(b, true);
    }
    printf(wants_json(b) ? ", \"pp\": %d, \"tg\": %d, \"pl\": %d, \"n_kv\": %" PRId64
                           ", \"t_pp\": %f, \"speed_pp\": %f, "
                           "\"t_tg\": %f, \"speed_tg\": %f, \"t\": %f, \"speed\": %f}\n"
                         : "|%6d | %6d | %4d | %6" PRId64 " | %8.3f | %8.2f | %8.3f | %8.2f | %8.3f | %8.2f |\n",
           test->prompt, test->generated, test->sequences, n_kv, pp.seconds, pp.speed, tg.seconds, tg.speed,
           all.seconds, all.speed);
}

static puna_status run_test(const batched_bench *b, puna_workload test, puna_error *err) {
    puna_timing timing = {0};
    if (b->args->bench.warm_up) {
        puna_workload warm_up = test;
        warm_up.prompt = PUNA_MIN(test.prompt, WARM_UP_PROMPT);
        warm_up.generated = PUNA_MIN(test.generated, WARM_UP_GENERATED);
        PUNA_TRY(puna_engine_measure(b->engine, &warm_up, &timing, err));
    }
    test.seed = puna_random_seed();
    PUNA_TRY(puna_engine_measure(b->engine, &test, &timing, err));
    print_result(b, &test, timing);
    return puna_console_flush(err);
}

puna_status puna_batched_bench_main(const puna_args *args, puna_error *err) {
    batched_bench b = {.args = args};
    puna_model *model = NULL;
    puna_status status = list_tests(&b, err);
    if (status == PUNA_OK) status = puna_load_model(args, &model, NULL, err);
    if (status == PUNA_OK) status = puna_load_engine(args, model, b.context, b.sequences, &b.engine, err);
    if (status == PUNA_OK && !wants_json(&b)) print_header(&b);
    for (size_t i = 0; i < b.n_tests && status == PUNA_OK; i++) status = run_test(&b, b.tests[i], err);
    puna_engine_free(b.engine);
    puna_model_free(model);
    puna_free(b.tests);
    return status;
}
