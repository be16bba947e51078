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

static void compute_panels(puna_worker *worker, const puna_tile_terms *terms, puna_tile tile, size_t rows,
                           const destination *to) {
    for (; tile.first_token < rows; tile.first_token += TILE_TOKENS_MOST) {
        tile.tokens = PUNA_MIN(TILE_TOKENS_MOST, rows - tile.first_token);
        store_tile(to, &tile, puna_tile_width(&tile, terms->matrices), puna_compute_tile(worker, terms, &tile));
    }
}

static const float *scale_of(const puna_linear *linear) { return linear->scale != 0 ? &linear->scale : NULL; }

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
                                           .scales = {scale_of(&matmul->parts[i]), scale_of(&matmul->parts[1])},
                                           .gated = matmul->gated,
                                           .act = matmul->act,
                                           .limit = matmul->limit};
            const destination to = {out + column, residual ? residual + column : NULL, width};
            compute_panels(worker, &terms, (puna_tile){.first_panel = begin - start, .panels = end - begin}, rows, &to);
        }
    }
}

void puna_cpu_matmul(puna_worker *worker, const puna_op *op, size_t rows) {
    puna_run_matmul(worker, op, &op->matmul, rows, puna_value_data(worker->program, op->out));
}

/* Heads are multiplied like experts. Their inputs are gathered in `spare`: [head][token][cols]. */
void puna_cpu_head_matmul(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const puna_matrix *matrix = puna_op_matrices(program, op);
    const size_t heads = matrix->tensor->count, cols = matrix->tensor->cols, panels = matrix->panels;
    const size_t in_size = puna_value_width(program, op->in) / heads,
                 out_size = puna_value_width(program, op->out) / heads;
    float *out = puna_value_data(program, op->out);
    for (puna_share share = {.total = rows * heads, .most = SIZE_MAX}; puna_share_next(worker, &share);) {
        for (size_t at = share.begin; at < share.end; at++) {
            const float *in = puna_value_data(program, op->in) + at * in_size;
            memcpy(program->spare + (at % heads * rows + at / heads) * cols, in, cols * sizeof *in);
            memcpy(out + at * out_size + matrix->tensor->rows, in + cols, (in_size - cols) * sizeof *in);
        }
    }
    puna_pool_barrier(program->pool);

    puna_inputs inputs;
    puna_prepare_inputs(worker, program->spare, heads * rows, &op->norm, matrix, 1, &inputs);
    for (puna_share share = puna_share_panels(worker, heads * panels, rows); puna_share_next(worker, &share);) {
        for (size_t at = share.begin; at < share.end; at = (at / panels + 1) * panels) {
            const size_t head = at / panels;
            puna_inputs own = inputs;
            own.rows += head * rows * inputs.stride;
            const puna_tile tile = {
                .expert = head, .first_panel = at % panels, .panels = PUNA_MIN(share.end - at, panels - at % panels)};
            compute_panels(worker, &(puna_tile_terms){.matrices = matrix, .inputs = &own}, tile, rows,
                           &(destination){out + head * out_size, NULL, heads * out_size});
        }
    }
}
