/* Finds out what a GPU offers, and opens it. */
#include "backend/opencl/opencl.h"

enum { LEAST_THREADS = 256, LEAST_SHARED_BYTES = 32 << 10, MOST_SHARED_BYTES = 64 << 10 };

puna_status puna_opencl_status(cl_int result, puna_error *err) {
    enum { NVIDIA_FAULT = -9999 };
    switch (result) {
    case CL_SUCCESS: return PUNA_OK;
    case CL_OUT_OF_HOST_MEMORY: return puna_fail_memory(err);
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_INVALID_BUFFER_SIZE: return puna_fail(err, PUNA_ERR_MEMORY, "the GPU is out of memory; lower -c or -ngl");
    /* OpenCL has no code for a lost device. These are what drivers give instead. */
    case CL_OUT_OF_RESOURCES:
    case CL_INVALID_COMMAND_QUEUE:
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
    case NVIDIA_FAULT:
        return puna_fail(err, PUNA_ERR_DEVICE,
                         "the GPU was lost, by a reset or a fault (OpenCL error %d); restart, with a lower -ub if a "
                         "prompt was being read",
                         result);
    case CL_DEVICE_NOT_AVAILABLE: return puna_fail(err, PUNA_ERR_DEVICE, "the GPU is not available to this process");
    case CL_PLATFORM_NOT_FOUND_KHR: return puna_fail(err, PUNA_ERR_DEVICE, "no OpenCL driver is installed");
    default: return puna_fail(err, PUNA_ERR_DEVICE, "the OpenCL driver failed with error %d", result);
    }
}

/* A way round a driver's bugs. */
static bool is_disabled(const char *feature) {
    const char *list = puna_environment("PUNA_OPENCL_DISABLE");
    return list && strstr(list, feature);
}

/* ---- Questions. One that the driver does not know gives zeros. ---- */

static void ask(const puna_opencl *gpu, cl_device_info what, void *answer, size_t bytes) {
    memset(answer, 0, bytes);
    if (gpu->cl->clGetDeviceInfo(gpu->id, what, bytes, answer, NULL) != CL_SUCCESS) memset(answer, 0, bytes);
}

/* Of any width, since the host is little-endian. */
static uint64_t number(const puna_opencl *gpu, cl_device_info what) {
    uint64_t answer;
    ask(gpu, what, &answer, sizeof answer);
    return answer;
}

static bool offers(const char *extensions, const char *name) {
    const size_t length = strlen(name);
    for (const char *at = extensions; (at = strstr(at, name)); at += length)
        if (at[length] == ' ' || !at[length]) return true;
    return false;
}

/* ---- Examining ---- */

static puna_status examine_limits(puna_opencl *gpu, puna_error *err) {
    char version[256]; /* "OpenCL 1.2 " and anything */
    ask(gpu, CL_DEVICE_VERSION, version, sizeof version);
    if (strncmp(version, "OpenCL 1.2", strlen("OpenCL 1.2")) < 0)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "its driver is older than OpenCL 1.2");
    gpu->version = version[strlen("OpenCL ")] - '0';
    if (!number(gpu, CL_DEVICE_AVAILABLE) || !number(gpu, CL_DEVICE_COMPILER_AVAILABLE))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "it is unavailable, or its driver has no compiler");
    if (!number(gpu, CL_DEVICE_ENDIAN_LITTLE)) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "it is big-endian");
    const uint64_t shared_bytes = number(gpu, CL_DEVICE_LOCAL_MEM_SIZE);
    if (number(gpu, CL_DEVICE_MAX_WORK_GROUP_SIZE) < LEAST_THREADS || shared_bytes < LEAST_SHARED_BYTES)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "its work-groups lack %d threads or %d KiB", LEAST_THREADS,
                         LEAST_SHARED_BYTES >> 10);

    gpu->is_software = number(gpu, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    gpu->is_integrated = gpu->is_software || number(gpu, CL_DEVICE_HOST_UNIFIED_MEMORY);
    gpu->total_bytes = number(gpu, CL_DEVICE_GLOBAL_MEM_SIZE);
    gpu->traits = (puna_traits){.largest_buffer = number(gpu, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                                .shared_bytes = (int32_t)PUNA_MIN(shared_bytes, MOST_SHARED_BYTES),
                                .cores = (int32_t)number(gpu, CL_DEVICE_MAX_COMPUTE_UNITS)};
    return PUNA_OK;
}

/* The extension's first version cannot be asked. */
static bool has_fast_khr_dots(const puna_opencl *gpu) {
    cl_device_integer_dot_product_acceleration_properties_khr speeds = {.signed_accelerated = CL_TRUE};
    gpu->cl->clGetDeviceInfo(gpu->id, CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED_KHR,
                             sizeof speeds, &speeds, NULL);
    return speeds.signed_accelerated || gpu->is_software;
}

static void examine_extensions(puna_opencl *gpu, const char *offered) {
    enum { FIRST_WITH_DP4A = 61 };
    if (offers(offered, "cl_khr_device_uuid")) ask(gpu, CL_DEVICE_UUID_KHR, gpu->uuid, sizeof gpu->uuid);
    if (offers(offered, "cl_amd_device_attribute_query")) {
        char board[sizeof gpu->name]; /* its plain name is the chip's, such as gfx1100 */
        ask(gpu, CL_DEVICE_BOARD_NAME_AMD, board, sizeof board);
        if (*board) memcpy(gpu->name, board, sizeof board);
        gpu->traits.subgroup = (int32_t)number(gpu, CL_DEVICE_WAVEFRONT_WIDTH_AMD);
        gpu->tells_free_memory = !gpu->is_software;
    }
    /* NVIDIA's driver has neither sub-groups nor dot products, but its compiler takes their instructions. */
    if (offers(offered, "cl_nv_device_attribute_query") && offers(offered, "cl_nv_compiler_options")) {
        const uint64_t capability = 10 * number(gpu, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                                    number(gpu, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
        gpu->has_ptx = capability >= FIRST_WITH_DP4A && !is_disabled("ptx");
        gpu->traits.subgroup = (int32_t)number(gpu, CL_DEVICE_WARP_SIZE_NV);
    }
    /* PoCL's go wrong in kernels that are not optimised. */
    gpu->has_subgroups =
        !gpu->is_software && !is_disabled("subgroups") &&
        (offers(offered, "cl_intel_subgroups") || (gpu->version == 2 && offers(offered, "cl_khr_subgroups")) ||
         (gpu->version >= 3 && number(gpu, CL_DEVICE_MAX_NUM_SUB_GROUPS)));
    gpu->has_khr_dots = gpu->version >= 3 && offers(offered, "cl_khr_integer_dot_product") && has_fast_khr_dots(gpu);
    /* Software takes the faster paths however slowly it runs them, so that it tests them. */
    gpu->traits.has_dots = (gpu->has_ptx || gpu->has_khr_dots || gpu->is_software) && !is_disabled("dots");
}

puna_status puna_opencl_examine(puna_opencl *gpu, puna_error *err) {
    ask(gpu, CL_DEVICE_NAME, gpu->name, sizeof gpu->name);
    ask(gpu, CL_DRIVER_VERSION, gpu->driver_version, sizeof gpu->driver_version);
    PUNA_TRY(examine_limits(gpu, err));
    size_t bytes = 0;
    PUNA_OPENCL_TRY(gpu->cl->clGetDeviceInfo(gpu->id, CL_DEVICE_EXTENSIONS, 0, NULL, &bytes));
    char *offered = puna_malloc(bytes + 1, 1);
    if (!offered) return puna_fail_memory(err);
    ask(gpu, CL_DEVICE_EXTENSIONS, offered, bytes + 1);
    examine_extensions(gpu, offered);
    puna_free(offered);
    return PUNA_OK;
}

/* Only AMD's driver says what other processes hold. */
uint64_t puna_opencl_free_bytes(const puna_opencl *gpu) {
    const uint64_t held = gpu->held_bytes;
    uint64_t bytes = gpu->total_bytes - PUNA_MIN(held, gpu->total_bytes);
    size_t kibibytes[2] = {0}; /* in all, and in one piece */
    if (gpu->tells_free_memory) ask(gpu, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, kibibytes, sizeof kibibytes);
    if (kibibytes[0]) bytes = PUNA_MIN(bytes, (uint64_t)kibibytes[0] << 10);
    return gpu->is_integrated ? PUNA_MIN(bytes, puna_host_memory().available) : bytes;
}

puna_status puna_opencl_open(puna_opencl *gpu, puna_error *err) {
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)gpu->platform, 0};
    cl_int result = CL_SUCCESS;
    puna_mutex_lock(gpu->lock);
    if (!gpu->context) gpu->context = gpu->cl->clCreateContext(properties, 1, &gpu->id, NULL, NULL, &result);
    puna_mutex_unlock(gpu->lock);
    return puna_opencl_status(result, err);
}
