/* Pixtral and Mistral 3: Llama's layer on images of any size, rotated by row and column. Mistral 3 then merges each
 * square of patches. */
#include "model/patches.h"

/* The merging matrix takes a square's patches element by element. */
static bool interleave_patches(const puna_projector *p, puna_item_rows *e) {
    const size_t width = (size_t)p->hidden, count = (size_t)p->spec.merge * (size_t)p->spec.merge;
    float *rows = puna_item_rows_spare(e, e->n_floats);
    if (!rows) return false;
    for (size_t patch = 0; patch < e->n_floats / width; patch++) {
        float *to = rows + patch / count * count * width + patch % count;
        for (size_t i = 0; i < width; i++) to[i * count] = e->rows[patch * width + i];
    }
    puna_item_rows_advance(e, e->n_floats);
    return true;
}

static void read_sizes(puna_tower *t) {
    puna_builder *b = &t->b;
    const int merge = puna_key_int(b, "spatial_merge_size", 1, 1, PUNA_MAX_MERGE);
    const int usual_edge = puna_key_int(b, "image_size", PUNA_REQUIRED, 1, INT16_MAX);
    const int edge = puna_key_int(b, "preproc_image_size", usual_edge, 1, INT16_MAX);
    const int side = PUNA_CEIL_DIV(edge, merge * puna_key_int(b, "patch_size", PUNA_REQUIRED, 1, INT16_MAX));
    puna_read_free_size(t, merge, 1, side * side);
    t->projector->spec.longest_edge = edge;
}

/* llama.cpp does not look up the token that ends a row of the image, but wants its embedding in the file. */
static void claim_row_break(puna_tower *t) {
    puna_builder *b = &t->b;
    puna_ignore(b, "v.token_embd.img_break");
    if (!t->options->is_for_export) return;
    const puna_config tokenizer = puna_config_open(b, "tokenizer.json", true);
    const json_t *added = puna_config_get(tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const puna_config token = {b, json_array_get(added, i)};
        if (!puna_str_is(puna_json_str(puna_config_get(token, "content")), "[IMG_BREAK]")) continue;
        puna_set_int(b, "row_break_token", puna_config_int(token, "id", PUNA_REQUIRED, 0, PUNA_MAX_VOCAB));
        puna_tower_kernel(t, "v.token_embd.img_break", (const uint64_t[]){(uint64_t)t->projector->width, 1, 1, 1}, 1);
    }
    json_decref(tokenizer.json);
}

static void pixtral_build(puna_tower *t) {
    static const char *const projection[] = {"mm.1", "mm.2"};
    puna_builder *b = &t->b;
    const int dim = t->hp.n_embd;
    read_sizes(t);
    puna_read_axial_rope(t, (puna_axial_rope){.pairing = PUNA_ROPE_ADJACENT, .usual_base = 10000, .alternates = true});
    const puna_value patches = puna_embed_patches(t);
    puna_end_stage(t, puna_normed(b, patches, puna_norm_weights(t->top, "v.pre_ln", dim), 0));
    puna_value x = puna_begin_layers(t, NULL);
    for (int layer = 0; layer < t->hp.n_layer; layer++) x = puna_tower_layer(t, layer, x, PUNA_REACH_ALL);

    const int merge = t->projector->spec.merge, joined = merge * merge * dim;
    if (merge > 1 || puna_has(t->top, "mm.patch_merger")) {
        puna_norm norm = puna_norm_weights(t->top, "mm.input_norm", dim);
        norm.eps = (float)puna_key_float(b, "projector.norm_epsilon", norm.eps, 0, 1);
        puna_end_stage(t, puna_normed(b, x, norm, 0));
        const puna_value squares = puna_begin_rows(t, interleave_patches, joined);
        x = puna_project(b, squares, puna_matrix(t->top, "mm.patch_merger", dim, joined), 0);
    } else {
        puna_end_stage(t, x);
        x = puna_begin_rows(t, NULL, dim);
    }
    puna_give_embeddings(t, puna_tower_mlp(t, x, PUNA_NO_NORM, projection, 0), 0);
    claim_row_break(t);
}

static void pixtral_configure(puna_config model, puna_config preprocessor) {
    static const puna_setting sizes[] = {{"hidden_size", 1024},
                                         {"intermediate_size", 4096},
                                         {"num_hidden_layers", 24},
                                         {"num_attention_heads", 16},
                                         {"patch_size", 16},
                                         {"layer_norm_eps", 1e-5},
                                         {0}};
    const puna_config tower = puna_config_tower(model, "vision_config");
    const puna_config text = puna_config_tower(model, "text_config");
    puna_config_assume(tower, sizes);
    puna_config_layers(tower, "gelu");
    puna_config_patches(tower, preprocessor, puna_config_int(tower, "image_size", 1024, 1, INT32_MAX));
    puna_set_int(model.b, "preproc_image_size", puna_config_edge(preprocessor, "longest_edge", 1024));
    const bool merges = puna_str_is(puna_config_string(model, "model_type", NULL), "mistral3");
    if (merges) puna_config_size(model, "spatial_merge_size", "spatial_merge_size", 2, PUNA_MAX_MERGE);
    puna_set_float(model.b, "projector.norm_epsilon", puna_config_float(text, "rms_norm_eps", 1e-6, 0, 1));
    if (puna_config_int(model, "vision_feature_layer", merges ? -1 : -2, INT32_MIN, INT32_MAX) != -1)
        puna_config_refuse(model, "vision_feature_layer");
    if (!puna_str_is(puna_config_string(model, "projector_hidden_act", "gelu"), "gelu"))
        puna_config_refuse(model, "projector_hidden_act");
    puna_config_size(text, "vocab_size", "text_vocab_size", 32000, PUNA_MAX_VOCAB);
}

static void take_row_break(puna_arrangement *a) {
    puna_arrangement_take_rows(a, (size_t)puna_arrangement_key(a, "vision.row_break_token"),
                               (size_t)puna_arrangement_key(a, "vision.text_vocab_size"));
}

#define LAYER "model.vision_tower.transformer.layers.#."

static const puna_recipe recipes[] = {
    {"v.patch_embd.weight", "model.vision_tower.patch_conv.weight", 0},
    {"v.pre_ln", "model.vision_tower.ln_pre", 0},
    {"ln1", LAYER "attention_norm", 0},
    {"attn_q", LAYER "attention.q_proj", PUNA_INTERLEAVE_HEADS},
    {"attn_k", LAYER "attention.k_proj", PUNA_INTERLEAVE_HEADS},
    {"attn_v", LAYER "attention.v_proj", 0},
    {"attn_out", LAYER "attention.o_proj", 0},
    {"ln2", LAYER "ffn_norm", 0},
    {"ffn_gate", LAYER "feed_forward.gate_proj", 0},
    {"ffn_up", LAYER "feed_forward.up_proj", 0},
    {"ffn_down", LAYER "feed_forward.down_proj", 0},
    {"mm.input_norm", "model.multi_modal_projector.norm", 0},
    {"mm.patch_merger", "model.multi_modal_projector.patch_merger.merging_layer", 0},
    {"mm.1", "model.multi_modal_projector.linear_1", 0},
    {"mm.2", "model.multi_modal_projector.linear_2", 0},
    {"v.token_embd.img_break", "model.embed_tokens.weight", 0, take_row_break},
    {0},
};

const puna_tower_family puna_tower_pixtral = {
    .name = "pixtral",
    .norm = PUNA_NORM_RMS,
    .act = PUNA_ACT_GELU,
    .build = pixtral_build,
    .model_types = {"mistral3"},
    .configure = pixtral_configure,
    .modules = {"vision_tower.", "multi_modal_projector."},
    .recipes = {recipes},
};
