/* The OpenCL back end on a driver that fails on demand, and on made-up devices. Any real device will do. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>

#include "backend/opencl/opencl.h"

#define GPU_NAME "OpenCL0"
#include "backend/driver_faults.h"

static puna_opencl *gpu;
static puna_opencl_functions real, faulty;
static bool refuses_binaries;
static int sources_compiled;

static cl_mem CL_API_CALL allocate(cl_context context, cl_mem_flags flags, size_t bytes, void *host, cl_int *result) {
    if (--allocations_left == 0) return *result = CL_MEM_OBJECT_ALLOCATION_FAILURE, NULL;
    largest_allocation = PUNA_MAX(largest_allocation, bytes);
    buffers_held++;
    return real.clCreateBuffer(context, flags, bytes, host, result);
}

static cl_int CL_API_CALL release(cl_mem memory) {
    buffers_held--;
    return real.clReleaseMemObject(memory);
}

static cl_program CL_API_CALL from_source(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                                          cl_int *result) {
    sources_compiled++;
    const char *broken = "kernel void start(void) { no_such_variable++; }";
    return --compilations_left == 0 ? real.clCreateProgramWithSource(context, 1, &broken, NULL, result)
                                    : real.clCreateProgramWithSource(context, count, texts, lengths, result);
}

static cl_program CL_API_CALL from_binary(cl_context context, cl_uint count, const cl_device_id *devices,
                                          const size_t *lengths, const unsigned char **binaries, cl_int *statuses,
                                          cl_int *result) {
    if (refuses_binaries) return NULL;
    return real.clCreateProgramWithBinary(context, count, devices, lengths, binaries, statuses, result);
}

static cl_int CL_API_CALL flush(cl_command_queue queue) {
    return --submissions_left == 0 ? CL_OUT_OF_RESOURCES : real.clFlush(queue);
}

static cl_int CL_API_CALL write_to_full_memory(cl_command_queue queue, cl_mem memory, cl_bool waits, size_t offset,
                                               size_t bytes, const void *from, cl_uint n_events, const cl_event *events,
                                               cl_event *event) {
    (void)queue, (void)memory, (void)waits, (void)offset, (void)bytes, (void)from, (void)n_events, (void)events;
    (void)event;
    return CL_OUT_OF_RESOURCES;
}

TEST(memory_that_runs_out_at_its_first_use_falls_back_to_the_cpu) {
    faulty.clEnqueueWriteBuffer = write_to_full_memory;
    assert_false(answers(NULL, "the GPU is out of memory"));
    faulty.clEnqueueWriteBuffer = real.clEnqueueWriteBuffer;
    assert_int_equal(gpu->held_bytes, 0);
}

TEST(a_kernel_that_does_not_compile_falls_back_to_the_cpu) {
    gpu->n_kernels = 0, refuses_binaries = true, compilations_left = 2;
    assert_false(answers(NULL, "cannot compile the kernel '"));
    assert_non_null(strstr(toy_log, "no_such_variable"));
    refuses_binaries = false;
}

static cl_int CL_API_CALL allow_few_threads(cl_kernel kernel, cl_device_id id, cl_kernel_work_group_info what,
                                            size_t room, void *answer, size_t *needed) {
    const cl_int result = real.clGetKernelWorkGroupInfo(kernel, id, what, room, answer, needed);
    if (what == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)answer = 128;
    return result;
}

TEST(a_kernel_with_too_many_threads_falls_back_to_the_cpu) {
    gpu->n_kernels = 0, faulty.clGetKernelWorkGroupInfo = allow_few_threads;
    assert_false(answers(NULL, "it needs 256 threads, and the GPU has room for 128"));
    faulty.clGetKernelWorkGroupInfo = real.clGetKernelWorkGroupInfo;
}

TEST(binaries_from_the_disk_give_the_same_bits) {
    gpu->n_kernels = 0, sources_compiled = 0;
    assert_true(answers(GPU_NAME, ""));
    assert_int_equal(sources_compiled, 0);
}

/* ---- Made-up devices ---- */

static struct {
    const char *version, *extensions;
    uint64_t threads, subgroups;
    cl_bool dots_are_fast;
    char driver_version[256];
} made_up;

static cl_int give(const void *value, size_t bytes, size_t room, void *answer, size_t *needed) {
    if (needed) *needed = bytes;
    if (answer && room < bytes) return CL_INVALID_VALUE;
    if (answer) memcpy(answer, value, bytes);
    return CL_SUCCESS;
}

static cl_int CL_API_CALL describe(cl_device_id id, cl_device_info what, size_t room, void *answer, size_t *needed) {
    (void)id;
    const char *text = NULL;
    uint64_t number = 1;
    switch (what) {
    case CL_DEVICE_NAME: text = "chip"; break;
    case CL_DEVICE_BOARD_NAME_AMD: text = "board"; break;
    case CL_DEVICE_VERSION: text = made_up.version; break;
    case CL_DRIVER_VERSION: text = made_up.driver_version; break;
    case CL_DEVICE_EXTENSIONS: text = made_up.extensions; break;
    case CL_DEVICE_TYPE: number = CL_DEVICE_TYPE_GPU; break;
    case CL_DEVICE_LOCAL_MEM_SIZE: number = 32 << 10; break;
    case CL_DEVICE_MAX_WORK_GROUP_SIZE: number = made_up.threads; break;
    case CL_DEVICE_MAX_NUM_SUB_GROUPS: number = made_up.subgroups; break;
    case CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED_KHR: number = made_up.dots_are_fast; break;
    default: break;
    }
    return text ? give(text, strlen(text) + 1, room, answer, needed)
                : give(&number, sizeof number, room, answer, needed);
}

static puna_status examine(puna_opencl *device, puna_error *err) {
    static const puna_opencl_functions functions = {.clGetDeviceInfo = describe};
    *device = (puna_opencl){.cl = &functions};
    return puna_opencl_examine(device, err);
}

TEST(a_device_is_refused_for_what_it_lacks_and_uses_what_it_offers) {
    puna_opencl device;
    puna_error err;
    made_up.version = "OpenCL 1.1 old", made_up.extensions = "cl_intel_subgroups_short", made_up.threads = 128;
    assert_fails(examine(&device, &err), PUNA_ERR_UNSUPPORTED, "older than OpenCL 1.2");
    made_up.version = "OpenCL 1.2 ";
    assert_fails(examine(&device, &err), PUNA_ERR_UNSUPPORTED, "256 threads");
    made_up.threads = 256;
    memset(made_up.driver_version, 'v', sizeof made_up.driver_version - 1);
    assert_ok(examine(&device, &err));
    assert_false(device.has_subgroups || device.traits.has_dots || device.has_ptx);
    assert_string_equal(device.name, "chip");
    assert_string_equal(device.driver_version, made_up.driver_version);

    made_up.version = "OpenCL 3.0 ", made_up.subgroups = 8;
    made_up.extensions = "cl_amd_device_attribute_query cl_khr_integer_dot_product";
    for (made_up.dots_are_fast = 0; made_up.dots_are_fast < 2; made_up.dots_are_fast++) {
        assert_ok(examine(&device, &err));
        assert_int_equal(device.traits.has_dots, made_up.dots_are_fast);
    }
    assert_true(device.has_subgroups);
    assert_string_equal(device.name, "board");
}

static int load(void **state) {
    (void)state;
    gpu = puna_opencl_of(machine.devices.devices);
    faulty = real = *gpu->cl;
    faulty.clCreateBuffer = allocate, faulty.clReleaseMemObject = release, faulty.clFlush = flush;
    faulty.clCreateProgramWithSource = from_source, faulty.clCreateProgramWithBinary = from_binary;
    gpu->cl = &faulty, traits = &gpu->traits;
    load_model();
    return 0;
}

int main(void) {
    enum { SKIPPED = 77 };
    setenv("PUNA_SOFTWARE_GPUS", "1", 1);
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 1); /* as in conftest.py */
    setenv("POCL_WORK_GROUP_METHOD", "loops", 1);
    puna_error why;
    if (puna_opencl_devices(machine.devices.devices, 1, &machine.devices.count, &why) != PUNA_OK) {
        fprintf(stderr, "%s\n", why.message);
        return getenv("CI") ? EXIT_FAILURE : SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        DRIVER_FAULT_TESTS,
        cmocka_unit_test(memory_that_runs_out_at_its_first_use_falls_back_to_the_cpu),
        cmocka_unit_test(a_kernel_that_does_not_compile_falls_back_to_the_cpu),
        cmocka_unit_test(a_kernel_with_too_many_threads_falls_back_to_the_cpu),
        cmocka_unit_test(binaries_from_the_disk_give_the_same_bits),
        cmocka_unit_test(a_device_is_refused_for_what_it_lacks_and_uses_what_it_offers),
    };
    return cmocka_run_group_tests(tests, load, free_model);
}
