// Ties the page together: which conversation is open, the composer, the server's state and the keyboard.
import { describeServer } from "./api.js";
import { addMessage, branch, newConversation, toFile, toMarkdown } from "./conversation.js";
import { announce, byId, download, element, fitToText, hasTouchKeyboard, isSendKey, textButton } from "./dom.js";
import { Tray } from "./files.js";
import { Library } from "./library.js";
import { chooseModel, showModels } from "./picker.js";
import { drafts, preferences } from "./preferences.js";
import { reply, running } from "./reply.js";
import { openSettings, samplingOptions, setUpSettings, showDefaults } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { Thread } from "./thread.js";

const RETRY_INTERVAL = 2000; // ms
const RENDER_INTERVAL = 40; // ms; drawing every frame would take processor time from a model on the same machine

const input = byId("input"), narrow = matchMedia("(max-width: 800px)");
const library = new Library(), sidebar = new Sidebar(library), tray = new Tray();
const thread = new Thread({
  edit: (message, text) => ask(opened(), message.parent, text, message.files),
  regenerate: (message) => answer(opened(), message.parent),
  choose(message, by) {
    opened().current = message.id;
    library.save(opened());
    render();
    thread.focusPager(message, by);
  },
});
let server = { models: [], contextSize: 0 }, openId = "", retryTimer, renderTimer;

const opened = () => library.conversations.get(openId);
const canSend = () => (input.value.trim() || tray.files.length > 0) && !tray.isReading;
const on = (id, listener) => byId(id).addEventListener("click", listener);

// An empty text hides the banner.
function showBanner(id, text, ...buttons) {
  const banner = byId(id);
  banner.hidden = !text;
  if (text && banner.firstChild?.textContent !== text) banner.replaceChildren(element("span", {}, text), ...buttons);
}

function renderStorage() {
  const [error] = library.unsaved.values(), { loadError } = library;
  const cause = error?.name === "QuotaExceededError" ? "its storage is full" : error?.message;
  showBanner(
    "storage-banner",
    error
      ? `Not saved in this browser: ${cause}. Export your conversations before you close the page.`
      : loadError && `Saved conversations cannot be read: ${loadError.message}`,
    textButton("Export", () => sidebar.exportAll()),
    textButton("Try again", () => error ? library.saveUnsaved() : location.reload()),
  );
}

function renderContext(conversation) {
  const used = (conversation && branch(conversation).findLast(({ context }) => context)?.context) ?? 0;
  const size = server.contextSize, meter = byId("context").firstElementChild;
  byId("context").hidden = !size;
  byId("context").classList.toggle("tight", used > 0.9 * size);
  meter.value = size && used / size;
  meter.nextElementSibling.textContent = `${used.toLocaleString("en")} / ${size.toLocaleString("en")} tokens`;
}

function render() {
  clearTimeout(renderTimer);
  renderTimer = null;
  const conversation = opened(), writing = running.get(openId)?.message, title = byId("title");
  thread.show(conversation, writing);
  sidebar.show(openId);
  renderContext(conversation);
  renderStorage();
  document.title = conversation ? `${conversation.title} · Puna` : "Puna";
  if (document.activeElement !== title) title.value = conversation?.title ?? "";
  title.hidden = byId("export-markdown").hidden = byId("export-one").hidden = !conversation;
  byId("send").hidden = Boolean(writing);
  byId("stop").hidden = !writing;
  byId("send").disabled = !canSend();
}

function renderSoon() {
  renderTimer ??= setTimeout(render, RENDER_INTERVAL);
}

function connectSoon() {
  clearTimeout(retryTimer);
  retryTimer = setTimeout(connect, RETRY_INTERVAL);
}

async function connect() {
  clearTimeout(retryTimer);
  try {
    server = await describeServer(chooseModel);
  } catch (error) {
    if (error.status === 401) {
      return showBanner(
        "server-banner",
        error.message,
        textButton("Enter key", () => openSettings(opened(), "api_key")),
      );
    }
    connectSoon();
    return showBanner("server-banner", error.message);
  }
  showBanner("server-banner", server.isRouter && !server.models.length ? "The server offers no models." : "");
  showDefaults(server.defaults);
  tray.accept(server.modalities);
  showModels(server.models);
  if (server.models.some(({ status }) => status === "loading")) connectSoon();
  renderSoon();
}

function focusInput() {
  if (!hasTouchKeyboard()) input.focus(); // it would cover the conversation
}

async function answer(conversation, parent) {
  const options = { model: byId("model").value || undefined, ...samplingOptions() };
  const replied = reply(library, conversation, parent, options, renderSoon);
  render();
  thread.follow();
  focusInput();
  announce("");
  if (server.isRouter) connectSoon(); // to show a long load
  const { message, error } = await replied;
  renderSoon();
  if (conversation === opened()) announce(message.content);
  // The server may have restarted with another model, or have loaded this one.
  if (error || message.model !== options.model || server.isRouter) connect();
}

function ask(conversation, parent, text, files) {
  answer(conversation, addMessage(conversation, parent, "user", text, files).id);
}

function setInput(text) {
  input.value = text;
  fitToText(input);
}

function send() {
  if (!canSend() || running.has(openId)) return;
  const text = input.value, files = tray.take();
  const conversation = opened() ?? newConversation(text.trim() || files[0].name, preferences.get("system"));
  drafts.set(openId, "");
  setInput("");
  if (conversation.id !== openId) history.pushState(null, "", `#${openId = conversation.id}`);
  tray.open(openId);
  ask(conversation, branch(conversation).at(-1)?.id ?? null, text, files);
  navigator.storage?.persist?.().catch(() => {}); // asks the browser not to evict; it is free to decline
}

function amend(fields) {
  const conversation = opened();
  if (!conversation) return false;
  library.save(Object.assign(conversation, fields, { edited: Math.max(Date.now(), conversation.edited + 1) }));
  return true;
}

function showSidebar(shown) {
  document.body.classList.toggle("with-sidebar", shown);
  byId("toggle-sidebar").setAttribute("aria-expanded", shown);
  document.querySelector("main").inert = shown && narrow.matches;
  if (shown && narrow.matches) byId("new").focus();
  else if (!shown && byId("sidebar").contains(document.activeElement)) byId("toggle-sidebar").focus();
}

function route() {
  byId("title").blur();
  openId = new URLSearchParams(`id=${location.hash.slice(1)}`).get("id");
  setInput(drafts.get(openId));
  tray.open(openId);
  if (narrow.matches) showSidebar(false);
  render();
  thread.follow();
  focusInput();
}

function goTo(hash) {
  if (hash !== location.hash) history.pushState(null, "", hash || location.pathname + location.search);
  route();
}

function onShortcut(event) {
  if (event.defaultPrevented || event.isComposing || byId("settings").open) return;
  const chord = (event.ctrlKey || event.metaKey) && `${event.shiftKey ? "shift+" : ""}${event.key.toLowerCase()}`;
  if (event.key === "Escape" && document.querySelector("main").inert) showSidebar(false);
  else if (event.key === "Escape" && running.has(openId)) running.get(openId).stop();
  else if (chord === "shift+o") goTo("");
  else if (chord === ",") openSettings(opened());
  else if (chord === "k") {
    showSidebar(true);
    byId("search").focus();
  } else return;
  event.preventDefault();
}

input.addEventListener("input", () => {
  drafts.set(openId, input.value);
  fitToText(input);
  byId("send").disabled = !canSend();
});
input.addEventListener("keydown", (event) => {
  if (isSendKey(event)) send();
  else if (event.key === "ArrowUp" && !input.value) thread.editLast();
  else return;
  event.preventDefault();
});
byId("title").addEventListener("change", ({ target }) => target.value.trim() && amend({ title: target.value.trim() }));
byId("title").addEventListener("blur", renderSoon);
byId("title").addEventListener("keydown", (event) => {
  if (event.isComposing || !["Escape", "Enter"].includes(event.key)) return;
  if (event.key === "Escape") event.target.value = opened().title;
  event.preventDefault();
  input.focus();
});
byId("model").addEventListener("change", ({ target }) => {
  preferences.set("model", target.value);
  if (server.isRouter) connect();
});
on("send", send);
on("stop", () => {
  running.get(openId)?.stop();
  focusInput();
});
on("new", () => goTo(""));
on("conversations", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goTo(link.hash);
});
on("suggestions", ({ target }) => {
  if (!target.matches("button")) return;
  setInput(target.textContent.trim());
  send();
});
on("toggle-sidebar", () => showSidebar(!document.body.classList.contains("with-sidebar")));
on("backdrop", () => showSidebar(false));
on("open-settings", () => openSettings(opened()));
on("export-one", () => download(opened().title, ".json", toFile([opened()])));
on("export-markdown", () => download(opened().title, ".md", toMarkdown(opened())));
narrow.addEventListener("change", () => showSidebar(!narrow.matches));
library.addEventListener("change", renderSoon);
tray.addEventListener("change", renderSoon);
addEventListener("keydown", onShortcut);
addEventListener("popstate", route);
addEventListener("beforeunload", (event) => {
  if (library.hasUnwritten || running.size > 0 || tray.holdsAny) event.preventDefault();
});

setUpSettings({ setSystem: (system) => amend({ system }), onClose: connect });
showSidebar(!narrow.matches);
connect();
await library.load();
route();
