/* Finds out what a GPU offers, and opens it. */
#include <string.h>

#include "backend/vulkan/khr_matrices.h"
#include "backend/vulkan/vulkan.h"

enum { LEAST_THREADS = 256, LEAST_SHARED_BYTES = 32 << 10, MOST_SHAPES = 128, MOST_FAMILIES = 16 };

puna_status puna_vulkan_status(VkResult result, puna_error *err) {
    switch (result) {
    case VK_SUCCESS: return PUNA_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY: return puna_fail_memory(err);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return puna_fail(err, PUNA_ERR_MEMORY, "the GPU is out of memory; lower -c or -ngl");
    case VK_ERROR_DEVICE_LOST:
        return puna_fail(
            err, PUNA_ERR_DEVICE,
            "the GPU was lost, by a reset or a fault; restart, with a lower -ub if a prompt was being read");
    case VK_ERROR_INCOMPATIBLE_DRIVER: return puna_fail(err, PUNA_ERR_DEVICE, "no Vulkan driver is installed");
    default: return puna_fail(err, PUNA_ERR_DEVICE, "the Vulkan driver failed with error %d", (int)result);
    }
}

/* A way round a driver's bugs. */
static bool is_disabled(const char *feature) {
    const char *list = puna_environment("PUNA_VULKAN_DISABLE");
    return list && strstr(list, feature);
}

typedef struct {
    VkExtensionProperties *at;
    uint32_t count;
} extension_list;

static bool offers(extension_list list, const char *name) {
    for (uint32_t i = 0; i < list.count; i++)
        if (strcmp(list.at[i].extensionName, name) == 0) return true;
    return false;
}

/* For a struct that a device may not know. Unwanted, it stays zero. */
static void chain(void *head, void *link, VkStructureType type, bool is_wanted) {
    VkBaseOutStructure *first = head, *added = link;
    if (!is_wanted) return;
    *added = (VkBaseOutStructure){type, first->pNext};
    first->pNext = added;
}

typedef struct {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dots;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT sizes;
    VkPhysicalDeviceCooperativeMatrixFeaturesNV matrices; /* KHR's has the same fields */
} features;

static void chain_features(features *f, bool dots, puna_shader_build matrices) {
    f->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    chain(&f->core, &f->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, true);
    chain(&f->core, &f->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, true);
    chain(&f->core, &f->dots, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR, dots);
    chain(&f->core, &f->sizes, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT, matrices);
    chain(&f->core, &f->matrices,
          matrices == PUNA_SHADER_KHR_MATRICES ? VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR
                                               : VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV,
          matrices);
}

/* ---- Cooperative matrices ---- */

static const char *matrix_extension(puna_shader_build build) {
    return build == PUNA_SHADER_KHR_MATRICES ? "VK_KHR_cooperative_matrix" : VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME;
}

static void offer_shape(puna_traits *best, VkCooperativeMatrixPropertiesNV s) {
    const bool is_usable = s.AType == VK_COMPONENT_TYPE_FLOAT16_NV && s.BType == s.AType &&
                           s.CType == VK_COMPONENT_TYPE_FLOAT32_NV && s.DType == s.CType &&
                           s.scope == VK_SCOPE_SUBGROUP_NV && (s.MSize == 8 || s.MSize == 16) &&
                           (s.NSize == 8 || s.NSize == 16) && (s.KSize == 8 || s.KSize == 16);
    if (is_usable && (int32_t)(s.MSize * s.NSize * s.KSize) > best->matrix_m * best->matrix_n * best->matrix_k)
        best->matrix_m = (int32_t)s.MSize, best->matrix_n = (int32_t)s.NSize, best->matrix_k = (int32_t)s.KSize;
}

static void choose_shape(puna_vulkan *gpu, VkInstance instance) {
    const bool is_khr = gpu->matrices == PUNA_SHADER_KHR_MATRICES;
    const PFN_vkVoidFunction list =
        gpu->vk->vkGetInstanceProcAddr(instance, is_khr ? "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
                                                        : "vkGetPhysicalDeviceCooperativeMatrixPropertiesNV");
    VkCooperativeMatrixPropertiesKHR khr[MOST_SHAPES];
    VkCooperativeMatrixPropertiesNV nv[MOST_SHAPES];
    for (size_t i = 0; i < MOST_SHAPES; i++) {
        khr[i] = (VkCooperativeMatrixPropertiesKHR){VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
        nv[i] = (VkCooperativeMatrixPropertiesNV){VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_NV};
    }
    uint32_t count = MOST_SHAPES;
    if (!list || (is_khr ? ((PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)list)(gpu->physical, &count, khr)
                         : ((PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesNV)list)(gpu->physical, &count, nv)) < 0)
        return;
    for (uint32_t i = 0; i < count; i++) {
        const VkCooperativeMatrixPropertiesKHR *k = &khr[i];
        if (is_khr)
            nv[i] = (VkCooperativeMatrixPropertiesNV){0,        NULL,     k->MSize, k->NSize,      k->KSize,
                                                      k->AType, k->BType, k->CType, k->ResultType, k->scope};
        offer_shape(&gpu->traits, nv[i]);
    }
}

/* ---- Examining ---- */

/* One without graphics, if there is one, which leaves the desktop its own. */
static bool choose_family(puna_vulkan *gpu) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    gpu->vk->vkGetPhysicalDeviceQueueFamilyProperties(gpu->physical, &count, families);
    bool found = false;
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        gpu->family = i, found = true;
        if (!(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) || is_disabled("async")) break;
    }
    return found;
}

/* Intel's GPUs before Xe2, whose subgroups can be narrower than 16, multiply matrices more slowly than tiles. AMD's own
 * drivers emulate them before RDNA 3, which also brought fast dot products of mixed signs. */
static bool has_slow_matrices(uint32_t vendor, VkDriverId driver, uint32_t least_subgroup, bool has_mixed_dots) {
    enum { INTEL = 0x8086, XE2_SUBGROUP = 16 };
    if (vendor == INTEL) return least_subgroup < XE2_SUBGROUP;
    return (driver == VK_DRIVER_ID_AMD_PROPRIETARY || driver == VK_DRIVER_ID_AMD_OPEN_SOURCE) && !has_mixed_dots;
}

static puna_status examine_limits(puna_vulkan *gpu, extension_list offered, puna_error *err) {
    VkPhysicalDeviceProperties2 core = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceVulkan11Properties v11 = {0};
    VkPhysicalDeviceVulkan12Properties v12 = {0};
    VkPhysicalDeviceMaintenance4PropertiesKHR buffers = {.maxBufferSize = UINT64_MAX};
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes = {0};
    VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR dots = {0};
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {0};
    VkPhysicalDeviceShaderCoreProperties2AMD amd = {0};
    chain(&core, &v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, true);
    chain(&core, &v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, true);
    chain(&core, &buffers, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR,
          offers(offered, VK_KHR_MAINTENANCE_4_EXTENSION_NAME));
    chain(&core, &sizes, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT,
          offers(offered, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME));
    chain(&core, &dots, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR,
          offers(offered, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME));
    chain(&core, &nvidia, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV,
          offers(offered, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME));
    chain(&core, &amd, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD,
          offers(offered, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME));
    gpu->vk->vkGetPhysicalDeviceProperties2(gpu->physical, &core);

    const VkPhysicalDeviceLimits *limits = &core.properties.limits;
    if (!(v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) ||
        !(v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "it lacks subgroup arithmetic");
    if (PUNA_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) < LEAST_THREADS ||
        limits->maxComputeSharedMemorySize < LEAST_SHARED_BYTES)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "its workgroups lack %d threads or %d KiB", LEAST_THREADS,
                         LEAST_SHARED_BYTES >> 10);

    enum { GUESSED_CORES = 16, SMALLEST_SUBGROUP = 4, LARGEST_SUBGROUP = 64, MATRIX_SUBGROUP = 16 };
    const uint32_t cores = nvidia.shaderSMCount + amd.activeComputeUnitCount;
    const bool is_software = core.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    memcpy(gpu->uuid, v11.deviceUUID, sizeof gpu->uuid);
    gpu->traits = (puna_traits){
        .largest_buffer = PUNA_MIN(v11.maxMemoryAllocationSize, buffers.maxBufferSize),
        .shared_bytes = (int32_t)limits->maxComputeSharedMemorySize,
        .subgroup = (int32_t)PUNA_MIN(v11.subgroupSize, 2 * LARGEST_SUBGROUP),
        .cores = cores ? (int32_t)cores : GUESSED_CORES,
        .matrix_subgroup = (int32_t)PUNA_MAX(sizes.minSubgroupSize, PUNA_MIN(sizes.maxSubgroupSize, MATRIX_SUBGROUP))};
    gpu->least_subgroup =
        (int32_t)PUNA_MIN(sizes.minSubgroupSize ? sizes.minSubgroupSize : SMALLEST_SUBGROUP, LARGEST_SUBGROUP);
    /* Software takes the faster paths however slowly it runs them, so that it tests them. */
    gpu->has_dots &= dots.integerDotProduct4x8BitPackedSignedAccelerated || is_software;
    if (!(sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
        gpu->traits.matrix_subgroup > LARGEST_SUBGROUP ||
        has_slow_matrices(core.properties.vendorID, v12.driverID, sizes.minSubgroupSize,
                          dots.integerDotProduct4x8BitPackedMixedSignednessAccelerated))
        gpu->matrices = PUNA_SHADER_PLAIN;
    gpu->is_unified = (is_software || core.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) &&
                      !is_disabled("unified");
    return PUNA_OK;
}

static puna_status examine_with(puna_vulkan *gpu, VkInstance instance, extension_list offered, puna_error *err) {
    gpu->has_budget = offers(offered, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    gpu->has_dots = offers(offered, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME) &&
                    puna_vulkan_has_build(PUNA_SHADER_DOTS) && !is_disabled("dots");
    for (puna_shader_build b = PUNA_SHADER_NV_MATRICES; b >= PUNA_SHADER_KHR_MATRICES && !is_disabled("matrices"); b--)
        if (puna_vulkan_has_build(b) && offers(offered, matrix_extension(b))) gpu->matrices = b;
    PUNA_TRY(examine_limits(gpu, offered, err));

    features f = {0};
    chain_features(&f, gpu->has_dots, gpu->matrices);
    gpu->vk->vkGetPhysicalDeviceFeatures2(gpu->physical, &f.core);
    const char *lacking = !f.core.features.shaderInt64      ? "shaderInt64"
                          : !f.v11.storageBuffer16BitAccess ? "storageBuffer16BitAccess"
                          : !f.v12.bufferDeviceAddress      ? "bufferDeviceAddress"
                          : !choose_family(gpu)             ? "a compute queue"
                                                            : NULL;
    if (lacking) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "it lacks %s", lacking);

    gpu->traits.has_dots = gpu->has_dots = f.dots.shaderIntegerDotProduct;
    if (f.matrices.cooperativeMatrix && f.sizes.subgroupSizeControl && f.sizes.computeFullSubgroups &&
        f.v12.shaderFloat16 && f.v12.vulkanMemoryModel)
        choose_shape(gpu, instance);
    if (!gpu->traits.matrix_m) gpu->matrices = PUNA_SHADER_PLAIN;
    return PUNA_OK;
}

puna_status puna_vulkan_examine(puna_vulkan *gpu, VkInstance instance, puna_error *err) {
    gpu->vk->vkGetPhysicalDeviceProperties(gpu->physical, &gpu->properties);
    if (gpu->properties.apiVersion < VK_API_VERSION_1_2)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "its driver is older than Vulkan 1.2");
    extension_list offered = {0};
    PUNA_VULKAN_TRY(gpu->vk->vkEnumerateDeviceExtensionProperties(gpu->physical, NULL, &offered.count, NULL));
    if (!(offered.at = puna_calloc(offered.count, sizeof *offered.at))) return puna_fail_memory(err);
    puna_status status = puna_vulkan_status(
        gpu->vk->vkEnumerateDeviceExtensionProperties(gpu->physical, NULL, &offered.count, offered.at), err);
    if (status == PUNA_OK) status = examine_with(gpu, instance, offered, err);
    puna_free(offered.at);
    return status;
}

/* ---- Opening ---- */

static puna_status create_device(puna_vulkan *gpu, puna_error *err) {
    const VkBool32 matrices = gpu->matrices != PUNA_SHADER_PLAIN;
    features f = {.core.features.shaderInt64 = VK_TRUE,
                  .v11.storageBuffer16BitAccess = VK_TRUE,
                  .v12 = {.bufferDeviceAddress = VK_TRUE,
                          .timelineSemaphore = VK_TRUE,
                          .shaderFloat16 = matrices,
                          .vulkanMemoryModel = matrices},
                  .dots.shaderIntegerDotProduct = VK_TRUE,
                  .sizes = {.subgroupSizeControl = VK_TRUE, .computeFullSubgroups = VK_TRUE},
                  .matrices.cooperativeMatrix = VK_TRUE};
    chain_features(&f, gpu->has_dots, gpu->matrices);
    const char *extensions[3];
    uint32_t count = 0;
    if (gpu->has_dots) extensions[count++] = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
    if (matrices) extensions[count++] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
    if (matrices) extensions[count++] = matrix_extension(gpu->matrices);
    const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = gpu->family,
                                           .queueCount = 1, .pQueuePriorities = &(float){1}};
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     &f.core,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = count,
                                     .ppEnabledExtensionNames = extensions};
    VkDevice device;
    PUNA_VULKAN_TRY(gpu->vk->vkCreateDevice(gpu->physical, &info, NULL, &device));
    gpu->vk->vkGetDeviceQueue(gpu->device = device, gpu->family, 0, &gpu->queue);
    return PUNA_OK;
}

puna_status puna_vulkan_open(puna_vulkan *gpu, puna_error *err) {
    puna_mutex_lock(gpu->lock);
    puna_status status = gpu->device ? PUNA_OK : create_device(gpu, err);
    if (status == PUNA_OK && !gpu->layout) status = puna_vulkan_load_pipelines(gpu, err);
    puna_mutex_unlock(gpu->lock);
    return status;
}
