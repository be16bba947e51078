/* Cases for INDEX and SPARSE_ATTENTION. */
#include <math.h>

#include "backend/check/suite.h"

typedef struct {
    const char *label;
    puna_type type;
    int heads, head_size, latent, stride;
    int listed; /* zero: no list */
    int window; /* of a first layer, which has every token; zero: there is none */
    bool sinks;
} sparse_case;

static const puna_scene_run runs[] = {{1100, 1}, {0, 1}, {120, 21}, {0, 9}, {254, 1}};

static puna_value input(puna_scene *scene, int width) {
    return puna_scene_input(scene, (puna_shape){(size_t)width, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL);
}

/* Adds a group and the op that fills it. Returns that op's queries, if there are any. */
static puna_value add_entries(puna_scene *scene, const sparse_case *c, int heads, int stride, int window,
                              puna_cache_layer *layer) {
    scene->limits.key_type = c->type;
    *layer = (puna_cache_layer){scene->graph.n_groups++, 1};
    scene->graph.groups[layer->group] = (puna_cache_group){
        .layers = 2, .kv_heads = 1, .head_size = c->head_size, .window = window, .latent = c->latent, .stride = stride};
    puna_op op = {.kind = PUNA_OP_ROPE_STORE,
                  .second = input(scene, c->head_size),
                  .rope_store = {.cache = *layer, .heads = heads}};
    op.in = heads ? input(scene, heads * c->head_size) : op.second;
    op.rope_store.k_norm = puna_scene_norm(scene, PUNA_NORM_RMS, (size_t)c->latent);
    op.rope_store.rope = puna_scene_rope(scene, PUNA_ROPE_ADJACENT, 8);
    op.rope_store.rope.first = c->head_size - 16;
    return puna_scene_op(scene, op, (puna_shape){(size_t)(heads * c->head_size), PUNA_ROWS_TOKENS});
}

static void build_index(puna_scene *scene, const sparse_case *c) {
    if (!scene) return;
    puna_op op = {.kind = PUNA_OP_INDEX, .second = input(scene, c->heads), .index.heads = c->heads};
    op.in = add_entries(scene, c, c->heads, c->stride, 0, &op.index.cache);
    const puna_value list = puna_scene_op(scene, op, (puna_shape){(size_t)c->listed, PUNA_ROWS_TOKENS});
    scene->values[list] = (puna_scene_value){.judge = PUNA_JUDGE_LISTS, .tolerance = 0.04};
    puna_scene_add_sequences(scene, runs, PUNA_COUNT(runs), 3);
}

/* Each token lists every other entry that it sees, up to its latest. */
static void write_lists(const puna_scene_step *step, const puna_cache_group *group, int32_t width, float *lists) {
    for (const puna_batch_run *run = step->batch.runs; run < step->batch.runs + step->batch.n_runs; run++) {
        for (int32_t i = 0; i < run->n_tokens; i++, lists += width) {
            const puna_entries seen = puna_entries_seen(group, run->cache_index + i);
            const int32_t count = PUNA_MIN(width, (seen.count + 1) / 2), first = seen.count - 1 - 2 * (count - 1);
            for (int32_t k = 0; k < width; k++)
                lists[k] = (float)(k < count ? seen.first + (first + 2 * k) * group->stride : -1);
        }
    }
}

static void build_attention(puna_scene *scene, const sparse_case *c) {
    if (!scene) return;
    puna_op op = {.kind = PUNA_OP_SPARSE_ATTENTION,
                  .sparse = {.heads = c->heads, .scale = 2 / sqrtf((float)c->head_size)}};
    puna_sparse_attention_op *args = &op.sparse;
    if (c->window) op.in = add_entries(scene, c, c->heads, 1, c->window, &args->caches[args->n_caches++]);
    if (c->stride)
        op.in += add_entries(scene, c, c->window ? 0 : c->heads, c->stride, 0, &args->caches[args->n_caches++]);
    if (c->listed) op.second = input(scene, c->listed);
    if (c->sinks) args->sinks = puna_scene_vector(scene, (size_t)c->heads, 3, 2);
    const puna_shape out = {(size_t)(c->heads * c->latent), PUNA_ROWS_TOKENS};
    puna_scene_expect(scene, puna_scene_op(scene, op, out), c->type == PUNA_F16 ? 0.015 : 0.12);
    puna_scene_add_sequences(scene, runs, PUNA_COUNT(runs), 3);
    for (puna_scene_step *step = scene->steps; c->listed && step < scene->steps + scene->n_steps; step++)
        write_lists(step, &scene->graph.groups[scene->graph.n_groups - 1], c->listed, step->inputs[op.second]);
}

void puna_check_sparse(puna_suite *suite) {
    static const sparse_case indexes[] = {
        {"every-token", PUNA_F16, 32, 128, 128, 1, 100, 0, false},
        {"compressed", PUNA_F16, 64, 128, 128, 4, 32, 0, false},
        {"one-head-ties", PUNA_F32, 1, 32, 32, 1, 130, 0, false},
        {"Q8_0", PUNA_Q8_0, 7, 64, 64, 2, 61, 0, false},
        {"Q5_1", PUNA_Q5_1, 40, 96, 96, 1, 300, 0, false},
    };
    static const sparse_case attentions[] = {
        {"listed", PUNA_F16, 20, 576, 512, 1, 70, 0, false},
        {"window-alone", PUNA_F16, 64, 64, 64, 0, 0, 128, true},
        {"window-and-listed", PUNA_F16, 16, 512, 512, 4, 40, 128, true},
        {"window-and-all", PUNA_F16, 5, 32, 32, 128, 0, 7, true},
        {"Q8_0", PUNA_Q8_0, 4, 96, 64, 4, 0, 20, false},
        {"Q4_0", PUNA_Q4_0, 4, 64, 64, 1, 9, 0, false},
        {"long-list", PUNA_F16, 3, 64, 64, 1, 300, 0, false},
        {"long-stride", PUNA_Q5_1, 3, 96, 96, 128, 0, 7, false},
    };
    puna_suite_variant(suite, "index", NULL);
    for (const sparse_case *c = indexes; c < indexes + PUNA_COUNT(indexes); c++)
        build_index(puna_suite_case(suite, "%s", c->label), c);
    puna_suite_variant(suite, "sparse_attention", NULL);
    for (const sparse_case *c = attentions; c < attentions + PUNA_COUNT(attentions); c++)
        build_attention(puna_suite_case(suite, "%s", c->label), c);
}
