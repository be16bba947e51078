/* Lays out the device's memory, and fills it. The same walk over the ops measures it and assigns it. */
#include "backend/compute/program.h"

enum {
    ALIGNMENT = 256,
    MOST_BUFFERS = 1024,
    BUFFER_BYTES = 1 << 30, /* unless one thing needs more. Larger ones fail where memory is fragmented */
    MOST_HALF_BYTES = 16 << 20,
    READ_BYTES = 256 << 10 /* what a thread reads at once, and its cache then holds */
};

typedef struct {
    const puna_plan *plan;
    size_t buffer_limit;
    puna_compute *gpu;          /* NULL while measuring */
    const puna_buffer *buffers; /* likewise */
    size_t sizes[MOST_BUFFERS], last;
    size_t largest_piece, longest_row, largest_page;
    puna_footprint footprint;
} walk;

static puna_buffer buffer_from(puna_buffer buffer, size_t offset) {
    return (puna_buffer){buffer.address + offset, buffer.host ? buffer.host + offset : NULL};
}

static puna_buffer take(walk *w, uint64_t *tally, size_t bytes) {
    bytes = PUNA_ROUND_UP(bytes, ALIGNMENT);
    if (w->sizes[w->last] && w->sizes[w->last] + bytes > w->buffer_limit && w->last + 1 < MOST_BUFFERS) w->last++;
    const size_t offset = w->sizes[w->last];
    w->sizes[w->last] += bytes;
    *tally += bytes;
    w->largest_piece = PUNA_MAX(w->largest_piece, bytes);
    return w->buffers ? buffer_from(w->buffers[w->last], offset) : (puna_buffer){0};
}

/* The first resident op that reads the tensor, which is at most `op`. */
static size_t first_reader(const puna_plan *plan, size_t op, const puna_tensor *tensor, int *part) {
    for (size_t i = 0;; i++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        const int count =
            plan->sites[i] == PUNA_RUNS_HERE || i == op ? puna_op_tensors(&plan->graph->ops[i], tensors) : 0;
        for (*part = 0; *part < count; ++*part)
            if (tensors[*part] == tensor) return i;
    }
}

/* Streamed weights get only their offsets in the slot that they all share. Returns the bytes needed there. */
static size_t place_op(walk *w, size_t index, puna_placed_op *placed) {
    const puna_op *op = &w->plan->graph->ops[index];
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    size_t slot_bytes = 0;
    for (int p = 0, count = puna_op_tensors(op, tensors), part; p < count; p++) {
        puna_matrix *matrix = &placed->matrices[p];
        matrix->tensor = tensors[p];
        w->longest_row = PUNA_MAX(w->longest_row, puna_compute_row_bytes(tensors[p]->type, tensors[p]->cols));
        if (w->plan->sites[index] == PUNA_RUNS_STREAMED) {
            matrix->rows.address = slot_bytes;
            slot_bytes += puna_matrix_bytes(tensors[p]);
        } else if (first_reader(w->plan, index, tensors[p], &part) == index && part == p) {
            matrix->rows = take(w, &w->footprint.weights, puna_matrix_bytes(tensors[p]));
        }
    }
    puna_op_arrays(w->plan->graph, op, placed->arrays);
    for (puna_array *a = placed->arrays; a < placed->arrays + PUNA_MAX_ARRAYS; a++)
        if (a->host) a->copy = take(w, &w->footprint.weights, a->bytes).address;
    return slot_bytes;
}

static void place_cache(walk *w) {
    const puna_graph *graph = w->plan->graph;
    for (int g = 0; g < graph->n_groups; g++) {
        const size_t page_bytes = puna_page_layout_of(&graph->groups[g], &w->plan->limits).bytes;
        if (!graph->groups[g].state_floats) w->largest_page = PUNA_MAX(w->largest_page, page_bytes);
        for (puna_cache_layer at = {g, 0}; at.layer < graph->groups[g].layers; at.layer++) {
            if (!puna_plan_holds(w->plan, at)) continue;
            const puna_buffer pages = take(w, &w->footprint.cache, (size_t)w->plan->limits.pages[g] * page_bytes);
            if (w->gpu) w->gpu->layers[g][at.layer] = pages.address;
        }
    }
}

static void place_all(walk *w) {
    const puna_plan *plan = w->plan;
    size_t slot_bytes = 0, work[PUNA_WORK_AREAS] = {0};
    const puna_address tables = take(w, &w->footprint.weights, TABLE_BYTES).address;
    for (size_t i = 0; i < plan->graph->n_ops; i++) {
        if (plan->sites[i] == PUNA_RUNS_ELSEWHERE) continue;
        const size_t streamed = place_op(w, i, w->gpu ? &w->gpu->ops[i] : &(puna_placed_op){0});
        slot_bytes = PUNA_MAX(slot_bytes, streamed);
        puna_op_work(plan, &plan->graph->ops[i], work);
    }
    place_cache(w);
    const puna_buffer slot = take(w, &w->footprint.scratch, slot_bytes);
    const puna_address scratch = take(w, &w->footprint.scratch, plan->scratch_floats * sizeof(float)).address;
    for (int area = 0; area < PUNA_WORK_AREAS; area++) {
        const puna_address address = take(w, &w->footprint.scratch, work[area]).address;
        if (w->gpu) w->gpu->work[area] = address;
    }
    if (!w->gpu) return;
    w->gpu->tables = tables, w->gpu->scratch = scratch;
    for (size_t i = 0; i < plan->graph->n_ops; i++) {
        puna_matrix *matrices = w->gpu->ops[i].matrices;
        for (int p = 0; p < PUNA_MAX_PARTS && plan->sites[i] == PUNA_RUNS_STREAMED; p++)
            matrices[p].rows = buffer_from(slot, matrices[p].rows.address);
    }
}

static walk start_walk(const puna_plan *plan, puna_traits traits) {
    return (walk){.plan = plan, .buffer_limit = (size_t)PUNA_MIN(traits.largest_buffer, BUFFER_BYTES)};
}

puna_footprint puna_compute_footprint(const puna_device *device, const puna_plan *plan,
                                      const puna_program_options *options) {
    (void)options;
    walk w = start_walk(plan, puna_driver_of(device)->traits(device));
    place_all(&w);
    return w.footprint;
}

/* ---- Filling ---- */

static puna_status allocate(puna_compute *gpu, const walk *w, puna_buffer *buffers, int threads, puna_error *err) {
    for (size_t i = 0; i <= w->last; i++) {
        if (w->sizes[i] > gpu->traits.largest_buffer)
            return puna_fail(err, PUNA_ERR_MEMORY,
                             "the GPU allows %zu MiB in one buffer, and a batch needs %zu; lower -ub",
                             (size_t)(gpu->traits.largest_buffer >> 20), w->sizes[i] >> 20);
        PUNA_TRY(gpu->driver->allocate(gpu->queue, PUNA_MAX(w->sizes[i], ALIGNMENT), false, &buffers[i], err));
    }
    const size_t most_half = PUNA_MIN(w->buffer_limit / 2, MOST_HALF_BYTES);
    gpu->half_bytes = PUNA_MAX(PUNA_MIN(w->largest_piece, most_half), w->longest_row);
    PUNA_TRY(gpu->driver->allocate(gpu->queue, 2 * gpu->half_bytes, true, &gpu->staging, err));
    const size_t picked_bytes = (size_t)PUNA_MAX(gpu->plan->limits.outputs, 1) * sizeof(puna_candidates);
    PUNA_TRY(gpu->driver->allocate(gpu->queue, picked_bytes, true, &gpu->picked, err));

    gpu->spare_each = PUNA_MAX(w->longest_row, READ_BYTES);
    gpu->spare = puna_malloc(PUNA_MAX((size_t)threads * gpu->spare_each, w->largest_page), 1);
    gpu->lock = puna_mutex_create();
    return gpu->spare && gpu->lock ? puna_pool_create(threads, &gpu->pool, err) : puna_fail_memory(err);
}

static puna_status load_op(puna_compute *gpu, size_t index, uint64_t *loaded, puna_error *err) {
    puna_placed_op *placed = &gpu->ops[index];
    for (const puna_array *a = placed->arrays; a < placed->arrays + PUNA_MAX_ARRAYS; a++)
        if (a->host) PUNA_TRY(puna_upload(gpu, a->copy, a->host, a->bytes, err));
    if (gpu->plan->sites[index] != PUNA_RUNS_HERE) return PUNA_OK;
    for (puna_matrix *m = placed->matrices; m < placed->matrices + PUNA_MAX_PARTS && m->tensor; m++) {
        if (m->rows.address) {
            PUNA_TRY(puna_upload_matrix(gpu, m, err));
            *loaded += puna_matrix_bytes(m->tensor);
        } else {
            int part = 0;
            const size_t reader = first_reader(gpu->plan, index, m->tensor, &part);
            *m = gpu->ops[reader].matrices[part];
        }
    }
    return PUNA_OK;
}

puna_status puna_compute_fill_memory(puna_compute *gpu, const puna_program_options *options, puna_error *err) {
    puna_buffer buffers[MOST_BUFFERS];
    walk w = start_walk(gpu->plan, gpu->traits);
    place_all(&w);
    PUNA_TRY(allocate(gpu, &w, buffers, options->threads, err));
    w = start_walk(gpu->plan, gpu->traits);
    w.gpu = gpu, w.buffers = buffers;
    place_all(&w);

    puna_write_tables(gpu->spare);
    PUNA_TRY(puna_upload(gpu, gpu->tables, gpu->spare, TABLE_BYTES, err));
    uint64_t loaded = 0;
    bool streams = false;
    for (size_t i = 0, n_ops = gpu->plan->graph->n_ops; i < n_ops; i++) {
        PUNA_TRY(load_op(gpu, i, &loaded, err));
        streams |= gpu->plan->sites[i] == PUNA_RUNS_STREAMED;
        if (!puna_progress(options->reporter, "loading", i + 1 < n_ops ? loaded : w.footprint.weights,
                           w.footprint.weights))
            return puna_fail(err, PUNA_ERR_CANCELLED, "loading was cancelled");
    }
    if (!streams) {
        puna_pool_free(gpu->pool);
        gpu->pool = NULL;
    }
    return puna_compute_wait(gpu, err);
}

/* ---- Finding what was placed ---- */

puna_address puna_copy_of(const puna_task *task, const void *host) {
    const puna_array *longest = &(puna_array){0};
    for (const puna_array *a = task->placed->arrays; a < task->placed->arrays + PUNA_MAX_ARRAYS; a++)
        if (a->host == host && a->bytes > longest->bytes) longest = a;
    return longest->copy;
}

norm_args puna_norm_args(const puna_task *task, puna_norm norm) {
    return (norm_args){puna_copy_of(task, norm.gain), puna_copy_of(task, norm.bias), (int)norm.kind, norm.eps};
}

const puna_matrix *puna_matrix_of(const puna_task *task, const puna_tensor *tensor) {
    const puna_matrix *matrix = task->placed->matrices;
    while (matrix->tensor != tensor) matrix++;
    return matrix;
}
