/* What each op computes. */
#include <math.h>
#include <string.h>

#include "backend/ref/ref.h"

/* ---- Shared arithmetic ---- */

/* Four running sums, so that no addition waits for the one before it. */
static double dot(const float *a, const float *b, size_t n) {
    double sums[4] = {0};
    size_t i = 0;
    for (; i + 4 <= n; i += 4)
        for (size_t lane = 0; lane < 4; lane++) sums[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < n; i++) sums[0] += (double)a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* `out` may be `x`. */
static void normalize(const puna_norm *norm, const float *x, size_t n, float *out) {
    if (norm->kind == PUNA_NORM_NONE) {
        memmove(out, x, n * sizeof *x);
        return;
    }
    double mean = 0, variance = 0;
    if (norm->kind == PUNA_NORM_LAYER)
        for (size_t i = 0; i < n; i++) mean += x[i] / (double)n;
    for (size_t i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)n;
    const double scale = 1 / sqrt(variance + norm->eps);
    for (size_t i = 0; i < n; i++)
        out[i] = (float)((x[i] - mean) * scale * norm->gain[i] + (norm->bias ? norm->bias[i] : 0));
}

static double activate(puna_activation act, double x) {
    const double sqrt_2_over_pi = 0.7978845608028654;
    switch (act) {
    case PUNA_ACT_SILU: return x / (1 + exp(-x));
    case PUNA_ACT_GELU_TANH: return x / 2 * (1 + tanh(sqrt_2_over_pi * (x + 0.044715 * x * x * x)));
    case PUNA_ACT_NONE: break;
    }
    return x;
}

static void decode_row(puna_ref_matrix matrix, size_t row, float *out) {
    matrix.type->decode(out, matrix.bytes + row * matrix.row_bytes, matrix.cols);
}

/* out[t * stride + r] = row r of the matrix times row t of x, plus bias[r]. */
static void project(puna_ref *ref, puna_ref_matrix matrix, const float *bias, const float *x, size_t n_rows, float *out,
                    size_t stride) {
    for (size_t r = 0; r < matrix.rows; r++) {
        decode_row(matrix, r, ref->row);
        for (size_t t = 0; t < n_rows; t++)
            out[t * stride + r] = (float)(dot(ref->row, x + t * matrix.cols, matrix.cols) + (bias ? bias[r] : 0));
    }
}

/* ---- Ops on rows ---- */

/* An op's input, after the op's norm, and its output. */
typedef struct {
    const float *in;
    float *out;
    size_t rows, in_width, out_width;
} operands;

static void embed(puna_ref *ref, const puna_embed_op *op, operands io) {
    const puna_batch *batch = ref->batch;
    for (size_t t = 0; t < io.rows; t++) {
        const puna_token token = batch->tokens[t];
        float *out = io.out + t * io.out_width;
        if (token >= 0)
            decode_row(puna_ref_matrix_of(ref, op->table, 0), (size_t)token, out);
        else
            memcpy(out, batch->embeddings + (size_t)(-1 - token) * io.out_width, io.out_width * sizeof *out);
        if (!op->positions) continue;
        decode_row(puna_ref_matrix_of(ref, op->positions, 0), (size_t)batch->positions[t].axis[0], ref->row);
        for (size_t i = 0; i < io.out_width; i++) out[i] += ref->row[i];
    }
}

static void select_rows(const puna_batch *batch, operands io) {
    for (size_t t = 0; t < io.rows; t++)
        memcpy(io.out + t * io.out_width, io.in + (size_t)batch->outputs[t] * io.in_width, io.in_width * sizeof *io.in);
}

static void matmul(puna_ref *ref, const puna_matmul_op *op, operands io) {
    size_t column = 0;
    for (int p = 0; p < op->n_parts; p++) {
        const puna_ref_matrix matrix = puna_ref_matrix_of(ref, op->parts[p].weight, 0);
        float *out = op->gated && p == 1 ? ref->second : io.out + column;
        project(ref, matrix, op->parts[p].bias, io.in, io.rows, out, io.out_width);
        column += matrix.rows;
    }
    for (size_t i = 0; i < io.rows * io.out_width; i++)
        io.out[i] = (float)(activate(op->act, io.out[i]) * (op->gated ? ref->second[i] : 1));
}

/* ---- Experts ---- */

static void route_row(const puna_route_op *op, const float *logits, float *out) {
    const size_t n_experts = op->router->rows, used = (size_t)op->used;
    bool taken[PUNA_MAX_EXPERTS] = {false};
    for (size_t k = 0; k < used; k++) {
        size_t best = SIZE_MAX;
        for (size_t e = 0; e < n_experts; e++)
            if (!taken[e] && (best == SIZE_MAX || logits[e] > logits[best])) best = e;
        taken[best] = true;
        out[k] = (float)best;
    }
    const double highest = logits[(size_t)out[0]];
    double sum = 0;
    for (size_t e = 0; e < n_experts; e++)
        if (taken[e] || !op->normalize) sum += exp(logits[e] - highest);
    for (size_t k = 0; k < used; k++) out[used + k] = (float)(exp(logits[(size_t)out[k]] - highest) / sum);
}

static void route(puna_ref *ref, const puna_route_op *op, operands io) {
    for (size_t t = 0; t < io.rows; t++) {
        project(ref, puna_ref_matrix_of(ref, op->router, 0), NULL, io.in + t * io.in_width, 1, ref->gate, 0);
        route_row(op, ref->gate, io.out + t * io.out_width);
    }
}

static void add_expert(puna_ref *ref, const puna_experts_op *op, size_t expert, float weight, const float *x,
                       float *out) {
    project(ref, puna_ref_matrix_of(ref, op->gate, expert), NULL, x, 1, ref->gate, 0);
    project(ref, puna_ref_matrix_of(ref, op->up, expert), NULL, x, 1, ref->up, 0);
    for (size_t i = 0; i < op->gate->rows; i++) ref->gate[i] = (float)(activate(op->act, ref->gate[i]) * ref->up[i]);
    project(ref, puna_ref_matrix_of(ref, op->down, expert), NULL, ref->gate, 1, ref->up, 0);
    for (size_t i = 0; i < op->down->rows; i++) out[i] += weight * ref->up[i];
}

static void experts(puna_ref *ref, const puna_experts_op *op, const float *routes, operands io) {
    const size_t used = (size_t)op->used;
    memset(io.out, 0, io.rows * io.out_width * sizeof *io.out);
    for (size_t t = 0; t < io.rows; t++) {
        const float *ids = routes + t * 2 * used, *weights = ids + used;
        for (size_t k = 0; k < used; k++)
            add_expert(ref, op, (size_t)ids[k], weights[k], io.in + t * io.in_width, io.out + t * io.out_width);
    }
}

/* ---- Attention ---- */

static void rotate(const puna_rope *rope, const puna_position *position, float *head) {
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

static void norm_and_rotate(const puna_norm *norm, const puna_rope *rope, const puna_position *position,
                            const float *in, size_t width, size_t head_size, float *out) {
    for (size_t at = 0; at < width; at += head_size) {
        normalize(norm, in + at, head_size, out + at);
        rotate(rope, position, out + at);
    }
}

static void rope_store(puna_ref *ref, const puna_rope_store_op *op, const puna_batch_run *run, operands io) {
    const puna_cache_group *group = &ref->plan->graph->groups[op->cache.group];
    const puna_limits *limits = &ref->plan->limits;
    const size_t head_size = (size_t)group->head_size, kv_width = (size_t)group->kv_heads * head_size;
    for (int32_t i = 0; i < run->n_tokens; i++) {
        const size_t t = (size_t)run->first_token + (size_t)i;
        const puna_position *position = &ref->batch->positions[t];
        const float *q = io.in + t * io.in_width, *k = q + io.out_width, *v = k + kv_width;
        norm_and_rotate(&op->q_norm, &op->rope, position, q, io.out_width, head_size, io.out + t * io.out_width);
        norm_and_rotate(&op->k_norm, &op->rope, position, k, kv_width, head_size, ref->row);
        uint8_t *keys = puna_ref_slot(ref, op->cache, run, run->cache_index + i, PUNA_REF_KEYS);
        uint8_t *values = puna_ref_slot(ref, op->cache, run, run->cache_index + i, PUNA_REF_VALUES);
        puna_type_of(limits->key_type)->encode(keys, ref->row, kv_width);
        puna_type_of(limits->value_type)->encode(values, v, kv_width);
    }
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

/* One head of one token, over the cache indices from `first` to `last`. */
static void attend(const puna_ref *ref, const puna_attention_op *op, const puna_batch_run *run, int head, int32_t first,
                   int32_t last, const float *query, float *out) {
    const puna_cache_group *group = &ref->plan->graph->groups[op->cache.group];
    const puna_type_info *key_type = puna_type_of(ref->plan->limits.key_type);
    const puna_type_info *value_type = puna_type_of(ref->plan->limits.value_type);
    const size_t n = (size_t)group->head_size, kv_head = (size_t)(head / (op->heads / group->kv_heads));
    const size_t key_at = puna_row_bytes(key_type->type, kv_head * n);
    const size_t value_at = puna_row_bytes(value_type->type, kv_head * n);

    softmax_sum sum = {.highest = -INFINITY};
    for (int32_t index = first; index <= last; index++) {
        float key[PUNA_MAX_HEAD_SIZE], value[PUNA_MAX_HEAD_SIZE];
        key_type->decode(key, puna_ref_slot(ref, op->cache, run, index, PUNA_REF_KEYS) + key_at, n);
        value_type->decode(value, puna_ref_slot(ref, op->cache, run, index, PUNA_REF_VALUES) + value_at, n);
        softmax_add(&sum, op->scale * dot(query, key, n), value, n);
    }
    for (size_t i = 0; i < n; i++) out[i] = (float)(sum.sums[i] / sum.total);
}

static void attention(const puna_ref *ref, const puna_attention_op *op, const puna_batch_run *run, operands io) {
    const puna_cache_group *group = &ref->plan->graph->groups[op->cache.group];
    for (int32_t i = 0; i < run->n_tokens; i++) {
        const int32_t token = run->first_token + i, index = run->cache_index + i;
        const int32_t first = group->window ? PUNA_MAX(index - group->window + 1, 0) : 0;
        const int32_t last = ref->batch->last_visible ? ref->batch->last_visible[token] : index;
        for (int head = 0; head < op->heads; head++) {
            const size_t at = (size_t)token * io.in_width + (size_t)(head * group->head_size);
            attend(ref, op, run, head, first, last, io.in + at, io.out + at);
        }
    }
}

/* ---- Candidates ---- */

/* Tokens arrive by rising id, so a newcomer goes behind its equals. */
static void offer(puna_candidates *best, int32_t capacity, puna_candidate newcomer) {
    if (best->count == capacity && newcomer.logit <= best->top[capacity - 1].logit) return;
    if (best->count < capacity) best->count++;
    int32_t at = best->count - 1;
    for (; at > 0 && best->top[at - 1].logit < newcomer.logit; at--) best->top[at] = best->top[at - 1];
    best->top[at] = newcomer;
}

static void pick_row(const puna_pick *pick, const float *row, float *logits, puna_candidates *best) {
    *best = (puna_candidates){0};
    if (!pick->count) return;
    memcpy(logits, row, (size_t)pick->n_tokens * sizeof *row);
    for (int32_t i = 0; i < pick->n_adjustments; i++) {
        const puna_adjustment *change = &pick->adjustments[i];
        float *logit = &logits[change->token];
        *logit = (*logit > 0 ? *logit / change->repeat : *logit * change->repeat) + change->bias;
    }
    for (puna_token t = 0; t < pick->n_tokens; t++) {
        if (isnan(logits[t]) || (pick->allowed && !(pick->allowed[t / 32] >> t % 32 & 1))) logits[t] = -INFINITY;
        if (logits[t] > -INFINITY) offer(best, pick->count, (puna_candidate){t, logits[t]});
    }
    if (!pick->want_log_sum) return;
    best->log_sum = best->count ? best->top[0].logit : -INFINITY;
    if (isinf(best->log_sum)) return;
    double sum = 0;
    for (puna_token t = 0; t < pick->n_tokens; t++) sum += exp((double)logits[t] - best->log_sum);
    best->log_sum = (float)(best->log_sum + log(sum));
}

static void candidates(puna_ref *ref, operands io) {
    for (size_t t = 0; t < io.rows; t++)
        pick_row(&ref->batch->picks[t], io.in + t * io.in_width, ref->row, &ref->picked[t]);
    ref->has_picked = true;
}

/* ---- Every op: a norm on the way in, a residual on the way out ---- */

static operands operands_of(puna_ref *ref, const puna_op *op) {
    const puna_graph *graph = ref->plan->graph;
    operands io = {.in = puna_ref_value(ref, op->in),
                   .out = puna_ref_value(ref, op->out),
                   .rows = puna_value_rows(graph, op->out ? op->out : op->in, ref->batch),
                   .in_width = graph->shapes[op->in].width,
                   .out_width = graph->shapes[op->out].width};
    if (op->norm.kind == PUNA_NORM_NONE) return io;
    for (size_t t = 0; t < io.rows; t++)
        normalize(&op->norm, io.in + t * io.in_width, io.in_width, ref->normed + t * io.in_width);
    io.in = ref->normed;
    return io;
}

void puna_ref_run_op(puna_ref *ref, const puna_op *op) {
    const puna_batch *batch = ref->batch;
    const operands io = operands_of(ref, op);
    if (!io.rows) return;
    switch (op->kind) {
    case PUNA_OP_EMBED: embed(ref, &op->embed, io); break;
    case PUNA_OP_SELECT_ROWS: select_rows(batch, io); break;
    case PUNA_OP_NORM: memcpy(io.out, io.in, io.rows * io.in_width * sizeof *io.in); break;
    case PUNA_OP_MATMUL: matmul(ref, &op->matmul, io); break;
    case PUNA_OP_ROPE_STORE:
        for (int32_t r = 0; r < batch->n_runs; r++) rope_store(ref, &op->rope_store, &batch->runs[r], io);
        break;
    case PUNA_OP_ATTENTION:
        for (int32_t r = 0; r < batch->n_runs; r++) attention(ref, &op->attention, &batch->runs[r], io);
        break;
    case PUNA_OP_ROUTE: route(ref, &op->route, io); break;
    case PUNA_OP_EXPERTS: experts(ref, &op->experts, puna_ref_value(ref, op->routes), io); break;
    case PUNA_OP_CANDIDATES: candidates(ref, io); break;
    case PUNA_OP_KINDS: break;
    }
    if (!op->residual) return;
    const float *residual = puna_ref_value(ref, op->residual);
    for (size_t i = 0; i < io.rows * io.out_width; i++) io.out[i] += residual[i];
}
