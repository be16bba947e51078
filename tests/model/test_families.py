"""Each family against transformers, through a prompt and then token by token."""

import functools
import json
import re

import numpy as np
import pytest
from model.files import WRITTEN_BY_HAND, write_folder, write_gguf
from model.measure import GPU_TOLERANCE, TOLERANCE, row_errors
from model.variants import KEPT_ROWS, NEW_TOKENS, VARIANTS, noise, reference_of, weights_of

from model import llama_cpp


@pytest.mark.parametrize("name", VARIANTS)
def test_logits_match_transformers(name, device, is_gpu, folder_of, error_of, record_property):
    error = error_of(name, folder_of(name), device=device)
    record_property("family_error", ((name, device), float(error)))
    assert error < (GPU_TOLERANCE if is_gpu else TOLERANCE)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_same_bits_from_the_converted_file_in_any_chunks(name, folder_of, converted, logits):
    run = functools.partial(logits, prompt=reference_of(name).prompt, quant="f32", new_tokens=NEW_TOKENS)
    expected = run(folder_of(name))
    np.testing.assert_array_equal(run(folder_of(name), flags=["-c", 1]), expected)
    np.testing.assert_array_equal(run(converted(name), flags=["-c", 13, "-t", 3]), expected)


@pytest.mark.parametrize(("name", "form"), [(name, form) for name, v in VARIANTS.items() for form in v.forms])
def test_other_forms_of_a_folder(name, form, error_of, tmp_path):
    config, weights = VARIANTS[name].forms[form](dict(VARIANTS[name].config), dict(weights_of(name)))
    assert error_of(name, write_folder(tmp_path, config, weights)) < TOLERANCE


@pytest.mark.parametrize("name", [name for name, v in VARIANTS.items() if v.config["model_type"] in WRITTEN_BY_HAND])
def test_gguf_files_from_the_gguf_package(name, error_of, tmp_path):
    assert error_of(name, write_gguf(tmp_path / "m.gguf", VARIANTS[name].config, weights_of(name))) < TOLERANCE


# Switching off a mechanism changes the greedy tokens too, which would make any later row differ.
PROMPT_ROWS = KEPT_ROWS[: 1 - NEW_TOKENS]


@pytest.mark.parametrize(("name", "switch"), [(name, s) for name, v in VARIANTS.items() for s in v.switches])
def test_every_setting_matters(name, switch, folder_of, error_of, tmp_path):
    for file in ("model.safetensors", "tokenizer.json"):
        (tmp_path / file).hardlink_to(folder_of(name) / file)
    (tmp_path / "config.json").write_text(json.dumps(VARIANTS[name].config | VARIANTS[name].switches[switch]))
    assert error_of(name, tmp_path, rows=PROMPT_ROWS) > 2 * GPU_TOLERANCE


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_every_gain_and_bias_matters(name, error_of, tmp_path):
    """Checks the references rather than Puna: one that a missing vector could pass would prove little."""
    kinds = {}
    for key, (shape, neutral) in reference_of(name).tensors.items():
        if (len(shape) < 2 or re.search("bias$|wpe", key)) and not re.search(VARIANTS[name].inert, key):
            kinds.setdefault(re.sub(r"\.\d+\.", ".", key), {})[key] = np.full(shape, neutral, np.float32)
    errors = {}
    for kind, changed in kinds.items():
        folder = write_folder(tmp_path, VARIANTS[name].config, weights_of(name) | changed)
        errors[kind] = error_of(name, folder, rows=PROMPT_ROWS)
    assert errors and not {kind: error for kind, error in errors.items() if error < 2 * GPU_TOLERANCE}


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_safetensors_default_to_q8_0(name, folder_of, error_of, tool):
    folder = folder_of(name)
    assert TOLERANCE < error_of(name, folder, quant="-") == error_of(name, folder, quant="q8_0") < 0.08
    assert re.search("info: .*Q8_0.*--quant", tool("logits")(folder, "none", "-", 1, 5).err)


def test_gpt2_without_prefix_and_with_masks(error_of, tmp_path):
    weights = {key.removeprefix("transformer."): array for key, array in weights_of("gpt2").items()}
    weights["h.0.attn.bias"] = np.ones((1, 1, 96, 96), np.bool_)
    weights["h.1.attn.masked_bias"] = np.array(-1e4, np.float32)
    assert error_of("gpt2", write_folder(tmp_path, VARIANTS["gpt2"].config, weights)) < TOLERANCE


def test_tied_matrix_under_either_name_or_both(error_of, network, tmp_path):
    config, weights = VARIANTS["qwen3"].config, dict(weights_of("qwen3"))
    weights["model.layers.0.rotary_emb.inv_freq"] = noise("stray", (64,))
    parameters = network(write_folder(tmp_path, config, weights))["parameters"]
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    for _ in ("both", "lm_head alone"):
        assert error_of("qwen3", write_folder(tmp_path, config, weights)) < TOLERANCE
        assert network(tmp_path)["parameters"] == parameters
        weights.pop("model.embed_tokens.weight", None)


def test_an_output_matrix_that_differs_is_used_though_tied(error_of, tmp_path):
    config = VARIANTS["llama"].config | {"tie_word_embeddings": True}
    assert error_of("llama", write_folder(tmp_path, config, weights_of("llama"))) < TOLERANCE


def test_gpt2_with_the_other_families_names(error_of, tmp_path):
    config = VARIANTS["gpt2"].config | {"n_head": 4, "num_attention_heads": 2}
    assert error_of("gpt2", write_folder(tmp_path, config, weights_of("gpt2"))) < TOLERANCE


def test_experts_saved_stacked_and_fused(error_of, tmp_path):
    config, weights = VARIANTS["qwen3moe"].config, dict(weights_of("qwen3moe"))
    for experts in (f"model.layers.{layer}.mlp.experts" for layer in range(2)):
        gate, up, down = (
            np.stack([weights.pop(f"{experts}.{e}.{part}_proj.weight") for e in range(config["num_experts"])])
            for part in ("gate", "up", "down")
        )
        weights |= {f"{experts}.gate_up_proj": np.concatenate([gate, up], axis=1), f"{experts}.down_proj": down}
    assert error_of("qwen3moe", write_folder(tmp_path, config, weights)) < TOLERANCE


def test_gguf_with_fused_qkv(error_of, tmp_path):
    def fuse(writer, tensors):
        for layer in range(2):
            for suffix in ("weight", "bias"):
                parts = [tensors.pop(f"blk.{layer}.attn_{x}.{suffix}") for x in "qkv"]
                tensors[f"blk.{layer}.attn_qkv.{suffix}"] = np.concatenate(parts)

    path = write_gguf(tmp_path / "m.gguf", VARIANTS["qwen2"].config, weights_of("qwen2"), edit=fuse)
    assert error_of("qwen2", path) < TOLERANCE


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name, variant in VARIANTS.items() if variant.in_llama_cpp])
def test_llama_cpp_reads_the_converted_file_the_same_way(name, converted):
    """Shows that Puna's writing and its reading do not share a mistake about GGUF's conventions."""
    if name.startswith(("deepseek32", "glm-dsa", "deepseek4", "mamba2", "qwen3next", "qwen35-irregular", "qwen35moe")):
        llama_cpp.need_b10470()
    got = llama_cpp.logits(converted(name), reference_of(name).prompt)[PROMPT_ROWS]
    assert row_errors(got, reference_of(name).logits[: len(PROMPT_ROWS)]).max() < GPU_TOLERANCE
