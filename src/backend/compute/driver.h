/* What an API such as Vulkan gives to the portable GPU back end, which is the rest of this folder. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "backend/backend.h"

/* In the device's memory. Zero is none. */
typedef uint64_t puna_address;

/* One of kernels/NAME.kernel, with its constants. */
typedef struct {
    const char *kernel;
    int32_t threads, type, second_type, sizes[4];
    int32_t uses_matrices;
} puna_variant;

static inline bool puna_is_same_variant(const puna_variant *a, const puna_variant *b) {
    return memcmp(&a->threads, &b->threads, sizeof *a - offsetof(puna_variant, threads)) == 0 &&
           strcmp(a->kernel, b->kernel) == 0;
}

typedef struct {
    uint64_t largest_buffer;
    int32_t shared_bytes; /* for one block; at least 32 KiB */
    int32_t cores;        /* roughly how many blocks run at full speed side by side */
    int32_t subgroup;     /* the usual size; blocks are no smaller. May be zero */
    bool has_dots;        /* multiplies four bytes by four quickly */
    /* Cooperative matrices, F16 by F16 into F32, and the size of the subgroups that hold them. Zero if there are none.
     */
    int32_t matrix_m, matrix_n, matrix_k, matrix_subgroup;
} puna_traits;

typedef struct {
    puna_address address;
    uint8_t *host; /* the same bytes, coherent, or NULL */
} puna_buffer;

/* One program's commands, and its memory. Commands take effect in order. One that fails is reported by `submit`. */
typedef struct puna_queue puna_queue;
typedef struct puna_recording puna_recording;

/* A module exports one of these as its puna_backend. */
typedef struct {
    puna_backend backend;

    puna_traits (*traits)(const puna_device *device);
    puna_status (*open)(const puna_device *device, puna_queue **out, puna_error *err);
    /* Waits, and frees the queue's buffers and recordings. */
    void (*close)(puna_queue *queue);

    /* Aligned to 256 bytes. Memory that is not `for_host` has a `host` only where that costs nothing.
     * Memory that is may be copied to and from the other kind, and kernels may write it but not read it. */
    puna_status (*allocate)(puna_queue *queue, size_t bytes, bool for_host, puna_buffer *out, puna_error *err);
    /* No command in flight may use it. */
    void (*release)(puna_queue *queue, puna_buffer buffer);

    void (*copy)(puna_queue *queue, puna_address to, puna_address from, size_t bytes);
    /* Only the first of `blocks` may pass 65,535. `beside`: it need not wait for the launch before it. */
    void (*launch)(puna_queue *queue, const puna_variant *variant, const void *args, size_t args_bytes,
                   const int32_t blocks[3], bool beside);
    /* Starts the commands so far. Tickets rise, and waiting for one covers those before it. */
    puna_status (*submit)(puna_queue *queue, uint64_t *ticket, puna_error *err);
    puna_status (*wait)(puna_queue *queue, uint64_t ticket, puna_error *err);

    /* Launches between `record` and `stop` are kept for `replay` instead of being run. `stop` gives NULL if they
     * failed. `forget` is as `release`. */
    void (*record)(puna_queue *queue);
    puna_recording *(*stop)(puna_queue *queue);
    void (*replay)(puna_queue *queue, puna_recording *recording);
    void (*forget)(puna_queue *queue, puna_recording *recording);
} puna_driver;

puna_status puna_compute_supports(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                                  const puna_op *op, puna_error *err);
puna_footprint puna_compute_footprint(const puna_device *device, const puna_plan *plan,
                                      const puna_program_options *options);
puna_status puna_compute_create(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                                puna_program **out, puna_error *err);
void puna_compute_destroy(puna_program *program);
puna_status puna_compute_begin(puna_program *program, const puna_batch *batch, puna_error *err);
puna_status puna_compute_run(puna_program *program, size_t first_op, size_t n_ops, puna_error *err);
puna_status puna_compute_write(puna_program *program, puna_value value, const float *rows, puna_error *err);
puna_status puna_compute_read(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                              puna_error *err);
puna_status puna_compute_finish(puna_program *program, const puna_candidates **picked, puna_error *err);
puna_status puna_compute_copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err);
puna_status puna_compute_export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                     puna_error *err);
puna_status puna_compute_import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                                     puna_error *err);

/* Runs a module's search for its GPUs the first time, and returns once that has ended. */
static inline void puna_search_once(puna_status (*search)(puna_error *err), puna_error *err) {
    enum { UNTRIED, UNDER_WAY, DONE };
    static atomic_int state = UNTRIED;
    if (atomic_compare_exchange_strong(&state, &(int){UNTRIED}, UNDER_WAY)) {
        search(err);
        state = DONE;
    }
    while (state != DONE) continue;
}

/* For `submit`: reports the failure that a queue has kept, if any, and clears it. */
static inline puna_status puna_take_failure(puna_error *kept, puna_error *err) {
    const puna_status status = kept->status;
    kept->status = PUNA_OK;
    return status == PUNA_OK ? status : puna_fail(err, status, "%s", kept->message);
}

/* The `backend` of a driver. */
#define PUNA_COMPUTE_BACKEND(api, list_devices) \
    { \
        .abi = PUNA_BACKEND_ABI, .name = (api), .devices = (list_devices), .supports = puna_compute_supports, \
        .footprint = puna_compute_footprint, .create = puna_compute_create, .destroy = puna_compute_destroy, \
        .begin = puna_compute_begin, .run = puna_compute_run, .write = puna_compute_write, .read = puna_compute_read, \
        .finish = puna_compute_finish, .copy_page = puna_compute_copy_page, .export_page = puna_compute_export_page, \
        .import_page = puna_compute_import_page \
    }
