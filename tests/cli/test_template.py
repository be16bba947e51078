"""puna template, and the reasoning flags of puna run."""

import codecs
import json
from datetime import datetime

import pytest
from chat.notations import QUESTION, TEMPLATES, TOOLS


@pytest.fixture
def template(puna, tmp_path):
    def run(source, variables, *args, reply=None, **options):
        files = {"chat.jinja": source, "vars.json": variables, "reply.txt": reply or ""}
        for name, content in files.items():
            text = json.dumps(content) if isinstance(content, dict | list) else content
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        parse = [] if reply is None else ["--parse", tmp_path / "reply.txt"]
        return puna("template", tmp_path / "chat.jinja", tmp_path / "vars.json", *parse, *args, **options)

    return run


def test_renders_exactly_the_variables(template):
    assert (
        template("{{ a }} {{ tools is defined }} {{ bos_token is defined }}\n\n", {"a": 2500.0}).out
        == "2500.0 False False\n"
    )


@pytest.mark.parametrize("time", ["2026-01-05T09:07:03", "2024-12-31 23:59", "2000-02-29", "1900-03-01T00:00:00"])
def test_now(template, time):
    form = "%Y-%m-%d %H:%M:%S %A %j"
    done = template(f"{{{{ strftime_now('{form}') }}}}", {}, "--now", time)
    assert done.out == datetime.fromisoformat(time).strftime(form)


@pytest.mark.parametrize("encode", [lambda text: codecs.BOM_UTF8 + text.encode(), lambda text: text.encode("utf-16")])
def test_files_as_people_save_them(template, encode):
    assert template(encode("é\r\n{{ a }}\r\n"), encode('{"a":\r\n1}\r\n')).out == "é\n1"


@pytest.mark.parametrize(
    ("source", "variables", "args", "words"),
    [
        ("\n{{ a b }}", {}, [], "chat.jinja: line 2, column 6"),
        ("{{ raise_exception('No.') }}", {}, [], "No."),
        ("a", "{", [], "vars.json: invalid JSON"),
        ("a", [], [], "vars.json: expected a JSON object"),
        ("a", {}, ["--now", "2025-02-29"], "--now"),
        ("a", {}, ["third"], "unexpected argument"),
        ("{{ a }}", {}, ["--parse", "-"], '"messages"'),
        ("chatml", {}, ["--explain"], "chat.jinja holds no Jinja"),
        ("", {}, ["--explain"], "chat.jinja holds no Jinja"),
    ],
)
def test_errors(template, source, variables, args, words):
    done = template(source, variables, *args, check=False)
    assert done.returncode == 1 and not done.out and words in done.err


def test_parse(template):
    variables = {"messages": [QUESTION], "tools": TOOLS, "thinking": True}
    reply = 'Hm.</muse>Wait.<act>{"tool": "weather", "input": {"city": "Lima"}, "ref": "r1"}</act><|done|>\n'
    assert json.loads(template(TEMPLATES["object"], variables, reply=reply).out) == {
        "role": "assistant",
        "content": "Wait.",
        "reasoning_content": "Hm.",
        "tool_calls": [
            {"id": "r1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Lima"}'}}
        ],
    }
    done = template(TEMPLATES["object"], {"messages": [QUESTION]}, reply=b"a\xff\0b")
    assert json.loads(done.out) == {"role": "assistant", "content": "a\ufffd\0b"}


def test_explain(template):
    lines = [" ".join(line.split()) for line in template(TEMPLATES["lines"], {}, "--explain").out.splitlines()]
    assert {"start <muse>", "form tagged parameters", "open <act NAME>", "switch thinking"} <= set(lines)


# The scripted model follows ~ with "ticktock" for ever, and ! with "Hello world".
THINKING = (
    "{% for m in messages %}{% if m.role == 'user' %}[{{ m.content }}]{% else %}"
    "{% if m.reasoning_content and (loop.last or preserve_thinking) %}<t>~{{ m.reasoning_content }}</t>!{% endif %}"
    "{{ m.content }};{% endif %}{% endfor %}{% if add_generation_prompt %}<t>~{% endif %}"
)


@pytest.mark.parametrize(
    ("args", "out", "err"),
    [
        (["-n", 3], "\n", "ticktocktick\n\n"),
        (["--reasoning-budget", 2], "Hello world\n", "ticktock\n\n"),
        (["--reasoning-budget", 2, "-n", 3], "Hello\n", "ticktock\n\n"),
        (["--reasoning-budget", 2, "-n", 2], "\n", "ticktock\n\n"),
        (["--reasoning-budget", 1, "--reasoning-budget-message", " Enough."], "Hello world\n", "tick Enough.\n\n"),
        (["--reasoning-budget", 1, "--reasoning-format", "none"], "<t>~tick</t>!Hello world\n", ""),
        (["--reasoning-budget", 1, "--skip-chat-parsing"], "tick</t>!Hello world\n", ""),
        (["--reasoning-budget", 0], "Hello world\n", ""),
        (["-rea", "off"], "Hello world\n", ""),
        (["--grammar", 'root ::= "ticktock"'], "ticktock\n", ""),
    ],
)
def test_reasoning_flags(run, args, out, err):
    done = run("--chat-template", THINKING, "-p", "a", "--temp", 0, "--no-show-timings", *args)
    assert done.out == out and done.err.endswith(err) and ("tick" in done.err) == bool(err)


@pytest.mark.parametrize(("flag", "kept"), [("--reasoning-preserve", True), ("--no-reasoning-preserve", False)])
def test_earlier_reasoning(run, flag, kept):
    args = ["--chat-template", THINKING, "--temp", 0, "--reasoning-budget", 1, "--display-prompt", "-cnv", flag]
    assert ("[a]<t>~tick</t>!Hello world;[b]" in run(*args, input=b"a\nb\n").out) == kept


def test_a_schema_follows_the_reasoning(run):
    done = run("--chat-template", THINKING, "-p", "a", "--temp", 0, "--reasoning-budget", 2, "-j", '{"const": [1]}')
    assert json.loads(done.out) == [1] and "ticktock" in done.err
