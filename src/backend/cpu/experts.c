/* Experts, run on the tokens that chose them. */
#include <string.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/tile.h"

/* A pair is a token and one of its choices: token * used + choice. Each thread sorts them by expert for itself. */
typedef struct {
    const float *routes;
    size_t used;
    const int32_t *pairs;
    size_t n_active, largest; /* experts with any pair; the most pairs that one has, or 1 */
    int32_t active[PUNA_MAX_EXPERTS];
    int32_t starts[PUNA_MAX_EXPERTS + 1]; /* in `pairs`, by active expert */
} grouping;

/* The tensors have `experts`, from the id `first` on. Pairs with others are left out. */
static void group_by_expert(grouping *groups, int32_t *pairs, size_t rows, size_t first, size_t experts) {
    const size_t used = groups->used;
    int32_t next[PUNA_MAX_EXPERTS], total = 0;
    memset(next, 0, experts * sizeof *next);
    for (size_t r = 0; r < rows; r++) {
        for (size_t i = 0; i < used; i++) {
            const size_t e = (size_t)groups->routes[r * 2 * used + i] - first;
            if (e < experts) next[e]++;
        }
    }
    groups->n_active = 0;
    groups->largest = 1;
    for (size_t e = 0; e < experts; e++) {
        const int32_t count = next[e];
        if (count == 0) continue;
        groups->largest = PUNA_MAX(groups->largest, (size_t)count);
        groups->active[groups->n_active] = (int32_t)e;
        groups->starts[groups->n_active++] = next[e] = total;
        total += count;
    }
    groups->starts[groups->n_active] = total;
    for (size_t r = 0; r < rows; r++) {
        for (size_t i = 0; i < used; i++) {
            const size_t e = (size_t)groups->routes[r * 2 * used + i] - first;
            if (e < experts) pairs[next[e]++] = (int32_t)(r * used + i);
        }
    }
    groups->pairs = pairs;
}

/* Moves a tile, which starts with no tokens, through the pairs of one active expert. */
static bool next_tile(const grouping *groups, size_t active, puna_tile *tile) {
    tile->expert = (size_t)groups->active[active];
    tile->first_token = tile->tokens ? tile->first_token + tile->tokens : (size_t)groups->starts[active];
    tile->tokens = PUNA_MIN(TILE_TOKENS_MOST, (size_t)groups->starts[active + 1] - tile->first_token);
    return tile->tokens > 0;
}

/* Writes act(gate) * up to `hidden`, a row per pair, in sorted order. Threads divide all the experts' panels. */
static void compute_hidden(puna_worker *worker, const puna_tile_terms *terms, const grouping *groups, float *hidden) {
    const size_t panels = terms->matrices->panels, width = terms->matrices->tensor->rows;
    puna_share share = puna_share_panels(worker, groups->n_active * panels, groups->largest);
    while (puna_share_next(worker, &share)) {
        for (size_t at = share.begin; at < share.end; at = (at / panels + 1) * panels) {
            puna_tile tile = {.first_panel = at % panels, .picks_per_row = groups->used};
            tile.panels = PUNA_MIN(share.end - at, panels - tile.first_panel);
            while (next_tile(groups, at / panels, &tile)) {
                tile.picks = groups->pairs + tile.first_token;
                const float *results = puna_compute_tile(worker, terms, &tile);
                for (size_t t = 0; t < tile.tokens; t++)
                    memcpy(hidden + (tile.first_token + t) * width + tile.first_panel * PANEL_ROWS,
                           results + t * puna_tile_stride(&tile),
                           puna_tile_width(&tile, terms->matrices) * sizeof *hidden);
            }
        }
    }
}

static void add_weighted(const grouping *groups, const puna_tile *tile, const float *results, size_t columns,
                         float *out, size_t out_stride) {
    for (size_t t = 0; t < tile->tokens; t++, results += puna_tile_stride(tile)) {
        const size_t pair = (size_t)groups->pairs[tile->first_token + t], token = pair / groups->used;
        const float weight = groups->routes[(token + 1) * groups->used + pair];
        float *restrict sums = out + token * out_stride;
        for (size_t i = 0; i < columns; i++) sums[i] += weight * results[i];
    }
}

/* Threads divide the output's columns, so each sum has one owner, and takes its experts in the order of their ids. */
static void sum_experts(puna_worker *worker, const puna_op *op, const puna_tile_terms *down, const grouping *groups,
                        size_t rows) {
    const size_t width = down->matrices->tensor->rows;
    const float *residual = puna_value_data(worker->program, op->residual);
    puna_share share = puna_share_panels(worker, down->matrices->panels, groups->largest);
    while (puna_share_next(worker, &share)) {
        puna_tile tile = {.first_panel = share.begin, .panels = share.end - share.begin};
        const size_t first = share.begin * PANEL_ROWS, columns = puna_tile_width(&tile, down->matrices);
        float *out = puna_value_data(worker->program, op->out) + first;
        for (size_t r = 0; r < rows; r++)
            for (size_t i = 0; i < columns; i++) out[r * width + i] = residual ? residual[r * width + first + i] : 0;
        for (size_t active = 0; active < groups->n_active; active++)
            while (next_tile(groups, active, &tile))
                add_weighted(groups, &tile, puna_compute_tile(worker, down, &tile), columns, out, width);
    }
}

void puna_cpu_experts(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const puna_matrix *matrices = puna_op_matrices(program, op);
    grouping groups;
    groups.routes = puna_value_data(program, op->routes);
    groups.used = (size_t)op->experts.used;
    const puna_experts_op *experts = &op->experts;
    group_by_expert(&groups, worker->pairs, rows, (size_t)experts->first_held, experts->up->count);

    const int n_first = experts->gate ? 2 : 1;
    puna_inputs inputs[2];
    puna_prepare_inputs(worker, puna_value_data(program, op->in), rows, &op->norm, matrices, n_first, inputs);
    const puna_tile_terms first = {
        .matrices = matrices,
        .inputs = inputs,
        .biases = {experts->gate ? experts->gate_bias : experts->up_bias, experts->up_bias},
        .scales = {experts->gate ? experts->gate_scales : experts->up_scales, experts->up_scales},
        .gated = experts->gate != NULL,
        .act = experts->act,
        .limit = experts->limit};
    compute_hidden(worker, &first, &groups, program->spare);
    puna_pool_barrier(program->pool);

    const puna_tile_terms down = {.matrices = matrices + n_first, .inputs = inputs, .biases = {experts->down_bias}};
    puna_prepare_inputs(worker, program->spare, (size_t)groups.starts[groups.n_active], &(puna_norm){0}, down.matrices,
                        1, inputs);
    sum_experts(worker, op, &down, &groups, rows);
}

/* Puts each pair's results in its own stretch of `out`. */
static void scatter(const puna_program *program, const puna_op *op, size_t part, const puna_tile *tile,
                    const float *results) {
    const puna_matrix *matrix = puna_op_matrices(program, op);
    const size_t parts = (size_t)puna_expert_parts(&op->expert_matmul), columns = puna_tile_width(tile, matrix);
    const float *residual = puna_value_data(program, op->residual);
    float *out = puna_value_data(program, op->out);
    for (size_t t = 0; t < tile->tokens; t++, results += puna_tile_stride(tile)) {
        const size_t at =
            ((size_t)tile->picks[t] * parts + part) * matrix->tensor->rows + tile->first_panel * PANEL_ROWS;
        for (size_t i = 0; i < columns; i++) out[at + i] = results[i] + (residual ? residual[at + i] : 0);
    }
}

void puna_cpu_expert_matmul(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const puna_expert_matmul_op *args = &op->expert_matmul;
    const puna_matrix *matrices = puna_op_matrices(program, op);
    const size_t parts = (size_t)puna_expert_parts(args), panels = matrices->panels;
    const size_t stretches = puna_value_width(program, op->in) / matrices->tensor->cols;
    grouping groups;
    groups.routes = puna_value_data(program, op->routes);
    groups.used = (size_t)args->used;
    group_by_expert(&groups, worker->pairs, rows, 0, matrices->tensor->count);
    puna_inputs inputs[2];
    puna_prepare_inputs(worker, puna_value_data(program, op->in), rows * stretches, &op->norm, matrices, (int)parts,
                        inputs);

    puna_share share = puna_share_panels(worker, groups.n_active * parts * panels, groups.largest);
    while (puna_share_next(worker, &share)) {
        for (size_t at = share.begin; at < share.end; at = (at / panels + 1) * panels) {
            const size_t part = at / panels % parts;
            const puna_tile_terms terms = {matrices + part, inputs + part, {args->biases[part]}, {args->scales[part]}};
            puna_tile tile = {.first_panel = at % panels, .picks_per_row = groups.used / stretches};
            tile.panels = PUNA_MIN(share.end - at, panels - tile.first_panel);
            while (next_tile(&groups, at / panels / parts, &tile)) {
                tile.picks = groups.pairs + tile.first_token;
                scatter(program, op, part, &tile, puna_compute_tile(worker, &terms, &tile));
            }
        }
    }
}
