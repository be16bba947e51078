from model.variants import Variant, decoder

HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
SCALES = {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "attention_multiplier": 0.2, "logits_scaling": 2.0}
SWITCHES = {name: {name: 1.0} for name in SCALES}
FILLS = {"embed_tokens": (0, 0.1), "output_linear": (0, 0.25)}
EXPERTS = {"intermediate_size": 64, "num_local_experts": 6, "num_experts_per_tok": 2}
MINICPM = {"scale_emb": 3.0, "scale_depth": 0.6 * 2**0.5, "dim_model_base": 64}

VARIANTS = {
    "granite": Variant(decoder("granite", **HEADS, **SCALES), SWITCHES, fills=FILLS),
    "granitemoe": Variant(decoder("granitemoe", **HEADS, **SCALES, **EXPERTS), SWITCHES, fills=FILLS),
    "granitemoe-shared": Variant(
        decoder("granitemoeshared", shared_intermediate_size=96, **HEADS, **SCALES, **EXPERTS), fills=FILLS
    ),
    "minicpm": Variant(
        decoder("minicpm", **HEADS, **MINICPM),
        {"embedding": {"scale_emb": 1}, "depth": {"scale_depth": 2**0.5}, "logits": {"dim_model_base": 128}},
        fills=FILLS,
        twin=decoder("granite", **HEADS, **SCALES) | {"attention_multiplier": 64**-0.5},
    ),
}
