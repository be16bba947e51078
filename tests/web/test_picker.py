"""Choosing among the models of a real router."""

import shutil

import pytest
from playwright.sync_api import expect
from server.kit import Server, write_scripted
from web.kit import answer, finished, type_and_send

pytestmark = pytest.mark.full


@pytest.fixture
def router(build, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))
    shutil.copy(write_scripted(tmp_path / "a.gguf"), tmp_path / "b.gguf")
    (tmp_path / "broken.gguf").write_bytes(b"GGUF")
    (tmp_path / "preset.ini").write_text("[a]\nc = 256\n[b]\nc = 512\nload-on-startup = 1\n")
    models = ["--models-dir", tmp_path, "--models-preset", tmp_path / "preset.ini", "--models-max", 1]
    with Server([build / "puna", "serve", *models, "--no-models-autoload", "-dev", "none", "--temp", 0]) as server:
        yield server


def test_the_picker_follows_what_is_loaded(visit, router):
    page = visit(router.url + "/")
    picker = page.get_by_label("Model")
    expect(picker.locator("option")).to_have_text(["a", "b (loaded)", "broken"])
    expect(picker).to_have_value("b")
    expect(page.locator("#context")).to_have_text("0 / 512 tokens")

    picker.select_option("a")
    expect(page.locator("#context")).to_be_hidden()
    assert "a: started" not in router.log()
    type_and_send(page, "!")
    expect(answer(page)).to_have_text("Hello world")
    expect(picker.locator("option")).to_have_text(["a (loaded)", "b", "broken"])
    expect(page.locator("#context")).to_contain_text("/ 256 tokens")
    finished(page)

    picker.select_option("broken")
    type_and_send(page, "!")
    expect(page.locator(".error:visible")).to_contain_text("broken could not load")
    page.reload()
    expect(picker.locator("option")).to_have_text(["a (loaded)", "b", "broken (failed)"])
    expect(picker).to_have_value("broken")


def test_an_empty_router_says_so(visit, build, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path))
    with Server([build / "puna", "serve", "--models-dir", tmp_path]) as server:
        expect(visit(server.url + "/").locator("#server-banner")).to_contain_text("no models")
