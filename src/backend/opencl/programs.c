/* Compiles the variants of kernels as they are needed, and keeps them on disk. */
#include <inttypes.h>
#include <stdio.h>

#include "backend/kernel_cache.h"
#include "backend/opencl/opencl.h"
#include "base/fingerprint.h"

typedef struct {
    char text[64];
} options;

/* The oldest language that has what the device offers. Software would spend seconds optimising each kernel. */
static options options_for(const puna_opencl *gpu) {
    const char *language = gpu->version < 2 || !(gpu->has_subgroups || gpu->has_khr_dots) ? "1.2"
                           : gpu->version == 2                                            ? "2.0"
                                                                                          : "3.0";
    options o;
    snprintf(o.text, sizeof o.text, "-cl-std=CL%s -w%s", language, gpu->is_software ? " -cl-opt-disable" : "");
    return o;
}

/* The caller releases the program, which lives on in the kernel. */
static cl_int build(const puna_opencl *gpu, cl_program program, cl_kernel *out) {
    cl_int result = gpu->cl->clBuildProgram(program, 1, &gpu->id, options_for(gpu).text, NULL, NULL);
    if (result == CL_SUCCESS) *out = gpu->cl->clCreateKernel(program, "start", &result);
    return result;
}

/* ---- On disk ---- */

/* A file is named by the device and the variant, so that a new driver or source replaces it. It starts with `stamp`. */
typedef struct {
    char name[96];
    puna_fingerprint stamp;
} cache_entry;

static cache_entry entry_for(const puna_opencl *gpu, const puna_variant *variant, puna_str source) {
    puna_fingerprint print = puna_fingerprint_of(gpu->name, strlen(gpu->name));
    puna_fingerprint_add(&print, &variant->threads, sizeof *variant - offsetof(puna_variant, threads));
    cache_entry entry = {.stamp = puna_fingerprint_of(source.data, source.length)};
    snprintf(entry.name, sizeof entry.name, "opencl-%s-%016" PRIx64, variant->kernel, print.low);
    puna_fingerprint_add(&entry.stamp, gpu->driver_version, strlen(gpu->driver_version));
    const options o = options_for(gpu);
    puna_fingerprint_add(&entry.stamp, o.text, strlen(o.text));
    return entry;
}

static bool load(const puna_opencl *gpu, const cache_entry *entry, cl_kernel *out) {
    puna_buf saved = {0};
    puna_kernel_cache_read(entry->name, &saved);
    cl_program program = NULL;
    if (saved.length > sizeof entry->stamp && memcmp(saved.data, &entry->stamp, sizeof entry->stamp) == 0) {
        const size_t bytes = saved.length - sizeof entry->stamp;
        const unsigned char *binary = (const unsigned char *)saved.data + sizeof entry->stamp;
        program = gpu->cl->clCreateProgramWithBinary(gpu->context, 1, &gpu->id, &bytes, &binary, NULL, NULL);
    }
    const bool is_loaded = program && build(gpu, program, out) == CL_SUCCESS;
    if (program) gpu->cl->clReleaseProgram(program);
    puna_buf_free(&saved);
    return is_loaded;
}

static void save(const puna_opencl *gpu, const cache_entry *entry, cl_program program) {
    size_t bytes = 0;
    if (gpu->cl->clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL) != CL_SUCCESS) return;
    char *content = bytes ? puna_malloc(sizeof entry->stamp + bytes, 1) : NULL;
    if (!content) return;
    memcpy(content, &entry->stamp, sizeof entry->stamp);
    char *binary = content + sizeof entry->stamp;
    if (gpu->cl->clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) == CL_SUCCESS)
        puna_kernel_cache_write(entry->name, (puna_str){content, sizeof entry->stamp + bytes});
    puna_free(content);
}

/* ---- Compiling ---- */

/* Gives the line of the compiler's log that has its first error. */
static puna_status explain(const puna_opencl *gpu, cl_program program, puna_error *err) {
    enum { LONGEST_LINE = 200 };
    size_t bytes = 0;
    gpu->cl->clGetProgramBuildInfo(program, gpu->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = puna_calloc(bytes + 1, 1);
    if (!log) return puna_fail_memory(err);
    gpu->cl->clGetProgramBuildInfo(program, gpu->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    const char *line = strstr(log, "error");
    if (!line) line = log + strspn(log, " \r\n");
    while (line > log && line[-1] != '\n') line--;
    if (!*line) line = "the compiler gave no reason";
    puna_error_set(err, PUNA_ERR_DEVICE, "%.*s", (int)PUNA_MIN(strcspn(line, "\r\n"), LONGEST_LINE), line);
    puna_free(log);
    return PUNA_ERR_DEVICE;
}

static puna_status load_or_compile(const puna_opencl *gpu, const puna_variant *variant, puna_str source, cl_kernel *out,
                                   puna_error *err) {
    const cache_entry entry = entry_for(gpu, variant, source);
    if (load(gpu, &entry, out)) return PUNA_OK;
    cl_int result;
    cl_program program = gpu->cl->clCreateProgramWithSource(gpu->context, 1, &source.data, &source.length, &result);
    PUNA_OPENCL_TRY(result);
    result = build(gpu, program, out);
    if (result == CL_SUCCESS) save(gpu, &entry, program);
    const puna_status status =
        result == CL_BUILD_PROGRAM_FAILURE ? explain(gpu, program, err) : puna_opencl_status(result, err);
    gpu->cl->clReleaseProgram(program);
    return status;
}

/* Mobile GPUs allow a kernel fewer threads the more registers it takes, and would say so only when it is launched. */
static puna_status keep_if_runnable(const puna_opencl *gpu, cl_kernel kernel, int32_t threads, puna_error *err) {
    size_t most = SIZE_MAX;
    gpu->cl->clGetKernelWorkGroupInfo(kernel, gpu->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL);
    if (most >= (size_t)threads) return PUNA_OK;
    gpu->cl->clReleaseKernel(kernel);
    return puna_fail(err, PUNA_ERR_DEVICE, "it needs %d threads, and the GPU has room for %zu", threads, most);
}

static puna_status find_or_add(puna_opencl *gpu, const puna_variant *variant, size_t words, cl_kernel *out,
                               puna_error *err) {
    for (const puna_opencl_kernel *k = gpu->kernels; k && k < gpu->kernels + gpu->n_kernels; k++) {
        *out = k->kernel;
        if (puna_is_same_variant(&k->variant, variant)) return PUNA_OK;
    }
    if (!PUNA_RESERVE(gpu->kernels, gpu->kernel_capacity, gpu->n_kernels + 1)) return puna_fail_memory(err);
    puna_buf source = {0};
    puna_opencl_write_source(gpu, variant, words, &source);
    puna_status status =
        source.failed ? puna_fail_memory(err) : load_or_compile(gpu, variant, puna_buf_str(&source), out, err);
    puna_buf_free(&source);
    if (status == PUNA_OK) status = keep_if_runnable(gpu, *out, variant->threads, err);
    if (status == PUNA_OK)
        gpu->kernels[gpu->n_kernels++] = (puna_opencl_kernel){*variant, *out};
    else
        puna_error_prefix(err, "cannot compile the kernel '%s' for %.100s", variant->kernel, gpu->name);
    return status;
}

puna_status puna_opencl_kernel_for(puna_opencl *gpu, const puna_variant *variant, size_t words, cl_kernel *out,
                                   puna_error *err) {
    puna_mutex_lock(gpu->lock);
    const puna_status status = find_or_add(gpu, variant, words, out, err);
    puna_mutex_unlock(gpu->lock);
    return status;
}
