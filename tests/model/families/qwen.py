from model.variants import EXPERTS, FULL, SLIDING, TUNED_YARN, YARN, Variant, decoder, scaled

VARIANTS = {
    "qwen2": Variant(decoder("qwen2", num_attention_heads=2, num_key_value_heads=1, sliding_window=5)),
    "qwen2-window": Variant(
        decoder("qwen2", use_sliding_window=True, sliding_window=12, max_window_layers=1),
        {"window": {"use_sliding_window": False}, "full-layer": {"max_window_layers": 0}},
        in_llama_cpp=False,
    ),
    "qwen2moe": Variant(
        decoder(
            "qwen2_moe", num_attention_heads=2, num_key_value_heads=1, shared_expert_intermediate_size=96, **EXPERTS
        ),
        {"raw-weights": {"norm_topk_prob": True}},
    ),
    "qwen2moe-dense-layer": Variant(
        decoder("qwen2_moe", mlp_only_layers=[0], shared_expert_intermediate_size=32, **EXPERTS), in_llama_cpp=False
    ),
    "qwen3": Variant(decoder("qwen3", head_dim=128, tie_word_embeddings=True)),
    "qwen3-yarn": Variant(
        decoder("qwen3", rope_parameters=YARN),
        {
            "ramp": scaled("rope_parameters", YARN, original_max_position_embeddings=1),
            "magnitude": scaled("rope_parameters", YARN, attention_factor=1.0),
        },
    ),
    "qwen3-tuned-yarn-layer-types": Variant(
        decoder("qwen3", rope_parameters=TUNED_YARN, use_sliding_window=True, sliding_window=12)
        | {"layer_types": [SLIDING, FULL], "attention_bias": True},
        {
            "fast": scaled("rope_parameters", TUNED_YARN, beta_fast=None),
            "slow": scaled("rope_parameters", TUNED_YARN, beta_slow=None),
            "magnitude": scaled("rope_parameters", TUNED_YARN, attention_factor=None),
            "layer-types": {"layer_types": [FULL, SLIDING]},
        },
        in_llama_cpp=False,
    ),
    "qwen3moe": Variant(
        decoder("qwen3_moe", norm_topk_prob=True, **EXPERTS),
        {"normalise": {"norm_topk_prob": False}, "second-expert": {"num_experts_per_tok": 1}},
    ),
    "qwen3moe-unnormalised": Variant(
        decoder("qwen3_moe", **EXPERTS),
        {"raw-weights": {"norm_topk_prob": True}},
        in_llama_cpp=False,
    ),
}
