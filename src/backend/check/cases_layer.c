/* Small whole models, where back ends fuse ops, reuse scratch and replay their launches. */
#include <math.h>

#include "backend/check/suite.h"

enum { WIDTH = 256, HIDDEN = 256, HEADS = 4, HEAD_SIZE = 64, VOCABULARY = 203, EXPERTS = 3, POSITIONS = 256 };

typedef enum { LIKE_LLAMA, LIKE_GPT2, LIKE_QWEN3_MOE } family;
typedef enum { IN_ONE_RUN, OP_BY_OP, KEEP_MAPPED, STREAMED } manner;

typedef struct {
    const char *label;
    family family;
    puna_type weights, cache;
    manner manner;
    int layers;
    puna_scene_run runs[3];
} layer_case;

typedef struct {
    puna_scene *scene;
    const layer_case *c;
    int layer;
} builder;

static puna_value emit(const builder *b, puna_op op, size_t width) {
    op.layer = b->layer;
    const puna_rows rows = op.kind == PUNA_OP_SELECT_ROWS ? PUNA_ROWS_OUTPUTS : b->scene->graph.shapes[op.in].rows;
    return puna_scene_op(b->scene, op, (puna_shape){width, rows});
}

static puna_norm norm(const builder *b) {
    return puna_scene_norm(b->scene, b->c->family == LIKE_GPT2 ? PUNA_NORM_LAYER : PUNA_NORM_RMS, WIDTH);
}

static void add_part(const builder *b, puna_op *op, size_t rows) {
    puna_linear *part = &op->matmul.parts[op->matmul.n_parts++];
    part->weight = puna_scene_tensor(b->scene, b->c->weights, 1, rows, b->scene->graph.shapes[op->in].width);
    if (b->c->family == LIKE_GPT2) part->bias = puna_scene_vector(b->scene, rows, 0, 0.3f);
}

static puna_value project_back(const builder *b, puna_value in, puna_value residual) {
    puna_op op = {.kind = PUNA_OP_MATMUL, .in = in, .residual = residual};
    add_part(b, &op, WIDTH);
    return emit(b, op, WIDTH);
}

static puna_value attention_block(const builder *b, puna_value x) {
    const size_t kv_width = (size_t)b->scene->graph.groups[0].kv_heads * HEAD_SIZE;
    puna_op qkv = {.kind = PUNA_OP_MATMUL, .in = x, .norm = norm(b)};
    add_part(b, &qkv, WIDTH);
    add_part(b, &qkv, kv_width);
    add_part(b, &qkv, kv_width);

    const puna_cache_layer cache = {0, b->layer};
    const bool qwen = b->c->family == LIKE_QWEN3_MOE;
    puna_op store = {.kind = PUNA_OP_ROPE_STORE, .rope_store = {.cache = cache, .heads = HEADS}};
    store.in = emit(b, qkv, WIDTH + 2 * kv_width);
    store.rope_store.q_norm = puna_scene_norm(b->scene, qwen ? PUNA_NORM_RMS : PUNA_NORM_NONE, HEAD_SIZE);
    store.rope_store.k_norm = puna_scene_norm(b->scene, qwen ? PUNA_NORM_RMS : PUNA_NORM_NONE, HEAD_SIZE);
    store.rope_store.rope = puna_scene_rope(b->scene, qwen ? PUNA_ROPE_HALVES : PUNA_ROPE_ADJACENT,
                                            b->c->family == LIKE_GPT2 ? 0 : HEAD_SIZE / 2);

    puna_op attend = {.kind = PUNA_OP_ATTENTION, .attention = {cache, HEADS, 1 / sqrtf(HEAD_SIZE)}};
    attend.in = emit(b, store, WIDTH);
    return project_back(b, emit(b, attend, WIDTH), x);
}

static puna_value dense_block(const builder *b, puna_value x) {
    const bool gated = b->c->family != LIKE_GPT2;
    puna_op up = {.kind = PUNA_OP_MATMUL, .in = x, .norm = norm(b)};
    up.matmul = (puna_matmul_op){.gated = gated, .act = gated ? PUNA_ACT_SILU : PUNA_ACT_GELU_TANH};
    add_part(b, &up, HIDDEN);
    if (gated) add_part(b, &up, HIDDEN);
    return project_back(b, emit(b, up, HIDDEN), x);
}

/* Every expert is used, so that rounding cannot change which are. */
static puna_value experts_block(const builder *b, puna_value x) {
    puna_op route = {.kind = PUNA_OP_ROUTE, .in = x, .norm = norm(b)};
    route.route = (puna_route_op){
        .router = puna_scene_tensor(b->scene, PUNA_F32, 1, EXPERTS, WIDTH), .used = EXPERTS, .normalize = true};
    puna_op op = {.kind = PUNA_OP_EXPERTS, .in = x, .residual = x, .norm = route.norm};
    op.routes = emit(b, route, 2 * EXPERTS);
    op.experts = (puna_experts_op){.used = EXPERTS, .act = PUNA_ACT_SILU};
    op.experts.gate = puna_scene_tensor(b->scene, b->c->weights, EXPERTS, HIDDEN, WIDTH);
    op.experts.up = puna_scene_tensor(b->scene, b->c->weights, EXPERTS, HIDDEN, WIDTH);
    op.experts.down = puna_scene_tensor(b->scene, b->c->weights, EXPERTS, WIDTH, HIDDEN);
    return emit(b, op, WIDTH);
}

static void build_graph(puna_scene *scene, const layer_case *c) {
    puna_graph *graph = &scene->graph;
    builder b = {scene, c, -1};
    graph->groups[graph->n_groups++] =
        (puna_cache_group){.layers = c->layers, .kv_heads = c->family == LIKE_GPT2 ? HEADS : 2, .head_size = HEAD_SIZE};
    puna_op embed = {.kind = PUNA_OP_EMBED, .layer = -1};
    embed.embed.table = puna_scene_tensor(scene, c->weights, 1, VOCABULARY, WIDTH);
    if (c->family == LIKE_GPT2) embed.embed.positions = puna_scene_tensor(scene, PUNA_F32, 1, POSITIONS, WIDTH);
    puna_value x = puna_scene_op(scene, embed, (puna_shape){WIDTH, PUNA_ROWS_TOKENS});
    for (b.layer = 0; b.layer < c->layers; b.layer++) {
        x = attention_block(&b, x);
        x = c->family == LIKE_QWEN3_MOE ? experts_block(&b, x) : dense_block(&b, x);
    }
    x = emit(&b, (puna_op){.kind = PUNA_OP_SELECT_ROWS, .in = x}, WIDTH);
    graph->hidden = emit(&b, (puna_op){.kind = PUNA_OP_NORM, .in = x, .norm = norm(&b)}, WIDTH);
    puna_op head = {.kind = PUNA_OP_MATMUL, .in = graph->hidden};
    if (c->manner == STREAMED)
        add_part(&b, &head, VOCABULARY);
    else
        head.matmul = (puna_matmul_op){.parts = {{.weight = embed.embed.table}}, .n_parts = 1};
    graph->logits = emit(&b, head, VOCABULARY);
    emit(&b, (puna_op){.kind = PUNA_OP_CANDIDATES, .in = graph->logits}, 0);
}

static void build(puna_scene *scene, const layer_case *c) {
    if (!scene) return;
    scene->op_by_op = c->manner == OP_BY_OP;
    scene->mapped = scene->keep_mapped = c->manner == KEEP_MAPPED;
    scene->streamed = c->manner == STREAMED;
    scene->limits.key_type = scene->limits.value_type = c->cache;
    build_graph(scene, c);
    const bool floats_only = puna_type_of(c->weights)->block_weights == 1;
    scene->cache_tolerance = c->weights == PUNA_F32 ? 0.015 : floats_only ? 0.08 : 0.25;
    if (c->cache == PUNA_Q8_0) scene->cache_tolerance += 0.15;
    puna_scene_expect(scene, scene->graph.hidden, scene->cache_tolerance);
    puna_scene_expect(scene, scene->graph.logits, scene->cache_tolerance);

    int32_t n_runs = 0;
    while (n_runs < (int32_t)PUNA_COUNT(c->runs) && c->runs[n_runs].tokens) n_runs++;
    puna_scene_add_sequences(scene, c->runs, n_runs, scene->streamed ? 0 : 5);
    for (puna_scene_step *step = scene->steps; step < scene->steps + scene->n_steps; step++) {
        for (int32_t t = 0; t < step->batch.n_tokens; t++)
            step->tokens[t] = (puna_token)puna_scene_below(scene, VOCABULARY);
        for (int32_t i = 0; i < step->batch.n_outputs; i++)
            step->picks[i] = (puna_pick){
                .count = 1 + (int32_t)puna_scene_below(scene, 20), .n_tokens = VOCABULARY, .want_log_sum = true};
    }
    /* The middle of a long prompt has no outputs. */
    if (scene->n_steps > 3) scene->steps[3].batch.n_outputs = 0;
}

void puna_check_layers(puna_suite *suite) {
    static const layer_case cases[] = {
        {"llama-F32", LIKE_LLAMA, PUNA_F32, PUNA_F16, IN_ONE_RUN, 2, {{0, 62}}},
        {"llama-Q4_0", LIKE_LLAMA, PUNA_Q4_0, PUNA_F16, IN_ONE_RUN, 2, {{125, 1}}},
        {"llama-Q4_K", LIKE_LLAMA, PUNA_Q4_K, PUNA_Q8_0, IN_ONE_RUN, 1, {{70, 1}, {0, 140}, {62, 3}}},
        {"gpt2-F16", LIKE_GPT2, PUNA_F16, PUNA_F16, IN_ONE_RUN, 2, {{0, 20}, {61, 1}}},
        {"gpt2-Q8_0", LIKE_GPT2, PUNA_Q8_0, PUNA_F16, IN_ONE_RUN, 1, {{0, 7}}},
        {"moe-BF16", LIKE_QWEN3_MOE, PUNA_BF16, PUNA_F16, IN_ONE_RUN, 1, {{0, 9}, {100, 1}}},
        {"moe-Q6_K", LIKE_QWEN3_MOE, PUNA_Q6_K, PUNA_F16, IN_ONE_RUN, 2, {{30, 33}}},
        {"op-by-op", LIKE_QWEN3_MOE, PUNA_Q8_0, PUNA_F16, OP_BY_OP, 1, {{60, 5}, {0, 4}}},
        {"keep-mapped", LIKE_LLAMA, PUNA_Q5_K, PUNA_F16, KEEP_MAPPED, 1, {{0, 18}}},
        {"streamed", LIKE_LLAMA, PUNA_Q4_0, PUNA_F16, STREAMED, 2, {{0, 70}}},
    };
    puna_suite_variant(suite, "layer", NULL);
    for (const layer_case *c = cases; c < cases + PUNA_COUNT(cases); c++)
        build(puna_suite_case(suite, "%s", c->label), c);
}
