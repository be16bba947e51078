/* What a back end implements. GPU back ends are run-time modules that export one puna_backend. */
#pragma once

#include "graph/plan.h"

/* A module from another build is refused. Raise this with any change to these structs or to src/graph. */
enum { PUNA_BACKEND_ABI = 9, PUNA_MAX_DEVICES = 32 };

typedef struct puna_backend puna_backend;

/* The CPU back end lists one device per instruction set that the machine has, best first. */
typedef struct {
    const puna_backend *backend;
    int index;     /* within the back end */
    char name[32]; /* "CUDA0", "CPU", "CPU-scalar", "ref" */
    char description[128];
    bool is_gpu; /* has its own memory, and `run` returns before the work is done */
    uint64_t total_bytes, free_bytes;
    bool is_integrated; /* that memory is part of the host's */
    uint8_t uuid[16];   /* the same through every API; zeros if it is unknown */
    /* Set by puna_devices_find: the name of this GPU through a faster API, which is preferred. Else it is empty. */
    char same_as[32];
} puna_device;

/* A plan made ready on one device: its weights, cache pages and scratch, in layouts private to the back end. */
typedef struct puna_program puna_program;

typedef struct {
    int threads;       /* at least 1; GPU back ends use them for loading */
    int batch_threads; /* for steps of more than one token on the CPU; zero: `threads` */
    const puna_reporter *reporter;
    /* Leave mapped weights where they are and unpack them on every use: for a model larger than RAM. */
    bool keep_mapped;
} puna_program_options;

/* Bytes of the device's memory, with every page in use. */
typedef struct {
    uint64_t weights, cache, scratch;
} puna_footprint;

/* A step is `begin`, then `run`, `write` and `read` in the order of the ops, then `finish`. It allocates nothing.
 * After a failure the step is over, and the cache slots that it would have written are undefined. */
struct puna_backend {
    uint32_t abi;
    const char *name;

    /* Fails with the reason if there is no device: no driver, for instance. */
    puna_status (*devices)(puna_device *devices, size_t capacity, size_t *count, puna_error *err);
    /* Fails with the reason if the device cannot run the op, which is then placed on the CPU. */
    puna_status (*supports)(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                            const puna_op *op, puna_error *err);
    puna_footprint (*footprint)(const puna_device *device, const puna_plan *plan, const puna_program_options *options);

    /* The plan, its graph and its tensors must outlive the program. `destroy` takes NULL. */
    puna_status (*create)(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                          puna_program **out, puna_error *err);
    void (*destroy)(puna_program *program);

    /* The batch stays unchanged until `finish` returns. */
    puna_status (*begin)(puna_program *program, const puna_batch *batch, puna_error *err);
    /* Runs consecutive ops, fusing and replaying as it likes. A value that a later op or nothing reads, `hidden`
     * and `logits` must reach scratch; others need not. */
    puna_status (*run)(puna_program *program, size_t first_op, size_t n_ops, puna_error *err);
    /* Copies all of a value's rows in. `rows` is free again on return. */
    puna_status (*write)(puna_program *program, puna_value value, const float *rows, puna_error *err);
    /* Waits, then copies rows out. Also valid for results from `finish` until the next `begin`. */
    puna_status (*read)(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                        puna_error *err);
    /* NULL unless values live in host memory. A row of a result, from `finish` until the next `begin`. */
    float *(*row_in_place)(puna_program *program, puna_value value, size_t row);
    /* Waits for the step. If it ran CANDIDATES here, `*picked` is one entry per output, until the next `begin`. */
    puna_status (*finish)(puna_program *program, const puna_candidates **picked, puna_error *err);

    /* Between steps, over the layers that this program holds. */
    puna_status (*copy_page)(puna_program *program, int group, int32_t from, int32_t to, puna_error *err);
    /* One layer of a page in canonical form: for each slot, the keys of all heads as one row of the key type; then
     * the values likewise, unless the group is latent. A recurrent layer's form is its state, as its op describes it.
     */
    puna_status (*export_page)(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                               puna_error *err);
    puna_status (*import_page)(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                               puna_error *err);
    /* Both NULL, or neither. Offers host memory that outlives the program, as often as need be. Exports to it and
     * imports from it may then be merely queued, in order, until `await_pages`. */
    void (*pin_page)(puna_program *program, void *bytes, size_t size);
    puna_status (*await_pages)(puna_program *program, puna_error *err);
};

extern const puna_backend puna_backend_ref, puna_backend_cpu;

/* The name under which a module exports its puna_backend. */
#define PUNA_BACKEND_SYMBOL "puna_backend_module"
