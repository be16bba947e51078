/* A plan on a CUDA device. Each file beside this one looks after one part. */
#pragma once

#include "backend/backend.h"
#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/chain.h"
#include "backend/cuda/status.h"
#include "backend/cuda/upload.h"

/* What an op reads, in the device's memory. */
typedef struct {
    puna_norm norm;
    /* MATMUL, ROUTE, and the way to the experts. Gate and up are one part if they have the same type. */
    puna_cuda_part parts[PUNA_MAX_PARTS];
    int n_parts;
    puna_cuda_part down;
    puna_cuda_table tokens, positions, segments;
    puna_cuda_cache cache, second_cache;
    union { /* the op's own arguments, with their vectors there too */
        puna_rope_store_op rope_store;
        const float *sinks;
        puna_stream_weights_op stream_weights;
        puna_compress_op compress;
        puna_conv_op conv;
        puna_scan_op scan;
        puna_delta_op delta;
        puna_route_op route;
    };

    size_t first_load, n_loads;
    const puna_cuda_stage *stages;
    int n_stages;                   /* zero if no chain can run the op */
    float *exchange, *exchange_end; /* what its stages write there */
} puna_cuda_op;

typedef struct {
    int readers;     /* the ops that read it, and one more if the caller does */
    int last_reader; /* INT_MAX if it must stay in scratch */
    float *exchange; /* its place in a chain's */
} puna_cuda_value;

/* Where kernels leave results for each other within an op. */
typedef struct {
    puna_cuda_panels filled, produced; /* by puna_cuda_fill_panels; by the kernel before a product */
    float *wide, *narrow, *partials;
    int32_t *slots;
    puna_cuda_span *spans;
    puna_cuda_slice_best *slices;
} puna_cuda_workspace;

/* The batch in the device's memory. Its arrays' addresses follow from the shape. */
typedef struct {
    puna_step_shape shape;
    const puna_token *tokens;
    const puna_position *positions;
    const int32_t *last_visible, *slots[PUNA_MAX_CACHE_GROUPS], *outputs;
    puna_cuda_runs runs;
    const puna_packed_pick *picks;

    uint8_t *pinned, *device;
    size_t capacity;
} puna_cuda_batch;

/* A recorded run of ops. */
typedef struct {
    size_t first_op, n_ops;
    puna_step_shape shape;
    cudaGraphExec_t launches; /* NULL until the run comes a second time */
    uint64_t last_used;
} puna_cuda_replay;

/* Of host memory. */
typedef struct {
    const uint8_t *begin, *end;
} puna_cuda_range;

enum { PUNA_CUDA_REPLAYS = 256 };

typedef struct {
    const puna_plan *plan;
    int device;
    puna_cuda_queue queue;

    uint8_t *memory; /* holds the weights, the cache and all scratch */
    puna_cuda_op *ops;
    puna_cuda_value *values;
    float *scratch;
    puna_cuda_chain_room chain_room;
    puna_cuda_workspace work;
    puna_candidates *picked; /* pinned, and written by the device */

    puna_cuda_load *loads;
    size_t n_loads;
    puna_cuda_uploader *uploader; /* kept only if some op streams */
    uint8_t *stream_slot;         /* zeroed between ops */
    size_t slot_bytes;
    cudaEvent_t slot_vacant;
    puna_cuda_range *pinned;
    size_t n_pinned;
    puna_arena held; /* streamed tensors that no file holds as they are */

    void **pinned_pages; /* of the cache in host RAM */
    size_t n_pinned_pages, pinned_pages_capacity;
    bool cannot_pin;

    const puna_batch *host_batch;
    puna_cuda_batch batch;
    bool has_picked;
    puna_cuda_replay replays[PUNA_CUDA_REPLAYS];
    uint64_t clock;
} puna_cuda;

/* Keeps the first error. */
static inline void puna_cuda_note(puna_cuda_queue *queue, cudaError_t error) {
    if (queue->error == cudaSuccess) queue->error = error;
}

static inline float *puna_cuda_scratch(const puna_cuda *cuda, puna_value value) {
    return value ? cuda->scratch + cuda->plan->offsets[value] : NULL;
}

/* Whether gate and up are multiplied apart, being of different types. */
static inline bool puna_cuda_gates_apart(const puna_op *op, const puna_cuda_op *own) {
    return own->n_parts == 2 && (op->kind == PUNA_OP_EXPERTS || op->matmul.gated);
}

/* memory.c */
puna_footprint puna_cuda_footprint(const puna_device *device, const puna_plan *plan,
                                   const puna_program_options *options);
/* Allocates the device's memory, and loads the weights. */
puna_status puna_cuda_fill_memory(puna_cuda *cuda, const puna_program_options *options, puna_error *err);

/* stream.c */
/* Makes these loads quick to repeat. */
puna_status puna_cuda_hold_streamed(puna_cuda *cuda, puna_cuda_load *loads, size_t n_loads, puna_error *err);
void puna_cuda_drop_streamed(puna_cuda *cuda);
/* Brings a streamed op's weights into the slot. `release` follows the op's launches. */
puna_status puna_cuda_stream_in(puna_cuda *cuda, size_t op, puna_error *err);
void puna_cuda_release_slot(puna_cuda *cuda);

/* batch.c */
puna_status puna_cuda_send_batch(puna_cuda *cuda, const puna_batch *batch, puna_error *err);

/* ops.c */
puna_status puna_cuda_check_op(const puna_cuda_queue *queue, const puna_graph *graph, const puna_limits *limits,
                               const puna_op *op, puna_error *err);
puna_status puna_cuda_launch_ops(puna_cuda *cuda, size_t first_op, size_t n_ops, puna_error *err);

/* Whether one kernel can do this ROPE_STORE and the attention after it, for single tokens. */
bool puna_cuda_feeds_attention(const puna_cuda *cuda, size_t index);

/* chain.c */
size_t puna_cuda_chain_bytes(const puna_plan *plan);
puna_status puna_cuda_describe_stages(puna_cuda *cuda, uint8_t *memory, puna_error *err);
/* Launches as many of the ops as one chain can run, and returns how many those are. */
size_t puna_cuda_launch_chain(puna_cuda *cuda, size_t first_op, size_t end_op);

/* replay.c */
puna_status puna_cuda_run_ops(puna_cuda *cuda, size_t first_op, size_t n_ops, puna_error *err);
void puna_cuda_forget_replays(puna_cuda *cuda);

/* pages.c */
puna_cuda_cache puna_cuda_cache_shape(const puna_graph *graph, const puna_limits *limits, int group);
puna_status puna_cuda_copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err);
puna_status puna_cuda_export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                  puna_error *err);
puna_status puna_cuda_import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                                  puna_error *err);
void puna_cuda_pin_page(puna_program *program, void *bytes, size_t size);
puna_status puna_cuda_await_pages(puna_program *program, puna_error *err);
void puna_cuda_unpin_pages(puna_cuda *cuda);
