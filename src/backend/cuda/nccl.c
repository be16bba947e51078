/* Sums across GPUs with NCCL, which is loaded only for a model that is split by tensor. */
#include <string.h>

#include "backend/cuda/sums.h"
#include "base/system.h"

/* As in nccl.h of version 2, which most toolkits lack. A ticket has the layout of its ncclUniqueId. */
enum { NCCL_FLOAT32 = 7, NCCL_SUM = 0 };

typedef struct {
    const char *(*describe)(int result);
    int (*make_id)(puna_team_ticket *id);
    int (*init_rank)(void **comm, int size, puna_team_ticket id, int rank);
    int (*all_reduce)(const void *from, void *to, size_t count, int type, int op, void *comm, cudaStream_t stream);
    int (*async_error)(void *comm, int *result);
    int (*abort)(void *comm);
} nccl;

typedef struct {
    nccl library;
    void *comm;
    const puna_cuda *cuda;
} nccl_team;

static puna_status load(nccl *library, puna_error *err) {
    static const char *const names[] = {"ncclGetErrorString",
                                        "ncclGetUniqueId",
                                        "ncclCommInitRank",
                                        "ncclAllReduce",
                                        "ncclCommGetAsyncError",
                                        "ncclCommAbort",
                                        NULL};
    return puna_library_bind(PUNA_LIBRARY_FILE("nccl", "2"), names, library, err);
}

static puna_status status_of(const nccl *library, int result, puna_error *err) {
    if (result == 0) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_DEVICE, "NCCL failed: %s", library->describe(result));
}

static puna_status probe(const puna_device *device, puna_device_id *id, puna_error *err) {
    struct cudaDeviceProp properties;
    PUNA_CUDA_TRY(cudaGetDeviceProperties(&properties, device->index));
    memcpy(id->bytes, properties.uuid.bytes, sizeof id->bytes);
    return load(&(nccl){0}, err);
}

static puna_status make_ticket(puna_team_ticket *ticket, puna_error *err) {
    nccl library;
    PUNA_TRY(load(&library, err));
    return status_of(&library, library.make_id(ticket), err);
}

static puna_status join(puna_program *program, const puna_team_ticket *ticket, puna_team_place place, puna_team **out,
                        puna_error *err) {
    nccl_team *team = puna_calloc(1, sizeof *team);
    if (!team) return puna_fail_memory(err);
    team->cuda = (const puna_cuda *)program;
    puna_status status = puna_cuda_status(cudaSetDevice(team->cuda->device), err);
    if (status == PUNA_OK) status = load(&team->library, err);
    if (status == PUNA_OK)
        status = status_of(&team->library, team->library.init_rank(&team->comm, place.size, *ticket, place.rank), err);
    if (status == PUNA_OK)
        *out = (puna_team *)team;
    else
        puna_free(team);
    return status;
}

static puna_status sum(puna_team *member, puna_value value, bool contributes, puna_error *err) {
    const nccl_team *team = (nccl_team *)member;
    puna_cuda_summand terms;
    PUNA_TRY(puna_cuda_find_summand(team->cuda, value, contributes, &terms, err));
    const int result = team->library.all_reduce(terms.floats, terms.floats, terms.count, NCCL_FLOAT32, NCCL_SUM,
                                                team->comm, team->cuda->queue.stream);
    return status_of(&team->library, result, err);
}

static puna_status poll_stream(puna_team *member, bool *is_done, puna_error *err) {
    const nccl_team *team = (nccl_team *)member;
    const cudaError_t state = cudaStreamQuery(team->cuda->queue.stream);
    *is_done = state == cudaSuccess;
    if (state != cudaErrorNotReady) return puna_cuda_status(state, err);
    int result = 0;
    PUNA_TRY(status_of(&team->library, team->library.async_error(team->comm, &result), err));
    return status_of(&team->library, result, err);
}

static void leave(puna_team *member) {
    nccl_team *team = (nccl_team *)member;
    team->library.abort(team->comm);
    puna_free(team);
}

const puna_collectives puna_cuda_nccl = {"NCCL", false, probe, make_ticket, join, sum, poll_stream, leave};
