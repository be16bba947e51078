"""The page as `puna serve` hands it out, talking to the default model."""

import re

import pytest
from playwright.sync_api import expect
from server.kit import Server
from web.kit import answer, button, finished, type_and_send
from web.mock import WEB

pytestmark = pytest.mark.full

KEY = "sesame"


@pytest.fixture(scope="module")
def url(build, puna):
    command = [build / "puna", "serve", "-c", "1024", "--api-key", KEY, "--api-prefix", "/chat"]
    puna("run", "-p", "Hi", "-n", 1, timeout=1800)  # downloads the model
    with Server(command) as server:
        yield f"{server.url}/chat/"


def test_every_file_is_embedded_as_it_is(visit, url):
    requests = visit(url).request
    for path in WEB.rglob("*.*"):
        assert requests.get(url + path.relative_to(WEB).as_posix()).body() == path.read_bytes(), path


def test_chats_stops_and_overflows(visit, url):
    page = visit(url)
    button(page, "Enter key").click()
    page.get_by_label("API key").fill(KEY)
    page.get_by_label("Temperature").fill("0")
    button(page, "Done").click()
    expect(page.locator("#context")).to_have_text("0 / 1,024 tokens")

    type_and_send(page, "What is the capital of France?")
    expect(answer(page)).to_contain_text("Paris")
    finished(page)
    expect(page.locator(".figures").last).to_have_text(re.compile(r"^\d+ tokens · [\d.]+ tokens/s$"))
    expect(page.locator("#context")).to_have_text(re.compile(r"^\d\d+ / 1,024"))

    type_and_send(page, "Write a long story about a llama.")
    expect(page.locator(".assistant[aria-busy=true] p").first).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator(".figures").last).to_contain_text("Stopped")

    type_and_send(page, "word " * 2000)
    expect(page.locator(".error:visible")).to_contain_text("exceeds the available context size")
