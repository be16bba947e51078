from model.variants import LLAMA3, YARN, Variant, decoder, scaled

VARIANTS = {
    "llama": Variant(
        decoder("llama", rope_theta=500.0, rms_norm_eps=0.25),
        {"theta": {"rope_theta": 10000.0}, "eps": {"rms_norm_eps": 1e-6}},
    ),
    "llama-tied-biased": Variant(decoder("llama", tie_word_embeddings=True, attention_bias=True, mlp_bias=True)),
    "llama-odd-sizes": Variant(
        decoder(
            "llama", hidden_size=90, intermediate_size=77, num_attention_heads=5, num_key_value_heads=1, head_dim=18
        ),
    ),
    "llama-linear": Variant(
        decoder("llama", rope_scaling={"type": "linear", "factor": 4.0}), {"scaling": {"rope_scaling": None}}
    ),
    "llama3": Variant(
        decoder("llama", rope_scaling=LLAMA3),
        {
            "scaling": {"rope_scaling": None},
            "low": scaled("rope_scaling", LLAMA3, low_freq_factor=0.01),
            "high": scaled("rope_scaling", LLAMA3, high_freq_factor=1.01),
        },
    ),
    "llama-yarn": Variant(
        decoder("llama", rope_parameters=YARN | {"mscale": 3.0, "mscale_all_dim": 0.5}),
        {"mscale": {"rope_parameters": YARN}},
    ),
    "mixtral": Variant(
        decoder("mixtral", num_local_experts=6, num_experts_per_tok=2, intermediate_size=64),
        {"second-expert": {"num_experts_per_tok": 1}, "theta": {"rope_theta": 100.0}},
    ),
    "mistral": Variant(
        decoder("mistral", sliding_window=5),
        {"window": {"sliding_window": None}, "window-edge": {"sliding_window": 6}},
        in_llama_cpp=False,
    ),
}
