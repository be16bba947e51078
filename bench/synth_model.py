#!/usr/bin/env python3
"""Write a GGUF model with a published model's shape and random weights.

Speed does not depend on what the weights say, so these files stand in for
models too large to download or to copy to a GPU machine. Needs numpy only.

    synth_model.py llama-8b Q4_K_M out.gguf [--seed N]
"""

from __future__ import annotations

import argparse
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocab: int
    tied: bool
    experts: int = 0
    experts_used: int = 0
    # Weak residual branches keep each token's identity through a deep stack, so that routers
    # spread over the experts. The tiny shapes use strong ones, so that every layer moves the logits.
    branch_gain: float = 0.01


SHAPES = {
    "tiny": Shape("llama", 2, 256, 4, 2, 64, 512, 1003, False, branch_gain=0.3),
    "tiny-moe": Shape("qwen3moe", 2, 256, 4, 2, 64, 256, 1003, False, 8, 2, branch_gain=0.3),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 16, 8, 128, 3072, 151936, True),
    "llama-1b": Shape("llama", 16, 2048, 32, 8, 64, 8192, 128256, True),
    "llama-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256, False),
    "moe-4b": Shape("qwen3moe", 6, 2048, 32, 4, 128, 768, 151936, False, 128, 8),
    "moe-30b": Shape("qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, False, 128, 8),
}


@dataclass(frozen=True)
class Block:
    type_id: int
    weights: int
    size: int
    # Standard deviation of a block of random bytes whose scale is 1.
    spread: float = 1.0
    # (byte offset, multiple of the scale) of each f16 field; the multiples centre the weights.
    scales: tuple[tuple[int, float], ...] = ()


BLOCKS = {
    "F32": Block(0, 1, 4),
    "F16": Block(1, 1, 2),
    "BF16": Block(30, 1, 2),
    "Q4_1": Block(3, 32, 20, 4.6, ((0, 1), (2, -7.5))),
    "Q5_1": Block(7, 32, 24, 9.2, ((0, 1), (2, -15.5))),
    "Q4_0": Block(2, 32, 18, 4.6, ((0, 1),)),
    "Q5_0": Block(6, 32, 22, 9.2, ((0, 1),)),
    "Q8_0": Block(8, 32, 34, 74, ((0, 1),)),
    "Q2_K": Block(10, 256, 84, 14, ((80, 1), (82, 1.5))),
    "Q3_K": Block(11, 256, 110, 43, ((108, 1),)),
    "Q4_K": Block(12, 256, 144, 260, ((0, 1), (2, 7.5))),
    "Q5_K": Block(13, 256, 176, 527, ((0, 1), (2, 15.5))),
    "Q6_K": Block(14, 256, 210, 1370, ((208, 1),)),
    "IQ2_XXS": Block(16, 256, 66, 53, ((0, 1),)),
    "IQ3_XXS": Block(18, 256, 98, 142, ((0, 1),)),
    "IQ1_S": Block(19, 256, 50, 7.2, ((0, 1),)),
    "IQ4_NL": Block(20, 32, 18, 67, ((0, 1),)),
    "IQ4_XS": Block(23, 256, 136, 1243, ((0, 1),)),
    "IQ2_XS": Block(17, 256, 74, 56, ((0, 1),)),
    "IQ2_S": Block(22, 256, 82, 56, ((0, 1),)),
    "IQ3_S": Block(21, 256, 110, 142, ((0, 1),)),
    "IQ1_M": Block(29, 256, 56, 7.2),
    "TQ1_0": Block(34, 256, 54, 0.82, ((52, 1),)),
    "TQ2_0": Block(35, 256, 66, 0.71, ((64, 1),)),
    "MXFP4": Block(39, 32, 17, 5.9),
    "NVFP4": Block(40, 64, 36, 5.9),
    "Q1_0": Block(41, 128, 18, 1.0, ((0, 1),)),
    "Q2_0": Block(42, 64, 18, 0.71, ((0, 1),)),
}
FILE_TYPES = {"F16": 1, "Q4_0": 2, "Q8_0": 7, "Q5_0": 8, "Q4_K_M": 15}
FILE_TYPES |= {"Q2_K": 10, "Q3_K": 11, "Q5_K": 16, "Q6_K": 18}
FILE_TYPES |= {"IQ2_XXS": 19, "IQ3_XXS": 23, "IQ1_S": 24, "IQ4_NL": 25, "IQ4_XS": 30}
FILE_TYPES |= {"BF16": 32, "Q4_1": 3, "Q5_1": 9, "Q4_K": 14, "IQ2_XS": 20, "IQ2_S": 28, "IQ3_S": 26, "IQ1_M": 31}
FILE_TYPES |= {"TQ1_0": 36, "TQ2_0": 37, "MXFP4": 38, "NVFP4": 39, "Q1_0": 40, "Q2_0": 41}
ALIGNMENT = 32

Tensor = tuple[str, tuple[int, ...], str]


def tensors(s: Shape, mix: str) -> Iterator[Tensor]:
    """Yield name, dimensions (fastest first) and block type. Q4_K_M is mixed as published."""
    base = "Q4_K" if mix == "Q4_K_M" else mix
    head = mix if mix in ("F16", "BF16", "Q8_0") else "Q6_K"
    yield "token_embd.weight", (s.width, s.vocab), head if s.tied else base
    yield "output_norm.weight", (s.width,), "F32"
    if not s.tied:
        yield "output.weight", (s.width, s.vocab), head
    q, kv = s.heads * s.head_size, s.kv_heads * s.head_size
    for i in range(s.layers):
        eighth = s.layers // 8
        sensitive = i < eighth or i >= 7 * s.layers // 8 or (i - eighth) % 3 == 2
        wide = "Q6_K" if mix == "Q4_K_M" and sensitive else base
        layer: list[Tensor] = [
            ("attn_norm", (s.width,), "F32"),
            ("attn_q", (s.width, q), base),
            ("attn_k", (s.width, kv), base),
            ("attn_v", (s.width, kv), wide),
            ("attn_output", (q, s.width), base),
            ("ffn_norm", (s.width,), "F32"),
        ]
        if s.arch.startswith("qwen3"):
            layer += [(f"attn_{x}_norm", (s.head_size,), "F32") for x in "qk"]
        suffix, stack = ("_exps", (s.experts,)) if s.experts else ("", ())
        if s.experts:
            layer.append(("ffn_gate_inp", (s.width, s.experts), "F32"))
        layer += [
            (f"ffn_gate{suffix}", (s.width, s.ffn, *stack), base),
            (f"ffn_up{suffix}", (s.width, s.ffn, *stack), base),
            (f"ffn_down{suffix}", (s.ffn, s.width, *stack), wide),
        ]
        yield from ((f"blk.{i}.{name}.weight", dims, kind) for name, dims, kind in layer)


def finish_blocks(data: np.ndarray, kind: str, scale: np.ndarray) -> None:
    """Store the scales that are not F16 fields, and make the weights of ternary models ternary."""
    if kind == "MXFP4":
        data[:, 0] = 128 + np.rint(np.log2(abs(scale)))
    elif kind == "NVFP4":
        sizes = [(bits if bits < 8 else (8 + bits % 8) << (bits // 8 - 1)) / 1024 for bits in range(1, 126)]
        data[:, :4] = 1 + np.searchsorted(sizes, abs(scale))[:, None]
    elif kind == "IQ1_M":
        half = scale.astype(np.float16).view(np.uint16)
        for i in range(4):
            data[:, 49 + 2 * i] = data[:, 49 + 2 * i] & 15 | (half >> 4 * i & 15) << 4
    elif kind in ("TQ2_0", "Q2_0"):
        pairs = data[:, :64] if kind == "TQ2_0" else data[:, 2:]
        pairs &= ~((pairs & 0x55) << 1)


def weights(rng: np.random.Generator, tensor: Tensor, branch_gain: float) -> np.ndarray:
    name, dims, kind = tensor
    count, block = int(np.prod(dims)), BLOCKS[kind]
    if len(dims) == 1:
        return rng.uniform(0.8, 1.2, count).astype(np.float32)
    residual = "attn_output" in name or "ffn_down" in name
    deviation = (branch_gain if residual else 1.0) * dims[0] ** -0.5
    if block.weights == 1:
        values: np.ndarray = rng.standard_normal(count, np.float32) * deviation
        if kind == "BF16":
            return (values.view(np.uint32) >> 16).astype(np.uint16)
        return values.astype(np.float32 if kind == "F32" else np.float16)
    blocks = count // block.weights
    raw = rng.bit_generator.random_raw(-(-blocks * block.size // 8))
    data = raw.view(np.uint8)[: blocks * block.size].reshape(blocks, block.size)
    scale = rng.uniform(0.7, 1.3, blocks) * rng.choice((-1, 1), blocks) * deviation / block.spread
    for offset, multiple in block.scales:
        field = (scale * multiple).astype(np.float16)
        data[:, offset : offset + 2] = field.view(np.uint8).reshape(blocks, 2)
    finish_blocks(data, kind, scale)
    return data


def string(text: str) -> bytes:
    raw = text.encode()
    return struct.pack("<Q", len(raw)) + raw


def value(item: object) -> tuple[int, bytes]:
    """Return the GGUF type id and encoding of a metadata value."""
    if isinstance(item, str):
        return 8, string(item)
    if isinstance(item, float):
        return 6, struct.pack("<f", item)
    if isinstance(item, int):
        return 4, struct.pack("<I", item)
    assert isinstance(item, list)
    kind = 5 if isinstance(item[0], int) else value(item[0])[0]
    return 9, struct.pack("<IQ", kind, len(item)) + b"".join(value(x)[1] for x in item)


def metadata(name: str, s: Shape, mix: str) -> dict[str, object]:
    pieces = ["<unk>", "<s>", "</s>"] + [f"<0x{b:02X}>" for b in range(256)]
    filler = s.vocab - len(pieces)
    sizes: dict[str, object] = {
        "context_length": 32768,
        "block_count": s.layers,
        "embedding_length": s.width,
        "feed_forward_length": s.ffn,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": s.head_size,
        "attention.value_length": s.head_size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": s.head_size,
        "rope.freq_base": 500000.0,
    }
    if s.experts:
        sizes["expert_count"] = s.experts
        sizes["expert_used_count"] = s.experts_used
        sizes["expert_feed_forward_length"] = s.ffn
    return {
        "general.architecture": s.arch,
        "general.name": f"{name} (random weights)",
        "general.file_type": FILE_TYPES[mix],
        "general.quantization_version": 2,
        **{f"{s.arch}.{key}": item for key, item in sizes.items()},
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": pieces + [f"\u2581w{i}" for i in range(filler)],
        "tokenizer.ggml.scores": [0.0] * s.vocab,
        "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * filler,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": (
            "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
            "{% if add_generation_prompt %}[assistant]{% endif %}"
        ),
    }


def write_file(path: str, fields: dict[str, object], table: list[Tensor], fill: Callable[[Tensor], np.ndarray]) -> None:
    header = bytearray(b"GGUF" + struct.pack("<IQQ", 3, len(table), len(fields)))
    for key, item in fields.items():
        type_id, encoded = value(item)
        header += string(key) + struct.pack("<I", type_id) + encoded
    offset = 0
    for tensor_name, dims, kind in table:
        block = BLOCKS[kind]
        header += string(tensor_name)
        header += struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, block.type_id, offset)
        offset += int(np.prod(dims)) // block.weights * block.size
        offset += -offset % ALIGNMENT
    with open(path, "wb") as out:
        out.write(header)
        for tensor in table:
            out.write(bytes(-out.tell() % ALIGNMENT))
            out.write(fill(tensor).data)
        out.write(bytes(-out.tell() % ALIGNMENT))


def write(path: str, name: str, mix: str, seed: int) -> None:
    shape, rng = SHAPES[name], np.random.default_rng(seed)
    table = list(tensors(shape, mix))
    write_file(path, metadata(name, shape, mix), table, lambda tensor: weights(rng, tensor, shape.branch_gain))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=FILE_TYPES)
    parser.add_argument("path")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write(args.path, args.shape, args.mix, args.seed)
