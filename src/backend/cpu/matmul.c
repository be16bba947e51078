/* Dense matrix products. Threads divide the panels. */
#include <string.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/tile.h"

/* Where one part's results go. */
typedef struct {
    float *out;
    const float *residual;
    size_t stride;
} destination;

static void store_tile(const destination *to, const puna_tile *tile, size_t width, const float *results) {
    for (size_t t = 0; t < tile->tokens; t++, results += puna_tile_stride(tile)) {
        const size_t at = (tile->first_token + t) * to->stride + tile->first_panel * PANEL_ROWS;
        float *restrict out = to->out + at;
        if (to->residual)
            for (size_t i = 0; i < width; i++) out[i] = results[i] + to->residual[at + i];
        else
            /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): every result has a buffer */
            memcpy(out, results, width * sizeof *out);
    }
}

static void compute_panels(puna_worker *worker, const puna_tile_terms *terms, size_t first_panel, size_t end_panel,
                           size_t rows, const destination *to) {
    puna_tile tile = {.first_panel = first_panel, .panels = end_panel - first_panel};
    for (; tile.first_token < rows; tile.first_token += TILE_TOKENS_MOST) {
        tile.tokens = PUNA_MIN(TILE_TOKENS_MOST, rows - tile.first_token);
        store_tile(to, &tile, puna_tile_width(&tile, terms->matrices), puna_compute_tile(worker, terms, &tile));
    }
}

void puna_run_matmul(puna_worker *worker, const puna_op *op, const puna_matmul_op *matmul, size_t rows, float *out) {
    const puna_matrix *matrices = puna_op_matrices(worker->program, op);
    const float *residual = puna_value_data(worker->program, op->residual);
    puna_inputs inputs[PUNA_MAX_PARTS];
    puna_prepare_inputs(worker, puna_value_data(worker->program, op->in), rows, &op->norm, matrices, matmul->n_parts,
                        inputs);

    const int n_results = matmul->gated ? 1 : matmul->n_parts;
    size_t panels = 0, width = 0;
    for (int i = 0; i < n_results; i++) {
        panels += matrices[i].panels;
        width += matrices[i].tensor->rows;
    }
    for (puna_share share = puna_share_panels(worker, panels, rows); puna_share_next(worker, &share);) {
        size_t start = 0, column = 0; /* of part i, among all the panels and in `out` */
        for (int i = 0; i < n_results; column += matrices[i].tensor->rows, start += matrices[i].panels, i++) {
            const size_t begin = PUNA_MAX(share.begin, start), end = PUNA_MIN(share.end, start + matrices[i].panels);
            if (begin >= end) continue;
            const puna_tile_terms terms = {.matrices = matrices + i,
                                           .inputs = inputs + i,
                                           .biases = {matmul->parts[i].bias, matmul->parts[1].bias},
                                           .gated = matmul->gated,
                                           .act = matmul->act};
            const destination to = {out + column, residual ? residual + column : NULL, width};
            compute_panels(worker, &terms, begin - start, end - start, rows, &to);
        }
    }
}

void puna_cpu_matmul(puna_worker *worker, const puna_op *op, size_t rows) {
    puna_run_matmul(worker, op, &op->matmul, rows, puna_value_data(worker->program, op->out));
}
