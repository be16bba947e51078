/* Cases for ROUTE and EXPERTS. */
#include <math.h>

#include "backend/check/suite.h"

typedef struct {
    const char *label;
    size_t experts, width;
    puna_type type;
    int used;
    bool normalize;
    puna_norm_kind norm;
    puna_fill fill;
} route_case;

static void build_route(puna_scene *scene, const route_case *c) {
    static const int32_t counts[] = {1, 1, 3, 9, 70};
    if (!scene) return;
    const puna_op common = {.in = puna_scene_input(scene, (puna_shape){c->width, PUNA_ROWS_TOKENS}, c->fill),
                            .norm = puna_scene_norm(scene, c->norm, c->width)};
    puna_op route = common, logits = common;
    route.kind = PUNA_OP_ROUTE;
    route.route = (puna_route_op){.router = puna_scene_tensor(scene, c->type, 1, c->experts, c->width),
                                  .used = c->used,
                                  .normalize = c->normalize};
    const puna_value routes = puna_scene_op(scene, route, (puna_shape){2 * (size_t)c->used, PUNA_ROWS_TOKENS});

    /* A tensor of its own, since a back end may lay out routers in a special way. */
    puna_tensor *twin = puna_scene_alloc(scene, 1, sizeof *twin);
    *twin = *route.route.router;
    logits.kind = PUNA_OP_MATMUL;
    logits.matmul = (puna_matmul_op){.parts = {{.weight = twin}}, .n_parts = 1};
    const puna_value router_logits = puna_scene_op(scene, logits, (puna_shape){c->experts, PUNA_ROWS_TOKENS});

    /* Shifted inputs give logits that overflow a careless exp, and errors to match. */
    const double tolerance = puna_matmul_tolerance(c->type) * (c->fill == PUNA_FILL_SHIFTED ? 10 : 1);
    scene->values[router_logits].judge = PUNA_JUDGE_READ_ONLY;
    scene->values[routes] =
        (puna_scene_value){.judge = PUNA_JUDGE_ROUTES, .tolerance = tolerance, .router_logits = router_logits};
    for (size_t s = 0; s < PUNA_COUNT(counts); s++) puna_scene_add_step(scene, counts[s], 1);
}

static puna_status read_identity(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    (void)tensor, (void)err;
    for (size_t r = 0; r < slice.rows; r++)
        for (size_t c = 0; c < slice.cols; c++)
            ((float *)into)[r * slice.cols + c] = slice.first_row + r == slice.first_col + c;
    return PUNA_OK;
}

typedef struct {
    const char *label;
    size_t experts;
    bool biased, selects, scales_each;
    puna_route_op route;
    bool given;
} selection_case;

/* The router passes exact inputs on, so that every device sees the same logits and must choose alike. */
static void build_selection(puna_scene *scene, const selection_case *c) {
    if (!scene) return;
    puna_tensor *router = puna_scene_alloc(scene, 1, sizeof *router);
    *router = (puna_tensor){.name = "identity",
                            .type = PUNA_F32,
                            .cols = c->experts,
                            .rows = c->experts,
                            .count = 1,
                            .read = read_identity};
    const puna_shape shape = {c->experts, PUNA_ROWS_TOKENS};
    puna_op op = {.kind = PUNA_OP_ROUTE, .in = puna_scene_input(scene, shape, PUNA_FILL_EXACT), .route = c->route};
    op.route.router = router;
    if (c->biased) op.route.bias = puna_scene_vector(scene, c->experts, 0, 1);
    if (c->selects)
        op.route.selection_bias =
            puna_scene_vector(scene, c->experts, 0, c->route.scoring == PUNA_SCORE_SIGMOID ? 0.2f : 0.01f);
    if (c->scales_each) op.route.expert_scales = puna_scene_vector(scene, c->experts, 1, 0.2f);
    const size_t used = (size_t)c->route.used;
    if (c->given) op.second = puna_scene_input(scene, (puna_shape){used, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL);
    const puna_value routes = puna_scene_op(scene, op, (puna_shape){2 * (size_t)c->route.used, PUNA_ROWS_TOKENS});
    const puna_value logits = puna_scene_op(scene, (puna_op){.kind = PUNA_OP_ELEMENTWISE, .in = op.in}, shape);
    scene->values[logits].judge = PUNA_JUDGE_READ_ONLY;
    scene->values[routes] = (puna_scene_value){.judge = PUNA_JUDGE_ROUTES, .tolerance = 1e-4, .router_logits = logits};
    puna_scene_add_step(scene, 1, 1);
    puna_scene_add_step(scene, 5, 1);
    puna_scene_add_step(scene, 70, 1);
    for (const puna_scene_step *step = scene->steps; c->given && step < scene->steps + scene->n_steps; step++)
        for (size_t i = 0; i < (size_t)step->batch.n_tokens * used; i++)
            step->inputs[op.second][i] = (float)(i * 7 % c->experts);
}

static void check_selection(puna_suite *suite) {
    static const selection_case cases[] = {
        {"router-bias", 32, true, false, false, {.used = 4, .normalize = true}},
        {"expert-scales", 128, false, false, true, {.used = 8, .normalize = true}},
        {"root-softplus", 256, false, true, false, {.used = 6, .normalize = true, .scoring = PUNA_SCORE_ROOT_SOFTPLUS}},
        {"given", 32, false, false, false, {.used = 6, .normalize = true, .scoring = PUNA_SCORE_ROOT_SOFTPLUS}, true},
        {"sigmoid", 16, false, false, false, {.used = 1, .scoring = PUNA_SCORE_SIGMOID}},
        {"selection-bias",
         160,
         false,
         true,
         false,
         {.used = 8, .normalize = true, .scoring = PUNA_SCORE_SIGMOID, .scale = 2.5f}},
        {"softmax-selection-bias", 64, false, true, false, {.used = 6}},
        {"groups-by-best",
         160,
         true,
         false,
         false,
         {.used = 6, .groups = 8, .groups_used = 3, .group_best = 1, .scale = 16}},
        {"groups-by-two",
         256,
         false,
         true,
         false,
         {.used = 8, .normalize = true, .scoring = PUNA_SCORE_SIGMOID, .groups = 8, .groups_used = 4, .group_best = 2}},
        {"small-groups",
         12,
         false,
         true,
         false,
         {.used = 3, .scoring = PUNA_SCORE_SIGMOID, .groups = 4, .groups_used = 2, .group_best = 2}},
    };
    puna_suite_variant(suite, "route", "selection");
    for (const selection_case *c = cases; c < cases + PUNA_COUNT(cases); c++)
        build_selection(puna_suite_case(suite, "%s", c->label), c);
}

void puna_check_route(puna_suite *suite) {
    static const route_case cases[] = {
        {"1-of-1", 1, 32, PUNA_F32, 1, false, PUNA_NORM_NONE, PUNA_FILL_NORMAL},
        {"2-of-7", 7, 33, PUNA_F32, 2, true, PUNA_NORM_LAYER, PUNA_FILL_NORMAL},
        {"8-of-8", 8, 64, PUNA_F32, 8, false, PUNA_NORM_RMS, PUNA_FILL_NORMAL},
        {"4-of-60", 60, 576, PUNA_F32, 4, false, PUNA_NORM_RMS, PUNA_FILL_NORMAL},
        {"8-of-128", 128, 2048, PUNA_F32, 8, true, PUNA_NORM_RMS, PUNA_FILL_NORMAL},
        {"most", PUNA_MAX_EXPERTS, 96, PUNA_F32, PUNA_MAX_EXPERTS_USED, true, PUNA_NORM_NONE, PUNA_FILL_NORMAL},
        {"large-logits", 512, 64, PUNA_F32, 4, false, PUNA_NORM_NONE, PUNA_FILL_SHIFTED},
        {"ties-and-nan", 70, 64, PUNA_F32, 6, true, PUNA_NORM_NONE, PUNA_FILL_HOLES},
        {"normed-ties-and-nan", 33, 256, PUNA_F32, 3, false, PUNA_NORM_RMS, PUNA_FILL_HOLES},
    };
    puna_suite_variant(suite, "route", NULL);
    for (const route_case *c = cases; c < cases + PUNA_COUNT(cases); c++)
        build_route(puna_suite_case(suite, "%s", c->label), c);
    size_t n_types;
    const puna_type_info *all = puna_types(&n_types);
    for (const puna_type_info *type = all; type < all + n_types; type++)
        build_route(puna_suite_case(suite, "%s", type->name),
                    &(route_case){NULL, 20, 256, type->type, 4, true, PUNA_NORM_RMS, PUNA_FILL_NORMAL});
    check_selection(suite);
}

enum {
    BARE = 1 << 0,    /* no norm and no residual */
    CROWDED = 1 << 1, /* every token uses the last expert, and half of the experts get none */
    KEEP_MAPPED = 1 << 2,
    STREAMED = 1 << 3,
    BIASED = 1 << 4,
    LIMITED = 1 << 5,
    NO_GATE = 1 << 6,
    SCALED = 1 << 7,
};

typedef struct {
    const char *label;
    size_t experts, used;
    size_t width, hidden; /* rounded up to whole blocks */
    puna_activation act;
    puna_fill fill;
    unsigned features;
    int32_t tokens[PUNA_SCENE_STEPS];
} experts_case;

static void choose_experts(puna_scene *scene, const experts_case *c, float *row) {
    const size_t in_use = c->features & CROWDED ? c->experts / 2 : c->experts;
    bool taken[PUNA_MAX_EXPERTS] = {false};
    for (size_t k = 0; k < c->used; k++) {
        size_t id = c->features & CROWDED && k == 0 ? c->experts - 1 : puna_scene_below(scene, in_use);
        while (taken[id]) id = (id + 1) % c->experts;
        taken[id] = true;
        row[k] = (float)id;
        row[c->used + k] = (float)(50 + puna_scene_below(scene, 100)) / 100;
    }
}

static void add_steps(puna_scene *scene, const experts_case *c, puna_value routes) {
    for (int s = 0; s < PUNA_SCENE_STEPS && c->tokens[s]; s++) {
        float *rows = puna_scene_add_step(scene, c->tokens[s], 1)->inputs[routes];
        for (size_t t = 0; t < (size_t)c->tokens[s]; t++) choose_experts(scene, c, rows + t * 2 * c->used);
    }
}

static void build_experts(puna_scene *scene, const experts_case *c, puna_type gate, puna_type up, puna_type down) {
    if (!scene) return;
    scene->keep_mapped = c->features & KEEP_MAPPED;
    scene->streamed = c->features & STREAMED;
    scene->mapped = scene->keep_mapped || scene->streamed;
    const puna_shape shape = {puna_whole_blocks(up, puna_whole_blocks(gate, c->width)), PUNA_ROWS_TOKENS};
    const size_t hidden = puna_whole_blocks(down, c->hidden);

    puna_op op = {.kind = PUNA_OP_EXPERTS, .experts = {.used = (int)c->used, .act = c->act}};
    if (!(c->features & NO_GATE)) op.experts.gate = puna_scene_tensor(scene, gate, c->experts, hidden, shape.width);
    op.experts.up = puna_scene_tensor(scene, up, c->experts, hidden, shape.width);
    op.experts.down = puna_scene_tensor(scene, down, c->experts, shape.width, hidden);
    if (c->features & SCALED) {
        op.experts.gate_scales = puna_scene_vector(scene, c->experts, 1, 0.4f);
        op.experts.up_scales = puna_scene_vector(scene, c->experts, 1, 0.4f);
    }
    if (c->features & LIMITED) op.experts.limit = 0.7f;
    if (c->features & BIASED) {
        if (op.experts.gate) op.experts.gate_bias = puna_scene_vector(scene, c->experts * hidden, 0, 1);
        op.experts.up_bias = puna_scene_vector(scene, c->experts * hidden, 0, 1);
        op.experts.down_bias = puna_scene_vector(scene, c->experts * shape.width, 0, 1);
    }
    op.in = puna_scene_input(scene, shape, c->fill);
    op.routes = puna_scene_input(scene, (puna_shape){2 * c->used, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL);
    if (!(c->features & BARE)) {
        op.norm = puna_scene_norm(scene, PUNA_NORM_RMS, shape.width);
        op.residual = op.in;
    }
    /* Three products, the last on activations with long tails. */
    const double each = fmax(puna_matmul_tolerance(down), fmax(puna_matmul_tolerance(gate), puna_matmul_tolerance(up)));
    puna_scene_expect(scene, puna_scene_op(scene, op, shape), 3 * each)->floor = 1e-3;
    add_steps(scene, c, op.routes);
}

/* A BARE case gives each choice an input of its own. */
static void build_expert_matmul(puna_scene *scene, const experts_case *c, puna_type type) {
    if (!scene) return;
    const size_t parts = c->features & NO_GATE ? 1 : 2, cols = puna_whole_blocks(type, c->width);
    const puna_shape out = {c->used * parts * c->hidden, PUNA_ROWS_TOKENS};
    puna_op op = {.kind = PUNA_OP_EXPERT_MATMUL, .expert_matmul = {.used = (int)c->used}};
    for (size_t i = 0; i < parts; i++) {
        op.expert_matmul.weights[i] = puna_scene_tensor(scene, type, c->experts, c->hidden, cols);
        if (c->features & BIASED) op.expert_matmul.biases[i] = puna_scene_vector(scene, c->experts * c->hidden, 0, 1);
        if (c->features & SCALED) op.expert_matmul.scales[i] = puna_scene_vector(scene, c->experts, 1, 0.4f);
    }
    op.in = puna_scene_input(scene, (puna_shape){cols * (c->features & BARE ? c->used : 1), PUNA_ROWS_TOKENS}, c->fill);
    op.routes = puna_scene_input(scene, (puna_shape){2 * c->used, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL);
    if (!(c->features & BARE)) op.norm = puna_scene_norm(scene, PUNA_NORM_RMS, cols);
    if (c->features & BIASED) op.residual = puna_scene_input(scene, out, PUNA_FILL_NORMAL);
    puna_scene_expect(scene, puna_scene_op(scene, op, out), 2 * puna_matmul_tolerance(type))->floor = 0.1;
    add_steps(scene, c, op.routes);
}

static void check_expert_matmul(puna_suite *suite) {
    static const experts_case cases[] = {
        {"gate-and-up", 7, 3, 96, 161, 0, PUNA_FILL_NORMAL, BIASED | SCALED, {1, 2, 9, 70}},
        {"down", 6, 2, 64, 96, 0, PUNA_FILL_NORMAL, BARE | NO_GATE | BIASED | CROWDED, {1, 3, 130}},
        {"to-rank", 16, 10, 200, 5, 0, PUNA_FILL_NORMAL, NO_GATE | SCALED, {1, 20}},
        {"from-rank", 16, 10, 5, 200, 0, PUNA_FILL_NORMAL, BARE | NO_GATE, {1, 20}},
    };
    static const puna_type types[] = {PUNA_F32, PUNA_F16, PUNA_BF16, PUNA_Q8_0, PUNA_Q4_K, PUNA_MXFP4};
    for (const puna_type *type = types; type < types + PUNA_COUNT(types); type++) {
        puna_suite_variant(suite, "expert_matmul", puna_type_of(*type)->name);
        for (const experts_case *c = cases; c < cases + PUNA_COUNT(cases); c++)
            build_expert_matmul(puna_suite_case(suite, "%s", c->label), c, *type);
    }
}

void puna_check_experts(puna_suite *suite) {
    static const experts_case for_each_type[] = {
        {"few-tokens", 7, 3, 96, 160, PUNA_ACT_SILU, PUNA_FILL_NORMAL, 0, {1, 1, 2, 4, 9}},
        {"crowded", 6, 2, 33, 71, PUNA_ACT_GELU_TANH, PUNA_FILL_NORMAL, BARE | CROWDED, {3, 70}},
        {"keep-mapped", 3, 2, 64, 32, PUNA_ACT_SILU, PUNA_FILL_NORMAL, KEEP_MAPPED, {1, 12}},
    };
    static const struct {
        puna_type gate, up, down;
        experts_case c;
    } mixed[] = {
        {PUNA_Q8_0,
         PUNA_Q8_0,
         PUNA_Q8_0,
         {"gpt-oss", 6, 2, 96, 160, PUNA_ACT_GPT_OSS, PUNA_FILL_NORMAL, BIASED | LIMITED, {1, 3, 20, 130}}},
        {PUNA_Q4_0,
         PUNA_Q4_0,
         PUNA_Q8_0,
         {"limited", 4, 2, 96, 64, PUNA_ACT_SILU, PUNA_FILL_NORMAL, LIMITED | SCALED | BARE, {1, 40}}},
        {PUNA_Q8_0,
         PUNA_Q8_0,
         PUNA_Q5_0,
         {"no-gate", 6, 2, 96, 160, PUNA_ACT_RELU_SQUARED, PUNA_FILL_NORMAL, NO_GATE, {1, 3, 20, 130}}},
        {PUNA_Q4_K, PUNA_Q4_K, PUNA_Q6_K, {"Q4_K_M", 8, 2, 512, 768, PUNA_ACT_SILU, PUNA_FILL_NORMAL, 0, {1, 5, 40}}},
        {PUNA_Q4_K, PUNA_Q5_K, PUNA_Q5_0, {"narrow", 16, 4, 256, 96, PUNA_ACT_SILU, PUNA_FILL_NORMAL, 0, {1, 17, 130}}},
        {PUNA_Q8_0, PUNA_F16, PUNA_Q4_K, {"unlike", 4, 2, 96, 256, PUNA_ACT_SILU, PUNA_FILL_NORMAL, 0, {1, 8, 65}}},
        {PUNA_Q4_0, PUNA_Q4_0, PUNA_Q4_1, {"128", 128, 8, 64, 32, PUNA_ACT_SILU, PUNA_FILL_NORMAL, 0, {1, 7, 33, 300}}},
        {PUNA_Q8_0,
         PUNA_Q8_0,
         PUNA_Q8_0,
         {"most", PUNA_MAX_EXPERTS, PUNA_MAX_EXPERTS_USED, 32, 32, PUNA_ACT_SILU, PUNA_FILL_NORMAL, 0, {1, 40}}},
        {PUNA_Q4_0,
         PUNA_Q4_0,
         PUNA_Q8_0,
         {"long-batch", 5, 2, 64, 64, PUNA_ACT_SILU, PUNA_FILL_NORMAL, CROWDED, {1100, 1}}},
        {PUNA_Q4_0, PUNA_Q4_0, PUNA_Q4_0, {"nan", 5, 2, 64, 64, PUNA_ACT_SILU, PUNA_FILL_HOLES, 0, {4, 20, 130}}},
        {PUNA_Q8_0,
         PUNA_Q8_0,
         PUNA_Q8_0,
         {"past-f16", 4, 2, 128, 256, PUNA_ACT_SILU, PUNA_FILL_EXTREME, BARE, {1, 2, 20, 130}}},
        {PUNA_Q4_K,
         PUNA_Q4_K,
         PUNA_Q8_0,
         {"streamed", 6, 2, 256, 64, PUNA_ACT_SILU, PUNA_FILL_NORMAL, STREAMED | CROWDED, {130, 65}}},
    };
    size_t n_types;
    const puna_type_info *all = puna_types(&n_types);
    for (const puna_type_info *type = all; type < all + n_types; type++) {
        puna_suite_variant(suite, "experts", type->name);
        for (const experts_case *c = for_each_type; c < for_each_type + PUNA_COUNT(for_each_type); c++)
            build_experts(puna_suite_case(suite, "%s", c->label), c, type->type, type->type, type->type);
    }
    puna_suite_variant(suite, "experts", "mixed");
    for (size_t i = 0; i < PUNA_COUNT(mixed); i++)
        build_experts(puna_suite_case(suite, "%s", mixed[i].c.label), &mixed[i].c, mixed[i].gate, mixed[i].up,
                      mixed[i].down);
    check_expert_matmul(suite);
}
