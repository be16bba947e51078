from model.variants import LLAMA3, Variant, decoder, nested

BASE = decoder(
    "llama4_text", intermediate_size=64, intermediate_size_mlp=96, num_local_experts=4, interleave_moe_layer_step=2
)
FILLS = {"experts.gate_up_proj": (0, 0.15), "experts.down_proj": (0, 0.15)}

VARIANTS = {
    "llama4": Variant(
        BASE | {"num_hidden_layers": 4, "rope_scaling": LLAMA3, "no_rope_layers": []},
        {"head-norms": {"use_qk_norm": False}, "layer-without-rope": {"no_rope_layer_interval": 5}},
        fills=FILLS,
        forms={"with-vision": nested("llama4", "language_model.model.")},
    ),
    "llama4-short-chunks": Variant(
        BASE
        | {
            "no_rope_layer_interval": 2,
            "attention_chunk_size": 16,
            "floor_scale": 10,
            "attn_scale": 0.5,
            "use_qk_norm": False,
        },
        {
            "chunks": {"attention_chunk_size": None},
            "growth": {"attn_temperature_tuning": False},
            "span": {"floor_scale": 20},
        },
        in_llama_cpp=False,
        fills=FILLS,
    ),
}
