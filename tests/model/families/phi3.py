from model.variants import Variant, decoder, scaled

BASE = decoder("phi3", num_attention_heads=2, num_key_value_heads=1, pad_token_id=0, eos_token_id=2)
BASE |= {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 32}
LONGROPE = {
    "type": "longrope",
    "long_factor": [1.0 + i for i in range(24)],
    "short_factor": [1 + i / 10 for i in range(24)],
}

VARIANTS = {
    "phi3-longrope": Variant(
        BASE | {"rope_scaling": LONGROPE},
        {
            "long-factors": scaled("rope_scaling", LONGROPE, long_factor=LONGROPE["short_factor"]),
            "magnitude": scaled("rope_scaling", LONGROPE, attention_factor=1.0),
        },
    ),
    "phi3-short-factors-window": Variant(
        BASE | {"rope_scaling": LONGROPE, "original_max_position_embeddings": 256, "sliding_window": 30},
        {
            "short-factors": scaled("rope_scaling", LONGROPE, short_factor=LONGROPE["long_factor"]),
            "window": {"sliding_window": None},
        },
        in_llama_cpp=False,
    ),
}
