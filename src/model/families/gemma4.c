/* Gemma 4: Gemma 3's layer with normed values, larger heads where there is no window, and a scale on its result. Some
 * sizes add an embedding for each layer, last layers that read earlier ones' keys, keys that serve as values, or
 * experts beside the feed-forward block. */
#include <math.h>
#include <stdio.h>

#include "model/experts.h"
#include "model/families/gemma.h"

typedef struct {
    int input_width; /* of a layer's own embedding; zero: none */
    int storing_layers;
    puna_value inputs;          /* those embeddings, side by side */
    puna_cache_layer caches[2]; /* the latest without a window, and with one */
} gemma4;

static void gemma4_read(puna_builder *b, puna_hparams *hp) {
    gemma4 *own = hp->own;
    puna_gemma_read(b, hp);
    puna_rope_unscale_windowed(b, hp, 10000);
    hp->attention_scale = 1;
    own->input_width = puna_key_int(b, "embedding_length_per_layer_input", 0, 0, PUNA_MAX_WIDTH / hp->n_layer);
    own->storing_layers = hp->n_layer - puna_key_int(b, "attention.shared_kv_layers", 0, 0, hp->n_layer - 1);
    /* llama.cpp's files do not say, but of the published models it is those without such embeddings. */
    hp->media.images_are_whole = puna_key_bool(b, "attention.non_causal_images", !own->input_width);
}

/* Each layer's input is the mean, scaled by the root of two, of a table's row and a normed projection of `x`. */
static puna_value gemma4_begin(puna_scope s, puna_embed_op embed) {
    puna_builder *b = s.b;
    const puna_hparams *hp = b->hp;
    gemma4 *own = hp->own;
    const puna_value x = puna_embed(b, embed);
    const int width = own->input_width, all = width * hp->n_layer;
    if (!width) return x;

    const puna_embed_op rows = {.table = puna_matrices(s, "per_layer_token_embd", 1, hp->n_vocab, all),
                                .scale = sqrtf((float)width / 2),
                                .ignores_embeddings = true};
    const puna_value projected = puna_project(b, x, puna_matrix(s, "per_layer_model_proj", all, hp->n_embd), 0);
    const float *one_gain = puna_vector(s, "per_layer_proj_norm", width);
    float *gain = puna_new_vector(b, all);
    for (int i = 0; gain && i < all; i++) gain[i] = one_gain[i % width] * sqrtf(0.5f);
    /* The projection should be divided by the root of its input's width, which only this epsilon would notice. */
    const puna_norm norm = {.kind = PUNA_NORM_RMS, .eps = hp->norm_eps * (float)hp->n_embd, .gain = gain};
    const puna_op sum = {.kind = PUNA_OP_NORM,
                         .in = projected,
                         .residual = puna_embed(b, rows),
                         .norm = norm,
                         .columns = {.count = all, .group = width}};
    own->inputs = puna_emit(b, sum, (size_t)all);
    return x;
}

/* Some files keep the unused weights of layers that share keys. */
static void ignore_keys_and_values(puna_scope s) {
    static const char *const names[][2] = {
        {"blk", "attn_k"}, {"blk", "attn_v"}, {"layers", "self_attn.k_"}, {"layers", "self_attn.v_"}};
    for (size_t i = 0; i < PUNA_COUNT(names); i++) {
        puna_key name;
        snprintf(name.text, sizeof name.text, "%s.%d.%s", names[i][0], s.layer, names[i][1]);
        puna_ignore(s.b, name.text);
    }
}

static puna_value attention(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_builder *b = s.b;
    gemma4 *own = hp->own;
    const int dim = hp->n_embd, q_dim = hp->n_head * hp->head_dim, kv_dim = hp->n_head_kv * hp->head_dim;
    puna_attention_args args = {.cache = &own->caches[hp->window != 0], .queries_only = s.layer >= own->storing_layers};
    args.is_causal = !hp->window;
    const puna_norm norm = puna_norm_weights(s, "attn_norm", dim);
    puna_matmul_op weights = puna_one_part(puna_matrix(s, "attn_q", q_dim, dim));
    args.q_norm = puna_norm_weights(s, "attn_q_norm", hp->head_dim);
    puna_value qkv;
    if (args.queries_only) {
        ignore_keys_and_values(s);
        qkv = puna_matmul(b, x, norm, weights, 0);
    } else {
        weights.n_parts = 3;
        weights.parts[1] = puna_matrix(s, "attn_k", kv_dim, dim);
        weights.parts[2] =
            hp->window || puna_has(s, "attn_v") ? puna_matrix(s, "attn_v", kv_dim, dim) : weights.parts[1];
        args.k_norm = puna_norm_weights(s, "attn_k_norm", hp->head_dim);
        const puna_norm_op values = {.first = q_dim + kv_dim, .count = kv_dim, .group = hp->head_dim};
        qkv = puna_norm_columns(b, puna_matmul(b, x, norm, weights, 0), puna_uniform_norm(b, 1, kv_dim), values);
    }
    const puna_linear out = puna_matrix(s, "attn_output", dim, q_dim);
    return puna_end_branch(b, puna_attend(b, qkv, &args), out, puna_norm_weights(s, "post_attention_norm", dim), x);
}

/* The experts and the feed-forward block have a norm after each, and one after their sum. */
static puna_value ffn_with_experts(puna_scope s, const puna_hparams *hp, puna_value x, const puna_ffn_args *ffn) {
    puna_builder *b = s.b;
    const int dim = hp->n_embd;
    float *router_gain = puna_table(s, "ffn_gate_inp", "scale", 1, dim);
    for (int i = 0; router_gain && i < dim; i++) router_gain[i] /= sqrtf((float)dim);
    puna_experts_args args = puna_expert_weights(s, puna_norm_weights(s, "pre_ffw_norm_2", dim));
    args.experts.act = ffn->act;

    const puna_value dense =
        puna_end_branch(b, puna_ffn_inner(b, x, ffn), ffn->down, puna_norm_weights(s, "post_ffw_norm_1", dim), 0);
    const puna_value routes =
        puna_route(b, x, (puna_norm){.kind = PUNA_NORM_RMS, .eps = hp->norm_eps, .gain = router_gain}, &args.route);
    const puna_value sparse = puna_run_experts(b, x, args.norm, routes, &args.experts, 0);
    return puna_normed(b, puna_normed(b, sparse, puna_norm_weights(s, "post_ffw_norm_2", dim), dense), ffn->post_norm,
                       x);
}

static puna_value add_layer_input(puna_scope s, const puna_hparams *hp, puna_value x) {
    const gemma4 *own = hp->own;
    const int dim = hp->n_embd, width = own->input_width;
    const puna_elementwise_args gate = {.in = puna_project(s.b, x, puna_matrix(s, "inp_gate", width, dim), 0),
                                        .second = own->inputs,
                                        .op = {.second_first = s.layer * width, .act = PUNA_ACT_GELU_TANH}};
    const puna_linear out = puna_matrix(s, "proj", dim, width);
    return puna_end_branch(s.b, puna_elementwise(s.b, gate), out, puna_norm_weights(s, "post_norm", dim), x);
}

static puna_value gemma4_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const gemma4 *own = hp->own;
    x = attention(s, hp, x);
    const puna_ffn_args ffn = puna_gemma_ffn_weights(s);
    x = hp->n_expert && puna_has(s, "ffn_gate_inp") ? ffn_with_experts(s, hp, x, &ffn) : puna_ffn(s.b, x, &ffn);
    if (own->input_width) x = add_layer_input(s, hp, x);
    const float *scale = puna_has(s, "layer_output_scale") ? puna_vector(s, "layer_output_scale", 1) : NULL;
    return scale ? puna_scaled(s.b, x, *scale, 0) : x;
}

/* Newer configs repeat, for each layer without a window, what older ones say once. Shapes show if the layers differ. */
static void fold_layer_settings(puna_config c) {
    json_t *layers = puna_config_get(c, "per_layer_config");
    const char *layer, *name;
    json_t *settings, *value;
    if (layers || !puna_config_bool(c, "attention_k_eq_v", false)) puna_config_drop(c, "num_global_key_value_heads");
    json_object_foreach(layers, layer, settings) json_object_foreach(settings, name, value) {
        if (puna_str_is(puna_str_of(name), "head_dim"))
            puna_config_put(c, "global_head_dim", json_incref(value));
        else if (puna_str_is(puna_str_of(name), "num_key_value_heads"))
            puna_config_put(c, "num_global_key_value_heads", json_incref(value));
        else
            puna_config_refuse(c, "per_layer_config");
    }
    if (!layers || json_is_object(layers)) puna_config_drop(c, "per_layer_config");
}

static void configure_layers(puna_config c) {
    puna_builder *b = c.b;
    const int layers = puna_key_int(b, "block_count", 1, 1, PUNA_MAX_LAYERS);
    const int shared = puna_config_int(c, "num_kv_shared_layers", 0, 0, layers - 1);
    const int kv_heads = puna_key_int(b, "attention.head_count_kv", 1, 1, PUNA_MAX_HEADS);
    const int full_kv_heads = puna_config_int(c, "num_global_key_value_heads", kv_heads, 1, PUNA_MAX_HEADS);
    const int inner = puna_key_int(b, "feed_forward_length", 1, 1, PUNA_MAX_WIDTH);
    const int sharing_inner = puna_config_bool(c, "use_double_wide_mlp", false) ? 2 * inner : inner;

    int is_windowed[PUNA_MAX_LAYERS], heads[PUNA_MAX_LAYERS], widths[PUNA_MAX_LAYERS];
    for (int i = 0; i < layers; i++) is_windowed[i] = puna_follows_pattern(i, 6);
    puna_config_layer_types(c, "sliding_attention", "full_attention", is_windowed);
    is_windowed[layers - 1] = false; /* as transformers insists */
    for (int i = 0; i < layers; i++) {
        heads[i] = is_windowed[i] ? kv_heads : full_kv_heads;
        widths[i] = i < layers - shared ? inner : sharing_inner;
    }
    puna_set_window_pattern(b, is_windowed, layers, false);
    puna_set_ints(b, "attention.head_count_kv", heads, layers);
    puna_set_ints(b, "feed_forward_length", widths, layers);
    puna_set_int(b, "attention.shared_kv_layers", shared);
    puna_config_size(c, "sliding_window", "attention.sliding_window", 512, INT32_MAX);
}

static void gemma4_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {.context = 131072,
                                                   .head_dim = 512,
                                                   .tied = true,
                                                   .gelu = true,
                                                   .rope = {.partial = 1},
                                                   .own_layer_types = true};
    fold_layer_settings(c);
    /* GGUF's plain keys are for the layers without a window. */
    const int head_dim = puna_config_size(c, "head_dim", "attention.key_length_swa", 256, PUNA_MAX_HEAD_SIZE);
    puna_set_int(c.b, "attention.value_length_swa", head_dim);
    puna_set_int(c.b, "rope.dimension_count_swa", head_dim);
    puna_config_put(c, "head_dim", json_integer(puna_config_int(c, "global_head_dim", 512, 1, PUNA_MAX_HEAD_SIZE)));
    if (!puna_config_rope_parameters(c).json)
        puna_config_put(
            c, "rope_parameters",
            json_pack("{sssfsf}", "rope_type", "proportional", "partial_rotary_factor", 0.25, "rope_theta", 1e6));
    puna_config_decoder(c, &defaults);
    configure_layers(c);
    puna_config_attention_bias(c);
    puna_config_cap(c, "final_logit_softcapping");
    const bool has_inputs = !json_is_null(json_object_get(c.json, "hidden_size_per_layer_input"));
    puna_set_int(c.b, "embedding_length_per_layer_input",
                 puna_config_int(c, "hidden_size_per_layer_input", has_inputs ? 256 : 0, 0, PUNA_MAX_WIDTH));
    if (puna_config_bool(c, "enable_moe_block", false)) {
        json_t *older = puna_config_get(c, "expert_intermediate_size");
        if (older) puna_config_put(c, "moe_intermediate_size", json_incref(older));
        puna_config_experts(c);
    }
    /* Only an image's tokens see each other both ways. */
    const bool both_ways = puna_str_is(puna_json_str(puna_config_get(c, "use_bidirectional_attention")), "vision");
    puna_set_bool(c.b, "attention.non_causal_images", both_ways);
    if (both_ways) puna_config_drop(c, "use_bidirectional_attention");
}

static const puna_recipe recipes[] = {
    {"per_layer_token_embd", "model.embed_tokens_per_layer", 0},
    {"per_layer_model_proj", "model.per_layer_model_projection", 0},
    {"per_layer_proj_norm", "model.per_layer_projection_norm", 0},
    {"post_attention_norm", "model.layers.#.post_attention_layernorm", 0},
    {"ffn_norm", "model.layers.#.pre_feedforward_layernorm", 0},
    {"post_ffw_norm", "model.layers.#.post_feedforward_layernorm", 0},
    {"post_ffw_norm_1", "model.layers.#.post_feedforward_layernorm_1", 0},
    {"pre_ffw_norm_2", "model.layers.#.pre_feedforward_layernorm_2", 0},
    {"post_ffw_norm_2", "model.layers.#.post_feedforward_layernorm_2", 0},
    {"ffn_gate_inp", "model.layers.#.router.proj", 0},
    {"ffn_gate_inp", "model.layers.#.router", 0},
    {"ffn_down_exps.scale", "model.layers.#.router.per_expert_scale", 0},
    {"ffn_gate_exps", "model.layers.#.experts.gate_up_proj", PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.experts.gate_up_proj", PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.experts.down_proj", 0},
    {"inp_gate", "model.layers.#.per_layer_input_gate", 0},
    {"proj", "model.layers.#.per_layer_projection", 0},
    {"post_norm", "model.layers.#.post_per_layer_input_norm", 0},
    {"layer_output_scale", "model.layers.#.layer_scalar", 0},
    {0},
};

const puna_family puna_family_gemma4 = {
    .arch = "gemma4",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .window_period = 6,
    .normalizes_experts = true,
    .own_size = sizeof(gemma4),
    .read = gemma4_read,
    .begin = gemma4_begin,
    .layer = gemma4_layer,
    .model_types = {"gemma4_text", "gemma4", "gemma4_unified_text"},
    .configure = gemma4_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
