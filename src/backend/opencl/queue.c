/* A program's buffers and its command queue: the functions of puna_driver. */
#include "backend/opencl/opencl.h"

enum { MOST_BUFFERS = 1 << 11, OFFSET_BITS = 40, MOST_TICKETS = 32, LAUNCHES_AT_ONCE = 32 };

/* OpenCL gives no addresses, so one is this mark, a buffer's number and an offset. No other word of a kernel's
 * arguments can have the mark: its upper half would be a signalling NaN, or an integer near minus five million. */
#define MARK (UINT64_C(0xffa) << 52)

/* The host's buffers are mapped for good, and serve only as memory that the GPU can copy quickly. One that a kernel
 * writes gets a twin on the device, which is copied back after the kernel. */
typedef struct {
    cl_mem on_device, mapped;
    uint8_t *host;
    size_t bytes; /* zero if the number is free */
} allocation;

/* With its arguments as c/dialect.h takes them. */
typedef struct {
    cl_kernel kernel;
    size_t threads, blocks[3], n_words;
    uint64_t words[PUNA_OPENCL_MOST_WORDS];
    const allocation *buffers[PUNA_OPENCL_MOST_WORDS];
} ready_launch;

struct puna_recording {
    ready_launch *launches;
    size_t count, capacity;
    puna_recording *next;
};

struct puna_queue {
    puna_opencl *gpu;
    const puna_opencl_functions *cl;
    cl_command_queue commands;
    allocation allocations[MOST_BUFFERS];
    puna_recording *recordings, *being_recorded;

    uint64_t ticket;
    cl_event ends[MOST_TICKETS]; /* by ticket */
    bool has_unsent;
    puna_error failure; /* the first since the last submission */
};

static bool is_well(const puna_queue *q) { return q->failure.status == PUNA_OK; }

static void note(puna_queue *q, cl_int result) {
    q->has_unsent = true;
    if (is_well(q)) puna_opencl_status(result, &q->failure);
}

/* ---- Memory ---- */

static puna_status allocation_status(cl_int result, puna_error *err) {
    const bool is_full = result == CL_OUT_OF_RESOURCES || result == CL_MAP_FAILURE;
    return puna_opencl_status(is_full ? CL_MEM_OBJECT_ALLOCATION_FAILURE : result, err);
}

/* Drivers put off allocating until the first use, so the buffer is used at once. */
static puna_status allocate_on_device(puna_queue *q, allocation *a, puna_error *err) {
    cl_int result;
    cl_mem memory = q->cl->clCreateBuffer(q->gpu->context, CL_MEM_READ_WRITE, a->bytes, NULL, &result);
    PUNA_TRY(allocation_status(result, err));
    result = q->cl->clEnqueueWriteBuffer(q->commands, memory, CL_TRUE, 0, 1, "", 0, NULL, NULL);
    if (result == CL_SUCCESS)
        a->on_device = memory, q->gpu->held_bytes += a->bytes;
    else
        q->cl->clReleaseMemObject(memory);
    return allocation_status(result, err);
}

static puna_status allocate_on_host(puna_queue *q, allocation *a, puna_error *err) {
    cl_int result;
    a->mapped = q->cl->clCreateBuffer(q->gpu->context, CL_MEM_ALLOC_HOST_PTR, a->bytes, NULL, &result);
    if (result == CL_SUCCESS)
        a->host = q->cl->clEnqueueMapBuffer(q->commands, a->mapped, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, a->bytes, 0,
                                            NULL, NULL, &result);
    return allocation_status(result, err);
}

static void free_allocation(puna_queue *q, allocation *a) {
    if (a->host && q->cl->clEnqueueUnmapMemObject(q->commands, a->mapped, a->host, 0, NULL, NULL) == CL_SUCCESS)
        q->cl->clFinish(q->commands);
    if (a->mapped) q->cl->clReleaseMemObject(a->mapped);
    if (a->on_device) q->cl->clReleaseMemObject(a->on_device), q->gpu->held_bytes -= a->bytes;
    *a = (allocation){0};
}

static puna_status allocate(puna_queue *q, size_t bytes, bool for_host, puna_buffer *out, puna_error *err) {
    uint64_t number = 0;
    while (number < MOST_BUFFERS && q->allocations[number].bytes) number++;
    if (number == MOST_BUFFERS) return allocation_status(CL_OUT_OF_RESOURCES, err);
    allocation *a = &q->allocations[number];
    a->bytes = bytes;
    const puna_status status = for_host ? allocate_on_host(q, a, err) : allocate_on_device(q, a, err);
    if (status == PUNA_OK)
        *out = (puna_buffer){MARK | number << OFFSET_BITS, a->host};
    else
        free_allocation(q, a);
    return status;
}

/* NULL if the word is no address. */
static allocation *allocation_at(puna_queue *q, uint64_t word) {
    const uint64_t number = (word ^ MARK) >> OFFSET_BITS;
    return number < MOST_BUFFERS ? &q->allocations[number] : NULL;
}

static size_t offset_of(puna_address address) { return (size_t)(address % (UINT64_C(1) << OFFSET_BITS)); }

static void release(puna_queue *q, puna_buffer buffer) { free_allocation(q, allocation_at(q, buffer.address)); }

/* ---- Commands ---- */

static void copy(puna_queue *q, puna_address to, puna_address from, size_t bytes) {
    if (!bytes || !is_well(q)) return;
    const allocation *source = allocation_at(q, from), *target = allocation_at(q, to);
    if (source->host)
        note(q, q->cl->clEnqueueWriteBuffer(q->commands, target->on_device, CL_FALSE, offset_of(to), bytes,
                                            source->host + offset_of(from), 0, NULL, NULL));
    else if (target->host)
        note(q, q->cl->clEnqueueReadBuffer(q->commands, source->on_device, CL_FALSE, offset_of(from), bytes,
                                           target->host + offset_of(to), 0, NULL, NULL));
    else
        note(q, q->cl->clEnqueueCopyBuffer(q->commands, source->on_device, target->on_device, offset_of(from),
                                           offset_of(to), bytes, 0, NULL, NULL));
}

static void send(puna_queue *q, const ready_launch *l) {
    const size_t block[] = {l->threads, 1, 1}, grid[] = {l->blocks[0] * l->threads, l->blocks[1], l->blocks[2]};
    puna_mutex_lock(q->gpu->lock);
    note(q, q->cl->clSetKernelArg(l->kernel, 0, l->n_words * sizeof *l->words, l->words));
    for (cl_uint i = 0; i < l->n_words; i++)
        note(q, q->cl->clSetKernelArg(l->kernel, 1 + i, sizeof(cl_mem),
                                      l->buffers[i] ? &l->buffers[i]->on_device : &(cl_mem){NULL}));
    if (is_well(q)) note(q, q->cl->clEnqueueNDRangeKernel(q->commands, l->kernel, 3, NULL, grid, block, 0, NULL, NULL));
    puna_mutex_unlock(q->gpu->lock);
    for (size_t i = 0; i < l->n_words && is_well(q); i++) {
        const allocation *a = l->buffers[i];
        if (a && a->host)
            note(q,
                 q->cl->clEnqueueReadBuffer(q->commands, a->on_device, CL_FALSE, 0, a->bytes, a->host, 0, NULL, NULL));
    }
}

/* The last word is never an address, but its padding may be what is left of one. */
static puna_status make_ready(puna_queue *q, const puna_variant *variant, ready_launch *l, puna_error *err) {
    for (size_t i = 0; i + 1 < l->n_words; i++) {
        allocation *a = allocation_at(q, l->words[i]);
        if (!a) continue;
        if (!a->on_device) PUNA_TRY(allocate_on_device(q, a, err));
        l->buffers[i] = a, l->words[i] = offset_of(l->words[i]);
    }
    return puna_opencl_kernel_for(q->gpu, variant, l->n_words, &l->kernel, err);
}

static void launch(puna_queue *q, const puna_variant *variant, const void *args, size_t args_bytes,
                   const int32_t blocks[3], bool beside) {
    (void)beside; /* the queue is in order */
    ready_launch l = {.threads = (size_t)variant->threads,
                      .blocks = {(size_t)blocks[0], (size_t)blocks[1], (size_t)blocks[2]},
                      .n_words = args_bytes / sizeof *l.words};
    memcpy(l.words, args, args_bytes);
    if (!is_well(q) || make_ready(q, variant, &l, &q->failure) != PUNA_OK) return;
    puna_recording *r = q->being_recorded;
    if (!r)
        send(q, &l);
    else if (PUNA_RESERVE(r->launches, r->capacity, r->count + 1))
        r->launches[r->count++] = l;
    else
        note(q, CL_OUT_OF_HOST_MEMORY);
}

/* A marker follows a failure too, so that the commands before that can be waited for. */
static void add_marker(puna_queue *q) {
    cl_event *end = &q->ends[++q->ticket % MOST_TICKETS];
    if (*end) q->cl->clReleaseEvent(*end);
    *end = NULL;
    note(q, q->cl->clEnqueueMarkerWithWaitList(q->commands, 0, NULL, end));
    note(q, q->cl->clFlush(q->commands));
    q->has_unsent = false;
}

static puna_status submit(puna_queue *q, uint64_t *ticket, puna_error *err) {
    if (q->has_unsent) add_marker(q);
    *ticket = q->ticket;
    return puna_take_failure(&q->failure, err);
}

/* An old ticket's place has a later one's event, which covers it. */
static puna_status wait_for(puna_queue *q, uint64_t ticket, puna_error *err) {
    const cl_event *end = &q->ends[ticket % MOST_TICKETS];
    if (!ticket) return PUNA_OK;
    return puna_opencl_status(*end ? q->cl->clWaitForEvents(1, end) : q->cl->clFinish(q->commands), err);
}

/* ---- Recordings, which are lists of launches ---- */

static void record(puna_queue *q) {
    puna_recording *r = q->being_recorded = puna_calloc(1, sizeof *r);
    if (r)
        r->next = q->recordings, q->recordings = r;
    else
        note(q, CL_OUT_OF_HOST_MEMORY);
}

static void forget(puna_queue *q, puna_recording *recording) {
    puna_recording **link = &q->recordings;
    while (*link != recording) link = &(*link)->next;
    *link = recording->next;
    puna_free(recording->launches);
    puna_free(recording);
}

static puna_recording *stop(puna_queue *q) {
    puna_recording *recording = q->being_recorded;
    q->being_recorded = NULL;
    if (is_well(q)) return recording;
    if (recording) forget(q, recording);
    return NULL;
}

/* Some drivers start nothing until a flush. */
static void replay(puna_queue *q, puna_recording *recording) {
    for (size_t i = 0; i < recording->count && is_well(q); i++) {
        send(q, &recording->launches[i]);
        if ((i + 1) % LAUNCHES_AT_ONCE == 0) note(q, q->cl->clFlush(q->commands));
    }
}

/* ---- Queues ---- */

static void close_queue(puna_queue *q) {
    if (q->commands) q->cl->clFinish(q->commands);
    while (q->recordings) forget(q, q->recordings);
    for (size_t i = 0; i < MOST_BUFFERS; i++) free_allocation(q, &q->allocations[i]);
    for (size_t i = 0; i < MOST_TICKETS; i++)
        if (q->ends[i]) q->cl->clReleaseEvent(q->ends[i]);
    if (q->commands) q->cl->clReleaseCommandQueue(q->commands);
    puna_free(q);
}

static puna_status open_queue(const puna_device *device, puna_queue **out, puna_error *err) {
    puna_opencl *gpu = puna_opencl_of(device);
    PUNA_TRY(puna_opencl_open(gpu, err));
    puna_queue *q = *out = puna_calloc(1, sizeof *q);
    if (!q) return puna_fail_memory(err);
    cl_int result;
    q->gpu = gpu, q->cl = gpu->cl;
    q->commands = q->cl->clCreateCommandQueue(gpu->context, gpu->id, 0, &result);
    return puna_opencl_status(result, err);
}

static puna_traits traits_of(const puna_device *device) { return puna_opencl_of(device)->traits; }

const puna_driver puna_backend_module = {
    .backend = PUNA_COMPUTE_BACKEND("opencl", puna_opencl_devices),
    .traits = traits_of,
    .open = open_queue,
    .close = close_queue,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .launch = launch,
    .submit = submit,
    .wait = wait_for,
    .record = record,
    .stop = stop,
    .replay = replay,
    .forget = forget,
};
