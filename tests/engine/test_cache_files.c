/* The tiers under a mock GPU that holds some layers, with many conversations at once and too little room for them. */
#include <string.h>

#include "base/disk.h"
#include "base/thread.h"
#include "cache/store_state.h"
#include "engine/files.h"
#include "engine/state.h"
#include "support/mock_gpu.h"
#include "support/page_memory.h"
#include "support/scratch.h"
#include "support/toy_model.h"

#define PLENTY ((uint64_t)1 << 36)

enum { CONTEXT = 512, AT_ONCE = 3, TEXTS = 4, ROUNDS = 12, PROMPT = 200 };

static puna_status create(const puna_model *model, puna_placement_options placement, puna_engine **out,
                          puna_error *err) {
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    const puna_engine_options options = {.size = sizeof options, .threads = 1, .context = CONTEXT, .max_sequences = 2};
    placement.has_gpu_layers = true;
    placement.gpu_layers = 3;
    return puna_engine_create_on(&machine, model, &options, &placement, out, err);
}

static puna_engine *open_engine(const puna_model *model, uint64_t ram, const char *folder) {
    const puna_tier_options tiers = {
        .keeps_idle_pages = true, .has_named_files = true, .folder = folder, .folder_bytes = PLENTY};
    puna_engine *engine;
    puna_error err;
    assert_ok(create(model, (puna_placement_options){.has_cache_ram = true, .cache_ram = ram, .tiers = tiers}, &engine,
                     &err));
    return engine;
}

static void begin(puna_engine *engine, puna_store_task task, puna_cache_text text) {
    puna_error err;
    assert_ok(puna_store_begin(puna_engine_store(engine), task, "slot", text, &err));
}

static puna_status await_task(puna_engine *engine) {
    const puna_store_result *result;
    while (!(result = puna_store_take_result(puna_engine_store(engine)))) puna_engine_tidy(engine);
    return result->error.status;
}

/* Each round has a task under way too. Returns the tokens that the first round found cached. */
static int32_t converse(puna_engine *engine, const puna_model *model, const toy_reply *cold, uint64_t random) {
    static toy_reply replies[AT_ONCE];
    int32_t cached = 0;
    for (int round = 0; round < ROUNDS; round++) {
        puna_token tokens[CONTEXT];
        int32_t chosen[AT_ONCE];
        for (int i = 0; i < AT_ONCE; i++) {
            chosen[i] = roll(&random, 2 * TEXTS);
            toy_tokens((uint64_t)chosen[i] / 2, tokens, CONTEXT);
            toy_submit(engine, model, tokens, cold[chosen[i]].end.prompt_tokens, toy_options(3), &replies[i]);
        }
        const puna_store_task task = round == 4 ? PUNA_STORE_ERASE : round % 2 ? PUNA_STORE_RESTORE : PUNA_STORE_SAVE;
        begin(engine, task, (puna_cache_text){.tokens = tokens, .count = PROMPT + 100});
        toy_drain(engine);
        assert_int_equal(await_task(engine), PUNA_OK);
        for (int i = 0; i < AT_ONCE; i++) toy_assert_same(&replies[i], &cold[chosen[i]], "from a tier");
        if (round == 0) cached = replies[0].end.cached_tokens;
    }
    while (puna_engine_tidy(engine)) continue;
    assert_int_equal(puna_cache_active_pages(engine->cache), 0);
    return cached;
}

static void check_shape(toy_shape shape) {
    static toy_reply cold[2 * TEXTS];
    puna_model *model = toy_model_load(shape);
    puna_engine *engine = open_engine(model, 0, NULL);
    puna_request_options alone = toy_options(3);
    alone.reuse_prefix = false;
    for (int i = 0; i < 2 * TEXTS; i++) toy_ask(engine, model, (uint64_t)i / 2, PROMPT + i % 2 * 130, alone, &cold[i]);
    puna_engine_free(engine);

    puna_disk_remove_all("cache", NULL);
    const uint64_t rams[] = {0, 300000, PLENTY};
    for (size_t i = 0; i < PUNA_COUNT(rams); i++) {
        engine = open_engine(model, rams[i], "cache");
        const int32_t cached = converse(engine, model, cold, i);
        assert_true(i == 0 ? cached == 0 : cached >= PROMPT - PUNA_PAGE_TOKENS);
        puna_engine_free(engine);
    }
    assert_null(strstr(toy_log, "again"));
    puna_model_free(model);
}

TEST(full_pages_keep_their_bits) { check_shape((toy_shape){.layers = 3}); }
TEST(windows_keep_their_bits) { check_shape((toy_shape){.layers = 3, .window = 70}); }
TEST(states_keep_their_bits) { check_shape((toy_shape){.layers = 3, .recurrent = true}); }

/* Stands for a disk that answers only while a mutex is free. */
static puna_status identify_slowly(void *user, puna_fingerprint *weights, puna_error *err) {
    (void)weights;
    puna_mutex_lock(user);
    puna_mutex_unlock(user);
    return puna_fail(err, PUNA_ERR_IO, "too late");
}

TEST(requests_go_on_while_the_disk_does_not_answer) {
    puna_model *model = toy_model_load((toy_shape){.layers = 3});
    puna_engine *engine = open_engine(model, 0, NULL);
    puna_mutex *disk = puna_mutex_create();
    puna_error err;
    puna_store_free(engine->store);
    assert_ok(
        puna_store_create(&(puna_store_options){.identify = identify_slowly, .user = disk}, &engine->store, &err));
    assert_ok(puna_store_attach(engine->scheduler.store = engine->store, engine->cache, &err));

    puna_mutex_lock(disk);
    begin(engine, PUNA_STORE_SAVE, (puna_cache_text){0});
    toy_reply reply;
    toy_ask(engine, model, 1, PROMPT, toy_options(20), &reply);
    assert_int_equal(reply.n_tokens, 20);
    assert_true(puna_store_is_busy(engine->store));
    puna_mutex_unlock(disk);
    assert_int_equal(await_task(engine), PUNA_ERR_IO);
    puna_engine_free(engine);
    puna_mutex_free(disk);
    puna_model_free(model);
}

TEST(a_fetch_that_takes_too_long_gives_up_its_pages) {
    puna_model *model = toy_model_load((toy_shape){.layers = 3});
    puna_engine *engine = open_engine(model, 0, "slow");
    toy_reply first, again;
    toy_ask(engine, model, 1, PROMPT, toy_options(2), &first);
    puna_engine_free(engine);

    engine = open_engine(model, 0, "slow");
    puna_token tokens[PROMPT];
    toy_tokens(1, tokens, PROMPT);
    const puna_cache_text text = {.tokens = tokens, .count = PROMPT};
    assert_int_equal(puna_store_fetch(engine->store, text, 0), PUNA_FETCH_STARTED);
    assert_int_equal(puna_store_fetch(engine->store, text, 0), PUNA_FETCH_LATER);
    engine->store->transfer.sent_ns -= INT64_C(6000000000);
    puna_transfer_watch(engine->store);
    assert_false(puna_store_is_busy(engine->store));
    assert_int_equal(puna_cache_active_pages(engine->cache), 0);
    assert_int_equal(puna_store_fetch(engine->store, text, 0), PUNA_FETCH_NOTHING);
    toy_ask(engine, model, 1, PROMPT, toy_options(2), &again);
    toy_assert_same(&again, &first, "after a fetch was given up");
    puna_engine_free(engine);
    puna_model_free(model);
}

static puna_status save_and_restore(void *user) {
    puna_engine *engine = user;
    puna_token tokens[PROMPT];
    toy_tokens(1, tokens, PROMPT);
    const puna_cache_text text = {.tokens = tokens, .count = PROMPT};
    for (puna_store_task task = PUNA_STORE_SAVE; task <= PUNA_STORE_RESTORE; task++) {
        PUNA_TRY(puna_store_begin(puna_engine_store(engine), task, "slot", text, NULL));
        PUNA_TRY(await_task(engine));
    }
    return PUNA_OK;
}

TEST(tasks_survive_a_lack_of_memory) {
    puna_model *model = toy_model_load((toy_shape){.layers = 3, .recurrent = true});
    puna_engine *engine = open_engine(model, PLENTY, NULL);
    toy_reply first, again;
    toy_ask(engine, model, 1, PROMPT, toy_options(2), &first);
    test_each_allocation_failing(save_and_restore, engine);
    assert_int_equal(puna_cache_active_pages(engine->cache), 0);
    toy_ask(engine, model, 1, PROMPT, toy_options(2), &again);
    toy_assert_same(&again, &first, "after failures");
    puna_engine_free(engine);
    puna_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(full_pages_keep_their_bits),
        cmocka_unit_test(windows_keep_their_bits),
        cmocka_unit_test(states_keep_their_bits),
        cmocka_unit_test(requests_go_on_while_the_disk_does_not_answer),
        cmocka_unit_test(a_fetch_that_takes_too_long_gives_up_its_pages),
        cmocka_unit_test(tasks_survive_a_lack_of_memory),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
