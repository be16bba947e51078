/* From ops to kernels. */
#include "backend/cuda/kernels/columns.h"
#include "backend/cuda/kernels/recurrent.h"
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
    /* Values that the op before did not leave in scratch, but in `wide`, in `produced`, or as terms. */
    puna_value in_wide, in_panels, in_terms;
    puna_cuda_terms terms;
    puna_cuda_rows sums;       /* where the terms are to go */
    const puna_op *filled_for; /* whose normed input `filled` holds; may be NULL */
} launch;

static void look_at(launch *l, const puna_op *op) {
    const puna_graph *graph = l->cuda->plan->graph;
    l->op = op;
    l->own = &l->cuda->ops[op - graph->ops];
    l->in = (puna_cuda_rows){.data = op->in == l->in_wide ? l->cuda->work.wide : puna_cuda_scratch(l->cuda, op->in),
                             .rows = (int)puna_value_rows(graph, op->out ? op->out : op->in, l->cuda->host_batch),
                             .width = (int)graph->shapes[op->in].width,
                             .norm = l->own->norm};
    l->out = puna_cuda_scratch(l->cuda, op->out);
    l->out_width = (int)graph->shapes[op->out].width;
}

static puna_cuda_operands operands_of(const launch *l) {
    return (puna_cuda_operands){.in = l->in.data,
                                .second = puna_cuda_scratch(l->cuda, l->op->second),
                                .residual = puna_cuda_scratch(l->cuda, l->op->residual),
                                .out = l->out,
                                .rows = l->in.rows,
                                .in_width = l->in.width,
                                .second_width = (int)l->cuda->plan->graph->shapes[l->op->second].width,
                                .out_width = l->out_width};
}

static puna_cuda_panels panels_for(puna_cuda_panels panels, int slots) {
    panels.slots = PUNA_ROUND_UP(slots, SLOT_GROUP);
    return panels;
}

/* The next op, if it is of this kind and nothing else reads this op's result. */
static const puna_op *only_reader(const launch *l, puna_op_kind kind) {
    const puna_op *next = l->op + 1;
    const bool is_alone = l->cuda->values[l->op->out].readers == 1;
    return is_alone && next < l->end && next->kind == kind && next->in == l->op->out ? next : NULL;
}

static bool feeds_plain_product(const launch *l) {
    const puna_op *next = only_reader(l, PUNA_OP_MATMUL);
    return next && next->norm.kind == PUNA_NORM_NONE && !next->matmul.gated;
}

/* If the op has left terms, they are those of its result. */
static void leave_terms(launch *l, float *out) {
    l->in_terms = l->terms.count ? l->op->out : 0;
    l->sums = (puna_cuda_rows){.data = out, .rows = l->in.rows, .width = l->out_width};
}

static void drop_terms(launch *l) {
    l->in_terms = 0;
    l->terms.count = 0;
}

static void add_terms(launch *l) {
    if (l->in_terms) puna_cuda_add_terms(l->queue, &l->terms, &l->sums, &(puna_cuda_panels){0});
    drop_terms(l);
}

/* ---- Products ---- */

static const puna_cuda_gating PLAIN = {PUNA_ACT_NONE, 0};

static puna_cuda_product product_of(const launch *l, puna_cuda_gating gating, float *out, int out_width) {
    puna_cuda_product product = {.n_parts = l->own->n_parts, .gating = gating, .out = out, .out_width = out_width};
    for (int i = 0; i < product.n_parts; i++) product.parts[i] = l->own->parts[i];
    return product;
}

static bool has_same_input(const puna_op *a, const puna_op *b) {
    return a && a->in == b->in && a->norm.kind == b->norm.kind && a->norm.eps == b->norm.eps &&
           a->norm.gain == b->norm.gain && a->norm.bias == b->norm.bias;
}

static void multiply(launch *l, const puna_cuda_product *product, puna_cuda_terms *left) {
    const puna_cuda_workspace *work = &l->cuda->work;
    const bool is_ready = l->in_panels == l->op->in;
    const puna_cuda_gemm_args args = {.in = panels_for(is_ready ? work->produced : work->filled, l->in.rows),
                                      .tokens = l->in.rows,
                                      .product = *product,
                                      .span_slots = puna_cuda_gemm_span(l->queue, l->in.rows),
                                      .partials = work->partials};
    if (l->in_terms)
        puna_cuda_add_terms(l->queue, &l->terms, &l->in, &args.in);
    else if (!is_ready && !has_same_input(l->filled_for, l->op))
        puna_cuda_fill_panels(l->queue, &l->in, NULL, 1, &args.in);
    if (!is_ready) l->filled_for = l->op;
    drop_terms(l);
    puna_cuda_gemm(l->queue, &args, left);
}

static void matmul(launch *l) {
    const puna_matmul_op *op = &l->op->matmul;
    const float *residual = puna_cuda_scratch(l->cuda, l->op->residual);
    const puna_cuda_gating gating = {op->act, op->limit};
    if (puna_cuda_gates_apart(l->op, l->own)) {
        const puna_cuda_product both = product_of(l, PLAIN, l->cuda->work.wide, 2 * l->out_width);
        multiply(l, &both, NULL);
        puna_cuda_gate_rows(l->queue, both.out, l->in.rows, l->out_width, gating, residual, l->out);
        return;
    }
    puna_cuda_product product = product_of(l, gating, l->out, l->out_width);
    product.residual = residual;
    /* Attention writes as it adds up terms, and its result may lie where a residual did. */
    if (!residual && l->cuda->batch.shape.runs == l->cuda->batch.shape.tokens && only_reader(l, PUNA_OP_ROPE_STORE)) {
        product.out = l->cuda->work.wide;
        l->in_wide = l->op->out;
    }
    const bool to_panels = !residual && puna_cuda_can_give_panels(product.parts, op->act) && feeds_plain_product(l);
    if (to_panels) product.out_panels = panels_for(l->cuda->work.produced, l->in.rows);
    multiply(l, &product, &l->terms);
    leave_terms(l, product.out);
    if (to_panels) l->in_panels = l->op->out;
}

static void head_matmul(launch *l) {
    const int heads = (int)l->op->head_matmul.weights->count;
    const puna_cuda_operands io = operands_of(l);
    const puna_cuda_gemm_args args = {.in =
                                          panels_for(l->cuda->work.filled, heads * PUNA_ROUND_UP(io.rows, SLOT_GROUP)),
                                      .tokens = io.rows,
                                      .product = product_of(l, PLAIN, io.out, io.out_width),
                                      .span_slots = puna_cuda_gemm_span(l->queue, io.rows),
                                      .heads = heads};
    l->filled_for = NULL;
    puna_cuda_fill_head_panels(l->queue, &io, &args);
    puna_cuda_gemm(l->queue, &args, NULL);
}

/* ---- Experts ---- */

static void route(launch *l) {
    const puna_route_op *op = &l->op->route;
    const puna_cuda_product logits = product_of(l, PLAIN, l->cuda->work.wide, (int)op->router->rows);
    multiply(l, &logits, NULL);
    puna_cuda_operands io = operands_of(l);
    io.in = logits.out, io.in_width = logits.out_width;
    puna_cuda_route(l->queue, &io, &l->own->route);
}

/* Sorts the choices of experts, and gives each its input: the token's row, or its own stretch of that. The result lacks
 * only a product. */
static puna_cuda_gemm_args fill_by_expert(launch *l, const puna_tensor *weights, int used) {
    const puna_cuda_workspace *work = &l->cuda->work;
    const int n_experts = (int)weights->count, choices = l->in.rows * used;
    const int slots = (int)puna_cuda_expert_slots(choices, n_experts), stretches = l->in.width / (int)weights->cols;
    /* Some experts get well over their share. */
    const int span = puna_cuda_gemm_span(l->queue, PUNA_MIN(l->in.rows, 3 * choices / (2 * n_experts)));
    const puna_cuda_grouping grouping = {.routes = puna_cuda_scratch(l->cuda, l->op->routes),
                                         .tokens = l->in.rows,
                                         .experts = n_experts,
                                         .used = used,
                                         .slots = work->slots,
                                         .spans = work->spans,
                                         .n_spans = PUNA_MIN(choices, choices / span + n_experts),
                                         .span_slots = span};
    const puna_cuda_panels filled = panels_for(work->filled, slots);
    puna_cuda_rows in = l->in;
    in.rows *= stretches, in.width /= stretches;
    l->filled_for = NULL;
    puna_cuda_group_by_expert(l->queue, &grouping);
    puna_cuda_fill_panels(l->queue, &in, work->slots, used / stretches, &filled);
    return (puna_cuda_gemm_args){
        .in = filled, .tokens = slots, .spans = work->spans, .n_spans = grouping.n_spans, .span_slots = span};
}

static void expert_matmul(launch *l) {
    const puna_expert_matmul_op *op = &l->op->expert_matmul;
    const puna_cuda_workspace *work = &l->cuda->work;
    puna_cuda_gemm_args args = fill_by_expert(l, op->weights[0], op->used);
    args.product = product_of(l, PLAIN, work->wide, PUNA_ROUND_UP(l->out_width / op->used, 2));
    puna_cuda_gemm(l->queue, &args, NULL);
    puna_cuda_operands io = operands_of(l);
    io.in = work->wide, io.in_width = args.product.out_width;
    puna_cuda_gather_choices(l->queue, &io, work->slots, op->used);
}

static void experts(launch *l) {
    const puna_experts_op *op = &l->op->experts;
    const puna_cuda_workspace *work = &l->cuda->work;
    puna_cuda_gemm_args args = fill_by_expert(l, op->up, op->used);
    const int slots = args.tokens, hidden = l->own->down.matrix.cols;
    const puna_cuda_panels gated = panels_for(work->produced, slots);
    const puna_cuda_gating gating = {op->act, op->limit};
    const bool is_apart = puna_cuda_gates_apart(l->op, l->own);
    args.product =
        is_apart ? product_of(l, PLAIN, work->wide, 2 * hidden) : product_of(l, gating, work->narrow, hidden);
    const bool to_panels = puna_cuda_can_give_panels(l->own->parts, op->act);
    if (to_panels) args.product.out_panels = gated;
    puna_cuda_gemm(l->queue, &args, NULL);
    if (is_apart) puna_cuda_gate_rows(l->queue, work->wide, slots, hidden, gating, NULL, work->narrow);
    if (!to_panels)
        puna_cuda_fill_panels(l->queue, &(puna_cuda_rows){.data = work->narrow, .rows = slots, .width = hidden}, NULL,
                              1, &gated);
    args.in = gated;
    const int stride = PUNA_ROUND_UP(l->out_width, 2);
    args.product = (puna_cuda_product){.parts = {l->own->down}, .n_parts = 1, .out = work->wide, .out_width = stride};
    puna_cuda_gemm(l->queue, &args, NULL);
    l->terms = (puna_cuda_terms){.rows = work->wide,
                                 .stride = stride,
                                 .count = op->used,
                                 .slots = work->slots,
                                 .weights = puna_cuda_scratch(l->cuda, l->op->routes),
                                 .residual = puna_cuda_scratch(l->cuda, l->op->residual)};
    leave_terms(l, l->out);
}

/* ---- Attention ---- */

static const puna_cache_group *group_of(const puna_cuda *cuda, puna_cache_layer layer) {
    return &cuda->plan->graph->groups[layer.group];
}

static puna_cuda_keys keys_of(const launch *l, puna_cache_layer layer, const puna_cuda_cache *cache) {
    const puna_cache_group *group = group_of(l->cuda, layer);
    return (puna_cuda_keys){*cache, layer.group, group->stride, group->window, group->window_kind, false};
}

static puna_cuda_rope_args rope_args(const launch *l) {
    const puna_cache_layer layer = l->op->rope_store.cache;
    return (puna_cuda_rope_args){.io = operands_of(l),
                                 .op = l->own->rope_store,
                                 .positions = l->cuda->batch.positions,
                                 .slots = l->cuda->batch.slots[layer.group],
                                 .cache = l->own->cache,
                                 .key_lag = PUNA_MAX(group_of(l->cuda, layer)->stride - 1, 0)};
}

bool puna_cuda_feeds_attention(const puna_cuda *cuda, size_t index) {
    const puna_op *op = &cuda->plan->graph->ops[index];
    const puna_rope_store_op *store = &op->rope_store;
    const puna_cache_group *group = group_of(cuda, store->cache);
    const puna_cuda_cache *cache = &cuda->ops[index].cache;
    if (store->queries_only || store->norm_last || store->rope.first || store->growth.strength != 0 || group->latent ||
        group->window_kind == PUNA_WINDOW_CHUNKED || group->head_size > PUNA_CUDA_MAX_HEAD_SIZE)
        return false;
    for (int side = 0; side < 2; side++)
        if (cache->types[side] != PUNA_F16 && cache->types[side] != PUNA_Q8_0) return false;
    return cuda->values[op->out].readers == 1 && (size_t)cuda->values[op->out].last_reader == index + 1 &&
           op[1].kind == PUNA_OP_ATTENTION && cuda->ops[index + 1].cache.pages == cache->pages;
}

/* Whether the attention that follows this op can do its work too. It must not write over this op's input. */
static bool attention_rotates(const launch *l) {
    const puna_step_shape *shape = &l->cuda->batch.shape;
    const puna_op *next = l->op + 1;
    if (next == l->end || shape->runs < shape->tokens ||
        !puna_cuda_feeds_attention(l->cuda, (size_t)(l->own - l->cuda->ops)))
        return false;
    if (!puna_cuda_decode_fits(&l->own->cache, next->attention.heads)) return false;
    const float *out = puna_cuda_scratch(l->cuda, next->out);
    return out >= l->in.data + l->in.rows * l->in.width || l->in.data >= out + l->in.rows * l->out_width;
}

/* Completes the arguments with what all attention has in common. */
static void attend(launch *l, puna_cuda_attention_args args) {
    const puna_cuda_batch *batch = &l->cuda->batch;
    args.q = l->in.data, args.out = l->out, args.sinks = l->own->sinks, args.partials = l->cuda->work.partials;
    args.runs = batch->runs, args.last_visible = batch->last_visible, args.most_pages = batch->shape.most_pages;
    if (l->out_width % PUNA_CUDA_TILE_COLS == 0 && feeds_plain_product(l)) {
        args.out_panels = panels_for(l->cuda->work.produced, l->in.rows);
        l->in_panels = l->op->out;
    }
    (args.rope.io.in ? puna_cuda_decode : puna_cuda_attention)(l->queue, &args);
}

static void attention(launch *l, const puna_cuda_rope_args *rope) {
    const puna_attention_op *op = &l->op->attention;
    puna_cuda_attention_args args = {.heads = op->heads,
                                     .scale = op->scale,
                                     .soft_cap = op->soft_cap,
                                     .keys = keys_of(l, op->cache, &l->own->cache)};
    args.keys.is_causal = op->is_causal;
    if (rope) args.rope = *rope, args.qkv_terms = l->terms;
    drop_terms(l);
    attend(l, args);
}

static void sparse_attention(launch *l) {
    const puna_sparse_attention_op *op = &l->op->sparse;
    const puna_cuda_operands io = operands_of(l);
    puna_cuda_attention_args args = {.heads = op->heads,
                                     .scale = op->scale,
                                     .keys = keys_of(l, op->caches[0], &l->own->cache),
                                     .lists = io.second,
                                     .list_width = io.second_width};
    if (op->n_caches == 2) args.earlier = args.keys, args.keys = keys_of(l, op->caches[1], &l->own->second_cache);
    attend(l, args);
}

static void index_entries(const launch *l) {
    const puna_index_op *op = &l->op->index;
    puna_cuda_index(l->queue, &(puna_cuda_index_args){.io = operands_of(l),
                                                      .heads = op->heads,
                                                      .keys = keys_of(l, op->cache, &l->own->cache),
                                                      .runs = l->cuda->batch.runs,
                                                      .most_pages = l->cuda->batch.shape.most_pages,
                                                      .scores = l->cuda->work.partials});
}

static void rope_store(launch *l) {
    const puna_cuda_rope_args args = rope_args(l);
    if (attention_rotates(l)) {
        look_at(l, l->op + 1);
        attention(l, &args);
    } else {
        add_terms(l);
        puna_cuda_rope_store(l->queue, &args);
    }
}

/* ---- The rest ---- */

static void embed(const launch *l) {
    const puna_batch *batch = l->cuda->host_batch;
    const puna_embed_op *op = &l->op->embed;
    float *embeddings = op->ignores_embeddings ? NULL : l->cuda->work.wide;
    const size_t bytes = (size_t)batch->n_embeddings * (size_t)l->out_width * sizeof *embeddings;
    if (embeddings && bytes)
        puna_cuda_note(l->queue,
                       cudaMemcpyAsync(embeddings, puna_embeddings_part(batch, op->part, (size_t)l->out_width), bytes,
                                       cudaMemcpyHostToDevice, l->queue->stream));
    puna_cuda_embed(l->queue, &(puna_cuda_embed_args){l->own->tokens, l->own->positions, l->own->segments,
                                                      l->cuda->batch.tokens, l->cuda->batch.positions, embeddings,
                                                      l->out, l->in.rows, l->out_width, puna_scale_of(op->scale)});
}

static bool norms_whole_rows(const puna_op *op) {
    return op->kind == PUNA_OP_NORM && !op->columns.count && !op->columns.group;
}

static void norm(launch *l) {
    const puna_cuda_operands io = operands_of(l);
    if (!norms_whole_rows(l->op)) {
        puna_cuda_norm_columns(l->queue, &io, &l->op->columns, &l->own->norm);
        return;
    }
    puna_cuda_norm_args args = {.terms = l->terms,
                                .in = l->in,
                                .out = {.data = io.out, .rows = io.rows, .width = io.out_width},
                                .residual = io.residual};
    const puna_op *next = l->op + 1;
    if (next < l->end && next->kind == PUNA_OP_MATMUL && next->in == l->op->out) {
        args.out.norm = l->own[1].norm;
        args.panels = panels_for(l->cuda->work.filled, io.rows);
        l->filled_for = next;
    }
    drop_terms(l);
    puna_cuda_norm(l->queue, &args);
}

static void recur(const launch *l) {
    const puna_cuda_op *own = l->own;
    const puna_cuda_recurrent_args args = {operands_of(l), l->cuda->batch.runs, own->cache,
                                           puna_op_cache_layer(l->op)->group};
    switch (l->op->kind) {
    case PUNA_OP_COMPRESS: puna_cuda_compress(l->queue, &args, &own->compress); break;
    case PUNA_OP_CONV: puna_cuda_conv(l->queue, &args, &own->conv); break;
    case PUNA_OP_SCAN: puna_cuda_scan(l->queue, &args, &own->scan); break;
    default: puna_cuda_delta(l->queue, &args, &own->delta); break;
    }
}

static void candidates(const launch *l) {
    const puna_cuda *cuda = l->cuda;
    puna_cuda_candidates(l->queue, &(puna_cuda_candidates_args){l->in.data, l->in.rows, l->in.width, cuda->batch.picks,
                                                                cuda->batch.device, cuda->work.slices, cuda->picked});
}

/* Leaves `l` at the last op that it launched. */
static void launch_op(launch *l) {
    const puna_op *op = l->op;
    const puna_cuda_operands io = operands_of(l);
    switch (op->kind) {
    case PUNA_OP_EMBED: embed(l); break;
    case PUNA_OP_SELECT_ROWS:
        puna_cuda_select_rows(l->queue, l->in.data, l->cuda->batch.outputs, l->in.rows, l->in.width, l->out);
        break;
    case PUNA_OP_NORM: norm(l); break;
    case PUNA_OP_ELEMENTWISE: puna_cuda_elementwise(l->queue, &io, &op->elementwise); break;
    case PUNA_OP_MATMUL: matmul(l); break;
    case PUNA_OP_HEAD_MATMUL: head_matmul(l); break;
    case PUNA_OP_ROPE_STORE: rope_store(l); break;
    case PUNA_OP_ATTENTION: attention(l, NULL); break;
    case PUNA_OP_INDEX: index_entries(l); break;
    case PUNA_OP_SPARSE_ATTENTION: sparse_attention(l); break;
    case PUNA_OP_MIX_STREAMS: puna_cuda_mix_streams(l->queue, &io, &op->mix_streams); break;
    case PUNA_OP_STREAM_WEIGHTS: puna_cuda_stream_weights(l->queue, &io, &l->own->stream_weights); break;
    case PUNA_OP_COMPRESS:
    case PUNA_OP_CONV:
    case PUNA_OP_SCAN:
    case PUNA_OP_DELTA: recur(l); break;
    case PUNA_OP_ROUTE: route(l); break;
    case PUNA_OP_EXPERTS: experts(l); break;
    case PUNA_OP_EXPERT_MATMUL: expert_matmul(l); break;
    case PUNA_OP_GATE:
        puna_cuda_gate_rows(l->queue, io.in, io.rows * op->gate.stretches, io.out_width / op->gate.stretches,
                            (puna_cuda_gating){op->gate.act, op->gate.limit}, io.residual, io.out);
        break;
    case PUNA_OP_CANDIDATES: candidates(l); break;
    default: break;
    }
}

/* Whether the op deals with the terms that the one before it left. */
static bool takes_terms(const launch *l) {
    const puna_op *op = l->op;
    if (op->in != l->in_terms || !l->in.rows) return false;
    /* A norm writes as it adds, and its result may lie where the other inputs of the op before did. */
    if (norms_whole_rows(op)) return !l->terms.residual && !l->terms.slots;
    return op->kind == PUNA_OP_MATMUL || op->kind == PUNA_OP_ROUTE ||
           (op->kind == PUNA_OP_ROPE_STORE && op->in == l->in_wide);
}

/* Leaves `l` at the last op that the chain took. */
static bool launch_chain(launch *l) {
    const puna_op *ops = l->cuda->plan->graph->ops;
    if (l->in.rows != 1 || !l->own->n_stages || l->op->in == l->in_wide || l->op->in == l->in_panels) return false;
    add_terms(l);
    const size_t count = puna_cuda_launch_chain(l->cuda, (size_t)(l->op - ops), (size_t)(l->end - ops));
    if (count) l->op += count - 1;
    return count > 0;
}

puna_status puna_cuda_launch_ops(puna_cuda *cuda, size_t first_op, size_t n_ops, puna_error *err) {
    const puna_op *ops = cuda->plan->graph->ops;
    launch l = {.cuda = cuda, .queue = &cuda->queue, .end = ops + first_op + n_ops};
    for (const puna_op *op = ops + first_op; op < l.end; op = l.op + 1) {
        look_at(&l, op);
        if (!takes_terms(&l)) add_terms(&l);
        if (l.in.rows == 0 || launch_chain(&l)) continue;
        const bool streams = cuda->plan->sites[op - ops] == PUNA_RUNS_STREAMED;
        if (streams) PUNA_TRY(puna_cuda_stream_in(cuda, (size_t)(op - ops), err));
        launch_op(&l);
        if (streams) puna_cuda_release_slot(cuda);
    }
    add_terms(&l);
    return puna_cuda_status(cuda->queue.error, err);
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
    const int state_rows = op->kind == PUNA_OP_SCAN    ? op->scan.state_size
                           : op->kind == PUNA_OP_DELTA ? op->delta.key_size
                                                       : 0;
    if (state_rows > PUNA_CUDA_MAX_STATE_ROWS)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "CUDA keeps a state size of at most %d", PUNA_CUDA_MAX_STATE_ROWS);
    const puna_cache_layer *layer = puna_op_cache_layer(op);
    if (!layer || graph->groups[layer->group].state_floats) return PUNA_OK;
    const puna_cuda_cache cache = puna_cuda_cache_shape(graph, limits, layer->group);
    if (cache.page_bytes > PUNA_CUDA_PARTIAL_FLOATS * sizeof(float))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "%d KV heads of size %d are too many for CUDA", cache.kv_heads,
                         cache.head_size);
    if (op->kind != PUNA_OP_INDEX) return PUNA_OK;
    if (limits->context > PUNA_CUDA_PARTIAL_FLOATS)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "CUDA indexes at most %d tokens", PUNA_CUDA_PARTIAL_FLOATS);
    if (puna_cuda_index_fits(queue, op->index.heads, cache.head_size)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "%d index heads of size %d are too many for this GPU", op->index.heads,
                     cache.head_size);
}
