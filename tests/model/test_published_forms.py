"""Folders whose publishers save more than a config and floats."""

import json

import gguf
import numpy as np
import pytest
from model.files import write_folder
from model.variants import VARIANTS, VOCAB, decoder, decoder_weights, noise, reference_of, weights_of

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def test_gpt_oss_with_experts_in_mxfp4(logits, network, puna, tmp_path):
    """The blocks run along the inputs, so they are not transposed as the floats are."""
    config, floats, packed = VARIANTS["gpt-oss"].config, dict(weights_of("gpt-oss")), dict(weights_of("gpt-oss"))
    for name in [name for name in floats if name.endswith("_proj")]:
        experts, cols, rows = packed.pop(name).shape
        codes = (abs(noise(name, (experts, rows, cols // 32, 32))) * 1000).astype(int) % 16
        exponents = 120 + codes[..., 0] % 3
        floats[name] = (FP4[codes] * np.float32(2) ** (exponents[..., None] - 127)).astype(np.float32)
        floats[name] = floats[name].reshape(experts, rows, cols).swapaxes(1, 2).copy()
        packed[f"{name}_blocks"] = (codes[..., 0::2] | codes[..., 1::2] << 4).astype(np.uint8)
        packed[f"{name}_scales"] = exponents.astype(np.uint8)
    folder = write_folder(tmp_path / "packed", config | {"quantization_config": {"quant_method": "mxfp4"}}, packed)
    prompt = reference_of("gpt-oss").prompt
    expected = logits(write_folder(tmp_path / "floats", config, floats), prompt, quant="f32")
    np.testing.assert_array_equal(logits(folder, prompt, quant="f32"), expected)

    puna("convert", folder, "--outfile", tmp_path / "m.gguf", "--outtype", "f32")
    np.testing.assert_array_equal(logits(tmp_path / "m.gguf", prompt, quant="f32"), expected)
    for model in (folder, tmp_path / "m.gguf"):
        assert network(model)["tensors"]["blk.0.ffn_up_exps.weight"]["type"] == "MXFP4"


def test_carbon_is_a_llama_that_reads_dna(puna, tmp_path):
    tags, six_mers = 3, 4**6
    config = decoder("llama", vocab_size=-(-(VOCAB + tags + six_mers) // 128) * 128, tie_word_embeddings=False)
    folder = write_folder(tmp_path / "carbon", config, decoder_weights(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "HybridDNATokenizer"}))
    (folder / "dna_config.json").write_text(json.dumps({"k": 6, "dna_start_id": VOCAB}))
    puna("convert", folder, "--outfile", tmp_path / "m.gguf", "--outtype", "f32")

    prompt, replies = "<dna>AAAAAAAAAAAT", []
    for model in (folder, tmp_path / "m.gguf"):
        ids = json.loads(puna("tokenize", "-m", model, "-p", prompt, "--ids").out)
        assert ids == [VOCAB, VOCAB + tags, VOCAB + tags + 1]
        flags = ["--quant", "f32", "--raw", "-n", 8, "--temp", 0, "-t", 1, "-dev", "none"]
        replies.append(puna("run", "-m", model, "-p", prompt, *flags).out)
    assert replies[0] == replies[1] and sum(map(replies[0].count, "ACGT")) >= 24 and "\ue000" not in replies[0]


@pytest.mark.parametrize("name", ["qwen35", "gemma3"])
def test_a_context_shift_goes_on_as_a_new_prompt_would(name, folder_of, puna):
    """A bias keeps the model to capitals, so that its text gives the same tokens again."""
    prompt = "".join(chr(ord("A") + i * 7 % 26) for i in range(60))
    ids = json.loads(puna("tokenize", "-m", folder_of(name), "-p", prompt, "--ids").out)
    assert len(ids) == len(prompt)
    flags = ["-m", folder_of(name), "-dev", "none", "-t", 1, "--raw", "--temp", 0, "-c", 64]
    flags += ["-l", ",".join(f"{token}+99" for token in set(ids))]
    made = puna("run", *flags, "-p", prompt, "-n", 20, "--context-shift", "--keep", 10).out.strip()
    assert len(made) == 20
    assert puna("run", *flags, "-p", prompt[:10] + (prompt + made[:4])[37:], "-n", 16).out.strip() == made[4:]


@pytest.mark.parametrize("name", ["deepseek4", "deepseek32", "kimi-linear", "gemma4-experts-keys-as-values"])
def test_quantize_leaves_in_floats_what_loading_does(name, converted, network, puna, tmp_path):
    puna("quantize", converted(name), tmp_path / "q.gguf", "Q8_0", 1)
    loaded = network(converted(name), "q8_0")["tensors"]
    tensors = gguf.GGUFReader(tmp_path / "q.gguf").tensors
    quantised = [tensor.name for tensor in tensors if tensor.tensor_type.name in ("Q8_0", "F16")]
    assert quantised and not [name for name in quantised if loaded.get(name, {"type": "F32"})["type"] == "F32"]
