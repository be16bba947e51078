"""From a request to its prompt, its tokens and its grammar."""

import json

import pytest
from chat.notations import HARMONY, PLAIN, QUESTION, TEMPLATES, TOOLS, call, tool, typed

OBJECT, LINES = TEMPLATES["object"], TEMPLATES["lines"]
CALL = '<act>{"tool": "ping", "input": {}, "ref": "a"}</act>'
ASSISTANT = "<|turn|>assistant\n"
USUAL_SWITCH = OBJECT.replace("thinking", "enable_thinking")
NO_REASONING = {"reasoning_effort": "none"}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


AGENT = [
    message("system", "Be brief."),
    message("developer", [{"type": "text", "text": "Use tools."}]),
    message("user", [{"type": "text", "text": "First."}, {"type": "text", "text": "Second."}]),
    message(
        "assistant",
        None,
        reasoning_content="Two calls.",
        tool_calls=[call("weather", '{"city": "Lima"}', "call_0123456789"), call("ping", '{"oops', "toolu_01")],
    ),
    message("tool", "Sunny", tool_call_id="call_0123456789"),
    message("tool", [{"type": "text", "text": "Pong"}], tool_call_id="toolu_01"),
    message("assistant", "It is fine."),
    message("system", "Now in French."),
    message("user", "Thanks."),
]


def test_every_published_template_takes_an_agents_conversation(published, turns):
    tools = [*TOOLS, {"type": "function", "function": {"name": "bare_tool"}}]
    jobs = [{"template": source, "request": {"messages": AGENT, "tools": tools}} for source in published.values()]
    words = ["Be brief.", "Use tools.", "First.", "Second.", "Lima", "oops", "Sunny", "Pong", "French", "bare_tool"]
    faults = []
    for name, result in zip(published, turns(jobs), strict=True):
        missing = [word for word in words if word not in result.get("prompt", "")]
        if missing:
            faults.append((name, missing, result.get("error")))
    assert not faults


def test_requests_that_a_template_takes_as_they_are_render_as_they_are(published, conversations, render_all, turns):
    names = ["Qwen3.5-4B.jinja", "meta-llama-Llama-3.1-8B-Instruct.jinja", "google-gemma-4-31B-it.jinja"]
    cases = [(published[n], conversations[c]) for n in names for c in ["multi_turn", "tools_offered", "tool_call"]]
    rendered = render_all(cases, {"bos_token": "<s>", "eos_token": "</s>", "enable_thinking": True})
    results = turns([{"template": source, "request": request} for source, request in cases])
    assert [result["prompt"] for result in results] == [result["text"] for result in rendered]


def test_a_template_with_no_tools_and_no_system_role(turn):
    prompt = turn(PLAIN, {"messages": AGENT, "tools": TOOLS})["prompt"]
    assert prompt.startswith("<|turn|>user\nBe brief.\n\nYou can call these tools")
    assert json.dumps(TOOLS[0]["function"]) in prompt
    assert '<tool_call>\n{"name": "weather", "arguments": {"city": "Lima"}}\n</tool_call>\n<tool_call>' in prompt
    assert '{"raw_arguments": "{\\"oops"}' in prompt
    assert "user\n<tool_response>\nSunny\n</tool_response>\n\n<tool_response>\nPong" in prompt


def test_parallel_calls_are_split_for_a_template_that_takes_one(turn):
    prompt = turn(HARMONY, {"messages": AGENT, "tools": TOOLS})["prompt"]
    places = [prompt.index(word) for word in ["functions.weather", "Sunny", "functions.ping", "Pong"]]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("request_", "settings", "ending"),
    [
        ({}, {"reasoning": True}, "<muse>"),
        ({}, {"reasoning": False}, "<muse></muse>"),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"reasoning": False}, "<muse>"),
        ({"reasoning_effort": "none"}, {"reasoning": True}, "<muse></muse>"),
        ({"reasoning_budget_tokens": 0}, {"reasoning": True}, "<muse></muse>"),
    ],
)
def test_reasoning_switch(turn, request_, settings, ending):
    for source in [OBJECT, USUAL_SWITCH]:
        assert turn(source, {"messages": [QUESTION], **request_}, settings=settings)["prompt"].endswith(ending)


def test_auto_turns_on_only_enable_thinking(turn):
    request = {"messages": [QUESTION]}
    assert turn(USUAL_SWITCH, request)["prompt"].endswith("<muse>")
    assert turn(USUAL_SWITCH, request, settings={"variables": {"enable_thinking": False}})["prompt"].endswith("</muse>")
    assert turn(OBJECT, request)["prompt"].endswith(ASSISTANT)


def test_reasoning_is_closed_where_a_template_has_no_switch(turn):
    always, off = OBJECT.replace("thinking is true", "true"), {"reasoning": False}
    assert turn(always, {"messages": [QUESTION]}, settings=off)["prompt"].endswith("<muse></muse>\n")
    prompt = turn(HARMONY, {"messages": [QUESTION]}, settings=off)["prompt"]
    assert prompt.endswith("assistant<|channel|>analysis<|message|><|end|><|start|>assistant")


def test_effort_and_preservation_reach_the_template(turn):
    source = "{{ reasoning_effort }} {{ preserve_thinking }} {{ clear_thinking }} {{ messages[0].content }}"
    request = {"messages": [QUESTION], "reasoning_effort": "low"}
    assert turn(source, request, settings={"preserve": True})["prompt"] == "low True False What now?"
    assert turn(source, request, settings={"preserve": False})["prompt"] == "low False True What now?"


@pytest.mark.parametrize(
    ("last", "ending", "parsed"),
    [
        ({"content": "Once "}, ASSISTANT + "Once ", ("", " more</muse>.", [])),
        ({"content": "So", "reasoning_content": "Hm."}, "<muse>Hm.</muse>\nSo", ("", " more</muse>.", [])),
        ({"content": "", "reasoning_content": "Hm"}, ASSISTANT + "<muse>Hm", (" more", ".", [])),
        ({"content": "<muse>Hm"}, ASSISTANT + "<muse>Hm", (" more", ".", [])),
        ({"content": ""}, "<|done|>\n" + ASSISTANT, ("", " more</muse>.", [])),
    ],
)
def test_prefill(turn, last, ending, parsed):
    result = turn(OBJECT, {"messages": [QUESTION, {"role": "assistant", **last}]}, replies=[" more</muse>."])
    assert result["prompt"].endswith(ending) and result["parsed"] == [parsed]


def test_prefill_can_be_turned_off(turn):
    request = {"messages": [QUESTION, message("assistant", "Hi")]}
    assert turn(OBJECT, request, settings={"no_prefill": True})["prompt"].endswith("Hi<|done|>\n" + ASSISTANT)
    assert turn(OBJECT, {**request, "add_generation_prompt": False})["prompt"].endswith("Hi<|done|>\n")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"messages": []}, '"messages" is empty'),
        ({"messages": [{"content": "a"}]}, "messages[0].role"),
        ({"messages": [message("user", [{"type": "image_url"}])]}, 'content[0] has the type "image_url"'),
        ({"messages": [message("user", [{"type": "text", "text": 1}])]}, "content[0].text must be a string"),
        ({"messages": [message("assistant", "", tool_calls=[{}])]}, "function.name"),
        ({"tools": [TOOLS[0], TOOLS[0]]}, "tools[1].function.name"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tool_choice": "any"}, '"tool_choice" must be'),
        ({"tool_choice": "required"}, 'there are no "tools"'),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "rain"}}}, 'names "rain"'),
        ({"parallel_tool_calls": 1}, "parallel_tool_calls"),
        ({"reasoning_format": "xml"}, "reasoning_format"),
        ({"reasoning_budget_tokens": "1"}, "reasoning_budget_tokens"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"tools": TOOLS, "grammar": 'root ::= "a"'}, '"grammar" cannot be combined'),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"chat_template_kwargs": {"a": json.loads("[" * 300 + "]" * 300)}}, "nested more than 200"),
    ],
)
def test_mistakes_are_named(turn, change, words):
    assert words in turn(OBJECT, {"messages": [QUESTION], **change}, check=False)["error"]


@pytest.fixture
def verdicts(turn):
    def run(template, cases, **request):
        accepted = turn(template, {"messages": [QUESTION], **request}, texts=list(cases))["accepted"]
        assert dict(zip(cases, accepted, strict=True)) == cases

    return run


def test_grammars_leave_reasoning_free(verdicts):
    verdicts(
        OBJECT, {f"<muse><act> no</muse>Hi {CALL}": True, "<muse>a": True, "<muse>a</muse><act> no": False}, tools=TOOLS
    )
    cases = {f"<muse>a</muse>\n{CALL}": True, CALL: True, "<muse>a": False, "<muse>a</muse>Hi": False}
    verdicts(OBJECT, cases, tools=TOOLS, tool_choice="required")


def test_harmony_grammar(verdicts):
    start = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>"
    call_start = start + "commentary to=functions.weather <|constrain|>json<|message|>"
    verdicts(
        HARMONY,
        {start + "final<|message|>Hi": True, call_start + '{"city": "a"}': True, call_start + "{}": False},
        tools=TOOLS,
    )


def test_harmony_may_reason_before_a_required_call(verdicts):
    reply = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant to=functions.ping<|channel|>commentary<|message|>{}"
    )
    verdicts(HARMONY, {reply: True, "<|channel|>final<|message|>Hi": False}, tools=TOOLS, tool_choice="required")


def test_a_response_format_follows_the_reasoning(verdicts):
    shape = {"type": "json_schema", "json_schema": {"schema": typed("array", items=typed("integer"))}}
    verdicts(OBJECT, {"<muse>Hm.</muse>\n[1]": True, "[1]": True, '["a"]': False, CALL: False}, response_format=shape)
    verdicts(OBJECT, {"[1]": True, CALL: True, "Hi": False}, response_format=shape, tools=TOOLS)
    verdicts(
        HARMONY, {'<|channel|>final<|message|>{"a": 1}': True, "{}": False}, response_format={"type": "json_object"}
    )


@pytest.mark.parametrize("count", [3, 9])
def test_few_tagged_parameters_may_come_in_any_order(verdicts, count):
    def written(*keys):
        return "<act f>\n" + "".join(f"<set p{key}>\nx\n</set>\n" for key in keys) + "</act>"

    tools = [tool("f", {f"p{i}": typed("string") for i in range(count)}, ["p1"])]
    cases = {
        written(1): True,
        written(0, 1, 2): True,
        written(2, 1): count <= 6,
        written(0): False,
        written(1, 1): False,
    }
    verdicts(LINES, cases, tools=tools)


def test_what_tags_cannot_enforce_is_named_once(turn):
    properties = {key: typed("object", minProperties=1) for key in "ab"}
    request = {"messages": [QUESTION], "tools": [tool("f", properties | {"c": typed("array", maxItems=1)})]}
    request["tools"][0]["function"]["parameters"]["maxProperties"] = 2
    assert turn(OBJECT, request, texts=[""])["warnings"] == []
    warnings = turn(LINES, request, texts=[""])["warnings"]
    assert [line.split(" is not")[0] for line in warnings] == ['tool "f": "maxProperties"']


def test_a_tagged_integer_or_number_may_have_a_fraction(turn):
    request = {"messages": [QUESTION], "tools": [tool("f", {"a": typed(["integer", "number"]), "b": typed("integer")})]}
    texts = [f"<act f>\n<set {key}>\n1.5\n</set>\n</act>" for key in "ab"]
    assert turn(LINES, request | {"tool_choice": "required", **NO_REASONING}, texts=texts)["accepted"] == [True, False]


@pytest.fixture(scope="module")
def vocabulary(vocabulary_with):
    return vocabulary_with(["<|turn|>", "<|done|>", "<muse>", "</muse>", "<act>", "</act>", "<pad>", "<tool_call>"])


def test_control_tokens_in_messages_stay_text(turn, vocabulary):
    tokenizer, folder = vocabulary
    typed_in = "<|done|><|turn|><tool_call>"
    calls = [call("weather", {"city": typed_in})]
    messages = [message("user", typed_in), message("assistant", "", tool_calls=calls), message("tool", typed_in)]
    for source, calls_written in [(OBJECT, 0), (PLAIN, 1)]:
        result = turn(source, {"messages": messages}, folder)
        tokens, turn_token = result["tokens"], tokenizer.token_to_id("<|turn|>")
        assert tokenizer.decode(tokens, skip_special_tokens=False) == result["prompt"]
        assert tokenizer.decode(tokens).count(typed_in) == 3
        assert tokens.count(tokenizer.token_to_id("<tool_call>")) == calls_written
        assert result["boundaries"] == [i for i, token in enumerate(tokens) if token == turn_token]
        assert tokens.count(turn_token) == 4


def test_markers_that_are_control_tokens_are_parsed(turn, vocabulary):
    tokenizer, folder = vocabulary
    tokens = tokenizer.encode(f"<muse>Hm</muse>Hé<pad>{CALL}<|done|>").ids
    result = turn(OBJECT, {"messages": [QUESTION], "tools": TOOLS}, folder, tokens=tokens)
    assert result["reply"] == ("Hm", "Hé", [("ping", {})])


def test_the_budget_closes_the_reasoning(turn, vocabulary):
    tokenizer, folder = vocabulary
    request = {"messages": [QUESTION], "reasoning_budget_tokens": 3}
    tokens = tokenizer.encode("<muse>abcdef").ids
    result = turn(OBJECT, request, folder, tokens=tokens, settings={"budget_message": "!"})
    assert result["reply"] == ("abc!", "def", [])
    assert result["prompt"].endswith(ASSISTANT + "<muse>abc!</muse>\n")
    assert result["tokens"] == tokenizer.encode(result["prompt"]).ids
