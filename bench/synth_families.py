#!/usr/bin/env python3
"""Write a GGUF model of any family, with a published model's shape and random weights. Needs numpy only.

    synth_families.py gemma3-4b Q4_K_M out.gguf [--layers N] [--seed N]

Each shapes/NAME.py adds a table of SHAPES: the sizes, and a function from them and a mix to a Model.
"""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import synth_model
from synth_model import BLOCKS, Shape, Tensor


@dataclass
class Model:
    keys: dict[str, object]  # beyond synth_model's, and without the architecture's prefix
    tensors: list[Tensor]
    # For the F32 tensors whose names end so: the range of their values.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)


Shapes = dict[str, tuple[Shape, Callable[[Shape, str], Model]]]


def all_shapes() -> Shapes:
    files = sorted((Path(__file__).parent / "shapes").glob("*.py"))
    return {
        name: entry for file in files for name, entry in importlib.import_module(f"shapes.{file.stem}").SHAPES.items()
    }


def fitted(tensor: Tensor) -> Tensor:
    """With the type that a quantiser falls back on where a block does not divide a row."""
    name, dims, kind = tensor
    return tensor if dims[0] % BLOCKS[kind].weights == 0 else (name, dims, "Q5_0" if kind == "Q4_K" else "Q8_0")


def write(
    path: str, name: str, mix: str, seed: int = 0, layers: int | None = None, cut_vocabulary: bool = False
) -> None:
    shape, describe = all_shapes()[name]
    if layers and cut_vocabulary:
        shape = replace(shape, vocab=shape.vocab * layers // shape.layers // 256 * 256)
    shape = replace(shape, layers=layers or shape.layers)
    model, rng = describe(shape, mix), np.random.default_rng(seed)
    fields = synth_model.metadata(name, shape, mix) | {f"{shape.arch}.{key}": item for key, item in model.keys.items()}
    # A large bias would outweigh the embeddings, and send every token to the same experts.
    ranges = model.ranges | {".bias": model.ranges.get(".bias", (-1e-4, 1e-4))}

    def fill(tensor: Tensor) -> np.ndarray:
        for ending, (low, high) in ranges.items():
            if tensor[0].endswith(ending):
                return rng.uniform(low, high, int(np.prod(tensor[1]))).astype(np.float32)
        return synth_model.weights(rng, tensor, shape.branch_gain)

    synth_model.write_file(path, fields, [fitted(tensor) for tensor in model.tensors], fill)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=all_shapes())
    parser.add_argument("mix", choices=synth_model.FILE_TYPES)
    parser.add_argument("path")
    parser.add_argument("--layers", type=int, help="fewer than the published model has")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write(args.path, args.shape, args.mix, args.seed, args.layers)
