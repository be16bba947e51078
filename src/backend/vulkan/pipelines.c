/* Compiles the variants of kernels as they are needed, and keeps them on disk. */
#include <stdio.h>
#include <string.h>

#include "backend/kernel_cache.h"
#include "backend/vulkan/vulkan.h"

bool puna_vulkan_has_build(puna_shader_build build) {
    for (const puna_shader *shader = puna_shaders; shader->kernel; shader++)
        if (shader->build == build) return true;
    return false;
}

/* ---- On disk ---- */

/* The driver itself checks that the file is from its own version. */
static void name_cache(const puna_vulkan *gpu, char name[64]) {
    snprintf(name, 64, "vulkan-%04x-%04x", gpu->properties.vendorID, gpu->properties.deviceID);
}

static bool create_cache(puna_vulkan *gpu, const void *data, size_t bytes) {
    const VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, .initialDataSize = bytes,
                                            .pInitialData = data};
    gpu->saved_bytes = bytes;
    return gpu->vk->vkCreatePipelineCache(gpu->device, &info, NULL, &gpu->cache) == VK_SUCCESS;
}

puna_status puna_vulkan_load_pipelines(puna_vulkan *gpu, puna_error *err) {
    char name[64];
    name_cache(gpu, name);
    puna_buf saved = {0};
    puna_kernel_cache_read(name, &saved);
    /* Without an empty cache in its place, a file that the driver refuses would never be replaced. */
    if (!create_cache(gpu, saved.data, saved.length) && !create_cache(gpu, NULL, 0)) gpu->cache = VK_NULL_HANDLE;
    puna_buf_free(&saved);

    const VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, PUNA_VULKAN_CONSTANT_BYTES};
    const VkPipelineLayoutCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &constants};
    VkPipelineLayout layout;
    PUNA_VULKAN_TRY(gpu->vk->vkCreatePipelineLayout(gpu->device, &info, NULL, &layout));
    gpu->layout = layout;
    return PUNA_OK;
}

void puna_vulkan_save_pipelines(puna_vulkan *gpu) {
    puna_mutex_lock(gpu->lock);
    size_t bytes = 0;
    if (gpu->cache && gpu->vk->vkGetPipelineCacheData(gpu->device, gpu->cache, &bytes, NULL) == VK_SUCCESS &&
        bytes != gpu->saved_bytes) {
        char name[64], *data = puna_malloc(bytes, 1);
        name_cache(gpu, name);
        if (data && gpu->vk->vkGetPipelineCacheData(gpu->device, gpu->cache, &bytes, data) == VK_SUCCESS)
            puna_kernel_cache_write(name, (puna_str){data, gpu->saved_bytes = bytes});
        puna_free(data);
    }
    puna_mutex_unlock(gpu->lock);
}

/* ---- Compiling ---- */

static const puna_shader *find_shader(const puna_vulkan *gpu, const puna_variant *variant) {
    const puna_shader_build wanted = variant->uses_matrices ? gpu->matrices
                                     : gpu->has_dots        ? PUNA_SHADER_DOTS
                                                            : PUNA_SHADER_PLAIN;
    const puna_shader *plain = NULL;
    for (const puna_shader *shader = puna_shaders; shader->kernel; shader++) {
        if (strcmp(shader->kernel, variant->kernel) != 0) continue;
        if (shader->build == wanted) return shader;
        if (shader->build == PUNA_SHADER_PLAIN) plain = shader;
    }
    return plain;
}

static VkResult compile(const puna_vulkan *gpu, const puna_variant *v, VkPipeline *out) {
    enum { NVIDIA = 0x10de };
    const puna_traits *t = &gpu->traits;
    const bool may_truncate = gpu->properties.vendorID != NVIDIA;
    const int32_t values[] = {
        v->threads,     v->threads,  v->type,
        v->second_type, v->sizes[0], v->sizes[1],
        v->sizes[2],    v->sizes[3], v->uses_matrices ? t->matrix_subgroup : PUNA_MIN(gpu->least_subgroup, v->threads),
        t->matrix_m,    t->matrix_n, t->matrix_k,
        may_truncate};
    VkSpecializationMapEntry entries[PUNA_COUNT(values)];
    for (uint32_t i = 0; i < PUNA_COUNT(values); i++)
        entries[i] = (VkSpecializationMapEntry){i, i * (uint32_t)sizeof *values, sizeof *values};
    const VkSpecializationInfo constants = {PUNA_COUNT(values), entries, sizeof values, values};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroup = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = (uint32_t)t->matrix_subgroup};
    VkComputePipelineCreateInfo info = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main",
                                                  .pSpecializationInfo = &constants},
                                        .layout = gpu->layout};
    if (v->uses_matrices)
        info.stage.pNext = &subgroup, info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;

    const puna_shader *shader = find_shader(gpu, v);
    if (!shader) return VK_ERROR_FEATURE_NOT_PRESENT;
    const VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = shader->bytes,
                                           .pCode = shader->words};
    VkResult result = gpu->vk->vkCreateShaderModule(gpu->device, &code, NULL, &info.stage.module);
    if (result != VK_SUCCESS) return result;
    result = gpu->vk->vkCreateComputePipelines(gpu->device, gpu->cache, 1, &info, NULL, out);
    gpu->vk->vkDestroyShaderModule(gpu->device, info.stage.module, NULL);
    return result;
}

static puna_status find_or_compile(puna_vulkan *gpu, const puna_variant *variant, VkPipeline *out, puna_error *err) {
    for (const puna_pipeline *p = gpu->pipelines; p && p < gpu->pipelines + gpu->n_pipelines; p++) {
        *out = p->pipeline;
        if (puna_is_same_variant(&p->variant, variant)) return PUNA_OK;
    }
    if (!PUNA_RESERVE(gpu->pipelines, gpu->pipeline_capacity, gpu->n_pipelines + 1)) return puna_fail_memory(err);
    const puna_status status = puna_vulkan_status(compile(gpu, variant, out), err);
    if (status == PUNA_OK)
        gpu->pipelines[gpu->n_pipelines++] = (puna_pipeline){*variant, *out};
    else
        puna_error_prefix(err, "cannot compile the shader '%s' for %.100s", variant->kernel,
                          gpu->properties.deviceName);
    return status;
}

puna_status puna_vulkan_pipeline(puna_vulkan *gpu, const puna_variant *variant, VkPipeline *out, puna_error *err) {
    puna_mutex_lock(gpu->lock);
    const puna_status status = find_or_compile(gpu, variant, out, err);
    puna_mutex_unlock(gpu->lock);
    return status;
}
