"""Replies as models really write them, mistakes included."""

import pytest
from chat.notations import HARMONY, PLAIN, QUESTION, TEMPLATES, TOOLS, tool, typed

LIMA = [("weather", {"city": "Lima"})]
CALL = '<act>{"tool": "weather", "input": {"city": "Lima"}}</act>'
REQUEST = {"messages": [QUESTION], "tools": TOOLS}


@pytest.fixture
def check(turn):
    """Each case is a reply and its summary, or None if it must all be content."""

    def run(template, cases, **request):
        result = turn(template, {**REQUEST, **request}, replies=[reply for reply, _ in cases])
        for (reply, wanted), parsed in zip(cases, result["parsed"], strict=True):
            assert parsed == (wanted or ("", reply, [])), reply

    return run


def test_content_and_reasoning(check):
    cases = [
        ("", None),
        ("  Two  spaces, a < b, <ac and <muse> later.\n", None),
        ("<|done|> is no end here", None),
        ("Hi.<|done|>\n", ("", "Hi.", [])),
        ("Hi.<|done|></s>", ("", "Hi.", [])),
        ("\n<muse>\n Hm.\n\nYes. \n</muse>\n\n    code", ("Hm.\n\nYes.", "    code", [])),
        ("<muse>Never done", ("Never done", "", [])),
        (f"<muse>Maybe {CALL}? No.</muse>Hi", (f"Maybe {CALL}? No.", "Hi", [])),
        (f"<muse>Call it.\n{CALL}\n", ("Call it.", "", LIMA)),
    ]
    check(TEMPLATES["object"], cases)


def test_a_prompt_may_open_the_reasoning(check):
    cases = [("Hm.</muse>Hi", ("Hm.", "Hi", [])), ("<muse>Hm.</muse>Hi", ("Hm.", "Hi", [])), ("Hm.", ("Hm.", "", []))]
    check(TEMPLATES["object"], cases, chat_template_kwargs={"enable_thinking": True})


@pytest.mark.parametrize(("name", "reasoning"), [("none", ""), ("deepseek-legacy", "Hm.")])
def test_reasoning_formats(check, name, reasoning):
    inline = "<muse>\nHm.\n</muse>\n\nHi"
    check(TEMPLATES["object"], [(inline + CALL, (reasoning, inline, LIMA))], reasoning_format=name)
    opened = {"reasoning_format": name, "chat_template_kwargs": {"enable_thinking": True}}
    check(TEMPLATES["object"], [(inline.removeprefix("<muse>"), (reasoning, inline, []))], **opened)


def test_json_calls(check):
    deep = "[" * 100000
    cases = [
        (f"One moment.\n\n{CALL}\n {CALL}\n{CALL} \n", ("", "One moment.", LIMA * 3)),
        (f"Before {CALL} after", ("", "Before\nafter", LIMA)),
        ('<act>\n{"input":{"city":"Lima",},"tool":"weather"}', ("", "", LIMA)),
        ("<act>{'name': 'weather', 'arguments': '{\"city\": \"Lima\"}'}</act>", ("", "", LIMA)),
        ('<act>{"tool": "ping"}</act>', ("", "", [("ping", {})])),
        (
            r'<act>{"tool": "ping", "input": {"a": "\ud83d\ude80 \ud83d \d \u0000 </act>", "b": 1' + "0" * 30 + "}}",
            ("", "", [("ping", {"a": "🚀 \ufffd \\d \0 </act>", "b": 10**30})]),
        ),
        (f"<act>{{oops}}</act>{CALL}", ("", "<act>{oops}</act>", LIMA)),
        (f'{CALL}<act>{{"tool": "weather", "inp', ("", '<act>{"tool": "weather", "inp', LIMA)),
        (CALL.replace("weather", "rain"), None),
        ('<act>{"tool": "weather", "city": "Lima"}</act>', None),
        ('<act>{"tool": "weather", "input": [1]}</act>', None),
        ('<act>{"tool": "weather", "input": {"a": ' + deep, None),
    ]
    check(TEMPLATES["object"], cases)
    check(TEMPLATES["object"], [(CALL, None)], tool_choice="none")
    check(TEMPLATES["object"], [(CALL, None)], tools=None)


def test_calls_with_no_marker_count_only_at_the_start(check):
    bare = TEMPLATES["object"].replace("<act>", "").replace("</act>", "")
    call = '{"tool": "weather", "input": {"city": "Lima"}}'
    cases = [(call, ("", "", LIMA)), (f"<|python_tag|>{call}", ("", "", LIMA)), (f"Try {call}", None)]
    check(bare, [*cases, ('{"tool": "weather"}', None), ('{"a": 1}', None)])


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (typed("string"), "null", "null"),
        (typed("string"), '"quoted"', '"quoted"'),
        (typed("string"), "\n  a </set> b\n", "\n  a </set> b\n"),
        (typed("integer"), " 12 ", 12),
        (typed("integer"), "twelve", "twelve"),
        (typed("boolean"), "True", True),
        (typed("array"), "['a', None]", ["a", None]),
        (typed(["string", "null"]), "null", None),
        (typed(["string", "null"]), "12", "12"),
        ({"anyOf": [typed("integer"), typed("null")]}, "12", 12),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/code"}, "007", "007"),
        ({"allOf": [{"$ref": "#/$defs/code"}]}, "7", "7"),
        ({"$ref": "#/$defs/loop"}, "7", 7),
        ({}, "plain", "plain"),
    ],
)
def test_tagged_values_take_their_type_from_the_schema(check, schema, text, value):
    definitions = {"code": typed("string"), "loop": {"anyOf": [{"$ref": "#/$defs/loop"}] * 2}}
    reply = f"<act f>\n<set a>\n{text}\n</set>\n</act>"
    tools = [tool("f", {"a": schema}, **{"$defs": definitions})]
    check(TEMPLATES["lines"], [(reply, ("", "", [("f", {"a": value})]))], tools=tools)


def test_tagged_calls_need_their_end(check):
    check(TEMPLATES["lines"], [("<act weather>\n<set city>\nLima\n</set>\n", None), ("<act ping>", None)])


def test_python_calls(check):
    calls = [("weather", {"city": "It's\n"}), ("ping", {})]
    check(TEMPLATES["python"], [("<py>weather( city = 'It\\'s\\n', ), ping()</py>", ("", "", calls))])


def test_harmony(check):
    think, turn = "<|channel|>analysis<|message|>Hm.", "<|end|><|start|>assistant"
    body = '<|message|>{"city": "Lima"}<|call|>'
    cases = [
        (f"{think}{turn}<|channel|>final<|message|>Hi<|return|>", ("Hm.", "Hi", [])),
        (f"{think}{turn}<|channel|>commentary to=functions.weather <|constrain|>json{body}", ("Hm.", "", LIMA)),
        (f" to=functions.weather<|channel|>commentary json{body}", ("", "", LIMA)),
        (
            f"<|channel|>commentary<|message|>Wait.{turn}<|channel|>commentary to=functions.weather{body}",
            ("", "Wait.", LIMA),
        ),
        (f"{think}{turn}{think}{turn}<|channel|>final<|message|>Hi", ("Hm.\nHm.", "Hi", [])),
    ]
    check(HARMONY, cases)


def test_the_generic_scheme(check):
    check(PLAIN, [('<tool_call>\n{"name": "weather", "arguments": {"city": "Lima"}}\n</tool_call>', ("", "", LIMA))])


def test_text_and_calls_are_sent_as_soon_as_they_are_sure(turn):
    replies = ["<muse>Hm, so", "Hello <a", "Hello <b", CALL]
    sent = [messages[1]["streamed"] for messages in turn(TEMPLATES["object"], REQUEST, replies=replies)["messages"]]
    assert sent[0]["reasoning_content"] == "Hm, so"
    assert [message["content"] for message in sent[1:3]] == ["Hello", "Hello <b"]
    assert len(sent[3]["tool_calls"]) == 1


def test_long_replies_take_linear_time(turn):
    """Reading either of these again at every piece or marker would run into the runner's timeout."""
    long, broken = "x > y\n" * 50000, "<act weather>\n<set city>\n" * 20000
    replies = [f"<act weather>\n<set city>\n{long}\n</set>\n</act>", broken]
    parsed = turn(TEMPLATES["lines"], REQUEST, replies=replies, pieces=[3])["parsed"]
    assert parsed == [("", "", [("weather", {"city": long})]), ("", broken, [])]


def test_parsing_can_be_skipped(turn):
    reply = f"<muse>Hm.</muse>{CALL}"
    result = turn(TEMPLATES["object"], REQUEST, replies=[reply], settings={"skip_parsing": True})
    assert result["parsed"] == [("", reply, [])]
