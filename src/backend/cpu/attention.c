/* Attention over pages. A query's keys are cut into segments at fixed cache indices. Each segment has its own running
 * softmax, a page at a time, and segments are merged in order. So a result is the same whether one thread computes it
 * beside many other queries, or several threads share its segments. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/pages.h"

enum {
    SEGMENT_TOKENS = 8 * PUNA_PAGE_TOKENS,
    TASK_ROWS = 96,       /* query rows that share a page while it is in the first-level cache */
    TASKS_PER_THREAD = 4, /* with fewer, generation divides segments among threads too */
};

typedef struct {
    const puna_cache_group *cache;
    size_t head_size, value_size, width; /* `width` is a value padded to whole panels */
    size_t kv_heads, group;              /* query heads per KV head */
    size_t copies; /* a stored head counts as so many KV heads, where the threads would otherwise lack tasks */
    size_t task_tokens;
} geometry;

static geometry geometry_of(const puna_graph *graph, const puna_op *op, size_t most_copies) {
    const puna_cache_group *cache = &graph->groups[op->attention.cache.group];
    const size_t value_size = (size_t)puna_value_size(cache), group = (size_t)(op->attention.heads / cache->kv_heads);
    size_t copies = PUNA_MAX(1, PUNA_MIN(most_copies, group));
    while (group % copies) copies--;
    return (geometry){.cache = cache,
                      .head_size = (size_t)cache->head_size,
                      .value_size = value_size,
                      .width = PUNA_ROUND_UP(value_size, PANEL_ROWS),
                      .kv_heads = (size_t)cache->kv_heads * copies,
                      .group = group / copies,
                      .copies = copies,
                      .task_tokens = PUNA_MAX(1, TASK_ROWS / group)};
}

/* Some rows' weighted sums of values, not yet divided by the sums of their weights. */
typedef struct {
    float *sums;
    puna_running_softmax *softmax;
} partial;

static size_t partial_floats(const geometry *shape, size_t rows) {
    return PUNA_ROUND_UP(rows * (shape->width + 2), PANEL_ROWS);
}

static partial partial_at(const geometry *shape, float *memory, size_t rows) {
    return (partial){memory, (puna_running_softmax *)(memory + rows * shape->width)};
}

static void clear(const geometry *shape, partial result, size_t rows) {
    memset(result.sums, 0, rows * shape->width * sizeof(float));
    for (size_t row = 0; row < rows; row++) result.softmax[row] = (puna_running_softmax){-FLT_MAX, 0};
}

static void merge(const geometry *shape, partial total, partial part, size_t rows) {
    for (size_t row = 0; row < rows; row++) {
        const puna_running_softmax a = total.softmax[row], b = part.softmax[row];
        if (b.sum == 0) continue; /* the row sees nothing of this segment */
        const float max = PUNA_MAX(a.max, b.max), kept = expf(a.max - max), added = expf(b.max - max);
        total.softmax[row] = (puna_running_softmax){max, a.sum * kept + b.sum * added};
        for (size_t i = row * shape->width; i < (row + 1) * shape->width; i++)
            total.sums[i] = total.sums[i] * kept + part.sums[i] * added;
    }
}

/* A block of a page widened to bytes, and the values of a latent one. */
static size_t widened_floats(const geometry *shape) {
    return PUNA_PAGE_TOKENS * PUNA_ROUND_UP(shape->head_size, PANEL_ROWS) / sizeof(float);
}
static size_t transposed_floats(const geometry *shape) { return PUNA_PAGE_TOKENS * (size_t)shape->cache->latent; }

puna_attention_needs puna_attention_needs_of(const puna_plan *plan, const puna_op *op, size_t threads) {
    const geometry shape = geometry_of(plan->graph, op, 1);
    const size_t rows = shape.task_tokens * shape.group, segments = (size_t)plan->limits.context / SEGMENT_TOKENS + 1;
    const size_t most_divided = PUNA_MIN(TASKS_PER_THREAD * threads, (size_t)plan->limits.runs * shape.kv_heads);
    return (puna_attention_needs){
        .own = widened_floats(&shape) + transposed_floats(&shape) + 2 * partial_floats(&shape, rows) +
               rows * (PUNA_PAGE_TOKENS + shape.head_size + 1),
        .shared = PUNA_MAX(most_divided * segments, threads) * partial_floats(&shape, shape.group)};
}

/* Consecutive tokens of one run against one KV head. Its rows are each token's query heads in turn. */
typedef struct {
    const puna_program *program;
    const puna_op *op;
    const geometry *shape;
    const puna_batch_run *run;
    size_t first_token, rows, kv_head;
    puna_slots seen[TASK_ROWS]; /* cache indices, by token */
    puna_slots seen_by_any;
    partial total, segment;
    float *widened, *transposed, *scores, *queries, *factors;
} task;

static void open_task(task *t, const puna_worker *worker, const puna_batch_run *run, size_t first_token, size_t tokens,
                      size_t kv_head) {
    const geometry *shape = t->shape;
    t->run = run;
    t->first_token = first_token;
    t->rows = tokens * shape->group;
    t->kv_head = kv_head;
    t->widened = worker->mixer;
    t->transposed = t->widened + widened_floats(shape);
    t->total = partial_at(shape, t->transposed + transposed_floats(shape), t->rows);
    t->segment = partial_at(shape, t->total.sums + partial_floats(shape, t->rows), t->rows);
    t->scores = t->segment.sums + partial_floats(shape, t->rows);
    t->queries = t->scores + t->rows * PUNA_PAGE_TOKENS;
    t->factors = t->queries + t->rows * shape->head_size;

    const int32_t *last_visible = t->op->attention.is_causal ? NULL : t->program->batch->last_visible;
    t->seen_by_any = (puna_slots){SIZE_MAX, 0};
    for (size_t i = 0; i < tokens; i++) {
        const int32_t index = run->cache_index + (int32_t)(first_token + i) - run->first_token;
        const puna_seen seen =
            puna_seen_from(shape->cache, index, last_visible ? last_visible[first_token + i] : index);
        t->seen[i] = (puna_slots){(size_t)seen.first, (size_t)seen.last + 1};
        t->seen_by_any.first = PUNA_MIN(t->seen_by_any.first, t->seen[i].first);
        t->seen_by_any.end = PUNA_MAX(t->seen_by_any.end, t->seen[i].end);
    }
}

/* Which of the batch's heads a row is. */
static size_t head_of(const task *t, size_t row) {
    const geometry *shape = t->shape;
    const size_t token = t->first_token + row / shape->group;
    return (token * shape->kv_heads + t->kv_head) * shape->group + row % shape->group;
}

static void load_queries(const task *t) {
    const size_t size = t->shape->head_size;
    const puna_attention_op *op = &t->op->attention;
    const float scale = op->soft_cap > 0 ? op->scale / op->soft_cap : op->scale;
    for (size_t row = 0; row < t->rows; row++) {
        const float *query = puna_value_data(t->program, t->op->in) + head_of(t, row) * size;
        for (size_t i = 0; i < size; i++) t->queries[row * size + i] = query[i] * scale;
    }
}

static void start_total(const task *t) {
    const puna_attention_op *op = &t->op->attention;
    clear(t->shape, t->total, t->rows);
    for (size_t row = 0; op->sinks && row < t->rows; row++)
        t->total.softmax[row] = (puna_running_softmax){op->sinks[head_of(t, row) % (size_t)op->heads], 1};
}

static void store_results(const task *t) {
    const size_t size = t->shape->value_size;
    for (size_t row = 0; row < t->rows; row++) {
        float *out = puna_value_data(t->program, t->op->out) + head_of(t, row) * size;
        const float *sums = t->total.sums + row * t->shape->width, inverse = 1 / t->total.softmax[row].sum;
        for (size_t i = 0; i < size; i++) out[i] = sums[i] * inverse;
    }
}

static puna_slots within_page(puna_slots seen, size_t page) {
    const size_t start = page * PUNA_PAGE_TOKENS;
    const size_t first = PUNA_MAX(seen.first, start), end = PUNA_MIN(seen.end, start + PUNA_PAGE_TOKENS);
    return first < end ? (puna_slots){first - start, end - start} : (puna_slots){0, 0};
}

static bool same_slots(puna_slots a, puna_slots b) { return a.first == b.first && a.end == b.end; }

/* Sets up the tile of rows that starts at `row`. False if none of them sees the page. */
static bool place_tile(const task *t, size_t row, size_t tile_rows, size_t page, puna_page_product *product) {
    product->rows = PUNA_MIN(tile_rows, t->rows - row);
    product->scores = t->scores + row * PUNA_PAGE_TOKENS;
    const size_t first = (uint32_t)row / (uint32_t)t->shape->group;
    puna_slots seen = t->seen[first];
    for (size_t i = first + 1; i * t->shape->group < row + product->rows; i++)
        seen.end = PUNA_MAX(seen.end, t->seen[i].end);
    product->slots = within_page(seen, page);
    return product->slots.end > 0;
}

static puna_kv_block block_of(const task *t, size_t page, puna_kv_side side) {
    const puna_cache_layer layer = t->op->attention.cache;
    return puna_page_block(t->program, layer, t->run->pages[layer.group][page], t->kv_head / t->shape->copies, side);
}

static puna_kv_block readable_block(const task *t, size_t page, puna_kv_side side) {
    puna_kv_block block = block_of(t, page, side);
    if (!puna_kv_is_narrow(block.type)) return block;
    t->program->floats.widen(&block, side, (int8_t *)t->widened);
    block.data = (uint8_t *)t->widened;
    return block;
}

static puna_kv_block values_within(const task *t, puna_kv_block keys) {
    t->program->floats.transpose(&keys, puna_kv_element_bytes(keys.type), t->shape->value_size,
                                 (uint8_t *)t->transposed);
    keys.head_size = t->shape->value_size;
    keys.data = (uint8_t *)t->transposed;
    return keys;
}

static void cap_scores(const task *t, float *scores, size_t count) {
    const float cap = t->op->attention.soft_cap;
    t->program->floats.activate(PUNA_ACT_TANH, 0, scores, NULL, count);
    for (size_t i = 0; i < count; i++) scores[i] *= cap;
}

static void attend_page(const task *t, size_t page, partial result) {
    const puna_float_kernels *kernels = &t->program->floats;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a task has at least one row */
    const size_t tiles = PUNA_CEIL_DIV(t->rows, ATTENTION_TILE_ROWS), tile_rows = PUNA_CEIL_DIV(t->rows, tiles);
    const puna_pages *pages = &t->program->pages[t->op->attention.cache.group];

    /* Each product prefetches its share of the next page's keys, and of its values, which follow them. */
    const size_t next = (page + 1) * PUNA_PAGE_TOKENS < t->seen_by_any.end ? page + 1 : page;
    puna_page_product product = {.block = readable_block(t, page, PUNA_KEYS),
                                 .ahead = block_of(t, next, PUNA_KEYS).data,
                                 .ahead_gap = (pages->key_bytes + pages->value_bytes) / MEMORY_STREAMS};
    product.ahead_bytes = product.ahead_gap / (2 * tiles);
    for (size_t row = 0; row < t->rows; row += tile_rows, product.ahead += product.ahead_bytes)
        if (place_tile(t, row, tile_rows, page, &product))
            kernels->score(&product, t->queries + row * t->shape->head_size);

    const size_t tokens = t->rows / t->shape->group;
    for (size_t token = 0, end = 1; token < tokens; token = end++) {
        const puna_slots slots = within_page(t->seen[token], page);
        while (end < tokens && same_slots(within_page(t->seen[end], page), slots)) end++;
        const size_t row = token * t->shape->group, rows = (end - token) * t->shape->group;
        if (t->op->attention.soft_cap > 0 && slots.end)
            cap_scores(t, t->scores + row * PUNA_PAGE_TOKENS, rows * PUNA_PAGE_TOKENS);
        kernels->soften(t->scores + row * PUNA_PAGE_TOKENS, rows, slots, result.softmax + row, t->factors + row);
    }

    product.block = t->shape->cache->latent ? values_within(t, product.block) : readable_block(t, page, PUNA_VALUES);
    for (size_t row = 0; row < t->rows; row += tile_rows, product.ahead += product.ahead_bytes)
        if (place_tile(t, row, tile_rows, page, &product))
            kernels->mix(&product, t->factors + row, result.sums + row * t->shape->width);
}

static void attend_segment(const task *t, size_t segment, partial result) {
    const size_t first = PUNA_MAX(t->seen_by_any.first, segment * SEGMENT_TOKENS);
    const size_t end = PUNA_MIN(t->seen_by_any.end, (segment + 1) * SEGMENT_TOKENS);
    clear(t->shape, result, t->rows);
    if (first >= end) return;
    for (size_t page = first / PUNA_PAGE_TOKENS; page * PUNA_PAGE_TOKENS < end; page++) attend_page(t, page, result);
}

static void attend_whole(task *t) {
    load_queries(t);
    start_total(t);
    for (size_t s = t->seen_by_any.first / SEGMENT_TOKENS; s * SEGMENT_TOKENS < t->seen_by_any.end; s++) {
        attend_segment(t, s, t->segment);
        merge(t->shape, t->total, t->segment, t->rows);
    }
    store_results(t);
}

/* Threads divide the tasks, taking a run's later and longer ones first. */
static void divide_tasks(const puna_worker *worker, task *t) {
    const puna_batch *batch = t->program->batch;
    const size_t task_tokens = t->shape->task_tokens;
    size_t ticket = puna_pool_ticket(t->program->pool), before = 0;
    for (const puna_batch_run *run = batch->runs; run < batch->runs + batch->n_runs; run++) {
        const size_t tokens = (size_t)run->n_tokens, per_head = PUNA_CEIL_DIV(tokens, task_tokens);
        for (; ticket < before + per_head * t->shape->kv_heads; ticket = puna_pool_ticket(t->program->pool)) {
            const size_t first = (per_head - 1 - (ticket - before) % per_head) * task_tokens;
            open_task(t, worker, run, (size_t)run->first_token + first, PUNA_MIN(task_tokens, tokens - first),
                      (ticket - before) / per_head);
            attend_whole(t);
        }
        before += per_head * t->shape->kv_heads;
    }
}

static partial shared_partial(const task *t, size_t index) {
    return partial_at(t->shape, t->program->spare + index * partial_floats(t->shape, t->rows), t->rows);
}

/* For a few sequences of one token each: threads divide the segments, and then the merging. */
static void divide_segments(const puna_worker *worker, task *t, size_t tasks, size_t segments) {
    const puna_batch_run *runs = t->program->batch->runs;
    const size_t kv_heads = t->shape->kv_heads;
    for (size_t ticket; (ticket = puna_pool_ticket(t->program->pool)) < tasks * segments;) {
        const size_t token = ticket % tasks / kv_heads;
        open_task(t, worker, &runs[token], token, 1, ticket % kv_heads);
        load_queries(t);
        attend_segment(t, ticket / tasks, shared_partial(t, ticket));
    }
    puna_pool_barrier(t->program->pool);
    for (size_t ticket; (ticket = puna_pool_ticket(t->program->pool)) < tasks;) {
        open_task(t, worker, &runs[ticket / kv_heads], ticket / kv_heads, 1, ticket % kv_heads);
        start_total(t);
        for (size_t s = 0; s < segments; s++) merge(t->shape, t->total, shared_partial(t, s * tasks + ticket), t->rows);
        store_results(t);
    }
}

void puna_cpu_attention(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_batch *batch = worker->program->batch;
    const puna_graph *graph = worker->program->graph;
    size_t segments = 1;
    for (int32_t i = 0; i < batch->n_runs; i++)
        segments = PUNA_MAX(segments, (size_t)batch->runs[i].cache_index / SEGMENT_TOKENS + 1);
    const size_t pieces = rows * (size_t)graph->groups[op->attention.cache.group].kv_heads * segments;
    const geometry shape = geometry_of(graph, op, worker->program->threads / pieces);
    task t = {.program = worker->program, .op = op, .shape = &shape};
    const size_t tasks = rows * shape.kv_heads;
    if (batch->n_tokens == batch->n_runs && segments > 1 && tasks <= TASKS_PER_THREAD * worker->program->threads)
        divide_segments(worker, &t, tasks, segments);
    else
        divide_tasks(worker, &t);
}
