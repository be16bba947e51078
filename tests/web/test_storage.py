"""The conversations that the page keeps, exports and imports, in Chromium."""

import copy
import json
from threading import Event

import pytest
from playwright.sync_api import expect
from web.kit import IN_STORE, answer, button, downloaded, exchange, reload, stored, type_and_send

pytestmark = pytest.mark.full

# Version 1 of the format, which every later release must read.
SAVED = {
    "version": 1,
    "id": "c1",
    "title": "Café",
    "system": "Be brief.",
    "edited": 1700000000000,
    "updated": 1700000000000,
    "current": "m2",
    "messages": [
        {"id": "m1", "parent": None, "role": "user", "content": "Où ?"},
        {"id": "m2", "parent": "m1", "role": "assistant", "content": "Ici.", "finish": "stop", "unknown": [1]},
    ],
}
DEAF_TAB = "BroadcastChannel.prototype.postMessage = () => {}"


def file_of(*records, version=1):
    return json.dumps(
        {"format": "puna-conversations", "version": version, "conversations": records}, ensure_ascii=False, indent=1
    )


def import_file(page, content, outcome):
    with page.expect_file_chooser() as chooser:
        button(page, "Import").click()
    chooser.value.set_files({"name": "saved.json", "mimeType": "application/json", "buffer": content})
    expect(page.locator(".toast")).to_contain_text(outcome)
    page.locator(".toast").click()


def exported(page):
    return json.loads(downloaded(page, button(page, "Export all")))["conversations"]


def contents(record):
    return [message["content"] for message in record["messages"]]


def test_rename_search_delete_and_undo(page, mock):
    exchange(page, mock, "Apples", "Red")
    page.get_by_label("Title").fill("Fruit")
    page.keyboard.press("Enter")
    page.get_by_label("Title").fill("A slip")
    page.keyboard.press("Escape")
    button(page, "New conversation").click()
    exchange(page, mock, "Sky", "Blue")
    reload(page)
    expect(page.locator(".row")).to_have_text(["Sky", "Fruit"])
    page.keyboard.press("Control+k")
    page.keyboard.type("RED")
    expect(page.locator(".row")).to_have_text(["Fruit"])
    before = stored(page)
    page.locator(".row").hover()
    button(page, "Delete Fruit").click()
    expect(page.locator(".row")).to_have_count(0)
    assert [record["title"] for record in stored(page)] == ["Sky"]
    button(page, "Undo").click()
    expect(page.locator(".row")).to_have_text(["Fruit"])
    assert stored(page) == before


def test_deleting_stops_the_reply_for_good(page, mock):
    mock.reply("Part", Event())
    type_and_send(page, "Go")
    expect(answer(page)).to_have_text("Part")
    page.locator(".row").hover()
    button(page, "Delete Go").click()
    expect(page.locator("#welcome")).to_be_visible()
    assert mock.disconnected.wait(30)
    assert stored(page) == []


def test_another_tab_follows_a_reply_and_keeps_it_when_its_tab_closes(visit, page, mock):
    other = visit(mock.url, beside=page)
    mock.reply("Part", Event())
    type_and_send(page, "Go")
    other.get_by_role("link", name="Go").click()
    expect(answer(other)).to_have_text("Part")
    page.close()
    reload(other)
    expect(answer(other)).to_have_text("Part")
    expect(other.locator(".figures").last).to_have_text("Unfinished")


def test_tabs_that_miss_each_other_both_keep_their_messages(visit, mock):
    one = visit(mock.url, script=DEAF_TAB)
    exchange(one, mock, "Start", "Begun")
    stored(one)
    two = visit(one.url, beside=one, script=DEAF_TAB)
    one.get_by_label("Title").fill("Renamed")
    exchange(one, mock, "From one", "To one")
    exchange(two, mock, "From two", "To two")
    [record] = stored(two)
    assert sorted(contents(record)) == ["Begun", "From one", "From two", "Start", "To one", "To two"]
    assert record["title"] == "Renamed"
    expect(two.locator(".pager:visible")).to_have_count(1)


def test_full_storage_warns_and_recovers(page, mock):
    devtools = page.context.new_cdp_session(page)
    origin = page.evaluate("location.origin")
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 1})
    exchange(page, mock, "Keep me", "Kept")
    expect(page.locator("#storage-banner")).to_contain_text("storage is full")
    [record] = json.loads(downloaded(page, button(page, "Export")))["conversations"]
    assert contents(record) == ["Keep me", "Kept"] and stored(page) == []
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    button(page, "Try again").click()
    expect(page.locator("#storage-banner")).to_be_hidden()
    assert stored(page) == [record]


def test_works_where_storage_is_forbidden(visit, mock):
    script = """for (const name of ["indexedDB", "localStorage", "sessionStorage"])
        Object.defineProperty(window, name, { get() { throw new DOMException("denied", "SecurityError"); } });"""
    page = visit(mock.url, script=script)
    exchange(page, mock, "Hi", "Hello")
    expect(page.locator("#storage-banner")).to_contain_text("Not saved in this browser: denied")
    assert [contents(record) for record in exported(page)] == [["Hi", "Hello"]]


def test_unreadable_records_are_kept_and_spoil_nothing(page, mock):
    looped = {**SAVED, "id": "b", "messages": [{**SAVED["messages"][0], "parent": "m1"}]}
    records = {"a": "junk", "b": looped, "c1": SAVED, "d": {"version": 2, "title": "Later"}}
    for pair in records.items():
        page.evaluate(IN_STORE % "store.put(argument[1], argument[0])", list(pair))
    reload(page)
    expect(page.locator(".unreadable")).to_contain_text(["Damaged record", 'no valid "parent"', "newer version"])
    assert sorted(map(json.dumps, exported(page))) == sorted(map(json.dumps, records.values()))

    page.get_by_role("link", name="Café").click()
    page.evaluate(IN_STORE % "store.put('spoilt while open', 'c1')")
    exchange(page, mock, "More", "Yes")
    now = stored(page)
    assert all(record in now for record in ("junk", looped, records["d"], "spoilt while open")) and len(now) == 5
    reload(page)
    expect(page.locator(".bubble")).to_have_text(["Où ?", "More"])


def test_export_and_import_carry_everything(visit, page, mock):
    import_file(page, file_of(SAVED).encode(), "Imported 1 conversation.")
    assert exported(page) == [SAVED]
    page.get_by_role("link", name="Café").click()
    markdown = downloaded(page, button(page, "Export as Markdown")).decode()
    assert markdown == "# Café\n\n## System\n\nBe brief.\n\n## User\n\nOù ?\n\n## Assistant\n\nIci.\n"
    exchange(page, mock, "More", "Yes")
    elsewhere = visit(mock.url)
    import_file(elsewhere, downloaded(page, button(page, "Export as JSON")), "Imported 1 conversation.")
    assert stored(elsewhere) == stored(page)


def test_import_replaces_nothing(page, mock):
    text = file_of(SAVED).replace("\n", "\r\n")
    import_file(page, text.encode("utf-8-sig"), "Imported 1")
    page.get_by_role("link", name="Café").click()
    exchange(page, mock, "More", "Yes")
    before = stored(page)
    import_file(page, text.encode("utf-16"), "Imported 1")
    assert stored(page) == before

    changed = copy.deepcopy(SAVED)
    changed["messages"][1]["content"] = "Ailleurs."
    import_file(page, file_of({**SAVED, "title": 3}, changed).encode(), 'number 1: it has no valid "title"')
    import_file(page, text[:-9].encode(), "saved.json: it is not JSON")
    import_file(page, b"[]", "not an export")
    import_file(page, file_of(SAVED, version=2).encode(), "newer version")
    assert sorted(map(contents, stored(page))) == [["Où ?", "Ailleurs."], ["Où ?", "Ici.", "More", "Yes"]]
