// Colours the comments, strings, numbers and keywords of code. One rough lexer serves every language.

const MAX_LENGTH = 50_000; // a block is coloured anew as it grows

const words = (text) => new Set(text.split(/\s+/));
const KEYWORDS = words(`and as async await bool break case catch char class const continue def default defer del do
  done double elif else end enum esac except export extends extern false False fi final finally float fn for from func
  function if impl import in int interface is lambda let long loop match mut namespace new nil None not null NULL or
  package pass private pub public raise return self sizeof static struct switch then this throw trait true True try
  type typedef unsigned use using val var void while with yield ALTER AND AS BY CREATE DELETE FROM GROUP HAVING INSERT
  INTO JOIN LIMIT NOT ON OR ORDER SELECT SET TABLE UPDATE VALUES WHERE`);

const QUOTED = String.raw`"(?:[^"\\\n]|\\.)*"?`;
const STRINGS = String.raw`"""[^]*?(?:"""|$)|${QUOTED}|'(?:[^'\\\n]|\\.)*'?|\`[^\`]*\`?`;
const SLASHES = String.raw`//.*|/\*[^]*?(?:\*/|$)`;

function lexer(comments, strings = STRINGS) {
  return new RegExp(String.raw`(${comments})|(${strings})|(\b\d[\w.]*)|[A-Za-z_]\w*(?=(\()?)`, "g");
}

const LEXERS = [
  [
    words(
      "c c++ c# cpp cs csharp cuda dart go java javascript js json jsx kotlin php scala swift ts tsx typescript zig",
    ),
    lexer(SLASHES),
  ],
  [
    words("bash cmake dockerfile julia make perl py python r rb ruby sh shell toml yaml yml zsh"),
    lexer(String.raw`(?<!\S)#.*`),
  ],
  [words("rs rust"), lexer(SLASHES, String.raw`${QUOTED}|'(?:[^'\\]|\\.)'`)],
  [words("lua sql"), lexer("--.*")],
];

export function highlight(code, language) {
  const pattern = LEXERS.find(([names]) => names.has(language.toLowerCase()))?.[1];
  if (!pattern || code.length > MAX_LENGTH) return [code];
  const nodes = [];
  let done = 0;
  for (const match of code.matchAll(pattern)) {
    const [text, comment, string, number, call] = match;
    const kind = (comment && "comment") || (string && "string") || (number && "number") ||
      (KEYWORDS.has(text) && "keyword") || (call && "call");
    if (!kind) continue;
    nodes.push(code.slice(done, match.index), ["span", { class: kind }, text]);
    done = match.index + text.length;
  }
  return [...nodes, code.slice(done)];
}
