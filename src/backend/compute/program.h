/* A plan on a device that a puna_driver reaches. Each file beside this one looks after one part. */
#pragma once

#include "backend/compute/driver.h"
#include "backend/packed_batch.h"
#include "base/thread.h"

/* NOLINTBEGIN: the dialect of kernels/arguments.h */
#define address puna_address
#define STRUCT(name) \
    typedef struct name name; \
    struct name
#include "backend/compute/kernels/arguments.h"
#undef address
#undef STRUCT
/* NOLINTEND */

/* A tensor in the device's memory. */
typedef struct {
    const puna_tensor *tensor;
    puna_buffer rows;
    float unit; /* a power of two that brings its weights within F16's range */
} puna_matrix;

/* One of an op's host arrays, and its copy. */
typedef struct {
    const void *host;
    size_t bytes;
    puna_address copy;
} puna_array;

enum { PUNA_MAX_ARRAYS = 8, PUNA_REPLAYS = 256 };

typedef struct {
    puna_matrix matrices[PUNA_MAX_PARTS];
    puna_array arrays[PUNA_MAX_ARRAYS];
} puna_placed_op;

/* A page of one layer has a row for each slot of each head: first for the keys, then for the values. */
typedef struct {
    size_t row_bytes[2], values_at, bytes;
} puna_page_layout;

/* Where kernels leave results for each other within an op: a product's input, and two areas for anything. */
typedef enum { PUNA_WORK_PREPARED, PUNA_WORK_WIDE, PUNA_WORK_LISTS, PUNA_WORK_AREAS } puna_work_area;

typedef struct {
    size_t first_op, n_ops;
    puna_step_shape shape;
    puna_recording *launches; /* NULL until the run comes a second time */
    uint64_t last_used;
} puna_replay;

typedef struct {
    const puna_driver *driver;
    puna_queue *queue;
    puna_traits traits;
    const puna_plan *plan;
    puna_pool *pool;  /* reads weights; kept only if some op streams */
    puna_mutex *lock; /* of what its threads share */

    puna_placed_op *ops;
    puna_address *layers[PUNA_MAX_CACHE_GROUPS]; /* the pages of each; zero if another device has them */
    puna_address tables, scratch, work[PUNA_WORK_AREAS];
    puna_buffer picked;

    /* The host fills one half of `staging` while the device reads the other. */
    puna_buffer staging;
    size_t half_bytes;
    uint64_t half_tickets[2];
    int half;
    uint8_t *spare; /* a page, or canonical rows for each thread */
    size_t spare_each;

    const puna_batch *host_batch;
    puna_packed_batch packed;
    puna_buffer packed_on_host, batch;
    size_t batch_capacity;
    bool is_in_step, has_picked;

    puna_replay replays[PUNA_REPLAYS];
    uint64_t clock; /* counts steps */
} puna_compute;

/* An op about to be launched. */
typedef struct {
    puna_compute *gpu;
    const puna_op *op;
    const puna_placed_op *placed;
    puna_address x, second, residual, y; /* zero where the op has none */
    int32_t rows, x_width, second_width, y_width;
} puna_task;

static inline const puna_driver *puna_driver_of(const puna_device *device) {
    return (const puna_driver *)device->backend;
}

static inline puna_address puna_floats_on(puna_address floats, int64_t count) {
    return floats ? floats + (uint64_t)count * sizeof(float) : 0;
}

static inline puna_address puna_scratch_of(const puna_compute *gpu, puna_value value) {
    return value ? puna_floats_on(gpu->scratch, (int64_t)gpu->plan->offsets[value]) : 0;
}

/* The variant, `beside` as for the driver, a pointer to the arguments, and then up to three counts of blocks. */
#define PUNA_LAUNCH(task, variant, beside, args, ...) \
    (task)->gpu->driver->launch((task)->gpu->queue, variant, args, sizeof *(args), \
                                (const int32_t[]){__VA_ARGS__, 1, 1}, beside)

/* rows.c */
size_t puna_compute_row_bytes(puna_type type, size_t cols);
/* `arranged` is only written, and in order, since it may be uncached. */
void puna_arrange_row(puna_type type, size_t cols, const uint8_t *canonical, uint8_t *arranged);
void puna_restore_row(puna_type type, size_t cols, const uint8_t *arranged, uint8_t *canonical);
/* Bounds the weights' binary exponents from above, for the types that need a unit. Else it is INT_MIN. */
int puna_top_exponent(puna_type type, const uint8_t *canonical, size_t bytes);
void puna_write_tables(uint8_t tables[TABLE_BYTES]);

/* memory.c */
/* Allocates the device's memory, and loads the weights. */
puna_status puna_compute_fill_memory(puna_compute *gpu, const puna_program_options *options, puna_error *err);
/* The copy of one of the op's vectors. Zero for NULL. */
puna_address puna_copy_of(const puna_task *task, const void *host);
norm_args puna_norm_args(const puna_task *task, puna_norm norm);
const puna_matrix *puna_matrix_of(const puna_task *task, const puna_tensor *tensor);
static inline size_t puna_matrix_bytes(const puna_tensor *t) {
    return t->count * t->rows * puna_compute_row_bytes(t->type, t->cols);
}

/* transfer.c */
puna_status puna_compute_wait(puna_compute *gpu, puna_error *err);
puna_status puna_upload(puna_compute *gpu, puna_address to, const void *from, size_t bytes, puna_error *err);
puna_status puna_download(puna_compute *gpu, void *to, puna_address from, size_t bytes, puna_error *err);
/* Also finds its unit. */
puna_status puna_upload_matrix(puna_compute *gpu, puna_matrix *matrix, puna_error *err);

/* pages.c */
puna_page_layout puna_page_layout_of(const puna_cache_group *group, const puna_limits *limits);

/* ops.c */
/* Lists the op's vectors, and raises each of `work` to the bytes that the op needs there. */
void puna_op_arrays(const puna_graph *graph, const puna_op *op, puna_array arrays[PUNA_MAX_ARRAYS]);
void puna_op_work(const puna_plan *plan, const puna_op *op, size_t work[PUNA_WORK_AREAS]);
puna_status puna_launch_op(puna_compute *gpu, size_t index, puna_error *err);
/* A zero spread, in_scale or scale stands for one. */
void puna_launch_elementwise(const puna_task *task, elementwise_args args, int32_t rows, bool beside);

/* products.c */
void puna_product_work(const puna_op *op, size_t rows, size_t work[PUNA_WORK_AREAS]);
void puna_launch_matmul(const puna_task *task);
void puna_launch_head_matmul(const puna_task *task);
void puna_launch_route(const puna_task *task);
void puna_launch_experts(const puna_task *task);
void puna_launch_expert_matmul(const puna_task *task);

/* attention.c */
enum { PUNA_PARTIAL_BYTES = 8 << 20 };
void puna_launch_rope_store(const puna_task *task);
void puna_launch_attention(const puna_task *task);
void puna_launch_sparse_attention(const puna_task *task);
size_t puna_index_work(const puna_plan *plan, const puna_op *op);
void puna_launch_index(const puna_task *task);

/* recurrent.c */
enum { PUNA_MOST_STATE_ROWS = 256 }; /* of a head, whose keys must fit in shared memory */
void puna_launch_conv(const puna_task *task);
void puna_launch_compress(const puna_task *task);
void puna_launch_scan(const puna_task *task);
void puna_launch_delta(const puna_task *task);
