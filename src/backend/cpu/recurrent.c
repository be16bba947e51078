/* The recurrent mixers. Threads divide a run's columns or heads, and take its tokens one by one, so that no result
 * depends on where a prompt is cut. */
#include <math.h>
#include <string.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/pages.h"

static float *state_of(const puna_program *program, puna_cache_layer layer, const puna_batch_run *run) {
    return puna_page_layer(program, layer, run->pages[layer.group][0]);
}

static float *row_of(const puna_program *program, puna_value value, const puna_batch_run *run, size_t i) {
    return puna_value_data(program, value) + ((size_t)run->first_token + i) * puna_value_width(program, value);
}

typedef void part_of_run(const puna_worker *worker, const puna_op *op, const puna_batch_run *run, size_t part);

static void divide_runs(const puna_worker *worker, const puna_op *op, size_t parts, part_of_run *compute) {
    const puna_batch *batch = worker->program->batch;
    /* Beside runs of one token, a prompt's parts are long: those go one at a time. */
    puna_share share = {.total = (size_t)batch->n_runs * parts, .most = batch->n_tokens > batch->n_runs ? 1 : SIZE_MAX};
    while (puna_share_next(worker, &share))
        for (size_t unit = share.begin; unit < share.end; unit++)
            compute(worker, op, &batch->runs[unit / parts], unit % parts);
}

/* ---- CONV ---- */

enum { CONV_COLUMNS = 512 };

static void conv_columns(const puna_worker *worker, const puna_op *op, const puna_batch_run *run, size_t part) {
    const puna_program *program = worker->program;
    const puna_conv_op *conv = &op->conv;
    const size_t width = puna_value_width(program, op->out), kept = (size_t)conv->taps - 1;
    const size_t first = part * CONV_COLUMNS, n = PUNA_MIN(CONV_COLUMNS, width - first);
    float *past = state_of(program, conv->cache, run) + first;
    const float *inputs[PUNA_MAX_TAPS] = {0};
    for (size_t k = 0; k < kept; k++) {
        if (run->cache_index == 0) memset(past + k * width, 0, n * sizeof *past);
        inputs[k] = past + k * width;
    }
    for (size_t i = 0; i < (size_t)run->n_tokens; i++) {
        float *out = row_of(program, op->out, run, i) + first;
        inputs[kept] = row_of(program, op->in, run, i) + conv->first + first;
        program->floats.filter(inputs, kept + 1, conv->weights + first, width, conv->bias ? conv->bias + first : NULL,
                               out, n);
        if (conv->act != PUNA_ACT_NONE) program->floats.activate(conv->act, 0, out, NULL, n);
        for (size_t k = 0; k < kept; k++) inputs[k] = inputs[k + 1];
    }
    for (size_t k = 0; k < kept; k++) memcpy(past + k * width, inputs[k], n * sizeof *past);
}

void puna_cpu_conv(puna_worker *worker, const puna_op *op, size_t rows) {
    (void)rows;
    divide_runs(worker, op, PUNA_CEIL_DIV(puna_value_width(worker->program, op->out), CONV_COLUMNS), conv_columns);
}

/* ---- COMPRESS ---- */

enum { COMPRESS_COLUMNS = 64 };

/* Some columns of a state. */
typedef struct {
    float *highest, *total, *sums;
} pool;

static void add_to_pool(pool p, const float *values, const float *scores, const float *bias, size_t n) {
    for (size_t i = 0; i < n; i++) {
        const float score = scores[i] + bias[i], lesser = p.total[i] == 0 ? 0 : expf(-fabsf(score - p.highest[i]));
        const bool leads = p.total[i] == 0 || score > p.highest[i];
        const float kept = leads ? lesser : 1, weight = leads ? 1 : lesser;
        p.highest[i] = leads ? score : p.highest[i];
        p.total[i] = p.total[i] * kept + weight;
        p.sums[i] = p.sums[i] * kept + weight * values[i];
    }
}

static void compress_columns(const puna_worker *worker, const puna_op *op, const puna_batch_run *run, size_t part) {
    const puna_program *program = worker->program;
    const size_t size = puna_value_width(program, op->out), width = puna_value_width(program, op->in) / 2;
    const size_t first = part * COMPRESS_COLUMNS, n = PUNA_MIN(COMPRESS_COLUMNS, size - first);
    const size_t stride = (size_t)op->compress.stride, pooled = width - size;
    float *state = state_of(program, op->compress.cache, run) + first;
    for (size_t at = 0; run->cache_index == 0 && at < 3 * width; at += size) memset(state + at, 0, n * sizeof *state);
    for (size_t i = 0; i < (size_t)run->n_tokens; i++) {
        const size_t place = ((size_t)run->cache_index + i) % stride;
        const float *in = row_of(program, op->in, run, i) + first, *bias = op->compress.bias + place * width + first;
        for (size_t half = 0; half < width; half += size)
            add_to_pool((pool){state + half, state + width + half, state + 2 * width + half}, in + half,
                        in + width + half, bias + half, n);
        float *out = row_of(program, op->out, run, i) + first;
        const bool complete = place == stride - 1;
        for (size_t c = 0; c < n; c++)
            out[c] = complete ? state[2 * width + pooled + c] / state[width + pooled + c] : 0;
        for (size_t at = 0; complete && at < 3 * width; at += width) {
            memmove(state + at + pooled, state + at, n * sizeof *state);
            memset(state + at, 0, n * sizeof *state);
        }
    }
}

void puna_cpu_compress(puna_worker *worker, const puna_op *op, size_t rows) {
    (void)rows;
    divide_runs(worker, op, PUNA_CEIL_DIV(puna_value_width(worker->program, op->out), COMPRESS_COLUMNS),
                compress_columns);
}

/* ---- SCAN and DELTA ---- */

size_t puna_recurrence_floats(const puna_op *op) {
    if (op->kind == PUNA_OP_SCAN) return (size_t)op->scan.state_size + (size_t)op->scan.head_size;
    return 3 * (size_t)op->delta.key_size + (size_t)op->delta.value_size;
}

/* What is left after exp(-40) is lost in any sum, and would slow some processors down as a subnormal number. */
static float decay_of(float exponent) { return exponent < -40 ? 0 : expf(exponent); }

static void fill(float *x, float value, size_t n) {
    for (size_t i = 0; i < n; i++) x[i] = value;
}

static puna_recurrence open_head(const puna_program *program, puna_cache_layer layer, const puna_batch_run *run,
                                 size_t head, int rows, int cols) {
    const size_t floats = (size_t)rows * (size_t)cols;
    float *state = state_of(program, layer, run) + head * floats;
    if (run->cache_index == 0) memset(state, 0, floats * sizeof *state);
    return (puna_recurrence){.state = state, .rows = (size_t)rows, .cols = (size_t)cols};
}

static void scan_head(const puna_worker *worker, const puna_op *op, const puna_batch_run *run, size_t head) {
    const puna_program *program = worker->program;
    const puna_scan_op *scan = &op->scan;
    puna_recurrence step = open_head(program, scan->cache, run, head, scan->state_size, scan->head_size);
    const size_t heads = (size_t)scan->heads, groups = (size_t)scan->groups;
    float *decays = worker->mixer, *values = decays + step.rows;
    step.decays = decays;
    for (size_t i = 0; i < (size_t)run->n_tokens; i++) {
        const float *in = row_of(program, op->in, run, i), *x = in + head * step.cols;
        float *out = row_of(program, op->out, run, i) + head * step.cols;
        const float raw =
            puna_softplus(row_of(program, op->second, run, i)[(size_t)scan->step_first + head] + scan->step_bias[head]);
        const float size = raw < scan->least_step ? scan->least_step : raw, skip = scan->skip[head];
        step.keys = in + heads * step.cols + head / (heads / groups) * step.rows;
        step.queries = step.keys + groups * step.rows;
        fill(decays, decay_of(size * scan->rates[head]), step.rows);
        for (size_t c = 0; c < step.cols; c++) values[c] = size * x[c];
        program->floats.learn(&step, values, out);
        for (size_t c = 0; c < step.cols; c++) out[c] += skip * x[c];
    }
}

void puna_cpu_scan(puna_worker *worker, const puna_op *op, size_t rows) {
    (void)rows;
    divide_runs(worker, op, (size_t)op->scan.heads, scan_head);
}

static void set_length(float *restrict out, const float *restrict x, size_t n, float eps, float length) {
    const float scale = length / sqrtf(puna_mean_square(x, n) * (float)n + eps);
    for (size_t i = 0; i < n; i++) out[i] = x[i] * scale;
}

static void delta_head(const puna_worker *worker, const puna_op *op, const puna_batch_run *run, size_t head) {
    const puna_program *program = worker->program;
    const puna_delta_op *delta = &op->delta;
    puna_recurrence step = open_head(program, delta->cache, run, head, delta->key_size, delta->value_size);
    const size_t n = step.rows, key_heads = (size_t)delta->key_heads, n_decays = delta->decay_by_element ? n : 1;
    const size_t key_head = delta->keys_cycle ? head % key_heads : head / ((size_t)delta->heads / key_heads);
    float *decays = worker->mixer, *keys = decays + n, *queries = keys + n, *change = queries + n;
    step.decays = decays, step.keys = keys, step.queries = queries;
    for (size_t i = 0; i < (size_t)run->n_tokens; i++) {
        const float *in = row_of(program, op->in, run, i), *gates = row_of(program, op->second, run, i);
        set_length(queries, in + key_head * n, n, delta->eps, 1 / sqrtf((float)n));
        set_length(keys, in + (key_heads + key_head) * n, n, delta->eps, 1);
        for (size_t j = 0, d = head * n_decays; j < n_decays; j++, d++)
            decays[j] = decay_of(delta->rates[head] *
                                 puna_softplus(gates[(size_t)delta->decay_first + d] + delta->decay_bias[d]));
        fill(decays + n_decays, decays[0], n - n_decays);

        const float *values = in + 2 * key_heads * n + head * step.cols;
        const float beta = puna_sigmoid(gates[(size_t)delta->beta_first + head]);
        program->floats.recall(&step, change);
        for (size_t c = 0; c < step.cols; c++) change[c] = beta * (values[c] - change[c]);
        program->floats.learn(&step, change, row_of(program, op->out, run, i) + head * step.cols);
    }
}

void puna_cpu_delta(puna_worker *worker, const puna_op *op, size_t rows) {
    (void)rows;
    divide_runs(worker, op, (size_t)op->delta.heads, delta_head);
}
