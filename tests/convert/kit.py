"""What the tests of the model tools share. Files are read with the gguf package."""

import json
import struct

import gguf
import numpy as np
from model.variants import VARIANTS, weights_of

TEXT = " ".join(f"w{i * i % 7} {i * 37 % 101} of {chr(97 + i % 26)}," for i in range(24))


def model_of(name):
    return VARIANTS[name].config, weights_of(name)


def keys_of(path):
    """Each key's types and value."""
    fields = gguf.GGUFReader(path).fields.items()
    return {key: ([t.name for t in f.types], f.contents()) for key, f in fields if not key.startswith("GGUF.")}


def values_of(path):
    return {key: value for key, (_, value) in keys_of(path).items()}


def tensors_of(*paths):
    return {tensor.name: tensor for path in paths for tensor in gguf.GGUFReader(path).tensors}


def contents_of(*paths):
    return {name: (t.tensor_type, t.shape.tolist(), t.data.tobytes()) for name, t in tensors_of(*paths).items()}


def floats_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def inspected(puna, path):
    """Far quicker than the gguf package, which test_inspect.py compares it with."""
    return json.loads(puna("inspect", path, "--json").out)


def types_in(puna, path):
    return {tensor["name"]: tensor["type"] for tensor in inspected(puna, path)["tensors"]}


def save_typed(folder, tensors):
    """Each tensor is an F32 array, or a dtype's name and an array of its bytes' width."""
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        dtype, array = tensor if isinstance(tensor, tuple) else ("F32", np.asarray(tensor, np.float32))
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


def refusal(puna, *args):
    done = puna(*args, check=False)
    assert done.returncode == 1, done.err
    return done.err
