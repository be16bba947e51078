"""The same matrices come out of every kind of file, in any slices."""

import json
import struct

import gguf
import numpy as np
import pytest
from model.files import gguf_tensors, shard_folder, write_folder, write_gguf, write_safetensors
from model.variants import VARIANTS, decoder, decoder_weights, weights_of
from quant.samples import TYPES, encode

Kind = gguf.GGMLQuantizationType
LLAMA, WEIGHTS = VARIANTS["llama"].config, weights_of("llama")


@pytest.fixture
def check_matrices(network, tmp_path):
    """Compares each matrix with `stored(array, type)` for the expected array, and returns the description."""

    def check(model, expected, quant="-", stored=lambda array, kind: gguf.quantize(array, Kind[kind])):
        dump = tmp_path / "dump"
        dump.mkdir(exist_ok=True)
        description = network(model, quant, dump)
        assert set(description["tensors"]) == {name for name, array in expected.items() if array.ndim > 1}
        for name, tensor in description["tensors"].items():
            assert (dump / name).read_bytes() == stored(expected[name], tensor["type"]).tobytes(), name
        assert description["parameters"] == sum(array.size for array in expected.values())
        return description

    return check


@pytest.mark.parametrize("name", ["llama-tied-biased", "llama-odd-sizes", "qwen3moe", "gpt2"])
@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_sharded_safetensors(name, dtype, check_matrices, tmp_path):
    config, kind = VARIANTS[name].config, Kind[dtype]
    shard_folder(write_folder(tmp_path, config, {}), weights_of(name), dtype)
    rounded = {key: gguf.dequantize(gguf.quantize(array, kind), kind) for key, array in weights_of(name).items()}
    check_matrices(tmp_path, gguf_tensors(config, rounded), "f32")


def test_safetensors_at_odd_offsets_are_not_used_in_place(check_matrices, tmp_path):
    write_folder(tmp_path, LLAMA, {})
    mapped = set()
    for padding in range(4):
        write_safetensors(tmp_path / "model.safetensors", WEIGHTS, padding=padding)
        aligned = struct.unpack("<Q", (tmp_path / "model.safetensors").read_bytes()[:8])[0] % 4 == 0
        tensors = check_matrices(tmp_path, gguf_tensors(LLAMA, WEIGHTS), "f32")["tensors"]
        mapped.add((aligned, tensors["output.weight"]["mapped"]))
    assert mapped == {(True, True), (False, False)}


@pytest.mark.parametrize("quant", TYPES)
def test_quant_sets_the_type(quant, check_matrices, tool, tmp_path):
    config = decoder("llama", hidden_size=256, intermediate_size=96, num_hidden_layers=1, num_attention_heads=2)
    weights = decoder_weights(config)
    folder, expected = write_folder(tmp_path, config, weights), gguf_tensors(config, weights)
    tensors = check_matrices(folder, expected, quant.lower(), lambda array, kind: encode(tool, kind, array))["tensors"]
    fallback = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}.get(quant, quant)
    output = "Q6_K" if quant.startswith(("Q4", "Q5")) else quant
    types = [tensors[f"{name}.weight"]["type"] for name in ("token_embd", "blk.0.attn_q", "blk.0.ffn_down", "output")]
    assert types == [quant, quant, fallback, output]


def test_routers_and_positions_stay_exact(network, tmp_path):
    for name, table in (("qwen3moe", "blk.0.ffn_gate_inp.weight"), ("gpt2", "position_embd.weight")):
        folder = write_folder(tmp_path, VARIANTS[name].config, weights_of(name))
        assert network(folder, "q4_0")["tensors"][table]["type"] == "F32"


@pytest.mark.parametrize("version", [2, 3])
def test_gguf_keeps_its_types_and_is_mapped(version, check_matrices, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", LLAMA, WEIGHTS, "Q5_1", lambda writer, _: writer.add_custom_alignment(128))
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])
    description = check_matrices(path, gguf_tensors(LLAMA, WEIGHTS))
    assert all(tensor == {"type": "Q5_1", "mapped": True} for tensor in description["tensors"].values())
    assert description["description"] == "llama 0.5M Q5_1"


def test_quant_converts_a_gguf_file(check_matrices, tmp_path):
    rounded = {
        name: gguf.dequantize(gguf.quantize(array, Kind.Q4_0), Kind.Q4_0)
        for name, array in gguf_tensors(LLAMA, WEIGHTS).items()
    }
    description = check_matrices(write_gguf(tmp_path / "m.gguf", LLAMA, WEIGHTS, "Q4_0"), rounded, "f16")
    assert description["description"].endswith("F16")


def write_shards(folder, **options):
    write_gguf(folder / "m.gguf", LLAMA, WEIGHTS, split_max_tensors=8, **options)
    return sorted(folder.glob("m-*.gguf"))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_shard_opens_the_model(small_first_shard, check_matrices, tmp_path):
    shards = write_shards(tmp_path, small_first_shard=small_first_shard)
    assert len(shards) == 3 + small_first_shard
    for shard in shards:
        check_matrices(shard, gguf_tensors(LLAMA, WEIGHTS))


def test_faults_in_shards(tool, tmp_path):
    def refusal(path):
        return tool("network")(path, check=False).err

    first, second, third = write_shards(tmp_path)
    third.write_bytes(third.read_bytes()[:-3072])
    assert f"{third}: the download is 3.0 KiB short" in refusal(first)
    third.write_bytes(second.read_bytes())
    assert f"{third}: tensor" in refusal(first) and "appears twice" in refusal(first)
    second.unlink()
    assert f"{second} is missing; download all 3 shards" in refusal(first)
    assert "must be named NAME-00001-of-00003.gguf" in refusal(first.rename(tmp_path / "renamed.gguf"))


def test_generation_config_gives_sampling_defaults(network, tmp_path):
    write_folder(tmp_path, LLAMA, WEIGHTS)
    settings = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": None, "repetition_penalty": 1.25}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    assert network(tmp_path)["sampling"] == {"temp": 0.5, "top_k": 20, "top_p": 0.75, "penalty_repeat": 1.25}


def test_the_last_layer_ends_on_output_rows_only(network, tmp_path):
    ops = network(write_folder(tmp_path, LLAMA, WEIGHTS))["ops"]
    last_attention = max(i for i, (name, _, _) in enumerate(ops) if name == "attention")
    assert [per_token for _, _, per_token in ops] == [i <= last_attention for i in range(len(ops))]


def test_json_as_people_save_it(logits, tmp_path):
    expected = logits(write_folder(tmp_path, LLAMA, WEIGHTS), [5, 6, 7])
    shard_folder(tmp_path, WEIGHTS)
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"hidden_size": 128.0, "pruned_heads": {}}, indent=1))
    (tmp_path / "generation_config.json").write_text('{\n"top_k": 5\n}\n')
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"model_max_length": int(1e30)}, indent=2))
    for path in tmp_path.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_array_equal(logits(f"{tmp_path}/", [5, 6, 7]), expected)
