/* Lays out the device's memory, and fills it. The same walk over the ops measures it and assigns it. */
#include "backend/cuda/program.h"

enum { ALIGNMENT = 1024, VECTOR_ALIGNMENT = 16, SLOT_GROUP = 8, TYPE_IDS = 64 };

/* Hands out addresses. While measuring there is no memory, and all are NULL. */
typedef struct {
    uint8_t *base;
    size_t bytes;
} region;

static void *take_aligned(region *r, size_t bytes, size_t alignment) {
    const size_t offset = PUNA_ROUND_UP(r->bytes, alignment);
    r->bytes = offset + bytes;
    return r->base ? r->base + offset : NULL;
}

static void *take(region *r, size_t bytes) { return take_aligned(r, bytes, ALIGNMENT); }

/* The largest of each workspace that any op needs, in elements. */
typedef struct {
    size_t slots, filled, produced, wide, narrow, choices, spans, slices;
} needs;

/* What an uploader has to carry. */
typedef struct {
    size_t bytes, row_bytes;
} cargo;

typedef struct {
    const puna_plan *plan;
    puna_cuda *cuda; /* NULL while measuring */
    region weights, cache, scratch;
    region slot; /* of the current op, if it streams */
    size_t slot_bytes;
    bool streams, into_experts;
    needs needs;
    cargo cargo;
    const puna_tensor *table; /* a model's head may use the token table again */
    puna_cuda_matrix table_matrix;
    const uint8_t *codebooks[TYPE_IDS];
    uint64_t has_codebook;     /* a bit for each of those */
    puna_rope host_rope, rope; /* the last one, which layers mostly share */
} walk;

#define AT_LEAST(place, value) ((place) = PUNA_MAX((place), (value)))

/* ---- Weights ---- */

static const void *place_bytes(walk *w, const void *host, size_t bytes) {
    if (!host) return NULL;
    void *device = take_aligned(&w->weights, bytes, VECTOR_ALIGNMENT);
    if (w->cuda)
        puna_cuda_note(&w->cuda->queue,
                       cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, w->cuda->queue.stream));
    return device;
}

static const float *place_vector(walk *w, const float *host, size_t length) {
    return place_bytes(w, host, length * sizeof *host);
}

static puna_norm place_norm(walk *w, puna_norm norm, size_t width) {
    if (norm.kind == PUNA_NORM_NONE) return (puna_norm){0};
    norm.gain = place_vector(w, norm.gain, width);
    norm.bias = place_vector(w, norm.bias, width);
    return norm;
}

static void add_load(walk *w, puna_cuda_load load) {
    w->cargo.bytes += puna_tensor_bytes(load.tensor);
    AT_LEAST(w->cargo.row_bytes, puna_row_bytes(load.tensor->type, load.tensor->cols));
    if (w->cuda) w->cuda->loads[w->cuda->n_loads++] = load;
}

/* All matrices of a format share one. */
static const uint8_t *place_codebook(walk *w, const puna_cuda_matrix *matrix) {
    if (!matrix->codebook_bytes) return NULL;
    if (!(w->has_codebook >> matrix->format & 1)) {
        uint32_t codebook[PUNA_CUDA_MAX_CODEBOOK_BYTES / sizeof(uint32_t)];
        if (w->cuda) puna_cuda_write_codebook(matrix, codebook);
        w->codebooks[matrix->format] = place_bytes(w, codebook, (size_t)matrix->codebook_bytes);
        w->has_codebook |= (uint64_t)1 << matrix->format;
    }
    return w->codebooks[matrix->format];
}

/* With `up`, a gated matrix. Its outputs are padded to whole tiles, as are those of any matrix into experts. */
static puna_cuda_matrix place_matrix(walk *w, const puna_tensor *tensor, const puna_tensor *up) {
    if (tensor == w->table && !up && !w->streams) return w->table_matrix;
    region *r = w->streams ? &w->slot : &w->weights;
    puna_cuda_matrix matrix = puna_cuda_matrix_shape(tensor->type, (int)tensor->rows, (int)tensor->cols, up != NULL);
    if (w->into_experts) matrix.strips = PUNA_ROUND_UP(matrix.strips, PUNA_CUDA_TILE_COLS / PUNA_CUDA_STRIP_ROWS);
    matrix.codebook = place_codebook(w, &matrix);
    matrix.tiles = take(r, tensor->count * (size_t)matrix.strips * matrix.strip_bytes);
    if (up) matrix.longest_rows = take_aligned(r, 2 * sizeof(float), VECTOR_ALIGNMENT);
    add_load(w, (puna_cuda_load){.tensor = tensor, .matrix = matrix});
    if (up) add_load(w, (puna_cuda_load){.tensor = up, .matrix = matrix, .side = 1});
    return matrix;
}

/* Tiles would round F32 to F16. */
static puna_cuda_table place_table(walk *w, const puna_tensor *tensor) {
    if (tensor->type != PUNA_F32) return (puna_cuda_table){.matrix = place_matrix(w, tensor, NULL)};
    float *floats = take(&w->weights, puna_tensor_bytes(tensor));
    add_load(w, (puna_cuda_load){.tensor = tensor, .floats = floats});
    return (puna_cuda_table){.floats = floats};
}

static void place_parts(walk *w, const puna_matmul_op *op, puna_cuda_op *out) {
    const puna_linear *linears = op->parts;
    const bool merged = op->gated && linears[0].weight->type == linears[1].weight->type;
    out->n_parts = merged ? 1 : op->n_parts;
    for (int i = 0, output = 0; i < out->n_parts; i++) {
        const size_t rows = linears[i].weight->rows, biases = rows * linears[i].weight->count;
        out->parts[i].matrix = place_matrix(w, linears[i].weight, merged ? linears[1].weight : NULL);
        out->parts[i].bias = place_vector(w, linears[i].bias, biases);
        out->parts[i].up_bias = merged ? place_vector(w, linears[1].bias, biases) : NULL;
        out->parts[i].scale = linears[i].scale, out->parts[i].up_scale = merged ? linears[1].scale : 0;
        out->parts[i].first_output = output;
        output += (int)rows;
    }
}

/* ---- Ops ---- */

static size_t most_rows(const puna_plan *plan, puna_value value) {
    return (size_t)(plan->graph->shapes[value].rows == PUNA_ROWS_TOKENS ? plan->limits.tokens : plan->limits.outputs);
}

static size_t panel_halves(size_t slots, size_t width) {
    return PUNA_ROUND_UP(slots, SLOT_GROUP) * PUNA_ROUND_UP(width, PUNA_CUDA_TILE_COLS);
}

static void place_product(walk *w, const puna_matmul_op *op, size_t slots, puna_cuda_op *out) {
    const puna_tensor *first = op->parts[0].weight;
    place_parts(w, op, out);
    AT_LEAST(w->needs.slots, PUNA_ROUND_UP(slots, SLOT_GROUP));
    AT_LEAST(w->needs.filled, panel_halves(slots, first->cols));
    AT_LEAST(w->needs.produced, panel_halves(slots, first->cols));
    if (op->gated && out->n_parts == 2) AT_LEAST(w->needs.wide, slots * 2 * first->rows);
}

static void place_experts(walk *w, const puna_experts_op *op, size_t tokens, puna_cuda_op *out) {
    const size_t choices = tokens * (size_t)op->used, slots = puna_cuda_expert_slots((int)choices, (int)op->up->count);
    puna_matmul_op inward = {.parts = {{op->gate, op->gate_bias}}, .n_parts = op->gate ? 2 : 1, .gated = op->gate};
    inward.parts[inward.n_parts - 1].weight = op->up, inward.parts[inward.n_parts - 1].bias = op->up_bias;
    w->into_experts = true;
    place_product(w, &inward, slots, out);
    w->into_experts = false;
    const float *up_scales = place_vector(w, op->up_scales, op->up->count);
    if (op->gate) out->parts[0].expert_scales = place_vector(w, op->gate_scales, op->up->count);
    puna_cuda_part *last = &out->parts[out->n_parts - 1];
    *(last->matrix.gated ? &last->up_expert_scales : &last->expert_scales) = up_scales;
    out->down.matrix = place_matrix(w, op->down, NULL);
    out->down.bias = place_vector(w, op->down_bias, op->down->count * op->down->rows);
    AT_LEAST(w->needs.produced, panel_halves(slots, op->down->cols));
    AT_LEAST(w->needs.wide, slots * PUNA_ROUND_UP(op->down->rows, 2));
    /* While measuring, the part's vectors are all NULL. */
    const bool has_vectors = op->gate_bias || op->up_bias || op->gate_scales || op->up_scales;
    if (has_vectors || !puna_cuda_can_give_panels(out->parts, op->act))
        AT_LEAST(w->needs.narrow, slots * op->down->cols);
    AT_LEAST(w->needs.choices, choices);
    AT_LEAST(w->needs.spans, choices + op->up->count);
}

static void place_expert_matmul(walk *w, const puna_expert_matmul_op *op, size_t tokens, puna_cuda_op *out) {
    const puna_tensor *first = op->weights[0];
    const size_t choices = tokens * (size_t)op->used, slots = puna_cuda_expert_slots((int)choices, (int)first->count);
    const puna_matmul_op product = {.parts = {{first, op->biases[0]}, {op->weights[1], op->biases[1]}},
                                    .n_parts = puna_expert_parts(op)};
    w->into_experts = product.n_parts > 1;
    place_product(w, &product, slots, out);
    w->into_experts = false;
    for (int i = 0; i < product.n_parts; i++)
        out->parts[i].expert_scales = place_vector(w, op->scales[i], first->count);
    AT_LEAST(w->needs.wide, slots * PUNA_ROUND_UP((size_t)product.n_parts * first->rows, 2));
    AT_LEAST(w->needs.choices, choices);
    AT_LEAST(w->needs.spans, choices + first->count);
}

static void place_heads(walk *w, const puna_tensor *weights, size_t tokens, puna_cuda_op *out) {
    const size_t slots = weights->count * PUNA_ROUND_UP(tokens, SLOT_GROUP);
    place_parts(w, &(puna_matmul_op){.parts = {{.weight = weights}}, .n_parts = 1}, out);
    AT_LEAST(w->needs.slots, slots);
    AT_LEAST(w->needs.filled, panel_halves(slots, weights->cols));
}

static puna_cuda_cache place_cache(walk *w, size_t index, puna_cache_layer at) {
    const puna_graph *graph = w->plan->graph;
    puna_cuda_cache cache = puna_cuda_cache_shape(graph, &w->plan->limits, at.group);
    for (size_t i = index; i-- > 0;) {
        const puna_cache_layer *other = puna_op_cache_layer(&graph->ops[i]);
        if (other && other->group == at.group && other->layer == at.layer && w->plan->sites[i] != PUNA_RUNS_ELSEWHERE)
            return w->cuda ? w->cuda->ops[i].cache : cache;
    }
    cache.pages = take(&w->cache, (size_t)w->plan->limits.pages[at.group] * cache.page_bytes);
    return cache;
}

static void place_rope(walk *w, const puna_rope_store_op *op, const puna_cuda_cache *cache, puna_rope_store_op *out) {
    *out = *op;
    out->q_norm = place_norm(w, op->q_norm, (size_t)cache->head_size);
    out->k_norm = place_norm(w, op->k_norm, (size_t)cache->value_size);
    const puna_rope *rope = &op->rope, *last = &w->host_rope;
    if (rope->frequencies != last->frequencies || rope->axes != last->axes || rope->pairs != last->pairs ||
        rope->pairing != last->pairing || rope->magnitude != last->magnitude || rope->first != last->first) {
        w->host_rope = w->rope = *rope;
        w->rope.frequencies = place_vector(w, rope->frequencies, (size_t)rope->pairs);
        w->rope.axes = place_bytes(w, rope->axes, (size_t)rope->pairs);
    }
    out->rope = w->rope;
}

static void place_route(walk *w, const puna_route_op *op, size_t rows, puna_cuda_op *out) {
    place_product(w, &(puna_matmul_op){.parts = {{op->router, op->bias}}, .n_parts = 1}, rows, out);
    AT_LEAST(w->needs.wide, rows * op->router->rows);
    out->route = *op;
    out->route.selection_bias = place_vector(w, op->selection_bias, op->router->rows);
    out->route.expert_scales = place_vector(w, op->expert_scales, op->router->rows);
}

/* For the ops that have vectors, and no matrix. */
static void place_vectors(walk *w, const puna_op *op, puna_cuda_op *out) {
    const size_t in_width = w->plan->graph->shapes[op->in].width, width = w->plan->graph->shapes[op->out].width;
    switch (op->kind) {
    case PUNA_OP_ATTENTION: out->sinks = place_vector(w, op->attention.sinks, (size_t)op->attention.heads); break;
    case PUNA_OP_SPARSE_ATTENTION: out->sinks = place_vector(w, op->sparse.sinks, (size_t)op->sparse.heads); break;
    case PUNA_OP_STREAM_WEIGHTS:
        out->stream_weights = op->stream_weights;
        out->stream_weights.scales = place_vector(w, op->stream_weights.scales, width);
        out->stream_weights.bias = place_vector(w, op->stream_weights.bias, width);
        break;
    case PUNA_OP_COMPRESS:
        out->compress = op->compress;
        out->compress.bias = place_vector(w, op->compress.bias, (size_t)op->compress.stride * (in_width / 2));
        break;
    case PUNA_OP_CONV:
        out->conv = op->conv;
        out->conv.weights = place_vector(w, op->conv.weights, (size_t)op->conv.taps * width);
        out->conv.bias = place_vector(w, op->conv.bias, width);
        break;
    case PUNA_OP_SCAN:
        out->scan = op->scan;
        out->scan.step_bias = place_vector(w, op->scan.step_bias, (size_t)op->scan.heads);
        out->scan.rates = place_vector(w, op->scan.rates, (size_t)op->scan.heads);
        out->scan.skip = place_vector(w, op->scan.skip, (size_t)op->scan.heads);
        break;
    case PUNA_OP_DELTA:
        out->delta = op->delta;
        out->delta.decay_bias =
            place_vector(w, op->delta.decay_bias,
                         (size_t)op->delta.heads * (size_t)(op->delta.decay_by_element ? op->delta.key_size : 1));
        out->delta.rates = place_vector(w, op->delta.rates, (size_t)op->delta.heads);
        break;
    default: break;
    }
}

static void place_op(walk *w, size_t index, puna_cuda_op *out) {
    const puna_op *op = &w->plan->graph->ops[index];
    const size_t rows = most_rows(w->plan, op->in), width = w->plan->graph->shapes[op->in].width;
    out->norm =
        place_norm(w, op->norm, op->kind == PUNA_OP_NORM && op->columns.count ? (size_t)op->columns.count : width);
    if (puna_op_cache_layer(op)) out->cache = place_cache(w, index, *puna_op_cache_layer(op));
    if (op->kind == PUNA_OP_SPARSE_ATTENTION && op->sparse.n_caches == 2)
        out->second_cache = place_cache(w, index, op->sparse.caches[1]);
    switch (op->kind) {
    case PUNA_OP_EMBED:
        if (op->embed.table) out->tokens = place_table(w, op->embed.table);
        if (op->embed.positions) out->positions = place_table(w, op->embed.positions);
        if (op->embed.segments) out->segments = place_table(w, op->embed.segments);
        if (op->embed.table && op->embed.table->type != PUNA_F32)
            w->table = op->embed.table, w->table_matrix = out->tokens.matrix;
        if (!op->embed.ignores_embeddings)
            AT_LEAST(w->needs.wide, (size_t)w->plan->limits.tokens * w->plan->graph->shapes[op->out].width);
        break;
    case PUNA_OP_MATMUL: place_product(w, &op->matmul, rows, out); break;
    case PUNA_OP_HEAD_MATMUL: place_heads(w, op->head_matmul.weights, rows, out); break;
    case PUNA_OP_ROPE_STORE:
        place_rope(w, &op->rope_store, &out->cache, &out->rope_store);
        AT_LEAST(w->needs.wide, (size_t)w->plan->limits.runs * width);
        break;
    case PUNA_OP_ROUTE: place_route(w, &op->route, rows, out); break;
    case PUNA_OP_EXPERTS: place_experts(w, &op->experts, rows, out); break;
    case PUNA_OP_EXPERT_MATMUL: place_expert_matmul(w, &op->expert_matmul, rows, out); break;
    case PUNA_OP_CANDIDATES: AT_LEAST(w->needs.slices, rows * PUNA_CEIL_DIV(width, PUNA_CUDA_SLICE_LOGITS)); break;
    default: place_vectors(w, op, out); break;
    }
}

static puna_cuda_panels take_panels(walk *w, size_t halves) {
    puna_cuda_panels panels = {.halves = take(&w->scratch, halves * sizeof *panels.halves)};
    panels.units = take(&w->scratch, w->needs.slots * sizeof *panels.units);
    return panels;
}

static void place_workspace(walk *w, puna_cuda_workspace *work) {
    work->filled = take_panels(w, w->needs.filled);
    work->produced = take_panels(w, w->needs.produced);
    work->wide = take(&w->scratch, w->needs.wide * sizeof *work->wide);
    work->narrow = take(&w->scratch, w->needs.narrow * sizeof *work->narrow);
    work->partials = take(&w->scratch, PUNA_CUDA_PARTIAL_FLOATS * sizeof *work->partials);
    work->slots = take(&w->scratch, w->needs.choices * sizeof *work->slots);
    work->spans = take(&w->scratch, w->needs.spans * sizeof *work->spans);
    work->slices = take(&w->scratch, w->needs.slices * sizeof *work->slices);
}

/* Resident ops come first, so that their loads are consecutive. */
static void place_ops(walk *w, puna_site site) {
    w->streams = site == PUNA_RUNS_STREAMED;
    for (size_t i = 0; i < w->plan->graph->n_ops; i++) {
        if (w->plan->sites[i] != site) continue;
        puna_cuda_op op = {.first_load = w->cuda ? w->cuda->n_loads : 0};
        w->slot.bytes = 0;
        place_op(w, i, &op);
        AT_LEAST(w->slot_bytes, w->slot.bytes);
        if (!w->cuda) continue;
        op.n_loads = w->cuda->n_loads - op.first_load;
        w->cuda->ops[i] = op;
    }
}

static walk measure(const puna_plan *plan) {
    walk w = {.plan = plan};
    place_ops(&w, PUNA_RUNS_HERE);
    place_ops(&w, PUNA_RUNS_STREAMED);
    take(&w.scratch, plan->scratch_floats * sizeof(float));
    place_workspace(&w, &(puna_cuda_workspace){0});
    take(&w.scratch, puna_cuda_chain_bytes(plan));
    return w;
}

puna_footprint puna_cuda_footprint(const puna_device *device, const puna_plan *plan,
                                   const puna_program_options *options) {
    (void)device;
    const walk w = measure(plan);
    const size_t staging = puna_cuda_uploader_bytes(options->threads, w.cargo.bytes, w.cargo.row_bytes);
    return (puna_footprint){w.weights.bytes, w.cache.bytes, w.scratch.bytes + w.slot_bytes + staging};
}

/* ---- Loading ---- */

static puna_status allocate(puna_cuda *cuda, const walk *sizes, walk *w, puna_error *err) {
    const size_t bytes[] = {sizes->weights.bytes, sizes->cache.bytes, sizes->scratch.bytes, sizes->slot_bytes};
    region *regions[] = {&w->weights, &w->cache, &w->scratch, &w->slot}, all = {0};
    for (size_t i = 0; i < PUNA_COUNT(bytes); i++) take(&all, bytes[i]);
    const cudaError_t error = cudaMalloc((void **)&cuda->memory, all.bytes);
    size_t available = 0, total = 0;
    if (error == cudaErrorMemoryAllocation && cudaMemGetInfo(&available, &total) == cudaSuccess)
        return puna_fail(err, PUNA_ERR_MEMORY,
                         "the model needs %s of GPU memory, but only %s is free now; try a smaller -c or -ngl",
                         puna_size(all.bytes).text, puna_size(available).text);
    PUNA_CUDA_TRY(error);
    PUNA_CUDA_TRY(cudaMemsetAsync(cuda->memory, 0, all.bytes, cuda->queue.stream));
    all = (region){.base = cuda->memory};
    for (size_t i = 0; i < PUNA_COUNT(bytes); i++) regions[i]->base = take(&all, bytes[i]);
    cuda->stream_slot = w->slot.base;
    cuda->slot_bytes = sizes->slot_bytes;
    return PUNA_OK;
}

puna_status puna_cuda_fill_memory(puna_cuda *cuda, const puna_program_options *options, puna_error *err) {
    const walk sizes = measure(cuda->plan);
    walk w = {.plan = cuda->plan, .cuda = cuda};
    PUNA_TRY(allocate(cuda, &sizes, &w, err));
    place_ops(&w, PUNA_RUNS_HERE);
    const size_t n_resident = cuda->n_loads;
    place_ops(&w, PUNA_RUNS_STREAMED);
    /* Repacking waits for this: for zeroed memory, and for the codebooks. */
    PUNA_CUDA_TRY(cudaEventRecord(cuda->slot_vacant, cuda->queue.stream));
    cuda->scratch = take(&w.scratch, cuda->plan->scratch_floats * sizeof(float));
    place_workspace(&w, &cuda->work);
    PUNA_CUDA_TRY(cuda->queue.error);
    PUNA_TRY(puna_cuda_describe_stages(cuda, take(&w.scratch, puna_cuda_chain_bytes(cuda->plan)), err));

    PUNA_TRY(puna_cuda_hold_streamed(cuda, cuda->loads + n_resident, cuda->n_loads - n_resident, err));
    if (cuda->n_loads)
        PUNA_TRY(puna_cuda_uploader_create(cuda->device, options->threads, w.cargo.bytes, w.cargo.row_bytes,
                                           &cuda->uploader, err));
    if (n_resident)
        PUNA_TRY(puna_cuda_upload(cuda->uploader, cuda->loads, n_resident, cuda->slot_vacant, &cuda->queue,
                                  options->reporter, err));
    PUNA_CUDA_TRY(cudaStreamSynchronize(cuda->queue.stream));
    if (n_resident == cuda->n_loads) {
        puna_cuda_uploader_free(cuda->uploader);
        cuda->uploader = NULL;
    }
    return PUNA_OK;
}
