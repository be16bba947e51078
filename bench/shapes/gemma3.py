"""Gemma 3. Six layers hold one of each kind in the published proportion."""

from synth_families import Model, Shapes
from synth_model import Shape, tensors


def describe(s: Shape, mix: str) -> Model:
    norms = {
        "attn_q_norm": s.head_size,
        "attn_k_norm": s.head_size,
        "post_attention_norm": s.width,
        "post_ffw_norm": s.width,
    }
    table = list(tensors(s, mix))
    table += [(f"blk.{i}.{name}.weight", (size,), "F32") for i in range(s.layers) for name, size in norms.items()]
    keys = {
        "attention.sliding_window": 1024,
        "rope.freq_base": 1e6,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
    }
    return Model(keys, table)


SHAPES: Shapes = {
    "gemma3-4b": (Shape("gemma3", 34, 2560, 8, 4, 256, 10240, 262144, True), describe),
    "gemma3-12b": (Shape("gemma3", 48, 3840, 16, 8, 256, 15360, 262144, True), describe),
    "gemma3-27b": (Shape("gemma3", 62, 5376, 32, 16, 128, 21504, 262144, True), describe),
}
