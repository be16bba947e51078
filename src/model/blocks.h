/* The parts that layers are made of. Each norms its input `x`, and returns x plus its result. */
#pragma once

#include "model/hparams.h"

/* The weights that give Q, K and V side by side: three, or one that is fused. */
puna_matmul_op puna_qkv(puna_scope s);

typedef struct {
    puna_norm norm;
    puna_matmul_op qkv;
    puna_norm q_norm, k_norm; /* on each head; optional */
    puna_rope_pairing rope;
    puna_linear out;
} puna_attention_args;

/* In the last layer, the result has only the batch's output rows. */
puna_value puna_attention(puna_builder *b, puna_value x, const puna_attention_args *args);

/* down(act(gate) * up), or down(act(up)) without a gate. */
typedef struct {
    puna_norm norm;
    puna_linear gate, up, down;
    puna_activation act;
} puna_ffn_args;

puna_value puna_ffn(puna_builder *b, puna_value x, const puna_ffn_args *args);

/* Llama's feed-forward block, under GGUF's usual names. */
puna_value puna_swiglu_ffn(puna_scope s, puna_value x);

typedef struct {
    puna_norm norm;
    const puna_tensor *router, *gate, *up, *down;
    bool normalize; /* the chosen experts' weights sum to one */
    puna_activation act;
} puna_experts_args;

puna_value puna_experts(puna_builder *b, puna_value x, const puna_experts_args *args);
