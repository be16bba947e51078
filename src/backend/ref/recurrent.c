/* The recurrent mixers, a token at a time. */
#include <math.h>
#include <string.h>

#include "backend/ref/ops.h"

static float *state_for(const puna_ref *ref, puna_cache_layer layer, const puna_batch_run *run, size_t token) {
    float *state = puna_ref_state(ref, layer, run);
    if (puna_ref_cache_index(run, token) == 0)
        memset(state, 0, ref->plan->graph->groups[layer.group].state_floats * sizeof *state);
    return state;
}

void puna_ref_conv(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token, puna_ref_operands io) {
    const puna_conv_op *conv = &op->conv;
    const size_t width = io.out_width, kept = (size_t)conv->taps - 1;
    const float *x = io.in + token * io.in_width + conv->first;
    float *past = state_for(ref, conv->cache, run, token);
    for (size_t i = 0; i < width; i++) {
        double sum = conv->bias ? conv->bias[i] : 0;
        for (size_t k = 0; k <= kept; k++)
            sum += (double)conv->weights[k * width + i] * (k < kept ? past[k * width + i] : x[i]);
        io.out[token * width + i] = (float)puna_ref_activate(conv->act, sum);
    }
    memmove(past, past + width, (kept - 1) * width * sizeof *past);
    memcpy(past + (kept - 1) * width, x, width * sizeof *x);
}

void puna_ref_scan(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token, puna_ref_operands io) {
    const puna_scan_op *scan = &op->scan;
    const size_t heads = (size_t)scan->heads, size = (size_t)scan->head_size, n = (size_t)scan->state_size;
    const float *in = io.in + token * io.in_width, *steps = io.second + token * io.second_width + scan->step_first;
    float *state = state_for(ref, scan->cache, run, token);
    for (size_t h = 0; h < heads; h++, state += n * size) {
        const float *x = in + h * size, *b = in + heads * size + h / (heads / (size_t)scan->groups) * n;
        const float *c = b + (size_t)scan->groups * n;
        const double step = fmax(puna_ref_softplus((double)steps[h] + scan->step_bias[h]), scan->least_step);
        const double decay = exp(step * scan->rates[h]);
        for (size_t i = 0; i < size; i++) {
            double sum = (double)scan->skip[h] * x[i];
            for (size_t j = 0; j < n; j++) {
                state[j * size + i] = (float)(decay * state[j * size + i] + b[j] * step * x[i]);
                sum += (double)c[j] * state[j * size + i];
            }
            io.out[token * io.out_width + h * size + i] = (float)sum;
        }
    }
}

static void delta_head(const puna_delta_op *delta, size_t h, const float *in, const float *gates, float *state,
                       float *out) {
    const size_t n = (size_t)delta->key_size, size = (size_t)delta->value_size, key_heads = (size_t)delta->key_heads;
    const size_t key_head = delta->keys_cycle ? h % key_heads : h / ((size_t)delta->heads / key_heads);
    const float *q = in + key_head * n, *k = q + key_heads * n, *v = in + 2 * key_heads * n + h * size;
    const double q_scale = 1 / sqrt((puna_ref_dot(q, q, n) + delta->eps) * (double)n);
    const double k_scale = 1 / sqrt(puna_ref_dot(k, k, n) + delta->eps);
    const double beta = puna_ref_activate(PUNA_ACT_SIGMOID, gates[(size_t)delta->beta_first + h]);

    for (size_t j = 0; j < n; j++) {
        const size_t d = delta->decay_by_element ? h * n + j : h;
        const double decay = exp(
            delta->rates[h] * puna_ref_softplus((double)gates[(size_t)delta->decay_first + d] + delta->decay_bias[d]));
        for (size_t i = 0; i < size; i++) state[j * size + i] = (float)(state[j * size + i] * decay);
    }
    for (size_t i = 0; i < size; i++) {
        double recalled = 0, sum = 0;
        for (size_t j = 0; j < n; j++) recalled += k[j] * k_scale * state[j * size + i];
        for (size_t j = 0; j < n; j++) {
            state[j * size + i] += (float)(k[j] * k_scale * beta * (v[i] - recalled));
            sum += q[j] * q_scale * state[j * size + i];
        }
        out[i] = (float)sum;
    }
}

void puna_ref_delta(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token, puna_ref_operands io) {
    const puna_delta_op *delta = &op->delta;
    const size_t size = (size_t)delta->value_size;
    float *state = state_for(ref, delta->cache, run, token);
    for (size_t h = 0; h < (size_t)delta->heads; h++)
        delta_head(delta, h, io.in + token * io.in_width, io.second + token * io.second_width,
                   state + h * (size_t)delta->key_size * size, io.out + token * io.out_width + h * size);
}

void puna_ref_compress(puna_ref *ref, const puna_op *op, const puna_batch_run *run, size_t token,
                       puna_ref_operands io) {
    const size_t width = io.in_width / 2, stride = (size_t)op->compress.stride, pooled = width - io.out_width;
    const size_t place = (size_t)puna_ref_cache_index(run, token) % stride;
    const float *values = io.in + token * io.in_width, *scores = values + width;
    float *state = state_for(ref, op->compress.cache, run, token), *out = io.out + token * io.out_width;
    float *highest = state, *total = state + width, *sums = state + 2 * width;
    for (size_t i = 0; i < width; i++) {
        const float score = scores[i] + op->compress.bias[place * width + i];
        const float top = total[i] == 0 || score > highest[i] ? score : highest[i];
        const double kept = total[i] == 0 ? 0 : exp((double)highest[i] - top), weight = exp((double)score - top);
        highest[i] = top;
        total[i] = (float)(total[i] * kept + weight);
        sums[i] = (float)(sums[i] * kept + weight * values[i]);
    }
    for (size_t i = 0; i < io.out_width; i++) out[i] = place == stride - 1 ? sums[pooled + i] / total[pooled + i] : 0;
    for (float *part = state; place == stride - 1 && part < state + 3 * width; part += width) {
        memmove(part + pooled, part, pooled * sizeof *part);
        memset(part, 0, io.out_width * sizeof *part);
    }
}
