/* A few of many experts in place of the feed-forward block: its weights, its ops and its config settings. */
#pragma once

#include "model/blocks.h"
#include "model/config.h"

typedef struct {
    puna_norm norm;
    puna_route_op route;
    puna_experts_op experts;
    puna_ffn_args shared;           /* used for every token, if it has an `up`; its norms are ignored */
    const puna_tensor *shared_gate; /* one row, whose sigmoid weighs the shared expert; may be NULL */
} puna_experts_args;

/* hp->route with the router, and with whichever of its bias and the selection bias are there. */
puna_route_op puna_route_weights(puna_scope s);
/* `norm`, the routing, and gated SiLU experts under GGUF's usual names, fused or not. Whatever else is there comes too:
 * biases, a shared expert of hp->n_shared_ff, and its gate. */
puna_experts_args puna_expert_weights(puna_scope s, puna_norm norm);

/* The two ops, for layers whose router and experts read different values. */
puna_value puna_route(puna_builder *b, puna_value in, puna_norm norm, const puna_route_op *route);
puna_value puna_run_experts(puna_builder *b, puna_value in, puna_norm norm, puna_value routes,
                            const puna_experts_op *experts, puna_value residual);

/* The whole block, as a branch of the residual stream. */
puna_value puna_experts(puna_builder *b, puna_value x, const puna_experts_args *args);
/* After the norm of that name: experts if the layer has a router, else Llama's feed-forward block. */
puna_value puna_experts_or_ffn(puna_scope s, puna_value x, const char *norm);

/* ---- Hugging Face folders ---- */

/* For "mlp" and "block_sparse_moe", with experts saved one by one, or stacked with their gate and up fused. */
extern const puna_recipe puna_expert_recipes[];

/* The counts of experts and their width, under any of their usual names. */
void puna_config_experts(puna_config c);

/* What transformers assumes for settings that are absent. */
typedef struct {
    puna_scoring scoring;
    bool normalize;
    double scale; /* zero: one */
    int groups, groups_used, shared_experts, dense_layers;
} puna_routing_defaults;

/* That, and DeepSeek's settings: "scoring_func", "norm_topk_prob", "routed_scaling_factor", "n_group", "topk_group",
 * "n_shared_experts" and "first_k_dense_replace". */
void puna_config_grouped_experts(puna_config c, const puna_routing_defaults *defaults);
