from model.variants import EOS, VOCAB, Variant

VARIANTS = {
    "gpt2": Variant(
        {"model_type": "gpt2", "n_embd": 128, "n_head": 2, "n_layer": 2, "n_positions": 96, "vocab_size": VOCAB}
        | {"layer_norm_epsilon": 0.5, "bos_token_id": 1, "eos_token_id": EOS},
        {"eps": {"layer_norm_epsilon": 1e-5}},
        fills={r"mlp.c_proj.weight": (0, 512**-0.5), r"c_\w+.weight": (0, 128**-0.5)},
    ),
}
