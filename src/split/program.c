/* A split as a back end's program. A step is done in `finish`, so the caller is free until then, as with a GPU. */
#include "split/pages.h"
#include "split/split.h"

/* The shortest pieces of a prompt that cost little speed, and the most that a pipeline has for each hop. */
enum { CPU_PIECE = 64, CPU_PIECE_WITH_EXPERTS = 256, GPU_PIECE = 512, PIECES_PER_HOP = 8, PIECE_STEP = 16 };

static puna_split *split_of(puna_program *program) { return (puna_split *)program; }

/* A share that failed has left the others in the middle of something, so none can go on. */
static puna_status conclude(puna_split *split, puna_status status, puna_error *failure, puna_error *err) {
    if (status == PUNA_OK) return PUNA_OK;
    status = puna_member_fail(&split->first, failure);
    return puna_fail(err, status, "%s", failure->message);
}

static puna_status refuse_single_ops(puna_error *err) {
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "a split model cannot be watched op by op; use --split-mode none");
}

/* ---- Steps ---- */

static int32_t least_piece(const puna_split *split) {
    const puna_graph *graph = split->first.division.graph;
    for (int s = 0; s < split->n_shares; s++)
        if (split->shares[s].facts.is_gpu) return GPU_PIECE;
    /* Every piece reads nearly all experts, and the more threads there are, the longer they wait for memory. */
    const int32_t asked = PUNA_MAX(split->load.load.threads, split->load.load.batch_threads);
    const int32_t threads = asked ? asked : split->shares->facts.threads;
    for (size_t i = 0; i < graph->n_ops; i++)
        if (graph->ops[i].kind == PUNA_OP_ROUTE) return PUNA_MIN(CPU_PIECE * threads, CPU_PIECE_WITH_EXPERTS);
    return CPU_PIECE;
}

static int32_t piece_tokens(const puna_split *split, int32_t tokens) {
    int32_t hops = 0;
    for (int s = 1; s < split->n_shares; s++) hops += split->first.division.portions[s].stages->n_ops > 0;
    const int32_t pieces = tokens < 2 * CPU_PIECE ? 1 : PUNA_MIN(tokens / least_piece(split), PIECES_PER_HOP * hops);
    return PUNA_ROUND_UP(PUNA_CEIL_DIV(tokens, PUNA_MAX(pieces, 1)), PIECE_STEP);
}

static puna_status step(puna_split *split, const puna_batch *batch, puna_error *err) {
    puna_member *first = &split->first;
    const size_t bytes = puna_batch_pack(first->division.graph, batch, first->packed);
    const puna_order order = {.kind = PUNA_ORDER_STEP, .step = {bytes, piece_tokens(split, batch->n_tokens)}};
    PUNA_TRY(puna_order_all(first->setup.link, &order, first->packed, bytes, err));
    return puna_member_step(first, batch, order.step.piece_tokens, err);
}

static puna_status begin(puna_program *program, const puna_batch *batch, puna_error *err) {
    puna_share_link *link = split_of(program)->first.setup.link;
    PUNA_TRY(link->check(link, err));
    split_of(program)->batch = batch;
    return PUNA_OK;
}

static puna_status run(puna_program *program, size_t first_op, size_t n_ops, puna_error *err) {
    return first_op == 0 && n_ops == split_of(program)->first.division.graph->n_ops ? PUNA_OK : refuse_single_ops(err);
}

/* Each share works out the adapters' scales from the batch. */
static puna_status write_value(puna_program *program, puna_value value, const float *rows, puna_error *err) {
    (void)rows;
    return value == split_of(program)->first.division.graph->adapter_scales ? PUNA_OK : refuse_single_ops(err);
}

static puna_status finish(puna_program *program, const puna_candidates **picked, puna_error *err) {
    puna_split *split = split_of(program);
    puna_error failure;
    const puna_status status = step(split, split->batch, &failure);
    split->batch = NULL;
    *picked = split->first.picked;
    return conclude(split, status, &failure, err);
}

/* The first share's value for a result; zero for any other value. */
static puna_value own_result(const puna_split *split, puna_value value) {
    const puna_graph *whole = split->first.division.graph, *own = split->first.plan.graph;
    return value == whole->logits ? own->logits : value == whole->hidden ? own->hidden : 0;
}

static puna_status read_value(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                              puna_error *err) {
    const puna_split *split = split_of(program);
    if (split->batch || !own_result(split, value)) return refuse_single_ops(err);
    return split->first.device.backend->read(split->first.program, own_result(split, value), first_row, n_rows, rows,
                                             err);
}

static float *row_in_place(puna_program *program, puna_value value, size_t row) {
    const puna_split *split = split_of(program);
    return split->first.device.backend->row_in_place(split->first.program, own_result(split, value), row);
}

/* ---- Pages ---- */

static puna_status copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err) {
    puna_split *split = split_of(program);
    const puna_order order = {.kind = PUNA_ORDER_COPY_PAGE, .page = {{group}, from, to}};
    puna_error failure;
    puna_status status = puna_order_all(split->first.setup.link, &order, NULL, 0, &failure);
    if (status == PUNA_OK) status = puna_member_move_page(&split->first, &order, &failure);
    return conclude(split, status, &failure, err);
}

/* Moves one share's part between that share and the first one's buffer. */
static puna_status move_part(puna_member *first, int share, const puna_order *order, size_t bytes, puna_error *err) {
    if (share == 0) return puna_member_move_page(first, order, err);
    const puna_transfer transfers[] = {{share, true, (void *)order, sizeof *order},
                                       {share, order->kind == PUNA_ORDER_IMPORT_PAGE, first->page, bytes}};
    return first->setup.link->exchange(first->setup.link, transfers, PUNA_COUNT(transfers), PUNA_WAIT_IN_STEP, err);
}

static puna_status move_parts(puna_split *split, const puna_order *order, uint8_t *whole, puna_error *err) {
    puna_member *first = &split->first;
    const puna_cache_layer at = order->page.layer;
    const puna_cache_group *group = &first->division.graph->groups[at.group];
    const puna_limits *limits = &first->plan.limits;
    const bool is_export = order->kind == PUNA_ORDER_EXPORT_PAGE;
    puna_columns exported = {0};
    for (int s = 0; s < split->n_shares; s++) {
        const puna_cache_part *part = &first->division.portions[s].cache[at.group][at.layer];
        const size_t before = puna_columns_count(&exported);
        puna_columns_add_all(&exported, &part->held, 0);
        if (!part->held.n_spans || (is_export && puna_columns_count(&exported) == before)) continue;
        if (!is_export) puna_page_part_copy(group, limits, part, whole, first->page, false);
        PUNA_TRY(move_part(first, s, order, puna_page_part_bytes(group, limits, part), err));
        if (is_export) puna_page_part_copy(group, limits, part, whole, first->page, true);
    }
    return PUNA_OK;
}

static puna_status move_page(puna_program *program, const puna_order *order, void *bytes, puna_error *err) {
    puna_error failure;
    return conclude(split_of(program), move_parts(split_of(program), order, bytes, &failure), &failure, err);
}

static puna_status export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                               puna_error *err) {
    return move_page(program, &(puna_order){.kind = PUNA_ORDER_EXPORT_PAGE, .page = {layer, page}}, bytes, err);
}

static puna_status import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                               puna_error *err) {
    return move_page(program, &(puna_order){.kind = PUNA_ORDER_IMPORT_PAGE, .page = {layer, page}}, (void *)bytes, err);
}

/* The weights go when the split is closed. */
static void destroy(puna_program *program) { (void)program; }

void puna_split_make_backend(puna_split *split) {
    split->backend = (puna_backend){.abi = PUNA_BACKEND_ABI,
                                    .name = "split",
                                    .destroy = destroy,
                                    .begin = begin,
                                    .run = run,
                                    .write = write_value,
                                    .read = read_value,
                                    .row_in_place = split->first.device.backend->row_in_place ? row_in_place : NULL,
                                    .finish = finish,
                                    .copy_page = copy_page,
                                    .export_page = export_page,
                                    .import_page = import_page};
}
