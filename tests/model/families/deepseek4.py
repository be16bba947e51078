import numpy as np
from model.variants import YARN, Variant, decoder, scaled

SIZES = {"num_key_value_heads": 1, "q_lora_rank": 64, "qk_rope_head_dim": 32, "o_groups": 2, "o_lora_rank": 32}
SIZES |= {"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "swiglu_limit": 1.0}
SIZES |= {"index_n_heads": 8, "index_head_dim": 64, "index_topk": 2, "sliding_window": 6, "compress_rope_theta": 50.0}
POOLED = "heavily_compressed_attention"
STRETCHED = {key: value for key, value in YARN.items() if key != "rope_theta"}


def deepseek4(ratios, hashed, **settings):
    config = decoder("deepseek_v4", compress_ratios=ratios, num_hash_layers=hashed, **SIZES) | settings
    del config["intermediate_size"]
    return config


def distinct_experts(values):
    first = np.arange(len(values)) % 6
    return np.stack([first, (first + 1 + (values[:, 0] > 0)) % 6], axis=1)


FILLS = {
    "tid2eid": distinct_experts,
    "hc_.*scale": (4, 0.5),
    "hc_.*base": (0, 1),
    r"\.ape": (0, 1),
    "attn_sink": (1, 1),
}

VARIANTS = {
    "deepseek4": Variant(
        deepseek4([0, 128, 4], 3, num_hidden_layers=3, rope_scaling=STRETCHED),
        {
            "window": {"sliding_window": 64},
            "limit": {"swiglu_limit": 100.0},
            "sinkhorn": {"hc_sinkhorn_iters": 1},
            "scale": {"routed_scaling_factor": 0.5},
            "indexer": {"index_topk": 64},
            "base": {"compress_rope_theta": 10000.0},
            "yarn": scaled("rope_scaling", STRETCHED, factor=1.0),
        },
        fills=FILLS,
    ),
    # The published long stride is longer than the prompt.
    "deepseek4-pooled": Variant(
        deepseek4([128], 0, num_hidden_layers=1, layer_types=[POOLED], compress_rates={POOLED: 8}),
        {"base": {"compress_rope_theta": 10000.0}},
        fills=FILLS,
        in_llama_cpp=False,
    ),
}
