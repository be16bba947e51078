"""Seeded LoRA adapters: written as PEFT and as llama.cpp's converter write them, and merged into weights with numpy."""

import json
import re
from dataclasses import dataclass

import gguf
import numpy as np
from model.files import architecture, finish, gguf_name, rearrange, write_safetensors
from model.variants import VARIANTS, noise

PROMPT, NEW_TOKENS = [3 + i * 37 % 250 for i in range(18)], 5
FIRST_OF_TYPE = {variant.config["model_type"]: name for name, variant in reversed(VARIANTS.items())}
FAMILY_NAMES = sorted(FIRST_OF_TYPE.values())

EMBEDDINGS = r"embed_tokens\w*$|\bembed$|\.wte$|\.embeddings$"
CONV1D = r"\.c_\w+$"
# Two-dimensional tensors that are not the weights of a linear layer or of token embeddings.
OTHERS = r"\.wpe$|conv|bias|A_log|\.ape$|tid2eid|hc_|(in|out)put_linear"


@dataclass
class Pair:
    a: np.ndarray
    b: np.ndarray
    scale: float


def is_stored_transposed(config, module):
    return bool(re.search(f"{EMBEDDINGS}|{CONV1D}", module)) or (
        config["model_type"] in ("gpt_oss", "llama4_text") and ".experts." in module
    )


def seeded_pairs(config, weights, seed, rank=4, alpha=8, targets=".", strength=0.25):
    """For each matrix whose name matches, a change of about `strength` times its own size."""
    pairs = {}
    for name, weight in weights.items():
        module = name.removesuffix(".weight")
        if weight.ndim < 2 or re.search(OTHERS, module) or not re.search(targets, module):
            continue
        *experts, outputs, inputs = (weight.swapaxes(-1, -2) if is_stored_transposed(config, module) else weight).shape
        size = np.float32(strength * weight.std() * rank**0.5 / alpha)
        a, b = noise(f"{seed}a{name}", (*experts, rank, inputs)), noise(f"{seed}b{name}", (*experts, outputs, rank))
        pairs[module] = Pair(a * size**0.5, b * size**0.5, alpha / rank)
    return pairs


def merged(config, weights, *scaled_pairs):
    weights = dict(weights)
    for pairs, scale in scaled_pairs:
        for module, pair in pairs.items():
            change = scale * pair.scale * (pair.b.astype(np.float64) @ pair.a)
            name = module if module in weights else f"{module}.weight"
            change = change.swapaxes(-1, -2) if is_stored_transposed(config, module) else change
            weights[name] = (weights[name] + change).astype(np.float32)
    return weights


def peft_tensors(pairs):
    tensors = {}
    for module, pair in pairs.items():
        a, b, ending = pair.a, pair.b, "lora_embedding_{}" if re.search(EMBEDDINGS, module) else "lora_{}.weight"
        if a.ndim == 3:
            a, b = a.reshape(-1, a.shape[2]), b.transpose(1, 2, 0).reshape(b.shape[1], -1)
            module, parameter = module.rsplit(".", 1)
            if parameter != "down_proj" and f"{module}.down_proj" in pairs:
                module += ".base_layer"
        for half, values in (("A", a), ("B", b)):
            tensors[f"base_model.model.{module}.{ending.format(half)}"] = np.ascontiguousarray(values)
    return tensors


def write_peft(folder, pairs, dtype="F32", extra=None, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    parameters = sorted({".".join(module.split(".")[-3:]) for module, pair in pairs.items() if pair.a.ndim == 3})
    config = {"peft_type": "LORA", "lora_alpha": 8, "r": 4, "bias": "none", "use_dora": False, "modules_to_save": None}
    config |= {"base_model_name_or_path": "tiny/base", "target_parameters": parameters}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings, indent=2))
    write_safetensors(folder / "adapter_model.safetensors", peft_tensors(pairs) | (extra or {}), dtype)
    return folder


def gguf_halves(config, pairs):
    tensors = {}
    for module, pair in pairs.items():
        a, b = pair.a, pair.b
        if ".experts." in module:
            if ".experts.0." not in module:
                continue
            each = [pairs[module.replace(".experts.0.", f".experts.{e}.")] for e in range(config["num_experts"])]
            a, b = np.stack([one.a for one in each]), np.stack([one.b for one in each])
        elif re.search(EMBEDDINGS, module):
            a = a.T
        elif not re.search(CONV1D, module):
            b = rearrange(config, f"{module}.weight", b)
        name = gguf_name(config, module.replace(".experts.0.", ".experts.") + ".weight")
        tensors |= {f"{name}.lora_a": np.ascontiguousarray(a), f"{name}.lora_b": b}
    return tensors


def write_gguf_adapter(path, config, pairs, alpha=8, quant="F32", edit=None):
    """`edit(writer, tensors)` may change both."""
    writer = gguf.GGUFWriter(path, architecture(config))
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", alpha)
    tensors = gguf_halves(config, pairs)
    if edit:
        edit(writer, tensors)
    kind = gguf.GGMLQuantizationType[quant]
    for name, array in tensors.items():
        writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    finish(writer)
    return path
