from model.variants import EXPERTS, FULL, Variant, decoder

HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1}


def with_older_names(config, weights):
    del config["layer_types"]
    return config | {
        "full_attn_idxs": [1],
        "block_ff_dim": config["intermediate_size"],
        "intermediate_size": 1,
    }, weights


VARIANTS = {
    "lfm2": Variant(
        decoder("lfm2", layer_types=["conv", FULL], block_multiple_of=64, block_ffn_dim_multiplier=1.2, **HEADS)
        | {"rms_norm_eps": None, "norm_eps": 0.1},
        {"eps": {"norm_eps": 1e-5}, "theta": {"rope_theta": 100.0}},
        forms={"older": with_older_names},
    ),
    "lfm2-biased": Variant(
        decoder("lfm2", layer_types=[FULL, "conv"], block_auto_adjust_ff_dim=False, conv_bias=True, conv_L_cache=4),
        in_llama_cpp=False,
    ),
    "lfm2moe": Variant(
        decoder("lfm2_moe", layer_types=[FULL, "conv"], num_dense_layers=1, **HEADS) | EXPERTS,
        {"scale": {"routed_scaling_factor": 2.0}, "second-expert": {"num_experts_per_tok": 1}},
    ),
}
