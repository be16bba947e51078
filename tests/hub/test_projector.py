"""The mmproj file that comes with a model."""

import pytest
from hub.kit import contents, snapshot_of
from hub.mock import REPO

WIDTHS = ["mmproj-F32.gguf", "mmproj-Tiny-f16.gguf", "mmproj-Tiny-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("model", "others", "flags", "expected"),
    [
        ("Tiny-Q4_K_M.gguf", WIDTHS, [], "mmproj-Tiny-Q8_0.gguf"),
        ("Tiny-BF16.gguf", WIDTHS, [], "mmproj-Tiny-f16.gguf"),
        ("big/Tiny-Q8_0.gguf", [*WIDTHS, "big/mmproj-F32.gguf", "bigger/mmproj-Q8_0.gguf"], [], "big/mmproj-F32.gguf"),
        ("Tiny-Q8_0.gguf", ["other/mmproj-Q8_0.gguf", "mmproj.txt"], [], None),
        ("Tiny-Q8_0.gguf", WIDTHS, ["--no-mmproj"], None),
    ],
)
def test_the_nearest_comes_too(puna, serve, cache, monkeypatch, model, others, flags, expected):
    monkeypatch.setenv("HF_ENDPOINT", serve(contents(model, *others, size=50)).url)
    puna("pull", REPO, *flags)
    assert set(snapshot_of(cache)) == {model, expected} - {None}
