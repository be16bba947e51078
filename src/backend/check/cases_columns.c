/* Cases for ops on parts of a row: NORM on columns, ELEMENTWISE, HEAD_MATMUL and streams; and for every activation. */
#include "backend/check/suite.h"

static const char *const activation_names[PUNA_ACTIVATIONS] = {"none",         "silu",    "gelu-tanh", "gelu",   "relu",
                                                               "relu-squared", "sigmoid", "tanh",      "gpt-oss"};

static puna_value input(puna_scene *scene, size_t width) {
    return width ? puna_scene_input(scene, (puna_shape){width, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL) : 0;
}

static void play(puna_scene *scene, puna_op op, size_t width, double tolerance) {
    static const int32_t counts[] = {1, 1, 3, 20, 133};
    puna_scene_expect(scene, puna_scene_op(scene, op, (puna_shape){width, PUNA_ROWS_TOKENS}), tolerance)->floor = 0.1;
    for (size_t s = 0; s < PUNA_COUNT(counts); s++) puna_scene_add_step(scene, counts[s], 1);
}

void puna_check_norm_columns(puna_suite *suite) {
    static const struct {
        const char *label;
        puna_norm_kind kind;
        size_t width;
        puna_norm_op columns;
        bool residual;
    } cases[] = {
        {"residual", PUNA_NORM_RMS, 1152, {0, 0, 0}, true},        {"groups", PUNA_NORM_RMS, 2048, {0, 0, 128}, false},
        {"wide-groups", PUNA_NORM_RMS, 3000, {0, 0, 1500}, false}, {"middle", PUNA_NORM_RMS, 203, {33, 101, 0}, false},
        {"groups-at-end", PUNA_NORM_LAYER, 96, {54, 42, 7}, true},
    };
    puna_suite_variant(suite, "norm", "columns");
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        puna_scene *scene = puna_suite_case(suite, "%s", cases[i].label);
        if (!scene) continue;
        const size_t width = cases[i].width;
        puna_op op = {.kind = PUNA_OP_NORM, .in = input(scene, width), .columns = cases[i].columns};
        op.residual = input(scene, cases[i].residual ? width : 0);
        op.norm = puna_scene_norm(scene, cases[i].kind, op.columns.count ? (size_t)op.columns.count : width);
        play(scene, op, width, 1e-4);
    }
}

typedef struct {
    const char *label;
    size_t in, second, out; /* widths */
    bool residual;
    puna_elementwise_op op;
} elementwise_case;

static void build_elementwise(puna_scene *scene, const elementwise_case *c) {
    if (!scene) return;
    puna_op op = {.kind = PUNA_OP_ELEMENTWISE, .in = input(scene, c->in), .elementwise = c->op};
    op.second = input(scene, c->second);
    op.residual = input(scene, c->residual ? c->out : 0);
    play(scene, op, c->out, 1e-4);
}

void puna_check_elementwise(puna_suite *suite) {
    static const elementwise_case cases[] = {
        {"slice", 100, 0, 33, false, {.first = 7}},
        {"add", 576, 0, 576, true, {.scale = 0.22f}},
        {"cap", 9001, 0, 9001, false, {.in_scale = 0.5f, .scale = 2, .act = PUNA_ACT_TANH}},
        {"gate", 300, 200, 128, false, {.first = 172, .second_first = 3, .act = PUNA_ACT_SILU}},
        {"clamp", 300, 0, 131, false, {.first = 5, .in_scale = 2, .least = -0.3f, .most = 0.8f}},
        {"place", 300, 300, 4500, true, {.first = 5, .least = -1, .most = 1, .out_first = 1900, .count = 295}},
        {"place-alone", 40, 0, 120, false, {.count = 40}},
        {"one-gate", 2, 2500, 2500, true, {.first = 1, .spread = 2500, .act = PUNA_ACT_SIGMOID}},
        {"gate-by-head", 70, 4480, 4480, false, {.spread = 64, .act = PUNA_ACT_SIGMOID}},
    };
    puna_suite_variant(suite, "elementwise", NULL);
    for (const elementwise_case *c = cases; c < cases + PUNA_COUNT(cases); c++)
        build_elementwise(puna_suite_case(suite, "%s", c->label), c);
    for (puna_activation act = 0; act < PUNA_ACTIVATIONS; act++) {
        build_elementwise(puna_suite_case(suite, "%s", activation_names[act]),
                          &(elementwise_case){NULL, 77, 77, 77, false, {.in_scale = 2, .act = act}});
        build_elementwise(puna_suite_case(suite, "%s-far", activation_names[act]),
                          &(elementwise_case){NULL, 77, 0, 77, false, {.in_scale = 300, .act = act}});
    }
}

static void build_activation(puna_scene *scene, puna_activation act, bool gated, float limit) {
    enum { ROWS = 50, COLS = 96 };
    if (!scene) return;
    puna_op op = {.kind = PUNA_OP_MATMUL,
                  .in = input(scene, COLS),
                  .matmul = {.n_parts = gated ? 2 : 1, .gated = gated, .act = act, .limit = limit}};
    for (int i = 0; i < op.matmul.n_parts; i++)
        op.matmul.parts[i] =
            (puna_linear){puna_scene_tensor(scene, PUNA_F16, 1, ROWS, COLS), puna_scene_vector(scene, ROWS, 0, 1)};
    for (int i = 0; limit > 0 && i < op.matmul.n_parts; i++) op.matmul.parts[i].scale = 0.5f + (float)i;
    play(scene, op, ROWS, 3 * puna_matmul_tolerance(PUNA_F16));
}

static void build_gate(puna_scene *scene, puna_gate_op gate, size_t size, bool residual) {
    if (!scene) return;
    const size_t width = (size_t)gate.stretches * size;
    puna_op op = {.kind = PUNA_OP_GATE, .in = input(scene, 2 * width), .gate = gate};
    op.residual = input(scene, residual ? width : 0);
    play(scene, op, width, 1e-4);
}

void puna_check_activations(puna_suite *suite) {
    puna_suite_variant(suite, "matmul", "activations");
    for (puna_activation act = 0; act < PUNA_ACTIVATIONS; act++) {
        build_activation(puna_suite_case(suite, "%s", activation_names[act]), act, false, 0);
        build_activation(puna_suite_case(suite, "%s-gated", activation_names[act]), act, true, 0);
    }
    build_activation(puna_suite_case(suite, "scaled-and-limited"), PUNA_ACT_SILU, true, 0.7f);
    puna_suite_variant(suite, "gate", NULL);
    build_gate(puna_suite_case(suite, "limited"), (puna_gate_op){1, PUNA_ACT_SILU, 0.7f}, 1100, true);
    for (puna_activation act = 0; act < PUNA_ACTIVATIONS; act++)
        build_gate(puna_suite_case(suite, "%s", activation_names[act]), (puna_gate_op){3, act, 0}, 37, false);
}

void puna_check_head_matmul(puna_suite *suite) {
    static const struct {
        puna_type type;
        size_t heads, rows, cols, passed;
    } cases[] = {
        {PUNA_Q8_0, 5, 512, 128, 64}, {PUNA_Q4_K, 3, 128, 512, 0}, {PUNA_Q5_0, 20, 64, 192, 32},
        {PUNA_F16, 4, 32, 16, 16},    {PUNA_F32, 3, 7, 33, 1},     {PUNA_BF16, 1, 48, 64, 0},
    };
    puna_suite_variant(suite, "head_matmul", NULL);
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        puna_scene *scene = puna_suite_case(suite, "%s", puna_type_of(cases[i].type)->name);
        if (!scene) continue;
        const size_t heads = cases[i].heads;
        puna_op op = {.kind = PUNA_OP_HEAD_MATMUL, .in = input(scene, heads * (cases[i].cols + cases[i].passed))};
        op.head_matmul.weights = puna_scene_tensor(scene, cases[i].type, heads, cases[i].rows, cases[i].cols);
        play(scene, op, heads * (cases[i].rows + cases[i].passed), puna_matmul_tolerance(cases[i].type));
    }
}

static void build_mix(puna_scene *scene, puna_mix_streams_op mix, size_t size, bool weighted, bool residual) {
    if (!scene) return;
    puna_op op = {.kind = PUNA_OP_MIX_STREAMS, .in = input(scene, (size_t)mix.in_streams * size), .mix_streams = mix};
    op.second = input(scene, weighted ? (size_t)(mix.first + mix.in_streams * mix.out_streams + 1) : 0);
    op.residual = input(scene, residual ? (size_t)mix.out_streams * size : 0);
    play(scene, op, (size_t)mix.out_streams * size, 1e-4);
}

static void build_stream_weights(puna_scene *scene, int streams, int rounds) {
    if (!scene) return;
    const size_t width = (size_t)(rounds ? (2 + streams) * streams : streams);
    puna_op op = {
        .kind = PUNA_OP_STREAM_WEIGHTS, .in = input(scene, width), .stream_weights = {streams, rounds, 0.01f}};
    op.stream_weights.scales = puna_scene_vector(scene, width, 1, 1);
    op.stream_weights.bias = puna_scene_vector(scene, width, 0, 1);
    play(scene, op, width, 1e-4);
}

void puna_check_streams(puna_suite *suite) {
    puna_suite_variant(suite, "mix_streams", NULL);
    build_mix(puna_suite_case(suite, "copies"), (puna_mix_streams_op){1, 4, 0}, 64, false, false);
    build_mix(puna_suite_case(suite, "collapse"), (puna_mix_streams_op){4, 1, 0}, 1100, true, false);
    build_mix(puna_suite_case(suite, "experts"), (puna_mix_streams_op){PUNA_MAX_EXPERTS_USED, 1, PUNA_MAX_EXPERTS_USED},
              70, true, true);
    build_mix(puna_suite_case(suite, "expand"), (puna_mix_streams_op){1, 4, 4}, 33, true, true);
    build_mix(puna_suite_case(suite, "square"), (puna_mix_streams_op){3, 3, 6}, 130, true, false);
    puna_suite_variant(suite, "stream_weights", NULL);
    build_stream_weights(puna_suite_case(suite, "collapse-only"), 4, 0);
    build_stream_weights(puna_suite_case(suite, "four"), 4, 20);
    build_stream_weights(puna_suite_case(suite, "one-round"), 3, 1);
    build_stream_weights(puna_suite_case(suite, "most"), PUNA_MAX_STREAMS, 2);
}
