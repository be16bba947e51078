from model.variants import YARN, Variant, decoder, scaled


def latent(model_type, **settings):
    sizes = {"kv_lora_rank": 64, "q_lora_rank": 96, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 48}
    config = decoder(model_type, num_key_value_heads=4, **sizes) | settings
    del config["head_dim"]
    return config


EXPERTS = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "first_k_dense_replace": 1}
GROUPS = {"n_group": 4, "topk_group": 2}
SHARPENED = YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}
WHOLLY_SHARPENED = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
# With few tokens picked, the last one can win by a clear margin.
INDEXER = {"index_n_heads": 8, "index_head_dim": 64, "index_topk": 3}
LONGROPE = {"rope_type": "longrope", "rope_theta": 10000.0, "original_max_position_embeddings": 256}
LONGROPE |= {"short_factor": [1.0 + i for i in range(16)], "long_factor": [1.0 + i for i in range(16)]}

VARIANTS = {
    "deepseek2-lite": Variant(
        latent("deepseek_v2", q_lora_rank=None, rope_parameters=SHARPENED, routed_scaling_factor=2.0, **EXPERTS),
        {
            "sharpness": scaled("rope_parameters", SHARPENED, mscale=0.01, mscale_all_dim=0.01),
            "scale": {"routed_scaling_factor": 1.0},
        },
    ),
    "deepseek2-groups": Variant(
        latent(
            "deepseek_v2",
            topk_method="group_limited_greedy",
            routed_scaling_factor=8.0,
            n_group=2,
            topk_group=1,
            **EXPERTS,
        ),
        {"groups": {"topk_method": "greedy"}},
        in_llama_cpp=False,
    ),
    "deepseek3": Variant(
        latent("deepseek_v3", rope_parameters=WHOLLY_SHARPENED, **EXPERTS, **GROUPS),
        {
            "groups": {"topk_group": 4},
            "normalise": {"norm_topk_prob": False},
            "scale": {"routed_scaling_factor": 1.0},
            "sigmoid": {"scoring_func": "softmax"},
            "sharpness": scaled("rope_parameters", WHOLLY_SHARPENED, mscale=0.01, mscale_all_dim=0.01),
        },
    ),
    "glm-4.7-flash": Variant(latent("glm4_moe_lite", **EXPERTS), {"scale": {"routed_scaling_factor": 1.0}}),
    "deepseek32": Variant(
        latent("deepseek_v32", **EXPERTS, **GROUPS, **INDEXER, num_hidden_layers=1), {"indexer": {"index_topk": 128}}
    ),
    "glm-dsa": Variant(
        latent("glm_moe_dsa", indexer_types=["full", "shared"], **EXPERTS | {"first_k_dense_replace": 2}, **INDEXER),
        {"indexer": {"index_topk": 128}},
    ),
    "minicpm3": Variant(
        latent("minicpm3", rope_parameters=LONGROPE),
        {
            "embedding": {"scale_emb": 1.0},
            "depth": {"scale_depth": 0.5},
            "logits": {"dim_model_base": 128},
            "longrope": scaled("rope_parameters", LONGROPE, short_factor=[1.0] * 16),
        },
        fills={"embed_tokens": (0, 0.05)},
    ),
}
