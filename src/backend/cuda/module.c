/* The CUDA back end's interface: devices, a program's life, and its steps. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "backend/cuda/program.h"

PUNA_API extern const puna_backend puna_backend_module;

static puna_cuda *cuda_of(puna_program *program) { return (puna_cuda *)program; }

/* ---- Devices ---- */

static puna_status explain_no_device(cudaError_t error, puna_error *err) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0)
        return puna_fail(err, PUNA_ERR_DEVICE, "no NVIDIA driver is installed");
    if (error == cudaErrorInsufficientDriver)
        return puna_fail(err, PUNA_ERR_DEVICE,
                         "the NVIDIA driver supports CUDA %d.%d, but this build needs CUDA %d; update the driver",
                         driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (error == cudaErrorNoDevice || error == cudaSuccess)
        return puna_fail(err, PUNA_ERR_DEVICE, "the NVIDIA driver shows no GPU (is CUDA_VISIBLE_DEVICES set?)");
    return puna_cuda_status(error, err);
}

static puna_status describe(int index, puna_device *device, puna_error *err) {
    struct cudaDeviceProp properties;
    PUNA_CUDA_TRY(cudaGetDeviceProperties(&properties, index));
    PUNA_CUDA_TRY(cudaSetDevice(index));
    if (puna_cuda_queue_describe(&(puna_cuda_queue){0}) != cudaSuccess)
        return puna_fail(
            err, PUNA_ERR_DEVICE,
            "this build has no code for the %.100s (compute capability %d.%d); Puna runs on 7.5 and later, "
            "as PUNA_CUDA_ARCH selects",
            properties.name, properties.major, properties.minor);
    size_t available = 0, total = 0;
    PUNA_CUDA_TRY(cudaMemGetInfo(&available, &total));
    *device = (puna_device){
        .backend = &puna_backend_module, .index = index, .is_gpu = true, .total_bytes = total, .free_bytes = available};
    device->is_integrated = properties.integrated;
    memcpy(device->uuid, properties.uuid.bytes, sizeof device->uuid);
    snprintf(device->name, sizeof device->name, "CUDA%d", index);
    snprintf(device->description, sizeof device->description, "%.100s", properties.name);
    return PUNA_OK;
}

static puna_status cuda_devices(puna_device *devices, size_t capacity, size_t *count, puna_error *err) {
    *count = 0;
    int present = 0;
    const cudaError_t error = cudaGetDeviceCount(&present);
    if (error || present == 0) return explain_no_device(error, err);
    puna_error reason = {0};
    for (int i = 0; i < present && *count < capacity; i++) *count += describe(i, &devices[*count], &reason) == PUNA_OK;
    return *count ? PUNA_OK : puna_fail(err, reason.status, "%s", reason.message);
}

static puna_status cuda_supports(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                                 const puna_op *op, puna_error *err) {
    puna_cuda_queue queue = {0};
    PUNA_CUDA_TRY(cudaSetDevice(device->index));
    PUNA_CUDA_TRY(puna_cuda_queue_describe(&queue));
    return puna_cuda_check_op(&queue, graph, limits, op, err);
}

/* ---- Programs ---- */

static void cuda_destroy(puna_program *program) {
    puna_cuda *cuda = cuda_of(program);
    if (!cuda) return;
    cudaSetDevice(cuda->device);
    if (cuda->queue.stream) cudaStreamSynchronize(cuda->queue.stream);
    puna_cuda_uploader_free(cuda->uploader);
    puna_cuda_forget_replays(cuda);
    if (cuda->queue.stream) cudaStreamDestroy(cuda->queue.stream);
    if (cuda->slot_vacant) cudaEventDestroy(cuda->slot_vacant);
    cudaFree(cuda->memory);
    cudaFree(cuda->batch.device);
    cudaFreeHost(cuda->batch.pinned);
    cudaFreeHost(cuda->picked);
    puna_cuda_drop_streamed(cuda);
    puna_cuda_unpin_pages(cuda);
    puna_free(cuda->ops);
    puna_free(cuda->loads);
    puna_free(cuda->values);
    puna_free(cuda);
}

static void find_readers(const puna_graph *graph, puna_cuda_value *values) {
    for (size_t v = 0; v < graph->n_values; v++) values[v].last_reader = INT_MAX;
    for (size_t i = 0; i < graph->n_ops; i++) {
        const puna_value inputs[] = {graph->ops[i].in, graph->ops[i].residual, graph->ops[i].routes};
        for (size_t k = 0; k < PUNA_COUNT(inputs); k++)
            values[inputs[k]].readers++, values[inputs[k]].last_reader = (int)i;
    }
    const puna_value results[] = {graph->hidden, graph->logits};
    for (size_t k = 0; k < PUNA_COUNT(results); k++)
        values[results[k]].readers++, values[results[k]].last_reader = INT_MAX;
}

static puna_status fill_program(puna_cuda *cuda, const puna_program_options *options, puna_error *err) {
    const puna_graph *graph = cuda->plan->graph;
    cuda->ops = puna_calloc(graph->n_ops, sizeof *cuda->ops);
    cuda->loads = puna_calloc(graph->n_ops * PUNA_MAX_PARTS, sizeof *cuda->loads);
    cuda->values = puna_calloc(graph->n_values, sizeof *cuda->values);
    if (!cuda->ops || !cuda->loads || !cuda->values) return puna_fail_memory(err);
    find_readers(graph, cuda->values);

    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    PUNA_CUDA_TRY(puna_cuda_queue_describe(&cuda->queue));
    PUNA_CUDA_TRY(cudaStreamCreateWithFlags(&cuda->queue.stream, cudaStreamNonBlocking));
    PUNA_CUDA_TRY(cudaEventCreateWithFlags(&cuda->slot_vacant, cudaEventDisableTiming));
    PUNA_CUDA_TRY(cudaMallocHost((void **)&cuda->picked, (size_t)cuda->plan->limits.outputs * sizeof *cuda->picked));
    return puna_cuda_fill_memory(cuda, options, err);
}

static puna_status cuda_create(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                               puna_program **out, puna_error *err) {
    *out = NULL;
    puna_cuda *cuda = puna_calloc(1, sizeof *cuda);
    if (!cuda) return puna_fail_memory(err);
    cuda->plan = plan;
    cuda->device = device->index;
    const puna_status status = fill_program(cuda, options, err);
    if (status == PUNA_OK)
        *out = (puna_program *)cuda;
    else
        cuda_destroy((puna_program *)cuda);
    return status;
}

/* ---- Steps ---- */

static puna_status cuda_begin(puna_program *program, const puna_batch *batch, puna_error *err) {
    puna_cuda *cuda = cuda_of(program);
    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    cuda->host_batch = batch;
    cuda->has_picked = false;
    cuda->queue.error = cudaSuccess;
    return puna_cuda_send_batch(cuda, batch, err);
}

static puna_status cuda_run(puna_program *program, size_t first_op, size_t n_ops, puna_error *err) {
    puna_cuda *cuda = cuda_of(program);
    for (size_t i = first_op; i < first_op + n_ops; i++)
        cuda->has_picked |= cuda->plan->graph->ops[i].kind == PUNA_OP_CANDIDATES;
    const puna_status status = puna_cuda_run_ops(cuda, first_op, n_ops, err);
    /* No `finish` follows a failure, and the next step reuses what this one may still be reading. */
    if (status != PUNA_OK) cudaDeviceSynchronize();
    if (status != PUNA_OK && cuda->uploader) puna_cuda_release_slot(cuda);
    return status;
}

static puna_status cuda_write(puna_program *program, puna_value value, const float *rows, puna_error *err) {
    const puna_cuda *cuda = cuda_of(program);
    const puna_graph *graph = cuda->plan->graph;
    const size_t bytes = puna_value_rows(graph, value, cuda->host_batch) * graph->shapes[value].width * sizeof *rows;
    /* A copy from pageable memory has read it all by the time it returns. */
    return puna_cuda_status(
        cudaMemcpyAsync(puna_cuda_scratch(cuda, value), rows, bytes, cudaMemcpyHostToDevice, cuda->queue.stream), err);
}

static puna_status cuda_read(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                             puna_error *err) {
    const puna_cuda *cuda = cuda_of(program);
    const size_t width = cuda->plan->graph->shapes[value].width;
    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    PUNA_CUDA_TRY(cudaMemcpyAsync(rows, puna_cuda_scratch(cuda, value) + first_row * width,
                                  n_rows * width * sizeof *rows, cudaMemcpyDeviceToHost, cuda->queue.stream));
    return puna_cuda_status(cudaStreamSynchronize(cuda->queue.stream), err);
}

static puna_status cuda_finish(puna_program *program, const puna_candidates **picked, puna_error *err) {
    const puna_cuda *cuda = cuda_of(program);
    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    PUNA_CUDA_TRY(cudaStreamSynchronize(cuda->queue.stream));
    if (picked && cuda->has_picked) *picked = cuda->picked;
    return PUNA_OK;
}

const puna_backend puna_backend_module = {
    .abi = PUNA_BACKEND_ABI,
    .name = "cuda",
    .devices = cuda_devices,
    .supports = cuda_supports,
    .footprint = puna_cuda_footprint,
    .create = cuda_create,
    .destroy = cuda_destroy,
    .begin = cuda_begin,
    .run = cuda_run,
    .write = cuda_write,
    .read = cuda_read,
    .finish = cuda_finish,
    .copy_page = puna_cuda_copy_page,
    .export_page = puna_cuda_export_page,
    .import_page = puna_cuda_import_page,
    .pin_page = puna_cuda_pin_page,
    .await_pages = puna_cuda_await_pages,
};
