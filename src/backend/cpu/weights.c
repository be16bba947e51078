/* Reads weights from their files and packs them into panels, on all threads. */
#include <stdatomic.h>

#include "backend/cpu/setup.h"

/* What a thread takes at a time. Several huge pages, so that two threads seldom fault in the same one. */
enum { STRETCH_BYTES = 8 << 20 };

size_t puna_arrange_weights(puna_program *program, bool keep_mapped) {
    size_t bytes = 0;
    for (size_t i = 0; i < program->graph->n_ops; i++) {
        const puna_op *op = &program->graph->ops[i];
        if (program->plan->sites[i] == PUNA_RUNS_ELSEWHERE || op->kind == PUNA_OP_EMBED) continue;
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        for (int part = 0, count = puna_op_tensors(op, tensors); part < count; part++) {
            const puna_tensor *tensor = tensors[part];
            puna_matrix matrix = {.tensor = tensor,
                                  .panels = PUNA_CEIL_DIV(tensor->rows, PANEL_ROWS),
                                  .panel_bytes = puna_panel_bytes(tensor->type, tensor->cols)};
            if (!keep_mapped || !tensor->mapped) {
                matrix.packed = program->weights ? program->weights + bytes : NULL;
                bytes += PUNA_ROUND_UP(tensor->count * matrix.panels * matrix.panel_bytes, LINE_BYTES);
            }
            if (program->matrices) program->matrices[i][part] = matrix;
        }
    }
    return bytes;
}

typedef struct {
    puna_program *program;
    const puna_reporter *reporter;
    atomic_bool stopped;
} loading;

/* Loads the matrix's panels that start within bytes `from` to `to` of the program's weights. */
static puna_status load_panels(puna_worker *worker, const puna_matrix *matrix, size_t from, size_t to) {
    const puna_tensor *tensor = matrix->tensor;
    const size_t start = (size_t)(matrix->packed - worker->program->weights);
    size_t panel = from > start ? PUNA_CEIL_DIV(from - start, matrix->panel_bytes) : 0;
    for (; panel < tensor->count * matrix->panels && start + panel * matrix->panel_bytes < to; panel++) {
        const size_t row = panel % matrix->panels * PANEL_ROWS;
        const puna_slice slice = {.first_row = panel / matrix->panels * tensor->rows + row,
                                  .rows = PUNA_MIN(PANEL_ROWS, tensor->rows - row),
                                  .cols = tensor->cols};
        PUNA_TRY(tensor->read(tensor, slice, worker->panel, &worker->error));
        puna_pack_panel(tensor->type, matrix->packed + panel * matrix->panel_bytes, worker->panel, slice.rows,
                        slice.cols);
    }
    return PUNA_OK;
}

static puna_status load_stretch(puna_worker *worker, const puna_reporter *reporter, size_t from) {
    const puna_program *program = worker->program;
    if (worker->number == 0 && !puna_progress(reporter, "loading", from, program->weight_bytes))
        return puna_fail(&worker->error, PUNA_ERR_CANCELLED, "loading was cancelled");
    for (size_t i = 0; i < program->graph->n_ops; i++)
        for (int part = 0; part < PUNA_MAX_PARTS; part++)
            if (program->matrices[i][part].packed)
                PUNA_TRY(load_panels(worker, &program->matrices[i][part], from, from + STRETCH_BYTES));
    return PUNA_OK;
}

static void load_share(void *user, int thread) {
    loading *job = user;
    puna_worker *worker = &job->program->workers[thread];
    while (!atomic_load(&job->stopped)) {
        const size_t from = puna_pool_ticket(job->program->pool) * STRETCH_BYTES;
        if (from >= job->program->weight_bytes) return;
        worker->error.status = load_stretch(worker, job->reporter, from);
        if (worker->error.status != PUNA_OK) atomic_store(&job->stopped, true);
    }
}

puna_status puna_load_weights(puna_program *program, const puna_reporter *reporter, puna_error *err) {
    loading job = {program, reporter, false};
    PUNA_TRY(puna_run_workers(program, load_share, &job, err));
    if (puna_progress(reporter, "loading", program->weight_bytes, program->weight_bytes)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_CANCELLED, "loading was cancelled");
}
