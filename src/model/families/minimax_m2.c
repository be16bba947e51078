/* MiniMax-M2: norms across all the heads of Q and of K, partial rotation, and experts chosen by a biased sigmoid. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

static puna_value minimax_m2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    return puna_experts_or_ffn(s, puna_width_normed_attention(s, x, &attention), "ffn_norm");
}

static void minimax_m2_configure(puna_config c) {
    puna_decoder_defaults defaults = {.context = 196608, .head_dim = 128, .rope = {.base = 5e6}};
    const int head_dim = puna_config_int(c, "head_dim", defaults.head_dim, 1, PUNA_MAX_HEAD_SIZE);
    defaults.rope.partial = (double)puna_config_int(c, "rotary_dim", head_dim, 1, head_dim) / head_dim;
    puna_config_decoder(c, &defaults);
    puna_config_experts(c);
    puna_set_int(c.b, "expert_gating_func", PUNA_GATING_SIGMOID);
}

const puna_family puna_family_minimax_m2 = {
    .arch = "minimax-m2",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .normalizes_experts = true,
    .scoring = PUNA_SCORE_SIGMOID,
    .layer = minimax_m2_layer,
    .model_types = {"minimax_m2"},
    .configure = minimax_m2_configure,
    .recipes = {puna_expert_recipes, puna_decoder_recipes},
};
