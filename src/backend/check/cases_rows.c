/* Cases for EMBED, SELECT_ROWS, NORM and CANDIDATES. */
#include <math.h>

#include "backend/check/suite.h"

/* ---- EMBED ---- */

enum { VOCABULARY = 203, POSITIONS = 140, SEGMENTS = 2, PARTS = 3 };

typedef enum { EMBED_PLAIN, EMBED_WITH_POSITIONS, EMBED_TIED, EMBED_KEEP_MAPPED, EMBED_WITH_SEGMENTS } embed_kind;

/* The table's first and last rows, random ones, and rows of the batch's own embeddings. */
static void choose_tokens(puna_scene *scene, puna_scene_step *step, size_t width) {
    puna_batch *batch = &step->batch;
    batch->n_embeddings = batch->n_tokens / 4;
    if (batch->n_embeddings)
        batch->embeddings = puna_scene_vector(scene, PARTS * (size_t)batch->n_embeddings * width, 0, 1);
    for (int32_t t = 0; t < batch->n_tokens; t++) {
        step->tokens[t] = (puna_token)puna_scene_below(scene, VOCABULARY);
        if (t % 4 == 3) step->tokens[t] = -1 - (puna_token)puna_scene_below(scene, (size_t)batch->n_embeddings);
        step->positions[t].axis[0] = (int32_t)puna_scene_below(scene, POSITIONS);
        step->positions[t].axis[1] = (int32_t)puna_scene_below(scene, SEGMENTS);
    }
    if (batch->n_tokens < 3) return;
    step->tokens[1] = 0;
    step->tokens[2] = VOCABULARY - 1;
}

static void build_embed(puna_scene *scene, puna_type type, embed_kind kind) {
    static const size_t widths[] = {33, 96, 576, 512, 64};
    static const int32_t counts[] = {1, 1, 7, 130};
    if (!scene) return;
    scene->mapped = kind != EMBED_PLAIN;
    scene->keep_mapped = kind == EMBED_KEEP_MAPPED;
    const puna_shape shape = {puna_whole_blocks(type, widths[kind]), PUNA_ROWS_TOKENS};
    puna_op op = {.kind = PUNA_OP_EMBED, .embed.table = puna_scene_tensor(scene, type, 1, VOCABULARY, shape.width)};
    if (kind == EMBED_WITH_POSITIONS)
        op.embed.positions = puna_scene_tensor(scene, type == PUNA_Q4_0 ? PUNA_F32 : type, 1, POSITIONS, shape.width);
    if (kind == EMBED_WITH_SEGMENTS) {
        op.embed.segments = puna_scene_tensor(scene, PUNA_F32, 1, SEGMENTS, shape.width);
        op.embed.scale = 3;
    }
    puna_scene_expect(scene, puna_scene_op(scene, op, shape), 1e-5);

    if (kind == EMBED_TIED) {
        const puna_value in = puna_scene_input(scene, (puna_shape){shape.width, PUNA_ROWS_OUTPUTS}, PUNA_FILL_NORMAL);
        const puna_op head = {.kind = PUNA_OP_MATMUL, .in = in, .matmul = {{{op.embed.table, NULL}}, .n_parts = 1}};
        const puna_value logits = puna_scene_op(scene, head, (puna_shape){VOCABULARY, PUNA_ROWS_OUTPUTS});
        puna_scene_expect(scene, logits, puna_matmul_tolerance(type));
    }
    for (size_t s = 0; s < PUNA_COUNT(counts); s++)
        choose_tokens(scene, puna_scene_add_step(scene, counts[s], 1), shape.width);
}

/* One op takes a later part of the embeddings and has no table; the other is wider than they are. */
static void build_embed_for_media(puna_scene *scene) {
    static const int32_t counts[] = {1, 1, 7, 130};
    enum { WIDTH = 96, TABLE_WIDTH = 1056 };
    if (!scene) return;
    const puna_op later = {.kind = PUNA_OP_EMBED, .embed.part = PARTS - 1};
    puna_op ignoring = {.kind = PUNA_OP_EMBED, .embed = {.scale = 3, .ignores_embeddings = true}};
    ignoring.embed.table = puna_scene_tensor(scene, PUNA_Q8_0, 1, VOCABULARY, TABLE_WIDTH);
    puna_scene_expect(scene, puna_scene_op(scene, later, (puna_shape){WIDTH, PUNA_ROWS_TOKENS}), 0);
    puna_scene_expect(scene, puna_scene_op(scene, ignoring, (puna_shape){TABLE_WIDTH, PUNA_ROWS_TOKENS}), 1e-5);
    for (size_t s = 0; s < PUNA_COUNT(counts); s++)
        choose_tokens(scene, puna_scene_add_step(scene, counts[s], 1), WIDTH);
}

void puna_check_embed(puna_suite *suite) {
    static const char *const labels[] = {"plain", "positions", "tied", "keep-mapped", "scale-and-segments"};
    puna_suite_variant(suite, "embed", NULL);
    size_t n_types;
    const puna_type_info *all = puna_types(&n_types);
    for (const puna_type_info *type = all; type < all + n_types; type++)
        for (size_t kind = 0; kind < PUNA_COUNT(labels); kind++)
            build_embed(puna_suite_case(suite, "%s/%s", type->name, labels[kind]), type->type, (embed_kind)kind);
    build_embed_for_media(puna_suite_case(suite, "media"));
}

/* ---- SELECT_ROWS and NORM ---- */

static const size_t row_widths[] = {1, 7, 33, 576, 1003, 8200};

void puna_check_select_rows(puna_suite *suite) {
    static const int32_t steps[][2] = {{1, 1}, {9, 0}, {9, 1}, {9, 4}, {33, 33}, {40, 7}};
    puna_suite_variant(suite, "select_rows", NULL);
    for (const size_t *width = row_widths; width < row_widths + PUNA_COUNT(row_widths); width++) {
        puna_scene *scene = puna_suite_case(suite, "%zu", *width);
        if (!scene) continue;
        const puna_value in = puna_scene_input(scene, (puna_shape){*width, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL);
        const puna_op op = {.kind = PUNA_OP_SELECT_ROWS, .in = in};
        puna_scene_expect(scene, puna_scene_op(scene, op, (puna_shape){*width, PUNA_ROWS_OUTPUTS}), 0);
        for (size_t s = 0; s < PUNA_COUNT(steps); s++) puna_scene_add_step(scene, steps[s][0], steps[s][1]);
    }
}

static void build_norm(puna_scene *scene, puna_norm_kind kind, size_t width, puna_fill fill) {
    if (!scene) return;
    const puna_shape shape = {width, width % 2 ? PUNA_ROWS_TOKENS : PUNA_ROWS_OUTPUTS};
    puna_op op = {.kind = PUNA_OP_NORM, .in = puna_scene_input(scene, shape, fill)};
    op.norm = puna_scene_norm(scene, kind, width);
    /* Each kind is also tried with the other's habit. */
    if (width == 33) op.norm.bias = op.norm.bias ? NULL : puna_scene_vector(scene, width, 0, 1);
    puna_scene_expect(scene, puna_scene_op(scene, op, shape), 1e-4)->floor = 1;
    puna_scene_add_step(scene, 1, 1);
    puna_scene_add_step(scene, 4, 0);
    puna_scene_add_step(scene, 35, 18);
}

void puna_check_norm(puna_suite *suite) {
    for (puna_norm_kind kind = PUNA_NORM_RMS; kind <= PUNA_NORM_LAYER; kind++) {
        puna_suite_variant(suite, "norm", kind == PUNA_NORM_RMS ? "rms" : "layer");
        for (const size_t *width = row_widths; width < row_widths + PUNA_COUNT(row_widths); width++)
            build_norm(puna_suite_case(suite, "%zu", *width), kind, *width, PUNA_FILL_NORMAL);
        build_norm(puna_suite_case(suite, "outliers"), kind, 768, PUNA_FILL_OUTLIERS);
        build_norm(puna_suite_case(suite, "extremes"), kind, 768, PUNA_FILL_EXTREME);
        build_norm(puna_suite_case(suite, "zeros-and-nan"), kind, 97, PUNA_FILL_HOLES);
        build_norm(puna_suite_case(suite, "shifted"), kind, 768, PUNA_FILL_SHIFTED);
    }
}

/* ---- CANDIDATES ---- */

typedef enum {
    LOGITS_NORMAL,
    LOGITS_TIED,    /* a handful of distinct values */
    LOGITS_EQUAL,   /* one value */
    LOGITS_RISING,  /* every token displaces a candidate */
    LOGITS_BUNCHED, /* the best are 256 apart, so one lane or thread meets them all */
    LOGITS_LARGE,   /* far below zero, where a careless exp underflows */
    LOGITS_HOLES,   /* NaN and -infinity */
    LOGITS_NONE,    /* nothing but those */
    LOGITS_KINDS
} logits_kind;

static float shape_logit(logits_kind kind, size_t token, float normal) {
    const float hole = token % 2 ? NAN : -INFINITY;
    switch (kind) {
    case LOGITS_TIED: return floorf(normal);
    case LOGITS_EQUAL: return 1.5f;
    case LOGITS_RISING: return (float)token / 1024;
    case LOGITS_BUNCHED: return token % 256 == 3 ? normal + 20 : normal;
    case LOGITS_LARGE: return 30 * normal - 500;
    case LOGITS_HOLES: return token % 3 == 0 ? hole : normal;
    case LOGITS_NONE: return hole;
    default: return 3 * normal;
    }
}

static void add_adjustments(puna_scene *scene, puna_pick *pick) {
    static const float repeats[] = {1, 2, 0.5f, 1.3f}, biases[] = {0, 0, 4, -3, -INFINITY};
    const size_t n_tokens = (size_t)pick->n_tokens, most = PUNA_MIN(n_tokens, 300);
    puna_adjustment *adjustments = puna_scene_alloc(scene, most, sizeof *adjustments);
    for (size_t i = 0; i < most; i++) {
        adjustments[i].token = (puna_token)(i * n_tokens / most + puna_scene_below(scene, n_tokens / most));
        adjustments[i].repeat = repeats[puna_scene_below(scene, PUNA_COUNT(repeats))];
        adjustments[i].bias = biases[puna_scene_below(scene, PUNA_COUNT(biases))];
    }
    pick->adjustments = adjustments;
    pick->n_adjustments = (int32_t)most;
}

static void add_mask(puna_scene *scene, puna_pick *pick, size_t one_in) {
    uint32_t *allowed = puna_scene_alloc(scene, (size_t)PUNA_CEIL_DIV(pick->n_tokens, 32), sizeof *allowed);
    for (int32_t t = 0; t < pick->n_tokens; t++)
        if (puna_scene_below(scene, one_in) == 0) allowed[t / 32] |= 1u << t % 32;
    pick->allowed = allowed;
}

/* `turn` steps through the combinations. */
static void make_pick(puna_scene *scene, size_t turn, float *logits, size_t width, puna_pick *pick) {
    static const int32_t counts[] = {40, 1, PUNA_MAX_CANDIDATES, 7, 64, 0, 33};
    const size_t padding = turn % 3 == 1 ? width / 8 : 0;
    for (size_t t = 0; t < width; t++)
        logits[t] = t < width - padding ? shape_logit((logits_kind)(turn % LOGITS_KINDS), t, logits[t]) : 1000;
    *pick = (puna_pick){.count = counts[turn % PUNA_COUNT(counts)],
                        .n_tokens = (int32_t)(width - padding),
                        .want_log_sum = turn % 5 != 1};
    if (turn / LOGITS_KINDS % 2) add_adjustments(scene, pick);
    if (turn / LOGITS_KINDS % 4 >= 2) add_mask(scene, pick, turn % 3 ? 2 : width / 5 + 1);
}

void puna_check_candidates(puna_suite *suite) {
    static const size_t widths[] = {1, 7, 33, 1003, 4096, 50257, 151936};
    static const int32_t outputs[] = {1, 1, 1, 0, 5, 24};
    puna_suite_variant(suite, "candidates", NULL);
    for (const size_t *width = widths; width < widths + PUNA_COUNT(widths); width++) {
        puna_scene *scene = puna_suite_case(suite, "%zu", *width);
        if (!scene) continue;
        const puna_value logits = puna_scene_input(scene, (puna_shape){*width, PUNA_ROWS_OUTPUTS}, PUNA_FILL_NORMAL);
        scene->graph.logits = logits;
        puna_scene_op(scene, (puna_op){.kind = PUNA_OP_CANDIDATES, .in = logits}, (puna_shape){0});
        puna_scene_expect(scene, logits, 0);
        size_t turn = 0;
        for (size_t s = 0; s < PUNA_COUNT(outputs); s++) {
            puna_scene_step *step = puna_scene_add_step(scene, PUNA_MAX(outputs[s], 1), outputs[s]);
            for (size_t row = 0; row < (size_t)outputs[s]; row++)
                make_pick(scene, turn++, step->inputs[logits] + row * *width, *width, &step->picks[row]);
        }
    }
}
