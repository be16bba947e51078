/* Sparse attention and its indexer. Each token has entries of its own, which all of its heads share. So entries are
 * gathered, a page's worth at a time, into blocks of floats that attention's kernels read. */
#include <float.h>
#include <string.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/pages.h"
#include "base/half.h"

/* The entries of one layer that a token takes: those it sees, or else those listed. */
typedef struct {
    puna_cache_layer layer;
    const puna_batch_run *run;
    puna_entries seen;
    const float *list;
} entries;

static const puna_batch_run *run_of(const puna_batch *batch, size_t token) {
    const puna_batch_run *run = batch->runs;
    while (token >= (size_t)run->first_token + (size_t)run->n_tokens) run++;
    return run;
}

static entries entries_of(const puna_program *program, puna_cache_layer layer, size_t token) {
    const puna_batch_run *run = run_of(program->batch, token);
    const int32_t index = run->cache_index + (int32_t)token - run->first_token;
    return (entries){layer, run, puna_entries_seen(&program->graph->groups[layer.group], index), NULL};
}

static size_t block_floats(size_t head_size) { return PUNA_PAGE_TOKENS * PUNA_ROUND_UP(head_size, PANEL_ROWS); }

/* Fills `keys`, and `values` unless it is NULL, from entry `first` on. */
static puna_slots gather(const puna_program *program, const entries *from, int32_t first, float *keys, float *values) {
    const puna_cache_group *shape = &program->graph->groups[from->layer.group];
    const puna_type_info *type = puna_type_of(program->plan->limits.key_type);
    const size_t count = (size_t)PUNA_MIN(PUNA_PAGE_TOKENS, from->seen.count - first), size = (size_t)shape->head_size;
    for (size_t slot = 0; slot < count; slot++) {
        const int32_t e = first + (int32_t)slot;
        const int32_t index = from->list ? (int32_t)from->list[e] : from->seen.first + e * shape->stride;
        float entry[PUNA_MAX_HEAD_SIZE], *lane = keys + slot / PANEL_ROWS * PANEL_ROWS * size + slot % PANEL_ROWS;
        type->decode(entry, puna_entry_at(program, from->layer, from->run, index), size);
        for (size_t i = 0; i < size; i++) lane[i * PANEL_ROWS] = entry[i];
        for (size_t i = 0; values && i < (size_t)shape->latent; i += PANEL_ROWS)
            memcpy(values + i * PUNA_PAGE_TOKENS + slot * PANEL_ROWS, entry + i, PANEL_ROWS * sizeof *entry);
    }
    return (puna_slots){0, count};
}

static puna_kv_block float_block(float *data, int head_size) {
    return (puna_kv_block){.type = PUNA_F32, .head_size = (size_t)head_size, .data = (uint8_t *)data};
}

puna_attention_needs puna_sparse_needs_of(const puna_plan *plan, const puna_op *op, size_t threads) {
    const puna_cache_group *shape = &plan->graph->groups[puna_op_cache_layer(op)->group];
    const size_t size = (size_t)shape->head_size;
    if (op->kind == PUNA_OP_INDEX)
        return (puna_attention_needs){block_floats(size) + ATTENTION_TILE_ROWS * PUNA_PAGE_TOKENS,
                                      threads * (size_t)(plan->limits.context / shape->stride)};
    return (puna_attention_needs){
        2 * block_floats(size) + ATTENTION_TILE_ROWS * PUNA_PAGE_TOKENS + (size_t)op->sparse.heads * (size + 2), 0};
}

/* ---- INDEX ---- */

/* Each token of a wave has a row of scores in `spare`. */
static float *scores_of(const puna_program *program, const puna_op *op, size_t token) {
    const size_t most = (size_t)(program->plan->limits.context / program->graph->groups[op->index.cache.group].stride);
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): there is at least one thread */
    return program->spare + token % program->threads * most;
}

static void score_entries(const puna_worker *worker, const puna_op *op, size_t token, int32_t first) {
    const puna_program *program = worker->program;
    const entries from = entries_of(program, op->index.cache, token);
    if (first >= from.seen.count || (size_t)from.seen.count <= puna_value_width(program, op->out)) return;
    const int size = program->graph->groups[op->index.cache.group].head_size;
    const size_t heads = (size_t)op->index.heads;
    const float *weights = puna_value_data(program, op->second) + token * puna_value_width(program, op->second);
    puna_page_product product = {.block = float_block(worker->mixer, size),
                                 .slots = gather(program, &from, first, worker->mixer, NULL),
                                 .scores = worker->mixer + block_floats((size_t)size)};
    float sums[PUNA_PAGE_TOKENS] = {0};
    for (size_t head = 0; head < heads; head += product.rows) {
        product.rows = PUNA_MIN(ATTENTION_TILE_ROWS, heads - head);
        program->floats.score(&product, puna_value_data(program, op->in) + (token * heads + head) * (size_t)size);
        for (size_t row = 0; row < product.rows; row++) {
            const float *dots = product.scores + row * PUNA_PAGE_TOKENS;
            for (size_t slot = 0; slot < product.slots.end; slot++)
                sums[slot] += weights[head + row] * (dots[slot] > 0 ? dots[slot] : 0);
        }
    }
    memcpy(scores_of(program, op, token) + first, sums, product.slots.end * sizeof *sums);
}

/* Rises with the score. NaN is lowest, and the two zeros are equal. */
static uint32_t rank_of(float score) {
    const uint32_t bits = puna_float_bits(score + 0);
    return isnan(score) ? 0 : bits >> 31 ? ~bits : bits | 1u << 31;
}

/* The rank of the last score that is wanted, found a byte at a time. `*wanted` becomes how many of its equals are. */
static uint32_t lowest_wanted(const float *scores, int32_t count, size_t *wanted) {
    uint32_t known = 0, mask = 0;
    for (int shift = 24; shift >= 0; mask |= 0xffu << shift, shift -= 8) {
        size_t tally[256] = {0};
        for (int32_t e = 0; e < count; e++) {
            const uint32_t rank = rank_of(scores[e]);
            tally[rank >> shift & 0xff] += (rank & mask) == known;
        }
        uint32_t byte = 255;
        for (; byte > 0 && tally[byte] < *wanted; byte--) *wanted -= tally[byte];
        known |= byte << shift;
    }
    return known;
}

static void list_best(const puna_program *program, const puna_op *op, size_t token) {
    const puna_entries seen = entries_of(program, op->index.cache, token).seen;
    const size_t width = puna_value_width(program, op->out);
    const float *scores = scores_of(program, op, token);
    float *out = puna_value_data(program, op->out) + token * width;
    const bool takes_all = (size_t)seen.count <= width;
    size_t equals = width, listed = 0;
    const uint32_t lowest = takes_all ? 0 : lowest_wanted(scores, seen.count, &equals);
    for (int32_t e = 0; e < seen.count; e++) {
        const uint32_t rank = takes_all ? 1 : rank_of(scores[e]);
        if (rank < lowest || (rank == lowest && equals == 0)) continue;
        equals -= rank == lowest;
        out[listed++] = (float)(seen.first + e * program->graph->groups[op->index.cache.group].stride);
    }
    while (listed < width) out[listed++] = -1;
}

/* In waves of a token for each thread: all share the scoring, and then each lists one token's best. */
void puna_cpu_index(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    for (size_t wave = 0; wave < rows; wave += program->threads) {
        const size_t tokens = PUNA_MIN(program->threads, rows - wave);
        size_t most = 0;
        for (size_t t = wave; t < wave + tokens; t++)
            most = PUNA_MAX(most, (size_t)entries_of(program, op->index.cache, t).seen.count);
        if (most > puna_value_width(program, op->out)) {
            puna_pool_barrier(program->pool);
            puna_share share = {.total = tokens * PUNA_CEIL_DIV(most, PUNA_PAGE_TOKENS), .most = SIZE_MAX};
            while (puna_share_next(worker, &share))
                for (size_t unit = share.begin; unit < share.end; unit++)
                    score_entries(worker, op, wave + unit % tokens, (int32_t)(unit / tokens * PUNA_PAGE_TOKENS));
            puna_pool_barrier(program->pool);
        }
        if ((size_t)worker->number < tokens) list_best(program, op, wave + (size_t)worker->number);
    }
}

/* ---- SPARSE_ATTENTION ---- */

/* Some heads of one token. Their sums build up in the op's output. */
typedef struct {
    size_t heads;
    float *keys, *values, *scores, *queries, *sums;
    puna_running_softmax *softmax;
} attending;

static void attend_entries(const puna_program *program, const attending *a, const entries *from) {
    const puna_cache_group *shape = &program->graph->groups[from->layer.group];
    for (int32_t first = 0; first < from->seen.count; first += PUNA_PAGE_TOKENS) {
        puna_page_product product = {.slots = gather(program, from, first, a->keys, a->values), .scores = a->scores};
        for (size_t head = 0; head < a->heads; head += product.rows) {
            float factors[ATTENTION_TILE_ROWS];
            product.rows = PUNA_MIN(ATTENTION_TILE_ROWS, a->heads - head);
            product.block = float_block(a->keys, shape->head_size);
            program->floats.score(&product, a->queries + head * (size_t)shape->head_size);
            program->floats.soften(a->scores, product.rows, product.slots, a->softmax + head, factors);
            product.block = float_block(a->values, shape->latent);
            program->floats.mix(&product, factors, a->sums + head * (size_t)shape->latent);
        }
    }
}

static void attend_heads(const puna_worker *worker, const puna_op *op, size_t token, size_t first_head, size_t heads) {
    const puna_program *program = worker->program;
    const puna_sparse_attention_op *args = &op->sparse;
    const puna_cache_group *shape = &program->graph->groups[args->caches->group];
    const size_t size = (size_t)shape->head_size, value_size = (size_t)shape->latent,
                 at = token * (size_t)args->heads + first_head;
    attending a = {.heads = heads, .keys = worker->mixer, .sums = puna_value_data(program, op->out) + at * value_size};
    a.values = a.keys + block_floats(size);
    a.scores = a.values + block_floats(size);
    a.queries = a.scores + ATTENTION_TILE_ROWS * PUNA_PAGE_TOKENS;
    a.softmax = (puna_running_softmax *)(a.queries + heads * size);
    const float *queries = puna_value_data(program, op->in) + at * size;
    for (size_t i = 0; i < heads * size; i++) a.queries[i] = queries[i] * args->scale;
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): every result has a buffer */
    memset(a.sums, 0, heads * value_size * sizeof *a.sums);
    for (size_t h = 0; h < heads; h++)
        a.softmax[h] =
            (puna_running_softmax){args->sinks ? args->sinks[first_head + h] : -FLT_MAX, args->sinks != NULL};

    for (int c = 0; c < args->n_caches; c++) {
        entries from = entries_of(program, args->caches[c], token);
        if (op->second && c == args->n_caches - 1) {
            const size_t width = puna_value_width(program, op->second);
            from.list = puna_value_data(program, op->second) + token * width;
            for (from.seen.count = 0; (size_t)from.seen.count < width && from.list[from.seen.count] >= 0;)
                from.seen.count++;
        }
        attend_entries(program, &a, &from);
    }
    for (size_t h = 0; h < heads; h++) {
        const float inverse = 1 / a.softmax[h].sum;
        for (size_t i = 0; i < value_size; i++) a.sums[h * value_size + i] *= inverse;
    }
}

/* Threads divide the tokens; and if those are too few, their heads. */
void puna_cpu_sparse_attention(puna_worker *worker, const puna_op *op, size_t rows) {
    const size_t heads = (size_t)op->sparse.heads;
    const size_t slice = PUNA_CEIL_DIV(heads, PUNA_CEIL_DIV(worker->program->threads, rows)),
                 slices = PUNA_CEIL_DIV(heads, slice);
    for (size_t unit; (unit = puna_pool_ticket(worker->program->pool)) < rows * slices;) {
        const size_t first = unit % slices * slice;
        attend_heads(worker, op, unit / slices, first, PUNA_MIN(slice, heads - first));
    }
}
