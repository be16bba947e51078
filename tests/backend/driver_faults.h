/* The tests that every driver of the portable GPU back end must pass. The includer defines GPU_NAME, puts that device
 * first in `machine`, sets `traits`, and has its API's calls keep the counts below. */
#pragma once

#include <string.h>

#include "backend/compute/driver.h"
#include "support/toy_model.h"

enum { PROMPT = 40, GENERATED = 4 };

static puna_model *model;
static puna_machine machine = {.host_free = (uint64_t)1 << 36};
static puna_traits *traits;
static toy_reply on_cpu, on_gpu;

/* The call that brings one of these to zero fails. */
static int allocations_left, compilations_left, submissions_left;
static int buffers_held;
static uint64_t largest_allocation;

static puna_status create(const char *device, puna_engine **out, puna_error *err) {
    puna_engine_options options = PUNA_ENGINE_OPTIONS_INIT;
    options.device = device;
    options.context = 128;
    toy_log[0] = '\0';
    return puna_engine_create_on(&machine, model, &options, NULL, out, err);
}

static void ask(puna_engine *engine, toy_reply *reply) {
    toy_ask(engine, model, 1, PROMPT, toy_options(GENERATED), reply);
}

/* Returns whether the engine is on the GPU. If it is not, `warning` must have been logged. */
static bool answers(const char *device, const char *warning) {
    puna_engine *engine;
    puna_error err;
    assert_ok(create(device, &engine, &err));
    const bool is_on_gpu = puna_engine_device(engine)->is_gpu;
    if (!is_on_gpu && !(strstr(toy_log, warning) && strstr(toy_log, "running on the CPU"))) fail_msg("%s", toy_log);
    allocations_left = compilations_left = submissions_left = -2;
    static toy_reply reply;
    ask(engine, &reply);
    toy_assert_same(&reply, is_on_gpu ? &on_gpu : &on_cpu, "the reply");
    puna_engine_free(engine);
    assert_int_equal(buffers_held, 0);
    return is_on_gpu;
}

TEST(exhausted_memory_falls_back_to_the_cpu) {
    int allocation = 1;
    while (allocations_left = allocation, !answers(NULL, "the GPU is out of memory")) allocation++;
    assert_true(allocation > 3);
}

TEST(a_device_lost_while_loading_falls_back_to_the_cpu) {
    submissions_left = 2;
    assert_false(answers(NULL, "the GPU was lost"));
}

TEST(a_device_that_was_named_fails_instead) {
    puna_engine *engine;
    puna_error err;
    submissions_left = 1;
    assert_fails(create(GPU_NAME, &engine, &err), PUNA_ERR_DEVICE, "the GPU was lost");
    assert_int_equal(buffers_held, 0);
}

TEST(a_failed_submission_fails_only_its_request) {
    puna_engine *engine;
    puna_error err;
    static toy_reply reply;
    assert_ok(create(GPU_NAME, &engine, &err));
    int submission = 0;
    do {
        submissions_left = ++submission;
        ask(engine, &reply);
        if (submissions_left <= 0) assert_non_null(strstr(reply.error.message, "the GPU was lost"));
    } while (submissions_left <= 0);
    assert_true(submission > GENERATED);
    assert_int_equal(reply.n_tokens, GENERATED);
    assert_memory_equal(reply.tokens, on_gpu.tokens, GENERATED * sizeof *reply.tokens);
    puna_engine_free(engine);
    submissions_left = -2;
}

TEST(no_buffer_passes_the_limit_of_the_device) {
    const uint64_t usual = traits->largest_buffer;
    traits->largest_buffer = 8 << 20; /* the largest thing that this model needs */
    largest_allocation = 0;
    assert_true(answers(GPU_NAME, ""));
    assert_in_range(largest_allocation, 1, traits->largest_buffer);
    traits->largest_buffer = usual;
}

#define DRIVER_FAULT_TESTS \
    cmocka_unit_test(exhausted_memory_falls_back_to_the_cpu), \
        cmocka_unit_test(a_device_lost_while_loading_falls_back_to_the_cpu), \
        cmocka_unit_test(a_device_that_was_named_fails_instead), \
        cmocka_unit_test(a_failed_submission_fails_only_its_request), \
        cmocka_unit_test(no_buffer_passes_the_limit_of_the_device)

static void load_model(void) {
    allocations_left = -2;
    machine.devices.count = 1;
    size_t count = 0;
    puna_error err;
    assert_ok(puna_backend_ref.devices(machine.devices.devices + machine.devices.count++, 1, &count, &err));
    model = toy_model_load((toy_shape){0});
    for (int is_gpu = 0; is_gpu < 2; is_gpu++) {
        puna_engine *engine;
        assert_ok(create(is_gpu ? GPU_NAME : "none", &engine, &err));
        ask(engine, is_gpu ? &on_gpu : &on_cpu);
        puna_engine_free(engine);
    }
}

static int free_model(void **state) {
    (void)state;
    puna_model_free(model);
    return 0;
}
