/* From ops to kernels. */
#include "backend/cuda/program.h"

enum { SLOT_GROUP = 8 };

/* An op being launched. */
typedef struct {
    puna_cuda *cuda;
    puna_cuda_queue *queue;
    const puna_op *op, *end; /* `end` is that of the run */
    const puna_cuda_op *own;
    puna_cuda_rows in;
    float *out;
    int out_width;
    puna_value in_wide;   /* a value that the op before left in `wide`, and not in scratch */
    puna_value in_panels; /* a value that the op before left in `produced`, and not in scratch */
} launch;

static void look_at(launch *l, const puna_op *op) {
    const puna_graph *graph = l->cuda->plan->graph;
    l->op = op;
    l->own = &l->cuda->ops[op - graph->ops];
    l->in = (puna_cuda_rows){.data = op->in == l->in_wide ? l->cuda->work.wide : puna_cuda_value(l->cuda, op->in),
                             .rows = (int)puna_value_rows(graph, op->out ? op->out : op->in, l->cuda->host_batch),
                             .width = (int)graph->shapes[op->in].width,
                             .norm = l->own->norm};
    l->out = puna_cuda_value(l->cuda, op->out);
    l->out_width = (int)graph->shapes[op->out].width;
}

static puna_cuda_panels panels_for(puna_cuda_panels panels, int slots) {
    panels.slots = PUNA_ROUND_UP(slots, SLOT_GROUP);
    return panels;
}

/* The next op, if it is of this kind and nothing else reads this op's result. */
static const puna_op *only_reader(const launch *l, puna_op_kind kind) {
    const puna_op *next = l->op + 1;
    return next < l->end && next->kind == kind && next->in == l->op->out && l->cuda->readers[next->in] == 1 ? next
                                                                                                            : NULL;
}

static bool feeds_plain_product(const launch *l) {
    const puna_op *next = only_reader(l, PUNA_OP_MATMUL);
    return next && next->norm.kind == PUNA_NORM_NONE && !next->matmul.gated && l->in.rows > PUNA_CUDA_MATVEC_TOKENS;
}

/* ---- Products ---- */

static puna_cuda_product product_of(const launch *l, puna_activation act, float *out, int out_width) {
    puna_cuda_product product = {.n_parts = l->own->n_parts, .act = act, .out = out, .out_width = out_width};
    for (int i = 0; i < product.n_parts; i++) product.parts[i] = l->own->parts[i];
    return product;
}

static bool has_simple_norm(const puna_cuda_rows *in) { return in->norm.kind != PUNA_NORM_LAYER && !in->norm.bias; }

static void multiply(const launch *l, const puna_cuda_product *product) {
    const puna_cuda_workspace *work = &l->cuda->work;
    const bool is_ready = l->in_panels == l->op->in;
    puna_cuda_matvec_args few = {.in = l->in, .product = *product};
    if (!is_ready && puna_cuda_matvec_fits(l->queue, &few)) {
        if (!has_simple_norm(&l->in)) {
            puna_cuda_norm(l->queue, &l->in, work->narrow);
            few.in = (puna_cuda_rows){.data = work->narrow, .rows = l->in.rows, .width = l->in.width};
        }
        puna_cuda_matvec(l->queue, &few);
        return;
    }
    const puna_cuda_gemm_args args = {.in = panels_for(is_ready ? work->produced : work->filled, l->in.rows),
                                      .tokens = l->in.rows,
                                      .product = *product,
                                      .span_slots = puna_cuda_gemm_span(l->queue, l->in.rows),
                                      .partials = work->partials};
    if (!is_ready) puna_cuda_fill_panels(l->queue, &l->in, NULL, 1, &args.in);
    puna_cuda_gemm(l->queue, &args);
}

static void matmul(launch *l) {
    const puna_matmul_op *op = &l->op->matmul;
    const float *residual = puna_cuda_value(l->cuda, l->op->residual);
    if (op->gated && l->own->n_parts == 2) {
        const puna_cuda_product both = product_of(l, PUNA_ACT_NONE, l->cuda->work.wide, 2 * l->out_width);
        multiply(l, &both);
        puna_cuda_gate_rows(l->queue, both.out, l->in.rows, l->out_width, op->act, residual, l->out);
        return;
    }
    puna_cuda_product product = product_of(l, op->act, l->out, l->out_width);
    product.residual = residual;
    if (l->cuda->batch.shape.runs == l->cuda->batch.shape.tokens && only_reader(l, PUNA_OP_ROPE_STORE)) {
        product.out = l->cuda->work.wide;
        l->in_wide = l->op->out;
    }
    const bool to_panels = op->gated && !residual && !op->parts[0].bias && !op->parts[1].bias && feeds_plain_product(l);
    if (to_panels) product.out_panels = panels_for(l->cuda->work.produced, l->in.rows);
    multiply(l, &product);
    if (to_panels) l->in_panels = l->op->out;
}

/* ---- Experts ---- */

static void route(const launch *l) {
    const puna_route_op *op = &l->op->route;
    const puna_cuda_product logits = product_of(l, PUNA_ACT_NONE, l->cuda->work.wide, (int)op->router->rows);
    multiply(l, &logits);
    puna_cuda_route(l->queue,
                    &(puna_cuda_route_args){logits.out, l->in.rows, logits.out_width, op->used, op->normalize, l->out});
}

static bool experts_for_few(const launch *l) {
    const puna_experts_op *op = &l->op->experts;
    const int hidden = l->own->down.cols;
    const puna_cuda_matvec_args there = {l->in, product_of(l, op->act, l->cuda->work.narrow, hidden),
                                         PUNA_CUDA_TO_EXPERTS, puna_cuda_value(l->cuda, l->op->routes), op->used};
    const puna_cuda_matvec_args back = {{.data = there.product.out, .rows = l->in.rows, .width = hidden},
                                        {.parts = {{.matrix = l->own->down}},
                                         .n_parts = 1,
                                         .residual = puna_cuda_value(l->cuda, l->op->residual),
                                         .out = l->out,
                                         .out_width = l->out_width},
                                        PUNA_CUDA_FROM_EXPERTS,
                                        there.routes,
                                        op->used};
    if (l->own->n_parts != 1 || !has_simple_norm(&l->in) || !puna_cuda_matvec_fits(l->queue, &there) ||
        !puna_cuda_matvec_fits(l->queue, &back))
        return false;
    puna_cuda_matvec(l->queue, &there);
    puna_cuda_matvec(l->queue, &back);
    return true;
}

static void experts(const launch *l) {
    if (experts_for_few(l)) return;
    const puna_experts_op *op = &l->op->experts;
    const puna_cuda_workspace *work = &l->cuda->work;
    const int n_experts = (int)op->gate->count, choices = l->in.rows * op->used, hidden = l->own->down.cols;
    const int slots = (int)puna_cuda_expert_slots(choices, n_experts);
    /* Some experts get well over their share. */
    const int span = puna_cuda_gemm_span(l->queue, PUNA_MIN(l->in.rows, 3 * choices / (2 * n_experts)));
    const puna_cuda_grouping grouping = {.routes = puna_cuda_value(l->cuda, l->op->routes),
                                         .tokens = l->in.rows,
                                         .experts = n_experts,
                                         .used = op->used,
                                         .slots = work->slots,
                                         .spans = work->spans,
                                         .n_spans = PUNA_MIN(choices, choices / span + n_experts),
                                         .span_slots = span};
    const puna_cuda_panels filled = panels_for(work->filled, slots), gated = panels_for(work->produced, slots);
    puna_cuda_group_by_expert(l->queue, &grouping);
    puna_cuda_fill_panels(l->queue, &l->in, work->slots, op->used, &filled);

    puna_cuda_gemm_args args = {
        .in = filled, .tokens = slots, .spans = work->spans, .n_spans = grouping.n_spans, .span_slots = span};
    if (l->own->n_parts == 1) {
        args.product = product_of(l, op->act, NULL, hidden);
        args.product.out_panels = gated;
        puna_cuda_gemm(l->queue, &args);
    } else {
        args.product = product_of(l, PUNA_ACT_NONE, work->wide, 2 * hidden);
        puna_cuda_gemm(l->queue, &args);
        puna_cuda_gate_rows(l->queue, work->wide, slots, hidden, op->act, NULL, work->narrow);
        puna_cuda_fill_panels(l->queue, &(puna_cuda_rows){.data = work->narrow, .rows = slots, .width = hidden}, NULL,
                              1, &gated);
    }
    args.in = gated;
    args.product = (puna_cuda_product){
        .parts = {{.matrix = l->own->down}}, .n_parts = 1, .out = work->wide, .out_width = l->out_width};
    puna_cuda_gemm(l->queue, &args);
    puna_cuda_mix_experts(l->queue, &grouping, work->wide, l->out_width, puna_cuda_value(l->cuda, l->op->residual),
                          l->out);
}

/* ---- Attention ---- */

static puna_cuda_rope_args rope_args(const launch *l) {
    const puna_cuda *cuda = l->cuda;
    const puna_op *op = l->op;
    const puna_cuda_op *own = l->own;
    return (puna_cuda_rope_args){.qkv = l->in.data,
                                 .q = puna_cuda_value(cuda, op->out),
                                 .tokens = cuda->batch.shape.tokens,
                                 .heads = op->rope_store.heads,
                                 .q_norm = own->q_norm,
                                 .k_norm = own->k_norm,
                                 .rope = own->rope,
                                 .positions = cuda->batch.positions,
                                 .slots = cuda->batch.slots[op->rope_store.cache.group],
                                 .cache = own->cache};
}

/* Whether the attention that follows this op can do its work too. It must not write over this op's input. */
static bool attention_rotates(const launch *l) {
    const puna_cuda_step_shape *shape = &l->cuda->batch.shape;
    const puna_op *next = only_reader(l, PUNA_OP_ATTENTION);
    if (!next || shape->runs < shape->tokens || l->own[1].cache.pages != l->own->cache.pages) return false;
    const float *out = puna_cuda_value(l->cuda, next->out);
    return out >= l->in.data + l->in.rows * l->in.width || l->in.data >= out + l->in.rows * l->out_width;
}

static void attention(launch *l, const puna_cuda_rope_args *rope) {
    const puna_attention_op *op = &l->op->attention;
    const puna_cuda_batch *batch = &l->cuda->batch;
    puna_cuda_attention_args args = {.q = l->in.data,
                                     .out = l->out,
                                     .tokens = l->in.rows,
                                     .heads = op->heads,
                                     .scale = op->scale,
                                     .cache = l->own->cache,
                                     .group = op->cache.group,
                                     .window = l->cuda->plan->graph->groups[op->cache.group].window,
                                     .runs = batch->runs,
                                     .n_runs = batch->shape.runs,
                                     .page_tables = batch->page_tables,
                                     .last_visible = batch->last_visible,
                                     .most_pages = batch->shape.most_pages,
                                     .partials = l->cuda->work.partials};
    if (rope) args.rope = *rope;
    if (l->out_width % PUNA_CUDA_TILE_COLS == 0 && feeds_plain_product(l)) {
        args.out_panels = panels_for(l->cuda->work.produced, l->in.rows);
        l->in_panels = l->op->out;
    }
    puna_cuda_attention(l->queue, &args);
}

static void rope_store(launch *l) {
    const puna_cuda_rope_args args = rope_args(l);
    if (attention_rotates(l)) {
        look_at(l, l->op + 1);
        attention(l, &args);
    } else {
        puna_cuda_rope_store(l->queue, &args);
    }
}

/* ---- The rest ---- */

static void embed(const launch *l) {
    const puna_batch *batch = l->cuda->host_batch;
    float *embeddings = l->cuda->work.wide;
    const size_t bytes = (size_t)batch->n_embeddings * (size_t)l->out_width * sizeof *embeddings;
    if (bytes)
        puna_cuda_note(l->queue,
                       cudaMemcpyAsync(embeddings, batch->embeddings, bytes, cudaMemcpyHostToDevice, l->queue->stream));
    puna_cuda_embed(l->queue,
                    &(puna_cuda_embed_args){l->own->tokens, l->own->positions, l->cuda->batch.tokens,
                                            l->cuda->batch.positions, embeddings, l->out, l->in.rows, l->out_width});
}

static void candidates(const launch *l) {
    const puna_cuda *cuda = l->cuda;
    puna_cuda_candidates(l->queue, &(puna_cuda_candidates_args){l->in.data, l->in.rows, l->in.width, cuda->batch.picks,
                                                                cuda->batch.device, cuda->work.slices, cuda->picked});
}

/* Leaves `l` at the last op that it launched. */
static void launch_op(launch *l) {
    const puna_op *op = l->op;
    switch (op->kind) {
    case PUNA_OP_EMBED: embed(l); break;
    case PUNA_OP_SELECT_ROWS:
        puna_cuda_select_rows(l->queue, l->in.data, l->cuda->batch.outputs, l->in.rows, l->in.width, l->out);
        break;
    case PUNA_OP_NORM: puna_cuda_norm(l->queue, &l->in, l->out); break;
    case PUNA_OP_MATMUL: matmul(l); break;
    case PUNA_OP_ROPE_STORE: rope_store(l); break;
    case PUNA_OP_ATTENTION: attention(l, NULL); break;
    case PUNA_OP_ROUTE: route(l); break;
    case PUNA_OP_EXPERTS: experts(l); break;
    case PUNA_OP_CANDIDATES: candidates(l); break;
    case PUNA_OP_KINDS: break;
    }
}

puna_status puna_cuda_launch_ops(puna_cuda *cuda, size_t first_op, size_t n_ops, puna_error *err) {
    const puna_op *ops = cuda->plan->graph->ops;
    launch l = {.cuda = cuda, .queue = &cuda->queue, .end = ops + first_op + n_ops};
    for (const puna_op *op = ops + first_op; op < l.end; op = l.op + 1) {
        look_at(&l, op);
        if (l.in.rows == 0) continue;
        const bool streams = cuda->plan->sites[op - ops] == PUNA_RUNS_STREAMED;
        if (streams) PUNA_TRY(puna_cuda_stream_in(cuda, (size_t)(op - ops), err));
        launch_op(&l);
        if (streams) puna_cuda_release_slot(cuda);
        PUNA_CUDA_TRY(cuda->queue.error);
    }
    return PUNA_OK;
}

puna_status puna_cuda_check_op(const puna_cuda_queue *queue, const puna_graph *graph, const puna_limits *limits,
                               const puna_op *op, puna_error *err) {
    enum { MOST_LOGITS = PUNA_CUDA_MAX_SLICES * PUNA_CUDA_SLICE_LOGITS };
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    const int n_tensors = puna_op_tensors(op, tensors);
    for (int i = 0; i < n_tensors; i++)
        if (!puna_cuda_reads_type(tensors[i]->type))
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "no CUDA kernel reads %s",
                             puna_type_of(tensors[i]->type)->name);
    if (op->kind == PUNA_OP_CANDIDATES && graph->shapes[op->in].width > MOST_LOGITS)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "CUDA picks from at most %d logits", MOST_LOGITS);
    if (op->kind != PUNA_OP_ATTENTION) return PUNA_OK;
    const puna_cuda_cache cache = puna_cuda_cache_shape(graph, limits, op->attention.cache.group);
    if (puna_cuda_attention_fits(queue, &cache, op->attention.heads)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "%d heads of size %d to each KV head are too many for this GPU",
                     op->attention.heads / cache.kv_heads, cache.head_size);
}
