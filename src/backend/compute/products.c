/* The ops that multiply by weights. kernels/arguments.h explains items. */
#include "backend/compute/program.h"

enum {
    THREADS = 256,
    FEW_ITEMS = 8,        /* for each matrix. More are multiplied in tiles */
    FEW_EXPERT_ITEMS = 2, /* likewise. Each of these reads its matrix anew */
    LEAST_TILE_ITEMS = 32,
    LARGEST_TILE = 128, /* in rows, and in items */
    BYTE_ROWS = 64,
    BYTE_ROWS_EACH = 4,
    LARGEST_BYTE_TILE_BYTES = 40 << 10
};
/* What the products on one input have in common. */
typedef struct {
    const puna_task *task;
    int32_t matrices, count; /* as in product_args */
    int32_t items, items_per_x, n_matrices;
    bool is_few, in_bytes;
    int32_t tile_items, tiles; /* the latter for each head */
} batching;

static bool are_few(size_t items, size_t n_matrices, bool by_route) {
    return items <= n_matrices * (by_route ? FEW_EXPERT_ITEMS : (size_t)FEW_ITEMS);
}

/* An expert's last tile is partly empty. */
static size_t most_expert_tiles(size_t items, size_t experts, size_t tile_items) {
    return items / tile_items + PUNA_MIN(experts, items);
}

static size_t prepared_bytes(size_t rows, const puna_tensor *weights) {
    const size_t groups = PUNA_CEIL_DIV(weights->cols, GROUP), few = PUNA_MIN(rows, weights->count * (size_t)FEW_ITEMS);
    return PUNA_MAX(few * groups * FEW_PIECES * 16, rows * (groups * GROUP * sizeof(uint16_t) + 16));
}

void puna_product_work(const puna_op *op, size_t rows, size_t work[PUNA_WORK_AREAS]) {
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    if (!puna_op_tensors(op, tensors)) return;
    work[PUNA_WORK_PREPARED] =
        prepared_bytes(op->kind == PUNA_OP_HEAD_MATMUL ? rows * tensors[0]->count : rows, tensors[0]);
    if (op->kind == PUNA_OP_ROUTE) work[PUNA_WORK_WIDE] = rows * tensors[0]->rows * sizeof(float);
    if (op->kind != PUNA_OP_EXPERTS && op->kind != PUNA_OP_EXPERT_MATMUL) return;
    const bool is_whole = op->kind == PUNA_OP_EXPERTS;
    const puna_tensor *down = is_whole ? op->experts.down : tensors[0];
    const size_t items = rows * (size_t)(is_whole ? op->experts.used : op->expert_matmul.used);
    work[PUNA_WORK_PREPARED] = PUNA_MAX(work[PUNA_WORK_PREPARED], prepared_bytes(items, down));
    if (is_whole) work[PUNA_WORK_WIDE] = items * PUNA_MAX(down->rows, down->cols) * sizeof(float);
    work[PUNA_WORK_LISTS] = (4 * most_expert_tiles(items, down->count, LEAST_TILE_ITEMS) + items) * sizeof(int32_t);
}

/* ---- Choosing kernels ---- */

static bool fits_matrices(const puna_traits *t, int32_t threads, int32_t rows, int32_t items) {
    if (!t->matrix_m || threads % (2 * t->matrix_subgroup)) return false;
    const int32_t row_teams = threads / t->matrix_subgroup / 2, stride = 4 * threads / rows + 1;
    const int32_t octets = PUNA_MAX((rows + items) * stride, 8 * rows + 32) + items;
    return items % (2 * t->matrix_m) == 0 && rows % (row_teams * t->matrix_n) == 0 && 16 * octets <= t->shared_bytes;
}

static bool prefers_bytes(const puna_task *task) {
    const puna_traits *traits = &task->gpu->traits;
    for (const puna_matrix *m = task->placed->matrices; m < task->placed->matrices + PUNA_MAX_PARTS && m->tensor; m++)
        if (puna_type_of(m->tensor->type)->block_weights == 1) return false;
    return traits->has_dots && !traits->matrix_m;
}

static batching batch_items(const puna_task *task, int32_t matrices, int32_t count, const puna_tensor *weights) {
    batching b = {.task = task,
                  .matrices = matrices,
                  .count = count,
                  .items = task->rows * count,
                  .items_per_x = 1,
                  .n_matrices = (int32_t)weights->count,
                  .tile_items = LEAST_TILE_ITEMS};
    b.is_few = are_few((size_t)b.items, weights->count, matrices == MATRIX_BY_ROUTE);
    b.in_bytes = !b.is_few && prefers_bytes(task);
    const bool may_be_largest = b.in_bytes ? task->gpu->traits.shared_bytes >= LARGEST_BYTE_TILE_BYTES
                                           : fits_matrices(&task->gpu->traits, THREADS, LARGEST_TILE, LARGEST_TILE);
    const int32_t most = may_be_largest ? LARGEST_TILE : LARGEST_TILE / 2;
    while (b.tile_items < most && b.tile_items < b.items / b.n_matrices) b.tile_items *= 2;
    b.tiles = matrices == MATRIX_BY_ROUTE
                  ? (int32_t)most_expert_tiles((size_t)b.items, weights->count, (size_t)b.tile_items)
                  : PUNA_CEIL_DIV(task->rows, b.tile_items);
    return b;
}

static puna_variant few_variant(const batching *b, int32_t groups, bool has_gates) {
    const int32_t items = b->matrices == MATRIX_BY_ROUTE || b->task->rows == 1 ? 1 : 4;
    const bool is_long = groups > 128;
    const int32_t threads = is_long && items > 1 ? THREADS / 2 : PUNA_MAX(32, b->task->gpu->traits.subgroup);
    const int32_t rows = items > 1 ? 4 : is_long && !has_gates ? 1 : 2;
    return (puna_variant){"product_few", threads, .sizes = {rows, items, has_gates ? rows / 2 : rows}};
}

/* The tallest tile that still gives most cores a block. */
static puna_variant tile_variant(const batching *b, int32_t rows, bool has_gates) {
    const int32_t sides = has_gates ? 2 : 1;
    const puna_traits *traits = &b->task->gpu->traits;
    if (b->in_bytes)
        return (puna_variant){"product_bytes", THREADS, .sizes = {BYTE_ROWS, b->tile_items, BYTE_ROWS_EACH}};
    puna_variant variant = {"product_tiles", THREADS / 2, .sizes = {64, b->tile_items, 64 / sides}};
    const int32_t columns = b->tiles * (b->matrices == MATRIX_BY_HEAD ? b->count : 1);
    for (int32_t tall = LARGEST_TILE; tall >= 32; tall /= 2) {
        const int32_t threads = tall == LARGEST_TILE ? THREADS : THREADS / 2;
        if (!fits_matrices(traits, threads, tall, b->tile_items)) continue;
        variant = (puna_variant){"product_tiles", threads, .sizes = {tall, b->tile_items, tall / sides},
                                 .uses_matrices = true};
        if (4 * columns * PUNA_CEIL_DIV(sides * rows, tall) >= 3 * traits->cores ||
            (b->tile_items == LARGEST_TILE && tall == 64))
            break;
    }
    return variant;
}

/* ---- Launching ---- */

static void prepare(const batching *b, puna_norm norm, puna_address x, int32_t x_stride, size_t width) {
    const puna_task *task = b->task;
    const prepare_args args = {puna_norm_args(task, norm), x, task->gpu->work[PUNA_WORK_PREPARED], x_stride,
                               (int)width};
    const bool in_pieces = b->is_few || b->in_bytes;
    const puna_variant variant = {in_pieces ? "prepare_few" : "prepare_tiles", THREADS,
                                  .sizes = {b->is_few ? FEW_PIECES : BYTE_PIECES}};
    PUNA_LAUNCH(task, &variant, false, &args, b->items / b->items_per_x,
                in_pieces ? PUNA_CEIL_DIV(args.width, 4 * THREADS) : 1);
}

/* `args` says what becomes of the sums. */
static void multiply(const batching *b, puna_linear linear, product_args args, bool beside) {
    const puna_task *task = b->task;
    const puna_tensor *t = linear.weight;
    const puna_matrix *matrix = puna_matrix_of(task, t);
    args.weights = matrix->rows.address, args.unit = matrix->unit;
    args.tables = task->gpu->tables, args.x = task->gpu->work[PUNA_WORK_PREPARED];
    args.bias = puna_copy_of(task, linear.bias), args.scale = puna_scale_of(linear.scale);
    args.choices = b->matrices != MATRIX_BY_ROUTE ? args.x
                   : b->is_few                    ? task->second
                                                  : task->gpu->work[PUNA_WORK_LISTS];
    args.rows = (int)t->rows, args.groups = (int)PUNA_CEIL_DIV(t->cols, GROUP);
    args.row_bytes = (int)puna_compute_row_bytes(t->type, t->cols);
    args.items = b->items, args.matrices = b->matrices, args.count = b->count, args.items_per_x = b->items_per_x;

    const bool has_gates = args.gate && args.gate != args.y;
    puna_variant variant = b->is_few ? few_variant(b, args.groups, has_gates) : tile_variant(b, args.rows, has_gates);
    variant.type = (int32_t)t->type;
    const int32_t heads = b->matrices == MATRIX_BY_HEAD ? b->count : 1,
                  row_blocks = PUNA_CEIL_DIV(args.rows, variant.sizes[b->in_bytes ? 0 : 2]);
    if (b->is_few)
        PUNA_LAUNCH(task, &variant, beside, &args, row_blocks, PUNA_CEIL_DIV(b->items / heads, variant.sizes[1]),
                    heads);
    else
        PUNA_LAUNCH(task, &variant, beside, &args, b->tiles, row_blocks, heads);
}

/* Returns the `gate` for its partner's arguments. A plain gate of the same kind is left to that launch. */
static puna_address multiply_gate(const batching *b, puna_linear gate, const puna_tensor *partner, product_args args) {
    const puna_matrix *own = puna_matrix_of(b->task, gate.weight), *other = puna_matrix_of(b->task, partner);
    const bool can_share = b->is_few || (!b->in_bytes && own->unit == other->unit);
    if (can_share && gate.weight->type == partner->type && !gate.bias && !args.scales && puna_scale_of(gate.scale) == 1)
        return own->rows.address;
    multiply(b, gate, (product_args){.y = args.y, .scales = args.scales, .y_stride = args.y_stride}, false);
    return args.y;
}

void puna_launch_matmul(const puna_task *task) {
    const puna_matmul_op *op = &task->op->matmul;
    const batching b = batch_items(task, ONE_MATRIX, 1, op->parts[0].weight);
    prepare(&b, task->op->norm, task->x, task->x_width, (size_t)task->x_width);
    product_args args = {
        .y = task->y, .residual = task->residual, .y_stride = task->y_width, .act = (int)op->act, .limit = op->limit};
    if (op->gated) args.gate = multiply_gate(&b, op->parts[0], op->parts[1].weight, args);
    for (int p = op->gated; p < op->n_parts; p++) {
        multiply(&b, op->parts[p], args, p > op->gated);
        args.y = puna_floats_on(args.y, (int64_t)op->parts[p].weight->rows);
        args.residual = puna_floats_on(args.residual, (int64_t)op->parts[p].weight->rows);
    }
}

void puna_launch_head_matmul(const puna_task *task) {
    const puna_tensor *weights = task->op->head_matmul.weights;
    const batching b = batch_items(task, MATRIX_BY_HEAD, (int32_t)weights->count, weights);
    const int32_t x_size = task->x_width / b.count, y_size = task->y_width / b.count;
    prepare(&b, (puna_norm){0}, task->x, x_size, weights->cols);
    multiply(&b, (puna_linear){weights}, (product_args){.y = task->y, .y_stride = y_size}, false);
    const elementwise_args rest = {.x = puna_floats_on(task->x, (int64_t)weights->cols),
                                   .y = puna_floats_on(task->y, (int64_t)weights->rows),
                                   .x_stride = x_size,
                                   .y_stride = y_size,
                                   .width = x_size - (int)weights->cols};
    if (rest.width) puna_launch_elementwise(task, rest, b.items, true);
}

void puna_launch_route(const puna_task *task) {
    const puna_route_op *op = &task->op->route;
    const route_args args = {.logits = task->gpu->work[PUNA_WORK_WIDE],
                             .given = task->second,
                             .selection_bias = puna_copy_of(task, op->selection_bias),
                             .scales = puna_copy_of(task, op->expert_scales),
                             .y = task->y,
                             .experts = (int)op->router->rows,
                             .used = op->used,
                             .normalize = op->normalize,
                             .scoring = (int)op->scoring,
                             .by_logit = puna_routes_by_logit(op),
                             .groups = op->groups,
                             .groups_used = op->groups_used,
                             .group_best = op->group_best,
                             .scale = puna_scale_of(op->scale)};
    const batching b = batch_items(task, ONE_MATRIX, 1, op->router);
    prepare(&b, task->op->norm, task->x, task->x_width, (size_t)task->x_width);
    multiply(&b, (puna_linear){op->router, op->bias}, (product_args){.y = args.logits, .y_stride = args.experts},
             false);
    PUNA_LAUNCH(task, (&(puna_variant){"route", THREADS / 2}), false, &args, task->rows);
}

/* Prepares the input, which has a row of `weights` columns for each token or for each item, and sorts the items. */
static batching start_experts(const puna_task *task, int32_t used, const puna_tensor *weights) {
    batching b = batch_items(task, MATRIX_BY_ROUTE, used, weights);
    if ((size_t)task->x_width == weights->cols) b.items_per_x = used;
    prepare(&b, task->op->norm, task->x, (int32_t)weights->cols, weights->cols);
    const sort_args sort = {task->second, task->gpu->work[PUNA_WORK_LISTS], b.items, used, b.n_matrices, b.tile_items,
                            b.tiles};
    if (!b.is_few) PUNA_LAUNCH(task, (&(puna_variant){"sort", THREADS}), true, &sort, 1);
    return b;
}

void puna_launch_expert_matmul(const puna_task *task) {
    const puna_expert_matmul_op *op = &task->op->expert_matmul;
    const batching b = start_experts(task, op->used, op->weights[0]);
    for (int p = 0; p < puna_expert_parts(op); p++) {
        const int64_t first = p * (int64_t)op->weights[0]->rows;
        const product_args args = {.y = puna_floats_on(task->y, first),
                                   .residual = puna_floats_on(task->residual, first),
                                   .scales = puna_copy_of(task, op->scales[p]),
                                   .y_stride = task->y_width / op->used};
        multiply(&b, (puna_linear){op->weights[p], op->biases[p]}, args, p > 0);
    }
}

void puna_launch_experts(const puna_task *task) {
    const puna_experts_op *op = &task->op->experts;
    const puna_address wide = task->gpu->work[PUNA_WORK_WIDE];
    const int inner = (int)op->up->rows;
    batching b = start_experts(task, op->used, op->up);
    product_args inward = {.y = wide, .scales = puna_copy_of(task, op->gate_scales), .y_stride = inner};
    if (op->gate) inward.gate = multiply_gate(&b, (puna_linear){op->gate, op->gate_bias}, op->up, inward);
    inward.scales = puna_copy_of(task, op->up_scales);
    inward.act = (int)op->act, inward.limit = op->limit;
    multiply(&b, (puna_linear){op->up, op->up_bias}, inward, false);

    b.items_per_x = 1;
    prepare(&b, (puna_norm){0}, wide, inner, (size_t)inner);
    multiply(&b, (puna_linear){op->down, op->down_bias}, (product_args){.y = wide, .y_stride = task->y_width}, false);
    const sum_experts_args sum = {wide, task->second, task->residual, task->y, task->y_width, op->used};
    PUNA_LAUNCH(task, (&(puna_variant){"sum_experts", THREADS}), false, &sum, task->rows,
                PUNA_CEIL_DIV(task->y_width, THREADS));
}
