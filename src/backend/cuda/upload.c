#include "backend/cuda/upload.h"

#include <stdatomic.h>
#include <string.h>

#include "backend/cuda/status.h"
#include "base/thread.h"

enum { MAX_LANES = 16, LANE_BUFFERS = 2, CHUNK_BYTES = 4 << 20, ALIGNMENT = 256 };

/* What one thread uses. It fills a buffer while the other is being copied. */
typedef struct {
    cudaStream_t stream;
    cudaEvent_t copied[LANE_BUFFERS], done;
    int turn;
    puna_error failure;
} lane;

struct puna_cuda_uploader {
    int device, n_lanes;
    size_t chunk_bytes;
    uint8_t *pinned, *staged;
    puna_pool *pool;
    lane lanes[MAX_LANES];
};

typedef struct {
    puna_cuda_uploader *uploader;
    const puna_cuda_load *loads;
    size_t n_loads;
    cudaEvent_t vacant;
    const puna_cuda_queue *queue;
    const puna_reporter *reporter;
    size_t total_bytes;
    atomic_size_t bytes_done;
    atomic_bool stop;
} upload;

static size_t chunk_bytes_for(size_t total_bytes, size_t row_bytes) {
    return PUNA_ROUND_UP(PUNA_MAX(PUNA_MIN(total_bytes, CHUNK_BYTES), row_bytes), ALIGNMENT);
}

static int lanes_for(int threads, size_t total_bytes) {
    return (int)PUNA_MIN(PUNA_CEIL_DIV(total_bytes, CHUNK_BYTES), (size_t)PUNA_MIN(threads, MAX_LANES));
}

size_t puna_cuda_uploader_bytes(int threads, size_t total_bytes, size_t row_bytes) {
    return (size_t)lanes_for(threads, total_bytes) * chunk_bytes_for(total_bytes, row_bytes);
}

static puna_status fill_uploader(puna_cuda_uploader *u, puna_error *err) {
    const size_t bytes = (size_t)u->n_lanes * u->chunk_bytes;
    PUNA_CUDA_TRY(cudaMallocHost((void **)&u->pinned, LANE_BUFFERS * bytes));
    PUNA_CUDA_TRY(cudaMalloc((void **)&u->staged, bytes));
    for (lane *l = u->lanes; l < u->lanes + u->n_lanes; l++) {
        PUNA_CUDA_TRY(cudaStreamCreateWithFlags(&l->stream, cudaStreamNonBlocking));
        PUNA_CUDA_TRY(cudaEventCreateWithFlags(&l->done, cudaEventDisableTiming));
        for (int i = 0; i < LANE_BUFFERS; i++)
            PUNA_CUDA_TRY(cudaEventCreateWithFlags(&l->copied[i], cudaEventDisableTiming));
    }
    return puna_pool_create(u->n_lanes, &u->pool, err);
}

puna_status puna_cuda_uploader_create(int device, int threads, size_t total_bytes, size_t row_bytes,
                                      puna_cuda_uploader **out, puna_error *err) {
    puna_cuda_uploader *u = *out = puna_calloc(1, sizeof *u);
    if (!u) return puna_fail_memory(err);
    u->device = device;
    u->n_lanes = lanes_for(threads, total_bytes);
    u->chunk_bytes = chunk_bytes_for(total_bytes, row_bytes);
    const puna_status status = fill_uploader(u, err);
    if (status != PUNA_OK) {
        puna_cuda_uploader_free(u);
        *out = NULL;
    }
    return status;
}

void puna_cuda_uploader_free(puna_cuda_uploader *u) {
    if (!u) return;
    puna_pool_free(u->pool);
    for (lane *l = u->lanes; l < u->lanes + u->n_lanes && l->stream; l++) {
        cudaStreamSynchronize(l->stream);
        cudaStreamDestroy(l->stream);
        if (l->done) cudaEventDestroy(l->done);
        for (int i = 0; i < LANE_BUFFERS && l->copied[i]; i++) cudaEventDestroy(l->copied[i]);
    }
    cudaFree(u->staged);
    cudaFreeHost(u->pinned);
    puna_free(u);
}

static size_t row_bytes_of(const puna_cuda_load *load) {
    return puna_row_bytes(load->tensor->type, load->tensor->cols);
}

static size_t rows_of(const puna_cuda_load *load) { return load->tensor->rows * load->tensor->count; }

static size_t chunk_rows(const upload *job, const puna_cuda_load *load) {
    return job->uploader->chunk_bytes / row_bytes_of(load);
}

static size_t count_chunks(const upload *job, const puna_cuda_load *load) {
    return PUNA_CEIL_DIV(rows_of(load), chunk_rows(job, load));
}

static puna_status send_chunk(upload *job, int thread, const puna_cuda_load *load, size_t chunk, bool is_first,
                              puna_error *err) {
    puna_cuda_uploader *u = job->uploader;
    lane *l = &u->lanes[thread];
    const size_t first_row = chunk * chunk_rows(job, load), row_bytes = row_bytes_of(load);
    const size_t rows = PUNA_MIN(chunk_rows(job, load), rows_of(load) - first_row), bytes = rows * row_bytes;
    l->turn = (l->turn + 1) % LANE_BUFFERS;
    uint8_t *pinned = u->pinned + (size_t)(thread * LANE_BUFFERS + l->turn) * u->chunk_bytes;
    uint8_t *staged = u->staged + (size_t)thread * u->chunk_bytes;

    const uint8_t *held = load->held ? load->held + first_row * row_bytes : NULL;
    PUNA_CUDA_TRY(cudaEventSynchronize(l->copied[l->turn]));
    if (!held)
        PUNA_TRY(load->tensor->read(load->tensor, (puna_slice){first_row, rows, 0, load->tensor->cols}, pinned, err));
    if (held && !load->is_pinned) memcpy(pinned, held, bytes);
    PUNA_CUDA_TRY(cudaMemcpyAsync(staged, load->is_pinned ? held : pinned, bytes, cudaMemcpyHostToDevice, l->stream));
    PUNA_CUDA_TRY(cudaEventRecord(l->copied[l->turn], l->stream));
    if (is_first) PUNA_CUDA_TRY(cudaStreamWaitEvent(l->stream, job->vacant, 0));
    job->bytes_done += bytes;

    if (load->floats) {
        float *to = load->floats + first_row * load->tensor->cols;
        return puna_cuda_status(cudaMemcpyAsync(to, staged, bytes, cudaMemcpyDeviceToDevice, l->stream), err);
    }
    puna_cuda_queue queue = *job->queue;
    queue.stream = l->stream;
    queue.overlap = false;
    const puna_cuda_source_rows source = {staged, load->tensor->type, row_bytes, (int)first_row, (int)rows, load->side};
    puna_cuda_repack(&queue, &source, &load->matrix);
    return puna_cuda_status(queue.error, err);
}

/* Tickets number the chunks through all the loads. */
static puna_status send_chunks(upload *job, int thread, puna_error *err) {
    puna_cuda_uploader *u = job->uploader;
    PUNA_CUDA_TRY(cudaSetDevice(u->device));
    const puna_cuda_load *load = job->loads, *end = load + job->n_loads;
    size_t chunks_before = 0;
    for (bool is_first = true; !job->stop; is_first = false) {
        const size_t ticket = puna_pool_ticket(u->pool);
        for (; load < end && ticket >= chunks_before + count_chunks(job, load); load++)
            chunks_before += count_chunks(job, load);
        if (load == end) break;
        PUNA_TRY(send_chunk(job, thread, load, ticket - chunks_before, is_first, err));
        const size_t done = PUNA_MIN(job->bytes_done, job->total_bytes - 1);
        if (thread == 0 && !puna_progress(job->reporter, "loading", done, job->total_bytes))
            return puna_fail(err, PUNA_ERR_CANCELLED, "loading was cancelled");
    }
    return puna_cuda_status(cudaEventRecord(u->lanes[thread].done, u->lanes[thread].stream), err);
}

static void work(void *user, int thread) {
    upload *job = user;
    puna_error *failure = &job->uploader->lanes[thread].failure;
    failure->status = PUNA_OK;
    if (send_chunks(job, thread, failure) != PUNA_OK) job->stop = true;
}

puna_status puna_cuda_upload(puna_cuda_uploader *u, const puna_cuda_load *loads, size_t n_loads, cudaEvent_t vacant,
                             const puna_cuda_queue *queue, const puna_reporter *reporter, puna_error *err) {
    upload job = {
        .uploader = u, .loads = loads, .n_loads = n_loads, .vacant = vacant, .queue = queue, .reporter = reporter};
    for (size_t i = 0; i < n_loads; i++) job.total_bytes += puna_tensor_bytes(loads[i].tensor);
    puna_pool_run(u->pool, work, &job);
    for (const lane *l = u->lanes; l < u->lanes + u->n_lanes; l++) {
        if (l->failure.status != PUNA_OK) return puna_fail(err, l->failure.status, "%s", l->failure.message);
        PUNA_CUDA_TRY(cudaStreamWaitEvent(queue->stream, l->done, 0));
    }
    puna_progress(reporter, "loading", job.total_bytes, job.total_bytes);
    return PUNA_OK;
}
