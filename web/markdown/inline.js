// Markdown within a paragraph. A node is a string, which is only ever text, or [tag, attributes, ...nodes].

// These bound the work for each character and the depth of the result, whatever a model writes.
const MAX_OPENERS = 16;
const MAX_RUN = 6;
const MAX_SPAN = 2048;

const SPECIAL = /\\[^]|`+|\*+|_+|~+|!?\[|\]|<|\n|\bhttps?:\/\//g;
const ESCAPE = /\\([!-/:-@[-`{-~])/g;
const PUNCTUATION = /[\p{P}\p{S}]/u;
const UNSPACED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/u;
const DESTINATION = /^\( ?(?:<([^<>\n]*)>|((?:[^\s()\\]|\\.|\([^\s()]*\))*))(?: +(?:"[^"]*"|'[^']*'))? ?\)/;

function safeAddress(text) {
  try {
    const url = new URL(text);
    return ["http:", "https:", "mailto:"].includes(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}

function withoutLinks(nodes) {
  return nodes.flatMap((node) => node[0] === "a" && Array.isArray(node) ? node.slice(2) : [node]);
}

function joinText(items) {
  const nodes = [];
  for (const item of items) {
    const node = item.mark ? item.mark.repeat(item.left) : item;
    if (typeof node === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += node;
    else if (node !== "") nodes.push(node);
  }
  return nodes;
}

// CommonMark's rule for whether a run of marks can open or close emphasis, by the character on each side.
function markRun(run, before = " ", after = " ") {
  const faces = (inner, outer) =>
    /\S/.test(inner) &&
    (!PUNCTUATION.test(inner) || /\s/.test(outer) || PUNCTUATION.test(outer) || UNSPACED_SCRIPT.test(outer));
  const mark = run[0], left = faces(after, before), right = faces(before, after);
  if (run.length > MAX_RUN || (mark === "~" && run.length !== 2)) return run;
  const opens = left && (mark !== "_" || !right || PUNCTUATION.test(before));
  const closes = right && (mark !== "_" || !left || PUNCTUATION.test(after));
  return { mark, size: run.length, left: run.length, opens, closes };
}

function canPair(opener, closer) {
  const ambiguous = opener.closes || closer.opens;
  return opener.mark === closer.mark && !(ambiguous && (opener.size + closer.size) % 3 === 0 && closer.size % 3 !== 0);
}

function emphasize(items) {
  const out = [], openers = [];
  for (const item of items) {
    while (item.closes && item.left > 0) {
      const found = openers.findLastIndex((at) => canPair(out[at], item));
      if (found < 0) break;
      const at = openers[found], used = Math.min(2, out[at].left, item.left);
      const tag = item.mark === "~" ? "s" : used === 2 ? "strong" : "em";
      out.push([tag, {}, ...joinText(out.splice(at + 1))]);
      item.left -= used;
      out[at].left -= used;
      openers.length = found + (out[at].left > 0 ? 1 : 0);
    }
    if (item.opens && item.left > 0 && openers.push(out.length) > MAX_OPENERS) openers.shift();
    out.push(item);
  }
  return joinText(out);
}

// Each of these readers gives [node, characters used], or nothing if the text is not of its kind.

function codeSpan(text, at, ticks, unclosed) {
  if (unclosed.has(ticks)) return;
  const runs = /`+/g;
  runs.lastIndex = at + ticks.length;
  for (let run; (run = runs.exec(text));) {
    if (run[0] !== ticks) continue;
    const code = text.slice(at + ticks.length, run.index).replaceAll("\n", " ");
    const padded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    return [["code", {}, padded ? code.slice(1, -1) : code], runs.lastIndex - at];
  }
  unclosed.add(ticks);
}

// TeX is kept as it was written, where Markdown would eat its backslashes.
function formula(ahead) {
  const end = ahead.indexOf("\\)");
  if (end > 2) return [["code", { class: "formula" }, ahead.slice(2, end).trim()], end + 2];
}

function bracketedAddress(ahead) {
  const [whole, address] = /^<([^\s<>]+:[^\s<>]*)>/.exec(ahead.slice(0, ahead.indexOf(">") + 1)) ?? [];
  const href = address && safeAddress(address);
  if (href) return [["a", { href }, address], whole.length];
}

function bareAddress(ahead) {
  const [whole] = /^(?:[^\s<>[\]()"`\u3000-\u303f\uff00-\uff65]|\([^\s()]*\))+/.exec(ahead);
  let end = whole.length;
  while (".,:;!?*_~'".includes(whole[end - 1])) end--;
  const address = whole.slice(0, end), href = safeAddress(address);
  if (href) return [["a", { href }, address], end];
}

// Takes the link's label off `items`. An image becomes a link too: showing it would call on its host.
function link(ahead, items, start) {
  const match = start !== undefined && DESTINATION.exec(ahead.slice(1));
  const href = match && safeAddress((match[1] ?? match[2]).replace(ESCAPE, "$1"));
  if (!href) return;
  const label = emphasize(withoutLinks(items.splice(start).slice(1)));
  return [["a", { href }, ...(label.length ? label : [href])], match[0].length + 1];
}

export function parseInline(text) {
  const items = [], unclosed = new Set();
  let brackets = [], done = 0;
  for (;;) {
    SPECIAL.lastIndex = done;
    const match = SPECIAL.exec(text);
    if (!match) return emphasize([...items, text.slice(done)]);
    const token = match[0], at = match.index, ahead = text.slice(at, at + MAX_SPAN);
    const plain = text.slice(done, at);
    items.push(token === "\n" ? plain.trimEnd() : plain);

    let read;
    if (token === "\n" || token === "\\\n") read = [["br", {}], token.length];
    else if (token[0] === "\\") read = (token === "\\(" && formula(ahead)) || [token.replace(ESCAPE, "$1"), 2];
    else if (token[0] === "`") read = codeSpan(text, at, token, unclosed);
    else if ("*_~".includes(token[0])) read = [markRun(token, text[at - 1], text[at + token.length]), token.length];
    else if (token === "<") read = bracketedAddress(ahead);
    else if (token[0] === "h") read = bareAddress(ahead);
    else if (token !== "]") brackets.push(items.length);
    else if ((read = link(ahead, items, brackets.pop()))) brackets = [];

    const [item, used] = read ?? [token, token.length];
    items.push(item);
    done = at + used;
  }
}
