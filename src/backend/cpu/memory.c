/* Works out a program's working memory from its plan, so that a step allocates nothing. */
#include "backend/cpu/inputs.h"
#include "backend/cpu/ops.h"
#include "backend/cpu/setup.h"

/* The most that any op needs of each buffer, in its elements. */
typedef struct {
    size_t row, panel, mixer, pairs, turns, inputs, spare;
} needs;

static void need(size_t *most, size_t amount) { *most = PUNA_MAX(*most, amount); }

static void add_needs(needs *n, const puna_program *program, const puna_op *op) {
    const puna_limits *limits = &program->plan->limits;
    const bool per_token = !op->in || program->graph->shapes[op->in].rows == PUNA_ROWS_TOKENS;
    const size_t rows = (size_t)(per_token ? limits->tokens : limits->outputs);

    const puna_tensor *tensors[PUNA_MAX_PARTS];
    size_t input_bytes = 0;
    for (int i = 0, count = puna_op_tensors(op, tensors); i < count; i++) {
        need(&n->row, tensors[i]->cols);
        need(&n->panel, puna_panel_bytes(tensors[i]->type, tensors[i]->cols));
        input_bytes += rows * puna_input_stride(tensors[i]);
    }
    if (op->kind != PUNA_OP_EMBED) need(&n->inputs, input_bytes);

    if (op->kind == PUNA_OP_ROPE_STORE) need(&n->turns, rows * 2 * (size_t)op->rope_store.rope.pairs);
    if (op->kind == PUNA_OP_SCAN || op->kind == PUNA_OP_DELTA) need(&n->mixer, puna_recurrence_floats(op));
    if (op->kind == PUNA_OP_HEAD_MATMUL) {
        const puna_tensor *weights = op->head_matmul.weights;
        need(&n->spare, rows * weights->count * weights->cols);
        need(&n->inputs, rows * weights->count * puna_input_stride(weights));
    }
    if (op->kind == PUNA_OP_ROUTE) need(&n->spare, rows * op->route.router->rows);
    if (op->kind == PUNA_OP_EXPERTS) {
        const size_t pairs = rows * (size_t)op->experts.used;
        need(&n->pairs, pairs);
        need(&n->spare, pairs * op->experts.down->cols);
        need(&n->inputs, pairs * puna_input_stride(op->experts.down));
    }
    if (op->kind == PUNA_OP_EXPERT_MATMUL) {
        need(&n->pairs, rows * (size_t)op->expert_matmul.used);
        need(&n->inputs, input_bytes * (puna_value_width(program, op->in) / op->expert_matmul.weights[0]->cols));
    }
    if (op->kind == PUNA_OP_ATTENTION || op->kind == PUNA_OP_INDEX || op->kind == PUNA_OP_SPARSE_ATTENTION) {
        const puna_attention_needs attention =
            (op->kind == PUNA_OP_ATTENTION ? puna_attention_needs_of : puna_sparse_needs_of)(program->plan, op,
                                                                                             program->threads);
        need(&n->mixer, attention.own);
        need(&n->spare, attention.shared);
    }
}

typedef struct {
    uint8_t *memory;
    size_t used;
} carver;

static void *carve(carver *from, size_t count, size_t size) {
    void *start = from->memory ? from->memory + from->used : NULL;
    from->used += PUNA_ROUND_UP(count * size, 2 * LINE_BYTES);
    return start;
}

size_t puna_arrange_memory(puna_program *program) {
    needs n = {0};
    for (size_t i = 0; i < program->graph->n_ops; i++)
        if (program->plan->sites[i] != PUNA_RUNS_ELSEWHERE) add_needs(&n, program, &program->graph->ops[i]);

    carver from = {program->memory, 0};
    program->workers = carve(&from, program->threads, sizeof(puna_worker));
    for (size_t i = 0; i < program->threads; i++) {
        float *row = carve(&from, n.row, sizeof *row), *mixer = carve(&from, n.mixer, sizeof *mixer);
        uint8_t *panel = carve(&from, n.panel, 1);
        int32_t *pairs = carve(&from, n.pairs, sizeof *pairs);
        const size_t tile_floats = 2 * puna_tile_floats(&program->kernels);
        float *tiles = carve(&from, 2 * tile_floats, sizeof *tiles);
        uint8_t *scratch = carve(&from, program->kernels.scratch_bytes, 1);
        if (!program->workers) continue;
        puna_worker *worker = &program->workers[i];
        worker->program = program;
        worker->number = (int)i;
        worker->tiles[0] = tiles;
        worker->tiles[1] = tiles + tile_floats;
        worker->scratch = scratch;
        worker->row = row;
        worker->mixer = mixer;
        worker->panel = panel;
        worker->pairs = pairs;
    }
    program->picked = carve(&from, (size_t)program->plan->limits.outputs, sizeof(puna_candidates));
    program->turns = carve(&from, n.turns, sizeof(float));
    program->inputs = carve(&from, 2 * n.inputs, 1); /* rows, then their remainders */
    program->spare = carve(&from, n.spare, sizeof(float));
    program->values = carve(&from, program->plan->scratch_floats, sizeof(float));
    return from.used;
}
