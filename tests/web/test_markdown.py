"""The page's Markdown parser, against markdown-it wherever the two are meant to agree."""

import json
import os
import random
import subprocess
from pathlib import Path

import deno
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

REFERENCE = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
DOCUMENTS = [
    "one\ntwo  \nthree\\\nfour\n\n\nfive",
    "one\r\ntwo\r\n\r\n- three\r\n",
    "# A\n## B ##\n###### C#\n####### D\n#tag\n\nE\n===\nF\n---\n\n---\n* * *",
    "*a* **b** ***c*** _d_ __e__ ~~f~~ ~5 snake_case_name 2 * 3 * 4 **open",
    "`a` `` b`c `` `*d*` `open\n\n\\*e\\* C:\\dir\\file \\\\ \\`",
    "```python\ndef f():\n\n\treturn '*x*'\n```\nafter",
    "````md\n```\ninner\n```\n````\n~~~\n```\n~~~",
    "text\n```c\nint still_streaming",
    "  ```\n  a\n    b\n  ```\n\n    indented\n\n      more\n\nend",
    "- a\n- b\n  - c\n    - d\n- e\n\n+ f\n* g",
    "Steps:\n1. a\n\n   more\n2. b\n   ```make\n   all:\n   \tcc\n   ```\n3. c\nlazy\n\nend",
    "7) a\n8) b\n\nIt was in\n1999. Then",
    "- ```\n  a\n  ```\nout\n\n-\n- b\n\t- tab",
    "> a\nlazy\n> > b\n>\n> - c\n\n> # d\ne",
    "x\n| a | b | c |\n|---|:-:|--:|\n| `p\\|q` | **r** |\n| 1 | 2 | 3 |\n\na | b\n--|--\n1 | 2",
    "| not | a table |\n|---|",
    '[a *b*](https://example.com/x_(y) "t") [c](<http://example.com/>) <mailto:a@example.com> [1] x[0][1]',
    "*[a*](https://example.com/) **[b](https://example.com/)**",
    "<script>alert(1)</script> <img src=x onerror=alert(1)> <b>x</b>\n\n<!-- c -->",
    "é **ü** 😀 `😀`",
]


def parse(texts):
    command = [deno.find_deno_bin(), "run", "--no-config", "--no-code-cache", Path(__file__).with_name("parse.js")]
    environment = {**os.environ, "DENO_NO_UPDATE_CHECK": "1"}
    done = subprocess.run(command, input=json.dumps(texts).encode(), env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def convert(nodes):
    """markdown-it's nodes in the page's notation."""
    out = []
    for node in nodes:
        if node.type == "inline":
            out += convert(node.children)
        elif node.type == "text":
            if node.content:
                out.append((out.pop() if out and isinstance(out[-1], str) else "") + node.content)
        elif node.type in ("softbreak", "hardbreak"):
            out.append(["br", {}])
        elif node.type == "code_inline":
            out.append(["code", {}, node.content])
        elif node.type in ("fence", "code_block"):
            out.append(["pre", {"language": node.info}, node.content.removesuffix("\n")])
        else:
            attributes = {name: str(value) for name, value in node.attrs.items() if name in ("href", "start")}
            if "style" in node.attrs:
                attributes["class"] = node.attrs["style"].removeprefix("text-align:")
            out.append([node.tag, attributes, *convert(node.children)])
    return out


def test_agrees_with_markdown_it():
    choose = random.Random(1).choices
    pieces = ["*", "**", "_", "__", "`", "``", "a", "b c", " ", ".", "\\*", "[", "]"]
    lines = ["x " + "".join(choose(pieces, k=9)) + "y" for _ in range(1500)]
    texts = DOCUMENTS + [line for line in lines if "*" * 7 not in line and "_" * 7 not in line]
    for text, tree in zip(texts, parse(texts), strict=True):
        assert tree == convert(SyntaxTreeNode(REFERENCE.parse(text)).children), text


def link(address, label=None):
    return ["a", {"href": address}, label or address]


def paragraph(*nodes):
    return ["p", {}, *nodes]


def test_departs_from_commonmark_where_chats_need_it():
    site = "https://example.com/a_b"
    cases = {
        f"See {site}. (**{site}**)": [paragraph("See ", link(site), ". (", ["strong", {}, link(site)], ")")],
        f"[{site}]({site})": [paragraph(link(site))],
        f"![cat]({site}) ![]({site})": [paragraph(link(site, "cat"), " ", link(site))],
        "&lt; &amp;": [paragraph("&lt; &amp;")],
        "**注意：**这里": [paragraph(["strong", {}, "注意："], "这里")],
        r"so \(a_1 \* b_2\)": [paragraph("so ", ["code", {"class": "formula"}, r"a_1 \* b_2"])],
        "so\n\\[\na \\\\\n- b\n\\]": [paragraph("so"), ["pre", {"language": "tex"}, "a \\\\\n- b"]],
        "$$x$$ costs $5": [paragraph("$$x$$ costs $5")],
        "1. a\n  - b": [["ol", {}, ["li", {}, paragraph("a"), ["ul", {}, ["li", {}, paragraph("b")]]]]],
        "- [x] a": [["ul", {}, ["li", {"class": "task done"}, paragraph("a")]]],
    }
    assert dict(zip(cases, parse(list(cases)), strict=True)) == cases


def test_other_addresses_stay_text():
    addresses = ["javascript:alert(1)", "JaVaScRiPt:x", "data:text/html,x", "file:///etc", "/props", "//a.b", "#x", ""]
    texts = [form.format(address) for address in addresses for form in ("[a]({})", "![a]({})", "[a](<{}>)", "<{}>")]
    assert parse(texts) == [[paragraph(text)] for text in texts]


def depth(node):
    return 1 + max(map(depth, node), default=0) if isinstance(node, list) else 0


def test_a_model_that_repeats_itself_gives_a_shallow_tree_and_loses_no_text():
    count = 10_000
    pieces = ["> ", "- ", "1. ", "*a ", "**a _b ", "[", "[a](", "`` `", "<", "\\(", "|a", "$$\n", "\\[a\n", " ", "#"]
    texts = [piece * count + " END" for piece in pieces] + ["*a " * count + "END" + " a*" * count]
    for tree in parse(texts):
        assert depth(tree) < 100 and "END" in json.dumps(tree)
