"""Models that --model-url names."""

import pytest
from hub.kit import MODEL, contents, path_of
from hub.mock import REPO, cut_after


@pytest.fixture
def site(serve, hub):
    server = serve(contents(MODEL, "a b-00001-of-00002.gguf", "a b-00002-of-00002.gguf"))
    server.is_plain = True
    server.folder = f"{server.url}/{REPO}/resolve/main/"
    return server


def test_a_file_is_resumed_kept_and_renewed(puna, site):
    def download(*flags):
        return path_of(puna("pull", "-mu", f"{site.folder}{MODEL}?key=1", *flags)).read_bytes()

    site.faults = [cut_after(1000)]
    assert download() == download() == download("--offline") == site.files[MODEL]
    assert [request.headers.get("range") for request in site.downloads()] == [None, "bytes=1000-"]
    assert all(request.path.endswith("?key=1") for request in site.requests)
    site.files[MODEL] = b"newer"
    assert download() == b"newer"


def test_all_shards_come(puna, site):
    folder = path_of(puna("pull", "-mu", site.folder + "a%20b-00001-of-00002.gguf")).parent
    assert (folder / "a%20b-00002-of-00002.gguf").read_bytes() == site.files["a b-00002-of-00002.gguf"]


def test_the_token_goes_only_to_the_hub(puna, site, hub):
    hub.token = "secret"
    for folder in site.folder, f"{hub.url}/{REPO}/resolve/main/":
        puna("pull", "-mu", folder + MODEL, env={"HF_TOKEN": "secret"})
    assert not any("authorization" in request.headers for request in site.requests)


def test_mistakes_are_named(puna, site):
    missing = puna("pull", "-mu", site.folder.replace("//", "//user:secret@") + "none.gguf?secret", check=False)
    assert "none.gguf" in missing.err and "404" in missing.err and "secret" not in missing.err
    for url in site.folder, site.url, "file:///model.gguf", site.folder + "..":
        assert "address of a file" in puna("pull", "-mu", url, check=False).err
