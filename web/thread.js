// Shows the messages of the open conversation.
import { branch, versions } from "./conversation.js";
import {
  byId,
  copyButton,
  count,
  element,
  fitToText,
  icon,
  iconButton,
  isSendKey,
  setChildren,
  textButton,
} from "./dom.js";
import { fileView } from "./files.js";
import { renderMarkdown } from "./markdown/render.js";
import { drafts } from "./preferences.js";

const ENDINGS = { length: "Cut off at the token limit", stopped: "Stopped", undefined: "Unfinished" };

// `actions` has edit(message, text), regenerate(message) and choose(message).
class MessageView {
  #shown = {};
  #others = [];
  #editor = null;

  constructor(message, actions) {
    this.message = message;
    this.actions = actions;
    const mine = message.role === "user";
    this.body = element("div", mine ? { class: "bubble", dir: "auto" } : { class: "prose" });
    this.thoughts = element("div", { class: "prose" });
    this.thoughtsLabel = element("span");
    const summary = element("summary", {}, icon("next"), this.thoughtsLabel);
    this.reasoning = element("details", { class: "reasoning", toggle: () => this.#showText() }, summary, this.thoughts);
    this.error = element("p", { class: "error", role: "alert" });
    this.figures = element("span", { class: "figures" });
    this.position = element("span");
    this.previous = iconButton("previous", "Previous version", () => this.#step(-1));
    this.next = iconButton("next", "Next version", () => this.#step(1));
    this.pager = element("span", { class: "pager" }, this.previous, this.position, this.next);
    this.redo = mine
      ? iconButton("edit", "Edit", () => this.edit())
      : iconButton("redo", "Regenerate", () => actions.regenerate(message));
    this.copy = copyButton("Copy message", () => message.content);
    this.footer = element("footer", {}, this.pager, this.copy, this.redo, this.figures);
    const attributes = { class: message.role, "aria-label": mine ? "You" : "Assistant" };
    const files = message.files && element("ul", { class: "files" }, ...message.files.map((file) => fileView(file)));
    this.node = element("article", attributes, files, this.reasoning, this.body, this.error, this.footer);
  }

  // `writing` is the message that is being streamed in this conversation, if any.
  update(conversation, writing) {
    const { message } = this, live = message === writing;
    this.busy = Boolean(writing);
    this.#others = versions(conversation, message);
    const at = this.#others.indexOf(message);
    const fields = { ...message, content: 0, reasoning: 0, files: 0 };
    const state = JSON.stringify([fields, live, this.busy, at, this.#others.length]);
    this.#showText();
    this.reasoning.hidden = !message.reasoning;
    this.reasoning.classList.toggle("active", live && !message.content);
    const label = live && !message.content ? "Thinking…" : "Reasoning";
    if (this.thoughtsLabel.textContent !== label) this.thoughtsLabel.textContent = label;
    if (state === this.#shown.state) return;
    this.#shown.state = state;

    this.node.setAttribute("aria-busy", live);
    this.error.hidden = !message.error;
    this.error.textContent = message.error ?? "";
    this.pager.hidden = this.#others.length < 2;
    this.position.textContent = `${at + 1} / ${this.#others.length}`;
    this.previous.disabled = this.busy || at === 0;
    this.next.disabled = this.busy || at === this.#others.length - 1;
    this.redo.disabled = this.busy;
    this.figures.title = message.model ?? "";
    this.figures.textContent = [
      message.role === "assistant" && !live && Object.hasOwn(ENDINGS, message.finish) && ENDINGS[message.finish],
      message.tokens && count(message.tokens, "token"),
      message.speed && `${message.speed.toFixed(1)} tokens/s`,
    ].filter(Boolean).join(" · ");
  }

  edit() {
    if (this.#editor || this.busy) return;
    const { id, content } = this.message;
    const area = element("textarea", { "aria-label": "Edit message", dir: "auto", rows: 1 });
    const close = () => {
      drafts.set(id, "");
      this.#editor.remove();
      this.#editor = null;
      this.body.hidden = this.footer.hidden = false;
      this.redo.focus();
    };
    const send = () => {
      if (!(area.value.trim() || this.message.files) || this.busy) return;
      close();
      this.actions.edit(this.message, area.value);
    };
    area.value = drafts.get(id) || content;
    area.addEventListener("input", () => {
      drafts.set(id, area.value);
      fitToText(area);
    });
    area.addEventListener("keydown", (event) => {
      if (isSendKey(event)) send();
      else if (event.key === "Escape" && !event.isComposing) close();
      else return;
      event.preventDefault();
    });
    const buttons = element("div", {}, textButton("Cancel", close), textButton("Send", send, "primary"));
    this.node.append(this.#editor = element("div", { class: "editor" }, area, buttons));
    this.body.hidden = this.footer.hidden = true;
    fitToText(area);
    area.focus();
  }

  #step(by) {
    this.actions.choose(this.#others[this.#others.indexOf(this.message) + by], by);
  }

  #showText() {
    const { role, content, reasoning = "" } = this.message, shown = this.#shown;
    if (shown.content !== content) {
      if (role === "user") this.body.textContent = content;
      else renderMarkdown(this.body, content);
      shown.content = content;
    }
    if (this.reasoning.open && shown.reasoning !== reasoning) {
      renderMarkdown(this.thoughts, shown.reasoning = reasoning);
    }
  }
}

export class Thread {
  #views = new Map();
  #following = true;
  #scroller = byId("scroller");

  constructor(actions) {
    this.actions = actions;
    // The view follows a growing reply until the reader scrolls up.
    let lastTop = 0;
    this.#scroller.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#scroller, below = scrollHeight - scrollTop - clientHeight;
      if (scrollTop < lastTop) this.#following = below < 4;
      else if (below < 32) this.#following = true;
      lastTop = scrollTop;
      byId("to-end").hidden = this.#following;
    });
    byId("to-end").addEventListener("click", () => this.follow());
  }

  follow() {
    this.#following = byId("to-end").hidden = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  show(conversation, writing) {
    const messages = conversation ? branch(conversation) : [];
    const view = (message) => [message, this.#views.get(message) ?? new MessageView(message, this.actions)];
    this.#views = new Map(messages.map(view));
    for (const view of this.#views.values()) view.update(conversation, writing);
    setChildren(byId("messages"), Array.from(this.#views.values(), ({ node }) => node));
    byId("welcome").hidden = messages.length > 0;
    if (this.#following) this.follow();
  }

  editLast() {
    [...this.#views.values()].findLast(({ message }) => message.role === "user")?.edit();
  }

  // Keeps the keyboard on the arrows when one version has replaced another.
  focusPager(message, by) {
    const { previous, next } = this.#views.get(message);
    (by > 0 ? [next, previous] : [previous, next]).find((button) => !button.disabled)?.focus();
  }
}
