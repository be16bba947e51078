#include "model/patches.h"

#include <math.h>
#include <string.h>

#include "model/rope.h"

enum { CHANNELS = 3, MAX_PATCH_SIZE = 256, MAX_IMAGE_SIZE = 1 << 16, MAX_PATCHES = 1 << 18 };

/* ---- The spec ---- */

static void read_colours(puna_tower *t, const char *name, float least, float values[CHANNELS]) {
    const puna_metadata_entry *list = puna_key_find(&t->b, name);
    bool is_valid = list && list->type != PUNA_KEY_STRING && list->count == CHANNELS;
    for (size_t c = 0; is_valid && c < CHANNELS; c++) {
        const double value = puna_metadata_number(list, c);
        if ((is_valid = value >= least && value <= PUNA_MOST_FACTOR)) values[c] = (float)value;
    }
    if (!is_valid)
        puna_builder_fail(&t->b, PUNA_ERR_FORMAT, "the key '%s' must hold a number for each colour" PUNA_DAMAGED,
                          puna_arch_key(&t->b, name).text);
}

static void read_patches(puna_tower *t, int merge) {
    puna_media_spec *spec = &t->projector->spec;
    spec->merge = merge;
    spec->patch_size = puna_key_int(&t->b, "patch_size", PUNA_REQUIRED, 1, MAX_PATCH_SIZE);
    spec->longest_edge = puna_key_int(&t->b, "preproc_image_size", 0, 0, MAX_IMAGE_SIZE);
    read_colours(t, "image_mean", (float)-PUNA_MOST_FACTOR, spec->mean);
    read_colours(t, "image_std", (float)PUNA_LEAST_FACTOR, spec->deviation);
}

static void set_max_tokens(puna_tower *t, int64_t tokens) {
    puna_projector *p = t->projector;
    const int per_token = p->spec.merge * p->spec.merge;
    if (tokens > MAX_PATCHES / per_token)
        puna_builder_fail(&t->b, PUNA_ERR_LIMIT, "an image can have at most %d tokens; lower --image-max-tokens",
                          MAX_PATCHES / per_token);
    p->spec.max_tokens = puna_builder_ok(&t->b) ? (int32_t)tokens : 1;
    p->max_rows = p->spec.max_tokens * per_token;
}

int puna_read_fixed_size(puna_tower *t, int merge) {
    read_patches(t, merge);
    puna_media_spec *spec = &t->projector->spec;
    spec->image_size = puna_key_int(&t->b, "image_size", PUNA_REQUIRED, spec->patch_size, MAX_IMAGE_SIZE);
    const int side = spec->image_size / spec->patch_size;
    if (side % merge)
        puna_builder_fail(&t->b, PUNA_ERR_UNSUPPORTED, "merging %d patches by %d" PUNA_NOT_IMPLEMENTED, side, merge);
    set_max_tokens(t, (int64_t)(side / merge) * (side / merge));
    return puna_builder_ok(&t->b) ? side : merge;
}

/* The files' own limit may be many times what is worth its time, so only a flag goes beyond the usual one. */
void puna_read_free_size(puna_tower *t, int merge, int usual_min_tokens, int usual_max_tokens) {
    read_patches(t, merge);
    puna_media_spec *spec = &t->projector->spec;
    const int pixels = spec->patch_size * merge * spec->patch_size * merge;
    const int least = puna_key_int(&t->b, "image_min_pixels", 0, 0, INT32_MAX) / pixels;
    const int most = puna_key_int(&t->b, "image_max_pixels", 0, 0, INT32_MAX) / pixels;
    const int32_t asked_least = t->options->min_tokens, asked_most = t->options->max_tokens;
    const int own_most = most ? PUNA_MIN(most, usual_max_tokens) : usual_max_tokens;
    set_max_tokens(t, asked_most ? asked_most : PUNA_MAX(own_most, asked_least));
    spec->min_tokens = asked_least ? asked_least : PUNA_MIN(least ? least : usual_min_tokens, spec->max_tokens);
}

/* ---- Cutting ---- */

static float *copy_patch(const puna_media_item *item, size_t size, puna_position at, float *to) {
    const size_t width = (size_t)item->width, height = (size_t)item->height;
    const float *corner = item->values + ((size_t)at.axis[0] * width + (size_t)at.axis[1]) * size;
    for (size_t c = 0; c < CHANNELS; c++)
        for (size_t y = 0; y < size; y++, to += size) memcpy(to, corner + (c * height + y) * width, size * sizeof *to);
    return to;
}

/* Without windows, the whole image is one. */
static void order_embeddings(const puna_projector *p, puna_item_rows *e) {
    const int32_t columns = e->item->columns, rows = e->item->rows;
    const int32_t side = p->window_side ? p->window_side : PUNA_MAX(columns, rows);
    int32_t count = 0, *window_end = e->window_ends;
    for (int32_t top = 0; top < rows; top += side) {
        for (int32_t left = 0; left < columns; left += side) {
            for (int32_t y = top; y < PUNA_MIN(top + side, rows); y++)
                for (int32_t x = left; x < PUNA_MIN(left + side, columns); x++) e->order[count++] = y * columns + x;
            *window_end++ = count * p->spec.merge * p->spec.merge;
        }
    }
}

static bool cut_patches(const puna_projector *p, puna_item_rows *e) {
    const int32_t merge = p->spec.merge, columns = e->item->columns;
    const size_t size = (size_t)p->spec.patch_size, tokens = (size_t)puna_media_item_tokens(e->item);
    const size_t patches = tokens * (size_t)merge * (size_t)merge, floats = patches * CHANNELS * size * size;
    e->order = puna_calloc(tokens, sizeof *e->order);
    e->window_ends = puna_malloc(tokens, sizeof *e->window_ends);
    e->positions = puna_malloc(patches, sizeof *e->positions);
    if (!e->order || !e->window_ends || !e->positions || !puna_item_rows_spare(e, floats)) return false;
    puna_item_rows_advance(e, floats);

    order_embeddings(p, e);
    float *row = e->rows;
    puna_position *position = e->positions;
    for (size_t i = 0; i < tokens; i++) {
        const int32_t top = e->order[i] / columns * merge, left = e->order[i] % columns * merge;
        for (int32_t within = 0; within < merge * merge; within++) {
            *position = (puna_position){{top + within / merge, left + within % merge}};
            row = copy_patch(e->item, size, *position++, row);
        }
    }
    return true;
}

const puna_tensor *puna_patch_kernel(puna_tower *t, const char *name) {
    const uint64_t size = (uint64_t)t->projector->spec.patch_size;
    return puna_tower_kernel(t, name, (const uint64_t[]){size, size, CHANNELS, (uint64_t)t->hp.n_embd}, t->hp.n_embd);
}

puna_value puna_begin_patches(puna_tower *t) {
    const int size = t->projector->spec.patch_size;
    return puna_begin_rows(t, cut_patches, CHANNELS * size * size);
}

puna_linear puna_patch_weights(puna_tower *t) {
    const char *bias = "v.patch_embd.bias";
    puna_linear linear = {.weight = puna_patch_kernel(t, "v.patch_embd.weight")};
    if (puna_has_part(t->top, bias, "")) linear.bias = puna_table(t->top, bias, "", 1, t->hp.n_embd);
    return linear;
}

puna_value puna_embed_patches(puna_tower *t) {
    const puna_value pixels = puna_begin_patches(t);
    return puna_project(&t->b, pixels, puna_patch_weights(t), 0);
}

/* ---- Between stages ---- */

void puna_add_scaled(float *sum, const float *term, float scale, size_t count) {
    for (size_t i = 0; i < count; i++) sum[i] += scale * term[i];
}

bool puna_add_patch_positions(const puna_projector *p, puna_item_rows *e) {
    const float *table = p->own;
    const size_t width = (size_t)p->hidden;
    for (size_t i = 0; i < e->n_floats / width; i++) {
        const int32_t index = e->positions[i].axis[0] * e->item->columns * p->spec.merge + e->positions[i].axis[1];
        puna_add_scaled(e->rows + i * width, table + (size_t)index * width, 1, width);
    }
    return true;
}

bool puna_average_patches(const puna_projector *p, puna_item_rows *e) {
    const size_t width = (size_t)p->hidden, count = (size_t)p->spec.merge * (size_t)p->spec.merge;
    float *means = puna_item_rows_spare(e, e->n_floats / count);
    if (!means) return false;
    memset(means, 0, e->n_floats / count * sizeof *means);
    for (size_t i = 0; i < e->n_floats / width; i++)
        puna_add_scaled(means + i / count * width, e->rows + i * width, 1 / (float)count, width);
    puna_item_rows_advance(e, e->n_floats / count);
    return true;
}

/* ---- Rotation ---- */

void puna_read_axial_rope(puna_tower *t, puna_axial_rope rope) {
    puna_builder *b = &t->b;
    const int pairs = t->hp.head_dim / 2, half = pairs / 2;
    if (pairs % 2) puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a head size of %d" PUNA_NOT_IMPLEMENTED, t->hp.head_dim);
    const double base = puna_key_float(b, "rope.freq_base", rope.usual_base, 1, PUNA_MOST_FACTOR);
    float *frequencies = puna_new_vector(b, pairs);
    uint8_t *axes = puna_new(b, (size_t)pairs);
    for (int i = 0; axes && i < pairs; i++) {
        const bool is_second = i >= half;
        axes[i] = (uint8_t)(rope.first_axis ^ is_second);
        frequencies[i] = (float)pow(base, -(2.0 * (i % half) + (rope.alternates && is_second)) / pairs);
    }
    t->hp.rope =
        (puna_rope){.pairing = rope.pairing, .pairs = pairs, .frequencies = frequencies, .axes = axes, .magnitude = 1};
}

/* ---- Configs ---- */

static void config_colours(puna_config c, const char *name, float unchanged) {
    const json_t *list = puna_config_get(c, name);
    const bool normalizes = puna_config_bool(c, "do_normalize", true);
    if (normalizes && json_array_size(list) != CHANNELS)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "the preprocessor's '%s' must list three numbers", name);
    const puna_key key = puna_arch_key(c.b, name);
    float *values = puna_metadata_add_array(&c.b->source->metadata, puna_str_of(key.text), PUNA_KEY_F32, CHANNELS);
    if (!values) PUNA_BUILD(c.b, puna_fail_memory(c.b->err));
    for (size_t i = 0; values && i < CHANNELS; i++) {
        const double value =
            fmax(-PUNA_MOST_FACTOR, fmin(json_number_value(json_array_get(list, i)), PUNA_MOST_FACTOR));
        values[i] = normalizes ? (float)value : unchanged;
    }
}

void puna_config_patches(puna_config tower, puna_config preprocessor, int image_size) {
    puna_config_size(tower, "patch_size", "patch_size", PUNA_REQUIRED, MAX_PATCH_SIZE);
    puna_set_int(tower.b, "image_size", image_size);
    config_colours(preprocessor, "image_mean", 0);
    config_colours(preprocessor, "image_std", 1);
    const puna_config rope = puna_config_rope_parameters(tower), holder = rope.json ? rope : tower;
    if (puna_config_get(holder, "rope_theta"))
        puna_config_factor(holder, "rope_theta", "rope.freq_base", PUNA_REQUIRED);
}

int puna_config_edge(puna_config preprocessor, const char *name, int fallback) {
    return puna_config_int((puna_config){preprocessor.b, puna_config_get(preprocessor, "size")}, name, fallback, 1,
                           INT32_MAX);
}

#define CLIP_RECIPES(root) \
    {"v.patch_embd.weight", root ".embeddings.patch_embedding.weight", 0}, \
        {"v.patch_embd.bias", root ".embeddings.patch_embedding.bias", 0}, \
        {"v.position_embd", root ".embeddings.position_embedding", 0}, \
        {"v.class_embd", root ".embeddings.class_embedding", 0}, {"v.pre_ln", root ".pre_layrnorm", 0}, \
        {"ln1", root ".encoder.layers.#.layer_norm1", 0}, {"attn_q", root ".encoder.layers.#.self_attn.q_proj", 0}, \
        {"attn_k", root ".encoder.layers.#.self_attn.k_proj", 0}, \
        {"attn_v", root ".encoder.layers.#.self_attn.v_proj", 0}, \
        {"attn_out", root ".encoder.layers.#.self_attn.out_proj", 0}, \
        {"ln2", root ".encoder.layers.#.layer_norm2", 0}, {"ffn_up", root ".encoder.layers.#.mlp.fc1", 0}, \
        {"ffn_down", root ".encoder.layers.#.mlp.fc2", 0}, { \
        "v.post_ln", root ".post_layernorm", 0 \
    }

const puna_recipe puna_clip_recipes[] = {
    CLIP_RECIPES("model.vision_tower.vision_model"),
    CLIP_RECIPES("model.vision_tower"),
    CLIP_RECIPES("model.vision_model"),
    {NULL, ".position_ids", 0},
    {NULL, ".head.", 0},
    {0},
};
