"""Qwen3.5. Four layers hold three gated delta nets and one gated attention, in the published proportion."""

from synth_families import Model, Shapes
from synth_model import Shape, Tensor, tensors

INTERVAL, TAPS, KEY_HEADS, VALUE_HEADS, HEAD = 4, 4, 16, 32, 128
INNER = VALUE_HEADS * HEAD
FILTERED = 2 * KEY_HEADS * HEAD + INNER
KEYS: dict[str, object] = {
    "full_attention_interval": INTERVAL,
    "rope.dimension_count": 64,
    "rope.dimension_sections": [11, 11, 10, 0],
    "rope.freq_base": 1e7,
    "ssm.conv_kernel": TAPS,
    "ssm.inner_size": INNER,
    "ssm.time_step_rank": VALUE_HEADS,
    "ssm.group_count": KEY_HEADS,
    "ssm.state_size": HEAD,
}


def delta_net(s: Shape, base: str, wide: str) -> list[Tensor]:
    return [
        ("attn_qkv.weight", (s.width, FILTERED), wide),
        ("attn_gate.weight", (s.width, INNER), base),
        ("ssm_beta.weight", (s.width, VALUE_HEADS), base),
        ("ssm_alpha.weight", (s.width, VALUE_HEADS), base),
        ("ssm_conv1d.weight", (TAPS, FILTERED), "F32"),
        ("ssm_dt.bias", (VALUE_HEADS,), "F32"),
        ("ssm_a", (VALUE_HEADS,), "F32"),
        ("ssm_norm.weight", (HEAD,), "F32"),
        ("ssm_out.weight", (INNER, s.width), base),
    ]


def describe(s: Shape, mix: str) -> Model:
    plain = {name: (dims, kind) for name, dims, kind in tensors(s, mix)}
    for i in range(s.layers):
        block = f"blk.{i}."
        plain[f"{block}post_attention_norm.weight"] = plain.pop(f"{block}ffn_norm.weight")
        base, wide = (plain[f"{block}attn_{x}.weight"][1] for x in "qv")
        own: list[Tensor] = [("attn_q.weight", (s.width, 2 * s.heads * s.head_size), base)]
        if (i + 1) % INTERVAL:
            own = delta_net(s, base, wide)
            for part in ("q", "k", "v", "output", "q_norm", "k_norm"):
                del plain[f"{block}attn_{part}.weight"]
        if s.experts:
            own += [(f"ffn_{x}_shexp.weight", (s.width, s.ffn), base) for x in ("gate", "up")]
            own += [("ffn_down_shexp.weight", (s.ffn, s.width), wide), ("ffn_gate_inp_shexp.weight", (s.width,), "F32")]
        plain |= {block + name: (dims, kind) for name, dims, kind in own}
    # The norm before a delta net's last matrix makes it as weak a branch as the others.
    ranges = {"ssm_a": (-2.0, -0.01), "ssm_norm.weight": (0.8 * s.branch_gain, 1.2 * s.branch_gain)}
    return Model(KEYS, [(name, dims, kind) for name, (dims, kind) in plain.items()], ranges)


SHAPES: Shapes = {
    "qwen35-4b": (Shape("qwen35", 32, 2560, 16, 4, 256, 9216, 248320, True), describe),
    "qwen35-9b": (Shape("qwen35", 32, 4096, 16, 4, 256, 12288, 248320, False), describe),
    "qwen35-35b": (Shape("qwen35moe", 40, 2048, 16, 2, 256, 512, 248320, False, 256, 8), describe),
}
