#!/usr/bin/env python3
"""Write a random LoRA adapter, in F16, for every matrix in the layers of a synthetic model."""

import argparse

import numpy as np
import synth_model


def write(path: str, name: str, rank: int, seed: int, strength: float) -> None:
    shape, rng = synth_model.SHAPES[name], np.random.default_rng(seed)
    table: list[synth_model.Tensor] = []
    for target, dims, _ in synth_model.tensors(shape, "F16"):
        if target.startswith("blk.") and len(dims) > 1:
            table.append((f"{target}.lora_a", (dims[0], rank, *dims[2:]), "F16"))
            table.append((f"{target}.lora_b", (rank, *dims[1:]), "F16"))

    def fill(tensor: synth_model.Tensor) -> np.ndarray:
        dims = tensor[1]
        return rng.normal(0, (strength / dims[0]) ** 0.5, dims[::-1]).astype(np.float16)

    fields: dict[str, object] = {"general.architecture": shape.arch, "general.type": "adapter", "adapter.type": "lora"}
    synth_model.write_file(path, fields | {"adapter.lora.alpha": float(rank)}, table, fill)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=synth_model.SHAPES)
    parser.add_argument("rank", type=int)
    parser.add_argument("path")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--strength", type=float, default=0.3, help="the size of its outputs, relative to its inputs")
    args = parser.parse_args()
    write(args.path, args.shape, args.rank, args.seed, args.strength)
