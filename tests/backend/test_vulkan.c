/* The Vulkan back end on a driver that fails on demand, and on a device with small buffers. Any device will do. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/vulkan/vulkan.h"
#include "support/toy_model.h"

enum { PROMPT = 40, GENERATED = 4 };

static puna_model *model;
static puna_machine machine = {.host_free = (uint64_t)1 << 36};
static puna_vulkan *gpu;
static puna_vulkan_functions real, faulty;
static toy_reply on_cpu, on_gpu;

/* The call that brings one of these to zero fails. */
static int allocations_left, pipelines_left, submissions_left;
static int buffers_held;
static VkDeviceSize largest_allocation;

static VKAPI_ATTR VkResult VKAPI_CALL allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                                               const VkAllocationCallbacks *hooks, VkDeviceMemory *out) {
    if (--allocations_left == 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    if (allocations_left == -1) return allocations_left = 0, VK_ERROR_OUT_OF_DEVICE_MEMORY; /* of other types too */
    largest_allocation = PUNA_MAX(largest_allocation, info->allocationSize);
    buffers_held++;
    return real.vkAllocateMemory(device, info, hooks, out);
}

static VKAPI_ATTR void VKAPI_CALL release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *hooks) {
    buffers_held -= memory != VK_NULL_HANDLE;
    real.vkFreeMemory(device, memory, hooks);
}

static VKAPI_ATTR VkResult VKAPI_CALL compile(VkDevice device, VkPipelineCache cache, uint32_t count,
                                              const VkComputePipelineCreateInfo *infos,
                                              const VkAllocationCallbacks *hooks, VkPipeline *out) {
    return --pipelines_left == 0 ? VK_ERROR_UNKNOWN
                                 : real.vkCreateComputePipelines(device, cache, count, infos, hooks, out);
}

static VKAPI_ATTR VkResult VKAPI_CALL submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    return --submissions_left == 0 ? VK_ERROR_DEVICE_LOST : real.vkQueueSubmit(queue, count, infos, fence);
}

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
    allocations_left = pipelines_left = submissions_left = -2;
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

TEST(a_shader_that_does_not_compile_falls_back_to_the_cpu) {
    for (int shader = 1; shader < 12; shader += 5) {
        gpu->n_pipelines = 0;
        pipelines_left = shader;
        assert_false(answers(NULL, "cannot compile the shader '"));
    }
    assert_true(answers(NULL, ""));
}

TEST(a_device_lost_while_loading_falls_back_to_the_cpu) {
    submissions_left = 2;
    assert_false(answers(NULL, "the GPU was lost"));
}

TEST(a_device_that_was_named_fails_instead) {
    puna_engine *engine;
    puna_error err;
    submissions_left = 1;
    assert_fails(create("Vulkan0", &engine, &err), PUNA_ERR_DEVICE, "the GPU was lost");
    assert_int_equal(buffers_held, 0);
}

TEST(a_failed_submission_fails_only_its_request) {
    puna_engine *engine;
    puna_error err;
    static toy_reply reply;
    assert_ok(create("Vulkan0", &engine, &err));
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

TEST(weights_go_through_staging_or_straight_to_shared_memory) {
    gpu->is_unified = !gpu->is_unified;
    assert_true(answers("Vulkan0", ""));
    gpu->is_unified = !gpu->is_unified;
}

TEST(no_buffer_passes_the_limit_of_the_device) {
    const uint64_t usual = gpu->traits.largest_buffer;
    gpu->traits.largest_buffer = 8 << 20; /* the largest thing that this model needs */
    largest_allocation = 0;
    assert_true(answers("Vulkan0", ""));
    assert_in_range(largest_allocation, 1, gpu->traits.largest_buffer);
    gpu->traits.largest_buffer = usual;
}

static int load(void **state) {
    (void)state;
    gpu = puna_vulkan_of(machine.devices.devices);
    faulty = real = *gpu->vk;
    faulty.vkAllocateMemory = allocate, faulty.vkFreeMemory = release;
    faulty.vkCreateComputePipelines = compile, faulty.vkQueueSubmit = submit;
    gpu->vk = &faulty;
    allocations_left = -2;
    machine.devices.count = 1;
    size_t count = 0;
    puna_error err;
    assert_ok(puna_backend_ref.devices(machine.devices.devices + machine.devices.count++, 1, &count, &err));
    model = toy_model_load((toy_shape){0});
    for (int is_gpu = 0; is_gpu < 2; is_gpu++) {
        puna_engine *engine;
        assert_ok(create(is_gpu ? "Vulkan0" : "none", &engine, &err));
        ask(engine, is_gpu ? &on_gpu : &on_cpu);
        puna_engine_free(engine);
    }
    return 0;
}

static int unload(void **state) {
    (void)state;
    puna_model_free(model);
    return 0;
}

int main(void) {
    enum { SKIPPED = 77 };
    setenv("PUNA_SOFTWARE_GPUS", "1", 1);
    puna_error why;
    if (puna_vulkan_devices(machine.devices.devices, 1, &machine.devices.count, &why) != PUNA_OK) {
        fprintf(stderr, "%s\n", why.message);
        return getenv("CI") ? EXIT_FAILURE : SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exhausted_memory_falls_back_to_the_cpu),
        cmocka_unit_test(a_shader_that_does_not_compile_falls_back_to_the_cpu),
        cmocka_unit_test(a_device_lost_while_loading_falls_back_to_the_cpu),
        cmocka_unit_test(a_device_that_was_named_fails_instead),
        cmocka_unit_test(a_failed_submission_fails_only_its_request),
        cmocka_unit_test(weights_go_through_staging_or_straight_to_shared_memory),
        cmocka_unit_test(no_buffer_passes_the_limit_of_the_device),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
