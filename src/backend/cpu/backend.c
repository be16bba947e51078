/* The CPU back end's table: its devices, the life of a program, and the step. */
#include <stdio.h>
#include <string.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/pages.h"
#include "backend/cpu/pick.h"
#include "backend/cpu/setup.h"
#include "base/processor.h"
#include "base/system.h"

/* Best first. A device's index is its place here. */
static const struct {
    const char *name;
    unsigned features;
} levels[] = {
#if defined(__x86_64__)
    {"amx", PUNA_CPU_AVX2 | PUNA_CPU_AVX512 | PUNA_CPU_AMX},
    {"avx512", PUNA_CPU_AVX2 | PUNA_CPU_AVX512},
    {"avxvnni", PUNA_CPU_AVX2 | PUNA_CPU_AVX_VNNI},
    {"avx2", PUNA_CPU_AVX2},
#elif defined(__aarch64__)
    {"i8mm", PUNA_CPU_NEON | PUNA_CPU_DOTPROD | PUNA_CPU_I8MM},
    {"dotprod", PUNA_CPU_NEON | PUNA_CPU_DOTPROD},
    {"neon", PUNA_CPU_NEON},
#endif
    {"scalar", 0},
};

static puna_status refuse_level(const char *name, puna_error *err) {
    char valid[64] = "";
    for (size_t i = 0, at = 0; i < PUNA_COUNT(levels); i++, at = strlen(valid))
        snprintf(valid + at, sizeof valid - at, "%s%s",
                 !i                           ? ""
                 : i + 1 < PUNA_COUNT(levels) ? ", "
                                              : " or ",
                 levels[i].name);
    return puna_fail(err, PUNA_ERR_ARGUMENT, "PUNA_CPU_ISA is '%s'; it can be %s", name, valid);
}

static puna_status list_devices(puna_device *devices, size_t capacity, size_t *count, puna_error *err) {
    const char *cap = puna_environment("PUNA_CPU_ISA");
    size_t first = 0;
    while (cap && first < PUNA_COUNT(levels) && !puna_str_is_nocase(puna_str_of(cap), levels[first].name)) first++;
    *count = 0;
    if (first == PUNA_COUNT(levels)) return refuse_level(cap, err);

    char processor[96];
    puna_cpu_name(processor, sizeof processor);
    const puna_memory memory = puna_host_memory();
    for (size_t i = first; i < PUNA_COUNT(levels) && *count < capacity; i++) {
        if (!puna_cpu_enable(levels[i].features)) continue;
        puna_device *device = &devices[(*count)++];
        *device = (puna_device){.backend = &puna_backend_cpu,
                                .index = (int)i,
                                .name = "CPU",
                                .total_bytes = memory.total,
                                .free_bytes = memory.available};
        if (*count > 1) snprintf(device->name, sizeof device->name, "CPU-%s", levels[i].name);
        snprintf(device->description, sizeof device->description, "%s, %s", processor, levels[i].name);
    }
    return PUNA_OK;
}

static puna_status supports(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                            const puna_op *op, puna_error *err) {
    (void)device, (void)graph, (void)limits;
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    for (int i = 0, count = puna_op_tensors(op, tensors); i < count; i++)
        if (!puna_layout_of(tensors[i]->type)->bits)
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "no CPU kernel for %s", puna_type_of(tensors[i]->type)->name);
    return PUNA_OK;
}

static puna_program blank_program(const puna_device *device, const puna_plan *plan,
                                  const puna_program_options *options) {
    return (puna_program){.plan = plan,
                          .graph = plan->graph,
                          .kernels = puna_kernels_select(levels[device->index].features),
                          .floats = puna_float_kernels_select(levels[device->index].features),
                          .threads = (size_t)PUNA_MAX(options->threads, options->batch_threads)};
}

static puna_footprint footprint(const puna_device *device, const puna_plan *plan, const puna_program_options *options) {
    puna_program program = blank_program(device, plan, options);
    puna_footprint bytes = {.weights = puna_arrange_weights(&program, options->keep_mapped),
                            .scratch = puna_arrange_memory(&program)};
    for (int group = 0; group < plan->graph->n_groups; group++) {
        puna_pages_measure(&program.pages[group], plan, group);
        bytes.cache += program.pages[group].bytes;
    }
    return bytes;
}

static void destroy(puna_program *program) {
    if (!program) return;
    puna_pool_free(program->single_pool);
    puna_pool_free(program->batch_pool);
    for (int group = 0; group < PUNA_MAX_CACHE_GROUPS; group++) {
        puna_pages_free(program->pages[group].memory, program->pages[group].bytes);
        puna_free(program->pages[group].places);
    }
    puna_pages_free(program->memory, program->memory_bytes);
    puna_pages_free(program->weights, program->weight_bytes);
    puna_free(program->matrices);
    puna_free(program);
}

static puna_status reserve(uint8_t **memory, size_t bytes, const char *purpose, puna_error *err) {
    *memory = puna_pages_alloc(bytes, true);
    if (!*memory) return puna_fail(err, PUNA_ERR_MEMORY, "cannot reserve %s for %s", puna_size(bytes).text, purpose);
    /* Any thread may read any page, so all the nodes should serve an equal part. */
    const uint64_t nodes = puna_memory_nodes();
    if (nodes & (nodes - 1)) puna_pages_interleave(*memory, bytes, nodes);
    return PUNA_OK;
}

static puna_status prepare(puna_program *program, const puna_program_options *options, puna_error *err) {
    PUNA_TRY(puna_pool_create(options->threads, &program->single_pool, err));
    if (options->batch_threads && options->batch_threads != options->threads)
        PUNA_TRY(puna_pool_create(options->batch_threads, &program->batch_pool, err));
    program->pool = options->batch_threads > options->threads ? program->batch_pool : program->single_pool;
    program->memory_bytes = puna_arrange_memory(program);
    PUNA_TRY(reserve(&program->memory, program->memory_bytes, "activations; a smaller -ub needs less", err));
    puna_arrange_memory(program);

    for (int group = 0; group < program->graph->n_groups; group++) {
        puna_pages *pages = &program->pages[group];
        pages->places = puna_calloc((size_t)program->graph->groups[group].layers, sizeof *pages->places);
        if (!pages->places) return puna_fail_memory(err);
        puna_pages_measure(pages, program->plan, group);
        PUNA_TRY(reserve(&pages->memory, pages->bytes, "the cache; a smaller -c needs less", err));
    }

    program->matrices = puna_calloc(program->graph->n_ops, sizeof *program->matrices);
    if (!program->matrices) return puna_fail_memory(err);
    program->weight_bytes = puna_arrange_weights(program, options->keep_mapped);
    PUNA_TRY(reserve(&program->weights, program->weight_bytes, "the weights", err));
    puna_arrange_weights(program, options->keep_mapped);
    return puna_load_weights(program, options->reporter, err);
}

static puna_status create(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                          puna_program **out, puna_error *err) {
    *out = NULL;
    puna_program *program = puna_malloc(1, sizeof *program);
    if (!program) return puna_fail_memory(err);
    *program = blank_program(device, plan, options);
    const puna_status status = prepare(program, options, err);
    if (status == PUNA_OK)
        *out = program;
    else
        destroy(program);
    return status;
}

puna_status puna_run_workers(puna_program *program, void (*work)(void *user, int thread), void *user, puna_error *err) {
    for (size_t i = 0; i < program->threads; i++) program->workers[i].error.status = PUNA_OK;
    puna_pool_run(program->pool, work, user);
    for (size_t i = 0; i < program->threads; i++) {
        const puna_error *error = &program->workers[i].error;
        if (error->status != PUNA_OK) return puna_fail(err, error->status, "%s", error->message);
    }
    return PUNA_OK;
}

static puna_status begin(puna_program *program, const puna_batch *batch, puna_error *err) {
    (void)err;
    program->batch = batch;
    program->pool = batch->n_tokens > 1 && program->batch_pool ? program->batch_pool : program->single_pool;
    program->threads = (size_t)puna_pool_threads(program->pool);
    for (size_t i = 0; i < program->threads; i++) program->workers[i].turns_for = NULL;
    return PUNA_OK;
}

static void run_ops(void *user, int thread) {
    static puna_cpu_op *const ops[PUNA_OP_KINDS] = {
        [PUNA_OP_EMBED] = puna_cpu_embed,
        [PUNA_OP_SELECT_ROWS] = puna_cpu_select_rows,
        [PUNA_OP_NORM] = puna_cpu_norm,
        [PUNA_OP_ELEMENTWISE] = puna_cpu_elementwise,
        [PUNA_OP_MATMUL] = puna_cpu_matmul,
        [PUNA_OP_HEAD_MATMUL] = puna_cpu_head_matmul,
        [PUNA_OP_ROPE_STORE] = puna_cpu_rope_store,
        [PUNA_OP_ATTENTION] = puna_cpu_attention,
        [PUNA_OP_INDEX] = puna_cpu_index,
        [PUNA_OP_SPARSE_ATTENTION] = puna_cpu_sparse_attention,
        [PUNA_OP_MIX_STREAMS] = puna_cpu_mix_streams,
        [PUNA_OP_STREAM_WEIGHTS] = puna_cpu_stream_weights,
        [PUNA_OP_COMPRESS] = puna_cpu_compress,
        [PUNA_OP_CONV] = puna_cpu_conv,
        [PUNA_OP_SCAN] = puna_cpu_scan,
        [PUNA_OP_DELTA] = puna_cpu_delta,
        [PUNA_OP_ROUTE] = puna_cpu_route,
        [PUNA_OP_EXPERTS] = puna_cpu_experts,
        [PUNA_OP_EXPERT_MATMUL] = puna_cpu_expert_matmul,
        [PUNA_OP_GATE] = puna_cpu_gate,
        [PUNA_OP_CANDIDATES] = puna_cpu_candidates,
    };
    puna_program *program = user;
    puna_look_ahead ahead = {.worker = &program->workers[thread]};
    for (size_t i = program->first_op; i < program->first_op + program->n_ops; i++) {
        const puna_op *op = &program->graph->ops[i];
        const size_t rows = puna_op_rows(program, op);
        if (rows == 0) continue;
        ops[op->kind](&program->workers[thread], op, rows);
        ahead.after = i;
        puna_pool_barrier_with(program->pool, puna_fetch_ahead, &ahead);
    }
}

static puna_status run(puna_program *program, size_t first_op, size_t n_ops, puna_error *err) {
    program->first_op = first_op;
    program->n_ops = n_ops;
    return puna_run_workers(program, run_ops, program, err);
}

static puna_status write_value(puna_program *program, puna_value value, const float *rows, puna_error *err) {
    (void)err;
    const size_t count = puna_value_rows(program->graph, value, program->batch) * puna_value_width(program, value);
    if (count) memcpy(puna_value_data(program, value), rows, count * sizeof *rows);
    return PUNA_OK;
}

static puna_status read_value(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                              puna_error *err) {
    (void)err;
    const size_t width = puna_value_width(program, value);
    if (n_rows) memcpy(rows, puna_value_data(program, value) + first_row * width, n_rows * width * sizeof *rows);
    return PUNA_OK;
}

static float *row_in_place(puna_program *program, puna_value value, size_t row) {
    return puna_value_data(program, value) + row * puna_value_width(program, value);
}

static puna_status finish(puna_program *program, const puna_candidates **picked, puna_error *err) {
    (void)err;
    *picked = program->picked;
    return PUNA_OK;
}

static puna_status copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err) {
    (void)err;
    const puna_pages *pages = &program->pages[group];
    memmove(pages->memory + (size_t)to * pages->page_bytes, pages->memory + (size_t)from * pages->page_bytes,
            pages->page_bytes);
    return PUNA_OK;
}

static puna_status transfer_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                 bool into_page, puna_error *err) {
    if (program->pages[layer.group].places[layer.layer] < 0)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "cache layer %d is on another device", layer.layer);
    puna_transfer_page(program, layer, page, bytes, into_page);
    return PUNA_OK;
}

static puna_status export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                               puna_error *err) {
    return transfer_page(program, layer, page, bytes, false, err);
}

static puna_status import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                               puna_error *err) {
    return transfer_page(program, layer, page, (void *)bytes, true, err);
}

void puna_cpu_pick(const puna_device *device, const puna_pick *pick, const float *logits, puna_candidates *out) {
    puna_cpu_pick_with(device->backend == &puna_backend_cpu ? levels[device->index].features : 0, pick, logits, out);
}

const puna_backend puna_backend_cpu = {
    .abi = PUNA_BACKEND_ABI,
    .name = "cpu",
    .devices = list_devices,
    .supports = supports,
    .footprint = footprint,
    .create = create,
    .destroy = destroy,
    .begin = begin,
    .run = run,
    .write = write_value,
    .read = read_value,
    .row_in_place = row_in_place,
    .finish = finish,
    .copy_page = copy_page,
    .export_page = export_page,
    .import_page = import_page,
};
