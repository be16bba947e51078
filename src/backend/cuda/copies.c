/* Sums across the GPUs of one process, without NCCL. In a round, each member copies a piece of its terms into every
 * other's inbox, and adds up what it was sent in the order of the ranks. Streams wait for each other's events, so the
 * threads meet only to know that those have been recorded. */
#include <stdatomic.h>
#include <string.h>

#include "backend/cuda/kernels/columns.h"
#include "backend/cuda/sums.h"

/* Rounds alternate between two halves of an inbox. A sender that fills a half again has waited for the receiver's event
 * of the round between, which follows that receiver's last use of it. */
enum { PIECE_FLOATS = 1 << 20, HALVES = 2 };

typedef struct table table;

typedef struct {
    table *all;
    puna_cuda *cuda;
    puna_team_place place;
    int device;
    float *inbox; /* [half][sender][PIECE_FLOATS] */
    cudaEvent_t sent[HALVES];
    int half;
} member;

/* The last to leave frees everything, since the others may be sending until then. */
struct table {
    atomic_int n_left;
    member members[PUNA_MAX_TEAM];
};

static puna_status make_ticket(puna_team_ticket *ticket, puna_error *err) {
    void *all = puna_calloc(1, sizeof(table));
    memcpy(ticket->bytes, &all, sizeof all);
    return all ? PUNA_OK : puna_fail_memory(err);
}

static void leave(puna_team *team) {
    const member *own = (member *)team;
    table *all = own->all;
    const int size = own->place.size;
    cudaSetDevice(own->device);
    cudaStreamSynchronize(own->cuda->queue.stream);
    if (atomic_fetch_add(&all->n_left, 1) + 1 < size) return;
    for (const member *m = all->members; m < all->members + size; m++) {
        cudaSetDevice(m->device);
        cudaFree(m->inbox);
        for (int half = 0; half < HALVES; half++)
            if (m->sent[half]) cudaEventDestroy(m->sent[half]);
    }
    puna_free(all);
}

static puna_status furnish(member *m, puna_error *err) {
    PUNA_CUDA_TRY(cudaSetDevice(m->device));
    for (int half = 0; half < HALVES; half++)
        PUNA_CUDA_TRY(cudaEventCreateWithFlags(&m->sent[half], cudaEventDisableTiming));
    const size_t bytes = (size_t)m->place.size * HALVES * PIECE_FLOATS * sizeof *m->inbox;
    return puna_cuda_status(cudaMalloc((void **)&m->inbox, bytes), err);
}

static puna_status join(puna_program *program, const puna_team_ticket *ticket, puna_team_place place, puna_team **out,
                        puna_error *err) {
    void *all;
    memcpy(&all, ticket->bytes, sizeof all);
    puna_cuda *cuda = (puna_cuda *)program;
    member *own = &((table *)all)->members[place.rank];
    *own = (member){all, cuda, place, cuda->device};
    const puna_status status = furnish(own, err);
    if (status == PUNA_OK)
        *out = (puna_team *)own;
    else
        leave((puna_team *)own);
    return status;
}

static float *slot_of(const member *receiver, int half, int sender) {
    return receiver->inbox + (size_t)(half * receiver->place.size + sender) * PIECE_FLOATS;
}

static void add(puna_cuda_queue *queue, float *sums, const float *terms, int count) {
    const puna_cuda_operands io = {
        .in = terms, .residual = sums, .out = sums, .rows = 1, .in_width = count, .out_width = count};
    puna_cuda_elementwise(queue, &io, &(puna_elementwise_op){0});
}

static puna_status sum_piece(member *own, float *floats, int count, puna_error *err) {
    const member *members = own->all->members;
    const int rank = own->place.rank, size = own->place.size, half = own->half;
    puna_cuda_queue *queue = &own->cuda->queue;
    own->half = (half + 1) % HALVES;
    for (const member *m = members; m < members + size; m++)
        if (m != own)
            PUNA_CUDA_TRY(cudaMemcpyPeerAsync(slot_of(m, half, rank), m->device, floats, own->device,
                                              (size_t)count * sizeof *floats, queue->stream));
    PUNA_CUDA_TRY(cudaEventRecord(own->sent[half], queue->stream));
    PUNA_TRY(own->place.meet(own->place.user, err));
    for (const member *m = members; m < members + size; m++)
        if (m != own) PUNA_CUDA_TRY(cudaStreamWaitEvent(queue->stream, m->sent[half], 0));

    /* The lower ranks' sum comes first; adding it to our own term is the same either way round. */
    for (int peer = 1; peer < rank; peer++) add(queue, slot_of(own, half, 0), slot_of(own, half, peer), count);
    if (rank > 0) add(queue, floats, slot_of(own, half, 0), count);
    for (int peer = rank + 1; peer < size; peer++) add(queue, floats, slot_of(own, half, peer), count);
    return puna_cuda_status(queue->error, err);
}

static puna_status sum(puna_team *team, puna_value value, bool contributes, puna_error *err) {
    member *own = (member *)team;
    puna_cuda_summand terms;
    PUNA_TRY(puna_cuda_find_summand(own->cuda, value, contributes, &terms, err));
    for (size_t done = 0; done < terms.count; done += PIECE_FLOATS)
        PUNA_TRY(sum_piece(own, terms.floats + done, (int)PUNA_MIN(terms.count - done, PIECE_FLOATS), err));
    return PUNA_OK;
}

const puna_collectives puna_cuda_copies = {"copies between GPUs", true, NULL, make_ticket, join, sum, NULL, leave};
