import numpy as np
from model.variants import EXPERTS, FULL, Variant, decoder, scaled

LINEAR = "linear_attention"
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
ROPE = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.25}
AXES = ROPE | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
SPARSE = EXPERTS | {"shared_expert_intermediate_size": 96}
# Some heads forget within a few tokens, and some remember the whole prompt.
FILLS = {"A_log": (-1.5, 1.2), "dt_bias": (-0.5, 1.0)}


def as_published(config, weights):
    """Inside a model that also sees, and with a layer that predicts further tokens."""
    weights = {name.replace("model.", "model.language_model.", 1): array for name, array in weights.items()}
    weights |= {name: np.ones(4, np.float32) for name in ("model.visual.merger.norm.weight", "mtp.fc.weight")}
    return {"model_type": config["model_type"].removesuffix("_text"), "text_config": config}, weights


def before_rope_parameters(config, weights):
    del config["rope_parameters"], config["layer_types"]
    return config | {"rope_theta": 100, "partial_rotary_factor": 0.25, "full_attention_interval": 2}, weights


VARIANTS = {
    "qwen35": Variant(
        decoder("qwen3_5_text", rope_parameters=AXES, full_attention_interval=2, **DELTA),
        {
            "partial": scaled("rope_parameters", AXES, partial_rotary_factor=0.5),
            "theta": scaled("rope_parameters", AXES, rope_theta=1e6),
        },
        fills=FILLS,
        forms={"published": as_published},
    ),
    "qwen35-irregular": Variant(
        decoder("qwen3_5_text", layer_types=[FULL, LINEAR], tie_word_embeddings=True, linear_conv_kernel_dim=3)
        | {"linear_num_key_heads": 1, "linear_num_value_heads": 2},
        fills=FILLS,
    ),
    "qwen35moe": Variant(
        decoder("qwen3_5_moe_text", rope_parameters=AXES, layer_types=[LINEAR, FULL], **DELTA, **SPARSE),
        {"second-expert": {"num_experts_per_tok": 1}},
        fills=FILLS,
        forms={"published": as_published},
    ),
    "qwen3next": Variant(
        decoder("qwen3_next", rope_parameters=ROPE, layer_types=[LINEAR, FULL], **DELTA, **SPARSE),
        {"normalise": {"norm_topk_prob": False}},
        fills=FILLS,
        forms={"older": before_rope_parameters},
    ),
}
