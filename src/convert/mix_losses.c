/* Estimates the KL divergence that each tensor would cause in each type.
 *
 * For a layer's matrix it is the share of the product that rounding spoils, times a sensitivity that depends on the
 * matrix's role and depth but not on its size. For the output matrix it follows from the error of the logits. */
#include <math.h>
#include <stdatomic.h>

#include "convert/importance_entry.h"
#include "convert/mix_plan.h"

/* The divergence for each unit of relative squared error in all the layers' matrices of a role. Rounded from the
 * effect of noise on GPT-2 and SmolLM2; docs/quantization.md has the figures. */
static double role_sensitivity(puna_role role) {
    switch (role) {
    case PUNA_ROLE_EMBEDDING: return 0.4;
    case PUNA_ROLE_ATTENTION_OUT: return 1.3;
    case PUNA_ROLE_QUERY: return 1.5;
    case PUNA_ROLE_KEY: return 2;
    case PUNA_ROLE_GATE: return 2.5;
    case PUNA_ROLE_VALUE: return 4;
    case PUNA_ROLE_FUSED:
    case PUNA_ROLE_DOWN: return 6;
    default: return 3.5;
    }
}

static double sensitivity(const puna_mix_item *item, int n_layers) {
    if (item->layer < 0) return role_sensitivity(item->role);
    const double depth = item->layer == n_layers - 1 ? 2 : 4 * item->layer < n_layers ? 1.5 : 0.8;
    return role_sensitivity(item->role) * depth / n_layers;
}

typedef struct {
    const puna_mix_options *options;
    puna_mix_item *items;
    size_t count;
    int n_layers;
    atomic_size_t next;
    atomic_bool failed;
    puna_status status;
    puna_error error;
} survey;

typedef struct {
    size_t rows;
    float *weights, *importance, *rounded; /* `rows` rows each */
    void *blocks;
} sample;

static puna_status measure_sample(const survey *s, puna_mix_item *item, const sample *rows, puna_error *err) {
    const puna_tensor *t = item->tensor;
    const size_t cols = t->cols, size = rows->rows * cols;
    double energy = 0;
    for (size_t r = 0; r < rows->rows; r++) {
        const size_t row = (size_t)(((double)r + 0.382) / (double)rows->rows * (double)(t->rows * t->count));
        PUNA_TRY(puna_read_row(t, row, rows->weights + r * cols, err));
        PUNA_TRY(puna_importance_means(s->options->importance, t, row / t->rows, rows->importance + r * cols, err));
    }
    for (size_t i = 0; i < size; i++) energy += (double)rows->importance[i] * rows->weights[i] * rows->weights[i];

    /* Half the variance of the logits' errors, less what the softmax cancels when one token dominates. */
    const double worth =
        item->role == PUNA_ROLE_OUTPUT ? 0.4 / (double)rows->rows : sensitivity(item, s->n_layers) / energy;
    const size_t at_once = t->count > 1 ? 1 : rows->rows;
    for (int rung = 0; rung < item->n_rungs; rung++) {
        const puna_type_info *type = item->rungs[rung];
        for (size_t at = 0; at < size; at += at_once * cols) {
            puna_encode_rows(type, rows->blocks, rows->weights + at, at_once, cols, rows->importance + at);
            type->decode(rows->rounded + at, rows->blocks, at_once * cols);
        }
        double error = 0;
        for (size_t i = 0; i < size; i++) {
            const double miss = rows->rounded[i] - rows->weights[i];
            error += rows->importance[i] * miss * miss;
        }

        item->losses[rung] = isfinite(error * worth) ? error * worth : 0;
    }
    return PUNA_OK;
}

static puna_status measure_item(const survey *s, puna_mix_item *item, puna_error *err) {
    /* The same rows serve every type, so few are needed to rank the types. */
    const puna_tensor *t = item->tensor;
    const size_t wanted = item->role == PUNA_ROLE_OUTPUT ? 1 << 16 : 1 << 12;
    const size_t rows = PUNA_MIN(PUNA_MAX(wanted / t->cols, 2), t->rows * t->count), size = rows * t->cols;
    float *memory = puna_malloc(4 * size, sizeof *memory);
    if (!memory) return puna_fail_memory(err);
    const puna_status status =
        measure_sample(s, item, &(sample){rows, memory, memory + size, memory + 2 * size, memory + 3 * size}, err);
    puna_free(memory);
    return status;
}

static void work(void *user, int thread) {
    survey *s = user;
    puna_error error;
    for (size_t i; !atomic_load(&s->failed) && (i = atomic_fetch_add(&s->next, 1)) < s->count;) {
        puna_status status = s->items[i].n_rungs > 1 ? measure_item(s, &s->items[i], &error) : PUNA_OK;
        if (thread == 0 && !puna_progress(s->options->reporter, "measuring", i, s->count))
            status = puna_fail(&error, PUNA_ERR_CANCELLED, "cancelled");
        if (status != PUNA_OK && !atomic_exchange(&s->failed, true)) s->status = status, s->error = error;
    }
}

puna_status puna_mix_measure(const puna_mix_options *options, puna_mix_item *items, size_t count, int n_layers,
                             puna_error *err) {
    survey s = {.options = options, .items = items, .count = count, .n_layers = n_layers};
    if (options->pool)
        puna_pool_run(options->pool, work, &s);
    else
        work(&s, 0);
    if (s.status != PUNA_OK && err) *err = s.error;
    if (s.status == PUNA_OK) puna_progress(options->reporter, "measuring", count, count);
    return s.status;
}
