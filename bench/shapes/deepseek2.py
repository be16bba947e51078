"""DeepSeek V2 Lite: latent attention, one dense layer, then experts of which two are shared."""

from synth_families import Model, Shapes
from synth_model import Shape, Tensor, tensors

RANK, ROTATED, VALUE, DENSE_FFN, SHARED_EXPERTS = 512, 64, 128, 10944, 2


def latent_attention(s: Shape, kind: str) -> list[Tensor]:
    return [
        ("attn_kv_a_mqa", (s.width, RANK + ROTATED), kind),
        ("attn_kv_a_norm", (RANK,), "F32"),
        ("attn_k_b", (s.head_size - ROTATED, RANK, s.heads), kind),
        ("attn_v_b", (RANK, VALUE, s.heads), kind),
        ("attn_output", (s.heads * VALUE, s.width), kind),
    ]


def in_place_of(s: Shape, layer: int, tensor: Tensor) -> list[Tensor]:
    """What a layer has instead of a tensor of a plain model with experts."""
    stem, dims, kind = tensor
    if stem == "attn_k":
        return latent_attention(s, kind)
    if stem in ("attn_v", "attn_output") or (stem, layer) == ("ffn_gate_inp", 0):
        return []
    if not stem.endswith("_exps"):
        return [tensor]
    inner = SHARED_EXPERTS * s.ffn if layer else DENSE_FFN
    unrouted = (inner, s.width) if "down" in stem else (s.width, inner)
    return [
        (stem.replace("_exps", "_shexp" if layer else ""), unrouted, kind),
        *([(stem, dims, kind)] if layer else []),
    ]


def describe(s: Shape, mix: str) -> Model:
    table: list[Tensor] = []
    for name, dims, kind in tensors(s, mix):
        if not name.startswith("blk."):
            table.append((name, dims, kind))
            continue
        _, layer, stem, _ = name.split(".")
        table += [
            (f"blk.{layer}.{new[0]}.weight", new[1], new[2]) for new in in_place_of(s, int(layer), (stem, dims, kind))
        ]
    keys: dict[str, object] = {
        "feed_forward_length": DENSE_FFN,
        "leading_dense_block_count": 1,
        "expert_shared_count": SHARED_EXPERTS,
        "attention.q_lora_rank": 0,
        "attention.kv_lora_rank": RANK,
        "attention.key_length": RANK + ROTATED,
        "attention.value_length": RANK,
        "attention.key_length_mla": s.head_size,
        "attention.value_length_mla": VALUE,
        "rope.dimension_count": ROTATED,
    }
    return Model(keys, table)


SHAPES: Shapes = {"deepseek2-lite": (Shape("deepseek2", 27, 2048, 16, 1, 192, 1408, 102400, False, 64, 6), describe)}
