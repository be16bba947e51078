from model.variants import SLIDING, Variant, decoder

VARIANTS = {
    "cohere2": Variant(
        decoder("cohere2", num_attention_heads=2, num_key_value_heads=1, num_hidden_layers=4, intermediate_size=64)
        | {"sliding_window": 5, "logit_scale": 0.25, "layer_norm_eps": 0.25, "rotary_pct": 1.0, "eos_token_id": 2},
        {
            "window": {"sliding_window": 6},
            "full-layer": {"layer_types": [SLIDING] * 4},
            "logit-scale": {"logit_scale": 1.0},
            "eps": {"layer_norm_eps": 1e-5},
        },
    ),
}
