/* Placement, fitting and failures, on a mock GPU. It computes as `ref` does, so no placement may change a bit. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/mock_gpu.h"
#include "support/toy_model.h"

#define PLENTY ((uint64_t)1 << 36)

enum { LAYERS = 3, PROMPT = 130, GENERATED = 3, SHORT_PROMPT = 3 };

static puna_model *model;
static toy_reply expected, expected_short;
static puna_engine_options options;

static puna_status create(puna_machine machine, puna_placement_options placement, puna_engine **out, puna_error *err) {
    toy_log[0] = '\0';
    return puna_engine_create_on(&machine, model, &options, &placement, out, err);
}

static puna_engine *open_engine(uint64_t gpu_bytes, puna_placement_options placement) {
    puna_engine *engine;
    puna_error err;
    assert_ok(create(mock_machine(gpu_bytes, PLENTY), placement, &engine, &err));
    return engine;
}

static puna_placement_options gpu_layers(int32_t count) {
    return (puna_placement_options){.has_gpu_layers = true, .gpu_layers = count};
}

static void assert_logged(const char *words) {
    if (!strstr(toy_log, words)) fail_msg("'%s' is not in:\n%s", words, toy_log);
}

static void expect_short_reply(puna_engine *engine) {
    toy_reply reply;
    toy_ask(engine, model, 1, SHORT_PROMPT, toy_options(GENERATED), &reply);
    toy_assert_same(&reply, &expected_short, "a short prompt");
}

/* Counts the ops of each step that ran on the GPU, and frees the engine. */
static void expect_on_gpu(puna_engine *engine, long attention, long experts, long candidates) {
    expect_short_reply(engine);
    assert_int_equal(mock_gpu.ops_run[PUNA_OP_ATTENTION], attention * GENERATED);
    assert_int_equal(mock_gpu.ops_run[PUNA_OP_EXPERTS], experts * GENERATED);
    assert_int_equal(mock_gpu.ops_run[PUNA_OP_CANDIDATES], candidates * GENERATED);
    assert_int_equal(mock_gpu.streamed_ops, 0);
    puna_engine_free(engine);
}

static int reset_options(void **state) {
    (void)state;
    options = (puna_engine_options)PUNA_ENGINE_OPTIONS_INIT;
    return 0;
}

static int load_model(void **state) {
    reset_options(state);
    model = toy_model_load((toy_shape){.layers = LAYERS, .experts = 8});
    puna_engine *engine = open_engine(PLENTY, gpu_layers(0));
    toy_ask(engine, model, 1, SHORT_PROMPT, toy_options(GENERATED), &expected_short);
    toy_ask(engine, model, 2, PROMPT, toy_options(GENERATED), &expected);
    puna_engine_free(engine);
    return mock_gpu.steps != 0;
}

static int free_model(void **state) {
    (void)state;
    puna_model_free(model);
    return 0;
}

TEST(the_gpu_is_the_default_and_keeps_the_logits) {
    puna_engine *engine = open_engine(PLENTY, (puna_placement_options){0});
    assert_logged("CUDA0: 4 of 4 layers");
    assert_string_equal(puna_engine_device(engine)->name, "CUDA0");
    puna_request_options request = toy_options(GENERATED);
    request.logits = PUNA_LOGITS_NONE;
    toy_reply reply;
    toy_ask(engine, model, 1, SHORT_PROMPT, request, &reply);
    assert_memory_equal(reply.tokens, expected_short.tokens, sizeof reply.tokens);
    assert_int_equal(mock_gpu.floats_read, 0);
    puna_engine_free(engine);
}

TEST(gpu_layers_count_back_from_the_output) {
    for (int32_t count = 1; count <= LAYERS + 1; count++)
        expect_on_gpu(open_engine(PLENTY, gpu_layers(count)), count - 1, count - 1, 1);
    expect_on_gpu(open_engine(PLENTY, gpu_layers(99)), LAYERS, LAYERS, 1);
    assert_logged("4 of 4 layers");
}

TEST(experts_stay_on_the_host_when_asked) {
    expect_on_gpu(open_engine(PLENTY, (puna_placement_options){.cpu_expert_layers = 2}), LAYERS, LAYERS - 2, 1);
    assert_logged("the experts of 2 layers stay in host memory");
    expect_on_gpu(open_engine(PLENTY, (puna_placement_options){.cpu_expert_layers = INT32_MAX}), LAYERS, 0, 1);
}

TEST(host_weights_stream_for_long_prompts_only) {
    const puna_placement_options placements[] = {{.cpu_expert_layers = INT32_MAX}, gpu_layers(2)};
    for (size_t i = 0; i < PUNA_COUNT(placements); i++) {
        puna_engine *engine = open_engine(PLENTY, placements[i]);
        toy_reply reply;
        toy_ask(engine, model, 2, PROMPT, toy_options(GENERATED), &reply);
        toy_assert_same(&reply, &expected, "streaming");
        assert_int_equal(mock_gpu.fewest_streamed_tokens, PROMPT);
        toy_ask(engine, model, 2, PROMPT, toy_options(GENERATED), &reply);
        toy_assert_same(&reply, &expected, "a page copied on both devices");
        assert_int_equal(mock_gpu.page_copies, 1);
        puna_engine_free(engine);
    }
}

static puna_placement_options overrides(const char *text) { return (puna_placement_options){.tensor_overrides = text}; }

TEST(the_first_matching_override_places_a_tensor) {
    expect_on_gpu(open_engine(PLENTY, overrides("exps=CPU")), LAYERS, 0, 1);
    expect_on_gpu(open_engine(PLENTY, overrides("blk\\.(1){1,2}\\.=cuda0,exps=cpu")), LAYERS, 1, 1);
    expect_on_gpu(open_engine(PLENTY, overrides("^output=CPU;nothing=CPU")), LAYERS, LAYERS, 0);
    assert_logged("'nothing' matches no weight matrix");

    puna_placement_options placement = gpu_layers(0);
    placement.tensor_overrides = "blk.2.*exps=CUDA0";
    expect_on_gpu(open_engine(PLENTY, placement), 0, 1, 0);
}

TEST(bad_overrides_are_refused) {
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_engine *engine;
    puna_error err;
    assert_fails(create(machine, overrides("exps"), &engine, &err), PUNA_ERR_ARGUMENT, "is not REGEX=BUFFER");
    assert_fails(create(machine, overrides("(=CPU"), &engine, &err), PUNA_ERR_ARGUMENT, "not a regular expression");
    assert_fails(create(machine, overrides("a=CUDA7"), &engine, &err), PUNA_ERR_ARGUMENT, "use CPU or CUDA0");
}

TEST(a_device_is_chosen_by_name_or_by_free_memory) {
    puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_device *devices = machine.devices.devices;
    devices[machine.devices.count++] = devices[1];
    devices[1] = devices[0];
    devices[1].name[4] = '1';
    devices[1].free_bytes++;
    const char *const names[][2] = {{NULL, "CUDA1"}, {"cuda0", "CUDA0"}, {"none", "ref"}};
    puna_engine *engine;
    puna_error err;
    for (size_t i = 0; i < PUNA_COUNT(names); i++) {
        options.device = names[i][0];
        assert_ok(create(machine, gpu_layers(99), &engine, &err));
        assert_string_equal(puna_engine_settings(engine)->device, names[i][1]);
        puna_engine_free(engine);
    }
    options.device = "CUDA2";
    assert_fails(create(machine, gpu_layers(0), &engine, &err), PUNA_ERR_ARGUMENT, "choose from CUDA0, CUDA1, ref");
}

TEST(falling_back_to_the_cpu_is_never_silent) {
    puna_machine machine = mock_machine(PLENTY, PLENTY);
    mock_gpu.declined_kinds = 1 << PUNA_OP_ATTENTION;
    puna_engine *engine;
    puna_error err;
    assert_ok(create(machine, gpu_layers(99), &engine, &err));
    assert_logged("CUDA0 cannot run 3 ops, which run on the CPU; the first is attention: no such kernel");
    expect_on_gpu(engine, 0, LAYERS, 1);

    expect_on_gpu(open_engine(1000, (puna_placement_options){0}), 0, 0, 0);
    assert_logged("too little for a layer; running on the CPU");

    machine.devices.devices[0] = machine.devices.devices[--machine.devices.count];
    machine.devices.why_no_gpu = (puna_error){PUNA_ERR_DEVICE, "no driver"};
    assert_ok(create(machine, gpu_layers(99), &engine, &err));
    assert_logged("there is no GPU: no driver");
    puna_engine_free(engine);

    machine.devices.why_no_cpu = (puna_error){PUNA_ERR_ARGUMENT, "bad PUNA_CPU_ISA"};
    assert_fails(create(machine, gpu_layers(0), &engine, &err), PUNA_ERR_ARGUMENT, "bad PUNA_CPU_ISA");
}

TEST(the_plan_counts_what_the_driver_holds) {
    puna_machine machine = mock_machine(PLENTY, PLENTY);
    for (size_t i = 0; i < machine.devices.count; i++) machine.devices.devices[i].total_bytes += 527 << 20;
    puna_engine *engine;
    puna_error err;
    assert_ok(create(machine, (puna_placement_options){0}, &engine, &err));
    char words[64];
    snprintf(words, sizeof words, " %d MiB in all, with the 527 MiB", 527 + (int)(mock_gpu.bytes_used >> 20));
    assert_logged(words);
    puna_engine_free(engine);
}

/* Small steps and a short context, so that the weights decide. */
static uint64_t bytes_for_everything(void) {
    options.context = 64;
    options.chunk_tokens = 4;
    options.max_sequences = 1;
    puna_engine_free(open_engine(PLENTY, gpu_layers(99)));
    return mock_gpu.bytes_used;
}

TEST(any_amount_of_memory_is_fitted_with_experts_leaving_first) {
    const uint64_t everything = bytes_for_everything();
    long fewest_experts = LAYERS, fewest_layers = LAYERS;
    for (uint64_t share = 32; share > 0; share--) {
        puna_engine *engine = open_engine(everything * share / 32, (puna_placement_options){.has_margin = true});
        if (mock_gpu.bytes_used) assert_logged(puna_size(mock_gpu.bytes_used).text);
        expect_short_reply(engine);
        puna_engine_free(engine);
        const long experts = mock_gpu.ops_run[PUNA_OP_EXPERTS] / GENERATED;
        const long layers = mock_gpu.ops_run[PUNA_OP_ATTENTION] / GENERATED;
        assert_true(experts <= fewest_experts && layers <= fewest_layers && (layers == LAYERS || experts == 0));
        assert_int_equal(experts == LAYERS, share == 32);
        fewest_experts = experts;
        fewest_layers = layers;
    }
    assert_int_equal(fewest_layers, 0);
}

TEST(too_little_memory_names_a_flag_that_works) {
    const uint64_t everything = bytes_for_everything();
    puna_placement_options placement = gpu_layers(99);
    puna_engine *engine;
    puna_error err;
    assert_fails(create(mock_machine(everything - 1, PLENTY), placement, &engine, &err), PUNA_ERR_MEMORY,
                 "--n-cpu-moe");
    assert_non_null(strstr(err.message, puna_size(everything).text));
    placement.cpu_expert_layers = (int32_t)strtol(strrchr(err.message, ' '), NULL, 10);
    expect_on_gpu(open_engine(everything - 1, placement), LAYERS, LAYERS - placement.cpu_expert_layers, 1);
}

TEST(the_next_step_runs_while_a_token_is_handed_out) {
    puna_engine *engine = open_engine(PLENTY, gpu_layers(99));
    toy_reply reply;
    toy_submit(engine, model, (puna_token[]){5, 6}, 2, toy_options(4), &reply);
    for (const puna_event *event; (event = toy_next(engine));)
        if (event->kind == PUNA_EVENT_TOKEN) assert_int_equal(mock_gpu.in_step, reply.n_tokens < 4);
    assert_int_equal(mock_gpu.steps, 4);

    toy_submit(engine, model, (puna_token[]){5, 6}, 2, toy_options(9), &reply);
    while (reply.n_tokens < 2) toy_next(engine);
    puna_cancel(engine, reply.id);
    toy_drain(engine);
    assert_true(reply.end.reason == PUNA_END_CANCELLED && reply.n_tokens == 2);

    toy_submit(engine, model, (puna_token[]){5, 6}, 2, toy_options(9), &reply);
    toy_next(engine);
    assert_true(mock_gpu.in_step);
    puna_engine_free(engine);
}

/* Returns false once the failure comes too late to matter. */
static bool survives_failure(puna_engine *engine, long call) {
    mock_gpu.calls_until_failure = 0;
    expect_short_reply(engine); /* leaves a page to be copied */
    mock_gpu.calls_until_failure = call;
    puna_token tokens[SHORT_PROMPT];
    toy_tokens(1, tokens, SHORT_PROMPT);
    toy_reply replies[3];
    for (int i = 0; i < 3; i++) toy_submit(engine, model, tokens, SHORT_PROMPT, toy_options(GENERATED), &replies[i]);
    toy_drain(engine);

    int failed = 0;
    for (int i = 0; i < 3; i++) {
        if (replies[i].end.reason == PUNA_END_ERROR) {
            assert_int_equal(replies[i].error.status, PUNA_ERR_DEVICE);
            assert_string_equal(replies[i].error.message, "CUDA0 fell off the bus");
            failed++;
        } else {
            toy_assert_same(&replies[i], &expected_short, "beside a failure");
        }
    }
    assert_int_equal(failed > 0, mock_gpu.calls_until_failure == 0);
    assert_true(failed <= options.max_sequences);
    return failed > 0;
}

TEST(a_device_error_fails_the_requests_in_flight_and_no_others) {
    options.max_sequences = 2;
    for (int32_t on_host = 0; on_host < 2; on_host++) {
        puna_engine *engine = open_engine(PLENTY, (puna_placement_options){.cpu_expert_layers = on_host});
        long call = 1;
        while (survives_failure(engine, call)) call++;
        assert_true(call > 20);
        puna_engine_free(engine);
    }
}

static puna_status create_split_engine(void *user) {
    (void)user;
    puna_engine *engine;
    const puna_status status = create(mock_machine(PLENTY, PLENTY), overrides("blk.1=CPU"), &engine, NULL);
    puna_engine_free(engine);
    return status;
}

TEST(each_allocation_may_fail) { test_each_allocation_failing(create_split_engine, NULL); }

#define CASE(name) cmocka_unit_test_setup(name, reset_options)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(the_gpu_is_the_default_and_keeps_the_logits),
        CASE(gpu_layers_count_back_from_the_output),
        CASE(experts_stay_on_the_host_when_asked),
        CASE(host_weights_stream_for_long_prompts_only),
        CASE(the_first_matching_override_places_a_tensor),
        CASE(bad_overrides_are_refused),
        CASE(a_device_is_chosen_by_name_or_by_free_memory),
        CASE(falling_back_to_the_cpu_is_never_silent),
        CASE(the_plan_counts_what_the_driver_holds),
        CASE(any_amount_of_memory_is_fitted_with_experts_leaving_first),
        CASE(too_little_memory_names_a_flag_that_works),
        CASE(the_next_step_runs_while_a_token_is_handed_out),
        CASE(a_device_error_fails_the_requests_in_flight_and_no_others),
        CASE(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, load_model, free_model);
}
