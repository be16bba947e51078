"""Each family against transformers, through a prompt and then token by token."""

import functools
import re

import numpy as np
import pytest
from model.files import write_folder, write_gguf
from model.measure import row_errors
from model.variants import KEPT_ROWS, NEW_TOKENS, REFERENCE, VARIANTS, noise, weights_of

from model import llama_cpp

# The CPU rounds keys and values to F16. A GPU may round all activations to BF16.
TOLERANCE, GPU_TOLERANCE = 0.004, 0.03


@pytest.fixture(scope="module")
def error_of(logits):
    reference = dict(np.load(REFERENCE))

    def measure(name, model, quant="f32", rows=KEPT_ROWS, **options):
        got = logits(model, reference[f"{name}.prompt"], quant=quant, new_tokens=NEW_TOKENS, **options)
        return row_errors(got[rows], reference[f"{name}.logits"][: len(rows)]).max()

    return measure


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    @functools.cache
    def write(name):
        folder, config = tmp_path_factory.mktemp(name), VARIANTS[name].config
        return write_folder(folder, config, weights_of(name)), write_gguf(folder / "m.gguf", config, weights_of(name))

    return write


@pytest.mark.parametrize("name", VARIANTS)
def test_logits_match_transformers(name, device, is_gpu, files, error_of):
    may_leave_gpu = is_gpu and name == "llama-odd-sizes"
    for model in files(name):
        error = error_of(name, model, device=device, allow_warnings=may_leave_gpu)
        assert error < (GPU_TOLERANCE if is_gpu else TOLERANCE), model


# Switching off a mechanism changes the greedy tokens too, which would make any later row differ.
PROMPT_ROWS = KEPT_ROWS[: 1 - NEW_TOKENS]


@pytest.mark.parametrize(("name", "switch"), [(name, s) for name, v in VARIANTS.items() for s in v.switches])
def test_every_setting_matters(name, switch, error_of, tmp_path):
    variant = VARIANTS[name]
    folder = write_folder(tmp_path, variant.config | variant.switches[switch], weights_of(name))
    assert error_of(name, folder, rows=PROMPT_ROWS) > 2 * GPU_TOLERANCE


@pytest.mark.parametrize("name", ["llama-tied-biased", "qwen2", "qwen3", "qwen3moe", "gpt2"])
def test_every_gain_and_bias_matters(name, error_of, tmp_path):
    weights = weights_of(name)
    kinds = {key: re.sub(r"\.\d+\.", ".", key) for key, array in weights.items() if array.ndim == 1 or "wpe" in key}
    for kind in set(kinds.values()):
        neutral = np.zeros_like if "bias" in kind or "wpe" in kind else np.ones_like
        changed = {key: neutral(weights[key]) for key in kinds if kinds[key] == kind}
        folder = write_folder(tmp_path, VARIANTS[name].config, weights | changed)
        assert error_of(name, folder, rows=PROMPT_ROWS) > 2 * GPU_TOLERANCE, kind


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_safetensors_default_to_q8_0(name, files, error_of, tool):
    folder = files(name)[0]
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
def test_llama_cpp_reads_the_gguf_files_the_same_way(name, files):
    """Shows that these tests and Puna do not share a misreading of GGUF's conventions."""
    reference = np.load(REFERENCE)
    got = llama_cpp.logits(files(name)[1], reference[f"{name}.prompt"])[PROMPT_ROWS]
    assert row_errors(got, reference[f"{name}.logits"][: len(PROMPT_ROWS)]).max() < GPU_TOLERANCE
