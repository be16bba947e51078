/* Dense matrix products. Threads divide the panels, and sometimes the tokens. */
#include <string.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/tile.h"
#include "base/processor.h"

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

/* Takes the tokens from the tile's first up to `end`. */
static void compute_panels(puna_worker *worker, const puna_tile_terms *terms, puna_tile tile, size_t end,
                           const destination *to) {
    for (; tile.first_token < end; tile.first_token += tile.tokens) {
        tile.tokens = PUNA_MIN(TILE_TOKENS_MOST, end - tile.first_token);
        store_tile(to, &tile, puna_tile_width(&tile, terms->matrices), puna_compute_tile(worker, terms, &tile));
    }
}

static const float *scale_of(const puna_linear *linear) { return linear->scale != 0 ? &linear->scale : NULL; }

/* The units of work are the panels of all the parts, once for each band of tokens. */
typedef struct {
    size_t panels, width; /* of all the parts */
    size_t band;          /* tokens */
    puna_share share;
} division;

/* One band is best, unless each thread would get so few panels that it spends its time fetching inputs. */
static division divide(const puna_worker *worker, const puna_matrix *matrices, const puna_matmul_op *matmul,
                       size_t rows) {
    const puna_program *program = worker->program;
    enum { ENOUGH_TILES = 4 };
    division d = {.band = rows};
    for (int i = 0; i < (matmul->gated ? 1 : matmul->n_parts); i++) {
        d.panels += matrices[i].panels;
        d.width += matrices[i].tensor->rows;
    }
    if (d.panels < ENOUGH_TILES * program->threads * program->kernels.tile_panels)
        d.band = PUNA_MIN(rows, TILE_TOKENS_MOST);
    d.share = puna_share_panels(worker, PUNA_CEIL_DIV(rows, d.band) * d.panels, d.band);
    return d;
}

/* Sets the tile to the units from `at` on that lie in one part and in the thread's range. Returns that part. */
static size_t locate(const division *d, const puna_matrix *matrices, size_t at, puna_tile *tile) {
    *tile = (puna_tile){.first_panel = at % d->panels, .first_token = at / d->panels * d->band};
    size_t part = 0;
    while (tile->first_panel >= matrices[part].panels) tile->first_panel -= matrices[part++].panels;
    tile->panels = PUNA_MIN(d->share.end - at, matrices[part].panels - tile->first_panel);
    return part;
}

static void find_next_weights(puna_look_ahead *ahead) {
    enum { MOST_BYTES = 256 << 10 }; /* they must stay in the second-level cache */
    const puna_program *program = ahead->worker->program;
    const size_t end = program->first_op + program->n_ops;
    ahead->fetched = ahead->bytes = 0;
    for (ahead->op = ahead->after + 1; ahead->op < end; ahead->op++)
        if (program->graph->ops[ahead->op].kind == PUNA_OP_MATMUL) break;
    const puna_op *op = &program->graph->ops[ahead->op];
    const size_t rows = ahead->op < end ? puna_op_rows(program, op) : 0;
    if (rows == 0) return;

    const puna_matrix *matrices = puna_op_matrices(program, op);
    division d = divide(ahead->worker, matrices, &op->matmul, rows);
    if (!puna_share_next(ahead->worker, &d.share)) return; /* the first range takes no ticket */
    puna_tile tile;
    const puna_matrix *matrix = matrices + locate(&d, matrices, d.share.begin, &tile);
    if (!matrix->packed) return;
    ahead->weights = matrix->packed + tile.first_panel * matrix->panel_bytes;
    ahead->bytes = PUNA_MIN(tile.panels * matrix->panel_bytes, MOST_BYTES);
}

bool puna_fetch_ahead(void *look_ahead) {
    enum { LINES_AT_ONCE = 16 };
    puna_look_ahead *ahead = look_ahead;
    if (ahead->op <= ahead->after) find_next_weights(ahead);
    for (int i = 0; i < LINES_AT_ONCE && ahead->fetched < ahead->bytes; i++, ahead->fetched += LINE_BYTES)
        puna_prefetch_far(ahead->weights + ahead->fetched);
    return ahead->fetched < ahead->bytes;
}

void puna_run_matmul(puna_worker *worker, const puna_op *op, const puna_matmul_op *matmul, size_t rows, float *out) {
    const puna_matrix *matrices = puna_op_matrices(worker->program, op);
    const float *residual = puna_value_data(worker->program, op->residual);
    puna_inputs inputs[PUNA_MAX_PARTS];
    puna_prepare_inputs(worker, puna_value_data(worker->program, op->in), rows, &op->norm, matrices, matmul->n_parts,
                        inputs);

    puna_tile tile;
    for (division d = divide(worker, matrices, matmul, rows); puna_share_next(worker, &d.share);) {
        for (size_t at = d.share.begin; at < d.share.end; at += tile.panels) {
            const size_t i = locate(&d, matrices, at, &tile);
            size_t column = 0;
            for (size_t before = 0; before < i; before++) column += matrices[before].tensor->rows;
            const puna_tile_terms terms = {.matrices = matrices + i,
                                           .inputs = inputs + i,
                                           .biases = {matmul->parts[i].bias, matmul->parts[1].bias},
                                           .scales = {scale_of(&matmul->parts[i]), scale_of(&matmul->parts[1])},
                                           .gated = matmul->gated,
                                           .act = matmul->act,
                                           .limit = matmul->limit};
            const destination to = {out + column, residual ? residual + column : NULL, d.width};
            compute_panels(worker, &terms, tile, PUNA_MIN(rows, tile.first_token + d.band), &to);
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
