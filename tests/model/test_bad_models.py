"""Damaged and unimplemented models are refused with the file, the cause and the cure."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from model.files import shard_folder, write_folder, write_gguf
from model.variants import LLAMA3, VARIANTS, weights_of

LLAMA, WEIGHTS = VARIANTS["llama"].config, weights_of("llama")
INDEX, NORM = "model.safetensors.index.json", "model.norm.weight"
PLACEHOLDERS = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "web page": b"\n<!DOCTYPE html>\n<html><body>Not found</body></html>\n",
}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path, LLAMA, WEIGHTS)


@pytest.mark.parametrize("name", ["llama", "qwen3moe"])
def test_damaged_gguf_files(name, shared, build, tmp_path):
    good = write_gguf(tmp_path / "good.gguf", VARIANTS[name].config, weights_of(name), "Q8_0")
    # A sanitizer reserves terabytes of address space, and is slow to reach a template's limit of steps.
    sanitized = b"__asan_init" in (build / "puna").read_bytes()
    limits = ["--memory", 0, "--timeout", 120] if sanitized else ["--memory", 2]
    command = [build / "puna", "run", "-m", "{}", "-t", 1, "-c", 256, "-n", 4, "-p", "hello", "--device", "none"]
    script = [sys.executable, shared / "tools" / "damaged_models.py", *limits, "--verbose"]
    only = ["--only", "expert*", "--only", "dims*", "--only", "weights*"] if name == "qwen3moe" else []
    done = subprocess.run(list(map(str, [*script, *only, good, "--", *command])), capture_output=True, text=True)
    assert done.returncode == 0, [line for line in done.stdout.splitlines() if line.startswith("FAIL")] or done.stderr
    # A sanitizer's report ends in an ordinary exit too, but does not name the file.
    refusals = [line for line in done.stdout.splitlines()[:-1] if "exit 0" not in line and " template-" not in line]
    assert refusals and not [line for line in refusals if "model.gguf" not in line and "weights-" not in line]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda w, t: w.add_type("adapter"), "adapter file"),
        (lambda w, t: t.clear(), "holds no weights"),
        (lambda w, t: w.add_expert_count(8), "'llama.expert_used_count' is missing"),
        (lambda w, t: w.add_string("llama.rope.scaling.type", "dynamic"), "'dynamic' is not implemented"),
        (lambda w, t: w.add_causal_attention(False), "not causal is not implemented"),
        (
            lambda w, t: w.add_string("llama.rope.dimension_count", "64"),
            "'llama.rope.dimension_count' holds one string",
        ),
        (lambda w, t: w.add_sliding_window_pattern([True]), "1 items for 2 layers"),
        (lambda w, t: t.update({"rope_freqs.weight": np.zeros(32, np.float32)}), "'rope_freqs.weight' holds 0"),
        (lambda w, t: t.update({"blk.0.attn_sinks.weight": np.ones(4, np.float32)}), "attn_sinks.weight' has no place"),
        (lambda w, t: t.update({"output_norm.weight": np.ones(128, np.float64)}), "F64, which is not implemented"),
    ],
)
def test_gguf_variants(edit, words, refusal, tmp_path):
    assert words in refusal(write_gguf(tmp_path / "m.gguf", LLAMA, WEIGHTS, edit=edit))


def test_the_wrong_path_to_a_model(folder, refusal):
    for name in ("model.safetensors", "config.json"):
        assert "name the folder" in refusal(folder / name)
    weights = folder / "model.safetensors"
    for name, words in {
        "pytorch_model.bin": "get the safetensors",
        "adapter_model.safetensors": "adapter",
        "model-00001-of-00002.safetensors": "download the index",
        "m.gguf": "name its file",
        "other": "download the weights",
    }.items():
        weights = weights.rename(folder / name)
        assert words in refusal(folder)


@pytest.mark.parametrize(
    "file", ["model.safetensors", "config.json", "generation_config.json", "tokenizer.json", INDEX]
)
def test_failed_downloads(file, folder, refusal):
    if file == INDEX:
        shard_folder(folder, WEIGHTS)
    faults = PLACEHOLDERS | {"not a safetensors": bytes(4096)}
    if file.endswith(".json"):
        faults = PLACEHOLDERS | {"cut short": b'{"a": [1,', "line 2": b'{"a": 1,\n}', "JSON object": b"[]"}
        faults |= {"UTF-16": "{}".encode("utf-16"), "depth": b"[" * 100000}
    for words, content in faults.items():
        (folder / file).write_bytes(content)
        assert words in refusal(folder, file)


def test_missing_config(folder, refusal):
    (folder / "config.json").unlink()
    assert "is missing" in refusal(folder, "config.json")


def test_safetensors_cut_or_mislabelled(folder, refusal):
    path = folder / "model.safetensors"
    raw = path.read_bytes()
    for content, words in [
        (raw[:5], "not a safetensors file"),
        (raw[:100], "cut short inside its header"),
        (raw[:-1], "1 byte short"),
        (raw[: -(1 << 20)], "1.0 MiB short"),
        (b"\xff" * 8 + raw[8:], "not a safetensors file"),
        (struct.pack("<Q", 50) + raw[8:], "invalid JSON"),
    ]:
        path.write_bytes(content)
        assert words in refusal(folder, path.name)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"dtype": 5}, "no valid dtype"),
        ({"dtype": "F16"}, "disagree"),
        ({"dtype": "I32"}, "I32, which is not implemented"),
        ({"dtype": "Q8_0"}, "Q8_0, which is not implemented"),
        ({"shape": None}, "no valid"),
        ({"shape": [-128]}, "no valid"),
        ({"shape": [2**40, 2**40, 1, 1, 1]}, "no valid"),
        ({"shape": [2**40, 2**40]}, "impossibly large"),
        ({"shape": [2, 64]}, "is 2 x 64, but config.json calls for 128"),
        ({"data_offsets": [512, 0]}, "no valid"),
        ({"data_offsets": [0, 512]}, "overlap"),
        ({"data_offsets": [2**62, 2**62 + 512]}, "no valid"),
    ],
)
def test_safetensors_header(change, words, folder, refusal):
    path = folder / "model.safetensors"
    raw = path.read_bytes()
    end = 8 + struct.unpack("<Q", raw[:8])[0]
    header = json.loads(raw[8:end])
    text = json.dumps(header | {NORM: header[NORM] | change}).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + raw[end:])
    message = refusal(folder)
    assert words in message and NORM in message


def test_safetensors_index(folder, refusal):
    places = shard_folder(folder, WEIGHTS)
    for weight_map, file, words in [
        ({}, INDEX, "names no tensors"),
        (places | {NORM: "../model.safetensors"}, INDEX, "not a file in this folder"),
        (places | {NORM: 3}, INDEX, "not a file in this folder"),
        (places | {"extra": "gone.safetensors"}, "gone.safetensors", "is missing"),
        (places | {"extra": places[NORM]}, places[NORM], "lacks tensor 'extra'"),
    ]:
        (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
        assert words in refusal(folder, file)


def test_missing_and_spare_tensors(refusal, tmp_path):
    for name, words in {NORM: NORM, "model.embed_tokens.weight": "embed_tokens", "lm_head.weight": "lm_head"}.items():
        assert words in refusal(write_folder(tmp_path, LLAMA, {k: v for k, v in WEIGHTS.items() if k != name}))
    spare = WEIGHTS | {"score.weight": WEIGHTS[NORM]}
    assert "'score.weight' has no place" in refusal(write_folder(tmp_path, LLAMA, spare))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("llama", {"model_type": None}, "'model_type' is missing"),
        ("llama", {"hidden_size": None}, "'hidden_size' is missing"),
        ("llama", {"hidden_size": "128"}, "'hidden_size' is \"128\""),
        ("llama", {"hidden_size": 10**30}, "'hidden_size' is 1e30"),
        ("llama", {"hidden_size": 256}, "config.json calls for 263 x 256"),
        ("llama", {"num_hidden_layers": 0}, "'num_hidden_layers' is 0"),
        ("llama", {"num_hidden_layers": 1}, "model.layers.1."),
        ("llama", {"num_hidden_layers": 3}, "model.layers.2."),
        ("llama", {"num_attention_heads": 1.5}, "'num_attention_heads' is 1.5"),
        ("llama", {"num_key_value_heads": 3}, "cannot share 3"),
        ("llama", {"rms_norm_eps": -1}, "'rms_norm_eps' is -1"),
        ("llama", {"rope_theta": 0}, "'rope_theta' is 0"),
        ("llama", {"rope_scaling": "yarn"}, "'rope_scaling' must be an object"),
        ("llama", {"rope_scaling": LLAMA3 | {"factor": None}}, "'factor' is missing"),
        ("llama", {"tie_word_embeddings": "yes"}, "must be true or false"),
        ("llama", {"attention_bias": True}, "'attention_bias'"),
        ("llama-tied-biased", {"mlp_bias": False}, "'mlp_bias'"),
        ("qwen3", {"layer_types": ["full_attention"]}, "must list all 2 layers"),
        ("qwen3", {"layer_types": ["sliding_attention"] * 2}, "no 'sliding_window'"),
        ("qwen3moe", {"num_experts_per_tok": 7}, "'num_experts_per_tok' is 7"),
        ("qwen3moe", {"num_experts": 5}, "calls for 5 x 128"),
    ],
)
def test_wrong_settings(name, change, words, refusal, tmp_path):
    assert words in refusal(write_folder(tmp_path, VARIANTS[name].config | change, weights_of(name)))


@pytest.mark.parametrize(
    ("name", "change", "feature"),
    [
        ("llama", {"model_type": "t5"}, "t5"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act"),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ("llama", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ("qwen2", {"rope_scaling": {"rope_type": "default", "mrope_section": [8, 12, 12]}}, "mrope_section"),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 64}}, "dual_chunk_attention_config"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("gpt2", {"activation_function": "gelu"}, "activation_function"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_unimplemented_features_are_named(name, change, feature, refusal, tmp_path):
    message = refusal(write_folder(tmp_path, VARIANTS[name].config | change, weights_of(name)), "config.json")
    assert feature in message.partition("config.json")[2] and "not implemented" in message
