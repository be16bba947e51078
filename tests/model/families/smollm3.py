from model.variants import Variant, decoder

VARIANTS = {
    "smollm3": Variant(
        decoder(
            "smollm3", num_hidden_layers=4, intermediate_size=64, no_rope_layers=[1, 1, 1, 0], tie_word_embeddings=False
        )
        | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        {"layer-without-rope": {"no_rope_layers": [1, 1, 1, 1]}},
    ),
}
