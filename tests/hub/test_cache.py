"""The cache on disk, which huggingface_hub shares."""

import shutil

import huggingface_hub
import pytest
from hub.kit import MODEL, contents, files_in, folder_files, path_of
from hub.mock import REPO, status


def test_huggingface_hub_finds_what_puna_fetched(get, hub, cache):
    hub.files = contents(f"deep/er/{MODEL}")
    path = path_of(get())
    for options in ({"local_files_only": True}, {"endpoint": hub.url}):
        assert huggingface_hub.hf_hub_download(REPO, f"deep/er/{MODEL}", cache_dir=cache, **options) == str(path)
    assert len(hub.downloads()) == 1
    report = huggingface_hub.scan_cache_dir(cache)
    ((revision,),) = (repo.revisions for repo in report.repos)
    assert not report.warnings and (revision.commit_hash, revision.refs) == (hub.commit, {"main"})


def test_puna_finds_what_huggingface_hub_fetched(get, hub, cache):
    hub.files = folder_files()
    for name in hub.files:
        huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, endpoint=hub.url)
    hub.requests.clear()
    assert files_in(path_of(get("--offline"))) == hub.files and not hub.requests
    assert files_in(path_of(get())) == hub.files and not hub.downloads()


def test_the_first_variable_that_is_set_names_the_cache(get, tmp_path):
    places = {"XDG_CACHE_HOME": "huggingface/hub", "HF_HOME": "hub"}
    places |= {"HUGGINGFACE_HUB_CACHE": "", "HF_HUB_CACHE": "", "LLAMA_CACHE": ""}
    env = {}
    for variable, below in places.items():
        env[variable] = f"~/{variable} folder"
        assert path_of(get(env=env)).parents[3] == tmp_path / f"{variable} folder" / below


def test_a_cache_that_cannot_be_made_is_explained(get, tmp_path):
    (tmp_path / "file").touch()
    get(env={"HF_HUB_CACHE": str(tmp_path / "file")}, fails="HF_HUB_CACHE can name another folder")


def test_offline_asks_nobody(get, hub):
    get("--offline", fails="has not been downloaded")
    get(env={"HF_HUB_OFFLINE": "True"}, fails="has not been downloaded")
    assert not hub.requests
    path = path_of(get())
    assert path_of(get("--offline", repo=REPO.lower())) == path
    get("--offline", tag="Q8_0", fails=f"it has {MODEL}")


def test_a_new_commit_reuses_blobs_and_old_snapshots_stay_in_reach(get, hub):
    hub.files |= contents("Tiny-Q8_0.gguf")
    old = path_of(get(tag="Q8_0"))
    get()
    hub.files |= contents("README.md")
    assert path_of(get()).parent.name == hub.commit and len(hub.downloads()) == 2
    assert path_of(get("--offline")).parent.name == hub.commit
    assert path_of(get("--offline", tag="Q8_0")) == old


def test_a_failed_update_leaves_the_old_model(get, hub):
    old = path_of(get())
    hub.files[MODEL], hub.faults = b"newer", [status(404)]
    done = get()
    assert path_of(done) == old and "warning: using the cached" in done.err
    assert path_of(get()).read_bytes() == b"newer"


@pytest.mark.parametrize("damage", [lambda blob: blob.unlink(), lambda blob: blob.write_bytes(b"short")])
def test_a_lost_or_shortened_blob_is_fetched_again(get, hub, damage):
    damage(path_of(get()).resolve())
    assert path_of(get()).read_bytes() == hub.files[MODEL]


def test_a_cache_without_links_serves(get, hub, cache, tmp_path):
    get()
    copy = shutil.copytree(cache, tmp_path / "copy", ignore=shutil.ignore_patterns("blobs"))
    assert path_of(get(env={"HF_HUB_CACHE": str(copy)})).read_bytes() == hub.files[MODEL]
    assert len(hub.downloads()) == 1


def test_the_list_names_whole_models_as_hf_takes_them(get, hub, puna, cache):
    assert puna("run", "--cache-list").out == "number of models in cache: 0\n"
    hub.files |= contents("big/Tiny.q8_0-00001-of-00002.gguf", "big/Tiny.q8_0-00002-of-00002.gguf", "mmproj-F16.gguf")
    get(), get(tag="Q8_0"), get("--file", "mmproj-F16.gguf")
    hub.files |= contents("README.md")
    get()
    hub.files = folder_files()
    get()
    (cache / "models--only--config/snapshots/0").mkdir(parents=True)
    (cache / "models--only--config/snapshots/0/config.json").touch()
    heading, *lines = puna("-cl").out.splitlines()
    assert heading.endswith(": 3") and [line[:6] for line in lines] == ["   1. ", "   2. ", "   3. "]
    assert {line[6:] for line in lines} == {REPO, f"{REPO}:Q4_K_M", f"{REPO}:Q8_0"}
