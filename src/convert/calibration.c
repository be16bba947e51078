/* An op hides some inputs of its matrices: those after its norm, and those of its experts' second halves. Each is
 * computed once more, as a graph of one op on the CPU, so no back end needs to know of this. */
#include "convert/calibration.h"

#include <string.h>

#include "convert/tasks.h"
#include "engine/state.h"
#include "format/source.h"
#include "model/joined.h"

struct puna_calibration {
    const puna_graph *graph;
    const puna_source *source;
    const puna_device *cpu;
    puna_importance *importance;
    puna_pool *pool;
    puna_mutex *lock; /* of the importance */
    puna_status status;
    puna_error error;

    /* The op being watched. */
    const puna_op *op;
    size_t n_rows, width;
    float *rows, *routes;
    size_t row_capacity, route_capacity;
};

/* ---- One op on its own ---- */

static puna_status run_plan(const puna_device *cpu, const puna_plan *plan, const float *in, float *out,
                            puna_error *err) {
    const puna_backend *backend = cpu->backend;
    const puna_op *op = &plan->graph->ops[0];
    const puna_batch batch = {.n_tokens = plan->limits.tokens};
    const puna_candidates *unused;
    puna_program *program;
    PUNA_TRY(backend->create(cpu, plan, &(puna_program_options){.threads = 1}, &program, err));
    puna_status status = backend->begin(program, &batch, err);
    if (status == PUNA_OK) status = backend->write(program, op->in, in, err);
    if (status == PUNA_OK) status = backend->run(program, 0, 1, err);
    if (status == PUNA_OK) status = backend->finish(program, &unused, err);
    if (status == PUNA_OK) status = backend->read(program, op->out, 0, (size_t)batch.n_tokens, out, err);
    backend->destroy(program);
    return status;
}

/* `out` may be `in`. */
static puna_status run_alone(const puna_calibration *c, puna_op op, const float *in, size_t n_rows, size_t out_width,
                             float *out, puna_error *err) {
    puna_shape shapes[] = {{0}, {c->width, PUNA_ROWS_TOKENS}, {out_width, PUNA_ROWS_TOKENS}};
    op.in = 1;
    op.out = 2;
    const puna_graph graph = {.ops = &op, .n_ops = 1, .shapes = shapes, .n_values = PUNA_COUNT(shapes)};
    const puna_limits limits = {
        .tokens = (int32_t)n_rows, .runs = 1, .outputs = 1, .context = 1, .key_type = PUNA_F16, .value_type = PUNA_F16};
    puna_plan plan;
    PUNA_TRY(puna_plan_make(&graph, &limits, NULL, &plan, err));
    const puna_status status = run_plan(c->cpu, &plan, in, out, err);
    puna_plan_free(&plan);
    return status;
}

/* ---- Experts ---- */

/* One matrix of a stack. */
typedef struct {
    puna_tensor tensor;
    const puna_tensor *stack;
    size_t first_row;
} one_matrix;

static puna_status read_one_matrix(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    const one_matrix *m = tensor->origin;
    slice.first_row += m->first_row;
    return m->stack->read(m->stack, slice, into, err);
}

static puna_linear take_expert(one_matrix *m, const puna_tensor *stack, const float *biases, const float *scales,
                               size_t expert) {
    *m = (one_matrix){.tensor = {.name = stack->name,
                                 .type = stack->type,
                                 .cols = stack->cols,
                                 .rows = stack->rows,
                                 .count = 1,
                                 .read = read_one_matrix,
                                 .origin = m},
                      .stack = stack,
                      .first_row = expert * stack->rows};
    return (puna_linear){&m->tensor, biases ? biases + m->first_row : NULL, scales ? scales[expert] : 1};
}

static puna_status add_rows(puna_calibration *c, const puna_tensor *tensor, size_t matrix, const float *rows,
                            size_t n_rows, size_t stride, puna_error *err) {
    puna_mutex_lock(c->lock);
    const puna_status status = puna_importance_add(c->importance, tensor, matrix, rows, n_rows, stride, err);
    puna_mutex_unlock(c->lock);
    return status;
}

/* Copies the rows that chose the expert, unless `into` is NULL, and counts them. */
static size_t gather(const puna_calibration *c, size_t expert, float *into) {
    const size_t used = (size_t)c->op->experts.used;
    size_t count = 0;
    for (size_t row = 0; row < c->n_rows; row++) {
        for (size_t k = 0; k < used; k++) {
            if ((size_t)c->routes[row * 2 * used + k] != expert) continue;
            if (into) memcpy(into + count * c->width, c->rows + row * c->width, c->width * sizeof *into);
            count++;
        }
    }
    return count;
}

/* `rows` has room for the expert's outputs too. */
static puna_status add_expert(puna_calibration *c, size_t expert, float *rows, size_t count, puna_error *err) {
    const puna_experts_op *e = &c->op->experts;
    one_matrix gate, up;
    puna_op first_half = {.kind = PUNA_OP_MATMUL, .matmul = {.gated = e->gate, .act = e->act, .limit = e->limit}};
    puna_matmul_op *product = &first_half.matmul;
    if (e->gate) product->parts[product->n_parts++] = take_expert(&gate, e->gate, e->gate_bias, e->gate_scales, expert);
    product->parts[product->n_parts++] = take_expert(&up, e->up, e->up_bias, e->up_scales, expert);
    if (e->gate) PUNA_TRY(add_rows(c, e->gate, expert, rows, count, c->width, err));
    PUNA_TRY(add_rows(c, e->up, expert, rows, count, c->width, err));
    PUNA_TRY(run_alone(c, first_half, rows, count, e->up->rows, rows, err));
    return add_rows(c, e->down, expert, rows, count, e->up->rows, err);
}

static puna_status watch_expert(void *user, size_t expert, int thread, puna_error *err) {
    (void)thread;
    puna_calibration *c = user;
    const size_t count = gather(c, expert, NULL);
    if (count == 0) return PUNA_OK;
    float *rows = puna_malloc(count, PUNA_MAX(c->width, c->op->experts.up->rows) * sizeof *rows);
    if (!rows) return puna_fail_memory(err);
    const puna_status status = add_expert(c, expert, rows, gather(c, expert, rows), err);
    puna_free(rows);
    return status;
}

/* ---- Watching ---- */

/* The tensor as files hold it, of which the graph's may be a part. */
static const puna_tensor *stored_form(const puna_calibration *c, const puna_tensor *tensor) {
    for (size_t i = 0; tensor->count > 1 && i < c->source->n_claims; i++)
        if (strcmp(c->source->claims[i]->tensor.name, tensor->name) == 0) return &c->source->claims[i]->tensor;
    return tensor;
}

/* Several matrices in a tensor are one for each head. */
static puna_status add_product(puna_calibration *c, const puna_tensor *tensor, puna_error *err) {
    const puna_tensor *top, *bottom;
    if (puna_joined_parts(tensor, &top, &bottom)) {
        PUNA_TRY(add_product(c, top, err));
        return add_product(c, bottom, err);
    }
    const puna_tensor *stored = stored_form(c, tensor);
    if (stored->cols != tensor->cols) return PUNA_OK; /* used transposed, which says nothing of its columns */
    for (size_t head = 0; head < tensor->count; head++)
        PUNA_TRY(add_rows(c, stored, head * stored->count / tensor->count, c->rows + head * (c->width / tensor->count),
                          c->n_rows, c->width, err));
    return PUNA_OK;
}

static puna_status watch(puna_calibration *c, const puna_backend *backend, puna_program *program, puna_error *err) {
    const puna_op *op = c->op;
    if (!PUNA_RESERVE(c->rows, c->row_capacity, c->n_rows * c->width)) return puna_fail_memory(err);
    PUNA_TRY(backend->read(program, op->in, 0, c->n_rows, c->rows, err));
    if (op->norm.kind != PUNA_NORM_NONE)
        PUNA_TRY(run_alone(c, (puna_op){.kind = PUNA_OP_NORM, .norm = op->norm}, c->rows, c->n_rows, c->width, c->rows,
                           err));
    if (op->kind == PUNA_OP_EXPERTS) {
        if (!PUNA_RESERVE(c->routes, c->route_capacity, c->n_rows * c->graph->shapes[op->routes].width))
            return puna_fail_memory(err);
        PUNA_TRY(backend->read(program, op->routes, 0, c->n_rows, c->routes, err));
        return puna_run_tasks(c->pool, op->experts.up->count, watch_expert, c, err);
    }
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    for (int i = 0, count = puna_op_tensors(op, tensors); i < count; i++) PUNA_TRY(add_product(c, tensors[i], err));
    return PUNA_OK;
}

static void see(void *user, const puna_op *op, const puna_batch *batch, const puna_backend *backend,
                puna_program *program) {
    puna_calibration *c = user;
    const bool multiplies = op->kind == PUNA_OP_MATMUL || op->kind == PUNA_OP_HEAD_MATMUL ||
                            op->kind == PUNA_OP_ROUTE || op->kind == PUNA_OP_EXPERTS;
    if (c->status != PUNA_OK || !multiplies) return;
    c->op = op;
    c->n_rows = puna_value_rows(c->graph, op->in, batch);
    c->width = c->graph->shapes[op->in].width;
    if (c->n_rows) c->status = watch(c, backend, program, &c->error);
}

puna_status puna_calibration_start(puna_engine *engine, puna_importance *importance, puna_pool *pool,
                                   puna_calibration **out, puna_error *err) {
    puna_calibration *c = *out = puna_malloc(1, sizeof *c);
    if (!c) return puna_fail_memory(err);
    *c = (puna_calibration){.graph = engine->layout.graph,
                            .source = engine->model->network->source,
                            .cpu = &engine->layout.devices[PUNA_SIDE_HOST],
                            .importance = importance,
                            .pool = pool,
                            .lock = puna_mutex_create()};
    if (!c->lock) return puna_fail_memory(err);
    puna_executor_watch(engine->executor, (puna_watcher){see, c});
    return PUNA_OK;
}

puna_status puna_calibration_check(const puna_calibration *c, puna_error *err) {
    return c->status == PUNA_OK ? PUNA_OK : puna_fail(err, c->status, "%s", c->error.message);
}

void puna_calibration_free(puna_calibration *c) {
    if (!c) return;
    puna_mutex_free(c->lock);
    puna_free(c->rows);
    puna_free(c->routes);
    puna_free(c);
}
