/* Storing keys and values, and attending to all of them or to the best. */
#include "backend/compute/program.h"

enum { HEAD_THREADS = 64, THREADS = 128, LEAST_MATRIX_QUERIES = 16, MOST_SPLITS = 64, BLOCKS_PER_CORE = 4 };

void puna_launch_rope_store(const puna_task *task) {
    const puna_compute *gpu = task->gpu;
    const puna_rope_store_op *op = &task->op->rope_store;
    const puna_limits *limits = &gpu->plan->limits;
    const puna_cache_group *group = &gpu->plan->graph->groups[op->cache.group];
    puna_variant variant = {
        "heads", HEAD_THREADS, PUNA_F32,
        .sizes = {group->head_size, op->rope.pairs, op->rope.first, op->rope.pairing == PUNA_ROPE_HALVES}};
    heads_args args = {.norm = puna_norm_args(task, op->q_norm),
                       .x = task->x,
                       .y = task->y,
                       .frequencies = puna_copy_of(task, op->rope.frequencies),
                       .axes = puna_copy_of(task, op->rope.axes),
                       .positions = gpu->batch.address + gpu->packed.positions,
                       .x_stride = task->x_width,
                       .y_stride = task->y_width,
                       .normed = group->head_size,
                       .norm_last = op->norm_last,
                       .magnitude = op->rope.magnitude,
                       .growth = op->growth.strength,
                       .growth_span = op->growth.span,
                       .growth_offset = op->growth.offset};
    if (op->heads) PUNA_LAUNCH(task, &variant, false, &args, task->rows, op->heads);
    if (op->queries_only) return;

    const puna_page_layout page = puna_page_layout_of(group, limits);
    args.norm = puna_norm_args(task, op->k_norm), args.normed = puna_value_size(group);
    args.x = group->latent ? task->second : puna_floats_on(task->x, task->y_width);
    args.x_stride = group->latent ? task->second_width : task->x_width;
    args.y = gpu->layers[op->cache.group][op->cache.layer], args.y_stride = (int)page.bytes;
    args.token_slots = gpu->batch.address + gpu->packed.slots[op->cache.group], args.slots = puna_page_slots(group);
    args.position_shift = PUNA_MAX(group->stride - 1, 0);
    variant.type = (int32_t)limits->key_type;
    PUNA_LAUNCH(task, &variant, op->heads > 0, &args, task->rows, group->kv_heads);
    if (group->latent) return;

    args.norm = (norm_args){0};
    args.x = puna_floats_on(args.x, (int64_t)group->kv_heads * group->head_size), args.y += page.values_at;
    variant = (puna_variant){"heads", HEAD_THREADS, (int32_t)limits->value_type, .sizes = {group->head_size}};
    PUNA_LAUNCH(task, &variant, true, &args, task->rows, group->kv_heads);
}

/* ---- Attention ---- */

typedef struct {
    int32_t queries, keys, threads;
    bool uses_matrices;
} tiling;

static bool fits(const puna_traits *traits, int32_t head_size, tiling t) {
    int32_t scores = t.keys;
    if (t.uses_matrices) {
        const int32_t teams = t.threads / traits->matrix_subgroup, bands = t.queries / traits->matrix_m;
        if (teams % bands) return false;
        scores = PUNA_MAX(scores, teams / bands * traits->matrix_n);
    }
    const int32_t stride = PUNA_ROUND_UP(head_size, GROUP) / 8 + 1, bookkeeping = 8 * t.threads + 12 * t.queries;
    const int32_t bytes =
        16 * ((t.queries + t.keys) * stride + t.queries * (t.keys / 8 + 1)) + 4 * t.queries * (scores + 4);
    return bytes + bookkeeping <= traits->shared_bytes;
}

/* `queries` is how many a run has for each KV head, on average. */
static tiling choose_tiling(const puna_traits *traits, int32_t head_size, int32_t queries) {
    if (traits->matrix_m && queries >= LEAST_MATRIX_QUERIES) {
        const int32_t threads = PUNA_MAX(THREADS, 4 * traits->matrix_subgroup);
        const tiling tilings[] = {
            {64, 32, threads, true}, {32, 32, threads, true}, {16, 64, threads, true}, {16, 16, threads, true}};
        for (const tiling *t = tilings; t < tilings + PUNA_COUNT(tilings); t++)
            if ((t->queries <= queries || t->queries == 16) && fits(traits, head_size, *t)) return *t;
    }
    tiling t = {queries <= 4 ? 4 : queries <= 8 ? 8 : 16, 32, THREADS};
    if (!fits(traits, head_size, t)) t.keys = 16;
    if (!fits(traits, head_size, t)) t.queries = 8;
    return t;
}

/* The most keys or entries that a token of this step may see. */
static int32_t most_seen(const puna_compute *gpu, const puna_cache_group *group) {
    const int32_t longest = PUNA_MIN(gpu->packed.shape.most_pages * PUNA_PAGE_TOKENS, gpu->plan->limits.context);
    return PUNA_CEIL_DIV(group->window ? PUNA_MIN(longest, group->window) : longest, PUNA_MAX(group->stride, 1));
}

/* Divides the keys until every core has a few blocks. */
static int32_t choose_splits(const puna_task *task, int32_t seen, int32_t heads, tiling t, int32_t blocks) {
    const int64_t split_bytes = (int64_t)task->rows * (task->y_width + 2 * heads) * (int64_t)sizeof(float);
    const int32_t useful = PUNA_MIN(BLOCKS_PER_CORE * task->gpu->traits.cores / blocks, seen / t.keys);
    const int32_t possible = (int32_t)PUNA_MIN(PUNA_PARTIAL_BYTES / split_bytes, MOST_SPLITS);
    return PUNA_MAX(PUNA_MIN(useful, possible), 1);
}

static void merge_splits(const puna_task *task, int32_t heads, int32_t splits) {
    const merge_args args = {task->gpu->work[PUNA_WORK_WIDE], task->y, task->y_width / heads, splits};
    if (splits > 1) PUNA_LAUNCH(task, (&(puna_variant){"merge", THREADS}), false, &args, task->rows * heads);
}

void puna_launch_attention(const puna_task *task) {
    const puna_compute *gpu = task->gpu;
    const puna_attention_op *op = &task->op->attention;
    const puna_limits *limits = &gpu->plan->limits;
    const puna_cache_group *group = &gpu->plan->graph->groups[op->cache.group];
    const puna_page_layout page = puna_page_layout_of(group, limits);
    const puna_address pages = gpu->layers[op->cache.group][op->cache.layer], batch = gpu->batch.address;

    const int32_t runs = gpu->packed.shape.runs, shared_heads = op->heads / group->kv_heads,
                  queries = task->rows * shared_heads;
    const tiling t = choose_tiling(&gpu->traits, group->head_size, queries / runs);
    const int32_t tiles = runs == task->rows ? runs * PUNA_CEIL_DIV(shared_heads, t.queries)
                                             : PUNA_CEIL_DIV(queries, t.queries) + runs - 1;
    const int32_t splits = choose_splits(task, most_seen(gpu, group), op->heads, t, tiles * group->kv_heads);
    const attention_args args = {.keys = pages,
                                 .values = group->latent ? 0 : pages + page.values_at,
                                 .q = task->x,
                                 .y = splits > 1 ? gpu->work[PUNA_WORK_WIDE] : task->y,
                                 .sinks = puna_copy_of(task, op->sinks),
                                 .tables = gpu->tables,
                                 .runs = batch + gpu->packed.runs,
                                 .page_tables = batch + gpu->packed.page_tables,
                                 .last_visible = op->is_causal ? 0 : batch + gpu->packed.last_visible,
                                 .page_bytes = (int)page.bytes,
                                 .n_runs = runs,
                                 .tokens = task->rows,
                                 .heads = op->heads,
                                 .kv_heads = group->kv_heads,
                                 .window = group->window,
                                 .window_kind = (int)group->window_kind,
                                 .cache_group = op->cache.group,
                                 .splits = splits,
                                 .scale = op->scale,
                                 .soft_cap = op->soft_cap};
    const puna_variant variant = {"attention",
                                  t.threads,
                                  (int32_t)limits->key_type,
                                  (int32_t)limits->value_type,
                                  {group->head_size, puna_value_size(group), t.queries, t.keys},
                                  t.uses_matrices};
    PUNA_LAUNCH(task, &variant, false, &args, tiles, group->kv_heads, splits);
    merge_splits(task, op->heads, splits);
}

/* ---- Sparse attention ---- */

static entries_args entries_of(const puna_compute *gpu, puna_cache_layer layer) {
    const puna_cache_group *group = &gpu->plan->graph->groups[layer.group];
    return (entries_args){gpu->layers[layer.group][layer.layer], layer.group, group->stride, group->window,
                          (int)group->window_kind};
}

void puna_launch_sparse_attention(const puna_task *task) {
    const puna_compute *gpu = task->gpu;
    const puna_sparse_attention_op *op = &task->op->sparse;
    const puna_cache_layer first = op->caches[0], last = op->caches[op->n_caches - 1];
    const puna_cache_group *groups = gpu->plan->graph->groups, *group = &groups[last.group];
    const int32_t listed = task->second ? task->second_width : 0, of_last = most_seen(gpu, group);
    const int32_t seen =
        (op->n_caches > 1 ? most_seen(gpu, &groups[first.group]) : 0) + (listed ? PUNA_MIN(listed, of_last) : of_last);
    const tiling t = choose_tiling(&gpu->traits, group->head_size, op->heads);
    const int32_t tiles = task->rows * PUNA_CEIL_DIV(op->heads, t.queries);
    const int32_t splits = choose_splits(task, seen, op->heads, t, tiles);
    const sparse_attention_args args = {.first_layer =
                                            op->n_caches > 1 ? entries_of(gpu, first) : (entries_args){.stride = 1},
                                        .last_layer = entries_of(gpu, last),
                                        .q = task->x,
                                        .y = splits > 1 ? gpu->work[PUNA_WORK_WIDE] : task->y,
                                        .sinks = puna_copy_of(task, op->sinks),
                                        .tables = gpu->tables,
                                        .runs = gpu->batch.address + gpu->packed.runs,
                                        .page_tables = gpu->batch.address + gpu->packed.page_tables,
                                        .lists = task->second,
                                        .heads = op->heads,
                                        .listed = listed,
                                        .splits = splits,
                                        .scale = op->scale};
    const puna_variant variant = {"sparse_attention", t.threads, (int32_t)gpu->plan->limits.key_type,
                                  .sizes = {group->head_size, puna_value_size(group), t.queries, t.keys},
                                  .uses_matrices = t.uses_matrices};
    PUNA_LAUNCH(task, &variant, false, &args, tiles, 1, splits);
    merge_splits(task, op->heads, splits);
}

size_t puna_index_work(const puna_plan *plan, const puna_op *op) {
    enum { ENOUGH_BYTES = 32 << 20 };
    const int32_t entries = PUNA_CEIL_DIV(plan->limits.context, plan->graph->groups[op->index.cache.group].stride);
    const size_t row_bytes = (size_t)entries * sizeof(uint32_t);
    return PUNA_MAX(PUNA_MIN((size_t)plan->limits.tokens * row_bytes, ENOUGH_BYTES), row_bytes);
}

/* Takes as many tokens at a time as there is room for scores. */
void puna_launch_index(const puna_task *task) {
    const puna_compute *gpu = task->gpu;
    const puna_index_op *op = &task->op->index;
    const puna_cache_group *group = &gpu->plan->graph->groups[op->cache.group];
    index_args args = {.layer = entries_of(gpu, op->cache),
                       .q = task->x,
                       .weights = task->second,
                       .scores = gpu->work[PUNA_WORK_WIDE],
                       .y = task->y,
                       .tables = gpu->tables,
                       .runs = gpu->batch.address + gpu->packed.runs,
                       .page_tables = gpu->batch.address + gpu->packed.page_tables,
                       .heads = op->heads,
                       .weights_stride = task->second_width,
                       .most_entries = most_seen(gpu, group),
                       .listed = task->y_width};
    const puna_variant scoring = {"index_scores", THREADS, (int32_t)gpu->plan->limits.key_type,
                                  .sizes = {group->head_size}};
    const int32_t at_once = (int32_t)(puna_index_work(gpu->plan, task->op) / sizeof(uint32_t)) / args.most_entries;
    for (; args.first_token < task->rows; args.first_token += at_once) {
        const int32_t tokens = PUNA_MIN(task->rows - args.first_token, at_once);
        PUNA_LAUNCH(task, &scoring, false, &args, tokens, PUNA_CEIL_DIV(args.most_entries, THREADS));
        PUNA_LAUNCH(task, (&(puna_variant){"index_list", 2 * THREADS}), false, &args, tokens);
    }
}
