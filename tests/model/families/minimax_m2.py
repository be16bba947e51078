from model.variants import Variant, decoder

VARIANTS = {
    "minimax-m2": Variant(
        decoder("minimax_m2", intermediate_size=64, num_local_experts=6, num_experts_per_tok=2, rotary_dim=32)
        | {"scoring_func": "sigmoid", "bos_token_id": 1, "eos_token_id": 2},
        {"partial": {"rotary_dim": 64}, "second-expert": {"num_experts_per_tok": 1}},
    ),
}
