/* The Vulkan driver of the portable GPU back end. */
#pragma once

#include <vulkan/vulkan_core.h>

#include "backend/compute/driver.h"
#include "base/system.h"
#include "base/thread.h"

/* clang-format off */
#define PUNA_VULKAN_FUNCTIONS(X) \
    X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindPipeline) \
    X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdPipelineBarrier) X(vkCmdPushConstants) X(vkCreateBuffer) \
    X(vkCreateCommandPool) X(vkCreateComputePipelines) X(vkCreateDevice) X(vkCreateInstance) X(vkCreatePipelineCache) \
    X(vkCreatePipelineLayout) X(vkCreateSemaphore) X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) \
    X(vkDestroyInstance) X(vkDestroySemaphore) X(vkDestroyShaderModule) X(vkEndCommandBuffer) \
    X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) X(vkFreeCommandBuffers) X(vkFreeMemory) \
    X(vkGetBufferDeviceAddress) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) X(vkGetInstanceProcAddr) \
    X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties2) X(vkGetPhysicalDeviceProperties) \
    X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPipelineCacheData) \
    X(vkGetSemaphoreCounterValue) X(vkMapMemory) X(vkQueueSubmit) X(vkWaitSemaphores)
/* clang-format on */

#define PUNA_VULKAN_POINTER(name) PFN_##name name;
typedef struct {
    PUNA_VULKAN_FUNCTIONS(PUNA_VULKAN_POINTER)
} puna_vulkan_functions;

/* A kernel as glslc built it: plain, or with one of the features below. */
typedef enum {
    PUNA_SHADER_PLAIN,
    PUNA_SHADER_DOTS,
    PUNA_SHADER_KHR_MATRICES,
    PUNA_SHADER_NV_MATRICES
} puna_shader_build;

typedef struct {
    const char *kernel;
    puna_shader_build build;
    const uint32_t *words;
    size_t bytes;
} puna_shader;

/* Ends with a NULL kernel. The build writes it. */
extern const puna_shader puna_shaders[];

typedef struct {
    puna_variant variant;
    VkPipeline pipeline;
} puna_pipeline;

/* A GPU. Once opened it stays so, with its pipelines, for all the process's programs. */
typedef struct {
    const puna_vulkan_functions *vk;
    VkPhysicalDevice physical;
    VkPhysicalDeviceProperties properties;
    uint8_t uuid[VK_UUID_SIZE];
    puna_traits traits;
    uint32_t family;
    int32_t least_subgroup;
    bool has_dots, has_budget, is_unified;
    puna_shader_build matrices; /* PLAIN if there are none */

    puna_mutex *lock; /* of the rest */
    VkDevice device;
    VkQueue queue;
    VkPipelineLayout layout;
    VkPipelineCache cache;
    puna_pipeline *pipelines;
    size_t n_pipelines, pipeline_capacity, saved_bytes;
} puna_vulkan;

/* The push constants are a kernel's arguments, and then the number of a dispatch's first block. */
enum { PUNA_VULKAN_ARGUMENT_BYTES = 120, PUNA_VULKAN_CONSTANT_BYTES = 124 };

/* device.c */
puna_status puna_vulkan_status(VkResult result, puna_error *err);
#define PUNA_VULKAN_TRY(call) PUNA_TRY(puna_vulkan_status((call), err))
/* Fills in all above `lock` from `vk` and `physical`, or says what the device lacks. */
puna_status puna_vulkan_examine(puna_vulkan *gpu, VkInstance instance, puna_error *err);
puna_status puna_vulkan_open(puna_vulkan *gpu, puna_error *err);

/* instance.c */
puna_vulkan *puna_vulkan_of(const puna_device *device);
PUNA_API extern const puna_driver puna_backend_module;
puna_status puna_vulkan_devices(puna_device *devices, size_t capacity, size_t *count, puna_error *err);

/* pipelines.c */
bool puna_vulkan_has_build(puna_shader_build build);
/* The caller holds the lock. */
puna_status puna_vulkan_load_pipelines(puna_vulkan *gpu, puna_error *err);
/* Compiles it the first time. */
puna_status puna_vulkan_pipeline(puna_vulkan *gpu, const puna_variant *variant, VkPipeline *out, puna_error *err);
void puna_vulkan_save_pipelines(puna_vulkan *gpu);
