from model.variants import SLIDING, YARN, Variant, decoder, scaled

BASE = decoder("gpt_oss", intermediate_size=64, num_local_experts=6, num_experts_per_tok=2, sliding_window=5)
SMOOTH = YARN | {"truncate": False, "rope_theta": 1e12, "beta_slow": 2.0}
# The experts' matrices are stored transposed, and large enough to reach the clamp.
FILLS = {"sinks": (2, 1.5), "gate_up_proj$": (0, 0.4), "down_proj$": (0, 0.012), "router.weight": (0, 0.1)}

VARIANTS = {
    "gpt-oss": Variant(
        BASE | {"rope_parameters": YARN},
        {
            "window": {"sliding_window": 6},
            "full-layer": {"layer_types": [SLIDING, SLIDING]},
            "clamp": {"swiglu_limit": 100.0},
            "second-expert": {"num_experts_per_tok": 1},
        },
        fills=FILLS,
        inert="k_proj.bias",
    ),
    "gpt-oss-smooth-yarn": Variant(
        BASE | {"rope_parameters": SMOOTH},
        {"truncate": scaled("rope_parameters", SMOOTH, truncate=True)},
        in_llama_cpp=False,
        fills=FILLS,
    ),
}
