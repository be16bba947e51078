/* A scene's graph, batches and cache. */
#include "backend/check/scene.h"

#include <math.h>
#include <string.h>

#include "backend/cache_rounding.h"

static _Noreturn void out_of_memory(const puna_scene *scene) { longjmp(*scene->out_of_memory, 1); }

void *puna_scene_alloc(puna_scene *scene, size_t count, size_t size) {
    if (!PUNA_RESERVE(scene->allocations, scene->allocation_capacity, scene->n_allocations + 1)) out_of_memory(scene);
    void *memory = puna_calloc(count, size);
    if (!memory) out_of_memory(scene);
    return scene->allocations[scene->n_allocations++] = memory;
}

void puna_scene_free(puna_scene *scene) {
    for (size_t i = 0; i < scene->n_allocations; i++) puna_free(scene->allocations[i]);
    puna_free(scene->allocations);
    puna_graph_free(&scene->graph);
    *scene = (puna_scene){0};
}

/* ---- The graph ---- */

puna_value puna_scene_input(puna_scene *scene, puna_shape shape, puna_fill fill) {
    const puna_value value = puna_graph_add_value(&scene->graph, shape);
    if (!value) out_of_memory(scene);
    scene->values[value].fill = fill;
    return value;
}

puna_value puna_scene_op(puna_scene *scene, puna_op op, puna_shape out) {
    if (out.width) op.out = puna_scene_input(scene, out, PUNA_FILL_NONE);
    if (!puna_graph_add_op(&scene->graph, &op)) out_of_memory(scene);
    const puna_cache_layer *layer = puna_op_cache_layer(&op);
    const bool only_reads = op.kind == PUNA_OP_ATTENTION || op.kind == PUNA_OP_INDEX ||
                            op.kind == PUNA_OP_SPARSE_ATTENTION ||
                            (op.kind == PUNA_OP_ROPE_STORE && op.rope_store.queries_only);
    if (layer && !only_reads) scene->layers[scene->n_layers++].at = *layer;
    return op.out;
}

puna_scene_value *puna_scene_expect(puna_scene *scene, puna_value value, double tolerance) {
    scene->values[value].judge = PUNA_JUDGE_ROWS;
    scene->values[value].tolerance = tolerance;
    return &scene->values[value];
}

/* ---- Steps ---- */

static void widen_limits(puna_limits *limits, const puna_batch *batch) {
    limits->tokens = PUNA_MAX(limits->tokens, batch->n_tokens);
    limits->runs = PUNA_MAX(limits->runs, batch->n_runs);
    limits->outputs = PUNA_MAX(limits->outputs, PUNA_MAX(batch->n_outputs, 1));
    for (int32_t r = 0; r < batch->n_runs; r++)
        limits->context = PUNA_MAX(limits->context, batch->runs[r].cache_index + batch->runs[r].n_tokens);
}

/* Numbers the runs' tokens, and fills the inputs. Outputs are spread evenly, and end with the last token. */
static puna_scene_step *add_step(puna_scene *scene, puna_batch_run *runs, int32_t n_runs, int32_t n_outputs) {
    int32_t n_tokens = 0;
    for (int32_t r = 0; r < n_runs; r++) {
        runs[r].first_token = n_tokens;
        n_tokens += runs[r].n_tokens;
    }
    puna_scene_step *step = &scene->steps[scene->n_steps++];
    step->tokens = puna_scene_alloc(scene, (size_t)n_tokens, sizeof *step->tokens);
    step->positions = puna_scene_alloc(scene, (size_t)n_tokens, sizeof *step->positions);
    step->picks = puna_scene_alloc(scene, (size_t)n_outputs, sizeof *step->picks);
    for (const puna_batch_run *run = runs; run < runs + n_runs; run++)
        for (int32_t i = 0; i < run->n_tokens; i++)
            for (int axis = 0; axis < PUNA_POSITION_AXES; axis++)
                step->positions[run->first_token + i].axis[axis] = run->cache_index + i;
    int32_t *outputs = puna_scene_alloc(scene, (size_t)n_outputs, sizeof *outputs);
    for (int32_t i = 0; i < n_outputs; i++) outputs[i] = (i + 1) * n_tokens / n_outputs - 1;

    step->batch = (puna_batch){.n_tokens = n_tokens,
                               .n_runs = n_runs,
                               .n_outputs = n_outputs,
                               .tokens = step->tokens,
                               .positions = step->positions,
                               .runs = runs,
                               .outputs = outputs,
                               .picks = step->picks};
    widen_limits(&scene->limits, &step->batch);
    for (puna_value v = 1; (size_t)v < scene->graph.n_values; v++)
        if (scene->values[v].fill != PUNA_FILL_NONE)
            step->inputs[v] = puna_scene_rows(scene, puna_value_rows(&scene->graph, v, &step->batch),
                                              scene->graph.shapes[v].width, scene->values[v].fill);
    return step;
}

puna_scene_step *puna_scene_add_step(puna_scene *scene, int32_t n_tokens, int32_t n_outputs) {
    puna_batch_run *run = puna_scene_alloc(scene, 1, sizeof *run);
    run->n_tokens = n_tokens;
    return add_step(scene, run, 1, n_outputs);
}

/* ---- Sequences and their pages ---- */

static int32_t first_page_needed(const puna_cache_group *group, const puna_batch_run *run) {
    return group->window ? PUNA_MAX(run->cache_index - group->window + 1, 0) / PUNA_PAGE_TOKENS : 0;
}

static int32_t pages_spanned(const puna_cache_group *group, const puna_batch_run *run, int decodes) {
    return group->state_floats ? 1 : PUNA_CEIL_DIV(run->cache_index + run->n_tokens + decodes, PUNA_PAGE_TOKENS);
}

static void deal_pages(puna_scene *scene, int group, puna_batch_run *runs, int32_t n_runs, int decodes) {
    const puna_cache_group *shape = &scene->graph.groups[group];
    size_t n_pages = 0;
    for (int32_t r = 0; r < n_runs; r++)
        n_pages += (size_t)(pages_spanned(shape, &runs[r], decodes) - first_page_needed(shape, &runs[r]));
    scene->limits.pages[group] = (int32_t)n_pages + 1;

    int32_t *unused = puna_scene_alloc(scene, n_pages, sizeof *unused);
    for (size_t i = 0; i < n_pages; i++) unused[i] = (int32_t)i;
    for (puna_batch_run *run = runs; run < runs + n_runs; run++) {
        int32_t *table = puna_scene_alloc(scene, (size_t)pages_spanned(shape, run, decodes), sizeof *table);
        for (int32_t i = 0; i < first_page_needed(shape, run); i++) table[i] = -1;
        for (int32_t i = first_page_needed(shape, run); i < pages_spanned(shape, run, decodes); i++) {
            int32_t *drawn = &unused[puna_scene_below(scene, n_pages)];
            table[i] = *drawn;
            *drawn = unused[--n_pages];
        }
        run->pages[group] = table;
    }
}

/* A sequence that has not begun finds NaN in its page. */
static void write_states(puna_scene *scene, puna_scene_layer *layer, const puna_batch_run *runs, int32_t n_runs) {
    for (const puna_batch_run *run = runs; run < runs + n_runs; run++) {
        float *state = (float *)(layer->pages + (size_t)run->pages[layer->at.group][0] * layer->page_bytes);
        for (size_t i = 0; run->cache_index && i < layer->page_bytes / sizeof *state; i++)
            state[i] = scene->positive_states ? 1 + fabsf(puna_scene_normal(scene)) : puna_scene_normal(scene);
    }
}

static void write_history(puna_scene *scene, puna_scene_layer *layer, const puna_batch_run *runs, int32_t n_runs) {
    const puna_cache_group *group = &scene->graph.groups[layer->at.group];
    const size_t width = (size_t)group->kv_heads * (size_t)group->head_size;
    const size_t n_pages = (size_t)scene->limits.pages[layer->at.group];
    layer->key_bytes = puna_row_bytes(scene->limits.key_type, width);
    layer->value_bytes = group->latent ? 0 : puna_row_bytes(scene->limits.value_type, width);
    layer->page_bytes =
        (size_t)puna_page_slots(group) * (layer->key_bytes + layer->value_bytes) + group->state_floats * sizeof(float);
    layer->pages = puna_scene_alloc(scene, n_pages, layer->page_bytes);
    memset(layer->pages, 0xff, n_pages * layer->page_bytes); /* NaN, as an element and as a scale */
    if (group->state_floats) {
        write_states(scene, layer, runs, n_runs);
        return;
    }

    float *row = puna_scene_alloc(scene, 2 * width, sizeof *row);
    for (const puna_batch_run *run = runs; run < runs + n_runs; run++) {
        for (int32_t i = first_page_needed(group, run) * PUNA_PAGE_TOKENS; i < run->cache_index; i++) {
            const size_t page = (size_t)run->pages[layer->at.group][i / PUNA_PAGE_TOKENS];
            const size_t slot = (size_t)puna_slot_of(group, i);
            if (group->stride && (i + 1) % group->stride) continue;
            uint8_t *keys = layer->pages + page * layer->page_bytes;
            uint8_t *values = keys + (size_t)puna_page_slots(group) * layer->key_bytes;
            for (size_t j = 0; j < 2 * width; j++) row[j] = puna_scene_normal(scene);
            puna_round_for_cache(scene->limits.key_type, keys + slot * layer->key_bytes, row, width);
            if (!group->latent)
                puna_round_for_cache(scene->limits.value_type, values + slot * layer->value_bytes, row + width, width);
        }
    }
}

void puna_scene_add_sequences(puna_scene *scene, const puna_scene_run *runs, int32_t n_runs, int decodes) {
    puna_batch_run *first = puna_scene_alloc(scene, (size_t)n_runs, sizeof *first);
    for (int32_t r = 0; r < n_runs; r++)
        first[r] = (puna_batch_run){.n_tokens = runs[r].tokens, .cache_index = runs[r].depth};
    for (int g = 0; g < scene->graph.n_groups; g++) deal_pages(scene, g, first, n_runs, decodes);
    for (int l = 0; l < scene->n_layers; l++) write_history(scene, &scene->layers[l], first, n_runs);
    add_step(scene, first, n_runs, n_runs);

    for (int d = 0; d < decodes; d++) {
        puna_batch_run *next = puna_scene_alloc(scene, (size_t)n_runs, sizeof *next);
        for (int32_t r = 0; r < n_runs; r++) {
            next[r] = first[(r + d) % n_runs];
            next[r].cache_index += next[r].n_tokens + d;
            next[r].n_tokens = 1;
        }
        add_step(scene, next, n_runs, n_runs);
    }
}
