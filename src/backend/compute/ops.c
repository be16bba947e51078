/* What each op needs, and the kernels that it launches. */
#include <string.h>

#include "backend/compute/program.h"

enum { THREADS = 256, MOST_BLOCKS = 65535 };

_Static_assert(sizeof(puna_packed_run) == 4 * RUN_WORDS && sizeof(puna_packed_pick) == 4 * PICK_WORDS &&
                   sizeof(puna_candidates) == 4 * CANDIDATES_WORDS,
               "kernels read these as words");

/* ---- Needs ---- */

static puna_array floats(const float *host, size_t count) {
    return (puna_array){count ? host : NULL, count * sizeof *host};
}

#define LIST(...) memcpy(arrays, (puna_array[]){__VA_ARGS__}, sizeof((puna_array[]){__VA_ARGS__}))

void puna_op_arrays(const puna_graph *graph, const puna_op *op, puna_array arrays[PUNA_MAX_ARRAYS]) {
    const size_t in = graph->shapes[op->in].width, out = graph->shapes[op->out].width;
    const size_t normed = op->kind == PUNA_OP_NORM && op->columns.count ? (size_t)op->columns.count : in;
    if (op->norm.kind != PUNA_NORM_NONE)
        *arrays++ = floats(op->norm.gain, normed), *arrays++ = floats(op->norm.bias, normed);
    switch (op->kind) {
    case PUNA_OP_MATMUL:
        for (int p = 0; p < op->matmul.n_parts; p++)
            arrays[p] = floats(op->matmul.parts[p].bias, op->matmul.parts[p].weight->rows);
        break;
    case PUNA_OP_ROPE_STORE: {
        const puna_rope_store_op *r = &op->rope_store;
        const puna_cache_group *group = &graph->groups[r->cache.group];
        const size_t q = r->q_norm.kind ? (size_t)group->head_size : 0,
                     k = r->k_norm.kind ? (size_t)puna_value_size(group) : 0;
        LIST(floats(r->q_norm.gain, q), floats(r->q_norm.bias, q), floats(r->k_norm.gain, k), floats(r->k_norm.bias, k),
             floats(r->rope.frequencies, (size_t)r->rope.pairs), {r->rope.axes, (size_t)r->rope.pairs});
        break;
    }
    case PUNA_OP_ATTENTION: LIST(floats(op->attention.sinks, (size_t)op->attention.heads)); break;
    case PUNA_OP_SPARSE_ATTENTION: LIST(floats(op->sparse.sinks, (size_t)op->sparse.heads)); break;
    case PUNA_OP_STREAM_WEIGHTS:
        LIST(floats(op->stream_weights.scales, out), floats(op->stream_weights.bias, out));
        break;
    case PUNA_OP_COMPRESS: LIST(floats(op->compress.bias, (size_t)op->compress.stride * in / 2)); break;
    case PUNA_OP_CONV: LIST(floats(op->conv.weights, (size_t)op->conv.taps * out), floats(op->conv.bias, out)); break;
    case PUNA_OP_SCAN: {
        const size_t n = (size_t)op->scan.heads;
        LIST(floats(op->scan.step_bias, n), floats(op->scan.rates, n), floats(op->scan.skip, n));
        break;
    }
    case PUNA_OP_DELTA: {
        const size_t n = (size_t)op->delta.heads, each = op->delta.decay_by_element ? (size_t)op->delta.key_size : 1;
        LIST(floats(op->delta.decay_bias, n * each), floats(op->delta.rates, n));
        break;
    }
    case PUNA_OP_ROUTE: {
        const size_t n = op->route.router->rows;
        LIST(floats(op->route.bias, n), floats(op->route.selection_bias, n), floats(op->route.expert_scales, n));
        break;
    }
    case PUNA_OP_EXPERT_MATMUL: {
        const puna_expert_matmul_op *e = &op->expert_matmul;
        const size_t n = e->weights[0]->count, biases = n * e->weights[0]->rows;
        LIST(floats(e->biases[0], biases), floats(e->biases[1], biases), floats(e->scales[0], n),
             floats(e->scales[1], n));
        break;
    }
    case PUNA_OP_EXPERTS: {
        const puna_experts_op *e = &op->experts;
        const size_t n = e->up->count;
        LIST(floats(e->gate_bias, n * e->up->rows), floats(e->up_bias, n * e->up->rows),
             floats(e->down_bias, n * e->down->rows), floats(e->gate_scales, n), floats(e->up_scales, n));
        break;
    }
    default: break;
    }
}

void puna_op_work(const puna_plan *plan, const puna_op *op, size_t work[PUNA_WORK_AREAS]) {
    const puna_shape shape = plan->graph->shapes[op->in ? op->in : op->out];
    const size_t rows = (size_t)(shape.rows == PUNA_ROWS_TOKENS ? plan->limits.tokens : plan->limits.outputs);
    size_t own[PUNA_WORK_AREAS] = {0};
    switch (op->kind) {
    case PUNA_OP_EMBED: own[PUNA_WORK_WIDE] = rows * shape.width * sizeof(float); break;
    case PUNA_OP_ATTENTION:
    case PUNA_OP_SPARSE_ATTENTION: own[PUNA_WORK_WIDE] = PUNA_PARTIAL_BYTES; break;
    case PUNA_OP_INDEX: own[PUNA_WORK_WIDE] = puna_index_work(plan, op); break;
    case PUNA_OP_CANDIDATES:
        own[PUNA_WORK_WIDE] = 2 * rows * PUNA_CEIL_DIV(shape.width, SLICE_LOGITS) * sizeof(puna_candidates);
        break;
    default: puna_product_work(op, rows, own); break;
    }
    for (int area = 0; area < PUNA_WORK_AREAS; area++) work[area] = PUNA_MAX(work[area], own[area]);
}

/* ---- Ops on rows ---- */

static void add_table(const puna_task *task, const puna_tensor *table, size_t ids, int id_stride, float scale,
                      bool is_first) {
    enum { EMBED_THREADS = 64 };
    if (!table && !is_first) return;
    const puna_compute *gpu = task->gpu;
    const puna_type type = table ? table->type : PUNA_F32;
    const embed_args args = {.table = table ? puna_matrix_of(task, table)->rows.address : 0,
                             .tables = gpu->tables,
                             .ids = gpu->batch.address + ids,
                             .embeddings = task->op->embed.ignores_embeddings ? 0 : gpu->work[PUNA_WORK_WIDE],
                             .y = task->y,
                             .id_stride = id_stride,
                             .width = task->y_width,
                             .row_bytes = (int)puna_compute_row_bytes(type, (size_t)task->y_width),
                             .is_first = is_first,
                             .scale = scale};
    const puna_variant variant = {"embed", EMBED_THREADS, (int32_t)type};
    PUNA_LAUNCH(task, &variant, false, &args, task->rows, PUNA_CEIL_DIV(task->y_width, GROUP * EMBED_THREADS));
}

static void launch_embed(const puna_task *task) {
    const puna_embed_op *op = &task->op->embed;
    const puna_packed_batch *at = &task->gpu->packed;
    add_table(task, op->table, at->tokens, 1, puna_scale_of(op->scale), true);
    add_table(task, op->positions, at->positions, PUNA_POSITION_AXES, 1, false);
    add_table(task, op->segments, at->positions + sizeof(int32_t), PUNA_POSITION_AXES, 1, false);
}

void puna_launch_elementwise(const puna_task *task, elementwise_args args, int32_t rows, bool beside) {
    args.spread = PUNA_MAX(args.spread, 1);
    if (!args.count) args.count = args.width;
    args.in_scale = puna_scale_of(args.in_scale), args.scale = puna_scale_of(args.scale);
    PUNA_LAUNCH(task, (&(puna_variant){"elementwise", THREADS}), beside, &args, rows,
                PUNA_CEIL_DIV(args.width, THREADS));
}

static void launch_select_rows(const puna_task *task) {
    const elementwise_args args = {.x = task->x,
                                   .picked = task->gpu->batch.address + task->gpu->packed.outputs,
                                   .y = task->y,
                                   .x_stride = task->x_width,
                                   .y_stride = task->y_width,
                                   .width = task->y_width};
    puna_launch_elementwise(task, args, task->rows, false);
}

static void launch_elementwise(const puna_task *task) {
    const puna_elementwise_op *op = &task->op->elementwise;
    const elementwise_args args = {.x = puna_floats_on(task->x, op->first),
                                   .second = puna_floats_on(task->second, op->second_first),
                                   .residual = task->residual,
                                   .y = task->y,
                                   .x_stride = task->x_width,
                                   .second_stride = task->second_width,
                                   .y_stride = task->y_width,
                                   .width = task->y_width,
                                   .spread = op->spread,
                                   .act = (int)op->act,
                                   .in_scale = op->in_scale,
                                   .scale = op->scale,
                                   .least = op->least,
                                   .most = op->most,
                                   .first = op->out_first,
                                   .count = op->count};
    puna_launch_elementwise(task, args, task->rows, false);
}

static void launch_gate(const puna_task *task) {
    const puna_gate_op *op = &task->op->gate;
    const gate_args args = {task->x, task->residual, task->y, task->y_width / op->stretches, (int)op->act, op->limit};
    PUNA_LAUNCH(task, (&(puna_variant){"gate", THREADS}), false, &args, task->rows * op->stretches,
                PUNA_CEIL_DIV(args.size, THREADS));
}

static void launch_norm(const puna_task *task) {
    const puna_norm_op *op = &task->op->columns;
    const int count = op->count ? op->count : task->x_width, size = op->group ? op->group : count;
    const norm_columns_args args = {
        puna_norm_args(task, task->op->norm), task->x, task->y, task->residual, task->x_width, op->first, count, size};
    PUNA_LAUNCH(task, (&(puna_variant){"norm", size <= THREADS ? THREADS / 4 : THREADS}), false, &args, task->rows,
                count / size);
}

static void launch_mix_streams(const puna_task *task) {
    const puna_mix_streams_op *op = &task->op->mix_streams;
    const mix_streams_args args = {.x = task->x,
                                   .weights = puna_floats_on(task->second, op->first),
                                   .residual = task->residual,
                                   .y = task->y,
                                   .size = task->x_width / op->in_streams,
                                   .in_streams = op->in_streams,
                                   .out_streams = op->out_streams,
                                   .weights_stride = task->second_width};
    PUNA_LAUNCH(task, (&(puna_variant){"mix_streams", THREADS}), false, &args, task->rows,
                PUNA_CEIL_DIV(task->y_width, THREADS));
}

static void launch_stream_weights(const puna_task *task) {
    _Static_assert((2 + PUNA_MAX_STREAMS) * PUNA_MAX_STREAMS <= THREADS / 2, "a thread has one column");
    const puna_stream_weights_op *op = &task->op->stream_weights;
    const stream_weights_args args = {.x = task->x,
                                      .scales = puna_copy_of(task, op->scales),
                                      .bias = puna_copy_of(task, op->bias),
                                      .y = task->y,
                                      .width = task->y_width,
                                      .streams = op->streams,
                                      .rounds = op->rounds,
                                      .eps = op->eps};
    PUNA_LAUNCH(task, (&(puna_variant){"stream_weights", THREADS / 2}), false, &args, task->rows);
}

/* Each round leaves a list for each slice of the round before, until one is left. */
static void launch_candidates(const puna_task *task) {
    const puna_compute *gpu = task->gpu;
    candidates_args args = {.x = task->x,
                            .y = gpu->work[PUNA_WORK_WIDE],
                            .batch = gpu->batch.address,
                            .picks = gpu->batch.address + gpu->packed.picks,
                            .width = task->x_width,
                            .n_slices = PUNA_CEIL_DIV(task->x_width, SLICE_LOGITS)};
    while (args.n_lists != 1) {
        if (args.n_slices == 1) args.y = gpu->picked.address;
        PUNA_LAUNCH(task, (&(puna_variant){"candidates", THREADS}), false, &args, task->rows, args.n_slices);
        args.x = args.y, args.y += (size_t)task->rows * (size_t)args.n_slices * sizeof(puna_candidates);
        args.n_lists = args.n_slices, args.n_slices = PUNA_CEIL_DIV(args.n_lists, SLICE_LISTS);
    }
}

/* ---- Every op ---- */

static void (*const launchers[PUNA_OP_KINDS])(const puna_task *task) = {
    [PUNA_OP_EMBED] = launch_embed,
    [PUNA_OP_SELECT_ROWS] = launch_select_rows,
    [PUNA_OP_NORM] = launch_norm,
    [PUNA_OP_ELEMENTWISE] = launch_elementwise,
    [PUNA_OP_MATMUL] = puna_launch_matmul,
    [PUNA_OP_HEAD_MATMUL] = puna_launch_head_matmul,
    [PUNA_OP_ROPE_STORE] = puna_launch_rope_store,
    [PUNA_OP_ATTENTION] = puna_launch_attention,
    [PUNA_OP_INDEX] = puna_launch_index,
    [PUNA_OP_SPARSE_ATTENTION] = puna_launch_sparse_attention,
    [PUNA_OP_MIX_STREAMS] = launch_mix_streams,
    [PUNA_OP_STREAM_WEIGHTS] = launch_stream_weights,
    [PUNA_OP_COMPRESS] = puna_launch_compress,
    [PUNA_OP_CONV] = puna_launch_conv,
    [PUNA_OP_SCAN] = puna_launch_scan,
    [PUNA_OP_DELTA] = puna_launch_delta,
    [PUNA_OP_ROUTE] = puna_launch_route,
    [PUNA_OP_EXPERTS] = puna_launch_experts,
    [PUNA_OP_EXPERT_MATMUL] = puna_launch_expert_matmul,
    [PUNA_OP_GATE] = launch_gate,
    [PUNA_OP_CANDIDATES] = launch_candidates,
};

puna_status puna_compute_supports(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                                  const puna_op *op, puna_error *err) {
    if (!launchers[op->kind]) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "there is no kernel for it");
    if ((op->kind == PUNA_OP_SCAN && op->scan.state_size > PUNA_MOST_STATE_ROWS) ||
        (op->kind == PUNA_OP_DELTA && op->delta.key_size > PUNA_MOST_STATE_ROWS))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "its state size is over %d", PUNA_MOST_STATE_ROWS);
    if (limits->tokens > MOST_BLOCKS)
        return puna_fail(err, PUNA_ERR_LIMIT, "a batch has over %d tokens; lower -ub", MOST_BLOCKS);

    const uint64_t largest = puna_driver_of(device)->traits(device).largest_buffer;
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    for (int p = puna_op_tensors(op, tensors); p-- > 0;)
        if (puna_matrix_bytes(tensors[p]) > largest)
            return puna_fail(err, PUNA_ERR_LIMIT, "%s is over the %zu MiB that the GPU allows in one buffer",
                             tensors[p]->name, (size_t)(largest >> 20));
    const puna_cache_layer *layer = puna_op_cache_layer(op);
    if (layer &&
        (size_t)limits->pages[layer->group] * puna_page_layout_of(&graph->groups[layer->group], limits).bytes > largest)
        return puna_fail(err, PUNA_ERR_LIMIT,
                         "a layer's cache is over the %zu MiB that the GPU allows in one buffer; lower -c",
                         (size_t)(largest >> 20));
    return PUNA_OK;
}

static puna_status send_inputs(puna_compute *gpu, size_t index, puna_error *err) {
    const puna_op *op = &gpu->plan->graph->ops[index];
    puna_matrix *matrices = gpu->ops[index].matrices;
    for (int p = 0; gpu->plan->sites[index] == PUNA_RUNS_STREAMED && p < PUNA_MAX_PARTS && matrices[p].tensor; p++)
        PUNA_TRY(puna_upload_matrix(gpu, &matrices[p], err));
    const puna_batch *batch = gpu->host_batch;
    if (op->kind != PUNA_OP_EMBED || op->embed.ignores_embeddings || !batch->n_embeddings) return PUNA_OK;
    const size_t width = gpu->plan->graph->shapes[op->out].width;
    return puna_upload(gpu, gpu->work[PUNA_WORK_WIDE], puna_embeddings_part(batch, op->embed.part, width),
                       (size_t)batch->n_embeddings * width * sizeof(float), err);
}

puna_status puna_launch_op(puna_compute *gpu, size_t index, puna_error *err) {
    const puna_graph *graph = gpu->plan->graph;
    const puna_op *op = &graph->ops[index];
    const puna_task task = {.gpu = gpu,
                            .op = op,
                            .placed = &gpu->ops[index],
                            .x = puna_scratch_of(gpu, op->in),
                            .second = puna_scratch_of(gpu, op->second),
                            .residual = puna_scratch_of(gpu, op->residual),
                            .y = puna_scratch_of(gpu, op->out),
                            .rows = (int32_t)puna_value_rows(graph, op->out ? op->out : op->in, gpu->host_batch),
                            .x_width = (int32_t)graph->shapes[op->in].width,
                            .second_width = (int32_t)graph->shapes[op->second].width,
                            .y_width = (int32_t)graph->shapes[op->out].width};
    if (!task.rows) return PUNA_OK;
    PUNA_TRY(send_inputs(gpu, index, err));
    launchers[op->kind](&task);
    return PUNA_OK;
}
