/* The Vulkan back end on a driver that fails on demand, and on a device with small buffers. Any device will do. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/vulkan/vulkan.h"

#define GPU_NAME "Vulkan0"
#include "backend/driver_faults.h"

static puna_vulkan *gpu;
static puna_vulkan_functions real, faulty;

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
    return --compilations_left == 0 ? VK_ERROR_UNKNOWN
                                    : real.vkCreateComputePipelines(device, cache, count, infos, hooks, out);
}

static VKAPI_ATTR VkResult VKAPI_CALL submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    return --submissions_left == 0 ? VK_ERROR_DEVICE_LOST : real.vkQueueSubmit(queue, count, infos, fence);
}

TEST(a_shader_that_does_not_compile_falls_back_to_the_cpu) {
    for (int shader = 1; shader < 12; shader += 5) {
        gpu->n_pipelines = 0;
        compilations_left = shader;
        assert_false(answers(NULL, "cannot compile the shader '"));
    }
    assert_true(answers(NULL, ""));
}

TEST(weights_go_through_staging_or_straight_to_shared_memory) {
    gpu->is_unified = !gpu->is_unified;
    assert_true(answers("Vulkan0", ""));
    gpu->is_unified = !gpu->is_unified;
}

static VKAPI_ATTR VkResult VKAPI_CALL refuse_saved(VkDevice device, const VkPipelineCacheCreateInfo *info,
                                                   const VkAllocationCallbacks *hooks, VkPipelineCache *out) {
    return info->pInitialData ? VK_ERROR_INITIALIZATION_FAILED : real.vkCreatePipelineCache(device, info, hooks, out);
}

TEST(a_cache_that_the_driver_refuses_is_replaced) {
    gpu->layout = VK_NULL_HANDLE, faulty.vkCreatePipelineCache = refuse_saved;
    assert_true(answers("Vulkan0", ""));
    assert_true(gpu->cache != VK_NULL_HANDLE && gpu->saved_bytes);
    faulty.vkCreatePipelineCache = real.vkCreatePipelineCache;
}

static int load(void **state) {
    (void)state;
    gpu = puna_vulkan_of(machine.devices.devices);
    faulty = real = *gpu->vk;
    faulty.vkAllocateMemory = allocate, faulty.vkFreeMemory = release;
    faulty.vkCreateComputePipelines = compile, faulty.vkQueueSubmit = submit;
    gpu->vk = &faulty, traits = &gpu->traits;
    load_model();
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
        DRIVER_FAULT_TESTS,
        cmocka_unit_test(a_shader_that_does_not_compile_falls_back_to_the_cpu),
        cmocka_unit_test(weights_go_through_staging_or_straight_to_shared_memory),
        cmocka_unit_test(a_cache_that_the_driver_refuses_is_replaced),
    };
    return cmocka_run_group_tests(tests, load, free_model);
}
