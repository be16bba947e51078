/* Qwen2-VL, on images of any size, rotated by row and column. Qwen2.5-VL has Llama's layer, and windows in most.
 * Qwen3-VL and Qwen3.5 add learned positions, and Qwen3-VL feeds the model's first layers from some of its own. */
#include <math.h>
#include <stdio.h>

#include "model/patches.h"

enum { USUAL_MAX_TOKENS = 4096, MAX_WINDOW_PATCHES = 16 };

static const char *const merger[] = {"mm.0", "mm.2"};

/* An image counts as two equal frames of a video, each with a kernel of its own. */
static void embed_patches(puna_tower *t, int usual_min_tokens) {
    const int merge = puna_key_int(&t->b, "spatial_merge_size", 2, 1, PUNA_MAX_MERGE);
    puna_read_free_size(t, merge, usual_min_tokens, USUAL_MAX_TOKENS);
    puna_read_axial_rope(t, (puna_axial_rope){.pairing = PUNA_ROPE_HALVES, .usual_base = 10000});
    const puna_value pixels = puna_begin_patches(t), first = puna_project(&t->b, pixels, puna_patch_weights(t), 0);
    const puna_linear second = {.weight = puna_patch_kernel(t, "v.patch_embd.weight.1")};
    puna_end_stage(t, puna_project(&t->b, pixels, second, first));
}

static int joined_width(const puna_tower *t) {
    return t->projector->spec.merge * t->projector->spec.merge * t->hp.n_embd;
}

static void merge_patches(puna_tower *t, puna_value x) {
    puna_end_stage(t, puna_normed(&t->b, x, puna_norm_of_any_bias(t->top, "v.post_ln", t->hp.n_embd), 0));
    const puna_value squares = puna_begin_rows(t, NULL, joined_width(t));
    puna_give_embeddings(t, puna_tower_mlp(t, squares, PUNA_NO_NORM, merger, joined_width(t)), 0);
}

static puna_config configure_with(puna_config model, puna_config preprocessor, const puna_setting *sizes,
                                  const char *activation) {
    static const puna_setting shared[] = {{"depth", 32}, {"num_heads", 16}, {"patch_size", 14}, {0}};
    const puna_config tower = puna_config_tower(model, "vision_config");
    puna_config_assume(tower, sizes);
    puna_config_assume(tower, shared);
    puna_config_layers(tower, activation);
    puna_config_patches(tower, preprocessor, 560);
    puna_config_size(tower, "spatial_merge_size", "spatial_merge_size", 2, PUNA_MAX_MERGE);
    if (puna_config_int(tower, "temporal_patch_size", 2, 1, INT32_MAX) != 2)
        puna_config_refuse(tower, "temporal_patch_size");
    const int least = puna_config_edge(preprocessor, "shortest_edge", 56 * 56);
    const int most = puna_config_edge(preprocessor, "longest_edge", 28 * 28 * 1280);
    puna_config_size(preprocessor, "min_pixels", "image_min_pixels", least, INT32_MAX);
    puna_config_size(preprocessor, "max_pixels", "image_max_pixels", most, INT32_MAX);
    return tower;
}

static void take_frame(puna_arrangement *a, size_t frame) {
    const size_t plane = a->cols / 3;
    for (size_t c = 0; c < a->cols; c++) a->col_from[c] = (c / plane * 2 + frame) * plane + c % plane;
    a->stored_cols = 2 * a->cols;
}

static void take_first_frame(puna_arrangement *a) { take_frame(a, 0); }
static void take_second_frame(puna_arrangement *a) { take_frame(a, 1); }
static void take_queries(puna_arrangement *a) { puna_arrangement_take_rows(a, 0, 3 * a->rows); }
static void take_keys(puna_arrangement *a) { puna_arrangement_take_rows(a, a->rows, 3 * a->rows); }
static void take_values(puna_arrangement *a) { puna_arrangement_take_rows(a, 2 * a->rows, 3 * a->rows); }

#define LAYER "model.visual.blocks.#."

static const puna_recipe shared_recipes[] = {
    {"v.patch_embd.weight", "model.visual.patch_embed.proj.weight", 0, take_first_frame},
    {"v.patch_embd.weight.1", "model.visual.patch_embed.proj.weight", 0, take_second_frame},
    {"v.patch_embd.bias", "model.visual.patch_embed.proj.bias", 0},
    {"ln1", LAYER "norm1", 0},
    {"attn_out", LAYER "attn.proj", 0},
    {"ln2", LAYER "norm2", 0},
    {0},
};

/* ---- Qwen2-VL and Qwen2.5-VL ---- */

static void qwen2_build(puna_tower *t) {
    embed_patches(t, 4);
    const int period = puna_key_int(&t->b, "n_wa_pattern", 0, 0, PUNA_MAX_LAYERS);
    const puna_media_spec *spec = &t->projector->spec;
    if (period) {
        const int side = spec->patch_size * spec->merge;
        t->projector->window_side =
            puna_key_int(&t->b, "window_size", 4 * side, side, MAX_WINDOW_PATCHES * spec->patch_size) / side;
    }
    puna_value x = puna_begin_layers(t, NULL);
    for (int layer = 0; layer < t->hp.n_layer; layer++)
        x = puna_tower_layer(t, layer, x,
                             period && puna_follows_pattern(layer, period) ? PUNA_REACH_WINDOW : PUNA_REACH_ALL);
    merge_patches(t, x);
}

static void qwen2_configure(puna_config model, puna_config preprocessor) {
    const puna_config tower = puna_config_tower(model, "vision_config");
    const int width = puna_config_int(tower, "embed_dim", 1280, 1, PUNA_MAX_TOWER_WIDTH);
    puna_config_put(tower, "hidden_size", json_integer(width));
    puna_config_put(tower, "intermediate_size",
                    json_integer((int)(width * puna_config_float(tower, "mlp_ratio", 4, 0, 64))));
    configure_with(model, preprocessor, (const puna_setting[]){{0}}, "quick_gelu");
}

static void qwen25_configure(puna_config model, puna_config preprocessor) {
    static const puna_setting sizes[] = {{"hidden_size", 3584}, {"intermediate_size", 3420}, {0}};
    const puna_config tower = configure_with(model, preprocessor, sizes, "silu");
    puna_config_size(tower, "window_size", "window_size", 112, INT32_MAX);
    const json_t *full = puna_config_get(tower, "fullatt_block_indexes");
    const size_t layers = (size_t)puna_key_int(model.b, "block_count", 1, 1, PUNA_MAX_LAYERS);
    const size_t period =
        full ? (size_t)fmax(0, fmin(json_number_value(json_array_get(full, 0)), (double)layers)) + 1 : 8;
    bool is_regular = !full || json_array_size(full) == layers / period;
    for (size_t i = 0; i < json_array_size(full); i++)
        is_regular = is_regular && json_number_value(json_array_get(full, i)) == (double)((i + 1) * period - 1);
    if (!is_regular) puna_config_refuse(tower, "fullatt_block_indexes");
    puna_set_int(model.b, "n_wa_pattern", (int)period);
}

static const puna_recipe qwen2_recipes[] = {
    {"attn_q", LAYER "attn.qkv", 0, take_queries},
    {"attn_k", LAYER "attn.qkv", 0, take_keys},
    {"attn_v", LAYER "attn.qkv", 0, take_values},
    {"ffn_gate", LAYER "mlp.gate_proj", 0},
    {"ffn_up", LAYER "mlp.up_proj", 0},
    {"ffn_down", LAYER "mlp.down_proj", 0},
    {"ffn_up", LAYER "mlp.fc1", 0},
    {"ffn_down", LAYER "mlp.fc2", 0},
    {"v.post_ln", "model.visual.merger.ln_q", 0},
    {"mm.0", "model.visual.merger.mlp.0", 0},
    {"mm.2", "model.visual.merger.mlp.2", 0},
    {0},
};

const puna_tower_family puna_tower_qwen2 = {
    .name = "qwen2vl_merger",
    .text_archs = {"qwen2vl"},
    .norm = PUNA_NORM_LAYER,
    .act = PUNA_ACT_GPT_OSS,
    .build = qwen2_build,
    .model_types = {"qwen2_vl"},
    .configure = qwen2_configure,
    .modules = {"visual."},
    .recipes = {shared_recipes, qwen2_recipes},
};

const puna_tower_family puna_tower_qwen25 = {
    .name = "qwen2.5vl_merger",
    .text_archs = {"qwen2vl"},
    .norm = PUNA_NORM_RMS,
    .act = PUNA_ACT_SILU,
    .build = qwen2_build,
    .model_types = {"qwen2_5_vl"},
    .configure = qwen25_configure,
    .modules = {"visual."},
    .recipes = {shared_recipes, qwen2_recipes},
};

/* ---- Qwen3-VL and Qwen3.5 ---- */

typedef struct {
    const float *table;
    int side;
} position_grid;

/* Two neighbouring lines of the grid, and the weight of the second. The corners of the image and the grid coincide. */
typedef struct {
    int lines[2];
    float weight;
} between;

static between place_on_grid(int index, int count, int side) {
    const float at = (float)index * (float)(side - 1) / (float)PUNA_MAX(count - 1, 1);
    const int before = PUNA_MIN((int)at, side - 1);
    return (between){{before, PUNA_MIN(before + 1, side - 1)}, at - (float)before};
}

static bool add_stretched_positions(const puna_projector *p, puna_item_rows *e) {
    const position_grid *grid = p->own;
    const size_t width = (size_t)p->hidden;
    for (size_t i = 0; i < e->n_floats / width; i++) {
        const between y = place_on_grid(e->positions[i].axis[0], e->item->rows * p->spec.merge, grid->side);
        const between x = place_on_grid(e->positions[i].axis[1], e->item->columns * p->spec.merge, grid->side);
        for (int corner = 0; corner < 4; corner++) {
            const int below = corner / 2, right = corner % 2, index = y.lines[below] * grid->side + x.lines[right];
            const float weight = (below ? y.weight : 1 - y.weight) * (right ? x.weight : 1 - x.weight);
            puna_add_scaled(e->rows + i * width, grid->table + (size_t)index * width, weight, width);
        }
    }
    return true;
}

/* GGUF numbers these by the layer that they follow, and transformers in their own order. */
static void feed_deep_layer(puna_tower *t, int layer, int index) {
    enum { NORM, FIRST, SECOND, MODULES };
    static const char *const ours[MODULES] = {"norm", "fc1", "fc2"}, *const theirs[] = {"norm", "linear_fc1",
                                                                                        "linear_fc2"};
    puna_key stems[MODULES], stored[MODULES];
    puna_recipe recipes[MODULES + 1] = {{0}};
    for (int i = 0; i < MODULES; i++) {
        snprintf(stems[i].text, sizeof stems[i].text, "v.deepstack.%d.%s", layer, ours[i]);
        snprintf(stored[i].text, sizeof stored[i].text, "model.visual.deepstack_merger_list.%d.%s", index, theirs[i]);
        recipes[i] = (puna_recipe){stems[i].text, stored[i].text, 0};
    }
    const puna_recipe **spare_list = &t->b.source->recipes[PUNA_RECIPE_LISTS - 1];
    if (t->b.source->is_folder) *spare_list = recipes;
    const puna_value squares = puna_begin_rows(t, NULL, joined_width(t));
    const puna_norm norm = puna_norm_weights(t->top, stems[NORM].text, joined_width(t));
    const char *const matrices[] = {stems[FIRST].text, stems[SECOND].text};
    puna_give_embeddings(t, puna_tower_mlp(t, squares, norm, matrices, joined_width(t)), 1 + index);
    *spare_list = NULL;
}

static void qwen3_build(puna_tower *t) {
    puna_builder *b = &t->b;
    embed_patches(t, 64);
    const int patch = t->projector->spec.patch_size,
              side = puna_key_int(b, "image_size", PUNA_REQUIRED, patch, 256 * patch) / patch;
    position_grid *grid = puna_new(b, sizeof *grid);
    const int *is_deep = puna_key_ints(b, "is_deepstack_layers", 0, 0, 1);
    if (!is_deep) return;
    *grid = (position_grid){puna_table(t->top, "v.position_embd", "weight", side * side, t->hp.n_embd), side};
    t->projector->own = grid;

    puna_value x = puna_begin_layers(t, add_stretched_positions);
    for (int layer = 0, n_deep = 0; layer < t->hp.n_layer; layer++) {
        x = puna_tower_layer(t, layer, x, PUNA_REACH_ALL);
        if (!is_deep[layer]) continue;
        puna_end_stage(t, x);
        feed_deep_layer(t, layer, n_deep++);
        puna_resume_layers(t, x);
    }
    merge_patches(t, x);
}

static void qwen3_configure(puna_config model, puna_config preprocessor) {
    static const puna_setting sizes[] = {
        {"depth", 27}, {"hidden_size", 1152}, {"intermediate_size", 4304}, {"patch_size", 16}, {0}};
    puna_builder *b = model.b;
    const puna_config tower = configure_with(model, preprocessor, sizes, "gelu_pytorch_tanh");
    const int side = (int)sqrt(puna_config_int(tower, "num_position_embeddings", 2304, 1, 1 << 16));
    puna_set_int(b, "image_size", side * puna_key_int(b, "patch_size", 1, 1, INT16_MAX));

    const int layers = puna_key_int(b, "block_count", 1, 1, PUNA_MAX_LAYERS);
    const json_t *listed = puna_config_get(tower, "deepstack_visual_indexes");
    int is_deep[PUNA_MAX_LAYERS] = {0};
    double last = -1;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const double layer = json_number_value(json_array_get(listed, i));
        if (layer >= last + 1 && layer < layers)
            is_deep[(int)(last = layer)] = true;
        else
            puna_config_refuse(tower, "deepstack_visual_indexes");
    }
    puna_set_flags(b, "is_deepstack_layers", is_deep, layers);
}

static const puna_recipe qwen3_recipes[] = {
    {"v.position_embd", "model.visual.pos_embed", 0},
    {"attn_qkv", LAYER "attn.qkv", 0},
    {"ffn_up", LAYER "mlp.linear_fc1", 0},
    {"ffn_down", LAYER "mlp.linear_fc2", 0},
    {"v.post_ln", "model.visual.merger.norm", 0},
    {"mm.0", "model.visual.merger.linear_fc1", 0},
    {"mm.2", "model.visual.merger.linear_fc2", 0},
    {0},
};

const puna_tower_family puna_tower_qwen3 = {
    .name = "qwen3vl_merger",
    .text_archs = {"qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"},
    .norm = PUNA_NORM_LAYER,
    .act = PUNA_ACT_GELU_TANH,
    .build = qwen3_build,
    .model_types = {"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"},
    .configure = qwen3_configure,
    .modules = {"visual."},
    .recipes = {shared_recipes, qwen3_recipes},
};
