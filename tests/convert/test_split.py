import pytest
from convert.kit import contents_of, keys_of, refusal, tensors_of

from model import llama_cpp


def test_split_and_merge_give_the_file_back(puna, model, tmp_path):
    puna("split", model, tmp_path / "s", "--split-max-size", "600K", "--no-tensor-first-split")
    shards = sorted(tmp_path.glob("s-*"))
    sizes = [sum(tensor.n_bytes for tensor in tensors_of(shard).values()) for shard in shards]
    assert sizes[0] == 0 and all(0 < size <= 600_000 for size in sizes[1:])
    assert contents_of(*shards) == contents_of(model)
    assert keys_of(shards[1])["split.count"] == (["UINT16"], len(shards))
    puna("split", "--merge", "--delete-splits", shards[-1], tmp_path / "merged.gguf")
    assert (tmp_path / "merged.gguf").read_bytes() == model.read_bytes() and not list(tmp_path.glob("s-*"))


def test_a_missing_shard(puna, model, tmp_path):
    puna("split", model, tmp_path / "s", "--split-max-tensors", 15)
    first, second = sorted(tmp_path.glob("s-*"))
    second.unlink()
    assert "is missing" in refusal(puna, "split", "--merge", "--delete-splits", first, tmp_path / "m.gguf")
    assert first.exists()


@pytest.mark.full
def test_both_ways_with_llama_cpp(puna, model, tmp_path):
    program = llama_cpp.prefix() / "bin" / "llama-gguf-split"
    puna("split", "--split-max-tensors", 8, model, tmp_path / "ours")
    llama_cpp.run(program, "--split-max-tensors", 8, model, tmp_path / "theirs")
    for ours, theirs in zip(*(sorted(tmp_path.glob(f"{stem}-*")) for stem in ("ours", "theirs")), strict=True):
        assert (keys_of(ours), contents_of(ours)) == (keys_of(theirs), contents_of(theirs))
    llama_cpp.run(program, "--merge", min(tmp_path.glob("ours-*")), tmp_path / "a.gguf")
    puna("split", "--merge", min(tmp_path.glob("theirs-*")), tmp_path / "b.gguf")
    assert contents_of(tmp_path / "a.gguf") == contents_of(tmp_path / "b.gguf") == contents_of(model)
