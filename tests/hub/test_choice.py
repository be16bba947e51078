"""Which files are taken for the model, on hubs that list them and on those that do not."""

import pytest
from hub.kit import MODEL, contents, files_in, folder_files, path_of, snapshot_of
from hub.mock import REPO

QUANTS = ["mmproj-Q4_K_M.gguf", "Tiny-BF16.gguf", "Tiny-Q8_0.gguf", MODEL, "Tiny-UD-Q4_K_XL.gguf", "README.md"]
SHARDS = [f"Q6_K/Tiny-Q6_K-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
HUB_KINDS = {"whole": {"refs", "tree"}, "tree": {"tree"}, "siblings": {"revision"}, "headers": set(), "plain": set()}


@pytest.fixture(params=HUB_KINDS)
def any_hub(request, hub):
    hub.routes, hub.is_plain = HUB_KINDS[request.param], request.param == "plain"
    return hub


@pytest.mark.parametrize(
    ("names", "tag", "expected"),
    [
        (QUANTS, None, MODEL),
        (QUANTS, "latest", MODEL),
        (QUANTS[:3], None, "Tiny-Q8_0.gguf"),
        (QUANTS[:2], None, "Tiny-BF16.gguf"),
        (QUANTS, "q8_0", "Tiny-Q8_0.gguf"),
        (QUANTS, "Q4_K_XL", "Tiny-UD-Q4_K_XL.gguf"),
        (QUANTS, "F16", "Tiny-BF16.gguf"),
        (["imatrix.gguf", "mtp-a.gguf", "eagle3-a.gguf", "dflash-a.gguf", "dspark-a.gguf", "A.GGUF"], None, "A.GGUF"),
        (["../../../a.gguf", "/b.gguf", "naïve model #1?.gguf"], None, "naïve model #1?.gguf"),
        ([*folder_files(), MODEL], None, MODEL),
    ],
)
def test_picks_one_gguf(get, hub, cache, names, tag, expected):
    hub.files, hub.page_size = contents(*names, size=50), 2
    assert path_of(get(tag=tag)).name == expected
    assert snapshot_of(cache) == {expected: hub.files[expected]}


def test_a_tag_without_a_match_lists_the_files(get, hub):
    hub.files = contents(*QUANTS, *SHARDS, size=50)
    names = ", ".join([*QUANTS[1:5], SHARDS[0]])
    get(tag="Q4_K", fails=f"has no 'Q4_K' file; it has {names}\n")
    get("--file", "tiny.gguf", fails=f"has no file 'tiny.gguf'; it has {names}\n")
    hub.files = contents(*(f"Tiny-{i}.gguf" for i in range(500)), size=1)
    get(tag="Q4_K", fails="...\n")
    assert not hub.downloads()


def test_gguf_on_any_hub(get, any_hub, cache):
    any_hub.files = contents(*QUANTS, "config.json", size=50)
    assert path_of(get()).read_bytes() == any_hub.files[MODEL]
    assert path_of(get(tag="bf16")).read_bytes() == any_hub.files["Tiny-BF16.gguf"]
    assert path_of(get()) == path_of(get("--offline"))
    assert len(any_hub.downloads()) == 2
    assert any_hub.is_plain or path_of(get()).parent.name == any_hub.commit


@pytest.mark.parametrize("name", ["Tiny.Q4_K_M.gguf", "tiny-q4_k_m.gguf", "tiny.Q4_K_M.gguf", "Tiny-Q8_0.gguf"])
def test_guesses_the_usual_names(get, hub, name):
    hub.files, hub.routes = contents(name), set()
    assert path_of(get()).name == name


def test_a_name_that_cannot_be_guessed_needs_the_flag(get, hub):
    hub.files, hub.routes = contents("odd.gguf"), set()
    get(fails="name the file with -hff")
    assert path_of(get("--file", "odd.gguf", tag="Q8_0")).name == "odd.gguf"


def test_any_shard_brings_all_and_yields_the_first(get, any_hub, cache):
    any_hub.files = contents(*SHARDS, MODEL)
    assert str(path_of(get("--file", SHARDS[1]))).endswith(SHARDS[0])
    assert snapshot_of(cache) == contents(*SHARDS)
    assert str(path_of(get("--offline", tag="Q6_K"))).endswith(SHARDS[0])


def test_a_missing_shard_is_refused_before_any_download(get, any_hub):
    any_hub.files = contents(*SHARDS[:2])
    get("--file", SHARDS[0], fails=SHARDS[2])
    assert not any_hub.downloads()


@pytest.mark.parametrize("shards", [(), ("a-1.safetensors", "a-2.safetensors")])
def test_safetensors_on_any_hub(get, any_hub, shards):
    wanted = folder_files(shards)
    any_hub.files = wanted | contents("README.md", "consolidated.safetensors", "onnx/model.onnx", "pytorch_model.bin")
    done = get()
    assert files_in(path_of(done)) == wanted and done.out.splitlines()[1] == ""
    assert get("--offline", tag="q4_0").out.splitlines() == [str(path_of(done)), "Q4_0"]


@pytest.mark.parametrize(
    ("files", "tag", "words"),
    [
        (folder_files(), "Q3_K_M", "cannot be loaded as 'Q3_K_M'; choose from F32"),
        (contents("config.json", "model.safetensors"), None, "has no file 'tokenizer.json'"),
        (contents("config.json", "pytorch_model.bin"), None, ".bin files are not read"),
        (contents("adapter_model.safetensors"), None, "holds an adapter"),
        (contents("preset.ini"), None, "preset.ini is not read"),
    ],
)
def test_refuses_before_downloading(get, hub, files, tag, words):
    hub.files = files
    get(tag=tag, fails=words)
    assert not hub.downloads()


def test_an_index_cannot_lead_out_of_the_snapshot(get, any_hub, cache):
    any_hub.files = folder_files(["../outside.safetensors"])
    get(fails="outside.safetensors")
    assert not list(cache.rglob("outside.safetensors"))


@pytest.mark.parametrize(
    "repo", ["", "model.gguf", "a/", "/a", "a/b/c", "../a", "a/..", "a/b c", "a/b?c", "a/" + "b" * 97]
)
def test_refuses_what_is_no_repository(get, hub, repo):
    get(repo=repo, fails="user/repo")
    assert not hub.requests


@pytest.mark.parametrize("name", ["../a.gguf", "/a.gguf", "", "model.safetensors"])
def test_refuses_what_is_no_gguf_of_the_repository(get, hub, name):
    get("--file", name, fails="for GGUF files" if "safetensors" in name else "not a path inside a repository")


@pytest.mark.parametrize("repo", [f"hf.co/{REPO}", f"https://huggingface.co/{REPO}/", f"{REPO}:"])
def test_takes_a_pasted_address(get, repo):
    assert path_of(get(repo=repo)).name == MODEL
