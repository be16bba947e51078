/* Whisper's encoder: two convolutions over the mel frames, learned positions, and layers in which all rows attend to
 * each other. Qwen2-Audio averages pairs of its rows and projects them; Voxtral joins four and applies two matrices. */
#include "model/patches.h"

enum { POSITIONS = 1500, TAPS = 3, MAX_MEL_BINS = 512, MAX_STACK = 16 };

/* Rows of padding are left out, which is the same as masking them. */
static size_t rows_for(const puna_media_item *item) { return (size_t)PUNA_MIN((item->used_width + 1) / 2, POSITIONS); }

typedef struct {
    const float *values;
    size_t channels, frames;
    size_t channel_step, frame_step;
} sequence;

/* A row for every `stride`th frame, which has each channel's value before, at and after it. */
static bool gather_taps(sequence in, size_t stride, size_t n_rows, puna_item_rows *e) {
    const size_t count = n_rows * in.channels * TAPS;
    float *to = puna_item_rows_spare(e, count);
    if (!to) return false;
    for (size_t row = 0; row < n_rows; row++)
        for (size_t c = 0; c < in.channels; c++)
            for (size_t after = row * stride; after < row * stride + TAPS; after++) /* one past the frame */
                *to++ =
                    after > 0 && after <= in.frames ? in.values[c * in.channel_step + (after - 1) * in.frame_step] : 0;
    puna_item_rows_advance(e, count);
    return true;
}

static bool gather_frames(const puna_projector *p, puna_item_rows *e) {
    const size_t frames = (size_t)e->item->width;
    return gather_taps((sequence){e->item->values, (size_t)p->spec.mel_bins, frames, frames, 1}, 1,
                       2 * rows_for(e->item), e);
}

static bool gather_pairs(const puna_projector *p, puna_item_rows *e) {
    const size_t width = (size_t)p->hidden, n_rows = rows_for(e->item);
    return gather_taps((sequence){e->rows, width, 2 * n_rows, 1, width}, 2, n_rows, e);
}

static bool add_positions(const puna_projector *p, puna_item_rows *e) {
    puna_add_scaled(e->rows, p->own, 1, e->n_floats);
    return true;
}

static bool average_pairs(const puna_projector *p, puna_item_rows *e) {
    const size_t width = (size_t)p->hidden, pairs = e->n_floats / width / 2;
    for (size_t pair = 0; pair < pairs; pair++)
        for (size_t i = 0; i < width; i++)
            e->rows[pair * width + i] = (e->rows[2 * pair * width + i] + e->rows[(2 * pair + 1) * width + i]) / 2;
    e->n_floats = pairs * width;
    return true;
}

static void convolve(puna_tower *t, puna_arrange_rows *gather, int channels, const char *weight, const char *bias) {
    const int dim = t->hp.n_embd;
    const puna_value taps = puna_begin_rows(t, gather, channels * TAPS);
    puna_linear linear = {
        puna_tower_kernel(t, weight, (const uint64_t[]){TAPS, (uint64_t)channels, (uint64_t)dim, 1}, dim)};
    linear.bias = puna_table(t->top, bias, "bias", dim, 1);
    puna_matmul_op op = puna_one_part(linear);
    op.act = PUNA_ACT_GELU;
    puna_end_stage(t, puna_matmul(&t->b, taps, PUNA_NO_NORM, op, 0));
}

/* Gives the last layer's rows, in a stage that is still open. */
static puna_value encode(puna_tower *t, int merge) {
    puna_projector *p = t->projector;
    p->spec.mel_bins = puna_key_int(&t->b, "num_mel_bins", PUNA_REQUIRED, 1, MAX_MEL_BINS);
    p->spec.merge = merge;
    p->spec.max_tokens = POSITIONS / merge;
    p->max_rows = POSITIONS;
    convolve(t, gather_frames, p->spec.mel_bins, "a.conv1d.1.weight", "a.conv1d.1");
    convolve(t, gather_pairs, t->hp.n_embd, "a.conv1d.2.weight", "a.conv1d.2");
    p->own = puna_table(t->top, "a.position_embd", "weight", POSITIONS, t->hp.n_embd);
    puna_value x = puna_begin_layers(t, add_positions);
    for (int layer = 0; layer < t->hp.n_layer; layer++) x = puna_tower_layer(t, layer, x, PUNA_REACH_ALL);
    return x;
}

static void qwen_build(puna_tower *t) {
    const int dim = t->hp.n_embd, width = puna_tower_size(t, "mm.a.fc.weight", 1, "projection_dim");
    puna_end_stage(t, encode(t, 2));
    const puna_value pooled = puna_begin_rows(t, average_pairs, dim);
    const puna_norm norm = puna_norm_weights(t->top, "a.post_ln", dim);
    const puna_matmul_op projection = puna_one_part(puna_biased_matrix(t->top, "mm.a.fc", width, dim));
    puna_give_embeddings(t, puna_matmul(&t->b, pooled, norm, projection, 0), 0);
}

static void voxtral_build(puna_tower *t) {
    static const char *const projection[] = {"mm.a.mlp.1", "mm.a.mlp.2"};
    const int dim = t->hp.n_embd, stack = puna_key_int(&t->b, "projector.stack_factor", 4, 1, MAX_STACK);
    const puna_value x = encode(t, PUNA_MAX(stack, 1));
    puna_end_stage(t, puna_normed(&t->b, x, puna_norm_weights(t->top, "a.post_ln", dim), 0));
    puna_give_embeddings(t, puna_tower_mlp(t, puna_begin_rows(t, NULL, dim * stack), PUNA_NO_NORM, projection, 0), 0);
}

/* ---- Folders ---- */

static void require_gelu(puna_config c, const char *name) {
    if (!puna_str_is(puna_config_string(c, name, "gelu"), "gelu")) puna_config_refuse(c, name);
}

static void configure(puna_config model, puna_config preprocessor) {
    static const puna_setting features[] = {
        {"sampling_rate", 16000}, {"hop_length", 160}, {"n_fft", 400}, {"chunk_length", 30}};
    for (const puna_setting *s = features; s < features + PUNA_COUNT(features); s++)
        if (puna_config_int(preprocessor, s->name, (int)s->value, 0, INT32_MAX) != (int)s->value)
            puna_config_refuse(preprocessor, s->name);

    const puna_config c = puna_config_tower(model, "audio_config");
    require_gelu(c, "activation_function");
    if (puna_config_int(c, "max_source_positions", POSITIONS, 0, INT32_MAX) != POSITIONS)
        puna_config_refuse(c, "max_source_positions");
    puna_config_size(c, puna_config_either(c, "d_model", "hidden_size"), "embedding_length", 1280,
                     PUNA_MAX_TOWER_WIDTH);
    puna_config_size(c, puna_config_either(c, "encoder_ffn_dim", "intermediate_size"), "feed_forward_length", 5120,
                     PUNA_MAX_WIDTH);
    puna_config_size(c, puna_config_either(c, "encoder_layers", "num_hidden_layers"), "block_count", 32,
                     PUNA_MAX_LAYERS);
    puna_config_size(c, puna_config_either(c, "encoder_attention_heads", "num_attention_heads"), "attention.head_count",
                     20, PUNA_MAX_HEADS);
    puna_config_size(c, "num_mel_bins", "num_mel_bins", 128, MAX_MEL_BINS);
    puna_set_float(c.b, "attention.layer_norm_epsilon", 1e-5);
}

/* The projector takes rows as wide as the feed-forward blocks. */
static void voxtral_configure(puna_config model, puna_config preprocessor) {
    puna_builder *b = model.b;
    configure(model, preprocessor);
    require_gelu(model, "projector_hidden_act");
    const int inner = puna_key_int(b, "feed_forward_length", 1, 1, PUNA_MAX_WIDTH);
    const int dim = puna_key_int(b, "embedding_length", 1, 1, PUNA_MAX_WIDTH);
    puna_set_int(b, "projector.stack_factor", inner / PUNA_MAX(dim, 1));
}

static const puna_recipe recipes[] = {
    {"a.conv1d.1.weight", "model.audio_tower.conv1.weight", 0},
    {"a.conv1d.2.weight", "model.audio_tower.conv2.weight", 0},
    {"a.conv1d.1", "model.audio_tower.conv1", 0},
    {"a.conv1d.2", "model.audio_tower.conv2", 0},
    {"a.position_embd", "model.audio_tower.embed_positions", 0},
    {"ln1", "model.audio_tower.layers.#.self_attn_layer_norm", 0},
    {"attn_q", "model.audio_tower.layers.#.self_attn.q_proj", 0},
    {"attn_k", "model.audio_tower.layers.#.self_attn.k_proj", 0},
    {"attn_v", "model.audio_tower.layers.#.self_attn.v_proj", 0},
    {"attn_out", "model.audio_tower.layers.#.self_attn.out_proj", 0},
    {"ln2", "model.audio_tower.layers.#.final_layer_norm", 0},
    {"ffn_up", "model.audio_tower.layers.#.fc1", 0},
    {"ffn_down", "model.audio_tower.layers.#.fc2", 0},
    {"a.post_ln", "model.audio_tower.layer_norm", 0},
    {"mm.a.fc", "model.multi_modal_projector.linear", 0},
    {"mm.a.mlp.1", "model.multi_modal_projector.linear_1", 0},
    {"mm.a.mlp.2", "model.multi_modal_projector.linear_2", 0},
    {0},
};

const puna_tower_family puna_tower_qwen2_audio = {
    .name = "qwen2a",
    .kind = PUNA_MEDIA_AUDIO,
    .text_archs = {"qwen2"},
    .norm = PUNA_NORM_LAYER,
    .act = PUNA_ACT_GELU,
    .build = qwen_build,
    .model_types = {"qwen2_audio"},
    .configure = configure,
    .modules = {"audio_tower.", "multi_modal_projector."},
    .recipes = {recipes},
};

const puna_tower_family puna_tower_voxtral = {
    .name = "voxtral",
    .kind = PUNA_MEDIA_AUDIO,
    .text_archs = {"llama"},
    .norm = PUNA_NORM_LAYER,
    .act = PUNA_ACT_GELU,
    .build = voxtral_build,
    .model_types = {"voxtral"},
    .configure = voxtral_configure,
    .modules = {"audio_tower.", "multi_modal_projector."},
    .recipes = {recipes},
};
