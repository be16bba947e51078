"""Images and audio on the page: chosen, dropped and pasted."""

import base64
import io
import json

import pytest
from media.samples import encoded, picture, saved, sound, sound_file, text_part
from PIL import Image
from playwright.sync_api import expect
from web.kit import button, downloaded, exchange, finished, reload

pytestmark = pytest.mark.full

PNG, WAV = saved(picture(64, 48)), sound_file(sound(0.1))
PNG_PART = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(PNG)}"}}
TRANSFER = """([name, type, data]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name, { type }));
    return transfer;
}"""
COPY = """async (data) => {
    const blob = new Blob([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], { type: "image/png" });
    await navigator.clipboard.write([new ClipboardItem({ "image/png": blob })]);
}"""


@pytest.fixture
def page(visit, mock):
    mock.modalities = {"vision": True, "audio": True}
    page = visit(mock.url)
    expect(button(page, "Add images or audio")).to_be_visible()
    return page


def drop(page, name, kind, data):
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(TRANSFER, [name, kind, encoded(data)])})


def waiting(page, count):
    expect(page.locator("#tray li")).to_have_count(count)


def sent_image(mock):
    url = mock.sent()[0][1][0]["image_url"]["url"]
    return Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))


def test_dropped_files_are_sent_kept_and_sent_again(page, mock):
    for count, file in enumerate(
        [("a.png", "image/png", PNG), ("b.png", "image/png", PNG), ("c.wav", "audio/wav", WAV)]
    ):
        drop(page, *file)
        waiting(page, count + 1)
    button(page, "Remove b.png").click()
    exchange(page, mock, "What?", "Stripes")
    files = [PNG_PART, {"type": "input_audio", "input_audio": {"data": encoded(WAV)}}]
    assert mock.sent() == [("user", [*files, text_part("What?")])]
    waiting(page, 0)

    reload(page)
    expect(page.get_by_alt_text("a.png")).to_have_js_property("naturalWidth", 64)
    exchange(page, mock, "Sure?", "Yes")
    assert mock.sent() == [("user", [*files, text_part("What?")]), ("assistant", "Stripes"), ("user", "Sure?")]

    mock.reply("Waves")
    button(page, "Edit").first.click()
    page.get_by_label("Edit message").fill("And now?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Waves").first).to_be_visible()
    assert mock.sent() == [("user", [*files, text_part("And now?")])]


def test_a_pasted_image_needs_no_text(page, mock):
    page.evaluate(COPY, encoded(PNG))
    page.get_by_label("Message", exact=True).press("Control+V")
    waiting(page, 1)
    mock.reply("Stripes")
    button(page, "Send").click()
    expect(page.get_by_text("Stripes").first).to_be_visible()
    finished(page)
    assert sent_image(mock).convert("RGB").tobytes() == picture(64, 48).tobytes()


def test_what_the_server_cannot_read_becomes_a_jpeg(page, mock):
    file = {"name": "wide.bmp", "mimeType": "image/bmp", "buffer": saved(picture(5120, 40), "BMP")}
    with page.expect_file_chooser() as chooser:
        button(page, "Add images or audio").click()
    chooser.value.set_files(file)
    waiting(page, 1)
    exchange(page, mock, "What?", "Stripes")
    assert (sent_image(mock).format, sent_image(mock).size) == ("JPEG", (2560, 20))


def test_refusals_name_the_file(page, visit, mock):
    for file, words in [
        (("a.heic", "image/heic", b"\0\0\0\x18ftypheic"), "a.heic was not added: it is damaged, or in a format"),
        (("b.pdf", "application/pdf", b"%PDF"), "b.pdf was not added: only images and audio"),
        (("c.wav", "audio/wav", b""), "c.wav was not added: it is empty"),
    ]:
        drop(page, *file)
        expect(page.get_by_text(words)).to_be_visible()
    waiting(page, 0)

    mock.modalities = {"vision": False, "audio": False}
    page = visit(mock.url)
    expect(page.locator("#model")).to_be_visible()
    expect(page.locator("#attach")).to_be_hidden()
    drop(page, "a.png", "image/png", PNG)
    expect(page.get_by_text("this model takes no images")).to_be_visible()


def test_an_import_may_name_no_address(page, visit, mock):
    drop(page, "a.png", "image/png", PNG)
    waiting(page, 1)
    exchange(page, mock, "What?", "Stripes")
    export = json.loads(downloaded(page, page.locator("#export-one")))
    file = export["conversations"][0]["messages"][0]["files"][0]
    assert file == {"name": "a.png", "url": PNG_PART["image_url"]["url"]}

    file["url"] = mock.url + "icon.svg"
    page = visit(mock.url)
    upload = {"name": "c.json", "mimeType": "application/json", "buffer": json.dumps(export).encode()}
    page.locator("#sidebar input[type=file]").set_input_files(upload)
    expect(page.get_by_text('has no valid "files"')).to_be_visible()
