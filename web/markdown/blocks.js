// Markdown's blocks: CommonMark with tables and task lists, and without HTML. Nodes are as in inline.js.
import { parseInline } from "./inline.js";

const MAX_DEPTH = 16;
const MAX_COLUMNS = 64;

const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const FORMULA = /^ {0,3}(\$\$|\\\[)/;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t]|$)/;
const UNDERLINE = /^ {0,3}(=+|-{2,})[ \t]*$/;
const RULE = /^ {0,3}([-*_])(?:[ \t]*\1){2,}[ \t]*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(\d{1,9})?((?<=\d)[.)]|(?<!\d)[-+*])( {1,4}(?! )|[ \t]|$)/;

const isBlank = (line) => line.trim() === "";
const opensLeaf = (line) => FENCE.test(line) || HEADING.test(line) || RULE.test(line);
const opensBlock = (line) => opensLeaf(line) || QUOTE.test(line) || ITEM.test(line);

// Gives [columns, characters] of the line's indentation, counting no further than `limit` columns.
function indentation(line, limit = Infinity) {
  let columns = 0, at = 0;
  while (columns < limit && (line[at] === " " || line[at] === "\t")) {
    columns += line[at++] === "\t" ? 4 - columns % 4 : 1;
  }
  return [columns, at];
}

const dedent = (line, columns) => line.slice(indentation(line, columns)[1]);

// Whether a line that lacks its container's prefix carries on the paragraph before it.
const isLazy = (line, before) => !isBlank(line) && !opensBlock(line) && !isBlank(before) && !opensLeaf(before);

// Each reader gives [node, the line after it], or nothing if lines[at] does not start a block of its kind.

function fencedCode(lines, at) {
  const [, indent, fence, language] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return;
  const closing = new RegExp(`^ {0,3}${fence[0]}{${fence.length},}[ \\t]*$`);
  let end = at + 1;
  while (end < lines.length && !closing.test(lines[end])) end++;
  const code = lines.slice(at + 1, end).map((line) => dedent(line, indent.length));
  return [["pre", { language }, code.join("\n")], end + 1];
}

function indentedCode(lines, at) {
  let end = at;
  while (end < lines.length && (isBlank(lines[end]) || indentation(lines[end])[0] >= 4)) end++;
  if (end === at) return;
  return [["pre", { language: "" }, lines.slice(at, end).map((line) => dedent(line, 4)).join("\n").trimEnd()], end];
}

function formula(lines, at) {
  const [start, opening] = FORMULA.exec(lines[at]) ?? [];
  if (!start) return;
  const closing = opening === "$$" ? "$$" : "\\]", body = [];
  for (let end = at; end < lines.length && !isBlank(lines[end]); end++) {
    const line = lines[end].slice(end === at ? start.length : 0).trimEnd();
    body.push(line);
    if (line.endsWith(closing)) return [["pre", { language: "tex" }, body.join("\n").slice(0, -2).trim()], end + 1];
    if (end > at && FORMULA.test(line)) return;
  }
}

function heading(lines, at) {
  const [start, marks] = HEADING.exec(lines[at]) ?? [];
  if (!start) return;
  const text = lines[at].slice(start.length).trim().replace(/(^|\s)#+$/, "").trimEnd();
  return [[`h${marks.length}`, {}, ...parseInline(text)], at + 1];
}

function rule(lines, at) {
  if (RULE.test(lines[at])) return [["hr", {}], at + 1];
}

function quote(lines, at, depth) {
  if (depth >= MAX_DEPTH || !QUOTE.test(lines[at])) return;
  const inner = [];
  for (; at < lines.length && (QUOTE.test(lines[at]) || isLazy(lines[at], inner.at(-1))); at++) {
    inner.push(lines[at].replace(QUOTE, ""));
  }
  return [["blockquote", {}, ...parseBlocks(inner, depth + 1)], at];
}

function listItem(lines, at, depth) {
  const [start, indent] = ITEM.exec(lines[at]);
  const [box = "", tick] = /^\[([ xX])\] /.exec(lines[at].slice(start.length)) ?? [];
  const inner = [lines[at].slice(start.length + box.length)];
  for (at++; at < lines.length; at++) {
    // Two columns are enough. CommonMark asks for the marker's width, which models often fall short of.
    if (isBlank(lines[at]) || indentation(lines[at])[0] >= indent.length + 2) {
      inner.push(dedent(lines[at], start.length));
    } else if (isLazy(lines[at], inner.at(-1))) inner.push(lines[at]);
    else break;
  }
  const attributes = box ? { class: tick === " " ? "task" : "task done" } : {};
  return [["li", attributes, ...parseBlocks(inner, depth + 1)], at];
}

function list(lines, at, depth) {
  const [, , number, marker] = ITEM.exec(lines[at]) ?? [];
  if (depth >= MAX_DEPTH || !marker) return;
  const node = number ? ["ol", Number(number) === 1 ? {} : { start: String(Number(number)) }] : ["ul", {}];
  while (at < lines.length && ITEM.exec(lines[at])?.[3] === marker && !RULE.test(lines[at])) {
    const [item, next] = listItem(lines, at, depth);
    node.push(item);
    at = next;
  }
  return [node, at];
}

function cells(line) {
  const row = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return row.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

// Gives each column's attributes, if a table starts at lines[at].
function tableColumns(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return;
  const marks = cells(lines[at + 1]);
  if (marks.length > MAX_COLUMNS || marks.length !== cells(lines[at]).length) return;
  if (!marks.every((mark) => /^:?-+:?$/.test(mark))) return;
  return marks.map((mark) => mark.endsWith(":") ? { class: mark.startsWith(":") ? "center" : "right" } : {});
}

function table(lines, at) {
  const columns = tableColumns(lines, at);
  if (!columns) return;
  const row = (line, tag) => {
    const texts = cells(line);
    texts.push(texts.splice(columns.length - 1).join(" | ")); // text beyond the last column is still shown
    return ["tr", {}, ...columns.map((attributes, i) => [tag, attributes, ...parseInline(texts[i] ?? "")])];
  };
  const head = ["thead", {}, row(lines[at], "th")], body = ["tbody", {}];
  for (at += 2; at < lines.length && !isBlank(lines[at]) && !opensBlock(lines[at]); at++) {
    body.push(row(lines[at], "td"));
  }
  return [["table", {}, head, body], at];
}

function endsParagraph(lines, at) {
  const line = lines[at], number = ITEM.exec(line)?.[2];
  if (number) return Number(number) === 1; // a sentence may wrap before "1999."
  return isBlank(line) || opensBlock(line) || UNDERLINE.test(line) || formula(lines, at) || tableColumns(lines, at);
}

function paragraph(lines, at) {
  let end = at + 1;
  while (end < lines.length && !endsParagraph(lines, end)) end++;
  const nodes = parseInline(lines.slice(at, end).map((line) => line.trimStart()).join("\n").trimEnd());
  const underline = UNDERLINE.exec(lines[end] ?? "")?.[1];
  return underline ? [[underline[0] === "=" ? "h1" : "h2", {}, ...nodes], end + 1] : [["p", {}, ...nodes], end];
}

const READERS = [indentedCode, fencedCode, formula, heading, rule, quote, list, table, paragraph];

function parseBlocks(lines, depth) {
  const nodes = [];
  for (let at = 0; at < lines.length;) {
    let read = isBlank(lines[at]) && [null, at + 1];
    for (const reader of READERS) read ||= reader(lines, at, depth);
    if (read[0]) nodes.push(read[0]);
    at = read[1];
  }
  return nodes;
}

// A block of code is ["pre", {language}, text]. One that is still being streamed runs to the end of the text.
export function parseMarkdown(text) {
  return parseBlocks(text.split(/\r\n?|\n/), 0);
}
