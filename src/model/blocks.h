/* The parts that layers are made of. */
#pragma once

#include "model/hparams.h"

/* ---- Single ops. A residual of zero is none, and PUNA_NO_NORM norms nothing. ---- */

#define PUNA_NO_NORM ((puna_norm){0})

static inline puna_matmul_op puna_one_part(puna_linear linear) {
    return (puna_matmul_op){.parts = {linear}, .n_parts = 1};
}

puna_value puna_embed(puna_builder *b, puna_embed_op embed);
puna_value puna_matmul(puna_builder *b, puna_value in, puna_norm norm, puna_matmul_op op, puna_value residual);
puna_value puna_project(puna_builder *b, puna_value in, puna_linear linear, puna_value residual);
puna_value puna_normed(puna_builder *b, puna_value in, puna_norm norm, puna_value residual);
puna_value puna_norm_columns(puna_builder *b, puna_value in, puna_norm norm, puna_norm_op columns);

typedef struct {
    puna_value in, second, residual;
    int width; /* zero: that of `in` */
    puna_elementwise_op op;
} puna_elementwise_args;

puna_value puna_elementwise(puna_builder *b, puna_elementwise_args args);
/* scale * in + residual, which takes no op if it is just `in`. */
puna_value puna_scaled(puna_builder *b, puna_value in, float scale, puna_value residual);

/* In the last layer, only the batch's output rows of the value; elsewhere the value. For the result of the op that
 * mixes tokens: whatever is later combined with it follows suit. */
puna_value puna_after_mixing(puna_builder *b, puna_value mixed);

/* Layers of the same shape share a group. The shape's count of layers is ignored. */
puna_cache_layer puna_add_cache_layer(puna_builder *b, puna_cache_group shape);

/* ---- Blocks. Each norms its input, and ends as a branch of the residual stream. ---- */

/* residual + hp->residual_scale * post_norm(out(in)) */
puna_value puna_end_branch(puna_builder *b, puna_value in, puna_linear out, puna_norm post_norm, puna_value residual);

typedef struct {
    puna_norm norm;
    puna_matmul_op qkv;
    puna_norm q_norm, k_norm; /* on each head; optional */
    bool norm_last;           /* they follow the rotation */
    bool no_rope;
    puna_query_growth growth;
    const float *sinks;
    bool is_causal;          /* even within an image that is whole */
    puna_cache_layer *cache; /* if not NULL, is told where the keys went */
    bool queries_only;       /* the keys are those that an earlier layer put in *cache */
    puna_linear out;
    puna_norm post_norm; /* optional */
} puna_attention_args;

/* The weights that give Q, K and V side by side: three, or one that is fused. */
puna_matmul_op puna_qkv(puna_scope s);
/* `norm`, with `qkv` and `out` under GGUF's usual names. */
puna_attention_args puna_attention_weights(puna_scope s, puna_norm norm);
/* The same after "attn_norm", with a norm on each query and key head. */
puna_attention_args puna_head_normed_attention_weights(puna_scope s);

/* The middle of the block: from Q, K and V side by side to the mixed heads. It includes puna_after_mixing. */
puna_value puna_attend(puna_builder *b, puna_value qkv, const puna_attention_args *args);
puna_value puna_attention(puna_builder *b, puna_value x, const puna_attention_args *args);
/* The block with "attn_q_norm" and "attn_k_norm" over all of their heads at once. */
puna_value puna_width_normed_attention(puna_scope s, puna_value x, const puna_attention_args *args);

/* down(act(gate) * up), or down(act(up)) without a gate. */
typedef struct {
    puna_norm norm;
    puna_linear gate, up, down;
    puna_activation act;
    puna_norm post_norm; /* optional */
} puna_ffn_args;

/* `norm` and SiLU, with "ffn_gate", "ffn_up" and "ffn_down" followed by `suffix`. */
puna_ffn_args puna_ffn_weights(puna_scope s, puna_norm norm, const char *suffix, int inner);
/* The same where "ffn_up" holds the gate's rows and then its own. */
puna_ffn_args puna_fused_ffn_weights(puna_scope s, puna_norm norm);

/* What `down` is applied to. */
puna_value puna_ffn_inner(puna_builder *b, puna_value in, const puna_ffn_args *args);
puna_value puna_ffn(puna_builder *b, puna_value x, const puna_ffn_args *args);
/* Llama's feed-forward block, after "ffn_norm". */
puna_value puna_swiglu_ffn(puna_scope s, puna_value x);

/* ---- After the layers ---- */

/* Sets the graph's results: the hidden state after `norm`, and unless the model embeds its logits, scaled and capped.
 */
void puna_logits(puna_scope s, puna_value x, puna_norm norm);
