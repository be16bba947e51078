"""puna pull, puna list, puna rm and puna convert -hf."""

from convert.kit import model_of, refusal
from hub.kit import contents, files_in, path_of, snapshot_of
from hub.mock import REPO
from model.files import write_folder

SHARDS = [f"big/Tiny-Q8_0-0000{i}-of-00002.gguf" for i in (1, 2)]


def test_pull_list_and_remove(puna, serve, cache, monkeypatch):
    files = contents("Tiny-Q4_0.gguf", *SHARDS, size=2048)
    files["Tiny-Q5_0.gguf"] = files["Tiny-Q4_0.gguf"]  # so the two share a blob
    monkeypatch.setenv("HF_ENDPOINT", serve(files).url)
    done = puna("pull", *(f"{REPO}:{tag}" for tag in ("Q4_0", "Q5_0", "Q8_0")))
    assert path_of(done).read_bytes() == files["Tiny-Q4_0.gguf"]
    listed = {line.split()[2]: line.split()[0] for line in puna("list").out.splitlines()}
    assert listed == {f"{REPO}:Q4_0": "2.0", f"{REPO}:Q5_0": "2.0", f"{REPO}:Q8_0": "4.0"}

    for name in (f"{REPO}:Q6_K", f"{REPO}:", "other/repo", "../..", "."):
        refusal(puna, "rm", name)
    assert snapshot_of(cache) == files
    puna("rm", f"{REPO}:q8_0", f"{REPO}:Q4_0")
    assert snapshot_of(cache) == {"Tiny-Q5_0.gguf": files["Tiny-Q5_0.gguf"]}
    assert len(list(cache.glob("*/blobs/*"))) == 1
    puna("rm", REPO)
    assert not list(cache.glob("models--*")) and puna("list").out == ""


def test_convert_a_repository(puna, serve, cache, monkeypatch, tmp_path):
    folder = write_folder(tmp_path / "local", *model_of("llama"))
    monkeypatch.setenv("HF_ENDPOINT", serve(files_in(folder)).url)
    puna("convert", "-hf", f"{REPO}:Q8_0", tmp_path / "a.gguf")
    puna("convert", folder, tmp_path / "b.gguf", "--outtype", "q8_0", "--model-name", REPO.split("/")[1])
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
