/* The memory of a reference program, and the back-end interface over it. */
#include <string.h>

#include "backend/ref/ref.h"
#include "base/system.h"

static puna_ref *ref_of(puna_program *program) { return (puna_ref *)program; }

/* ---- Sizes ---- */

static size_t slot_bytes(const puna_plan *plan, int group, puna_ref_side side) {
    const puna_cache_group *g = &plan->graph->groups[group];
    if (g->latent && side == PUNA_REF_VALUES) return 0;
    const puna_type type = side == PUNA_REF_KEYS ? plan->limits.key_type : plan->limits.value_type;
    return puna_row_bytes(type, (size_t)g->kv_heads * (size_t)g->head_size);
}

static size_t page_bytes(const puna_plan *plan, int group) {
    const size_t state_floats = plan->graph->groups[group].state_floats;
    if (state_floats) return state_floats * sizeof(float);
    return (size_t)puna_page_slots(&plan->graph->groups[group]) *
           (slot_bytes(plan, group, PUNA_REF_KEYS) + slot_bytes(plan, group, PUNA_REF_VALUES));
}

static size_t layer_bytes(const puna_plan *plan, int group) {
    return page_bytes(plan, group) * (size_t)PUNA_MAX(plan->limits.pages[group], 1);
}

static size_t largest_value(const puna_plan *plan) {
    size_t floats = 0;
    for (size_t v = 1; v < plan->graph->n_values; v++) {
        const puna_shape shape = plan->graph->shapes[v];
        const int32_t rows = shape.rows == PUNA_ROWS_TOKENS ? plan->limits.tokens : plan->limits.outputs;
        floats = PUNA_MAX(floats, (size_t)rows * shape.width);
    }
    return floats;
}

static size_t longest_row(const puna_graph *graph) {
    size_t floats = PUNA_MAX_EXPERTS;
    for (size_t v = 1; v < graph->n_values; v++) floats = PUNA_MAX(floats, graph->shapes[v].width);
    for (size_t i = 0; i < graph->n_ops; i++)
        if (graph->ops[i].kind == PUNA_OP_EXPERTS) floats = PUNA_MAX(floats, graph->ops[i].experts.down->cols);
    return floats;
}

static size_t scratch_bytes(const puna_plan *plan) {
    return (plan->scratch_floats + 2 * largest_value(plan) + 3 * longest_row(plan->graph) +
            (size_t)plan->limits.context) *
           sizeof(float);
}

/* Counts a tied matrix twice, and a mapped one too: an upper bound. */
static puna_footprint ref_footprint(const puna_device *device, const puna_plan *plan,
                                    const puna_program_options *options) {
    (void)device, (void)options;
    puna_footprint footprint = {.scratch = scratch_bytes(plan)};
    for (size_t i = 0; i < plan->graph->n_ops; i++) {
        const puna_op *op = &plan->graph->ops[i];
        if (plan->sites[i] == PUNA_RUNS_ELSEWHERE) continue;
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        const int n_tensors = puna_op_tensors(op, tensors);
        for (int t = 0; t < n_tensors; t++) footprint.weights += puna_tensor_bytes(tensors[t]);
    }
    for (int g = 0; g < plan->graph->n_groups; g++)
        for (puna_cache_layer at = {g, 0}; at.layer < plan->graph->groups[g].layers; at.layer++)
            if (puna_plan_holds(plan, at)) footprint.cache += layer_bytes(plan, g);
    return footprint;
}

/* ---- Weights and pages ---- */

static const uint8_t *weight_bytes(const puna_ref *ref, const puna_tensor *tensor) {
    for (size_t i = 0; i < ref->n_weights; i++)
        if (ref->weights[i].tensor == tensor) return ref->weights[i].bytes;
    return NULL;
}

puna_ref_matrix puna_ref_matrix_of(const puna_ref *ref, const puna_tensor *tensor, size_t index) {
    const size_t row_bytes = puna_row_bytes(tensor->type, tensor->cols);
    return (puna_ref_matrix){.bytes = weight_bytes(ref, tensor) + index * tensor->rows * row_bytes,
                             .type = puna_type_of(tensor->type),
                             .rows = tensor->rows,
                             .cols = tensor->cols,
                             .row_bytes = row_bytes};
}

static puna_status hold_tensor(puna_ref *ref, const puna_tensor *tensor, puna_error *err) {
    if (weight_bytes(ref, tensor)) return PUNA_OK;
    puna_ref_weights *held = &ref->weights[ref->n_weights++];
    *held = (puna_ref_weights){.tensor = tensor, .bytes = tensor->mapped_gap ? NULL : tensor->mapped};
    if (held->bytes) return PUNA_OK;
    held->bytes = held->copy = puna_malloc(puna_tensor_bytes(tensor), 1);
    if (!held->copy) return puna_fail_memory(err);
    const puna_slice all = {.rows = tensor->rows * tensor->count, .cols = tensor->cols};
    return tensor->read(tensor, all, held->copy, err);
}

static puna_status hold_op(puna_ref *ref, const puna_op *op, puna_error *err) {
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    const int n_tensors = puna_op_tensors(op, tensors);
    for (int t = 0; t < n_tensors; t++) PUNA_TRY(hold_tensor(ref, tensors[t], err));

    const puna_cache_layer *at = puna_op_cache_layer(op);
    if (!at) return PUNA_OK;
    uint8_t **pages = &ref->layers[at->group][at->layer];
    if (!*pages) *pages = puna_pages_alloc(layer_bytes(ref->plan, at->group), false);
    return *pages ? PUNA_OK : puna_fail_memory(err);
}

static uint8_t *page_at(const puna_ref *ref, puna_cache_layer layer, int32_t page) {
    return ref->layers[layer.group][layer.layer] + (size_t)page * page_bytes(ref->plan, layer.group);
}

uint8_t *puna_ref_slot(const puna_ref *ref, puna_cache_layer layer, const puna_batch_run *run, int32_t cache_index,
                       puna_ref_side side) {
    uint8_t *slots = page_at(ref, layer, run->pages[layer.group][cache_index / PUNA_PAGE_TOKENS]);
    if (side == PUNA_REF_VALUES) slots += PUNA_PAGE_TOKENS * slot_bytes(ref->plan, layer.group, PUNA_REF_KEYS);
    return slots + (size_t)puna_slot_of(&ref->plan->graph->groups[layer.group], cache_index) *
                       slot_bytes(ref->plan, layer.group, side);
}

float *puna_ref_state(const puna_ref *ref, puna_cache_layer layer, const puna_batch_run *run) {
    return (float *)page_at(ref, layer, run->pages[layer.group][0]);
}

static puna_status ref_copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err) {
    (void)err;
    const puna_ref *ref = ref_of(program);
    for (puna_cache_layer at = {group, 0}; at.layer < ref->plan->graph->groups[group].layers; at.layer++)
        if (ref->layers[group][at.layer])
            memmove(page_at(ref, at, to), page_at(ref, at, from), page_bytes(ref->plan, group));
    return PUNA_OK;
}

static puna_status ref_export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                   puna_error *err) {
    (void)err;
    const puna_ref *ref = ref_of(program);
    memcpy(bytes, page_at(ref, layer, page), page_bytes(ref->plan, layer.group));
    return PUNA_OK;
}

static puna_status ref_import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                                   puna_error *err) {
    (void)err;
    const puna_ref *ref = ref_of(program);
    memcpy(page_at(ref, layer, page), bytes, page_bytes(ref->plan, layer.group));
    return PUNA_OK;
}

/* ---- Programs ---- */

static void ref_destroy(puna_program *program) {
    puna_ref *ref = ref_of(program);
    if (!ref) return;
    const puna_graph *graph = ref->plan->graph;
    for (int g = 0; g < graph->n_groups; g++) {
        for (int layer = 0; ref->layers[g] && layer < graph->groups[g].layers; layer++)
            if (ref->layers[g][layer]) puna_pages_free(ref->layers[g][layer], layer_bytes(ref->plan, g));
        puna_free(ref->layers[g]);
    }
    for (size_t i = 0; i < ref->n_weights; i++) puna_free(ref->weights[i].copy);
    puna_free(ref->weights);
    puna_free(ref->scratch);
    puna_free(ref->picked);
    puna_free(ref);
}

static puna_status fill_program(puna_ref *ref, puna_error *err) {
    const puna_plan *plan = ref->plan;
    const puna_graph *graph = plan->graph;
    ref->weights = puna_calloc(graph->n_ops * PUNA_MAX_PARTS, sizeof *ref->weights);
    ref->picked = puna_calloc((size_t)plan->limits.outputs, sizeof *ref->picked);
    ref->scratch = puna_calloc(scratch_bytes(plan), 1);
    if (!ref->weights || !ref->picked || !ref->scratch) return puna_fail_memory(err);
    ref->normed = ref->scratch + plan->scratch_floats;
    ref->second = ref->normed + largest_value(plan);
    ref->row = ref->second + largest_value(plan);
    ref->gate = ref->row + longest_row(graph);
    ref->up = ref->gate + longest_row(graph);
    ref->scores = ref->up + longest_row(graph);

    for (int g = 0; g < graph->n_groups; g++) {
        ref->layers[g] = puna_calloc((size_t)graph->groups[g].layers, sizeof *ref->layers[g]);
        if (!ref->layers[g]) return puna_fail_memory(err);
    }
    for (size_t i = 0; i < graph->n_ops; i++)
        if (plan->sites[i] != PUNA_RUNS_ELSEWHERE) PUNA_TRY(hold_op(ref, &graph->ops[i], err));
    return PUNA_OK;
}

static puna_status ref_create(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                              puna_program **out, puna_error *err) {
    (void)device, (void)options;
    *out = NULL;
    puna_ref *ref = puna_calloc(1, sizeof *ref);
    if (!ref) return puna_fail_memory(err);
    ref->plan = plan;
    const puna_status status = fill_program(ref, err);
    if (status == PUNA_OK)
        *out = (puna_program *)ref;
    else
        ref_destroy((puna_program *)ref);
    return status;
}

static puna_status ref_devices(puna_device *devices, size_t capacity, size_t *count, puna_error *err) {
    (void)err;
    *count = PUNA_MIN(capacity, 1);
    if (!capacity) return PUNA_OK;
    const puna_memory memory = puna_host_memory();
    devices[0] = (puna_device){.backend = &puna_backend_ref,
                               .name = "ref",
                               .description = "plain C that defines every op; slow",
                               .total_bytes = memory.total,
                               .free_bytes = memory.available};
    return PUNA_OK;
}

static puna_status ref_supports(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                                const puna_op *op, puna_error *err) {
    (void)device, (void)graph, (void)limits, (void)op, (void)err;
    return PUNA_OK;
}

/* ---- Steps ---- */

static puna_status ref_begin(puna_program *program, const puna_batch *batch, puna_error *err) {
    (void)err;
    ref_of(program)->batch = batch;
    ref_of(program)->has_picked = false;
    return PUNA_OK;
}

static puna_status ref_run(puna_program *program, size_t first_op, size_t n_ops, puna_error *err) {
    (void)err;
    puna_ref *ref = ref_of(program);
    for (size_t i = first_op; i < first_op + n_ops; i++) puna_ref_run_op(ref, &ref->plan->graph->ops[i]);
    return PUNA_OK;
}

static puna_status ref_write(puna_program *program, puna_value value, const float *rows, puna_error *err) {
    (void)err;
    const puna_ref *ref = ref_of(program);
    const puna_graph *graph = ref->plan->graph;
    const size_t floats = puna_value_rows(graph, value, ref->batch) * graph->shapes[value].width;
    if (floats) memcpy(puna_ref_value(ref, value), rows, floats * sizeof *rows);
    return PUNA_OK;
}

static puna_status ref_read(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                            puna_error *err) {
    (void)err;
    const puna_ref *ref = ref_of(program);
    const size_t width = ref->plan->graph->shapes[value].width;
    if (n_rows) memcpy(rows, puna_ref_value(ref, value) + first_row * width, n_rows * width * sizeof *rows);
    return PUNA_OK;
}

static puna_status ref_finish(puna_program *program, const puna_candidates **picked, puna_error *err) {
    (void)err;
    const puna_ref *ref = ref_of(program);
    if (picked && ref->has_picked) *picked = ref->picked;
    return PUNA_OK;
}

const puna_backend puna_backend_ref = {
    .abi = PUNA_BACKEND_ABI,
    .name = "ref",
    .devices = ref_devices,
    .supports = ref_supports,
    .footprint = ref_footprint,
    .create = ref_create,
    .destroy = ref_destroy,
    .begin = ref_begin,
    .run = ref_run,
    .write = ref_write,
    .read = ref_read,
    .finish = ref_finish,
    .copy_page = ref_copy_page,
    .export_page = ref_export_page,
    .import_page = ref_import_page,
};
