/* Records the launches of a run of ops that keeps coming back, and replays them as one CUDA graph. */
#include <string.h>

#include "backend/cuda/program.h"

/* Above this, the device takes longer over a kernel than the host takes to launch the next. */
enum { MOST_REPLAYED_TOKENS = 256 };

static void forget(puna_cuda_replay *replay) {
    if (replay->launches) cudaGraphExecDestroy(replay->launches);
    *replay = (puna_cuda_replay){0};
}

void puna_cuda_forget_replays(puna_cuda *cuda) {
    for (size_t i = 0; i < PUNA_CUDA_REPLAYS; i++) forget(&cuda->replays[i]);
}

/* Streamed weights and embeddings are copied from the host as the ops are launched. */
static bool can_replay(const puna_cuda *cuda, size_t first_op, size_t n_ops) {
    if (cuda->batch.shape.tokens > MOST_REPLAYED_TOKENS || cuda->host_batch->n_embeddings) return false;
    for (size_t i = first_op; cuda->uploader && i < first_op + n_ops; i++)
        if (cuda->plan->sites[i] == PUNA_RUNS_STREAMED) return false;
    return true;
}

/* The run's entry, or else the one that has been unused for longest, emptied. */
static puna_cuda_replay *find_replay(puna_cuda *cuda, size_t first_op, size_t n_ops) {
    puna_cuda_replay *oldest = cuda->replays;
    for (puna_cuda_replay *r = cuda->replays; r < cuda->replays + PUNA_CUDA_REPLAYS; r++) {
        if (r->first_op == first_op && r->n_ops == n_ops && memcmp(&r->shape, &cuda->batch.shape, sizeof r->shape) == 0)
            return r;
        if (r->last_used < oldest->last_used) oldest = r;
    }
    forget(oldest);
    *oldest = (puna_cuda_replay){.first_op = first_op, .n_ops = n_ops, .shape = cuda->batch.shape};
    return oldest;
}

static puna_status record(puna_cuda *cuda, puna_cuda_replay *replay, puna_error *err) {
    PUNA_CUDA_TRY(cudaStreamBeginCapture(cuda->queue.stream, cudaStreamCaptureModeThreadLocal));
    const puna_status status = puna_cuda_launch_ops(cuda, replay->first_op, replay->n_ops, err);
    cudaGraph_t graph = NULL;
    cudaError_t error = cudaStreamEndCapture(cuda->queue.stream, &graph);
    if (status == PUNA_OK && !error) error = cudaGraphInstantiate(&replay->launches, graph, 0);
    if (graph) cudaGraphDestroy(graph);
    return status == PUNA_OK ? puna_cuda_status(error, err) : status;
}

puna_status puna_cuda_run_ops(puna_cuda *cuda, size_t first_op, size_t n_ops, puna_error *err) {
    if (!can_replay(cuda, first_op, n_ops)) return puna_cuda_launch_ops(cuda, first_op, n_ops, err);
    puna_cuda_replay *replay = find_replay(cuda, first_op, n_ops);
    const bool is_new = replay->last_used == 0;
    replay->last_used = ++cuda->clock;
    if (is_new) return puna_cuda_launch_ops(cuda, first_op, n_ops, err);
    if (!replay->launches) PUNA_TRY(record(cuda, replay, err));
    return puna_cuda_status(cudaGraphLaunch(replay->launches, cuda->queue.stream), err);
}
