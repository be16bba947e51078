#include "engine/executor.h"

#include <string.h>

#include "engine/ram_tier.h"
#include "split/split.h"

/* Batches from which streaming weights beats using them on the CPU. A token uses few of the experts that stream. */
enum { STREAM_TOKENS = 32, STREAM_TOKENS_WITH_EXPERTS = 128 };

enum { MAX_OP_INPUTS = 3 };

/* Consecutive ops on one side, after fetching some values from the other. */
typedef struct {
    puna_side side;
    size_t first_op, n_ops;
    const puna_value *imports;
    size_t n_imports;
} segment;

typedef struct {
    segment *segments;
    size_t n_segments;
    puna_value *imports;
} route;

struct puna_executor {
    const puna_layout *layout;
    const puna_graph *graph;
    const puna_backend *backends[PUNA_SIDES];
    puna_program *programs[PUNA_SIDES]; /* NULL on an unused side */
    route resident, streaming;
    int32_t stream_tokens;
    puna_value result; /* the logits, or else the hidden states */
    puna_side hidden_side, logits_side, candidates_side;
    float *transit;
    puna_watcher watcher;
    puna_ram_tier ram;

    bool begun[PUNA_SIDES];
    puna_error failure; /* the first since the last `finish` */
};

static puna_side other_side(puna_side side) { return side == PUNA_SIDE_GPU ? PUNA_SIDE_HOST : PUNA_SIDE_GPU; }

static puna_side side_of(const puna_layout *layout, size_t op, bool streaming) {
    if (!puna_layout_uses(layout, PUNA_SIDE_GPU)) return PUNA_SIDE_HOST;
    const puna_site site = layout->plans[PUNA_SIDE_GPU].sites[op];
    return site == PUNA_RUNS_HERE || (streaming && site == PUNA_RUNS_STREAMED) ? PUNA_SIDE_GPU : PUNA_SIDE_HOST;
}

/* `present` is scratch: by value, which sides have it. */
static void trace_route(const puna_layout *layout, const puna_graph *graph, bool streaming, bool (*present)[PUNA_SIDES],
                        route *r) {
    puna_value *next_import = r->imports;
    segment *current = NULL;
    for (size_t i = 0; i < graph->n_ops; i++) {
        const puna_op *op = &graph->ops[i];
        const puna_side side = side_of(layout, i, streaming);
        if (!current || current->side != side) {
            current = &r->segments[r->n_segments++];
            *current = (segment){.side = side, .first_op = i, .imports = next_import};
        }
        current->n_ops++;
        const puna_value inputs[MAX_OP_INPUTS] = {op->in, op->residual, op->routes};
        for (int k = 0; k < MAX_OP_INPUTS; k++) {
            if (!inputs[k] || inputs[k] == graph->adapter_scales || present[inputs[k]][side]) continue;
            present[inputs[k]][side] = true;
            *next_import++ = inputs[k];
            current->n_imports++;
        }
        present[op->out][side] = true;
    }
}

static bool make_route(const puna_layout *layout, const puna_graph *graph, bool streaming, route *r) {
    bool(*present)[PUNA_SIDES] = puna_calloc(graph->n_values, sizeof *present);
    r->segments = puna_malloc(graph->n_ops, sizeof *r->segments);
    r->imports = puna_malloc(graph->n_values, sizeof *r->imports);
    const bool ok = present && r->segments && r->imports;
    if (ok) trace_route(layout, graph, streaming, present, r);
    puna_free(present);
    return ok;
}

static size_t largest_import(const route *r, const puna_graph *graph, const puna_limits *limits) {
    const puna_batch largest_batch = {.n_tokens = limits->tokens, .n_outputs = limits->outputs};
    size_t floats = 0;
    for (const segment *s = r->segments; s < r->segments + r->n_segments; s++)
        for (const puna_value *v = s->imports; v < s->imports + s->n_imports; v++)
            floats = PUNA_MAX(floats, graph->shapes[*v].width * puna_value_rows(graph, *v, &largest_batch));
    return floats;
}

static bool make_routes(puna_executor *exec, const puna_layout *layout) {
    const puna_graph *graph = exec->graph;
    exec->result = graph->logits ? graph->logits : graph->hidden;
    exec->stream_tokens = STREAM_TOKENS;
    for (size_t i = 0; i < graph->n_ops; i++) {
        const puna_op *op = &graph->ops[i];
        if (op->kind == PUNA_OP_EXPERTS) exec->stream_tokens = STREAM_TOKENS_WITH_EXPERTS;
        if (op->kind == PUNA_OP_CANDIDATES) exec->candidates_side = side_of(layout, i, false);
        if (op->out == graph->hidden) exec->hidden_side = side_of(layout, i, false);
        if (op->out == exec->result) exec->logits_side = side_of(layout, i, false);
    }
    if (!make_route(layout, graph, false, &exec->resident) || !make_route(layout, graph, true, &exec->streaming))
        return false;
    const size_t resident = largest_import(&exec->resident, graph, &layout->limits);
    const size_t streaming = largest_import(&exec->streaming, graph, &layout->limits);
    const size_t scales = graph->shapes[graph->adapter_scales].width * (size_t)layout->limits.tokens;
    exec->transit = puna_malloc(PUNA_MAX(PUNA_MAX(resident, streaming), scales), sizeof *exec->transit);
    return exec->transit != NULL;
}

static puna_status load(puna_executor *exec, const puna_layout *layout, const puna_reporter *reporter,
                        puna_error *err) {
    exec->graph = layout->graph;
    exec->layout = layout;
    if (!make_routes(exec, layout)) return puna_fail_memory(err);
    if (!puna_ram_tier_init(&exec->ram, layout->graph, &layout->limits, layout->ram_pages))
        return puna_fail(err, PUNA_ERR_MEMORY, "the system grants no address space for the cache; lower --cache-ram");
    const puna_program_options options = {.threads = layout->settings.threads,
                                          .batch_threads = layout->batch_threads,
                                          .reporter = reporter,
                                          .keep_mapped = layout->fit.keep_mapped};
    for (puna_side side = 0; side < PUNA_SIDES; side++) {
        if (!puna_layout_uses(layout, side)) continue;
        if (layout->split) {
            exec->backends[side] = &layout->split->backend;
            exec->programs[side] = (puna_program *)layout->split;
            PUNA_TRY(puna_split_load(layout->split, &layout->limits, reporter, err));
            continue;
        }
        exec->backends[side] = layout->devices[side].backend;
        PUNA_TRY(exec->backends[side]->create(&layout->devices[side], &layout->plans[side], &options,
                                              &exec->programs[side], err));
    }
    return PUNA_OK;
}

puna_status puna_executor_create(const puna_layout *layout, const puna_reporter *reporter, puna_executor **out,
                                 puna_error *err) {
    *out = puna_calloc(1, sizeof **out);
    if (!*out) return puna_fail_memory(err);
    const puna_status status = load(*out, layout, reporter, err);
    if (status != PUNA_OK) {
        puna_executor_free(*out);
        *out = NULL;
    }
    return status;
}

void puna_executor_free(puna_executor *exec) {
    if (!exec) return;
    const puna_candidates *unused;
    puna_executor_finish(exec, &unused, NULL);
    for (int side = 0; side < PUNA_SIDES; side++)
        if (exec->programs[side]) exec->backends[side]->destroy(exec->programs[side]);
    puna_free(exec->resident.segments);
    puna_free(exec->resident.imports);
    puna_free(exec->streaming.segments);
    puna_free(exec->streaming.imports);
    puna_free(exec->transit);
    puna_ram_tier_free(&exec->ram);
    puna_free(exec);
}

bool puna_executor_is_asynchronous(const puna_executor *exec) { return !exec->programs[PUNA_SIDE_HOST]; }

static bool has_failed(const puna_executor *exec) { return exec->failure.status != PUNA_OK; }

/* Where the next call to a back end should put its error. */
static puna_error *first_failure(puna_executor *exec) { return has_failed(exec) ? NULL : &exec->failure; }

/* A program that fails has ended its step. */
static bool succeeded(puna_executor *exec, puna_side side, puna_status status) {
    if (status != PUNA_OK) exec->begun[side] = false;
    return status == PUNA_OK;
}

static void move_layers(puna_executor *exec, puna_side side, int group, int32_t page, uint8_t *bytes, bool is_inward) {
    const puna_backend *backend = exec->backends[side];
    puna_program *program = exec->programs[side];
    const puna_cache_group *shape = &exec->graph->groups[group];
    const size_t layer_bytes = puna_canonical_page_bytes(shape, &exec->layout->limits) / (size_t)shape->layers;
    for (puna_cache_layer at = {group, 0}; at.layer < shape->layers; at.layer++, bytes += layer_bytes) {
        if (!puna_plan_holds(&exec->layout->plans[side], at)) continue;
        if (is_inward)
            backend->import_page(program, at, page, bytes, first_failure(exec));
        else
            backend->export_page(program, at, page, bytes, first_failure(exec));
    }
}

bool puna_executor_move_page(puna_executor *exec, int group, int32_t page, uint8_t *bytes, bool is_inward) {
    uint8_t *in_ram = puna_ram_tier_page(&exec->ram, group, page);
    for (puna_side side = 0; side < PUNA_SIDES; side++) {
        if (!exec->programs[side]) continue;
        if (!in_ram)
            move_layers(exec, side, group, page, bytes, is_inward);
        else if (exec->backends[side]->await_pages)
            exec->backends[side]->await_pages(exec->programs[side], first_failure(exec));
    }
    if (in_ram) memcpy(is_inward ? in_ram : bytes, is_inward ? bytes : in_ram, exec->ram.groups[group].page_bytes);
    return !has_failed(exec);
}

void puna_executor_copy_page(void *executor, int group, int32_t from, int32_t to) {
    puna_executor *exec = executor;
    uint8_t *in_ram = puna_ram_tier_page(&exec->ram, group, PUNA_MAX(from, to));
    if (puna_ram_tier_page(&exec->ram, group, PUNA_MIN(from, to))) {
        puna_executor_move_page(exec, group, PUNA_MIN(from, to), in_ram, from > to);
        return;
    }
    for (puna_side side = 0; side < PUNA_SIDES; side++) {
        const puna_backend *backend = exec->backends[side];
        puna_program *program = exec->programs[side];
        if (!program) continue;
        if (in_ram && backend->pin_page) backend->pin_page(program, in_ram, exec->ram.groups[group].page_bytes);
        if (in_ram)
            move_layers(exec, side, group, PUNA_MIN(from, to), in_ram, from > to);
        else
            backend->copy_page(program, group, from, to, first_failure(exec));
    }
}

static bool import_value(puna_executor *exec, puna_side to, puna_value value, const puna_batch *batch) {
    const puna_side from = other_side(to);
    const size_t rows = puna_value_rows(exec->graph, value, batch);
    if (rows == 0) return true;
    return succeeded(exec, from,
                     exec->backends[from]->read(exec->programs[from], value, 0, rows, exec->transit, &exec->failure)) &&
           succeeded(exec, to, exec->backends[to]->write(exec->programs[to], value, exec->transit, &exec->failure));
}

static bool run_segment(puna_executor *exec, const segment *s, const puna_batch *batch) {
    for (size_t i = 0; i < s->n_imports; i++)
        if (!import_value(exec, s->side, s->imports[i], batch)) return false;
    const puna_backend *backend = exec->backends[s->side];
    puna_program *program = exec->programs[s->side];
    const size_t at_once = exec->watcher.see ? 1 : s->n_ops;
    for (size_t op = s->first_op; op < s->first_op + s->n_ops; op += at_once) {
        if (exec->watcher.see) exec->watcher.see(exec->watcher.user, &exec->graph->ops[op], batch, backend, program);
        if (!succeeded(exec, s->side, backend->run(program, op, at_once, &exec->failure))) return false;
    }
    return true;
}

void puna_executor_watch(puna_executor *exec, puna_watcher watcher) { exec->watcher = watcher; }

static void write_adapter_scales(puna_executor *exec, const puna_batch *batch) {
    puna_graph_adapter_scales(exec->graph, batch, exec->transit);
    for (puna_side side = 0; side < PUNA_SIDES && !has_failed(exec); side++)
        if (exec->programs[side])
            succeeded(exec, side,
                      exec->backends[side]->write(exec->programs[side], exec->graph->adapter_scales, exec->transit,
                                                  &exec->failure));
}

void puna_executor_launch(puna_executor *exec, const puna_batch *batch) {
    for (int side = 0; side < PUNA_SIDES && !has_failed(exec); side++)
        exec->begun[side] =
            exec->programs[side] && exec->backends[side]->begin(exec->programs[side], batch, &exec->failure) == PUNA_OK;
    if (exec->graph->adapter_scales) write_adapter_scales(exec, batch);
    if (has_failed(exec)) return;
    const route *r = batch->n_tokens >= exec->stream_tokens ? &exec->streaming : &exec->resident;
    for (size_t i = 0; i < r->n_segments; i++)
        if (!run_segment(exec, &r->segments[i], batch)) return;
}

puna_status puna_executor_finish(puna_executor *exec, const puna_candidates **picked, puna_error *err) {
    *picked = NULL;
    for (puna_side side = 0; side < PUNA_SIDES; side++) {
        const puna_candidates *found = NULL;
        if (exec->begun[side]) exec->backends[side]->finish(exec->programs[side], &found, first_failure(exec));
        if (side == exec->candidates_side) *picked = found;
        exec->begun[side] = false;
    }
    const puna_status status = exec->failure.status;
    if (status != PUNA_OK && err) *err = exec->failure;
    exec->failure.status = PUNA_OK;
    return status;
}

puna_status puna_executor_read_logits(puna_executor *exec, int32_t first_output, int32_t count, float *rows,
                                      puna_error *err) {
    return exec->backends[exec->logits_side]->read(exec->programs[exec->logits_side], exec->result,
                                                   (size_t)first_output, (size_t)count, rows, err);
}

puna_status puna_executor_read_hidden(puna_executor *exec, int32_t count, float *rows, puna_error *err) {
    const puna_side side = exec->hidden_side;
    return exec->backends[side]->read(exec->programs[side], exec->graph->hidden, 0, (size_t)count, rows, err);
}

puna_status puna_executor_view_logits(puna_executor *exec, int32_t output, float *spare, float **row, puna_error *err) {
    const puna_backend *backend = exec->backends[exec->logits_side];
    *row = spare;
    if (!backend->row_in_place) return puna_executor_read_logits(exec, output, 1, spare, err);
    *row = backend->row_in_place(exec->programs[exec->logits_side], exec->result, (size_t)output);
    return PUNA_OK;
}
