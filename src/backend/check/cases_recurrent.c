/* Cases for COMPRESS, CONV, SCAN and DELTA. */
#include <math.h>

#include "backend/check/suite.h"

static puna_value input(puna_scene *scene, int width) {
    return puna_scene_input(scene, (puna_shape){(size_t)width, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL);
}

static puna_cache_layer add_state(puna_scene *scene, int floats) {
    scene->graph.groups[scene->graph.n_groups++] = (puna_cache_group){.layers = 2, .state_floats = (size_t)floats};
    return (puna_cache_layer){0, 1};
}

/* From heads that remember hundreds of tokens to those that forget at once. */
static const float *rates_of(puna_scene *scene, int heads) {
    float *rates = puna_scene_vector(scene, (size_t)heads, -2, 3);
    for (int h = 0; h < heads; h++) rates[h] = -expf(rates[h]);
    return rates;
}

/* New sequences beside old ones. A state is copied to the spare page, and then moves on without its copy. */
static void play(puna_scene *scene, puna_op op, int width, int32_t prompt, double tolerance) {
    const puna_scene_run runs[] = {{9, 1}, {0, prompt}, {0, 1}, {100, 2}, {1, 19}};
    puna_scene_expect(scene, puna_scene_op(scene, op, (puna_shape){(size_t)width, PUNA_ROWS_TOKENS}), tolerance);
    scene->cache_tolerance = tolerance;
    puna_scene_add_sequences(scene, runs, prompt ? PUNA_COUNT(runs) : 1, 3);
    scene->steps[2].copy_from = scene->steps[0].batch.runs[0].pages[0][0];
    scene->steps[2].copy_to = scene->limits.pages[0] - 1;
}

static void check_compress(puna_suite *suite) {
    static const struct {
        const char *label;
        int size, stride, prompt;
        bool overlap;
    } cases[] = {{"overlap", 128, 4, 70, true}, {"long-stride", 512, 128, 255, false}, {"odd", 77, 2, 5, true}};
    puna_suite_variant(suite, "compress", NULL);
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        puna_scene *scene = puna_suite_case(suite, "%s", cases[i].label);
        if (!scene) continue;
        const int width = cases[i].size * (cases[i].overlap ? 2 : 1);
        puna_op op = {.kind = PUNA_OP_COMPRESS, .in = input(scene, 2 * width)};
        op.compress = (puna_compress_op){add_state(scene, 3 * width), cases[i].stride, cases[i].overlap,
                                         puna_scene_vector(scene, (size_t)cases[i].stride * (size_t)width, 0, 2)};
        scene->positive_states = true;
        play(scene, op, cases[i].size, cases[i].prompt, 1e-4);
    }
}

static void check_conv(puna_suite *suite) {
    static const struct {
        const char *label;
        int in, first, width, taps, prompt;
        bool biased;
        puna_activation act;
    } cases[] = {
        {"one-sequence", 2048, 0, 2048, 4, 0, false, PUNA_ACT_SILU},
        {"middle", 1500, 128, 1280, 4, 70, true, PUNA_ACT_SILU},
        {"three-taps", 64, 0, 64, 3, 300, false, PUNA_ACT_NONE},
        {"two-taps", 9, 1, 7, 2, 5, true, PUNA_ACT_NONE},
        {"most-taps", 33, 0, 33, PUNA_MAX_TAPS, 4, true, PUNA_ACT_SILU},
    };
    puna_suite_variant(suite, "conv", NULL);
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        puna_scene *scene = puna_suite_case(suite, "%s", cases[i].label);
        if (!scene) continue;
        const int width = cases[i].width, taps = cases[i].taps;
        puna_op op = {.kind = PUNA_OP_CONV,
                      .in = input(scene, cases[i].in),
                      .conv = {.first = cases[i].first, .taps = taps, .act = cases[i].act}};
        op.conv.cache = add_state(scene, (taps - 1) * width);
        op.conv.weights = puna_scene_vector(scene, (size_t)taps * (size_t)width, 0, 0.5f);
        if (cases[i].biased) op.conv.bias = puna_scene_vector(scene, (size_t)width, 0, 1);
        play(scene, op, width, cases[i].prompt, 1e-4);
    }
}

static void check_scan(puna_suite *suite) {
    static const struct {
        const char *label;
        int prompt;
        puna_scan_op op;
    } cases[] = {
        {"one-sequence", 0, {.heads = 6, .head_size = 64, .groups = 1, .state_size = 128}},
        {"groups", 70, {.heads = 4, .head_size = 80, .groups = 2, .state_size = 128, .step_first = 5}},
        {"large-state", 9, {.heads = 2, .head_size = 128, .groups = 2, .state_size = 256}},
        {"least-step", 300, {.heads = 3, .head_size = 16, .groups = 1, .state_size = 16, .least_step = 0.5f}},
        {"odd", 33, {.heads = 6, .head_size = 7, .groups = 3, .state_size = 10, .step_first = 1}},
    };
    puna_suite_variant(suite, "scan", NULL);
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        puna_scene *scene = puna_suite_case(suite, "%s", cases[i].label);
        if (!scene) continue;
        puna_op op = {.kind = PUNA_OP_SCAN, .scan = cases[i].op};
        puna_scan_op *scan = &op.scan;
        const int width = scan->heads * scan->head_size;
        op.in = input(scene, width + 2 * scan->groups * scan->state_size);
        op.second = input(scene, scan->step_first + scan->heads);
        scan->cache = add_state(scene, width * scan->state_size);
        scan->step_bias = puna_scene_vector(scene, (size_t)scan->heads, -1, 1);
        scan->skip = puna_scene_vector(scene, (size_t)scan->heads, 1, 1);
        scan->rates = rates_of(scene, scan->heads);
        play(scene, op, width, cases[i].prompt, 0.003);
    }
}

static void check_delta(puna_suite *suite) {
    static const struct {
        const char *label;
        int prompt;
        puna_delta_op op;
    } cases[] = {
        {"one-sequence", 0, {.heads = 4, .key_heads = 4, .key_size = 128, .value_size = 128}},
        {"grouped", 70, {.heads = 4, .key_heads = 2, .key_size = 128, .value_size = 128}},
        {"cycled", 300, {.heads = 6, .key_heads = 2, .key_size = 32, .value_size = 64, .keys_cycle = true}},
        {"decay-by-element",
         40,
         {.heads = 2, .key_heads = 2, .key_size = 128, .value_size = 128, .decay_by_element = true}},
        {"small", 130, {.heads = 4, .key_heads = 2, .key_size = 16, .value_size = 16, .decay_by_element = true}},
        {"large-keys", 21, {.heads = 1, .key_heads = 1, .key_size = 192, .value_size = 24, .decay_by_element = true}},
        {"odd", 33, {.heads = 3, .key_heads = 1, .key_size = 10, .value_size = 45}},
    };
    puna_suite_variant(suite, "delta", NULL);
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        puna_scene *scene = puna_suite_case(suite, "%s", cases[i].label);
        if (!scene) continue;
        puna_op op = {.kind = PUNA_OP_DELTA, .delta = cases[i].op};
        puna_delta_op *delta = &op.delta;
        const int width = delta->heads * delta->value_size,
                  decays = delta->heads * (delta->decay_by_element ? delta->key_size : 1);
        delta->beta_first = 3;
        delta->decay_first = delta->beta_first + delta->heads;
        delta->eps = 0.5f; /* large enough to matter */
        op.in = input(scene, 2 * delta->key_heads * delta->key_size + width);
        op.second = input(scene, delta->decay_first + decays);
        delta->cache = add_state(scene, width * delta->key_size);
        delta->decay_bias = puna_scene_vector(scene, (size_t)decays, -1, 1);
        delta->rates = rates_of(scene, delta->heads);
        play(scene, op, width, cases[i].prompt, 0.003);
    }
}

void puna_check_recurrent(puna_suite *suite) {
    check_compress(suite);
    check_conv(suite);
    check_scan(suite);
    check_delta(suite);
}
