/* Llama 4: three layers that rotate and attend within chunks, then one that does neither and whose queries grow. A
 * token has a shared expert and one other, whose score weighs its input. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

enum { USUAL_CHUNK = 8192, MAVERICK_EXPERTS = 128 };

typedef struct {
    bool norms_heads;
    puna_query_growth growth;
} llama4;

static void llama4_read(puna_builder *b, puna_hparams *hp) {
    llama4 *own = hp->own;
    own->norms_heads = puna_key_bool(b, "attention.qk_norm", hp->n_expert != MAVERICK_EXPERTS);
    own->growth.strength = (float)puna_key_float(b, "attention.temperature_scale", 0.1, 0, PUNA_MOST_FACTOR);
    own->growth.span = puna_key_int(b, "attention.temperature_length", USUAL_CHUNK, 1, INT32_MAX);
    own->growth.offset = 1;
    hp->window_kind = PUNA_WINDOW_CHUNKED;
    hp->n_shared_ff = hp->n_expert_ff;
    if (hp->route.used != 1)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "Llama 4 with several experts a token" PUNA_NOT_IMPLEMENTED);
}

static puna_value weighed_experts(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_builder *b = s.b;
    const puna_value in = puna_normed(b, x, puna_norm_weights(s, "ffn_norm", hp->n_embd), 0);
    puna_experts_args args = puna_expert_weights(s, PUNA_NO_NORM);
    x = puna_project(b, puna_ffn_inner(b, in, &args.shared), args.shared.down, x);
    const puna_elementwise_args weigh = {.in = puna_route(b, in, PUNA_NO_NORM, &args.route),
                                         .second = in,
                                         .width = hp->n_embd,
                                         .op = {.first = 1, .spread = hp->n_embd}};
    const puna_value weighed = puna_elementwise(b, weigh);
    args.route.normalize = true; /* the same expert, with a weight of one */
    return puna_run_experts(b, weighed, PUNA_NO_NORM, puna_route(b, in, PUNA_NO_NORM, &args.route), &args.experts, x);
}

static puna_value llama4_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const llama4 *own = hp->own;
    puna_attention_args attention = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    if (!hp->rope.pairs) {
        attention.growth = own->growth;
    } else if (own->norms_heads) {
        attention.q_norm = attention.k_norm = puna_uniform_norm(s.b, 1, hp->head_dim);
        attention.norm_last = true;
    }
    x = puna_attention(s.b, x, &attention);
    return puna_has(s, "ffn_up") ? puna_swiglu_ffn(s, x) : weighed_experts(s, hp, x);
}

static void configure_attention(puna_config c) {
    const int layers = puna_key_int(c.b, "block_count", 0, 0, PUNA_MAX_LAYERS);
    int is_chunked[PUNA_MAX_LAYERS];
    puna_config_rope_layers(c, is_chunked);
    puna_config_layer_types(c, "chunked_attention", "full_attention", is_chunked);
    puna_set_window_pattern(c.b, is_chunked, layers, true);
    puna_set_int(c.b, "attention.sliding_window", puna_config_int(c, "attention_chunk_size", 0, 1, INT32_MAX));
    puna_config_drop(c, "attention_chunk_size");

    /* The first configs have a number for this switch. */
    const bool grows = puna_config_is_on(puna_config_get(c, "attn_temperature_tuning"));
    puna_set_float(c.b, "attention.temperature_scale",
                   grows ? puna_config_float(c, "attn_scale", 0.1, 0, PUNA_MOST_FACTOR) : 0);
    puna_config_size(c, "floor_scale", "attention.temperature_length", USUAL_CHUNK, INT32_MAX);
    puna_set_bool(c.b, "attention.qk_norm", puna_config_bool(c, "use_qk_norm", true));
}

static void llama4_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 131072, .head_dim = 128, .norm_eps = 1e-5, .rope = {.base = 500000}, .own_layer_types = true};
    static const puna_setting settings[] = {
        {"num_experts_per_tok", 1}, {"attention_chunk_size", USUAL_CHUNK}, {"attn_temperature_tuning", 1}, {0}};
    puna_config_assume(c, settings);
    puna_config_decoder(c, &defaults);
    configure_attention(c);
    puna_config_attention_bias(c);
    puna_config_experts(c);
    puna_config_size(c, "intermediate_size_mlp", "feed_forward_length", 16384, PUNA_MAX_WIDTH);
    puna_config_size(c, "interleave_moe_layer_step", "interleave_moe_layer_step", 1, INT32_MAX);
}

static const puna_recipe recipes[] = {
    {"ffn_gate", "model.layers.#.feed_forward.gate_proj", 0},
    {"ffn_up", "model.layers.#.feed_forward.up_proj", 0},
    {"ffn_down", "model.layers.#.feed_forward.down_proj", 0},
    {"ffn_gate_inp", "model.layers.#.feed_forward.router", 0},
    {"ffn_gate_exps", "model.layers.#.feed_forward.experts.gate_up_proj", PUNA_TRANSPOSE | PUNA_FIRST_HALF},
    {"ffn_up_exps", "model.layers.#.feed_forward.experts.gate_up_proj", PUNA_TRANSPOSE | PUNA_SECOND_HALF},
    {"ffn_down_exps", "model.layers.#.feed_forward.experts.down_proj", PUNA_TRANSPOSE},
    {"ffn_gate_shexp", "model.layers.#.feed_forward.shared_expert.gate_proj", 0},
    {"ffn_up_shexp", "model.layers.#.feed_forward.shared_expert.up_proj", 0},
    {"ffn_down_shexp", "model.layers.#.feed_forward.shared_expert.down_proj", 0},
    {0},
};

const puna_family puna_family_llama4 = {
    .arch = "llama4",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_ALWAYS,
    .window = USUAL_CHUNK,
    .window_period = 4,
    .rope_period = 4,
    .scoring = PUNA_SCORE_SIGMOID,
    .own_size = sizeof(llama4),
    .read = llama4_read,
    .layer = llama4_layer,
    .model_types = {"llama4_text", "llama4"},
    .configure = llama4_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
