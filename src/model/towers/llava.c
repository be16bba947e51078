/* LLaVA 1.5: CLIP up to its last layer but one, with a class token that is dropped again, and two matrices. */
#include <string.h>

#include "model/patches.h"

/* `own` holds the positions of the patches, and after them the class token with its own. That token goes last, where it
 * is easy to drop; attention knows no order. */
static bool add_class_token(const puna_projector *p, puna_item_rows *e) {
    const size_t width = (size_t)p->hidden, before = e->n_floats;
    puna_add_patch_positions(p, e);
    float *rows = puna_item_rows_spare(e, before + width);
    if (!rows) return false;
    memcpy(rows, e->rows, before * sizeof *rows);
    memcpy(rows + before, (const float *)p->own + before, width * sizeof *rows);
    puna_free(e->positions);
    e->positions = NULL;
    puna_item_rows_advance(e, before + width);
    return true;
}

static const float *read_positions(puna_tower *t, int patches) {
    const size_t width = (size_t)t->hp.n_embd;
    float *token = puna_table(t->top, "v.class_embd", "", 1, t->hp.n_embd);
    float *table = puna_table(t->top, "v.position_embd", "weight", patches + 1, t->hp.n_embd);
    if (!table) return NULL;
    puna_add_scaled(token, table, 1, width);
    memmove(table, table + width, (size_t)patches * width * sizeof *table);
    memcpy(table + (size_t)patches * width, token, width * sizeof *table);
    return table;
}

/* Files without this key hold just the layers that are used. */
static int read_layers_used(puna_tower *t) {
    const puna_metadata_entry *list = puna_key_find(&t->b, "feature_layer");
    if (!list) return t->hp.n_layer;
    const double layers = list->count == 1 && list->type != PUNA_KEY_STRING ? puna_metadata_number(list, 0) : 0;
    if (layers >= 1 && layers <= t->hp.n_layer) return (int)layers;
    puna_builder_fail(&t->b, PUNA_ERR_UNSUPPORTED, "taking features from several layers" PUNA_NOT_IMPLEMENTED);
    return 0;
}

static void llava_build(puna_tower *t) {
    static const char *const projection[] = {"mm.0", "mm.2"};
    const int dim = t->hp.n_embd, side = puna_read_fixed_size(t, 1), layers = read_layers_used(t);
    if (puna_key_find(&t->b, "image_grid_pinpoints"))
        puna_builder_fail(&t->b, PUNA_ERR_UNSUPPORTED, "the tiling of LLaVA-NeXT" PUNA_NOT_IMPLEMENTED);
    puna_end_stage(t, puna_embed_patches(t));
    t->projector->own = read_positions(t, side * side);
    t->projector->max_rows++;

    const puna_value embedded = puna_begin_layers(t, add_class_token);
    puna_value x = puna_normed(&t->b, embedded, puna_norm_weights(t->top, "v.pre_ln", dim), 0);
    for (int layer = 0; layer < layers; layer++) x = puna_tower_layer(t, layer, x, PUNA_REACH_ALL);
    puna_end_stage(t, x);
    puna_ignore_layers(&t->b, t->b.source->is_folder ? "layers." : "blk.", layers, PUNA_MAX_LAYERS);
    puna_ignore(&t->b, ".post_l");
    puna_give_embeddings(t, puna_tower_mlp(t, puna_begin_rows(t, NULL, dim), PUNA_NO_NORM, projection, 0), 0);
}

static void require(puna_config c, const char *name, const char *value) {
    if (!puna_str_is(puna_config_string(c, name, value), value)) puna_config_refuse(c, name);
}

static void llava_configure(puna_config model, puna_config preprocessor) {
    static const puna_setting sizes[] = {{"hidden_size", 768},
                                         {"intermediate_size", 3072},
                                         {"num_hidden_layers", 12},
                                         {"num_attention_heads", 12},
                                         {"patch_size", 32},
                                         {"layer_norm_eps", 1e-5},
                                         {0}};
    const puna_config tower = puna_config_tower(model, "vision_config");
    require(tower, "model_type", "clip_vision_model");
    require(model, "vision_feature_select_strategy", "default");
    require(model, "projector_hidden_act", "gelu");
    puna_config_assume(tower, sizes);
    puna_config_layers(tower, "quick_gelu");
    puna_config_patches(tower, preprocessor, puna_config_int(tower, "image_size", 224, 1, INT32_MAX));

    const int stored = puna_key_int(model.b, "block_count", 1, 1, PUNA_MAX_LAYERS);
    const int chosen = puna_config_int(model, "vision_feature_layer", -2, -stored, stored);
    const int layers = chosen < 0 ? stored + 1 + chosen : chosen;
    puna_set_int(model.b, "block_count", layers);
    puna_set_ints(model.b, "feature_layer", &layers, 1);
    puna_set_clip_flag(model.b, "has_llava_projector", true);
}

/* The first Pixtral has LLaVA's model type. */
static const puna_tower_family *llava_variant(puna_config model) {
    extern const puna_tower_family puna_tower_llava, puna_tower_pixtral;
    const json_t *type = json_object_get(puna_config_get(model, "vision_config"), "model_type");
    return puna_str_is(puna_json_str(type), "pixtral") ? &puna_tower_pixtral : &puna_tower_llava;
}

static const puna_recipe recipes[] = {
    {"mm.0", "model.multi_modal_projector.linear_1", 0},
    {"mm.2", "model.multi_modal_projector.linear_2", 0},
    {0},
};

const puna_tower_family puna_tower_llava = {
    .name = "mlp",
    .norm = PUNA_NORM_LAYER,
    .act = PUNA_ACT_GPT_OSS,
    .build = llava_build,
    .model_types = {"llava"},
    .variant = llava_variant,
    .configure = llava_configure,
    .modules = {"vision_tower.", "multi_modal_projector."},
    .recipes = {recipes, puna_clip_recipes},
};
