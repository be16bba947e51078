from model.variants import EOS, FULL, Variant, decoder

LATENT = {"kv_lora_rank": 64, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "v_head_dim": 32, "head_dim": 32}
SPARSE = {"num_local_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
DELTA = {"linear_head_dim": 32, "linear_num_heads": 4, "layer_types": ["linear_attention", FULL]}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": EOS}


def as_published(config, weights):
    nested = {"head_dim": config.pop("linear_head_dim"), "num_heads": config.pop("linear_num_heads")}
    del config["layer_types"]
    config |= {"linear_attn_config": nested | {"kda_layers": [1], "full_attn_layers": [2]}, "head_dim": 72}
    config |= {
        "num_experts": config.pop("num_local_experts"),
        "num_experts_per_token": config.pop("num_experts_per_tok"),
    }
    return config, {name.replace("0.block_sparse_moe", "0.mlp"): array for name, array in weights.items()}


VARIANTS = {
    "kimi-linear": Variant(
        decoder("kimi_linear", num_key_value_heads=4, **LATENT, **SPARSE, **DELTA, **TOKENS),
        {"scale": {"routed_scaling_factor": 1.0}, "normalise": {"moe_renormalize": False}},
        fills={"A_log": (-1.5, 1.2), "dt_bias": (-0.5, 1.5)},
        forms={"published": as_published},
    )
}
