"""Chatting on the page, in Chromium."""

from threading import Event

import pytest
from playwright.sync_api import expect
from web.kit import answer, button, exchange, finished, reload, type_and_send
from web.mock import HANG_UP, delta

pytestmark = pytest.mark.full


def test_a_reply_streams_with_folded_reasoning_and_figures(page, mock):
    thought, begun = Event(), Event()
    mock.reply(delta(reasoning_content="Let me *see*."), thought, "Hé", begun, "llo **wor", "ld** 😀")
    type_and_send(page, "Hi")
    expect(page.locator("summary:visible")).to_have_text("Thinking…")
    thought.set()
    expect(answer(page)).to_have_text("Hé")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.assistant > .prose p'))")
    begun.set()
    expect(answer(page)).to_have_text("Héllo world 😀")
    assert page.evaluate("getSelection().toString()").startswith("Hé")
    expect(page.locator(".assistant .figures")).to_have_text("30 tokens · 42.5 tokens/s")
    expect(page.locator("#context")).to_have_text("150 / 4,096 tokens")
    expect(page.get_by_text("Let me")).to_be_hidden()
    page.locator("summary:visible").click()
    expect(page.locator(".reasoning em")).to_have_text("see")
    finished(page)
    exchange(page, mock, "More", "Fine")
    earlier = {"role": "assistant", "content": "Héllo **world** 😀", "reasoning_content": "Let me *see*."}
    assert mock.requests[-1]["messages"][1] == earlier


@pytest.mark.parametrize("script", [None, "delete Navigator.prototype.clipboard"], ids=["secure", "plain HTTP"])
def test_code_is_coloured_and_copied_as_written(visit, mock, script):
    code = 'def f():\n\treturn "<b>"  # it\'s 1\n\nf()'
    page = visit(mock.url, script=script)
    mock.reply(*f"```python\n{code}\n```")
    type_and_send(page, "Code")
    finished(page)
    expect(page.locator(".code .keyword")).to_have_text(["def", "return"])
    button(page, "Copy code").click()
    expect(page.locator("#announcer")).to_have_text("Copied")
    page.locator("#input").press("Control+v")
    expect(page.locator("#input")).to_have_value(code)


def test_text_is_never_markup(visit, mock):
    markup = '<img src="x.png" onerror="throw 1"><b>bold</b>'
    mock.models = [markup.replace("/", "")]
    page = visit(mock.url)
    mock.reply(
        f"{markup} [a](javascript:void(0)) ![cat]({mock.url}cat.png)\n```<i>\n{markup}\n```",
        {"error": {"message": markup}},
    )
    type_and_send(page, markup)
    for place in (".bubble", ".row a", ".error:visible", "pre"):
        expect(page.locator(place)).to_have_text(markup)
    expect(answer(page).locator("p")).to_have_text(f"{markup} [a](javascript:void(0)) cat")
    expect(answer(page).locator("a")).to_have_attribute("href", f"{mock.url}cat.png")
    expect(page.locator("b, i, img:not([src='icon.svg'])")).to_have_count(0)


def test_stop_hangs_up_and_keeps_the_text(page, mock):
    mock.reply("So far", Event())
    type_and_send(page, "Go")
    expect(answer(page)).to_have_text("So far")
    page.keyboard.press("Escape")
    expect(page.locator(".assistant .figures")).to_have_text("Stopped")
    assert mock.disconnected.wait(30)
    reload(page)
    expect(answer(page)).to_have_text("So far")


def test_edit_and_regenerate_keep_the_earlier_versions(page, mock):
    exchange(page, mock, "One", "First")
    exchange(page, mock, "Two", "Second")
    mock.reply("Again")
    button(page, "Regenerate").first.click()
    expect(page.locator(".bubble, .assistant > .prose")).to_have_text(["One", "Again"])
    assert mock.sent() == [("user", "One")]
    finished(page)

    mock.reply("Edited")
    page.keyboard.press("ArrowUp")
    page.keyboard.type(" more")
    page.keyboard.press("Enter")
    expect(answer(page)).to_have_text("Edited")
    assert mock.sent() == [("user", "One more")]
    finished(page)

    reload(page)
    button(page.locator(".user"), "Previous version").click()
    button(page.locator(".assistant"), "Previous version").click()
    expect(page.locator(".bubble, .assistant > .prose")).to_have_text(["One", "First", "Two", "Second"])
    expect(button(page.locator(".assistant").first, "Next version")).to_be_focused()


def test_failures_say_why_and_lose_nothing(page, mock):
    mock.reply(400, "request (5000 tokens) exceeds the available context size")
    type_and_send(page, "One")
    expect(page.locator(".error:visible")).to_contain_text("exceeds the available context")
    mock.reply("Half", HANG_UP)
    type_and_send(page, "Two")
    expect(page.locator(".error").last).to_contain_text("connection closed")
    expect(answer(page)).to_have_text("Half")
    assert mock.sent() == [("user", "One\n\nTwo")]
    mock.reply("Long", delta("length"))
    button(page, "Regenerate").last.click()
    expect(page.locator(".figures").last).to_contain_text("Cut off")


def test_settings_reach_the_request_and_last(visit, mock):
    mock.models = ["mock.gguf", "other.gguf"]
    page = visit(mock.url)
    exchange(page, mock, "Plain", "Yes")
    assert set(mock.requests[0]) == {"model", "messages", "stream", "stream_options", "timings_per_token"}
    page.keyboard.press("Control+Shift+O")
    page.get_by_label("Model").select_option("other.gguf")
    page.keyboard.press("Control+,")
    page.keyboard.type("Be brief.")
    expect(page.get_by_label("Top-p")).to_have_attribute("placeholder", "0.95")
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Thinking").select_option("off")
    page.get_by_label("Top-p").fill("7")
    button(page, "Done").click()
    expect(page.get_by_label("Top-p")).to_be_focused()
    page.get_by_label("Top-p").fill("0.5")
    button(page, "Done").click()
    reload(page)
    expect(page.get_by_label("Model")).to_have_value("other.gguf")
    exchange(page, mock, "Tuned", "Yes")
    wanted = {"model": "other.gguf", "temperature": 0, "top_p": 0.5, "chat_template_kwargs": {"enable_thinking": False}}
    assert {name: mock.requests[-1][name] for name in wanted} == wanted
    assert mock.sent() == [("system", "Be brief."), ("user", "Tuned")]
    page.get_by_role("link", name="Plain").click()
    exchange(page, mock, "Still", "No prompt")
    assert mock.sent()[0] == ("user", "Plain")


def test_waits_for_the_model_and_asks_for_the_key(visit, mock):
    mock.loading, mock.key = True, "sesame"
    page = visit(mock.url)
    expect(page.locator("#server-banner")).to_have_text("Loading model")
    mock.loading = False
    for key, complaint in (("wrong", "needs an API key"), (" sesame ", "refused the API key")):
        expect(page.locator("#server-banner")).to_contain_text(complaint)
        button(page, "Enter key").click()
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
    expect(page.locator("#server-banner")).to_be_hidden()
    exchange(page, mock, "Hi", "Welcome")


def test_a_reply_goes_on_while_another_conversation_is_open(page, mock):
    later = Event()
    mock.reply("Slow", later, " reply")
    type_and_send(page, "First")
    expect(answer(page)).to_have_text("Slow")
    page.locator("#input").fill("A draft")
    button(page, "New conversation").click()
    exchange(page, mock, "Second", "Quick")
    later.set()
    page.go_back()
    page.go_back()
    expect(answer(page)).to_have_text("Slow reply")
    expect(page.locator("#input")).to_have_value("A draft")


def test_follows_a_reply_until_the_reader_scrolls_up(page, mock):
    more = Event()
    mock.reply("line\n\n" * 60 + "middle", more, "\n\nline" * 60 + "\n\nlast")
    type_and_send(page, "Long")
    expect(page.get_by_text("middle")).to_be_in_viewport()
    page.locator("#scroller").evaluate("(node) => node.scrollTop = 0")
    expect(button(page, "Go to the end")).to_be_visible()
    more.set()
    finished(page)
    expect(page.locator(".bubble")).to_be_in_viewport()
    button(page, "Go to the end").click()
    expect(answer(page).get_by_text("last")).to_be_in_viewport()


def test_fits_a_phone_and_follows_the_theme(visit, mock):
    page = visit(mock.url, viewport={"width": 340, "height": 640}, is_mobile=True, has_touch=True, color_scheme="dark")
    mock.reply(f"{'w' * 200}\n```\n{'c' * 200}\n```\n{'|column' * 20}\n{'|-' * 20}")
    type_and_send(page, "u" * 200)
    expect(page.locator("#input")).to_have_value("u" * 200 + "\n")
    button(page, "Send").tap()
    expect(page.locator("table")).to_be_visible()
    for place in ("html", "#scroller"):
        assert page.locator(place).evaluate("(node) => node.scrollWidth") == 340
    expect(page.locator("#sidebar")).to_be_hidden()
    button(page, "Conversations").tap()
    page.locator(".row a").tap()
    expect(page.locator("#sidebar")).to_be_hidden()

    expect(page.locator("body")).to_have_css("background-color", "rgb(28, 26, 25)")
    button(page, "Settings").tap()
    page.get_by_label("Theme").select_option("light")
    reload(page)
    expect(page.locator("body")).to_have_css("background-color", "rgb(253, 251, 248)")
