/* Norms and rotates queries and keys, and stores keys and values. */
#include <math.h>
#include <string.h>

#include "backend/cache_rounding.h"
#include "backend/cpu/ops.h"
#include "backend/cpu/pages.h"

static bool same_turns(const puna_rope *a, const puna_rope *b) {
    return a->pairs == b->pairs && a->frequencies == b->frequencies && a->axes == b->axes &&
           a->magnitude == b->magnitude;
}

/* The cosines, then the sines, of a rotation to `back` tokens before a position. */
static void compute_turns(const puna_rope *rope, const puna_position *position, int32_t back, float *turns) {
    for (int i = 0; i < rope->pairs; i++) {
        const float angle = (float)(position->axis[rope->axes ? rope->axes[i] : 0] - back) * rope->frequencies[i];
        turns[i] = cosf(angle) * rope->magnitude;
        turns[rope->pairs + i] = sinf(angle) * rope->magnitude;
    }
}

/* Each token's turns. Layers that rotate alike share them. */
static void prepare_turns(puna_worker *worker, const puna_rope *rope, size_t rows) {
    if (rope->pairs == 0 || (worker->turns_for && same_turns(worker->turns_for, rope))) return;
    const puna_program *program = worker->program;
    for (puna_share share = {.total = rows, .most = rows}; puna_share_next(worker, &share);)
        for (size_t t = share.begin; t < share.end; t++)
            compute_turns(rope, &program->batch->positions[t], 0, program->turns + t * 2 * (size_t)rope->pairs);
    worker->turns_for = rope;
    puna_pool_barrier(program->pool);
}

PUNA_INLINE void turn_pairs(float *restrict first, float *restrict second, size_t step, const float *turns,
                            size_t pairs) {
    for (size_t i = 0; i < pairs; i++) {
        const float a = first[i * step], b = second[i * step];
        first[i * step] = a * turns[i] - b * turns[pairs + i];
        second[i * step] = a * turns[pairs + i] + b * turns[i];
    }
}

static void rotate(const puna_rope *rope, float *head, const float *turns) {
    head += rope->first;
    if (rope->pairing == PUNA_ROPE_HALVES)
        turn_pairs(head, head + rope->pairs, 1, turns, (size_t)rope->pairs);
    else
        turn_pairs(head, head + 1, 2, turns, (size_t)rope->pairs);
}

/* The norm covers the head's first `normed` elements. */
static void prepare_head(const puna_rope_store_op *op, const puna_norm *norm, size_t normed, const float *turns,
                         const float *in, size_t size, float *out) {
    const size_t done = op->norm_last ? 0 : normed;
    if (done) puna_norm_row(norm, out, in, done);
    memcpy(out + done, in + done, (size - done) * sizeof *in);
    rotate(&op->rope, out, turns);
    if (op->norm_last) puna_norm_row(norm, out, out, normed);
}

static void grow_queries(puna_query_growth growth, int32_t position, float *queries, size_t count) {
    const int64_t spans = ((int64_t)position + growth.offset) / growth.span;
    const float factor = 1 + growth.strength * log1pf((float)spans);
    for (size_t i = 0; i < count; i++) queries[i] *= factor;
}

static void store_entry(const puna_program *program, const puna_op *op, const puna_batch_run *run, size_t token,
                        const float *in) {
    const puna_rope_store_op *args = &op->rope_store;
    const puna_cache_group *shape = &program->graph->groups[args->cache.group];
    const int32_t index = run->cache_index + (int32_t)token - run->first_token;
    if ((index + 1) % shape->stride) return;
    float turns[PUNA_MAX_HEAD_SIZE], key[PUNA_MAX_HEAD_SIZE];
    compute_turns(&args->rope, &program->batch->positions[token], shape->stride - 1, turns);
    prepare_head(args, &args->k_norm, (size_t)shape->latent, turns, in, (size_t)shape->head_size, key);
    puna_round_for_cache(program->plan->limits.key_type, puna_entry_at(program, args->cache, run, index), key,
                         (size_t)shape->head_size);
}

/* One token's key and value of one head, and the queries that read them. */
static void rope_store_head(const puna_program *program, const puna_op *op, const puna_batch_run *run, size_t token,
                            size_t kv_head) {
    const puna_rope_store_op *args = &op->rope_store;
    const puna_cache_group *shape = &program->graph->groups[args->cache.group];
    const size_t size = (size_t)shape->head_size, heads = (size_t)args->heads, kv_heads = (size_t)shape->kv_heads;
    const float *in = puna_value_data(program, op->in) + token * puna_value_width(program, op->in);
    const float *turns = program->turns + token * 2 * (size_t)args->rope.pairs;

    const size_t group_width = heads / kv_heads * size;
    float *queries = heads ? puna_value_data(program, op->out) + token * heads * size + kv_head * group_width : NULL;
    for (size_t at = 0; at < group_width; at += size)
        prepare_head(args, &args->q_norm, size, turns, in + kv_head * group_width + at, size, queries + at);
    if (args->growth.strength != 0)
        grow_queries(args->growth, program->batch->positions[token].axis[0], queries, group_width);
    if (args->queries_only) return;

    const float *keys = shape->latent
                            ? puna_value_data(program, op->second) + token * puna_value_width(program, op->second)
                            : in + heads * size;
    if (shape->stride) {
        store_entry(program, op, run, token, keys);
        return;
    }
    float key[PUNA_MAX_HEAD_SIZE];
    prepare_head(args, &args->k_norm, (size_t)puna_value_size(shape), turns, keys + kv_head * size, size, key);

    const size_t index = (size_t)run->cache_index + token - (size_t)run->first_token;
    const int32_t page = run->pages[args->cache.group][index / PUNA_PAGE_TOKENS];
    for (puna_kv_side side = PUNA_KEYS; side <= (shape->latent ? PUNA_KEYS : PUNA_VALUES); side++) {
        const puna_kv_block block = puna_page_block(program, args->cache, page, kv_head, side);
        puna_store_head(&program->floats, &block, side, index % PUNA_PAGE_TOKENS,
                        side == PUNA_KEYS ? key : keys + (kv_heads + kv_head) * size);
    }
}

void puna_cpu_rope_store(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const size_t kv_heads = (size_t)program->graph->groups[op->rope_store.cache.group].kv_heads;
    prepare_turns(worker, &op->rope_store.rope, rows);
    const puna_batch_run *run = program->batch->runs;
    for (puna_share share = {.total = rows * kv_heads, .most = SIZE_MAX}; puna_share_next(worker, &share);) {
        for (size_t unit = share.begin; unit < share.end; unit++) {
            const size_t token = unit / kv_heads;
            while (token >= (size_t)run->first_token + (size_t)run->n_tokens) run++;
            rope_store_head(program, op, run, token, unit % kv_heads);
        }
    }
}
