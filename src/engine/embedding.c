#include "engine/embedding.h"

#include <math.h>
#include <string.h>

/* ---- The layers after pooling ---- */

/* In lanes, which a compiler may make vectors of without changing the order of any sum. */
static float dot(const float *a, const float *b, size_t count) {
    enum { LANES = 16 };
    float sums[LANES] = {0}, sum = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++) sum += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum;
}

static float activate(puna_activation act, float x) {
    switch (act) {
    case PUNA_ACT_TANH: return tanhf(x);
    case PUNA_ACT_RELU: return x < 0 ? 0 : x;
    case PUNA_ACT_SILU: return x / (1 + expf(-x));
    case PUNA_ACT_GELU: return 0.5f * x * (1 + erff(x * 0.70710678f));
    case PUNA_ACT_GELU_TANH: return 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
    default: return x;
    }
}

static void layer_norm(const puna_norm *norm, float *x, int count) {
    double mean = 0, variance = 0;
    for (int i = 0; i < count; i++) mean += (double)x[i] / count;
    for (int i = 0; i < count; i++) variance += (x[i] - mean) * (x[i] - mean) / count;
    const double scale = 1 / sqrt(variance + norm->eps);
    for (int i = 0; i < count; i++) x[i] = (float)((x[i] - mean) * scale) * norm->gain[i];
    for (int i = 0; norm->bias && i < count; i++) x[i] += norm->bias[i];
}

static void softmax(float *x, int count) {
    float highest = x[0], sum = 0;
    for (int i = 1; i < count; i++) highest = fmaxf(highest, x[i]);
    for (int i = 0; i < count; i++) sum += x[i] = expf(x[i] - highest);
    for (int i = 0; i < count; i++) x[i] /= sum;
}

static void apply_head(const puna_pooling *pooling, const float *in, float *between, float *result) {
    if (pooling->n_layers == 0) memcpy(result, in, (size_t)pooling->size * sizeof *result);
    for (int l = 0; l < pooling->n_layers; l++) {
        const puna_head_layer *layer = &pooling->layers[l];
        const size_t cols = (size_t)layer->cols;
        float *out = l == pooling->n_layers - 1 ? result : between;
        for (int r = 0; r < layer->rows; r++) {
            const float bias = layer->bias ? layer->bias[r] : 0;
            out[r] = activate(layer->act, dot(layer->weights + (size_t)r * cols, in, cols) + bias);
        }
        if (layer->norm.kind) layer_norm(&layer->norm, out, layer->rows);
        in = out;
    }
    if (pooling->softmax) softmax(result, pooling->size);
}

/* ---- Pooling ---- */

bool puna_embedding_init(puna_embedding *embedding, const puna_pooling *pooling, int32_t tokens) {
    const bool is_pooled = pooling->tokens != PUNA_POOL_NONE;
    *embedding = (puna_embedding){.count = (size_t)pooling->size * (size_t)(is_pooled ? 1 : tokens)};
    embedding->values = puna_malloc(embedding->count, sizeof *embedding->values);
    if (is_pooled) embedding->sums = puna_calloc((size_t)pooling->width, sizeof *embedding->sums);
    return embedding->values && (embedding->sums || !is_pooled);
}

void puna_embedding_free(puna_embedding *embedding) {
    puna_free(embedding->sums);
    puna_free(embedding->values);
}

void puna_embedding_choose_rows(const puna_pooling *pooling, puna_task *task) {
    task->first_output = pooling->tokens == PUNA_POOL_LAST ? task->n_tokens - 1 : 0;
    task->has_one_output = pooling->tokens == PUNA_POOL_FIRST;
}

size_t puna_embedding_spare(const puna_pooling *pooling) {
    return (size_t)pooling->width + (size_t)pooling->layers[0].rows;
}

void puna_embedding_add(puna_embedding *embedding, const puna_pooling *pooling, const float *row, float *spare) {
    if (embedding->sums)
        for (int i = 0; i < pooling->width; i++) embedding->sums[i] += row[i];
    else
        apply_head(pooling, row, spare, embedding->values + (size_t)embedding->rows * (size_t)pooling->size);
    embedding->rows++;
}

bool puna_embedding_finish(puna_embedding *embedding, const puna_pooling *pooling, float *spare) {
    if (embedding->sums) {
        for (int i = 0; i < pooling->width; i++) spare[i] = (float)(embedding->sums[i] / embedding->rows);
        apply_head(pooling, spare, spare + pooling->width, embedding->values);
    }
    for (size_t i = 0; i < embedding->count; i++)
        if (!isfinite(embedding->values[i])) return false;
    return true;
}

void puna_normalize(float *values, size_t count, int32_t p) {
    enum { NEARLY_INT16_MAX = 32760 };
    double largest = 0, sum = 0;
    for (size_t i = 0; i < count; i++) largest = PUNA_MAX(largest, fabsf(values[i]));
    if (p < 0 || largest == 0) return;
    for (size_t i = 0; p > 0 && i < count; i++) {
        const double share = fabsf(values[i]) / largest;
        sum += p == 2 ? share * share : pow(share, p);
    }
    const double scale = (p ? 1 / pow(sum, 1.0 / p) : NEARLY_INT16_MAX) / largest;
    for (size_t i = 0; i < count; i++) values[i] = (float)(values[i] * scale);
}
