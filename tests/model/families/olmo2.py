from model.variants import YARN, Variant, decoder

SIZES = {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 64, "eos_token_id": 2}
ROPE = {"rope_theta": 500000.0, "rope_scaling": {name: YARN[name] for name in YARN if name != "rope_theta"}}

VARIANTS = {
    "olmo2": Variant(decoder("olmo2", **SIZES), {"theta": {"rope_theta": 100.0}}),
    "olmo3": Variant(
        decoder("olmo3", num_hidden_layers=4, sliding_window=5, **SIZES, **ROPE),
        {"window": {"sliding_window": 6}, "scaling": {"rope_scaling": None}},
    ),
}
