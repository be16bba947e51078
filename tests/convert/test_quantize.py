"""The command's arguments and flags. tests/quant has the encoders and the mixes."""

import numpy as np
import pytest
from conftest import runner
from convert.kit import contents_of, floats_of, inspected, refusal, tensors_of, types_in


def test_values_survive(puna, model, tmp_path):
    puna("quantize", model, "q8_0", 2)
    before, after = tensors_of(model), tensors_of(tmp_path / "ggml-model-Q8_0.gguf")
    assert list(before) == list(after)
    for name, tensor in before.items():
        assert after[name].tensor_type.name == ("Q8_0" if tensor.data.ndim > 1 else "F32")
        np.testing.assert_allclose(floats_of(after[name]), tensor.data, atol=np.abs(tensor.data).max() / 100)


def test_types_for_single_tensors(puna, model, tmp_path):
    (tmp_path / "rules").write_bytes(b"\xef\xbb\xbfattn_k=Q4_1\r\n attn_v=q5_0\r\n")
    flags = ["--pure", "--tensor-type", r"blk\.1\.attn_v=f16", "--tensor-type-file", tmp_path / "rules"]
    puna("quantize", *flags, "--token-embedding-type", "bf16", model, tmp_path / "q.gguf", "Q4_0")
    expected = {"blk.1.attn_v": "F16", "blk.0.attn_v": "Q5_0", "blk.1.attn_k": "Q4_1", "blk.0.ffn_up": "Q4_0"}
    found = types_in(puna, tmp_path / "q.gguf")
    assert {name: found[f"{name}.weight"] for name in expected} == expected and found["token_embd.weight"] == "BF16"


def test_size_counts_the_whole_file(puna, model, tmp_path):
    puna("quantize", model, tmp_path / "q.gguf", "--size", "350k")
    assert 330_000 < (tmp_path / "q.gguf").stat().st_size <= 350_000


def test_size_counts_a_larger_alignment(puna, model, tmp_path):
    puna("quantize", model, tmp_path / "q.gguf", "--size", "420k", "--override-kv", "general.alignment=int:4096")
    assert 330_000 < (tmp_path / "q.gguf").stat().st_size <= 420_000


def test_a_type_is_not_taken_for_a_file(puna, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "'Q4KM' is not one of the types" in refusal(puna, "quantize", model, "Q4KM", 8)
    assert "and --size or a type" in refusal(puna, "quantize", model, "out.gguf")
    assert "the order is" in refusal(puna, "quantize", model, "Q4_0", "out.gguf")
    assert "--outtype q8_0" in refusal(puna, "convert", model, "q8_0")
    assert "not filled in" in refusal(puna, "convert", model, "m-{ftype}.gguf")
    assert list(tmp_path.iterdir()) == [model]
    puna("quantize", model, "out", "Q8_0")
    assert (tmp_path / "out").exists()


def test_prune_layers(puna, model, tmp_path):
    puna("quantize", "--prune-layers", 0, model, tmp_path / "q.gguf", "COPY")
    kept = {name.replace("blk.1", "blk.0"): t for name, t in contents_of(model).items() if "blk.0" not in name}
    assert contents_of(tmp_path / "q.gguf") == kept
    assert inspected(puna, tmp_path / "q.gguf")["metadata"]["llama.block_count"] == {"type": "uint32", "value": 1}


def test_keep_split_from_any_shard(puna, model, tmp_path):
    puna("split", model, tmp_path / "s", "--split-max-tensors", 15)
    puna("quantize", "--keep-split", tmp_path / "s-00002-of-00002.gguf", tmp_path / "q.gguf", "Q8_0")
    for number in ("00001", "00002"):
        ours, given = (list(tensors_of(tmp_path / f"{stem}-{number}-of-00002.gguf")) for stem in "qs")
        assert ours == given


def test_a_dry_run_writes_nothing(puna, model, tmp_path):
    assert "would write" in puna("quantize", "--dry-run", model, "Q4_0").err
    assert list(tmp_path.iterdir()) == [model]


def test_called_as_llama_quantize(build, model, tmp_path):
    (tmp_path / "llama-quantize").symlink_to(build / "puna")
    runner(tmp_path / "llama-quantize")(model, tmp_path / "q.gguf", "7")
    assert tensors_of(tmp_path / "q.gguf")["blk.0.ffn_up.weight"].tensor_type.name == "Q8_0"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["Q4_Z"], "is not one of the types"),
        (["Q4_0", "many"], "number of threads"),
        (["Q4_0", "--size", "1G"], "not both"),
        (["--size", "12"], "is not a size"),
        (["--size", "1k"], "keys alone"),
        (["Q4_0", "--tensor-type", "attn_v"], "not a rule"),
        (["Q4_0", "--prune-layers", "2"], "cannot prune layer 2"),
    ],
)
def test_bad_arguments(puna, model, tmp_path, args, words):
    assert words in refusal(puna, "quantize", model, tmp_path / "q.gguf", *args)
    assert list(tmp_path.iterdir()) == [model]
