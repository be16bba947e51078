/* Cases for MATMUL. */
#include <math.h>

#include "backend/check/suite.h"

enum {
    GATED = 1 << 0,
    BIAS = 1 << 1,
    RESIDUAL = 1 << 2,
    SILU = 1 << 3,
    GELU = 1 << 4,
    RMS_NORM = 1 << 5,
    LAYER_NORM = 1 << 6,
    ON_OUTPUTS = 1 << 7, /* a row for each output, as in a model's head */
    MAPPED = 1 << 8,
    KEEP_MAPPED = 1 << 9,
    STREAMED = 1 << 10,
    HUGE_WEIGHTS = 1 << 11,
    TINY_WEIGHTS = 1 << 12,
};

typedef struct {
    const char *label;
    size_t rows[PUNA_MAX_PARTS];
    size_t cols; /* rounded up to whole blocks, so only float types get the odd widths */
    puna_fill fill;
    unsigned features;
    int32_t tokens[PUNA_SCENE_STEPS]; /* of each step */
} matmul_case;

/* Both sides of the counts at which back ends change kernels. */
#define ALL_COUNTS 1, 2, 3, 4, 7, 8, 9, 17, 33, 65, 130, 300

static const matmul_case shapes[] = {
    {"1x1", {1}, 1, PUNA_FILL_EXACT, 0, {1, 3, 17, 1030}},
    {"7x96", {7}, 96, PUNA_FILL_NORMAL, 0, {ALL_COUNTS}},
    {"33x576", {33}, 576, PUNA_FILL_EXACT, 0, {ALL_COUNTS}},
    {"1003x32", {1003}, 32, PUNA_FILL_EXACT, 0, {1, 4, 9, 33, 70}},
    {"20x7", {20}, 7, PUNA_FILL_EXACT, 0, {5, 6, 16, 32, 64, 128}},
    {"16x1003", {16}, 1003, PUNA_FILL_NORMAL, 0, {1, 5, 12, 24, 48, 129}},
    {"128x2304", {128}, 2304, PUNA_FILL_EXACT, 0, {1, 2, 8, 66}},
    {"one-token", {4100}, 256, PUNA_FILL_NORMAL, 0, {1, 1, 1}},
    {"long-rows", {20}, 8448, PUNA_FILL_EXACT, 0, {1, 5, 40}},
    {"longest-rows", {8}, 28672, PUNA_FILL_EXACT, RESIDUAL, {1, 3, 17}},
    {"long-batch", {72}, 128, PUNA_FILL_EXACT, 0, {1100, 257}},
    {"outliers", {48}, 1024, PUNA_FILL_OUTLIERS, 0, {1, 4, 20, 130}},
    {"past-f16", {24}, 512, PUNA_FILL_EXTREME, 0, {1, 4, 20, 130, 300}},
    {"saturated", {16}, 2048, PUNA_FILL_SATURATED, 0, {1, 2, 4, 20, 130}},
    {"zeros-and-nan", {24}, 512, PUNA_FILL_HOLES, 0, {1, 2, 4, 20, 130}},
    {"keep-mapped", {72, 33}, 512, PUNA_FILL_EXACT, MAPPED | KEEP_MAPPED, {1, 4, 70}},
    {"streamed", {72, 33}, 256, PUNA_FILL_EXACT, MAPPED | STREAMED, {130, 65}},
    {"head", {203}, 256, PUNA_FILL_NORMAL, ON_OUTPUTS | RMS_NORM | MAPPED, {2, 1, 9, 40}},
};

/* These run with one type, and with mixes of types. */
static const matmul_case fusions[] = {
    {"gated", {40, 40}, 288, PUNA_FILL_NORMAL, GATED | SILU | RMS_NORM, {ALL_COUNTS}},
    {"gated-all", {33, 33}, 64, PUNA_FILL_EXACT, GATED | GELU | BIAS | RESIDUAL, {1, 3, 9, 33, 130}},
    {"qkv", {64, 16, 16}, 160, PUNA_FILL_NORMAL, RMS_NORM | BIAS, {ALL_COUNTS}},
    {"odd-parts", {33, 7, 1}, 256, PUNA_FILL_NORMAL, LAYER_NORM | BIAS | GELU | RESIDUAL, {1, 3, 9, 33, 130}},
    {"normed-extremes", {16, 17}, 96, PUNA_FILL_EXTREME, RMS_NORM | SILU, {1, 4, 20, 130}},
};

/* For the types whose weights can lie outside F16's range. */
static const matmul_case ranges[] = {
    {"huge-weights", {40}, 288, PUNA_FILL_EXACT, HUGE_WEIGHTS, {1, 4, 40, 130}},
    {"tiny-weights", {40}, 288, PUNA_FILL_EXACT, TINY_WEIGHTS, {1, 4, 40, 130}},
};

static float gain_of(const matmul_case *c) {
    return c->features & HUGE_WEIGHTS ? 1e8f : c->features & TINY_WEIGHTS ? 1e-9f : 1;
}

static const puna_tensor *weights_of(puna_scene *scene, const matmul_case *c, puna_type type, size_t rows,
                                     size_t cols) {
    if (c->fill == PUNA_FILL_SATURATED) return puna_scene_saturated_tensor(scene, type, rows, cols);
    if (gain_of(c) != 1) return puna_scene_scaled_tensor(scene, type, rows, cols, gain_of(c));
    return puna_scene_tensor(scene, type, 1, rows, cols);
}

static double tolerance_of(const matmul_case *c, puna_type type) {
    double tolerance = puna_matmul_tolerance(type);
    /* With these inputs, only rounding the weights to BF16 is left. */
    if (c->fill == PUNA_FILL_EXACT || c->fill == PUNA_FILL_SATURATED) tolerance = fmin(tolerance, 0.02);
    /* An outlier coarsens its whole block. */
    if (c->fill == PUNA_FILL_OUTLIERS) tolerance *= puna_type_of(type)->block_weights > 32 ? 4 : 2;
    return c->features & GATED ? 2.5 * tolerance : tolerance;
}

static void add_parts(puna_scene *scene, const matmul_case *c, const puna_type *types, size_t cols,
                      puna_matmul_op *op) {
    for (int p = 0; p < op->n_parts; p++) {
        op->parts[p].weight = weights_of(scene, c, types[p], c->rows[p], cols);
        if (c->features & BIAS) op->parts[p].bias = puna_scene_vector(scene, c->rows[p], 0, 0.7f);
    }
}

static void build(puna_scene *scene, const matmul_case *c, const puna_type types[PUNA_MAX_PARTS]) {
    if (!scene) return;
    const unsigned has = c->features;
    scene->mapped = has & MAPPED;
    scene->keep_mapped = has & KEEP_MAPPED;
    scene->streamed = has & STREAMED;

    puna_op op = {.kind = PUNA_OP_MATMUL, .matmul.gated = has & GATED};
    puna_shape in = {c->cols, has & ON_OUTPUTS ? PUNA_ROWS_OUTPUTS : PUNA_ROWS_TOKENS}, out = {0, in.rows};
    double tolerance = 0;
    for (int p = 0; p < PUNA_MAX_PARTS && c->rows[p]; p++) {
        op.matmul.n_parts++;
        in.width = puna_whole_blocks(types[p], in.width);
        out.width = has & GATED ? c->rows[p] : out.width + c->rows[p];
        tolerance = fmax(tolerance, tolerance_of(c, types[p]));
    }
    add_parts(scene, c, types, in.width, &op.matmul);
    if (has & (SILU | GELU)) op.matmul.act = has & SILU ? PUNA_ACT_SILU : PUNA_ACT_GELU_TANH;
    if (has & (RMS_NORM | LAYER_NORM))
        op.norm = puna_scene_norm(scene, has & RMS_NORM ? PUNA_NORM_RMS : PUNA_NORM_LAYER, in.width);
    if (has & RESIDUAL) op.residual = puna_scene_input(scene, out, PUNA_FILL_NORMAL);
    op.in = puna_scene_input(scene, in, c->fill);

    puna_scene_value *rule = puna_scene_expect(scene, puna_scene_op(scene, op, out), tolerance);
    rule->floor = gain_of(c);
    if (op.norm.kind == PUNA_NORM_NONE) rule->floor_input = op.in;
    for (int s = 0; s < PUNA_SCENE_STEPS && c->tokens[s]; s++)
        puna_scene_add_step(scene, c->tokens[s], has & ON_OUTPUTS ? c->tokens[s] - 1 : 1);
}

static void check_mixes(puna_suite *suite) {
    static const puna_type mixes[][PUNA_MAX_PARTS] = {
        {PUNA_Q4_K, PUNA_Q4_K, PUNA_Q6_K},   {PUNA_Q6_K, PUNA_Q5_K, PUNA_Q8_0}, {PUNA_Q5_0, PUNA_Q4_K, PUNA_Q4_1},
        {PUNA_Q4_0, PUNA_F16, PUNA_Q5_1},    {PUNA_F32, PUNA_BF16, PUNA_Q4_K},  {PUNA_IQ2_XXS, PUNA_IQ3_S, PUNA_IQ1_M},
        {PUNA_MXFP4, PUNA_IQ2_S, PUNA_Q4_K},
    };
    puna_suite_variant(suite, "matmul", "mixed");
    for (size_t m = 0; m < PUNA_COUNT(mixes); m++) {
        const puna_type *types = mixes[m];
        for (const matmul_case *c = fusions; c < fusions + PUNA_COUNT(fusions); c++)
            build(puna_suite_case(suite, "%s+%s+%s/%s", puna_type_of(types[0])->name, puna_type_of(types[1])->name,
                                  puna_type_of(types[2])->name, c->label),
                  c, types);
    }
}

void puna_check_matmul(puna_suite *suite) {
    size_t n_types;
    const puna_type_info *all = puna_types(&n_types);
    for (const puna_type_info *type = all; type < all + n_types; type++) {
        const puna_type types[] = {type->type, type->type, type->type};
        puna_suite_variant(suite, "matmul", type->name);
        for (const matmul_case *c = shapes; c < shapes + PUNA_COUNT(shapes); c++)
            build(puna_suite_case(suite, "%s", c->label), c, types);
        for (const matmul_case *c = fusions; c < fusions + PUNA_COUNT(fusions); c++)
            build(puna_suite_case(suite, "%s", c->label), c, types);
        if (type->type != PUNA_F32 && type->type != PUNA_BF16 && type->type != PUNA_MXFP4) continue;
        for (const matmul_case *c = ranges; c < ranges + PUNA_COUNT(ranges); c++)
            build(puna_suite_case(suite, "%s", c->label), c, types);
    }
    check_mixes(suite);
}
