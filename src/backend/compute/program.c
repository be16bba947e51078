/* A program's life, and its steps. */
#include "backend/compute/program.h"

#include <string.h>

/* Above this, the device takes longer over a kernel than the host takes to launch the next. Longer steps are sent a few
 * ops at a time, and the longest op by op, since systems reset a GPU that spends seconds on one submission. */
enum { MOST_REPLAYED_TOKENS = 32, OPS_AT_ONCE = 8, MOST_TOKENS_AT_ONCE = 512 };

static puna_compute *gpu_of(puna_program *program) { return (puna_compute *)program; }

/* ---- Recordings ---- */

static void forget(puna_compute *gpu, puna_replay *replay) {
    if (replay->launches) gpu->driver->forget(gpu->queue, replay->launches);
    *replay = (puna_replay){0};
}

/* Streamed weights and embeddings are copied from the host as the ops are launched. */
static bool can_replay(const puna_compute *gpu, size_t first_op, size_t n_ops) {
    if (gpu->packed.shape.tokens > MOST_REPLAYED_TOKENS || gpu->host_batch->n_embeddings) return false;
    for (size_t i = first_op; i < first_op + n_ops; i++)
        if (gpu->plan->sites[i] == PUNA_RUNS_STREAMED) return false;
    return true;
}

/* The run's entry, or else the one that has been unused for longest, emptied. NULL if this step uses them all. */
static puna_replay *find_replay(puna_compute *gpu, size_t first_op, size_t n_ops) {
    puna_replay *oldest = gpu->replays;
    for (puna_replay *r = gpu->replays; r < gpu->replays + PUNA_REPLAYS; r++) {
        if (r->first_op == first_op && r->n_ops == n_ops && memcmp(&r->shape, &gpu->packed.shape, sizeof r->shape) == 0)
            return r;
        if (r->last_used < oldest->last_used) oldest = r;
    }
    if (oldest->last_used == gpu->clock) return NULL;
    forget(gpu, oldest);
    *oldest = (puna_replay){.first_op = first_op, .n_ops = n_ops, .shape = gpu->packed.shape, .last_used = gpu->clock};
    return oldest;
}

static puna_recording *record(puna_compute *gpu, size_t first_op, size_t n_ops) {
    gpu->driver->record(gpu->queue);
    for (size_t i = first_op; i < first_op + n_ops; i++)
        if (gpu->plan->sites[i] == PUNA_RUNS_HERE) puna_launch_op(gpu, i, NULL); /* only copies can fail here */
    return gpu->driver->stop(gpu->queue);
}

/* ---- Programs ---- */

void puna_compute_destroy(puna_program *program) {
    puna_compute *gpu = gpu_of(program);
    if (!gpu) return;
    if (gpu->queue) gpu->driver->close(gpu->queue);
    for (int g = 0; g < PUNA_MAX_CACHE_GROUPS; g++) puna_free(gpu->layers[g]);
    puna_pool_free(gpu->pool);
    puna_mutex_free(gpu->lock);
    puna_free(gpu->spare);
    puna_free(gpu->ops);
    puna_free(gpu);
}

/* Records the smallest and the largest step without running them, so that a kernel which the driver cannot compile
 * fails the load rather than a request. */
static puna_status rehearse(puna_compute *gpu, puna_error *err) {
    const puna_limits *limits = &gpu->plan->limits;
    const int32_t counts[] = {1, limits->tokens};
    for (size_t i = 0; i < PUNA_COUNT(counts); i++) {
        const puna_batch batch = {.n_tokens = counts[i], .n_runs = 1, .n_outputs = PUNA_MIN(limits->outputs, 1)};
        gpu->host_batch = &batch;
        gpu->packed.shape =
            (puna_step_shape){batch.n_tokens, 1, batch.n_outputs, PUNA_CEIL_DIV(limits->context, PUNA_PAGE_TOKENS)};
        forget(gpu, &(puna_replay){.launches = record(gpu, 0, gpu->plan->graph->n_ops)});
        gpu->host_batch = NULL;
    }
    return puna_compute_wait(gpu, err);
}

static puna_status fill_program(puna_compute *gpu, const puna_device *device, const puna_program_options *options,
                                puna_error *err) {
    const puna_graph *graph = gpu->plan->graph;
    if (!(gpu->ops = puna_calloc(graph->n_ops, sizeof *gpu->ops))) return puna_fail_memory(err);
    for (int g = 0; g < graph->n_groups; g++)
        if (!(gpu->layers[g] = puna_calloc((size_t)graph->groups[g].layers, sizeof *gpu->layers[g])))
            return puna_fail_memory(err);
    PUNA_TRY(gpu->driver->open(device, &gpu->queue, err));
    PUNA_TRY(puna_compute_fill_memory(gpu, options, err));
    return rehearse(gpu, err);
}

puna_status puna_compute_create(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                                puna_program **out, puna_error *err) {
    *out = NULL;
    puna_compute *gpu = puna_calloc(1, sizeof *gpu);
    if (!gpu) return puna_fail_memory(err);
    gpu->driver = puna_driver_of(device);
    gpu->traits = gpu->driver->traits(device);
    gpu->plan = plan;
    const puna_status status = fill_program(gpu, device, options, err);
    if (status == PUNA_OK)
        *out = (puna_program *)gpu;
    else
        puna_compute_destroy((puna_program *)gpu);
    return status;
}

/* ---- Steps ---- */

/* Masks and penalties for every token of every row would take far more than real batches do, so the buffers grow. */
static puna_status make_room(puna_compute *gpu, size_t bytes, puna_error *err) {
    enum { FIRST_CAPACITY = 1 << 20 };
    if (bytes <= gpu->batch_capacity) return PUNA_OK;
    for (size_t i = 0; i < PUNA_REPLAYS; i++) forget(gpu, &gpu->replays[i]);
    const size_t capacity = PUNA_MAX(2 * bytes, FIRST_CAPACITY);
    puna_buffer *buffers[] = {&gpu->batch, &gpu->packed_on_host};
    gpu->batch_capacity = 0;
    for (size_t i = 0; i < PUNA_COUNT(buffers); i++) {
        if (buffers[i]->address) gpu->driver->release(gpu->queue, *buffers[i]);
        *buffers[i] = (puna_buffer){0};
        PUNA_TRY(gpu->driver->allocate(gpu->queue, capacity, buffers[i] == &gpu->packed_on_host, buffers[i], err));
    }
    gpu->batch_capacity = capacity;
    return PUNA_OK;
}

puna_status puna_compute_begin(puna_program *program, const puna_batch *batch, puna_error *err) {
    puna_compute *gpu = gpu_of(program);
    /* No `finish` follows a failure, and this step reuses what that one may still be reading. */
    if (gpu->is_in_step) puna_compute_wait(gpu, NULL);
    gpu->is_in_step = true;
    gpu->host_batch = batch;
    gpu->has_picked = false;
    gpu->clock++;
    PUNA_TRY(make_room(gpu, puna_pack_batch(batch, gpu->plan->graph, NULL).bytes, err));
    gpu->packed = puna_pack_batch(batch, gpu->plan->graph, gpu->packed_on_host.host);
    gpu->driver->copy(gpu->queue, gpu->batch.address, gpu->packed_on_host.address, gpu->packed.bytes);
    return PUNA_OK;
}

puna_status puna_compute_run(puna_program *program, size_t first_op, size_t n_ops, puna_error *err) {
    puna_compute *gpu = gpu_of(program);
    for (size_t i = first_op; i < first_op + n_ops; i++)
        gpu->has_picked |= gpu->plan->graph->ops[i].kind == PUNA_OP_CANDIDATES;
    puna_replay *replay = can_replay(gpu, first_op, n_ops) ? find_replay(gpu, first_op, n_ops) : NULL;
    uint64_t ticket = 0;
    if (replay && replay->last_used != gpu->clock) {
        replay->last_used = gpu->clock;
        if (!replay->launches) replay->launches = record(gpu, first_op, n_ops);
        if (replay->launches) gpu->driver->replay(gpu->queue, replay->launches);
        return gpu->driver->submit(gpu->queue, &ticket, err);
    }
    const size_t at_once = gpu->packed.shape.tokens > MOST_TOKENS_AT_ONCE ? 1 : OPS_AT_ONCE;
    for (size_t done = 1; done <= n_ops; done++) {
        PUNA_TRY(puna_launch_op(gpu, first_op + done - 1, err));
        if (done % at_once == 0 || done == n_ops) PUNA_TRY(gpu->driver->submit(gpu->queue, &ticket, err));
    }
    return PUNA_OK;
}

puna_status puna_compute_write(puna_program *program, puna_value value, const float *rows, puna_error *err) {
    puna_compute *gpu = gpu_of(program);
    const puna_graph *graph = gpu->plan->graph;
    const size_t floats = puna_value_rows(graph, value, gpu->host_batch) * graph->shapes[value].width;
    return puna_upload(gpu, puna_scratch_of(gpu, value), rows, floats * sizeof *rows, err);
}

puna_status puna_compute_read(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                              puna_error *err) {
    puna_compute *gpu = gpu_of(program);
    const size_t row_bytes = gpu->plan->graph->shapes[value].width * sizeof *rows;
    return puna_download(gpu, rows, puna_scratch_of(gpu, value) + first_row * row_bytes, n_rows * row_bytes, err);
}

puna_status puna_compute_finish(puna_program *program, const puna_candidates **picked, puna_error *err) {
    puna_compute *gpu = gpu_of(program);
    gpu->is_in_step = false;
    PUNA_TRY(puna_compute_wait(gpu, err));
    if (picked && gpu->has_picked) *picked = (const puna_candidates *)gpu->picked.host;
    return PUNA_OK;
}
