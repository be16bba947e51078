/* Drives a back end through a scene. */
#include <string.h>

#include "backend/check/outcome.h"

typedef struct {
    const puna_scene *scene;
    const puna_backend *backend;
    puna_program *program;
    puna_outcome *outcome;
    puna_error *err;
} player;

puna_status puna_scene_supported(const puna_scene *scene, const puna_device *device, puna_error *err) {
    for (size_t i = 0; i < scene->graph.n_ops; i++)
        PUNA_TRY(device->backend->supports(device, &scene->graph, &scene->limits, &scene->graph.ops[i], err));
    return PUNA_OK;
}

/* All ones is NaN, so whatever a back end leaves unwritten fails. */
static void *poisoned(puna_scene *scene, size_t count, size_t size) {
    return memset(puna_scene_alloc(scene, count, size), 0xff, count * size);
}

static void allocate_outcome(puna_scene *scene, puna_outcome *out) {
    const puna_graph *graph = &scene->graph;
    *out = (puna_outcome){0};
    for (int s = 0; s < scene->n_steps; s++) {
        const puna_batch *batch = &scene->steps[s].batch;
        for (puna_value v = 1; (size_t)v < graph->n_values; v++)
            if (scene->values[v].judge != PUNA_JUDGE_NONE)
                out->values[s][v] =
                    poisoned(scene, puna_value_rows(graph, v, batch) * graph->shapes[v].width, sizeof(float));
        if (graph->logits) out->picked[s] = poisoned(scene, (size_t)batch->n_outputs, sizeof(puna_candidates));
    }
    for (int l = 0; l < scene->n_layers; l++) {
        const puna_scene_layer *layer = &scene->layers[l];
        out->pages[l] = poisoned(scene, (size_t)scene->limits.pages[layer->at.group], layer->page_bytes);
    }
}

static puna_status move_pages(const player *p, bool inwards) {
    for (int l = 0; l < p->scene->n_layers; l++) {
        const puna_scene_layer *layer = &p->scene->layers[l];
        for (int32_t page = 0; page < p->scene->limits.pages[layer->at.group]; page++) {
            const size_t at = (size_t)page * layer->page_bytes;
            PUNA_TRY(inwards ? p->backend->import_page(p->program, layer->at, page, layer->pages + at, p->err)
                             : p->backend->export_page(p->program, layer->at, page, p->outcome->pages[l] + at, p->err));
        }
    }
    return PUNA_OK;
}

/* Reading half of the rows before `finish` and half after tries both, and rows other than the first. */
static puna_status read_half(const player *p, int s, bool second) {
    const puna_graph *graph = &p->scene->graph;
    for (puna_value v = 1; (size_t)v < graph->n_values; v++) {
        float *into = p->outcome->values[s][v];
        const size_t rows = puna_value_rows(graph, v, &p->scene->steps[s].batch);
        const size_t first = second ? rows / 2 : 0, count = second ? rows - first : rows / 2;
        if (into && count)
            PUNA_TRY(p->backend->read(p->program, v, first, count, into + first * graph->shapes[v].width, p->err));
    }
    return PUNA_OK;
}

static puna_status play_step(const player *p, int s) {
    const puna_graph *graph = &p->scene->graph;
    const puna_scene_step *step = &p->scene->steps[s];
    for (int g = 0; g < graph->n_groups && step->copy_from != step->copy_to; g++)
        PUNA_TRY(p->backend->copy_page(p->program, g, step->copy_from, step->copy_to, p->err));

    PUNA_TRY(p->backend->begin(p->program, &step->batch, p->err));
    for (puna_value v = 1; (size_t)v < graph->n_values; v++)
        if (step->inputs[v] && puna_value_rows(graph, v, &step->batch))
            PUNA_TRY(p->backend->write(p->program, v, step->inputs[v], p->err));
    const size_t at_once = p->scene->op_by_op ? 1 : graph->n_ops;
    for (size_t op = 0; op < graph->n_ops; op += at_once) PUNA_TRY(p->backend->run(p->program, op, at_once, p->err));
    PUNA_TRY(read_half(p, s, false));

    const puna_candidates *picked = NULL;
    PUNA_TRY(p->backend->finish(p->program, &picked, p->err));
    if (picked && p->outcome->picked[s])
        memcpy(p->outcome->picked[s], picked, (size_t)step->batch.n_outputs * sizeof *picked);
    return read_half(p, s, true);
}

static puna_status play_steps(const player *p) {
    PUNA_TRY(move_pages(p, true));
    for (int s = 0; s < p->scene->n_steps; s++) {
        const puna_status status = play_step(p, s);
        if (status == PUNA_OK) continue;
        puna_error_prefix(p->err, "step %d (%d tokens)", s, p->scene->steps[s].batch.n_tokens);
        return status;
    }
    return move_pages(p, false);
}

puna_status puna_scene_play(puna_scene *scene, const puna_device *device, int threads, puna_outcome *out,
                            puna_error *err) {
    allocate_outcome(scene, out);
    puna_site *sites = puna_scene_alloc(scene, scene->graph.n_ops, sizeof *sites);
    for (size_t i = 0; i < scene->graph.n_ops; i++) {
        const puna_op_kind kind = scene->graph.ops[i].kind;
        const bool streams = scene->streamed && device->is_gpu && (kind == PUNA_OP_MATMUL || kind == PUNA_OP_EXPERTS);
        sites[i] = streams ? PUNA_RUNS_STREAMED : PUNA_RUNS_HERE;
    }
    puna_plan plan;
    PUNA_TRY(puna_plan_make(&scene->graph, &scene->limits, sites, &plan, err));

    const puna_program_options options = {.threads = threads, .keep_mapped = scene->keep_mapped};
    player p = {.scene = scene, .backend = device->backend, .outcome = out, .err = err};
    puna_status status = p.backend->create(device, &plan, &options, &p.program, err);
    if (status == PUNA_OK) {
        status = play_steps(&p);
        p.backend->destroy(p.program);
    }
    puna_plan_free(&plan);
    return status;
}
