#include "support/mock_gpu.h"

#include "engine/fit.h"
#include "support/test.h"

mock_gpu_state mock_gpu;

typedef struct {
    const puna_plan *plan;
    puna_program *inner;
    const puna_batch *batch;
    size_t first_queued, n_queued;
    puna_candidates scripted;
} mock;

static const puna_backend *const ref = &puna_backend_ref;

static puna_status maybe_fail(mock *m, puna_error *err) {
    if (mock_gpu.calls_until_failure == 0 || --mock_gpu.calls_until_failure > 0) return PUNA_OK;
    mock_gpu.in_step = false;
    m->n_queued = 0;
    return puna_fail(err, PUNA_ERR_DEVICE, "CUDA0 fell off the bus");
}

static void catch_up(mock *m) {
    if (m->n_queued) assert_int_equal(ref->run(m->inner, m->first_queued, m->n_queued, NULL), PUNA_OK);
    m->n_queued = 0;
}

static puna_status mock_supports(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                                 const puna_op *op, puna_error *err) {
    (void)device, (void)graph, (void)limits;
    if (mock_gpu.declined_kinds >> op->kind & 1) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "no such kernel");
    return PUNA_OK;
}

static puna_footprint mock_footprint(const puna_device *device, const puna_plan *plan,
                                     const puna_program_options *options) {
    puna_footprint footprint = ref->footprint(device, plan, options);
    for (size_t i = 0; i < plan->graph->n_ops; i++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        const int count = plan->sites[i] == PUNA_RUNS_STREAMED ? puna_op_tensors(&plan->graph->ops[i], tensors) : 0;
        for (int t = 0; t < count; t++) footprint.weights -= puna_tensor_bytes(tensors[t]);
    }
    return footprint;
}

static void mock_destroy(puna_program *program) {
    assert_false(mock_gpu.in_step);
    if (program) ref->destroy(((mock *)program)->inner);
    puna_free(program);
}

static puna_status mock_create(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                               puna_program **out, puna_error *err) {
    mock_gpu.bytes_used = puna_footprint_total(mock_footprint(device, plan, options));
    assert_true(mock_gpu.bytes_used <= device->free_bytes);
    mock *m = puna_calloc(1, sizeof *m);
    *out = NULL;
    if (!m) return puna_fail_memory(err);
    m->plan = plan;
    const puna_status status = ref->create(device, plan, options, &m->inner, err);
    if (status == PUNA_OK)
        *out = (puna_program *)m;
    else
        puna_free(m);
    return status;
}

static puna_status mock_begin(puna_program *program, const puna_batch *batch, puna_error *err) {
    mock *m = (mock *)program;
    assert_false(mock_gpu.in_step);
    PUNA_TRY(maybe_fail(m, err));
    mock_gpu.in_step = true;
    mock_gpu.steps++;
    m->batch = batch;
    return ref->begin(m->inner, batch, err);
}

static puna_status mock_run(puna_program *program, size_t first_op, size_t n_ops, puna_error *err) {
    mock *m = (mock *)program;
    assert_true(mock_gpu.in_step);
    PUNA_TRY(maybe_fail(m, err));
    catch_up(m);
    for (size_t i = first_op; i < first_op + n_ops; i++) {
        assert_int_not_equal(m->plan->sites[i], PUNA_RUNS_ELSEWHERE);
        mock_gpu.ops_run[m->plan->graph->ops[i].kind]++;
        if (m->plan->sites[i] != PUNA_RUNS_STREAMED) continue;
        mock_gpu.streamed_ops++;
        mock_gpu.fewest_streamed_tokens = PUNA_MIN(mock_gpu.fewest_streamed_tokens, m->batch->n_tokens);
    }
    m->first_queued = first_op;
    m->n_queued = n_ops;
    return PUNA_OK;
}

static puna_status mock_write(puna_program *program, puna_value value, const float *rows, puna_error *err) {
    mock *m = (mock *)program;
    assert_true(mock_gpu.in_step);
    PUNA_TRY(maybe_fail(m, err));
    catch_up(m);
    return ref->write(m->inner, value, rows, err);
}

static puna_status mock_read(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                             puna_error *err) {
    mock *m = (mock *)program;
    PUNA_TRY(maybe_fail(m, err));
    catch_up(m);
    mock_gpu.floats_read += (long)(n_rows * m->plan->graph->shapes[value].width);
    return ref->read(m->inner, value, first_row, n_rows, rows, err);
}

static puna_status mock_finish(puna_program *program, const puna_candidates **picked, puna_error *err) {
    mock *m = (mock *)program;
    assert_true(mock_gpu.in_step);
    PUNA_TRY(maybe_fail(m, err));
    catch_up(m);
    mock_gpu.in_step = false;
    PUNA_TRY(ref->finish(m->inner, picked, err));
    if (mock_gpu.script && m->batch->n_outputs == 1) {
        m->scripted = (puna_candidates){.count = 1, .top = {{.token = *mock_gpu.script++}}};
        *picked = &m->scripted;
    }
    return PUNA_OK;
}

static puna_status mock_copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err) {
    mock *m = (mock *)program;
    assert_false(mock_gpu.in_step);
    PUNA_TRY(maybe_fail(m, err));
    mock_gpu.page_copies++;
    return ref->copy_page(m->inner, group, from, to, err);
}

static puna_status mock_export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                    puna_error *err) {
    assert_false(mock_gpu.in_step);
    PUNA_TRY(maybe_fail((mock *)program, err));
    return ref->export_page(((mock *)program)->inner, layer, page, bytes, err);
}

static puna_status mock_import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                                    puna_error *err) {
    assert_false(mock_gpu.in_step);
    PUNA_TRY(maybe_fail((mock *)program, err));
    return ref->import_page(((mock *)program)->inner, layer, page, bytes, err);
}

static const puna_backend mock_backend = {
    .abi = PUNA_BACKEND_ABI,
    .name = "mock",
    .supports = mock_supports,
    .footprint = mock_footprint,
    .create = mock_create,
    .destroy = mock_destroy,
    .begin = mock_begin,
    .run = mock_run,
    .write = mock_write,
    .read = mock_read,
    .finish = mock_finish,
    .copy_page = mock_copy_page,
    .export_page = mock_export_page,
    .import_page = mock_import_page,
};

puna_machine mock_machine(uint64_t gpu_bytes, uint64_t host_bytes) {
    mock_gpu = (mock_gpu_state){.fewest_streamed_tokens = INT32_MAX};
    puna_machine machine = {.host_free = host_bytes, .devices.count = 2};
    machine.devices.devices[0] = (puna_device){
        .backend = &mock_backend, .name = "CUDA0", .is_gpu = true, .total_bytes = gpu_bytes, .free_bytes = gpu_bytes};
    machine.devices.devices[1] = (puna_device){.backend = ref, .name = "ref"};
    return machine;
}
