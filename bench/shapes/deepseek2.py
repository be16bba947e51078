"""Latent attention, one dense layer, then experts of which some are shared."""

from dataclasses import dataclass
from functools import partial

from synth_families import Model, Shapes
from synth_model import Shape, Tensor, tensors

RANK, ROTATED = 512, 64


@dataclass(frozen=True)
class Latent:
    query_rank: int
    value: int
    dense_ffn: int
    shared_experts: int


def latent_attention(own: Latent, s: Shape, kind: str) -> list[Tensor]:
    return [
        ("attn_kv_a_mqa", (s.width, RANK + ROTATED), kind),
        ("attn_kv_a_norm", (RANK,), "F32"),
        ("attn_k_b", (s.head_size - ROTATED, RANK, s.heads), kind),
        ("attn_v_b", (RANK, own.value, s.heads), kind),
        ("attn_output", (s.heads * own.value, s.width), kind),
    ]


def in_place_of(own: Latent, s: Shape, layer: int, tensor: Tensor) -> list[Tensor]:
    """What a layer has instead of a tensor of a plain model with experts."""
    stem, dims, kind = tensor
    if stem == "attn_q" and (rank := own.query_rank):
        return [
            ("attn_q_a", (s.width, rank), kind),
            ("attn_q_a_norm", (rank,), "F32"),
            ("attn_q_b", (rank, dims[1]), kind),
        ]
    if stem == "attn_k":
        return latent_attention(own, s, kind)
    if stem in ("attn_v", "attn_output") or (stem, layer) == ("ffn_gate_inp", 0):
        return []
    if not stem.endswith("_exps"):
        return [tensor]
    inner = own.shared_experts * s.ffn if layer else own.dense_ffn
    unrouted = (inner, s.width) if "down" in stem else (s.width, inner)
    return [
        (stem.replace("_exps", "_shexp" if layer else ""), unrouted, kind),
        *([(stem, dims, kind)] if layer else []),
    ]


def describe(own: Latent, s: Shape, mix: str) -> Model:
    table: list[Tensor] = []
    for name, dims, kind in tensors(s, mix):
        if not name.startswith("blk."):
            table.append((name, dims, kind))
            continue
        _, layer, stem, _ = name.split(".")
        table += [
            (f"blk.{layer}.{new[0]}.weight", new[1], new[2])
            for new in in_place_of(own, s, int(layer), (stem, dims, kind))
        ]
    keys: dict[str, object] = {
        "feed_forward_length": own.dense_ffn,
        "leading_dense_block_count": 1,
        "expert_shared_count": own.shared_experts,
        "attention.q_lora_rank": own.query_rank,
        "expert_weights_scale": 1.0,
        "attention.kv_lora_rank": RANK,
        "attention.key_length": RANK + ROTATED,
        "attention.value_length": RANK,
        "attention.key_length_mla": s.head_size,
        "attention.value_length_mla": own.value,
        "rope.dimension_count": ROTATED,
    }
    return Model(keys, table)


SHAPES: Shapes = {
    "deepseek2-lite": (
        Shape("deepseek2", 27, 2048, 16, 1, 192, 1408, 102400, False, 64, 6),
        partial(describe, Latent(0, 128, 10944, 2)),
    ),
    "glm-4.7-flash": (
        Shape("deepseek2", 47, 2048, 20, 1, 256, 1536, 154880, False, 64, 4),
        partial(describe, Latent(768, 256, 10240, 1)),
    ),
}
