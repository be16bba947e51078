/* SigLIP, on images of one size with learned positions. Gemma 3 averages each square of patches, and Idefics3 and
 * SmolVLM join them. */
#include <math.h>

#include "model/derived.h"
#include "model/patches.h"

static void build_siglip(puna_tower *t, int usual_merge) {
    const int dim = t->hp.n_embd;
    const int side =
        puna_read_fixed_size(t, puna_key_int(&t->b, "projector.scale_factor", usual_merge, 1, PUNA_MAX_MERGE));
    puna_end_stage(t, puna_embed_patches(t));
    t->projector->own = puna_table(t->top, "v.position_embd", "weight", side * side, dim);
    puna_value x = puna_begin_layers(t, puna_add_patch_positions);
    for (int layer = 0; layer < t->hp.n_layer; layer++) x = puna_tower_layer(t, layer, x, PUNA_REACH_ALL);
    puna_end_stage(t, puna_normed(&t->b, x, puna_norm_weights(t->top, "v.post_ln", dim), 0));
}

/* Gives the patches along a side. */
static int configure_siglip(puna_config model, puna_config preprocessor, const puna_setting *own_sizes) {
    static const puna_setting sizes[] = {{"intermediate_size", 3072}, {"num_hidden_layers", 12}, {0}};
    const puna_config tower = puna_config_tower(model, "vision_config");
    puna_config_assume(tower, own_sizes);
    puna_config_assume(tower, sizes);
    puna_config_layers(tower, "gelu_pytorch_tanh");
    const int image_size = puna_config_int(tower, "image_size", 224, 1, INT32_MAX);
    puna_config_patches(tower, preprocessor, image_size);
    return image_size / puna_key_int(model.b, "patch_size", 1, 1, INT32_MAX);
}

/* ---- Gemma 3 ---- */

static void gemma3_build(puna_tower *t) {
    const int dim = t->hp.n_embd;
    build_siglip(t, 4);
    const puna_value means = puna_begin_rows(t, puna_average_patches, dim);
    const puna_norm norm = {PUNA_NORM_RMS, t->hp.norm_eps, puna_vector(t->top, "mm.soft_emb_norm", dim), NULL};
    const int width = puna_tower_size(t, "mm.input_projection.weight", 0, "projection_dim");
    const puna_linear projection = {
        puna_transposed(&t->b, puna_float_matrix(t->top, "mm.input_projection", dim, width))};
    puna_give_embeddings(t, puna_matmul(&t->b, means, norm, puna_one_part(projection), 0), 0);
}

static void gemma3_configure(puna_config model, puna_config preprocessor) {
    static const puna_setting sizes[] = {{"hidden_size", 768}, {"num_attention_heads", 12}, {"patch_size", 16}, {0}};
    const int side = configure_siglip(model, preprocessor, sizes);
    const int tokens = puna_config_int(model, "mm_tokens_per_image", 256, 1, INT32_MAX);
    puna_set_int(model.b, "projector.scale_factor", side / (int)sqrt(tokens));
}

static const puna_recipe gemma3_recipes[] = {
    {"mm.soft_emb_norm", "model.multi_modal_projector.mm_soft_emb_norm", PUNA_PLUS_ONE},
    {"mm.input_projection", "model.multi_modal_projector.mm_input_projection_weight", 0},
    {0},
};

const puna_tower_family puna_tower_gemma3 = {
    .name = "gemma3",
    .text_archs = {"gemma3"},
    .norm = PUNA_NORM_LAYER,
    .act = PUNA_ACT_GELU_TANH,
    .build = gemma3_build,
    .model_types = {"gemma3"},
    .configure = gemma3_configure,
    .modules = {"vision_tower.", "multi_modal_projector."},
    .recipes = {gemma3_recipes, puna_clip_recipes},
};

/* ---- Idefics3 and SmolVLM ---- */

static void idefics3_build(puna_tower *t) {
    build_siglip(t, 2);
    const int merge = t->projector->spec.merge, joined = merge * merge * t->hp.n_embd;
    const puna_value squares = puna_begin_rows(t, NULL, joined);
    const int width = puna_tower_size(t, "mm.model.fc.weight", 1, "projection_dim");
    puna_give_embeddings(t, puna_project(&t->b, squares, puna_matrix(t->top, "mm.model.fc", width, joined), 0), 0);
}

static void idefics3_configure(puna_config model, puna_config preprocessor) {
    static const puna_setting sizes[] = {{"hidden_size", 1152}, {"num_attention_heads", 16}, {"patch_size", 32}, {0}};
    configure_siglip(model, preprocessor, sizes);
    puna_config_size(model, "scale_factor", "projector.scale_factor", 2, PUNA_MAX_MERGE);
    puna_set_int(model.b, "preproc_image_size", puna_config_edge(preprocessor, "longest_edge", 4 * 364));
}

static const puna_recipe idefics3_recipes[] = {{"mm.model.fc", "model.connector.modality_projection.proj", 0}, {0}};

const puna_tower_family puna_tower_idefics3 = {
    .name = "idefics3",
    .norm = PUNA_NORM_LAYER,
    .act = PUNA_ACT_GELU_TANH,
    .build = idefics3_build,
    .model_types = {"idefics3", "smolvlm"},
    .configure = idefics3_configure,
    .modules = {"vision_model.", "connector."},
    .recipes = {idefics3_recipes, puna_clip_recipes},
};
