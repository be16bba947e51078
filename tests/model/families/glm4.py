import numpy as np
from model.variants import Variant, decoder, ramp

GROUPED = {"n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "n_group": 3, "topk_group": 1}


def with_prediction_layer(config, weights):
    extra = {f"model.layers.2.{name}.weight": np.ones(4, np.float32) for name in ("eh_proj", "embed_tokens")}
    return config | {"num_nextn_predict_layers": 1}, weights | extra


VARIANTS = {
    "glm4": Variant(decoder("glm4", pad_token_id=0), {"partial": {"partial_rotary_factor": 1.0}}),
    "glm4moe": Variant(
        decoder(
            "glm4_moe", attention_bias=True, use_qk_norm=True, routed_scaling_factor=2.5, n_shared_experts=2, **GROUPED
        ),
        {
            "partial": {"partial_rotary_factor": 1.0},
            "groups": {"n_group": 1, "topk_group": 1},
            "scale": {"routed_scaling_factor": 1.0},
            "normalise": {"norm_topk_prob": False},
            "sigmoid": {"scoring_func": "softmax"},
        },
        fills={"correction_bias": lambda values: ramp(values).reshape(4, 3).T.ravel()},  # each group spans the ramp
        forms={"prediction-layer": with_prediction_layer},
    ),
}
