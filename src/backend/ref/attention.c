/* Rotation, the stored keys and values, and attention over them. */
#include <math.h>
#include <string.h>

#include "backend/cache_rounding.h"
#include "backend/ref/ops.h"

static void rotate(const puna_rope *rope, const puna_position *position, float *head) {
    head += rope->first;
    for (int i = 0; i < rope->pairs; i++) {
        const float angle = (float)position->axis[rope->axes ? rope->axes[i] : 0] * rope->frequencies[i];
        const double cosine = cos((double)angle) * rope->magnitude, sine = sin((double)angle) * rope->magnitude;
        float *first = rope->pairing == PUNA_ROPE_ADJACENT ? &head[2 * i] : &head[i];
        float *second = rope->pairing == PUNA_ROPE_ADJACENT ? first + 1 : first + rope->pairs;
        const double a = *first, b = *second;
        *first = (float)(a * cosine - b * sine);
        *second = (float)(a * sine + b * cosine);
    }
}

/* The norm covers a head's first `normed` elements. */
static void prepare_heads(const puna_rope_store_op *op, const puna_norm *norm, size_t normed,
                          const puna_position *position, float *heads, size_t width, size_t head_size) {
    for (float *head = heads; head < heads + width; head += head_size) {
        if (!op->norm_last) puna_ref_normalize(norm, head, normed, head);
        rotate(&op->rope, position, head);
        if (op->norm_last) puna_ref_normalize(norm, head, normed, head);
    }
}

void puna_ref_rope_store(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token,
                         puna_ref_operands io) {
    const puna_rope_store_op *args = &op->rope_store;
    const puna_cache_group *group = &ref->plan->graph->groups[args->cache.group];
    const puna_limits *limits = &ref->plan->limits;
    const size_t head_size = (size_t)group->head_size, kv_width = (size_t)group->kv_heads * head_size;
    const puna_position *position = &ref->batch->positions[token];
    const float *in = io.in + token * io.in_width;

    float *queries = memcpy(io.out + token * io.out_width, in, io.out_width * sizeof *in);
    prepare_heads(args, &args->q_norm, head_size, position, queries, io.out_width, head_size);
    if (args->growth.strength != 0) {
        const int64_t spans = ((int64_t)position->axis[0] + args->growth.offset) / args->growth.span;
        for (size_t i = 0; i < io.out_width; i++)
            queries[i] *= (float)(1 + args->growth.strength * log1p((double)spans));
    }
    if (args->queries_only) return;

    const int32_t index = puna_ref_cache_index(run, token);
    puna_position key_position = *position;
    if (group->stride && (index + 1) % group->stride) return;
    for (int axis = 0; group->stride && axis < PUNA_POSITION_AXES; axis++) key_position.axis[axis] -= group->stride - 1;
    const float *keys = group->latent ? io.second + token * io.second_width : in + io.out_width;
    memcpy(ref->row, keys, kv_width * sizeof *keys);
    prepare_heads(args, &args->k_norm, (size_t)puna_value_size(group), &key_position, ref->row, kv_width, head_size);
    puna_round_for_cache(limits->key_type, puna_ref_slot(ref, args->cache, run, index, PUNA_REF_KEYS), ref->row,
                         kv_width);
    if (group->latent) return;
    puna_round_for_cache(limits->value_type, puna_ref_slot(ref, args->cache, run, index, PUNA_REF_VALUES),
                         keys + kv_width, kv_width);
}

/* A softmax-weighted sum that takes its terms one at a time, keeping weights relative to the highest score so far. */
typedef struct {
    double highest, total;
    double sums[PUNA_MAX_HEAD_SIZE];
} softmax_sum;

static void softmax_add(softmax_sum *sum, double score, const float *value, size_t n) {
    if (score > sum->highest) {
        const double shrink = exp(sum->highest - score);
        for (size_t i = 0; i < n; i++) sum->sums[i] *= shrink;
        sum->total *= shrink;
        sum->highest = score;
    }
    const double weight = exp(score - sum->highest);
    for (size_t i = 0; i < n; i++) sum->sums[i] += weight * value[i];
    sum->total += weight;
}

/* One head of one token. */
static void attend(const puna_ref *ref, const puna_attention_op *op, const puna_batch_run *run, int head,
                   puna_seen seen, const float *query, float *out) {
    const puna_cache_group *group = &ref->plan->graph->groups[op->cache.group];
    const puna_type_info *key_type = puna_type_of(ref->plan->limits.key_type);
    const puna_type_info *value_type = puna_type_of(ref->plan->limits.value_type);
    const size_t n = (size_t)group->head_size, value_size = (size_t)puna_value_size(group);
    const size_t kv_head = (size_t)(head / (op->heads / group->kv_heads));
    const size_t key_at = puna_row_bytes(key_type->type, kv_head * n);
    const size_t value_at = puna_row_bytes(value_type->type, kv_head * n);

    softmax_sum sum = {.highest = op->sinks ? op->sinks[head] : -INFINITY, .total = op->sinks != NULL};
    for (int32_t index = seen.first; index <= seen.last; index++) {
        float key[PUNA_MAX_HEAD_SIZE], value[PUNA_MAX_HEAD_SIZE];
        key_type->decode(key, puna_ref_slot(ref, op->cache, run, index, PUNA_REF_KEYS) + key_at, n);
        if (!group->latent)
            value_type->decode(value, puna_ref_slot(ref, op->cache, run, index, PUNA_REF_VALUES) + value_at, n);
        double score = op->scale * puna_ref_dot(query, key, n);
        if (op->soft_cap > 0) score = op->soft_cap * tanh(score / op->soft_cap);
        softmax_add(&sum, score, group->latent ? key : value, value_size);
    }
    for (size_t i = 0; i < value_size; i++) out[i] = (float)(sum.sums[i] / sum.total);
}

void puna_ref_attention(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token,
                        puna_ref_operands io) {
    const puna_cache_group *group = &ref->plan->graph->groups[op->attention.cache.group];
    const int32_t index = puna_ref_cache_index(run, token), *last_visible = ref->batch->last_visible;
    const puna_seen seen =
        puna_seen_from(group, index, last_visible && !op->attention.is_causal ? last_visible[token] : index);
    for (int head = 0; head < op->attention.heads; head++)
        attend(ref, &op->attention, run, head, seen, io.in + token * io.in_width + (size_t)(head * group->head_size),
               io.out + token * io.out_width + (size_t)(head * puna_value_size(group)));
}

/* ---- Over entries ---- */

static void read_entry(const puna_ref *ref, puna_cache_layer layer, const puna_batch_run *run, int32_t index,
                       float *key) {
    puna_type_of(ref->plan->limits.key_type)
        ->decode(key, puna_ref_slot(ref, layer, run, index, PUNA_REF_KEYS),
                 (size_t)ref->plan->graph->groups[layer.group].head_size);
}

void puna_ref_index(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token, puna_ref_operands io) {
    const puna_cache_group *group = &ref->plan->graph->groups[op->index.cache.group];
    const puna_entries seen = puna_entries_seen(group, puna_ref_cache_index(run, token));
    const size_t n = (size_t)group->head_size;
    float *scores = ref->scores, *out = io.out + token * io.out_width;
    for (int32_t e = 0; e < seen.count; e++) {
        float key[PUNA_MAX_HEAD_SIZE];
        double score = 0;
        read_entry(ref, op->index.cache, run, seen.first + e * group->stride, key);
        for (size_t h = 0; h < (size_t)op->index.heads; h++)
            score += io.second[token * io.second_width + h] *
                     fmax(0, puna_ref_dot(io.in + token * io.in_width + h * n, key, n));
        scores[e] = isnan(score) ? -INFINITY : (float)score;
    }
    size_t listed = 0;
    for (int32_t e = 0; e < seen.count; e++) {
        size_t better = 0;
        for (int32_t other = 0; other < seen.count; other++)
            better += scores[other] > scores[e] || (scores[other] == scores[e] && other < e);
        if (better < io.out_width) out[listed++] = (float)(seen.first + e * group->stride);
    }
    while (listed < io.out_width) out[listed++] = -1;
}

void puna_ref_sparse_attention(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token,
                               puna_ref_operands io) {
    const puna_sparse_attention_op *args = &op->sparse;
    const size_t n = io.in_width / (size_t)args->heads, value_size = io.out_width / (size_t)args->heads;
    for (size_t head = 0; head < (size_t)args->heads; head++) {
        softmax_sum sum = {.highest = args->sinks ? args->sinks[head] : -INFINITY, .total = args->sinks != NULL};
        for (int c = 0; c < args->n_caches; c++) {
            const puna_cache_group *group = &ref->plan->graph->groups[args->caches[c].group];
            const puna_entries seen = puna_entries_seen(group, puna_ref_cache_index(run, token));
            const float *list = io.second && c == args->n_caches - 1 ? io.second + token * io.second_width : NULL;
            for (int32_t e = 0; list ? (size_t)e < io.second_width && list[e] >= 0 : e < seen.count; e++) {
                float key[PUNA_MAX_HEAD_SIZE];
                read_entry(ref, args->caches[c], run, list ? (int32_t)list[e] : seen.first + e * group->stride, key);
                softmax_add(&sum, args->scale * puna_ref_dot(io.in + token * io.in_width + head * n, key, n), key,
                            value_size);
            }
        }
        for (size_t i = 0; i < value_size; i++)
            io.out[token * io.out_width + head * value_size + i] = (float)(sum.sums[i] / sum.total);
    }
}
