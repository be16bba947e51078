"""A browser, and pages in it that fail their test on any script error, policy violation or outside request."""

import shutil
import threading

import pytest
from web.mock import Mock

BROWSER_MODULES = {"test_chat.py", "test_files.py", "test_storage.py", "test_served.py", "test_picker.py"}


def pytest_ignore_collect(collection_path, config):
    """These import Playwright, which only the full suite installs."""
    return (collection_path.name in BROWSER_MODULES and not config.getoption("--full")) or None


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def mock():
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def visit(browser):
    """visit(url, **options) opens the page in a browser profile of its own; `beside` opens a tab in another's."""
    contexts, faults = [], []

    def open_page(url, beside=None, script=None, **options):
        if not beside:
            contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options))
        page = (beside.context if beside else contexts[-1]).new_page()
        home = url.split("#")[0]
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith((home, "blob:", "data:")) or faults.append(request.url)
        )
        page.on("dialog", lambda dialog: dialog.accept())
        if script:
            page.add_init_script(script)
        page.goto(url)
        page.locator("#welcome:visible, article").first.wait_for()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(visit, mock):
    return visit(mock.url)
