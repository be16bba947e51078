"""Folders to GGUF. tests/model/test_families.py compares the logits of every family's converted file."""

import json

import numpy as np
import pytest
from convert.kit import floats_of, inspected, keys_of, model_of, refusal, save_typed, tensors_of, types_in
from model.files import gguf_tensors, write_folder, write_gguf, write_safetensors


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen3moe"])
def test_keys_and_tensors_are_those_of_the_gguf_package(name, file_of, tmp_path):
    expected = write_gguf(tmp_path / "m.gguf", *model_of(name))
    ours, theirs = tensors_of(file_of(name)), tensors_of(expected)
    assert ours.keys() == theirs.keys()
    for tensor in ours:
        np.testing.assert_allclose(ours[tensor].data, theirs[tensor].data, rtol=1e-6, strict=True)
    wanted = {key: value for key, value in keys_of(expected).items() if not key.startswith(("tok", "general.name"))}
    found = keys_of(file_of(name))
    assert {key: found.get(key) for key in wanted} == wanted


@pytest.mark.parametrize(
    ("flags", "kind"), [([], "BF16"), (["--outtype", "f16"], "F16"), (["--outtype", "q8_0"], "Q8_0")]
)
def test_vectors_and_routers_stay_f32(puna, tmp_path, flags, kind):
    folder = write_folder(tmp_path / "in", *model_of("qwen3moe"))
    write_safetensors(folder / "model.safetensors", model_of("qwen3moe")[1], "BF16")
    puna("convert", folder, tmp_path / "m.gguf", *flags)
    for name, found in types_in(puna, tmp_path / "m.gguf").items():
        assert found == ("F32" if "norm" in name or "gate_inp" in name or "bias" in name else kind), name


def test_templates_and_sampling_defaults(puna, tmp_path):
    folder = write_folder(tmp_path / "My-Model", *model_of("llama"))
    templates = [{"name": "default", "template": "older"}, {"name": "tool use", "template": "{{ tools }}"}]
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": templates}))
    (folder / "chat_template.jinja").write_text("\ufeff{{ messages }}", encoding="utf-8")
    (folder / "generation_config.json").write_text('{"temperature": 0.5, "top_k": 7, "eos_token_id": [5, 9]}')
    puna("convert", f"{folder}/", tmp_path / "m.gguf")
    found = {key: entry["value"] for key, entry in inspected(puna, tmp_path / "m.gguf")["metadata"].items()}
    expected = {"general.name": "My-Model", "general.sampling.temp": 0.5, "general.sampling.top_k": 7}
    expected |= {"tokenizer.chat_template": "{{ messages }}", "tokenizer.chat_template.tool_use": "{{ tools }}"}
    expected |= {"tokenizer.chat_templates": ["tool_use"], "tokenizer.ggml.eos_token_id": 5}
    assert found.items() >= (expected | {"tokenizer.ggml.eot_token_id": 9}).items()


def fp8_values(exponent_bits):
    """Every byte's value, by the definition of the two formats."""
    codes, fraction_bits = np.arange(256), 7 - exponent_bits
    exponent, fraction = (codes & 127) >> fraction_bits, (codes & (1 << fraction_bits) - 1) / (1 << fraction_bits)
    magnitude = (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - (1 << exponent_bits - 1) + 1)
    finite = (codes & 127) != 127 if exponent_bits == 4 else exponent != 31
    return np.where(codes < 128, magnitude, -magnitude).astype(np.float32), codes[finite].astype(np.uint8)


def converted_floats(puna, tmp_path, config, stored, method):
    folder = write_folder(tmp_path / "in", config | {"quantization_config": method}, {})
    puna("convert", save_typed(folder, stored), tmp_path / "m.gguf", "--outtype", "f32")
    return tensors_of(tmp_path / "m.gguf")


COMPRESSED = {"quant_method": "compressed-tensors", "format": "float-quantized"}


@pytest.mark.parametrize(
    ("dtype", "suffix", "tile", "method"),
    [
        ("F8_E4M3", "weight_scale_inv", (128, 128), {"quant_method": "fp8"}),
        ("F8_E4M3", "weight_scale", (1, 9999), COMPRESSED),
        ("F8_E5M2", "weight_scale", (9999, 9999), COMPRESSED),
        ("F8_E4M3", "scale", (128, 128), {"quant_method": "fp8"}),
    ],
)
def test_fp8(puna, tmp_path, dtype, suffix, tile, method):
    config, weights = model_of("llama")
    rng, (values, codes) = np.random.default_rng(1), fp8_values(int(dtype[4]))
    stored, meant = dict(weights), dict(weights)
    for name in (name for name in weights if name.endswith(("proj.weight", "lm_head.weight"))):
        rows, cols = weights[name].shape
        scales = rng.uniform(0.001, 0.01, (-(-rows // tile[0]), -(-cols // tile[1]))).astype(np.float32)
        chosen = rng.choice(codes, (rows, cols))
        meant[name] = values[chosen] * scales[np.arange(rows) // tile[0]][:, np.arange(cols) // tile[1]]
        stored[name], stem = (dtype, chosen), name.removesuffix("weight")
        stored |= {stem + suffix: scales.reshape(()) if scales.size == 1 else scales, stem + "input_scale": 1}
    found = converted_floats(puna, tmp_path, config, stored, method)
    for name, array in gguf_tensors(config, meant).items():
        np.testing.assert_array_equal(found[name].data, array)


@pytest.mark.parametrize("scales", [{}, {"lm_head.weight_scale": np.ones((7, 1))}])
def test_fp8_needs_fitting_scales(puna, tmp_path, scales):
    config, weights = model_of("llama")
    stored = weights | scales | {"lm_head.weight": ("F8_E4M3", np.zeros((263, 128), np.uint8))}
    folder = save_typed(write_folder(tmp_path / "in", config, {}), stored)
    assert "'lm_head.weight' is F8_E4M3, but has no scales" in refusal(puna, "convert", folder, tmp_path / "m.gguf")


@pytest.mark.parametrize("form", ["blocks", "flat"])
def test_mxfp4_is_kept(puna, tmp_path, form):
    config, weights = model_of("qwen3moe")
    rng, values = np.random.default_rng(2), np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    stored, meant = dict(weights), dict(weights)
    for name in (name for name in weights if ".experts." in name):
        rows, cols = stored.pop(name).shape
        codes = rng.integers(16, size=(rows, cols // 32, 32), dtype=np.uint8)
        exponents = rng.integers(118, 124, size=(rows, cols // 32), dtype=np.uint8)
        meant[name] = (np.r_[values, -values][codes] * 2.0 ** (exponents[..., None] - 127.0)).reshape(rows, cols)
        packed, stem = codes[..., 0::2] | codes[..., 1::2] << 4, name.removesuffix(".weight")
        if form == "blocks":
            stored |= {f"{stem}_blocks": ("U8", packed), f"{stem}_scales": ("U8", exponents)}
        else:
            stored |= {name: ("I8", packed.reshape(rows, -1)), f"{stem}.scale": ("F8_E8M0", exponents)}
    found = converted_floats(puna, tmp_path, config, stored, {"quant_method": "mxfp4"})
    for name, array in gguf_tensors(config, meant).items():
        assert found[name].tensor_type.name == ("MXFP4" if "exps" in name else "F32")
        np.testing.assert_array_equal(floats_of(found[name]), array)
    runs = [
        puna("run", "-m", tmp_path / m, "--quant", "f32", "--raw", "-p", "w1", "-n", 6, "--temp", 0, "-t", 1)
        for m in ("in", "m.gguf")
    ]
    assert runs[0].stdout == runs[1].stdout
