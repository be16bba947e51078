/* Loads Vulkan, and lists its GPUs. */
#include <stdio.h>
#include <string.h>

#include "backend/vulkan/vulkan.h"

#if defined(_WIN32)
#define LOADER "vulkan-1.dll"
#elif defined(__ANDROID__)
#define LOADER "libvulkan.so"
#else
#define LOADER PUNA_LIBRARY_FILE("vulkan", "1")
#endif

enum { MOST_GPUS = 8 };

/* Drivers take long to start, and to compile pipelines, so the process has one of these for good. */
static struct {
    puna_vulkan_functions vk;
    VkInstance instance;
    puna_vulkan gpus[MOST_GPUS];
    size_t n_gpus;
    puna_error why_none;
} found;

static void consider(VkPhysicalDevice physical) {
    puna_vulkan *gpu = &found.gpus[found.n_gpus];
    *gpu = (puna_vulkan){.vk = &found.vk, .physical = physical};
    puna_error err;
    if (puna_vulkan_examine(gpu, found.instance, &err) != PUNA_OK) {
        puna_error_set(&found.why_none, err.status, "Vulkan cannot use %.100s: %s", gpu->properties.deviceName,
                       err.message);
        return;
    }
    if (gpu->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU && !puna_environment("PUNA_SOFTWARE_GPUS")) return;
    /* Two drivers may offer one GPU. The loader lists the preferred one first. */
    for (const puna_vulkan *other = found.gpus; other < gpu; other++)
        if (memcmp(other->uuid, gpu->uuid, sizeof gpu->uuid) == 0) return;
    if ((gpu->lock = puna_mutex_create())) found.n_gpus++;
}

static puna_status find_gpus(puna_error *err) {
    static const char *const names[] = {PUNA_VULKAN_FUNCTIONS(PUNA_FUNCTION_NAME) NULL};
    PUNA_TRY(puna_library_bind(LOADER, names, &found.vk, err));
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Puna",
                                           .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    PUNA_VULKAN_TRY(found.vk.vkCreateInstance(&info, NULL, &found.instance));

    VkPhysicalDevice physicals[MOST_GPUS];
    uint32_t count = MOST_GPUS;
    if (found.vk.vkEnumeratePhysicalDevices(found.instance, &count, physicals) < 0) count = 0;
    puna_error_set(err, PUNA_ERR_DEVICE, "Vulkan shows no GPU");
    for (uint32_t i = 0; i < count; i++) consider(physicals[i]);
    if (!found.n_gpus) found.vk.vkDestroyInstance(found.instance, NULL); /* which unloads the drivers */
    return PUNA_OK;
}

/* Of the largest heap that is local to it. */
static void measure_memory(const puna_vulkan *gpu, puna_device *device) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                gpu->has_budget ? &budget : NULL};
    gpu->vk->vkGetPhysicalDeviceMemoryProperties2(gpu->physical, &memory);
    for (uint32_t h = 0; h < memory.memoryProperties.memoryHeapCount; h++) {
        const VkMemoryHeap heap = memory.memoryProperties.memoryHeaps[h];
        const uint64_t available =
            gpu->has_budget ? budget.heapBudget[h] - PUNA_MIN(budget.heapUsage[h], budget.heapBudget[h]) : heap.size;
        if (gpu->is_unified) /* its heaps are all RAM */
            device->total_bytes += heap.size, device->free_bytes += available;
        else if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap.size > device->total_bytes)
            device->total_bytes = heap.size, device->free_bytes = available;
    }
    if (!gpu->is_unified) return;
    /* What passes the host's total was set aside by the firmware. */
    const uint64_t set_aside = device->total_bytes - PUNA_MIN(puna_host_memory().total, device->total_bytes);
    device->free_bytes = PUNA_MIN(device->free_bytes, puna_host_memory().available + set_aside);
}

puna_status puna_vulkan_devices(puna_device *devices, size_t capacity, size_t *count, puna_error *err) {
    puna_search_once(find_gpus, &found.why_none);
    *count = PUNA_MIN(found.n_gpus, capacity);
    for (size_t i = 0; i < *count; i++) {
        const puna_vulkan *gpu = &found.gpus[i];
        puna_device *device = &devices[i];
        *device = (puna_device){.backend = &puna_backend_module.backend,
                                .index = (int)i,
                                .is_gpu = true,
                                .is_integrated = gpu->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU};
        memcpy(device->uuid, gpu->uuid, sizeof device->uuid);
        snprintf(device->name, sizeof device->name, "Vulkan%zu", i);
        snprintf(device->description, sizeof device->description, "%.100s", gpu->properties.deviceName);
        measure_memory(gpu, device);
    }
    return found.n_gpus ? PUNA_OK : puna_fail(err, found.why_none.status, "%s", found.why_none.message);
}

puna_vulkan *puna_vulkan_of(const puna_device *device) { return &found.gpus[device->index]; }
