"""What a user does on the page."""

from playwright.sync_api import expect


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def answer(page):
    return page.locator(".assistant > .prose").last


def type_and_send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def finished(page):
    expect(page.locator("#stop")).to_be_hidden()


def exchange(page, mock, question, reply):
    mock.reply(reply)
    type_and_send(page, question)
    expect(answer(page)).to_have_text(reply)
    finished(page)


def stored(page):
    """Every record in the browser's database, read after the writes that are under way."""
    return page.evaluate(IN_STORE % "store.getAll()")


IN_STORE = """(argument) => new Promise((resolve) => {
    indexedDB.open("puna").onsuccess = ({ target }) => {
        const transaction = target.result.transaction("conversations", "readwrite");
        const store = transaction.objectStore("conversations"), request = %s;
        transaction.oncomplete = () => resolve(request.result);
    };
})"""


def reload(page):
    stored(page)
    page.reload()


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_bytes()
