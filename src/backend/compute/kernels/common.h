/* What all kernels share. They are written in a dialect that compiles as GLSL and as OpenCL C.
 *
 * A kernel's file defines ARGUMENTS, a struct of arguments.h, and SHARED, the fields of its shared memory. It then
 * includes this file, and gives its body after KERNEL. A function that takes `context here` can use those two as `args`
 * and `room`. There are no pointers: memory is F32(address, index) and its like, and functions return structs.
 * THREADS, TYPE, SECOND_TYPE and SIZE_0 to SIZE_3 are constants, from puna_variant.
 * A block's threads form subgroups of unknown size and membership, at least LEAST_SUBGROUP, which may be one. */
#include "dialect.h"

#define INFINITE as_float(0x7f800000u)
#define PAGE_TOKENS 64

/* As in graph/op.h. */
#define NORM_NONE 0
#define NORM_LAYER 2
#define ACT_SILU 1
#define ACT_GELU_TANH 2
#define ACT_GELU 3
#define ACT_RELU 4
#define ACT_RELU_SQUARED 5
#define ACT_SIGMOID 6
#define ACT_TANH 7
#define ACT_GPT_OSS 8

#define CEIL_DIV(n, step) (((n) + (step)-1) / (step))

address bytes_on(address base, int count, int bytes) { return base + ulong(uint(count)) * ulong(uint(bytes)); }
address row_at(address base, int row, int stride) { return bytes_on(base, row, 4 * stride); }
/* For an absent array that all threads would read at one index. Recent lavapipes make that load even where no thread
 * does. */
address or_else(address array, address other) { return array != 0 ? array : other; }
float float_or(address floats, int index, float absent) { return floats != 0 ? F32(floats, index) : absent; }

/* Unlike isnan, this survives a compiler that assumes there is none. */
bool is_nan(float x) { return (as_uint(x) & 0x7fffffffu) > 0x7f800000u; }

/* ---- Over a block. All its threads must call these, which also synchronize them. ---- */

float block_sum(context here, float x) {
    const float part = subgroup_sum(x);
    synchronize();
    if (leads_subgroup) room.reduced[subgroup_id] = part;
    synchronize();
    float sum = 0.0f;
    for (int s = 0; s < subgroup_count; s++) sum += room.reduced[s];
    return sum;
}

float block_max(context here, float x) {
    float most = subgroup_max(x);
    synchronize();
    if (leads_subgroup) room.reduced[subgroup_id] = most;
    synchronize();
    for (int s = 0; s < subgroup_count; s++) most = max(most, room.reduced[s]);
    return most;
}

/* ---- Activations ---- */

float sigmoid(float x) { return 1.0f / (1.0f + exp(min(-x, 80.0f))); }

/* Some drivers' tanh overflows, and their log is coarse near one. */
float safe_tanh(float x) { return abs(x) < 0.04f ? x - x * x * x / 3.0f : 2.0f * sigmoid(2.0f * x) - 1.0f; }

float softplus(float x) {
    const float e = exp(-abs(x));
    return max(x, 0.0f) + (e < 0.02f ? e * (1.0f - e * (0.5f - e / 3.0f)) : log(1.0f + e));
}

/* Abramowitz and Stegun's 7.1.26, which is within 1.5e-7 of the error function. */
float normal_below(float x) {
    const float t = 1.0f / (1.0f + 0.23164189f * abs(x));
    const float series =
        0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    const float tail = 0.5f * t * series * exp(-0.5f * x * x);
    return x < 0.0f ? tail : 1.0f - tail;
}

float activate(int act, float x) {
    if (act == 0) return x;
    if (act == ACT_GELU) return x * normal_below(x);
    if (act == ACT_TANH) return safe_tanh(x);
    if (act == ACT_RELU || act == ACT_RELU_SQUARED) return x < 0.0f ? 0.0f : act == ACT_RELU ? x : x * x;
    const float slope = act == ACT_GELU_TANH ? 1.5957691216f + 0.0713548163f * x * x
                        : act == ACT_GPT_OSS ? 1.702f
                                             : 1.0f;
    return (act == ACT_SIGMOID ? 1.0f : x) * sigmoid(slope * x);
}

float gate_by(int act, float limit, float gate, float up) {
    if (limit > 0.0f) {
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
    }
    return activate(act, gate) * (act == ACT_GPT_OSS ? up + 1.0f : up);
}

/* ---- Norms ---- */

bool is_in_quads(address row, int width) { return ((uint(row) & 15u) | uint(width & 3)) == 0u; }

/* Elements 4 * quad and on of a row, with zeros past its end. */
vec4 quad_of(address row, int quad, int width) {
    const int i = 4 * quad;
    if (is_in_quads(row, width)) return i < width ? VEC4(row, quad) : vec4(0.0f);
    vec4 x = vec4(0.0f);
    for (int k = 0; k < 4; k++)
        if (i + k < width) x[k] = F32(row, i + k);
    return x;
}

/* A row's mean, and what its deviations are multiplied by. */
vec2 measure_row(context here, norm_args norm, address row, int width) {
    if (norm.kind == NORM_NONE) return vec2(0.0f, 1.0f);
    float mean = 0.0f, squares = 0.0f;
    if (norm.kind == NORM_LAYER) {
        for (int i = thread_id; i < width; i += THREADS) mean += F32(row, i);
        mean = block_sum(here, mean) / float(width);
        for (int i = thread_id; i < width; i += THREADS) squares += (F32(row, i) - mean) * (F32(row, i) - mean);
    } else if (is_in_quads(row, width)) {
        for (int first = thread_id; 4 * first < width; first += 4 * THREADS) {
            unrolled_for (int i = 0; i < 4; i++) { /* without a branch, so that the loads overlap */
                const int quad = first + i * THREADS;
                const vec4 x = VEC4(row, min(quad, width / 4 - 1));
                squares += 4 * quad < width ? dot(x, x) : 0.0f;
            }
        }
    } else {
        for (int i = thread_id; i < width; i += THREADS) squares += F32(row, i) * F32(row, i);
    }
    return vec2(mean, inversesqrt(block_sum(here, squares) / float(width) + norm.eps));
}

float apply_norm(norm_args norm, vec2 measures, float x, int i) {
    if (norm.kind == NORM_NONE) return x;
    return (x - measures.x) * measures.y * F32(norm.gain, i) + float_or(norm.bias, i, 0.0f);
}
