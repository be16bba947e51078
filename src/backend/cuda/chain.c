/* Describes each op as stages of a chain, and launches the chain for consecutive ops on a single row. */
#include <limits.h>
#include <string.h>

#include "backend/cuda/program.h"

enum { OP_STAGES = 2, VECTOR_ALIGNMENT = PUNA_CUDA_CHAIN_VECTOR_STEP };

/* ---- Sizes, in floats ---- */

static size_t hidden_floats(const puna_experts_op *op) {
    return (size_t)op->used * PUNA_ROUND_UP(op->down->cols, PUNA_CUDA_TILE_COLS);
}

/* What an op's first stage gives to its second. */
static size_t inner_floats(const puna_op *op) {
    if (op->kind == PUNA_OP_ROUTE) return PUNA_ROUND_UP(op->route.router->rows, VECTOR_ALIGNMENT);
    return op->kind == PUNA_OP_EXPERTS ? PUNA_ROUND_UP(hidden_floats(&op->experts), VECTOR_ALIGNMENT) : 0;
}

/* No stage reads the logits. */
static size_t value_floats(const puna_graph *graph, puna_value value) {
    return value == graph->logits ? 0 : PUNA_ROUND_UP(graph->shapes[value].width, VECTOR_ALIGNMENT);
}

static size_t partial_floats(const puna_plan *plan, size_t index) {
    const puna_op *op = &plan->graph->ops[index];
    if (op->kind != PUNA_OP_ATTENTION || plan->sites[index] != PUNA_RUNS_HERE) return 0;
    const int head_size = plan->graph->groups[op->attention.cache.group].head_size;
    return (size_t)op->attention.heads * PUNA_CUDA_CHAIN_SPLITS * (size_t)puna_cuda_partial_floats(head_size);
}

static size_t stage_table_bytes(const puna_graph *graph) {
    return PUNA_ROUND_UP(OP_STAGES * graph->n_ops * sizeof(puna_cuda_stage), VECTOR_ALIGNMENT * sizeof(float));
}

size_t puna_cuda_chain_bytes(const puna_plan *plan) {
    const puna_graph *graph = plan->graph;
    size_t floats = 0;
    for (puna_value v = 1; (size_t)v < graph->n_values; v++) floats += value_floats(graph, v);
    for (size_t i = 0; i < graph->n_ops; i++) floats += inner_floats(&graph->ops[i]) + partial_floats(plan, i);
    return stage_table_bytes(graph) + floats * sizeof(float);
}

/* ---- Stages ---- */

static float *take_floats(float **next, size_t count) {
    *next += count;
    return count ? *next - count : NULL;
}

/* In the order of the ops, so that what a chain writes is one range. Returns what follows. */
static float *lay_out_exchange(puna_cuda *cuda, float *next) {
    const puna_graph *graph = cuda->plan->graph;
    for (size_t i = 0; i < graph->n_ops; i++) {
        const puna_op *op = &graph->ops[i];
        cuda->ops[i].exchange = next;
        take_floats(&next, inner_floats(op));
        if (op->out) cuda->values[op->out].exchange = take_floats(&next, value_floats(graph, op->out));
        cuda->ops[i].exchange_end = next;
    }
    for (puna_value v = 1; (size_t)v < graph->n_values; v++)
        if (!cuda->values[v].exchange) cuda->values[v].exchange = take_floats(&next, value_floats(graph, v));
    return next;
}

static puna_cuda_stage giving(const puna_cuda *cuda, puna_cuda_stage stage, puna_value out) {
    stage.out = cuda->values[out].exchange;
    stage.scratch = puna_cuda_scratch(cuda, out);
    stage.last_reader = cuda->values[out].last_reader;
    return stage;
}

static puna_cuda_attention_stage attention_of(const puna_cuda *cuda, size_t index, float **partials) {
    const puna_attention_op *op = &cuda->plan->graph->ops[index].attention;
    const puna_rope_store_op *rope = &cuda->ops[index - 1].rope_store;
    return (puna_cuda_attention_stage){.q_norm = rope->q_norm,
                                       .k_norm = rope->k_norm,
                                       .rope = rope->rope,
                                       .cache = cuda->ops[index].cache,
                                       .heads = op->heads,
                                       .group = op->cache.group,
                                       .window = cuda->plan->graph->groups[op->cache.group].window,
                                       .scale = op->scale,
                                       .soft_cap = op->soft_cap,
                                       .sinks = cuda->ops[index].sinks,
                                       .partials = take_floats(partials, partial_floats(cuda->plan, index))};
}

/* For NORM, ELEMENTWISE and SELECT_ROWS. */
static puna_cuda_columns_stage columns_of(const puna_cuda *cuda, const puna_op *op) {
    puna_cuda_columns_stage stage = {.out_width = (int)cuda->plan->graph->shapes[op->out].width,
                                     .group = op->kind == PUNA_OP_NORM ? op->columns.group : 0,
                                     .second = cuda->values[op->second].exchange,
                                     .residual = cuda->values[op->residual].exchange};
    if (op->kind == PUNA_OP_ELEMENTWISE) stage.op = op->elementwise;
    stage.op.spread = PUNA_MAX(stage.op.spread, 1);
    stage.op.in_scale = puna_scale_of(stage.op.in_scale), stage.op.scale = puna_scale_of(stage.op.scale);
    return stage;
}

/* Returns how many stages the op has; none if a chain cannot run it. ROPE_STORE's stage does the attention too. */
static int describe_op(const puna_cuda *cuda, size_t index, float **partials, puna_cuda_stage stages[OP_STAGES]) {
    const puna_op *op = &cuda->plan->graph->ops[index];
    const puna_cuda_op *own = &cuda->ops[index];
    const float *residual = cuda->values[op->residual].exchange, *routes = cuda->values[op->routes].exchange;
    puna_cuda_stage first = {.kind = PUNA_CUDA_STAGE_PRODUCT,
                             .width = (int)cuda->plan->graph->shapes[op->in].width,
                             .in = cuda->values[op->in].exchange,
                             .norm = own->norm,
                             .out = own->exchange,
                             .product = {.n_parts = own->n_parts}};
    memcpy(first.product.parts, own->parts, sizeof own->parts);
    for (int i = 0; i < own->n_parts; i++) first.product.is_scaled |= puna_cuda_is_scaled(&own->parts[i]);
    if (!first.in || (op->residual && !residual) || (op->second && !routes) || puna_cuda_gates_apart(op, own)) return 0;
    puna_cuda_stage last = first;
    switch (op->kind) {
    case PUNA_OP_SELECT_ROWS:
    case PUNA_OP_NORM:
    case PUNA_OP_ELEMENTWISE:
        if (op->kind == PUNA_OP_NORM && op->columns.count && op->columns.count != first.width) return 0;
        if (op->kind == PUNA_OP_ELEMENTWISE && (op->elementwise.count || op->elementwise.least < op->elementwise.most))
            return 0;
        last.kind = PUNA_CUDA_STAGE_COLUMNS, last.columns = columns_of(cuda, op);
        break;
    case PUNA_OP_MATMUL:
        last.product.gating = (puna_cuda_gating){op->matmul.act, op->matmul.limit}, last.product.residual = residual;
        break;
    case PUNA_OP_ROPE_STORE:
        if (!puna_cuda_feeds_attention(cuda, index)) return 0;
        last.kind = PUNA_CUDA_STAGE_ATTENTION;
        last.attention = attention_of(cuda, index + 1, partials);
        op++;
        break;
    case PUNA_OP_ROUTE:
        if (op->second || op->route.groups > 1) return 0;
        last = (puna_cuda_stage){.kind = PUNA_CUDA_STAGE_ROUTE,
                                 .width = (int)op->route.router->rows,
                                 .in = first.out,
                                 .used = op->route.used,
                                 .route = {own->route, puna_cuda_routes_plainly(&op->route)}};
        last.route.op.scale = puna_scale_of(op->route.scale);
        break;
    case PUNA_OP_EXPERTS:
        first.kind = PUNA_CUDA_STAGE_TO_EXPERTS, first.used = op->experts.used;
        first.product.gating = (puna_cuda_gating){op->experts.act, op->experts.limit}, first.product.routes = routes;
        last =
            (puna_cuda_stage){.kind = PUNA_CUDA_STAGE_FROM_EXPERTS,
                              .width = (int)hidden_floats(&op->experts),
                              .in = first.out,
                              .used = first.used,
                              .product = {.parts = {own->down}, .n_parts = 1, .residual = residual, .routes = routes}};
        break;
    default: return 0;
    }
    const int count = inner_floats(op) ? 2 : 1;
    stages[0] = first;
    stages[count - 1] = giving(cuda, last, op->out);
    return count;
}

puna_status puna_cuda_describe_stages(puna_cuda *cuda, uint8_t *memory, puna_error *err) {
    const puna_graph *graph = cuda->plan->graph;
    puna_cuda_stage *stages = puna_calloc(OP_STAGES * graph->n_ops, sizeof *stages);
    if (!stages) return puna_fail_memory(err);
    float *partials = lay_out_exchange(cuda, (float *)(memory + stage_table_bytes(graph)));
    size_t total = 0;
    for (size_t i = 0; i < graph->n_ops; i++) {
        int count = cuda->plan->sites[i] == PUNA_RUNS_HERE ? describe_op(cuda, i, &partials, stages + total) : 0;
        for (int s = 0; s < count; s++)
            if (!puna_cuda_chain_admit(&cuda->queue, &stages[total + (size_t)s], &cuda->chain_room)) count = 0;
        cuda->ops[i].stages = (const puna_cuda_stage *)memory + total;
        cuda->ops[i].n_stages = count;
        total += (size_t)count;
    }
    cudaError_t error = cudaMemsetAsync(memory, UCHAR_MAX, puna_cuda_chain_bytes(cuda->plan), cuda->queue.stream);
    if (!error)
        error = cudaMemcpyAsync(memory, stages, total * sizeof *stages, cudaMemcpyHostToDevice, cuda->queue.stream);
    puna_free(stages);
    return puna_cuda_status(error, err);
}

/* ---- Launching ---- */

static bool has_one_row(const puna_cuda *cuda, puna_value value) {
    return puna_value_rows(cuda->plan->graph, value, cuda->host_batch) == 1;
}

/* Fails if there is no room for another import. */
static bool import_value(const puna_cuda *cuda, puna_value value, puna_cuda_chain_args *args) {
    float *to = cuda->values[value].exchange;
    if (!to || (to >= args->exchange && to < args->exchange_end)) return true;
    for (int i = 0; i < args->n_imports; i++)
        if (args->imports[i].to == to) return true;
    if (args->n_imports == PUNA_CUDA_CHAIN_IMPORTS) return false;
    args->imports[args->n_imports++] =
        (puna_cuda_import){puna_cuda_scratch(cuda, value), to, (int)cuda->plan->graph->shapes[value].width};
    return true;
}

size_t puna_cuda_launch_chain(puna_cuda *cuda, size_t first_op, size_t end_op) {
    puna_cuda_chain_args args = {.stages = cuda->ops[first_op].stages,
                                 .room = cuda->chain_room,
                                 .exchange = cuda->ops[first_op].exchange,
                                 .exchange_end = cuda->ops[first_op].exchange,
                                 .position = cuda->batch.positions,
                                 .run = cuda->batch.runs.at,
                                 .page_tables = cuda->batch.runs.page_tables};
    size_t index = first_op;
    bool has_weights_or_pages = false; /* or else plain kernels are quicker to start */
    while (index < end_op && cuda->ops[index].n_stages) {
        const puna_op *op = &cuda->plan->graph->ops[index];
        const size_t next = index + (op->kind == PUNA_OP_ROPE_STORE ? 2 : 1);
        if (next > end_op || !has_one_row(cuda, op->in) || !has_one_row(cuda, op->out)) break;
        if (!import_value(cuda, op->in, &args) || !import_value(cuda, op->residual, &args) ||
            !import_value(cuda, op->routes, &args))
            break;
        has_weights_or_pages |= cuda->ops[index].n_parts || op->kind == PUNA_OP_ROPE_STORE;
        args.n_stages += cuda->ops[index].n_stages;
        args.exchange_end = cuda->ops[next - 1].exchange_end;
        index = next;
    }
    if (!has_weights_or_pages) return 0;
    args.end_op = (int)index;
    puna_cuda_chain(&cuda->queue, &args);
    return index - first_op;
}
