"""gpt-oss. The mix MXFP4 is as published: the experts in that type, and the other matrices in Q8_0."""

from synth_families import Model, Shapes
from synth_model import Shape, Tensor, tensors

KEYS: dict[str, object] = {
    "attention.sliding_window": 128,
    "rope.freq_base": 150000.0,
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 32.0,
    "rope.scaling.original_context_length": 4096,
}


def describe(s: Shape, mix: str) -> Model:
    table: list[Tensor] = []
    for name, dims, kind in tensors(s, mix):
        is_rest = mix == "MXFP4" and kind != "F32" and "_exps" not in name
        table.append((name.replace("ffn_norm", "post_attention_norm"), dims, "Q8_0" if is_rest else kind))
        if name.startswith("blk.") and len(dims) > 1:
            table.append((name.replace(".weight", ".bias"), dims[1:], "F32"))
    table += [(f"blk.{i}.attn_sinks.weight", (s.heads,), "F32") for i in range(s.layers)]
    return Model(KEYS, table)


SHAPES: Shapes = {
    "gpt-oss-20b": (Shape("gpt-oss", 24, 2880, 64, 8, 64, 2880, 201088, False, 32, 4), describe),
    "gpt-oss-120b": (Shape("gpt-oss", 36, 2880, 64, 8, 64, 2880, 201088, False, 128, 4), describe),
}
