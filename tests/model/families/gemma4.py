import numpy as np
from model.variants import FULL, SLIDING, VOCAB, Variant, decoder, nested

# Scores are not scaled, so the heads' gains are small.
FILLS = {"embed_tokens.*weight": (0, 0.1), "[qk]_norm": (0.35, 0.15), "layer_scalar": (0.6, 0.05)}
ROPE = {
    SLIDING: {"rope_type": "default", "rope_theta": 100.0},
    FULL: {"rope_type": "proportional", "rope_theta": 200.0, "partial_rotary_factor": 0.25},
}


def gemma4(**settings):
    shared = {"global_head_dim": 128, "sliding_window": 5, "rope_parameters": ROPE, "final_logit_softcapping": 3.0}
    return decoder("gemma4_text", intermediate_size=96, use_bidirectional_attention="vision", **shared) | settings


def with_unused_keys(config, weights):
    unused = ("k_proj", "v_proj", "k_norm")
    return config, weights | {f"model.layers.3.self_attn.{name}.weight": np.ones(4, np.float32) for name in unused}


def with_settings_by_layer(config, weights):
    own = {"head_dim": config.pop("global_head_dim"), "num_key_value_heads": config.pop("num_global_key_value_heads")}
    return config | {"per_layer_config": {"1": own}}, weights


VARIANTS = {
    "gemma4-per-layer-shared-kv": Variant(
        gemma4(num_hidden_layers=4, layer_types=[SLIDING, FULL] * 2, num_kv_shared_layers=2, use_double_wide_mlp=True)
        | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCAB},
        {
            "window": {"sliding_window": 6},
            "logit-cap": {"final_logit_softcapping": None},
            "local-base": {"rope_parameters": ROPE | {SLIDING: {"rope_theta": 10000.0}}},
            "still-pairs": {"rope_parameters": ROPE | {FULL: ROPE[FULL] | {"partial_rotary_factor": 1.0}}},
        },
        fills=FILLS,
        forms={"unused-keys": with_unused_keys, "with-vision": nested("gemma4", "model.language_model.")},
    ),
    "gemma4-experts-keys-as-values": Variant(
        gemma4(
            layer_types=[SLIDING, FULL],
            hidden_size_per_layer_input=0,
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
        )
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 64},
        {"second-expert": {"top_k_experts": 1}},
        fills=FILLS | {"router.proj": (0, 1)},
        forms={"settings-by-layer": with_settings_by_layer},
    ),
}
