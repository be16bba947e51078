/* Cases for ROPE_STORE, ATTENTION and the pages. */
#include <math.h>

#include "backend/check/suite.h"

typedef struct {
    const char *name;
    puna_type keys, values;
} cache_types;

static const cache_types caches[] = {
    {"F16", PUNA_F16, PUNA_F16},
    {"Q8_0", PUNA_Q8_0, PUNA_Q8_0},
    {"Q8_0+F16", PUNA_Q8_0, PUNA_F16},
    {"F16+Q8_0", PUNA_F16, PUNA_Q8_0},
    {"BF16", PUNA_BF16, PUNA_BF16},
    {"F32", PUNA_F32, PUNA_F32},
    {"Q4_0", PUNA_Q4_0, PUNA_Q4_0},
    {"Q4_1+Q5_0", PUNA_Q4_1, PUNA_Q5_0},
    {"Q5_0+Q4_1", PUNA_Q5_0, PUNA_Q4_1},
    {"Q5_1+IQ4_NL", PUNA_Q5_1, PUNA_IQ4_NL},
    {"IQ4_NL+Q5_1", PUNA_IQ4_NL, PUNA_Q5_1},
};

static bool is_usual(const cache_types *cache) {
    return cache->keys == cache->values && (cache->keys == PUNA_F16 || cache->keys == PUNA_Q8_0);
}

static bool holds_heads_of(const cache_types *cache, int head_size) {
    return head_size % 32 == 0 || (cache->keys == cache->values && puna_type_of(cache->keys)->block_weights == 1);
}

static void use_cache(puna_scene *scene, const cache_types *cache) {
    scene->limits.key_type = cache->keys;
    scene->limits.value_type = cache->values;
}

/* Gives the op an input of its own, and returns Q. */
static puna_value add_store(puna_scene *scene, puna_rope_store_op store) {
    const puna_cache_group *group = &scene->graph.groups[store.cache.group];
    const size_t head_size = (size_t)group->head_size;
    const int stored = group->latent || store.queries_only ? 0 : 2 * group->kv_heads;
    const puna_shape in = {(size_t)(store.heads + stored) * head_size, PUNA_ROWS_TOKENS};
    puna_op op = {.kind = PUNA_OP_ROPE_STORE, .in = puna_scene_input(scene, in, PUNA_FILL_NORMAL), .rope_store = store};
    if (group->latent) op.second = puna_scene_input(scene, (puna_shape){head_size, PUNA_ROWS_TOKENS}, PUNA_FILL_NORMAL);
    return puna_scene_op(scene, op, (puna_shape){(size_t)store.heads * head_size, PUNA_ROWS_TOKENS});
}

/* ---- ROPE_STORE ---- */

enum {
    AXES = 1 << 0,
    NORM_LAST = 1 << 1,
    GROWTH = 1 << 2,
    QUERIES_TOO = 1 << 3, /* a second op has queries only */
    LATENT_TAIL = 1 << 4, /* what turns lies past the value */
};

typedef struct {
    const char *label;
    int heads, kv_heads, head_size, pairs;
    puna_rope_pairing pairing;
    puna_norm_kind q_norm, k_norm;
    int32_t first_position;
    unsigned features;
} rope_case;

static void build_rope(puna_scene *scene, const rope_case *c, const cache_types *cache) {
    static const puna_scene_run runs[] = {{0, 1}, {60, 70}, {127, 2}};
    if (!scene) return;
    use_cache(scene, cache);
    scene->graph.groups[scene->graph.n_groups++] =
        (puna_cache_group){.layers = 2, .kv_heads = c->kv_heads, .head_size = c->head_size};
    const int latent = scene->graph.groups[0].latent = c->features & LATENT_TAIL ? c->head_size - 2 * c->pairs : 0;
    puna_rope_store_op store = {.cache = {0, 1}, .heads = c->heads, .norm_last = c->features & NORM_LAST};
    if (c->features & GROWTH) store.growth = (puna_query_growth){0.3f, 32, 1};
    store.q_norm = puna_scene_norm(scene, c->q_norm, (size_t)c->head_size);
    store.k_norm = puna_scene_norm(scene, c->k_norm, (size_t)c->head_size);
    store.rope = puna_scene_rope(scene, c->pairing, c->pairs);
    store.rope.first = latent;
    if (c->first_position) store.rope.magnitude = 1.2f;
    if (c->features & AXES) {
        uint8_t *axes = puna_scene_alloc(scene, (size_t)c->pairs, sizeof *axes);
        for (int i = 0; i < c->pairs; i++) axes[i] = (uint8_t)puna_scene_below(scene, PUNA_POSITION_AXES);
        store.rope.axes = axes;
    }
    puna_scene_expect(scene, add_store(scene, store), 1e-4);
    store.queries_only = true;
    if (c->features & QUERIES_TOO) puna_scene_expect(scene, add_store(scene, store), 1e-4);

    puna_scene_add_sequences(scene, runs, PUNA_COUNT(runs), 2);
    for (puna_scene_step *step = scene->steps; step < scene->steps + scene->n_steps; step++)
        for (int32_t t = 0; t < step->batch.n_tokens; t++)
            for (int axis = 0; axis < PUNA_POSITION_AXES; axis++)
                step->positions[t].axis[axis] += c->first_position + axis * (int32_t)puna_scene_below(scene, 500);
}

void puna_check_rope_store(puna_suite *suite) {
    static const rope_case cases[] = {
        {"adjacent", 9, 3, 64, 32, PUNA_ROPE_ADJACENT, PUNA_NORM_NONE, PUNA_NORM_NONE, 0, 0},
        {"halves", 7, 1, 64, 32, PUNA_ROPE_HALVES, PUNA_NORM_NONE, PUNA_NORM_NONE, 0, 0},
        {"no-rotation", 3, 3, 32, 0, PUNA_ROPE_ADJACENT, PUNA_NORM_NONE, PUNA_NORM_NONE, 0, 0},
        {"head-norms", 4, 2, 128, 64, PUNA_ROPE_HALVES, PUNA_NORM_RMS, PUNA_NORM_RMS, 0, 0},
        {"layer-norm-on-q", 2, 1, 96, 48, PUNA_ROPE_ADJACENT, PUNA_NORM_LAYER, PUNA_NORM_NONE, 0, 0},
        {"layer-norm-on-k", 2, 2, 256, 128, PUNA_ROPE_HALVES, PUNA_NORM_NONE, PUNA_NORM_LAYER, 0, 0},
        {"partial-halves", 4, 2, 96, 13, PUNA_ROPE_HALVES, PUNA_NORM_RMS, PUNA_NORM_RMS, 1000, 0},
        {"partial-adjacent", 3, 1, 64, 7, PUNA_ROPE_ADJACENT, PUNA_NORM_NONE, PUNA_NORM_NONE, 1000, 0},
        {"axes", 4, 2, 128, 64, PUNA_ROPE_HALVES, PUNA_NORM_NONE, PUNA_NORM_NONE, 0, AXES},
        {"far-positions", 2, 1, 64, 32, PUNA_ROPE_ADJACENT, PUNA_NORM_NONE, PUNA_NORM_NONE, 1000000, 0},
        {"many-heads", 40, 8, 32, 16, PUNA_ROPE_HALVES, PUNA_NORM_RMS, PUNA_NORM_RMS, 0, 0},
        {"norm-last", 4, 2, 64, 32, PUNA_ROPE_HALVES, PUNA_NORM_RMS, PUNA_NORM_RMS, 0, NORM_LAST},
        {"growth", 4, 2, 64, 32, PUNA_ROPE_ADJACENT, PUNA_NORM_NONE, PUNA_NORM_NONE, 0, GROWTH},
        {"queries-only", 4, 1, 512, 64, PUNA_ROPE_HALVES, PUNA_NORM_RMS, PUNA_NORM_RMS, 0, QUERIES_TOO},
        {"latent", 5, 1, 576, 32, PUNA_ROPE_ADJACENT, PUNA_NORM_NONE, PUNA_NORM_RMS, 0, LATENT_TAIL},
        {"latent-halves", 3, 1, 96, 16, PUNA_ROPE_HALVES, PUNA_NORM_NONE, PUNA_NORM_RMS, 0, LATENT_TAIL},
        {"head-16", 4, 2, 16, 8, PUNA_ROPE_HALVES, PUNA_NORM_RMS, PUNA_NORM_RMS, 0, 0},
        {"head-80", 2, 2, 80, 40, PUNA_ROPE_HALVES, PUNA_NORM_RMS, PUNA_NORM_RMS, 0, 0},
        {"head-10", 3, 1, 10, 5, PUNA_ROPE_ADJACENT, PUNA_NORM_RMS, PUNA_NORM_RMS, 0, 0},
    };
    for (const cache_types *cache = caches; cache < caches + PUNA_COUNT(caches); cache++) {
        puna_suite_variant(suite, "rope_store", cache->name);
        for (const rope_case *c = cases; c < cases + PUNA_COUNT(cases); c++)
            if (holds_heads_of(cache, c->head_size) && (is_usual(cache) || c->head_size == 96))
                build_rope(puna_suite_case(suite, "%s", c->label), c, cache);
    }
}

/* ---- ATTENTION ---- */

enum {
    SPANS = 1 << 0,     /* the middle half of each run sees all of itself */
    SHARP = 1 << 1,     /* scores that overflow a careless exp */
    MANY_RUNS = 1 << 2, /* forty sequences decode along with the listed runs */
    ALL_TYPES = 1 << 3, /* not only on the usual cache types */
    SINKS = 1 << 4,
    CAPPED = 1 << 5,
    CHUNKED = 1 << 6,
    TWO_SIDED = 1 << 7,
    LATENT = 1 << 8, /* values are the keys less what a multiple of 128, or else 32, leaves over */
    CAUSAL = 1 << 9,
    MAX_LISTED_RUNS = 5,
    MORE_RUNS = 40,
};

typedef struct {
    const char *label;
    int heads, kv_heads, head_size, window;
    unsigned features;
    puna_scene_run runs[MAX_LISTED_RUNS];
} attention_case;

static void open_spans(puna_scene *scene, puna_batch *batch) {
    int32_t *last_visible = puna_scene_alloc(scene, (size_t)batch->n_tokens, sizeof *last_visible);
    for (const puna_batch_run *run = batch->runs; run < batch->runs + batch->n_runs; run++) {
        const int32_t first = run->n_tokens / 4, last = run->n_tokens * 3 / 4;
        for (int32_t i = 0; i < run->n_tokens; i++)
            last_visible[run->first_token + i] = run->cache_index + (i >= first && i <= last ? last : i);
    }
    batch->last_visible = last_visible;
}

static void build_attention(puna_scene *scene, const attention_case *c, const cache_types *cache) {
    if (!scene) return;
    use_cache(scene, cache);
    scene->graph.groups[scene->graph.n_groups++] =
        (puna_cache_group){.layers = 2, .kv_heads = c->kv_heads, .head_size = c->head_size, .window = c->window};
    puna_cache_group *group = scene->graph.groups;
    group->window_kind = c->features & CHUNKED     ? PUNA_WINDOW_CHUNKED
                         : c->features & TWO_SIDED ? PUNA_WINDOW_TWO_SIDED
                                                   : PUNA_WINDOW_SLIDING;
    if (c->features & LATENT) group->latent = c->head_size > 128 ? c->head_size / 128 * 128 : 32;
    const puna_cache_layer layer = {0, c->heads % 2};
    const puna_value q = add_store(scene, (puna_rope_store_op){.cache = layer, .heads = c->heads, .rope.magnitude = 1});

    /* At a deviation of two, a few keys stand out even in a long history, so a missed page shows. */
    const float score_deviation = c->features & SHARP ? 40 : 2;
    const puna_attention_op attention = {
        .cache = layer, .heads = c->heads, .scale = score_deviation / sqrtf((float)c->head_size)};
    puna_op op = {.kind = PUNA_OP_ATTENTION, .in = q, .attention = attention};
    if (c->features & SINKS) op.attention.sinks = puna_scene_vector(scene, (size_t)c->heads, 4, 2);
    if (c->features & CAPPED) op.attention.soft_cap = 2.5f;
    op.attention.is_causal = c->features & CAUSAL;
    /* Q may be rounded to the keys' 16 bits, or to 8-bit blocks to meet quantised keys. */
    const double tolerance = (cache->keys == PUNA_F16 ? 0.015 : 0.12) * (c->features & SHARP ? 7 : 1);
    const puna_shape out = {(size_t)(c->heads * puna_value_size(group)), PUNA_ROWS_TOKENS};
    puna_scene_expect(scene, puna_scene_op(scene, op, out), tolerance);

    puna_scene_run runs[MAX_LISTED_RUNS + MORE_RUNS];
    int32_t n_runs = 0;
    for (int i = 0; c->features & MANY_RUNS && i < MORE_RUNS; i++)
        runs[n_runs++] = (puna_scene_run){(int32_t)puna_scene_below(scene, 200), 1};
    for (int i = 0; i < MAX_LISTED_RUNS && c->runs[i].tokens; i++) runs[n_runs++] = c->runs[i];
    puna_scene_add_sequences(scene, runs, n_runs, 3);
    if (c->features & SPANS) open_spans(scene, &scene->steps[0].batch);
}

void puna_check_attention(puna_suite *suite) {
    static const attention_case cases[] = {
        {"first-token", 4, 4, 64, 0, ALL_TYPES, {{0, 1}}},
        {"page-edge", 9, 3, 64, 0, ALL_TYPES, {{62, 1}}},
        {"prompt", 2, 1, 64, 0, ALL_TYPES, {{0, 300}}},
        {"long-prompt", 1, 1, 32, 0, 0, {{0, 1030}}},
        {"second-chunk", 4, 1, 128, 0, ALL_TYPES, {{100, 65}}},
        {"few-tokens", 8, 2, 64, 0, 0, {{63, 2}, {300, 3}, {10, 4}, {120, 9}, {0, 17}}},
        {"mixed-runs", 6, 2, 64, 0, ALL_TYPES, {{500, 1}, {31, 70}, {64, 1}, {0, 33}, {255, 1}}},
        {"many-runs", 4, 2, 64, 0, MANY_RUNS, {{20, 40}}},
        {"deep", 4, 1, 128, 0, ALL_TYPES, {{4094, 1}}},
        {"deep-and-shallow", 4, 2, 64, 0, 0, {{2, 1}, {2500, 1}, {1023, 1}}},
        {"deep-prompt", 2, 1, 64, 0, 0, {{2100, 35}}},
        {"deepest", 2, 1, 32, 0, 0, {{17000, 1}}},
        {"group-7", 14, 2, 64, 0, 0, {{200, 1}, {50, 20}}},
        {"group-5", 5, 1, 128, 0, 0, {{200, 1}, {50, 20}}},
        {"group-8", 8, 1, 128, 0, 0, {{200, 1}, {50, 20}}},
        {"group-16", 16, 1, 64, 0, 0, {{200, 1}, {50, 20}}},
        {"many-heads", 32, 8, 64, 0, 0, {{130, 1}, {0, 9}}},
        {"head-10", 2, 1, 10, 0, 0, {{200, 1}, {30, 70}}},
        {"head-16", 4, 2, 16, 0, 0, {{200, 1}, {30, 70}}},
        {"head-32", 3, 3, 32, 0, 0, {{200, 1}, {30, 70}}},
        {"head-48", 2, 1, 48, 0, 0, {{200, 1}, {30, 70}}},
        {"head-80", 2, 2, 80, 0, 0, {{200, 1}, {30, 70}}},
        {"head-96", 4, 2, 96, 0, ALL_TYPES, {{200, 1}, {30, 70}}},
        {"head-192", 2, 1, 192, 0, 0, {{200, 1}, {30, 40}}},
        {"head-256", 4, 2, 256, 0, ALL_TYPES, {{200, 1}, {30, 40}}},
        {"window-1", 2, 1, 64, 1, 0, {{64, 1}, {100, 40}}},
        {"window-7", 4, 2, 64, 7, ALL_TYPES, {{69, 1}, {0, 140}, {1000, 20}}},
        {"window-64", 2, 1, 128, 64, 0, {{126, 1}, {300, 130}, {3, 1}}},
        {"window-300", 4, 1, 64, 300, 0, {{5000, 1}, {250, 70}}},
        {"spans", 4, 2, 64, 0, SPANS | ALL_TYPES, {{70, 1}, {10, 140}, {62, 4}}},
        {"spans-in-window", 2, 1, 64, 20, SPANS, {{200, 90}, {0, 6}}},
        {"spans-ignored", 4, 2, 64, 0, SPANS | CAUSAL, {{10, 140}, {62, 4}}},
        {"spans-ignored-512", 4, 1, 512, 0, SPANS | CAUSAL, {{10, 80}}},
        {"head-72", 2, 2, 72, 0, SPANS, {{0, 150}}},
        {"chunks", 4, 2, 64, 100, CHUNKED, {{198, 1}, {90, 130}, {1000, 3}}},
        {"two-sided", 3, 3, 64, 17, SPANS | TWO_SIDED, {{0, 200}, {0, 6}}},
        {"sinks", 16, 2, 64, 128, SINKS, {{0, 1}, {300, 1}, {20, 140}}},
        {"sinks-deep", 8, 1, 64, 0, SINKS, {{1500, 1}}},
        {"capped", 4, 2, 256, 0, CAPPED, {{600, 1}, {30, 70}}},
        {"capped-small", 4, 2, 64, 0, CAPPED | SINKS, {{600, 1}, {30, 1}}},
        {"capped-alone", 4, 2, 128, 0, CAPPED | SINKS, {{70, 1}}},
        {"group-70", 140, 2, 32, 0, SINKS, {{130, 1}, {60, 6}}},
        {"head-512", 8, 1, 512, 0, 0, {{200, 1}, {30, 40}}},
        {"head-320", 4, 2, 320, 50, CAPPED | SPANS | ALL_TYPES, {{200, 1}, {50, 20}}},
        {"latent", 16, 1, 576, 0, LATENT, {{600, 1}, {50, 20}}},
        {"latent-alone", 20, 1, 576, 0, LATENT, {{126, 1}}},
        {"latent-many-heads", 128, 1, 160, 0, LATENT, {{70, 1}, {0, 5}}},
        {"latent-288", 5, 1, 288, 0, LATENT | ALL_TYPES, {{130, 1}, {3, 66}}},
        {"latent-48", 4, 1, 48, 0, LATENT, {{130, 1}, {3, 66}}},
        {"sharp", 2, 1, 64, 0, SHARP, {{700, 1}, {60, 40}}},
    };
    for (const cache_types *cache = caches; cache < caches + PUNA_COUNT(caches); cache++) {
        puna_suite_variant(suite, "attention", cache->name);
        for (const attention_case *c = cases; c < cases + PUNA_COUNT(cases); c++)
            if (holds_heads_of(cache, c->head_size) && (is_usual(cache) || c->features & ALL_TYPES))
                build_attention(puna_suite_case(suite, "%s", c->label), c, cache);
    }
}

/* ---- Pages ---- */

/* Two groups of different shapes, one with a layer that is not on this device. A page that a step wrote to is copied
 * to the spare one, and then written again, which the copy must not show. */
static void build_pages(puna_scene *scene, const cache_types *cache) {
    static const puna_cache_layer layers[] = {{0, 0}, {0, 2}, {1, 0}};
    static const puna_scene_run runs[] = {{130, 5}, {3, 70}};
    if (!scene) return;
    use_cache(scene, cache);
    scene->graph.groups[scene->graph.n_groups++] = (puna_cache_group){.layers = 3, .kv_heads = 2, .head_size = 64};
    scene->graph.groups[scene->graph.n_groups++] = (puna_cache_group){.layers = 1, .kv_heads = 3, .head_size = 96};
    for (size_t i = 0; i < PUNA_COUNT(layers); i++)
        add_store(scene, (puna_rope_store_op){.cache = layers[i], .heads = 6, .rope.magnitude = 1});
    puna_scene_add_sequences(scene, runs, PUNA_COUNT(runs), 2);
    scene->steps[1].copy_from = scene->steps[0].batch.runs[0].pages[0][2];
    scene->steps[1].copy_to = scene->limits.pages[0] - 1;
}

void puna_check_pages(puna_suite *suite) {
    puna_suite_variant(suite, "pages", NULL);
    for (const cache_types *cache = caches; cache < caches + PUNA_COUNT(caches); cache++)
        build_pages(puna_suite_case(suite, "%s", cache->name), cache);
}
