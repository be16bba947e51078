// Shows Markdown as DOM nodes. No text is ever parsed as HTML.
import { copyButton, element } from "../dom.js";
import { parseMarkdown } from "./blocks.js";
import { highlight } from "./highlight.js";

// For each element made here: the tag and attributes that it stands for, and where its children go.
const made = new WeakMap();

// Gives the element, and the one within it for the children if they differ.
function create(tag, attributes) {
  if (tag === "pre") {
    const code = element("code");
    const bar = element(
      "figcaption",
      {},
      attributes.language || "text",
      copyButton("Copy code", () => code.textContent),
    );
    return [element("figure", { class: "code" }, bar, element("pre", { tabindex: 0 }, code)), code];
  }
  if (tag === "table") {
    const table = element("table");
    return [element("div", { class: "table", tabindex: 0 }, table), table];
  }
  if (tag === "a") {
    return [element("a", { ...attributes, title: attributes.href, target: "_blank", rel: "noopener noreferrer" })];
  }
  return [element(tag, /^(p|h\d|ul|ol)$/.test(tag) ? { ...attributes, dir: "auto" } : attributes)];
}

function patchText(old, text) {
  if (!(old instanceof Text) || !text.startsWith(old.data)) return new Text(text);
  if (text.length > old.length) old.appendData(text.slice(old.length));
  return old;
}

function patchElement(old, node) {
  const [tag, attributes] = node, kind = JSON.stringify([tag, attributes]);
  if (made.get(old)?.kind !== kind) {
    const [outer, inner = outer] = create(tag, attributes);
    made.set(old = outer, { kind, inner });
  }
  const state = made.get(old);
  if (tag !== "pre") patch(state.inner, node.slice(2));
  else if (state.code !== node[2]) patch(state.inner, highlight(state.code = node[2], attributes.language));
  return old;
}

// Changes only what differs, so that selections, focus and scrolling survive while a reply grows.
function patch(parent, nodes) {
  const before = [...parent.childNodes];
  nodes.forEach((node, i) => {
    const child = typeof node === "string" ? patchText(before[i], node) : patchElement(before[i], node);
    if (!before[i]) parent.append(child);
    else if (child !== before[i]) before[i].replaceWith(child);
  });
  for (const extra of before.slice(nodes.length)) extra.remove();
}

export function renderMarkdown(parent, text) {
  patch(parent, parseMarkdown(text));
}
