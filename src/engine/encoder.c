#include "engine/encoder.h"

#include <string.h>

#include "cache/cache.h"

/* A CPU takes so many rows that its products are at full speed, and no more: a slice then ends soon, and scratch does
 * not grow with the item. A GPU takes all rows of the layers at once, and keeps them from stage to stage. */
enum { CPU_ROWS = 384, CPU_ROWS_PER_THREAD = 48, GPU_LONE_ROWS = 1024 };

/* ---- The plan ---- */

static int32_t window_rows(const puna_projector *p) {
    return p->window_side * p->spec.merge * p->window_side * p->spec.merge;
}

static puna_limits limits_for(const puna_projector *p, bool is_gpu, int threads, puna_type cache_type) {
    const int32_t window = window_rows(p), on_cpu = PUNA_MAX(CPU_ROWS, CPU_ROWS_PER_THREAD * threads);
    puna_limits limits = {.context = PUNA_MAX(p->max_rows, window), .key_type = cache_type, .value_type = cache_type};
    limits.tokens = is_gpu ? limits.context : PUNA_MIN(PUNA_MAX(on_cpu, window), limits.context);
    limits.outputs = is_gpu ? PUNA_MIN(GPU_LONE_ROWS, limits.tokens) : limits.tokens;
    limits.runs = window ? limits.tokens / window : 1;
    limits.pages[0] = PUNA_MAX(puna_pages_for(limits.context), limits.runs * puna_pages_for(window));
    return limits;
}

/* The pixels, the rows before and after a stage, the queries, and the embeddings. */
static uint64_t host_bytes_for(const puna_projector *p) {
    const uint64_t per_row = p->graph.shapes[p->stages[0].in].width + 3 * (uint64_t)p->hidden;
    const uint64_t per_token = (uint64_t)p->width * (uint64_t)p->parts;
    return (per_row * (uint64_t)p->max_rows + per_token * (uint64_t)p->spec.max_tokens) * sizeof(float);
}

puna_status puna_encoder_plan_make(const puna_projector *projector, const puna_device *device, int threads,
                                   puna_type cache_type, puna_encoder_plan *out, puna_error *err) {
    *out = (puna_encoder_plan){
        .projector = projector, .device = *device, .options.threads = threads, .host_bytes = host_bytes_for(projector)};
    const puna_graph *graph = &projector->graph;
    const puna_limits limits = limits_for(projector, device->is_gpu, threads, cache_type);
    for (size_t i = 0; i < graph->n_ops; i++)
        PUNA_TRY(device->backend->supports(device, graph, &limits, &graph->ops[i], err));
    PUNA_TRY(puna_plan_make(graph, &limits, NULL, &out->plan, err));
    out->footprint = device->backend->footprint(device, &out->plan, &out->options);
    return PUNA_OK;
}

void puna_encoder_plan_free(puna_encoder_plan *plan) {
    puna_plan_free(&plan->plan);
    *plan = (puna_encoder_plan){0};
}

/* ---- The encoder's life ---- */

struct puna_encoder {
    const puna_projector *projector;
    const puna_limits *limits;
    const puna_backend *backend;
    puna_program *program;

    puna_batch batch;
    puna_batch_run *runs;
    puna_token *tokens; /* zeros, as are the next two */
    puna_pick *picks;
    puna_position *no_positions;
    int32_t *counting; /* 0, 1, 2...: the outputs, and the pages */
    int32_t *last_visible;
    bool is_in_step; /* between stages: the last one's results are still in scratch */

    puna_item_rows state;
    float *embeddings;
    const puna_tower_stage *stage;
    size_t n_rows, next_row, next_window; /* of that stage */
    float *results;                       /* the state's spare rows; NULL until the stage starts */
    float *queries;
};

static bool make_batch(puna_encoder *e) {
    const size_t tokens = (size_t)e->limits->tokens, counted = PUNA_MAX(tokens, (size_t)e->limits->pages[0]);
    e->batch.runs = e->runs = puna_calloc((size_t)e->limits->runs, sizeof *e->runs);
    e->batch.tokens = e->tokens = puna_calloc(tokens, sizeof *e->tokens);
    e->batch.picks = e->picks = puna_calloc((size_t)e->limits->outputs, sizeof *e->picks);
    e->batch.outputs = e->counting = puna_malloc(counted, sizeof *e->counting);
    e->batch.last_visible = e->last_visible = puna_malloc(tokens, sizeof *e->last_visible);
    e->no_positions = puna_calloc(tokens, sizeof *e->no_positions);
    for (size_t i = 0; e->counting && i < counted; i++) e->counting[i] = (int32_t)i;
    return e->runs && e->tokens && e->picks && e->counting && e->last_visible && e->no_positions;
}

puna_status puna_encoder_create(const puna_encoder_plan *plan, const puna_reporter *reporter, puna_encoder **out,
                                puna_error *err) {
    *out = NULL;
    puna_encoder *e = puna_malloc(1, sizeof *e);
    if (!e) return puna_fail_memory(err);
    *e = (puna_encoder){.projector = plan->projector, .limits = &plan->plan.limits, .backend = plan->device.backend};
    puna_program_options options = plan->options;
    options.reporter = reporter;
    const puna_status status = make_batch(e)
                                   ? e->backend->create(&plan->device, &plan->plan, &options, &e->program, err)
                                   : puna_fail_memory(err);
    if (status == PUNA_OK)
        *out = e;
    else
        puna_encoder_free(e);
    return status;
}

static puna_status end_step(puna_encoder *e, puna_error *err) {
    const puna_candidates *none;
    e->is_in_step = false;
    return e->backend->finish(e->program, &none, err);
}

void puna_encoder_start(puna_encoder *e, const puna_media_item *item, float *embeddings) {
    if (e->is_in_step) (void)end_step(e, NULL);
    puna_item_rows_begin(&e->state, item);
    puna_free(e->queries);
    e->results = e->queries = NULL;
    e->embeddings = embeddings;
    e->stage = e->projector->stages;
}

void puna_encoder_free(puna_encoder *e) {
    if (!e) return;
    puna_encoder_start(e, NULL, NULL);
    puna_item_rows_free(&e->state);
    e->backend->destroy(e->program);
    puna_free(e->runs);
    puna_free(e->tokens);
    puna_free(e->picks);
    puna_free(e->counting);
    puna_free(e->last_visible);
    puna_free(e->no_positions);
    puna_free(e);
}

/* ---- Batches ---- */

static size_t width_of(const puna_encoder *e, puna_value value) { return e->projector->graph.shapes[value].width; }

static void add_run(puna_encoder *e, puna_batch_run run, int32_t last_visible) {
    run.first_token = e->batch.n_tokens;
    e->runs[e->batch.n_runs++] = run;
    for (int32_t i = 0; i < run.n_tokens; i++) e->last_visible[e->batch.n_tokens++] = last_visible;
}

/* Each is a sequence of its own, whose pages are free again after the slice. */
static void add_windows(puna_encoder *e) {
    const int32_t pages = puna_pages_for(window_rows(e->projector));
    for (int32_t start = (int32_t)e->next_row; (size_t)start < e->n_rows && e->batch.n_runs < e->limits->runs;) {
        const int32_t count = e->state.window_ends[e->next_window++] - start;
        add_run(e, (puna_batch_run){.n_tokens = count, .pages = {e->counting + e->batch.n_runs * pages}}, count - 1);
        start += count;
    }
}

static void plan_slice(puna_encoder *e) {
    const puna_reach reach = e->stage->reach;
    const bool has_output_rows = e->projector->graph.shapes[e->stage->in].rows == PUNA_ROWS_OUTPUTS;
    e->batch.n_tokens = e->batch.n_runs = 0;
    e->batch.positions = reach && e->state.positions ? e->state.positions + e->next_row : e->no_positions;
    if (reach == PUNA_REACH_WINDOW) {
        add_windows(e);
    } else {
        const size_t left = e->n_rows - e->next_row;
        const size_t slices = PUNA_CEIL_DIV(left, (size_t)(has_output_rows ? e->limits->outputs : e->limits->tokens));
        const puna_batch_run run = {.n_tokens = (int32_t)PUNA_CEIL_DIV(left, slices),
                                    .cache_index = reach ? (int32_t)e->next_row : 0,
                                    .pages = {e->counting}};
        add_run(e, run, reach ? (int32_t)e->n_rows - 1 : run.n_tokens - 1);
    }
    e->batch.n_outputs = has_output_rows ? e->batch.n_tokens : 0;
}

double puna_multiplications(const puna_op *ops, size_t count) {
    double sum = 0;
    for (const puna_op *op = ops; op < ops + count; op++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        const int n_tensors = op->kind == PUNA_OP_EMBED ? 0 : puna_op_tensors(op, tensors);
        for (int i = 0; i < n_tensors; i++)
            sum += (double)(tensors[i]->rows * tensors[i]->cols) * (op->kind == PUNA_OP_EXPERTS ? op->experts.used : 1);
    }
    return sum;
}

static double slice_cost(const puna_encoder *e) {
    const puna_tower_stage *stage = e->stage;
    const double attending = stage->queries_in ? 2.0 * (double)(e->n_rows * width_of(e, stage->queries_in)) : 0;
    return (attending + puna_multiplications(e->projector->graph.ops + stage->first_op, stage->n_ops)) *
           e->batch.n_tokens;
}

/* ---- Stages ---- */

static puna_status start_stage(puna_encoder *e, puna_error *err) {
    const puna_tower_stage *stage = e->stage;
    if (stage->arrange && !stage->arrange(e->projector, &e->state)) return puna_fail_memory(err);
    if (!e->is_in_step) e->n_rows = e->state.n_floats / width_of(e, stage->in);
    const size_t needed = stage->is_result ? (size_t)puna_media_item_tokens(e->state.item) : 1;
    if (e->n_rows < needed || (stage->reach && e->n_rows > (size_t)e->limits->context))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "an image or sound was prepared for another model");
    e->next_row = e->next_window = 0;
    e->results = puna_item_rows_spare(&e->state, e->n_rows * width_of(e, stage->out));
    if (stage->queries_out && !e->queries)
        e->queries = puna_malloc(e->n_rows, width_of(e, stage->queries_out) * sizeof *e->queries);
    return e->results && (e->queries || !stage->queries_out) ? PUNA_OK : puna_fail_memory(err);
}

static void end_stage(puna_encoder *e) {
    const puna_tower_stage *stage = e->stage++;
    const size_t width = width_of(e, stage->out), tokens = (size_t)puna_media_item_tokens(e->state.item);
    for (size_t i = 0; stage->is_result && i < tokens; i++) {
        const size_t token = e->state.order ? (size_t)e->state.order[i] : i;
        memcpy(e->embeddings + ((size_t)stage->part * tokens + token) * width, e->results + i * width,
               width * sizeof(float));
    }
    if (!stage->is_result && !e->is_in_step) puna_item_rows_advance(&e->state, e->n_rows * width);
    e->results = NULL;
}

static bool is_done(const puna_encoder *e) { return e->stage == e->projector->stages + e->projector->n_stages; }

/* Whether the next stage has the same batch, and finds its inputs in scratch. */
static bool may_stay_in_step(const puna_encoder *e) {
    const puna_tower_stage *next = e->stage + 1;
    return (size_t)e->batch.n_tokens == e->n_rows && !e->stage->is_result && next->in == e->stage->out &&
           next->reach == e->stage->reach;
}

static puna_status write_rows(puna_encoder *e, puna_value value, const float *rows, puna_error *err) {
    return value ? e->backend->write(e->program, value, rows + e->next_row * width_of(e, value), err) : PUNA_OK;
}

static puna_status read_rows(puna_encoder *e, puna_value value, size_t count, float *rows, puna_error *err) {
    return value ? e->backend->read(e->program, value, 0, count, rows + e->next_row * width_of(e, value), err)
                 : PUNA_OK;
}

static puna_status run_slice(puna_encoder *e, puna_error *err) {
    const puna_tower_stage *stage = e->stage;
    if (!e->is_in_step) {
        plan_slice(e);
        PUNA_TRY(e->backend->begin(e->program, &e->batch, err));
        PUNA_TRY(write_rows(e, stage->in, e->state.rows, err));
        PUNA_TRY(write_rows(e, stage->queries_in, e->queries, err));
    }
    e->is_in_step = false; /* as a failure leaves it */
    PUNA_TRY(e->backend->run(e->program, stage->first_op, stage->n_ops, err));
    const size_t count = (size_t)e->batch.n_tokens;
    if (may_stay_in_step(e)) {
        PUNA_TRY(read_rows(e, stage->out, 1, e->results, err)); /* only to wait for the device */
        e->is_in_step = true;
    } else {
        PUNA_TRY(read_rows(e, stage->out, count, e->results, err));
        PUNA_TRY(read_rows(e, stage->queries_out, count, e->queries, err));
        PUNA_TRY(end_step(e, err));
    }
    e->next_row += count;
    return PUNA_OK;
}

puna_status puna_encoder_work(puna_encoder *e, double budget, bool *done, puna_error *err) {
    for (double spent = 0, last = 0; !is_done(e) && spent + last <= budget; spent += last) {
        if (!e->results) PUNA_TRY(start_stage(e, err));
        PUNA_TRY(run_slice(e, err));
        last = slice_cost(e);
        if (e->next_row == e->n_rows) end_stage(e);
    }
    *done = is_done(e);
    return PUNA_OK;
}
