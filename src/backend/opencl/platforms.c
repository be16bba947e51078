/* Loads OpenCL, and lists the GPUs of its platforms. */
#include <stdio.h>

#include "backend/opencl/opencl.h"

#if defined(_WIN32)
#define LOADER "OpenCL.dll"
#elif defined(__ANDROID__)
#define LOADER "libOpenCL.so"
#else
#define LOADER PUNA_LIBRARY_FILE("OpenCL", "1")
#endif

enum { MOST_PLATFORMS = 16, MOST_GPUS = 8 };

/* Drivers take long to start, and to compile kernels, so the process has one of these for good. */
static struct {
    puna_opencl_functions cl;
    puna_opencl gpus[MOST_GPUS];
    size_t n_gpus;
    puna_error why_none;
} found;

/* Two platforms may offer one GPU. */
static bool is_repeat(const puna_opencl *gpu) {
    static const uint8_t unknown[sizeof gpu->uuid];
    for (const puna_opencl *other = found.gpus; other < gpu; other++)
        if (memcmp(other->uuid, gpu->uuid, sizeof unknown) == 0 && memcmp(gpu->uuid, unknown, sizeof unknown) != 0 &&
            other->platform != gpu->platform)
            return true;
    return false;
}

static void consider(cl_platform_id platform, cl_device_id id) {
    puna_opencl *gpu = &found.gpus[found.n_gpus];
    *gpu = (puna_opencl){.cl = &found.cl, .platform = platform, .id = id};
    puna_error err;
    if (puna_opencl_examine(gpu, &err) != PUNA_OK)
        puna_error_set(&found.why_none, err.status, "OpenCL cannot use %.100s: %s", gpu->name, err.message);
    else if (!is_repeat(gpu) && (gpu->lock = puna_mutex_create()))
        found.n_gpus++;
}

static void add_devices(cl_platform_id platform, cl_device_type type) {
    cl_device_id ids[MOST_GPUS];
    cl_uint count = 0;
    if (found.cl.clGetDeviceIDs(platform, type, MOST_GPUS, ids, &count) != CL_SUCCESS) return;
    for (cl_uint i = 0; i < PUNA_MIN(count, MOST_GPUS) && found.n_gpus < MOST_GPUS; i++) consider(platform, ids[i]);
}

static puna_status find_gpus(puna_error *err) {
    static const char *const names[] = {PUNA_OPENCL_FUNCTIONS(PUNA_FUNCTION_NAME) NULL};
    PUNA_TRY(puna_library_bind(LOADER, names, &found.cl, err));
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    PUNA_OPENCL_TRY(found.cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &count));
    count = PUNA_MIN(count, MOST_PLATFORMS);
    puna_error_set(err, PUNA_ERR_DEVICE, "OpenCL shows no GPU");
    for (cl_uint i = 0; i < count; i++) add_devices(platforms[i], CL_DEVICE_TYPE_GPU);
    for (cl_uint i = 0; i < count && puna_environment("PUNA_SOFTWARE_GPUS"); i++)
        add_devices(platforms[i], CL_DEVICE_TYPE_CPU);
    return PUNA_OK;
}

puna_status puna_opencl_devices(puna_device *devices, size_t capacity, size_t *count, puna_error *err) {
    puna_search_once(find_gpus, &found.why_none);
    *count = PUNA_MIN(found.n_gpus, capacity);
    for (size_t i = 0; i < *count; i++) {
        const puna_opencl *gpu = &found.gpus[i];
        puna_device *device = &devices[i];
        *device = (puna_device){.backend = &puna_backend_module.backend,
                                .index = (int)i,
                                .is_gpu = true,
                                .total_bytes = gpu->total_bytes,
                                .free_bytes = puna_opencl_free_bytes(gpu),
                                .is_integrated = gpu->is_integrated};
        memcpy(device->uuid, gpu->uuid, sizeof device->uuid);
        snprintf(device->name, sizeof device->name, "OpenCL%zu", i);
        snprintf(device->description, sizeof device->description, "%.100s", gpu->name);
    }
    return found.n_gpus ? PUNA_OK : puna_fail(err, found.why_none.status, "%s", found.why_none.message);
}

puna_opencl *puna_opencl_of(const puna_device *device) { return &found.gpus[device->index]; }
