/* The OpenCL driver of the portable GPU back end. */
#pragma once

/* Only the functions of 1.2 are called; later versions give some of the constants. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include "backend/compute/driver.h"
#include "base/str.h"
#include "base/system.h"
#include "base/thread.h"

/* clang-format off */
#define PUNA_OPENCL_FUNCTIONS(X) \
    X(clBuildProgram) X(clCreateBuffer) X(clCreateCommandQueue) X(clCreateContext) X(clCreateKernel) \
    X(clCreateProgramWithBinary) X(clCreateProgramWithSource) X(clEnqueueCopyBuffer) X(clEnqueueMapBuffer) \
    X(clEnqueueMarkerWithWaitList) X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) X(clEnqueueUnmapMemObject) \
    X(clEnqueueWriteBuffer) X(clFinish) X(clFlush) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clGetPlatformIDs) \
    X(clGetProgramBuildInfo) X(clGetProgramInfo) X(clReleaseCommandQueue) X(clReleaseEvent) X(clReleaseMemObject) \
    X(clGetKernelWorkGroupInfo) X(clReleaseKernel) X(clReleaseProgram) X(clSetKernelArg) X(clWaitForEvents)
/* clang-format on */

typedef struct {
    PUNA_OPENCL_FUNCTIONS(PUNA_FUNCTION_POINTER)
} puna_opencl_functions;

/* A kernel or one of their headers. */
typedef struct {
    const char *name, *text;
} puna_kernel_file;

/* Ends with a NULL name. The build writes it. */
extern const puna_kernel_file puna_kernel_files[];

typedef struct {
    puna_variant variant;
    cl_kernel kernel;
} puna_opencl_kernel;

/* A GPU. Once opened it stays so, with its kernels, for all the process's programs. */
typedef struct {
    const puna_opencl_functions *cl;
    cl_platform_id platform;
    cl_device_id id;
    char name[128], driver_version[512]; /* Qualcomm's versions have some 200 characters */
    uint8_t uuid[16];
    int version; /* the major one */
    puna_traits traits;
    uint64_t total_bytes;
    bool is_software, is_integrated, tells_free_memory;
    bool has_ptx, has_khr_dots, has_subgroups;
    _Atomic uint64_t held_bytes; /* by this process */

    puna_mutex *lock; /* of the rest, and of the kernels' arguments */
    cl_context context;
    puna_opencl_kernel *kernels;
    size_t n_kernels, kernel_capacity;
} puna_opencl;

/* Kernels take their arguments as 8-byte words. */
enum { PUNA_OPENCL_MOST_WORDS = 16 };

/* device.c */
puna_status puna_opencl_status(cl_int result, puna_error *err);
#define PUNA_OPENCL_TRY(call) PUNA_TRY(puna_opencl_status((call), err))
/* Fills in all above `lock` from `cl` and `id`, or says what the device lacks. */
puna_status puna_opencl_examine(puna_opencl *gpu, puna_error *err);
uint64_t puna_opencl_free_bytes(const puna_opencl *gpu);
puna_status puna_opencl_open(puna_opencl *gpu, puna_error *err);

/* platforms.c */
puna_opencl *puna_opencl_of(const puna_device *device);
puna_status puna_opencl_devices(puna_device *devices, size_t capacity, size_t *count, puna_error *err);

/* source.c */
void puna_opencl_write_source(const puna_opencl *gpu, const puna_variant *variant, size_t words, puna_buf *out);

/* programs.c */
/* Compiles it the first time. */
puna_status puna_opencl_kernel_for(puna_opencl *gpu, const puna_variant *variant, size_t words, cl_kernel *out,
                                   puna_error *err);

/* queue.c */
PUNA_API extern const puna_driver puna_backend_module;
