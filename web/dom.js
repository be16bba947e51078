// Small helpers over the browser's own interfaces.

export const byId = (id) => document.getElementById(id);

// Children that are strings become text. A function among the attributes listens for the event of that name.
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

// Leaves in place the children that are there already, so that they keep the focus.
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

// The names are those of the symbols in index.html.
export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("aria-hidden", "true");
  use.setAttribute("href", `#i-${name}`);
  svg.append(use);
  return svg;
}

export function iconButton(name, label, click) {
  return element("button", { type: "button", class: "icon", title: label, "aria-label": label, click }, icon(name));
}

export function textButton(label, click, kind = "plain") {
  return element("button", { type: "button", class: kind, click }, label);
}

async function copy(text) {
  if (navigator.clipboard) return await navigator.clipboard.writeText(text);
  // A page from another machine over plain HTTP has only the older way.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!copied) throw new Error("not allowed");
}

export function copyButton(label, getText) {
  const button = iconButton("copy", label, async () => {
    try {
      await copy(getText());
    } catch {
      return toast("The browser would not copy. Select the text and copy it by hand.");
    }
    announce("Copied");
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}

export function download(title, suffix, text) {
  const name = title.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-").slice(0, 60).replace(/^-|-$/g, "") || "conversation";
  const href = URL.createObjectURL(new Blob([text]));
  element("a", { href, download: name + suffix }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Speaks to screen readers only.
export function announce(text) {
  byId("announcer").textContent = text;
}

export function toast(text, ...buttons) {
  const node = element("div", { class: "toast", click: () => node.remove() }, element("span", {}, text), ...buttons);
  byId("toasts").append(node);
  setTimeout(() => node.remove(), buttons.length ? 15_000 : 8000);
}

export const hasTouchKeyboard = () => matchMedia("(pointer: coarse)").matches;

// Enter sends, unless it ends an input method's composition or comes from a touch keyboard, which has no Shift+Enter.
export function isSendKey(event) {
  const composing = event.isComposing || event.keyCode === 229;
  const touch = hasTouchKeyboard() && !event.ctrlKey && !event.metaKey;
  return event.key === "Enter" && !event.shiftKey && !composing && !touch;
}

export function fitToText(area) {
  area.style.height = "auto";
  area.style.height = `${area.scrollHeight + area.offsetHeight - area.clientHeight}px`;
}

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
