/* Which tokens are drafted, and how many. */
#include <stdio.h>
#include <string.h>

#include "engine/state.h"
#include "support/mock_gpu.h"
#include "support/toy_model.h"

#define PLENTY ((uint64_t)1 << 36)

static puna_token text[TOY_CONTEXT];

/* Reveals the text a token at a time, and returns the draft after the last. `guesses` receives its tokens. */
static puna_draft draft_after(int32_t prompt, int32_t count, puna_token guesses[8]) {
    static puna_token seen[TOY_CONTEXT];
    puna_ngrams ngrams;
    puna_draft draft = {0};
    assert_true(puna_ngrams_init(&ngrams, TOY_CONTEXT));
    for (int32_t length = prompt; length <= count; length++) {
        memcpy(seen, text, (size_t)length * sizeof *text);
        puna_ngrams_guess(&ngrams, seen, length, 8, &draft);
    }
    memcpy(guesses, seen + count, 8 * sizeof *guesses);
    puna_ngrams_free(&ngrams);
    return draft;
}

static void count_up(int32_t count) {
    for (int32_t i = 0; i < count; i++) text[i] = i;
}

TEST(a_draft_continues_the_longest_match) {
    puna_token guesses[8];
    count_up(100);
    assert_int_equal(draft_after(1, 100, guesses).count, 0);
    memcpy(text + 100, (puna_token[]){21, 22, 7, 20, 21, 22}, 6 * sizeof *text);
    assert_int_equal(draft_after(106, 106, guesses).count, 8);
    assert_memory_equal(guesses, text + 23, sizeof guesses);

    memcpy(text + 100, (puna_token[]){5, 9, 7, 5, 9}, 5 * sizeof *text);
    draft_after(50, 105, guesses);
    assert_memory_equal(guesses, ((puna_token[]){7, 5, 9, 7, 5, 9, 7, 5}), sizeof guesses);
}

TEST(chances_follow_what_the_reply_has_done) {
    puna_token guesses[8];
    count_up(400);
    float chances[2];
    for (int32_t copied = 3; copied <= 4; copied++) {
        /* Pieces of the prompt, and then the first three tokens of one more. */
        for (int32_t i = 0; i < 40 * copied + 3; i++) text[400 + i] = i / copied * 7 + i % copied;
        chances[copied - 3] = draft_after(400, 400 + 40 * copied + 3, guesses).chances[0];
    }
    assert_true(chances[0] < 0.1f && chances[1] > 0.9f);
}

static float steady_chance;

static void guess_steadily(puna_request *request, int32_t most) {
    for (float chance = steady_chance; request->draft.count < most; chance *= steady_chance) {
        request->task.tokens[request->task.n_tokens + request->draft.count] = TOY_EOS;
        request->draft.chances[request->draft.count++] = chance;
    }
}

static puna_engine *open_engine(const puna_model *model, bool on_gpu, puna_speculation_options speculation) {
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    const puna_engine_options options = {.size = sizeof options, .device = on_gpu ? NULL : "none", .threads = 1};
    const puna_placement_options placement = {.speculation = speculation};
    puna_engine *engine;
    puna_error err;
    assert_ok(puna_engine_create_on(on_gpu ? &machine : NULL, model, &options, &placement, &engine, &err));
    return engine;
}

/* The length of the first request's first draft. */
static uint64_t first_draft(bool on_gpu, int sequences, float chance, int32_t least) {
    static toy_reply replies[8];
    puna_model *model = toy_model_load((toy_shape){0});
    puna_engine *engine = open_engine(model, on_gpu, (puna_speculation_options){.uses_ngrams = true, .least = least});
    engine->speculation.guess = guess_steadily;
    steady_chance = chance;
    for (int i = 0; i < sequences; i++) toy_submit(engine, model, (puna_token[]){i}, 1, toy_options(50), &replies[i]);
    while (replies[0].n_tokens < 2) toy_next(engine);
    const uint64_t length = engine->record.event_drafts.tokens;
    puna_engine_free(engine);
    puna_model_free(model);
    return length;
}

TEST(drafts_shrink_with_their_chances_and_with_the_load) {
    assert_int_equal(first_draft(false, 1, 0.999f, 0), 15);
    assert_in_range(first_draft(false, 1, 0.8f, 0), 2, 5);
    assert_int_equal(first_draft(false, 1, 0.8f, 6), 6);
    assert_int_equal(first_draft(false, 1, 0.8f, 16), 0);
    assert_int_equal(first_draft(false, 1, 0.3f, 6), 0);
    assert_int_equal(first_draft(false, 8, 0.8f, 0), 0);
}

TEST(a_gpu_leaves_its_kernel_for_one_token_only_for_a_long_draft) {
    assert_true(first_draft(false, 1, 0.42f, 0) > 0);
    assert_int_equal(first_draft(true, 1, 0.42f, 0), 0);
    assert_true(first_draft(true, 2, 0.42f, 0) > 0);
    assert_true(first_draft(true, 1, 0.8f, 0) > 8);
}

TEST(a_reply_that_repeats_takes_few_steps_unless_the_default_leaves_a_gpu_alone) {
    puna_model *model = toy_model_load((toy_shape){0});
    puna_request_options options = toy_options(120);
    options.grammar = "root ::= (<[300]> <[301]> <[302]> <[303]> <[304]>)+";
    static toy_reply reply;
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        puna_engine *engine =
            open_engine(model, on_gpu, (puna_speculation_options){.uses_ngrams = true, .only_on_cpu = true});
        toy_ask(engine, model, 1, 10, options, &reply);
        for (int i = 0; i < 120; i++) assert_int_equal(reply.tokens[i], 300 + i % 5);
        assert_int_equal(puna_engine_speculates(engine), !on_gpu);
        assert_in_range(engine->record.steps, on_gpu ? 120 : 1, on_gpu ? 120 : 30);
        puna_engine_free(engine);
    }
    puna_model_free(model);
}

typedef struct {
    puna_model *model;
    puna_placement_options placement;
} pair;

static puna_status submit_to_pair(void *user) {
    const pair *p = user;
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_engine *engine;
    PUNA_TRY(puna_engine_create_on(&machine, p->model, NULL, &p->placement, &engine, NULL));
    const puna_status status = puna_submit(engine, &(puna_prompt){.tokens = {text, 1}}, NULL, NULL, NULL);
    puna_engine_free(engine);
    return status;
}

TEST(a_draft_model_may_fail_or_run_out_of_memory) {
    char *path = toy_model_write((toy_shape){.layers = 1});
    pair p = {toy_model_load((toy_shape){.layers = 4}), {.speculation = {.uses_ngrams = true, .model_path = path}}};
    test_each_allocation_failing(submit_to_pair, &p);

    toy_log[0] = '\0';
    puna_engine *engine = open_engine(p.model, true, p.placement.speculation);
    static toy_reply reply;
    toy_submit(engine, p.model, (puna_token[]){1}, 1, toy_options(9), &reply);
    puna_step_launch(engine);
    mock_gpu.calls_until_failure = 3; /* after this step's end and its logits */
    toy_drain(engine);
    assert_int_equal(reply.n_tokens, 9);
    assert_non_null(strstr(toy_log, "going on without the draft model: CUDA0 fell off"));
    puna_engine_free(engine);
    puna_model_free(p.model);
    remove(path);
    puna_free(path);
}

/* The device has a byte too little for both models' whole contexts. */
static void check_room_for_drafts(const char *device) {
    char *path = toy_model_write((toy_shape){.layers = 2});
    puna_model *model = toy_model_load((toy_shape){.layers = 4});
    const puna_engine_options options = {.size = sizeof options, .device = device, .threads = 1};
    puna_placement_options placement = {.has_margin = true, .least_context = 256};
    puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_layout alone, foreseen;
    puna_error err;
    assert_ok(puna_layout_foresee(model, &options, &placement, &machine, NULL, &alone, &err));
    placement.speculation.model_path = path;
    assert_ok(puna_layout_foresee(model, &options, &placement, &machine, NULL, &foreseen, &err));
    const uint64_t on_gpu = puna_footprint_total(alone.demand.gpu) + foreseen.claimed.gpu;
    const uint64_t on_host = puna_footprint_total(alone.demand.host) + foreseen.claimed.host;
    puna_layout_free(&foreseen);

    machine = on_gpu ? mock_machine(on_gpu - 1, PLENTY) : mock_machine(PLENTY, on_host - 1);
    puna_engine *engine;
    assert_ok(puna_layout_foresee(model, &options, &placement, &machine, NULL, &foreseen, &err));
    assert_ok(puna_engine_create_on(&machine, model, &options, &placement, &engine, &err));
    assert_in_range(foreseen.fit.context, 256, alone.fit.context - 1);
    assert_int_equal(engine->layout.fit.context, foreseen.fit.context);
    assert_true(!on_gpu || mock_gpu.bytes_used + foreseen.claimed.gpu < on_gpu);
    puna_engine_free(engine);
    puna_layout_free(&foreseen);
    puna_layout_free(&alone);
    puna_model_free(model);
    remove(path);
    puna_free(path);
}

TEST(a_plan_leaves_room_for_the_draft_model) {
    check_room_for_drafts("CUDA0");
    check_room_for_drafts("ref");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draft_continues_the_longest_match),
        cmocka_unit_test(chances_follow_what_the_reply_has_done),
        cmocka_unit_test(drafts_shrink_with_their_chances_and_with_the_load),
        cmocka_unit_test(a_gpu_leaves_its_kernel_for_one_token_only_for_a_long_draft),
        cmocka_unit_test(a_reply_that_repeats_takes_few_steps_unless_the_default_leaves_a_gpu_alone),
        cmocka_unit_test(a_draft_model_may_fail_or_run_out_of_memory),
        cmocka_unit_test(a_plan_leaves_room_for_the_draft_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
