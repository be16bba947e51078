/* On the CPU, a token's logits depend on the tokens before it and on nothing else. */
#include "engine/state.h"
#include "support/toy_model.h"

enum { PROMPT = 141, GENERATED = 12, SEED = 1 };

typedef struct {
    const char *name;
    toy_shape shape;
    const char *cache_type, *device;
    puna_model *model;
    toy_reply expected; /* alone, on one thread, a token at a time, with a cold cache */
} subject;

static puna_engine *open_engine(const subject *s, int32_t threads, int32_t chunk, int32_t context) {
    const puna_engine_options options = {.size = sizeof options,
                                         .device = s->device,
                                         .cache_type_k = s->cache_type,
                                         .cache_type_v = s->cache_type,
                                         .threads = threads,
                                         .context = context,
                                         .max_sequences = 4,
                                         .chunk_tokens = chunk};
    puna_engine *engine;
    puna_error err;
    assert_ok(puna_engine_create(s->model, &options, &engine, &err));
    return engine;
}

static puna_request_options with_all_logits(void) {
    puna_request_options options = toy_options(GENERATED);
    options.logits = PUNA_LOGITS_ALL;
    return options;
}

static void expect_same(const subject *s, puna_engine *engine, puna_request_options options, int32_t cached,
                        const char *what) {
    toy_reply reply;
    toy_ask(engine, s->model, SEED, PROMPT, options, &reply);
    toy_assert_same(&reply, &s->expected, what);
    assert_int_equal(reply.end.cached_tokens, cached);
}

static void vary_threads_and_chunks(const subject *s) {
    static const int32_t settings[][2] = {{1, 512}, {2, 7}, {3, 64}, {5, 33}, {2, 100}};
    for (size_t i = 0; i < PUNA_COUNT(settings); i++) {
        puna_engine *engine = open_engine(s, settings[i][0], settings[i][1], 0);
        expect_same(s, engine, toy_options(GENERATED), 0, "other threads and chunks");
        if (i < 2) expect_same(s, engine, with_all_logits(), 0, "every row of the prompt");
        puna_engine_free(engine);
    }
}

static void hit_the_cache(const subject *s) {
    puna_engine *engine = open_engine(s, 2, 0, 0);
    puna_token tokens[PROMPT];
    toy_tokens(SEED, tokens, PROMPT);
    tokens[75] = (tokens[75] + 1) % TOY_VOCAB;
    toy_reply other;
    toy_submit(engine, s->model, tokens, PROMPT, toy_options(2), &other);
    toy_drain(engine);
    assert_int_not_equal(other.row_hashes[PROMPT - 1], s->expected.row_hashes[PROMPT - 1]);

    /* A recurrent model can go on only from a checkpoint, as before the tail of a prompt. */
    const bool recurrent = s->shape.recurrent;
    expect_same(s, engine, toy_options(GENERATED), recurrent ? 0 : 75, "a hit on part of a page");
    expect_same(s, engine, toy_options(GENERATED), PROMPT - (recurrent ? PUNA_PROMPT_TAIL / 2 : 1),
                "a hit on the whole prompt");
    puna_engine_free(engine);
}

static void submit_seeded(const subject *s, puna_engine *engine, uint64_t seed, int32_t count,
                          puna_request_options options, toy_reply *reply) {
    puna_token tokens[TOY_CONTEXT];
    toy_tokens(seed, tokens, count);
    toy_submit(engine, s->model, tokens, count, options, reply);
}

static void share_the_batch(const subject *s) {
    puna_engine *engine = open_engine(s, 2, 50, 0);
    toy_reply others[2], replies[2];
    submit_seeded(s, engine, 2, 3, toy_options(30), &others[0]);
    submit_seeded(s, engine, SEED, PROMPT, toy_options(GENERATED), &replies[0]);
    submit_seeded(s, engine, SEED, PROMPT, toy_options(GENERATED), &replies[1]);
    submit_seeded(s, engine, 3, 90, with_all_logits(), &others[1]);
    toy_drain(engine);
    for (int i = 0; i < 2; i++) toy_assert_same(&replies[i], &s->expected, "companions");
    puna_engine_free(engine);
}

/* The pool has seven pages. The prompts fill it, and the companions need two more while the subject generates. */
static void run_out_of_pages(const subject *s, bool reuse_prefix) {
    puna_engine *engine = open_engine(s, 2, 0, 3 * PUNA_PAGE_TOKENS);
    puna_request_options options = toy_options(GENERATED);
    options.reuse_prefix = reuse_prefix;
    toy_reply others[2], reply;
    for (int i = 0; i < 2; i++) submit_seeded(s, engine, 2 + (uint64_t)i, 124, toy_options(8), &others[i]);
    submit_seeded(s, engine, SEED, PROMPT, options, &reply);
    toy_drain(engine);
    assert_true(engine->scheduler.pauses > 0);
    toy_assert_same(&reply, &s->expected, "a pause");
    for (int i = 0; i < 2; i++) assert_int_equal(others[i].end.reason, PUNA_END_LENGTH);
    puna_engine_free(engine);
}

static void check_subject(void **state) {
    subject *s = *state;
    puna_device_list list;
    const puna_device *device;
    puna_devices_find(&list, false);
    if (puna_device_named(&list, s->device, &device, NULL) != PUNA_OK) skip();

    s->model = toy_model_load(s->shape);
    puna_engine *engine = open_engine(s, 1, 1, 0);
    toy_ask(engine, s->model, SEED, PROMPT, with_all_logits(), &s->expected);
    puna_engine_free(engine);
    assert_int_equal(s->expected.n_rows, PROMPT + GENERATED - 1);

    vary_threads_and_chunks(s);
    hit_the_cache(s);
    share_the_batch(s);
    run_out_of_pages(s, true);
    run_out_of_pages(s, false);
    puna_model_free(s->model);
}

static subject subjects[] = {
    {.name = "dense, f16", .shape = {.wide = true}, .cache_type = "f16", .device = "CPU"},
    {.name = "dense, q8_0", .shape = {.wide = true}, .cache_type = "q8_0", .device = "CPU"},
    {.name = "experts, f16", .shape = {.wide = true, .experts = 5}, .cache_type = "f16", .device = "CPU"},
    {.name = "experts, q8_0", .shape = {.wide = true, .experts = 5}, .cache_type = "q8_0", .device = "CPU"},
    {.name = "dense, outliers", .shape = {.wide = true, .outliers = true}, .cache_type = "f16", .device = "CPU"},
    {.name = "experts, outliers",
     .shape = {.wide = true, .outliers = true, .experts = 5},
     .cache_type = "f16",
     .device = "CPU"},
    {.name = "window, f16", .shape = {.layers = 3, .window = 50}, .cache_type = "f16", .device = "CPU"},
    {.name = "window, q8_0", .shape = {.layers = 3, .window = 70}, .cache_type = "q8_0", .device = "CPU"},
    {.name = "window, q4_0", .shape = {.layers = 3, .window = 70}, .cache_type = "q4_0", .device = "CPU"},
    {.name = "recurrent", .shape = {.layers = 3, .recurrent = true}, .cache_type = "f16", .device = "CPU"},
    {.name = "recurrent, mixed types",
     .shape = {.wide = true, .recurrent = true},
     .cache_type = "bf16",
     .device = "CPU"},
    {.name = "portable, recurrent", .shape = {.recurrent = true}, .cache_type = "f16", .device = "CPU-scalar"},
    {.name = "portable, dense", .shape = {.window = 50}, .cache_type = "f16", .device = "CPU-scalar"},
    {.name = "portable, experts", .shape = {.experts = 5}, .cache_type = "q8_0", .device = "CPU-scalar"},
};

int main(void) {
    struct CMUnitTest tests[PUNA_COUNT(subjects)];
    for (size_t i = 0; i < PUNA_COUNT(subjects); i++)
        tests[i] =
            (struct CMUnitTest){.name = subjects[i].name, .test_func = check_subject, .initial_state = &subjects[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
