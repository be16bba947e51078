/* Gemma 4: its language model's layer on images of any size, with a learned position and a rotation for each of row and
 * column. The small models clamp what goes into each matrix and what comes out. */
#include <math.h>
#include <stdio.h>

#include "model/derived.h"
#include "model/patches.h"

enum { USUAL_MAX_TOKENS = 280, MOST_TOKENS = 1120 };

typedef struct {
    const float *by_axis[2];      /* the positions */
    const float *shift, *stretch; /* of the pooled patches; may be NULL */
} tables;

static bool add_positions(const puna_projector *p, puna_item_rows *e) {
    const tables *own = p->own;
    const size_t width = (size_t)p->hidden;
    for (size_t i = 0; i < e->n_floats / width; i++)
        for (int axis = 0; axis < 2; axis++)
            puna_add_scaled(e->rows + i * width, own->by_axis[axis] + (size_t)e->positions[i].axis[axis] * width, 1,
                            width);
    return true;
}

static bool pool_patches(const puna_projector *p, puna_item_rows *e) {
    const tables *own = p->own;
    if (!puna_average_patches(p, e)) return false;
    const size_t width = (size_t)p->hidden;
    const float scale = sqrtf((float)width);
    for (size_t i = 0; i < e->n_floats; i++) {
        e->rows[i] *= scale;
        if (own->stretch) e->rows[i] = (e->rows[i] - own->shift[i % width]) * own->stretch[i % width];
    }
    return true;
}

/* The tables are long, and an image reaches only their start. That for columns comes first. */
static void read_tables(puna_tower *t) {
    puna_builder *b = &t->b;
    const int dim = t->hp.n_embd, length = puna_tower_size(t, "v.position_embd.weight", 1, "position_count");
    const int reach = t->projector->spec.max_tokens * t->projector->spec.merge;
    if (reach > length)
        puna_builder_fail(b, PUNA_ERR_LIMIT, "the encoder has only %d positions; lower --image-max-tokens", length);
    const puna_tensor shape = {.cols = (size_t)dim, .rows = (size_t)length, .count = 2}, *both = NULL;
    const puna_tensor_name name = {PUNA_NO_LAYER, "v.position_embd", "weight"};
    PUNA_BUILD(b, puna_source_matrix(b->source, name, &shape, puna_type_of(PUNA_F32), &both, b->err));
    tables *own = puna_new(b, sizeof *own);
    for (size_t axis = 0; own && both && axis < 2; axis++) {
        const puna_slice start = {.first_row = (1 - axis) * shape.rows, .rows = (size_t)reach, .cols = shape.cols};
        float *rows = puna_new(b, start.rows * start.cols * sizeof *rows);
        PUNA_BUILD(b, both->read(both, start, rows, b->err));
        own->by_axis[axis] = rows;
    }
    if (own && puna_has_part(t->top, "v.std_scale", "")) {
        own->shift = puna_table(t->top, "v.std_bias", "", 1, dim);
        own->stretch = puna_table(t->top, "v.std_scale", "", 1, dim);
    }
    t->projector->own = own;
}

/* Pixels from 0 to 1 are to count from -1 to 1, which a scale and a bias do. */
static puna_linear patch_weights(puna_tower *t) {
    puna_linear linear = {.weight = puna_patch_kernel(t, "v.patch_embd.weight"), .scale = 2};
    const float *weights = puna_read_floats(&t->b, linear.weight);
    float *bias = puna_new_vector(&t->b, t->hp.n_embd);
    for (size_t row = 0; bias && row < linear.weight->rows; row++) {
        double sum = 0;
        for (size_t i = 0; i < linear.weight->cols; i++) sum += weights[row * linear.weight->cols + i];
        bias[row] = (float)(-sum / 2);
    }
    linear.bias = bias;
    return linear;
}

/* ---- The layer ---- */

/* `side` is "input" or "output". Equal bounds are none. */
static puna_elementwise_op read_bounds(puna_scope s, const char *stem, const char *side) {
    puna_key names[2];
    snprintf(names[0].text, sizeof names[0].text, "%s_min", side);
    snprintf(names[1].text, sizeof names[1].text, "%s_max", side);
    if (!puna_has_part(s, stem, names[0].text)) return (puna_elementwise_op){0};
    const float *least = puna_table(s, stem, names[0].text, 1, 1), *most = puna_table(s, stem, names[1].text, 1, 1);
    return most ? (puna_elementwise_op){.least = *least, .most = *most} : (puna_elementwise_op){0};
}

static puna_value clamp(puna_builder *b, puna_value x, puna_elementwise_op bounds) {
    return bounds.least < bounds.most ? puna_elementwise(b, (puna_elementwise_args){.in = x, .op = bounds}) : x;
}

static puna_value through(puna_scope s, puna_value x, const char *stem, int rows) {
    const puna_linear matrix = puna_matrix(s, stem, rows, (int)puna_width(s.b, x));
    const puna_value product = puna_project(s.b, clamp(s.b, x, read_bounds(s, stem, "input")), matrix, 0);
    return clamp(s.b, product, read_bounds(s, stem, "output"));
}

/* Each half of a head rotates as a head of its own. With its middle quarters swapped, it rotates as one. */
static size_t *swapped_quarters(puna_builder *b, int count) {
    const size_t quarter = (size_t)b->hp->head_dim / 4;
    size_t *from = puna_new(b, (size_t)count * sizeof *from);
    for (size_t i = 0; from && i < (size_t)count; i++)
        from[i] = i / quarter % 4 == 1 ? i + quarter : i / quarter % 4 == 2 ? i - quarter : i;
    return from;
}

static puna_norm head_norm(puna_scope s, const char *stem) {
    const int size = s.b->hp->head_dim;
    puna_norm norm = puna_norm_weights(s, stem, size);
    const size_t *from = swapped_quarters(s.b, size);
    float *gain = puna_new_vector(s.b, size);
    for (int i = 0; gain && i < size; i++) gain[i] = norm.gain[from[i]];
    norm.gain = gain;
    return norm;
}

static puna_value queries_keys_and_values(puna_scope s, puna_value normed) {
    static const char *const stems[] = {"attn_q", "attn_k", "attn_v"};
    puna_builder *b = s.b;
    const int q_dim = b->hp->n_head * b->hp->head_dim, kv_dim = b->hp->n_head_kv * b->hp->head_dim;
    puna_value all = 0;
    for (int i = 0, first = 0; i < 3; i++) {
        const int rows = i ? kv_dim : q_dim;
        const puna_tensor *weight = puna_matrices(s, stems[i], 1, rows, b->hp->n_embd);
        if (i < 2) weight = puna_reordered_rows(b, weight, swapped_quarters(b, rows));
        const puna_value product =
            puna_project(b, clamp(b, normed, read_bounds(s, stems[i], "input")), (puna_linear){weight}, 0);
        puna_elementwise_args place = {
            .in = product, .residual = all, .width = q_dim + 2 * kv_dim, .op = read_bounds(s, stems[i], "output")};
        place.op.out_first = first;
        place.op.count = rows;
        all = puna_elementwise(b, place);
        first += rows;
    }
    const puna_norm_op values = {.first = q_dim + kv_dim, .count = kv_dim, .group = b->hp->head_dim};
    return puna_norm_columns(b, all, puna_uniform_norm(b, 1, kv_dim), values);
}

static puna_value gemma4_layer(puna_tower *t, puna_scope s, puna_value x) {
    puna_builder *b = s.b;
    const int dim = t->hp.n_embd, inner = puna_key_int(b, "feed_forward_length", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    puna_tower_enter_layer(t, x, PUNA_REACH_ALL);
    const puna_value qkv = queries_keys_and_values(s, puna_normed(b, x, puna_norm_weights(s, "ln1", dim), 0));
    const puna_norm q_norm = head_norm(s, "attn_q_norm"), k_norm = head_norm(s, "attn_k_norm");
    const puna_value attended = through(s, puna_tower_attend(t, x, qkv, q_norm, k_norm), "attn_out", dim);
    x = puna_normed(b, attended, puna_norm_weights(s, "attn_post_norm", dim), x);

    const puna_value normed = puna_normed(b, x, puna_norm_weights(s, "ln2", dim), 0);
    puna_elementwise_args gating = {.in = through(s, normed, "ffn_gate", inner), .op.act = t->act};
    gating.second = through(s, normed, "ffn_up", inner);
    const puna_value branch = through(s, puna_elementwise(b, gating), "ffn_down", dim);
    return puna_normed(b, branch, puna_norm_weights(s, "ffn_post_norm", dim), x);
}

static void gemma4_build(puna_tower *t) {
    puna_builder *b = &t->b;
    const int dim = t->hp.n_embd;
    const int usual_tokens = puna_key_int(b, "max_soft_tokens", USUAL_MAX_TOKENS, 1, MOST_TOKENS);
    puna_read_free_size(t, puna_key_int(b, "projector.scale_factor", 3, 1, PUNA_MAX_MERGE), 1, usual_tokens);
    puna_read_axial_rope(t, (puna_axial_rope){.pairing = PUNA_ROPE_HALVES, .first_axis = 1, .usual_base = 100});
    t->hp.attention_scale = 1;
    read_tables(t);
    const puna_value pixels = puna_begin_patches(t);
    puna_end_stage(t, puna_project(b, pixels, patch_weights(t), 0));

    puna_value x = puna_begin_layers(t, add_positions);
    for (int layer = 0; layer < t->hp.n_layer && puna_builder_ok(b); layer++)
        x = gemma4_layer(t, puna_layer_scope(b, layer), x);
    puna_end_stage(t, x);

    const puna_value pooled = puna_begin_rows(t, pool_patches, dim);
    const puna_value normed = puna_normed(b, pooled, puna_uniform_norm(b, 1, dim), 0);
    const int width = puna_tower_size(t, "mm.input_projection.weight", 1, "projection_dim");
    puna_give_embeddings(t, through(t->top, normed, "mm.input_projection", width), 0);
}

/* ---- Folders ---- */

static void gemma4_configure(puna_config model, puna_config preprocessor) {
    static const puna_setting sizes[] = {{"hidden_size", 768},      {"intermediate_size", 3072},
                                         {"num_hidden_layers", 16}, {"num_attention_heads", 12},
                                         {"patch_size", 16},        {0}};
    const puna_config tower = puna_config_tower(model, "vision_config");
    puna_config_assume(tower, sizes);
    puna_config_layers(tower, "gelu_pytorch_tanh");
    if (!puna_config_get(preprocessor, "do_normalize")) puna_config_put(preprocessor, "do_normalize", json_false());
    puna_config_patches(tower, preprocessor, 224);
    puna_config_size(tower, "num_key_value_heads", "attention.head_count_kv", 12, PUNA_MAX_HEADS);
    puna_config_size(tower, "head_dim", "attention.head_dim", 64, PUNA_MAX_HEAD_SIZE);
    puna_config_size(tower, "pooling_kernel_size", "projector.scale_factor", 3, PUNA_MAX_MERGE);
    puna_config_size(tower, "position_embedding_size", "position_count", 10240, PUNA_MAX_WIDTH);
    puna_config_size(preprocessor, "max_soft_tokens", "max_soft_tokens", USUAL_MAX_TOKENS, MOST_TOKENS);
}

static const puna_tower_family *gemma4_variant(puna_config model) {
    extern const puna_tower_family puna_tower_gemma4;
    return puna_config_get(model, "vision_config") ? &puna_tower_gemma4 : NULL;
}

/* transformers keeps a pixel's colours together. */
static void separate_colours(puna_arrangement *a) {
    const size_t plane = a->cols / 3;
    for (size_t c = 0; c < a->cols; c++) a->col_from[c] = c % plane * 3 + c / plane;
}

#define LAYER "model.vision_tower.encoder.layers.#."
/* The bounds lie beside the module that holds the weight. */
#define CLAMPED(name, module) \
    {name, LAYER module ".linear", 0}, { name, LAYER module, 0 }

static const puna_recipe recipes[] = {
    {"v.patch_embd.weight", "model.vision_tower.patch_embedder.input_proj.weight", 0, separate_colours},
    {"v.position_embd", "model.vision_tower.patch_embedder.position_embedding_table", 0},
    {"ln1", LAYER "input_layernorm", 0},
    CLAMPED("attn_q", "self_attn.q_proj"),
    CLAMPED("attn_k", "self_attn.k_proj"),
    CLAMPED("attn_v", "self_attn.v_proj"),
    CLAMPED("attn_out", "self_attn.o_proj"),
    {"attn_q_norm", LAYER "self_attn.q_norm", 0},
    {"attn_k_norm", LAYER "self_attn.k_norm", 0},
    {"attn_post_norm", LAYER "post_attention_layernorm", 0},
    {"ln2", LAYER "pre_feedforward_layernorm", 0},
    CLAMPED("ffn_gate", "mlp.gate_proj"),
    CLAMPED("ffn_up", "mlp.up_proj"),
    CLAMPED("ffn_down", "mlp.down_proj"),
    {"ffn_post_norm", LAYER "post_feedforward_layernorm", 0},
    {"v.std_bias", "model.vision_tower.std_bias", 0},
    {"v.std_scale", "model.vision_tower.std_scale", 0},
    {"mm.input_projection", "model.embed_vision.embedding_projection", 0},
    {0},
};

const puna_tower_family puna_tower_gemma4 = {
    .name = "gemma4v",
    .text_archs = {"gemma4"},
    .norm = PUNA_NORM_RMS,
    .act = PUNA_ACT_GELU_TANH,
    .build = gemma4_build,
    .model_types = {"gemma4"},
    .variant = gemma4_variant,
    .configure = gemma4_configure,
    .modules = {"vision_tower.", "embed_vision."},
    .recipes = {recipes},
};
